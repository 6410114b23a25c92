"""Joint posteriors of a location and a spread, factored as p(spread) p(location | spread).

A model declares the spread and then the location given it:

    tau = jg.param("tau", state.posterior.precision)
    mu = jg.param("mu", state.posterior.mean_given(tau))
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jigo._typing import Array
from jigo.data import as_floats
from jigo.distributions import Distribution, ops, supports
from jigo.runtime import generator

Conditional = Callable[[Any], Distribution]
_LEAST = 1e-300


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
    log_spread, at = spread.log_prob(at), as_floats(at, "The spread")
    support = spread.support if spread.event_shape else supports.positive
    inside = support.contains(at)
    mask = ops.reshape(inside, np.shape(inside) + (1,) * support.event_ndim)
    conditional = given(ops.where(mask, at, support.interior(spread.event_shape)))
    joint = log_spread + conditional.log_prob(location)
    return ops.where(inside | (joint != joint), joint, -np.inf)[()]


def _sample(
    spread: Distribution, given: Conditional, shape: Any, seed: int | None
) -> tuple[Array, Array]:
    first, second = generator(seed).integers(2**31, size=2).tolist()
    with np.errstate(all="ignore"):
        draws = spread.sample(shape, seed=first)
    # A vague prior's draws round to 0, to infinity or to a singular matrix.
    if spread.event_shape:
        size = spread.event_shape[0]
        draws = draws + np.eye(size) * (1e-15 * size * draws + _LEAST)
    else:
        draws = np.clip(draws, _LEAST, 1 / _LEAST)
    return given(draws).sample(seed=second), draws
