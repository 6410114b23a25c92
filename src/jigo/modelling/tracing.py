"""Running a model function once, to get its sites and the graph that links them."""

from __future__ import annotations

import dataclasses
import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.data import convert, named_arrays
from jigo.ir import Deterministic, Program, Site, graph
from jigo.modelling.checks.support import DataChecks, check_sites
from jigo.modelling.checks.tracer_errors import explain_error
from jigo.modelling.row_statistics import Statistics
from jigo.modelling.statements import Recording, parameter_p, recording
from jigo.runtime import float64


def _fields(site: Site) -> dict[str, Any]:
    """The parts of a site that may hold arrays."""
    names = "distribution", "value", "initial", "evidence"
    return {name: getattr(site, name) for name in names if hasattr(site, name)}


def trace_model(
    function: Callable[..., Any],
    call: inspect.BoundArguments,
    fitted: Program | None = None,
    levels: Mapping[str, list[Any]] | None = None,
    statistics: Statistics | None = None,
) -> Program:
    """The program of `function` with these arguments.

    Args:
        fitted: in a prediction, the program that was fitted.
        levels: the first levels of some groups. By default those of `fitted`.
        statistics: records or replays the reductions of data that JAX is asked for.
    """
    current = Recording(fitted, dict(fitted.levels if fitted else {}) | dict(levels or {}))
    traced: list[Any] = []
    # The function gets copies, so that `x -= 1` leaves the next trace the same data.
    copies = OrderedDict((name, convert(value, name)) for name, value in call.arguments.items())
    arrays, call = named_arrays(call.arguments), inspect.BoundArguments(call.signature, copies)

    def record() -> list[Any]:
        current.trace_state = core.get_opaque_trace_state()
        function(*call.args, **call.kwargs)
        leaves = jax.tree.leaves([_fields(site) for site in current.sites.values()])
        traced.extend(leaf for leaf in leaves if isinstance(leaf, jax.Array))
        return traced

    checks = DataChecks(arrays)

    def apply(equation: core.JaxprEqn, inputs: Sequence[graph.Value]) -> list[graph.Value]:
        if equation.primitive is parameter_p:
            return [equation.params["node"]]
        outputs = checks.apply(equation, inputs)
        return statistics.of_equation(equation, inputs, outputs) if statistics else outputs

    token = recording.set(current)
    try:
        with float64():
            values = graph.flatten(jax.make_jaxpr(record)(), [], apply)
    except Exception as error:
        if (explained := explain_error(error, arrays)) is None:
            raise
        raise explained from error
    finally:
        recording.reset(token)

    found = dict(zip(map(id, traced), values, strict=True))
    sites = {
        name: dataclasses.replace(
            site, **jax.tree.map(lambda x: found.get(id(x), x), _fields(site))
        )
        for name, site in current.sites.items()
    }
    program = Program(sites, current.levels, frozenset(current.conditioned), current.row_labels)
    checks.require_complete(
        [_fields(s) for s in sites.values() if not isinstance(s, Deterministic)]
    )
    with float64(), np.errstate(all="ignore"):
        check_sites(program, arrays)
    return program
