"""Group effects: the coefficients that differ between groups."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo import distributions as d
from jigo.errors import ModelError
from jigo.formulas import columns, priors
from jigo.formulas.design import DesignMatrix
from jigo.formulas.expressions import unwrap_categorical
from jigo.formulas.factors import Columns
from jigo.formulas.parser import GroupTerm, ParsedFormula, term_label
from jigo.formulas.pilot import PilotTerm
from jigo.formulas.scaling import ColumnScales
from jigo.formulas.terms.base import Contribution, PredictorTerm, TermContext, concatenate
from jigo.modelling import deterministic, group, param

_MOST_COLUMNS = 30


class GroupEffects(PredictorTerm):
    """z'u[group], where each group's u is normal with mean 0.

    The priors are about each group's intercept at zero, as written. If the rows lie far from zero,
    that is tied closely to the group's slopes. So what is sampled is the intercept at the mean row,
    u0 + mean(z)'u, under the distribution that follows for it, and u0 is derived.
    """

    def __init__(self, part: GroupTerm, context: TermContext) -> None:
        self.context, self.group = context, part.group
        self.scope = scope = context.scope
        self.design = DesignMatrix(part.terms, scope.factors, _MOST_COLUMNS)
        self.correlated = part.correlated and self.design.width > 1
        names, blocks, by = scope.names, self.design.blocks, term_label(part.group)
        if frozenset(part.group) not in scope.groups:
            scope.groups[frozenset(part.group)] = names.claim(by)
        self.dim = scope.groups[frozenset(part.group)]
        self.has_intercept = () in part.terms
        self.effects = [names.claim(f"{block.text}|{by}") for block in blocks]
        self.estimates = self.scales = [names.claim(f"sd({block.text}|{by})") for block in blocks]
        self.dims = [context.outputs + scope.axis(f"{b.text}|{by}_level", b.labels) for b in blocks]
        if not self.correlated:
            self.sampled = names.claim(f"1|{by}_centred")
            return
        text = "+".join(block.text for block in blocks) + f"|{by}"
        labels = [name for block in blocks for name in block.columns]
        pairs = [", ".join(pair) for pair in itertools.combinations(labels, 2)]
        self.sampled = names.claim(text + "_centred" * self.has_intercept)
        self.correlation, self.factor = names.claim(f"cor({text})"), names.claim(f"chol({text})")
        self.terms = scope.axis(f"{text}_term", labels)
        self.pairs = scope.axis(f"{text}_pair", pairs)
        self.estimates = [*self.scales, self.correlation]

    @classmethod
    def find(cls, formula: ParsedFormula, context: TermContext) -> list[PredictorTerm]:
        pairs = [(term, part.group) for part in formula.groups for term in part.terms]
        counts = Counter((frozenset(term), frozenset(by)) for term, by in pairs)
        for term, by in pairs:
            if counts[frozenset(term), frozenset(by)] > 1:
                text = f"({term_label(term)} | {term_label(by)})"
                raise ModelError(
                    f"The formula has {text!r:.100} twice. A group term includes "
                    "1 unless it starts with 0, as in (1 | g) + (0 + x | g). Remove one of them."
                )
        return [cls(part, context) for part in formula.groups]

    def _training_codes(self) -> np.ndarray:
        table, by = self.scope.factors.table, term_label(self.group)
        codes = np.zeros(table.rows, int)
        for factor in self.group:
            places = self.scope.factors.codes(factor, table.columns)
            codes = np.unique(codes * (places.max() + 1) + places, return_inverse=True)[1]
        count = codes.max() + 1
        if count == 1:
            raise ModelError(f"The group {by!r:.60} has only one level. Remove its term.")
        if count == table.rows and not self.context.row_effects:
            raise ModelError(
                f"The group {by!r:.60} has a different level in every row, so its effects cannot "
                "be told from the noise. Remove its term."
            )
        return codes

    def coefficients(self) -> PilotTerm:
        context, codes = self.context, self._training_codes()
        found = ColumnScales(
            self.design, context.present, self.has_intercept, context.link.unitless
        )
        for name, block in zip(self.scales, self.design.blocks, strict=True):
            if block.term and not self.scope.priors.is_given(name):
                found.require_varying([block])
        self.means, self._constant = np.r_[0, found.means[1:]], found.constant
        if self.has_intercept:
            found.matrix[:, 0] = 1
        scales = context.outcome_scale.unit / found.spreads
        return PilotTerm(found.matrix, scales, groups=codes[context.present])

    def choose_priors(self, scales: np.ndarray) -> None:
        # Slopes that differ fan the intercepts out, the more so the further zero is.
        fan = np.where(self._constant, 0, self.means * scales)
        scales = np.r_[math.hypot(scales[0], *fan), scales[1:]]
        for name, block in zip(self.scales, self.design.blocks, strict=True):
            self.scope.priors.positive(name, priors.exponential(block.compact(scales)))
        if self.correlated:
            self.scope.priors.correlation(self.correlation, self.design.width)

    def _codes(self, data: Columns) -> np.ndarray:
        factors, parts = self.scope.factors, []
        for factor in self.group:
            values = factors.labels(factor, data)
            if columns.is_text(values) and not factors.is_text(unwrap_categorical(factor)):
                # Otherwise 7 and '7' would be two groups.
                places, labels = columns.factorize(values)
                values = np.array([*map(columns.as_value, labels)], object)[places]
            parts.append(values)
        if len(parts) > 1:
            return group(self.dim, zip(*(part.tolist() for part in parts), strict=True))
        if factors.is_text(unwrap_categorical(self.group[0])):
            group(self.dim, factors.levels(self.group[0]))
        return group(self.dim, parts[0])

    def declare(self, data: Columns, rows: int) -> list[Contribution]:
        codes = self._codes(data)
        scales = list(map(self.scope.param, self.scales, self.dims))
        effects = self._correlated(scales) if self.correlated else self._independent(scales)
        weights = (self.design.matrix(data, rows) - self.means).T
        weights = weights[..., None] if self.context.outputs else weights
        return [
            Contribution(
                effect[codes] * weights[k] if k or not self.has_intercept else effect[codes], 1
            )
            for k, effect in enumerate(effects)
        ]

    def _independent(self, scales: list[Any]) -> list[Any]:
        """The effects of each column, with the intercepts at the mean row."""
        slopes: list[Any] = []
        parts = zip(self.effects, scales, self.dims, self.design.blocks, strict=True)
        for name, scale, dims, block in parts:
            if block.term or self.design.width == 1:
                effects = param(name, d.Normal(0, scale), dims=(self.dim, *dims))
                slopes += jnp.unstack(effects, axis=-1) if block.labels else [effects]
        if len(slopes) == self.design.width:
            return slopes
        shift, dims = self._shift(slopes), (self.dim, *self.dims[0])
        centred = param(self.sampled, d.Normal(shift, scales[0]), dims=dims)
        deterministic(self.effects[0], centred - shift, dims=dims)
        return [centred, *slopes]

    def _shift(self, slopes: Sequence[Any]) -> Any:
        return sum(mean * slope for mean, slope in zip(self.means[1:], slopes, strict=True))

    def _correlated(self, scales: list[Any]) -> list[Any]:
        outputs, blocks, size = self.context.outputs, self.design.blocks, self.design.width
        prior = self.scope.prior(self.correlation, outputs, whole=True)
        factor = param(self.factor, prior, dims=(*outputs, None, None))
        pairs = (factor @ factor.mT)[(..., *np.triu_indices(size, 1))]
        deterministic(self.correlation, pairs, dims=outputs + self.pairs)
        centring = np.eye(size) + np.outer(np.eye(size)[0], self.means)
        root = centring @ (concatenate(scales, blocks)[..., None] * factor)
        population = d.MultivariateNormal(np.zeros(size), root @ root.mT)
        joint = param(self.sampled, population, dims=(self.dim, *outputs, *self.terms))
        effects = [joint[..., k] for k in range(size)]
        for name, dims, block in zip(self.effects, self.dims, blocks, strict=True):
            value = joint[..., block.span] if block.labels else effects[block.span.start]
            shift = 0 if block.term else self._shift(effects[1:])
            deterministic(name, value - shift, dims=(self.dim, *dims))
        return effects
