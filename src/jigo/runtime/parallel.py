"""Work on threads, and large arrays in blocks that fit the cache."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from jigo._typing import Shape
from jigo.runtime.threads import available_cores

Item = TypeVar("Item")
Output = TypeVar("Output")

#: Values in a block of element-wise work.
BLOCK = 2**15


def parallel_map(
    function: Callable[[Item], Output], items: Sequence[Item], threads: int | None = None
) -> Iterator[Output]:
    """`map` on up to `threads` threads, by default one for each core. It is lazy, as `map` is."""
    if len(items) < 2 or (threads := threads or available_cores()) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        try:
            results = pool.map(function, items)
        except RuntimeError:
            # After the main thread has ended, as in an atexit hook, a pool refuses all work.
            results = map(function, items)
        yield from results


def ranges(count: int, length: int) -> list[slice]:
    """`range(count)` in slices of at most `length`."""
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
    # Counts too large for int64 come as floats.
    wider: list[tuple[slice, np.ndarray]] = []

    def store(rows: slice) -> None:
        if (block := compute(rows)).dtype.kind == "f" and first.dtype.kind != "f":
            wider.append((rows, block))
        else:
            result[rows] = block

    with sharing() if len(blocks) > 2 else contextlib.nullcontext():
        list(parallel_map(store, blocks[1:]))
    for rows, block in wider:
        result = result.astype(float, copy=False)
        result[rows] = block
    return result
