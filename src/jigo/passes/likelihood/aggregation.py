"""Rows that share their predictors but not their outcome, for families where a total suffices.

Each function takes the outcomes and their groups. It returns the log density of each group, as a
function of the distribution at the groups' first rows. For counts that lacks a constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jigo import distributions
from jigo.distributions import ops
from jigo.ir import Groups, few_groups, keys_of
from jigo.passes.base import LogTerm
from jigo.passes.likelihood.rows import MERGED_SHARE, RowPass, plus, summed_at

Aggregated = Callable[[Any], Any]


def _means(y: np.ndarray, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    return groups.sizes.astype(float), groups.sum(y) / groups.sizes


def _normal(y: np.ndarray, groups: Groups) -> Aggregated:
    sizes, means = _means(y, groups)
    return partial(_of_normal, sizes, means, groups.sum((y - means[groups.labels]) ** 2))


def _of_normal(sizes: Any, means: Any, scatter: Any, d: Any) -> Any:
    return _of_means(sizes, means, d) - 0.5 * scatter / d.scale**2


def _gamma(y: np.ndarray, groups: Groups) -> Aggregated:
    sizes, means = _means(y, groups)
    return partial(_of_gamma, sizes, means, groups.sum(np.log(y / means[groups.labels])))


def _of_gamma(sizes: Any, means: Any, spread: Any, d: Any) -> Any:
    return _of_means(sizes, means, d) + (d.concentration - 1) * spread


def _exponential(y: np.ndarray, groups: Groups) -> Aggregated:
    return partial(_of_means, *_means(y, groups))


def _of_means(sizes: Any, means: Any, d: Any) -> Any:
    return sizes * d.log_density(means)


def _poisson(y: np.ndarray, groups: Groups) -> Aggregated:
    return partial(_of_poisson, groups.sizes.astype(float), groups.sum(y))


def _of_poisson(sizes: Any, totals: Any, d: Any) -> Any:
    if d.rate is None:
        return d.replace(log_rate=d.log_rate + ops.log(sizes)).log_density(totals)
    return d.replace(rate=d.rate * sizes).log_density(totals)


def _trials(successes: np.ndarray, trials: np.ndarray) -> Aggregated:
    return partial(_of_trials, distributions.Binomial(trials, 0.5), successes)


def _of_trials(template: Any, successes: Any, d: Any) -> Any:
    return template.replace(probs=d.probs, logits=d.logits).log_density(successes)


def _bernoulli(y: np.ndarray, groups: Groups) -> Aggregated:
    return _trials(groups.sum(y), groups.sizes.astype(float))


def _geometric(y: np.ndarray, groups: Groups) -> Aggregated:
    return _trials(groups.sizes.astype(float), groups.sizes + groups.sum(y))


def _binomial(y: np.ndarray, groups: Groups, total_count: np.ndarray) -> Aggregated:
    return _trials(groups.sum(y), groups.sum(np.broadcast_to(total_count, y.shape)))


#: For each family, how to pool it and the known arguments that may differ within a group.
AGGREGATORS: dict[type, tuple[Callable[..., Aggregated], tuple[str, ...]]] = {
    distributions.Normal: (_normal, ()),
    distributions.Gamma: (_gamma, ()),
    distributions.Exponential: (_exponential, ()),
    distributions.Poisson: (_poisson, ()),
    distributions.Bernoulli: (_bernoulli, ()),
    distributions.Geometric: (_geometric, ()),
    distributions.Binomial: (_binomial, ("total_count",)),
}


class Aggregate(RowPass):
    @staticmethod
    def reduce(distribution: Any, y: np.ndarray) -> tuple[LogTerm, list[str]] | None:
        if type(distribution) not in AGGREGATORS:
            return None
        aggregate, names = AGGREGATORS[type(distribution)]
        totalled = [getattr(distribution, name) for name in names]
        leaves = [x for x in jax.tree.leaves(distribution) if x not in totalled]
        groups = few_groups(len(y), keys_of(leaves), MERGED_SHARE * len(y))
        if groups is None or not all(x.known for x in totalled):
            return None
        with np.errstate(all="ignore"):
            aggregated = aggregate(y, groups, *(x.column for x in totalled))
            # What is dropped is the same for any arguments, so one half serves for all of them.
            probe = jax.tree.map(
                lambda x: x.column if x in totalled else np.array(0.5), distribution
            )
            dropped = math.fsum(probe.log_density(y)) - math.fsum(np.asarray(aggregated(probe)))
        if not math.isfinite(dropped):
            return None
        # For a continuous family that is only rounding, which is vast if y is far from one half.
        constant = dropped if probe.support.discrete else 0.0
        note = f"{len(y):,} rows merged into {len(groups):,} that differ in their predictors"
        return plus(summed_at(aggregated, distribution, groups.first), constant), [note]
