"""Normal-Wishart and normal-inverse-gamma updates, by QR decomposition.

The prior is written as a few pseudo-observations. The triangular factor of those rows and the
real ones, [[A, B], [0, C]] with the predictors first, holds the whole posterior: the precision AᵀA,
the mean A⁻¹B, and the residual scatter CᵀC.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from jigo import distributions
from jigo.conjugate.counts import log_gamma_integral
from jigo.conjugate.intervals import marginal
from jigo.conjugate.joint import CoefficientsAndVariance, MeanAndPrecision
from jigo.conjugate.normal import LOG_TWO_PI
from jigo.conjugate.observations import Column, UncheckedRows, outcomes
from jigo.conjugate.state import Conjugate
from jigo.conjugate.statistics import Triangle, Weights, joined_root, upper
from jigo.data import POSITIVE, REAL, as_numbers, describe_row, first_true, refuse
from jigo.errors import ModelError

_PREDICTOR = REAL._replace(remedy="Correct it, or drop the row.")


class _LeastSquares(Conjugate, ABC):
    mean: Any

    @property
    def _dimension(self) -> int:
        return self.mean.shape[-1]

    @abstractmethod
    def _pseudo_observations(self) -> np.ndarray:
        """A square matrix of rows that carry the same information as this prior."""

    def _no_data(self) -> Triangle:
        return Triangle.empty(self._dimension + 1)

    def _root(self) -> np.ndarray:
        return joined_root(self.statistics.root, self.prior._pseudo_observations())

    def _prepare_matrix(self, name: str) -> None:
        """Expand a number or a diagonal to a matrix, and refuse one that is no covariance."""
        label, size = f"{type(self).__name__} {name}", self._checked("mean").shape[-1]
        matrix = as_numbers(getattr(self, name), label)
        if matrix.shape in ((), (size,)):
            self._set(**{name: np.diag(np.broadcast_to(matrix, size))})
        elif matrix.shape[-2:] != (size, size):
            raise ModelError(
                f"{label} has the shape {matrix.shape}, but the mean has {size} elements; expected "
                f"one number, {size} for a diagonal, or a {size} by {size} matrix."
            )
        matrix = self._checked(name)
        try:
            lengths = np.linalg.norm(np.linalg.cholesky(matrix), axis=-1, keepdims=True)
            valid = np.all(np.abs(matrix - matrix.mT) <= 1e-8 * lengths * lengths.mT)
        except np.linalg.LinAlgError:
            valid = np.False_
        if not valid:
            raise ModelError(f"{label} is {matrix}; expected a symmetric positive definite matrix.")


@dataclass(frozen=True, eq=False, repr=False)
class NormalWishart(_LeastSquares):
    """Normal vectors with unknown mean μ and precision matrix Λ.

    Λ ~ Wishart(df, scale), whose mean is df · scale, and given Λ, μ is normal about `mean` with
    precision kappa · Λ. `update(data)` takes the shape (rows, *arms, dimension). Estimates and
    intervals are dicts with the keys "mean" and "precision"; intervals cover the diagonal of Λ.
    """

    mean: Any
    kappa: Any
    df: Any
    scale: Any

    _DOMAINS: ClassVar = {
        "mean": (REAL, 1),
        "kappa": (POSITIVE, 0),
        "df": (POSITIVE, 0),
        "scale": (REAL, 2),
    }

    def _prepare(self) -> None:
        self._prepare_matrix("scale")
        df, dimension = self._checked("df").min(), self._checked("mean").shape[-1]
        if df <= dimension - 1:
            raise ModelError(
                f"NormalWishart df is {df:g}; expected more than {dimension - 1}, the dimension "
                "minus one. Choose a proper prior."
            )

    def read(self, data: Any) -> UncheckedRows:
        return outcomes(data, REAL, self.arms, (self._dimension,))

    def summarise(self, weights: Weights, data: np.ndarray) -> Triangle:
        return Triangle.of([np.ones((1,) * data.ndim), data], weights)

    def _pseudo_observations(self) -> np.ndarray:
        rows = np.zeros((*self.arms, self._dimension + 1, self._dimension + 1))
        rows[..., 0, 0] = np.sqrt(self.kappa)
        rows[..., 0, 1:] = rows[..., 0, :1] * self.mean
        rows[..., 1:, 1:] = np.linalg.inv(np.linalg.cholesky(self.scale))
        return rows

    def _condition(self, statistics: Triangle) -> dict[str, np.ndarray]:
        mean, scale = _mean_and_inverse_scatter(
            joined_root(statistics.root, self._pseudo_observations())
        )
        n = statistics.n
        return {"mean": mean, "kappa": self.kappa + n, "df": self.df + n, "scale": scale}

    def _log_normaliser(self) -> np.ndarray:
        d, log_root = self._dimension, _log_determinant(self._root()[..., 1:, 1:])
        wishart = special.multigammaln(self.df / 2, d) + self.df * (d * np.log(2) / 2 - log_root)
        return wishart - d * np.log(self.kappa) / 2

    def _log_base(self) -> np.ndarray:
        return -self.n * self._dimension * LOG_TWO_PI / 2

    def student(self, noise: float = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The df, location and Cholesky scale of μ, or with `noise=1` of a new observation."""
        df = self.df - self._dimension + 1
        factor = np.sqrt((1 / self.kappa + noise) / df)[..., None, None]
        return df, self.mean, factor * _lower(self._root()[..., 1:, 1:])

    @property
    def posterior(self) -> MeanAndPrecision:
        scale_tril = _lower(np.linalg.inv(self._root()[..., 1:, 1:]).mT)
        return MeanAndPrecision(
            distributions.MultivariateStudentT(*self.student()),
            distributions.Wishart(self.df, scale_tril=scale_tril),
            self._mean_given,
        )

    def _mean_given(self, precision: Any) -> distributions.MultivariateNormal:
        scaled = precision * self.kappa[..., None, None]
        return distributions.MultivariateNormal(self.mean, precision_matrix=scaled)

    def predict(self) -> distributions.Distribution:
        return distributions.MultivariateStudentT(*self.student(noise=1))

    @property
    def mle(self) -> dict[str, np.ndarray]:
        reason = "the observations so far do not vary in every direction."
        self._require(self.statistics.independent(self._dimension + 1), "MLE", reason)
        mean, inverse = _mean_and_inverse_scatter(self.statistics.root)
        return {"mean": mean, "precision": self.n[..., None, None] * inverse}

    @property
    def map(self) -> dict[str, np.ndarray]:
        spare = self.df - self._dimension
        reason = "until df exceeds the dimension, the density peaks at a singular matrix. Add data."
        self._require(spare > 0, "MAP", reason)
        return {"mean": self.mean, "precision": spare[..., None, None] * self.scale}

    @property
    def marginals(self) -> dict[str, Any]:
        diagonal = np.linalg.diagonal(self.scale)
        return {
            "mean": _student_marginals(*self.student()),
            "precision": marginal("gamma", self.df[..., None] / 2, 0.0, 2 * diagonal),
        }


