"""Choosing the cheapest exact form of each observed term."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.distributions import Distribution, LogNormal, Normal
from jigo.modelling import terms
from jigo.modelling.graph import Replay, depends
from jigo.modelling.rewrites.blocks import cut_into_blocks
from jigo.modelling.rewrites.gaussian import reduce_gaussian
from jigo.modelling.rewrites.links import unlinked
from jigo.modelling.rewrites.pooling import POOLS, Pooled
from jigo.modelling.rewrites.rows import (
    Follower,
    at_rows,
    columns,
    few_groups,
    group_rows,
    keys_of,
)
from jigo.modelling.sites import Factor, Observation, Shape

_FEWEST_ROWS = 12
#: Merging must leave at most this share of the rows to be worth a weight on each.
_MERGED_SHARE = 0.6


@dataclass(frozen=True)
class Term:
    """One addend of the log density, and what was done to it, in words.

    The function is a `partial` of the arrays that it needs, so that `reuse` can see them.
    """

    log_density: Callable[[Replay], Any]
    notes: tuple[str, ...] = ()

    def plus(self, constant: float = 0.0, note: str = "") -> Term:
        notes = (note, *self.notes) if note else self.notes
        if not constant:
            return Term(self.log_density, notes)
        return Term(partial(_shifted, self.log_density, np.array(constant)), notes)


def _shifted(log_density: Callable[[Replay], Any], constant: Any, replay: Replay) -> Any:
    return log_density(replay) + constant


def written(site: Observation | Factor) -> Term:
    return Term(partial(terms.total, site))


def rewritten(site: Observation | Factor) -> Term:
    if isinstance(site, Factor) or not isinstance(site.value, np.ndarray):
        return written(site)
    if (direct := unlinked(site.distribution)) is not None:
        note = "computed from the linear predictor, without the link function"
        return rewritten(dataclasses.replace(site, distribution=direct)).plus(note=note)
    whole, some = terms.presence(site)
    complete = partial(_of_all_rows, site.distribution, site.value, site.batch_shape)
    unreduced = Term(complete) if whole.all() else written(site)
    if (whole != some).any() or whole.sum() < _FEWEST_ROWS or not depends(site.distribution):
        return unreduced

    y = site.value.reshape(whole.size, *site.shape[whole.ndim :])[whole.ravel()]
    by_row, constant = _by_row(site, whole), 0.0
    if type(by_row) is LogNormal and (y > 0).all():
        y, by_row = np.log(y), Normal().replace(loc=by_row.loc, scale=by_row.scale)
        constant = -y.sum()
    term = _statistics(by_row, y) or _pooled(by_row, y) or _merged(by_row, y)
    if term is None:
        return unreduced
    return (term if whole.all() else _also_valid(term, site, ~whole)).plus(constant)


def _of_all_rows(distribution: Distribution, y: Any, shape: Shape, replay: Replay) -> Any:
    distribution = replay(distribution)
    each = jnp.broadcast_to(terms.of_data(distribution, y), shape)
    return jnp.sum(each) + terms.validity(distribution)


def _by_row(site: Observation, mask: np.ndarray) -> Any:
    """The site's distribution with a formula for each argument, over the rows in `mask`."""
    chosen, follower = np.flatnonzero(mask), Follower()
    return site.distribution.map_batch(
        lambda leaf, trailing: follower.rows(leaf, site.batch_shape, trailing, chosen)
    )


def _also_valid(term: Term, site: Observation, missing: np.ndarray) -> Term:
    """As in the written form, an argument must be valid even where the outcome is missing."""
    by_row, count = _by_row(site, missing), int(missing.sum())
    rows = group_rows(count, keys_of(jax.tree.leaves(by_row))).first
    return Term(partial(_if_valid, term.log_density, _at(by_row, rows)), term.notes)


def _if_valid(log_density: Callable[[Replay], Any], chosen: Distribution, replay: Replay) -> Any:
    return log_density(replay) + terms.validity(_evaluated(chosen, replay))


def _at(by_row: Distribution, rows: np.ndarray) -> Distribution:
    return jax.tree.map(lambda formula: at_rows(formula, rows), by_row)


def _evaluated(chosen: Distribution, replay: Replay) -> Distribution:
    return jax.tree.map(lambda argument: argument(replay), chosen)


def _statistics(by_row: Any, y: np.ndarray) -> Term | None:
    reduction = reduce_gaussian(by_row.loc, by_row.scale, y) if type(by_row) is Normal else None
    if reduction is None:
        return None
    note = f"{len(y):,} rows reduced to {reduction.rows:,} by sufficient statistics"
    return Term(reduction.log_density, (note,))


def _pooled(by_row: Any, y: np.ndarray) -> Term | None:
    if type(by_row) not in POOLS:
        return None
    pool, names = POOLS[type(by_row)]
    totalled = [getattr(by_row, name) for name in names]
    leaves = [formula for formula in jax.tree.leaves(by_row) if formula not in totalled]
    groups = few_groups(len(y), keys_of(leaves), _MERGED_SHARE * len(y))
    if groups is None or not all(formula.known for formula in totalled):
        return None
    with np.errstate(all="ignore"):
        pooled = pool(y, groups, *(formula.column for formula in totalled))
        # What pooling drops is the same for any arguments, so one half serves for all of them.
        probe = jax.tree.map(lambda f: f.column if f in totalled else np.array(0.5), by_row)
        dropped = math.fsum(probe.log_density(y)) - math.fsum(np.asarray(pooled(probe)))
    if not math.isfinite(dropped):
        return None
    # For a continuous family that is only rounding, which is vast if y is far from one half.
    constant = dropped if probe.support.discrete else 0.0
    note = f"{len(y):,} rows merged into {len(groups):,} that differ in their predictors"
    return Term(partial(_of_groups, pooled, _at(by_row, groups.first))).plus(constant, note)


def _of_groups(pooled: Pooled, chosen: Distribution, replay: Replay) -> Any:
    distribution = _evaluated(chosen, replay)
    return jnp.sum(pooled(distribution)) + terms.validity(distribution)


def _merged(by_row: Distribution, y: np.ndarray) -> Term | None:
    """Identical rows once each with a weight, and in blocks of one group where that is faster."""
    leaves = jax.tree.leaves(by_row)
    rows, weights, notes = np.arange(len(y)), np.ones(len(y)), []
    if groups := few_groups(len(y), [*keys_of(leaves), y], _MERGED_SHARE * len(y)):
        rows, weights = groups.first, groups.sizes.astype(float)
        notes.append(f"{len(y):,} rows merged into {len(rows):,} distinct ones")
    real = np.ones(len(rows), bool)
    if blocks := cut_into_blocks(columns(leaves), rows):
        rows, weights, real = rows[blocks.rows], weights[blocks.rows], blocks.real
        notes.append(f"rows sorted by group into {len(rows):,} blocks of {rows.shape[1]}")
    if not notes:
        return None
    weighted = partial(_weighted, y[rows], weights, real)
    return Term(partial(_of_groups, weighted, _at(by_row, rows)), tuple(notes))


def _weighted(y: Any, weights: Any, real: np.ndarray, distribution: Distribution) -> Any:
    return jnp.where(real, weights * terms.of_data(distribution, y), 0.0)
