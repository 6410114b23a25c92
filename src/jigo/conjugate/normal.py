"""Conjugate priors for normal data, with a known or an unknown variance."""

from abc import ABC
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jigo import distributions
from jigo.conjugate.counts import log_gamma_integral
from jigo.conjugate.intervals import marginal
from jigo.conjugate.joint import MeanAndPrecision
from jigo.conjugate.observations import UncheckedRows, outcomes
from jigo.conjugate.state import Conjugate
from jigo.conjugate.statistics import Moments, Weights
from jigo.data import POSITIVE, REAL

LOG_TWO_PI = np.log(2 * np.pi)


class _NormalData(Conjugate, ABC):
    """The prior is merged with the data as pseudo-observations at its mean."""

    def read(self, data: Any) -> UncheckedRows:
        return outcomes(data, REAL, self.arms)

    def summarise(self, weights: Weights, data: np.ndarray) -> Moments:
        return Moments.of(data, weights)

    def _no_data(self) -> Moments:
        return Moments.empty()


@dataclass(frozen=True, eq=False, repr=False)
class NormalKnownVariance(_NormalData):
    """μ is normal with this `mean` and `variance`, and each value about μ with `noise_variance`."""

    mean: Any
    variance: Any
    noise_variance: Any

    _DOMAINS: ClassVar = {
        "mean": (REAL, 0),
        "variance": (POSITIVE, 0),
        "noise_variance": (POSITIVE, 0),
    }

    def _pooled(self, statistics: Moments) -> Moments:
        prior = Moments(self.noise_variance / self.variance, self.mean, np.zeros(()))
        return prior.merge(statistics)

    def _condition(self, statistics: Moments) -> dict[str, np.ndarray]:
        pooled = self._pooled(statistics)
        return {"mean": pooled.mean, "variance": self.noise_variance / pooled.n}

    def _log_normaliser(self) -> np.ndarray:
        return np.log(self.variance) / 2

    def _log_base(self) -> np.ndarray:
        squares = self.prior._pooled(self.statistics).scatter / self.noise_variance
        return -(squares + self.n * (LOG_TWO_PI + np.log(self.noise_variance))) / 2

    @property
    def posterior(self) -> distributions.Normal:
        return distributions.Normal(self.mean, np.sqrt(self.variance))

    def predict(self) -> distributions.Normal:
        return distributions.Normal(self.mean, np.sqrt(self.variance + self.noise_variance))

    @property
    def mle(self) -> np.ndarray:
        self._require(self.n > 0, "MLE", "there are no observations yet.")
        return self.statistics.mean

    @property
    def map(self) -> np.ndarray:
        return self.mean

    @property
    def marginals(self) -> dict[str, Any]:
        return {"mean": marginal("norm", self.mean, np.sqrt(self.variance))}


@dataclass(frozen=True, eq=False, repr=False)
class NormalGamma(_NormalData):
    """Normal values with unknown mean μ and precision τ.

    τ ~ Gamma(shape, rate), and given τ, μ is normal about `mean` with precision kappa · τ.
    Estimates and intervals are dicts with the keys "mean" and "precision".
    """

    mean: Any
    kappa: Any
    shape: Any
    rate: Any

    _DOMAINS: ClassVar = {
        "mean": (REAL, 0),
        "kappa": (POSITIVE, 0),
        "shape": (POSITIVE, 0),
        "rate": (POSITIVE, 0),
    }

    def _condition(self, statistics: Moments) -> dict[str, np.ndarray]:
        kappa, mean, scatter = Moments(self.kappa, self.mean, 2 * self.rate).merge(statistics)
        shape = self.shape + statistics.n / 2
        return {"mean": mean, "kappa": kappa, "shape": shape, "rate": scatter / 2}

    def _log_normaliser(self) -> np.ndarray:
        return log_gamma_integral(self.shape, self.rate) - np.log(self.kappa) / 2

    def _log_base(self) -> np.ndarray:
        return -self.n * LOG_TWO_PI / 2

    def _student(self, noise: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return 2 * self.shape, self.mean, np.sqrt(self.rate / self.shape * (1 / self.kappa + noise))

    @property
    def posterior(self) -> MeanAndPrecision:
        return MeanAndPrecision(
            distributions.StudentT(*self._student(noise=0)),
            distributions.Gamma(self.shape, self.rate),
            self._mean_given,
        )

    def _mean_given(self, precision: Any) -> distributions.Normal:
        return distributions.Normal(self.mean, (precision * self.kappa) ** -0.5)

    def predict(self) -> distributions.StudentT:
        return distributions.StudentT(*self._student(noise=1))

    @property
    def mle(self) -> dict[str, np.ndarray]:
        n, mean, scatter = self.statistics
        reason = "the likelihood has no maximum until two observations differ."
        self._require(scatter > 0, "MLE", reason)
        return {"mean": mean, "precision": n / scatter}

    @property
    def map(self) -> dict[str, np.ndarray]:
        reason = "with a shape of 1/2 or less the density peaks at zero precision. Add data."
        self._require(self.shape > 0.5, "MAP", reason)
        return {"mean": self.mean, "precision": (self.shape - 0.5) / self.rate}

    @property
    def marginals(self) -> dict[str, Any]:
        return {
            "mean": marginal("t", *self._student(noise=0)),
            "precision": marginal("gamma", self.shape, 0.0, 1 / self.rate),
        }
