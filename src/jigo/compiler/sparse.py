"""A sparse LDLᵀ factorisation and its triangular solve, as differentiable JAX functions.

The matrix is linear in some weights, A = Σ weights[m] C[m], and its pattern is fixed. Native code
calls the Numba loops directly, and XLA through a callback.
"""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from jigo.compiler.control_flow import Call
from jigo.compiler.expressions import Buffer
from jigo.compiler.lowering import Context, rule
from jigo.compiler.rules.linalg import memory_of
from jigo.compiler.tensors import Tensor, in_memory


class FactorPattern(NamedTuple):
    """Where the entries of L lie, once the variables are put in `order`."""

    order: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    #: How many multiplications a factorisation takes.
    work: float

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where these entries of the unordered matrix lie in a factor."""
        rank = np.argsort(self.order)
        return self.ordered_places(rank[rows], rank[columns])

    def ordered_places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        n = len(self.order)
        keys = np.repeat(np.arange(n), np.diff(self.starts)) * n + self.rows
        wanted = np.minimum(rows, columns) * n + np.maximum(rows, columns)
        return np.where(rows == columns, rows, n + np.searchsorted(keys, wanted))


def analyse(
    rows: np.ndarray, columns: np.ndarray, n: int, most_work: float
) -> FactorPattern | None:
    """The pattern for a symmetric matrix with these entries, unless it takes more than `most_work`.

    The last variable stays last. The others go by rising degree, which suits groups, or in the
    reverse Cuthill-McKee order, which suits series, whichever takes less work.
    """
    from scipy import sparse

    from jigo.compiler.sparse_kernels import fill_in

    apart = rows != columns
    ends = np.r_[rows[apart], columns[apart]], np.r_[columns[apart], rows[apart]]
    graph = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (n, n))
    degrees, best = np.diff(graph.indptr), None
    for ordering in _by_degree, _by_bandwidth:
        order = np.append(ordering(graph, degrees[:-1]), n - 1)
        rank = np.argsort(order)
        first, second = np.repeat(rank, degrees), rank[graph.indices]
        keys = np.sort((first * n + second)[first < second])
        starts = np.searchsorted(keys, np.arange(n + 1) * n)
        starts, below, work = fill_in(starts, keys % n, float(most_work))
        if work <= most_work:
            best, most_work = FactorPattern(order, starts, below, work), work - 1
            if len(best.rows) == len(keys):
                break
    return best


def _by_degree(graph: Any, degrees: np.ndarray) -> np.ndarray:
    return np.argsort(degrees, kind="stable")


def _by_bandwidth(graph: Any, degrees: np.ndarray) -> np.ndarray:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    dense = degrees > 4 * np.median(degrees)
    (kept,) = np.nonzero(~dense)
    band = kept[reverse_cuthill_mckee(graph[kept][:, kept], symmetric_mode=True)]
    return np.r_[band, _by_degree(graph, degrees)[len(kept) :]]


@dataclass(frozen=True, eq=False)
class SparseLDL:
    """The factorisation of matrices of one pattern. Vectors are in the order of elimination."""

    #: What the Numba loops read.
    packed: np.ndarray
    #: Roughly how many instructions a factorisation takes.
    cost: int

    @classmethod
    def of(cls, pattern: FactorPattern, weights: np.ndarray, places: np.ndarray) -> SparseLDL:
        """Coefficient k times weight `weights[k]` is added at `places[k]`. `weights` is sorted."""
        n, rows = len(pattern.order), pattern.rows
        later = np.repeat(pattern.starts[1:], np.diff(pattern.starts)) - np.arange(len(rows)) - 1
        first = np.repeat(np.arange(len(rows)), later)
        second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
        parts = [
            pattern.starts + n,
            np.r_[np.arange(n), rows],
            pattern.ordered_places(rows[first], rows[second]),
            np.searchsorted(weights, np.arange(weights[-1] + 2)),
            places,
        ]
        offsets = 8 + np.cumsum([0, *map(len, parts[:-1])])
        packed = np.concatenate([[n, n + len(rows), weights[-1] + 1], offsets, *parts])
        return cls(packed.astype(np.int32), int(10 * (pattern.work + len(places)) + 40 * n))

    @property
    def n(self) -> int:
        return int(self.packed[0])

    @property
    def size(self) -> int:
        """The length of a factor: n pivots, and the entries of L below its diagonal."""
        return int(self.packed[1])

    def factorise(self, weights: Any, coefficients: Any) -> Any:
        """The factor, which has a derivative with respect to the weights alone."""
        return _factorise(self, weights, coefficients)

    def solve(self, factor: Any, right: Any) -> Any:
        """The x for which Lᵀ x = right."""
        return _solve(self, factor, right)


_loop_p = core.Primitive("sparse_ldl")
_loop_p.def_abstract_eval(lambda *_, size, **__: jax.core.ShapedArray((size,), np.float64))


def _run(loop: str, matrix: SparseLDL, size: int, *operands: Any) -> Any:
    return _loop_p.bind(*operands, loop=loop, matrix=matrix, size=size)


def _function(loop: str) -> Any:
    from jigo.compiler import sparse_kernels

    return getattr(sparse_kernels, loop)


@rule("sparse_ldl", folds=False)
def _call(context: Context, *operands: Tensor, loop: str, matrix: SparseLDL, size: int) -> Tensor:
    inputs = [memory_of(x) for x in operands]
    call = Call(_function(loop).address, cost=matrix.cost // (3 if "solve" in loop else 1))
    call.output = Buffer(size, context.scope, call)
    spare = Buffer(matrix.size if loop == "factorise_adjoint" else 1, context.scope), 0
    call.arguments = [matrix.packed, *(inputs * 2)[:3], spare, (call.output, 0)]
    return in_memory(call.output, (size,))


def _in_numpy(*operands: Any, loop: str, matrix: SparseLDL, size: int) -> np.ndarray:
    inputs = [np.ascontiguousarray(x, np.float64) for x in operands]
    arrays = [matrix.packed, *(inputs * 2)[:3], np.empty(matrix.size), result := np.empty(size)]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))
    signature(_function(loop).address)(*(x.ctypes.data for x in arrays))
    return result


def _in_xla(*operands: Any, **options: Any) -> Any:
    # The callback's thread may not have float64 switched on, so the bits travel as integers.
    def callback(*bits: Any) -> np.ndarray:
        doubles = (np.asarray(x).reshape(-1).view(np.float64) for x in bits)
        return _in_numpy(*doubles, **options).view(np.uint32).reshape(-1, 2)

    shape = jax.ShapeDtypeStruct((options["size"], 2), np.uint32)
    bits = (jax.lax.bitcast_convert_type(x, np.uint32) for x in operands)
    return jax.lax.bitcast_convert_type(jax.pure_callback(callback, shape, *bits), np.float64)


_loop_p.def_impl(lambda *operands, **options: jnp.asarray(_in_numpy(*operands, **options)))
mlir.register_lowering(_loop_p, mlir.lower_fun(_in_xla, multiple_results=False))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _factorise(matrix: SparseLDL, weights: Any, coefficients: Any) -> Any:
    return _run("factorise", matrix, matrix.size, weights, coefficients)


def _factorise_forward(matrix: SparseLDL, weights: Any, coefficients: Any) -> Any:
    factor = _run("factorise", matrix, matrix.size, weights, coefficients)
    return factor, (factor, coefficients)


def _factorise_backward(matrix: SparseLDL, saved: Any, slopes: Any) -> Any:
    return _run("factorise_adjoint", matrix, int(matrix.packed[2]), *saved, slopes), None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _solve(matrix: SparseLDL, factor: Any, right: Any) -> Any:
    return _run("solve", matrix, matrix.n, factor, right)


def _solve_forward(matrix: SparseLDL, factor: Any, right: Any) -> Any:
    x = _run("solve", matrix, matrix.n, factor, right)
    return x, (factor, x)


def _solve_backward(matrix: SparseLDL, saved: Any, slopes: Any) -> Any:
    both = _run("solve_adjoint", matrix, matrix.size, *saved, slopes)
    return jnp.concatenate([jnp.zeros(matrix.n), both[matrix.n :]]), both[: matrix.n]


_factorise.defvjp(_factorise_forward, _factorise_backward)
_solve.defvjp(_solve_forward, _solve_backward)
