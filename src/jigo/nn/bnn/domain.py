"""Distance-aware uncertainty: how far a row lies outside the training inputs.

A network extrapolates linearly, so all its draws can agree, ever more firmly, where there are no
data. The remedy is a variance that is zero among the training rows and grows with the distance
beyond them (Liu et al., 2020, arXiv:2006.10108). It grows as the cube, like that of an integrated
Brownian motion, the Gaussian process of a cubic spline.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import vq
from sklearn.cluster import kmeans_plusplus
from sklearn.utils.extmath import randomized_svd

from jigo.data import varies
from jigo.runtime import single_threaded_blas

_MOST_ROWS, _MOST_CENTRES, _MOST_AXES = 4000, 64, 32
#: Added to every variance, as a share of their mean, so that no direction is infinitely narrow.
_RIDGE = 0.5
#: The share of new rows from the training distribution that get no extra variance.
_INSIDE = 0.97
#: The shortest length scale, in standard deviations, for one column and for many.
_LEAST_LENGTH, _LEAST_LENGTH_OF_MANY = 0.25, 0.5


class TrainingDomain(NamedTuple):
    """The rows within `radius` of a cluster centre, by a regularised Mahalanobis distance."""

    #: Divisors of the standardised columns, (columns,).
    scale: np.ndarray
    #: The leading principal axes, (axes, columns), and the share that whitening takes off each.
    axes: np.ndarray
    shrinkage: np.ndarray
    #: In whitened coordinates, (centres, columns).
    centres: np.ndarray
    radius: float = 0.0
    length: float = 1.0

    @classmethod
    def of(cls, X: np.ndarray, rng: np.random.Generator) -> Self:
        """Fit to standardised rows. Two-fold cross-validation sets the radius and the length."""
        # By its range, a column that is rarely non-zero does not make those rows outliers.
        ranges, varying = np.ptp(X, axis=0).astype(float), varies(X)
        ranges = np.where(varying, ranges, ranges.max() if varying.any() else 1.0)
        X = X[rng.permutation(len(X))[:_MOST_ROWS]]
        halves = (X[::2], X[1::2]) if len(X) > 1 else (X, X)
        with single_threaded_blas():
            found = cls._clustered(X, ranges, rng)
            held_out = [
                cls._clustered(known, ranges, rng).distance(new)
                for known, new in (halves, halves[::-1])
            ]
        median, radius = map(float, np.quantile(np.concatenate(held_out), [0.5, _INSIDE]))
        least = min(_LEAST_LENGTH * X.shape[1] ** 0.5, _LEAST_LENGTH_OF_MANY)
        return found._replace(radius=radius, length=max(radius - median, least))

    @classmethod
    def _clustered(cls, X: np.ndarray, ranges: np.ndarray, rng: np.random.Generator) -> Self:
        seed, centred = int(rng.integers(2**31)), (X - X.mean(axis=0, dtype=float)) / ranges
        _, singular, axes = randomized_svd(centred, _MOST_AXES, n_iter=2, random_state=seed)
        variances = singular**2 / len(X)
        # Directions beyond the leading axes all count as wide as the last of those.
        floor = _RIDGE * np.mean(centred**2) + variances[-1] or 1.0
        shrinkage = 1 - np.sqrt(floor / (floor + variances - variances[-1]))
        found = cls(ranges * np.sqrt(floor), axes, shrinkage, np.empty(0))
        points = found._whitened(X)
        seeds = kmeans_plusplus(points, min(len(X) // 4 + 1, _MOST_CENTRES), random_state=seed)[0]
        labels = vq(points, seeds)[0]
        centres = [points[labels == label].mean(axis=0) for label in np.unique(labels)]
        return found._replace(centres=np.array(centres))

    def _whitened(self, X: np.ndarray) -> np.ndarray:
        scaled = X / self.scale
        return scaled - (scaled @ self.axes.T * self.shrinkage) @ self.axes

    def distance(self, X: np.ndarray) -> np.ndarray:
        """From each standardised row to the nearest centre."""
        return vq(self._whitened(X), self.centres)[1]

    def variance(self, X: np.ndarray) -> np.ndarray:
        """e³ / 3 for each standardised row that is e lengths beyond the radius."""
        return (np.maximum(self.distance(X) - self.radius, 0) / self.length) ** 3 / 3
