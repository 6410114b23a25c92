"""Tracing a model function, to get its sites and the graph that links them."""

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
from jigo.modelling.checks.equations import EquationChecks
from jigo.modelling.checks.numpy_indices import NegativeIndexCheck
from jigo.modelling.checks.support import check_sites
from jigo.modelling.checks.tracer_errors import explain_error
from jigo.modelling.row_statistics import Statistics
from jigo.modelling.statements import Recording, parameter_p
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
        statistics: records or replays the reductions of data.
    """
    current = Recording(fitted, dict(fitted.levels if fitted else {}) | dict(levels or {}))
    traced: list[Any] = []
    arrays, negative = named_arrays(call.arguments), NegativeIndexCheck(call.arguments)
    checks = EquationChecks(arrays)

    def run(function: Callable[..., Any]) -> None:
        # The function gets copies, so that `x -= 1` leaves the next trace the same data.
        copies = OrderedDict((name, convert(value, name)) for name, value in call.arguments.items())
        bound = inspect.BoundArguments(call.signature, copies)
        negative.around(function)(*bound.args, **bound.kwargs)

    def record() -> list[Any]:
        run(statistics.around(function) if statistics else function)
        leaves = jax.tree.leaves([_fields(site) for site in current.sites.values()])
        traced.extend(leaf for leaf in leaves if isinstance(leaf, jax.Array))
        return traced

    def apply(equation: core.JaxprEqn, inputs: Sequence[graph.Value]) -> list[graph.Value]:
        if equation.primitive is parameter_p:
            return [equation.params["node"]]
        outputs = checks.apply(equation, inputs)
        return statistics.of_equation(equation, inputs, outputs) if statistics else outputs

    try:
        with float64():
            values = graph.flatten(current.trace(record), [], apply)
    except Exception as error:
        if (explained := explain_error(error, arrays)) is None:
            raise
        raise explained from error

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
    negative.check(lambda: run(function), fitted)
    return program
