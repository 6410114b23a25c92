"""`scan`, `while` and `cond`.

A body is lowered in a scope of its own. An expression that depends on nothing of that scope belongs
to an outer one and is computed once, which is loop-invariant code motion.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from jigo.compiler.algebra import apply, hoisted, linear
from jigo.compiler.control_flow import Branch, Carry, Repeat, Write
from jigo.compiler.expressions import Buffer, Expr, Index, Result, Scope, Store, dense, load, node
from jigo.compiler.jaxprs import scan_layout
from jigo.compiler.lowering import Context, Unsupported, lower, rule
from jigo.compiler.tensors import (
    SHORT,
    Known,
    Shape,
    Tensor,
    build,
    elementwise,
    in_memory,
    loop_axes,
    pick,
    row_major,
    stack,
    tiles,
)


def _tiled(shape: Shape, buffers: Sequence[Buffer]) -> Tensor:
    """The array with each tile in a buffer of its own, so that a scalar can stay in a register."""
    by_tile = dict(zip(tiles(shape), buffers, strict=True))
    return build(shape, lambda tile: load(by_tile[tile], dense(loop_axes(shape))[0]))


def _buffers(shape: Shape, scope: Scope, routine: Any = None) -> list[Buffer]:
    return [Buffer(dense(loop_axes(shape))[1], scope, routine) for _ in tiles(shape)]


def _tile_stores(tensor: Tensor, scope: Scope) -> list[Store]:
    axes = loop_axes(tensor.shape)
    values = (hoisted(tensor.at(tile), axes, scope) for tile in tiles(tensor.shape))
    return [Store(value, dense(axes)[0], axes) for value in values]


class _Loop:
    """Builds a `Repeat`, and the values that it carries."""

    def __init__(self, context: Context, initial: Sequence[Tensor]) -> None:
        self.outer = context.scope
        self.scope = Scope(context.scope.depth + 1)
        self.routine = Repeat(self.scope)
        self._initial = initial
        self._current = [_buffers(value.shape, self.scope) for value in initial]
        self.current = [_tiled(v.shape, b) for v, b in zip(initial, self._current, strict=True)]

    def close(self, following: Sequence[Tensor]) -> list[Tensor]:
        """Set the carries of the next step, and return the values after the last step."""

        def results(tensor: Tensor, scope: Scope, size: int) -> list[Buffer]:
            return [
                Result(size, scope, stores=(t,), padded=True) for t in _tile_stores(tensor, scope)
            ]

        outputs = []
        for first, current, then in zip(self._initial, self._current, following, strict=True):
            size = dense(loop_axes(first.shape))[1]
            final = _buffers(first.shape, self.outer, self.routine)
            before, after = results(first, self.outer, size), results(then, self.scope, size)
            self.routine.carries += map(Carry, before, current, after, final)
            outputs.append(_tiled(first.shape, final))
        return outputs

    def collect(self, value: Tensor, length: int) -> Tensor:
        """The array of `value` at every step."""
        buffer = Buffer(length * value.size, self.outer, self.routine)
        strides = (value.size, *row_major(value.shape))
        if not loop_axes(value.shape):
            # The loops that read it will run along the steps.
            strides = (1, *(length * stride for stride in strides[1:]))
        start = linear([(Index.along(self.scope), strides[0])])
        self.routine.writes += [Write(buffer, store) for store in value.stores(strides[1:], start)]
        return in_memory(buffer, (length, *value.shape), strides)


@rule("scan", folds=False)
def _scan(
    context: Context,
    *operands: Tensor,
    jaxpr: Any,
    length: int,
    reverse: bool,
    unroll: Any,
    num_consts: int | None,
    num_carry: int | None,
    ft_in: Any,
    ft_out: Any,
) -> list[Tensor]:
    num_consts, num_carry = scan_layout(context.equation.params)
    if length == 0:
        raise Unsupported("a `scan` of no steps has no native form")
    constants, carried = operands[:num_consts], operands[num_consts : num_consts + num_carry]
    steps = range(length)[:: -1 if reverse else 1]

    def step(carry: Sequence[Tensor], position: Index, scope: Scope) -> tuple[Any, Any]:
        inputs = [pick(x, position) for x in operands[num_consts + num_carry :]]
        outputs = lower(jaxpr, [*constants, *carry, *inputs], scope)
        return outputs[:num_carry], outputs[num_carry:]

    if length <= SHORT:
        rows = {}
        for position in steps:
            carried, rows[position] = step(carried, Index(position), context.scope)
        columns = zip(*(rows[position] for position in range(length)), strict=True)
        return [*carried, *(stack(column, 0) for column in columns)]

    loop = _Loop(context, carried)
    loop.routine.steps = steps
    following, values = step(loop.current, Index.along(loop.scope), loop.scope)
    return [*loop.close(following), *(loop.collect(value, length) for value in values)]


@rule("while", folds=False)
def _while(
    context: Context,
    *operands: Tensor,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[Tensor]:
    split = cond_nconsts + body_nconsts
    loop = _Loop(context, operands[split:])
    (proceed,) = lower(cond_jaxpr, [*operands[:cond_nconsts], *loop.current], loop.scope)
    if proceed.shape:
        raise Unsupported("a `while` under `vmap` has no native form")
    loop.routine.condition = proceed.at(())
    return loop.close(lower(body_jaxpr, [*operands[cond_nconsts:split], *loop.current], loop.scope))


def _enter(scope: Scope, value: Expr) -> Expr:
    """`value`, marked so that work on it is done only if the branch is taken."""
    return value if value.known else node("copy", hoisted(value, value.axes, scope), scope=scope)


@rule("cond")
def _cond(
    context: Context, selector: Tensor, *operands: Tensor, branches: Any, branches_platforms: Any
) -> list[Tensor]:
    which = apply("min", apply("max", selector.at(()), 0), len(branches) - 1)
    if which.known:
        return lower(branches[int(which.number)], operands, context.scope)
    routine = Branch(which)
    shapes = context.shapes
    outputs = [_buffers(shape, context.scope, routine) for shape in shapes]
    for branch in branches:
        scope = Scope(context.scope.depth + 1)
        entered = [elementwise(functools.partial(_enter, scope), x) for x in operands]
        writes = [
            Write(buffer, store)
            for buffers, value in zip(outputs, lower(branch, entered, scope), strict=True)
            for buffer, store in zip(buffers, _tile_stores(value, scope), strict=True)
        ]
        routine.cases.append((scope, writes))
    return list(map(_tiled, shapes, outputs))


@rule("platform_index")
def _platform_index(context: Context, *, platforms: Sequence[Any]) -> Tensor:
    return Known(next(k for k, names in enumerate(platforms) if names is None or "cpu" in names))
