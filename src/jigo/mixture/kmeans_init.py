"""A rough partition of the rows by k-means, from which to start."""

import numpy as np
from scipy.cluster.vq import vq
from sklearn.cluster import kmeans_plusplus

from jigo.conjugate.statistics import ratio

MOST_ROWS, _LLOYD_STEPS = 5000, 10


def subsample(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many of the rows of `x`, (columns, rows), as k-means needs."""
    rows = x.shape[1]
    return x if rows <= MOST_ROWS else x[:, rng.choice(rows, MOST_ROWS, replace=False)]


def partition(x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Ones where a row is in a cluster, (count, rows). Some clusters may be empty."""
    # Rounding keeps a change of units from breaking ties between distances differently.
    points = np.ascontiguousarray(x.T).round(9)
    used = min(count, len(points))
    centres = kmeans_plusplus(points, used, random_state=int(rng.integers(2**31)))[0]
    for _ in range(_LLOYD_STEPS):
        labels = vq(points, centres, check_finite=False)[0]
        members = (labels == np.arange(count)[:, None]).astype(float)
        totals = members[:used].sum(axis=1, keepdims=True)
        centres = np.where(totals > 0, ratio(members[:used] @ points, totals), centres)
    return members
