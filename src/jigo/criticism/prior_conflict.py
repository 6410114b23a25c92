"""Conflict between a prior and the data: a posterior that lies far out in the prior's tail.

Under the model, the normal score Φ⁻¹(F(θ)) of a posterior draw under its prior is standard normal.
For a normal prior and likelihood, the test of its mean is that of the estimate against its prior
predictive distribution (Evans and Moshonov, 2006).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jigo.criticism.cdf import normal_scores, per_draw
from jigo.criticism.outcomes import thinned
from jigo.distributions import MultivariateNormal
from jigo.errors import ModelError
from jigo.ir import Draws, Parameter
from jigo.posterior import Posterior

#: The budget of elements times draws, and bounds on the number of draws.
_WORK, _FEWEST_DRAWS, _MOST_DRAWS = 300_000, 100, 2000
#: A prior that moves the estimate by less than this many posterior standard deviations does no
#: harm. That spares a vague prior on a scale, which puts any sensible value in its lower tail.
_LEAST_PULL = 0.05
#: Added to the estimated variance of the mean score, to allow for the error of that estimate.
_SLACK = 0.15


class PriorConflict(NamedTuple):
    """The test of a parameter's most extreme element."""

    name: str
    element: int
    #: Whether the data favour larger values than the prior does.
    above: bool
    #: Bonferroni-adjusted for the number of elements and of parameters.
    p_value: float


def conflicts(post: Posterior) -> list[PriorConflict]:
    """One for each continuous parameter whose prior is proper and has a distribution function."""
    count = int(np.clip(_WORK // post.model.program.size, _FEWEST_DRAWS, _MOST_DRAWS))
    draws = thinned(post, min(count, post.chains * post.draws)).pooled()
    sites = [p for p in post.model.program.parameters if p.node.size and not p.discrete]
    found = [x for site in sites if (x := _conflict(site, draws))]
    return [x._replace(p_value=min(x.p_value * len(found), 1)) for x in found]


def _conflict(site: Parameter, draws: Draws) -> PriorConflict | None:
    x = draws[site.name]

    def score(prior: Any, at: slice) -> Any:
        if isinstance(prior, MultivariateNormal):
            return (x[at] - prior.mean) / np.sqrt(prior.variance)
        return normal_scores(np.exp(prior.log_cdf(x[at])))

    def log_prior(prior: Any, at: slice) -> Any:
        return np.expand_dims(prior.log_prob(x[at]), tuple(range(-site.event_ndim, 0)))

    if not site.distribution.proper:
        return None
    try:
        scores = per_draw(site, draws, score)
    except ModelError:
        return None
    mean, variance = scores.mean(0), np.clip(1 - scores.var(0), 0, 1) + _SLACK
    p_values = np.nan_to_num(2 * special.ndtr(-abs(mean) / np.sqrt(variance.clip(0, 1))), nan=1)
    # Power-scaling sensitivity of the mean to the prior (Kallioinen et al., 2024).
    flat = x.reshape(len(x), -1)
    pull = ((flat - flat.mean(0)) / flat.std(0) * per_draw(site, draws, log_prior)).mean(0)
    p_values = np.where(-np.sign(mean) * pull > _LEAST_PULL, p_values, 1)
    k = int(p_values.argmin())
    return PriorConflict(site.name, k, bool(mean[k] > 0), p_values[k] * math.prod(site.shape))
