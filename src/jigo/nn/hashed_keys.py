"""JAX random keys that are cheap enough to draw a mask bit for every activation.

On a CPU, Threefry is slow to compile and costs more than the layers that it masks. These keys hash
a counter with two rounds of MurmurHash3's finaliser, which XLA fuses into the loop that reads them.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

# Each use of a key has a stream of its own. Any distinct constants would do.
_SPLIT, _FOLD, _HIGH, _LOW = np.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], np.uint32)


def mix(word: jax.Array) -> jax.Array:
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def _words(key: jax.Array, stream: Any, shape: tuple[int, ...]) -> jax.Array:
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return mix(mix(counter + key[0]) ^ (key[1] ^ stream))


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    low = _words(key, _LOW, shape).astype(f"uint{width}")
    return low | _words(key, _HIGH, shape).astype(low.dtype) << 32 if width == 64 else low


def _fold_in(key: jax.Array, data: Any) -> jax.Array:
    return _words(key, _FOLD ^ mix(jnp.asarray(data, jnp.uint32)), (2,))


_HASHED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, jnp.uint32), seed),
    split=lambda key, shape: _words(key, _SPLIT, (*shape, 2)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="jigo_hashed",
)


def hashed_key(words: Any) -> jax.Array:
    """A key for `jax.random` from two random 32-bit words."""
    return jax.random.wrap_key_data(words, impl=_HASHED)
