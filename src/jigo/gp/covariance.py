"""Covariances, and their derivatives contracted with weights, a tile at a time.

A kernel's formula is compiled for tiles of one size, so the code serves any number of rows and
any values of the hyperparameters. The derivative of Σ weights × covariances is taken inside the
tile by reverse-mode differentiation, so no matrix of derivatives ever exists.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo import compiler
from jigo.compiler import Runner
from jigo.distributions.ops import Array, Shape
from jigo.gp.kernel import Kernel, Structure
from jigo.runtime import ranges

#: Rows along one side of a tile, and in one strip of a diagonal.
TILE, STRIP = 96, 1024
_Shapes = tuple[Shape, ...]


def compiled(function: Callable[..., Any], *shapes: tuple[int, ...]) -> compiler.Kernel:
    return compiler.Kernel(compiler.trace(function, shapes), len(shapes))


def fill(target: np.ndarray, values: np.ndarray, padding: float | None = None) -> None:
    """Copy `values`, and make up the last axis with `padding` or else with their last entry."""
    count = values.shape[-1]
    target[..., :count] = values
    if count < target.shape[-1]:
        target[..., count:] = values[..., -1:] if padding is None else padding


def _tile(kernel: Kernel, a: Array, b: Array) -> Array:
    return kernel.matrix(a.T, b.T)


def _row(kernel: Kernel, a: Array, b: Array) -> Array:
    return jax.vmap(kernel.between, (None, 1))(a, b)


def _diagonal(kernel: Kernel, a: Array) -> Array:
    return jax.vmap(kernel.between, 1)(a, a)


def _white(kernel: Kernel, a: Array) -> Array:
    return kernel.whites(a.T)


def _blocks(kernel: Kernel, points: Array) -> Array:
    lanes = jax.vmap(kernel.between, 1)
    return jax.vmap(jax.vmap(lanes, (None, 1)), (1, None))(points, points)


@functools.lru_cache(maxsize=256)
def _code(
    layout: Callable[..., Array], structure: Structure, points: _Shapes, weights: _Shapes
) -> Any:
    """The values, or with weights the gradient of the sum of their product with the values."""

    def values(vector: Array, *arrays: Array) -> Array:
        return layout(structure.build(vector), *arrays)

    def contraction(vector: Array, *arrays: Array) -> Array:
        return jnp.sum(values(vector, *arrays[: len(points)]) * math.prod(arrays[len(points) :]))

    function = jax.grad(contraction) if weights else values
    return compiled(function, (structure.size,), *points, *weights)


class Covariance:
    """A kernel with plain values. Each gradient is with respect to `kernel.flatten()`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.structure, self.vector = kernel.flatten()

    def matrix(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """k(A, B)."""
        out = np.empty((len(A), len(B)))
        for rows, columns, runner in self._tiles(A, B):
            _crop(runner()[0], out[rows, columns])
        return out

    def row(self, a: np.ndarray, B: np.ndarray) -> np.ndarray:
        """k(a, B) for one point, which would leave most of a tile empty."""
        runner = self._runner(_row, (a.shape, (len(a), STRIP)), ())
        runner.inputs[1][:], out = a, np.empty(len(B))
        for rows in ranges(len(B), STRIP):
            fill(runner.inputs[2], B[rows].T)
            out[rows] = runner()[0][: rows.stop - rows.start]
        return out

    def upper(self, X: np.ndarray, out: np.ndarray) -> None:
        """Write k(X, X) on and above the diagonal of `out`, and in some places below it."""
        for rows, columns, runner in self._tiles(X, None):
            _crop(runner()[0], out[rows, columns])

    def gradient(self, A: np.ndarray, B: np.ndarray | None, weights: np.ndarray) -> np.ndarray:
        """The gradient of Σ weights × k(A, B), or without B of the upper triangle for k(A, A)."""
        total = np.zeros(len(self.vector))
        for rows, columns, runner in self._tiles(A, B, ((TILE, TILE),)):
            block, target = weights[rows, columns], runner.inputs[-1]
            if block.shape != target.shape:
                target[:] = 0
            target[: block.shape[0], : block.shape[1]] = (
                np.triu(block) if B is None and rows == columns else block
            )
            total += runner()[0]
        return total

    def diagonal(self, X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The function's variance at each row, or the gradient of their weighted sum."""
        return self._along_rows(_diagonal, X, weights)

    def white(self, X: np.ndarray, weights: np.ndarray | None = None) -> Any:
        """The kernel's own noise at each row, or the gradient of its weighted sum."""
        return self._along_rows(_white, X, weights) if self.kernel.has_white else 0.0

    def blocks(self, width: int, size: int, lanes: int, gradient: bool = False) -> Runner:
        """From points (width, size, lanes) to each lane's matrix, (size, size, lanes).

        The gradient takes its weights as a column and a row for each lane.
        """
        weights = ((size, 1, lanes), (size, lanes)) if gradient else ()
        return self._runner(_blocks, ((width, size, lanes),), weights)

    def _runner(self, layout: Callable[..., Array], shapes: _Shapes, weights: _Shapes) -> Runner:
        runner = Runner(_code(layout, self.structure, shapes, weights))
        runner.inputs[0][:] = self.vector
        return runner

    def _tiles(
        self, A: np.ndarray, B: np.ndarray | None, weights: _Shapes = ()
    ) -> Iterator[tuple[slice, slice, Runner]]:
        runner = self._runner(_tile, ((A.shape[1], TILE),) * 2, weights)
        down, across = A.T, np.ascontiguousarray((A if B is None else B).T)
        every_column = ranges(across.shape[1], TILE)
        for index, rows in enumerate(ranges(len(A), TILE)):
            fill(runner.inputs[1], down[:, rows])
            for columns in every_column[index if B is None else 0 :]:
                fill(runner.inputs[2], across[:, columns])
                yield rows, columns, runner

    def _along_rows(self, layout: Any, X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        shape = () if weights is None else ((STRIP,),)
        runner = self._runner(layout, ((X.shape[1], STRIP),), shape)
        out = np.zeros(len(X if weights is None else self.vector))
        for rows in ranges(len(X), STRIP):
            fill(runner.inputs[1], X[rows].T)
            if weights is None:
                out[rows] = runner()[0][: rows.stop - rows.start]
            else:
                fill(runner.inputs[2], weights[rows], 0.0)
                out += runner()[0]
        return out


def _crop(tile: np.ndarray, out: np.ndarray) -> None:
    out[:] = tile[: out.shape[0], : out.shape[1]]
