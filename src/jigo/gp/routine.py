"""A compiled JAX function of fixed shapes, called many times on memory that it keeps."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import compiler

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)


def compiled(function: Callable[..., Any], *shapes: tuple[int, ...]) -> compiler.Kernel:
    return compiler.Kernel(compiler.trace(function, shapes), len(shapes))


class Routine:
    """Write into `inputs`, call it, and read the results before the next call overwrites them.

    The code may be shared among threads, but each needs a Routine of its own.
    """

    def __init__(self, code: compiler.Kernel) -> None:
        self._code = code
        self._memory = [compiler.aligned_zeros(n) for n in (*code.sizes, code.scratch_size)]
        self._pointers = [array.ctypes.data for array in (*self._memory, code.data)]
        self._function = _SIGNATURE(code.address)
        self.inputs = compiler.unpack(self._memory[0], code.input_shapes)
        self._outputs = compiler.unpack(self._memory[2], code.output_shapes)

    def __call__(self) -> Sequence[np.ndarray]:
        self._function(*self._pointers)
        self._code.check()
        return self._outputs


def fill(target: np.ndarray, values: np.ndarray, padding: float | None = None) -> None:
    """Copy `values`, and make up the last axis with `padding` or else with their last entry."""
    count = values.shape[-1]
    target[..., :count] = values
    if count < target.shape[-1]:
        target[..., count:] = values[..., -1:] if padding is None else padding


def spans(count: int, size: int) -> list[slice]:
    """`range(count)` in slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
