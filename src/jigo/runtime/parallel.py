"""Large arrays a block at a time, which keeps temporaries in the cache and uses every core."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jigo.distributions.count_draws import put
from jigo.distributions.ops import Shape
from jigo.runtime.threads import available_cores

#: Values in a block of a distribution's own work.
BLOCK = 2**15
#: With fewer blocks than this, threads do not repay their start.
_FEWEST_SHARED = 3


def ranges(count: int, length: int) -> list[slice]:
    return [slice(first, min(first + length, count)) for first in range(0, count, length)]


def stacked(
    blocks: list[slice],
    shape: Shape,
    compute: Callable[[slice], np.ndarray],
    sharing: Callable[[], Any] = contextlib.nullcontext,
) -> np.ndarray:
    """`compute(rows)` for all blocks, each row with this shape. Threads run within `sharing()`."""
    first = compute(blocks[0])
    result = np.empty((blocks[-1].stop, *shape), first.dtype)
    result[blocks[0]] = first

    wider: list[tuple[slice, np.ndarray]] = []

    def store(rows: slice) -> None:
        if (block := compute(rows)).dtype.kind == "f" and result.dtype.kind != "f":
            # Counts too large for integers.
            wider.append((rows, block))
        else:
            result[rows] = block

    if len(blocks) < _FEWEST_SHARED:
        list(map(store, blocks[1:]))
    else:
        with sharing(), ThreadPoolExecutor(available_cores()) as pool:
            try:
                stored = pool.map(store, blocks[1:])
            except RuntimeError:
                # Once the main thread has ended, a pool takes no work.
                stored = map(store, blocks[1:])
            list(stored)
    for rows, block in wider:
        result = put(result, rows, block)
    return result


def streams(
    rng: np.random.Generator, blocks: list[slice]
) -> Callable[[slice], np.random.Generator]:
    """A generator for each block, so that the draws are the same on any number of cores."""
    if len(blocks) == 1:
        return lambda rows: rng
    seed = rng.integers(2**63, size=2).tolist()
    return lambda rows: np.random.Generator(np.random.SFC64([*seed, rows.start]))


def tabulated(function: Callable[[np.ndarray], Any], x: np.ndarray) -> np.ndarray:
    """`function(x)`, looked up in a table if x is whole numbers in a narrow range."""
    low, high = x.min(), x.max()
    if high - low < x.size / 2 and abs(low) < 2**52:
        places = (x - low).astype(np.intp)
        if (places + low == x).all():
            return np.asarray(function(low + np.arange(high - low + 1)))[places]
    return function(x)
