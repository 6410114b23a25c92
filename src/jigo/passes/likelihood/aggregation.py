"""Rows that share their predictors, replaced by the sufficient statistics of their outcomes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jigo._typing import Array
from jigo.distributions import Distribution
from jigo.ir import few_groups, keys_of
from jigo.passes.base import LogTerm
from jigo.passes.likelihood.rows import MERGED_SHARE, RowPass, plus, summed_at


class Aggregate(RowPass):
    @staticmethod
    def reduce(distribution: Any, y: np.ndarray) -> tuple[LogTerm, list[str]] | None:
        if distribution.sufficient_statistics is Distribution.sufficient_statistics:
            return None
        summed = [getattr(distribution, name) for name in distribution.summed_parameters]
        leaves = [x for x in jax.tree.leaves(distribution) if x not in summed]
        groups = few_groups(len(y), keys_of(leaves), MERGED_SHARE * len(y))
        if groups is None or not all(x.known for x in summed):
            return None
        with np.errstate(all="ignore"):
            columns = [np.broadcast_to(x.column, y.shape) for x in summed]
            statistics = distribution.sufficient_statistics(y, groups, *columns)
            density = partial(_group_log_density, [np.asarray(x, float) for x in statistics])
            # The dropped term depends on no parameter, so it can be found with all of them at 0.5.
            probe = jax.tree.map(lambda x: x.column if x in summed else np.array(0.5), distribution)
            dropped = _total(probe.log_density(y)) - _total(density(probe))
        if not math.isfinite(dropped):
            return None
        # For a continuous family that is only rounding error, which is large if y is far from 0.5.
        constant = dropped if probe.support.discrete else 0.0
        note = f"{len(y):,} rows merged into {len(groups):,} that differ in their predictors"
        return plus(summed_at(density, distribution, groups.first), constant), [note]


def _group_log_density(statistics: Sequence[Array], distribution: Distribution) -> Array:
    return distribution.group_log_density(*statistics)


def _total(terms: Array) -> float:
    return math.fsum(np.asarray(terms))
