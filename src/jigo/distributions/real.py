"""Location-scale families on the whole real line."""

import math

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution, Distribution
from jigo.distributions.incomplete_gamma_beta import beta_tails
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import parameter
from jigo.distributions.special import (
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    log1mexp,
    log_rising_ratio,
    log_sigmoids,
    normal_quantile,
    normal_tails,
    swap_unless,
)
from jigo.distributions.traits import ConjugatePrior, Grouping

# Below this log probability, SciPy's inverse functions give way to bisection in log space.
SCIPY_TAIL = -100


def standardise(dist: Distribution, x: Array) -> Array:
    """(x - loc) / scale. A shared scale costs one division in all, rather than one a row."""
    loc, scale = dist.loc, dist.scale  # type: ignore[attr-defined]
    return (x if ops.never(ops.traced(loc) or loc != 0) else x - loc) * (1 / scale)


def student_log_peak(df: Array) -> Array:
    """The log density of a standard Student t at 0."""
    return log_rising_ratio(0.5 * df, 0.5) - LOG_SQRT_2PI


def student_tails(df: Array, size: Array) -> tuple[Array, Array]:
    """log P(|T| ≤ size) and log P(|T| > size) for a standard Student t, with size > 0."""
    return beta_tails(0.5, 0.5 * df, *log_sigmoids(2 * ops.log(size) - ops.log(df)))


class _LocationScale(BuiltinDistribution):
    """loc + scale z, for a standard variable z."""

    loc = parameter(supports.real, default=0.0)
    scale = parameter(supports.positive, default=1.0)
    support = supports.real
    is_location_scale = shares_compiled_code = True


