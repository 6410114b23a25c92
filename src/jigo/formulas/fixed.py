"""The coefficients that all rows share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.formulas.design import Design
from jigo.formulas.factors import Columns
from jigo.formulas.parts import Setup, along, side_by_side
from jigo.formulas.priors import normal_prior
from jigo.formulas.syntax import Term
from jigo.modelling import deterministic, param

_MOST_COLUMNS = 2_000


class Fixed:
    """The intercept and one matrix product.

    The columns are centred, so the intercept's prior is about an average row, and its posterior is
    nearly independent of the slopes'. The intercept at zero is derived from it. The cutpoints of
    an ordinal outcome take its place, with the opposite sign.
    """

    def __init__(self, terms: Sequence[Term], setup: Setup) -> None:
        self.setup, outcome, priors = setup, setup.outcome, setup.priors
        self.ordinal = outcome.family == "ordinal"
        centred = self.ordinal or () in terms
        self.design = Design(terms, setup.factors, _MOST_COLUMNS, implied=centred)
        self.intercept = ("cutpoints" if self.ordinal else "Intercept") if centred else None
        self.intercept_dims = setup.outputs
        if self.ordinal:
            pairs = itertools.pairwise(outcome.levels or ())
            self.intercept_dims = setup.axis("cutpoint", [f"{a}|{b}" for a, b in pairs])
        if self.intercept:
            choose = priors.ordered if self.ordinal else priors.choose
            choose(self.intercept, normal_prior(outcome.centre, outcome.unit))

        spreads = setup.spreads(self.design, centred)
        # With no intercept, the coefficients have to account for the outcome's mean too.
        unit = outcome.unit if centred else np.hypot(outcome.unit, np.max(np.abs(outcome.centre)))
        self.means, self.dims, defaulted = spreads.means, {}, []
        for block in self.design.blocks:
            name = setup.names.claim(block.text)
            self.dims[name] = setup.outputs + setup.axis(f"{block.text}_level", block.labels)
            priors.choose(name, normal_prior(0, along(block, unit / spreads.of(block))))
            defaulted += [] if name in priors.own else [block]
        spreads.require_varying(defaulted)
        spreads.require_independent(defaulted)

    @property
    def estimates(self) -> list[str]:
        return [*filter(None, [self.intercept]), *self.dims]

    def declare(self, data: Columns, rows: int) -> tuple[Any, Any]:
        """The intercept at the mean of the columns, and the product. Either may be None."""
        intercept = None
        if self.intercept:
            name = f"{self.intercept}_centred" if self.dims else self.intercept
            prior = self.setup.prior(self.intercept, self.intercept_dims)
            intercept = param(name, prior, dims=self.intercept_dims)
        if not self.dims:
            return intercept, None
        parts = [self.setup.param(name, dims) for name, dims in self.dims.items()]
        slopes = side_by_side(parts, self.design.blocks)
        if self.intercept:
            shift = slopes @ self.means
            at_zero = intercept + shift if self.ordinal else intercept - shift
            deterministic(self.intercept, at_zero, dims=self.intercept_dims)
        matrix = self.design.matrix(data, rows)
        matrix -= self.means
        return intercept, matrix @ slopes.T
