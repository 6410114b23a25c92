"""The Laplacian of a sparse graph: its parts, determinants and pseudo-inverse's diagonal."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jigo.errors import ModelError


@dataclass(frozen=True, repr=False)
class Edges:
    """The pairs of neighbours of an undirected graph. It is hashable."""

    packed: bytes

    @classmethod
    def of(cls, edges: Any) -> Self:
        """Checked pairs of codes, which must be known."""
        try:
            pairs = np.asarray(edges)
            pairs = pairs if pairs.size else np.empty((0, 2))
            pairs = np.array(pairs.tolist()) if pairs.dtype == object else pairs
        except (TypeError, ValueError):
            pairs = np.array(None)
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ModelError(
                f"ICAR: edges must be known pairs of shape (edges, 2), but it is {edges!r:.80}. "
                "For an adjacency matrix W give np.argwhere(np.triu(W)), and for two lists "
                "np.column_stack of them."
            )
        if pairs.dtype.kind not in "iuf":
            raise ModelError(
                f"ICAR: edges has {pairs.flat[0]}, but it must hold positions from 0. Turn pairs "
                "of labels into codes with jg.group(name, edges)."
            )
        with np.errstate(invalid="ignore"):
            codes = np.sort(pairs.astype(np.int64), axis=1)
        fractional = (codes != np.sort(pairs, axis=1)).any(1)
        _refuse(pairs, fractional | (codes[:, 0] < 0), "is out of range. Give positions from 0")
        _refuse(pairs, codes[:, 0] == codes[:, 1], "joins an area to itself. Remove it")
        repeated = np.ones(len(codes), bool)
        repeated[np.unique(codes, axis=0, return_index=True)[1]] = False
        _refuse(pairs, repeated, "is repeated. List each pair once, in either direction")
        return cls(codes.tobytes())

    @property
    def pairs(self) -> np.ndarray:
        return np.frombuffer(self.packed, np.int64).reshape(-1, 2)

    def require_within(self, size: int) -> None:
        remedy = "Count from 0, and give jg.group every area, with or without data"
        outside = self.pairs[:, 1] >= size
        _refuse(self.pairs, outside, f"is out of range for {size:,} areas. {remedy}")

    def __repr__(self) -> str:
        return f"<{len(self.pairs):,} edges>"


def _refuse(pairs: np.ndarray, faulty: np.ndarray, problem: str) -> None:
    if faulty.any():
        row = faulty.argmax()
        raise ModelError(f"ICAR: the edge {tuple(pairs[row].tolist())} in row {row} {problem}.")


class Laplacian:
    """The Laplacian Q of a graph, scaled in each connected part, with 1 for an island.

    Adding 1 to the diagonal at one node of each part makes it positive definite. The inverse G of
    that matrix gives the pseudo-inverse as C G C, where C subtracts each part's mean, and its
    determinant is the number of spanning trees.

    Attributes:
        parts: the connected part of each node. islands: the nodes that have no neighbour.
        weights: of each edge, so that the geometric mean of `variances` in its part is 1.
        variances, diagonal: the diagonals of the scaled Q's pseudo-inverse and of the scaled Q.
        log_determinant: the log of the product of the scaled Q's positive eigenvalues.
    """

    def __init__(self, edges: Edges, size: int) -> None:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components
        from scipy.sparse.linalg import splu

        pairs, count = edges.pairs, len(edges.pairs)
        entries = np.tile([1.0, -1.0], count), (pairs.ravel(), np.repeat(np.arange(count), 2))
        self._incidence = sparse.csr_array(entries, (size, count))
        matrix = self._incidence @ self._incidence.T
        self.parts = connected_components(matrix, directed=False)[1]
        _, firsts, self._sizes = np.unique(self.parts, return_index=True, return_counts=True)
        self.islands = firsts[self._sizes == 1]
        grounded = matrix + sparse.csr_array((np.ones(len(firsts)), (firsts, firsts)), (size, size))
        options = {"SymmetricMode": True}
        self._factor = splu(grounded.tocsc(), "MMD_AT_PLUS_A", 0.0, options=options)
        pivots, order = self._factor.U.diagonal(), self._factor.perm_c

        sums = self._factor.solve(np.ones(size)) / self._sizes[self.parts]
        variances = _inverse_diagonal(self._factor.L, pivots)[order] - 2 * sums
        variances += self._means(sums)[self.parts]
        variances[self.islands] = 1.0
        log_scales = self._means(np.log(variances))
        self._scales = np.exp(log_scales)[self.parts]
        self.weights, self.variances = self._scales[pairs[:, 0]], variances / self._scales
        self.diagonal = np.maximum(matrix.diagonal(), 1) * self._scales
        self.log_determinant = (
            np.log(pivots).sum() + np.log(self._sizes).sum() + (self._sizes - 1) @ log_scales
        )

    def _means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.parts, values) / self._sizes

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Normals of shape (count, nodes) with covariance G Q G, which C turns into Q's."""
        noise = self._incidence @ rng.standard_normal((self._incidence.shape[1], count))
        noise[self.islands] = rng.standard_normal((len(self.islands), count))
        return self._factor.solve(noise).T / np.sqrt(self._scales)


#: A model is traced several times, and each trace makes its distributions anew.
laplacian = functools.lru_cache(8)(Laplacian)


def _inverse_diagonal(lower: Any, pivots: np.ndarray) -> np.ndarray:
    """The diagonal of (L D Lᵀ)⁻¹ by Takahashi's equations, at the cost of the factorisation.

    Column j needs the inverse at the rows where L[:, j] is not zero. These are among the rows of
    its parent in the elimination tree, whose dense block is kept until its last child is done.
    """
    lower.eliminate_zeros()
    lower.sort_indices()
    starts, rows, values = lower.indptr, lower.indices, lower.data
    children = np.bincount(rows[starts[:-1][np.diff(starts) > 1] + 1], minlength=len(pivots))
    diagonal, blocks = 1 / pivots, dict[int, np.ndarray]()
    for j in reversed(range(len(pivots))):
        below, weights = (x[starts[j] + 1 : starts[j + 1]] for x in (rows, values))
        block = np.empty((len(below) + 1,) * 2)
        if len(below):
            parent = below[0]
            at = rows[starts[parent] : starts[parent + 1]].searchsorted(below)
            block[1:, 1:] = inner = blocks[parent].take(at, 0).take(at, 1)
            block[0, 1:] = block[1:, 0] = column = -(inner @ weights)
            diagonal[j] -= weights @ column
            children[parent] -= 1
            if not children[parent]:
                del blocks[parent]
        if children[j]:
            block[0, 0], blocks[j] = diagonal[j], block
    return diagonal
