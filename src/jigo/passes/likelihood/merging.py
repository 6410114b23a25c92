"""Identical rows merged into one weighted row, and rows sorted into blocks of one group each.

Within a block the group's effect is loaded once and its gradient is summed in a register. In
the rows' own order, each row would load it and add to it in memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo.ir import RowExpr, columns, few_groups, group_rows, keys_of, log_prob
from jigo.passes.base import LogTerm
from jigo.passes.likelihood.rows import MERGED_SHARE, RowPass, summed_at

_WIDTHS = (8, 16, 24, 32, 48, 64, 96, 128, 256)
_FEWEST_ROWS = 128
#: Costs in units of the work on one row: a lookup in each row, and starting and ending a block.
_LOOKUP, _BLOCK = 0.7, 4.0


class MergeRows(RowPass):
    @staticmethod
    def reduce(distribution: Any, y: np.ndarray) -> tuple[LogTerm, list[str]] | None:
        leaves = jax.tree.leaves(distribution)
        rows, weights, notes = np.arange(len(y)), np.ones(len(y)), []
        if groups := few_groups(len(y), [*keys_of(leaves), y], MERGED_SHARE * len(y)):
            rows, weights = groups.first, groups.sizes.astype(float)
            notes.append(f"{len(y):,} rows merged into {len(rows):,} distinct ones")
        real = np.ones(len(rows), bool)
        if blocks := cut_into_blocks(columns(leaves), rows):
            rows, weights, real = rows[blocks.rows], weights[blocks.rows], blocks.real
            notes.append(f"rows sorted by group into {len(rows):,} blocks of {rows.shape[1]}")
        if not notes:
            return None
        return summed_at(partial(_weighted, y[rows], weights, real), distribution, rows), notes


def _weighted(y: Any, weights: Any, real: np.ndarray, distribution: Any) -> Any:
    return jnp.where(real, weights * log_prob.of_data(distribution, y), 0.0)


class GroupBlocks(NamedTuple):
    #: The row at each place of each block. A short block ends in repeats, which are not `real`.
    rows: np.ndarray
    real: np.ndarray


def cut_into_blocks(leaves: Sequence[RowExpr], rows: np.ndarray) -> GroupBlocks | None:
    """Blocks of positions in `rows`, or None if they would not pay."""
    lookups = [leaf for leaf in leaves if leaf.source]
    if len(rows) < _FEWEST_ROWS or not lookups or not all(leaf.gathered for leaf in lookups):
        return None
    labels = [group_rows(len(rows), [key[rows]]).labels for key in keys_of(lookups)]
    best, choice = len(rows) * (1 + _LOOKUP * len(labels)), None
    for own in labels:
        sizes = np.bincount(own)
        remaining = sum(not np.array_equal(own, other) for other in labels)
        # In a full grid, the other index then counts upward within each block.
        even = [int(sizes[0])] if sizes.min() == sizes.max() > 4 else []
        for width in (*even, *_WIDTHS):
            each = 1 + (0 if width in even else _LOOKUP) * remaining
            cost = (-(-sizes // width)).sum() * ((width + -width % 8) * each + _BLOCK)
            if cost < best:
                best, choice = cost, (own, sizes, width)
    if choice is None:
        return None
    own, sizes, width = choice
    order, ends, counts = np.lexsort([*labels, own]), np.cumsum(sizes), -(-sizes // width)
    group = np.repeat(np.arange(len(sizes)), counts)
    within = np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
    places = ((ends - sizes)[group] + within * width)[:, None] + np.arange(width)
    return GroupBlocks(order[np.minimum(places, ends[group, None] - 1)], places < ends[group, None])
