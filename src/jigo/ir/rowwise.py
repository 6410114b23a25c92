"""An argument of a likelihood as an expression for one row, so that rows can be grouped or chosen.

In `a[county] + b * floor`, a row is described by its county and its floor. The expression's leaves
hold such columns, with the rows along their first axis, which has size 1 if all rows agree.
Whatever is not computed row by row becomes a lookup into the array that the model computed.
"""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jigo._typing import Array
from jigo.compiler import ELEMENTWISE, VIEWS, bind, eval_constant, postorder
from jigo.ir.graph import Evaluator, Node, Step, Value
from jigo.ir.sites import Shape

#: Expressions are followed through this many steps at most, and sums over this many terms.
_MOST_STEPS, _WIDEST_SUM = 200, 32


@dataclass(frozen=True, eq=False)
class RowExpr:
    """Known `column`; or `source` at the flat positions in `column`; or `function(*operands)`."""

    shape: Shape
    column: np.ndarray | None = None
    source: Node | None = None
    #: Whether the positions came from indexing by data.
    gathered: bool = False
    op: str = ""
    function: Callable[..., Any] | None = None
    operands: Sequence[RowExpr] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def varies(self) -> bool:
        return self.shape[0] > 1

    @property
    def known(self) -> bool:
        return self.column is not None and self.source is None


def _compact(array: np.ndarray) -> np.ndarray:
    return array[:1] if len(array) > 1 and (array == array[:1]).all() else array


def known(column: np.ndarray) -> RowExpr:
    column = _compact(column)
    return RowExpr(column.shape, column)


def combine(op: str, function: Callable[..., Any], *operands: RowExpr) -> RowExpr:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    return RowExpr(
        shape[:-1] if op == "dot" else shape, op=op, function=function, operands=operands
    )


def _elementwise(equation: core.JaxprEqn, *operands: Array) -> Array:
    return bind(equation, jnp.broadcast_arrays(*operands))[0]


def _inner_product(left: Array, right: Array) -> Array:
    return jnp.einsum("...k,...k->...", left, right)


