"""Averaging a regression curve over a sample of the groups."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jigo.criticism import Predictor, by_row
from jigo.ir import Node, Observation, ancestors, columns, depends, group_rows, nodes_in
from jigo.modelling import Model

_MOST_GROUPS = 60


class GroupSample(NamedTuple):
    """One row from each of up to 60 groups.

    Attributes:
        names: the predictors that say which group a row is in.
        sampled: for each grouping whose effects come from a common distribution, the group of each
            of `rows`, and how many groups of the data each of those stands for.
    """

    names: list[str]
    rows: np.ndarray
    sampled: list[tuple[np.ndarray, float]]

    def weights(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Bayesian bootstrap weights of the sampled groups, with shape (count, rows)."""
        weights = np.ones((count, len(self.rows)))
        for codes, share in self.sampled:
            weights *= rng.gamma(share, size=(count, codes.max() + 1))[:, codes]
        return weights / weights.sum(1, keepdims=True)


def sample_groups(
    model: Model,
    site: Observation,
    predictors: Mapping[str, np.ndarray],
    fixed: Mapping[str, object],
) -> GroupSample:
    """A sample of the groups that have effects, leaving out the groupings named in `fixed`."""
    size, y = site.shape[0], np.nan_to_num(np.asarray(site.value))
    keys = {name: Predictor.of(name, x).values for name, x in predictors.items() if x.ndim == 1}
    names: dict[str, None] = {}
    pooled: dict[bytes, np.ndarray] = {}
    matching = np.ones(size, bool)
    lookups = [] if site.event_ndim else columns(jax.tree.leaves(by_row(site, np.arange(size))))
    for lookup in lookups:
        if not (lookup.gathered and lookup.source and lookup.column is not None):
            continue
        groups = group_rows(size, [lookup.column])
        within = [n for n, x in keys.items() if (x == x[groups.first][groups.labels]).all()]
        exact = [n for n in within if len(np.unique(keys[n])) == len(groups)]
        found = [n for n in exact if predictors[n].dtype.kind != "f"] or exact[:1]
        found = found or [n for n in within if predictors[n].dtype.kind != "f"]
        for name in fixed.keys() & found:
            if fixed[name] is not None and (same := predictors[name] == fixed[name]).any():
                matching &= same
        if free := [name for name in found if name not in fixed]:
            names |= dict.fromkeys(free)
            if _is_pooled(model, site, lookup.source):
                pooled[groups.first[groups.labels].tobytes()] = groups.labels
    if not names:
        return GroupSample([], np.zeros(1, int), [])
    among = np.flatnonzero(matching) if matching.any() else np.arange(size)
    cells = group_rows(len(among), [keys[name][among] for name in names])
    # Evenly spaced by their mean outcome, a few groups have nearly the average of them all.
    order, kept = np.argsort(cells.sum(y[among]) / cells.sizes), min(len(cells), _MOST_GROUPS)
    rows = among[cells.first[order[((np.arange(kept) + 0.5) * len(cells) / kept).astype(int)]]]
    sampled = []
    for labels in pooled.values():
        present, codes = np.unique(labels[rows], return_inverse=True)
        sampled.append((codes, len(np.unique(labels[among])) / len(present)))
    return GroupSample(list(names), rows, sampled)


def _is_pooled(model: Model, site: Observation, effects: Node) -> bool:
    """Whether the effects' prior has unknown parameters, or an unknown scale multiplies them."""
    own = [p for p in model.program.parameters if p.node.depends & effects.depends and p.shape]
    bits = depends([p.node for p in own])
    products = (node.made_by("mul") for node in ancestors(nodes_in(site.distribution)))
    return any(depends(p.distribution) for p in own) or any(
        depends(a) & bits and depends(b) & ~bits
        for factors in products
        if factors
        for a, b in (factors, factors[::-1])
    )
