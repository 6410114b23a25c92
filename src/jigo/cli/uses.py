"""What a formula does with each of its columns, which decides how their cells are read."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from jigo.cli.cells import Use
from jigo.formulas import FAMILIES, FormulaModel
from jigo.formulas.expressions import Call, Column
from jigo.formulas.parse import parse


def uses_in(text: str, family: str) -> dict[str, Use]:
    """The use of each column in a fit, with those of the outcome first."""
    formula = parse(text)
    has_levels = FAMILIES[family].outcome.most_levels > 0
    terms = [*formula.terms, *(term for part in formula.groups for term in part.terms)]
    parts = [
        (formula.outcome, Use.EITHER if has_levels else Use.NUMBERS),
        *((factor, Use.EITHER) for factor in itertools.chain(*terms)),
        *((factor, Use.NUMBERS) for factor in (formula.trials, *formula.offsets)),
        *((factor, Use.LABELS) for part in formula.groups for factor in part.group),
    ]
    found = {pair for factor, use in parts for pair in _uses(factor, use)}
    order = Use.NUMBERS, Use.EITHER, Use.TEXT, Use.LABELS
    return {name: next(x for x in order if (name, x) in found) for name in formula.columns}


def _uses(expression: Any, use: Use) -> Iterator[tuple[str, Use]]:
    if isinstance(expression, Column):
        yield expression.text, use
    elif isinstance(expression, Call):
        options = dict(expression.options)
        literals = *expression.arguments, options.get("ref"), *options.get("levels", ())
        use = Use.LABELS if expression.function == "C" else Use.NUMBERS
        for argument in expression.arguments:
            yield from _uses(argument, Use.TEXT if str in map(type, literals) else use)


def uses_of(model: FormulaModel) -> dict[str, Use]:
    """The use of each predictor in new rows: text stays text, and a number a number."""
    uses, columns = uses_in(model.formula, model.family), model.arguments["data"]
    for name in (predictors := parse(model.formula).predictors):
        if columns[name].dtype == object:
            uses[name] = Use.TEXT
        elif uses[name] is Use.EITHER:
            uses[name] = Use.NUMBERS
        elif uses[name] is not Use.NUMBERS:
            uses[name] = Use.CODES
    return {name: uses[name] for name in predictors}