class Normal(_LocationScale):
    """The normal distribution with mean ``loc`` and standard deviation ``scale``."""

    is_gaussian = True
    conjugate_priors = {
        "loc": ConjugatePrior("Normal"),
        "scale": ConjugatePrior("Gamma", power=-0.5),
    }
    conjugate_family = "Normal"

    def log_density(self, x: Array) -> Array:
        return -0.5 * ops.square(standardise(self, x)) - (ops.log(self.scale) + LOG_SQRT_2PI)

    @staticmethod
    def sufficient_statistics(y: np.ndarray, groups: Grouping) -> tuple[np.ndarray, ...]:
        means = groups.sum(y) / groups.sizes
        return groups.sizes, means, groups.sum((y - means[groups.labels]) ** 2)

    def group_log_density(self, size: Array, mean: Array, scatter: Array) -> Array:
        return size * self.log_density(mean) - 0.5 * scatter / self.scale**2

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return normal_tails(standardise(self, x))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.loc + self.scale * normal_quantile(log_cdf, log_sf)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.loc + self.scale * rng.standard_normal(shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, self.scale**2


class StudentT(BuiltinDistribution):
    """Student's t with ``df`` degrees of freedom: density ∝ (1 + z² / df)^(-(df + 1) / 2)."""

    df = parameter(supports.positive)
    loc = parameter(supports.real, default=0.0)
    scale = parameter(supports.positive, default=1.0)
    support = supports.real
    is_location_scale = shares_compiled_code = True

    def log_density(self, x: Array) -> Array:
        spread = ops.log1p(ops.square(standardise(self, x)) * (1 / self.df))
        return (student_log_peak(self.df) - ops.log(self.scale)) - 0.5 * (self.df + 1) * spread

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        z = standardise(self, x)
        # The beta form has log |z| in it, so the tangent line covers the centre.
        central = ops.abs(z) < 1e-8 * ops.minimum(ops.sqrt(self.df), 1.0)
        small = student_tails(self.df, ops.where(central, 1.0, ops.abs(z)))[1] - LOG_2
        if not ops.never(central):
            drop = ops.where(central, ops.abs(z), 0.0) * ops.exp(student_log_peak(self.df))
            small = ops.where(central, ops.log(0.5 - drop), small)
        return swap_unless(z >= 0, ops.log1p(-ops.exp(small)), small)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        smaller = ops.minimum(log_cdf, log_sf)
        if not ops.never(ops.traced(self.df) or smaller < SCIPY_TAIL * ops.minimum(self.df, 1.0)):
            return super().invert_tails(log_cdf, log_sf)
        z = ops.scipy_special().stdtrit(self.df, np.exp(smaller))
        return self.loc + self.scale * ops.where(log_cdf < log_sf, z, -z)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.loc + self.scale * rng.standard_t(self.df, shape)

    def moments(self) -> tuple[Array, Array]:
        df = self.df
        variance = ops.where(df > 2, self.scale**2 * df / ops.where(df > 2, df - 2, 1.0), np.inf)
        return ops.where(df > 1, self.loc, np.nan), ops.where(df > 1, variance, np.nan)


class Cauchy(_LocationScale):
    """The Cauchy distribution: density ∝ 1 / (1 + z²)."""

    def log_density(self, x: Array) -> Array:
        return -(ops.log(self.scale) + LOG_PI) - ops.log1p(ops.square(standardise(self, x)))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        z = standardise(self, x)
        tail = ops.arctan2(1.0, ops.abs(z)) / math.pi
        return swap_unless(z >= 0, ops.log1p(-tail), ops.log(tail))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        left = log_cdf < log_sf
        size = 1 / ops.tan(math.pi * ops.exp(ops.where(left, log_cdf, log_sf)))
        return self.loc + self.scale * ops.where(left, -size, size)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.loc + self.scale * rng.standard_cauchy(shape)

    def moments(self) -> tuple[float, float]:
        return np.nan, np.nan


class Laplace(_LocationScale):
    """The double exponential distribution: density ∝ exp(-|z|)."""

    conjugate_priors = {"scale": ConjugatePrior("Gamma", power=-1)}

    def log_density(self, x: Array) -> Array:
        return -(ops.log(self.scale) + LOG_2) - ops.abs(standardise(self, x))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        z = standardise(self, x)
        return swap_unless(z >= 0, ops.log1p(-0.5 * ops.exp(-ops.abs(z))), -ops.abs(z) - LOG_2)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.loc + self.scale * ops.where(log_cdf < log_sf, log_cdf + LOG_2, -log_sf - LOG_2)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.laplace(self.loc, self.scale, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, 2 * self.scale**2


class Logistic(_LocationScale):
    """The logistic distribution, whose CDF is 1 / (1 + exp(-z))."""

    def log_density(self, x: Array) -> Array:
        falling = -ops.abs(standardise(self, x))
        return falling - 2 * ops.log1p(ops.exp(falling)) - ops.log(self.scale)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return log_sigmoids(standardise(self, x))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.loc + self.scale * (log_cdf - log_sf)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.logistic(self.loc, self.scale, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, (math.pi * self.scale) ** 2 / 3


def hazard_tails(log_hazard: Array) -> tuple[Array, Array]:
    """log(1 - exp(-H)) and -H, from log H, so that a tiny H does not underflow."""
    hazard = ops.exp(log_hazard)
    tiny = log_hazard < -40
    return ops.where(tiny, log_hazard, log1mexp(ops.where(tiny, -1.0, -hazard))), -hazard


def log_hazard(log_cdf: Array, log_sf: Array) -> Array:
    """The inverse of ``hazard_tails``."""
    tiny = log_cdf < -40
    return ops.where(tiny, log_cdf, ops.log(ops.where(tiny, 1.0, -log_sf)))


class Gumbel(_LocationScale):
    """The distribution of maxima, whose CDF is exp(-exp(-z))."""

    def log_density(self, x: Array) -> Array:
        falling = -standardise(self, x)
        return falling - ops.exp(falling) - ops.log(self.scale)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return hazard_tails(-standardise(self, x))[::-1]

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.loc - self.scale * log_hazard(log_sf, log_cdf)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.gumbel(self.loc, self.scale, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc + np.euler_gamma * self.scale, (math.pi * self.scale) ** 2 / 6
