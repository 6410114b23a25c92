"""Families on a half line."""

import math
from typing import Any

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution, Distribution
from jigo.distributions.incomplete_gamma_beta import gamma_tails
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import parameter
from jigo.distributions.real import (
    SCIPY_TAIL,
    Cauchy,
    Normal,
    StudentT,
    hazard_tails,
    log_hazard,
    student_log_peak,
    student_tails,
)
from jigo.distributions.special import (
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    log1mexp,
    normal_tails,
    polynomial,
    swap_unless,
    xlogy,
)
from jigo.distributions.traits import ConjugatePrior, Grouping


def _folded_quantile(whole: Distribution, log_cdf: Array, log_sf: Array, half: Any) -> Array:
    """A quantile of |X| from those of a symmetric X. Near 0, where ½ + p rounds, it is linear."""
    upper = log_sf - LOG_2
    x = whole.invert_tails(log1mexp(upper), upper)
    return ops.where(log_cdf < -14, ops.exp(log_cdf - half.log_density(0.0)), x)


class HalfNormal(BuiltinDistribution):
    """|X| for X ~ Normal(0, scale)."""

    scale = parameter(supports.positive, default=1.0)
    support = supports.nonnegative
    shares_compiled_code = True
    conjugate_priors = {"scale": ConjugatePrior("Gamma", power=-0.5)}

    def log_density(self, x: Array) -> Array:
        log_peak = (LOG_2 - LOG_SQRT_2PI) - ops.log(self.scale)
        return log_peak - 0.5 * ops.square(x * (1 / self.scale))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        z = x / self.scale
        near = z < 0.01
        small = ops.where(near, z, 0.01)
        series = small * polynomial((1, -1 / 6, 1 / 40, -1 / 336), small * small)
        cdf = math.sqrt(2 / math.pi) * series
        log_sf = ops.where(near, ops.log1p(-cdf), normal_tails(z)[1] + LOG_2)
        return ops.where(near, ops.log(cdf), log1mexp(log_sf)), log_sf

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return _folded_quantile(Normal(0, self.scale), log_cdf, log_sf, self)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.scale * np.abs(rng.standard_normal(shape))

    def moments(self) -> tuple[Array, Array]:
        return self.scale * math.sqrt(2 / math.pi), self.scale**2 * (1 - 2 / math.pi)


class HalfCauchy(BuiltinDistribution):
    """|X| for X ~ Cauchy(0, scale)."""

    scale = parameter(supports.positive, default=1.0)
    support = supports.nonnegative
    shares_compiled_code = True

    def log_density(self, x: Array) -> Array:
        log_peak = (LOG_2 - LOG_PI) - ops.log(self.scale)
        return log_peak - ops.log1p(ops.square(x * (1 / self.scale)))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        left = x < self.scale
        tail = ops.arctan2(*swap_unless(left, x, self.scale))
        small, large = ops.log(tail * (2 / math.pi)), ops.log1p(tail * (-2 / math.pi))
        return swap_unless(left, small, large)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return _folded_quantile(Cauchy(0, self.scale), log_cdf, log_sf, self)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.scale * np.abs(rng.standard_cauchy(shape))

    def moments(self) -> tuple[float, float]:
        return np.inf, np.inf


class HalfStudentT(BuiltinDistribution):
    """|X| for X ~ StudentT(df, 0, scale)."""

    df = parameter(supports.positive)
    scale = parameter(supports.positive, default=1.0)
    support = supports.nonnegative
    shares_compiled_code = True

    def log_density(self, x: Array) -> Array:
        return StudentT(self.df, 0, self.scale).log_density(x) + LOG_2

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return student_tails(self.df, x / self.scale)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return _folded_quantile(StudentT(self.df, 0, self.scale), log_cdf, log_sf, self)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.scale * np.abs(rng.standard_t(self.df, shape))

    def moments(self) -> tuple[Array, Array]:
        df = self.df
        mean = 2 * self.scale * ops.exp(student_log_peak(df)) * _ratio_or_inf(df, df - 1)
        return mean, ops.where(df > 2, self.scale**2 * _ratio_or_inf(df, df - 2) - mean**2, np.inf)


