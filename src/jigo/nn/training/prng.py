"""Two fast generators for `jax.random`. On a CPU, Threefry costs more than the layers it masks.

`seeded_key` is for training, and a saved network depends on its stream. It is a multiplicative
congruential generator: a key is an odd k < 2²⁶, and its draws are k·aᵢ mod 2²⁶ for a fixed table of
random odd aᵢ. A double holds those products exactly, so the native compiler gets the same draws as
XLA. Multiplying by k permutes the odd residues, so the draws are as uniform as the table is.

`hashed_key` is for Monte Carlo averages, which need more than 2²⁵ distinct keys. It has 64 bits,
and hashes a counter with two rounds of MurmurHash3's finaliser.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

# Each use of a key has a stream of its own. Any distinct constants would do.
_CHILD, _FOLD, _HIGH, _LOW = np.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], np.uint32)
_BITS = 26
PERIOD, NAME = 2**_BITS, "jigo_plain"
DRAW, SPLIT, SHIFT = range(3)


def _mix(word: jax.Array) -> jax.Array:
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def _words(key: jax.Array, stream: Any, shape: tuple[int, ...]) -> jax.Array:
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _mix(_mix(counter + key[0]) ^ (key[1] ^ stream))


def _hashed_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    low = _words(key, _LOW, shape).astype(f"uint{width}")
    return low | _words(key, _HIGH, shape).astype(low.dtype) << 32 if width == 64 else low


def _fold_in(key: jax.Array, data: Any) -> jax.Array:
    return _words(key, _FOLD ^ _mix(jnp.asarray(data, jnp.uint32)), (2,))


_HASHED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, jnp.uint32), seed),
    split=lambda key, shape: _words(key, _CHILD, (*shape, 2)),
    random_bits=_hashed_bits,
    fold_in=_fold_in,
    name="jigo_hashed",
)


def hashed_key(words: Any) -> jax.Array:
    """A key for `jax.random` from two random 32-bit words."""
    return jax.random.wrap_key_data(words, impl=_HASHED)


def table(stream: int, shape: Sequence[int]) -> np.ndarray:
    # A saved fit depends on these numbers, and NumPy promises to keep only the raw stream.
    words = np.random.PCG64(stream).random_raw(math.prod(shape)).reshape(shape)
    return (words % PERIOD | 1).astype(np.uint32)


def _residue(x: Any) -> jax.Array:
    return x & np.uint32(PERIOD - 1)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    high = key[0] * table(DRAW, shape) << 32 - _BITS
    # A float32 takes the top 23 bits. Samplers of integers need the others to be good too.
    word = high ^ _mix(high) >> 23
    if width == 64:
        return word.astype(np.uint64) << 32 | _mix(word).astype(np.uint64)
    return (word >> 32 - width).astype(f"uint{width}")


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    # Products alone would commute, and give two branches of a tree of splits the same key.
    return _residue(key[0] * table(SPLIT, shape) + 2 * table(SHIFT, shape))[..., None]


_PLAIN = define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: _residue(2 * seed.astype(np.uint32) + 1)[None],
    split=_split,
    random_bits=_bits,
    fold_in=lambda key, data: _residue(_mix(_mix(key) + jnp.asarray(data, np.uint32)) | 1),
    name=NAME,
    tag="plain",
)


def seeded_key(seed: Any) -> jax.Array:
    """A key for `jax.random` from a random integer. Seeds in a pattern give draws in a pattern."""
    return jax.random.key(seed, impl=_PLAIN)


def is_key(thing: Any) -> bool:
    dtype = getattr(getattr(thing, "aval", thing), "dtype", float)
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
