"""Posterior draws of a network, as a finite set of functions. Every method returns these."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jigo.nn.training.backends import is_small, run_native, to_device, xla_jit
from jigo.nn.training.native_prng import in_doubles
from jigo.nn.training.prng import seeded_key
from jigo.runtime import find_device, require_memory

#: Rows go through in blocks of one size, so that predicting compiles once.
_BLOCK = 128


class NetworkDraws(eqx.Module):
    """Draw s maps a row x to `evaluate(shared, varying[s], x)`."""

    evaluate: Callable[[Any, Any, jax.Array], jax.Array]
    shared: Any
    varying: Any

    @property
    def count(self) -> int:
        return len(jax.tree.leaves(self.varying)[0])

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """The outputs in float64, of shape (draws, rows, outputs)."""
        padded = np.pad(X.astype(np.float32), ((0, -len(X) % _BLOCK), (0, 0)))
        blocks = np.split(padded, len(padded) // _BLOCK)
        weights = _count(self.shared) * self.count + _count(self.varying)
        found, device = None, find_device()
        if is_small(weights * len(X), self, device):
            found = run_native(_outputs, [(self, block, in_doubles) for block in blocks])
        if found is None:
            draws = to_device(self, device)
            found = [_through_xla(draws, block) for block in blocks]
        return np.concatenate(found, axis=1, dtype=np.float64)[:, : len(X)]


def _outputs(
    draws: NetworkDraws, X: jax.Array, adapt: Any = lambda function: function
) -> jax.Array:
    def one(varying: Any) -> jax.Array:
        return jax.vmap(lambda x: draws.evaluate(draws.shared, varying, x))(X)

    return jax.lax.map(adapt(one), draws.varying)


_through_xla = xla_jit(_outputs)


def _count(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf))


def of_members(networks: Any) -> NetworkDraws:
    """One draw for each member of an ensemble, whose weights are stacked on the first axis."""
    weights, skeleton = eqx.partition(networks, eqx.is_inexact_array)
    return NetworkDraws(with_weights, skeleton, weights)


def of_noise(network: Any, count: int, rng: np.random.Generator) -> NetworkDraws:
    """Passes of a random network. Rows share a pass's key, so no row affects another's result."""
    require_memory(count, f"{count:,} draws", "Lower draws.")
    return NetworkDraws(with_seed, network, rng.integers(2**31, size=count, dtype=np.int32))


def with_weights(skeleton: Any, weights: Any, x: jax.Array) -> jax.Array:
    return eqx.combine(weights, skeleton)(x)


def with_seed(network: Any, seed: jax.Array, x: jax.Array) -> jax.Array:
    return network(x, seeded_key(seed))
