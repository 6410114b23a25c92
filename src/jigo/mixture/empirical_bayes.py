"""Empirical Bayes for the components' prior, for tables with few rows.

A vague prior has a large Occam penalty for each component, so on few rows it finds one cluster.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jigo.mixture.family import ComponentFamily, sizes
from jigo.mixture.fitting import MixtureProblem, joined, reordered
from jigo.mixture.kmeans_init import partition, subsample

#: Each number of components gets at most so many sweeps, or until one gains under so many nats.
_SWEEPS, _GAIN = 20, 0.3
#: A table of no more cells than this gets a second start.
_SMALL = 20_000
#: The search starts from `n_components`, held between these.
_FEWEST, _MOST = 10, 30


class CandidatePrior(NamedTuple):
    family: ComponentFamily
    #: The arguments that made it.
    settings: Any
    #: The Occam factor of those that were fitted, in nats, to take off the ELBO.
    penalty: float = 0.0


class PriorChoice(NamedTuple):
    score: float
    prior: CandidatePrior
    #: Of the partition at which the prior was chosen.
    statistics: Any


def choose_prior(
    problem: MixtureProblem,
    estimate: Callable[[Any], CandidatePrior],
    kmeans_scale: Callable[[np.ndarray], np.ndarray],
    count: int,
) -> PriorChoice:
    """Variational EM for each number of components, from many down to one by greedy merges.

    The seed is fixed, which keeps the prior the same for every `random_state`.

    Args:
        estimate: The M step, from the statistics of occupied components to the best prior.
        even: Puts rows on the scale for k-means.
    """
    rng = np.random.default_rng(0)
    x, found = subsample(problem.x, rng), []
    count = min(int(np.clip(count, _FEWEST, _MOST)), x.shape[1] // 5 + 1)
    for _ in range(2 if x.size <= _SMALL else 1):
        statistics = problem.family.summarise(partition(kmeans_scale(x), count, rng), x)
        while True:
            found.append(_maximise(problem.concentration, x, statistics, estimate))
            if len(sizes(found[-1].statistics)) == 1:
                break
            statistics = _cheapest_merge(found[-1].prior.family, found[-1].statistics)
    return max(found, key=lambda choice: choice.score)


def _maximise(
    alpha: float, x: np.ndarray, statistics: Any, estimate: Callable[[Any], CandidatePrior]
) -> PriorChoice:
    score, statistics = -np.inf, _occupied(statistics)
    for _ in range(_SWEEPS):
        prior = estimate(statistics)
        fit = MixtureProblem(prior.family, alpha, x).step(prior.family.prior.absorb(statistics))
        last, score, statistics = score, fit.elbo - prior.penalty, _occupied(fit.state.statistics)
        if score - last < _GAIN:
            break
    return PriorChoice(score, prior, statistics)


def _occupied(statistics: Any) -> Any:
    return reordered(statistics, np.flatnonzero(sizes(statistics) > 0.5))


def _cheapest_merge(family: ComponentFamily, statistics: Any) -> Any:
    def evidence(statistics: Any) -> np.ndarray:
        counts = sizes(statistics)
        each = family.prior.absorb(statistics).log_evidence.reshape(len(counts), -1).sum(axis=1)
        return each + special.gammaln(counts)

    first, second = np.triu_indices(len(sizes(statistics)), 1)
    apart = evidence(statistics)
    together = evidence(reordered(statistics, first).merge(reordered(statistics, second)))
    best = np.argmax(together - apart[first] - apart[second])
    return joined(statistics, first[best], second[best])
