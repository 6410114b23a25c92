"""Rewrites the draws of `prng.seeded_key` in doubles, for the native compiler."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import STATIC_VIEWS, bind, interpret
from jigo.nn.training.prng import DRAW, NAME, PERIOD, SHIFT, SPLIT, is_key, table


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


class _Bits(NamedTuple):
    """Random bits, held as the uniform draw that they will become.

    `jax.random.uniform` shifts them into a float's mantissa, sets the exponent to that of 1, and
    reinterprets the result, a number from 1 to 2. No other use of the bits can be followed.
    """

    uniform: jax.Array
    #: The primitives still to come, each with its constant.
    steps: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, uniform: jax.Array, width: int) -> "_Bits":
        if width not in (32, 64):
            raise NotImplementedError(f"{width} random bits")
        one = np.ones((), f"float{width}")
        shift = "shift_right_logical", width - np.finfo(one.dtype).nmant
        exponent, cast = ("or", one.view(f"uint{width}")), ("bitcast_convert_type", one.dtype)
        return cls(uniform, (shift, exponent, cast))

    def after(self, equation: Any, *others: Any) -> Any:
        primitive, (wanted, constant) = equation.primitive.name, self.steps[0]
        if primitive == wanted == "bitcast_convert_type":
            if equation.params["new_dtype"] == constant:
                return self.uniform + 1.0
        elif primitive == wanted and _equals(others[0], constant):
            return self._replace(steps=self.steps[1:])
        raise NotImplementedError(f"`{primitive}` of random bits")


def _equals(operand: Any, constant: Any) -> bool:
    return isinstance(operand, np.ndarray) and bool(np.all(operand == constant))


def _evaluate(program: Any, arguments: Sequence[Any], sampling: bool = False) -> list[Any]:
    """`sampling` is set within a call that takes a key."""

    def apply(equation: Any, operands: list[Any]) -> list[Any]:
        primitive = equation.primitive.name
        if any(isinstance(operand, _Bits) for operand in operands[1:]):
            raise NotImplementedError(f"`{primitive}` of random bits")
        if operands and isinstance(operands[0], _Bits):
            return [operands[0].after(equation, *operands[1:])]
        if primitive == "random_seed" and equation.params["impl"].name == NAME:
            seed = jax.lax.convert_element_type(operands[0], float)
            return [_fraction((2 * seed + 1) / PERIOD)]
        if primitive == "erf_inv" and sampling:
            return [_inverse_erf(operands[0])]
        if any(is_key(atom) for atom in equation.invars):
            return _of_keys(equation, operands)
        return bind(equation, operands)

    outputs = interpret(program, arguments, apply, lambda constant: constant)
    if any(isinstance(output, _Bits) for output in outputs):
        raise NotImplementedError("random bits")
    return outputs


def _of_keys(equation: Any, operands: list[Any]) -> list[Any]:
    primitive, parameters = equation.primitive.name, equation.params
    if any(is_key(operand) for operand in operands):
        raise NotImplementedError("a key that was made elsewhere")
    if primitive == "jit":
        return _evaluate(parameters["jaxpr"], operands, sampling=True)
    if primitive == "random_bits":
        uniform = _fraction(_products(operands[0], DRAW, parameters["shape"]))
        return [_Bits.of(uniform, parameters["bit_width"])]
    if primitive == "random_split":
        shifts = 2 * table(SHIFT, parameters["shape"]) / PERIOD
        return [_fraction(_products(operands[0], SPLIT, parameters["shape"]) + shifts)]
    if primitive in STATIC_VIEWS:
        return bind(equation, operands)
    raise NotImplementedError(f"`{primitive}` of a key")


def _products(keys: jax.Array, stream: int, shape: Sequence[int]) -> jax.Array:
    return keys.reshape(*keys.shape, *[1] * len(shape)) * table(stream, shape).astype(float)


def _fraction(x: jax.Array) -> jax.Array:
    return x - jax.lax.floor(x)


def _inverse_erf(x: jax.Array) -> jax.Array:
    """To single precision, by the two polynomials of Giles (2010)."""
    w = -jnp.log((1 - x) * (1 + x))
    central = [2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087]
    central += [-0.00125372503, -0.00417768164, 0.246640727, 1.50140941]
    tail = [-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773]
    tail += [-0.0076224613, 0.00943887047, 1.00167406, 2.83297682]
    return x * jax.lax.select(w < 5, _horner(central, w - 2.5), _horner(tail, jnp.sqrt(w) - 3))


def _horner(coefficients: list[float], x: jax.Array) -> jax.Array:
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total = jax.lax.add(jax.lax.mul(total, x), coefficient)
    return total
