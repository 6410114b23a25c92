"""A Gaussian likelihood with an affine mean, reduced to sufficient statistics.

The mean is a sum of known columns times atoms. A shared atom is the same for all rows, like a
slope; a local one is the same within a group, like `a[county]`. Orthogonalising the local columns
within each group, and factoring what is left of the shared ones as QR, turns the sum of squared
residuals into one over a few rows for each group and one row for each shared column. Nothing is
expanded into y'y - 2b'X'y + b'X'Xb, which would cancel when the fit is close.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jigo.distributions import Normal
from jigo.ir import Evaluator, Groups, RowExpr, at_rows, combine, group_rows, keys_of
from jigo.passes.base import LogTerm
from jigo.passes.compile_cache import Varying
from jigo.passes.likelihood.rows import RowPass

#: Levels of a crossed factor may become shared columns while the design has this few elements.
_LARGEST_DESIGN = 20_000_000
_FIRST_ROW = np.zeros(1, int)


class Addend(NamedTuple):
    """`column * atom`, summed over the last axis of both if they have two. No atom stands for 1."""

    column: np.ndarray
    atom: RowExpr | None


def _addends(expression: RowExpr) -> list[Addend]:
    if expression.known:
        return [Addend(_floats(expression), None)]
    whole = [Addend(np.ones(1), expression)]
    operands = expression.operands
    if expression.op == "dot":
        for design, weights in (operands, operands[::-1]):
            if design.known and not weights.varies:
                return [Addend(_floats(design), weights)]
        if operands[0].known and not operands[0].varies:
            terms = (_addends(_element(operands[1], k)) for k in range(operands[1].shape[-1]))
            factors = np.broadcast_to(_floats(operands[0])[0], operands[1].shape[-1])
            return [a for f, part in zip(factors, terms, strict=True) for a in _scaled(part, f)]
    if not expression.varies or expression.op not in ("add", "add_any", "sub", "neg", "mul", "div"):
        return whole
    left, *others = map(_addends, operands)
    if expression.op == "neg":
        return _scaled(left, -1.0)
    if expression.op == "div":
        if operands[1].known:
            return _scaled(left, 1 / others[0][0].column)
        others = [[Addend(np.ones(1), combine("reciprocal", _reciprocal, operands[1]))]]
    if expression.op not in ("mul", "div"):
        return left + _scaled(others[0], -1.0 if expression.op == "sub" else 1.0)
    if len(left) > 1 and len(others[0]) > 1:
        # Multiplying out (x - m) * (x - m) would cancel where x is large.
        return whole
    products = [product for a in left for b in others[0] if (product := _product(a, b))]
    return products if len(products) == len(left) * len(others[0]) else whole


def _reciprocal(x: Any) -> Any:
    return jnp.reciprocal(x)


def _floats(expression: RowExpr) -> np.ndarray:
    return np.asarray(expression.column, float)


def _element(expression: RowExpr, k: int) -> RowExpr:
    """One position along the last axis of an expression."""
    k = min(k, expression.shape[-1] - 1)
    if expression.column is not None:
        column = expression.column[..., k]
        column = column[:1] if (column == column[:1]).all() else column
        return RowExpr(column.shape, column, expression.source, expression.gathered)
    if expression.op == "dot" or expression.function is None:
        return RowExpr(
            expression.shape[:-1], function=operator.itemgetter((..., k)), operands=[expression]
        )
    return combine(
        expression.op, expression.function, *(_element(x, k) for x in expression.operands)
    )


def _scaled(addends: list[Addend], factor: Any) -> list[Addend]:
    return [Addend((column.T * factor).T, atom) for column, atom in addends]


def _product(first: Addend, second: Addend) -> Addend | None:
    if first.column.ndim < second.column.ndim:
        first, second = second, first
    other = second.atom
    if second.column.ndim > 1 or (first.column.ndim > 1 and other and other.varies):
        return None
    ((column, atom),) = _scaled([first], second.column)
    if atom is None or other is None:
        return Addend(column, atom or other)
    if column.ndim > 1:
        other = RowExpr((1, 1), function=operator.itemgetter((..., None)), operands=[other])
    return Addend(column, combine("mul", operator.mul, atom, other))


class SufficientStatistics(RowPass):
    @staticmethod
    def reduce(distribution: Any, y: np.ndarray) -> tuple[LogTerm, list[str]] | None:
        is_normal = type(distribution) is Normal
        return _reduce_normal(distribution.loc, distribution.scale, y) if is_normal else None


def _reduce_normal(loc: RowExpr, scale: RowExpr, y: np.ndarray) -> tuple[LogTerm, list[str]] | None:
    """The sum of Normal(loc, scale).log_prob(y) over fewer rows, if that is cheaper."""
    count = len(y)
    with np.errstate(all="ignore"):
        addends, spreads = _addends(loc), _addends(scale)
    (spread, sigma), *extra = spreads
    if extra or spread.ndim > 1 or (sigma and sigma.varies) or not (spread > 0).all():
        return None
    if not all(np.isfinite(addend.column).all() for addend in addends + spreads):
        return None
    weights = np.broadcast_to(1 / spread, count)
    addends = _scaled(addends, weights)
    target = y * weights - sum(column for column, atom in addends if atom is None)
    shared = [(c.reshape(count, -1), atom) for c, atom in addends if atom and not atom.varies]
    local = [(column, atom) for column, atom in addends if atom and atom.varies]

    split = _cheapest_split(count, local, sum(column.shape[1] for column, _ in shared))
    if split is None:
        return None
    cells, local, crossed = split
    blocks = [(column, atom, _FIRST_ROW) for column, atom in shared]
    for column, atom, levels in crossed:
        indicators = np.zeros((count, len(levels)))
        indicators[np.arange(count), levels.labels] = column
        blocks.append((indicators, atom, levels.first))

    stacked = [*(c[:, None] for c, _ in local), *(block[0] for block in blocks), target[:, None]]
    design = np.empty((count, sum(part.shape[1] for part in stacked)), order="F")
    np.concatenate(stacked, 1, out=design)
    by_cell = [_project_out(design[:, k:], cells) for k in range(len(local))]
    triangle = np.asarray(np.linalg.qr(design[:, len(local) :], mode="r"))
    cuts = np.cumsum([0, *(block[0].shape[1] for block in blocks)])

    def parts(matrix: np.ndarray, effects: int) -> list[np.ndarray]:
        """The target, the columns of the local atoms, and the block of each shared one."""
        shared = [matrix[:, effects + a : effects + b] for a, b in itertools.pairwise(cuts)]
        return [matrix[:, -1], *matrix.T[:effects], *shared]

    log_density = functools.partial(
        _log_density,
        [parts(matrix, len(local) - k) for k, matrix in enumerate([*by_cell, triangle])],
        [at_rows(atom, cells.first) for _, atom in local],
        [at_rows(atom, rows) for _, atom, rows in blocks],
        sigma and at_rows(sigma, _FIRST_ROW),
        np.array(np.log(weights).sum() - 0.5 * count * math.log(2 * math.pi)),
        np.array(count, float).view(Varying),
    )
    rows = len(triangle) + len(local) * len(cells)
    return log_density, [f"{count:,} rows reduced to {rows:,} by sufficient statistics"]


def _log_density(
    matrices: Sequence[Any],
    local: Any,
    shared: Any,
    sigma: Any,
    constant: Any,
    count: Any,
    evaluator: Evaluator,
) -> Any:
    """Matrix k has columns for the local atoms from the kth on."""
    slopes, effects = (
        [atom(evaluator).ravel() for atom in shared],
        [atom(evaluator) for atom in local],
    )
    total: Any = 0.0
    for k, (residual, *columns) in enumerate(matrices):
        for column, effect in zip(columns, effects[k:], strict=False):
            residual = residual - column * effect
        for block, slope in zip(columns[len(effects) - k :], slopes, strict=True):
            residual = residual - block @ jnp.broadcast_to(slope, block.shape[1])
        total = total + jnp.sum(jnp.square(residual))
    if sigma is None:
        return constant - 0.5 * total
    deviation = sigma(evaluator)[0]
    return constant - 0.5 * total / jnp.square(deviation) - count * jnp.log(deviation)


def _cheapest_split(count: int, local: list[Any], width: int) -> tuple[Groups, Any, Any] | None:
    """Cells, the local addends within them, and those whose levels become shared columns."""
    levelled = [(c, atom, group_rows(count, keys_of([atom]))) for c, atom in local]
    levelled.sort(key=lambda item: -len(item[2]))
    best, choice = 0.7 * count * (width + 4 * len(local) + 2), None
    for kept in range(len(local), -1, -1):
        cells = group_rows(count, [levels.labels for _, _, levels in levelled[:kept]])
        shared = width + sum(len(levels) for _, _, levels in levelled[kept:])
        # A lookup costs about four multiplications, unless the cells are in its own order.
        lookups = sum(len(levels) < len(cells) for _, _, levels in levelled[:kept])
        cost = len(cells) * (kept * (kept + shared + 2) + 4 * lookups) + (shared + 1) ** 2
        fits = shared == width or count * shared <= _LARGEST_DESIGN
        if cost < best and fits and len(cells) < count:
            best, choice = cost, (cells, [item[:2] for item in levelled[:kept]], levelled[kept:])
    return choice


def _project_out(design: np.ndarray, cells: Groups) -> np.ndarray:
    """In each cell, take the first column's direction out of all. Return their lengths along it."""
    length = np.sqrt(cells.sum(design[:, 0] ** 2))[cells.labels]
    direction = np.divide(design[:, 0], length, out=np.zeros(len(length)), where=length > 0)
    along = np.column_stack([cells.sum(direction * column) for column in design.T])
    for column, lengths in zip(design.T, along.T, strict=True):
        column -= direction * lengths[cells.labels]
    return along
