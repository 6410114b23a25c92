"""Constructors of expressions and indices, with constant folding and algebraic simplification.

An identity must leave every bit of the result as IEEE arithmetic gives it, because a value may go
on to a comparison, a cast or a cancellation. Those that change the rounding (a reciprocal for a
division, fused multiply-adds, reassociation) apply only inside `relaxed_rounding`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

import numpy as np

from jigo.compiler.expressions import (
    Axes,
    Axis,
    Buffer,
    Expr,
    Index,
    Result,
    Scope,
    Store,
    constant,
    dense,
    innermost,
    intern,
    load,
    merge,
    node,
    number,
    positions,
    table,
    use,
    values_of,
)
from jigo.compiler.operations import IDENTITIES, OPERATIONS

_relaxed = ContextVar("relaxed", default=False)


@contextmanager
def relaxed_rounding(relaxed: bool = True) -> Iterator[None]:
    """Allow, or forbid, identities that hold for real numbers but not for doubles."""
    token = _relaxed.set(relaxed)
    try:
        yield
    finally:
        _relaxed.reset(token)


def is_relaxed() -> bool:
    return _relaxed.get()


def is_power_of_two(expr: Expr) -> bool:
    """Whether `expr` is a number that scales without rounding, as does its reciprocal."""
    mantissa, exponent = math.frexp(expr.number)
    return abs(mantissa) == 0.5 and abs(exponent) < 1000


def apply(op: str, *operands: Expr | float) -> Expr:
    """The expression `op(*operands)`."""
    arguments = [value if isinstance(value, Expr) else number(value) for value in operands]
    axes = merge(argument.axes for argument in arguments)
    if all(argument.known for argument in arguments):
        return intern(("folded", op, *arguments), lambda: _fold(op, arguments, axes))
    scope = innermost(argument.scope for argument in arguments)
    arguments = [hoisted(argument, axes, scope) for argument in arguments]
    return _simplify(op, *arguments) or node(op, *arguments)


def _fold(op: str, arguments: Sequence[Expr], axes: Axes) -> Expr:
    with np.errstate(all="ignore"):
        return constant(OPERATIONS[op].fold(*(values_of(a, axes) for a in arguments)), axes)


def hoisted(expr: Expr, axes: Axes, scope: Scope) -> Expr:
    """`expr` for use in a loop over `axes` in `scope`: from memory if the loop would repeat it."""
    return stored(expr) if expr.axes and (expr.axes != axes or expr.scope is not scope) else expr


def stored(expr: Expr) -> Expr:
    """A load that equals `expr`."""
    if expr.op in ("load", "number"):
        return expr
    return intern(("stored", expr), lambda: load(buffer_for(expr), dense(expr.axes)[0]))


def buffer_for(expr: Expr) -> Result:
    """A new buffer that holds `expr`, in the layout of `dense`."""
    index, size = dense(expr.axes)
    return Result(size, expr.scope, stores=(Store(expr, index, expr.axes),), padded=True)


def _simplify(op: str, *arguments: Expr) -> Expr | None:
    match op, arguments:
        case "add", [left, right]:
            return _add(left, right)
        case "sub", [left, right] if left is not right:
            return apply("add", left, apply("neg", right))
        case "mul", [left, right]:
            return _multiply(*((right, left) if left.op == "number" else (left, right)))
        case "div", [left, right] if is_relaxed() or is_power_of_two(right) or left.equals(1):
            # Derivatives then share one division, which can leave the loop.
            return apply("mul", left, apply("reciprocal", right))
        case "neg", [Expr(op="neg", arguments=(inner,))]:
            return inner
        case "neg", [Expr(op="mul", arguments=(inner, factor))] if not factor.axes:
            return apply("mul", inner, apply("neg", factor))
        case "log", [Expr(op="exp", arguments=(inner,))]:
            return inner
        case "select", [condition, chosen, otherwise] if condition.op == "number":
            return chosen if condition.number else otherwise
        case "select", [_, chosen, otherwise] if chosen is otherwise:
            return chosen
        case "and", [left, right] if "number" in (left.op, right.op):
            keep, other = (right, left) if left.op == "number" else (left, right)
            return keep if other.number else other
    return None


def _multiply(left: Expr, right: Expr) -> Expr:
    if right.equals(1):
        return left
    if right.equals(-1):
        return apply("neg", left)
    if right.axes and not left.axes:
        left, right = right, left
    if is_relaxed() and left.op == "mul" and right.op == left.arguments[1].op == "number":
        inner, factor = left.arguments
        if 1e-100 < abs(factor.number * right.number) < 1e100:
            return apply("mul", inner, factor.number * right.number)
    if left.op == "neg" and not right.axes and (left.axes or right.known):
        return apply("mul", left.arguments[0], apply("neg", right))
    return node("mul", left, right)


def _add(left: Expr, right: Expr) -> Expr | None:
    if left.equals(0) or right.equals(0):
        return right if left.equals(0) else left
    if is_relaxed() and left is not right and _is_fresh_sum(left) and _is_fresh_sum(right):
        # The gradient of many slices of one array then takes one buffer, not one for each.
        first, second = left.buffer, right.buffer
        assert isinstance(first, Result) and isinstance(second, Result)
        if (first.size, first.scope, left.index) == (second.size, second.scope, right.index):
            use(left, right)
            merged = Result(
                first.size, first.scope, stores=first.stores + second.stores, combine="add"
            )
            return load(merged, left.index)
    # Fusing is settled here and not left to LLVM, so that every loop rounds in the same way.
    for product, other in ((right, left), (left, right)):
        if product.op == "mul" and product.axes == merge([left.axes, right.axes]):
            inner = product.scope is innermost([left.scope, right.scope])
            harmless = is_relaxed() or _scales_exactly(product)
            if inner and harmless and other is not apply("neg", product):
                return node("fma", *product.arguments, other)
    return None


def _scales_exactly(product: Expr) -> bool:
    """Whether a product is by 1/2, 2 or the like, and so has no rounding for fusing to skip."""
    factor = product.arguments[1]
    return is_power_of_two(factor) and 0.5 <= abs(factor.number) <= 2


def _is_fresh_sum(expr: Expr) -> bool:
    """Whether `expr` is the whole of a buffer of scattered additions that nothing else reads.

    Merging one that is read elsewhere would carry out its stores twice, and in a chain of
    updates again at every link.
    """
    buffer = expr.buffer
    return (
        isinstance(buffer, Result)
        and buffer.combine == "add"
        and buffer.uses == 1
        and bool(expr.axes)
        and (expr.index, buffer.size) == dense(expr.axes)
    )


def accumulate(size: int, stores: Sequence[Store], combine: str | None) -> Buffer:
    """A buffer of `size` doubles filled by `stores`."""
    if all(e.known for store in stores for e in store.expressions):
        values = np.full(size, IDENTITIES[combine or "add"])
        for store in stores:
            where, what = positions(store.index, store.axes), values_of(store.value, store.axes)
            shape = [axis.extent for axis in store.axes]
            where, what = np.broadcast_to(where, shape), np.broadcast_to(what, shape)
            if combine is None:
                values[where] = what
                continue
            with np.errstate(all="ignore"):
                cast(np.ufunc, OPERATIONS[combine].fold).at(values, where.ravel(), what.ravel())
        return table(values)
    scope = innermost(e.scope for store in stores for e in store.expressions)
    stores = [Store(hoisted(t.value, t.axes, scope), t.index, t.axes) for t in stores]
    use(*(store.value for store in stores))
    return Result(size, scope, stores=tuple(stores), combine=combine)


def linear(terms: Sequence[tuple[Index, int]], offset: int = 0) -> Index:
    """`offset + sum(index * factor)`."""
    strides: Counter[Axis | Scope] = Counter()
    lookup = number(0)
    for index, factor in terms:
        offset += index.offset * factor
        strides.update({variable: stride * factor for variable, stride in index.strides})
        if index.lookup and factor:
            lookup = apply("add", lookup, apply("mul", index.lookup, factor))
    if lookup.op == "number":
        offset += int(lookup.number)
    order = sorted(strides, key=lambda v: (v.depth, 0, 0) if isinstance(v, Scope) else (-1, *v))
    kept = tuple((variable, strides[variable]) for variable in order if strides[variable])
    return Index(offset, kept, None if lookup.op == "number" else lookup)


def index_of(expr: Expr) -> Index:
    """The index whose value is `expr`. Evenly spaced known values become a stride."""
    if not expr.known:
        return Index(lookup=expr)
    values, strides = values_of(expr, expr.axes), []
    for dimension, axis in enumerate(expr.axes):
        steps = np.diff(values, axis=dimension)
        if (steps == steps.flat[0]).all():
            strides.append((Index.along(axis), int(steps.flat[0])))
            values = values.take([0], dimension)
    return linear([*strides, (Index(lookup=constant(values, expr.axes)), 1)])


def substitute(expr: Expr, coordinates: Mapping[Axis, Index]) -> Expr:
    """`expr` with each of its axes replaced. Only loads move, so no work is done twice."""
    if all(coordinates[axis] == Index.along(axis) for axis in expr.axes):
        return expr
    source = stored(expr)
    terms = [
        (coordinates[variable] if isinstance(variable, Axis) else Index.along(variable), stride)
        for variable, stride in source.index.strides
    ]
    if source.index.lookup:
        terms.append((index_of(substitute(source.index.lookup, coordinates)), 1))
    return load(source.buffer, linear(terms, source.index.offset))
