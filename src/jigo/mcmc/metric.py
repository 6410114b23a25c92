"""Fitting the metric by least Fisher divergence (Seyboldt, Carlson and Carpenter 2026).

For a standard normal the gradient is minus the position. The metric is the linear map that makes
warm-up draws x and their gradients g come closest to that. For a Gaussian posterior it is exact
as soon as the draws span the space.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jigo.mcmc.estimators import decompose, fisher_factor, scale_columns, scatter
from jigo.mcmc.rng import normal
from jigo.mcmc.simd import WIDTH, compiled, make_callable
from jigo.mcmc.workspace import GROUP

#: Up to this dimension the metric may be dense.
_LARGEST_DENSE = 96
_LARGEST_RANK, _LARGEST_BASIS = 64, 2**16
#: Directions that were picked from few draws look better than they are, by about this factor.
_MARGIN = 1.15
#: Instructions that a leapfrog step takes beside the gradient: fixed, and for each vector.
_STEP_COST, _VECTOR_COST = 200, 16

make_callable(decompose, fisher_factor, scale_columns, scatter)


def largest_rank(dimension: int, gradient_cost: float) -> int:
    """How many directions are worth looking for."""
    if dimension <= _LARGEST_DENSE:
        return dimension
    affordable = int(2 * step_cost.py_func(dimension, 0, gradient_cost) / dimension)
    return max(2 * GROUP, min(_LARGEST_RANK, affordable, _LARGEST_BASIS // dimension))


@compiled
def step_cost(dimension: int, rank: int, gradient_cost: float) -> float:
    vectors = -(-dimension // WIDTH)
    padded = rank + -rank % GROUP
    # A large basis no longer fits in the nearest cache.
    each = 4 + min(16, padded * dimension // 1500)
    return gradient_cost + _STEP_COST + _VECTOR_COST * vectors + padded * (each * vectors + 12)


@compiled
def _centred(values: np.ndarray) -> np.ndarray:
    count, dimension = values.shape
    result, total = np.empty((count, dimension)), np.zeros(dimension)
    for t in range(count):
        for i in range(dimension):
            total[i] += values[t, i] - values[0, i]
    for t in range(count):
        for i in range(dimension):
            result[t, i] = values[t, i] - values[0, i] - total[i] / count
    return result


@compiled
def _orthonormalise(rows: np.ndarray) -> None:
    """Gram-Schmidt. A row that adds nothing to those before it becomes zero."""
    for k in range(len(rows)):
        row = rows[k]
        length = np.dot(row, row)
        for _ in range(2 if k else 0):
            overlap = np.dot(np.dot(rows[:k], row), rows[:k])
            for i in range(len(row)):
                row[i] -= overlap[i]
        left = np.dot(row, row)
        factor = 1 / math.sqrt(left) if left > 1e-24 * length else 0.0
        for i in range(len(row)):
            row[i] *= factor


@compiled
def _worst_directions(x: np.ndarray, g: np.ndarray, rank: int, rng: Any) -> np.ndarray:
    """Orthonormal rows along which x + g is largest: it is zero where the metric is right."""
    misfit, rows = np.empty_like(x), np.empty((rank, x.shape[1]))
    for t in range(x.shape[0]):
        for i in range(x.shape[1]):
            misfit[t, i] = x[t, i] + g[t, i]
    mixtures = np.empty((rank, len(x)))
    for k in range(rank):
        for t in range(len(x)):
            mixtures[k, t] = normal(rng)
    for remaining in (2, 1, 0):
        rows = np.dot(mixtures, misfit)
        _orthonormalise(rows)
        if remaining:
            mixtures = np.dot(rows, misfit.T)
    return rows


@compiled
def _choose_rank(eigenvalues: np.ndarray, dimension: int, gradient_cost: float) -> tuple[int, int]:
    """How many of the smallest and of the largest eigenvalues pay for their cost.

    The steps that an independent draw takes go as (sum of (widest / width)**4) ** 0.25 over all
    directions (Langmore et al. 2019).
    """
    count = len(eigenvalues)
    best, choice = math.inf, (0, 0)
    for high in range(count + 1):
        # Outside a subspace, and by chance within it, some directions are wider than 1.
        stiffness, widest = 0.0, 1.0 if count == dimension else 2.0
        for low in range(count - high, -1, -1):
            if low < count - high:
                stiffness += eigenvalues[low] ** -2
                widest = max(widest, eigenvalues[low])
            settled = dimension - count + low + high
            steps = math.sqrt(widest * math.sqrt(stiffness + settled))
            cost = steps * step_cost(dimension, low + high, gradient_cost)
            cost *= _MARGIN if low + high and count < dimension else 1.0
            if cost < best:
                best, choice = cost, (low, high)
    return choice


@compiled
def _rescale(x: np.ndarray, g: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Fit each coordinate's scale by itself. Returns the factor by which each scale changed."""
    count, dimension = x.shape
    spread, steepness, factors = np.zeros(dimension), np.zeros(dimension), np.ones(dimension)
    for t in range(count):
        for i in range(dimension):
            spread[i] += x[t, i] * x[t, i]
            steepness[i] += g[t, i] * g[t, i]
    for i in range(dimension):
        ratio = math.sqrt(spread[i] / steepness[i])
        if 1e-40 < ratio * variances[i] < 1e40:
            variances[i] *= ratio
            factors[i] = math.sqrt(ratio)
    return factors