def _positions(shape: Sequence[int]) -> np.ndarray:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def _take(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The elements at flat positions, without copying an array that is a broadcast."""
    if array.flags.c_contiguous:
        return array.reshape(-1)[index]
    return array[np.unravel_index(index, array.shape)]


def _before_broadcast(index: np.ndarray, shape: Shape, target: Shape) -> np.ndarray:
    """Flat positions in `target` as positions in a `shape` that broadcasts to it."""
    if shape == target:
        return index
    if math.prod(shape) == 1:
        return np.zeros_like(index[:1])
    return _take(np.broadcast_to(_positions(shape), target), index)


class RowExprBuilder:
    """Turns values of the graph into row expressions."""

    def __init__(self) -> None:
        self._steps_left = _MOST_STEPS

    def rows(self, value: Value, batch: Shape, trailing: int, chosen: Any) -> RowExpr:
        """`value`, whose leading axes broadcast to `batch`, at the `chosen` flat rows of that."""
        split = value.ndim - trailing
        index = _positions(value.shape)
        if np.prod(value.shape[:split]) == 1:
            return self._follow(value, index.reshape(1, *value.shape[split:]))
        index = np.broadcast_to(index, batch + value.shape[split:])
        return self._follow(value, index.reshape(-1, *value.shape[split:])[chosen])

    def _follow(self, value: Value, index: np.ndarray, gathered: bool = False) -> RowExpr:
        if not isinstance(value, Node):
            return known(_take(value, index))
        index, step = _compact(index), value.step
        self._steps_left -= 1
        # A small array is computed once, so only work on as many elements as rows is followed.
        if step and self._steps_left > 0 and len(index) > 1:
            per_row = not gathered and 2 * value.size > len(index)
            if step.name in VIEWS and (places := moved(step, value.output)) is not None:
                by_data = gathered or step.name == "gather"
                return self._follow(step.inputs[0], _take(places, index), by_data)
            if per_row and (expr := self._through(step, value, index)):
                return expr
        return RowExpr(index.shape, index, value, gathered)

    def _through(self, step: Step, value: Node, index: np.ndarray) -> RowExpr | None:
        if step.name in ELEMENTWISE:
            function = functools.partial(_elementwise, step.equation)
            places = [_before_broadcast(index, x.shape, value.shape) for x in step.inputs]
            return combine(step.name, function, *map(self._follow, step.inputs, places))
        if step.name == "reduce_sum" and len(axes := step.equation.params["axes"]) == 1:
            (summed,) = step.inputs
            if summed.shape[axes[0]] <= _WIDEST_SUM:
                terms = np.moveaxis(_positions(summed.shape), axes[0], -1).reshape(value.size, -1)
                ones = known(np.ones((1,) * index.ndim + terms.shape[1:]))
                return combine("dot", _inner_product, ones, self._follow(summed, terms[index]))
        if step.name == "dot_general":
            (left_axes, right_axes), (batch, _) = step.equation.params["dimension_numbers"]
            left, right = step.inputs
            if not batch and len(left_axes) == 1 and left.shape[left_axes[0]]:
                columns = right.size // right.shape[right_axes[0]]
                first = self._vectors(left, left_axes[0], index // columns)
                second = self._vectors(right, right_axes[0], index % columns)
                if first and second and not (first.varies and second.varies):
                    return combine("dot", _inner_product, first, second)
        return None

    def _vectors(self, value: Value, axis: int, which: np.ndarray) -> RowExpr | None:
        which, length = _compact(which), value.shape[axis]
        if not isinstance(value, Node):
            # One copy of a design matrix for each column of the product would be too much.
            fits = which.size * length <= max(8 * value.size, 2**20)
            return known(np.moveaxis(value, axis, -1).reshape(-1, length)[which]) if fits else None
        if len(which) > 1 and length > _WIDEST_SUM:
            return None
        vectors = np.moveaxis(_positions(value.shape), axis, -1).reshape(-1, length)
        return self._follow(value, vectors[which])


def moved(step: Step, output: int) -> np.ndarray | None:
    """For each element that a view gives, its flat position in the operand."""
    source, *indices = step.inputs
    if any(isinstance(index, Node) for index in indices) or source.dtype != float:
        return None
    places = eval_constant(step.equation, [_positions(source.shape).astype(float), *indices])[
        output
    ]
    fills = step.equation.params.get("mode") == lax.GatherScatterMode.FILL_OR_DROP
    if fills and (np.isnan(places) | (places == step.equation.params["fill_value"])).any():
        return None
    compact = places[tuple(slice(None if stride else 1) for stride in places.strides)]
    return np.broadcast_to(compact.astype(np.int64), places.shape)


def parts(exprs: Iterable[RowExpr]) -> Iterator[RowExpr]:
    return postorder(exprs, lambda expr: expr.operands)


def columns(exprs: Iterable[RowExpr]) -> list[RowExpr]:
    """The leaves that differ between rows."""
    return [part for part in parts(exprs) if part.column is not None and part.varies]


def pick(array: Any, index: Array) -> Any:
    """`array[index]` for a traced index that is known to be in range."""
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def evaluate(expr: RowExpr, evaluator: Evaluator, rows: np.ndarray) -> Array:
    return at_rows(expr, rows)(evaluator)


def at_rows(expr: RowExpr, rows: np.ndarray) -> Callable[[Evaluator], Array]:
    """The expression at `rows`, an array of any shape whose axes replace the first one.

    The result holds nothing of the other rows.
    """
    if expr.function:
        operands = [at_rows(part, rows) for part in expr.operands]
        return functools.partial(_applied, expr.function, operands)
    assert expr.column is not None
    column = expr.column[rows if expr.varies else np.zeros((1,) * rows.ndim, int)]
    return functools.partial(_looked_up, expr.source, column)


def _applied(function: Callable[..., Any], operands: Sequence[Any], evaluator: Evaluator) -> Array:
    return function(*(operand(evaluator) for operand in operands))


def _looked_up(node: Node | None, column: np.ndarray, evaluator: Evaluator) -> Array:
    if node is None:
        return column
    source = evaluator(node)
    if np.array_equal(column.ravel(), np.arange(source.size)):
        return source.reshape(column.shape)
    by_axis = np.stack(np.unravel_index(column, source.shape or (1,)), -1)
    axes = tuple(range(by_axis.shape[-1]))
    return lax.gather(
        jnp.atleast_1d(source),
        by_axis,
        lax.GatherDimensionNumbers((), axes, axes),
        (1,) * len(axes),
        mode=lax.GatherScatterMode.PROMISE_IN_BOUNDS,
    )


@dataclass(frozen=True)
class Groups:
    """A partition of the rows."""

    #: The group of each row, and the first row and the size of each group.
    labels: np.ndarray
    first: np.ndarray
    sizes: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels, values, len(self))


def _refinements(count: int, keys: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Labels from 0 that tell rows apart by one more column of `keys` each time."""
    labels = np.zeros(count, np.int64)
    yield labels
    for key in keys:
        for column in key.reshape(count, -1).T:
            codes = _codes(column)
            labels = _codes(labels * (codes.max() + 1) + codes) if labels.any() else codes
            yield labels


def _codes(column: np.ndarray) -> np.ndarray:
    """The rank of each value among the distinct ones. Small integers need no sorting."""
    if column.dtype == np.int64 and column.min() >= 0 and column.max() < 4 * len(column):
        return (np.cumsum(np.bincount(column) > 0) - 1)[column]
    return np.unique(column, return_inverse=True)[1]


def _groups(labels: np.ndarray) -> Groups:
    sizes = np.bincount(labels)
    first = np.full(len(sizes), len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return Groups(labels, first, sizes)


def group_rows(count: int, keys: Iterable[np.ndarray]) -> Groups:
    """The groups of rows that agree in all `keys`."""
    return _groups(deque(_refinements(count, keys), 1)[0])


def few_groups(count: int, keys: Iterable[np.ndarray], most: float) -> Groups | None:
    """`group_rows`, or None as soon as there are more than `most` groups."""
    for labels in _refinements(count, keys):
        if labels.max() >= most:
            return None
    return _groups(labels)


def keys_of(exprs: Iterable[RowExpr]) -> list[np.ndarray]:
    return [leaf.column for leaf in columns(exprs) if leaf.column is not None]
