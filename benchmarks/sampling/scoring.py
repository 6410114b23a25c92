"""One implementation of the diagnostics, arviz-stats, applied to every tool's draws."""

from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from .peers.forms import with_derived
from .problems import PROBLEMS
from .tools import CORES


class Means(NamedTuple):
    """The posterior mean of each scored quantity, with its Monte Carlo standard error."""

    value: np.ndarray
    error: np.ndarray

    def distance(self, other):
        """The largest difference between two estimates, in standard errors."""
        return float(np.max(np.abs(self.value - other.value) / np.hypot(self.error, other.error)))


def score(name, draws):
    """The worst diagnostics over the scored quantities, and their means."""
    problem = PROBLEMS[name]
    draws = with_derived(problem.same_as or name, draws, problem.data())
    columns = [draws[key].reshape(*draws[key].shape[:2], -1) for key in problem.scored]
    quantities = np.ascontiguousarray(np.moveaxis(np.concatenate(columns, axis=2), 2, 0))
    if len(quantities) < 300:
        bulk, tail, r_hat = _diagnostics(quantities)
    else:
        with ProcessPoolExecutor(CORES) as pool:
            bulk, tail, r_hat = np.hstack([*pool.map(_diagnostics, np.array_split(quantities, 8))])
    worst = {"bulk": bulk.min(), "tail": tail.min(), "r_hat": r_hat.max()}
    means = Means(quantities.mean(axis=(1, 2)), quantities.std(axis=(1, 2)) / np.sqrt(bulk))
    return {key: float(value) for key, value in worst.items()}, means


def reference_means(name):
    """The means of posteriordb's nearly independent draws, or None if it has none."""
    problem = PROBLEMS[name]
    reference = problem.reference()
    if reference is None:
        return None
    draws = np.column_stack([reference[key] for key in problem.scored])
    return Means(draws.mean(axis=0), draws.std(axis=0) / np.sqrt(len(draws)))


def _diagnostics(quantities):
    """Bulk ESS, tail ESS and R-hat, as (3, quantity), of an array (quantity, chain, draw)."""
    bulk = array_stats.ess(quantities, method="bulk")
    tail = array_stats.ess(quantities, method="tail", prob=(0.05, 0.95))
    # Draws that are not finite have no effective size.
    return np.stack([np.nan_to_num(bulk), np.nan_to_num(tail), array_stats.rhat(quantities)])
