"""The VAE's networks and its bound, for one row in standardised units."""

import inspect
import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jigo.nn.training.backends import xla_jit
from jigo.nn.training.prng import hashed_key

#: In standardised units. Without a floor, a column that can be fitted exactly has infinite density.
_LEAST_NOISE = 1e-3
#: The log noise is this multiple of a trained number, which raises its effective learning rate.
LOG_NOISE_SCALE = 10.0
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Dense(eqx.Module):
    """Fully connected layers with ReLU between them."""

    layers: tuple[tuple[Any, Any], ...]

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.ravel()
        for weight, bias in self.layers[:-1]:
            x = jax.nn.relu(x @ weight + bias)
        weight, bias = self.layers[-1]
        return x @ weight + bias


def dense(widths: tuple[int, ...], rng: np.random.Generator, last_bias: Any = 0.0) -> Dense:
    """Weights uniform within 1 / sqrt(inputs), drawn by NumPy so that nothing is compiled."""
    shapes = list(itertools.pairwise(widths))
    weights = [rng.uniform(-1, 1, shape) / math.sqrt(shape[0]) for shape in shapes]
    biases = [*(np.zeros(width) for width in widths[1:-1]), np.zeros(widths[-1]) + last_bias]
    pairs = zip(weights, biases, strict=True)
    return Dense(tuple((w.astype(np.float32), b.astype(np.float32)) for w, b in pairs))


@jax.custom_jvp
def _softplus(x: jax.Array) -> jax.Array:
    """Cheaper than JAX's own, whose relative accuracy in the tail a sum over pixels cannot use."""
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


class BernoulliOutput(eqx.Module):
    """The decoder gives logits."""

    def log_density(self, x: jax.Array, output: jax.Array) -> jax.Array:
        return jnp.sum(x * output - _softplus(output))

    def mean(self, output: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(output)


class GaussianOutput(eqx.Module):
    """The decoder gives means. The noise's sd is known, or learned for all columns or each."""

    free: Any
    known: float | None = None

    @property
    def sd(self) -> Any:
        return self.known or _LEAST_NOISE + jnp.exp(LOG_NOISE_SCALE * self.free)

    def log_density(self, x: jax.Array, output: jax.Array) -> jax.Array:
        return jnp.sum(-0.5 * jnp.square((x - output) / self.sd) - jnp.log(self.sd) - _HALF_LOG_2PI)

    def mean(self, output: jax.Array) -> jax.Array:
        return output


class Autoencoder(eqx.Module):
    """z ~ N(0, I) and x ~ likelihood(decoder(z)), with q(z | x) a diagonal normal. x is flat."""

    encoder: Any
    decoder: Any
    likelihood: BernoulliOutput | GaussianOutput
    row_shape: tuple[int, ...]
    kl_weight: float
    warmup: float

    def encode(self, x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and the log variance of q(z | x)."""
        output = call(self.encoder, x.reshape(self.row_shape), key)
        mean, log_variance = output if isinstance(output, tuple | list) else jnp.split(output, 2)
        return mean, log_variance

    def decode(self, z: jax.Array, key: jax.Array) -> jax.Array:
        return call(self.decoder, z, key).ravel()


def call(module: Any, x: jax.Array, key: jax.Array) -> Any:
    return module(x, key=key) if "key" in inspect.signature(module).parameters else module(x)


def kl_divergence(mean: jax.Array, log_variance: jax.Array) -> jax.Array:
    """KL(q || N(0, I)), summed over the latent dimensions."""
    return 0.5 * jnp.sum(jnp.square(mean) + jnp.expm1(log_variance) - log_variance)


def loss(net: Autoencoder, batch: jax.Array, key: jax.Array, fraction: jax.Array) -> jax.Array:
    """The negative ELBO of each row, from one draw of z, with the KL term annealed."""
    weight = net.kl_weight * (jnp.minimum(fraction / net.warmup, 1) if net.warmup else 1)
    keys = jax.random.split(key, (2, len(batch)))
    mean, log_variance = jax.vmap(net.encode)(batch, keys[0])
    noise = jax.random.normal(key, mean.shape, mean.dtype)
    outputs = jax.vmap(net.decode)(mean + jnp.exp(0.5 * log_variance) * noise, keys[1])
    fit = jax.vmap(net.likelihood.log_density)(batch, outputs)
    return weight * jax.vmap(kl_divergence)(mean, log_variance) - fit


def held_out_loss(net: Autoencoder, *arguments: Any) -> jax.Array:
    return loss(eqx.nn.inference_mode(net), *arguments)


@xla_jit
def encode(net: Autoencoder, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and the sd of q(z | x) for each row."""
    mean, log_variance = jax.vmap(net.encode, (0, None))(X, jax.random.key(0))
    return mean, jnp.exp(0.5 * log_variance)


@xla_jit
def decode(net: Autoencoder, Z: jax.Array) -> tuple[jax.Array]:
    """The mean of x given each row of Z."""
    return (net.likelihood.mean(jax.vmap(net.decode, (0, None))(Z, jax.random.key(0))),)


@xla_jit
def bounds(net: Autoencoder, X: jax.Array, seeds: jax.Array, samples: Any) -> tuple[jax.Array, ...]:
    """For each row: E log p(x | z), the KL term, and log mean p(x, z) / q(z | x), over z ~ q."""

    def one(x: jax.Array, seed: jax.Array) -> tuple[jax.Array, ...]:
        key = hashed_key(seed)
        mean, log_variance = net.encode(x, key)

        def add(index: jax.Array, totals: Any) -> Any:
            noise = jax.random.normal(jax.random.fold_in(key, index), mean.shape, mean.dtype)
            z = mean + jnp.exp(0.5 * log_variance) * noise
            fit = net.likelihood.log_density(x, net.decode(z, key))
            log_weight = fit + 0.5 * jnp.sum(jnp.square(noise) + log_variance - jnp.square(z))
            return totals[0] + (fit - totals[0]) / (index + 1), jnp.logaddexp(totals[1], log_weight)

        fit, total = jax.lax.fori_loop(0, samples, add, (0.0, -jnp.inf))
        return fit, kl_divergence(mean, log_variance), total - jnp.log(samples)

    return jax.vmap(one)(X, seeds)
