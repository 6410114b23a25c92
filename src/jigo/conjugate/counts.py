"""Beta and gamma priors for a probability or a rate, given events in some exposure."""

from abc import ABC
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from scipy import special

from jigo import distributions
from jigo.conjugate.intervals import marginal
from jigo.conjugate.lomax import Lomax
from jigo.conjugate.observations import Rule, UncheckedRows, outcomes
from jigo.conjugate.state import Conjugate
from jigo.conjugate.statistics import EventCounts, Weights, log_factorial, size, total
from jigo.data import COUNT, POSITIVE, REAL, Domain

UNBOUNDED = "with {} below 1 the density is infinite at a boundary. Use the posterior mean."
FLAT = "the density is flat. Use the posterior mean."

_FEW = 256  # Binomial coefficients of fewer trials than this come from a table.
_TRIAL = Domain("0 or 1", "For counts of successes, pass trials=.", 0, 1, whole=True)
_DURATION = REAL._replace(expected="a finite number that is not negative", low=0)
_WITHIN_TRIALS = Rule(
    np.greater, "is {} successes in {} trials; expected at most the trials. Are the two swapped?"
)
_EXPOSED = Rule(
    lambda events, exposure: (exposure == 0) & (events > 0),
    "is {} events in an exposure of {}; expected a positive exposure. Correct it, or drop the row.",
)


@dataclass(frozen=True, eq=False, repr=False)
class BetaBernoulli(Conjugate):
    """p ~ Beta(a, b), and each trial succeeds with probability p.

    `update(data)` takes zeros and ones, and `update(data, trials=)` binomial counts. After s
    successes and f failures, p ~ Beta(a + s, b + f).
    """

    a: Any = 1.0
    b: Any = 1.0

    _DOMAINS: ClassVar = {"a": (POSITIVE, 0), "b": (POSITIVE, 0)}

    def read(self, data: Any, trials: Any = None) -> UncheckedRows:
        if trials is None:
            return outcomes(data, _TRIAL, self.arms)
        return outcomes(data, COUNT, self.arms).along_with("trials", trials, COUNT, _WITHIN_TRIALS)

    def summarise(
        self, weights: Weights, data: np.ndarray, trials: np.ndarray | None = None
    ) -> EventCounts:
        n, successes = size(data, weights), total(data, weights)
        if trials is None:
            return EventCounts(n, successes, n, np.zeros_like(n))
        ways = total(_log_choose(trials, data), weights)
        return EventCounts(n, successes, total(trials, weights), ways)

    def _no_data(self) -> EventCounts:
        return EventCounts.empty()

    def _condition(self, statistics: EventCounts) -> dict[str, np.ndarray]:
        failures = statistics.exposure - statistics.events
        return {"a": self.a + statistics.events, "b": self.b + failures}

    def _log_normaliser(self) -> np.ndarray:
        return special.betaln(self.a, self.b)

    @property
    def posterior(self) -> distributions.Beta:
        return distributions.Beta(self.a, self.b)

    def predict(self, trials: Any = None) -> distributions.Distribution:
        """The distribution of the next trial, or of the successes in the next `trials`."""
        if trials is None:
            return distributions.Bernoulli(self.a / (self.a + self.b))
        return distributions.BetaBinomial(self.a, self.b, trials)

    @property
    def mle(self) -> np.ndarray:
        self._require(self.statistics.exposure > 0, "MLE", "there are no trials yet.")
        return self.statistics.events / self.statistics.exposure

    @property
    def map(self) -> np.ndarray:
        self._require(np.minimum(self.a, self.b) >= 1, "MAP", UNBOUNDED.format("a or b"))
        self._require(self.a + self.b > 2, "MAP", FLAT)
        return (self.a - 1) / (self.a + self.b - 2)

    @property
    def marginals(self) -> dict[str, Any]:
        return {"probability": marginal("beta", self.a, self.b)}