@dataclass(frozen=True, eq=False, repr=False)
class LinearRegression(_LeastSquares):
    """y = Xβ + noise of unknown variance σ², with a normal-inverse-gamma prior.

    σ² ~ InverseGamma(shape, rate), and given σ², β is normal about `mean` with the precision
    matrix `precision` / σ². With `intercept`, the first coefficient is a constant that needs no
    column in X. `update(X, y)` takes y of the shape (rows, *arms), and X of the shape
    (rows, columns), or (rows, *arms, columns) where the arms do not share it. Estimates and
    intervals are dicts with the keys "coefficients" and "variance".
    """

    mean: Any
    precision: Any
    shape: Any
    rate: Any
    intercept: bool = False

    _DOMAINS: ClassVar = {
        "mean": (REAL, 1),
        "precision": (REAL, 2),
        "shape": (POSITIVE, 0),
        "rate": (POSITIVE, 0),
    }

    def _prepare(self) -> None:
        self._prepare_matrix("precision")
        self._set(intercept=bool(self.intercept))

    def read(self, X: Any, y: Any) -> UncheckedRows:
        y = as_numbers(y, "y")
        rows, X = outcomes(y, REAL, self.arms, name="y"), as_numbers(X, "X")
        if X.size == y.size == 0:
            X = np.empty((0, self._dimension - self.intercept))
        elif y.size and y.ndim == len(self.arms):
            X = X[None]
        X = self._columns(X)
        if X.ndim < 2 or len(X) != len(rows) or X.shape[1:-1] not in ((), rows.arms):
            raise ModelError(
                f"X has the shape {X.shape} and y has {y.shape}; expected one row of X for each "
                "row of y."
            )
        if X.ndim == 2:
            X = np.expand_dims(X, tuple(range(1, 1 + len(rows.arms))))
        return UncheckedRows((*rows.columns, Column("X", X, _PREDICTOR, 1)))

    def _columns(self, X: np.ndarray) -> np.ndarray:
        """X with its last axis checked. A lone predictor need not have that axis."""
        count = self._dimension - self.intercept
        if count == 1 and X.ndim < 2:
            X = X[..., None]
        if X.shape[-1:] != (count,):
            raise ModelError(
                f"X has the shape {X.shape}; expected (rows, {count}) for a prior on "
                f"{self._dimension} coefficients with intercept={self.intercept}. Change the "
                "prior's mean or intercept to match."
            )
        return X

    def summarise(self, weights: Weights, y: np.ndarray, X: np.ndarray) -> Triangle:
        return Triangle.of(
            [np.ones((*[1] * y.ndim, int(self.intercept))), X, y[..., None]], weights
        )

    def _pseudo_observations(self) -> np.ndarray:
        rows = np.zeros((*self.arms, self._dimension + 1, self._dimension + 1))
        rows[..., :-1, :-1] = root = np.linalg.cholesky(self.precision).mT
        rows[..., :-1, -1:] = root @ self.mean[..., None]
        rows[..., -1, -1] = np.sqrt(2 * self.rate)
        return rows

    def _condition(self, statistics: Triangle) -> dict[str, np.ndarray]:
        root = joined_root(statistics.root, self._pseudo_observations())
        mean, squares = _fit(root)
        precision = root[..., :-1].mT @ root[..., :-1]
        shape = self.shape + statistics.n / 2
        return {"mean": mean, "precision": precision, "shape": shape, "rate": squares / 2}

    def _log_normaliser(self) -> np.ndarray:
        log_root = _log_determinant(self._root()[..., :-1, :-1])
        return log_gamma_integral(self.shape, self.rate) - log_root

    def _log_base(self) -> np.ndarray:
        return -self.n * LOG_TWO_PI / 2

    def _unit_tril(self) -> np.ndarray:
        """The Cholesky factor of the covariance of β when σ² = 1."""
        return _lower(np.linalg.inv(self._root()[..., :-1, :-1]).mT)

    def student(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The df, location and Cholesky scale of β."""
        factor = np.sqrt(self.rate / self.shape)[..., None, None]
        return 2 * self.shape, self.mean, factor * self._unit_tril()

    @property
    def posterior(self) -> CoefficientsAndVariance:
        return CoefficientsAndVariance(
            distributions.MultivariateStudentT(*self.student()),
            distributions.InverseGamma(self.shape, self.rate),
            self._coefficients_given,
        )

    def _coefficients_given(self, variance: Any) -> distributions.MultivariateNormal:
        scale_tril = (variance * np.ones(()))[..., None, None] ** 0.5 * self._unit_tril()
        return distributions.MultivariateNormal(self.mean, scale_tril=scale_tril)

    def predict(self, X: Any, noise: bool = True) -> distributions.StudentT:
        """The distribution of a new y at each row of X, of the shape (rows, *arms).

        `noise=False` gives the line Xβ instead. Each row is a marginal: rows are not independent.
        """
        X = self._columns(as_numbers(X, "X"))
        if (bad := ~np.isfinite(X)).any():
            refuse("X", describe_row(first_true(bad)), X[first_true(bad)], _PREDICTOR)
        X = np.concatenate([np.ones((*X.shape[:-1], int(self.intercept))), X], axis=-1)
        if X.ndim == 2:
            X = np.expand_dims(X, tuple(range(1, 1 + len(self.arms))))
        df, mean, scale_tril = self.student()
        squares = np.sum((X[..., None, :] @ scale_tril) ** 2, axis=(-2, -1))
        scale = np.sqrt(squares + noise * self.rate / self.shape)
        return distributions.StudentT(df, np.vecdot(X, mean), scale)

    @property
    def predictive(self) -> Any:
        """`predict` itself, because a new y needs its predictors: `state.predictive(X)`."""
        return self.predict

    @property
    def mle(self) -> dict[str, np.ndarray]:
        independent = self.statistics.independent
        reason = "the columns of X are not linearly independent in the rows so far. Use the MAP."
        self._require(independent(self._dimension), "MLE", reason)
        reason = "the fit is exact, so the likelihood has no maximum in the variance. Use the MAP."
        self._require(independent(self._dimension + 1), "MLE", reason)
        coefficients, squares = _fit(self.statistics.root)
        return {"coefficients": coefficients, "variance": squares / self.n}

    @property
    def map(self) -> dict[str, np.ndarray]:
        variance = self.rate / (self.shape + self._dimension / 2 + 1)
        return {"coefficients": self.mean, "variance": variance}

    @property
    def marginals(self) -> dict[str, Any]:
        return {
            "coefficients": _student_marginals(*self.student()),
            "variance": marginal("invgamma", self.shape, 0.0, self.rate),
        }


def _fit(root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and residual sum of squares of the last column on the others."""
    return np.linalg.solve(root[..., :-1, :-1], root[..., :-1, -1:])[..., 0], root[..., -1, -1] ** 2


def _mean_and_inverse_scatter(root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inverse = np.linalg.inv(root[..., 1:, 1:])
    return root[..., 0, 1:] / root[..., 0, :1], inverse @ inverse.mT


def _log_determinant(root: np.ndarray) -> np.ndarray:
    return np.log(np.abs(np.linalg.diagonal(root))).sum(axis=-1)


def _lower(matrix: np.ndarray) -> np.ndarray:
    """The Cholesky factor of MᵀM, without forming it."""
    root = upper(matrix)
    return root.mT * np.sign(np.linalg.diagonal(root))[..., None, :]


def _student_marginals(df: np.ndarray, loc: np.ndarray, scale_tril: np.ndarray) -> Any:
    return marginal("t", df[..., None], loc, np.linalg.norm(scale_tril, axis=-1))
