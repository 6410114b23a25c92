"""Regression models from formulas such as `y ~ x + (1 | g)`."""

from jigo.formulas.families import FAMILIES
from jigo.formulas.model import FormulaModel, formula, from_recipe
from jigo.formulas.syntax import columns_in

__all__ = ["FAMILIES", "FormulaModel", "columns_in", "formula", "from_recipe"]
