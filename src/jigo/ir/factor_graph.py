"""The factor graph of discrete parameters: its connected components, and a colouring."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo._typing import Array
from jigo.distributions import Distribution
from jigo.ir import log_prob
from jigo.ir.dependence import Dependence, inputs_of
from jigo.ir.graph import Evaluator, Node, depends
from jigo.ir.sites import Parameter, Site, Variable


class ComponentTerms:
    """Terms of the log density, summed for each of `count` independent components.

    `components` gives the component of each element of some nodes, or -1 for one that is fixed. No
    element of a term may depend on two components.
    """

    def __init__(
        self, sites: Sequence[Site], components: Mapping[Node, np.ndarray], count: int
    ) -> None:
        self.count, dependence = count, Dependence(components)
        self.owners: dict[Site, np.ndarray] = {}
        for site in sites:
            self.owners[site] = np.array(0) if count == 1 else _owners(site, dependence, components)

    def log_densities(
        self, evaluator: Evaluator, priors_only: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """The sum of the terms of each component, and that of the terms that belong to none."""
        by_component, rest = jnp.zeros(self.count), jnp.zeros(())
        for site, owners in self.owners.items():
            if priors_only and not isinstance(site, Parameter):
                continue
            each = _pointwise(site, evaluator)
            if (owners < 0).any():
                rest += jnp.sum(jnp.where(owners < 0, each, 0.0))
            if (owners >= 0).any():
                by_component += self._by_component(each, owners)
        return by_component, rest

    def _by_component(self, each: Array, owners: np.ndarray) -> Array:
        if not owners.ndim:
            return jnp.where(np.arange(self.count) == owners, jnp.sum(each), 0.0)
        runs, uneven = divmod(owners.size, self.count)
        if not uneven and (owners.reshape(-1, runs) == np.arange(self.count)[:, None]).all():
            return each.reshape(-1, runs).sum(1)
        return jnp.zeros(self.count + 1).at[owners % (self.count + 1)].add(each)[:-1]


def _owners(
    site: Site, dependence: Dependence, components: Mapping[Node, np.ndarray]
) -> np.ndarray:
    if (sources := dependence.of_term(site)) is not None:
        return sources.max(-1)
    bits = depends(inputs_of(site))
    return np.array(max(x.max() for node, x in components.items() if node.depends & bits))


def _pointwise(site: Site, evaluator: Evaluator) -> Array:
    """The pointwise log density. An invalid argument rules out its own row, and no other."""
    if not isinstance(site, Variable):
        return log_prob.pointwise(site, evaluator).astype(float)
    distribution = evaluator(site.distribution)
    valid = _valid(distribution.aligned(len(site.batch_shape)), len(site.batch_shape))

    def guarded(leaf: Array, trailing: int) -> Array:
        # An invalid row has no weight, but zero times the NaN in its gradient would still be NaN.
        varies = isinstance(leaf, jax.core.Tracer) and not trailing
        return jnp.where(valid, leaf, jax.lax.stop_gradient(leaf)) if varies else leaf

    def guarding(tree: Any) -> Any:
        return distribution.map_batch(guarded) if tree is site.distribution else evaluator(tree)

    return jnp.where(valid, log_prob.pointwise(site, guarding), -np.inf)  # type: ignore[arg-type]


def _valid(distribution: Distribution, ndim: int) -> Array:
    """`distribution.valid()` for each element of its batch."""
    if not ndim:
        return jnp.asarray(distribution.valid())
    leaves, tree = jax.tree.flatten(distribution)
    rows = {k: leaf for k, leaf in enumerate(leaves) if len(leaf) != 1}

    def one(row: Mapping[int, Any]) -> Any:
        parts = [row[k] if k in row else leaf[0, ...] for k, leaf in enumerate(leaves)]
        return _valid(jax.tree.unflatten(tree, parts), ndim - 1)

    return jax.vmap(one)(rows) if rows else one({})[None]


class FactorGraph:
    """Which of `size` variables share a factor, that is, an element of a term.

    `numbers` gives the variable that each element of some nodes belongs to, or -1.
    """

    def __init__(
        self, numbers: Mapping[Node, np.ndarray], sites: Sequence[Site], size: int
    ) -> None:
        self.size, dependence = size, Dependence(numbers)
        #: Each row lists the variables of one factor. A term too dense to analyse is one row.
        self._cliques: list[np.ndarray] = []
        self.sparse = True
        for site in sites:
            if (sources := dependence.of_term(site)) is None:
                bits = depends(inputs_of(site))
                sources = np.concatenate(
                    [x.ravel() for n, x in numbers.items() if n.depends & bits]
                )
                self.sparse = False
            if sources.shape[-1] > 1:
                self._cliques.append(sources.reshape(-1, sources.shape[-1]))

    @property
    def linked(self) -> bool:
        return bool(self._cliques)

    def _graph(self, pairs: Iterator[tuple[np.ndarray, np.ndarray]]) -> Any:
        from scipy import sparse

        edges = np.concatenate([np.stack(np.broadcast_arrays(*p)).reshape(2, -1) for p in pairs], 1)
        edges = edges[:, (edges >= 0).all(0)]
        return sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (self.size, self.size))

    @functools.cached_property
    def components(self) -> np.ndarray:
        """The connected component of each variable."""
        if not self._cliques:
            return np.arange(self.size)
        from scipy.sparse import csgraph

        graph = self._graph((rows, rows.max(1, keepdims=True)) for rows in self._cliques)
        return csgraph.connected_components(graph, directed=False)[1].astype(int)

    def colours(self) -> np.ndarray:
        """A greedy colouring: variables of one colour are independent given the others."""
        if not self.sparse:
            return np.arange(self.size)
        if not self._cliques:
            return np.zeros(self.size, int)
        graph = self._graph((rows[:, :, None], rows[:, None, :]) for rows in self._cliques)
        starts, neighbours = graph.indptr.tolist(), graph.indices.tolist()
        colours = [-1] * self.size
        for element in range(self.size):
            taken = {colours[k] for k in neighbours[starts[element] : starts[element + 1]]}
            colours[element] = min(set(range(len(taken) + 1)) - taken)
        return np.array(colours)


class ParameterGraph(FactorGraph):
    """The factor graph of the elements of some parameters, numbered in order."""

    def __init__(self, parameters: Sequence[Parameter], sites: Sequence[Site]) -> None:
        self.parameters, size = parameters, sum(site.node.size for site in parameters)
        super().__init__(self.split(np.arange(size)), sites, size)

    def split(self, flat: np.ndarray) -> dict[Node, np.ndarray]:
        nodes = [site.node for site in self.parameters]
        parts = np.split(flat, np.cumsum([node.size for node in nodes])[:-1])
        return {node: x.reshape(node.shape) for node, x in zip(nodes, parts, strict=True)}