def _ratio_or_inf(numerator: Array, denominator: Array) -> Array:
    """A moment that diverges once its denominator reaches 0."""
    return ops.where(
        denominator > 0, numerator / ops.where(denominator > 0, denominator, 1), np.inf
    )


class LogNormal(BuiltinDistribution):
    """exp(X) for X ~ Normal(loc, scale)."""

    loc = parameter(supports.real, default=0.0)
    scale = parameter(supports.positive, default=1.0)
    support = supports.positive
    shares_compiled_code = True
    conjugate_priors = {
        "loc": ConjugatePrior("Normal"),
        "scale": ConjugatePrior("Gamma", power=-0.5),
    }

    def log_density(self, x: Array) -> Array:
        log_x = ops.log(x)
        return Normal(self.loc, self.scale).log_density(log_x) - log_x

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        return ops.exp(u), ops.sum(Normal(self.loc, self.scale).log_density(u))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return Normal(self.loc, self.scale).log_tails(ops.log(x))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return ops.exp(Normal(self.loc, self.scale).invert_tails(log_cdf, log_sf))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.lognormal(self.loc, self.scale, shape)

    def moments(self) -> tuple[Array, Array]:
        mean = ops.exp(self.loc + self.scale**2 / 2)
        return mean, mean**2 * ops.expm1(self.scale**2)


class Exponential(BuiltinDistribution):
    """The exponential distribution with mean 1 / rate."""

    rate = parameter(supports.positive, default=1.0)
    support = supports.nonnegative
    shares_compiled_code = True
    conjugate_priors = {"rate": ConjugatePrior("Gamma")}
    conjugate_family = "Gamma"

    def log_density(self, x: Array) -> Array:
        return ops.log(self.rate) - self.rate * x

    @staticmethod
    def sufficient_statistics(y: np.ndarray, groups: Grouping) -> tuple[np.ndarray, ...]:
        return groups.sizes, groups.sum(y) / groups.sizes

    def group_log_density(self, size: Array, mean: Array) -> Array:
        return size * self.log_density(mean)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        log_sf = -self.rate * x
        return log1mexp(log_sf), log_sf

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return -log_sf / self.rate

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.standard_exponential(shape) / self.rate

    def moments(self) -> tuple[Array, Array]:
        return 1 / self.rate, 1 / self.rate**2


def _gamma_constant(concentration: Array, rate: Array) -> Array:
    return concentration * ops.log(rate) - ops.lgamma(concentration)


class Gamma(BuiltinDistribution):
    """The gamma distribution: density ∝ x^(concentration - 1) exp(-rate x)."""

    concentration = parameter(supports.positive)
    rate = parameter(supports.positive, default=1.0)
    support = supports.nonnegative
    shares_compiled_code = True
    conjugate_priors = {"rate": ConjugatePrior("Gamma")}
    conjugate_family = "Gamma"

    def log_density(self, x: Array) -> Array:
        a = self.concentration
        return xlogy(a - 1, x) - self.rate * x + _gamma_constant(a, self.rate)

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        a, x = self.concentration, ops.exp(u)
        return x, ops.sum(a * u - self.rate * x + _gamma_constant(a, self.rate))

    @staticmethod
    def sufficient_statistics(y: np.ndarray, groups: Grouping) -> tuple[np.ndarray, ...]:
        means = groups.sum(y) / groups.sizes
        return groups.sizes, means, groups.sum(np.log(y / means[groups.labels]))

    def group_log_density(self, size: Array, mean: Array, log_ratios: Array) -> Array:
        return size * self.log_density(mean) + (self.concentration - 1) * log_ratios

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return gamma_tails(self.concentration, self.rate * x)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        a = self.concentration
        if not ops.never(ops.traced(a) or ops.minimum(log_cdf, log_sf) < SCIPY_TAIL):
            return super().invert_tails(log_cdf, log_sf)
        scipy = ops.scipy_special()
        lower, upper = (
            (scipy.gammaincinv, a, np.exp(log_cdf)),
            (scipy.gammainccinv, a, np.exp(log_sf)),
        )
        return ops.either(log_cdf < log_sf, lower, upper) / self.rate

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.standard_gamma(self.concentration, shape) / self.rate

    def moments(self) -> tuple[Array, Array]:
        return self.concentration / self.rate, self.concentration / self.rate**2


