"""The linearised Laplace approximation at a trained network's weights."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import linalg, optimize

from jigo.errors import ModelError
from jigo.nn.bnn.draws import NetworkDraws
from jigo.nn.bnn.likelihoods import Likelihood

#: The curvature is a full matrix. A larger network keeps its first layers at their trained values.
_MOST_WEIGHTS = 3000
_BLOCK = 256


def linearised(
    network: Any, likelihood: Likelihood, X: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[NetworkDraws, float]:
    """Draws of f(x) + J(x) δ with δ ~ N(0, (Σ JᵀΛJ + αI)⁻¹), and the α of the highest evidence."""
    free, fixed = _last_layers(network)
    weights = np.concatenate([np.ravel(w) for w in jax.tree.leaves(free)], dtype=np.float64)
    curvature = np.zeros((len(weights), len(weights)))
    for start in range(0, len(X), _BLOCK):
        block = X[start : start + _BLOCK]
        padded = np.pad(block, ((0, _BLOCK - len(block)), (0, 0)))
        roots = np.asarray(_scaled_jacobians(free, fixed, likelihood, padded), np.float64)[
            : len(block)
        ]
        roots = roots.reshape(-1, len(weights))
        curvature += roots.T @ roots
    values, vectors = linalg.eigh(curvature, driver="evd")
    values = np.maximum(values, 0)
    precision = best_precision(values, float(weights @ weights))
    # Opposite pairs make the mean of the draws exact.
    noise = rng.standard_normal(((count + 1) // 2, len(weights)))
    changes = (noise / np.sqrt(values + precision)) @ vectors.T
    changes = np.concatenate([changes, -changes], dtype=np.float32)
    return NetworkDraws(linear, (free, fixed, likelihood), changes), precision


def best_precision(eigenvalues: np.ndarray, squared_norm: float) -> float:
    """The α that maximises the log evidence, −α|w|²/2 − Σ log(1 + e/α)/2 + constant."""

    def cost(log_alpha: float) -> float:
        alpha = np.exp(log_alpha)
        return alpha * squared_norm + np.log1p(eigenvalues / alpha).sum()

    return float(np.exp(optimize.minimize_scalar(cost, bounds=(-10, 10), method="bounded").x))


def _last_layers(network: Any) -> tuple[Any, Any]:
    leaves, structure = jax.tree.flatten(network)
    sizes = np.array([leaf.size if eqx.is_inexact_array(leaf) else 0 for leaf in leaves])
    chosen = (np.cumsum(sizes[::-1])[::-1] <= _MOST_WEIGHTS) & (sizes > 0)
    matrices = np.array([np.ndim(leaf) > 1 for leaf in leaves])
    if not chosen.any() or (matrices.any() and not (chosen & matrices).any()):
        raise ModelError(
            f'The last layer has over {_MOST_WEIGHTS} weights, the most that method="laplace" can '
            'hold. Make the last hidden layer narrower, or use method="ensemble".'
        )
    return eqx.partition(network, jax.tree.unflatten(structure, chosen.tolist()))


@eqx.filter_jit
def _scaled_jacobians(free: Any, fixed: Any, likelihood: Likelihood, X: np.ndarray) -> jax.Array:
    """Λ^½ J for each row."""

    def one(x: jax.Array) -> jax.Array:
        output, pull_back = jax.vjp(lambda free: eqx.combine(free, fixed)(x), free)
        return jax.vmap(lambda r: ravel_pytree(pull_back(r))[0])(likelihood.curvature_root(output))

    return jax.vmap(one)(jnp.asarray(X))


def linear(shared: Any, change: jax.Array, x: jax.Array) -> jax.Array:
    free, fixed, likelihood = shared
    weights, unravel = ravel_pytree(free)
    tangent = unravel(jnp.asarray(change, weights.dtype))
    output, slope = jax.jvp(lambda free: eqx.combine(free, fixed)(x), (free,), (tangent,))
    return likelihood.shifted(output, slope)
