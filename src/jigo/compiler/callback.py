"""A Python function behind a C function pointer with the signature of a native kernel."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jigo.compiler.frame import POINTERS

SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * POINTERS)


class Callback:
    """Sets `outputs = function(inputs, settings)`, on flat arrays of these three `sizes`.

    The arguments are views of the caller's memory. An exception cannot pass through native code,
    so from then on the outputs are NaN, until `check` raises it.
    """

    def __init__(
        self, function: Callable[[np.ndarray, np.ndarray], Any], sizes: Sequence[int]
    ) -> None:
        failures = self._failures = list[BaseException]()

        @functools.lru_cache(64)
        def views(*pointers: int) -> list[np.ndarray]:
            return [
                np.ctypeslib.as_array((ctypes.c_double * size).from_address(pointer or 0))
                for size, pointer in zip(sizes, pointers, strict=True)
            ]

        def call(*pointers: int) -> None:
            inputs, settings, outputs = views(*pointers[:3])
            try:
                outputs[...] = np.nan if failures else function(inputs, settings)
            except BaseException as failure:
                failures.append(failure)
                outputs[...] = np.nan

        self._pointer = SIGNATURE(call)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

    def check(self) -> None:
        """Raise the exception, if any, that a call through `address` has met."""
        if self._failures:
            failure, self._failures[:] = self._failures[0], []
            raise failure


class PythonKernel(Callback):
    """A scalar function of a vector of this size, with the attributes that a sampler needs."""

    backend, shares_work, scratch_size = "python", False, 0
    #: Unknown, so it is taken to be slow until it has been timed.
    cost = 10**9

    def __init__(self, function: Callable[[np.ndarray], float], size: int) -> None:
        self.function, self.sizes = function, [size, 0, 1]
        super().__init__(lambda position, _: function(position.copy()), self.sizes)
        self.pointers = (self.address, 0)
