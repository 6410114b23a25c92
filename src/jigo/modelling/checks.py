"""Faults in the data that JAX would pass over in silence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from jigo.compiler import opened, scan_layout
from jigo.errors import ModelError
from jigo.modelling import graph
from jigo.modelling.data import first_true, missing_predictor, named_arrays, position
from jigo.modelling.graph import Node, Replay, Value
from jigo.modelling.sites import Observation, Parameter, Program, Variable

_MOVES = ("convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "concatenate", "stack")


class DataChecks:
    """Builds the graph, refusing bad indices and missing predictors as it meets them."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arrays = dict(named_arrays(arguments))
        self._incomplete = {
            name: values
            for name, values in self._arrays.items()
            if values.dtype.kind == "f" and np.isnan(values).any()
        }
        #: By the identity of a known array: that array, and its values had negatives not wrapped.
        self._unwrapped: dict[int, tuple[Any, np.ndarray]] = {}
        #: The conditions of `%`, which also adds a length to what is negative.
        self._conjunctions: dict[int, Any] = {}

    def apply(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> list[Value]:
        name = equation.primitive.name
        self._check_indices(equation, inputs)
        if name == "scan":
            self._check_scan(equation, inputs)
        if self._incomplete and name != "select_n" and graph.depends(list(inputs)):
            self._check_complete(inputs)
        outputs = graph.apply(equation, inputs)
        if not outputs or not isinstance(result := outputs[0], np.ndarray):
            return outputs
        if name == "and":
            self._conjunctions[id(result)] = result
        elif name == "select_n" and result.dtype.kind == "i" and self._wraps(*inputs):
            self._unwrapped[id(result)] = result, np.asarray(inputs[1])
        elif name in _MOVES and any(id(value) in self._unwrapped for value in inputs):
            raw = graph.apply(equation, list(map(self._as_written, inputs)))[0]
            self._unwrapped[id(result)] = result, np.asarray(raw)
        return outputs

    def _as_written(self, value: Any) -> Any:
        return self._unwrapped.get(id(value), (value, value))[1]

    def _wraps(self, condition: Any, index: Any, *shifted: Any) -> bool:
        """Whether this is JAX's `where(index < 0, index + length, index)` with some negative."""
        if id(condition) in self._conjunctions or not condition.any():
            return False
        return np.array_equal(condition, index < 0) and np.ptp(shifted[0] - index) == 0

    def _check_indices(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> None:
        name, options = equation.primitive.name, equation.params
        if name in ("dynamic_slice", "dynamic_update_slice"):
            starts = inputs[len(inputs) - inputs[0].ndim :]
            sizes = options.get("slice_sizes") or inputs[1].shape
            for axis, start in enumerate(starts):
                if sizes[axis] == 1:
                    self._check_range(equation, inputs[0], axis, self._as_written(start))
            return
        gathers = name == "gather"
        if not gathers and not (name.startswith("scatter") and graph.depends(list(inputs))):
            return
        fill = options.get("fill_value")
        chosen_fill = fill is not None and fill == fill and inputs[0].dtype.kind == "f"
        if options["mode"] == lax.GatherScatterMode.CLIP or chosen_fill:
            return
        if isinstance(indices := self._as_written(inputs[1]), np.ndarray):
            for k, axis in enumerate(options["dimension_numbers"][2]):
                self._check_range(equation, inputs[0], axis, indices[..., k])

    def _check_range(self, equation: core.JaxprEqn, array: Value, axis: int, index: Any) -> None:
        size = array.shape[axis]
        if isinstance(index, Node) or not (bad := (index < 0) | (index >= size)).any():
            return
        where = first_true(bad)
        sources = [n for n, values in self._arrays.items() if np.array_equal(values, index)]
        subject = f"The index '{sources[0]}'" if sources else "An index"
        target = f"'{array.name}'" if isinstance(array, Node) and array.name else "an array"
        raise ModelError(
            f"{subject} is {index[where]}{position(where)}, but {target} has {size} elements along "
            f"that axis, so it must be from 0 to {size - 1} "
            f"({source_info_util.summarize(equation.source_info)}). Turn labels into codes with "
            "jg.group. Codes from R or Stan start at 1, and pandas codes a missing label as -1."
        )

    def _check_scan(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> None:
        """Go through the body at the steps where each sequence of integers is least and greatest."""
        constants, carried = scan_layout(equation.params)
        sequences = inputs[constants + carried :]
        steps = {
            first_true(values == extreme)[0]
            for values in sequences
            if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.size
            for extreme in (values.min(), values.max())
        }
        body = equation.params["jaxpr"]
        for step in sorted(steps):
            known = [*inputs[:constants], *[None] * carried]
            known += [x[step, ...] if isinstance(x, np.ndarray) else None for x in sequences]
            arguments = [
                Node(variable.aval.shape, variable.aval.dtype, 1) if value is None else value
                for value, variable in zip(known, opened(body)[0].invars, strict=True)
            ]
            try:
                graph.flatten(body, arguments, DataChecks({}).apply)
            except ModelError as error:
                raise ModelError(f"In step {step} of a scan: {error}") from None

    def _check_complete(self, inputs: Sequence[Value]) -> None:
        for value in inputs:
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
                rows = set(np.nonzero(np.isnan(np.atleast_1d(value)))[0])

                def likeness(name: str, rows: set[Any] = rows) -> int:
                    return -len(
                        rows ^ set(np.nonzero(np.isnan(np.atleast_1d(self._incomplete[name])))[0])
                    )

                name = max(self._incomplete, key=likeness)
                raise missing_predictor(name, self._incomplete[name])


def check_sites(program: Program) -> None:
    """Check each distribution's known arguments, and each outcome against its support."""

    def check(values: dict[str, Any]) -> None:
        replay = Replay(values)
        for site in program.of(Variable):
            distribution = replay(site.distribution)
            try:
                check_known(distribution)
            except ModelError as error:
                raise ModelError(f"In '{site.name}', {error}") from None
            if isinstance(site, Observation) and isinstance(site.value, np.ndarray):
                _check_support(site, distribution, site.value, "")
            if isinstance(site, Parameter) and site.initial is not None:
                _check_support(site, distribution, site.initial, "The initial value of ")

    nodes = {site.name: site.node for site in program.parameters}
    jax.eval_shape(check, {n: jax.ShapeDtypeStruct(x.shape, x.dtype) for n, x in nodes.items()})


def _check_support(site: Variable, distribution: Any, value: np.ndarray, subject: str) -> None:
    support = distribution.support
    events = tuple(range(-support.event_ndim, 0))
    if support.fixed:
        inside = support.contains(value)
    else:
        # Bounds that are parameters are left to the density.
        inside = np.all(np.isfinite(value) & ((value % 1 == 0) | (not support.discrete)), events)
    if isinstance(inside, jax.core.Tracer):
        return
    bad = ~np.asarray(inside) & ~np.any(np.isnan(value), events)
    if bad.any():
        where = first_true(bad)
        found = np.broadcast_to(value, bad.shape + value.shape[value.ndim - len(events) :])[where]
        shown = np.array2string(found, threshold=12) if found.ndim else f"{found:.12g}"
        raise ModelError(
            f"{subject}'{site.name}' is {shown}{position(where)}, but a value of its "
            f"{type(distribution).__name__} distribution must be {support.description} "
            f"({bad.sum()} of {bad.size} are not). Correct the data, mark such values as missing "
            "with NaN, or choose a distribution that allows them."
        )


def check_known(distribution: Any) -> None:
    from jigo.distributions import ops
    from jigo.distributions.fields import check_values

    for inner in distribution._nested():
        check_known(inner)
    for name, value, support in distribution._constraints():
        if not ops.traced(value) and support.fixed:
            check_values(value, support, f"{type(distribution).__name__}: {name.lstrip('_')}")
