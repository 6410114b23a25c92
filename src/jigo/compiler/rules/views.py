"""Primitives that move elements in ways that their parameters fix."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.compiler.algebra import apply, linear
from jigo.compiler.expressions import Expr, Index, number
from jigo.compiler.lowering import Context, rule
from jigo.compiler.tensors import (
    Coordinates,
    Known,
    Tensor,
    assemble,
    elementwise,
    flat,
    in_memory,
    pick,
    pieces,
    row_major,
    stack,
)


def _moved(at: Coordinates, starts: Sequence[int], steps: Sequence[int]) -> Coordinates:
    triples = zip(at, starts, steps, strict=True)
    return tuple(linear([(index, int(step))], int(start)) for index, start, step in triples)


def window(
    x: Tensor, shape: Sequence[int], starts: Sequence[int], steps: Sequence[int] | None = None
) -> Tensor:
    return Tensor(shape, lambda at: x.at(_moved(at, starts, steps or [1] * len(at))))


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    inverse = np.argsort(order)
    return Tensor([x.shape[k] for k in order], lambda at: x.at(tuple(at[k] for k in inverse)))


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    shape = tuple(map(int, shape))
    same_axes = [n for n in x.shape if n != 1] == [n for n in shape if n != 1]

    def element(at: Coordinates) -> Expr:
        if same_axes:
            kept = (index for index, extent in zip(at, shape, strict=True) if extent != 1)
            return x.at(tuple(Index() if extent == 1 else next(kept) for extent in x.shape))
        position = flat(at, row_major(shape))
        if position.is_fixed:
            return x.at(tuple(Index(int(k)) for k in np.unravel_index(position.offset, x.shape)))
        buffer, start = x.memory
        return in_memory(buffer, shape, start=start).at(at)

    return Tensor(shape, element)


@rule("broadcast_in_dim")
def _broadcast(
    context: Context, x: Tensor, *, shape: Sequence[int], broadcast_dimensions: Sequence[int]
) -> Tensor:
    return Tensor(shape, lambda at: x.broadcast_at(tuple(at[k] for k in broadcast_dimensions)))


@rule("transpose")
def _transpose(context: Context, x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    return transposed(x, permutation)


@rule("reshape")
def _reshape(
    context: Context, x: Tensor, *, new_sizes: Sequence[int], dimensions: Sequence[int] | None
) -> Tensor:
    return reshaped(transposed(x, dimensions) if dimensions else x, new_sizes)


@rule("squeeze")
def _squeeze(context: Context, x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    return reshaped(x, context.shape)


@rule("slice")
def _slice(
    context: Context, x: Tensor, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Tensor:
    return window(x, context.shape, start_indices, strides)


@rule("rev")
def _reverse(context: Context, x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    steps = [-1 if k in dimensions else 1 for k in range(len(x.shape))]
    starts = [extent - 1 if k in dimensions else 0 for k, extent in enumerate(x.shape)]
    return window(x, x.shape, starts, steps)


def _offsets(axis: int, shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """Where each of `shapes` starts when they stand side by side along `axis`."""
    starts = itertools.accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
    return [[start * (k == axis) for k in range(len(shapes[0]))] for start in starts]


@rule("split")
def _split(context: Context, x: Tensor, *, sizes: Sequence[int], axis: int) -> list[Tensor]:
    shapes = context.shapes
    return [window(x, *part) for part in zip(shapes, _offsets(axis, shapes), strict=True)]


@rule("unstack")
def _unstack(context: Context, x: Tensor, *, axis: int) -> list[Tensor]:
    return [pick(x, Index(position), axis) for position in range(x.shape[axis])]


@rule("stack")
def _stack(context: Context, *parts: Tensor, axis: int) -> Tensor:
    return stack(parts, axis)


@rule("concatenate")
def _concatenate(context: Context, *parts: Tensor, dimension: int) -> Tensor:
    def place(part: Tensor, starts: list[int]) -> list[Any]:
        return pieces(part.shape, part.at, lambda at: _moved(at, starts, [1] * len(at)))

    offsets = _offsets(dimension, [part.shape for part in parts])
    return assemble(context.shape, itertools.chain(*map(place, parts, offsets)), None)


@rule("tile")
def _tile(context: Context, x: Tensor, *, reps: Sequence[int]) -> Tensor:
    interleaved = [n for pair in zip(reps, x.shape, strict=True) for n in pair]
    return reshaped(Tensor(interleaved, lambda at: x.at(at[1::2])), context.shape)


@rule("pad")
def _pad(context: Context, x: Tensor, padding: Tensor, *, padding_config: Any) -> Tensor:
    # Negative padding cuts elements off.
    skipped, kept, starts, steps = [], [], [], []
    for (low, _, gap), extent, limit in zip(padding_config, x.shape, context.shape, strict=True):
        first = max(0, -(low // (gap + 1)))
        skipped.append(first)
        starts.append(low + first * (gap + 1))
        steps.append(gap + 1)
        kept.append(min(extent - first, len(range(starts[-1], limit, gap + 1))))
    inner = window(x, [max(0, extent) for extent in kept], skipped)

    def spread(value: Any) -> Tensor:
        placed = pieces(inner.shape, value, lambda at: _moved(at, starts, steps))
        return assemble(context.shape, placed, "add")

    if padding.at(()).equals(0):
        return spread(inner.at)
    filled = spread(lambda _: number(1))
    return elementwise(lambda *parts: apply("select", *parts), filled, spread(inner.at), padding)


@rule("iota")
def _iota(context: Context, *, dtype: Any, shape: Sequence[int], dimension: int) -> Tensor:
    counts = Known(np.arange(shape[dimension]))
    return Tensor(shape, lambda at: counts.at((at[dimension],)))


@rule("empty", "empty2")
def _empty(context: Context, *, dtype: Any, shape: Any, memory_space: Any) -> Tensor:
    return Tensor(context.shape, lambda _: number(0))
