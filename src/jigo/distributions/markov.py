"""Hidden Markov models, with the states summed out by the forward algorithm."""

import math
from typing import Any, Self

import numpy as np
from jax import lax

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution, Distribution
from jigo.distributions.batches import chosen, draw_categories, hull_of_batch, member_log_densities
from jigo.distributions.conditioning import draw_gaps
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import check_length, nested, parameter, setting
from jigo.distributions.special import LOWEST, logsumexp, safe_log
from jigo.errors import ModelError
from jigo.runtime import float64

# While every transition is at least this likely, no state that underflows can matter later.
_SCALED_FLOOR = 1e-100


def _advance(probs: Array, transition: Array) -> Array:
    return ops.sum(probs[..., :, None] * transition, axis=-2)


def _scaled_step(transition: Array, predicted: Array, term: Array) -> tuple[Array, Array]:
    joint = predicted * term
    total = ops.sum(joint, axis=-1, keepdims=True)
    return _advance(joint, transition) * (1 / total), total


def _log_step(log_transition: Array, predicted: Array, term: Array) -> tuple[Array, Array]:
    joint = predicted + term
    total = logsumexp(joint)
    filtered = joint - ops.maximum(total, LOWEST)[..., None]
    return logsumexp(filtered[..., :, None] + log_transition, axis=-2), total


def _prediction_step(transition: Array, probs: Array, _: Array) -> tuple[Array, Array]:
    return _advance(probs, transition), probs


def scaled_forward(transition: Array, log_terms: Array) -> Array:
    """The log likelihood from terms of shape (time, ..., state), with no exp or log in the loop."""
    peak = ops.max(ops.constant(log_terms), axis=-1, keepdims=True)
    terms = ops.exp(ops.where(peak == -np.inf, 0.0, log_terms - ops.maximum(peak, LOWEST)))
    totals = ops.scan(_scaled_step, transition, np.ones(terms.shape[1:]), terms)
    return ops.sum(ops.log(totals) + peak, axis=(0, -1))


def log_forward(transition: Array, log_terms: Array) -> Array:
    """The same in log space, which allows forbidden transitions."""
    totals = ops.scan(_log_step, safe_log(transition), np.zeros(log_terms.shape[1:]), log_terms)
    return ops.sum(totals, axis=0)


