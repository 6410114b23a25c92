"""LLVM IR as text, written through typed registers with Python operators.

No instruction carries a fast-math flag. Infinities and NaN are how the sampler finds a
divergence, and an expression must give the same bits in every loop that computes it.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import llvmlite.binding as llvm

FLOAT, INT, INT32, BYTE, BOOL, POINTER = "double", "i64", "i32", "i8", "i1", "ptr"
_SUFFIXES = {FLOAT: "f64", INT: "i64", INT32: "i32", BOOL: "i1"}


@dataclass(frozen=True)
class Processor:
    """The processor that code is generated for."""

    name: str
    features: frozenset[str]
    #: Features that the name implies unless they are turned off. A hypervisor may mask any.
    absent: frozenset[str] = frozenset()

    @property
    def lanes(self) -> int:
        """How many doubles one vector register holds."""
        return 8 if "avx512f" in self.features else 4 if "avx" in self.features else 2


@functools.cache
def host() -> Processor:
    """The processor of this machine."""
    features = llvm.get_host_cpu_features()
    present = frozenset(name for name in features if features[name])
    return Processor(llvm.get_host_cpu_name(), present, frozenset(features) - present)


def type_name(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


@dataclass(frozen=True, eq=False, slots=True)
class Register:
    """A scalar, or a vector of `lanes` scalars. Python numbers mix with it freely."""

    code: IRFunction
    kind: str
    lanes: int
    text: str

    @property
    def type(self) -> str:
        return type_name(self.kind, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, value: Operand) -> Register:
        """`value` as a register of this one's type."""
        if isinstance(value, Register):
            return value
        return self.code.constant(value, self.kind, self.lanes)

    def _binary(self, opcode: str, other: Operand) -> Register:
        return self.code.emit(self.kind, self.lanes, f"{opcode} {self}, {self.like(other).text}")

    def _compare(self, ordered: str, signed: str, other: Operand) -> Register:
        test = f"fcmp {ordered}" if self.kind == FLOAT else f"icmp {signed}"
        return self.code.emit(BOOL, self.lanes, f"{test} {self}, {self.like(other).text}")

    def __add__(self, other: Operand) -> Register:
        return self._binary("fadd" if self.kind == FLOAT else "add", other)

    def __sub__(self, other: Operand) -> Register:
        return self._binary("fsub" if self.kind == FLOAT else "sub", other)

    def __mul__(self, other: Operand) -> Register:
        return self._binary("fmul" if self.kind == FLOAT else "mul", other)

    def __truediv__(self, other: Operand) -> Register:
        return self._binary("fdiv", other)

    def __mod__(self, other: Operand) -> Register:
        return self._binary("frem" if self.kind == FLOAT else "srem", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        return self.code.emit(FLOAT, self.lanes, f"fneg {self}") if self.kind == FLOAT else 0 - self

    def __abs__(self) -> Register:
        return intrinsic("fabs", self)

    def __and__(self, other: Operand) -> Register:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self._binary("xor", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Register:
        return self._binary("shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self._binary("ashr", other)

    def __lt__(self, other: Operand) -> Register:
        return self._compare("olt", "slt", other)

    def __le__(self, other: Operand) -> Register:
        return self._compare("ole", "sle", other)

    def __gt__(self, other: Operand) -> Register:
        return self._compare("ogt", "sgt", other)

    def __ge__(self, other: Operand) -> Register:
        return self._compare("oge", "sge", other)

    def equals(self, other: Operand) -> Register:
        return self._compare("oeq", "eq", other)

    def differs(self, other: Operand) -> Register:
        """Not equal, which is true of NaN."""
        return self._compare("une", "ne", other)

    def cast(self, opcode: str, kind: str) -> Register:
        """Convert each lane with `bitcast`, `sitofp`, `fptosi`, `sext` and their like."""
        return self.code.emit(kind, self.lanes, f"{opcode} {self} to {type_name(kind, self.lanes)}")

    def lane(self, position: int) -> Register:
        if self.lanes == 1:
            return self
        return self.code.emit(self.kind, 1, f"extractelement {self}, i32 {position}")

    def shuffle(self, positions: list[int]) -> Register:
        """The vector of the lanes at `positions`."""
        if len(positions) == 1:
            return self.lane(positions[0])
        chosen = f"<{len(positions)} x i32> <{', '.join(f'i32 {p}' for p in positions)}>"
        text = f"shufflevector {self}, {self.type} poison, {chosen}"
        return self.code.emit(self.kind, len(positions), text)

    def splat(self, lanes: int) -> Register:
        """This scalar in every lane of a vector."""
        if lanes == self.lanes:
            return self
        first = f"insertelement {type_name(self.kind, lanes)} poison, {self}, i32 0"
        return self.code.emit(self.kind, lanes, first).shuffle([0] * lanes)

    def offset(self, count: Operand, kind: str = FLOAT) -> Register:
        """This pointer, moved on by `count` elements of `kind`."""
        if count == 0 or getattr(count, "text", None) == "0":
            return self
        step = count if isinstance(count, Register) else f"i64 {count}"
        return self.code.emit(POINTER, 1, f"getelementptr {kind}, {self}, {step}")

    def load(self, kind: str = FLOAT, lanes: int = 1) -> Register:
        text = f"load {type_name(kind, lanes)}, {self}, align {1 if kind == BYTE else 4}"
        return self.code.emit(kind, lanes, text)

    def store(self, value: Register) -> None:
        self.code.write(f"store {value}, {self}, align 4")


Operand = Register | float


def select(condition: Register, chosen: Operand, otherwise: Operand) -> Register:
    """Lane by lane, `chosen` where `condition` holds. Two plain numbers count as floats."""
    typed = next((v for v in (chosen, otherwise) if isinstance(v, Register)), None)
    typed = typed or condition.code.constant(0.0, FLOAT, condition.lanes)
    text = f"select {condition}, {typed.like(chosen)}, {typed.like(otherwise)}"
    return condition.code.emit(typed.kind, typed.lanes, text)


def any_lane(condition: Register) -> Register:
    if condition.lanes == 1:
        return condition
    kind = f"i{condition.lanes}"
    return condition.code.emit(kind, 1, f"bitcast {condition} to {kind}").differs(0)


def suffix(value: Register) -> str:
    """How the name of an overloaded LLVM intrinsic spells the type of `value`."""
    return (f"v{value.lanes}" if value.lanes > 1 else "") + _SUFFIXES[value.kind]


def intrinsic(name: str, first: Register, *others: Operand) -> Register:
    """Call `llvm.<name>`, whose arguments and result all have one type."""
    arguments = [first, *map(first.like, others)]
    return first.code.call(f"llvm.{name}.{suffix(first)}", first.kind, first.lanes, *arguments)


def fma(factor: Register, other: Operand, addend: Operand) -> Register:
    """`factor * other + addend`, rounded once where the processor can do that."""
    if factor.code.fuses:
        return intrinsic("fma", factor, other, addend)
    return factor * other + addend


def vector(scalars: list[Register]) -> Register:
    """The vector with these lanes."""
    code, kind, lanes = scalars[0].code, scalars[0].kind, len(scalars)
    if lanes == 1:
        return scalars[0]
    result = Register(code, kind, lanes, "poison")
    for position, scalar in enumerate(scalars):
        result = code.emit(kind, lanes, f"insertelement {result}, {scalar}, i32 {position}")
    return result


class IRFunction:
    """Builds one LLVM function. It takes pointers and returns nothing."""

    def __init__(self, name: str, pointers: int, processor: Processor) -> None:
        self.name = name
        self.processor = processor
        self.fuses = not processor.features.isdisjoint({"fma", "neon"})
        self.arguments = [Register(self, POINTER, 1, f"%a{k}") for k in range(pointers)]
        self.declarations: dict[str, str] = {}
        self._allocations: list[str] = []
        self._lines: list[str] = []

    def __str__(self) -> str:
        arguments = ", ".join(f"ptr noalias {pointer.text}" for pointer in self.arguments)
        head = f'define void @{self.name}({arguments}) nounwind "min-legal-vector-width"="512" {{'
        return "\n".join([head, *self._allocations, *self._lines, "ret void", "}"])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, kind: str, lanes: int, instruction: str) -> Register:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return Register(self, kind, lanes, name)

    def constant(self, value: float, kind: str = FLOAT, lanes: int = 1) -> Register:
        if kind == FLOAT:
            text = "0x" + struct.pack(">d", value).hex()
        else:
            text = str(bool(value)).lower() if kind == BOOL else str(int(value))
        return Register(self, kind, lanes, text if lanes == 1 else f"splat ({kind} {text})")

    def call(self, name: str, kind: str, lanes: int, *arguments: Register) -> Register:
        """Call an intrinsic or a C function by name. `kind` may be "void"."""
        result = type_name(kind, lanes)
        types = ", ".join(argument.type for argument in arguments)
        self.declarations[name] = f"declare {result} @{name}({types})"
        text = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if kind != "void":
            return self.emit(kind, lanes, text)
        self.write(text)
        return Register(self, kind, lanes, "")

    def call_at(self, function: Register, *arguments: Register) -> None:
        self.write(f"call void {function.text}({', '.join(map(str, arguments))})")

    def allocate(self, kind: str, lanes: int = 1) -> Register:
        """A pointer to a local that LLVM will keep in a register."""
        name = f"%local{len(self._allocations)}"
        self._allocations.append(f"{name} = alloca {type_name(kind, lanes)}")
        return Register(self, POINTER, 1, name)

    def variable(self, initial: Register) -> Register:
        """A pointer to a new local that holds `initial`."""
        pointer = self.allocate(initial.kind, initial.lanes)
        pointer.store(initial)
        return pointer

    def label(self) -> str:
        self.write("")
        return f"block{len(self._lines)}"

    def enter(self, label: str) -> None:
        """Fall through into the block called `label`."""
        self.write(f"br label %{label}\n{label}:")

    def leave_unless(self, condition: Register, label: str) -> None:
        onward = self.label()
        self.write(f"br {condition}, label %{onward}, label %{label}\n{onward}:")

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        end = self.label()
        self.leave_unless(condition, end)
        yield
        self.enter(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the body until it leaves through the label that this yields."""
        head, end = self.label(), self.label()
        self.enter(head)
        yield end
        self.write(f"br label %{head}\n{end}:")

    @contextmanager
    def count(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Register]:
        """Repeat the body over `range(start, stop, step)`, which must not be empty."""
        first = self.constant(0, INT).like(start)
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield first
            return
        counter = self.variable(first)
        with self.forever() as end:
            position = counter.load(INT)
            yield position
            following = position + step
            counter.store(following)
            self.leave_unless(following < stop, end)
