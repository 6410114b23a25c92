"""Code generation for one loop nest, with its innermost axis vectorised."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jigo.compiler.accumulators import Accumulator, accumulator
from jigo.compiler.builder import BYTE, FLOAT, INT, INT32, Operand, Register, select, vector
from jigo.compiler.control_flow import Write
from jigo.compiler.expressions import (
    Axes,
    Axis,
    Buffer,
    Expr,
    Index,
    Result,
    positions,
    postorder,
    values_of,
)
from jigo.compiler.frame import StackFrame, as_float, combiner, operate
from jigo.compiler.operations import IDENTITIES
from jigo.compiler.schedule import Loop

#: What it costs, in instructions, to move a vector lane by lane, and to add up its lanes.
_SCATTERED, _ACROSS = 16, 8
#: A loop over known data this long waits on memory, so it reads masks and signs as bytes.
_FEWEST_BYTES = 2**15


def _is_contiguous(index: Index, axis: Axis) -> bool:
    return index.stride(axis) == 1 and not (index.lookup and axis in index.lookup.axes)


def nesting(loop: Loop, lanes: int) -> Axes:
    """The loop's axes from outermost to innermost, which is the one cheapest to vectorise."""
    body = [loop.reused.get(expr, expr) for expr in loop.expressions() if expr.axes]
    loads = [expr.index for expr in body if expr.op == "load" and not expr.known]
    stores = [write.store.index for write in loop.writes]

    def cost(axis: Axis) -> float:
        moves = [index for index in loads + stores if axis in index.axes]
        scattered = sum(not _is_contiguous(index, axis) for index in moves)
        across = sum(axis not in index.axes for index in stores if index.axes)
        vectors = -(-axis.extent // lanes)
        return (vectors * (len(body) + _SCATTERED * scattered) + _ACROSS * across) / axis.extent

    inner = min(reversed(loop.axes), key=cost)
    return (*(axis for axis in loop.axes if axis != inner), inner)


def emit_scalars(frame: StackFrame, loop: Loop) -> None:
    """Carry out the writes of a loop that has no axes."""
    for write in loop.writes:
        value = as_float(frame.scalar(write.store.value))
        _update(write.buffer, frame.element(write.buffer, write.store.index, frame.scalar), value)


def _update(buffer: Buffer, pointer: Register, value: Register) -> None:
    combine = combiner(buffer)
    pointer.store(operate(combine, [pointer.load(FLOAT, value.lanes), value]) if combine else value)


@dataclass
class LoopNest:
    """Writes the code for a `Loop` whose axes are nested in `order`."""

    frame: StackFrame
    loop: Loop
    order: Axes

    def __post_init__(self) -> None:
        self.code = self.frame.code
        self.inner = self.order[-1]
        self.lanes = min(self.code.processor.lanes, 1 << (self.inner.extent - 1).bit_length())
        self.values: dict[Expr, Register] = {}
        self.totals: dict[Write, Accumulator] = {}
        #: Which lanes lie inside the axis, if its last vector is not full.
        self.live: Register | None = None

    def emit(self, start: Operand = 0, stop: Operand | None = None) -> None:
        """Run over the whole nest, or over part of its outermost axis."""
        self.body = self.loop.expressions()
        self.values = {expr: self.frame.scalar(expr) for expr in self.body if not expr.axes}
        self._level(0, start, self.order[0].extent if stop is None else stop)

    def _level(self, depth: int, start: Operand, stop: Operand) -> None:
        # A sum stays in a register through all the inner loops that do not move its target.
        held = [write for write in self.loop.writes if self._depth(write) == depth]
        for write in held:
            self.totals[write] = accumulator(self.code, combiner(write.buffer), self.lanes)
        axis = self.order[depth]
        with self.code.count(start, stop, self.lanes if axis == self.inner else 1) as position:
            self.frame.counters[axis] = position
            if axis == self.inner:
                self._innermost(position)
            else:
                self._level(depth + 1, 0, self.order[depth + 1].extent)
        for write in held:
            pointer = self.frame.element(write.buffer, write.store.index, self._outside)
            self.totals[write].flush(pointer)

    def _depth(self, write: Write) -> int:
        return max((self.order.index(axis) + 1 for axis in write.store.index.axes), default=0)

    def _outside(self, expr: Expr) -> Register:
        """A value that does not change along the inner loops, computed again outside them."""
        values: dict[Expr, Register] = {}
        for part in postorder([expr], self.loop.below):
            values[part] = (
                self._compute(part, values.__getitem__) if part.axes else self.values[part]
            )
        return values[expr]

    def _innermost(self, position: Register) -> None:
        if self.inner.extent % self.lanes:
            left = (self.inner.extent - position).splat(self.lanes)
            self.live = vector([self.code.constant(k, INT) for k in range(self.lanes)]) < left
        for expr in self.body:
            if expr.axes and not self._is_table_index(expr):
                self.values[expr] = self._compute(expr, self.values.__getitem__)
        for write in self.loop.writes:
            self._write(write, as_float(self.values[write.store.value]).splat(self.lanes))

    @functools.cached_property
    def _wanted(self) -> set[Expr]:
        arguments = (a for e in self.body if e.op != "load" for a in self.loop.below(e))
        return {*arguments, *(write.store.value for write in self.loop.writes)}

    def _is_table_index(self, expr: Expr) -> bool:
        """Whether `expr` is known and only indexes lanes, for which it is stored as integers."""
        return expr.known and self.inner in expr.axes and expr not in self._wanted

    def _compute(self, expr: Expr, value: Callable[[Expr], Register]) -> Register:
        expr = self.loop.reused.get(expr, expr)
        if expr.op != "load":
            return self.frame.operate(expr.op, list(map(value, expr.arguments)), self.live)
        lanes = self.lanes if self.inner in expr.axes else 1
        if expr.known:
            return self._known(values_of(expr, self.order), lanes)
        if lanes == 1 or _is_contiguous(expr.index, self.inner):
            return self.frame.element(expr.buffer, expr.index, value).load(FLOAT, lanes)
        return vector([pointer.load() for pointer in self._lanes(expr.buffer, expr.index)])

    def _known(self, values: np.ndarray, lanes: int) -> Register:
        small = values.size >= _FEWEST_BYTES and values.min() >= -128 and values.max() < 128
        if small and np.array_equal(narrow := values.astype(np.int8), values):
            return self._table(narrow, BYTE).load(BYTE, lanes).cast("sitofp", FLOAT)
        return self._table(values, FLOAT).load(FLOAT, lanes)

    def _table(self, values: np.ndarray, kind: str) -> Register:
        """A pointer to the current element of known `values`, laid out in the order of the nest."""
        if values.shape[-1] > 1 and (spare := -values.shape[-1] % self.lanes):
            values = np.concatenate([values, values[..., -1:].repeat(spare, -1)], -1)
        values = np.ascontiguousarray(values)
        triples = zip(self.order, values.shape, values.strides, strict=True)
        strides = tuple((axis, step // values.itemsize) for axis, n, step in triples if n > 1)
        return self.frame.data(values).offset(self.frame.position(Index(0, strides)), kind)

    def _lanes(self, buffer: Buffer, index: Index) -> list[Register]:
        """A pointer for each lane. Those past the end of the axis repeat the last real one."""
        lookup = index.lookup
        tabled = lookup if lookup and lookup.known and self.inner in lookup.axes else None
        base = self.frame.pointer(buffer).offset(self.frame.position(index, without=self.inner))
        pointers = [base] * self.lanes
        if tabled or index.stride(self.inner):
            along = Index(0, ((self.inner, index.stride(self.inner)),), tabled)
            kind, dtype = (INT32, np.int32) if buffer.size < 2**31 else (INT, np.int64)
            table = self._table(positions(along, self.order).astype(dtype), kind)
            pointers = [base.offset(table.offset(k, kind).load(kind)) for k in range(self.lanes)]
        if lookup and not tabled:
            found = as_float(self.values[lookup]).splat(self.lanes)
            if self.live:
                found = select(self.live, found, found.lane(0).splat(self.lanes))
            found = found.cast("fptosi", INT)
            pointers = [pointer.offset(found.lane(k)) for k, pointer in enumerate(pointers)]
        return pointers

    def _write(self, write: Write, value: Register) -> None:
        buffer, index, combine = write.buffer, write.store.index, combiner(write.buffer)
        if write in self.totals:
            self.totals[write].include(value, self.live)
            return
        if self.live and combine:
            value = select(self.live, value, IDENTITIES[combine])
        if not _is_contiguous(index, self.inner):
            # The last real lane is written after those that repeat it.
            for lane, pointer in reversed(list(enumerate(self._lanes(buffer, index)))):
                _update(buffer, pointer, value.lane(lane))
            return
        pointer = self.frame.element(buffer, index, self.values.__getitem__)
        if self.live and not combine and not (isinstance(buffer, Result) and buffer.padded):
            value = select(self.live, value, pointer.load(FLOAT, self.lanes))
        _update(buffer, pointer, value)
