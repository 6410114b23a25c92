"""Titsias's variational bound with inducing points, summed over blocks of rows.

With L Lᵀ the inducing points' covariance, V = L⁻¹ K_mn, D the noise and B = I + V D⁻¹ Vᵀ,

    bound = log N(y | 0, VᵀV + D) − ½ tr D⁻¹ (K − VᵀV).

Let w = B⁻¹ V D⁻¹ y and α = D⁻¹ (y − Vᵀw). The bound's derivatives are L⁻ᵀ (w αᵀ + (I − B⁻¹) V D⁻¹)
with respect to K_mn, and −½ L⁻ᵀ (w wᵀ + B − 2I + B⁻¹) L⁻¹ with respect to K_mm.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import blas, cho_solve, lapack, solve_triangular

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
    with_jitter,
)
from jigo.gp.solvers.exact import whiten
from jigo.runtime import ranges, require_count, require_memory

#: Inducing points are chosen among this many rows at most.
_CANDIDATES = 10_000
#: The inducing values carry this fraction of their variance as noise, so the bound stays valid.
_NUGGET = 1e-10
#: A candidate is of no more use once the chosen points leave this fraction of its variance.
_EXPLAINED = 1e-9


@dataclass(frozen=True)
class SGPR(Solver):
    """Any kernel, in O(n × points²). It is best for smooth functions with much noise.

    Up to `points` rows become inducing points, each the one that those before it explain least.
    The log marginal likelihood that it reports is a lower bound.
    """

    points: int = 512
    name = "sgpr"
    approximate = True

    def __post_init__(self) -> None:
        require_count("SGPR: points", self.points)

    def memory(self, rows: int) -> int:
        points = min(int(self.points), rows)
        return points * max(min(rows, _CANDIDATES), 10 * points)

    def plan(self, kernel: Kernel, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The inducing points, by a Cholesky factorisation with pivoting."""
        X = X[rng.choice(len(X), min(len(X), max(_CANDIDATES, self.points)), replace=False)]
        covariance = Covariance(kernel)
        left = covariance.diagonal(X)
        enough, chosen = _EXPLAINED * left.max(), []
        factor = np.empty((min(self.points, len(X)), len(X)))
        for k in range(len(factor)):
            pivot = int(left.argmax())
            if not left[pivot] > enough:
                break
            chosen.append(pivot)
            row = covariance.row(X[pivot], X) - factor[:k, pivot] @ factor[:k]
            factor[k] = row / math.sqrt(left[pivot])
            left -= factor[k] ** 2
        return X[chosen or [0]]

    def evidence(self, plan: np.ndarray, covariance: Covariance, data: Observations) -> Evidence:
        state = self.condition(plan, covariance, data)
        w, identity = state.weights, np.eye(len(plan))
        inverse = cho_solve((state.inner, True), identity)
        shrink = identity - inverse
        middle = np.outer(w, w) + state.inner @ state.inner.T - 2 * identity + inverse
        by_inducing = -0.5 * _unwhiten(state.factor, _unwhiten(state.factor, middle).T.copy())
        by_inducing[np.diag_indices(len(plan))] *= 1 + _NUGGET
        kernel = covariance.gradient(plan, plan, by_inducing)
        kernel += covariance.diagonal(data.X, -0.5 / data.noise)
        noise, mean = covariance.diagonal(data.X), 0.0
        for rows, V in _projections(covariance, plan, state.factor, data.X):
            precision = 1 / data.noise[rows]
            alpha = (data.residual[rows] - V @ w) * precision
            shrunk = V @ shrink
            variance = noise[rows] - np.einsum("ij,ij->i", shrunk, V)
            noise[rows] = 0.5 * (alpha**2 - precision + variance * precision**2)
            mean += alpha.sum()
            shrunk *= precision[:, None]
            shrunk += alpha[:, None] * w
            kernel += covariance.gradient(data.X[rows], plan, _unwhiten(state.factor, shrunk))
        return Evidence(state.log_evidence, kernel, noise, mean)

    def condition(
        self, plan: np.ndarray, covariance: Covariance, data: Observations
    ) -> "SGPRConditioned":
        variances = covariance.diagonal(data.X)
        require_pivots(data.noise, variances)
        inducing = covariance.matrix(plan, plan)
        inducing[np.diag_indices(len(plan))] *= 1 + _NUGGET
        factor = _cholesky(inducing)
        gram, projected = np.zeros_like(factor, order="F"), np.zeros(len(plan))
        for rows, V in _projections(covariance, plan, factor, data.X):
            projected += (data.residual[rows] / data.noise[rows]) @ V
            V /= np.sqrt(data.noise[rows, None])
            blas.dsyrk(1.0, V.T, 1.0, gram, lower=True, overwrite_c=True)
        inner = _cholesky(gram + np.eye(len(plan)))
        standard = solve_triangular(inner, projected, lower=True)
        terms = np.log(2 * math.pi * data.noise) + (data.residual**2 + variances) / data.noise
        value = -0.5 * (terms.sum() - standard @ standard - gram.trace())
        value -= np.log(inner.diagonal()).sum()
        weights = solve_triangular(inner, standard, lower=True, trans="T")
        return SGPRConditioned(covariance.kernel, *data, plan, factor, inner, weights, float(value))

    def restore(
        self, record: dict[str, Any], covariance: Covariance, data: Observations
    ) -> Conditioned:
        inducing = record["inducing_points"]
        what = f"The covariance of {len(inducing):,} inducing points"
        require_memory(len(inducing) ** 2, what, "Load it on a larger machine.")
        return with_jitter(self.condition, inducing, covariance, data)[0]


