"""Both tails of the incomplete gamma and beta functions, in log space and differentiable.

The smaller tail is a power term divided by a continued fraction (DiDonato and Morris, 1992), so
it cannot underflow. The larger one is its complement. Known values of a moderate size go to SciPy,
which is several times faster than the fraction in NumPy.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo.distributions import ops
from jigo.distributions.ops import Array
from jigo.distributions.special import log1mexp, log_beta, swap_unless, xlogy

# Terms m -> (c, k, b) of the fraction b₀ + c₁k₁ / (b₁ + c₂k₂ / (b₂ + ...)).
Terms = Callable[..., tuple[Array, Array, Array]]

# A parameter of 1e12 needs about this many terms at the centre of its distribution.
_MAX_TERMS = 100_000
# SciPy keeps its digits for parameters up to the first, and for tails down to the second.
_SCIPY_LARGEST, _SCIPY_LEAST = 1e4, 1e-250


def _evaluate(terms: Terms, first: Array, *args: Array) -> Array:
    """Sum the differences between convergents (Steed's method).

    A factor k of 0 ends the fraction but not its derivative, so the stopping rule follows the
    size that the differences would have with no k below 1.
    """

    def unfinished(state: tuple[Array, ...]) -> Array:
        m, total, _, _, _, bound = state
        return (m < _MAX_TERMS) & ops.any(bound > 1e-17 * ops.abs(total))

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        m, total, ratio, carry, reach, _ = state
        c, k, b = terms(m, *args)
        ratio = 1 / (b + c * k * ratio)
        change = -c * k * ratio * carry
        bound = ops.constant(ops.abs(c * ratio) * ops.maximum(ops.abs(k), 1.0) * reach)
        return (
            m + 1,
            total + change,
            ratio,
            change * ratio,
            bound * ops.abs(ops.constant(ratio)),
            bound,
        )

    one = ops.ones_like(first)
    state: tuple[Any, ...] = (1.0, first, 0 * one, -one, one, np.inf * one)
    if ops.traced(first, *args):
        return lax.while_loop(unfinished, extend, state)[1]
    with np.errstate(all="ignore"):
        while unfinished(state):
            state = extend(state)
    return state[1]


def _elementwise_jvp(
    function: Callable[..., Array], primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    """Take every partial derivative in forward mode, since a while loop has no reverse mode."""
    count = len(primals)
    seeds = [
        jnp.stack([jnp.full_like(x, i == j) for j in range(count)]) for i, x in enumerate(primals)
    ]
    along = functools.partial(jax.jvp, function, tuple(primals))
    value, partials = jax.vmap(along, out_axes=(None, 0))(tuple(seeds))
    return value, ops.add_all(partials[i] * tangent for i, tangent in enumerate(tangents))


def _fraction(function: Callable[..., Array]) -> Callable[..., Array]:
    differentiable = ops.with_derivative(functools.partial(_elementwise_jvp, function))(function)
    return lambda *args: differentiable(*ops.broadcast_arrays(*args))


def _beta_terms(m: Array, a: Array, b: Array, x: Array, gap: Array) -> tuple[Array, Array, Array]:
    step = x / (a + (2 * m - 1))
    c = ((a + (m - 1)) * step) * ((a + b + (m - 1)) * step) * m
    return c, b - m, m + m * (b - m) * step + (a + m) / (a + 2 * m + 1) * (gap + m * (2 - x))


@_fraction
def _beta_fraction(a: Array, b: Array, x: Array, gap: Array) -> Array:
    return _evaluate(_beta_terms, a / (a + 1) * gap, a, b, x, gap)


def _gamma_terms(m: Array, a: Array, x: Array, lower: Array) -> tuple[Array, Array, Array]:
    step = x / (a + (2 * m - 1))
    b = m + m * step + (a + m) / (a + 2 * m + 1) * (a - x + 1 + 2 * m)
    return (
        ops.where(lower, (a + (m - 1)) * step * step * m, m),
        ops.where(lower, 1.0, a - m),
        ops.where(lower, b, x - a + 1 + 2 * m),
    )


@_fraction
def _gamma_fraction(a: Array, x: Array) -> Array:
    lower = x < a + 1
    first = ops.where(lower, a / (a + 1) * (a - x + 1), x - a + 1)
    return _evaluate(_gamma_terms, first, a, x, lower)


def _both(lower: Array, direct: Array) -> tuple[Array, Array]:
    return swap_unless(lower, direct, log1mexp(direct))


def gamma_tails(a: Array, x: Array) -> tuple[Array, Array]:
    """log P(a, x) and log Q(a, x), the regularised incomplete gamma functions."""
    x = ops.minimum(x, 1e300)
    lower = x < a + 1
    if not ops.traced(lower) and ops.never(a > _SCIPY_LARGEST):
        scipy = ops.scipy_special()
        tail = ops.either(lower, (scipy.gammainc, a, x), (scipy.gammaincc, a, x))
        if ops.always(tail > _SCIPY_LEAST):
            return _both(lower, np.log(tail))
    return _both(lower, xlogy(a, x) - x - ops.lgamma(a) - ops.log(_gamma_fraction(a, x)))


def beta_tails(a: Array | float, b: Array, log_x: Array, log_y: Array) -> tuple[Array, Array]:
    """log Iₓ(a, b) and its complement. Taking y = 1 - x as well keeps the digits of both."""
    x, y = ops.exp(log_x), ops.exp(log_y)
    excess = a * y - b * x
    lower = excess > x - y
    nearer = *swap_unless(lower, a, b), ops.where(lower, x, y)
    if not ops.traced(lower) and ops.never(a + b > _SCIPY_LARGEST):
        tail = ops.scipy_special().betainc(*nearer)
        if ops.always((tail > _SCIPY_LEAST) & (nearer[2] > _SCIPY_LEAST)):
            return _both(lower, np.log(tail))
    fraction = _beta_fraction(*nearer, 1 + ops.where(lower, excess, -excess))
    return _both(lower, a * log_x + b * log_y - log_beta(a, b) - ops.log(fraction))
