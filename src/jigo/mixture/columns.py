"""Columns that are constant, or linear functions of other columns.

They say nothing about the clusters. Left in, they would merge normal components with a full
covariance, and split those whose columns are independent.
"""

from typing import NamedTuple, Self

import numpy as np

from jigo.conjugate.statistics import upper
from jigo.data import varies

#: A residual is rounding if it is this small beside a column's local spread, or beside its values.
_OF_SPREAD, _OF_VALUES = 1e-5, 1e-14
_FIRST_ROWS = 1000


class ColumnDependence(NamedTuple):
    """X[:, dropped] = centre[dropped] + (X[:, kept] - centre[kept]) @ slopes."""

    kept: np.ndarray
    dropped: np.ndarray
    centre: np.ndarray
    slopes: np.ndarray

    @classmethod
    def every(cls, count: int) -> Self:
        return cls(np.arange(count), np.arange(0), np.zeros(count), np.zeros((count, 0)))

    @classmethod
    def of(cls, X: np.ndarray, sums_only: bool = False) -> Self:
        """Keep the first of dependent columns or, with `sums_only`, the parts of a total."""
        count = X.shape[1]
        order = np.argsort(X.sum(axis=0), kind="stable") if sums_only else np.arange(count)
        # Columns that are independent in some of the rows are so in all.
        some = X[:: max(len(X) // (_FIRST_ROWS + 2 * count), 1)]
        if len(some) < len(X) and not _relations(some, order):
            return cls.every(count)
        relations = _relations(X, order)
        if sums_only:
            relations = {j: r for j, r in relations.items() if r[1].min(initial=0) > -1e-9}
        if len(relations) == count:
            del relations[0]
        dropped = np.array(sorted(relations), int)
        kept = np.setdiff1d(np.arange(count), dropped)
        slopes = np.zeros((len(kept), len(dropped)))
        for position, column in enumerate(dropped):
            sources, values = relations[column]
            slopes[np.searchsorted(kept, sources), position] = values
        return cls(kept, dropped, _centre(X), slopes)

    def select(self, X: np.ndarray) -> np.ndarray:
        return X[..., self.kept] if len(self.dropped) else X

    def implied(self, values: np.ndarray) -> np.ndarray:
        """The dropped columns, from the kept ones on the last axis."""
        return self.centre[self.dropped] + (values - self.centre[self.kept]) @ self.slopes

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Every column, from the kept ones on the last axis."""
        return self.join(values, self.implied(values)) if len(self.dropped) else values

    def join(self, kept: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        result = np.empty((*kept.shape[:-1], len(self.centre)))
        result[..., self.kept], result[..., self.dropped] = kept, dropped
        return result


def _centre(X: np.ndarray) -> np.ndarray:
    """The mean, which is exact in a constant column."""
    return X[0] + (X - X[0]).mean(axis=0)


def _relations(X: np.ndarray, order: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each column that depends on earlier ones in `order`, those columns and its slopes.

    This is Gram-Schmidt on the triangular factor of the standardised columns.
    """
    centre = _centre(X)
    spread = (X - centre).std(axis=0)
    varying = varies(X) & (spread > 0)
    found = {int(j): (np.arange(0), np.zeros(0)) for j in np.flatnonzero(~varying)}
    root = upper((X - centre) / np.where(varying, spread, 1)) / np.sqrt(len(X))
    basis = np.empty((len(root), len(root)))
    sources: list[int] = []
    for j in order[varying[order]]:
        # With so few rows, any further column would depend on these by chance.
        if len(sources) >= len(X) - 2:
            break
        known, residual = basis[: len(sources)], root[:, j]
        for _ in range(2):
            residual = residual - known @ residual @ known
        size, rounding = np.linalg.norm(residual), _OF_VALUES * (100 + abs(centre[j]) / spread[j])
        if size <= rounding or (size <= _OF_SPREAD and size <= _OF_SPREAD * _local_share(X[:, j])):
            slopes = np.linalg.solve(known @ root[:, sources], known @ root[:, j])
            found[int(j)] = np.array(sources, int), slopes * spread[j] / spread[sources]
        else:
            basis[len(sources)] = residual / size
            sources.append(j)
    return found


def _local_share(column: np.ndarray) -> float:
    """Roughly the share of a column's range that is left without the gaps between clusters."""
    gaps = np.diff(np.unique(column))
    return float(np.median(gaps) / gaps.mean())
