"""Regression models from formulas such as `y ~ x + (1 | g)`."""

from jigo.formulas.columns import DATE, WRITTEN_NUMBER, label
from jigo.formulas.expressions import ColumnRef, FunctionCall
from jigo.formulas.families import FAMILIES, choose_link
from jigo.formulas.model import FormulaModel, formula, from_recipe
from jigo.formulas.parser import parse
from jigo.formulas.priors import format_prior

__all__ = [
    "DATE",
    "FAMILIES",
    "WRITTEN_NUMBER",
    "ColumnRef",
    "FormulaModel",
    "FunctionCall",
    "choose_link",
    "format_prior",
    "formula",
    "from_recipe",
    "label",
    "parse",
]
