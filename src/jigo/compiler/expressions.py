"""The intermediate representation: scalar expressions of loop variables, and buffers.

An expression stands for one element of an array, as a function of the `Axis` variables that it
mentions. It touches memory only through loads. A buffer is filled by stores, each an expression
and the index that it goes to, so a sum, a scatter and a concatenation are all the same thing.
Expressions are hash-consed: within one compilation, equal expressions are the same object.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jigo.compiler.operations import OPERATIONS

#: Rows of private buffers start on multiples of this many doubles: one cache line.
LINE = 8


class Axis(NamedTuple):
    """A loop variable. It is named by its extent, so work on equal shapes shares a loop."""

    extent: int
    ordinal: int = 0


Axes = tuple[Axis, ...]


def merge(groups: Iterable[Axes]) -> Axes:
    return tuple(sorted({axis for group in groups for axis in group}))


def volume(axes: Axes) -> int:
    return math.prod(axis.extent for axis in axes)


@dataclass(frozen=True, eq=False)
class Scope:
    """The body of a scan, a while or a branch. In an index it stands for the step number."""

    depth: int


TOP = Scope(0)


def innermost(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=lambda scope: scope.depth, default=TOP)


@dataclass(frozen=True)
class Index:
    """`offset + sum(stride * variable) + lookup`, where `lookup` has whole values."""

    offset: int = 0
    strides: tuple[tuple[Axis | Scope, int], ...] = ()
    lookup: Expr | None = None

    @staticmethod
    def along(variable: Axis | Scope) -> Index:
        return Index(0, ((variable, 1),))

    @property
    def is_fixed(self) -> bool:
        return not self.strides and self.lookup is None

    @property
    def axes(self) -> Axes:
        own = tuple(variable for variable, _ in self.strides if isinstance(variable, Axis))
        return merge([own, self.lookup.axes if self.lookup else ()])

    @property
    def scope(self) -> Scope:
        steps = [variable for variable, _ in self.strides if isinstance(variable, Scope)]
        return innermost([*steps, self.lookup.scope if self.lookup else TOP])

    def stride(self, variable: Axis | Scope) -> int:
        return dict(self.strides).get(variable, 0)


@dataclass(eq=False)
class Buffer:
    """`size` doubles of memory, which hold their values from some point in `scope` onward."""

    size: int
    scope: Scope = TOP
    #: The statement that fills it, if it is the output of a loop, a branch or a library call.
    routine: Any = None
    #: How many loads have been made of it, plus how often those have been used.
    uses: int = 0


@dataclass(eq=False)
class ConstantBuffer(Buffer):
    """Known data."""

    values: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class Store:
    """At each point of `axes`, `value` goes to position `index` of a buffer."""

    value: Expr
    index: Index
    axes: Axes

    @property
    def expressions(self) -> list[Expr]:
        return [self.value, self.index.lookup] if self.index.lookup else [self.value]


@dataclass(eq=False)
class Result(Buffer):
    """A buffer filled by stores. They accumulate through `combine`, or else never overlap."""

    stores: tuple[Store, ...] = ()
    combine: str | None = None
    #: Whether one store fills it in the layout of `dense`, so that a vector may overrun a row.
    padded: bool = False


_NOWHERE = Buffer(0)


@dataclass(frozen=True, eq=False)
class Expr:
    """A "number", a "load" from `buffer` at `index`, or one of `OPERATIONS` on `arguments`."""

    op: str
    arguments: tuple[Expr, ...] = ()
    number: float = math.nan
    buffer: Buffer = _NOWHERE
    index: Index = Index()
    axes: Axes = ()
    scope: Scope = TOP
    #: Whether its value is known while compiling.
    known: bool = False
    #: What computing it again inside a loop would cost.
    cost: int = 0

    def __repr__(self) -> str:
        return f"<{self.op} over {[axis.extent for axis in self.axes]}>"

    def equals(self, value: float) -> bool:
        return self.op == "number" and self.number == value


_interned: ContextVar[dict[Any, Expr]] = ContextVar("interned")


@contextmanager
def compilation() -> Iterator[None]:
    """Expressions are made inside this block, and none is remembered after it."""
    token = _interned.set({})
    try:
        yield
    finally:
        _interned.reset(token)


def intern(key: Any, make: Callable[[], Expr]) -> Expr:
    """The expression that was made under `key`, or a new one."""
    made = _interned.get()
    return made.get(key) or made.setdefault(key, make())


def use(*expressions: Expr) -> None:
    for expr in expressions:
        if expr.op == "load":
            expr.buffer.uses += 1


def number(value: float) -> Expr:
    value = float(value)
    return intern(value.hex(), lambda: Expr("number", number=value, known=True))


def node(op: str, *arguments: Expr, scope: Scope = TOP) -> Expr:
    """`op` on `arguments` just as given. It belongs to `scope` or to one inside it."""

    def make() -> Expr:
        use(*arguments)
        return Expr(
            op,
            arguments,
            axes=merge(argument.axes for argument in arguments),
            scope=innermost([scope, *(argument.scope for argument in arguments)]),
            cost=min(1000, OPERATIONS[op].cost + sum(a.cost for a in arguments if a.axes)),
        )

    return intern((op, scope, *arguments), make)


def load(buffer: Buffer, index: Index) -> Expr:
    if buffer.size == 1:
        index = Index()
    if isinstance(buffer, ConstantBuffer) and index.is_fixed:
        return number(buffer.values[index.offset])

    def make() -> Expr:
        buffer.uses += 1
        scope = innermost([buffer.scope, index.scope])
        lookups = (index.lookup,) if index.lookup else ()
        known = (
            isinstance(buffer, ConstantBuffer) and scope is TOP and all(e.known for e in lookups)
        )
        return Expr(
            "load",
            () if known else lookups,
            buffer=buffer,
            index=index,
            axes=index.axes,
            scope=scope,
            known=known,
            cost=4 if lookups and not known else 0,
        )

    return intern((buffer, index), make)


def dense(axes: Axes, multiple: int = LINE) -> tuple[Index, int]:
    """The index and the size of an array over `axes`, with each row rounded up to `multiple`."""
    strides: list[tuple[Axis, int]] = []
    size = 1
    for axis in reversed(axes):
        strides.insert(0, (axis, size))
        size *= axis.extent if len(strides) > 1 else axis.extent + -axis.extent % multiple
    return Index(0, tuple(strides)), size


def constant(values: np.ndarray, axes: Axes) -> Expr:
    """Known `values`, with one dimension for each of the sorted `axes`, of full size or of 1."""
    values = np.asarray(values, np.float64)
    axes = tuple(axis for axis, size in zip(axes, values.shape, strict=True) if size > 1)
    return load(table(values), dense(axes, 1)[0])


def table(values: np.ndarray) -> ConstantBuffer:
    flat = np.ascontiguousarray(values, np.float64).reshape(-1)
    bits = flat.view(np.int64)
    if flat.size > 1 and bits[0] == bits[-1] and (bits == bits[0]).all():
        flat = flat[:1]
    return ConstantBuffer(flat.size, values=flat)


def positions(index: Index, axes: Axes) -> np.ndarray:
    """The values of a known index, in an array that broadcasts over `axes`."""
    total = np.full((1,) * len(axes), index.offset)
    for axis, stride in index.strides:
        assert isinstance(axis, Axis)
        total = total + stride * np.arange(axis.extent).reshape(
            [-1 if other == axis else 1 for other in axes]
        )
    return total + values_of(index.lookup, axes).astype(np.int64) if index.lookup else total


def values_of(expr: Expr, axes: Axes) -> np.ndarray:
    """The values of a known expression, in an array that broadcasts over `axes`."""
    if expr.op == "number":
        return np.full((1,) * len(axes), expr.number)
    assert isinstance(expr.buffer, ConstantBuffer)
    index, flat = expr.index, expr.buffer.values
    if index.lookup:
        return flat[positions(index, axes)]
    return np.lib.stride_tricks.as_strided(
        flat[index.offset :],
        [axis.extent if axis in expr.axes else 1 for axis in axes],
        [flat.itemsize * index.stride(axis) for axis in axes],
        writeable=False,
    )


Item = TypeVar("Item")


def postorder(roots: Iterable[Item], below: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Everything reachable from `roots`, once each, after all that lies below it.

    There is no recursion, because a Python loop in a model makes a very deep graph.
    """
    seen: set[Item] = set()
    stack: list[tuple[Any, Iterator[Item]]] = [(None, iter(roots))]
    while stack:
        for item in stack[-1][1]:
            if item not in seen:
                seen.add(item)
                stack.append((item, iter(below(item))))
                break
        else:
            finished, _ = stack.pop()
            if stack:
                yield finished
