"""Running on and thinning, for a fit whose draws are too correlated to pass the convergence check.

A fit of n draws with stride k keeps every k-th of each chain's first k n iterations. The stride
depends on those iterations alone, so the result is a function of the seed and of n, however the
run was split. The run keeps all its iterations, from which any other n can be made.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from jigo.diagnostics import Diagnostics, diagnose
from jigo.posterior import thresholds

#: Whoever asks for fewer draws than this wants a quick answer.
MIN_THINNED_DRAWS = 1000
MAX_STRIDE = 4
#: The stride aims this far beyond what the diagnostics call for, since they are noisy.
_MARGIN = 1.3
#: R-hat**2 - 1 falls as 1 / iterations at best, so the largest stride leaves this one above 1.08.
_HOPELESS_R_HAT = 1.3
#: Chains this far apart are in separate modes if each mixes well about its own mean.
_SEPARATED_R_HAT = 1.1
#: How the stats of the iterations behind a draw combine. The others are those of the draw itself.
_TOTALS: dict[str, np.ufunc] = {"diverging": np.logical_or, "n_steps": np.add, "n_refined": np.add}


def next_stride(stride: int, values: np.ndarray, found: Diagnostics) -> int:
    """The stride to try next, or `stride` to stop.

    `values` has shape (chain, draw, element), is thinned by `stride`, and has the diagnostics
    `found`. An element that is constant has none, and does not count.
    """
    max_r_hat, min_ess = thresholds(*values.shape)
    r_hat = np.fmax.reduce(found.r_hat, initial=1.0)
    ess = np.fmin.reduce(np.fmin(found.ess_bulk, found.ess_tail), initial=np.inf)
    if (r_hat <= max_r_hat and ess >= min_ess) or r_hat > _HOPELESS_R_HAT:
        return stride
    if r_hat > _SEPARATED_R_HAT:
        worst = values[..., [np.nanargmax(found.r_hat)]]
        if diagnose(worst - worst.mean(1, keepdims=True)).ess_bulk[0] >= min_ess:
            return stride
    shortfall = max((r_hat - 1) / (max_r_hat - 1), min_ess / ess)
    return min(MAX_STRIDE, math.ceil(stride * shortfall * _MARGIN))


def thin(draws: np.ndarray, stride: int) -> np.ndarray:
    """The last of every `stride` draws, along axis 1."""
    return draws if stride == 1 else draws[:, stride - 1 :: stride].copy()


def thin_stats(stats: Mapping[str, np.ndarray], stride: int) -> dict[str, np.ndarray]:
    """No divergence and no gradient is lost with the iterations that are left out."""
    return {
        name: _TOTALS[name].reduce(x.reshape(len(x), -1, stride), 2)
        if name in _TOTALS
        else thin(x, stride)
        for name, x in stats.items()
    }
