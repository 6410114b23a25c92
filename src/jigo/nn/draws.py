"""What every method returns: a finite set of functions."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

#: Rows go through in blocks of one size, so that predicting compiles once.
_BLOCK = 256


class Draws(eqx.Module):
    """Draw s maps a row x to `evaluate(shared, varying[s], x)`."""

    evaluate: Callable[[Any, Any, jax.Array], jax.Array]
    shared: Any
    varying: Any

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """The outputs in float64, of shape (draws, rows, outputs)."""
        padded = np.pad(X.astype(np.float32), ((0, -len(X) % _BLOCK), (0, 0)))
        blocks = [_outputs(self, block) for block in np.split(padded, len(padded) // _BLOCK)]
        return np.concatenate(blocks, axis=1, dtype=np.float64)[:, : len(X)]


@eqx.filter_jit
def _outputs(draws: Draws, X: Any) -> jax.Array:
    def one(varying: Any) -> jax.Array:
        return jax.vmap(lambda x: draws.evaluate(draws.shared, varying, x))(X)

    return jax.lax.map(one, draws.varying)


def of_members(networks: Any) -> Draws:
    """A draw for each of some stacked networks."""
    weights, skeleton = eqx.partition(networks, eqx.is_inexact_array)
    return Draws(_with_weights, skeleton, weights)


def of_noise(network: Any, count: int, rng: np.random.Generator) -> Draws:
    """Passes of a random network. Rows share a pass's key, so no row affects another's result."""
    return Draws(_with_seed, network, rng.integers(2**31, size=count, dtype=np.int32))


def _with_weights(skeleton: Any, weights: Any, x: jax.Array) -> jax.Array:
    return eqx.combine(weights, skeleton)(x)


def _with_seed(network: Any, seed: jax.Array, x: jax.Array) -> jax.Array:
    return network(x, jax.random.key(seed))
