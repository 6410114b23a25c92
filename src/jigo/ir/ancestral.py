"""Ancestral sampling for many draws at once: derived values, simulation and prediction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jigo.distributions.conditioning import Continuable, draw_gaps
from jigo.errors import ModelError
from jigo.ir.graph import Evaluator, Node, Value, ancestors, depends, derive_tree, nodes_in
from jigo.ir.sites import Deterministic, Observation, Parameter, Program, Shape, Variable
from jigo.ir.vectorised import Evaluate, in_numpy
from jigo.runtime import (
    float64,
    ranges,
    require_xla,
    single_threaded_blas,
    stacked,
    streams,
    xla_pool,
)

Draws = Mapping[str, np.ndarray]
#: Draws are taken in chunks whose largest intermediate array has about this many elements.
_CHUNK_ELEMENTS = 2**17
#: Filtering a series loops over its steps in Python, so it takes more draws at a time.
_GAP_CHUNK_ELEMENTS = 2**20


def _chunked(
    tree: Any, draws: Draws, count: int, size: int, elements: int | None = None
) -> tuple[list[slice], Callable[[slice], Any]]:
    """Ranges of draws, and a function that gives `tree` for one of them."""
    nodes = list(dict.fromkeys(nodes_in(tree)))
    graph = list(ancestors(nodes))
    names = [node.name for node in graph if node.step is None]
    largest = max([size, 1, *(node.size for node in graph)])
    # A product reads its whole matrix of data for each chunk, so a chunk may be as large as that.
    matrices = (x.size for node in graph for x in node.made_by("dot_general"))
    length = max(1, min(count, max([elements or _CHUNK_ELEMENTS, *matrices]) // largest))
    compute = in_numpy(nodes) or _in_xla(nodes, length)

    def at(rows: slice) -> Any:
        arrays = compute({name: draws[name][rows] for name in names})
        found = dict(zip(nodes, arrays, strict=True))
        return jax.tree.map(lambda x: found[x] if isinstance(x, Node) else x[None], tree)

    return ranges(count, length), at


def _in_xla(nodes: list[Node], length: int) -> Evaluate:
    require_xla()
    compute = jax.jit(jax.vmap(lambda values: Evaluator(values)(nodes)))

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
    return derive_tree(function, {site.name: site.node for site in program.parameters})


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


def _fill_gaps(
    site: Observation, replicates: np.ndarray, draws: Draws, rng: np.random.Generator
) -> None:
    """Draw again each element that is missing from a value that is partly known, given the rest."""
    gaps, events = np.isnan(evidence := np.asarray(site.evidence)), range(-site.event_ndim, 0)
    partial = gaps.any(tuple(events)) & ~gaps.all(tuple(events))
    if not partial.any():
        return

    def take(leaf: np.ndarray, trailing: int) -> np.ndarray:
        batch, event = leaf.shape[1 : leaf.ndim - trailing], leaf.shape[leaf.ndim - trailing :]
        if math.prod(batch) == 1:
            return leaf.reshape(len(leaf), 1, *event)
        return np.broadcast_to(leaf, (len(leaf), *partial.shape, *event))[:, partial]

    # A short last axis is a vector's, and each row may then need a matrix of its own.
    value, width = evidence[partial], site.shape[-1] if site.shape[-1] <= 64 else 2
    size = max(value.size * width, evidence.size)
    chunks, at = _chunked(site.distribution, draws, len(replicates), size, _GAP_CHUNK_ELEMENTS)
    where = gaps & np.expand_dims(partial, tuple(events))
    for rows in chunks:
        distribution = aligned(site, at(rows)).map_batch(take)
        with np.errstate(all="ignore"):
            filled = draw_gaps(distribution, rng, (rows.stop - rows.start, len(value)), value)
        replicates[rows][:, where] = filled[:, gaps[partial]]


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
    is_joint = grown and grown[-1] >= len(site.batch_shape)
    if is_joint and not isinstance(site.distribution, Continuable):
        raise ModelError(
            f"The group {site.dims[grown[-1]]!r} has new levels, but '{site.name}' is one joint "
            f"draw from {type(site.distribution).__name__} over the fitted levels, and cannot be "
            "extended. Fit the model again with those levels among the labels."
        )


def _extended(
    site: Parameter, fitted: np.ndarray, draws: Draws, rng: np.random.Generator
) -> np.ndarray:
    """The fitted draws of a parameter, followed by new ones for its new levels."""
    old, context = tuple(map(slice, fitted.shape)), dict(draws)
    if isinstance(site.distribution, Continuable):
        # Its distribution reads its own fitted elements.
        context[site.name] = np.zeros((len(fitted), *site.shape), fitted.dtype)
        context[site.name][old] = fitted
    values = _drawn(site, context, len(fitted), rng)
    values[old] = fitted
    return values


def ancestral_sample(
    program: Program, known: Draws, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """`count` draws of every variable, given those of the `known` parameters."""
    draws = {name: x for name, x in known.items() if name not in program.sites}
    for name, site in program.sites.items():
        if name in known and known[name].shape[1:] == site.shape:
            draws[name] = known[name]
        elif isinstance(site, Deterministic):
            draws[name] = derived(site.value, draws, count)
        elif isinstance(site, Parameter) and name in known:
            require_same_meaning(site, known[name].shape[1:])
            _refuse_factors(program, site)
            draws[name] = _extended(site, known[name], draws, rng)
        elif isinstance(site, Parameter):
            _refuse_factors(program, site)
            draws[name] = _drawn(site, draws, count, rng)
        elif isinstance(site, Observation):
            draws[name] = _drawn(site, draws, count, rng)
            if site.evidence is not None:
                _fill_gaps(site, draws[name], draws, rng)
    return draws