@dataclass(frozen=True, eq=False, repr=False)
class _GammaRate(Conjugate, ABC):
    """λ ~ Gamma(shape, rate). Events add to the shape, and exposure to the rate."""

    shape: Any
    rate: Any

    _DOMAINS: ClassVar = {"shape": (POSITIVE, 0), "rate": (POSITIVE, 0)}

    def _no_data(self) -> EventCounts:
        return EventCounts.empty()

    def _condition(self, statistics: EventCounts) -> dict[str, np.ndarray]:
        return {"shape": self.shape + statistics.events, "rate": self.rate + statistics.exposure}

    def _log_normaliser(self) -> np.ndarray:
        return log_gamma_integral(self.shape, self.rate)

    @property
    def posterior(self) -> distributions.Gamma:
        return distributions.Gamma(self.shape, self.rate)

    @property
    def mle(self) -> np.ndarray:
        self._require(self.statistics.exposure > 0, "MLE", "the data so far cover no time.")
        return self.statistics.events / self.statistics.exposure

    @property
    def map(self) -> np.ndarray:
        self._require(self.shape >= 1, "MAP", UNBOUNDED.format("the shape"))
        return (self.shape - 1) / self.rate

    @property
    def marginals(self) -> dict[str, Any]:
        return {"rate": marginal("gamma", self.shape, 0.0, 1 / self.rate)}


@dataclass(frozen=True, eq=False, repr=False)
class GammaPoisson(_GammaRate):
    """λ ~ Gamma(shape, rate), and each count is Poisson(λ · exposure).

    `update(data, exposure=None)` takes counts; without exposures, each is 1.
    """

    def read(self, data: Any, exposure: Any = None) -> UncheckedRows:
        rows = outcomes(data, COUNT, self.arms)
        if exposure is None:
            return rows
        return rows.along_with("exposure", exposure, _DURATION, _EXPOSED)

    def summarise(
        self, weights: Weights, data: np.ndarray, exposure: np.ndarray | None = None
    ) -> EventCounts:
        n, events = size(data, weights), total(data, weights)
        log_base = -total(log_factorial(data), weights)
        if exposure is None:
            return EventCounts(n, events, n, log_base)
        # An exposure of zero has no events, so any finite logarithm will do for it.
        logs = np.log(exposure if exposure.min() > 0 else exposure + (exposure == 0), dtype=float)
        logs *= data
        return EventCounts(n, events, total(exposure, weights), log_base + total(logs, weights))

    def predict(self, exposure: Any = 1.0) -> distributions.NegativeBinomial:
        """The distribution of the count in the next `exposure`."""
        mean = self.shape / self.rate * np.asarray(exposure)
        return distributions.NegativeBinomial(mean, self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class GammaExponential(_GammaRate):
    """λ ~ Gamma(shape, rate), and each waiting time in `update(data)` is Exponential(λ)."""

    def read(self, data: Any) -> UncheckedRows:
        return outcomes(data, _DURATION, self.arms)

    def summarise(self, weights: Weights, data: np.ndarray) -> EventCounts:
        n = size(data, weights)
        return EventCounts(n, n, total(data, weights), np.zeros_like(n))

    def predict(self) -> Lomax:
        return Lomax(self.rate, self.shape)


def log_gamma_integral(shape: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """The log of ∫ x^(shape - 1) exp(-rate x) dx."""
    return special.gammaln(shape) - shape * np.log(rate)


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    if n.max() >= _FEW:
        return log_factorial(n) - log_factorial(k) - log_factorial(n - k)
    cells = n.astype(np.intp, copy=False) * _FEW
    cells += k.astype(np.intp, copy=False)
    return _log_binomials().take(cells)


@cache
def _log_binomials() -> np.ndarray:
    n, k = np.indices((_FEW, _FEW))
    return (log_factorial(n) - log_factorial(k) - log_factorial(np.abs(n - k))).ravel()
