"""Statements that are more than a loop: repetition, branching, and calls to BLAS and LAPACK."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jigo.compiler.expressions import Buffer, Expr, Scope, Store


@dataclass(frozen=True, eq=False)
class Write:
    """A store into `buffer`."""

    buffer: Buffer
    store: Store


class Carry(NamedTuple):
    """A value that one step hands to the next. All four buffers have one layout."""

    initial: Buffer
    current: Buffer
    following: Buffer
    final: Buffer


@dataclass(eq=False)
class Repeat:
    """Run the body for each of `steps`, or else for as long as `condition` holds."""

    scope: Scope
    steps: range | None = None
    condition: Expr | None = None
    carries: list[Carry] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)


@dataclass(eq=False)
class Branch:
    """Run the writes of the case that `selector` numbers."""

    selector: Expr
    cases: list[tuple[Scope, list[Write]]] = field(default_factory=list)


@dataclass(eq=False)
class Call:
    """Call a Fortran routine by name, or any function by address. It overwrites `output`.

    That starts as a copy of `source`. An argument is a letter, an integer, a float, a known array,
    or a buffer with a position in it. All are passed by reference.
    """

    name: str | int
    arguments: list[Any] = field(default_factory=list)
    output: Buffer | None = None
    source: tuple[Buffer, int] | None = None
    #: Roughly how many instructions it takes, if that does not follow from its operands' sizes.
    cost: int = 0


Routine = Repeat | Branch | Call
