"""The formulas of metric and centring adaptation, in plain Python.

Warm-up compiles them with Numba. The approximations call them as they are and need no Numba, so
this module must not import it.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def scale_columns(matrix: np.ndarray, factors: np.ndarray) -> None:
    for t in range(matrix.shape[0]):
        for i in range(matrix.shape[1]):
            matrix[t, i] *= factors[i]


def decompose(matrix: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's eigenvalues, and F with F @ F.T equal to its `2 * power`-th power."""
    values, vectors = np.linalg.eigh(matrix)
    factor, floor = np.empty(matrix.shape), 1e-14 * values[-1]
    for k in range(len(values)):
        values[k] = max(values[k], floor)
        scale = values[k] ** power
        for i in range(len(values)):
            factor[i, k] = vectors[i, k] * scale
    return values, factor


def scatter(values: np.ndarray) -> np.ndarray:
    result = np.dot(values.T, values)
    for k in range(len(result)):
        result[k, k] += 1e-7 * len(values)
    return result


def fisher_factor(x: np.ndarray, g: np.ndarray) -> np.ndarray:
    """F such that S = F Fᵀ solves S Cov(g) S = Cov(x), for centred draws x and gradients g.

    S is the geometric mean of Cov(x) and Cov(g)⁻¹, and minimises the Fisher divergence.
    """
    values, root = decompose(scatter(g), 0.5)
    _, middle = decompose(np.dot(root.T, np.dot(scatter(x), root)), 0.25)
    for k in range(len(values)):
        values[k] = 1 / values[k]
    scale_columns(root, values)
    return np.dot(root, middle)


def regression_point(
    centre: Any, spread: Any, noise: Any, slope: Any, gradient: Any, precision: Any
) -> tuple[Any, Any, Any]:
    """One draw's effect, the pull of the rest of the model on it, and its weight in the fit.

    `gradient` is along the coordinate of the present `precision`. See `jigo.mcmc.centring`.
    """
    stretch = 1 + precision * spread * spread
    pull = (gradient * np.sqrt(stretch) - slope) / spread
    return centre + spread * noise, pull, spread * spread / stretch


def partly_centred(centre: Any, spread: Any, noise: Any, precision: Any, intercept: Any) -> Any:
    """The coordinate of the effect `centre + spread * noise`."""
    root = np.sqrt(1 + precision * spread * spread)
    return noise * root - spread * (intercept - precision * centre) / root


def marginal_precision(weight: Any, squares: Any, products: Any, strengths: Any) -> Any:
    """Minus the slope of the pull on the effect, by weighted least squares.

    The arguments are the total weight, and the centred sums of effect², effect × pull and pull².
    """
    return -products / squares


def conditional_precision(
    weight: float, squares: float, products: float, strengths: float
) -> float:
    """The precision given the other coordinates. The marginal one is far too small on a ridge."""
    # Where the data bind, the covariance of effect and pull is -1 in the long run.
    return strengths / max(-products, 0.5 * min(weight, np.sqrt(strengths * squares)))
