"""A mixture of Poisson distributions."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import special

from jigo.conjugate import GammaPoisson
from jigo.conjugate.statistics import EventCounts, log_factorial
from jigo.data import COUNT
from jigo.distributions.special import draw_log_gamma
from jigo.errors import ModelError
from jigo.mixture.base import MixtureEstimator
from jigo.mixture.columns import ColumnDependence
from jigo.mixture.empirical_bayes import CandidatePrior
from jigo.mixture.family import ComponentFamily, RowLikelihood
from jigo.mixture.inputs import shaped
from jigo.runtime import require_above

#: With this many rows for each column, an exponential prior is enough.
_ROWS_FOR_VAGUE = 100
_LEAST_RATE = 0.01


class Poissons(ComponentFamily):
    """Components whose columns are independent counts, each with a gamma prior on its rate."""

    def features(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([np.ones((1, x.shape[1])), x, -log_factorial(x)])

    def statistics(self, sums: np.ndarray) -> EventCounts:
        events, log_base = np.split(sums[:, 1:], 2, axis=1)
        n = np.broadcast_to(sums[:, :1], events.shape)
        return EventCounts(n, events, n, log_base)

    def _likelihood(self, rate: np.ndarray, log_rate: np.ndarray) -> RowLikelihood:
        coefficients = np.c_[-rate.sum(axis=1), log_rate, np.ones_like(rate)]
        return RowLikelihood(lambda x: coefficients @ self.features(x), coefficients)

    def expected(self, state: Any) -> RowLikelihood:
        log_rate = special.digamma(state.shape) - np.log(state.rate)
        return self._likelihood(state.shape / state.rate, log_rate)

    def draw(
        self, state: Any, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], RowLikelihood]:
        log_rate = draw_log_gamma(rng, state.shape) - np.log(state.rate)
        rate = np.exp(log_rate)
        return {"rates": rate}, self._likelihood(rate, log_rate)

    def estimates(self, state: Any) -> dict[str, np.ndarray]:
        return {"rates": state.shape / state.rate}


@dataclass(eq=False, repr=False)
class PoissonMixture(MixtureEstimator):
    """A Bayesian mixture for counts, in which the components that the data do not need empty out.

    weights ~ Dirichlet(α, ..., α), and each component has a rate ~ Gamma(shape, rate) for each
    column. The predictive is a mixture of negative binomials.

    Args:
        shape_prior: The shape of the gamma prior. By default it is chosen by its evidence, or is 1
            where rows are plentiful or `rate_prior` is given.
        rate_prior: Its rate, for all columns or for each; by default the one that makes the
            prior's mean that of the column.

    Attributes:
        rates_: The posterior mean of each rate, (components, columns).
        draws_: After Gibbs, "weights" and "rates" with a first axis of draws.

    The other arguments and attributes are those of `GaussianMixture`.
    """

    _DOMAIN = COUNT._replace(remedy="Correct it, or drop the row.")
    _FITTED = (*MixtureEstimator._FITTED, "shape_prior", "rate_prior", "rates")

    _: KW_ONLY
    shape_prior: float | None = None
    rate_prior: Any = None

    def _set_prior(self, X: np.ndarray) -> Any:
        shape, rate, start = self.shape_prior, self.rate_prior, None
        d, means = X.shape[1], np.maximum(X.sum(axis=0), 1) / len(X)
        self._columns = (
            ColumnDependence.of(X, sums_only=True) if rate is None else ColumnDependence.every(d)
        )
        if shape is None and rate is None and len(X) < _ROWS_FOR_VAGUE * len(self._columns.kept):
            shape, start = self._learn_shape(self._standardised(X), self._columns.select(means))
        self.shape_prior_ = require_above("shape_prior", 1.0 if shape is None else shape)
        rate = self.shape_prior_ / means if rate is None else rate
        self.rate_prior_ = np.full(d, shaped("rate_prior", rate, (), (d,)))
        if self.rate_prior_.min() <= 0:
            raise ModelError(f"rate_prior={rate!r} is not valid. Give numbers above 0.")
        return start

    def _learn_shape(self, x: np.ndarray, means: np.ndarray) -> tuple[float, Any]:
        """The shape of the most evidence, from 1 to where a typical prior is worth one row."""
        shapes = np.geomspace(1, max(np.median(means), 1), 16)[:, None, None]

        def estimate(counts: EventCounts) -> CandidatePrior:
            after, rates = shapes + counts.events, shapes / means
            evidence = special.gammaln(after) - after * np.log(rates + counts.n)
            evidence -= special.gammaln(shapes) - shapes * np.log(rates)
            shape = shapes[evidence.sum(axis=(1, 2)).argmax()].item()
            return CandidatePrior(Poissons(GammaPoisson(shape, shape / means)), shape)

        choice = self._choose_prior(Poissons(GammaPoisson(1, 1 / means)), x, estimate)
        return choice.prior.settings, choice.statistics

    def _family(self) -> ComponentFamily:
        return Poissons(GammaPoisson(self.shape_prior_, self._columns.select(self.rate_prior_)))

    def _log_dropped(self, values: np.ndarray, implied: np.ndarray) -> np.ndarray:
        # A column that was all zeros keeps the prior's mean, so that a new count is possible.
        least = np.minimum(self.shape_prior_ / self.rate_prior_[self._columns.dropped], _LEAST_RATE)
        rates = np.maximum(implied, least)
        return values * np.log(rates) - rates - log_factorial(values)

    def _kmeans_scale(self, x: np.ndarray) -> np.ndarray:
        # The square root of a Poisson count has about the same variance at any rate.
        return np.sqrt(x)

    def _in_data_units(self, name: str, values: np.ndarray) -> np.ndarray:
        values = np.maximum(super()._in_data_units(name, values), 0)
        return values.round().astype(np.int64) if name == "rows" else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
