"""Which values of the graph are affine or quadratic in some parameters x, and their coefficients.

An element of an affine value is Σ c · m · x[j], where c is a number and m is a *monomial*: a
product of elements of arrays that do not depend on x, or of their reciprocals. So the precision
matrix of a Gaussian model is a fixed sparse pattern that is linear in a few monomials.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jigo.compiler import SUMS, eval_constant
from jigo.ir.dependence import JOINS
from jigo.ir.graph import Node, Step, Value, ancestors, nodes_in
from jigo.ir.rowwise import VIEWS, moved
from jigo.ir.sites import Shape

_ADDITIONS = {"add", "add_any", "sub", "neg"}
#: No analysis makes arrays with more entries than this.
_MOST_ENTRIES = 30_000_000
#: A sum of more terms than this that does not depend on x is left as the model computes it.
_WIDEST_OFFSET = 32


class TooDense(Exception):
    """An affine value has too many coefficients to list."""


def _truth(value: Value) -> bool | None:
    """What a test for NaN or infinity gives for finite numbers, or None for any other test."""
    if not isinstance(value, Node) or value.step is None:
        return None
    name, inputs = value.step.name, value.step.inputs
    if name == "ne" and inputs[0] is inputs[1]:
        return False
    if name == "lt" and isinstance(inputs[1], np.ndarray) and np.isposinf(inputs[1]).all():
        return True
    if name in ("reduce_or", "reduce_and", "and", "or", "broadcast_in_dim", "reshape"):
        truths = set(map(_truth, inputs))
        return truths.pop() if len(truths) == 1 else None
    return None


def _operand(node: Node) -> Value | None:
    """The input that `node` is a copy of, at least while all numbers are finite."""
    if (inputs := node.made_by("select_n")) and (truth := _truth(inputs[0])) is not None:
        return inputs[1 + truth]
    inputs = node.made_by("convert_element_type")
    return inputs[0] if inputs and inputs[0].dtype == node.dtype else None


def _is_square(step: Step) -> bool:
    return step.name == "square" or (step.name == "integer_pow" and step.equation.params["y"] == 2)


class Degrees:
    """The degree of each value as a polynomial in the parameters with these bits, or infinity."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self._found: dict[Node, float] = {}

    def __call__(self, value: Any) -> float:
        if not isinstance(value, Node) or not value.depends & self.bits:
            return 0
        if value not in self._found:
            for node in ancestors([value], self._found):
                if node not in self._found:
                    self._found[node] = self._of(node) if node.depends & self.bits else 0
        return self._found[value]

    def _of(self, node: Node) -> float:
        if (step := node.step) is None:
            return 1
        if node.dtype != float:
            return math.inf
        if (operand := _operand(node)) is not None:
            return self(operand)
        name, degrees = step.name, list(map(self, step.inputs))
        if name in _ADDITIONS or name in JOINS or name in ("reduce_sum", "cumsum", "scatter-add"):
            return max(degrees)
        if name in VIEWS or name == "select_n":
            # An index or a condition that depends on x has an infinite degree.
            return max(degrees)
        if name in ("mul", "dot_general") or (name == "div" and not degrees[1]):
            return sum(degrees)
        return 2 * degrees[0] if _is_square(step) else math.inf

    def mixes(self, value: Value) -> bool:
        """Whether an element of an affine value may be a sum over several variables."""
        steps = (node.step for node in ancestors(nodes_in(value)) if node.step and self(node))
        return any(
            step.name in SUMS
            or (step.name in _ADDITIONS and len(step.inputs) > 1 and all(map(self, step.inputs)))
            for step in steps
        )


class Affine(NamedTuple):
    """Element r of a flattened value is Σₖ coefficients[r, k] · monomials[r, k] · x[columns[r, k]].

    The column past the last variable stands for the number 1. The three arrays broadcast along
    their first axis.
    """

    columns: np.ndarray
    monomials: np.ndarray
    coefficients: np.ndarray

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def take(self, index: np.ndarray) -> Affine:
        _require_room(index.size * self.width)
        return Affine(*(x[index.ravel()] if len(x) > 1 else x for x in self))

    def with_rows(self, rows: int) -> Affine:
        """The same form, in which the number of rows shows."""
        return self._replace(coefficients=np.broadcast_to(self.coefficients, (rows, self.width)))

    def summed(self, index: np.ndarray) -> Affine:
        """For each row of `index`, the sum of the elements that it lists."""
        taken, shape = self.take(index), (len(index), -1)
        tile = index.shape[1]
        return Affine(*(x.reshape(shape) if len(x) > 1 else np.tile(x, tile) for x in taken))


