"""Special functions in log space, built from operations that the native compiler has.

A branch that is not taken gets a harmless argument, since an infinity there would still turn the
gradient into NaN.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.distributions import ops
from jigo.distributions.ops import Array, Shape

LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
LOG_SQRT_2PI = math.log(2 * math.pi) / 2
# Replaces an infinite shift, where inf - inf would give NaN.
LOWEST = -1e300

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_MILLS = (1.0, -1.0, 3.0, -15.0, 105.0, -945.0, 10395.0)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, with the constant term first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def safe_log(x: Array) -> Array:
    """log x, with a zero gradient where x is 0."""
    zero = x == 0
    if ops.never(zero):
        return ops.log(x)
    return ops.where(zero, -np.inf, ops.log(ops.where(zero, 1.0, x)))


def _limit_at_zero(a: Array | float) -> Array:
    return ops.where(a > 0, -np.inf, ops.where(a < 0, np.inf, 0.0))


def xlogy(a: Array | float, x: Array) -> Array:
    """a log x, with 0 log 0 = 0. The logarithm keeps the shape of x, so a scalar costs one."""
    zero = x == 0
    if ops.never(zero):
        return a * ops.log(x)
    return a * ops.log(ops.where(zero, 1.0, x)) + ops.where(zero, _limit_at_zero(a), 0.0)


def xlog1my(a: Array | float, x: Array) -> Array:
    """a log(1 - x), with 0 log 0 = 0."""
    one = x == 1
    if ops.never(one):
        return a * ops.log1p(-x)
    return a * ops.log1p(ops.where(one, 0.0, -x)) + ops.where(one, _limit_at_zero(a), 0.0)


def times(count: Array | float, log_value: Array) -> Array:
    """count × log_value, which is 0 for a count of 0 even when the value is infinite."""
    zero = count == 0
    return count * (log_value if ops.never(zero) else ops.where(zero, 0.0, log_value))


def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    positive, small = x >= 0, ops.exp(-ops.abs(x))
    slope = ops.where(positive, 1.0, small) / (1 + small)
    return ops.where(positive, x, 0.0) + ops.log1p(small), slope * dx


@ops.with_derivative(_softplus_jvp)
def softplus(x: Array) -> Array:
    """log(1 + eˣ). Value and gradient together take one exp, one log1p and one division."""
    return ops.maximum(x, 0.0) + ops.log1p(ops.exp(-ops.abs(x)))


def log_sigmoids(x: Array) -> tuple[Array, Array]:
    """log p and log(1 - p) for p = 1 / (1 + e⁻ˣ), from one exp and one log1p."""
    positive, shared = x >= 0, ops.log1p(ops.exp(-ops.abs(x)))
    return ops.where(positive, 0.0, x) - shared, ops.where(positive, -x, 0.0) - shared


def log1mexp(x: Array) -> Array:
    """log(1 - eˣ) for x ≤ 0, with a small relative error at both ends."""
    near = x > -LOG_2
    close = safe_log(-ops.expm1(ops.where(x > 0, 0.0, x)))
    return ops.where(near, close, ops.log1p(-ops.exp(ops.where(near, -1.0, x))))


def swap_unless(condition: Array, first: Any, second: Any) -> tuple[Array, Array]:
    """(first, second) where the condition holds, and (second, first) elsewhere."""
    return ops.where(condition, first, second), ops.where(condition, second, first)


def saturate_tails(below: Array, above: Array, cdf: Array, sf: Array) -> tuple[Array, Array]:
    """Both log tails, with their limits where x is below or above the support."""
    return (
        ops.where(below, -np.inf, ops.where(above, 0.0, cdf)),
        ops.where(below, 0.0, ops.where(above, -np.inf, sf)),
    )


def complete_tails(log_cdf: Array, log_sf: Array) -> tuple[Array, Array]:
    """Recompute the larger tail from the smaller, since its own logarithm rounds to 0."""
    left = log_cdf < log_sf
    rest = log1mexp(ops.where(left, log_cdf, log_sf))
    return ops.where(left, log_cdf, rest), ops.where(left, rest, log_sf)


def log_difference(larger: Array, smaller: Array) -> Array:
    """log(exp(larger) - exp(smaller))."""
    gap = smaller - ops.maximum(larger, LOWEST)
    return larger + safe_log(-ops.expm1(ops.where(gap > 0, 0.0, gap)))


def logsumexp(x: Array, axis: int = -1) -> Array:
    shift = ops.maximum(ops.max(ops.constant(x), axis=axis), LOWEST)
    return shift + safe_log(ops.sum(ops.exp(x - ops.expand_dims(shift, axis)), axis=axis))


def summed_tails(log_probs: Array, x: Array) -> tuple[Array, Array]:
    """Both log tails at whole x, from the log probabilities of 0, 1, ... along the last axis."""
    if log_probs.ndim == 1 and not ops.traced(log_probs, x):
        # One running sum serves all x, where a mask would need a row for each.
        at, padded = np.asarray(x, np.intp), np.append(log_probs, -np.inf)
        below, above = (np.logaddexp.accumulate(terms) for terms in (padded, padded[::-1]))
        return complete_tails(below[at], above[::-1][at + 1])
    reached = np.arange(log_probs.shape[-1]) <= ops.expand_dims(x, -1)
    below, above = ops.where(reached, log_probs, -np.inf), ops.where(reached, -np.inf, log_probs)
    return complete_tails(logsumexp(below), logsumexp(above))


def _stirling_correction(z: Array) -> Array:
    inverse = 1 / z
    return inverse * polynomial(_STIRLING, inverse * inverse)


def log_rising_ratio(a: Array, n: Array | float) -> Array:
    """log(Γ(a + n) / (Γ(a) aⁿ)), which tends to 0 as a grows.

    A difference of ``lgamma`` loses every digit for large a. Here both arguments move up by 8,
    where Stirling's series is exact to rounding and the large terms cancel exactly. There is no
    branch, and each n costs as much as one ``lgamma``: two logarithms and a division.
    """
    z = a + 8
    unit = 1 / ops.constant(z)

    def log_shift(t: Array) -> Array:
        # t (t + 1) ... (t + 7), in units of z so that it cannot overflow.
        pair, square = (t * unit) * ((t + 7) * unit), unit * unit
        return ops.log(pair * (pair + 6 * square) * (pair + 10 * square) * (pair + 12 * square))

    return (
        (z - 0.5 + n) * ops.log1p(n * (1 / z))
        + n * (ops.log1p(8 / a) - 1)
        + (_stirling_correction(z + n) - log_shift(a + n))
        - (_stirling_correction(z) - log_shift(a))
    )


def log_rising(a: Array, n: Array) -> Array:
    """log(Γ(a + n) / Γ(a))."""
    return log_rising_ratio(a, n) + n * ops.log(a)


def log_beta(a: Array | float, b: Array) -> Array:
    """log B(a, b), accurate when one argument dwarfs the other."""
    small, large = swap_unless(a > b, b, a)
    return ops.lgamma(small) - log_rising(large, small)


def log_choose(n: Array | float, k: Array) -> Array:
    return ops.lgamma(n + 1) - ops.lgamma(k + 1) - ops.lgamma(n - k + 1)


def normal_tails(z: Array) -> tuple[Array, Array]:
    """log Φ(z) and log Φ(-z). An asymptotic series takes over before erfc underflows."""
    size = ops.abs(z)
    tail = 0.5 * ops.erfc(size * math.sqrt(0.5))
    far = size > (10 if tail.dtype == np.float32 else 30)
    if ops.never(far):
        small = ops.log(tail)
    else:
        inverse = 1 / ops.where(far, size, 1.0)
        mills = inverse * polynomial(_MILLS, inverse * inverse)
        exponent = ops.where(far, 0.5 * ops.square(z) + LOG_SQRT_2PI, 0.0)
        small = ops.log(ops.where(far, mills, tail)) - exponent
    large = ops.log1p(-tail)
    return swap_unless(z >= 0, large, small)


def normal_quantile(log_cdf: Array, log_sf: Array) -> Array:
    """The z with these log tail probabilities, found from the smaller one."""
    left = log_cdf < log_sf
    smaller = ops.where(left, log_cdf, log_sf)
    if ops.traced(smaller):
        from jax.scipy.special import ndtri

        z = ndtri(ops.exp(smaller))
    else:
        z = ops.scipy_special().ndtri_exp(smaller)
    return ops.where(left, z, -z)


def log_scaled_bessel(order: int, x: Array) -> Array:
    """log(e⁻ˣ I(x)) for the modified Bessel function of order 0 or 1.

    The power series serves below 20, and the asymptotic series above.
    """
    k = np.arange(1.0, 40.0)
    power = np.cumprod(100 / (k * (k + order)))
    asymptotic = np.cumprod(((2 * k - 1) ** 2 - 4 * order**2) / (160 * k))
    far = x > 20
    low, high = ops.where(far, 20.0, x), ops.where(far, x, 20.0)
    base = ops.where(far, 20 / high, ops.square(low / 20))
    terms = ops.where(far[..., None], asymptotic, power) * ops.power(base[..., None], k)
    front = ops.where(far, -0.5 * ops.log(high) - LOG_SQRT_2PI, xlogy(order, low / 2) - low)
    return front + ops.log1p(ops.sum(terms, axis=-1))


def draw_log_gamma(
    rng: np.random.Generator, concentration: Array, shape: Shape | None = None
) -> np.ndarray:
    """The logarithms of Gamma(concentration, 1) draws, by default one for each concentration.

    Gamma(a) = Gamma(a + 1) U^(1/a), which in logs cannot underflow however small a is.
    """
    shape = np.shape(concentration) if shape is None else shape
    boosted = np.log(rng.standard_gamma(concentration + 1, shape))
    return boosted - rng.standard_exponential(shape) / concentration
