"""The additive terms of a linear predictor."""

from jigo.formulas.terms.base import PredictorTerm, TermContext
from jigo.formulas.terms.fixed import FixedEffects
from jigo.formulas.terms.group import GroupEffects

#: Each finds its own terms in a formula. Their parameters are declared in this order.
KINDS: tuple[type[PredictorTerm], ...] = FixedEffects, GroupEffects

__all__ = ["KINDS", "TermContext"]
