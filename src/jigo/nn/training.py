"""The one training loop: compiled epochs of Adam, for one network or several at once."""

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..errors import ModelError, require_count
from ..inference.progress import progress_bar

#: (model, batch, key, fraction of the steps done) -> a loss for each row of the batch.
Loss = Callable[[Any, Any, jax.Array, jax.Array], jax.Array]
#: (model, fraction of the steps done) -> one number, counted once for the whole data set.
Penalty = Callable[[Any, jax.Array], jax.Array]

#: Between compiled calls Python moves the bar, hears Ctrl-C and looks for divergence.
_STEPS_PER_CALL = 256
#: The share of the steps over which the learning rate rises from zero.
_RAMP = 0.02


class Trained(NamedTuple):
    """A trained model. With members, every field has them on its first axis."""

    model: Any
    #: The mean loss per row in each epoch, with the penalty's share.
    loss: np.ndarray
    #: The mean score of the held-out rows after each epoch, or NaN without any.
    held_out_loss: np.ndarray
    #: The epoch, from 0, whose weights `model` has.
    best_epoch: np.ndarray


class _State(NamedTuple):
    weights: Any
    moments: Any
    best_weights: Any
    best_score: Any
    best_epoch: Any


class _Task(NamedTuple):
    """What the compiled code depends on. Equal tasks and shapes share one compilation."""

    skeleton: Any
    loss: Loss
    score: Loss
    penalty: Penalty | None
    optimizer: optax.GradientTransformation
    anneal: bool


_ADAM = optax.scale_by_adam(b2=0.99)


def train(
    model: Any,
    loss: Loss,
    data: Any,
    *,
    epochs: int,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    anneal: bool = True,
    penalty: Penalty | None = None,
    rows: np.ndarray | None = None,
    held_out: np.ndarray | None = None,
    score: Loss | None = None,
    patience: int | None = None,
    optimizer: optax.GradientTransformation = _ADAM,
    seed: Any = 0,
    progress: bool | None = None,
) -> Trained:
    """Minimise (the sum of `loss` over the rows + `penalty`) / rows, whatever the batch size.

    Functions defined once, rather than for each call, let later calls reuse the compilation.

    Args:
        model: any pytree. Its floating-point arrays are trained.
        data: a pytree of arrays with rows on their first axis. Floats become float32.
        anneal: whether the learning rate ramps up and then falls to zero along a cosine.
        rows: the indices to train on, by default all that are not held out. A matrix has a row
            for each member, and the model's arrays then have the members on their first axis.
        held_out: the indices to score after each epoch. The best epoch's weights are returned.
        score: the loss of held-out rows, by default `loss`. It always gets one key and fraction 1.
        patience: stop once no member has improved for this many epochs.
        optimizer: turns gradients into a direction, which the learning rate then scales.
        seed: an integer or a NumPy generator.
    """
    require_count("epochs", epochs)
    require_count("batch_size", batch_size)
    if not isinstance(learning_rate, numbers.Real) or not 0 < learning_rate < math.inf:
        raise ModelError(f"learning_rate={learning_rate!r} is not valid. Give a positive number.")
    rng = np.random.default_rng(seed)
    data = jax.tree.map(_on_device, data)
    if rows is None:
        everything = np.arange(len(jax.tree.leaves(data)[0]))
        rows = everything if held_out is None else np.setdiff1d(everything, held_out)
    if held_out is not None and not held_out.size:
        held_out = None
    members, count = rows.shape[:-1], rows.shape[-1]
    steps = math.ceil(count / batch_size)
    # Equal batches compile once. Fewer than `steps` rows are seen twice to fill the last.
    slots = np.arange(steps * math.ceil(count / steps)).reshape(steps, -1) % count
    per_call = math.ceil(_STEPS_PER_CALL / steps)

    weights, skeleton = eqx.partition(model, eqx.is_inexact_array)
    task = _Task(skeleton, loss, score or loss, penalty, optimizer, anneal)
    state = _start(optimizer, weights, members)
    seeds = rng.integers(2**31, size=members, dtype=np.int32)
    history, done = [], 0
    with progress_bar(lambda: done, epochs, progress, "Training") as tick:
        while done < epochs:
            todo = min(per_call, epochs - done)
            order = rng.permuted(np.repeat(rows[..., None, :], per_call, axis=-2), axis=-1)
            own = state, seeds, order[..., slots].astype(np.int32), held_out
            counts = np.array([done, todo, epochs, count], np.int32)
            state, losses = _advance(task, own, data, counts, np.array(learning_rate, np.float32))
            history.append(np.asarray(losses)[..., :todo, :])
            _require_finite(history[-1][..., 0], done, learning_rate)
            done += todo
            tick()
            stale = done - 1 - np.max(np.asarray(state.best_epoch))
            if held_out is not None and patience is not None and stale >= patience:
                break

    weights = state.weights if held_out is None else state.best_weights
    best_epoch = np.asarray(state.best_epoch)
    if best_epoch.min() < 0 or not all(np.isfinite(w).all() for w in jax.tree.leaves(weights)):
        _require_finite(np.array([np.nan]), done - 1, learning_rate)
    losses, scores = np.moveaxis(np.concatenate(history, axis=-2), -1, 0)
    return Trained(eqx.combine(weights, skeleton), losses, scores, best_epoch)


