"""Element-wise primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jigo.compiler.algebra import apply, rounded
from jigo.compiler.expressions import Expr, number
from jigo.compiler.operations import OPERATIONS
from jigo.compiler.read import Context, Unsupported, rule
from jigo.compiler.rules.bits import Bits
from jigo.compiler.tensors import Tensor, elementwise

_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(apply, name) for name in OPERATIONS},
    "add_any": functools.partial(apply, "add"),
    "square": lambda x: apply("mul", x, x),
    "rsqrt": lambda x: apply("reciprocal", apply("sqrt", x)),
    "one_minus_square": lambda x: apply("mul", apply("add", 1, x), apply("sub", 1, x)),
    "fmuladd": lambda a, b, c: apply("add", c, apply("mul", a, b)),
    "clamp": lambda low, x, high: apply("min", apply("max", x, low), high),
    "floor": functools.partial(rounded, "floor"),
    "ceil": functools.partial(rounded, "ceil"),
}
#: The primitives whose every output element depends on the same element of each operand.
ELEMENTWISE = frozenset(_FORMULAS) | {
    "integer_pow",
    "polynomial",
    "select_n",
    "convert_element_type",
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
    return elementwise(_FORMULAS[name], *operands)


def _divide_integers(name: str, top: Expr, bottom: Expr) -> Expr:
    remainder = apply("rem", top, bottom)
    if name == "rem":
        return apply("select", apply("eq", bottom, 0), top, remainder)
    quotient = apply("round", apply("div", apply("sub", top, remainder), bottom))
    return apply("select", apply("eq", bottom, 0), -1, quotient)


@rule("stop_gradient", "copy", "copy_p", "optimization_barrier", "real")
def _identity(context: Context, *operands: Tensor) -> tuple[Tensor, ...]:
    return operands


@rule("integer_pow")
def _integer_pow(context: Context, base: Tensor, *, y: int) -> Tensor:
    def power(x: Expr, exponent: int) -> Expr:
        if exponent < 0:
            return power(apply("reciprocal", x), -exponent)
        if exponent < 2:
            return x if exponent else number(1)
        half = power(x, exponent // 2)
        return apply("mul", apply("mul", half, half), x if exponent % 2 else 1)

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
    return elementwise(functools.partial(rounded, "round"), x)


@rule("select_n")
def _select_n(context: Context, selector: Tensor, *cases: Tensor) -> Tensor:
    def choose(which: Expr, result: Expr, *others: Expr) -> Expr:
        for position, other in enumerate(others):
            result = apply(
                "select", apply("gt", which, position) if position else which, other, result
            )
        return result

    return elementwise(choose, selector, *cases)


@rule("convert_element_type")
def _convert(context: Context, x: Tensor, *, new_dtype: Any) -> Tensor:
    def to_integer(value: Expr) -> Expr:
        limits = np.iinfo(new_dtype)
        # The largest int64 is no double, so the clamp stops at the last double below it.
        high = min(limits.max, np.nextafter(2.0**63, 0))
        whole = apply("min", apply("max", rounded("trunc", value), limits.min), high)
        return apply("select", apply("ne", value, value), 0, whole)

    old = context.avals[0].dtype.kind
    if context.kind == "b" and old != "b":
        return elementwise(lambda value: apply("ne", value, 0), x)
    return elementwise(to_integer, x) if (old, context.kind) == ("f", "i") else x
