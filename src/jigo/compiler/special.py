"""Special functions of registers, written inline so that loops over them stay vectorised.

Each is right to a few units in the last place, treats zeros, subnormals, infinities and NaN as C
does, and gives the same bits at every lane count on one processor. With AVX-512, `exp` and `log`
shorten their polynomials with tables of 16 entries that live in registers.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Sequence

from jigo.compiler import avx512
from jigo.compiler import coefficients as fit
from jigo.compiler.builder import (
    FLOAT,
    INT,
    Operand,
    Register,
    any_lane,
    fma,
    intrinsic,
    select,
    vector,
)

_LN2 = math.log(2)
# The first part has 32 significant bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a double to an integer, and leaves that integer in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
_BIAS = 1023
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
# Below this magnitude, the first term of a series is all that survives rounding.
_NEGLIGIBLE = 2.0**-60
_FEW_ULP = 2.0**-49
# exp neither overflows nor underflows for arguments smaller than this.
_LOG_NORMAL_RANGE = 708.0
# The gamma functions change from a rational function to an asymptotic series here.
_ASYMPTOTIC = 8.0


def exp(x: Register) -> Register:
    """`2**n * exp(r)`, where `x = n log(2) + r` and `r` is small."""
    if avx512.available(x):
        bits, n, r = _reduce(x, _ROUNDER / 16)
        r, entry = _bounded(r), avx512.look_up(fit.POWERS_OF_TWO, bits)
        return avx512.scale(fma(entry * r, _polynomial(fit.EXP_NARROW, r), entry), n)
    _, n, r = _reduce(_clip(x, -746.0, 710.0), _ROUNDER)
    # Two factors reach the subnormals and the last binade, which a single double cannot.
    half = select(x < 0, -512.0, 512.0)
    return (1 + _expm1_reduced(r)) * _power_of_two(n - half) * _power_of_two(half)


def expm1(x: Register) -> Register:
    _, n, r = _reduce(_clip(x, -40.0, 710.0), _ROUNDER)
    half = _power_of_two(n - 1)  # 2**n itself can overflow when the result does not.
    return select(abs(x) < _NEGLIGIBLE, x, 2 * fma(half, _expm1_reduced(r), half - 0.5))


def logistic(x: Register) -> Register:
    small = exp(-abs(x))
    return select(x < 0, small, 1.0) / (1 + small)


def tanh(x: Register) -> Register:
    shortfall = expm1(-2 * abs(x))
    return intrinsic("copysign", shortfall / (shortfall + 2), x)


def split_exponent(x: Register) -> tuple[Register, Register]:
    """A mantissa in [1/2, 2) and an exponent, both doubles, with `x = mantissa * 2**exponent`.

    `log(mantissa) + exponent * log(2)` is `log(x)` for every `x`. Zero and inf have an infinite
    exponent. For a negative number or NaN, at least one of the two is NaN.
    """
    if avx512.available(x):
        return avx512.mantissa(x), avx512.exponent(x)
    subnormal = x < sys.float_info.min
    bits = select(subnormal, x * 2.0**52, x).cast("bitcast", INT) - _SQRT_HALF_BITS
    mantissa = ((bits & (2**52 - 1)) + _SQRT_HALF_BITS).cast("bitcast", FLOAT)
    # Only AVX-512 converts 64-bit integers in bulk, so the exponent is read as bits of 2**52.
    field = ((bits + (_BIAS << 52)) >> 52) & 0x7FF
    biased = (field | (_BIAS + 52) << 52).cast("bitcast", FLOAT)
    exponent = biased - select(subnormal, 2.0**52 + _BIAS + 52, 2.0**52 + _BIAS)
    outside = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return mantissa, select((x > 0) & (x < math.inf), exponent, outside)


def log(x: Register) -> Register:
    mantissa, exponent = split_exponent(x)
    if avx512.available(x):
        reciprocal, log_scale = _log_table(mantissa, exponent)
        return _log1p_reduced(fma(mantissa, reciprocal, -1.0)) - log_scale
    # log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2 s = f - s f.
    f = mantissa - 1
    s = f / (mantissa + 1)
    square = s * s
    return fma(exponent, _LN2, fma(s, fma(square, _polynomial(fit.LOG_WIDE, square), -f), f))


def log1p(x: Register) -> Register:
    rounded = 1 + x
    if avx512.available(x):
        mantissa, exponent = split_exponent(rounded)
        reciprocal, log_scale = _log_table(mantissa, exponent)
        scale = avx512.scale(reciprocal, -exponent)
        # (1 + x) scale - 1 from the unrounded x, in a form that keeps the sign of a zero.
        r = fma(x, scale, -(1 - scale))
        return avx512.patch_logarithm(_log1p_reduced(r) - log_scale, rounded)
    lost = (x - (rounded - 1)) / rounded
    return intrinsic("copysign", log(rounded) + select(abs(lost) < 1, lost, 0.0), x)


def lgamma(x: Register) -> Register:
    """`log |gamma(x)|`. Near its negative roots the error is small only in absolute terms."""
    size = abs(x)
    small, large, logarithm = size < 1, size >= _ASYMPTOTIC, log(size)
    # Below 1, lgamma(x) = lgamma(1 + x) - log(x). Both roots are factors, so they stay exact.
    z = select(small, size, size - 1)
    numerator = z * (z - 1) * _polynomial(fit.LGAMMA_NUMERATOR, z)
    denominator = _polynomial(fit.LGAMMA_DENOMINATOR, z)
    ratio = select(large, 1.0, numerator) / select(large, size, denominator)
    series = fma(ratio, _polynomial(fit.STIRLING, ratio * ratio), (math.log(math.tau) - 1) / 2)
    stirling = fma(size - 0.5, logarithm - 1, series)
    direct = select(large, stirling, ratio + select(small, -logarithm, 0.0))

    result, negative = x.code.variable(direct), x < -_NEGLIGIBLE
    with x.code.when(any_lane(negative)):
        fraction = abs(x - intrinsic("rint", x))
        reflected = select(fraction > 0, -log(size * _sine(fraction)) - direct, math.inf)
        result.store(select(negative, reflected, direct))
    return result.load(FLOAT, x.lanes)


def digamma(x: Register) -> Register:
    """The derivative of `lgamma`, with the same caveat. It is NaN at the negative integers."""
    negative = x < -_NEGLIGIBLE
    z = select(negative, -x, x)
    large = z >= _ASYMPTOTIC
    root_high, root_low = fit.DIGAMMA_ROOT
    numerator = (z - root_high - root_low) * _polynomial(fit.DIGAMMA_NUMERATOR, z)
    denominator = z * _polynomial(fit.DIGAMMA_DENOMINATOR, z)
    ratio = select(large, 1.0, numerator) / select(large, z, denominator)
    series = fma(ratio, _polynomial(fit.DIGAMMA_TAIL, ratio * ratio), -0.5)
    direct = select(large, fma(ratio, series, log(z)), ratio)

    result = x.code.variable(direct)
    with x.code.when(any_lane(negative)):
        fraction = x - intrinsic("rint", x)
        cotangent = _sine(0.5 - abs(fraction)) / _sine(fraction)
        reflected = select(abs(fraction) > 0, direct - 1 / x - math.pi * cotangent, math.nan)
        result.store(select(negative, reflected, direct))
    return result.load(FLOAT, x.lanes)


def power(x: Register, y: Operand) -> Register:
    """C's `pow`. With AVX-512 it is inline and rounds once, so an exact result is exact."""
    y = x.like(y)
    if not avx512.available(x):
        return libm("pow", x, y)
    # The error of y log(x) becomes the relative error of the result, and y log(x) can reach 700.
    high, low = _log_in_two_parts(x)
    product, lost = _exact_product(y, high)
    bits, n, r = _reduce(product, _ROUNDER / 16)
    r = r + fma(y, low, lost)
    entry = avx512.look_up(fit.POWERS_OF_TWO, bits)
    # Everything but the table's entry is small, so the one rounding that counts is the last.
    rest = r * _polynomial(fit.EXP_NARROW, r)
    direct = avx512.scale(entry + fma(entry, rest, avx512.look_up(fit.POWERS_OF_TWO_LOW, bits)), n)

    # 10.0 ** -3 is not exact, but it is expected to equal 0.001.
    decimal = x.equals(10) & y.equals(intrinsic("rint", y))
    result, unusual = x.code.variable(direct), decimal | ~(abs(product) < _LOG_NORMAL_RANGE)
    with x.code.when(any_lane(unusual)):
        result.store(select(unusual, libm("pow", x, y), direct))
    return result.load(FLOAT, x.lanes)


