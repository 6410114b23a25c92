"""Sums over whole loops, with invariant factors moved out and logarithms multiplied up.

The sum of the logarithms of n values takes one logarithm, of their product. Many likelihoods
need a logarithm in each row for the value alone and not for the gradient, so this often halves
their cost.
"""

from __future__ import annotations

import functools
import math

from jigo.compiler.algebra import accumulate, apply, is_power_of_two, is_relaxed
from jigo.compiler.expressions import Axes, Expr, Index, Store, intern, load, values_of, volume

#: As ways to combine values, these add up that function of each.
LOGARITHMS = ("log", "log1p")
#: Below this many values, separate logarithms cost no more than the running product.
_FEWEST_LOGS = 32
#: How far into an expression to look for logarithms.
_DEPTH = 8


def total(value: Expr, axes: Axes, depth: int = _DEPTH) -> Expr:
    """The sum of `value` over all of `axes`."""
    if value.axes != axes:
        repeats = volume(axes) // volume(value.axes)
        return apply("mul", total(value, value.axes), repeats)
    if not axes:
        return value
    inner = functools.partial(total, axes=axes, depth=depth - 1)
    if depth and value.op == "neg":
        return apply("neg", inner(value.arguments[0]))
    if depth and _is_scaled(value):
        scaled, factor = value.arguments
        # sum(0.1 * x) can be exact where 0.1 * sum(x) is not, but a sum of logarithms never is.
        if is_relaxed() or is_power_of_two(factor) or _holds_log(value, depth):
            return apply(value.op, inner(scaled), factor)
    if volume(axes) >= _FEWEST_LOGS and _holds_log(value, depth):
        if value.op in LOGARITHMS:
            return _reduce(value.arguments[0], axes, value.op)
        if value.op == "select":
            return _masked(value.arguments[0], value.arguments[1], axes, depth - 1)
        return functools.reduce(functools.partial(apply, "add"), map(inner, _summands(value)))
    return _reduce(value, axes, "add")


def _masked(mask: Expr, value: Expr, axes: Axes, depth: int) -> Expr:
    """The sum of `value` where `mask` holds, with the mask moved in under the logarithms."""
    inner = functools.partial(_masked, mask, axes=axes, depth=depth - 1)
    stuck = value.op == "select" or (_is_scaled(value) and not _may_leave(value, mask))
    if value.axes != axes or not _holds_log(value, depth) or stuck:
        return total(apply("select", mask, value, 0), axes, 0)
    first = value.arguments[0]
    if value.op in LOGARITHMS:
        return total(apply(value.op, apply("select", mask, first, value.op == "log")), axes)
    if value.op in ("neg", "mul", "div"):
        return apply(value.op, inner(first), *value.arguments[1:])
    return functools.reduce(functools.partial(apply, "add"), map(inner, _summands(value)))


def _is_scaled(value: Expr) -> bool:
    """Whether `value` is a product or a quotient whose second operand is the same throughout."""
    return value.op in ("mul", "div") and not value.arguments[1].axes


def _may_leave(scaled: Expr, mask: Expr) -> bool:
    """Whether a factor can move out of a masked sum, where the mask may be hiding a NaN in it."""
    factor = scaled.arguments[1].number
    harmless = math.isfinite(factor) and factor != 0
    return harmless or (mask.known and bool(values_of(mask, mask.axes).any()))


def _reduce(value: Expr, axes: Axes, combine: str) -> Expr:
    store = Store(value, Index(), axes)
    return intern((combine, value), lambda: load(accumulate(1, [store], combine), Index()))


def _summands(value: Expr) -> list[Expr]:
    """Expressions that add up to `value`, or none if it is not a sum."""
    match value.op, value.arguments:
        case "add", [left, right]:
            return [left, right]
        case "fma", [left, right, addend]:
            return [apply("mul", left, right), addend]
    return []


def _holds_log(value: Expr, depth: int) -> bool:
    if not value.axes or not depth:
        return False
    if value.op == "neg" or _is_scaled(value):
        return _holds_log(value.arguments[0], depth - 1)
    if value.op == "select" and value.arguments[2].equals(0):
        return _holds_log(value.arguments[1], depth - 1)
    return value.op in LOGARITHMS or any(_holds_log(s, depth - 1) for s in _summands(value))
