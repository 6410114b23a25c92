"""Random counts of any size. They are int64 where all fit in that, and float64 otherwise."""

from typing import Any

import numpy as np

from jigo.distributions.ops import Array, Shape

#: Past this, NumPy's generators lose digits, and the skewness of a count is below 1e-6.
LARGEST_EXACT = 1e12


def as_counts(x: np.ndarray) -> np.ndarray:
    x = np.asarray(x)
    return x.astype(np.int64) if np.abs(x).max(initial=0) < 2.0**63 else x


def put(target: np.ndarray, index: Any, values: np.ndarray) -> np.ndarray:
    """`target[index] = values`, in a copy of a wider type if that is needed."""
    target = target.astype(np.result_type(target, values), copy=False)
    target[index] = values
    return target


def _rounded_normal(rng: np.random.Generator, mean: Any, variance: Any, shape: Shape) -> np.ndarray:
    return np.rint(mean + np.sqrt(np.minimum(variance, 1e308)) * rng.standard_normal(shape))


def draw_poisson(rng: np.random.Generator, rate: Array, shape: Shape) -> np.ndarray:
    if not np.any(large := rate > LARGEST_EXACT):
        return rng.poisson(rate, shape)
    small = rng.poisson(np.where(large, 0.0, rate), shape)
    return as_counts(np.where(large, _rounded_normal(rng, rate, rate, shape), small))


def draw_binomial(rng: np.random.Generator, total: Array, probs: Array, shape: Shape) -> np.ndarray:
    if not np.any(large := total > LARGEST_EXACT):
        return rng.binomial(total.astype(np.int64), probs, shape)
    small = rng.binomial(np.where(large, 0, total).astype(np.int64), probs, shape)
    # The rarer outcome of so many trials is Poisson or normal, to within 1e-4 of its spread.
    rare = np.minimum(probs, 1 - probs)
    normal = _rounded_normal(rng, total * rare, total * rare * (1 - rare), shape)
    count = np.where(total * rare < 1e8, draw_poisson(rng, total * rare, shape), normal)
    return as_counts(np.where(large, np.where(probs < 0.5, count, total - count), small))
