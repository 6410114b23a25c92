"""Array functions that run in NumPy on known values and in ``jax.numpy`` on traced ones.

``ops.log``, ``ops.where`` and the rest take their names from NumPy. A formula written with them
serves twice: on its own it runs at once with nothing to compile, and inside a model the parts that
depend on no parameter become constants before the compiler sees them.
"""

import builtins
import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo._typing import Array as Array
from jigo._typing import Shape as Shape
from jigo.runtime import float64

# Up to this size, a Python loop over `math` is quicker than importing SciPy.
_SMALL = 20_000
# Up to this many steps, a Python loop is quicker than compiling a scan.
_LONG = 1_000
# Testing for these first is several times quicker than asking JAX.
_KNOWN = frozenset({np.ndarray, np.float64, np.bool_, float, int, bool, type(None)})
_NUMBERS = frozenset({np.float64, float})
_TRUTHS = frozenset({np.bool_, bool})
# On one number, silencing NumPy costs several times as much as the function that it silences.
_silenced = ContextVar("silenced", default=False)

#: The builtin is the quickest on numbers, but type checkers lose a union through it.
abs: Callable[[Any], Any] = builtins.abs
#: The sum of a list of arrays, which is never the empty sum 0.
add_all: Callable[[Any], Any] = builtins.sum


def traced(*values: Any) -> bool:
    """Whether any of the values, or of the items of a list among them, belongs to JAX."""
    for value in values:
        if type(value) in _KNOWN:
            continue
        if traced(*value) if isinstance(value, list | tuple) else isinstance(value, jax.Array):
            return True
    return False


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    # `any`, `max`, `sum` and others land here too, so this module must not use those builtins.
    globals()[name] = function = _dispatcher(name)
    return function


def _dispatcher(name: str) -> Callable[..., Array]:
    known_form, traced_form = getattr(np, name), getattr(jnp, name)
    silent_form = np.errstate(all="ignore")(known_form)

    def apply(*args: Any, **options: Any) -> Array:
        for value in args:
            if type(value) not in _KNOWN and traced(value):
                return traced_form(*args, **options)
        return (known_form if _silenced.get() else silent_form)(*args, **options)

    return apply


@np.errstate(all="ignore")
def silently(function: Callable[..., Any], *args: Any) -> Any:
    """``function(*args)`` with none of NumPy's floating-point warnings."""
    token = _silenced.set(True)
    try:
        return function(*args)
    finally:
        _silenced.reset(token)


def where(condition: Any, if_so: Any, if_not: Any) -> Any:
    # NumPy would give an array of no axes, on which arithmetic is ten times slower.
    if type(condition) in _TRUTHS and type(if_so) in _NUMBERS and type(if_not) in _NUMBERS:
        return np.float64(if_so if condition else if_not)
    return (jnp if traced(condition, if_so, if_not) else np).where(condition, if_so, if_not)


@functools.cache
def scipy_special() -> Any:
    """``scipy.special``, imported on first use."""
    import scipy.special

    return scipy.special


def either(condition: Array, if_so: tuple[Any, ...], if_not: tuple[Any, ...]) -> Array:
    """``where`` between two costly calls on known values, each made only where it is chosen.

    A call is a function followed by its arguments.
    """
    arguments = if_so[1:] + if_not[1:]
    if type(condition) in _TRUTHS and _NUMBERS.issuperset(map(type, arguments)):
        function, *operands = if_so if condition else if_not
        return function(*operands)
    shape = np.broadcast_shapes(*map(np.shape, (condition, *arguments)))
    result = np.empty(shape or 1)
    for (function, *operands), mask in (if_so, condition), (if_not, ~condition):
        at = np.nonzero(np.broadcast_to(mask, result.shape))
        chosen = (np.broadcast_to(x, result.shape)[at] if np.ndim(x) else x for x in operands)
        result[at] = function(*chosen)
    return result.reshape(shape)


def _single(x: Array) -> bool:
    return type(x) in _NUMBERS or not np.ndim(x)


def lgamma(x: Any) -> Any:
    if traced(x):
        return lax.lgamma(x.astype(float))
    if _single(x) and 0 < x < 1e300:
        return np.float64(math.lgamma(x))
    if np.size(x) <= _SMALL and np.all((x > 0) & (x < 1e300)):
        return np.vectorize(math.lgamma, otypes=[float])(x)
    return scipy_special().gammaln(x)


def erfc(x: Any) -> Any:
    if traced(x):
        return lax.erfc(x)
    if _single(x):
        return np.float64(math.erfc(x))
    if np.size(x) <= _SMALL:
        return np.vectorize(math.erfc, otypes=[float])(x)
    return scipy_special().erfc(x)


def diagonal(x: Array) -> Array:
    if not traced(x):
        return np.diagonal(x, axis1=-2, axis2=-1)
    size = x.shape[-1]
    return x.reshape((*x.shape[:-2], size * size))[..., :: size + 1]


def transpose(x: Array) -> Array:
    return x.swapaxes(-1, -2)


def cholesky(x: Any) -> Any:
    """The lower Cholesky factor, or NaN for a matrix that is not positive definite."""
    if traced(x):
        return lax.linalg.cholesky(x, symmetrize_input=False)
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        return np.full_like(x, np.nan) if x.ndim == 2 else np.stack([cholesky(one) for one in x])


def traceable(x: Array) -> jax.Array:
    """A float array of JAX's own, as its ``lax`` functions and traced indices need."""
    return jnp.asarray(x, float)


def _scan(step: Callable[..., Any], shared: Array, carry: Array, inputs: Array) -> Array:
    return lax.scan(functools.partial(step, shared), traceable(carry), inputs)[1]


_compiled_scan = jax.jit(_scan, static_argnums=0)


def scan(step: Callable[..., Any], shared: Any, carry: Array, inputs: Array) -> Array:
    """The stacked outputs of ``lax.scan`` over ``step(shared, carry, item)``.

    ``step`` must be a module's function, by which a long scan finds its compiled code again.
    """
    if traced(shared, carry, inputs):
        return _scan(step, shared, carry, inputs)
    if len(inputs) > _LONG:
        with float64(), jax.ensure_compile_time_eval():
            return np.asarray(_compiled_scan(step, shared, carry, inputs))
    outputs = []
    for item in inputs:
        carry, output = step(shared, carry, item)
        outputs.append(output)
    return np.stack(outputs)


def constant(x: Array) -> Array:
    """The same value with no derivative."""
    return lax.stop_gradient(x) if traced(x) else x


def never(condition: Array | np.bool_ | bool) -> bool:
    """Whether a condition is known, before tracing, to hold nowhere."""
    if type(condition) in _TRUTHS:
        return not condition
    return not traced(condition) and not np.count_nonzero(condition)


def always(condition: Array | np.bool_ | bool) -> bool:
    """Whether a condition is known, before tracing, to hold everywhere."""
    if type(condition) in _TRUTHS:
        return bool(condition)
    return not traced(condition) and bool(np.all(condition))


def pad_left(x: Array, ndim: int) -> Array:
    """Add leading axes of size 1 until there are at least ``ndim`` axes."""
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


def with_derivative(rule: Callable[..., Any]) -> Callable[[Callable[..., Array]], Any]:
    """Like ``jax.custom_jvp`` with ``rule``, but a call on known values stays in NumPy."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        differentiable = jax.custom_jvp(function)
        differentiable.defjvp(rule)

        @functools.wraps(function)
        def apply(*args: Array) -> Array:
            if not traced(*args):
                return function(*args)
            return differentiable(*map(traceable, args))

        return apply

    return decorate
