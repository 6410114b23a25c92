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
from jigo.ir import (
    Evaluator,
    Factor,
    Observation,
    RowExprBuilder,
    Shape,
    at_rows,
    columns,
    depends,
    few_groups,
    group_rows,
    keys_of,
    log_prob,
)
from jigo.passes.likelihood.aggregation import AGGREGATORS, Aggregated
from jigo.passes.likelihood.group_blocks import cut_into_blocks
from jigo.passes.likelihood.links import unlinked
from jigo.passes.likelihood.sufficient_statistics import reduce_gaussian

_FEWEST_ROWS = 12
#: Merging must leave at most this share of the rows to be worth a weight on each.
_MERGED_SHARE = 0.6


@dataclass(frozen=True)
class LogTerm:
    """One addend of the log density, and what was done to it, in words.

    The function is a `partial` of the arrays that it needs, so that `reuse` can see them.
    """

    log_density: Callable[[Evaluator], Any]
    notes: tuple[str, ...] = ()

    def plus(self, constant: float = 0.0, note: str = "") -> LogTerm:
        notes = (note, *self.notes) if note else self.notes
        if not constant:
            return LogTerm(self.log_density, notes)
        return LogTerm(partial(_shifted, self.log_density, np.array(constant)), notes)


def _shifted(log_density: Callable[[Evaluator], Any], constant: Any, replay: Evaluator) -> Any:
    return log_density(replay) + constant


def reference_term(site: Observation | Factor) -> LogTerm:
    return LogTerm(partial(log_prob.total, site))


def rewritten_term(site: Observation | Factor) -> LogTerm:
    if isinstance(site, Factor) or not isinstance(site.value, np.ndarray):
        return reference_term(site)
    if (direct := unlinked(site.distribution)) is not None:
        note = "computed from the linear predictor, without the link function"
        return rewritten_term(dataclasses.replace(site, distribution=direct)).plus(note=note)
    whole, some = log_prob.presence(site)
    complete = partial(_of_all_rows, site.distribution, site.value, site.batch_shape)
    unreduced = LogTerm(complete) if whole.all() else reference_term(site)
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


def _of_all_rows(distribution: Distribution, y: Any, shape: Shape, replay: Evaluator) -> Any:
    distribution = replay(distribution)
    each = jnp.broadcast_to(log_prob.of_data(distribution, y), shape)
    return jnp.sum(each) + log_prob.validity(distribution)


def _by_row(site: Observation, mask: np.ndarray) -> Any:
    """The site's distribution with a formula for each argument, over the rows in `mask`."""
    chosen, follower = np.flatnonzero(mask), RowExprBuilder()
    return site.distribution.map_batch(
        lambda leaf, trailing: follower.rows(leaf, site.batch_shape, trailing, chosen)
    )


def _also_valid(term: LogTerm, site: Observation, missing: np.ndarray) -> LogTerm:
    """As in the written form, an argument must be valid even where the outcome is missing."""
    by_row, count = _by_row(site, missing), int(missing.sum())
    rows = group_rows(count, keys_of(jax.tree.leaves(by_row))).first
    return LogTerm(partial(_if_valid, term.log_density, _at(by_row, rows)), term.notes)


def _if_valid(
    log_density: Callable[[Evaluator], Any], chosen: Distribution, replay: Evaluator
) -> Any:
    return log_density(replay) + log_prob.validity(_evaluated(chosen, replay))


def _at(by_row: Distribution, rows: np.ndarray) -> Distribution:
    return jax.tree.map(lambda formula: at_rows(formula, rows), by_row)


def _evaluated(chosen: Distribution, replay: Evaluator) -> Distribution:
    return jax.tree.map(lambda argument: argument(replay), chosen)


def _statistics(by_row: Any, y: np.ndarray) -> LogTerm | None:
    reduction = reduce_gaussian(by_row.loc, by_row.scale, y) if type(by_row) is Normal else None
    if reduction is None:
        return None
    note = f"{len(y):,} rows reduced to {reduction.rows:,} by sufficient statistics"
    return LogTerm(reduction.log_density, (note,))


def _pooled(by_row: Any, y: np.ndarray) -> LogTerm | None:
    if type(by_row) not in AGGREGATORS:
        return None
    pool, names = AGGREGATORS[type(by_row)]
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
    return LogTerm(partial(_of_groups, pooled, _at(by_row, groups.first))).plus(constant, note)


def _of_groups(pooled: Aggregated, chosen: Distribution, replay: Evaluator) -> Any:
    distribution = _evaluated(chosen, replay)
    return jnp.sum(pooled(distribution)) + log_prob.validity(distribution)


def _merged(by_row: Distribution, y: np.ndarray) -> LogTerm | None:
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
    return LogTerm(partial(_of_groups, weighted, _at(by_row, rows)), tuple(notes))


def _weighted(y: Any, weights: Any, real: np.ndarray, distribution: Distribution) -> Any:
    return jnp.where(real, weights * log_prob.of_data(distribution, y), 0.0)
