"""Fixed effects: the coefficients that all rows share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.distributions import supports
from jigo.formulas import priors
from jigo.formulas.design import DesignMatrix
from jigo.formulas.factors import Columns
from jigo.formulas.parser import ParsedFormula, Product
from jigo.formulas.pilot import PilotTerm
from jigo.formulas.scaling import ColumnScales
from jigo.formulas.terms.base import Contribution, PredictorTerm, TermContext, concatenate
from jigo.modelling import deterministic, param

_MOST_COLUMNS = 2_000


class FixedEffects(PredictorTerm):
    """a + (X - mean(X)) b.

    The columns are centred, so the intercept's prior is about an average row, and its posterior is
    nearly independent of the slopes'. The intercept at zero is derived from it. The cutpoints of
    an ordinal outcome take its place, with the opposite sign.
    """

    def __init__(self, terms: Sequence[Product], context: TermContext) -> None:
        self.context, scope, cutpoints = context, context.scope, context.outcome_scale.cutpoints
        self.ordinal = cutpoints is not None
        centred = self.ordinal or () in terms
        self.design = DesignMatrix(
            terms, scope.factors, _MOST_COLUMNS, implied=centred, complete_bases=True
        )
        self.intercept = ("cutpoints" if self.ordinal else "Intercept") if centred else None
        self.intercept_dims = context.outputs + scope.axis("cutpoint", cutpoints)
        self.dims = {}
        for block in self.design.blocks:
            name = scope.names.claim(block.text)
            self.dims[name] = context.outputs + scope.axis(f"{block.text}_level", block.labels)
        self.estimates = [*filter(None, [self.intercept]), *self.dims]
        self.centred = [self.intercept] if self.intercept and self.dims else []

    @classmethod
    def find(cls, formula: ParsedFormula, context: TermContext) -> list[PredictorTerm]:
        return [cls(formula.terms, context)]

    def coefficients(self) -> PilotTerm:
        context, centred = self.context, self.intercept is not None
        columns = ColumnScales(self.design, context.present, centred, context.link.unitless)
        self.means, unit = columns.means, context.outcome_scale.unit
        named = zip(self.dims, self.design.blocks, strict=True)
        defaulted = [block for name, block in named if not context.scope.priors.is_given(name)]
        columns.require_varying(defaulted)
        columns.allow_for_collinearity(defaulted)
        if centred:
            # The mean row of a skewed predictor is far from a typical one.
            sizes = np.r_[math.hypot(1, *columns.skew), 1 / columns.spreads]
        else:
            # With no intercept, the coefficients have to account for the outcome's mean too.
            sizes = (
                np.hypot(1, np.max(np.abs(context.outcome_scale.centre)) / unit) / columns.spreads
            )
        return PilotTerm(columns.matrix, priors.WIDTH * unit * sizes, centred)

    def choose_priors(self, scales: np.ndarray) -> None:
        chosen = self.context.scope.priors
        if self.intercept:
            choose = chosen.ordered if self.ordinal else chosen.choose
            choose(self.intercept, priors.normal(self.context.outcome_scale.centre, scales[0]))
            scales = scales[1:]
        for name, block in zip(self.dims, self.design.blocks, strict=True):
            chosen.choose(name, priors.normal(0, block.compact(scales)))

    def _param(self, term: str, name: str, dims: tuple[str, ...], null_value: Any) -> Any:
        """A positive predictor starts from the intercept alone, which is valid in every row."""
        prior = self.context.scope.prior(term, dims)
        is_needed = self.context.link.positive and self.intercept and prior.support is supports.real
        return param(name, prior, dims=dims, initial=null_value if is_needed else None)

    def declare(self, data: Columns, rows: int) -> list[Contribution]:
        contributions = []
        if self.intercept:
            name = f"{self.intercept}_centred" if self.dims else self.intercept
            centre = self.context.outcome_scale.centre
            intercept = self._param(self.intercept, name, self.intercept_dims, centre)
            contributions.append(
                Contribution(intercept, 0, self.intercept if self.ordinal else None)
            )
        if not self.dims:
            return contributions
        parts = [self._param(name, name, dims, 0.0) for name, dims in self.dims.items()]
        slopes = concatenate(parts, self.design.blocks)
        if self.intercept:
            shift = slopes @ self.means
            at_zero = intercept + shift if self.ordinal else intercept - shift
            deterministic(self.intercept, at_zero, dims=self.intercept_dims)
        matrix = self.design.matrix(data, rows)
        matrix -= self.means
        return [*contributions, Contribution(matrix @ slopes.T)]
