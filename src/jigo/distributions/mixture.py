"""Finite mixtures and zero inflation, with the component label marginalised."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution, Distribution
from jigo.distributions.batches import (
    chosen,
    draw_categories,
    hull,
    hull_of_batch,
    log_density_given_mass,
    masked,
    member,
    member_log_densities,
)
from jigo.distributions.count_draws import put
from jigo.distributions.counts import probabilities
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import nested, parameter
from jigo.distributions.special import LOWEST, complete_tails, safe_log
from jigo.errors import ModelError
from jigo.runtime import float64

# Up to this many components are written out one by one, so that they share one loop over the rows.
_UNROLLED = 4
# A component of weight 0 may outweigh the rest without limit. Capping it keeps 0 × eˣ at 0.
_CAP = 80.0


def _pair(w0: Array, w1: Array, l0: Array, l1: Array) -> tuple[Array, Array, Array, Array]:
    """The leading log density, both densities relative to it, and their weighted sum."""
    first = ((l0 >= l1) & (w0 > 0)) | (w1 <= 0)
    lead = ops.where(first, l0, l1)
    gap = ops.where(first, l1, l0) - ops.maximum(lead, LOWEST)
    other = ops.exp(ops.minimum(gap, _CAP))
    p0, p1 = ops.where(first, 1.0, other), ops.where(first, other, 1.0)
    return lead, p0, p1, w0 * p0 + w1 * p1


def _mix_pair_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (w0, w1, _, _), (d_w0, d_w1, d_l0, d_l1) = primals, tangents
    lead, p0, p1, total = _pair(*primals)
    inverse = 1 / total
    r0, r1 = p0 * inverse, p1 * inverse
    return lead + ops.log(total), r0 * d_w0 + r1 * d_w1 + (w0 * r0) * d_l0 + (w1 * r1) * d_l1


@ops.with_derivative(_mix_pair_jvp)
def _mix_pair(w0: Array, w1: Array, l0: Array, l1: Array) -> Array:
    """log(w0 exp(l0) + w1 exp(l1)), from one exp and one log."""
    lead, _, _, total = _pair(w0, w1, l0, l1)
    return lead + ops.log(total)


def _shift_candidate(weight: Array, log_term: Array) -> Array:
    return ops.where(weight > 0, ops.maximum(ops.constant(log_term), LOWEST), LOWEST)


def _mix(weights: Sequence[Array], log_terms: Sequence[Array]) -> Array:
    """log Σ w exp(l). The weights stay out of the logarithm, so 0 has its true gradient."""
    if len(log_terms) == 2:
        return _mix_pair(*weights, *log_terms)
    pairs = list(zip(weights, log_terms, strict=True))
    shift = functools.reduce(ops.maximum, (_shift_candidate(*pair) for pair in pairs))
    terms = (w * ops.exp(ops.minimum(term - shift, _CAP)) for w, term in pairs)
    return shift + safe_log(ops.add_all(terms))


def _mix_along(weights: Array, log_terms: Array) -> Array:
    """``_mix`` along the last axis."""
    shift = ops.max(_shift_candidate(weights, log_terms), axis=-1)
    terms = weights * ops.exp(ops.minimum(log_terms - shift[..., None], _CAP))
    return shift + safe_log(ops.sum(terms, axis=-1))


class Mixture(BuiltinDistribution):
    """Σ weights[k] p[k](x), for a list of distributions or one whose last batch axis runs over k.

    The components' supports may differ, but they must be all discrete or all continuous. For
    one component to account for a whole row of a table, give ``Independent`` components.
    """

    weights = parameter(supports.simplex)
    components = nested(axes=1)

    def check(self) -> None:
        listed, size = isinstance(self.components, tuple), self.weights.shape[-1]
        count = len(self.components) if listed else self.components.batch_shape[-1]
        if count != size:
            raise ModelError(
                f"Mixture has {size} weights but {count} components. Give one weight to each. The "
                "components run along the last axis of their parameters."
            )
        if listed:
            kinds = [(part.support.discrete, part.event_shape) for part in self.components]
            if len(set(kinds)) > 1:
                raise ModelError(
                    f"The components of a Mixture must be all discrete or all continuous, with one "
                    f"event shape, but they are {list(self.components)}. "
                    "For a point mass at 0, use jg.ZeroInflated."
                )
            if self.event_shape and len({part.has_point_mass for part in self.components}) > 1:
                raise ModelError(
                    f"Only some of the multivariate components {list(self.components)} have point "
                    "masses. Give all of them the same ones, or none."
                )

    def members(self) -> Sequence[Distribution]:
        if isinstance(self.components, tuple):
            return self.components
        return [member(self.components, k) for k in range(self.weights.shape[-1])]

    def _weights(self) -> list[Array]:
        return [self.weights[..., k] for k in range(self.weights.shape[-1])]

    @property
    def event_shape(self) -> Shape:
        return next(self._nested()).event_shape

    @property
    def support(self) -> supports.Support:
        if isinstance(self.components, tuple):
            return hull([part.support for part in self.components])
        return hull_of_batch(self.components)[0]

    def sized(self, shape: Shape) -> Self:
        if isinstance(self.components, tuple):
            return self.replace(components=tuple(part.sized(shape) for part in self.components))
        return self.replace(components=self.components.sized(shape))

    def is_point_mass(self, x: Array) -> Array | np.bool_:
        return functools.reduce(operator.or_, (part.is_point_mass(x) for part in self.members()))

    def log_density(self, x: Array) -> Array:
        if not isinstance(self.components, tuple) and self.weights.shape[-1] > _UNROLLED:
            return _mix_along(self.weights, member_log_densities(self.components, x))
        if self.has_point_mass and not self.event_shape:
            at_mass = self.is_point_mass(x)
            log_terms = [log_density_given_mass(part, x, at_mass) for part in self.members()]
            return _mix(self._weights(), log_terms)
        whole = self.support
        log_terms = [
            part.log_density(x)
            if part.support is whole or part.support is supports.real
            else part.safe_log_density(x)
            for part in self.members()
        ]
        return _mix(self._weights(), log_terms)

    @property
    def log_density_with_gaps(self) -> Callable[[Array, Array], Array]:
        """A mixture allows gaps inside a row if its components do."""
        if not all(hasattr(part, "log_density_with_gaps") for part in self._nested()):
            raise AttributeError("log_density_with_gaps")
        return lambda x, present: _mix(self._weights(), self._with_gaps(x, present))

    def _with_gaps(self, x: Array, present: Array) -> list[Array]:
        parts: Sequence[Any] = self.members()
        return [part.log_density_with_gaps(x, present) for part in parts]

    def draw_gaps(self, rng: np.random.Generator, shape: Shape, value: np.ndarray) -> np.ndarray:
        """The component is drawn given the rest of its row, and the gaps given both."""
        with float64():
            terms = np.broadcast_arrays(*self._with_gaps(value, ~np.isnan(value)))
        logs = safe_log(self.weights) + np.stack(terms, axis=-1)
        index = draw_categories(rng, np.exp(logs - logs.max(-1, keepdims=True)), shape)
        parts: Sequence[Any] = self.members()
        index = index.reshape(shape + (1,) * len(self.event_shape))
        draws = [part.draw_gaps(rng, shape, value) for part in parts]
        return np.select([index == k for k in range(len(parts))], draws)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        tails = zip(*(part.safe_log_tails(x) for part in self.members()), strict=True)
        return complete_tails(*(_mix(self._weights(), tail) for tail in tails))

    safe_log_tails = log_tails

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        index = draw_categories(rng, self.weights, shape)
        if not isinstance(self.components, tuple):
            return chosen(self.components, index).draw(rng, shape)
        x = np.empty(shape + self.event_shape, np.int64 if self.support.discrete else np.float64)
        for k, part in enumerate(self.components):
            mask = np.asarray(index == k)
            if mask.any():
                x = put(x, mask, masked(part, mask).draw(rng, (int(mask.sum()),)))
        return x

    def moments(self) -> tuple[Array, Array]:
        weights = [w.reshape(w.shape + (1,) * len(self.event_shape)) for w in self._weights()]
        return _mixture_moments(weights, [part.moments() for part in self.members()])


def _mixture_moments(
    weights: Sequence[Array], moments: Sequence[tuple[Any, Any]]
) -> tuple[Array, Array]:
    """The law of total variance. A part of weight 0 counts for nothing, even if it is infinite."""
    parts = [
        (w, ops.where(w > 0, mean, 0.0), ops.where(w > 0, variance, 0.0))
        for w, (mean, variance) in zip(weights, moments, strict=True)
    ]
    mean = ops.add_all(w * part_mean for w, part_mean, _ in parts)
    within = sum(w * variance for w, _, variance in parts)
    between = sum(w * (part_mean - mean) ** 2 for w, part_mean, _ in parts)
    return mean, ops.where(within == np.inf, np.inf, within + between)


class ZeroInflated(BuiltinDistribution):
    """0 with probability ``probs``, and otherwise a draw from ``dist``.

    With a continuous ``dist``, or one truncated to exclude 0, this is a hurdle model.
    """

    dist = nested()
    probs = parameter(supports.unit_interval, default=None)
    logits = parameter(supports.extended_real, default=None, kw_only=True)
    one_of = ("probs", "logits")

    def check(self) -> None:
        if not isinstance(self.dist, Distribution) or self.dist.event_shape:
            raise ModelError(
                f"ZeroInflated needs one univariate distribution, but got {self.dist!r}."
            )

    @property
    def has_point_mass(self) -> bool:
        return not self.dist.support.discrete

    @property
    def support(self) -> supports.Support:
        return hull([self.dist.support, supports.Interval(0, 0)])

    def is_point_mass(self, x: Array) -> Array:
        return (x == 0) | self.dist.is_point_mass(x)

    def log_density(self, x: Array) -> Array:
        zero = x == 0
        if self.has_point_mass:
            inner = log_density_given_mass(self.dist, x, zero)
        else:
            inner = self.dist.safe_log_density(x)
        return _mix_pair(*probabilities(self), ops.where(zero, 0.0, -np.inf), inner)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        weights, (log_cdf, log_sf) = probabilities(self), self.dist.safe_log_tails(x)
        return complete_tails(
            _mix_pair(*weights, ops.where(x >= 0, 0.0, -np.inf), log_cdf),
            _mix_pair(*weights, ops.where(x >= 0, -np.inf, 0.0), log_sf),
        )

    safe_log_tails = log_tails

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.where(rng.random(shape) < probabilities(self)[0], 0, self.dist.draw(rng, shape))

    def moments(self) -> tuple[Array, Array]:
        return _mixture_moments(probabilities(self), [(0.0, 0.0), self.dist.moments()])
