"""Linear algebra for the Gaussian families. A matrix that all rows share is handled once."""

import math

import numpy as np
from jax import lax

from jigo.distributions import ops
from jigo.distributions.ops import Array, diagonal, transpose


def _shared(matrix: Array) -> bool:
    return math.prod(matrix.shape[:-2]) == 1


def _solve_rows(factor: Array, rows: Array) -> Array:
    """L⁻¹ r for each row r of a matrix."""
    if not ops.traced(factor, rows):
        return transpose(np.linalg.solve(factor, transpose(rows)))
    factor, rows = ops.traceable(factor), ops.traceable(rows)
    return lax.linalg.triangular_solve(factor, rows, lower=True, transpose_a=True)


def inverse_factor(factor: Array) -> Array:
    """The inverse of a lower triangular matrix."""
    return transpose(_solve_rows(factor, np.broadcast_to(np.eye(factor.shape[-1]), factor.shape)))


def log_determinant(factor: Array) -> Array:
    """The log determinant of a triangular matrix."""
    return ops.sum(ops.log(diagonal(factor)), axis=-1)


def multiply(matrix: Array, vector: Array) -> Array:
    """Matrix times vector, with their batch axes broadcast."""
    if _shared(matrix):
        product = ops.matmul(vector, matrix.reshape(matrix.shape[-2:]).T)
        return ops.pad_left(product, matrix.ndim - 1)
    if ops.traced(matrix, vector):
        return ops.sum(matrix * vector[..., None, :], axis=-1)
    return (matrix @ vector[..., None])[..., 0]


def squared_distance(factor: Array, residual: Array) -> Array:
    """|L⁻¹ r|², the squared Mahalanobis distance."""
    if not _shared(factor):
        return ops.sum(ops.square(multiply(inverse_factor(factor), residual)), axis=-1)
    size = factor.shape[-1]
    white = _solve_rows(factor.reshape(size, size), residual.reshape(-1, size))
    distance = ops.sum(ops.square(white), axis=-1).reshape(residual.shape[:-1])
    return ops.pad_left(distance, factor.ndim - 2)


def _log_kernel(covariance: Array, residual: Array) -> Array:
    factor = ops.cholesky(covariance)
    return -0.5 * squared_distance(factor, residual) - log_determinant(factor)


def _log_kernel_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """With α = K⁻¹ r the gradient in K is ½ (α αᵀ - K⁻¹), far cheaper than Cholesky's own rule."""
    (covariance, residual), (d_covariance, d_residual) = primals, tangents
    # Symmetrising gives second derivatives the same convention as the first.
    factor = ops.cholesky((covariance + transpose(covariance)) / 2)
    inverse = inverse_factor(factor)
    white = multiply(inverse, residual)
    alpha, precision = multiply(transpose(inverse), white), transpose(inverse) @ inverse
    value = -0.5 * ops.sum(ops.square(white), axis=-1) - log_determinant(factor)
    fit = ops.sum(alpha * (0.5 * multiply(d_covariance, alpha) - d_residual), axis=-1)
    return value, fit - 0.5 * ops.sum(precision * d_covariance, axis=(-2, -1))


_log_kernel_with_rule = ops.with_derivative(_log_kernel_jvp)(_log_kernel)


def gaussian_log_kernel(covariance: Array, residual: Array) -> Array:
    """-½ rᵀ K⁻¹ r - ½ log det K."""
    return (_log_kernel_with_rule if ops.traced(covariance) else _log_kernel)(covariance, residual)
