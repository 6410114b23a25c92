"""Families on the whole numbers."""

from typing import Any

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution
from jigo.distributions.count_draws import as_counts, draw_binomial, draw_poisson
from jigo.distributions.incomplete_gamma_beta import beta_tails, gamma_tails
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import parameter
from jigo.distributions.special import (
    complete_tails,
    log1mexp,
    log_choose,
    log_rising,
    log_rising_ratio,
    log_sigmoids,
    safe_log,
    softplus,
    summed_tails,
    times,
    xlog1my,
    xlogy,
)
from jigo.distributions.traits import ConjugatePrior, Grouping, LinkFunction

_log_rates = supports.ExtendedReal(allow_positive_infinity=False)


def _log_probabilities(dist: Any) -> tuple[Array, Array]:
    """The log probabilities of success and failure, from ``probs`` or ``logits``."""
    if dist.probs is None:
        return log_sigmoids(dist.logits)
    return safe_log(dist.probs), xlog1my(1.0, dist.probs)


def probabilities(dist: Any) -> tuple[Array, Array]:
    """The probabilities of success and failure."""
    if dist.probs is None:
        log_success, log_failure = log_sigmoids(dist.logits)
        return ops.exp(log_success), ops.exp(log_failure)
    return dist.probs, 1 - dist.probs


def _log_sequence(dist: Any, successes: Array | float, failures: Array) -> Array:
    """The log probability of one sequence of trials."""
    if dist.probs is not None:
        return xlogy(successes, dist.probs) + xlog1my(failures, dist.probs)
    logits = dist.logits
    unlikely = ops.where(logits >= 0, failures, successes)
    falling = -ops.abs(logits)
    return times(unlikely, falling) - (successes + failures) * ops.log1p(ops.exp(falling))


def _log_binomial(dist: Any, successes: Array, trials: Array) -> Array:
    return _log_sequence(dist, successes, trials - successes) + log_choose(trials, successes)


class Bernoulli(BuiltinDistribution):
    """1 with probability ``probs``, and 0 otherwise. ``logits`` is log(probs / (1 - probs))."""

    probs = parameter(supports.unit_interval, default=None)
    logits = parameter(supports.extended_real, default=None, kw_only=True)
    one_of = ("probs", "logits")
    support = supports.binary
    shares_compiled_code = True
    link = LinkFunction("logit", "probs", "logits")
    conjugate_priors = {"probs": ConjugatePrior("Beta")}

    def log_density(self, x: Array) -> Array:
        if self.probs is None:
            return -softplus((1 - 2 * x) * self.logits)
        if self.probs.size < np.size(x):
            return ops.where(x == 1, *_log_probabilities(self))
        return safe_log(ops.where(x == 1, self.probs, 1 - self.probs))

    @staticmethod
    def sufficient_statistics(y: np.ndarray, groups: Grouping) -> tuple[np.ndarray, ...]:
        return groups.sum(y), groups.sizes

    group_log_density = _log_binomial

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        log_success, log_failure = _log_probabilities(self)
        return log_failure + np.zeros(np.shape(x)), log_success + np.zeros(np.shape(x))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.asarray(rng.random(shape) < probabilities(self)[0], np.int64)

    def moments(self) -> tuple[Array, Array]:
        success, failure = probabilities(self)
        return success, success * failure


