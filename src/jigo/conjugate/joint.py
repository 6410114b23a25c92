"""Posteriors over a location and a spread, in pieces that a model can use.

The two are dependent, so a model declares the spread and then the location given it:

    tau = jg.param("tau", state.posterior.precision)
    mu = jg.param("mu", state.posterior.mean_given(tau))
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..distributions import Distribution
from .statistics import Array

Conditional = Callable[[Any], Distribution]


@dataclass(frozen=True)
class MeanAndPrecision:
    """The marginal distributions of a mean and a precision, and the first given the second."""

    mean: Distribution
    precision: Distribution
    mean_given: Conditional = field(repr=False)

    def log_prob(self, mean: Any, precision: Any) -> Array:
        return _log_prob(self.precision, self.mean_given, mean, precision)

    def sample(self, shape: Any = (), seed: int | None = None) -> dict[str, Array]:
        mean, precision = _sample(self.precision, self.mean_given, shape, seed)
        return {"mean": mean, "precision": precision}


@dataclass(frozen=True)
class CoefficientsAndVariance:
    """The marginals of coefficients and a noise variance, and the first given the second."""

    coefficients: Distribution
    variance: Distribution
    coefficients_given: Conditional = field(repr=False)

    def log_prob(self, coefficients: Any, variance: Any) -> Array:
        return _log_prob(self.variance, self.coefficients_given, coefficients, variance)

    def sample(self, shape: Any = (), seed: int | None = None) -> dict[str, Array]:
        coefficients, variance = _sample(self.variance, self.coefficients_given, shape, seed)
        return {"coefficients": coefficients, "variance": variance}


def _log_prob(spread: Distribution, given: Conditional, location: Any, at: Any) -> Array:
    return spread.log_prob(at) + given(at).log_prob(location)


def _sample(
    spread: Distribution, given: Conditional, shape: Any, seed: int | None
) -> tuple[Array, Array]:
    first, second = np.random.default_rng(seed).integers(2**31, size=2).tolist()
    draws = spread.sample(shape, seed=first)
    return given(draws).sample(seed=second), draws
