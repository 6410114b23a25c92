"""A birth move: a new component for the rows that a fit explains worst.

On a large table k-means sees only some of the rows, so it can miss a small cluster altogether.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jigo.conjugate.statistics import combine
from jigo.mixture.e_step import blocks
from jigo.mixture.family import sizes
from jigo.mixture.fitting import MixtureProblem, VariationalFit
from jigo.mixture.kmeans_init import partition

_WORST_ROWS, _CANDIDATES, _SWEEPS = 100, 8, 5


def birth(
    problem: MixtureProblem,
    fit: VariationalFit,
    kmeans_scale: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> VariationalFit | None:
    """The fit with an empty component put to use, or None if that does not raise the ELBO.

    Each candidate is fitted to the worst rows alone, with the other components held fixed.
    """
    family, alpha, counts = problem.family, problem.concentration, sizes(fit.state.statistics)
    if counts.min() > 0.5:
        return None
    densities = _log_densities(problem, fit.state[np.flatnonzero(counts > 0.5)])
    worst = np.argpartition(densities, _WORST_ROWS)[:_WORST_ROWS]
    x, background = problem.x[:, worst], densities[worst]
    shares = partition(kmeans_scale(x), _CANDIDATES, rng)
    state = family.prior.absorb(family.summarise(shares, x))
    for _ in range(_SWEEPS):
        log_weights = special.digamma(alpha + shares.sum(axis=1, keepdims=True))
        shares = special.expit(family.expected(state).direct(x) + log_weights - background)
        state = family.prior.absorb(family.summarise(shares, x))
    gains = state.log_evidence.reshape(_CANDIDATES, -1).sum(axis=1) - shares @ background
    gains += special.gammaln(alpha + shares.sum(axis=1)) - special.gammaln(alpha)
    if gains.max() < 1:
        return None
    statistics = combine(np.array, fit.state.statistics)
    for field, candidates in zip(statistics, state.statistics, strict=True):
        field[counts.argmin()] = candidates[gains.argmax()]
    trial = problem.step(family.prior.absorb(statistics))
    return trial if trial.elbo > fit.elbo else None


def _log_densities(problem: MixtureProblem, state: Any) -> np.ndarray:
    """Each row's log normaliser in the update of its label."""
    family, x = problem.family, problem.x
    log_weights = special.digamma(problem.concentration + sizes(state.statistics))[:, None]
    likelihood, found = family.expected(state), []
    for rows in blocks(x.shape[1], len(state) * len(x)):
        if likelihood.coefficients is None:
            logits = likelihood.direct(x[:, rows])
        else:
            logits = likelihood.coefficients @ family.features(x[:, rows])
        # The largest term stands in for the sum, which matters little in the tails.
        found.append((logits + log_weights).max(axis=0))
    return np.concatenate(found)
