"""Scheduling: a topological order of the stores, with loop fusion.

All stores that are ready and run over the same axes share one loop. Small loops go first, so a
large one waits until it can do the most: a likelihood and its gradient take one pass.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jigo.compiler.algebra import buffer_for
from jigo.compiler.control_flow import Branch, Call, Repeat, Routine, Write
from jigo.compiler.expressions import (
    LINE,
    Axes,
    Buffer,
    Expr,
    Result,
    Scope,
    load,
    postorder,
    volume,
)
from jigo.compiler.operations import OPERATIONS

#: An expression that costs more than this is stored for a later loop, not computed again.
_CHEAP = 3


@dataclass(eq=False)
class Loop:
    """Writes that share a pass over `axes`. `reused` has loads of what earlier loops computed."""

    axes: Axes
    writes: list[Write]
    reused: dict[Expr, Expr] = field(default_factory=dict)

    def below(self, expr: Expr) -> Sequence[Expr]:
        """What the loop's body computes on the way to `expr`."""
        return () if expr in self.reused or not expr.axes else expr.arguments

    def expressions(self) -> list[Expr]:
        """The loop's body in order, with the scalars that it starts from."""
        roots = (expr for write in self.writes for expr in write.store.expressions)
        return list(postorder(roots, self.below))

    def cost(self) -> int:
        body = [e for e in self.expressions() if e.axes and e not in self.reused]
        each = sum(OPERATIONS[e.op].cost if e.op in OPERATIONS else 1 for e in body)
        return (each + 2 * len(self.writes)) * -(-volume(self.axes) // LINE)


@dataclass(eq=False)
class Nested:
    """A routine with its bodies. It uses the values and buffers in `needs` from outside."""

    routine: Routine
    bodies: list[CodeBlock]
    needs: list[Expr | Buffer]

    def cost(self) -> int:
        if isinstance(self.routine, Call):
            read = sum(need.size for need in self.needs if isinstance(need, Buffer))
            return self.routine.cost or read // 2
        steps = self.routine.steps if isinstance(self.routine, Repeat) else None
        return len(steps or [0]) * sum(body.cost() for body in self.bodies)


@dataclass(eq=False)
class CodeBlock:
    """Steps in the order in which they run, and what they need from outer scopes."""

    steps: list[Loop | Nested]
    needs: list[Expr | Buffer]
    scalar_cost: int

    def cost(self) -> int:
        """Roughly how many instructions the block takes."""
        return self.scalar_cost + sum(step.cost() for step in self.steps)


def schedule(goals: Iterable[Write | Buffer | Expr], scope: Scope) -> CodeBlock:
    """Order all the work of `scope` that `goals` depend on."""
    needs: list[Expr | Buffer] = []
    inputs: dict[Any, list[Any]] = {}
    nested: dict[Routine, Nested] = {}

    def below(item: Any) -> list[Any]:
        found: Sequence[Any]
        if isinstance(item, Write):
            found = item.store.expressions
        elif isinstance(item, Routine):
            nested[item] = _nest(item)
            found = nested[item].needs
        elif item.scope is not scope and not (isinstance(item, Expr) and item.axes):
            needs.append(item)
            found = []
        elif isinstance(item, Expr):
            found = [*item.arguments, item.buffer] if item.op == "load" else item.arguments
        elif isinstance(item, Result):
            found = [Write(item, store) for store in item.stores]
        else:
            found = [item.routine] if item.routine else []
        inputs[item] = list(dict.fromkeys(found))
        return inputs[item]

    users = defaultdict(list)
    items: list[Any] = list(postorder(goals, below))
    for item in items:
        for source in inputs[item]:
            users[source].append(item)
    waiting = {item: len(inputs[item]) for item in items}

    steps: list[Loop | Nested] = []
    ready: dict[Axes, list[Write]] = defaultdict(list)
    unblocked = [item for item in items if not waiting[item]]

    def finish(item: Any) -> None:
        for user in users[item]:
            waiting[user] -= 1
            if not waiting[user]:
                unblocked.append(user)

    while True:
        for item in unblocked:
            if isinstance(item, Write):
                ready[item.store.axes].append(item)
                continue
            if item in nested:
                steps.append(nested[item])
            finish(item)
        unblocked.clear()
        if not ready:
            break
        axes = min(ready, key=volume)
        steps.append(loop := Loop(axes, ready.pop(axes)))
        for write in loop.writes:
            finish(write)
    _share([step for step in steps if isinstance(step, Loop)])
    scalars = (e for e in items if isinstance(e, Expr) and e.scope is scope and not e.axes)
    return CodeBlock(
        steps, needs, sum(OPERATIONS[e.op].cost for e in scalars if e.op in OPERATIONS)
    )


def _nest(routine: Routine) -> Nested:
    own: list[Expr | Buffer]
    match routine:
        case Repeat(scope=scope, carries=carries):
            bodies = [schedule([routine.condition] if routine.condition else [], scope)]
            bodies.append(schedule([*(c.following for c in carries), *routine.writes], scope))
            own = [carry.initial for carry in carries]
        case Branch():
            bodies = [schedule(writes, scope) for scope, writes in routine.cases]
            own = [routine.selector]
        case Call():
            places = [a for a in (*routine.arguments, routine.source) if isinstance(a, tuple)]
            bodies, own = [], [buffer for buffer, _ in places if buffer is not routine.output]
    return Nested(routine, bodies, [*own, *(need for body in bodies for need in body.needs)])


def _share(loops: Sequence[Loop]) -> None:
    """Have the first loop that computes a costly expression store it for the later ones."""
    first: dict[Expr, Loop] = {}
    saved: dict[Expr, Expr] = {}

    def visit(loop: Loop, expr: Expr) -> Sequence[Expr]:
        if expr.axes == loop.axes != () and expr.cost > _CHEAP:
            source = first.setdefault(expr, loop)
            if source is not loop:
                if expr not in saved:
                    buffer = buffer_for(expr)
                    source.writes.append(Write(buffer, buffer.stores[0]))
                    saved[expr] = load(buffer, buffer.stores[0].index)
                loop.reused[expr] = saved[expr]
        return loop.below(expr)

    for loop in loops:
        roots = [expr for write in loop.writes for expr in write.store.expressions]
        for _ in postorder(roots, functools.partial(visit, loop)):
            pass
