"""The coefficients that differ between groups."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo import distributions as d
from jigo.errors import ModelError
from jigo.formulas import columns
from jigo.formulas.design import Design
from jigo.formulas.expressions import without_c
from jigo.formulas.factors import Columns
from jigo.formulas.families import scale_prior
from jigo.formulas.parts import Setup, along, side_by_side
from jigo.formulas.syntax import GroupTerm, spelt
from jigo.modelling import deterministic, group, param

_MOST_COLUMNS = 30


class Varying:
    """The effects of one group term, which each row looks up by its group's code.

    The priors are about each group's intercept at zero, as written. If the rows lie far from zero,
    that is tied closely to the group's slopes. So what is sampled is the intercept at the mean row,
    u0 + mean(z)'u, under the distribution that follows for it, and u0 is derived.
    """

    def __init__(self, part: GroupTerm, setup: Setup) -> None:
        self.setup, self.group = setup, part.group
        self.design = Design(part.terms, setup.factors, _MOST_COLUMNS, implied=False)
        self.correlated = part.correlated and self.design.width > 1
        self._check(part)
        names, blocks, by = setup.names, self.design.blocks, spelt(part.group)
        if frozenset(part.group) not in setup.groups:
            setup.groups[frozenset(part.group)] = names.claim(by)
        self.dim = setup.groups[frozenset(part.group)]
        self.has_intercept = () in part.terms
        self.effects = [names.claim(f"{block.text}|{by}") for block in blocks]
        self.scales = [names.claim(f"sd({block.text}|{by})") for block in blocks]
        self.dims = [setup.outputs + setup.axis(f"{b.text}|{by}_level", b.labels) for b in blocks]
        self._choose_scale_priors()
        if not self.correlated:
            self.sampled = names.claim(f"1|{by}_centred")
            return
        text = "+".join(block.text for block in blocks) + f"|{by}"
        labels = [name for block in blocks for name in block.columns]
        pairs = [", ".join(pair) for pair in itertools.combinations(labels, 2)]
        self.sampled = names.claim(text + "_centred" * self.has_intercept)
        self.correlation, self.factor = names.claim(f"cor({text})"), names.claim(f"chol({text})")
        self.terms, self.pairs = (
            setup.axis(f"{text}_term", labels),
            setup.axis(f"{text}_pair", pairs),
        )
        setup.priors.correlation(self.correlation, self.design.width)

    def _choose_scale_priors(self) -> None:
        setup, blocks = self.setup, self.design.blocks
        spreads = setup.spreads(self.design, self.has_intercept)
        self.means = np.r_[0, spreads.means[1:]]
        sizes = [spreads.of(block) for block in blocks]
        if self.has_intercept:
            # Slopes that differ fan the intercepts out, the more so the further zero is.
            reach = np.where(spreads.constant, 0, self.means / np.concatenate(sizes))
            sizes[0] = np.array([1 / math.hypot(1, *reach)])
        for name, block, size in zip(self.scales, blocks, sizes, strict=True):
            setup.priors.positive(name, scale_prior(along(block, setup.outcome.unit / size)))
            if block.term and name not in setup.priors.own:
                spreads.require_varying([block])

    def _check(self, part: GroupTerm) -> None:
        setup, by = self.setup, spelt(part.group)
        for term in part.terms:
            if (key := (frozenset(term), frozenset(part.group))) in setup.varying:
                text = f"({spelt(term)} | {by})"
                raise ModelError(
                    f"The formula has {text!r:.100} twice. A group term includes "
                    "1 unless it starts with 0, as in (1 | g) + (0 + x | g). Remove one of them."
                )
            setup.varying.add(key)
        table = setup.factors.table
        codes = np.zeros(table.rows, int)
        for factor in part.group:
            places = setup.factors.codes(factor, table.columns)
            codes = np.unique(codes * (places.max() + 1) + places, return_inverse=True)[1]
        count = codes.max() + 1
        if count == 1:
            raise ModelError(f"The group {by!r:.60} has only one level. Remove its term.")
        if count == table.rows and setup.outcome.family in ("gaussian", "lognormal"):
            raise ModelError(
                f"The group {by!r:.60} has a different level in every row, so its effects cannot "
                "be told from the noise. Remove its term."
            )

    @property
    def estimates(self) -> list[str]:
        return [*self.scales, *([self.correlation] if self.correlated else [])]

    def codes(self, data: Columns) -> np.ndarray:
        factors, parts = self.setup.factors, []
        for factor in self.group:
            values = factors.labels(factor, data)
            if columns.is_text(values) and not factors.is_text(without_c(factor)):
                # Otherwise 7 and '7' would be two groups.
                places, labels = columns.distinct(values)
                values = np.array([*map(columns.as_value, labels)], object)[places]
            parts.append(values)
        if len(parts) > 1:
            return group(self.dim, zip(*(part.tolist() for part in parts), strict=True))
        if factors.is_text(without_c(self.group[0])):
            group(self.dim, factors.levels(self.group[0]))
        return group(self.dim, parts[0])

    def declare(self, data: Columns, codes: np.ndarray) -> list[Any]:
        """An addend of the linear predictor for each column."""
        scales = list(map(self.setup.param, self.scales, self.dims))
        effects = self._correlated(scales) if self.correlated else self._independent(scales)
        weights = (self.design.matrix(data, len(codes)) - self.means).T
        weights = weights[..., None] if self.setup.outputs else weights
        return [
            effect[codes] * weights[k] if k or not self.has_intercept else effect[codes]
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
        outputs, blocks, size = self.setup.outputs, self.design.blocks, self.design.width
        prior = self.setup.prior(self.correlation, outputs, whole=True)
        factor = param(self.factor, prior, dims=(*outputs, None, None))
        pairs = (factor @ factor.mT)[(..., *np.triu_indices(size, 1))]
        deterministic(self.correlation, pairs, dims=outputs + self.pairs)
        centring = np.eye(size) + np.outer(np.eye(size)[0], self.means)
        root = centring @ (side_by_side(scales, blocks)[..., None] * factor)
        population = d.MultivariateNormal(np.zeros(size), root @ root.mT)
        joint = param(self.sampled, population, dims=(self.dim, *outputs, *self.terms))
        effects = [joint[..., k] for k in range(size)]
        for name, dims, block in zip(self.effects, self.dims, blocks, strict=True):
            value = joint[..., block.span] if block.labels else effects[block.span.start]
            shift = 0 if block.term else self._shift(effects[1:])
            deterministic(name, value - shift, dims=(self.dim, *dims))
        return effects
