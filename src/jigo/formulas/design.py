"""Design matrices of full rank, with treatment coding.

formulaic decides which contrasts each term needs, given the terms before it. Each column is then a
cell: one level or basis function of each factor, with a factor that formulaic leaves out at its
reference level. So `a + a:b:c` has columns such as `a:b:c[p, hi, v]`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.parser.types import Factor, Term

from jigo.errors import ModelError
from jigo.formulas.expressions import Expression, FunctionCall, columns_of
from jigo.formulas.factors import Columns, Factors
from jigo.formulas.functions import FUNCTIONS
from jigo.formulas.parser import Product, term_label

_MOST_CELLS, _MOST_MARGINS = 200_000_000, 20_000


@dataclass(frozen=True)
class TermColumns:
    """The columns of one term."""

    term: Product
    #: Each column's level of each factor. For a numeric factor, 0 stands for the constant 1.
    cells: np.ndarray
    #: A label for each column, or None for a term that is one column of numbers.
    labels: list[str] | None
    span: slice

    @property
    def text(self) -> str:
        return term_label(self.term)

    @functools.cached_property
    def sources(self) -> set[str]:
        return {name for factor in self.term for name in columns_of(factor)}

    @property
    def columns(self) -> list[str]:
        name = self.text if self.term else "Intercept"
        return [name] if self.labels is None else [f"{name}[{label}]" for label in self.labels]

    def compact(self, values: np.ndarray) -> np.ndarray:
        """This block's part of a value for each column, as one number if that will do."""
        values = values[self.span]
        return values[0] if (values == values[0]).all() else values


def is_basis(factor: Expression) -> bool:
    """Whether a factor's columns have an arbitrary zero. Raw powers vanish at x = 0."""
    if not isinstance(factor, FunctionCall) or factor.function not in FUNCTIONS:
        return False
    return FUNCTIONS[factor.function].basis and not dict(factor.options).get("raw")


class DesignMatrix:
    """A matrix with a block for each term.

    Args:
        most: the most columns that it may have.
        implied: whether there is an intercept that has no column here.
        complete_bases: whether a basis gets a constant column if no other term gives its level.
    """

    def __init__(
        self,
        terms: Sequence[Product],
        factors: Factors,
        most: int,
        *,
        implied: bool = False,
        complete_bases: bool = False,
    ) -> None:
        self.factors, self.width = factors, 0
        self.blocks: list[TermColumns] = []
        terms = [term for term in terms if term or not implied]
        self._axes = {f: self._labels(f) for f in dict.fromkeys(itertools.chain(*terms))}
        # Margins come last, so that they take no column from a term that was written.
        owned = [(term, term) for term in terms]
        if complete_bases and factors.version > 1:
            owned += [(term, margin) for term in terms for margin in _margins(term, implied)]
        grids: dict[Product, list[list[range]]] = {term: [] for term in terms}
        contrasts = self._contrasts([()] * implied + [part for _, part in owned])[implied:]
        for (term, _), added in zip(owned, contrasts, strict=True):
            grids[term] += [[part.get(factor, range(1)) for factor in term] for part in added]
        most = min(most, _MOST_CELLS // factors.table.rows)
        for term, parts in grids.items():
            width = self.width + sum(math.prod(map(len, grid)) for grid in parts)
            if width > most:
                raise ModelError(
                    f"With {term_label(term)!r:.60} the design has {width:,} columns, and the "
                    f"limit here is {most:,}. A column with many levels belongs in a group term, "
                    "as in (1 | g)."
                )
            cells = sorted(cell for grid in parts for cell in itertools.product(*grid))
            self._append(term, cells if factors.version > 1 else _whole_grid(cells))

    def _labels(self, factor: Expression) -> list[str]:
        """A label for each level or basis function. A plain column has none."""
        if not self.factors.is_categorical(factor):
            values = self.factors.numbers(factor, self.factors.table.columns)
            return [str(k) for k in range(values.shape[1] + 1)] if values.ndim > 1 else []
        self.factors.require_categories(factor)
        levels = self.factors.levels(factor)
        self.factors.codes(factor, self.factors.table.columns)
        if len(levels) < 2:
            raise ModelError(
                f"{factor.text!r:.60} is {levels[0]!r:.60} in every row, so its effect cannot be "
                "estimated. Remove it from the formula."
            )
        return levels

    def _contrasts(self, terms: Sequence[Product]) -> list[list[dict[Expression, range]]]:
        """The grids of levels that each term adds, as formulaic codes a table of stand-ins."""
        names = {factor: f"f{k}" for k, factor in enumerate(self._axes)}
        factors = {name: factor for factor, name in names.items()}
        categorical = set(filter(self.factors.is_categorical, names))
        if sum(2 ** len(categorical.intersection(term)) for term in terms) > _MOST_MARGINS:
            raise ModelError("The formula has too many interactions of categories. Simplify it.")
        levels, numbers = pd.Categorical([0, 1]), np.ones(2)
        table = {name: levels if f in categorical else numbers for f, name in names.items()}
        one = [Factor("1", eval_method="literal")]
        ready = [Term([Factor(names[f], eval_method="lookup") for f in t] or one) for t in terms]
        matrix = Formula(ready, _ordering="none").get_model_matrix(
            pd.DataFrame(table, index=range(2)), output="numpy", na_action="ignore"
        )

        def used(name: str, reduced: bool) -> tuple[Expression, range]:
            factor = factors[name]
            first = int(reduced or factor not in categorical)
            return factor, range(first, len(self._axes[factor]) or 2)

        return [
            [dict(used(x.factor.expr, x.reduced) for x in part.factors) for part in t.scoped_terms]
            for t in matrix.model_spec.structure
        ]

    def _append(self, term: Product, cells: list[tuple[int, ...]]) -> None:
        axes = [self._axes[factor] for factor in term]
        labels = [", ".join(x[k] for x, k in zip(axes, cell, strict=True) if x) for cell in cells]
        span = slice(self.width, self.width + len(cells))
        self.blocks.append(TermColumns(term, np.array(cells), labels if any(axes) else None, span))
        self.width = span.stop

    def matrix(self, data: Columns, rows: int) -> np.ndarray:
        matrix = np.ones((rows, self.width))
        for block in self.blocks:
            for factor, levels in zip(block.term, block.cells.T, strict=True):
                if self.factors.is_categorical(factor):
                    values = self.factors.codes(factor, data)[:, None] == levels
                else:
                    values = np.c_[np.ones(rows), self.factors.numbers(factor, data)][:, levels]
                with np.errstate(over="ignore", invalid="ignore"):
                    matrix[:, block.span] *= values
        return matrix


def _margins(term: Product, intercept: bool) -> list[Product]:
    """The terms that remain when some of a term's bases are constant."""
    bases = [
        factor
        for factor in term
        if isinstance(factor, FunctionCall)
        and is_basis(factor)
        and (FUNCTIONS[factor.function].centred or not intercept)
    ]
    subsets = (x for k in range(len(bases), 0, -1) for x in itertools.combinations(bases, k))
    return [tuple(factor for factor in term if factor not in subset) for subset in subsets]


def _whole_grid(cells: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The coding of version 1: all combinations of the levels used, less a redundant first one."""
    first, *rest = itertools.product(*(sorted(set(used)) for used in zip(*cells, strict=True)))
    return [first, *rest] if first == cells[0] else rest
