"""Families over a finite set of categories, which are numbered from 0."""

import math
from typing import Any

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution
from jigo.distributions.batches import draw_categories
from jigo.distributions.count_draws import LARGEST_EXACT, draw_binomial
from jigo.distributions.counts import log_multichoose
from jigo.distributions.multivariate import Dirichlet
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import parameter
from jigo.distributions.special import (
    log_difference,
    log_sigmoids,
    logsumexp,
    normal_tails,
    safe_log,
    summed_tails,
    times,
    xlogy,
)
from jigo.distributions.traits import ConjugatePrior

# Stands in for the infinite outer cutpoints. Its square is finite even in float32.
_FAR = 1e15

_logit_vectors = supports.Vectors(supports.ExtendedReal(allow_positive_infinity=False))


def _shared(table: Array) -> bool:
    return math.prod(table.shape[:-1]) == 1


def _pick(table: Array, x: Array) -> Array:
    """Element x of the last axis: a look-up in a shared table, and a masked sum otherwise."""
    x = ops.asarray(x)
    if _shared(table):
        flat = table.reshape(-1)
        flat = ops.traceable(flat) if ops.traced(x) else flat
        return ops.pad_left(flat[x.astype(int)], table.ndim - 1)
    return ops.sum(ops.where(x[..., None] == np.arange(table.shape[-1]), table, 0.0), axis=-1)


def _log_probs(dist: Any) -> Array:
    if dist.probs is None:
        return dist.logits - logsumexp(dist.logits)[..., None]
    return safe_log(dist.probs)


def _probs(dist: Any) -> Array:
    return ops.exp(_log_probs(dist)) if dist.probs is None else dist.probs


def _category_moments(probs: Array) -> tuple[Array, Array]:
    values = np.arange(probs.shape[-1])
    mean = ops.sum(probs * values, axis=-1)
    return mean, ops.sum(probs * (values - mean[..., None]) ** 2, axis=-1)


class Categorical(BuiltinDistribution):
    """One of K categories. The last axis of ``probs`` or ``logits`` runs over them."""

    probs = parameter(supports.simplex, default=None)
    logits = parameter(_logit_vectors, default=None, kw_only=True)
    one_of = ("probs", "logits")
    conjugate_priors = {"probs": ConjugatePrior("Dirichlet")}

    @property
    def support(self) -> supports.Integers:
        table = self.logits if self.probs is None else self.probs
        return supports.Integers(0, table.shape[-1] - 1)

    def log_density(self, x: Array) -> Array:
        if self.probs is None:
            return _pick(self.logits, x) - logsumexp(self.logits)
        if _shared(self.probs):
            return _pick(safe_log(self.probs), x)
        return safe_log(_pick(self.probs, x))

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return summed_tails(_log_probs(self), x)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return draw_categories(rng, _probs(self), shape)

    def moments(self) -> tuple[Array, Array]:
        return _category_moments(_probs(self))


def _draw_counts(rng: np.random.Generator, total: Array, probs: Array, shape: Shape) -> np.ndarray:
    if np.max(total, initial=0) <= LARGEST_EXACT:
        return rng.multinomial(total.astype(np.int64), probs / probs.sum(-1, keepdims=True), shape)
    counts: list[np.ndarray] = []
    later = np.cumsum(probs[..., ::-1], -1)[..., ::-1]
    for k in range(probs.shape[-1]):
        share = probs[..., k] / np.where(later[..., k] > 0, later[..., k], 1.0)
        counts.append(draw_binomial(rng, total - sum(counts), share, shape))
    return np.stack(counts, -1)


class Multinomial(BuiltinDistribution):
    """The count in each category after ``total_count`` independent categorical draws."""

    total_count = parameter(supports.count)
    probs = parameter(supports.simplex, default=None)
    logits = parameter(_logit_vectors, default=None, kw_only=True)
    one_of = ("probs", "logits")
    conjugate_priors = {"probs": ConjugatePrior("Dirichlet")}

    @property
    def support(self) -> supports.Counts:
        return supports.Counts(self.total_count)

    @property
    def event_shape(self) -> Shape:
        return (self.logits if self.probs is None else self.probs).shape[-1:]

    def log_density(self, x: Array) -> Array:
        orders = ops.lgamma(self.total_count + 1) - ops.sum(ops.lgamma(x + 1), axis=-1)
        terms = times(x, _log_probs(self)) if self.probs is None else xlogy(x, self.probs)
        return ops.sum(terms, axis=-1) + orders

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return _draw_counts(rng, self.total_count, _probs(self), shape)

    def moments(self) -> tuple[Array, Array]:
        probs = _probs(self)
        mean = self.total_count[..., None] * probs
        return mean, mean * (1 - probs)


