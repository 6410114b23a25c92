"""Regression models from formulas such as `y ~ x + (1 | g)`."""

from jigo.formulas.families import FAMILIES
from jigo.formulas.model import FormulaModel, formula, from_recipe

__all__ = ["FAMILIES", "FormulaModel", "formula", "from_recipe"]
