"""Evaluating factors. Levels and knots are fixed by the training rows, and reused for new ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jigo.data import first_fault, match
from jigo.errors import ModelError
from jigo.formulas import columns
from jigo.formulas.columns import ModelFrame, is_text, label
from jigo.formulas.expressions import (
    ColumnRef,
    Expression,
    FunctionCall,
    calls,
    columns_of,
    unwrap_categorical,
)
from jigo.formulas.functions import ARITHMETIC, FUNCTIONS
from jigo.wording import listed, suggestion

Columns = Mapping[str, np.ndarray]


def _options(factor: Expression) -> dict[str, Any]:
    return dict(factor.options) if isinstance(factor, FunctionCall) else {}


class Factors:
    """The first use of a factor must be on the training table, which fixes its levels and knots.

    `version` is that of the model's recipe.
    """

    def __init__(self, table: ModelFrame, version: int = 2) -> None:
        self.table, self.version = table, version
        self._states: dict[FunctionCall, dict[str, Any]] = {}
        self._levels: dict[Expression, list[str]] = {}

    def is_categorical(self, factor: Expression) -> bool:
        return calls(factor, "C") or self.is_text(factor)

    def is_text(self, expression: Any) -> bool:
        return isinstance(expression, ColumnRef) and is_text(self.table.columns[expression.text])

    def numbers(self, factor: Expression, data: Columns) -> np.ndarray:
        """A column, or a matrix for a basis. It is NaN only where the data are missing."""
        with np.errstate(all="ignore"):
            return self._numbers(factor, data)

    def _numbers(self, expression: Any, data: Columns) -> Any:
        if isinstance(expression, str):
            raise ModelError(
                f"The formula computes with the text {expression!r:.60}. A column's name goes in "
                "backticks, and text can only be compared with a column of text, by == or !=."
            )
        if not isinstance(expression, ColumnRef | FunctionCall):
            return np.float64(expression)
        if isinstance(expression, FunctionCall):
            values = self._apply(expression, data)
        elif is_text(values := data[expression.text]):
            raise columns.refuse_text(values, expression.text)
        values = np.asarray(values, float)
        if not np.isfinite(values).all():
            self._require_finite(expression, values, data)
        return values

    def _apply(self, call: FunctionCall, data: Columns) -> Any:
        if call.function in ("Eq", "NotEq") and any(map(self.is_text, call.arguments)):
            return self._compare_text(call, data)
        arguments = [self._numbers(argument, data) for argument in call.arguments]
        if call.function in ARITHMETIC:
            # A comparison would turn a missing value into False.
            gaps = sum(0 * argument for argument in arguments)
            return ARITHMETIC[call.function](*arguments) + gaps
        function, options = FUNCTIONS[call.function], dict(call.options)
        if not function.stateful:
            return function.apply(*arguments)
        (x,) = arguments
        if call not in self._states:
            self._states[call] = self._fit_state(call, x[~np.isnan(x)])
        values = function.apply(x, **options, _state=self._states[call])
        return np.column_stack(list(values.values())) if isinstance(values, dict) else values

    def _fit_state(self, call: FunctionCall, x: np.ndarray) -> dict[str, Any]:
        options, state = dict(call.options), dict[str, Any]()
        needed, found = options.get("df", options.get("degree", 1)) + 1, len(np.unique(x))
        if found < needed:
            raise ModelError(
                f"{call.text!r:.100} needs at least {needed} different values, but the data have "
                f"{found}. Remove it, or make it simpler."
            )
        if self.version > 1:
            options = FUNCTIONS[call.function].defaults(np.unique(x)) | options
        try:
            FUNCTIONS[call.function].apply(x, **options, _state=state)
        except (ValueError, IndexError) as error:
            raise ModelError(f"{call.text!r:.100} cannot be computed. {error}") from None
        return state

    def _compare_text(self, call: FunctionCall, data: Columns) -> np.ndarray:
        column, other = sorted(call.arguments, key=self.is_text, reverse=True)
        if isinstance(other, ColumnRef | FunctionCall):
            raise ModelError(f"{call.text!r:.100} must compare its text with a label in quotes.")
        known = columns.factorize(self.table.columns[column.text])[1]
        if label(other) not in known:
            hint = suggestion(other, known)
            raise ModelError(f"The column {column.text!r:.60} is never {other!r:.60}. {hint}")
        places, labels = columns.factorize(data[column.text])
        found, wanted = match(labels, known, f"{column.text!r:.60}"), known.index(label(other))
        outcomes = [(code == wanted) == (call.function == "Eq") for code in found]
        return np.array([*outcomes, np.nan])[places]

    def _require_finite(self, expression: Expression, values: np.ndarray, data: Columns) -> None:
        """Refuse a value that is not finite, unless it comes from one that is missing."""
        sources = {name: data[name] for name in columns_of(expression)}
        faulty = ~np.isfinite(values).reshape(*values.shape[:1], -1).all(-1)
        for source in sources.values():
            faulty &= pd.notna(source)
        if faulty.any():
            (row,), where = first_fault(faulty)
            found = listed(source.item(row) for source in sources.values())
            cause = (
                f", where the data have {found}"
                if found and isinstance(expression, FunctionCall)
                else ""
            )
            remedy = "Drop or correct those rows, or change the term."
            if calls(expression, "bs"):
                remedy = "bs ends at its bounds: set lower_bound and upper_bound, or use cr."
            raise ModelError(
                f"{expression.text!r:.100} is not a finite number in {where}{cause}. {remedy}"
            )

    def labels(self, factor: Expression, data: Columns) -> np.ndarray:
        """The values that tell a factor's levels apart."""
        inner = unwrap_categorical(factor)
        values = data[inner.text] if isinstance(inner, ColumnRef) else self.numbers(inner, data)
        if values.ndim > 1:
            raise ModelError(f"{factor.text!r:.100} gives several columns, where one is needed.")
        return values

    def declared_levels(self, factor: Expression) -> Sequence[str]:
        """The order that C(levels=) or a categorical column gives, if any."""
        given, inner = _options(factor).get("levels", ()), unwrap_categorical(factor)
        order = self.table.orders.get(inner.text, ()) if isinstance(inner, ColumnRef) else ()
        return list(dict.fromkeys(map(label, given))) or order

    def is_ranked(self, factor: Expression) -> bool:
        """Whether the levels have a declared order, other than the alphabetical one."""
        inner = unwrap_categorical(factor)
        return (
            not self.is_text(inner)
            or "levels" in _options(factor)
            or inner.text in self.table.ranked
        )

    def levels(self, factor: Expression, keep_unused: bool = False) -> list[str]:
        """The levels in order. The first is the reference."""
        if factor not in self._levels:
            values = self.labels(factor, self.table.columns)
            found, declared = columns.factorize(values)[1], self.declared_levels(factor)
            used = set(found)
            levels = (
                [level for level in declared if keep_unused or level in used] if declared else found
            )
            if "ref" in (options := _options(factor)):
                if (reference := label(options["ref"])) not in levels:
                    hint = suggestion(reference, levels)
                    raise ModelError(f"{factor.text!r:.60} has no level {reference!r:.60}. {hint}")
                levels.sort(key=lambda level: level != reference)
            self._levels[factor] = levels
        return self._levels[factor]

    def require_categories(self, factor: Expression) -> None:
        if self.is_text(factor) and factor.text not in self.table.orders:
            columns.require_categories(self.table.columns[factor.text], factor.text)

    def codes(self, factor: Expression, data: Columns) -> np.ndarray:
        """Each row's place among the levels, or -1 if it is missing."""
        levels = self.levels(factor)
        places, labels = columns.factorize(self.labels(factor, data))
        matches = match(labels, levels, f"{factor.text!r:.60}")
        codes = np.array([*(-2 if code is None else code for code in matches), -1])[places]
        if (codes == -2).any():
            (row,), where = first_fault(codes == -2)
            found = labels[places[row]]
            raise ModelError(
                f"{factor.text!r:.60} is {found!r:.60} in {where}, which is none of the model's "
                f"levels. {suggestion(found, levels)} Only a group, as in (1 | g), can gain levels."
            )
        return codes
