"""Sets of square matrices. Their unconstrained form lists a lower triangle row by row."""

import math

import numpy as np

from jigo.distributions import ops
from jigo.distributions.ops import Array, Shape, diagonal, transpose
from jigo.distributions.special import LOG_2
from jigo.distributions.supports.scalar import TOLERANCE, Support


def _side(length: int) -> int:
    """The side of the triangle that has this many elements."""
    return (math.isqrt(8 * length + 1) - 1) // 2


def _fill_triangle(values: Array, strict: bool) -> Array:
    length = values.shape[-1]
    size = _side(length) + strict
    if not length:
        return np.zeros((*values.shape[:-1], size, size))
    index = np.zeros((size, size), int)
    index[np.tril_indices(size, -strict)] = np.arange(length)
    return ops.where(np.tri(size, k=-strict, dtype=bool), values[..., index], 0.0)


def _read_triangle(x: np.ndarray, strict: bool) -> np.ndarray:
    return x[(..., *np.tril_indices(x.shape[-1], -strict))]


class CholeskyFactor(Support):
    """Lower triangular matrices with a positive diagonal, which is reached through exp."""

    event_ndim = 2
    description = "a lower triangular matrix with a positive diagonal"

    def contains(self, x: Array) -> Array:
        allowed = ops.where(np.tri(x.shape[-1], dtype=bool), ops.abs(x) < np.inf, x == 0)
        return ops.all(allowed, axis=(-2, -1)) & ops.all(diagonal(x) > 0, axis=-1)

    def admits(self, x: Array) -> Array | bool:
        return diagonal(x) > 0

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def factor(self, u: Array) -> tuple[Array, Array]:
        """The factor and the logarithm of its diagonal."""
        triangle = _fill_triangle(u, strict=False)
        log_diagonal = diagonal(triangle)
        on_diagonal = np.eye(triangle.shape[-1], dtype=bool)
        return ops.where(on_diagonal, ops.exp(log_diagonal)[..., None], triangle), log_diagonal

    def constrain(self, u: Array) -> tuple[Array, Array]:
        factor, log_diagonal = self.factor(u)
        return factor, ops.sum(log_diagonal)

    def unconstrain(self, x: Array) -> np.ndarray:
        x = np.asarray(x, float)
        return _read_triangle(ops.where(np.eye(x.shape[-1]), ops.log(x), x), strict=False)


class PositiveDefinite(CholeskyFactor):
    """Symmetric positive definite matrices, through their Cholesky factor."""

    description = "a symmetric positive definite matrix"

    def contains(self, x: Array) -> Array:
        scale = ops.sqrt(ops.abs(diagonal(x)))
        slack = TOLERANCE * scale[..., None] * scale[..., None, :]
        symmetric = ops.all(ops.abs(ops.subtract(x, transpose(x))) <= slack, axis=(-2, -1))
        return symmetric & ops.all(diagonal(ops.cholesky(ops.constant(x))) > 0, axis=-1)

    def admits(self, x: Array) -> Array | bool:
        return True

    def constrain(self, u: Array) -> tuple[Array, Array]:
        factor, log_diagonal = self.factor(u)
        powers = np.arange(factor.shape[-1] + 1.0, 1, -1)
        return factor @ transpose(factor), ops.sum(powers * log_diagonal + LOG_2)

    def unconstrain(self, x: Array) -> np.ndarray:
        return super().unconstrain(ops.cholesky(np.asarray(x, float)))


class CorrelationCholesky(CholeskyFactor):
    """Cholesky factors of correlation matrices, through partial correlations z = tanh u."""

    description = "a lower triangular matrix with a positive diagonal and rows of length 1"

    def contains(self, x: Array) -> Array:
        unit = ops.abs(ops.sum(x * x, axis=-1) - 1) <= TOLERANCE
        return super().contains(x) & ops.all(unit, axis=-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def factor(self, u: Array) -> tuple[Array, Array]:
        """The factor, and log(1 - z²) for each partial correlation."""
        log_rest = 2 * (LOG_2 - ops.abs(u) - ops.log1p(ops.exp(-2 * ops.abs(u))))
        spent = _fill_triangle(log_rest, strict=True)
        length_left = ops.exp(0.5 * (ops.cumsum(spent, axis=-1) - spent))
        partial = _fill_triangle(ops.tanh(u), strict=True) + np.eye(spent.shape[-1])
        return partial * length_left, log_rest

    def constrain(self, u: Array) -> tuple[Array, Array]:
        factor, log_rest = self.factor(u)
        rows, columns = np.tril_indices(factor.shape[-1], -1)
        return factor, ops.sum((rows - columns + 1) / 2 * log_rest)

    def unconstrain(self, x: Array) -> np.ndarray:
        x = np.asarray(x, float)
        later = np.sqrt(np.cumsum(x[..., ::-1] ** 2, axis=-1)[..., ::-1])
        return _read_triangle(ops.arcsinh(ops.divide(x, np.roll(later, -1, axis=-1))), strict=True)


cholesky_factor = CholeskyFactor()
correlation_cholesky = CorrelationCholesky()
positive_definite = PositiveDefinite()
