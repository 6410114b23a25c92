"""The compiled part of training: some epochs of Adam, traced once for either engine."""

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

from jigo.nn.backends import natively, through_xla
from jigo.nn.plain_keys import in_doubles, seeded_key

#: (model, batch, key, fraction of the steps done) -> a loss for each row of the batch.
Loss = Callable[[Any, Any, jax.Array, jax.Array], jax.Array]
#: (model, fraction of the steps done) -> one number, counted once for the whole data set.
Penalty = Callable[[Any, jax.Array], jax.Array]

#: The share of the steps over which the learning rate rises from zero.
_RAMP = 0.02
_ADAM = optax.scale_by_adam(b2=0.99)


class Task(NamedTuple):
    """What the compiled code depends on. Equal tasks and shapes share one compilation."""

    skeleton: Any
    loss: Loss
    score: Loss
    penalty: Penalty | None
    weight_decay: float
    anneal: bool


class Plan(NamedTuple):
    """What all members share in one call."""

    first_epoch: Any
    epochs_now: Any
    epochs: Any
    rows: Any
    learning_rate: Any


class Draw(NamedTuple):
    """What chance gives one member in one call."""

    #: Row numbers, (epochs, steps, batch), and a seed for each step, (epochs, steps).
    batches: Any
    seeds: Any
    held_out: Any
    held_out_seed: Any


class State(NamedTuple):
    weights: Any
    moments: Any
    best_weights: Any
    best_score: Any
    best_epoch: Any


def start(weights: Any, members: tuple[int, ...]) -> State:
    """Made by NumPy, so that nothing is compiled."""
    zeros = jax.tree.map(lambda w: np.zeros(w.shape, w.dtype), weights)
    moments = optax.ScaleByAdamState(np.zeros(members, np.int32), zeros, zeros)
    never = np.full(members, np.inf, np.float32), np.full(members, -1, np.int32)
    return State(weights, moments, weights, *never)


def advance_natively(task: Task, data: Any, plan: Plan, state: State, draw: Draw) -> Any:
    """The state and the losses after some epochs, or None if the task has no native form.

    The weights go in as one vector, which makes the optimiser one loop to compile.
    """
    members = draw.seeds.shape[:-2]
    leaves, structure = jax.tree.flatten(state.weights)
    layout = _Layout(structure, tuple(leaf.shape[len(members) :] for leaf in leaves))
    own = _converted(state, partial(_ravel, members)), draw
    calls = [
        (layout, task, data, plan, *jax.tree.map(itemgetter(index), own))
        for index in np.ndindex(members)
    ]
    found = natively(_flat_epochs, calls)
    if found is None:
        return None
    state, losses = jax.tree.map(lambda *a: np.reshape(a, members + a[0].shape), *found)
    return _converted(state, partial(layout.unravel, split=np.split)), losses


@through_xla
def advance(task: Task, data: Any, plan: Plan, state: State, draw: Draw) -> Any:
    """The same, through XLA."""
    run = partial(_epochs, lambda function: function, task, data, plan)
    return (run if draw.seeds.ndim == 2 else jax.vmap(run))(state, draw)


@dataclass(frozen=True)
class _Layout:
    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def unravel(self, vector: Any, split: Any = jnp.split) -> Any:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        pairs = zip(split(vector, ends[:-1], -1), self.shapes, strict=True)
        return self.structure.unflatten(a.reshape(a.shape[:-1] + shape) for a, shape in pairs)


def _ravel(members: tuple[int, ...], tree: Any) -> np.ndarray:
    parts = [np.asarray(leaf).reshape(*members, -1) for leaf in jax.tree.leaves(tree)]
    return np.concatenate(parts, axis=-1)


def _converted(state: State, convert: Callable[[Any], Any]) -> State:
    moments = state.moments._replace(mu=convert(state.moments.mu), nu=convert(state.moments.nu))
    return State(convert(state.weights), moments, convert(state.best_weights), *state[3:])


def _flat_epochs(layout: _Layout, *arguments: Any) -> Any:
    def adapt(function: Any) -> Any:
        return lambda vector, *others: in_doubles(function)(layout.unravel(vector), *others)

    return _epochs(adapt, *arguments)


def _epochs(adapt: Any, task: Task, data: Any, plan: Plan, state: State, draw: Draw) -> Any:
    """`adapt` fits a function of the weights to the engine."""
    steps, real = draw.seeds.shape[1], plan.learning_rate.dtype

    def take(indices: jax.Array) -> Any:
        unchecked = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        return jax.tree.map(lambda array: array.at[indices].get(**unchecked), data)

    @adapt
    def objective(weights: Any, batch: Any, seed: Any, fraction: Any) -> jax.Array:
        model = eqx.combine(weights, task.skeleton)
        value = task.loss(model, batch, seeded_key(seed), fraction).mean()
        return value if task.penalty is None else value + task.penalty(model, fraction) / plan.rows

    @adapt
    def held_out_score(weights: Any) -> jax.Array:
        model, key = eqx.combine(weights, task.skeleton), seeded_key(draw.held_out_seed)
        return task.score(model, take(draw.held_out), key, jnp.ones((), real)).mean().astype(real)

    def step(carry: Any, given: Any) -> Any:
        (weights, moments), (indices, seed) = carry, given
        fraction = (moments.count.astype(real) + 0.5) / (plan.epochs * steps)
        value, gradient = jax.value_and_grad(objective)(weights, take(indices), seed, fraction)
        direction, moments = _ADAM.update(gradient, moments)
        size = plan.learning_rate
        if task.anneal:
            size *= jnp.minimum(fraction / _RAMP, 1) * jnp.cos(math.pi / 2 * fraction) ** 2

        def moved(weight: jax.Array, change: jax.Array) -> jax.Array:
            decayed = change + task.weight_decay * weight if task.weight_decay else change
            return weight - size * decayed

        return (jax.tree.map(moved, weights, direction), moments), value

    def epoch(index: jax.Array, carry: Any) -> Any:
        state, history = carry
        number = (plan.first_epoch + index).astype(jnp.int32)
        given = draw.batches[index], draw.seeds[index]
        (weights, moments), values = jax.lax.scan(step, state[:2], given)
        if draw.held_out is None:
            score, best = jnp.full((), jnp.nan, real), (*state[2:4], number)
        else:
            score = held_out_score(weights)
            keep = partial(jax.lax.select, score < state.best_score)
            best = jax.tree.map(keep, (weights, score, number), state[2:])
        record = jnp.stack([values.mean().astype(real), score])
        now = jnp.arange(len(history))[:, None] == index
        return State(weights, moments, *best), jnp.where(now, record, history)

    history = jnp.zeros((len(draw.seeds), 2), real)
    return jax.lax.fori_loop(0, plan.epochs_now, epoch, (state, history))
