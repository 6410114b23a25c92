"""The Lomax distribution: the posterior predictive of the gamma-exponential model."""

from jigo._typing import Array
from jigo.distributions import Distribution, Pareto, ops, parameter, supports
from jigo.distributions.special import log1mexp


class Lomax(Distribution):
    """A Pareto distribution moved to start at zero: P(X > x) = (1 + x / scale)^-alpha."""

    scale = parameter(supports.positive)
    alpha = parameter(supports.positive)
    support = supports.nonnegative
    is_builtin = runs_in_numpy = True

    def log_density(self, x: Array) -> Array:
        return ops.log(self.alpha / self.scale) - (self.alpha + 1) * ops.log1p(x / self.scale)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        log_sf = -self.alpha * ops.log1p(x / self.scale)
        return log1mexp(log_sf), log_sf

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.scale * ops.expm1(-log_sf / self.alpha)

    def moments(self) -> tuple[Array, Array]:
        mean, variance = Pareto(self.scale, self.alpha).moments()
        return mean / self.alpha, variance
