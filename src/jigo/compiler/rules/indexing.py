"""Gathers and scatters, with XLA's treatment of indices that are out of range."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax

from jigo.compiler.algebra import apply, index_of, linear
from jigo.compiler.expressions import TOP, Expr, Index, number
from jigo.compiler.lowering import Context, Unsupported, rule
from jigo.compiler.operations import IDENTITIES
from jigo.compiler.tensors import (
    Coordinates,
    Known,
    Shape,
    Tensor,
    assemble,
    build,
    elementwise,
    pieces,
)

#: An update copies its array, where XLA works in place. In a loop, that suits only small arrays.
_LARGEST_COPY = 256


def _start(position: Expr, highest: int) -> Index:
    return index_of(apply("min", apply("max", position, 0), highest))


@dataclass(frozen=True)
class _Windows:
    """Where in an array each element of a gather's result, or of a scatter's updates, lies."""

    shape: Shape
    indices: Tensor
    sizes: Sequence[int]
    window_axes: Sequence[int]
    collapsed: Sequence[int]
    indexed: Sequence[int]
    array_batch: Sequence[int]
    indices_batch: Sequence[int]

    def _batch(self, at: Coordinates) -> Coordinates:
        return tuple(index for k, index in enumerate(at) if k not in self.window_axes)

    def _starts(self, at: Coordinates) -> list[tuple[int, Expr, int]]:
        """For each indexed axis: the axis, where the window starts, and where it may at most."""
        return [
            (
                axis,
                self.indices.at((*self._batch(at), Index(k))),
                self.shape[axis] - self.sizes[axis],
            )
            for k, axis in enumerate(self.indexed)
        ]

    def locate(self, at: Coordinates) -> Coordinates:
        dropped = {*self.collapsed, *self.array_batch}
        within = (at[k] for k in self.window_axes)
        place = [Index() if k in dropped else next(within) for k in range(len(self.shape))]
        for axis, source in zip(self.array_batch, self.indices_batch, strict=True):
            place[axis] = self._batch(at)[source]
        for axis, start, highest in self._starts(at):
            place[axis] = linear([(place[axis], 1), (_start(start, highest), 1)])
        return tuple(place)

    def inside(self, at: Coordinates) -> Expr:
        result = number(1)
        for _, start, highest in self._starts(at):
            fits = apply("and", apply("ge", start, 0), apply("le", start, highest))
            result = apply("and", result, fits)
        return result


@rule("gather")
def _gather(
    context: Context,
    x: Tensor,
    indices: Tensor,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: lax.GatherScatterMode,
    fill_value: Any,
    unique_indices: bool,
) -> Tensor:
    windows = _Windows(x.shape, indices, slice_sizes, *dimension_numbers)

    def element(at: Coordinates) -> Expr:
        value = x.at(windows.locate(at))
        if mode != lax.GatherScatterMode.FILL_OR_DROP:
            return value
        return apply("select", windows.inside(at), value, float(fill_value))

    return build(context.shape, element)


_COMBINERS = {
    "scatter-add": "add",
    "scatter-mul": "mul",
    "scatter-max": "max",
    "scatter-min": "min",
}


@rule("scatter", "scatter-sub", *_COMBINERS)
def _scatter(
    context: Context,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: lax.GatherScatterMode,
    unique_indices: bool,
    update_jaxpr: Any,
    update_consts: Any,
) -> Tensor:
    name = context.equation.primitive.name
    if name == "scatter" and update_jaxpr is not None:
        raise Unsupported("`scatter` with a function to apply has no native form")
    window_axes, inserted, _, batch, _ = dimension_numbers
    extents = (updates.shape[k] for k in window_axes)
    sizes = [1 if k in (*inserted, *batch) else next(extents) for k in range(len(x.shape))]
    windows = _Windows(x.shape, indices, sizes, *dimension_numbers)

    def spread(value: Callable[[Coordinates], Expr], combine: str) -> Tensor:
        def kept(at: Coordinates) -> Expr:
            inside = 1 if mode == lax.GatherScatterMode.CLIP else windows.inside(at)
            return apply("select", inside, value(at), IDENTITIES[combine])

        return assemble(x.shape, pieces(updates.shape, kept, windows.locate), combine)

    if name != "scatter":
        combine = _COMBINERS.get(name, "add")
        merge = functools.partial(apply, _COMBINERS.get(name, "sub"))
        return elementwise(merge, x, spread(updates.at, combine))

    # Of several updates to one place, the last wins.
    order = Known(np.arange(1, updates.size + 1).reshape(updates.shape))
    last = spread(order.at, "max")

    def winner(at: Coordinates) -> Expr:
        wins = 1 if unique_indices else apply("eq", last.at(windows.locate(at)), order.at(at))
        return apply("select", wins, updates.at(at), 0)

    return _overwrite(context, x, last, spread(winner, "add"))


def _overwrite(context: Context, x: Tensor, hits: Tensor, values: Tensor) -> Tensor:
    if context.scope is not TOP and math.prod(x.shape) > _LARGEST_COPY and not x.known:
        raise Unsupported("a loop updates a large array in place, which XLA does faster")
    return elementwise(
        lambda hit, new, old: apply("select", apply("gt", hit, 0), new, old), hits, values, x
    )


def _shift(
    shape: Shape, sizes: Sequence[int], starts: Sequence[Tensor]
) -> Callable[[Coordinates], Coordinates]:
    triples = zip(starts, shape, sizes, strict=True)
    corner = [
        _start(start.at(()), extent - size) if extent > size else Index()
        for start, extent, size in triples
    ]
    return lambda at: tuple(linear([(a, 1), (b, 1)]) for a, b in zip(at, corner, strict=True))


@rule("dynamic_slice")
def _dynamic_slice(
    context: Context, x: Tensor, *starts: Tensor, slice_sizes: Sequence[int]
) -> Tensor:
    shift = _shift(x.shape, slice_sizes, starts)
    return Tensor(slice_sizes, lambda at: x.at(shift(at)))


@rule("dynamic_update_slice")
def _dynamic_update_slice(context: Context, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    shift = _shift(x.shape, update.shape, starts)
    values = assemble(x.shape, pieces(update.shape, update.at, shift), "add")
    hits = assemble(x.shape, pieces(update.shape, lambda _: number(1), shift), "add")
    return _overwrite(context, x, hits, values)