@compiled
def _whiten(x: np.ndarray, g: np.ndarray, scales: np.ndarray) -> None:
    for t in range(x.shape[0]):
        for i in range(x.shape[1]):
            x[t, i] /= scales[i]
            g[t, i] *= scales[i]


@compiled
def _stretched(
    values: np.ndarray, rows: np.ndarray, eigenvalues: np.ndarray, power: float
) -> np.ndarray:
    along, factors = np.dot(values, rows.T), np.empty(len(rows))
    for k in range(len(rows)):
        factors[k] = eigenvalues[k] ** power - 1
    scale_columns(along, factors)
    result = np.dot(along, rows)
    for t in range(values.shape[0]):
        for i in range(values.shape[1]):
            result[t, i] += values[t, i]
    return result


@compiled
def _directions(
    x: np.ndarray, g: np.ndarray, rank: int, gradient_cost: float, rng: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `rank` directions that are worth rescaling, and their eigenvalues."""
    dimension = x.shape[1]
    subspace = np.empty((0, dimension))
    if rank < dimension:
        subspace = _worst_directions(x, g, rank, rng)
        x, g = np.dot(x, subspace.T), np.dot(g, subspace.T)
    factor = fisher_factor(x, g)
    values, vectors = decompose(np.dot(factor, factor.T), 0.0)
    low, high = _choose_rank(values, dimension, gradient_cost)
    rows, eigenvalues = np.empty((low + high, rank)), np.empty(low + high)
    for k in range(low + high):
        source = k if k < low else rank - high + k - low
        eigenvalues[k] = min(max(values[source], 1e-9), 1e9)
        for i in range(rank):
            rows[k, i] = vectors[i, source]
    return np.dot(rows, subspace) if rank < dimension else rows, eigenvalues


@compiled
def fit_metric(
    positions: np.ndarray,
    gradients: np.ndarray,
    variances: np.ndarray,
    rank: int,
    gradient_cost: float,
    rng: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """Update `variances`, and return up to `rank` directions with their eigenvalues."""
    count, dimension = positions.shape
    x, g = _centred(positions), _centred(gradients)
    _whiten(x, g, np.sqrt(variances))
    _whiten(x, g, _rescale(x, g, variances))
    if rank < dimension or 2 * count < 3 * dimension + 6:
        rank = min(rank, count // 3, dimension - 1)
    rows, eigenvalues = np.empty((0, dimension)), np.empty(0)
    size = np.dot(x.ravel(), x.ravel()) + np.dot(g.ravel(), g.ravel())
    if rank == 0 or dimension == 1 or not 0 < size < 1e100:
        return rows, eigenvalues
    for remaining in (2, 1, 0):
        rows, eigenvalues = _directions(x, g, rank, gradient_cost, rng)
        # Once most directions are corrected, the scales no longer matter.
        if not len(rows) or not remaining or 2 * max(len(rows), 2 * GROUP) >= dimension:
            break
        # A ridge inflates the scale of every coordinate along it, so fit the scales without it.
        even_x, even_g = (
            _stretched(x, rows, eigenvalues, -0.5),
            _stretched(g, rows, eigenvalues, 0.5),
        )
        _whiten(x, g, _rescale(even_x, even_g, variances))
    return rows, eigenvalues
