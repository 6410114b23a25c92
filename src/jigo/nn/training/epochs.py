"""The compiled part of training: several epochs of AdamW, traced once for either backend."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jigo.nn.training.backends import run_native, xla_jit
from jigo.nn.training.native_prng import in_doubles
from jigo.nn.training.prng import seeded_key

#: (model, batch, key, fraction of the steps done) -> a loss for each row of the batch.
Loss = Callable[[Any, Any, jax.Array, jax.Array], jax.Array]
#: (model, fraction of the steps done) -> one number, counted once for the whole data set.
Penalty = Callable[[Any, jax.Array], jax.Array]

#: The share of the steps over which the learning rate rises from zero.
_RAMP = 0.02
_ADAM = optax.scale_by_adam(b2=0.99)


class TrainingTask(NamedTuple):
    """What the compiled code depends on. Equal tasks and shapes share one compilation."""

    skeleton: Any
    loss: Loss
    score: Loss
    penalty: Penalty | None
    weight_decay: float
    anneal: bool


class EpochRange(NamedTuple):
    """The epochs of one compiled call, and the constants of the learning-rate schedule."""

    first_epoch: Any
    epochs_now: Any
    epochs: Any
    rows: Any
    learning_rate: Any


class Minibatches(NamedTuple):
    """The shuffled rows and the random seeds of one member, for one compiled call."""

    #: Row numbers, (epochs, steps, batch), and a seed for each step, (epochs, steps).
    rows: Any
    seeds: Any
    held_out: Any
    held_out_seed: Any


class TrainState(NamedTuple):
    weights: Any
    moments: Any
    best_weights: Any
    best_score: Any
    best_epoch: Any


def initial_state(weights: Any, members: tuple[int, ...]) -> TrainState:
    """Zero moments, made by NumPy so that nothing is compiled."""
    zeros = jax.tree.map(lambda w: np.zeros(w.shape, w.dtype), weights)
    moments = optax.ScaleByAdamState(np.zeros(members, np.int32), zeros, zeros)
    never = np.full(members, np.inf, np.float32), np.full(members, -1, np.int32)
    return TrainState(weights, moments, weights, *never)


def advance_native(
    task: TrainingTask, data: Any, span: EpochRange, state: TrainState, batches: Minibatches
) -> Any:
    """The state and the losses after some epochs, or None if the task has no native form.

    The weights go in as one vector, which makes the optimiser one loop to compile.
    """
    members = batches.seeds.shape[:-2]
    leaves, structure = jax.tree.flatten(state.weights)
    layout = _FlatWeights(structure, tuple(leaf.shape[len(members) :] for leaf in leaves))
    own = _converted(state, partial(_ravel, members)), batches
    calls = [
        (layout, task, data, span, *jax.tree.map(itemgetter(index), own))
        for index in np.ndindex(members)
    ]
    found = run_native(_flat_epochs, calls)
    if found is None:
        return None
    state, losses = jax.tree.map(lambda *a: np.reshape(a, members + a[0].shape), *found)
    return _converted(state, partial(layout.unravel, split=np.split)), losses


@xla_jit
def advance(
    task: TrainingTask, data: Any, span: EpochRange, state: TrainState, batches: Minibatches
) -> Any:
    """The state and the losses after some epochs, compiled by XLA."""
    run = partial(_epochs, lambda function: function, task, data, span)
    return (run if batches.seeds.ndim == 2 else jax.vmap(run))(state, batches)


@dataclass(frozen=True)
class _FlatWeights:
    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def unravel(self, vector: Any, split: Any = jnp.split) -> Any:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        pairs = zip(split(vector, ends[:-1], -1), self.shapes, strict=True)
        return self.structure.unflatten(a.reshape(a.shape[:-1] + shape) for a, shape in pairs)


def _ravel(members: tuple[int, ...], tree: Any) -> np.ndarray:
    parts = [np.asarray(leaf).reshape(*members, -1) for leaf in jax.tree.leaves(tree)]
    return np.concatenate(parts, axis=-1)


def _converted(state: TrainState, convert: Callable[[Any], Any]) -> TrainState:
    moments = state.moments._replace(mu=convert(state.moments.mu), nu=convert(state.moments.nu))
    return TrainState(convert(state.weights), moments, convert(state.best_weights), *state[3:])


def _flat_epochs(layout: _FlatWeights, *arguments: Any) -> Any:
    def adapt(function: Any) -> Any:
        return lambda vector, *others: in_doubles(function)(layout.unravel(vector), *others)

    return _epochs(adapt, *arguments)


def _epochs(
    adapt: Any,
    task: TrainingTask,
    data: Any,
    span: EpochRange,
    state: TrainState,
    batches: Minibatches,
) -> Any:
    """`adapt` wraps each function of the weights for the backend."""
    steps, real = batches.seeds.shape[1], span.learning_rate.dtype

    def take(indices: jax.Array) -> Any:
        unchecked = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        return jax.tree.map(lambda array: array.at[indices].get(**unchecked), data)

    @adapt
    def objective(weights: Any, batch: Any, seed: Any, fraction: Any) -> jax.Array:
        model = eqx.combine(weights, task.skeleton)
        value = task.loss(model, batch, seeded_key(seed), fraction).mean()
        return value if task.penalty is None else value + task.penalty(model, fraction) / span.rows

    @adapt
    def held_out_score(weights: Any) -> jax.Array:
        model, key = eqx.combine(weights, task.skeleton), seeded_key(batches.held_out_seed)
        return (
            task.score(model, take(batches.held_out), key, jnp.ones((), real)).mean().astype(real)
        )

    def step(carry: Any, given: Any) -> Any:
        (weights, moments), (indices, seed) = carry, given
        fraction = (moments.count.astype(real) + 0.5) / (span.epochs * steps)
        value, gradient = jax.value_and_grad(objective)(weights, take(indices), seed, fraction)
        direction, moments = _ADAM.update(gradient, moments)
        size = span.learning_rate
        if task.anneal:
            size *= jnp.minimum(fraction / _RAMP, 1) * jnp.cos(math.pi / 2 * fraction) ** 2

        def moved(weight: jax.Array, change: jax.Array) -> jax.Array:
            decayed = change + task.weight_decay * weight if task.weight_decay else change
            return weight - size * decayed

        return (jax.tree.map(moved, weights, direction), moments), value

    def epoch(index: jax.Array, carry: Any) -> Any:
        state, history = carry
        number = (span.first_epoch + index).astype(jnp.int32)
        given = batches.rows[index], batches.seeds[index]
        (weights, moments), values = jax.lax.scan(step, state[:2], given)
        if batches.held_out is None:
            score, best = jnp.full((), jnp.nan, real), (*state[2:4], number)
        else:
            score = held_out_score(weights)
            keep = partial(jax.lax.select, score < state.best_score)
            best = jax.tree.map(keep, (weights, score, number), state[2:])
        record = jnp.stack([values.mean().astype(real), score])
        now = jnp.arange(len(history))[:, None] == index
        return TrainState(weights, moments, *best), jnp.where(now, record, history)

    history = jnp.zeros((len(batches.seeds), 2), real)
    return jax.lax.fori_loop(0, span.epochs_now, epoch, (state, history))
