"""The outcome as numbers, and its size on the scale of the linear predictor."""

from __future__ import annotations

from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.formulas.columns import as_value, distinct, first_row, labelled, refuse_text
from jigo.formulas.expressions import without_c
from jigo.formulas.factors import Columns, Factors
from jigo.formulas.families import FAMILIES, LINKS, is_count
from jigo.formulas.names import listed, written
from jigo.formulas.syntax import Formula

_MOST_LEVELS = 100


class Outcome:
    """The left side of a formula, checked against its family.

    Attributes:
        values: NaN where it is missing, and codes from 0 if it has `levels`.
        centre: the linear predictor of an average row. For an ordinal outcome, the cutpoints.
        unit: a large change in the linear predictor.
        spread: the standard deviation of the outcome, or of its logarithm if it is lognormal.
    """

    def __init__(self, formula: Formula, factors: Factors, family: str, link: str) -> None:
        self._formula, self._factors, self.family, self.link = formula, factors, family, link
        factor, data = formula.outcome, factors.table.columns
        self.text = without_c(factor).text
        if (formula.trials is None) == (family == "binomial"):
            raise ModelError(
                "The binomial family, and no other, needs the number of trials, as in "
                "'successes | trials(n) ~ x'. For one trial in each row, use family='bernoulli'."
            )
        self.levels: list[Any] | None = None
        if family in ("ordinal", "categorical") or factors.is_categorical(factor):
            self.values = self._codes()
        else:
            self.values = self._numbers(factors.labels(factor, data))
        self.present = ~np.isnan(self.values)
        if not self.present.any():
            raise ModelError(f"The outcome {self.text!r:.60} is missing in every row. Fill it in.")
        with np.errstate(all="ignore"):
            self.centre, self.unit, self.spread = self._scales(data)

    def _numbers(self, raw: np.ndarray) -> np.ndarray:
        values = self._factors.numbers(self._formula.outcome, self._factors.table.columns)
        family = FAMILIES[self.family]
        with np.errstate(all="ignore"):
            faulty = ~np.isnan(values) & ~family.admits(values)
        if faulty.any():
            row, where = first_row(faulty)
            other = (
                f"write C({written(self.text)})"
                if self.family == "bernoulli"
                else "mark it missing"
            )
            raise ModelError(
                f"The outcome {self.text!r:.60} is {values[row]:.12g} in {where}, but in the "
                f"{self.family} family it must be {family.expected}. Correct it, {other}, or "
                "change the family."
            )
        if self.family == "bernoulli":
            self.levels = [False, True] if raw.dtype == bool else [0, 1]
        return values

    def _codes(self) -> np.ndarray:
        factors, factor, family = self._factors, self._formula.outcome, self.family
        raw = factors.labels(factor, factors.table.columns)
        if family not in ("bernoulli", "ordinal", "categorical"):
            remedy = ", or for labels choose the family 'bernoulli', 'ordinal' or 'categorical'"
            raise refuse_text(labelled(*distinct(raw)), self.text, remedy)
        factors.require_categories(factor)
        levels = factors.levels(factor, keep_unused=family == "ordinal")
        most = 2 if family == "bernoulli" else _MOST_LEVELS
        if not 2 <= len(levels) <= most:
            needed = "2" if most == 2 else f"from 2 to {most}"
            raise ModelError(
                f"The outcome {self.text!r:.60} has the levels [{listed(levels)}], but the "
                f"{family} family needs {needed} of them. Correct it, or change the family."
            )
        if family == "ordinal" and not factors.is_ranked(factor):
            raise ModelError(
                f"The outcome {self.text!r:.60} is text with no order. List its levels from lowest "
                f"to highest, as in C({written(self.text)}, levels=[{listed(levels)}]) ~ x, "
                "or make the column an ordered Categorical."
            )
        codes = factors.codes(factor, factors.table.columns)
        self.levels = list(levels) if raw.dtype == object else [as_value(x) for x in levels]
        return np.where(codes < 0, np.nan, codes)

    def offset(self, data: Columns) -> Any:
        return sum(self._factors.numbers(part, data) for part in self._formula.offsets)

    def trials(self, data: Columns, rows: int) -> np.ndarray:
        assert self._formula.trials is not None
        trials = np.broadcast_to(self._factors.numbers(self._formula.trials, data), rows)
        if not is_count(trials).all():
            row, where = first_row(~is_count(trials))
            raise ModelError(
                f"{self._formula.trials.text!r:.60} is {trials[row]:.12g} in {where}, but it must "
                "be a whole number from 0. Correct it."
            )
        return trials

    def _scales(self, data: Columns) -> tuple[Any, float, float]:
        y, link = self.values[self.present], LINKS[self.link].forward
        offset = np.broadcast_to(self.offset(data), self.values.shape)[self.present]
        if self.family in ("ordinal", "categorical"):
            assert self.levels is not None
            counts = np.bincount(y.astype(int), minlength=len(self.levels)) + 0.5
            if self.family == "categorical":
                return np.log(counts[1:] / counts[0]) - offset.mean(), 1.0, 1.0
            shares = np.cumsum(counts)[:-1] / counts.sum()
            return np.array([link(share) for share in shares]) + offset.mean(), 1.0, 1.0
        if self.family in ("bernoulli", "binomial", "beta"):
            total = self._total_trials(data) if self._formula.trials else len(y)
            return link((y.sum() + 0.5) / (total + 1)) - offset.mean(), 1.0, 1.0
        if self.family in ("poisson", "negative_binomial"):
            return np.log(y.sum() + 0.5) - np.logaddexp.reduce(offset), 1.0, 1.0
        y = np.log(y) if self.family == "lognormal" else y
        y, offset = (y - offset, 0 * offset) if self.link == "identity" else (y, offset)
        if y.min() == y.max():
            raise ModelError(
                f"The outcome {self.text!r:.60} is the same in every row, so its spread cannot be "
                "estimated. Check the column, or add rows."
            )
        spread, size = y.std(), y.mean() if self.link == "identity" else abs(y).mean()
        unit = {"identity": spread, "log": 1.0, "inverse": spread / size**2}[self.link]
        if not all(1e-100 < value < 1e100 for value in (spread, unit)):
            raise ModelError(
                f"The outcome {self.text!r:.60} is too large or too small. Rescale it."
            )
        return link(size) - offset.mean(), unit, spread

    def _total_trials(self, data: Columns) -> float:
        trials = self.trials(data, len(self.values))
        if (faulty := self.values > trials).any():
            row, where = first_row(faulty)
            raise ModelError(
                f"The outcome {self.text!r:.60} is {self.values[row]:.0f} in {where}, which has "
                f"only {trials[row]:.0f} trials. Correct one of them."
            )
        return trials[self.present].sum()

    def coding(self) -> str:
        """Which level is the event or the reference, in words."""
        if self.levels is None:
            return ""
        if self.family == "bernoulli":
            return f"the event is {self.levels[1]!r:.60}, as against {self.levels[0]!r:.60}"
        order = "from lowest to highest" if self.family == "ordinal" else "with the reference first"
        return f"the levels, {order}, are {listed(self.levels)}"
