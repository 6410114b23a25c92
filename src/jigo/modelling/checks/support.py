"""Faults in the data that JAX would pass over in silence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.compiler import scan_layout, unwrap_jaxpr
from jigo.data import first_true, has_nan, position
from jigo.distributions import Distribution
from jigo.errors import ModelError
from jigo.ir import (
    Evaluator,
    Factor,
    Node,
    Observation,
    Parameter,
    Program,
    Value,
    Variable,
    graph,
    presence,
)
from jigo.modelling.checks.broadcasting import check_pairs
from jigo.modelling.checks.loop_indices import LoopCheck, holds_indices
from jigo.modelling.checks.missing import MissingChecks
from jigo.modelling.checks.static_indices import IndexChecks
from jigo.modelling.checks.tracer_errors import with_gaps


class DataChecks:
    """Builds the graph, refusing bad indices and missing predictors on the way."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._indices, self._missing = IndexChecks(arrays), MissingChecks(arrays)

    def apply(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> list[Value]:
        self._indices.before(equation, inputs)
        name = equation.primitive.name
        if name == "scan" and graph.depends(list(inputs)):
            self._check_scan(equation, inputs)
        elif name == "remat2":
            graph.flatten(equation.params["jaxpr"], inputs, self.apply)
        elif name == "cond":
            branches, choice = equation.params["branches"], inputs[0]
            for branch in branches if isinstance(choice, Node) else [branches[int(choice)]]:
                graph.flatten(branch, inputs[1:], self.apply)
        if holds_indices(equation):
            LoopCheck(graph.Step(equation, inputs)).require_in_range()
        outputs = graph.apply(equation, inputs)
        if outputs and isinstance(outputs[0], np.ndarray):
            self._indices.after(equation, inputs, outputs[0])
        if outputs and isinstance(outputs[0], np.ndarray | Node):
            self._missing.after(equation, inputs, outputs)
        return outputs

    def require_complete(self, tree: Any) -> None:
        """Refuse a NaN on the way to anything in `tree`, except one that was given as missing."""
        for leaf in jax.tree.leaves(tree):
            if error := self._missing.invalid(leaf):
                raise error
        for node in graph.ancestors(graph.nodes_in(tree)) if self._missing.spoilt else ():
            if node in self._missing.spoilt:
                raise self._missing.spoilt[node]

    def _check_scan(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> None:
        """Go through the body at each step where the data are extreme or first missing."""
        constants, carried = scan_layout(equation.params)
        body, length = equation.params["jaxpr"], equation.params["length"]
        sequences = inputs[constants + carried :]
        known = [x for x in inputs if isinstance(x, np.ndarray) and x.shape[:1] == (length,)]
        named = {name: x for name, x in self._arrays.items() if x.shape[:1] == (length,)}
        for x in known:
            if not any(np.array_equal(x, np.asarray(other)) for other in named.values()):
                named[f"input {len(named)} of the scan"] = x
        jaxpr: Any = unwrap_jaxpr(body)[0]
        for step in _telling_steps(known) if length else ():
            values: list[Value | None] = [*inputs[:constants]]
            values += [_counter(jaxpr, constants, k, inputs, step) for k in range(carried)]
            values += [x[step, ...] if isinstance(x, np.ndarray) else None for x in sequences]
            arguments = [
                Node(variable.aval.shape, variable.aval.dtype, 1) if value is None else value
                for value, variable in zip(values, jaxpr.invars, strict=True)
            ]
            checks = DataChecks({**self._arrays, **{n: x[step, ...] for n, x in named.items()}})
            try:
                checks.require_complete(graph.flatten(body, arguments, checks.apply))
            except ModelError as error:
                raise ModelError(f"In step {step} of a scan: {error}") from None


def _telling_steps(arrays: Sequence[np.ndarray]) -> list[int]:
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


def check_sites(program: Program, arrays: Mapping[str, np.ndarray]) -> None:
    """Check each distribution's known arguments, and each outcome against its support."""

    def check(values: dict[str, Any]) -> None:
        replay = Evaluator(values)
        for site in program.of(Variable):
            distribution = replay(site.distribution)
            try:
                distribution.check_known()
            except ModelError as error:
                raise ModelError(f"In '{site.name}', {with_gaps(error, arrays)}") from None
            if isinstance(site, Observation) and isinstance(site.value, np.ndarray):
                _check_support(site, distribution, site.value)
            if isinstance(site, Parameter) and site.initial is not None:
                _check_initial(site, distribution, site.initial)

    nodes = {site.name: site.node for site in program.parameters}
    jax.eval_shape(check, {n: jax.ShapeDtypeStruct(x.shape, x.dtype) for n, x in nodes.items()})
    for site in program.of(Factor):
        check_pairs(site, arrays)
        if has_nan(site.value):
            raise ModelError(
                f"The factor '{site.name}' is NaN{position(first_true(np.isnan(site.value)))}. "
                "Drop the rows where its data are missing."
            )


def _check_initial(site: Parameter, distribution: Distribution, value: Value) -> None:
    subject = f"The initial value of '{site.name}'"
    if isinstance(value, Node):
        raise ModelError(f"{subject} depends on a parameter. Give it known numbers.")
    try:
        spread = np.broadcast_to(value, site.shape)
    except ValueError:
        raise ModelError(
            f"{subject} has shape {value.shape}, but it is declared with shape {site.shape}. "
            "Give one number, or one for each element."
        ) from None
    if (fault := _outside(distribution, spread, np.array(False))) is not None:
        raise ModelError(f"{subject} {fault}. Correct it, or leave initial= out.")


def _check_support(site: Observation, distribution: Distribution, value: np.ndarray) -> None:
    whole, some = presence(site)
    missing, partial = ~whole, some & ~whole
    if partial.any() and not hasattr(distribution, "log_density_with_gaps"):
        raise ModelError(
            f"'{site.name}' is partly missing{position(first_true(partial))}, which "
            f"{type(distribution).__name__} does not allow. Mark the whole row as missing."
        )
    # A row with gaps is judged by the elements that it has, where the family allows that.
    elements = getattr(distribution.support, "element", None)
    fault = _outside(distribution, value, missing)
    if fault is None and partial.any() and elements is not None and not elements.event_ndim:
        fault = _outside(distribution, value, np.isnan(value), elements)
    if fault is not None:
        raise ModelError(
            f"'{site.name}' {fault}. Correct the data, mark such values as missing with NaN, or "
            "choose a distribution that allows them."
        )


def _outside(
    distribution: Distribution, value: np.ndarray, excused: Any, support: Any = None
) -> str | None:
    """In words, the first value that lies outside the support, if there is one."""
    support = support or distribution.support
    events = tuple(range(-support.event_ndim, 0))
    if support.fixed:
        inside = support.contains(value)
    else:
        # Bounds that are parameters are left to the density.
        inside = np.all(np.isfinite(value) & ((value % 1 == 0) | (not support.discrete)), events)
    if isinstance(inside, jax.core.Tracer) or not (bad := ~np.asarray(inside) & ~excused).any():
        return None
    where = first_true(bad)
    found = np.broadcast_to(value, bad.shape + value.shape[value.ndim - len(events) :])[where]
    shown = np.array2string(found, threshold=12) if found.ndim else f"{found:.12g}"
    others = f" ({bad.sum():,} of {bad.size:,} are not)" if bad.sum() > 1 else ""
    return (
        f"is {shown}{position(where)}, but a value of its {type(distribution).__name__} "
        f"distribution must be {support.description}{others}"
    )
