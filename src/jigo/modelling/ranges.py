"""The values that a parameter can take, whatever the others are."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import source_info_util

from jigo.errors import ModelError
from jigo.modelling.graph import Node, Replay, Step, Value, ancestors, depends, derive, nodes_in
from jigo.modelling.reach import JOINS, inputs_of
from jigo.modelling.rewrites.rows import VIEWS
from jigo.modelling.sites import Parameter, Program
from jigo.modelling.starts import start_region

#: Stands for the end of a support that has none.
_FAR = 10**9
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
    nodes = nodes_in(site.distribution)

    def bound(which: str, missing: float, *arrays: Any) -> Any:
        given = dict(zip(nodes, arrays, strict=True))
        prior = jax.tree.map(lambda x: given[x] if isinstance(x, Node) else x, site.distribution)
        value = getattr(prior.support, which)
        return jnp.asarray(missing if value is None else value, float)

    ends = ("low", -np.inf), ("high", np.inf)
    return [derive(functools.partial(bound, *end), *nodes) for end in ends]


def hull(program: Program, site: Parameter) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that each element lies between, in arrays that broadcast to its shape."""
    low, high = (
        x if isinstance(x, np.ndarray) else np.array(_extremes(program, x)[k])
        for k, x in enumerate(bounds(site))
    )
    return (np.ceil(low), np.floor(high)) if site.discrete else (low, high)


def _extremes(program: Program, value: Value) -> tuple[float, float]:
    """Interval arithmetic, with one interval for all elements."""
    if not isinstance(value, Node):
        return float(value.min()), float(value.max())
    if (step := value.step) is None:
        low, high = hull(program, program.sites[value.name])  # type: ignore[arg-type]
        return low.min(), high.max()
    if step.name in VIEWS or (step.name == "convert_element_type" and value.dtype == float):
        return _extremes(program, step.inputs[0])
    if step.name in JOINS or step.name == "select_n":
        ends = [_extremes(program, x) for x in step.inputs[step.name == "select_n" :]]
        return np.min(ends), np.max(ends)
    if step.name in _MONOTONE:
        corners = itertools.product(*(_extremes(program, x) for x in step.inputs))
        with np.errstate(invalid="ignore"):
            results = [_MONOTONE[step.name](*corner) for corner in corners]
        if not np.isnan(results).any():
            return min(results), max(results)
    return -np.inf, np.inf


def starting_values(program: Program, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A value for each parameter, on the scale of its prior given those before it."""
    values: dict[str, Any] = {}
    replay = Replay(values)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        for site in program.parameters:
            prior = replay(site.distribution)
            if site.discrete:
                try:
                    given = site.initial
                    value = prior.draw(rng, site.batch_shape) if given is None else given
                except ValueError:
                    value = prior.support.interior(prior.event_shape)
            else:
                centre, reach = start_region([dataclasses.replace(site, distribution=prior)], ())
                free = centre + reach * rng.uniform(-1, 1, len(centre))
                value = prior.support.constrain(free.reshape(site.free_shape or ()))[0]
            values[site.name] = np.broadcast_to(value, site.shape).astype(site.node.dtype)
    return values


def check_indices(program: Program) -> None:
    """Refuse an index that the ends of a discrete parameter's support would put out of range."""
    discrete = [site for site in program.parameters if site.discrete and not site.event_ndim]
    if not discrete:
        return
    roots = nodes_in([inputs_of(site) for site in program.sites.values()])
    ends = {site: bounds(site) for site in discrete}
    for step in dict.fromkeys(node.step for node in ancestors(roots) if node.step):
        for index, column, size in _indices(step):
            needed = depends(index)
            for site in reversed(discrete):
                needed |= depends(ends[site]) if needed & site.node.depends else 0
            sites = [site for site in discrete if needed & site.node.depends]
            if not sites or needed != depends([site.node for site in sites]):
                continue
            for raised in ([], *([site] for site in sites), sites):
                values: dict[str, Any] = {}
                replay = Replay(values)
                for site in sites:
                    end = np.clip(replay(ends[site][site in raised]), -_FAR, _FAR)
                    values[site.name] = np.broadcast_to(end, site.shape).astype(int)
                found = replay(index)[column]
                if ((found < 0) | (found >= size)).any():
                    raise _out_of_range(step, (raised or sites)[-1], values, size)


def _indices(step: Step) -> list[tuple[Value, Any, int]]:
    """For each axis that a step looks up: the indices, where in them, and the axis's length."""
    options, (array, *rest) = step.equation.params, step.inputs
    if step.name == "dynamic_slice":
        sizes = zip(rest, array.shape, options["slice_sizes"], strict=True)
        return [(start, ..., size) for start, size, taken in sizes if taken == 1]
    if step.name != "gather" or options["mode"] == lax.GatherScatterMode.CLIP:
        return []
    fill = options["fill_value"]
    if fill is not None and fill == fill and array.dtype.kind == "f":
        return []
    axes = options["dimension_numbers"].start_index_map
    return [(rest[0], (..., k), array.shape[axis]) for k, axis in enumerate(axes)]


def _out_of_range(step: Step, site: Parameter, values: dict[str, Any], size: int) -> ModelError:
    array, value = step.inputs[0], max(values[site.name].ravel(), key=abs)
    target = repr(array.name) if isinstance(array, Node) and array.name else "an array"
    return ModelError(
        f"Under its {type(site.distribution).__name__} prior, '{site.name}' can be "
        f"{'any size' if abs(value) == _FAR else value}, and then an index into {target} is out of "
        f"range: it must be from 0 to {size - 1} "
        f"({source_info_util.summarize(step.equation.source_info)}). Narrow the prior or lengthen "
        "the array. DiscreteUniform includes both of its bounds."
    )
