"""The likelihoods of a network's outputs. Outputs have shape (rows, outputs), and y is (rows,)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jigo import distributions
from jigo._typing import Array

#: In standard deviations of y. It keeps the likelihood of noiseless data finite.
_LEAST_NOISE = 1e-4


def noise_sd(outputs: Array, xp: Any = jnp) -> Any:
    """The softplus of the second output."""
    return xp.logaddexp(outputs[..., 1], 0) + _LEAST_NOISE


@dataclass(frozen=True)
class GaussianLikelihood:
    """The outputs are the mean and, through a softplus, the sd of a standardised outcome."""

    outputs = 2

    def distribution(self, outputs: jax.Array) -> distributions.Distribution:
        return distributions.Normal(outputs[:, 0], noise_sd(outputs))

    def nll(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The negative log-likelihood, less a constant."""
        sd = noise_sd(outputs)
        return 0.5 * jnp.square((y - outputs[:, 0]) / sd) + jnp.log(sd)

    def loss(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """β-NLL with β = 1/2 (Seitzer et al., 2022), so badly fitted rows keep their gradient."""
        weight = jax.lax.stop_gradient(noise_sd(outputs))
        return self.nll(outputs, y) * weight / weight.mean()

    def score(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The continuous ranked probability score, which is robust to overconfident rows."""
        sd = noise_sd(outputs)
        z = (y - outputs[:, 0]) / sd
        bell = math.sqrt(2 / math.pi) * jnp.exp(-0.5 * z * z)
        return sd * (z * jax.lax.erf(z / math.sqrt(2)) + bell - 1 / math.sqrt(math.pi))

    def curvature_root(self, output: jax.Array) -> jax.Array:
        """R for one row, where RᵀR is the Fisher information in its mean."""
        return jnp.array([[1, 0]], output.dtype) / noise_sd(output)

    def shifted(self, output: jax.Array, change: jax.Array) -> jax.Array:
        """The output under a linearised change of the weights. The noise stays as fitted."""
        return output.at[0].add(change[0])


@dataclass(frozen=True)
class CategoricalLikelihood:
    """The outputs are logits."""

    outputs: int

    def distribution(self, outputs: jax.Array) -> distributions.Distribution:
        return distributions.Categorical(logits=outputs)

    def nll(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return -(jax.nn.log_softmax(outputs) * jax.nn.one_hot(y, self.outputs)).sum(axis=-1)

    loss = score = nll

    def curvature_root(self, output: jax.Array) -> jax.Array:
        """RᵀR = diag(p) − ppᵀ."""
        p = jax.nn.softmax(output)
        return jnp.sqrt(p)[:, None] * (jnp.eye(self.outputs, dtype=p.dtype) - p)

    def shifted(self, output: jax.Array, change: jax.Array) -> jax.Array:
        return output + change


Likelihood = GaussianLikelihood | CategoricalLikelihood
