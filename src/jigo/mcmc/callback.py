"""A log density in plain Python, behind the same function pointer as a compiled one."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np

from jigo.compiler import POINTERS


class Callback:
    """`function` of a vector of this size, with what the samplers use of a `Kernel`."""

    backend, shares_work, scratch_size = "python", False, 0
    #: Unknown, so it is taken to be slow until a slice of it has been timed.
    cost = 10**9

    def __init__(self, function: Callable[[np.ndarray], float], size: int) -> None:
        self.function, self.sizes = function, [size, 0, 1]
        self._failures: list[BaseException] = []
        failures = self._failures

        @functools.cache
        def views(inputs: int, output: int) -> tuple[np.ndarray, ctypes.c_double]:
            position = np.ctypeslib.as_array((ctypes.c_double * size).from_address(inputs))
            return position, ctypes.c_double.from_address(output)

        def call(inputs: int, _settings: int, output: int, _scratch: int, _data: int) -> None:
            position, result = views(inputs, output)
            try:
                result.value = math.nan if failures else function(position.copy())
            except BaseException as failure:
                # An exception cannot pass through native code; `check` raises it afterwards.
                failures.append(failure)
                result.value = math.nan

        self._pointer = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * POINTERS)(call)
        self.pointers = (ctypes.cast(self._pointer, ctypes.c_void_p).value or 0, 0)

    def check(self) -> None:
        """Raise the exception, if any, that a call through the pointer has met."""
        if self._failures:
            raise self._failures.pop()
