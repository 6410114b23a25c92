"""Calibration of leave-one-out predictions (LOO-PIT).

The probability integral transform (PIT) of a row is the chance that its prediction falls below
it. Over the rows of a calibrated model it is uniform. Ties are broken at random, which keeps that
true of discrete outcomes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from jigo.criticism.outcomes import (
    present_rows,
    require_scalar_rows,
    restricted,
    some_rows,
    thinned,
)
from jigo.criticism.pointwise import marginalised_label, visit_blocks
from jigo.criticism.predictive_checks import categories, observed_values, simulate
from jigo.criticism.psis_loo import SUSPECT_K, Remedy, relative_ess
from jigo.diagnostics import psis
from jigo.errors import ModelError
from jigo.ir import Observation
from jigo.posterior import Posterior

MOST_ROWS, _MOST_DRAWS = 2000, 4000
_BINS, _FEWEST_TRIALS = 10, 5
_GRID, _SIMULATIONS = 100, 1000
#: Beyond this share of unreliable rows, leave-one-out predictions say little about calibration.
_MOST_UNRELIABLE = 0.2


class Frequencies(NamedTuple):
    """Expected and observed success rates in binomial trials."""

    expected: np.ndarray
    observed: np.ndarray
    trials: np.ndarray

    def null_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The central 95% range of each rate, if it is as expected."""
        inner = np.clip(self.expected, 1e-12, 1 - 1e-12)
        counts = (np.nan_to_num(special.bdtrik(p, self.trials, inner)) for p in (0.025, 0.975))
        low, high = (np.ceil(count - 1e-9).clip(0) / self.trials for count in counts)
        return low, high

    def tail(self) -> np.ndarray:
        """The one-sided binomial p-value of each observed rate."""
        count, chance = np.rint(self.observed * self.trials), self.expected.clip(0, 1)
        below = special.bdtr(count, self.trials, chance)
        return np.minimum(below, special.bdtr(self.trials - count, self.trials, 1 - chance))


@dataclass(frozen=True, eq=False)
class Calibration:
    """Leave-one-out predictions of some rows.

    Attributes:
        unreliable: how many rows have too high a Pareto k.
        probabilities: if the outcome has categories, theirs with the row left out and with it
            left in, with shape (2, row, category).
    """

    observed: np.ndarray
    pit: np.ndarray
    unreliable: int
    probabilities: np.ndarray | None

    @property
    def doubts(self) -> list[str]:
        text = (
            f"The predictions of {self.unreliable:,} of {len(self.pit):,} left-out rows are not "
            "reliable, so the intervals may seem to hold more rows than they do. jg.loo names them."
        )
        return [text] if self.unreliable > _MOST_UNRELIABLE * len(self.pit) else []

    def coverage(self) -> Frequencies:
        """How often the central intervals hold their row."""
        nominal = np.array([0.5, 0.8, 0.95])
        inside = (np.abs(2 * self.pit[:, None] - 1) <= nominal).mean(0)
        return Frequencies(nominal, inside, np.full(len(nominal), len(self.pit)))

    def excess(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Quantiles, the ECDF of the PIT less the uniform CDF, and a simultaneous 95% band."""
        quantiles, rows = np.linspace(0, 1, _GRID + 1), len(self.pit)
        below = np.searchsorted(np.sort(self.pit), quantiles[1:-1]) / rows
        spread = np.sqrt(quantiles * (1 - quantiles) / rows)
        uniform = np.random.default_rng(0).multinomial(rows, [1 / _GRID] * _GRID, _SIMULATIONS)
        scores = np.abs(uniform.cumsum(1)[:, :-1] / rows - quantiles[1:-1]) / spread[1:-1]
        half_width = np.quantile(scores.max(1), 0.95) * spread
        return quantiles, np.r_[0, below, 1] - quantiles, half_width

    def reliability(self) -> tuple[Frequencies, np.ndarray]:
        """A reliability diagram, and the bins in which a gap is confirmed.

        Leaving a row out moves its prediction away from its value, and leaving it in moves it
        closer. Either can sort rows into bins by their values, so a real gap shows in both.
        """
        assert self.probabilities is not None
        out, within = map(self._binned, self.probabilities)
        same = (out.observed - out.expected) * (within.observed - within.expected) > 0
        filled = out.trials >= min(_FEWEST_TRIALS, out.trials.max())
        return Frequencies(*(x[filled] for x in out)), (same & (within.tail() < 0.025))[filled]

    def _binned(self, probabilities: np.ndarray) -> Frequencies:
        happened = self.observed[:, None] == np.arange(probabilities.shape[1])
        # Of two categories, the first only mirrors the second.
        first = int(happened.shape[1] == 2)
        predicted, happened = probabilities[:, first:].ravel(), happened[:, first:].ravel()
        bins = np.minimum(predicted * _BINS, _BINS - 1).astype(int)
        sizes = np.bincount(bins, minlength=_BINS)
        mean, seen = (np.bincount(bins, x, _BINS) / sizes.clip(1) for x in (predicted, happened))
        return Frequencies(mean, seen, sizes)


def calibrate(
    post: Posterior, site: Observation, rng: np.random.Generator, remedy: Remedy | None = None
) -> Calibration:
    require_scalar_rows(site)
    if label := marginalised_label(post.model, site):
        raise ModelError(
            f"The draws of '{label.name}' have seen the very rows that would be left out. State "
            "the model with jg.Mixture, or use jg.check instead."
        )
    chosen, count = some_rows(site, MOST_ROWS, rng), min(post.chains * post.draws, _MOST_DRAWS)
    part = restricted(site, chosen) if len(chosen) < len(present_rows(site)) else site
    few = thinned(post, count) if count < post.chains * post.draws else post
    observed, efficiency = observed_values(part), relative_ess(few)
    simulated = np.concatenate(list(simulate(part, few.pooled(), count, rng))).T
    pit, k, ties = np.empty(len(chosen)), np.empty(len(chosen)), rng.uniform(size=len(chosen))
    probabilities = np.empty((2, len(chosen), categories(site)))

    def record(at: np.ndarray, values: np.ndarray, log_weights: np.ndarray) -> None:
        weights, y = np.exp(log_weights), observed[at, None]
        pit[at] = (weights * (values < y)).sum(1) + ties[at] * (weights * (values == y)).sum(1)
        if width := probabilities.shape[2]:
            for row, codes, shares in zip(at, values, weights, strict=True):
                probabilities[0, row] = np.bincount(codes.astype(int), shares, width)
                probabilities[1, row] = np.bincount(simulated[row].astype(int), None, width) / count

    def weigh(at: np.ndarray, block: np.ndarray) -> None:
        log_weights, k[at] = psis.smooth(-block, efficiency)
        record(at, simulated[at], log_weights)

    visit_blocks(few, part, present_rows(part), weigh)
    unreliable = ~(k <= psis.largest_reliable_k(count))
    bad, suspect = chosen[unreliable], chosen[~unreliable & (k > SUSPECT_K)]
    for found in remedy(post, site, bad, suspect) if remedy and unreliable.any() else ():
        rows, at, own = np.intersect1d(chosen, found.rows, return_indices=True)
        if len(rows):
            sets = simulate(restricted(site, rows), found.draws, found.log_weights.shape[1], rng)
            record(at, np.concatenate(list(sets)).T, found.log_weights[own])
            unreliable[at] = False
    kept = probabilities if probabilities.size else None
    return Calibration(observed, pit.clip(0, 1), int(unreliable.sum()), kept)
