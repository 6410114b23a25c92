"""Running a model forwards for many draws at once: derived values, simulation and prediction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jigo.devices import float64
from jigo.errors import ModelError
from jigo.modelling.graph import Node, Replay, ancestors, depends, nodes_in
from jigo.modelling.sites import Deterministic, Parameter, Program, Shape, Variable

Draws = Mapping[str, np.ndarray]
#: Draws are taken in chunks whose largest intermediate array has about this many elements.
_CHUNK_ELEMENTS = 4_000_000


def in_chunks(tree: Any, draws: Draws, count: int, size: int) -> Iterator[tuple[slice, Any]]:
    """`tree` for a range of draws at a time, with a leading axis on every array in it."""
    nodes = list(dict.fromkeys(nodes_in(tree)))
    graph = list(ancestors(nodes))
    names = [node.name for node in graph if node.step is None]
    largest = max([size, 1, *(node.size for node in graph)])
    chunks = -(-count // max(1, _CHUNK_ELEMENTS // largest))
    length = -(-count // max(1, chunks))

    def one(values: Draws) -> Any:
        return Replay(values)(nodes)

    compute = jax.jit(jax.vmap(one)) if len(graph) > len(names) else one
    for first in range(0, count, max(1, length)):
        # The last chunk overlaps the one before, so that all have one shape and one compilation.
        rows = slice(min(first, count - length), min(first + length, count))
        with float64():
            arrays = map(np.asarray, compute({name: draws[name][rows] for name in names}))
        found = dict(zip(nodes, arrays, strict=True))
        yield (
            rows,
            jax.tree.map(lambda x, found=found: found[x] if isinstance(x, Node) else x[None], tree),
        )


def derived(site: Deterministic, draws: Draws, count: int) -> np.ndarray:
    """The value of `site` for each of `count` draws of the parameters."""
    result = np.empty((count, *site.shape), site.value.dtype)
    for rows, value in in_chunks(site.value, draws, count, 0):
        result[rows] = value
    return result


def _drawn(site: Variable, draws: Draws, count: int, rng: np.random.Generator) -> np.ndarray:
    result: np.ndarray = np.empty((0, *site.shape))
    ndim, size = len(site.batch_shape), int(np.prod(site.shape))

    def aligned(leaf: np.ndarray, ndim: int) -> np.ndarray:
        return leaf.reshape(len(leaf), *(1,) * (ndim + 1 - leaf.ndim), *leaf.shape[1:])

    for rows, batched in in_chunks(site.distribution, draws, count, size):
        distribution = batched.map_batch(lambda leaf, trailing: aligned(leaf, ndim + trailing))
        try:
            with np.errstate(all="ignore"):
                distribution.check_known()
                values = distribution.draw(rng, (rows.stop - rows.start, *site.batch_shape))
        except ValueError as error:
            raise ModelError(f"'{site.name}' cannot be drawn. {error}") from None
        if not len(result):
            result = np.empty((count, *site.shape), values.dtype)
        result[rows] = values
    return result


def _refuse_factors(program: Program, site: Parameter) -> None:
    for term in program.likelihood:
        if depends(term.value) & site.node.depends:
            raise ModelError(
                f"'{site.name}' cannot be drawn from its prior, because the term '{term.name}' "
                "changes its distribution. State that term with jg.param, or as jg.observe of data."
            )


def require_same_meaning(site: Parameter, fitted: Shape) -> None:
    """Refuse a parameter whose shape has changed, unless by gaining levels of a group."""
    grown = [k for k, (n, m) in enumerate(zip(fitted, site.shape, strict=False)) if n != m]
    if len(fitted) != len(site.shape) or any(site.dims[k] is None for k in grown):
        raise ModelError(
            f"'{site.name}' had shape {fitted} in the fit, and its shape changes with the data. "
            "Declare it with dims= along a jg.group, so that known levels are matched by label and "
            "new ones are drawn from the population."
        )
    if grown and grown[-1] >= len(site.batch_shape):
        raise ModelError(
            f"The group {site.dims[grown[-1]]!r} has new levels, but '{site.name}' is one joint "
            f"draw from {type(site.distribution).__name__} over the fitted levels, and cannot be "
            "extended. Fit the model again with those levels among the labels."
        )


def run_forward(
    program: Program, known: Draws, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """`count` draws of every variable, given those of the `known` parameters."""
    draws: dict[str, np.ndarray] = {}
    for name, site in program.sites.items():
        if name in known and known[name].shape[1:] == site.shape:
            draws[name] = known[name]
        elif isinstance(site, Deterministic):
            draws[name] = derived(site, draws, count)
        elif isinstance(site, Parameter):
            if name in known:
                require_same_meaning(site, known[name].shape[1:])
            _refuse_factors(program, site)
            draws[name] = _drawn(site, draws, count, rng)
            if name in known:
                draws[name][tuple(map(slice, known[name].shape))] = known[name]
        elif isinstance(site, Variable):
            draws[name] = _drawn(site, draws, count, rng)
    return draws
