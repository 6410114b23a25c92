"""Families of vectors and matrices."""

import math
from typing import Any

import numpy as np

from jigo.data import as_floats
from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution
from jigo.distributions.linalg import (
    gaussian_log_kernel,
    inverse_factor,
    log_determinant,
    multiply,
    squared_distance,
)
from jigo.distributions.ops import Array, Shape, diagonal, transpose
from jigo.distributions.parameters import parameter, setting
from jigo.distributions.special import (
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    draw_log_gamma,
    log_beta,
    log_rising_ratio,
    logsumexp,
    xlogy,
)
from jigo.distributions.traits import ConjugatePrior
from jigo.errors import ModelError


class Dirichlet(BuiltinDistribution):
    """Probability vectors: density ∝ ∏ x[k]^(concentration[k] - 1)."""

    concentration = parameter(supports.positive_vector)
    support = supports.simplex
    conjugate_family = "Dirichlet"

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _log_constant(self) -> Array:
        alpha = self.concentration
        return ops.lgamma(ops.sum(alpha, axis=-1)) - ops.sum(ops.lgamma(alpha), axis=-1)

    def log_density(self, x: Array) -> Array:
        return ops.sum(xlogy(self.concentration - 1, x), axis=-1) + self._log_constant()

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        log_x = supports.simplex.log_constrain(u)
        log_density = ops.sum(self.concentration * log_x, axis=-1) + self._log_constant()
        return ops.exp(log_x), ops.sum(log_density)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        log_gamma = draw_log_gamma(rng, self.concentration, shape + self.event_shape)
        return np.exp(log_gamma - logsumexp(log_gamma)[..., None])

    def moments(self) -> tuple[Array, Array]:
        total = ops.sum(self.concentration, axis=-1, keepdims=True)
        mean = self.concentration / total
        return mean, mean * (1 - mean) / (total + 1)


def _as_vector(loc: Any, label: str) -> Array:
    return ops.pad_left(as_floats(loc, label), 1)


def _check_length(dist: Any) -> None:
    (size,), length = dist.event_shape, dist.loc.shape[-1]
    if length not in (1, size):
        raise ModelError(
            f"{type(dist).__name__}: loc has {length} elements on its last axis, but the matrix is "
            f"{size} by {size}. Give them the same size."
        )


def _whitened(covariance: Array, residual: Array, present: np.ndarray) -> tuple[Array, Array]:
    """L⁻¹ and L⁻¹ r, where L Lᵀ is the covariance of the elements present and 1 for the others."""
    both = present[..., :, None] & present[..., None, :]
    inverse = inverse_factor(ops.cholesky(ops.where(both, covariance, np.eye(present.shape[-1]))))
    return inverse, multiply(inverse, ops.where(present, residual, 0.0))


def _conditional(loc: Array, covariance: Array, first: np.ndarray) -> tuple[Array, Array, Array]:
    """The Gaussian mean and covariance given the `first` elements, and their squared distance."""
    count, present = first.shape[-1], ~np.isnan(first)
    loc = loc + np.zeros(covariance.shape[-1])
    residual = np.nan_to_num(first) - loc[..., :count]
    inverse, white = _whitened(covariance[..., :count, :count], residual, present)
    gain = (covariance[..., count:, :count] * present[..., None, :]) @ transpose(inverse)
    return (
        loc[..., count:] + multiply(gain, white),
        covariance[..., count:, count:] - gain @ transpose(gain),
        ops.sum(ops.square(white), axis=-1),
    )


