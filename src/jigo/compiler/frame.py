"""Memory layout and addressing: the arguments of a kernel, its scratch space and its data."""

from __future__ import annotations

import hashlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager

import numpy as np

from jigo.compiler.builder import (
    BOOL,
    FLOAT,
    INT,
    IRFunction,
    Processor,
    Register,
    any_lane,
    select,
)
from jigo.compiler.expressions import (
    LINE,
    Axis,
    Buffer,
    ConstantBuffer,
    Expr,
    Index,
    Result,
    Scope,
    postorder,
)
from jigo.compiler.operations import IDENTITIES, OPERATIONS

#: A vector may be read this many doubles past the end of any buffer.
SLACK = 2 * LINE
#: Every kernel is `void kernel(inputs, settings, outputs, scratch, data)`, five `double *`.
POINTERS = 5
#: The word of scratch space that says whether an integer has failed its check in this call.
_OVERFLOW = 2 * LINE - 1


def aligned_zeros(*shape: int) -> np.ndarray:
    """Doubles that start on a cache line, with slack after the last."""
    size = math.prod(shape)
    memory = np.zeros(size + LINE + SLACK)
    start = -memory.ctypes.data // 8 % LINE
    return memory[start : start + size].reshape(shape)


class Slot(Buffer):
    """Room among a kernel's data for an array that arrives after compiling."""


