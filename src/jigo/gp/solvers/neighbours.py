"""Nearest neighbours, measured in the kernel's own length scales."""

import numpy as np
from scipy.spatial import KDTree

from ..kernel import Kernel
from ..routine import spans
from .base import BLOCK

_LEAF = 32
#: The tree for the rows from s on holds the first s × this, so most of it comes before them.
_GROWTH = 1.25


def stretch(kernel: Kernel, X: np.ndarray) -> np.ndarray:
    """For each column, the factor under which distance says how little two rows covary.

    It is the inverse of the column's shortest length scale. Where no kernel has one, a column
    that some kernel sees is measured in standard deviations.
    """
    factors, seen = np.zeros(X.shape[1]), np.zeros(X.shape[1], bool)
    for part in kernel.parts:
        columns = part.chosen(np.arange(X.shape[1]))
        for _, role, value in part.declared():
            seen[columns] |= role != "variance"
            if role == "length":
                factors[columns] = np.maximum(factors[columns], 1 / value)
    spread = X.std(axis=0)
    return np.divide(1, spread, out=factors, where=(factors == 0) & seen & (spread > 0))


def tree(points: np.ndarray) -> KDTree:
    return KDTree(points, _LEAF, balanced_tree=False)


def nearest(among: KDTree, points: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` nearest to each point, from the nearest on."""
    # Starting threads costs more than a few queries do.
    _, found = among.query(points, count, workers=-1 if len(points) > 500 else 1)
    return found.reshape(len(points), count)


def predecessors(points: np.ndarray, count: int) -> np.ndarray:
    """Row i − count lists the `count` points nearest to point i among those before it."""
    found = np.empty((len(points) - count, count), np.int32)
    start = count
    while start < len(points):
        stop = min(int(start * _GROWTH) + 1, len(points))
        among = tree(points[:stop])
        for block in spans(stop - start, BLOCK // (2 * count)):
            waiting, asked = start + np.arange(block.start, block.stop), count * 3 // 2 + 1
            while len(waiting):
                candidates = nearest(among, points[waiting], min(asked, stop))
                earlier = candidates < waiting[:, None]
                done = earlier.sum(axis=1) >= count
                taken = earlier & (earlier.cumsum(axis=1) <= count) & done[:, None]
                found[waiting[done] - count] = candidates[taken].reshape(-1, count)
                waiting, asked = waiting[~done], 2 * asked
        start = stop
    return found
