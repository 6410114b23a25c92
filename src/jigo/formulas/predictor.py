"""A linear predictor: the sum of its terms and offsets."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo.formulas.factors import Columns
from jigo.formulas.links import Link
from jigo.formulas.outcomes import Outcome
from jigo.formulas.parser import ParsedFormula
from jigo.formulas.pilot import widen
from jigo.formulas.scope import FormulaScope
from jigo.formulas.terms import KINDS, TermContext


class LinearPredictor:
    def __init__(
        self,
        formula: ParsedFormula,
        scope: FormulaScope,
        outcome: Outcome,
        link: Link,
        normal_noise: bool,
    ) -> None:
        self._offsets, self._scope, present = formula.offsets, scope, outcome.present
        offset = np.broadcast_to(self._offset(scope.factors.table.columns), present.shape)
        self._training_offset = offset[present]
        with np.errstate(all="ignore"):
            self.outcome_scale = outcome.outcome_scale(
                outcome.values[present], link, self._training_offset
            )
        self._outputs = scope.axis(f"{outcome.text}_logit", self.outcome_scale.outputs)
        context = TermContext(
            scope, link, self.outcome_scale, present, self._outputs, not normal_noise
        )
        self.terms = [term for kind in KINDS for term in kind.find(formula, context)]

    def _offset(self, data: Columns) -> Any:
        return sum(self._scope.factors.numbers(part, data) for part in self._offsets)

    def choose_priors(self, pilot: bool) -> float | None:
        """Choose every term's priors. Returns the pilot's estimate of the dispersion, if any."""
        defaults = [term.coefficients() for term in self.terms]
        glms = self.outcome_scale.glms if pilot else ()
        scales, dispersion = widen(defaults, glms, self._training_offset)
        for term, widened in zip(self.terms, scales, strict=True):
            term.choose_priors(widened)
        return dispersion

    def declare(self, name: str, data: Columns, rows: int) -> dict[str, Any]:
        """Declare the terms' variables. Returns the predictor as `name`, and any cutpoints."""
        contributions = [
            contribution for term in self.terms for contribution in term.declare(data, rows)
        ]
        parts = defaultdict(list)
        for contribution in sorted(contributions, key=lambda contribution: contribution.order):
            parts[contribution.argument or name].append(contribution.value)
        if np.ndim(offset := self._offset(data)):
            parts[name].append(offset[:, None] if self._outputs else offset)
        values = {key: functools.reduce(operator.add, part) for key, part in parts.items()}
        shape = rows, *(len(self._scope.axes[dim]) for dim in self._outputs)
        return values | {name: jnp.broadcast_to(values.get(name, 0.0), shape)}
