"""Random keys that give the same draws in XLA's integers and in the native compiler's doubles.

A key is an odd k < 2²⁶, and its draws are k·aᵢ mod 2²⁶ for a fixed table of random odd aᵢ. A double
holds those products exactly. Multiplying by k permutes the odd residues, so for every key the draws
are as independent and as uniform as the table is.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.extend.random import define_prng_impl

from jigo.compiler import STATIC_VIEWS, bind, interpret
from jigo.nn.hashed_keys import mix

_BITS = 26
_PERIOD = 2**_BITS
_DRAW, _SPLIT, _SHIFT = range(3)
#: How `jax.random.uniform` makes a number from 1 to 2 out of bits, and what that adds to a draw.
_FROM_BITS = {"shift_right_logical": 0.0, "or": 0.0, "bitcast_convert_type": 1.0}


def _table(stream: int, shape: Sequence[int]) -> np.ndarray:
    # A saved fit depends on these numbers, and NumPy promises to keep only the raw stream.
    words = np.random.PCG64(stream).random_raw(math.prod(shape)).reshape(shape)
    return (words % _PERIOD | 1).astype(np.uint32)


def _residue(x: Any) -> jax.Array:
    return x & np.uint32(_PERIOD - 1)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    high = key[0] * _table(_DRAW, shape) << 32 - _BITS
    # A float32 takes the top 23 bits. Samplers of integers need the others to be good too.
    word = high ^ mix(high) >> 23
    if width == 64:
        return word.astype(np.uint64) << 32 | mix(word).astype(np.uint64)
    return (word >> 32 - width).astype(f"uint{width}")


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    # Products alone would commute, and give two branches of a tree of splits the same key.
    return _residue(key[0] * _table(_SPLIT, shape) + 2 * _table(_SHIFT, shape))[..., None]


_PLAIN = define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: _residue(2 * seed.astype(np.uint32) + 1)[None],
    split=_split,
    random_bits=_bits,
    fold_in=lambda key, data: _residue(mix(mix(key) + jnp.asarray(data, np.uint32)) | 1),
    name="jigo_plain",
    tag="plain",
)


def seeded_key(seed: Any) -> jax.Array:
    """A key for `jax.random` from a random integer. Seeds in a pattern give draws in a pattern."""
    return jax.random.key(seed, impl=_PLAIN)


def in_doubles(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of arrays, with each key that `seeded_key` makes in it held as k / 2²⁶.

    Splitting works, and so does any sampler built on uniform draws, such as `bernoulli` and
    `normal`. Other uses of a key raise NotImplementedError.
    """

    def translated(*arguments: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = _evaluate(program, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return translated


def _evaluate(program: Any, arguments: Sequence[Any], name: str = "") -> list[Any]:
    drawn: set[Any] = set()

    def apply(equation: Any, operands: list[Any]) -> list[Any]:
        primitive = equation.primitive.name
        variables = [atom for atom in equation.invars if not isinstance(atom, Literal)]
        if drawn.intersection(variables):
            if primitive not in _FROM_BITS:
                raise NotImplementedError(f"`{primitive}` of random bits")
            outputs = [operands[0] + _FROM_BITS[primitive]]
            drawn.update(() if _FROM_BITS[primitive] else equation.outvars)
        elif primitive == "random_bits" and name == "_uniform":
            outputs = [_fraction(_products(operands[0], _DRAW, equation.params["shape"]))]
            drawn.update(equation.outvars)
        elif primitive == "random_seed" and equation.params["impl"].name == "jigo_plain":
            seed = jax.lax.convert_element_type(operands[0], float)
            outputs = [_fraction((2 * seed + 1) / _PERIOD)]
        elif primitive == "erf_inv" and name == "_normal_real":
            outputs = [_inverse_erf(operands[0])]
        elif any(_is_key(atom) for atom in variables):
            outputs = _of_keys(equation, operands)
        else:
            outputs = bind(equation, operands)
        return outputs

    return interpret(program, arguments, apply, lambda constant: constant)


def _of_keys(equation: Any, operands: list[Any]) -> list[Any]:
    primitive, parameters = equation.primitive.name, equation.params
    if any(_is_key(operand) for operand in operands):
        raise NotImplementedError("a key that was made elsewhere")
    if primitive == "jit":
        return _evaluate(parameters["jaxpr"], operands, parameters["name"])
    if primitive == "random_split":
        shifts = 2 * _table(_SHIFT, parameters["shape"]) / _PERIOD
        return [_fraction(_products(operands[0], _SPLIT, parameters["shape"]) + shifts)]
    if primitive in STATIC_VIEWS:
        return bind(equation, operands)
    raise NotImplementedError(f"`{primitive}` of a key")


def _is_key(thing: Any) -> bool:
    dtype = getattr(getattr(thing, "aval", thing), "dtype", float)
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def _products(keys: Any, stream: int, shape: Sequence[int]) -> Any:
    return keys.reshape(*keys.shape, *[1] * len(shape)) * _table(stream, shape).astype(float)


def _fraction(x: Any) -> Any:
    return x - jax.lax.floor(x)


def _inverse_erf(x: Any) -> Any:
    """To single precision, by the two polynomials of Giles (2010)."""
    w = -jnp.log((1 - x) * (1 + x))
    central = [2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087]
    central += [-0.00125372503, -0.00417768164, 0.246640727, 1.50140941]
    tail = [-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773]
    tail += [-0.0076224613, 0.00943887047, 1.00167406, 2.83297682]
    return x * jax.lax.select(w < 5, _horner(central, w - 2.5), _horner(tail, jnp.sqrt(w) - 3))


def _horner(coefficients: list[float], x: Any) -> Any:
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total = jax.lax.add(jax.lax.mul(total, x), coefficient)
    return total
