"""Evaluating a kernel at many positions in one native call, and the search for valid starts."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from jigo.compiler import INT, POINTER, IRFunction, Kernel, MachineCode, aligned_zeros, host, link
from jigo.runtime import parallel_map

#: From positions of shape (n, d) to log densities (n,) and gradients (n, d).
LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
T = TypeVar("T")
#: Roughly how many instructions pay for starting a thread.
_WORK_PER_THREAD = 3_000_000
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)


@functools.cache
def _row_loop() -> MachineCode:
    """`each_row(pointers, sizes, positions, extras, results)`, which runs a kernel on each row.

    `pointers` are the kernel's address and its five arguments. `sizes` are the number of rows and
    the three arrays' widths. Numba could do this, but takes longer to start than most fits take.
    """
    code = IRFunction("each_row", 5, host())
    pointers, sizes, *arrays = code.arguments
    kernel, *arguments = (pointers.offset(k).load(POINTER) for k in range(6))
    count, *widths = (sizes.offset(k).load(INT) for k in range(4))
    with code.count(0, count) as row:
        rows = [array.offset(row * width) for array, width in zip(arrays, widths, strict=True)]
        for k in (0, 1):
            code.call("memcpy", POINTER, 1, arguments[k], rows[k], widths[k] * 8)
        code.call_at(kernel, *arguments)
        code.call("memcpy", POINTER, 1, rows[2], arguments[2], widths[2] * 8)
    return link([code])


class _RowRunner:
    """One thread's buffers for running a kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.memory = [aligned_zeros(size) for size in (*kernel.sizes, kernel.scratch_size)]
        address, data = kernel.pointers
        self._pointers = (ctypes.c_void_p * 6)(address, *(m.ctypes.data for m in self.memory), data)
        # An address keeps nothing alive, and threads that race to fill a cache each get their own.
        self._code = _row_loop()
        self._each_row = _SIGNATURE(self._code.address("each_row"))

    def run(self, *arrays: np.ndarray) -> None:
        if count := len(arrays[0]):
            sizes = (ctypes.c_int64 * 4)(count, *(array.shape[1] for array in arrays))
            self._each_row(self._pointers, sizes, *(array.ctypes.data for array in arrays))


class BatchEvaluator:
    """A kernel with working memory of its own. Its settings start at 0."""

    def __init__(self, kernel: Kernel, cores: int = 1) -> None:
        self.kernel = kernel
        self._runners = [
            _RowRunner(kernel) for _ in range(cores if kernel.backend == "native" else 1)
        ]

    def set(self, settings: np.ndarray) -> None:
        """Replace the last of the kernel's settings."""
        for runner in self._runners:
            runner.memory[1][self.kernel.sizes[1] - len(settings) :] = settings

    def outputs(self, positions: np.ndarray, extras: np.ndarray | None = None) -> np.ndarray:
        """A row of outputs for each position. `extras` has a row of first settings for each."""
        kernel, count = self.kernel, len(positions)
        positions = np.ascontiguousarray(positions, float)
        extras = np.empty((count, 0)) if extras is None else np.ascontiguousarray(extras, float)
        assert positions.shape == (len(extras), kernel.sizes[0])
        assert extras.shape[1] <= kernel.sizes[1]
        results = np.empty((count, kernel.sizes[2]))
        threads = min(len(self._runners), count, count * kernel.cost // _WORK_PER_THREAD)
        if threads < 2:
            self._runners[0].run(positions, extras, results)
        else:
            parts = (np.array_split(array, threads) for array in (positions, extras, results))
            tasks = list(zip(self._runners, *parts, strict=False))
            list(parallel_map(lambda task: _RowRunner.run(*task), tasks, threads))
        kernel.check()
        return results

    def __call__(
        self, positions: np.ndarray, extras: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradients, for a kernel that gives those."""
        results = self.outputs(positions, extras)
        return results[:, 0], results[:, 1:]


def usable(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Where both the value and the gradient are finite."""
    return np.isfinite(values + gradients.sum(-1))


def find_starts(valid: Callable[[int, float], Iterable[T]], count: int, attempts: int) -> list[T]:
    """The first `count` starts that are found, or fewer if the attempts run out.

    `valid(attempt, width)` draws candidates from `width` times the usual range, and gives those
    that are possible. After ten attempts the range is in turn shrunk, which cures overflow, and
    stretched, which finds a distant support, by up to 2**15, as in `jigo.mcmc.initialisation`.
    """
    found: list[T] = []
    for attempt in range(attempts):
        power = 15 * max(0, attempt - 10) / attempts
        found.extend(valid(attempt, 2.0 ** (power if attempt % 2 else -power)))
        if len(found) >= count:
            break
    return found[:count]