class HiddenMarkov(BuiltinDistribution):
    """A series whose steps are drawn from ``emission`` given the state of a Markov chain.

    ``initial`` has shape (K,), and ``transition[i, j]`` is the probability of moving from i to j.
    The last batch axis of ``emission`` runs over states, and the one before it, if any, over time.
    A value has shape (T,), or (T, D) for a vector emission. T comes from the value or ``length``.
    """

    initial = parameter(supports.simplex)
    transition = parameter(supports.simplex, axes=2)
    emission = nested(axes=2)
    length = setting(default=None)

    def check(self) -> None:
        if not isinstance(self.emission, Distribution):
            raise ModelError(
                "HiddenMarkov: emission must be one distribution whose last batch axis runs over "
                "the states, such as jg.Normal([0, 3], 1), but it is a list."
            )
        steps, states = self.emission.batch_shape[-2:]
        sizes = self.initial.shape[-1], self.transition.shape[-1], states
        if len(set(sizes)) > 1:
            raise ModelError(
                "HiddenMarkov: initial has {} states, transition has {} and emission has {}. They "
                "must agree: the states run along the last axis of each.".format(*sizes)
            )
        check_length("HiddenMarkov", "length", self.length, steps)

    @property
    def event_shape(self) -> Shape:
        return (self.length or self.emission.batch_shape[-2], *self.emission.event_shape)

    def _has_length(self) -> bool:
        return self.length is not None or self.emission.batch_shape[-2] > 1

    def sized(self, shape: Shape) -> Self:
        ndim = len(self.event_shape)
        return (
            self if self._has_length() or len(shape) < ndim else self.replace(length=shape[-ndim])
        )

    @property
    def support(self) -> supports.Series:
        return supports.Series(hull_of_batch(self.emission)[0])

    def _forward(self, log_terms: Array) -> Array:
        first = np.arange(log_terms.shape[-2])[:, None] == 0
        log_terms = log_terms + ops.where(first, safe_log(self.initial)[..., None, :], 0.0)
        batch = np.broadcast_shapes(log_terms.shape[:-2], self.batch_shape)
        log_terms = ops.moveaxis(ops.broadcast_to(log_terms, batch + log_terms.shape[-2:]), -2, 0)
        floor = _SCALED_FLOOR if log_terms.dtype == self.transition.dtype == np.float64 else 1e-10
        connected = ops.all(self.transition > floor)
        if ops.traced(connected):
            return lax.cond(connected, scaled_forward, log_forward, self.transition, log_terms)
        return (scaled_forward if connected else log_forward)(self.transition, log_terms)

    def log_density(self, x: Array) -> Array:
        return self._forward(member_log_densities(self.emission, x))

    def log_density_with_gaps(self, x: Array, present: Array) -> Array:
        """The log density of the elements of x where ``present``, of the same shape, is true.

        The chain still moves through a missing step.
        """
        return self._forward(self._log_terms(x, present))

    def _log_terms(self, x: Array, present: Array) -> Array:
        """The log density of what is present of each step, under each state."""
        emission = self.emission
        axes = tuple(range(-len(emission.event_shape), 0))
        x = ops.where(present, x, self.support.interior(x.shape[-1 - len(axes) :]))
        whole = ops.all(present, axis=axes)
        partial = ops.any(present, axis=axes) & ~whole
        if axes and not ops.never(partial) and hasattr(emission, "log_density_with_gaps"):
            x, present = (ops.expand_dims(array, -1 - len(axes)) for array in (x, present))
            return emission.log_density_with_gaps(x, present)
        if not ops.traced(partial) and partial.any():
            raise ModelError(
                f"HiddenMarkov: step {np.argwhere(partial)[0][-1]} is only partly missing, which "
                f"{type(emission).__name__} does not allow. Mark the whole step as missing."
            )
        return ops.where(whole[..., None], member_log_densities(emission, x), 0.0)

    def sample(self, shape: int | Shape = (), seed: Any = None) -> Array:
        if not self._has_length():
            raise ModelError("HiddenMarkov does not know how many steps to draw. Give it length=T.")
        return super().sample(shape, seed)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        transition = ops.pad_left(self.transition, len(shape) + 2)
        states, probs = np.empty((*shape, self.event_shape[0]), np.int64), self.initial
        for t in range(states.shape[-1]):
            states[..., t] = draw_categories(rng, probs, shape)
            probs = np.take_along_axis(transition, states[..., t, None, None], axis=-2)[..., 0, :]
        return chosen(self.emission, states).draw(rng, states.shape)

    def draw_gaps(self, rng: np.random.Generator, shape: Shape, value: np.ndarray) -> np.ndarray:
        """Forward filtering and backward sampling of the states, and then their emissions."""
        with float64():
            terms = np.asarray(self._log_terms(value, ~np.isnan(value)))
        size, steps = self.initial.shape[-1], self.event_shape[0]
        filtered = np.moveaxis(np.broadcast_to(terms, (*shape, steps, size)), -2, 0).copy()
        log_transition = ops.pad_left(safe_log(self.transition), len(shape) + 2)
        predicted = safe_log(self.initial)
        for joint in filtered:
            joint += predicted
            joint -= joint.max(axis=-1, keepdims=True)
            predicted = np.logaddexp.reduce(joint[..., :, None] + log_transition, axis=-2)
        gaps = np.isnan(value).reshape(-1, steps, math.prod(self.emission.event_shape))
        states, onward = np.zeros((*shape, steps), np.int64), np.zeros(size)
        # The states before the first gap are not needed.
        for t in reversed(range(gaps.any(axis=(0, 2)).argmax(), steps)):
            weights = filtered[t] + onward
            weights = np.exp(weights - weights.max(axis=-1, keepdims=True))
            states[..., t] = draw_categories(rng, weights, shape)
            onward = np.take_along_axis(log_transition, states[..., t, None, None], axis=-1)[..., 0]
        emission = chosen(self.emission, states)
        if (gaps.any(axis=2) & ~gaps.all(axis=2)).any():
            return draw_gaps(emission, rng, states.shape, value)
        return emission.draw(rng, states.shape)

    def moments(self) -> tuple[Array, Array]:
        start = ops.broadcast_to(self.initial, self.batch_shape + self.initial.shape[-1:])
        occupancy = ops.scan(
            _prediction_step, self.transition, start, np.arange(self.event_shape[0])
        )
        axis = -1 - len(self.emission.event_shape)
        weights = ops.moveaxis(occupancy, 0, -2)
        weights = weights.reshape(weights.shape + (1,) * (-1 - axis))
        means, variances = self.emission.moments()
        mean = ops.sum(weights * means, axis=axis, keepdims=True)
        return mean.squeeze(axis), ops.sum(weights * (variances + (means - mean) ** 2), axis=axis)