def _on_device(array: Any) -> jax.Array:
    floating = np.issubdtype(array.dtype, np.floating)
    return jax.device_put(array.astype(np.float32, copy=False) if floating else array)


def _require_finite(losses: np.ndarray, first_epoch: int, learning_rate: float) -> None:
    faulty = ~np.isfinite(np.atleast_2d(losses)).all(axis=0)
    if faulty.any():
        epoch = first_epoch + faulty.argmax() + 1
        raise ModelError(
            f"Training diverged: the loss is not finite in epoch {epoch}. "
            f"Try a learning_rate below {learning_rate:g}, and check the data for extreme values "
            "and the network for a log, root or division that can fail."
        )


@eqx.filter_jit
def _start(optimizer: Any, weights: Any, members: tuple[int, ...]) -> _State:
    moments = (jax.vmap(optimizer.init) if members else optimizer.init)(weights)
    never = jnp.full(members, jnp.inf, jnp.float32), jnp.full(members, -1, jnp.int32)
    return _State(weights, moments, weights, *never)


@eqx.filter_jit
def _advance(task: _Task, own: Any, data: Any, counts: Any, rate: Any) -> tuple[_State, jax.Array]:
    """Some epochs. `own` is what differs between members: state, seed, batches, held-out rows."""
    run = partial(_epochs, task, data, counts, rate)
    return (jax.vmap(run) if own[1].ndim else run)(*own)


def _epochs(
    task: _Task, data: Any, counts: Any, rate: Any, state: _State, seed: Any, order: Any, held: Any
) -> tuple[_State, jax.Array]:
    first, todo, epochs, rows = counts
    steps = order.shape[1]
    key = jax.random.key(seed)

    def take(indices: jax.Array) -> Any:
        return jax.tree.map(lambda array: array.at[indices].get(mode="promise_in_bounds"), data)

    def objective(weights: Any, batch: Any, key: jax.Array, fraction: jax.Array) -> jax.Array:
        model = eqx.combine(weights, task.skeleton)
        value = task.loss(model, batch, key, fraction).mean()
        return value if task.penalty is None else value + task.penalty(model, fraction) / rows

    def step(carry: Any, given: Any) -> Any:
        (weights, moments), (number, indices) = carry, given
        fraction = ((number + 0.5) / (epochs * steps)).astype(jnp.float32)
        noise = jax.random.fold_in(key, number)
        value, gradient = jax.value_and_grad(objective)(weights, take(indices), noise, fraction)
        direction, moments = task.optimizer.update(gradient, moments, weights)
        size = rate
        if task.anneal:
            size *= jnp.minimum(fraction / _RAMP, 1) * jnp.cos(jnp.pi / 2 * fraction) ** 2
        return (jax.tree.map(lambda w, d: w - size * d, weights, direction), moments), value

    def epoch(index: jax.Array, carry: Any) -> Any:
        state, history = carry
        number = (first + index).astype(jnp.int32)
        batches = number * steps + jnp.arange(steps), order[index]
        (weights, moments), values = jax.lax.scan(step, state[:2], batches)
        if held is None:
            score, best = jnp.float32(jnp.nan), (state.best_weights, state.best_score, number)
        else:
            model = eqx.combine(weights, task.skeleton)
            score = task.score(model, take(held), key, jnp.float32(1)).mean().astype(jnp.float32)
            keep = partial(jnp.where, score < state.best_score)
            best = jax.tree.map(keep, (weights, score, number), state[2:])
        record = jnp.stack([values.mean(), score]).astype(jnp.float32)
        return _State(weights, moments, *best), history.at[index].set(record)

    return jax.lax.fori_loop(0, todo, epoch, (state, jnp.zeros((len(order), 2), jnp.float32)))
