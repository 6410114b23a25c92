"""Terms as the columns of a design matrix, with treatment coding for categories."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jigo.errors import ModelError
from jigo.formulas.expressions import Expression, columns_of
from jigo.formulas.factors import Columns, Factors
from jigo.formulas.syntax import Term, spelt

_MOST_CELLS = 200_000_000


@dataclass(frozen=True)
class Block:
    """The columns of one term."""

    term: Term
    #: For each categorical factor, whether its reference level is left out.
    reduced: dict[Expression, bool]
    #: A label for each column, or None for a term that is one column of numbers.
    labels: list[str] | None
    span: slice

    @property
    def text(self) -> str:
        return spelt(self.term)

    @functools.cached_property
    def sources(self) -> set[str]:
        return {name for factor in self.term for name in columns_of(factor)}

    @property
    def columns(self) -> list[str]:
        name = self.text if self.term else "Intercept"
        return [name] if self.labels is None else [f"{name}[{label}]" for label in self.labels]


class Design:
    """A matrix with a block for each term. An `implied` intercept has no column of its own."""

    def __init__(self, terms: Sequence[Term], factors: Factors, most: int, implied: bool) -> None:
        self.factors, self.width, self._most = factors, 0, most
        self.blocks: list[Block] = []
        self._spanned: set[frozenset[Expression]] = {frozenset()} if implied else set()
        for term in terms:
            if term or not implied:
                self.blocks.append(self._code(term))
                self.width = self.blocks[-1].span.stop

    def _code(self, term: Term) -> Block:
        """A factor drops its reference level if the term without that factor is in the model."""
        whole = frozenset(term)
        categorical = [factor for factor in term if self.factors.is_categorical(factor)]
        reduced = {factor: whole - {factor} in self._spanned for factor in categorical}
        axes = [self._labels(factor, reduced) for factor in term]
        # With every level of every factor, the columns add up to the term without those factors.
        full = [factor for factor in categorical if not reduced[factor]]
        skipped = int(bool(full) and full == categorical and whole - {*full} in self._spanned)
        width = math.prod(len(axis) for axis in axes if axis) - skipped
        self._require_room(term, self.width + width)
        for count in range(len(full) + 1):
            self._spanned.update(whole - {*part} for part in itertools.combinations(full, count))
        labels = [", ".join(parts) for parts in itertools.product(*filter(None, axes))][skipped:]
        return Block(
            term, reduced, labels if any(axes) else None, slice(self.width, self.width + width)
        )

    def _labels(self, factor: Expression, reduced: dict[Expression, bool]) -> list[str]:
        if factor not in reduced:
            values = self.factors.numbers(factor, self.factors.table.columns)
            return [str(k + 1) for k in range(values.shape[1])] if values.ndim > 1 else []
        self.factors.require_categories(factor)
        levels = self.factors.levels(factor)
        self.factors.codes(factor, self.factors.table.columns)
        if len(levels) < 2:
            raise ModelError(
                f"{factor.text!r:.60} is {levels[0]!r:.60} in every row, so its effect cannot be "
                "estimated. Remove it from the formula."
            )
        return levels[reduced[factor] :]

    def _require_room(self, term: Term, width: int) -> None:
        most = min(self._most, _MOST_CELLS // self.factors.table.rows)
        if width > most:
            raise ModelError(
                f"With {spelt(term)!r:.60} the design has {width:,} columns, and the limit here is "
                f"{most:,}. A column with many levels belongs in a group term, as in (1 | g)."
            )

    def matrix(self, data: Columns, rows: int) -> np.ndarray:
        matrix = np.empty((rows, self.width))
        for block in self.blocks:
            values = np.ones((rows, 1))
            for factor in block.term:
                part = self._columns(factor, block, data)
                with np.errstate(over="ignore", invalid="ignore"):
                    values = (values[:, :, None] * part[:, None, :]).reshape(rows, -1)
            matrix[:, block.span] = values[:, -len(block.columns) :]
        return matrix

    def _columns(self, factor: Expression, block: Block, data: Columns) -> np.ndarray:
        if factor in block.reduced:
            kept = np.arange(int(block.reduced[factor]), len(self.factors.levels(factor)))
            return self.factors.codes(factor, data)[:, None] == kept
        values = self.factors.numbers(factor, data)
        return values.reshape(len(values), -1)
