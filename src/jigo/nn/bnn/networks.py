"""The default network, and the adapter that lets a user's module stand in for it."""

import inspect
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jigo.errors import ModelError
from jigo.nn.training.prng import seeded_key


class MLP(eqx.Module):
    """Linear layers with SiLU between them, for one row. `rate` is the dropout rate, if any."""

    layers: tuple[eqx.nn.Linear, ...]
    rate: Any = None

    def __call__(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        *hidden, last = self.layers
        keys = None if self.rate is None or key is None else jax.random.split(key, len(hidden))
        for position, layer in enumerate(hidden):
            x = jax.nn.silu(layer(x))
            if keys is not None:
                keep = 1 - jax.lax.stop_gradient(self.rate)
                x *= jax.random.bernoulli(keys[position], keep, x.shape) / keep
        return last(x)


def random_mlp(sizes: Sequence[int], rng: np.random.Generator) -> MLP:
    """Drawn with NumPy, because JAX would compile a generator for each shape."""

    def layer(inputs: int, outputs: int, gain: float, bias: float) -> eqx.nn.Linear:
        empty = eqx.filter_eval_shape(lambda: eqx.nn.Linear(inputs, outputs, key=seeded_key(0)))
        weight = rng.normal(0, gain / math.sqrt(inputs), (outputs, inputs))
        drawn = np.float32(weight), np.float32(rng.normal(0, bias, outputs))
        return eqx.tree_at(lambda linear: (linear.weight, linear.bias), empty, drawn)

    *hidden, last = pairwise(sizes)
    return MLP((*(layer(*pair, math.sqrt(2), 0.5) for pair in hidden), layer(*last, 0.1, 0.0)))


class ModuleAdapter(eqx.Module):
    """A user's module with the call of `MLP`, and any output that it lacks as a constant."""

    module: Any
    before: Any
    after: Any
    takes_key: bool = eqx.field(static=True)

    def __call__(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        module = eqx.nn.inference_mode(self.module) if key is None else self.module
        output = module(x, key=key) if self.takes_key else module(x)
        parts = self.before, jnp.ravel(output), self.after
        return jnp.concatenate([part for part in parts if part is not None])


def adapt_module(module: Any, inputs: int, outputs: int, classes: bool) -> ModuleAdapter:
    """Check `module` on one row. One output will do for a mean, or for two classes."""
    if not isinstance(module, eqx.Module) or not callable(module):
        raise ModelError(
            f"network is {module!r:.80}, but it must be the sizes of the hidden layers, such as "
            "(64, 64), or an Equinox module that maps one row to its outputs."
        )
    takes_key = "key" in inspect.signature(module.__call__).parameters
    module = eqx.nn.inference_mode(module, value=False)
    row = jax.ShapeDtypeStruct((inputs,), np.float32)
    try:
        found = eqx.filter_eval_shape(ModuleAdapter(module, None, None, takes_key), row).size
    except (AttributeError, TypeError, ValueError) as error:
        raise ModelError(
            f"network fails on one row of X, of shape ({inputs},): {error}\n"
            "It must take one row, not a batch, and keep no state."
        ) from error
    if found != outputs and (found, outputs) != (1, 2):
        wanted = f"a logit for each of {outputs} classes" if classes else "a mean and a noise level"
        raise ModelError(f"network has {found} outputs, but it must give {wanted}.")
    extra = None if found == outputs else np.zeros(1, np.float32)
    before, after = (extra, None) if classes else (None, extra)
    return ModuleAdapter(module, before, after, takes_key)


def reinitialised(network: Any, rng: np.random.Generator) -> Any:
    """A new initialisation with the same distribution, by shuffling each weight array."""
    weights, skeleton = eqx.partition(network, eqx.is_inexact_array)
    shuffled = jax.tree.map(lambda w: rng.permutation(np.ravel(w)).reshape(w.shape), weights)
    return eqx.combine(shuffled, skeleton)


def stacked(networks: Sequence[Any]) -> Any:
    """One network whose weights have these on their first axis."""
    return jax.tree.map(lambda *w: np.stack(w) if eqx.is_inexact_array(w[0]) else w[0], *networks)


def member(networks: Any, index: Any) -> Any:
    """The inverse of `stacked`."""
    return jax.tree.map(lambda w: np.asarray(w)[index] if eqx.is_inexact_array(w) else w, networks)
