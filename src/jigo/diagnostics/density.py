"""Binned Gaussian kernel density estimates, histograms of integers, and ranges for axes.

An estimate covers only the range of the draws and is reflected at its ends. So it puts no mass
beyond a bound, whether that is declared, depends on a parameter or follows from a formula.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

_BINS, _PLANE_BINS = 512, 64
_MOST_BARS = 60

Limits = tuple[float, float]


def plot_range(values: np.ndarray) -> Limits:
    """The range of the finite values, cut at half the 5%-95% width beyond those quantiles."""
    finite = values[np.isfinite(values)].astype(float)
    if not finite.size:
        return 0.0, 0.0
    least, low, high, most = np.quantile(finite, [0, 0.05, 0.95, 1])
    reach = (high - low) / 2 or np.inf
    return max(least, low - reach), min(most, high + reach)


def joint_range(*samples: np.ndarray) -> Limits:
    """The smallest range that holds the `plot_range` of each sample."""
    ends = [end for values in samples for end in plot_range(values)]
    return min(ends), max(ends)


def finite_range(values: np.ndarray) -> Limits:
    finite = values[np.isfinite(values)].astype(float)
    return (finite.min(), finite.max()) if finite.size else (0.0, 0.0)


def is_discrete(values: np.ndarray) -> bool:
    """Whether all values are whole, and too small for rounding to be the reason."""
    finite = values[np.isfinite(values)].astype(float)
    return bool(np.all((finite == np.round(finite)) & (np.abs(finite) < 1e12)))


def padded(view: Limits, share: float = 0.04) -> Limits:
    low, high = view
    margin = max(share * (high - low), 1e-12 * abs(high)) if high > low else max(abs(low), 10) / 10
    return low - margin, high + margin


def is_point(view: Limits) -> bool:
    """Whether floating point has too few numbers in `view` to draw a curve through."""
    return view[1] - view[0] <= max(1e-12 * abs(view[1]), 1e-150)


def integer_bins(view: Limits) -> np.ndarray:
    """Edges between whole numbers, with as many numbers to a bar as keeps the bars few."""
    low, high = math.ceil(view[0]), math.floor(view[1])
    width = (high - low) // _MOST_BARS + 1
    return low - 0.5 + width * np.arange((high - low) // width + 2.0)


def bin_masses(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The probability of each whole number, averaged within each bar."""
    return np.histogram(values.astype(float), edges)[0] / (values.size * np.diff(edges))


class DensityCurve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    #: The kernel's standard deviation in bins.
    bandwidth: float


def kde(values: np.ndarray, view: Limits, bandwidth: float | None = None) -> DensityCurve:
    """The density within `view`. Its integral is the share of the values that lie there."""
    low, high = view
    counts = np.histogram((values - low) / (high - low), _BINS, (0, 1))[0].astype(float)
    step, width = (high - low) / _BINS, bandwidth or _bandwidth(counts)
    heights = ndimage.gaussian_filter1d(counts, width, mode="reflect") / (values.size * step)
    x = np.r_[low, low + step * (np.arange(_BINS) + 0.5), high]
    return DensityCurve(x, np.pad(heights, 1, "edge"), width)


def _bandwidth(counts: np.ndarray) -> float:
    """Silverman's rule, narrowed by the plug-in rule h⁵ = 1 / (2 √π n ∫f″²) where f is sharper."""
    n, at = max(counts.sum(), 1), np.arange(len(counts))
    variance = counts @ (at - counts @ at / n) ** 2 / n
    width = widest = max(1.06 * math.sqrt(variance) * n**-0.2, 1)
    for _ in range(4):
        # A wider pilot keeps the noise of correlated draws from passing for curvature.
        pilot = ndimage.gaussian_filter1d(counts / n, 2 * width, mode="reflect")
        roughness = np.sum(np.diff(pilot, 2) ** 2) + 1e-300
        width = float(np.clip((2 * math.sqrt(math.pi) * n * roughness) ** -0.2, 1, widest))
    return width


def kde_2d(x: np.ndarray, y: np.ndarray, views: list[Limits]) -> tuple[np.ndarray, ...]:
    """Grids for x and y, and the probability of each cell, with shape (y, x)."""
    counts, *edges = np.histogram2d(x, y, _PLANE_BINS, views)
    widths = [1.5 * _bandwidth(counts.sum(axis=axis)) for axis in (1, 0)]
    cells = ndimage.gaussian_filter(counts, widths, mode="reflect").T / len(x)
    return *((e[1:] + e[:-1]) / 2 for e in edges), cells


def hdr_levels(
    heights: np.ndarray, probabilities: tuple[float, ...], cells: np.ndarray | None = None
) -> np.ndarray:
    """The density levels of the highest-density regions with these probabilities.

    `cells` are the probabilities of the points, where those are not the heights themselves.
    """
    order = np.argsort(-heights, axis=None)
    enclosed = np.cumsum((heights if cells is None else cells).take(order))
    return np.interp(probabilities, enclosed, heights.take(order))