def cbrt(x: Register) -> Register:
    """C's `cbrt` can miss the root of a cube, which has at most 18 bits, by an ulp."""
    root = libm("cbrt", x)
    short = ((root.cast("bitcast", INT) + 2**34) & -(2**35)).cast("bitcast", FLOAT)
    return select((short * short * short).equals(x), short, root)


def snap_logarithm(estimate: Register, x: Register, log_base: Register) -> Register:
    """`estimate` of `log(x) / log_base`, or the whole number n if `x` is a whole base ** n."""
    n, result = intrinsic("rint", estimate), x.code.variable(estimate)
    miss = abs(estimate - n)
    near = (miss > 0) & (miss < abs(n) * _FEW_ULP)
    with x.code.when(any_lane(near)):
        exact = libm("pow", intrinsic("rint", exp(log_base)), n).equals(x)
        result.store(select(near & exact, n, estimate))
    return result.load(FLOAT, x.lanes)


def libm(name: str, *registers: Register) -> Register:
    """Call a function of doubles from the C library, one lane at a time."""
    code, lanes = registers[0].code, range(registers[0].lanes)
    return vector([code.call(name, FLOAT, 1, *(r.lane(k) for r in registers)) for k in lanes])


def _polynomial(coefficients: Sequence[Operand], x: Register) -> Register:
    """Estrin's scheme, down to the three terms at which Horner's is as quick and shorter."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    if len(terms) <= 3:
        return functools.reduce(lambda total, term: fma(total, x, term), reversed(terms))
    pairs = [_polynomial(terms[k : k + 2], x) for k in range(0, len(terms), 2)]
    return _polynomial(pairs, x * x)


def _reduce(x: Register, rounder: float) -> tuple[Register, Register, Register]:
    """`n + rounder`, `n` and `r` in `x = n log(2) + r`, with `n` in steps of `rounder`'s ulp."""
    shifted = fma(x, 1 / _LN2, rounder)
    n = shifted - rounder
    return shifted, n, fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))


