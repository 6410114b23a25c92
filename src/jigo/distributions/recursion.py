"""Draws and densities of a Gaussian linear recursion, in time that is linear in its length."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jigo.distributions import ops
from jigo.distributions.special import LOG_SQRT_2PI


class Recursion(NamedTuple):
    """x[i] = intercept[i] + Σ coefficients[i, j] x[i - 1 - j] + scale[i] noise[i].

    The arrays have the shapes (..., n, p), (..., n) and (..., n). Lags that reach before the start
    have coefficients of zero.
    """

    coefficients: Any
    intercept: Any
    scale: Any


#: The recursion at some of its indices, for a flat batch of series.
RecursionAt = Callable[[np.ndarray], Recursion]


def solve_forward(coefficients: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The x of shape (series, n) with x[i] = inputs[i] + Σ coefficients[i, j] x[i - 1 - j].

    This is a banded triangular system. Series with their own coefficients are laid end to end.
    """
    from scipy.linalg.lapack import dtbtrs

    order = coefficients.shape[-1]
    rows = coefficients.reshape(np.prod(coefficients.shape[:-1]), order)
    bands = np.zeros((order + 1, len(rows)), order="F")
    for lag in range(1, order + 1):
        bands[lag, :-lag] = -rows[lag:, lag - 1]
    solution = dtbtrs(bands, inputs.reshape(-1, len(rows)).T, uplo="L", diag="U")[0]
    return solution.T.reshape(inputs.shape)


def draw_tail(
    at: RecursionAt, order: int, x: np.ndarray, start: int, rng: np.random.Generator
) -> None:
    """Fill in x[:, start:] given what comes before it."""
    coefficients, intercept, scale = at(np.arange(start, x.shape[1]))
    past = x[:, max(start - order, 0) : start]
    inputs = intercept + scale * rng.standard_normal(x[:, start:].shape)
    padding = [(0, 0)] * (coefficients.ndim - 2) + [(past.shape[1], 0), (0, 0)]
    solution = solve_forward(np.pad(coefficients, padding), np.hstack([past, inputs]))
    x[:, start:] = solution[:, past.shape[1] :]


def draw_bridges(
    at: RecursionAt, order: int, x: np.ndarray, missing: np.ndarray, rng: np.random.Generator
) -> None:
    """Fill in x[:, missing] given all other elements, before and after.

    The least-squares solution of the recursion's equations, each with fresh noise added, is an
    exact draw. Only the equations that hold a missing element count.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    count, length = x.shape
    rows = np.unique(missing[:, None] + np.arange(order + 1))
    rows = rows[rows < length]
    coefficients, intercept, scale = at(rows)
    x[:, missing] = 0.0
    places = np.full(length, -1)
    places[missing] = np.arange(len(missing))
    targets = intercept / scale + rng.standard_normal((count, len(rows)))
    series, entries = np.arange(count)[:, None], []
    for lag in range(order + 1):
        weights = np.broadcast_to(
            (-coefficients[..., lag - 1] if lag else 1) / scale, targets.shape
        )
        columns = np.maximum(rows - lag, 0)
        targets -= weights * x[:, columns]
        (free,) = np.nonzero(places[columns] >= 0)
        entry = weights[:, free], series * len(rows) + free
        entries.append((*entry, series * len(missing) + places[columns[free]]))
    values, *indices = (np.hstack(parts).ravel() for parts in zip(*entries, strict=True))
    design = sparse.csc_array((values, indices), (targets.size, count * len(missing)))
    solution = spsolve(design.T @ design, design.T @ targets.ravel(), "NATURAL")
    x[:, missing] = solution.reshape(count, -1)


def kalman_terms(recursion: Recursion, x: Any, present: Any) -> Any:
    """The log density of each element that is present, given those present before it.

    The state of the Kalman filter is the last p elements.
    """
    coefficients, intercept, scale = recursion
    columns = intercept, ops.square(scale), ops.where(present, x, 0.0), present * 1.0
    zeros = np.zeros(np.broadcast_shapes(coefficients.shape[:-1], *map(np.shape, columns)))
    others = ops.stack([column + zeros for column in columns], axis=-1)
    inputs = ops.concatenate([coefficients + zeros[..., None], others], axis=-1)
    order = coefficients.shape[-1]
    state = np.zeros((*zeros.shape[:-1], order + 1, order))
    return ops.moveaxis(ops.scan(_kalman_step, 0.0, state, ops.moveaxis(inputs, -2, 0)), 0, -1)


def _kalman_step(_: Any, state: Any, item: Any) -> tuple[Any, Any]:
    """`state` has the mean in its first row, and the covariance below it."""
    weights = item[..., :-4]
    intercept, noise, x, present = (item[..., k, None] for k in range(-4, 0))
    products = ops.sum(state * weights[..., None, :], axis=-1)
    mean, cross = intercept + products[..., :1], products[..., 1:]
    variance = noise + ops.sum(weights * cross, axis=-1, keepdims=True)
    residual, column = x - mean, ops.concatenate([variance, cross[..., :-1]], axis=-1)
    means = ops.concatenate([mean, state[..., 0, :-1]], axis=-1)
    lower = ops.concatenate([cross[..., :-1, None], state[..., 1:-1, :-1]], axis=-1)
    predicted = ops.concatenate([means[..., None, :], column[..., None, :], lower], axis=-2)
    change = ops.concatenate([residual, -column], axis=-1) * present / variance
    term = -present * (LOG_SQRT_2PI + 0.5 * (ops.log(variance) + residual * residual / variance))
    return predicted + change[..., None] * column[..., None, :], term[..., 0]