class InverseGamma(BuiltinDistribution):
    """1 / X for X ~ Gamma(concentration, rate)."""

    concentration = parameter(supports.positive)
    rate = parameter(supports.positive, default=1.0)
    support = supports.positive
    shares_compiled_code = True
    conjugate_priors = {"rate": ConjugatePrior("Gamma")}
    conjugate_family = "InverseGamma"

    def log_density(self, x: Array) -> Array:
        a = self.concentration
        return _gamma_constant(a, self.rate) - (a + 1) * ops.log(x) - self.rate * (1 / x)

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        return ops.exp(u), Gamma(self.concentration, self.rate).unconstrained(-u)[1]

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return gamma_tails(self.concentration, self.rate / x)[::-1]

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return ops.divide(1, Gamma(self.concentration, self.rate).invert_tails(log_sf, log_cdf))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return ops.divide(self.rate, rng.standard_gamma(self.concentration, shape))

    def moments(self) -> tuple[Array, Array]:
        mean = _ratio_or_inf(self.rate, self.concentration - 1)
        return mean, _ratio_or_inf(mean**2, self.concentration - 2)


class Weibull(BuiltinDistribution):
    """The Weibull distribution, whose survival function is exp(-(x / scale)^concentration)."""

    scale = parameter(supports.positive)
    concentration = parameter(supports.positive)
    support = supports.nonnegative
    shares_compiled_code = True

    def log_density(self, x: Array) -> Array:
        k, zero = self.concentration, x == 0
        log_scale = k * ops.log(self.scale)
        hazard = ops.exp(k * ops.log(ops.where(zero, 1.0, x)) - log_scale)
        hazard = hazard if ops.never(zero) else ops.where(zero, 0.0, hazard)
        return (ops.log(k) - log_scale) + xlogy(k - 1, x) - hazard

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return hazard_tails(self.concentration * (ops.log(x) - ops.log(self.scale)))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.scale * ops.exp(log_hazard(log_cdf, log_sf) / self.concentration)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.scale * rng.weibull(self.concentration, shape)

    def moments(self) -> tuple[Array, Array]:
        first, second = (ops.lgamma(1 + n / self.concentration) for n in (1, 2))
        mean = self.scale * ops.exp(first)
        return mean, mean**2 * ops.expm1(second - 2 * first)


class Pareto(BuiltinDistribution):
    """The power law above ``scale``, whose survival function is (scale / x)^alpha."""

    scale = parameter(supports.positive)
    alpha = parameter(supports.positive)
    shares_compiled_code = True

    @property
    def support(self) -> supports.Interval:
        return supports.Interval(self.scale)

    def log_density(self, x: Array) -> Array:
        alpha = self.alpha
        return (ops.log(alpha) + alpha * ops.log(self.scale)) - (alpha + 1) * ops.log(x)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        log_sf = -self.alpha * ops.log1p((x - self.scale) / self.scale)
        return log1mexp(log_sf), log_sf

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.scale * ops.exp(-log_sf / self.alpha)

    def moments(self) -> tuple[Array, Array]:
        alpha = self.alpha
        mean = _ratio_or_inf(alpha * self.scale, alpha - 1)
        return mean, _ratio_or_inf(mean**2 / alpha, alpha - 2)
