"""The exact solver: one Cholesky factor and one inverse for each gradient, in one n × n array.

With K the covariance of the observations and α = K⁻¹y, the gradient of the log marginal
likelihood is ½ Σ (ααᵀ − K⁻¹) ⊙ ∂K. That costs n³ operations for any number of hyperparameters.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from jigo.gp.covariance import Covariance
from jigo.gp.kernel import Kernel
from jigo.gp.solvers.base import (
    BLOCK,
    Conditioned,
    Evidence,
    Observations,
    SingularError,
    Solver,
    require_pivots,
)
from jigo.runtime import ranges, require_memory


@dataclass(frozen=True)
class Exact(Solver):
    """Any kernel, in O(n³) time and n² doubles of memory."""

    name = "exact"

    def memory(self, rows: int) -> int:
        return rows**2

    def plan(self, kernel: Kernel, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The one matrix, in the order that LAPACK overwrites without a copy."""
        return np.zeros((len(X), len(X)), order="F")

    def evidence(self, plan: np.ndarray, covariance: Covariance, data: Observations) -> Evidence:
        weights, value = _factor(plan, covariance, data)
        lapack.dpotri(plan, lower=True, overwrite_c=True)
        blas.dsyr(-1.0, weights, a=plan, lower=True, overwrite_a=True)
        # One triangle counts each pair once, which is the half that the formula asks for.
        diagonal = _diagonal(plan)
        diagonal *= 0.5
        return Evidence(value, -covariance.gradient(data.X, None, plan.T), -diagonal, weights.sum())

    def draw(self, plan: np.ndarray, covariance: Covariance, data: Observations) -> np.ndarray:
        """Observations from the prior, made from the standard normals in `data.residual`."""
        _factor(plan, covariance, data)
        return blas.dtrmv(plan, data.residual, lower=True)

    def condition(
        self, plan: np.ndarray, covariance: Covariance, data: Observations
    ) -> "ExactConditioned":
        weights, value = _factor(plan, covariance, data, clean=True)
        return ExactConditioned(covariance.kernel, data.X, data.residual, plan, weights, value)


@dataclass(frozen=True, eq=False)
class ExactConditioned(Conditioned):
    """`factor` is the lower Cholesky factor of K, and `weights` is K⁻¹ × `residual`."""

    kernel: Kernel
    X: np.ndarray
    residual: np.ndarray
    factor: np.ndarray
    weights: np.ndarray
    log_evidence: float

    def mean(self, X: np.ndarray) -> np.ndarray:
        prior = Covariance(self.kernel)
        return np.concatenate([self._mean(prior.matrix(X[s], self.X)) for s in self._spans(X)])

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prior = Covariance(self.kernel)
        mean, variance = np.empty(len(X)), prior.diagonal(X)
        for rows in self._spans(X):
            cross = prior.matrix(X[rows], self.X)
            mean[rows] = self._mean(cross)
            explained = whiten(self.factor, cross)
            variance[rows] -= np.einsum("ij,ij->i", explained, explained)
        return mean, variance

    def covariance(self, X: np.ndarray) -> np.ndarray:
        what = f"The covariance of {len(X):,} new rows with {len(self.X):,} old ones"
        require_memory(len(X) * (len(self.X) + 2 * len(X)), what, "Use fewer rows.")
        prior = Covariance(self.kernel)
        explained = whiten(self.factor, prior.matrix(X, self.X))
        return prior.matrix(X, X) - explained @ explained.T

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        what = f"Leaving out each of {len(self.X):,} rows"
        require_memory(self.factor.size, what, 'Fit with solver="vecchia".')
        inverse, _ = lapack.dtrtri(self.factor, lower=True)
        variance = 1 / np.einsum("ij,ij->j", inverse, inverse)
        return self.residual - self.weights * variance, variance

    def _mean(self, cross: np.ndarray) -> np.ndarray:
        # Not `@`: NumPy has a BLAS of its own, whose idle threads spin and halve SciPy's speed.
        return blas.dgemv(1.0, cross.T, self.weights, trans=1)

    def _spans(self, X: np.ndarray) -> list[slice]:
        return ranges(len(X), max(BLOCK // len(self.X), 1))


def whiten(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """factor⁻¹ × each row, for a lower triangular factor. It overwrites `rows`."""
    return blas.dtrsm(1.0, factor, rows.T, lower=True, overwrite_b=True).T


def _diagonal(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ii->i", matrix)


def _factor(
    matrix: np.ndarray, covariance: Covariance, data: Observations, clean: bool = False
) -> tuple[np.ndarray, float]:
    """Leave the factor of K in `matrix`, and return K⁻¹y and the log marginal likelihood."""
    covariance.upper(data.X, matrix.T)
    diagonal = _diagonal(matrix)
    diagonal += data.noise
    variances = diagonal.copy()
    if lapack.dpotrf(matrix, lower=True, overwrite_a=True, clean=clean)[1]:
        raise SingularError
    require_pivots(diagonal**2, variances)
    standard = blas.dtrsv(matrix, data.residual, lower=True)
    squares = standard @ standard + len(matrix) * math.log(2 * math.pi)
    value = -0.5 * squares - np.log(diagonal).sum()
    return blas.dtrsv(matrix, standard, lower=True, trans=1), float(value)