class MemoryLayout:
    """The memory of one kernel. All known data go into one array, so the code holds none."""

    def __init__(self, arguments: Sequence[Buffer]) -> None:
        self.arguments = list(arguments)
        #: The start of scratch space is where helper threads find their work.
        self.scratch_size = 2 * LINE
        #: Where each slot that the code reads starts in the data.
        self.slots: dict[Buffer, int] = {}
        #: Where the data hold the address of the function to call after an overflow, if any.
        self.fallback: int | None = None
        self._scratch: dict[Buffer, int] = {}
        self._data: dict[bytes, tuple[int, np.ndarray]] = {}
        self._data_size = 0

    def scratch(self, buffer: Buffer) -> int:
        if buffer not in self._scratch:
            self._scratch[buffer] = self.scratch_size
            self.scratch_size += buffer.size + -buffer.size % LINE + SLACK
        return self._scratch[buffer]

    def data(self, values: np.ndarray) -> int:
        """Where `values` start in the data, counted in doubles."""
        raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        key = hashlib.sha1(raw.data, usedforsecurity=False).digest()
        if key not in self._data:
            start = self._data_size + (-self._data_size % LINE if raw.size > 8 else 0)
            self._data[key] = start, raw
            self._data_size = start + -(-raw.size // 8)
        return self._data[key][0]

    def slot(self, buffer: Slot) -> int:
        if buffer not in self.slots:
            # Zeros follow an array, since its last vector might otherwise meet subnormal numbers.
            line = LINE if buffer.size > 1 else 0
            self.slots[buffer] = start = self._data_size + (line and -self._data_size % line)
            self._data_size = start + buffer.size + line
        return self.slots[buffer]

    def reserve_fallback(self) -> None:
        if self.fallback is None:
            self.fallback, self._data_size = self._data_size, self._data_size + 1

    def pack(self) -> np.ndarray:
        packed = aligned_zeros(self._data_size)
        for start, raw in self._data.values():
            packed.view(np.uint8)[8 * start : 8 * start + raw.size] = raw
        return packed


def combiner(buffer: Buffer) -> str | None:
    return buffer.combine if isinstance(buffer, Result) else None


def as_float(value: Register) -> Register:
    return select(value, 1.0, 0.0) if value.kind == BOOL else value


def as_condition(value: Register) -> Register:
    return value if value.kind == BOOL else value.differs(0)


def operate(op: str, arguments: Sequence[Register]) -> Register:
    operation, lanes = OPERATIONS[op], max(argument.lanes for argument in arguments)
    typed = (
        (as_condition if k < operation.conditions else as_float)(argument).splat(lanes)
        for k, argument in enumerate(arguments)
    )
    return operation.emit(*typed)


class StackFrame:
    """One function being written: the addresses of its buffers and the scalars that it holds."""

    def __init__(
        self, name: str, layout: MemoryLayout, processor: Processor, pointers: int
    ) -> None:
        self.code = IRFunction(name, pointers, processor)
        self.layout = layout
        #: The current value of each loop variable and step number.
        self.counters: dict[Axis | Scope, Register] = {}
        self.scalars: MutableMapping[Expr, Register] = {}
        self._places: dict[Buffer, Register] = {}

    def data(self, values: np.ndarray) -> Register:
        return self.code.arguments[4].offset(self.layout.data(values))

    def pointer(self, buffer: Buffer) -> Register:
        if buffer in self._places:
            return self._places[buffer]
        if isinstance(buffer, ConstantBuffer):
            return self.data(buffer.values)
        if isinstance(buffer, Slot):
            return self.code.arguments[4].offset(self.layout.slot(buffer))
        if buffer in self.layout.arguments:
            return self.code.arguments[self.layout.arguments.index(buffer)]
        if buffer.size > 1:
            return self.code.arguments[3].offset(self.layout.scratch(buffer))
        return self._places.setdefault(buffer, self.code.allocate(FLOAT))

    def place(self, buffer: Buffer, pointer: Register) -> None:
        """From now on, find `buffer` at `pointer`."""
        self._places[buffer] = pointer

    def position(self, index: Index, without: Axis | None = None) -> Register:
        """The offset and the strides of `index`, at the current values of the counters."""
        total = self.code.constant(index.offset, INT)
        for variable, stride in index.strides:
            if variable != without:
                total = self.counters[variable] * stride + total
        return total

    def scalar(self, root: Expr) -> Register:
        """The value of an expression with no axes, computed when it is first needed."""
        for expr in postorder([root], lambda e: () if e in self.scalars else e.arguments):
            if expr not in self.scalars:
                self.scalars[expr] = self._compute(expr)
        return self.scalars[root]

    def _compute(self, expr: Expr) -> Register:
        if expr.op == "number":
            if expr.number in (0, 0.5, -0.5, 1, -1, 2, -2) or not math.isfinite(expr.number):
                return self.code.constant(expr.number)
            return self.data(np.array([expr.number])).load()
        if expr.op != "load":
            return self.operate(expr.op, [self.scalars[argument] for argument in expr.arguments])
        return self.element(expr.buffer, expr.index, self.scalars.__getitem__).load()

    def operate(
        self, op: str, arguments: Sequence[Register], live: Register | None = None
    ) -> Register:
        """`operate`, with the check of a "bounded" integer in those lanes that are `live`."""
        if op != "bounded":
            return operate(op, arguments)
        self.layout.reserve_fallback()
        value, limit = as_float(arguments[0]), arguments[1]
        failed = ~(abs(value) < limit.splat(value.lanes))
        with self.code.when(any_lane(failed & live if live and value.lanes > 1 else failed)):
            self.overflow().store(self.code.constant(1, INT))
        # The rest of the call must not meet a NaN as an index.
        return select(failed, 0.0, value)

    def overflow(self) -> Register:
        """A pointer to the flag that a failed check raises."""
        return self.code.arguments[3].offset(_OVERFLOW)

    def element(self, buffer: Buffer, index: Index, value: Callable[[Expr], Register]) -> Register:
        """A pointer to one element, where `value` gives the scalar that a lookup has now."""
        position = self.position(index)
        if index.lookup:
            position += as_float(value(index.lookup)).cast("fptosi", INT)
        return self.pointer(buffer).offset(position)

    @contextmanager
    def body(self) -> Iterator[None]:
        """Scalars computed inside a loop or a branch do not outlive it."""
        outer = self.scalars
        self.scalars = ChainMap({}, outer)
        yield
        self.scalars = outer

    def reset(self, buffer: Buffer) -> None:
        """Fill an accumulating buffer with the value that it starts from."""
        value = IDENTITIES.get(combiner(buffer) or "", 0.0)
        pointer, lanes = self.pointer(buffer), 1 if buffer.size == 1 else self.code.processor.lanes
        with self.code.count(0, buffer.size, lanes) as position:
            pointer.offset(position).store(self.code.constant(value, FLOAT, lanes))

    def copy(self, source: Buffer, target: Buffer, start: int = 0) -> None:
        origin, pointer = self.pointer(source).offset(start), self.pointer(target)
        lanes = 1 if target.size == 1 else self.code.processor.lanes
        with self.code.count(0, target.size, lanes) as position:
            pointer.offset(position).store(origin.offset(position).load(FLOAT, lanes))
