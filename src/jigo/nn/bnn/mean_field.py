"""Mean-field variational inference: a factorised Gaussian over the weights of any network."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jigo.nn.bnn.priors import prior_sd

#: Each sd starts at this fraction of the prior's, so the means are learned before noise hides them.
_START = 0.01
#: Each log sd is this multiple of a trained number, which raises its effective learning rate.
LOG_SD_SCALE = 3.0


class MeanField(eqx.Module):
    """Each weight is Normal(mean, sd), and a call draws them afresh.

    A linear layer draws its outputs rather than its weights, from their exact distribution: the
    local reparameterisation of Kingma, Salimans and Welling (2015).
    """

    mean: Any
    scaled_log_sd: Any

    def __init__(self, network: Any) -> None:
        self.mean = network
        self.scaled_log_sd = jax.tree.map(
            lambda w: np.full(
                w.shape, math.log(_START * prior_sd(w.shape)) / LOG_SD_SCALE, np.float32
            ),
            eqx.filter(network, eqx.is_inexact_array),
        )

    @property
    def sd(self) -> Any:
        return jax.tree.map(
            lambda scaled_log_sd: jnp.exp(LOG_SD_SCALE * scaled_log_sd), self.scaled_log_sd
        )

    def __call__(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        if key is None:
            return self.mean(x)
        structure: Any
        parts, structure = jax.tree.flatten(self.mean, _is_linear)
        pairs = list(zip(parts, structure.flatten_up_to(self.sd), strict=True))
        sizes = [
            len(p.weight) if _is_linear(p) else 0 if sd is None else sd.size for p, sd in pairs
        ]
        real = jax.tree.leaves(self.scaled_log_sd)[0].dtype
        noise = jnp.split(jax.random.normal(key, (sum(sizes),), real), np.cumsum(sizes)[:-1])
        drawn = [_drawn(*pair, z) for pair, z in zip(pairs, noise, strict=True)]
        return jax.tree.unflatten(structure, drawn)(x)

    def kl(self) -> jax.Array:
        """KL(q ‖ prior), summed over the weights."""

        def term(mean: jax.Array, sd: jax.Array) -> jax.Array:
            mean, sd = mean / prior_sd(mean.shape), sd / prior_sd(mean.shape)
            return jnp.sum(0.5 * (mean**2 + sd**2 - 1) - jnp.log(sd))

        terms = jax.tree.map(term, eqx.filter(self.mean, eqx.is_inexact_array), self.sd)
        return jnp.asarray(sum(jax.tree.leaves(terms)))


class _NoisyLinear(eqx.Module):
    mean: eqx.nn.Linear
    variance: eqx.nn.Linear
    noise: jax.Array

    def __call__(self, x: jax.Array, *, key: Any = None) -> jax.Array:
        # The root's slope is infinite at zero, which a layer without a bias can reach.
        sd = jnp.sqrt(self.variance(x * x) + 1e-16)
        return self.mean(x) + sd * self.noise.reshape(sd.shape)


def _is_linear(node: Any) -> bool:
    return type(node) is eqx.nn.Linear


def _drawn(mean: Any, sd: Any, noise: jax.Array) -> Any:
    if _is_linear(mean):
        return _NoisyLinear(mean, jax.tree.map(jnp.square, sd), noise)
    return mean if sd is None else mean + sd * noise.reshape(sd.shape)
