"""The two parts of a linear predictor: coefficients that all rows share, and those of groups."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo import distributions as d
from jigo.errors import ModelError
from jigo.formulas import columns
from jigo.formulas.design import Block, Design
from jigo.formulas.factors import Columns, Factors
from jigo.formulas.families import scale_prior
from jigo.formulas.names import Names
from jigo.formulas.outcome import Outcome
from jigo.formulas.priors import Priors, normal_prior
from jigo.formulas.spreads import Spreads
from jigo.formulas.syntax import GroupTerm, Term, spelt
from jigo.modelling import deterministic, group, param

_MOST_FIXED, _MOST_VARYING = 2_000, 30


@dataclass
class Setup:
    """What the parts of one model share."""

    factors: Factors
    outcome: Outcome
    names: Names
    priors: Priors
    #: The labels along each dimension that does not depend on the rows.
    axes: dict[str, Sequence[str]] = field(default_factory=dict)
    #: A categorical outcome has a linear predictor for each level but the first, along these.
    outputs: tuple[str, ...] = ()
    #: The dimension of each grouping factor.
    groups: dict[frozenset[Any], str] = field(default_factory=dict)
    #: Each pair of a term and a grouping factor so far.
    varying: set[tuple[frozenset[Any], frozenset[Any]]] = field(default_factory=set)

    def axis(self, name: str, labels: Sequence[str] | None) -> tuple[str, ...]:
        if labels is None:
            return ()
        name = self.names.claim(name)
        self.axes[name] = labels
        return (name,)

    def spreads(self, design: Design, centred: bool) -> Spreads:
        table = self.factors.table
        matrix = design.matrix(table.columns, table.rows)[self.outcome.present]
        return Spreads(design, matrix, centred, self.outcome.link not in ("identity", "inverse"))

    def param(self, name: str, dims: tuple[str, ...] = ()) -> Any:
        return param(name, self.priors.chosen[name], dims=dims)


def _along(block: Block, values: np.ndarray) -> Any:
    """A value for each column of a block, as one number if that will do."""
    return values[0] if block.labels is None or (values == values[0]).all() else values


def _side_by_side(parts: Sequence[Any], blocks: Sequence[Block]) -> Any:
    pairs = zip(parts, blocks, strict=True)
    return jnp.concatenate([x if block.labels else x[..., None] for x, block in pairs], -1)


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
        self.design = Design(terms, setup.factors, _MOST_FIXED, implied=centred)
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
            priors.choose(name, normal_prior(0, _along(block, unit / spreads.of(block))))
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
            prior = self.setup.priors.chosen[self.intercept]
            intercept = param(name, prior, dims=self.intercept_dims)
        if not self.dims:
            return intercept, None
        parts = [self.setup.param(name, dims) for name, dims in self.dims.items()]
        slopes = _side_by_side(parts, self.design.blocks)
        if self.intercept:
            shift = slopes @ self.means
            at_zero = intercept + shift if self.ordinal else intercept - shift
            deterministic(self.intercept, at_zero, dims=self.intercept_dims)
        matrix = self.design.matrix(data, rows)
        matrix -= self.means
        return intercept, matrix @ slopes.T


class Varying:
    """The effects of one group term, which each row looks up by its group's code."""

    def __init__(self, part: GroupTerm, setup: Setup) -> None:
        self.setup, self.group = setup, part.group
        self.design = Design(part.terms, setup.factors, _MOST_VARYING, implied=False)
        self.correlated = part.correlated and self.design.width > 1
        self._check(part)
        names, priors, by = setup.names, setup.priors, spelt(part.group)
        if frozenset(part.group) not in setup.groups:
            setup.groups[frozenset(part.group)] = names.claim(by)
        self.dim = setup.groups[frozenset(part.group)]
        # The group's intercept is its effect at zero, which may be far from the rows.
        centred = () in part.terms
        spreads = setup.spreads(self.design, centred)
        sizes = [spreads.of(block) for block in self.design.blocks]
        if centred:
            reach = np.where(spreads.constant, 0, spreads.means / np.concatenate(sizes))
            sizes[0] = 1 / np.hypot(1, np.linalg.norm(reach, keepdims=True))
        self.scales: dict[str, tuple[str, ...]] = {}
        for block, size in zip(self.design.blocks, sizes, strict=True):
            name = names.claim(f"sd({block.text}|{by})")
            axis = setup.axis(f"{block.text}|{by}_level", block.labels)
            self.scales[name] = setup.outputs + axis
            priors.positive(name, scale_prior(_along(block, setup.outcome.unit / size)))
            if block.term and name not in priors.own:
                spreads.require_varying([block])
        if not self.correlated:
            self.effects = [names.claim(f"{block.text}|{by}") for block in self.design.blocks]
            return
        text = "+".join(block.text for block in self.design.blocks) + f"|{by}"
        labels = [name for block in self.design.blocks for name in block.columns]
        self.effects = [names.claim(text)]
        self.correlation, self.factor = names.claim(f"cor({text})"), names.claim(f"chol({text})")
        self.terms = setup.axis(f"{text}_term", labels)
        self.pairs = setup.axis(
            f"{text}_pair", [*map(", ".join, itertools.combinations(labels, 2))]
        )
        priors.correlation(self.correlation, self.design.width)

    def _check(self, part: GroupTerm) -> None:
        setup, by = self.setup, spelt(part.group)
        for term in part.terms:
            if (key := (frozenset(term), frozenset(part.group))) in setup.varying:
                raise ModelError(
                    f"The formula has ({spelt(term):.60} | {by:.60}) twice. A group term includes "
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
            known, values = (
                factors.labels(factor, factors.table.columns),
                factors.labels(factor, data),
            )
            parts.append(columns.conformed(values, known))
        if len(parts) > 1:
            return group(self.dim, zip(*(part.tolist() for part in parts), strict=True))
        if columns.is_text(parts[0]):
            group(self.dim, factors.levels(self.group[0]))
        return group(self.dim, parts[0])

    def declare(self, data: Columns, codes: np.ndarray) -> list[Any]:
        """An addend of the linear predictor for each column."""
        setup, blocks = self.setup, self.design.blocks
        scales = [setup.param(name, dims) for name, dims in self.scales.items()]
        if self.correlated:
            effects = self._correlated(_side_by_side(scales, blocks))
            by_column = [effects[..., k] for k in range(self.design.width)]
        else:
            by_column = []
            for name, scale, dims, block in zip(
                self.effects, scales, self.scales.values(), blocks, strict=True
            ):
                effects = param(name, d.Normal(0, scale), dims=(self.dim, *dims))
                width = len(block.columns)
                by_column += [effects[..., k] for k in range(width)] if block.labels else [effects]
        matrix = self.design.matrix(data, len(codes))
        weights = matrix.T[..., None] if setup.outputs else matrix.T
        return [
            effect[codes] * weight if k or blocks[0].term else effect[codes]
            for k, (effect, weight) in enumerate(zip(by_column, weights, strict=True))
        ]

    def _correlated(self, scales: Any) -> Any:
        outputs, size = self.setup.outputs, self.design.width
        prior = self.setup.priors.chosen[self.correlation]
        factor = param(self.factor, prior, dims=(*outputs, None, None))
        matrix = factor @ jnp.swapaxes(factor, -1, -2)
        pairs = matrix[(..., *np.triu_indices(size, 1))]
        deterministic(self.correlation, pairs, dims=outputs + self.pairs)
        population = d.MultivariateNormal(np.zeros(size), scale_tril=scales[..., None] * factor)
        return param(self.effects[0], population, dims=(self.dim, *outputs, *self.terms))