def _require_room(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise TooDense


def _sum(parts: Sequence[Affine]) -> Affine:
    def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
        rows = max(map(len, arrays))
        _require_room(rows * sum(x.shape[1] for x in arrays))
        return np.hstack([np.broadcast_to(x, (rows, x.shape[1])) for x in arrays])

    return Affine(*map(joined, zip(*parts, strict=True)))


def positions(shape: Shape, target: Shape | None = None) -> np.ndarray:
    """The flat position of each element, broadcast to `target`."""
    index = np.arange(math.prod(shape)).reshape(shape)
    return index if target is None else np.broadcast_to(index, target)


class Monomials:
    """Numbers the monomials. Each is a row of `table`, which lists positions in a pool.

    The pool holds 1, and then the elements of each of `atoms` raised to the power 1 or -1.
    """

    def __init__(self) -> None:
        self.atoms: dict[tuple[Node, int], np.ndarray] = {}
        self.table = np.zeros((1, 1), int)
        self._pool = 1

    def _added(self, rows: np.ndarray) -> np.ndarray:
        width, first = max(rows.shape[1], self.table.shape[1]), len(self.table)
        table = np.zeros((first + len(rows), width), int)
        table[:first, : self.table.shape[1]], table[first:, : rows.shape[1]] = self.table, rows
        self.table = table
        return first + np.arange(len(rows))

    def atom(self, node: Node, power: int) -> np.ndarray:
        if (node, power) not in self.atoms:
            self.atoms[node, power] = self._added(self._pool + np.arange(node.size)[:, None])
            self._pool += node.size
        return self.atoms[node, power]

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if not left.any() or not right.any():
            return left + right
        count = len(self.table)
        pairs, index = distinct(left * count + right, count * count)
        rows = -np.sort(-np.hstack([self.table[pairs // count], self.table[pairs % count]]))
        return self._added(rows[:, : np.count_nonzero(rows, axis=1).max()])[index]


def distinct(codes: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for codes below `limit`. Few codes need no sorting."""
    if limit > 4 * codes.size:
        values, index = np.unique(codes, return_inverse=True)
        return values, index.reshape(codes.shape)
    present = np.zeros(limit, bool)
    present[codes] = True
    return np.flatnonzero(present), (np.cumsum(present) - 1)[codes]


class AffineAnalysis:
    """The coefficients of affine values, and the products that make up quadratic ones.

    `variables` gives each parameter in terms of the `size` columns.
    """

    def __init__(self, variables: Mapping[Node, Affine], size: int) -> None:
        self.size, self.monomials = size, Monomials()
        self.degree = Degrees(sum(node.depends for node in variables))
        self._forms: dict[Node, Affine] = dict(variables)

    def constant(self, values: Any, monomials: Any = 0) -> Affine:
        columns = (
            np.reshape(x, (-1, 1)) for x in (self.size, monomials, np.asarray(values, float))
        )
        return Affine(*(x[:1] if (x == x[:1]).all() else x for x in columns))

    def times(self, form: Affine, factor: Affine) -> Affine:
        """`factor` has one monomial for each element, and no variable."""
        monomials = self.monomials.product(form.monomials, factor.monomials)
        return Affine(form.columns, monomials, form.coefficients * factor.coefficients)

    def difference(self, left: Affine, right: Affine) -> Affine:
        if not right.coefficients.any():
            return left
        return _sum([left, right._replace(coefficients=-right.coefficients)])

    def factor(self, value: Value, target: Shape, power: int = 1) -> Affine:
        """A value without x, or its reciprocal, as one monomial for each element."""
        return self._broadcast(self._factor(value, power), value.shape, target)

    def _factor(self, value: Value, power: int) -> Affine:
        if not isinstance(value, Node):
            with np.errstate(divide="ignore"):
                return self.constant(np.asarray(value, float) ** power)
        if (step := value.step) and value.size > 1 and value.dtype == float:
            if step.name in VIEWS and (places := moved(step, value.output)) is not None:
                return self._factor(step.inputs[0], power).take(places)
            if (
                step.name in ("mul", "div")
                and min(x.size for x in nodes_in(step.inputs)) < value.size
            ):
                left, right = step.inputs
                second = self.factor(right, value.shape, -power if step.name == "div" else power)
                return self.times(self.factor(left, value.shape, power), second)
        return self.constant(1.0, self.monomials.atom(value, power))

    def _broadcast(self, form: Affine, shape: Shape, target: Shape) -> Affine:
        return form if shape == target or not shape else form.take(positions(shape, target))

    def __call__(self, value: Value, target: Shape | None = None) -> Affine:
        """A value of degree at most 1, broadcast to `target`."""
        if not isinstance(value, Node):
            form = self.constant(value)
        elif (form := self._forms.get(value)) is None:  # type: ignore[assignment]
            form = self._forms[value] = self._through(value)
        return self._broadcast(form, value.shape, value.shape if target is None else target)

    def _through(self, node: Node) -> Affine:
        if self.degree(node):
            form = self._linear(node)
            if form is None:
                raise TooDense
            return form
        small = node.size == 1 or node.step is None or node.dtype != float
        form = None if small else self._linear(node)
        return self._factor(node, 1) if form is None or form.width > _WIDEST_OFFSET else form

    def _linear(self, node: Node) -> Affine | None:
        step, shape = node.step, node.shape
        assert step
        if (operand := _operand(node)) is not None:
            return self(operand, shape)
        name, inputs = step.name, step.inputs
        if name in _ADDITIONS:
            *first, last = (self(x, shape) for x in inputs)
            if name in ("sub", "neg"):
                last = last._replace(coefficients=-last.coefficients)
            return _sum([*first, last])
        if name in ("mul", "div"):
            left, right = sorted(inputs, key=self._rank) if name == "mul" else inputs
            return self.times(
                self(left, shape), self.factor(right, shape, -1 if name == "div" else 1)
            )
        if name in VIEWS and (places := moved(step, node.output)) is not None:
            return self(inputs[0]).take(places)
        if name in JOINS or (name == "select_n" and not nodes_in(inputs[0])):
            return self._joined(step, node)
        if not self.degree(node) and (name != "dot_general" or len(nodes_in(inputs)) > 1):
            return None
        if name == "reduce_sum":
            return self(inputs[0]).summed(_summands(step, node))
        if name == "dot_general":
            pairs = zip(inputs, _contraction(step), strict=True)
            (left, at_left), (right, at_right) = sorted(pairs, key=lambda pair: self._rank(pair[0]))
            if not self.degree(node) and at_left.shape[1] > _WIDEST_OFFSET:
                return None
            each = self.times(self(left).take(at_left), self._factor(right, 1).take(at_right))
            return each.summed(positions(at_left.shape))
        return self._telescoped(step, node) if name == "cumsum" else None

    def _rank(self, value: Value) -> tuple[float, int]:
        """The operand of a product that comes first is multiplied out."""
        return -self.degree(value), -value.size if isinstance(value, Node) else 0

    def _joined(self, step: Step, node: Node) -> Affine:
        """Put the numbers of the operands' elements through the step."""
        fixed = step.inputs[:1] if step.name == "select_n" else []
        operands = step.inputs[len(fixed) :]
        forms, starts = list(map(self, operands)), np.cumsum([0, *(x.size for x in operands)])
        numbers = [1.0 * (k + positions(x.shape)) for k, x in zip(starts, operands, strict=False)]
        index = eval_constant(step.equation, [*fixed, *numbers])[node.output].astype(int)
        width = max(form.width for form in forms)
        _require_room(starts[-1] * width)
        stacked = [np.full((starts[-1], width), x) for x in (self.size, 0, 0.0)]
        for form, start, end in zip(forms, starts, starts[1:], strict=False):
            for array, part in zip(stacked, form, strict=True):
                array[start:end, : form.width] = part
        return Affine(*stacked).take(index)

    def _telescoped(self, step: Step, node: Node) -> Affine | None:
        """A running sum of differences of consecutive variables, and of terms common to all."""
        if node.ndim != 1 or step.equation.params["reverse"]:
            return None
        form = self(step.inputs[0])
        slots = np.broadcast_to(np.stack(np.broadcast_arrays(*form)), (3, node.size, form.width))
        kept, k = [], 0
        while k < form.width:
            this, following = slots[:, :, k].copy(), slots[:, :, min(k + 1, form.width - 1)]
            if (this[:2] == this[:2, :1]).all():
                this[2] = np.cumsum(this[2])
            elif not following[2, 0] and (following[:, 1:].T * [1, 1, -1] == this[:, :-1].T).all():
                k += 1
            else:
                return None
            kept.append(this)
            k += 1
        columns, monomials, coefficients = np.stack(kept, -1)
        return Affine(columns.astype(int), monomials.astype(int), coefficients)

    def products(
        self, value: Value, index: np.ndarray, weight: Affine
    ) -> Iterator[tuple[Affine, Affine]]:
        """Pairs whose products add up to Σ weight · value[index], but for terms without x."""
        if not (degree := self.degree(value)):
            return
        assert isinstance(value, Node)
        if degree == 1:
            yield self(value).take(index), weight.with_rows(len(index))
            return
        step = value.step
        assert step

        def at(operand: Value) -> np.ndarray:
            return positions(operand.shape, value.shape).ravel()[index]

        name, inputs = step.name, step.inputs
        if (operand := _operand(value)) is not None:
            yield from self.products(operand, at(operand), weight)
        elif name in _ADDITIONS:
            for k, operand in enumerate(inputs):
                sign = -1.0 if name in ("sub", "neg") and k == len(inputs) - 1 else 1.0
                yield from self.products(
                    operand, at(operand), self.times(weight, self.constant(sign))
                )
        elif name == "reduce_sum":
            summands = _summands(step, value)[index]
            repeated = weight.take(np.repeat(np.arange(len(index)), summands.shape[1]))
            yield from self.products(inputs[0], summands.ravel(), repeated)
        elif name in VIEWS and (places := moved(step, value.output)) is not None:
            yield from self.products(inputs[0], places.ravel()[index], weight)
        elif name == "dot_general":
            left, right = (x[index] for x in _contraction(step))
            repeated = weight.take(np.repeat(np.arange(len(index)), left.shape[1]))
            yield from self._multiplied(inputs, [left.ravel(), right.ravel()], repeated, 1)
        elif name in ("mul", "div") or _is_square(step):
            operands = [*inputs, *inputs][:2]
            power = -1 if name == "div" else 1
            yield from self._multiplied(operands, list(map(at, operands)), weight, power)
        else:
            raise TooDense

    def _multiplied(
        self, operands: Sequence[Value], indices: list[np.ndarray], weight: Affine, power: int
    ) -> Iterator[tuple[Affine, Affine]]:
        pairs = sorted(zip(operands, indices, strict=True), key=lambda x: -self.degree(x[0]))
        (left, at_left), (right, at_right) = pairs
        if self.degree(right):
            first = self.times(self(left).take(at_left), weight)
            yield first.with_rows(len(at_left)), self(right).take(at_right)
        else:
            factor = self._factor(right, power).take(at_right)
            yield from self.products(left, at_left, self.times(weight, factor))


def _summands(step: Step, node: Node) -> np.ndarray:
    axes = step.equation.params["axes"]
    index = np.moveaxis(positions(step.inputs[0].shape), axes, range(-len(axes), 0))
    return index.reshape(node.size, -1)


def _contraction(step: Step) -> list[np.ndarray]:
    """For each element of a product, the positions in each operand of the factors that it sums."""
    summed, batch = step.equation.params["dimension_numbers"]
    parts = []
    for operand, inner, shared in zip(step.inputs, summed, batch, strict=True):
        free = [k for k in range(operand.ndim) if k not in (*inner, *shared)]
        sizes = (math.prod(operand.shape[k] for k in axes) for axes in (shared, free, inner))
        parts.append(positions(operand.shape).transpose(*shared, *free, *inner).reshape(*sizes))
    _require_room(parts[0].size * parts[1].shape[1])
    left, right = np.broadcast_arrays(parts[0][:, :, None], parts[1][:, None])
    return [x.reshape(-1, x.shape[-1]) for x in (left, right)]
