"""A jaxpr run by XLA, behind a C function pointer with the signature of a native kernel."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from jigo.compiler.frame import POINTERS
from jigo.compiler.lowering import nested, unwrap_jaxpr
from jigo.runtime import float64, require_xla, xla_pool

SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * POINTERS)
_LAPACK = {"cholesky", "triangular_solve", "lu", "qr", "geqrf", "eig", "eigh", "svd", "schur"}


def _waits_for_pool(equation: Any) -> bool:
    name = equation.primitive.name
    return name == "fft" or (name in _LAPACK and equation.invars[0].aval.ndim > 2)


class XlaFunction:
    """`program` of packed arguments, which `split` unpacks, and of given data.

    XLA is not started until the first call.
    """

    def __init__(self, program: Any, split: Callable[[Any], list[Any]], device: Any) -> None:
        jaxpr, self._constants = unwrap_jaxpr(program)
        self._device = device
        self._turn = xla_pool if any(map(_waits_for_pool, nested(jaxpr.eqns))) else nullcontext()

        @jax.jit
        def packed(arguments: Any, constants: Any, given: Any) -> Any:
            outputs = jax.core.eval_jaxpr(jaxpr, constants, *split(arguments), *given)
            return jax.numpy.concatenate([o.ravel() for o in outputs], dtype=np.float64)

        self._packed = packed

    @functools.cached_property
    def _on_device(self) -> Any:
        # As arguments the data are sent once. In a closure they would be part of the compiled code.
        return jax.device_put(list(self._constants), self._device)

    def __call__(self, arguments: np.ndarray, given: Sequence[np.ndarray]) -> np.ndarray:
        # A fork inherits the kernels of its parent.
        require_xla()
        with self._turn, float64(self._device):
            return np.asarray(self._packed(arguments, self._on_device, given))


class Callback:
    """A pointer to `function`. `sizes` counts the doubles of inputs, settings and outputs."""

    def __init__(
        self, function: XlaFunction, sizes: Sequence[int], given: Sequence[np.ndarray] = ()
    ) -> None:
        self.function, self._sizes, self._given = function, sizes, list(given)
        self._failure: BaseException | None = None
        self._pointer = SIGNATURE(self._call)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

    def _call(self, *pointers: int) -> None:
        inputs, settings, outputs = (
            np.ctypeslib.as_array((ctypes.c_double * size).from_address(pointer))
            for size, pointer in zip(self._sizes, pointers, strict=False)
        )
        outputs[:] = np.nan
        if self._failure is None:
            try:
                outputs[:] = self.function(np.concatenate([inputs, settings]), self._given)
            except BaseException as failure:
                # An exception cannot pass through native code; `check` raises it afterwards.
                self._failure = failure

    def check(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