@dataclass(frozen=True, eq=False)
class SGPRConditioned(Conditioned):
    """`factor` is L, `inner` is the lower Cholesky factor of B, and `weights` is w."""

    kernel: Kernel
    X: np.ndarray
    residual: np.ndarray
    noise: np.ndarray
    inducing: np.ndarray
    factor: np.ndarray
    inner: np.ndarray
    weights: np.ndarray
    log_evidence: float

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, unexplained, uncertain = self._parts(X)
        return mean, unexplained + uncertain

    def covariance(self, X: np.ndarray) -> np.ndarray:
        prior = Covariance(self.kernel)
        V = whiten(self.factor, prior.matrix(X, self.inducing))
        uncertain = whiten(self.inner, V.copy())
        return prior.matrix(X, X) - V @ V.T + uncertain @ uncertain.T

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        mean, unexplained, uncertain = self._parts(self.X)
        kept = 1 - uncertain / self.noise
        return self.residual - (self.residual - mean) / kept, self.noise / kept + unexplained

    def to_record(self) -> dict[str, Any]:
        return {"inducing_points": self.inducing}

    def _parts(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the variance that the inducing values leave, and that due to their own."""
        prior = Covariance(self.kernel)
        unexplained, (mean, uncertain) = prior.diagonal(X), np.empty((2, len(X)))
        for rows, V in _projections(prior, self.inducing, self.factor, X):
            mean[rows] = V @ self.weights
            unexplained[rows] -= np.einsum("ij,ij->i", V, V)
            V = whiten(self.inner, V)
            uncertain[rows] = np.einsum("ij,ij->i", V, V)
        return mean, unexplained, uncertain


def _projections(
    covariance: Covariance, inducing: np.ndarray, factor: np.ndarray, X: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Vᵀ, a block of rows at a time."""
    for rows in ranges(len(X), max(BLOCK // (2 * len(inducing)), 1)):
        yield rows, whiten(factor, covariance.matrix(X[rows], inducing))


def _unwhiten(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """factor⁻ᵀ × each row. It overwrites `rows`."""
    return blas.dtrsm(1.0, factor, rows.T, lower=True, trans_a=True, overwrite_b=True).T


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed or not np.isfinite(factor).all():
        raise SingularError
    return factor