class Binomial(BuiltinDistribution):
    """The number of successes in ``total_count`` independent trials."""

    total_count = parameter(supports.count)
    probs = parameter(supports.unit_interval, default=None)
    logits = parameter(supports.extended_real, default=None, kw_only=True)
    one_of = ("probs", "logits")
    shares_compiled_code = True
    link = LinkFunction("logit", "probs", "logits")
    conjugate_priors = {"probs": ConjugatePrior("Beta")}
    summed_parameters = ("total_count",)

    @property
    def support(self) -> supports.Integers:
        return supports.Integers(0, self.total_count)

    def log_density(self, x: Array) -> Array:
        return _log_binomial(self, x, self.total_count)

    @staticmethod
    def sufficient_statistics(
        y: np.ndarray, groups: Grouping, *summed: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        return groups.sum(y), groups.sum(*summed)

    group_log_density = _log_binomial

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        failures = ops.maximum(self.total_count - x, 1.0)
        return beta_tails(x + 1, failures, *_log_probabilities(self))[::-1]

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return draw_binomial(rng, self.total_count, probabilities(self)[0], shape)

    def moments(self) -> tuple[Array, Array]:
        success, failure = probabilities(self)
        return self.total_count * success, self.total_count * success * failure


class BetaBinomial(BuiltinDistribution):
    """A binomial count whose probability of success is drawn from Beta(a, b)."""

    a = parameter(supports.positive, synonym="concentration1")
    b = parameter(supports.positive, synonym="concentration0")
    total_count = parameter(supports.count)
    shares_compiled_code = True

    @property
    def support(self) -> supports.Integers:
        return supports.Integers(0, self.total_count)

    def log_density(self, x: Array) -> Array:
        n = self.total_count
        return (
            log_multichoose(self.a, x)
            + log_multichoose(self.b, n - x)
            - log_multichoose(self.a + self.b, n)
        )

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        """Sum the probabilities, in time and memory proportional to ``total_count``."""
        if ops.traced(self.total_count):
            raise self._lacks("distribution function for a traced total_count", "log_tails(x)")
        values = np.arange(self.total_count.max() + 1).reshape((-1,) + (1,) * len(self.batch_shape))
        return summed_tails(ops.moveaxis(self.safe_log_density(values), 0, -1), x)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return draw_binomial(rng, self.total_count, rng.beta(self.a, self.b, shape), shape)

    def moments(self) -> tuple[Array, Array]:
        n, total = self.total_count, self.a + self.b
        return n * self.a / total, n * self.a * self.b * (total + n) / (total**2 * (total + 1))


def log_multichoose(a: Array, n: Array) -> Array:
    """log(Γ(a + n) / (Γ(a) n!)), accurate when either argument dwarfs the other."""
    many = n + 1 > a
    small, large = ops.where(many, a, n + 1), ops.where(many, n + 1, a)
    log_front = ops.where(many, ops.lgamma(a), ops.lgamma(n + 1))
    return log_rising(large, small) - log_front - ops.log(a + n)


class Poisson(BuiltinDistribution):
    """Counts with mean ``rate``. In a regression, ``log_rate=`` saves a logarithm a row."""

    rate = parameter(supports.nonnegative, default=None)
    log_rate = parameter(_log_rates, default=None, kw_only=True)
    one_of = ("rate", "log_rate")
    support = supports.count
    shares_compiled_code = True
    link = LinkFunction("log", "rate", "log_rate")
    conjugate_priors = {"rate": ConjugatePrior("Gamma")}

    def _rate(self) -> Array:
        return ops.exp(self.log_rate) if self.rate is None else self.rate

    def log_density(self, x: Array) -> Array:
        events = times(x, self.log_rate) if self.rate is None else xlogy(x, self.rate)
        return events - self._rate() - ops.lgamma(x + 1)

    @staticmethod
    def sufficient_statistics(y: np.ndarray, groups: Grouping) -> tuple[np.ndarray, ...]:
        return groups.sizes, groups.sum(y)

    def group_log_density(self, size: Array, total: Array) -> Array:
        if self.rate is None:
            return self.replace(log_rate=self.log_rate + ops.log(size)).log_density(total)
        return self.replace(rate=self.rate * size).log_density(total)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return gamma_tails(x + 1, self._rate())[::-1]

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return draw_poisson(rng, self._rate(), shape)

    def moments(self) -> tuple[Array, Array]:
        return self._rate(), self._rate()


class NegativeBinomial(BuiltinDistribution):
    """Counts with variance mean + mean² / concentration. ``log_mean=`` suits a regression."""

    _mean = parameter(supports.nonnegative, default=None)
    concentration = parameter(supports.positive)
    log_mean = parameter(_log_rates, default=None)
    one_of = ("_mean", "log_mean")
    support = supports.count
    shares_compiled_code = True
    link = LinkFunction("log", "_mean", "log_mean")

    def __init__(
        self, mean: Any = None, concentration: Any = None, *, log_mean: Any = None
    ) -> None:
        self.initialise(_mean=mean, concentration=concentration, log_mean=log_mean)

    def _rate(self) -> Array:
        return ops.exp(self.log_mean) if self._mean is None else self._mean

    def log_density(self, x: Array) -> Array:
        r = self.concentration
        if self._mean is None:
            events, spread = times(x, self.log_mean), softplus(self.log_mean - ops.log(r))
        else:
            events, spread = xlogy(x, self._mean), ops.log1p(self._mean * (1 / r))
        return events - (x + r) * spread + (log_rising_ratio(r, x) - ops.lgamma(x + 1))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        log_mean = self.log_mean if self._mean is None else safe_log(self._mean)
        log_odds = ops.log(self.concentration) - log_mean
        return beta_tails(self.concentration, x + 1, *log_sigmoids(log_odds))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        factor = rng.standard_gamma(self.concentration, shape) / self.concentration
        return draw_poisson(rng, np.where(factor > 0, factor * self._rate(), 0.0), shape)

    def moments(self) -> tuple[Array, Array]:
        mean = self._rate()
        return mean, mean + mean**2 / self.concentration


class Geometric(BuiltinDistribution):
    """The number of failures before the first success: 0, 1, 2 and so on."""

    probs = parameter(supports.Interval(0, 1, open_low=True), default=None)
    logits = parameter(supports.real, default=None, kw_only=True)
    one_of = ("probs", "logits")
    support = supports.count
    shares_compiled_code = True
    link = LinkFunction("logit", "probs", "logits")
    conjugate_priors = {"probs": ConjugatePrior("Beta")}

    def log_density(self, x: Array) -> Array:
        return _log_sequence(self, 1.0, x)

    @staticmethod
    def sufficient_statistics(y: np.ndarray, groups: Grouping) -> tuple[np.ndarray, ...]:
        return groups.sizes, groups.sizes + groups.sum(y)

    group_log_density = _log_binomial

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        log_sf = (x + 1) * _log_probabilities(self)[1]
        return log1mexp(log_sf), log_sf

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        with np.errstate(divide="ignore", over="ignore"):
            return as_counts(
                np.floor(rng.standard_exponential(shape) / ops.abs(_log_probabilities(self)[1]))
            )

    def moments(self) -> tuple[Array, Array]:
        success, failure = probabilities(self)
        return failure / success, failure / success**2


class DiscreteUniform(BuiltinDistribution):
    """Each whole number from ``low`` to ``high``, both included, with equal probability."""

    low = parameter(supports.integer)
    high = parameter(lambda self: supports.Integers(self.low))
    shares_compiled_code = True

    @property
    def support(self) -> supports.Integers:
        return supports.Integers(self.low, self.high)

    def log_density(self, x: Array) -> Array:
        return np.zeros(np.shape(x)) - ops.log(self.high - self.low + 1)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        size = self.high - self.low + 1
        return complete_tails(ops.log((x - self.low + 1) / size), safe_log((self.high - x) / size))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        low, high = as_counts(self.low), as_counts(self.high)
        if float in (low.dtype, high.dtype):
            return as_counts(np.rint(rng.uniform(low, high, shape)))
        return rng.integers(low, high, shape, endpoint=True)

    def moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, ((self.high - self.low + 1) ** 2 - 1) / 12
