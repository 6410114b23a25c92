"""Minibatch training with AdamW and early stopping, for one network or a stack of them."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jigo.errors import ModelError
from jigo.nn.training.backends import is_small, to_device
from jigo.nn.training.epochs import (
    EpochRange,
    Loss,
    Minibatches,
    Penalty,
    TrainingTask,
    advance,
    advance_native,
    initial_state,
)
from jigo.runtime import find_device, generator, progress_bar, require_above, require_count

#: Between compiled calls Python updates the bar, handles Ctrl-C and checks for divergence.
_STEPS_PER_CALL = 256


class Trained(NamedTuple):
    """A trained model. With members, every array has them on its first axis."""

    model: Any
    #: The mean loss per row in each epoch, with the penalty's share.
    loss: np.ndarray
    #: The mean score of the held-out rows after each epoch, or NaN without any.
    held_out_loss: np.ndarray
    #: The epoch, from 0, whose weights `model` has.
    best_epoch: np.ndarray
    #: The most rows in a batch, as it was asked for.
    batch_size: int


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
    rows: Any = None,
    held_out: Any = None,
    score: Loss | None = None,
    patience: int | None = None,
    weight_decay: float = 0.0,
    seed: Any = 0,
    progress: bool | None = None,
    device: Any = None,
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
        weight_decay: as in AdamW.
        seed: an integer or a NumPy generator.
        device: "cpu" or "gpu". By default it is as JAX finds it.
    """
    require_count("epochs", epochs)
    require_count("batch_size", batch_size)
    require_above("learning_rate", learning_rate)
    device, rng = find_device(device), generator(seed)
    data = jax.tree.map(_single_precision, data)
    total, *others = (len(array) for array in jax.tree.leaves(data))
    if set(others) - {total}:
        raise ModelError(f"The arrays in data have {[total, *others]} rows. Give each the same.")
    no_rows = held_out is None or not np.size(held_out)
    held_out = None if no_rows else _row_numbers("held_out", held_out, total)
    if rows is None:
        rows = np.arange(total) if no_rows else np.setdiff1d(np.arange(total), held_out)
    rows = _row_numbers("rows", rows, total)
    members, count = rows.shape[:-1], rows.shape[-1]
    steps = math.ceil(count / batch_size)
    # Equal batches compile once. Fewer than `steps` rows are seen twice to fill the last.
    slots = np.arange(steps * math.ceil(count / steps)).reshape(steps, -1) % count
    per_call = math.ceil(_STEPS_PER_CALL / steps)

    weights, skeleton = eqx.partition(model, eqx.is_inexact_array)
    task = TrainingTask(skeleton, loss, score or loss, penalty, float(weight_decay), anneal)
    state = initial_state(weights, members)
    # Native members run side by side, which on two cores makes each count for half.
    size = sum(leaf.size for leaf in jax.tree.leaves(weights)) / min(math.prod(members), 2)
    native = is_small(size * count * epochs, (model, data), device)
    held_out_seed = rng.integers(2**31, size=members, dtype=np.int32)
    constants = np.array([epochs, count, learning_rate], np.float32)
    history, done = [], 0
    with progress_bar(lambda: done, epochs, progress, "Training") as tick:
        while done < epochs:
            ahead = min(per_call, epochs - done)
            order = rng.permuted(np.repeat(rows[..., None, :], per_call, axis=-2), axis=-1)
            seeds = rng.integers(2**31, size=(*members, per_call, steps), dtype=np.int32)
            batches = Minibatches(
                order[..., slots].astype(np.int32), seeds, held_out, held_out_seed
            )
            span = EpochRange(np.int32(done), np.int32(ahead), *constants)
            found = native and advance_native(task, data, span, state, batches)
            if not found:
                native, (task, data, state) = False, to_device((task, data, state), device)
                found = advance(task, data, span, state, batches)
            state, losses = found
            history.append(np.asarray(losses)[..., :ahead, :])
            _require_finite(history[-1][..., 0], done, learning_rate)
            done += ahead
            tick()
            stale = done - 1 - np.max(np.asarray(state.best_epoch))
            if held_out is not None and patience is not None and stale >= patience:
                break

    weights = state.weights if held_out is None else state.best_weights
    best_epoch = np.asarray(state.best_epoch)
    if best_epoch.min() < 0 or not all(np.isfinite(w).all() for w in jax.tree.leaves(weights)):
        _require_finite(np.array([np.nan]), done - 1, learning_rate)
    losses, scores = np.moveaxis(np.concatenate(history, axis=-2), -1, 0)
    return Trained(
        to_device(eqx.combine(weights, skeleton), device), losses, scores, best_epoch, batch_size
    )


def _row_numbers(name: str, given: Any, total: int) -> np.ndarray:
    rows = np.atleast_1d(given)
    if rows.dtype.kind not in "iu" or not rows.size or rows.min() < 0 or rows.max() >= total:
        raise ModelError(
            f"{name} must hold some row numbers, from 0 to {total - 1}, but it is {given!r:.60}."
            + " For a mask, give np.flatnonzero(mask)." * (rows.dtype == bool)
        )
    return rows


def _single_precision(array: Any) -> Any:
    array = array if isinstance(array, jax.Array) else np.asarray(array)
    floating = np.issubdtype(array.dtype, np.floating)
    return array.astype(np.float32, copy=False) if floating else array


def _require_finite(losses: np.ndarray, first_epoch: int, learning_rate: float) -> None:
    faulty = ~np.isfinite(np.atleast_2d(losses)).all(axis=0)
    if faulty.any():
        epoch = first_epoch + faulty.argmax() + 1
        raise ModelError(
            f"Training diverged: the loss is not finite in epoch {epoch}. "
            f"Try a learning_rate below {learning_rate:g}, and check the data for extreme values "
            "and the network for a log, root or division that can fail."
        )
