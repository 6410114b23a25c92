"""Running the checks of indices and missing values on each equation, as the graph is built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.compiler import scan_layout, unwrap_jaxpr
from jigo.data import first_true, has_nan
from jigo.errors import ModelError
from jigo.ir import (
    Node,
    Value,
    graph,
)
from jigo.modelling.checks.dynamic_indices import LoopCheck, holds_indices
from jigo.modelling.checks.indices import KnownIndexCheck
from jigo.modelling.checks.missing import MissingValueCheck


class EquationChecks:
    """Builds the graph, refusing bad indices and missing predictors on the way."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._indices, self._missing = KnownIndexCheck(arrays), MissingValueCheck(arrays)

    def apply(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> list[Value]:
        self._indices.before(step := graph.Step(equation, inputs))
        name = step.name
        if name == "scan" and graph.depends(list(inputs)):
            self._check_scan(equation, inputs)
        elif name == "remat2":
            graph.flatten(equation.params["jaxpr"], inputs, self.apply)
        elif name == "cond":
            branches, choice = equation.params["branches"], inputs[0]
            for branch in branches if isinstance(choice, Node) else [branches[int(choice)]]:
                graph.flatten(branch, inputs[1:], self.apply)
        if holds_indices(equation):
            LoopCheck(step).require_in_range()
        outputs = graph.apply(equation, inputs)
        if outputs and isinstance(outputs[0], np.ndarray):
            self._indices.after(step, outputs[0])
        if outputs and isinstance(outputs[0], np.ndarray | Node):
            self._missing.after(equation, inputs, outputs)
        return outputs

    def require_complete(self, tree: Any) -> None:
        """Refuse a NaN on the way to anything in `tree`, except one that was given as missing."""
        for leaf in jax.tree.leaves(tree):
            if error := self._missing.invalid(leaf):
                raise error
        for node in graph.ancestors(graph.nodes_in(tree)) if self._missing.tainted else ():
            if node in self._missing.tainted:
                raise self._missing.tainted[node]

    def _check_scan(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> None:
        """Check the body at the steps where integer data are extreme, or data are first missing."""
        constants, carried = scan_layout(equation.params)
        body, length = equation.params["jaxpr"], equation.params["length"]
        sequences = inputs[constants + carried :]
        known = [x for x in inputs if isinstance(x, np.ndarray) and x.shape[:1] == (length,)]
        named = {name: x for name, x in self._arrays.items() if x.shape[:1] == (length,)}
        for x in known:
            if not any(np.array_equal(x, np.asarray(other)) for other in named.values()):
                named[f"input {len(named)} of the scan"] = x
        jaxpr: Any = unwrap_jaxpr(body)[0]
        for step in _steps_to_check(known) if length else ():
            values: list[Value | None] = [*inputs[:constants]]
            values += [_counter(jaxpr, constants, k, inputs, step) for k in range(carried)]
            values += [x[step, ...] if isinstance(x, np.ndarray) else None for x in sequences]
            arguments = [
                Node(variable.aval.shape, variable.aval.dtype, 1) if value is None else value
                for value, variable in zip(values, jaxpr.invars, strict=True)
            ]
            checks = EquationChecks({**self._arrays, **{n: x[step, ...] for n, x in named.items()}})
            try:
                checks.require_complete(graph.flatten(body, arguments, checks.apply))
            except ModelError as error:
                raise ModelError(f"In step {step} of a scan: {error}") from None


def _steps_to_check(arrays: Sequence[np.ndarray]) -> list[int]:
    steps = {0}
    for values in arrays:
        if values.dtype.kind == "i" and values.size:
            steps.update(first_true(values == end)[0] for end in (values.min(), values.max()))
        elif has_nan(values):
            steps.add(first_true(np.isnan(values))[0])
    return sorted(steps)


def _counter(body: core.Jaxpr, constants: int, k: int, inputs: Sequence[Value], step: int) -> Any:
    """The value of carry `k` at `step` if it counts the steps, as that of `fori_loop` does."""
    start, old, new = inputs[constants + k], body.invars[constants + k], body.outvars[k]
    for equation in body.eqns if isinstance(start, np.ndarray) else ():
        if equation.primitive.name == "add" and equation.outvars[0] is new:
            left, right = equation.invars
            if left is old and isinstance(right, core.Literal):
                return np.asarray(start + step * right.val, start.dtype)
    return None
