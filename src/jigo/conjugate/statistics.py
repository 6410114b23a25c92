"""Sufficient statistics that merge in any order without losing accuracy.

Each is a tuple of arrays whose leading axes are the arms; `n`, the total weight of the rows, has
only those. Rows lie along the first axis of the data, and `weights` is None or has the shape
(rows, *arms). A missing row has weight zero.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy import special

Weights = np.ndarray | None

_PANEL = 4096  # Numbers in a panel of a QR decomposition: 32 KB.


class EventCounts(NamedTuple):
    """Events in some exposure: successes in trials, or arrivals in a length of time.

    `log_base` is the part of the log likelihood that depends on no parameter.
    """

    n: np.ndarray
    events: np.ndarray
    exposure: np.ndarray
    log_base: np.ndarray

    @classmethod
    def empty(cls, *categories: int) -> Self:
        return cls(np.zeros(()), np.zeros(categories), np.zeros(()), np.zeros(()))

    def merge(self, other: Self) -> Self:
        return combine(np.add, self, other)


class Moments(NamedTuple):
    """The mean and the sum of squares about it, which stay accurate when the mean is huge."""

    n: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(()), np.zeros(()), np.zeros(()))

    @classmethod
    def of(cls, x: np.ndarray, weights: Weights) -> Self:
        n = size(x, weights)
        rough = ratio(total(x, weights), n)
        centred = x - rough
        # The second pass removes the rounding of the first: equal values have no scatter at all.
        error = ratio(total(centred, weights), n)
        squares = np.einsum("i...,i...->...", centred, weighted(centred, weights))
        return cls(n, rough + error, np.maximum(squares - n * error**2, 0))

    def merge(self, other: Self) -> Self:
        """The pairwise update of Chan, Golub and LeVeque."""
        n = self.n + other.n
        shift, share = other.mean - self.mean, ratio(other.n, n)
        scatter = self.scatter + other.scatter + self.n * share * shift**2
        return type(self)(n, self.mean + share * shift, scatter)


class Triangle(NamedTuple):
    """The upper triangular R with RᵀR = ZᵀZ for the rows Z.

    ZᵀZ itself would square the condition number, and lose all digits of a column near 1e8.
    """

    n: np.ndarray
    root: np.ndarray

    @classmethod
    def empty(cls, columns: int) -> Self:
        return cls(np.zeros(()), np.zeros((columns, columns)))

    @classmethod
    def of(cls, parts: list[np.ndarray], weights: Weights) -> Self:
        """Summarise the rows made by joining `parts`, each (rows, *arms, columns), side by side."""
        rows, *arms = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        columns = [column for part in parts for column in np.moveaxis(part, (-1, 0), (0, -1))]
        width = len(columns)
        # Panels that fit the fastest cache factorise several times quicker than one tall matrix.
        height = max(width, min(rows, max(_PANEL // width, 8 * width)))
        panels = -(-rows // height)
        tall = np.empty((*arms, width, panels * height))
        tall[..., rows:] = 0
        for index, column in enumerate(columns):
            tall[..., index, :rows] = column
        if weights is not None:
            tall[..., :rows] *= np.moveaxis(np.sqrt(weights), 0, -1)[..., None, :]
        roots = upper(np.moveaxis(tall.reshape(*arms, width, panels, height), -3, -1))
        root = upper(roots.reshape(*arms, panels * width, width))
        return cls(size(np.broadcast_to(0, (rows, *arms)), weights), root)

    def merge(self, other: Self) -> Self:
        return type(self)(self.n + other.n, joined_root(self.root, other.root))

    def independent(self, columns: int) -> np.ndarray:
        """Whether the first `columns` columns of Z are linearly independent, beyond rounding."""
        root = self.root[..., :columns, :columns]
        unit = ratio(root, np.linalg.norm(root, axis=-2, keepdims=True))
        rounding = 8 * np.finfo(float).eps * (columns + np.sqrt(self.n))
        return np.linalg.svd(unit, compute_uv=False)[..., -1] > rounding


Statistics = TypeVar("Statistics", bound=Any)


def combine(function: Callable[..., np.ndarray], *statistics: Statistics) -> Statistics:
    """Apply `function` field by field."""
    return type(statistics[0])(*map(function, *statistics))


def accumulate(parts: Statistics) -> Statistics:
    """Every prefix of `parts`, merged along the first axis.

    Neighbours merge in pairs, then pairs of pairs: twice the merges of a loop, but in a
    logarithmic number of array operations, and rounding grows only with that logarithm.
    """
    if len(parts.n) < 2:
        return parts
    odd = accumulate(_rows(parts, slice(0, -1, 2)).merge(_rows(parts, slice(1, None, 2))))
    rest = _rows(parts, slice(2, None, 2))
    even = _rows(odd, slice(len(rest.n))).merge(rest)
    prefixes = combine(np.array, parts)
    for prefix, at_odd, at_even in zip(prefixes, odd, even, strict=True):
        prefix[1::2], prefix[2::2] = at_odd, at_even
    return prefixes


def _rows(statistics: Statistics, rows: slice) -> Statistics:
    return combine(lambda field: field[rows], statistics)


def upper(rows: np.ndarray) -> np.ndarray:
    """The triangular factor of a QR decomposition."""
    return np.asarray(np.linalg.qr(rows, "r"))


def joined_root(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The upper triangular R with RᵀR = AᵀA + BᵀB, for A and B of one size."""
    return upper(np.concatenate(np.broadcast_arrays(first, second), axis=-2))


def log_factorial(counts: np.ndarray) -> np.ndarray:
    """log(k!), from a table where the counts are small: that is some twenty times quicker."""
    # A float too large for an index would cast to a wrong one, where an integer only raises.
    if counts.dtype.kind != "f" or counts.max() < len(_log_factorials()):
        with suppress(IndexError):
            return _log_factorials().take(counts.astype(np.intp, copy=False))
    return special.gammaln(counts.astype(float) + 1)


@cache
def _log_factorials() -> np.ndarray:
    return special.gammaln(np.arange(2**16) + 1.0)


def weighted(x: np.ndarray, weights: Weights) -> np.ndarray:
    if weights is None:
        return x
    return x * weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))


def total(x: np.ndarray, weights: Weights) -> Any:
    """The weighted sum over rows. Integers must be small enough not to overflow."""
    x = weighted(x, weights)
    if x.dtype == bool:
        return np.float64(np.count_nonzero(x) if x.ndim == 1 else x.sum(axis=0))
    # einsum beats sum severalfold on rows of a few arms, but would not widen small integers.
    return np.float64(np.einsum("i...->...", x) if x.itemsize == 8 else x.sum(axis=0))


def size(x: np.ndarray, weights: Weights) -> np.ndarray:
    """The total weight of the rows of `x`, which has the shape (rows, *arms)."""
    return np.full(x.shape[1:], float(len(x))) if weights is None else total(weights, None)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, with 0 / 0 = 0."""
    return numerator / np.where(denominator == 0, 1, denominator)
