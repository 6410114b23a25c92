"""Nearest neighbours, measured in the kernel's own length scales."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from jigo.gp.kernel import Constant, Kernel, Product, Sum
from jigo.gp.kernels import Stationary, White
from jigo.gp.solvers.base import BLOCK
from jigo.runtime import ranges

_LEAF = 32
#: The tree for the rows from s on holds the first s × this, so most of it comes before them.
_GROWTH = 1.25
#: How many ever thinner samples of the rows supply distant neighbours.
_THINNINGS = 4


def distance_scales(kernel: Kernel, X: np.ndarray) -> np.ndarray:
    """The scale of each column in the metric of the neighbour search.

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


def single_scale(kernel: Kernel) -> bool:
    """Whether the nearest rows screen off the rest. A trend, a season or a second scale do not."""
    parts = [part for part in kernel.parts if type(part) not in (Constant, White)]
    return len(parts) <= 1 and all(isinstance(part, Stationary) for part in parts)


class NeighbourSearch:
    """Finds the rows of X from which to predict at a point: the `count` nearest.

    With `distant`, they are followed by the nearest in ever thinner samples of the rows, which
    show long scales (Stein, Chi and Welty, 2004), and by the nearest in each periodic term's phase.
    """

    def __init__(self, kernel: Kernel, X: np.ndarray, count: int, distant: bool) -> None:
        factors, every = distance_scales(kernel, X), np.arange(len(X))

        def plain(points: np.ndarray) -> np.ndarray:
            return points * factors

        sources: list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, int]]
        sources = [(plain, every, count)]
        if distant:
            order, half = np.random.default_rng(0).permutation(len(X)), -(-count // 2)
            sizes = np.geomspace(len(X), half, _THINNINGS + 1)[1:].round().astype(int)
            sources += [(plain, order[:size], half) for size in sizes]
            sources += [(_by_phase(term, X), every, count) for term in _periodic_terms(kernel)]
        self._sources = [(place, tree(place(X[rows])), rows, n) for place, rows, n in sources]
        self._rows, self.size = len(X), min(sum(n for *_, n in sources), len(X))

    def __call__(self, points: np.ndarray, spare: int = 0) -> np.ndarray:
        """(points, size + spare) distinct rows, or all the rows if there are fewer."""
        size, (plain, everything, *_) = min(self.size + spare, self._rows), self._sources[0]
        closest = nearest(everything, plain(points), size)
        if len(self._sources) == 1:
            return closest
        found = [rows[nearest(among, place(points), n)] for place, among, rows, n in self._sources]
        # Where the sources overlap, the next nearest make up the number.
        candidates = np.hstack([*found, closest])
        return np.array([r[np.sort(np.unique(r, return_index=True)[1])[:size]] for r in candidates])


def _periodic_terms(kernel: Kernel) -> list[Kernel]:
    """The terms that have a period, once products of sums are multiplied out."""

    def terms(kernel: Kernel) -> list[Kernel]:
        if isinstance(kernel, Sum):
            return terms(kernel.left) + terms(kernel.right)
        if isinstance(kernel, Product):
            return [a * b for a in terms(kernel.left) for b in terms(kernel.right)]
        return [kernel]

    return [term for term in terms(kernel) if _declared(term, "period")]


def _declared(kernel: Kernel, role: str) -> list[tuple[Kernel, float | np.ndarray]]:
    return [(p, value) for p in kernel.parts for _, its, value in p.declared() if its == role]


def _by_phase(term: Kernel, X: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Maps points to where distance is the term's: a circle for a period, a line for a length."""
    origin, spread = X[0], np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)

    def place(points: np.ndarray) -> np.ndarray:
        points = points - origin
        # Among rows of the same phase, the nearer come first.
        axes = [1e-3 * points / spread]
        axes += [part.chosen(points) / length for part, length in _declared(term, "length")]
        for part, period in _declared(term, "period"):
            angle = 2 * np.pi * part.chosen(points) / period
            radius = 1 / min([np.min(detail) for _, detail in _declared(part, "number")] or [1.0])
            axes += [radius * np.cos(angle), radius * np.sin(angle)]
        return np.hstack(axes)

    return place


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
        for block in ranges(stop - start, BLOCK // (2 * count)):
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