def _bounded(r: Register) -> Register:
    """`r` if `|r| < 2`, else some other number in that range.

    When the argument of `exp` is huge, its remainder is noise. The polynomial is positive on
    (-2, 2), so clearing one bit is enough for the scaling to give zero, inf or NaN as it should.
    """
    return (r.cast("bitcast", INT) & ~(1 << 62)).cast("bitcast", FLOAT)


def _clip(x: Register, low: float, high: float) -> Register:
    """NaN passes through."""
    x = select(x < low, low, x)
    return select(x > high, high, x)


def _power_of_two(n: Register) -> Register:
    return ((n + (_ROUNDER + _BIAS)).cast("bitcast", INT) << 52).cast("bitcast", FLOAT)


def _expm1_reduced(r: Register) -> Register:
    return fma(r * r, _polynomial(fit.EXP_WIDE, r), r)


def _log1p_reduced(r: Register) -> Register:
    return fma(r * r, _polynomial(fit.LOG_NARROW, r), r)


def _log_index(mantissa: Register) -> Register:
    return fma(mantissa, 15.0, _ROUNDER)


def _log_table(mantissa: Register, exponent: Register) -> tuple[Register, Register]:
    """A number `c` near `1 / mantissa`, and `log(c / 2**exponent)`."""
    index = _log_index(mantissa)
    log_reciprocal = avx512.look_up(fit.LOG_RECIPROCALS, index)
    return avx512.look_up(fit.RECIPROCALS, index), fma(exponent, -_LN2, log_reciprocal)


def _log_in_two_parts(x: Register) -> tuple[Register, Register]:
    """Two doubles whose sum is `log(x)` to about 63 bits, or NaN where that is not finite."""
    mantissa, exponent = split_exponent(x)
    index = _log_index(mantissa)
    near_one, lost = _exact_product(mantissa, avx512.look_up(fit.RECIPROCALS, index))
    r = near_one - 1
    square, square_low = _exact_product(r, r)
    high = fma(exponent, _LN2_HIGH, -avx512.look_up(fit.LOG_RECIPROCALS_HIGH, index))
    low = fma(exponent, _LN2_LOW, -avx512.look_up(fit.LOG_RECIPROCALS_LOW, index))
    high, linear_low = _exact_sum(high, r)
    high, quadratic_low = _exact_sum(high, square * -0.5)
    low = fma(square_low, -0.5, low + lost / near_one) + (linear_low + quadratic_low)
    return _exact_sum(high, fma(square * r, _polynomial(fit.LOG_PRECISE, r), low))


def _exact_product(a: Register, b: Register) -> tuple[Register, Register]:
    """The rounded product and its rounding error, on a processor with fused multiply-add."""
    product = a * b
    return product, fma(a, b, -product)


def _exact_sum(larger: Register, smaller: Register) -> tuple[Register, Register]:
    """The rounded sum and its rounding error."""
    total = larger + smaller
    return total, larger - total + smaller


def _sine(f: Register) -> Register:
    """`sin(pi f) / pi` for `|f| <= 1/2`."""
    return f * _polynomial(fit.SINC, f * f)