class MultivariateNormal(BuiltinDistribution):
    """Normal vectors. Give the covariance, its inverse, or its lower Cholesky factor.

    A matrix that all rows share is factorised once. ``loc`` may be a single number.
    """

    loc = parameter(supports.real_vector)
    covariance_matrix = parameter(supports.positive_definite, default=None)
    precision_matrix = parameter(supports.positive_definite, default=None)
    scale_tril = parameter(supports.cholesky_factor, default=None)
    one_of = ("covariance_matrix", "precision_matrix", "scale_tril")
    support = supports.real_vector
    is_gaussian = True
    conjugate_priors = {"loc": ConjugatePrior("Normal")}
    conjugate_family = "Normal"

    def __init__(
        self,
        loc: Any = 0.0,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
    ) -> None:
        self.initialise(
            loc=_as_vector(loc, "MultivariateNormal: loc"),
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )

    def check(self) -> None:
        _check_length(self)

    @property
    def event_shape(self) -> Shape:
        matrices = self.covariance_matrix, self.precision_matrix, self.scale_tril
        return next(matrix for matrix in matrices if matrix is not None).shape[-1:]

    def _root(self) -> Array:
        """A matrix R for which R Rᵀ is the covariance."""
        if self.precision_matrix is not None:
            return transpose(inverse_factor(ops.cholesky(self.precision_matrix)))
        return ops.cholesky(self.covariance_matrix) if self.scale_tril is None else self.scale_tril

    def _covariance(self) -> Array:
        if self.covariance_matrix is not None:
            return self.covariance_matrix
        root = self._root()
        return root @ transpose(root)

    def log_density(self, x: Array) -> Array:
        residual = x - self.loc
        if self.covariance_matrix is not None:
            kernel = gaussian_log_kernel(self.covariance_matrix, residual)
        elif self.scale_tril is not None:
            factor = self.scale_tril
            kernel = -0.5 * squared_distance(factor, residual) - log_determinant(factor)
        else:
            factor = ops.cholesky(self.precision_matrix)
            white = multiply(transpose(factor), residual)
            kernel = log_determinant(factor) - 0.5 * ops.sum(ops.square(white), axis=-1)
        return kernel - self.event_shape[0] * LOG_SQRT_2PI

    def log_density_with_gaps(self, x: Array, present: Array) -> Array:
        """The marginal log density of the elements of x where ``present`` is true.

        A missing element becomes an independent standard normal at 0, whose density is left out.
        """
        covariance, size = self._covariance(), self.event_shape[0]
        residual = ops.where(present, ops.where(present, x, 0.0) - self.loc, 0.0)
        patterns, rows = present, None
        if not ops.traced(present) and covariance.ndim == 2 and present.ndim > 1:
            patterns, rows = np.unique(present.reshape(-1, size), axis=0, return_inverse=True)
            rows = rows.reshape(present.shape[:-1])
        both = patterns[..., :, None] & patterns[..., None, :]
        covariance = ops.where(both, covariance, np.eye(size))
        if rows is None:
            kernel = gaussian_log_kernel(covariance, residual)
        else:
            factor = ops.cholesky(covariance)
            white = multiply(inverse_factor(factor)[rows], residual)
            kernel = -0.5 * ops.sum(ops.square(white), axis=-1) - log_determinant(factor)[rows]
        return kernel - ops.sum(present, axis=-1) * LOG_SQRT_2PI

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.loc + multiply(self._root(), rng.standard_normal(shape + self.event_shape))

    def draw_gaps(self, rng: np.random.Generator, shape: Shape, value: np.ndarray) -> np.ndarray:
        """Matheron's rule: a free draw u, moved by Σ[:, o] Σ[o, o]⁻¹ (value - u)[o]."""
        free, covariance = self.draw(rng, shape), self._covariance()
        inverse, white = _whitened(covariance, value - free, ~np.isnan(value))
        return free + multiply(covariance, multiply(transpose(inverse), white))

    def given_first(self, value: np.ndarray) -> "MultivariateNormal":
        """The distribution of the other elements, given the first ones. NaN marks a gap."""
        loc, covariance, _ = _conditional(self.loc, self._covariance(), value)
        return MultivariateNormal(0.0, np.eye(1)).replace(loc=loc, covariance_matrix=covariance)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, diagonal(self._covariance())


class MultivariateStudentT(BuiltinDistribution):
    """loc + scale_tril z / √(g / df), for a standard normal vector z and g ~ χ²(df)."""

    df = parameter(supports.positive)
    loc = parameter(supports.real_vector)
    scale_tril = parameter(supports.cholesky_factor)
    support = supports.real_vector

    def __init__(self, df: Any, loc: Any = 0.0, scale_tril: Any = None) -> None:
        loc = _as_vector(loc, "MultivariateStudentT: loc")
        self.initialise(df=df, loc=loc, scale_tril=scale_tril)

    def check(self) -> None:
        _check_length(self)

    @property
    def event_shape(self) -> Shape:
        return self.scale_tril.shape[-1:]

    def log_density(self, x: Array) -> Array:
        df, size = self.df, self.event_shape[0]
        log_peak = log_rising_ratio(df / 2, size / 2) - size * LOG_SQRT_2PI
        spread = ops.log1p(squared_distance(self.scale_tril, x - self.loc) * (1 / df))
        return (log_peak - log_determinant(self.scale_tril)) - 0.5 * (df + size) * spread

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        normal = multiply(self.scale_tril, rng.standard_normal(shape + self.event_shape))
        stretch = np.sqrt(ops.divide(self.df, rng.chisquare(self.df, shape)))
        return self.loc + normal * stretch[..., None]

    def given_first(self, value: np.ndarray) -> "MultivariateStudentT":
        """Given n elements at a squared distance d², the rest has df + n degrees of freedom.

        Its scale matrix is the Gaussian conditional's, times (df + d²) / (df + n).
        """
        matrix = self.scale_tril @ transpose(self.scale_tril)
        loc, matrix, distance = _conditional(self.loc, matrix, value)
        df = self.df + np.sum(~np.isnan(value), axis=-1)
        stretch = ops.sqrt((self.df + distance) / df)[..., None, None]
        return self.replace(df=df, loc=loc, scale_tril=stretch * ops.cholesky(matrix))

    def moments(self) -> tuple[Array, Array]:
        df = self.df[..., None]
        inflation = ops.where(df > 2, df / ops.where(df > 2, df - 2, 1.0), np.inf)
        variance = inflation * ops.sum(self.scale_tril**2, axis=-1)
        return ops.where(df > 1, self.loc, np.nan), ops.where(df > 1, variance, np.nan)


