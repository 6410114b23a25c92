"""Credible intervals of univariate marginals, for whole arrays of them at once."""

from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.runtime import require_choice, require_probability

_HALVINGS = 52  # One for each bit of a float64.


def marginal(family: str, *parameters: np.ndarray | float) -> Any:
    """SciPy's distribution of that name, whose quantiles need no compilation."""
    import scipy.stats

    return getattr(scipy.stats, family)(*np.broadcast_arrays(*parameters))


def credible_interval(distribution: Any, prob: float, kind: str) -> tuple[np.ndarray, np.ndarray]:
    require_probability("prob", prob)
    require_choice("kind", kind, ["equal-tailed", "hdi"])
    outside = 1 - float(prob)
    symmetric = distribution.dist.name in ("norm", "t")
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        below = 0.5 if kind == "equal-tailed" or symmetric else _share_below(distribution, outside)
        return distribution.ppf(outside * below), distribution.isf(outside * (1 - below))


def _share_below(distribution: Any, outside: float) -> np.ndarray:
    """The share of the excluded mass that lies below the highest-density interval.

    Bisection looks for equal density at both ends, and runs into 0 or 1 if the density is monotone.
    """
    if distribution.dist.name == "beta" and np.any(np.maximum(*distribution.args) < 1):
        raise ModelError(
            "A Beta density with both parameters below 1 is U-shaped, so its highest-density "
            "region is not one interval. Use kind='equal-tailed'."
        )
    low, high = np.zeros(distribution.args[0].shape), np.ones(distribution.args[0].shape)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        left = distribution.logpdf(distribution.ppf(outside * middle))
        right = distribution.logpdf(distribution.isf(outside * (1 - middle)))
        low, high = np.where(left > right, low, middle), np.where(left < right, high, middle)
    return np.where(low == 0, 0, high)
