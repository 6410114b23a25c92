"""Families on an interval or a circle, and the flat prior."""

import math
from typing import Any

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution
from jigo.distributions.incomplete_gamma_beta import beta_tails
from jigo.distributions.inversion import unit_quadrature
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import parameter
from jigo.distributions.real import SCIPY_TAIL
from jigo.distributions.special import (
    complete_tails,
    log_beta,
    log_scaled_bessel,
    log_sigmoids,
    logsumexp,
    safe_log,
    xlog1my,
    xlogy,
)
from jigo.errors import ModelError


class UpperBound(supports.Support):
    """The constraint on an optional upper bound: above the lower one, or equal when discrete."""

    def __init__(self, low: Array, discrete: bool = False) -> None:
        self.low, self.discrete = low, discrete

    @property
    def description(self) -> str:
        return "at least low" if self.discrete else "above low"

    def contains(self, x: Array) -> Array:
        low = -np.inf if self.low is None else self.low
        return x >= low if self.discrete else x > low


def _equals(bound: object, number: float) -> bool:
    return isinstance(bound, np.ndarray) and bool((bound == number).all())


class Uniform(BuiltinDistribution):
    """The uniform distribution on [low, high]."""

    low = parameter(supports.real, default=0.0)
    high = parameter(lambda self: supports.Interval(self.low, open_low=True), default=1.0)
    shares_compiled_code = True

    @property
    def support(self) -> supports.Interval:
        return supports.Interval(self.low, self.high)

    @property
    def conjugate_family(self) -> str | None:
        return "Beta" if _equals(self.low, 0) and _equals(self.high, 1) else None

    def log_density(self, x: Array) -> Array:
        return np.zeros(np.shape(x)) - ops.log(self.high - self.low)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        width = self.high - self.low
        return complete_tails(ops.log((x - self.low) / width), ops.log((self.high - x) / width))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        width = self.high - self.low
        lower, upper = self.low + width * ops.exp(log_cdf), self.high - width * ops.exp(log_sf)
        return ops.where(log_cdf < log_sf, lower, upper)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.uniform(self.low, self.high, shape)

    def moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self.high - self.low) ** 2 / 12


class Flat(BuiltinDistribution):
    """The improper prior whose log density is 0 everywhere between its optional bounds."""

    low = parameter(supports.extended_real, default=None)
    high = parameter(lambda self: UpperBound(self.low), default=None)
    proper = False
    shares_compiled_code = True

    @property
    def support(self) -> supports.Interval:
        return supports.Interval(self.low, self.high)

    @property
    def conjugate_family(self) -> str | None:
        bounds = (self.low, -np.inf), (self.high, np.inf)
        return "Normal" if all(x is None or _equals(x, end) for x, end in bounds) else None

    def log_density(self, x: Array) -> Array:
        return np.zeros(np.broadcast_shapes(np.shape(x), self.batch_shape))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        raise self._lacks("random draws", "")

    def _lacks(self, what: str, method: str) -> ModelError:
        return ModelError(
            f"Flat is improper, so it has no {what}. "
            "Use a proper distribution, such as a wide jg.Normal or jg.Uniform."
        )


class Beta(BuiltinDistribution):
    """The beta distribution: density ∝ x^(a - 1) (1 - x)^(b - 1)."""

    a = parameter(supports.positive, synonym="concentration1")
    b = parameter(supports.positive, synonym="concentration0")
    support = supports.unit_interval
    shares_compiled_code = True
    conjugate_family = "Beta"

    def log_density(self, x: Array) -> Array:
        return xlogy(self.a - 1, x) + xlog1my(self.b - 1, x) - log_beta(self.a, self.b)

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        log_x, log_y = log_sigmoids(u)
        log_density = self.a * log_x + self.b * log_y - log_beta(self.a, self.b)
        return self.support.constrain(u)[0], ops.sum(log_density)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return beta_tails(self.a, self.b, ops.log(x), ops.log1p(-x))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        a, b = self.a, self.b
        if not ops.never(ops.traced(a, b) or ops.minimum(log_cdf, log_sf) < SCIPY_TAIL):
            return super().invert_tails(log_cdf, log_sf)
        scipy = ops.scipy_special()
        lower = scipy.betaincinv, a, b, np.exp(log_cdf)
        return ops.either(log_cdf < log_sf, lower, (scipy.betainccinv, a, b, np.exp(log_sf)))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.beta(self.a, self.b, shape)

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))


def _wrap(angle: Array) -> Array:
    return angle - 2 * math.pi * ops.floor(angle / (2 * math.pi) + 0.5)


class VonMises(BuiltinDistribution):
    """Angles in radians: density ∝ exp(concentration cos(x - loc)).

    Draws, the CDF and quantiles refer to [-π, π]. The mean and variance are the circular ones.
    """

    loc = parameter(supports.real)
    concentration = parameter(supports.nonnegative)
    support = supports.circular
    shares_compiled_code = True

    def log_density(self, x: Array) -> Array:
        # 1 - cos d = 2 sin²(d / 2) keeps its digits when the concentration is large.
        distance = ops.square(ops.sin(0.5 * (x - self.loc)))
        log_total = log_scaled_bessel(0, self.concentration) + math.log(2 * math.pi)
        return -2 * self.concentration * distance - log_total

    def _log_mass(self, start: Any, end: Any) -> Array:
        """Integrate between the turning points, so that each piece has its peak at an end."""
        mode, trough = _wrap(self.loc), _wrap(self.loc + math.pi)
        turns = [ops.minimum(mode, trough), ops.maximum(mode, trough)]
        inside = [ops.where(t < start, start, ops.where(t > end, end, t)) for t in turns]
        start, end, *inside, _ = ops.broadcast_arrays(start, end, *inside, self.concentration)
        edges = ops.stack([start, *inside, end])
        log_p, _, weights = unit_quadrature(edges.ndim)
        widths = edges[1:] - edges[:-1]
        log_heights = self.log_density(edges[:-1] + widths * np.exp(log_p))
        return logsumexp(logsumexp(log_heights + np.log(weights), 0) + safe_log(widths), 0)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return complete_tails(self._log_mass(-math.pi, x), self._log_mass(x, math.pi))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.asarray(_wrap(rng.vonmises(self.loc, self.concentration, shape)))

    def moments(self) -> tuple[Array, Array]:
        log_length = log_scaled_bessel(1, self.concentration) - log_scaled_bessel(
            0, self.concentration
        )
        return _wrap(self.loc), -ops.expm1(log_length)
