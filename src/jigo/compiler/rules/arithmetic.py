"""Element-wise primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jigo.compiler.algebra import apply, is_power_of_two, is_relaxed, relaxed_rounding
from jigo.compiler.expressions import Expr, node, number, values_of
from jigo.compiler.lowering import Context, Unsupported, rule
from jigo.compiler.operations import OPERATIONS
from jigo.compiler.rules.bits import Bits
from jigo.compiler.tensors import Tensor, elementwise

#: `jnp.log10(x)` is `log(x)` times this.
LOG10_E = 0.4342944819032518

_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(apply, name) for name in OPERATIONS},
    "add_any": functools.partial(apply, "add"),
    "square": lambda x: apply("mul", x, x),
    "rsqrt": lambda x: apply("reciprocal", apply("sqrt", x)),
    "one_minus_square": lambda x: apply("mul", apply("add", 1, x), apply("sub", 1, x)),
    "fmuladd": lambda a, b, c: apply("add", c, apply("mul", a, b)),
    "clamp": lambda low, x, high: apply("min", apply("max", x, low), high),
}


@rule(*_FORMULAS)
def _formula(context: Context, *operands: Tensor) -> Tensor:
    name = context.equation.primitive.name
    if name == "and" and isinstance(operands[0], Bits):
        return operands[0].masked(operands[1])
    if context.kind == "i" and name in ("and", "or", "xor", "not"):
        raise Unsupported(f"`{name}` on integers has no native form")
    if context.kind == "i" and name in ("div", "rem"):
        return elementwise(functools.partial(_divide_integers, name), *operands)
    if context.kind == "f" and name in _EXACT and not is_relaxed():
        return elementwise(_EXACT[name], *operands)
    return elementwise(_FORMULAS[name], *operands)


def _add(left: Expr, right: Expr) -> Expr:
    """`apply` drops a zero, but adding 0.0 turns -0.0 into 0.0, which a division can tell apart."""
    for zero, other in ((left, right), (right, left)):
        if zero is number(0.0) and not other.known:
            return node("add", other, zero)
    return apply("add", left, right)


def _subtract(left: Expr, right: Expr) -> Expr:
    return _add(left, apply("neg", right)) if left.equals(0) else apply("sub", left, right)


def _multiply(left: Expr, right: Expr) -> Expr:
    product = apply("mul", left, right)
    if left.op == "log" and right.equals(LOG10_E):
        return apply("snap_logarithm", product, left.arguments[0], math.log(10))
    return product


def _divide(top: Expr, bottom: Expr) -> Expr:
    """`log(x) / log(2)` is how JAX spells `log2`, whose value at a power of two is whole."""
    quotient = apply("div", top, bottom)
    if top.op == "log" and not is_power_of_two(bottom):
        return apply("snap_logarithm", quotient, top.arguments[0], bottom)
    return quotient


_EXACT = {"add": _add, "sub": _subtract, "mul": _multiply, "div": _divide}


def _fold_multiply(left: Any, right: Any) -> Any:
    product = np.multiply(left, right)
    is_log10 = np.size(right) == 1 and np.asarray(right).item() == LOG10_E
    return _snap_logarithm(product, left, 10.0) if is_log10 else product


def _fold_divide(top: Any, bottom: Any) -> Any:
    quotient = np.divide(top, bottom)
    # The logarithms of much larger bases lie so close that a divisor could be one by chance.
    if np.size(bottom) == 1 and 0 < (log_base := np.asarray(bottom).item()) < 10:
        base = float(round(math.exp(log_base)))
        if np.log(base) == log_base:
            return _snap_logarithm(quotient, top, base)
    return quotient


def _snap_logarithm(estimate: Any, natural_log: Any, base: float) -> Any:
    """`estimate`, or the whole number n where `natural_log` is that of `base ** n`."""
    n = np.rint(estimate)
    return np.where(np.log(base**n) == natural_log, n, estimate)


#: What `_multiply` and `_divide` do, for NumPy arrays of floats.
FLOAT_FOLDS: dict[str, Callable[..., Any]] = {"mul": _fold_multiply, "div": _fold_divide}


def _divide_integers(name: str, top: Expr, bottom: Expr) -> Expr:
    remainder = apply("rem", top, bottom)
    if name == "rem":
        return apply("select", apply("eq", bottom, 0), top, remainder)
    with relaxed_rounding(False):
        quotient = apply("div", apply("sub", top, remainder), bottom)
    return apply("select", apply("eq", bottom, 0), -1, quotient)


@rule("stop_gradient", "copy", "copy_p", "optimization_barrier", "real")
def _identity(context: Context, *operands: Tensor) -> tuple[Tensor, ...]:
    return operands


@rule("integer_pow")
def _integer_pow(context: Context, base: Tensor, *, y: int) -> Tensor:
    def power(x: Expr, exponent: int) -> Expr:
        if exponent < 0 and is_relaxed():
            return power(apply("reciprocal", x), -exponent)
        if exponent < 0:
            return apply("reciprocal", power(x, -exponent))
        # By squaring from the lowest bit up, which rounds as JAX does.
        result = number(1)
        for bit in reversed(f"{exponent:b}"):
            result, x = apply("mul", result, x) if bit == "1" else result, apply("mul", x, x)
        return result

    return elementwise(lambda x: power(x, y), base)


@rule("polynomial")
def _polynomial(context: Context, *operands: Tensor, unroll: int | None) -> Tensor:
    def horner(x: Expr, *coefficients: Expr) -> Expr:
        step = _FORMULAS["fmuladd"]
        return functools.reduce(lambda sofar, lower: step(sofar, x, lower), coefficients[::-1])

    return elementwise(horner, *operands)


@rule("pow")
def _pow(context: Context, base: Tensor, exponent: Tensor) -> Tensor:
    def power(x: Expr, y: Expr) -> Expr:
        if y.equals(1) or y.equals(2):
            return x if y.equals(1) else apply("mul", x, x)
        return apply("pow", x, y)

    return elementwise(power, base, exponent)


@rule("round")
def _round(context: Context, x: Tensor, *, rounding_method: lax.RoundingMethod) -> Tensor:
    if rounding_method != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise Unsupported("`round` away from zero has no native form")
    return elementwise(functools.partial(apply, "round"), x)


@rule("select_n")
def _select_n(context: Context, selector: Tensor, *cases: Tensor) -> Tensor:
    def choose(which: Expr, result: Expr, *others: Expr) -> Expr:
        for position, other in enumerate(others):
            result = apply(
                "select", apply("gt", which, position) if position else which, other, result
            )
        return result

    return elementwise(choose, selector, *cases)


def _without_negative_zero(value: Expr) -> Expr:
    if value.known:
        return apply("add", value, 0) if np.signbit(values_of(value, value.axes)).any() else value
    return _add(value, number(0))


@rule("convert_element_type")
def _convert(context: Context, x: Tensor, *, new_dtype: Any) -> Tensor:
    def to_integer(value: Expr) -> Expr:
        limits = np.iinfo(new_dtype)
        whole = apply("min", apply("max", apply("trunc", value), limits.min), limits.max)
        return apply("select", apply("ne", value, value), 0, whole)

    old = context.avals[0].dtype.kind
    if context.kind == "b" and old != "b":
        return elementwise(lambda value: apply("ne", value, 0), x)
    if (old, context.kind) == ("i", "f"):
        # No integer is -0.0, but the double that holds one may be.
        return elementwise(_without_negative_zero, x)
    return elementwise(to_integer, x) if (old, context.kind) == ("f", "i") else x
