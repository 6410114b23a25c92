"""Running a model function once, to get its sites and the graph that links them."""

from __future__ import annotations

import dataclasses
import inspect
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.devices import float64
from jigo.modelling import graph
from jigo.modelling.checks import DataChecks, check_sites
from jigo.modelling.data import convert, named_arrays
from jigo.modelling.primitives import Recording, parameter_p, recording
from jigo.modelling.sites import Deterministic, Program, Site
from jigo.modelling.slips import explain


def _fields(site: Site) -> dict[str, Any]:
    """The parts of a site that may hold arrays."""
    return {k: getattr(site, k) for k in ("distribution", "value", "initial") if hasattr(site, k)}


def trace_model(
    function: Callable[..., Any], call: inspect.BoundArguments, fitted: Program | None = None
) -> Program:
    """The program of `function` with these arguments. For a prediction, give the `fitted` one."""
    current = Recording(fitted, dict(fitted.levels) if fitted else {})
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
        return checks.apply(equation, inputs)

    token = recording.set(current)
    try:
        with float64():
            values = graph.flatten(jax.make_jaxpr(record)(), [], apply)
    except Exception as error:
        if (explained := explain(error, arrays)) is None:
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
    program = Program(sites, current.levels)
    checks.require_complete(
        [_fields(s) for s in sites.values() if not isinstance(s, Deterministic)]
    )
    with float64(), np.errstate(all="ignore"):
        check_sites(program, arrays)
    return program
