"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).

A generalised Pareto distribution is fitted to the largest importance ratios. Its shape k says
how heavy their tail is: they have 1/k moments, and above 0.7 no practical number of draws helps.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

LARGEST_RELIABLE_K = 0.7
_SHORTEST_TAIL = 5
#: Log ratios that differ by less than this differ by rounding.
_LEVEL = 1e-9


class Smoothed(NamedTuple):
    #: Normalised along the last axis.
    log_weights: np.ndarray
    #: 0 where the largest ratios are all equal, and infinite where they are too few to tell.
    k: np.ndarray


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the scale for each row of increasing values (Zhang and Stephens, 2009)."""
    count = excess.shape[1]
    points = 30 + math.isqrt(count)
    quartile = excess[:, int(count / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.stack([np.log1p(-theta[:, None] * excess).mean(1) for theta in grid.T], 1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(1, keepdims=True))
    theta = (grid * weights).sum(1) / weights.sum(1)
    shape = np.log1p(-theta[:, None] * excess).mean(1)
    # A weak prior, worth ten draws, steadies the shape of a short tail.
    return (count * shape + 10 * 0.5) / (count + 10), -shape / theta


def smooth(log_ratios: np.ndarray, relative_ess: float = 1.0) -> Smoothed:
    """Smoothed log weights and Pareto k, for log ratios with the draws along the last axis.

    `relative_ess` is the effective share of the draws, which is 1 if they are independent.
    """
    *batch, count = log_ratios.shape
    rows = log_ratios.reshape(-1, count)
    length = int(min(count / 5, 3 * math.sqrt(count / relative_ess)))
    k = np.full(len(rows), np.inf)
    with np.errstate(all="ignore"):
        rows = rows - rows.max(1, keepdims=True)
        if length >= _SHORTEST_TAIL:
            places = np.argpartition(rows, -length - 1)[:, -length - 1 :]
            places = np.take_along_axis(places, np.take_along_axis(rows, places, 1).argsort(), 1)
            largest = np.take_along_axis(rows, places, 1)
            cutoff = np.exp(largest[:, :1])
            shape, scale = _fit(np.exp(largest[:, 1:]) - cutoff)
            log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
            quantiles = (scale / shape)[:, None] * np.expm1(-shape[:, None] * log_survival)
            level = largest[:, 0] > -_LEVEL
            fitted = np.isfinite(shape) & ~level
            tail = np.where(fitted[:, None], np.log(cutoff + quantiles), largest[:, 1:])
            np.put_along_axis(rows, places[:, 1:], np.minimum(tail, 0.0), 1)
            k = np.where(fitted, shape, np.where(level, 0.0, np.inf))
        rows -= np.log(np.exp(rows).sum(1, keepdims=True))
    return Smoothed(rows.reshape(log_ratios.shape), k.reshape(batch))
