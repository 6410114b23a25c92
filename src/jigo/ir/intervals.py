"""Interval analysis: bounds on a parameter or a node that hold whatever the parameters are."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import ARG_REDUCTIONS, JOINS, VIEWS
from jigo.ir.graph import Evaluator, Node, Value, derive_tree
from jigo.ir.initial_values import start_region
from jigo.ir.sites import Parameter, Program
from jigo.runtime import float64

_MONOTONE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
}


def bounds(site: Parameter) -> list[Value]:
    """The lower and the upper bound of each element, as values of the graph."""

    def ends(prior: Any) -> list[jax.Array]:
        pairs = (prior.support.low, -np.inf), (prior.support.high, np.inf)
        return [jnp.asarray(none if end is None else end, float) for end, none in pairs]

    return derive_tree(ends, site.distribution)


def value_range(program: Program, site: Parameter) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that each element lies between, in arrays that broadcast to its shape."""
    low, high = (
        x if isinstance(x, np.ndarray) else np.array(interval_of(x, program)[k])
        for k, x in enumerate(bounds(site))
    )
    return (np.ceil(low), np.floor(high)) if site.discrete else (low, high)


def interval_of(value: Value, program: Program | None = None) -> tuple[float, float]:
    """Interval arithmetic, with one interval for all elements.

    Without a `program` it follows integers alone, and knows nothing of the parameters.
    """
    if not isinstance(value, Node):
        return float(value.min()), float(value.max())
    if program is None and (value.step is None or value.dtype.kind != "i"):
        return -np.inf, np.inf
    if (step := value.step) is None:
        assert program is not None
        low, high = value_range(program, program.sites[value.name])  # type: ignore[arg-type]
        return low.min(), high.max()
    exact = value.dtype == float or value.dtype.kind == step.inputs[0].dtype.kind == "i"
    if step.name in VIEWS or (step.name == "convert_element_type" and exact):
        return interval_of(step.inputs[0], program)
    if step.name == "sort":
        return interval_of(step.inputs[value.output], program)
    if step.name in ARG_REDUCTIONS:
        return 0, step.inputs[0].shape[step.equation.params["axes"][0]] - 1
    if step.name in JOINS or step.name == "select_n":
        ends = [interval_of(x, program) for x in step.inputs[step.name == "select_n" :]]
        return np.min(ends), np.max(ends)
    if step.name in _MONOTONE:
        corners = itertools.product(*(interval_of(x, program) for x in step.inputs))
        with np.errstate(invalid="ignore"):
            results = [_MONOTONE[step.name](*corner) for corner in corners]
        if not np.isnan(results).any():
            return min(results), max(results)
    return -np.inf, np.inf


def starting_values(
    program: Program,
    rng: np.random.Generator,
    fixed: dict[str, Any] | None = None,
    width: float | None = 1.0,
) -> dict[str, np.ndarray]:
    """A random value for each parameter that is not `fixed`, given those before it.

    A discrete one is drawn from its prior. A continuous one is drawn from `width` times its
    `start_region`, or with None from its prior if that has draws.
    """
    values: dict[str, Any] = {}
    evaluator = Evaluator(values)
    with float64(), np.errstate(all="ignore"):
        for site in program.parameters:
            prior = evaluator(site.distribution)
            value = (fixed or {}).get(site.name, site.initial if site.discrete else None)
            if value is None and (site.discrete or width is None):
                # An improper prior has no draws, nor has one whose arguments are invalid here.
                with contextlib.suppress(ValueError, NotImplementedError):
                    value = prior.draw(rng, site.batch_shape)
            if value is None and site.discrete:
                value = prior.support.interior(prior.event_shape)
            elif value is None:
                centre, radius = start_region([dataclasses.replace(site, distribution=prior)], ())
                free = centre + (width or 1.0) * radius * rng.uniform(-1, 1, len(centre))
                value = prior.support.constrain(free.reshape(site.free_shape or ()))[0]
            values[site.name] = np.broadcast_to(value, site.shape).astype(site.node.dtype)
    return values
