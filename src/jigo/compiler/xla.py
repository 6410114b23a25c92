"""The fallback for a jaxpr that has no native form: running it with XLA."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from jigo.compiler.jaxprs import nested, unwrap_jaxpr
from jigo.runtime import float64, require_xla, xla_pool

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
        self._device, self._sending = device, threading.Lock()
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

    def __call__(self, given: Sequence[np.ndarray], *groups: np.ndarray) -> np.ndarray:
        # A fork inherits the kernels of its parent.
        require_xla()
        with self._turn, float64(self._device):
            # Chains that start together would each send a copy.
            with self._sending:
                data = self._on_device
            return np.asarray(self._packed(np.concatenate(groups), data, given))
