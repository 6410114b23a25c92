"""A normal distribution over unconstrained positions, and the Laplace approximation."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jigo.approximations.evaluation import LogDensity

_STEP = 1e-3


class Gaussian(NamedTuple):
    mean: np.ndarray
    #: The standard deviations, or a matrix F, usually triangular, with covariance F Fᵀ.
    factor: np.ndarray

    @property
    def diagonal(self) -> np.ndarray:
        return self.factor if self.factor.ndim == 1 else self.factor.diagonal()

    @property
    def log_normaliser(self) -> float:
        """Minus the log density at the mean."""
        return np.log(self.diagonal).sum() + len(self.mean) / 2 * math.log(2 * math.pi)

    def transform(self, noise: np.ndarray) -> np.ndarray:
        """`mean + F noise` for each row of standard normal noise."""
        return self.mean + (noise * self.factor if self.factor.ndim == 1 else noise @ self.factor.T)

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        """`Fᵀ gradient` for each row: the gradient with respect to the noise."""
        return gradients * self.factor if self.factor.ndim == 1 else gradients @ self.factor


class NotCurved(Exception):
    """The density has no finite, positive curvature along `direction`."""

    def __init__(self, direction: np.ndarray) -> None:
        self.direction = direction


def inverse_root(precision: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the inverse. Raises LinAlgError unless it is positive definite."""
    upper = np.linalg.cholesky(precision[::-1, ::-1])[::-1, ::-1]
    return np.tril(np.linalg.inv(upper).T)


def laplace_approximation(density: LogDensity, mode: np.ndarray, widths: np.ndarray) -> Gaussian:
    """The Gaussian whose precision is minus the Hessian, by central differences of gradients.

    The differences are taken again along the axes of the estimate so far, until that is the
    identity there. So the result is accurate however ill-conditioned, and a kink never settles.
    """
    identity = np.eye(len(mode))
    factor = np.diag(widths)
    for _ in range(5):
        # Far from 0, a short step would be lost in the rounding of the position.
        step = max(_STEP, min(0.1, 1e-9 * np.abs(mode / widths).max()))
        gradients = density(mode + step * np.vstack([-factor.T, factor.T]))[1]
        precision = np.subtract(*np.split(gradients, 2)) @ factor / (2 * step)
        if not np.isfinite(precision).all():
            raise NotCurved(~np.isfinite(precision.diagonal()) * 1.0)
        precision = (precision + precision.T) / 2
        try:
            factor = factor @ inverse_root(precision)
        except np.linalg.LinAlgError:
            raise NotCurved(np.abs(factor @ np.linalg.eigh(precision)[1][:, 0]) / widths) from None
        errors = np.abs(precision - identity).max(0)
        if errors.max() < 0.01:
            return Gaussian(mode, factor)
    raise NotCurved(errors)
