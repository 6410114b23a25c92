"""The interface of a term."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jigo.formulas.design import TermColumns
from jigo.formulas.factors import Columns
from jigo.formulas.links import Link
from jigo.formulas.outcomes import OutcomeScale
from jigo.formulas.parser import ParsedFormula
from jigo.formulas.pilot import PilotTerm
from jigo.formulas.scope import FormulaScope


class TermContext(NamedTuple):
    """What the terms of one linear predictor share."""

    scope: FormulaScope
    link: Link
    outcome_scale: OutcomeScale
    #: Which training rows have an outcome.
    present: np.ndarray
    #: The dimension of `target.outputs`, if there is one.
    outputs: tuple[str, ...]
    #: Whether an effect for each row could be told from the family's noise.
    row_effects: bool


class Contribution(NamedTuple):
    value: Any
    #: The order of summation. An intercept that is added directly to a group's effects
    #: is recognised as the mean of their population, which helps the sampler.
    order: int = 2
    #: The likelihood's argument that it belongs to, if not the predictor's own.
    argument: str | None = None


class PredictorTerm(abc.ABC):
    #: Its variables that people read first, and those with a value for each group.
    estimates: Sequence[str] = ()
    effects: Sequence[str] = ()
    #: Its priors that are about a row with every predictor at its mean.
    centred: Sequence[str] = ()

    @classmethod
    @abc.abstractmethod
    def find(cls, formula: ParsedFormula, context: TermContext) -> Sequence[PredictorTerm]:
        """The formula's terms of this kind, checked against the data."""

    @abc.abstractmethod
    def coefficients(self) -> PilotTerm:
        """Its columns and default scales, for the pilot. It is called once."""

    @abc.abstractmethod
    def choose_priors(self, scales: np.ndarray) -> None:
        """Choose its priors, given the scales as the pilot has widened them."""

    @abc.abstractmethod
    def declare(self, data: Columns, rows: int) -> list[Contribution]:
        """Declare its variables in the running model, and give its part of the predictor."""


def concatenate(values: Sequence[Any], blocks: Sequence[TermColumns]) -> Any:
    """A value for each block as one array, with the design's columns along the last axis."""
    pairs = zip(values, blocks, strict=True)
    return jnp.concatenate([x if block.labels else x[..., None] for x, block in pairs], -1)
