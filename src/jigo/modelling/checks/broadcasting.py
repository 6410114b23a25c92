"""Refusing a factor in which a column and a vector have broadcast to every pair of rows."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from jigo.compiler import ELEMENTWISE
from jigo.errors import ModelError
from jigo.ir import Factor, Node, Value, ancestors, nodes_in, split_sums

#: A factor over all pairs of more rows than this would take hours to sample.
MOST_PAIRED_ROWS = 4096


def check_pairs(site: Factor, arrays: Mapping[str, np.ndarray]) -> None:
    """`arrays` are the model's arguments."""
    if not any(map(_paired_rows, ancestors(nodes_in(site.value)))):
        return
    for term in split_sums([site]):
        for node in ancestors(nodes_in(term.value)):  # type: ignore[attr-defined]
            if not (rows := _paired_rows(node)) or term.shape != node.shape:
                continue
            assert node.step
            columns = [f"'{name}'" for name, x in arrays.items() if x.shape == (rows, 1)]
            transposed = any(x.made_by("transpose") for x in nodes_in(node.step.inputs))
            stray = any(_is_stray(x, bool(columns)) for x in node.step.inputs) and not transposed
            if stray or rows > MOST_PAIRED_ROWS:
                raise ModelError(
                    f"The factor '{site.name}' has {rows:,} × {rows:,} terms, because an array of "
                    f"shape ({rows}, 1) meets one of shape ({rows},), so every pair would count. "
                    f"Flatten {' or '.join(columns) or 'the column'} with .ravel(). If pairs are "
                    f"meant, make the column with [:, None] in the model, for at most "
                    f"{MOST_PAIRED_ROWS:,} rows."
                )


def _paired_rows(node: Node) -> int:
    """n, if `node` comes from operands of shapes (n, 1) and (1, n), and otherwise 0."""
    if node.ndim != 2 or not node.step or node.step.name not in ELEMENTWISE:
        return 0
    rows, shapes = node.shape[0], {x.shape for x in node.step.inputs}
    return rows if rows > 1 and {(rows, 1), (1, rows)} <= shapes else 0


def _is_stray(value: Value, given_as_column: bool) -> bool:
    """Whether this is a column that the model did not make from a vector."""
    if value.ndim != 2 or value.shape[0] == 1 or value.shape[1] != 1:
        return False
    if not isinstance(value, Node):
        return given_as_column
    if value.step and value.step.name in ELEMENTWISE:
        return any(_is_stray(x, given_as_column) for x in value.step.inputs)
    return not value.step or value.step.name == "dot_general"
