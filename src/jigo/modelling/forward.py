"""Running a model forwards for many draws at once: derived values, simulation and prediction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jigo.devices import float64, require_xla, xla_pool
from jigo.distributions.blocks import ranges, stacked, streams
from jigo.errors import ModelError
from jigo.machine import single_threaded_blas
from jigo.modelling.batched import Evaluate, in_numpy
from jigo.modelling.graph import Node, Replay, Value, ancestors, depends, derive, nodes_in
from jigo.modelling.sites import Deterministic, Parameter, Program, Shape, Variable

Draws = Mapping[str, np.ndarray]
#: Draws are taken in chunks whose largest intermediate array has about this many elements.
_CHUNK_ELEMENTS = 2**17


def _chunked(
    tree: Any, draws: Draws, count: int, size: int
) -> tuple[list[slice], Callable[[slice], Any]]:
    """Ranges of draws, and a function that gives `tree` for one of them."""
    nodes = list(dict.fromkeys(nodes_in(tree)))
    graph = list(ancestors(nodes))
    names = [node.name for node in graph if node.step is None]
    largest = max([size, 1, *(node.size for node in graph)])
    # A product reads its whole matrix of data for each chunk, so a chunk may be as large as that.
    matrices = (x.size for node in graph for x in node.made_by("dot_general"))
    length = max(1, min(count, max([_CHUNK_ELEMENTS, *matrices]) // largest))
    compute = in_numpy(nodes) or _in_xla(nodes, length)

    def at(rows: slice) -> Any:
        arrays = compute({name: draws[name][rows] for name in names})
        found = dict(zip(nodes, arrays, strict=True))
        return jax.tree.map(lambda x: found[x] if isinstance(x, Node) else x[None], tree)

    return ranges(count, length), at


def _in_xla(nodes: list[Node], length: int) -> Evaluate:
    require_xla()
    compute = jax.jit(jax.vmap(lambda values: Replay(values)(nodes)))

    def evaluate(draws: Draws) -> list[np.ndarray]:
        count = len(next(iter(draws.values())))
        # The last chunk is padded, so that all have one shape and one compilation.
        padded = {name: x[np.arange(length) % count] for name, x in draws.items()}
        with xla_pool, float64():
            return [np.asarray(x)[:count] for x in compute(padded)]

    return evaluate


def in_chunks(tree: Any, draws: Draws, count: int, size: int) -> Iterator[tuple[slice, Any]]:
    """`tree` for a range of draws at a time, with a leading axis on every array in it."""
    chunks, at = _chunked(tree, draws, count, size)
    return ((rows, at(rows)) for rows in chunks)


def of_parameters(program: Program, function: Callable[[Draws], Any]) -> Value:
    """Extend the graph by a function of all the parameters, which it gets by name."""
    nodes = {site.name: site.node for site in program.parameters}
    return derive(lambda *arrays: function(dict(zip(nodes, arrays, strict=True))), *nodes.values())


def derived(value: Value, draws: Draws, count: int) -> np.ndarray:
    """`value` for each of `count` draws of the parameters."""
    chunks, at = _chunked(value, draws, count, 0)
    return stacked(chunks, value.shape, at, single_threaded_blas)


def _drawn(site: Variable, draws: Draws, count: int, rng: np.random.Generator) -> np.ndarray:
    chunks, at = _chunked(site.distribution, draws, count, math.prod(site.shape))
    stream = streams(rng, chunks)

    def compute(rows: slice) -> np.ndarray:
        return draw_site(site, at(rows), rows.stop - rows.start, stream(rows))

    return stacked(chunks, site.shape, compute, single_threaded_blas)


def aligned(site: Variable, batched: Any) -> Any:
    """What `in_chunks` gave for a site's distribution, with the draws before all its batch axes."""
    ndim = len(site.batch_shape) + 1

    def padded(leaf: np.ndarray, trailing: int) -> np.ndarray:
        return leaf.reshape(len(leaf), *(1,) * (ndim + trailing - leaf.ndim), *leaf.shape[1:])

    return batched.map_batch(padded)


def draw_site(site: Variable, batched: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """One draw from each of the `count` distributions that `in_chunks` gave for this site."""
    distribution = aligned(site, batched)
    try:
        with np.errstate(all="ignore"):
            distribution.check_known()
            return distribution.draw(rng, (count, *site.batch_shape))
    except ValueError as error:
        raise ModelError(f"'{site.name}' cannot be drawn. {error}") from None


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
            draws[name] = derived(site.value, draws, count)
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
