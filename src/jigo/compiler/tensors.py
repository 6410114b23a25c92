"""Arrays as functions from coordinates to expressions.

A long axis becomes a loop variable. A short one is unrolled, so an (n, 2) array is two
expressions over n, and a 2 x 2 matrix is four scalars. A sum over a short axis is then plain
arithmetic inside the loop over the long one. A view only changes the coordinates.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jigo.compiler.algebra import accumulate, apply, linear, substitute
from jigo.compiler.expressions import (
    Axes,
    Axis,
    Buffer,
    Expr,
    Index,
    Store,
    dense,
    load,
    merge,
    number,
    positions,
    table,
    values_of,
)
from jigo.compiler.operations import IDENTITIES
from jigo.compiler.sums import total

Shape = tuple[int, ...]
Coordinates = tuple[Index, ...]

#: An axis up to this long is unrolled, as is a trailing one of up to twice that after a long one.
SHORT = 4
LONG = 64
#: The most copies of an expression that unrolling may make.
MOST_TILES = 32


@functools.lru_cache(maxsize=1024)
def variables(shape: Shape) -> tuple[Axis | None, ...]:
    """The loop variable of each axis of `shape`, or None for an axis that is unrolled."""
    unrolled, tiles = set(), 1
    for k in sorted(range(len(shape)), key=shape.__getitem__):
        limit = 2 * SHORT if max(shape[:k], default=0) >= LONG else SHORT
        if shape[k] <= limit and tiles * shape[k] <= MOST_TILES:
            unrolled.add(k)
            tiles *= shape[k]
    seen: Counter[int] = Counter()
    result: list[Axis | None] = []
    for k, extent in enumerate(shape):
        result.append(None if k in unrolled else Axis(extent, seen[extent]))
        seen[extent] += k not in unrolled
    return tuple(result)


def loop_axes(shape: Shape) -> Axes:
    return merge([tuple(axis for axis in variables(shape) if axis)])


def tiles(shape: Shape) -> Iterator[Coordinates]:
    """Coordinates that cover `shape`: a variable on each long axis, and every short position."""
    choices = [
        [Index.along(axis)] if axis else [Index(position) for position in range(extent)]
        for axis, extent in zip(variables(shape), shape, strict=True)
    ]
    return itertools.product(*choices)


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))


def flat(coordinates: Coordinates, strides: Shape, offset: int = 0) -> Index:
    return linear(list(zip(coordinates, strides, strict=True)), offset)


class Tensor:
    """An array whose element at `coordinates` is the expression `at(coordinates)`."""

    def __init__(self, shape: Sequence[int], at: Callable[[Coordinates], Expr]) -> None:
        self.shape = tuple(map(int, shape))
        self.at = at

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def known(self) -> bool:
        return all(self.at(tile).known for tile in tiles(self.shape))

    def broadcast_at(self, coordinates: Coordinates) -> Expr:
        """`at`, for coordinates in a shape to which this one broadcasts."""
        pairs = zip(self.shape, coordinates[len(coordinates) - len(self.shape) :], strict=True)
        return self.at(tuple(Index() if extent == 1 else index for extent, index in pairs))

    def stores(self, strides: Shape, start: Index | None = None) -> list[Store]:
        """The stores that write this array to memory."""
        axes, base = loop_axes(self.shape), (start or Index(), 1)
        return [
            Store(self.at(tile), linear([(flat(tile, strides), 1), base]), axes)
            for tile in tiles(self.shape)
        ]

    @functools.cached_property
    def memory(self) -> tuple[Buffer, int]:
        """A buffer that holds the array in row-major order, and where in it the array starts."""
        stores = self.stores(row_major(self.shape))
        first = stores[0].value
        start = first.index.offset
        if first.op == "load" and first.buffer.size >= self.size:
            shifted = (linear([(store.index, 1)], start) for store in stores)
            if all(t.value is load(first.buffer, i) for t, i in zip(stores, shifted, strict=True)):
                return first.buffer, start
        return accumulate(self.size, stores, None), 0

    def array(self, dtype: Any) -> Any:
        """The values of a known tensor."""
        axes, covering = loop_axes(self.shape), list(tiles(self.shape))
        values = [values_of(self.at(tile), axes) for tile in covering]
        if len(values) == 1:
            # A broadcast stays a view, however large it is.
            order = [axes.index(axis) for axis in variables(self.shape) if axis]
            units = [k for k, axis in enumerate(variables(self.shape)) if not axis]
            compact = np.expand_dims(values[0].transpose(order), units).astype(dtype, copy=False)
            return np.broadcast_to(compact, self.shape)
        result = np.empty(self.shape, dtype)
        for tile, part in zip(covering, values, strict=True):
            result[tuple(positions(index, axes) for index in tile)] = part
        return result


class Known(Tensor):
    """Known data, kept in their own type until an element is asked for."""

    known = True

    def __init__(self, source: Any) -> None:
        super().__init__(np.shape(source), lambda coordinates: self._loads.at(coordinates))
        self.source = source

    @functools.cached_property
    def _loads(self) -> Tensor:
        values = np.asarray(self.source)
        values = values[tuple(slice(None if stride else 1) for stride in values.strides)]
        strides = [s * (n > 1) for s, n in zip(row_major(values.shape), values.shape, strict=True)]
        return in_memory(table(values), self.shape, tuple(strides))

    def array(self, dtype: Any) -> Any:
        if isinstance(self.source, np.ndarray | np.generic | int | float):
            return np.asarray(self.source, dtype)
        return self.source


def in_memory(buffer: Buffer, shape: Shape, strides: Shape | None = None, start: int = 0) -> Tensor:
    layout = row_major(shape) if strides is None else strides
    return Tensor(shape, lambda coordinates: load(buffer, flat(coordinates, layout, start)))


def build(shape: Sequence[int], element: Callable[[Coordinates], Expr]) -> Tensor:
    """The array of `element(coordinates)`, each computed once however it is viewed later."""
    shape = tuple(map(int, shape))
    axes = variables(shape)
    parts = {_tile_of(tile, axes): element(tile) for tile in tiles(shape)}

    @functools.cache
    def whole() -> Tensor:
        # Short axes go first, so that each tile is written in one contiguous run.
        order = sorted(range(len(shape)), key=lambda k: axes[k] or Axis(0))
        steps = row_major(tuple(shape[k] for k in order))
        strides = tuple(steps[order.index(k)] for k in range(len(shape)))
        stores = Tensor(shape, lambda tile: parts[_tile_of(tile, axes)]).stores(strides)
        return in_memory(accumulate(math.prod(shape), stores, None), shape, strides)

    def at(coordinates: Coordinates) -> Expr:
        key = _tile_of(coordinates, axes)
        if all(index.is_fixed for index in key):
            moved = {axis: index for axis, index in zip(axes, coordinates, strict=True) if axis}
            return substitute(parts[key], moved)
        return whole().at(coordinates)

    return Tensor(shape, at)


def _tile_of(coordinates: Coordinates, axes: Sequence[Axis | None]) -> Coordinates:
    return tuple(index for index, axis in zip(coordinates, axes, strict=True) if not axis)


def elementwise(function: Callable[..., Expr], *operands: Tensor) -> Tensor:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    return build(shape, lambda at: function(*(operand.broadcast_at(at) for operand in operands)))


class Piece(NamedTuple):
    """At each point of `axes`, `value` belongs at `coordinates` of some array."""

    value: Expr
    coordinates: Coordinates
    axes: Axes


def assemble(shape: Sequence[int], pieces: Iterable[Piece], combine: str | None) -> Tensor:
    """The array that `pieces` make up. Those that meet are combined; None says that none meet."""
    shape, pieces = tuple(map(int, shape)), list(pieces)
    axes = variables(shape)
    by_tile = defaultdict(list)
    for piece in pieces:
        by_tile[_tile_of(piece.coordinates, axes)].append(piece)
    if not all(index.is_fixed for key in by_tile for index in key):
        stores = [Store(p.value, flat(p.coordinates, row_major(shape)), p.axes) for p in pieces]
        return in_memory(accumulate(math.prod(shape), stores, combine), shape)

    loops = loop_axes(shape)
    layout, size = dense(loops)
    strides = tuple(layout.stride(axis) if axis else 0 for axis in axes)

    def element(tile: Coordinates) -> Expr:
        parts, stores = [], []
        for value, coordinates, over in by_tile[_tile_of(tile, axes)]:
            if coordinates == tile and over == loops:
                parts.append(value)
            elif combine == "add" and not loops:
                parts.append(total(value, over))
            else:
                stores.append(Store(value, flat(coordinates, strides), over))
        if stores:
            parts.append(load(accumulate(size, stores, combine), layout))
        op = combine or "add"
        return functools.reduce(functools.partial(apply, op), parts or [number(IDENTITIES[op])])

    return build(shape, element)


def pieces(
    shape: Sequence[int],
    value: Callable[[Coordinates], Expr],
    destination: Callable[[Coordinates], Coordinates],
) -> list[Piece]:
    """One piece for each tile of `shape`."""
    shape = tuple(map(int, shape))
    return [Piece(value(tile), destination(tile), loop_axes(shape)) for tile in tiles(shape)]


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    def insert(position: int) -> Callable[[Coordinates], Coordinates]:
        return lambda at: (*at[:axis], Index(position), *at[axis:])

    shape = parts[0].shape
    everything = [p for k, part in enumerate(parts) for p in pieces(shape, part.at, insert(k))]
    return assemble((*shape[:axis], len(parts), *shape[axis:]), everything, None)


def pick(tensor: Tensor, position: Index, axis: int = 0) -> Tensor:
    """`tensor` at one position along `axis`."""
    shape = tensor.shape[:axis] + tensor.shape[axis + 1 :]
    return Tensor(shape, lambda at: tensor.at((*at[:axis], position, *at[axis:])))
