"""The CDF and the location of each row's distribution, for each draw of the parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jigo.distributions import Cauchy, Censored, StudentT, Truncated
from jigo.errors import ModelError
from jigo.ir import Draws, Observation, Variable, aligned, in_chunks

#: One minus a distribution function has no digits left below this.
_SMALLEST = 1e-15


def per_draw(site: Variable, draws: Draws, function: Callable[[Any, slice], Any]) -> np.ndarray:
    """`function(distribution, range of draws)` for all draws, with shape (draw, flat element)."""
    count, size = len(next(iter(draws.values()))), int(np.prod(site.shape))
    result = np.empty((count, *site.shape))
    with np.errstate(all="ignore"):
        for at, batched in in_chunks(site.distribution, draws, count, size):
            result[at] = function(aligned(site, batched), at)
    return result.reshape(count, size)


def cdf_limits(site: Observation, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """P(Y < y) and P(Y ≤ y), with shape (draw, row). They differ where y has a point mass."""
    y = np.asarray(site.value)

    def mass(distribution: Any, _: slice) -> Any:
        where = is_probability(distribution, y)
        return np.where(where, np.exp(distribution.log_prob(y)), 0) if where.any() else 0

    upper = np.exp(per_draw(site, draws, lambda distribution, _: distribution.log_cdf(y)))
    return np.maximum(upper - per_draw(site, draws, mass), 0), upper


def is_probability(distribution: Any, y: np.ndarray) -> np.ndarray:
    """Whether the likelihood of each value is a probability, as against a density."""
    return np.asarray(distribution.support.discrete or distribution.is_point_mass(y))


def normal_scores(probabilities: np.ndarray) -> np.ndarray:
    return special.ndtri(np.clip(probabilities, _SMALLEST, 1 - _SMALLEST))


def locations(site: Observation, draws: Draws) -> np.ndarray:
    """The mean of each row before any bounds, or else its median, with shape (draw, row)."""

    def location(distribution: Any, _: slice) -> Any:
        while isinstance(distribution, Censored | Truncated):
            distribution = distribution.dist
        # These may have no mean, and their median is at hand.
        if isinstance(distribution, StudentT | Cauchy):
            return distribution.loc
        try:
            mean = distribution.mean
        except ModelError:
            mean = np.nan
        return mean if np.isfinite(mean).all() else distribution.quantile(0.5)

    return per_draw(site, draws, location)
