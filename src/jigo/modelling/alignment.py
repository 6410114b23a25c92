"""The order of the levels of a group that has one row for each.

A model may look such levels up by their codes, or line them up with the rows by position, as in
Normal(theta, sd). The second is right only if the levels are in the order of the rows. A random
walk over the levels needs them sorted. Tracing the model in both orders tells these apart.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jigo.data import map_arrays
from jigo.ir import Deterministic, Draws, Evaluator, Levels, Program, Site, log_prob
from jigo.modelling.tolerance import same
from jigo.runtime import float64

Trace = Callable[[dict[str, Any], Levels], Program]


def with_aligned_levels(program: Program, arguments: dict[str, Any], trace: Trace) -> Program:
    """`program`, or the one with levels in the order of the rows where the model needs that."""
    chosen: dict[str, list[Any]] = {}
    for dim, labels in dict(program.row_labels).items():
        if any(dim in site.dims for site in program.sites.values()):
            # The model is the user's code, and may refuse another order in any way.
            with contextlib.suppress(Exception), float64(), np.errstate(all="ignore"):
                by_row = trace(arguments, chosen | {dim: labels})
                if _needs_row_order(dim, program, by_row, arguments, lambda x: trace(x, chosen)):
                    program, chosen[dim] = by_row, labels
    return program


def _needs_row_order(
    dim: str, written: Program, by_row: Program, arguments: Any, trace: Callable[[Any], Program]
) -> bool:
    numbering = {level: code for code, level in enumerate(written.levels[dim])}
    codes = np.array([numbering[level] for level in by_row.levels[dim]])
    draw, count = _interior_point(written), len(written.row_labels[dim])
    moved = {s.name: _along(dim, s, draw[s.name], codes) for s in written.parameters}
    reference = _results(written, dim, draw)
    by_label = _results(by_row, dim, moved, np.argsort(codes))
    if same(reference, by_label):
        return False
    if same(reference, _results(by_row, dim, draw)):
        # The codes are not used.
        return True
    # With the rows sorted, there is only one order, and so no doubt of what the model means.
    order = np.argsort(codes[:count])
    rows = map_arrays(lambda _, x: x[order] if x.shape[:1] == (count,) else x, arguments)
    return same(_results(trace(rows), dim, draw), by_label)


def _along(dim: str, site: Site, values: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    for axis, name in enumerate(site.dims):
        if name == dim and order is not None:
            values = np.take(values, order, axis)
    return values


def _results(program: Program, dim: str, draw: Draws, order: Any = None) -> list[Any]:
    """Each term of the log density, and the data and derived values that run along `dim`."""
    evaluator = Evaluator(draw)
    labelled = [
        s for s in [*program.of(Deterministic), *program.outcomes.values()] if dim in s.dims
    ]
    return [
        *(density for density, _ in log_prob.signature(program, draw).values()),
        *(_along(dim, site, np.asarray(evaluator(site.value)), order) for site in labelled),
    ]


def _interior_point(program: Program) -> dict[str, np.ndarray]:
    """Values of the parameters that are in their supports, and differ from element to element."""
    rng, values = np.random.default_rng(0), dict[str, np.ndarray]()
    evaluator = Evaluator(values)
    for site in program.parameters:
        distribution = evaluator(site.distribution)
        if site.free_shape is None:
            value = distribution.draw(rng, site.batch_shape)
        else:
            value = distribution.support.constrain(rng.uniform(-1, 1, site.free_shape))[0]
        values[site.name] = np.array(np.broadcast_to(value, site.shape), site.node.dtype)
    return values
