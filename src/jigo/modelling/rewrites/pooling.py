"""Rows that share their predictors but not their outcome, for families where a total suffices.

Each function takes the outcomes and their groups. It returns the log density of each group, as a
function of the distribution at the groups' first rows. For counts that lacks a constant.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jigo import distributions
from jigo.modelling.rewrites.rows import Groups

Pooled = Callable[[Any], Any]


def _normal(y: np.ndarray, groups: Groups) -> Pooled:
    means = groups.sum(y) / groups.sizes
    scatter = groups.sum((y - means[groups.labels]) ** 2)
    return lambda d: groups.sizes * d.log_density(means) - 0.5 * scatter / d.scale**2


def _gamma(y: np.ndarray, groups: Groups) -> Pooled:
    means = groups.sum(y) / groups.sizes
    spread = groups.sum(np.log(y / means[groups.labels]))
    return lambda d: groups.sizes * d.log_density(means) + (d.concentration - 1) * spread


def _exponential(y: np.ndarray, groups: Groups) -> Pooled:
    return lambda d: groups.sizes * d.log_density(groups.sum(y) / groups.sizes)


def _poisson(y: np.ndarray, groups: Groups) -> Pooled:
    def pooled(d: Any) -> Any:
        if d.rate is None:
            return d.replace(log_rate=d.log_rate + np.log(groups.sizes)).log_density(groups.sum(y))
        return d.replace(rate=d.rate * groups.sizes).log_density(groups.sum(y))

    return pooled


def _trials(successes: np.ndarray, trials: np.ndarray) -> Pooled:
    template = distributions.Binomial(trials, 0.5)
    return lambda d: template.replace(probs=d.probs, logits=d.logits).log_density(successes)


def _bernoulli(y: np.ndarray, groups: Groups) -> Pooled:
    return _trials(groups.sum(y), groups.sizes)


def _geometric(y: np.ndarray, groups: Groups) -> Pooled:
    return _trials(groups.sizes.astype(float), groups.sizes + groups.sum(y))


def _binomial(y: np.ndarray, groups: Groups, total_count: np.ndarray) -> Pooled:
    return _trials(groups.sum(y), groups.sum(np.broadcast_to(total_count, y.shape)))


#: For each family, how to pool it and the known arguments that may differ within a group.
POOLS: dict[type, tuple[Callable[..., Pooled], tuple[str, ...]]] = {
    distributions.Normal: (_normal, ()),
    distributions.Gamma: (_gamma, ()),
    distributions.Exponential: (_exponential, ()),
    distributions.Poisson: (_poisson, ()),
    distributions.Bernoulli: (_bernoulli, ()),
    distributions.Geometric: (_geometric, ()),
    distributions.Binomial: (_binomial, ("total_count",)),
}