class LKJCholesky(BuiltinDistribution):
    """The Cholesky factor of a correlation matrix R with density ∝ det(R)^(concentration - 1).

    The partial correlations in each column are independent symmetric beta variables on (-1, 1)
    (Lewandowski, Kurowicka and Joe, 2009), which gives the constant, the draws and the moments.
    """

    dimension = setting()
    concentration = parameter(supports.positive, default=1.0)
    support = supports.correlation_cholesky

    def check(self) -> None:
        if not isinstance(self.dimension, int | np.integer) or self.dimension < 1:
            raise ModelError(
                f"LKJCholesky: dimension is {self.dimension!r}, but it must be a positive int. "
                "The order is LKJCholesky(dimension, concentration)."
            )

    @property
    def event_shape(self) -> Shape:
        return int(self.dimension), int(self.dimension)

    def _beta_shapes(self, columns: np.ndarray) -> Array:
        return self.concentration[..., None] + (self.dimension - 2 - columns) / 2

    def _log_constant(self) -> Array:
        columns = np.arange(self.dimension - 1)
        log_totals = log_beta(0.5, self._beta_shapes(columns))
        return -ops.sum((self.dimension - 1 - columns) * log_totals, axis=-1)

    def log_density(self, x: Array) -> Array:
        powers = 2 * self._beta_shapes(np.arange(1, self.dimension)) - 1
        return ops.sum(powers * ops.log(diagonal(x)[..., 1:]), axis=-1) + self._log_constant()

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        factor, log_rest = supports.correlation_cholesky.factor(u)
        shapes = self._beta_shapes(np.tril_indices(self.dimension, -1)[1])
        return factor, ops.sum(ops.sum(shapes * log_rest, axis=-1) + self._log_constant())

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        shapes = self._beta_shapes(np.tril_indices(self.dimension, -1)[1])
        log_gamma = draw_log_gamma(rng, shapes, (2, *shape, shapes.shape[-1]))
        return np.asarray(
            supports.correlation_cholesky.factor((log_gamma[0] - log_gamma[1]) / 2)[0]
        )

    def moments(self) -> tuple[Array, Array]:
        # Row i is a unit vector whose squares are Dirichlet(½, ..., ½, last), with i halves.
        rows, eye = np.arange(self.dimension), np.eye(self.dimension)
        last = self._beta_shapes(rows - 1)
        total = last + rows / 2
        log_mean = log_rising_ratio(last, 0.5) - log_rising_ratio(total, 0.5)
        mean = eye * (ops.sqrt(last / total) * ops.exp(log_mean))[..., None]
        square = (eye * last[..., None] + np.tri(self.dimension, k=-1) / 2) / total[..., None]
        return mean, square - mean**2


class Wishart(BuiltinDistribution):
    """The sum of ``df`` outer products of Normal(0, scale_matrix) vectors, with df > size - 1."""

    df = parameter(
        lambda self: supports.Interval(self.event_shape[0] - 1, open_low=True),
        synonym="concentration",
    )
    scale_matrix = parameter(supports.positive_definite, default=None, synonym="covariance_matrix")
    scale_tril = parameter(supports.cholesky_factor, default=None, kw_only=True)
    one_of = ("scale_matrix", "scale_tril")
    support = supports.positive_definite

    @property
    def event_shape(self) -> Shape:
        return (self.scale_matrix if self.scale_tril is None else self.scale_tril).shape[-2:]

    def _root(self) -> Array:
        return ops.cholesky(self.scale_matrix) if self.scale_tril is None else self.scale_tril

    def _log_density_from(self, factor: Array, log_root_determinant: Array) -> Array:
        df, size, root = self.df, self.event_shape[0], self._root()
        log_gamma = ops.sum(ops.lgamma((df[..., None] - np.arange(size)) / 2), axis=-1)
        log_total = df * (size * LOG_2 / 2 + log_determinant(root)) + log_gamma
        trace = ops.sum(ops.square(ops.matmul(inverse_factor(root), factor)), axis=(-2, -1))
        log_total = log_total + math.comb(size, 2) * LOG_PI / 2
        return (df - size - 1) * log_root_determinant - 0.5 * trace - log_total

    def log_density(self, x: Array) -> Array:
        factor = ops.cholesky((x + transpose(x)) / 2)
        return self._log_density_from(factor, log_determinant(factor))

    def unconstrained(self, u: Array) -> tuple[Array, Array]:
        factor, log_diagonal = supports.positive_definite.factor(u)
        x, log_jacobian = supports.positive_definite.constrain(u)
        log_density = self._log_density_from(factor, ops.sum(log_diagonal, axis=-1))
        return x, ops.sum(log_density) + log_jacobian

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        size = self.event_shape[0]
        chi = np.sqrt(rng.chisquare(self.df[..., None] - np.arange(size), (*shape, size)))
        bartlett = np.tril(rng.standard_normal((*shape, size, size)), -1)
        factor = self._root() @ (bartlett + chi[..., None] * np.eye(size))
        return np.matmul(factor, transpose(factor))

    def moments(self) -> tuple[Array, Array]:
        df, root = self.df[..., None, None], self._root()
        scale = root @ transpose(root)
        variances = diagonal(scale)
        return df * scale, df * (scale**2 + variances[..., None] * variances[..., None, :])
