"""The role of each column in a formula, which decides how its cells are parsed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from jigo.cli.tables.columns import ColumnRole
from jigo.formulas import FAMILIES, ColumnRef, FormulaModel, FunctionCall, parse


def column_roles(text: str, family: str) -> dict[str, ColumnRole]:
    """The role of each column in a fit, with those of the outcome first."""
    formula = parse(text)
    has_levels = FAMILIES[family].outcome.most_levels > 0
    terms = [*formula.terms, *(term for part in formula.groups for term in part.terms)]
    parts = [
        (formula.outcome, ColumnRole.EITHER if has_levels else ColumnRole.NUMBERS),
        *((factor, ColumnRole.EITHER) for factor in itertools.chain(*terms)),
        *((factor, ColumnRole.NUMBERS) for factor in (formula.trials, *formula.offsets)),
        *((factor, ColumnRole.LABELS) for part in formula.groups for factor in part.group),
    ]
    found = {pair for factor, role in parts for pair in _roles(factor, role)}
    order = ColumnRole.NUMBERS, ColumnRole.EITHER, ColumnRole.TEXT, ColumnRole.LABELS
    return {name: next(x for x in order if (name, x) in found) for name in formula.columns}


def _roles(expression: Any, role: ColumnRole) -> Iterator[tuple[str, ColumnRole]]:
    if isinstance(expression, ColumnRef):
        yield expression.text, role
    elif isinstance(expression, FunctionCall):
        options = dict(expression.options)
        literals = *expression.arguments, options.get("ref"), *options.get("levels", ())
        role = ColumnRole.LABELS if expression.function == "C" else ColumnRole.NUMBERS
        for argument in expression.arguments:
            yield from _roles(argument, ColumnRole.TEXT if str in map(type, literals) else role)


def predictor_roles(model: FormulaModel) -> dict[str, ColumnRole]:
    """The role of each predictor in new rows: text stays text, and a number a number."""
    roles, columns = column_roles(model.formula, model.family), model.arguments["data"]
    for name in (predictors := parse(model.formula).predictors):
        if columns[name].dtype == object:
            roles[name] = ColumnRole.TEXT
        elif roles[name] is ColumnRole.EITHER:
            roles[name] = ColumnRole.NUMBERS
        elif roles[name] is not ColumnRole.NUMBERS:
            roles[name] = ColumnRole.CODES
    return {name: roles[name] for name in predictors}
