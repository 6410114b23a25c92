"""Running a model function once, to get its sites and the graph that links them."""

from __future__ import annotations

import dataclasses
import inspect
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.errors import ModelError
from jigo.modelling import graph
from jigo.modelling.checks import DataChecks, check_sites
from jigo.modelling.primitives import Recording, parameter_p, recording
from jigo.modelling.sites import Program

_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    str(Path(__file__).parents[1]),
)
_SLIPS: list[tuple[type[Exception], str, str]] = [
    (
        jax.errors.TracerBoolConversionError,
        "",
        "A parameter has no single value while the model is built, so Python's `if`, `and`, `or`, "
        "`max` and `while` cannot test it. Write jnp.where(x > 0, a, b) for `a if x > 0 else b`, "
        "jnp.maximum for max, and & or | for `and` or `or`.",
    ),
    (
        jax.errors.TracerArrayConversionError,
        "",
        "NumPy and SciPy cannot work on a parameter. Use jax.numpy: jnp.exp(x) for np.exp(x), "
        "jnp.array([a, b]) for np.array([a, b]), and jnp.asarray(data)[k] where k is a parameter.",
    ),
    (
        jax.errors.NonConcreteBooleanIndexError,
        "",
        "A mask that is computed by JAX cannot select rows. Compute it with NumPy from the data, "
        "or write jnp.where(mask, x, 0).",
    ),
    (
        jax.errors.ConcretizationTypeError,
        "",
        "A plain Python number is needed here, but this value is computed by JAX. Write "
        "jnp.exp(x) for math.exp(x), leave out float() and int(), and compute shapes with NumPy.",
    ),
    (
        jax.errors.TracerIntegerConversionError,
        "",
        "A list or a range cannot take an index that is computed by JAX. Write "
        "jnp.asarray(values)[k], or jax.lax.scan for the loop.",
    ),
    (
        TypeError,
        "immutable",
        "JAX arrays cannot be changed. Write x = x.at[i].set(v) for x[i] = v.",
    ),
    (
        Exception,
        "must have integer or boolean type",
        "An index must be whole numbers with none missing. Use codes = jg.group(name, labels).",
    ),
    (
        Exception,
        "incompatible shapes",
        "The shapes do not fit ({error}). Check that the data have one length, and that values "
        "for each group are spread over the rows, as in a[group].",
    ),
    (
        Exception,
        "could not be broadcast",
        "The shapes do not fit ({error}). Check that the data have one length.",
    ),
    (
        TypeError,
        "contracting dimensions",
        "The shapes do not fit ({error}). A coefficient vector needs shape=X.shape[1].",
    ),
    (IndexError, "out of bounds", "An index is out of range ({error}). Indices start at 0."),
]


def _explain(error: Exception) -> ModelError | None:
    """A common slip as a message that shows the line and the fix."""
    for kind, words, advice in _SLIPS:
        if isinstance(error, kind) and words in str(error).lower():
            frames = traceback.extract_tb(error.__traceback__)
            frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]  # type: ignore[assignment]
            place = f"In line {frames[-1].lineno}, `{frames[-1].line}`: " if frames else ""
            return ModelError(place + advice.format(error=str(error).splitlines()[0].rstrip(". ")))
    return None


def trace_model(
    function: Callable[..., Any], call: inspect.BoundArguments, fitted: Program | None = None
) -> Program:
    """The program of `function` with these arguments. For a prediction, give the `fitted` one."""
    current = Recording(fitted is not None, dict(fitted.levels) if fitted else {})
    traced: list[Any] = []

    def fields(site: Any) -> dict[str, Any]:
        return {
            name: getattr(site, name) for name in ("distribution", "value") if hasattr(site, name)
        }

    def record() -> list[Any]:
        current.trace_state = core.get_opaque_trace_state()
        function(*call.args, **call.kwargs)
        leaves = jax.tree.leaves([fields(site) for site in current.sites.values()])
        traced.extend(leaf for leaf in leaves if isinstance(leaf, jax.Array))
        return traced

    checks = DataChecks(call.arguments)

    def apply(equation: core.JaxprEqn, inputs: Sequence[graph.Value]) -> list[graph.Value]:
        if equation.primitive is parameter_p:
            return [equation.params["node"]]
        return checks.apply(equation, inputs)

    token = recording.set(current)
    try:
        with jax.enable_x64(True):
            values = graph.flatten(jax.make_jaxpr(record)(), [], apply)
    except ModelError:
        raise
    except Exception as error:
        if (explained := _explain(error)) is None:
            raise
        raise explained from error
    finally:
        recording.reset(token)

    found = dict(zip(map(id, traced), values, strict=True))
    sites = {
        name: dataclasses.replace(site, **jax.tree.map(lambda x: found.get(id(x), x), fields(site)))
        for name, site in current.sites.items()
    }
    program = Program(sites, current.levels)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        check_sites(program)
    return program