class DirichletMultinomial(BuiltinDistribution):
    """Multinomial counts whose probabilities are drawn from Dirichlet(concentration)."""

    concentration = parameter(supports.positive_vector)
    total_count = parameter(supports.count)

    @property
    def support(self) -> supports.Counts:
        return supports.Counts(self.total_count)

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def log_density(self, x: Array) -> Array:
        whole = log_multichoose(ops.sum(self.concentration, axis=-1), self.total_count)
        return ops.sum(log_multichoose(self.concentration, x), axis=-1) - whole

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        probs = Dirichlet(self.concentration).draw(rng, shape)
        return _draw_counts(rng, self.total_count, probs, shape)

    def moments(self) -> tuple[Array, Array]:
        n, total = self.total_count[..., None], ops.sum(self.concentration, axis=-1, keepdims=True)
        probs = self.concentration / total
        return n * probs, n * probs * (1 - probs) * (n + total) / (1 + total)


class _Ordinal(BuiltinDistribution):
    """The number of cutpoints that lie below ``predictor`` plus noise."""

    predictor = parameter(supports.real)
    cutpoints = parameter(supports.ordered)

    @property
    def support(self) -> supports.Integers:
        return supports.Integers(0, self.cutpoints.shape[-1])

    def _edges(self) -> tuple[Array, Array]:
        """The lower and the upper cutpoint of each category."""
        far = np.full((*self.cutpoints.shape[:-1], 1), _FAR)
        edges = ops.concatenate([-far, self.cutpoints, far], axis=-1)
        return edges[..., :-1], edges[..., 1:]

    def _count_below(self, latent: np.ndarray) -> np.ndarray:
        return np.asarray(np.sum(self.cutpoints < np.expand_dims(latent, -1), axis=-1))

    def moments(self) -> tuple[Array, Array]:
        values = np.arange(self.cutpoints.shape[-1] + 1.0)
        log_probs = self.log_density(values.reshape((-1,) + (1,) * len(self.batch_shape)))
        return _category_moments(ops.moveaxis(ops.exp(log_probs), 0, -1))


class OrderedLogistic(_Ordinal):
    """Ordinal regression with K - 1 cutpoints c: P(X ≤ k) = sigmoid(c[k] - predictor)."""

    def log_density(self, x: Array) -> Array:
        # σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), which has no difference to cancel.
        lower, upper = self._edges()
        log_gap = _pick(safe_log(-ops.expm1(lower - upper)), x)
        under, over = _pick(lower, x) - self.predictor, self.predictor - _pick(upper, x)
        first, second = ops.exp(-ops.abs(under)), ops.exp(-ops.abs(over))
        outside = ops.where(under >= 0, under, 0.0) + ops.where(over >= 0, over, 0.0)
        return log_gap - outside - ops.log1p(first + second + first * second)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return log_sigmoids(_pick(self.cutpoints, x) - self.predictor)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self._count_below(rng.logistic(self.predictor, 1.0, shape))


class OrderedProbit(_Ordinal):
    """Ordinal regression with K - 1 cutpoints c: P(X ≤ k) = Φ(c[k] - predictor)."""

    def log_density(self, x: Array) -> Array:
        lower, upper = (_pick(edge, x) - self.predictor for edge in self._edges())
        # Reflect into the left tail, where the CDF does not saturate.
        flip = lower + upper > 0
        lower, upper = ops.where(flip, -upper, lower), ops.where(flip, -lower, upper)
        return log_difference(normal_tails(upper)[0], normal_tails(lower)[0])

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        return normal_tails(_pick(self.cutpoints, x) - self.predictor)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self._count_below(rng.normal(self.predictor, 1.0, shape))
