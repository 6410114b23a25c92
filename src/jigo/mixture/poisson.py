"""A mixture of Poisson distributions."""

from typing import Any

import numpy as np
from scipy import special

from ..conjugate import GammaPoisson
from ..conjugate.counts import log_factorial
from ..conjugate.data import COUNT
from ..conjugate.statistics import Array, Counts
from ..distributions.special import draw_log_gamma
from ..errors import ModelError, require_above
from .base import Mixture
from .family import Family, Likelihood
from .inputs import shaped


class Poissons(Family):
    """Components whose columns are independent counts, each with a gamma prior on its rate."""

    def features(self, x: Array) -> Array:
        return np.concatenate([np.ones((1, x.shape[1])), x, -log_factorial(x)])

    def statistics(self, sums: Array) -> Counts:
        events, log_base = np.split(sums[:, 1:], 2, axis=1)
        n = np.broadcast_to(sums[:, :1], events.shape)
        return Counts(n, events, n, log_base)

    def _likelihood(self, rate: Array, log_rate: Array) -> Likelihood:
        coefficients = np.c_[-rate.sum(axis=1), log_rate, np.ones_like(rate)]
        return Likelihood(lambda x: coefficients @ self.features(x), coefficients)

    def expected(self, state: Any) -> Likelihood:
        log_rate = special.digamma(state.shape) - np.log(state.rate)
        return self._likelihood(state.shape / state.rate, log_rate)

    def draw(self, state: Any, rng: np.random.Generator) -> tuple[dict[str, Array], Likelihood]:
        log_rate = draw_log_gamma(rng, state.shape) - np.log(state.rate)
        rate = np.exp(log_rate)
        return {"rates": rate}, self._likelihood(rate, log_rate)

    def estimates(self, state: Any) -> dict[str, Array]:
        return {"rates": state.shape / state.rate}


class PoissonMixture(Mixture):
    """A Bayesian mixture for counts, in which the components that the data do not need empty out.

    weights ~ Dirichlet(α, ..., α), and each component has a rate ~ Gamma(shape, rate) for each
    column. The predictive is a mixture of negative binomials.

    Args:
        shape_prior: The shape of the gamma prior.
        rate_prior: Its rate, for all columns or for each; by default the one that makes the
            prior's mean that of the column.

    Attributes:
        rates_: The posterior mean of each rate, (components, columns).
        draws_: After Gibbs, "weights" and "rates" with a first axis of draws.

    The other arguments and attributes are those of `GaussianMixture`.
    """

    _DOMAIN = COUNT._replace(remedy="Correct it, or drop the row.")

    def __init__(
        self,
        n_components: int = 10,
        *,
        method: str = "variational",
        weight_concentration_prior: float = 0.001,
        shape_prior: float = 1.0,
        rate_prior: Any = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_init: int = 1,
        n_draws: int = 1000,
        n_warmup: int = 200,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.method = n_components, method
        self.weight_concentration_prior = weight_concentration_prior
        self.shape_prior, self.rate_prior = shape_prior, rate_prior
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.n_draws, self.n_warmup, self.random_state = n_draws, n_warmup, random_state

    def _set_prior(self, X: Array) -> None:
        self.shape_prior_, rate = require_above("shape_prior", self.shape_prior), self.rate_prior
        if rate is None:
            rate = self.shape_prior_ * len(X) / np.maximum(X.sum(axis=0), 1)
        self.rate_prior_ = np.full(X.shape[1], shaped("rate_prior", rate, (), X.shape[1:]))
        if self.rate_prior_.min() <= 0:
            raise ModelError(f"rate_prior={rate!r} is not valid. Give numbers above 0.")

    def _family(self) -> Family:
        return Poissons(GammaPoisson(self.shape_prior_, self.rate_prior_))

    def _even(self, x: Array) -> Array:
        # The square root of a Poisson count has about the same variance at any rate.
        return np.sqrt(x)

    def _original(self, name: str, values: Array) -> Array:
        return values.astype(np.int64) if name == "rows" else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
