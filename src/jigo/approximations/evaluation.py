"""A kernel at many positions for the price of one Python call."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from jigo.compiler import Kernel, aligned_zeros
from jigo.samplers.lanes import WIDTH, call, pointer

#: From positions of shape (n, d) to log densities (n,) and gradients (n, d).
LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
#: Roughly how many instructions pay for starting a thread.
_WORK_PER_THREAD = 3_000_000


@numba.njit(cache=True, nogil=True)
def _run(
    kernel: tuple[int, int],
    memory: np.ndarray,
    offsets: tuple[int, ...],
    positions: np.ndarray,
    extras: np.ndarray,
    results: np.ndarray,
) -> None:
    inputs, settings, outputs, scratch = offsets
    for n in range(len(positions)):
        for i in range(positions.shape[1]):
            memory[inputs + i] = positions[n, i]
        for i in range(extras.shape[1]):
            memory[settings + i] = extras[n, i]
        call(kernel, pointer(memory), inputs, settings, outputs, scratch)  # type: ignore[call-arg]
        for i in range(results.shape[1]):
            results[n, i] = memory[outputs + i]


class Evaluator:
    """A kernel with working memory of its own. Its settings start at 0."""

    def __init__(self, kernel: Kernel, cores: int = 1) -> None:
        self.kernel, self._cores = kernel, cores if kernel.backend == "native" else 1
        sizes = [size + -size % WIDTH + 2 * WIDTH for size in (*kernel.sizes, kernel.scratch_size)]
        *offsets, size = itertools.accumulate(sizes, initial=0)
        self._offsets = tuple(offsets)
        self._memories = [aligned_zeros(size) for _ in range(self._cores)]

    def set(self, settings: np.ndarray) -> None:
        """Replace the last of the kernel's settings."""
        end = self._offsets[1] + self.kernel.sizes[1]
        for memory in self._memories:
            memory[end - len(settings) : end] = settings

    def outputs(self, positions: np.ndarray, extras: np.ndarray | None = None) -> np.ndarray:
        """A row of outputs for each position. `extras` has a row of first settings for each."""
        kernel, count = self.kernel, len(positions)
        positions = np.ascontiguousarray(positions, float)
        extras = np.empty((count, 0)) if extras is None else extras
        results = np.empty((count, kernel.sizes[2]))
        threads = min(self._cores, count, count * kernel.cost // _WORK_PER_THREAD)
        if threads < 2:
            _run(kernel.pointers, self._memories[0], self._offsets, positions, extras, results)
        else:

            def run(k: int) -> None:
                rows = slice(k * count // threads, (k + 1) * count // threads)
                parts = positions[rows], extras[rows], results[rows]
                _run(kernel.pointers, self._memories[k], self._offsets, *parts)

            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, range(threads)))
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


def find_starts(
    density: LogDensity, region: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` usable positions: the centre of `region`, then random ones in and around it."""
    centre, half_width = region
    found = np.empty((0, len(centre)))
    for attempt, reach in enumerate([1.0] * 10 + [0.1, 3.0, 0.01, 10.0] * 10):
        positions = centre + reach * half_width * rng.uniform(-1, 1, (max(count, 4), len(centre)))
        if attempt == 0:
            # The exact centre is often a saddle, by the symmetry of a mixture or a product.
            positions[0] = centre + 0.1 * (positions[0] - centre)
        found = np.vstack([found, positions[usable(*density(positions))]])
        if len(found) >= count:
            break
    return found[:count]
