"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).

A generalised Pareto distribution is fitted to the largest importance ratios. Its shape k says
how heavy their tail is: they have 1/k moments, and above 0.7 no practical number of draws helps.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jigo.runtime import cached

LARGEST_RELIABLE_K = 0.7
_SHORTEST_TAIL = 5
#: Log ratios that differ by less than this differ by rounding.
_LEVEL = 1e-9


class Smoothed(NamedTuple):
    #: Normalised along the last axis.
    log_weights: np.ndarray
    #: 0 where the largest ratios are all equal, and infinite where they are too few to tell.
    k: np.ndarray


@cached
def _mean_logs(grid: np.ndarray, excess: np.ndarray, means: np.ndarray) -> None:
    """The mean of log(1 - theta x) over a row of `excess`, for each theta in that row of `grid`.

    Factors are multiplied for as long as their product must stay in range, which saves all but a
    few of the logarithms. The first and the last theta give the extremes.
    """
    count, points = excess.shape[1], grid.shape[1]
    products = np.empty(points)
    for row in range(len(grid)):
        theta, top = grid[row], excess[row, -1]
        reach = max(math.log1p(-theta[0] * top), -math.log1p(-theta[-1] * top))
        run = int(700 / reach) if 1 < reach < 700 else 1
        for j in range(points):
            products[j], means[row, j] = 1.0, 0.0
        for first in range(0, count, run):
            for i in range(first, min(first + run, count)):
                x = excess[row, i]
                for j in range(points):
                    products[j] *= 1 - theta[j] * x
            for j in range(points):
                means[row, j] += math.log(products[j]) / count
                products[j] = 1.0


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the scale for each row of increasing values (Zhang and Stephens, 2009)."""
    count = excess.shape[1]
    points = 30 + math.isqrt(count)
    quartile = excess[:, int(count / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    if len(excess) == 1:
        # An approximation checks just one row, and Numba takes longer to start than its whole fit.
        shapes = np.log1p(-grid.T * excess).mean(1)[None]
    else:
        shapes = np.empty(grid.shape)
        _mean_logs(np.ascontiguousarray(grid), np.ascontiguousarray(excess), shapes)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(1, keepdims=True))
    theta = (grid * weights).sum(1) / weights.sum(1)
    shape = np.log1p(-theta[:, None] * excess).mean(1)
    # A weak prior, worth ten draws, steadies the shape of a short tail.
    return (count * shape + 10 * 0.5) / (count + 10), -shape / theta


def tail_length(count: int, relative_ess: float = 1.0) -> int:
    """How many of `count` ratios are smoothed, if this share of the draws is effective."""
    return int(min(count / 5, 3 * math.sqrt(count / relative_ess)))


def largest_reliable_k(count: int) -> float:
    """Fewer than about 2,200 draws can be trusted only with a lighter tail."""
    return min(1 - 1 / math.log10(max(count, 10)), LARGEST_RELIABLE_K)


def smooth_tail(largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All but the first of each row of log ratios, smoothed, and Pareto k. Rows increase to 0."""
    length, level = largest.shape[1] - 1, largest[:, 0] > -_LEVEL
    if length < _SHORTEST_TAIL:
        return largest[:, 1:], np.full(len(largest), np.inf)
    with np.errstate(all="ignore"):
        cutoff = np.exp(largest[:, :1])
        shape, scale = _fit(np.exp(largest[:, 1:]) - cutoff)
        log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
        quantiles = (scale / shape)[:, None] * np.expm1(-shape[:, None] * log_survival)
        fitted = np.isfinite(shape) & ~level
        tail = np.where(fitted[:, None], np.log(cutoff + quantiles), largest[:, 1:])
    return np.minimum(tail, 0.0), np.where(fitted, shape, np.where(level, 0.0, np.inf))


def smooth(log_ratios: np.ndarray, relative_ess: float = 1.0) -> Smoothed:
    """Smoothed log weights and Pareto k, for log ratios with the draws along the last axis.

    `relative_ess` is the effective share of the draws, which is 1 if they are independent.
    """
    *batch, count = log_ratios.shape
    rows, length = log_ratios.reshape(-1, count), tail_length(count, relative_ess)
    with np.errstate(all="ignore"):
        rows = rows - rows.max(1, keepdims=True)
        places = np.argpartition(rows, -length - 1)[:, -length - 1 :]
        places = np.take_along_axis(places, np.take_along_axis(rows, places, 1).argsort(), 1)
        tail, k = smooth_tail(np.take_along_axis(rows, places, 1))
        np.put_along_axis(rows, places[:, 1:], tail, 1)
        rows -= np.log(np.exp(rows).sum(1, keepdims=True))
    return Smoothed(rows.reshape(log_ratios.shape), k.reshape(batch))
