"""Compiling a JAX function with XLA or with jigo's native compiler.

XLA takes about a second to compile a training loop. jigo's own compiler takes a quarter of that,
but it works in doubles, so its large products take twice as long. Short jobs on a CPU use it, and
the rest use XLA.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jigo.compiler import Kernel, trace
from jigo.runtime import parallel_map, single_threaded_blas

#: Weights times the rows that pass through them, over a whole job. Beyond this, XLA's single
#: precision makes up for its compile time.
_MOST_PRODUCTS = 8e9
#: Native code copies its arguments into doubles at each call.
_MOST_ARGUMENTS = 2**22
#: XLA otherwise keeps to half the width of AVX-512. Other processors ignore this.
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def xla_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eqx.filter_jit`, with wide vectors if this release of XLA has that option."""
    options: Any = {"compiler_options": _WIDE_VECTORS}
    compiled = eqx.filter_jit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments, **named)
        except jax.errors.JaxRuntimeError as error:
            if not any(option in str(error) for option in _WIDE_VECTORS):
                raise
        compiled = eqx.filter_jit(function)
        return compiled(*arguments, **named)

    return call


def is_small(products: float, arguments: Any, device: jax.Device) -> bool:
    """Whether to try native code for a job of this size."""
    arrays = jax.tree.leaves(eqx.filter(arguments, eqx.is_array))
    floats = (jax.dtypes.canonicalize_dtype(a.dtype) for a in arrays if eqx.is_inexact_array(a))
    return (
        device.platform == "cpu"
        and 0 < products <= _MOST_PRODUCTS
        and sum(array.size for array in arrays) <= _MOST_ARGUMENTS
        and all(dtype == np.float32 for dtype in floats)
        and all(isinstance(array.dtype, np.dtype) for array in arrays)
    )


def run_native(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any] | None:
    """`function` of each tuple of arguments, in threads, or None if it has no native form.

    The arguments are any pytrees. The results are NumPy arrays, with floats rounded to float32.
    That also keeps a decaying moment of Adam from ever becoming a slow denormal double.
    """
    leaves, structure = jax.tree.flatten(calls[0])
    places = [position for position, leaf in enumerate(leaves) if eqx.is_array(leaf)]
    kinds = [jax.ShapeDtypeStruct(x.shape, x.dtype) if eqx.is_array(x) else x for x in leaves]
    compiled = _compile(function, structure, tuple(kinds))
    if compiled is None:
        return None
    kernel, results = compiled

    def call(arguments: Any) -> Any:
        given = jax.tree.leaves(arguments)
        found = jax.tree.unflatten(jax.tree.structure(results), kernel(*(given[k] for k in places)))
        with np.errstate(over="ignore"):
            return jax.tree.map(_narrowed, found, results)

    with single_threaded_blas():
        return list(parallel_map(call, calls))


@functools.lru_cache(maxsize=32)
def _compile(function: Callable[..., Any], structure: Any, kinds: tuple[Any, ...]) -> Any:
    """A kernel and the shapes of its results, or None."""
    arrays = {k: kind for k, kind in enumerate(kinds) if isinstance(kind, jax.ShapeDtypeStruct)}
    results = None

    def of_doubles(*doubles: Any) -> Any:
        nonlocal results
        leaves = list(kinds)
        for (position, kind), value in zip(arrays.items(), doubles, strict=True):
            leaves[position] = value if kind.dtype.kind == "f" else value.astype(kind.dtype)
        found = function(*jax.tree.unflatten(structure, leaves))
        results = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), found)
        return jax.tree.leaves(found)

    try:
        program = trace(of_doubles, [kind.shape for kind in arrays.values()])
    except (NotImplementedError, TypeError):
        # A user's code may insist on float32. If it is simply wrong, XLA will say so.
        return None
    kernel = Kernel(program, len(arrays))
    return (kernel, results) if kernel.backend == "native" else None


def _narrowed(doubles: np.ndarray, kind: Any) -> np.ndarray:
    return doubles.astype(np.float32 if kind.dtype.kind == "f" else kind.dtype)


def to_device(tree: Any, device: jax.Device) -> Any:
    """`tree` with its arrays on `device`."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    return eqx.combine(jax.device_put(arrays, device), rest)
