"""Kinds of outcome: how each is read and checked, and where it lies on the scale of a link."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jigo.data import first_fault
from jigo.errors import ModelError
from jigo.formulas.columns import as_value, factorize, from_codes, label, refuse_text
from jigo.formulas.expressions import unwrap_categorical
from jigo.formulas.factors import Columns, Factors
from jigo.formulas.links import IDENTITY, Link
from jigo.formulas.names import quoted_name
from jigo.formulas.parser import ParsedFormula
from jigo.formulas.pilot import BINOMIAL, GLM, NORMAL, POISSON
from jigo.wording import listed

_MOST_LEVELS, _MOST_PILOT_CUTPOINTS = 100, 8


class OutcomeScale(NamedTuple):
    """The outcome's location and scale on the scale of the link, which set the default priors."""

    #: The linear predictor of an average row, or the cutpoints.
    centre: Any
    #: The models that the pilot fits.
    glms: Sequence[GLM]
    #: A large change in the linear predictor.
    unit: float = 1.0
    #: The standard deviation of a continuous outcome.
    sd: float = 1.0
    #: A label for each linear predictor, if a row has several.
    outputs: Sequence[str] | None = None
    #: A label for each cutpoint, if cutpoints take the intercept's place.
    cutpoints: Sequence[str] | None = None


def _is_count(y: np.ndarray) -> np.ndarray:
    return (y >= 0) & (y % 1 == 0)


class Outcome:
    """The left side of a formula, checked against its family.

    Attributes:
        values: NaN where it is missing, and codes from 0 if it has `levels`.
        present: the rows where it is not missing.
    """

    #: The numbers that it may be, in words and as a test, and a way out for others.
    expected, remedy = "a number", "mark it missing"
    is_valid: Any = staticmethod(np.isfinite)
    #: The most levels, if it may be given as labels.
    most_levels = 0
    has_trials = False
    #: Whether the mean has an axis with the probability of each level.
    mean_by_level = False
    #: Names of variables that it adds to the model.
    reserved: Sequence[str] = ()
    levels: list[Any] | None = None

    def __init__(self, formula: ParsedFormula, factors: Factors, family: str) -> None:
        self._formula, self._factors, self._family = formula, factors, family
        self.text = unwrap_categorical(formula.outcome).text
        if (formula.trials is None) == self.has_trials:
            raise ModelError(
                "The binomial family, and no other, needs the number of trials, as in "
                "'successes | trials(n) ~ x'. For one trial in each row, use family='bernoulli'."
            )
        raw = factors.labels(formula.outcome, factors.table.columns)
        is_labels = self.mean_by_level or factors.is_categorical(formula.outcome)
        self.values = self._codes(raw) if is_labels else self._numbers(raw)
        self.present = ~np.isnan(self.values)
        if not self.present.any():
            raise ModelError(f"The outcome {self.text!r:.60} is missing in every row. Fill it in.")

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        """`y` and `offset` have the rows that are `present`."""
        raise NotImplementedError

    def known(self, data: Columns, rows: int) -> dict[str, Any]:
        """Arguments of the likelihood that come from the data."""
        return {}

    def coding(self) -> str:
        """What the codes mean, in words."""
        return ""

    def decode(self, draws: np.ndarray) -> np.ndarray:
        """Draws of the likelihood as they are shown to users."""
        return draws

    def _numbers(self, raw: np.ndarray) -> np.ndarray:
        values = self._factors.numbers(self._formula.outcome, self._factors.table.columns)
        with np.errstate(all="ignore"):
            faulty = ~np.isnan(values) & ~self.is_valid(values)
        if faulty.any():
            (row,), where = first_fault(faulty)
            raise ModelError(
                f"The outcome {self.text!r:.60} is {values[row]:.12g} in {where}, but in the "
                f"{self._family} family it must be {self.expected}. Correct it, "
                f"{self.remedy.format(quoted_name(self.text))}, or change the family."
            )
        return values

    def _codes(self, raw: np.ndarray, keep_unused: bool = False) -> np.ndarray:
        factors, factor, most = self._factors, self._formula.outcome, self.most_levels
        if not most:
            remedy = ", or for labels choose the family 'bernoulli', 'ordinal' or 'categorical'"
            raise refuse_text(from_codes(*factorize(raw)), self.text, remedy)
        factors.require_categories(factor)
        levels = factors.levels(factor, keep_unused)
        if not 2 <= len(levels) <= most:
            needed = "2" if most == 2 else f"from 2 to {most}"
            raise ModelError(
                f"The outcome {self.text!r:.60} has the levels [{listed(levels)}], but the "
                f"{self._family} family needs {needed} of them. Correct it, or change the family."
            )
        codes = factors.codes(factor, factors.table.columns)
        self.levels = list(levels) if raw.dtype == object else [as_value(x) for x in levels]
        return np.where(codes < 0, np.nan, codes)


class Real(Outcome):
    #: The variance as a function of the mean, up to a factor.
    variance: Any = staticmethod(np.ones_like)

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        rest = y - offset if link is IDENTITY else y
        if rest.min() == rest.max():
            raise ModelError(
                f"The outcome {self.text!r:.60} is the same in every row, so its spread cannot be "
                "estimated. Check the column, or add rows."
            )
        sd, typical = rest.std(), link.forward((y if link is IDENTITY else abs(y)).mean())
        unit = 1.0 if link.unitless else sd / abs(link.slope(typical))
        if not all(1e-100 < value < 1e100 for value in (sd, unit)):
            raise ModelError(
                f"The outcome {self.text!r:.60} is too large or too small. Rescale it."
            )
        centre = typical - offset.mean()
        return OutcomeScale(centre, self._least_squares(y, link, centre), unit, sd)

    def _least_squares(self, y: np.ndarray, link: Link, centre: float) -> list[GLM]:
        """The first step of iteratively reweighted least squares, which regresses g(y)."""
        linked = link.forward(y)
        weights = link.slope(linked) ** 2 / self.variance(y)
        rows = np.flatnonzero((weights > 0) & np.isfinite(weights))
        return [GLM(NORMAL, linked[rows], centre, weights[rows], rows)] if len(rows) else []


class Positive(Real):
    expected, is_valid, variance = "above 0", staticmethod(lambda y: y > 0), staticmethod(np.square)


class LogScale(Real):
    """A positive outcome whose logarithm is modelled."""

    expected, is_valid = Positive.expected, staticmethod(Positive.is_valid)

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        return super().outcome_scale(np.log(y), link, offset)


class Proportion(Real):
    expected, is_valid = "above 0 and below 1", staticmethod(lambda y: (y > 0) & (y < 1))
    variance = staticmethod(lambda y: y * (1 - y))

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        centre = link.forward((y.sum() + 0.5) / (len(y) + 1)) - offset.mean()
        return OutcomeScale(centre, self._least_squares(y, link, centre))


class Count(Outcome):
    expected, is_valid = "a whole number from 0", staticmethod(_is_count)

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        centre = np.log(y.sum() + 0.5) - np.logaddexp.reduce(offset)
        return OutcomeScale(centre, [GLM(POISSON, y, centre)])


def _binomial_scale(
    y: np.ndarray, trials: np.ndarray, link: Link, offset: np.ndarray
) -> OutcomeScale:
    centre = link.forward((y.sum() + 0.5) / (trials.sum() + 1)) - offset.mean()
    return OutcomeScale(centre, [GLM(BINOMIAL, y / np.maximum(trials, 1), centre, trials)])


class Successes(Count):
    has_trials = True

    def known(self, data: Columns, rows: int) -> dict[str, Any]:
        assert self._formula.trials is not None
        trials = np.broadcast_to(self._factors.numbers(self._formula.trials, data), rows)
        if not _is_count(trials).all():
            (row,), where = first_fault(~_is_count(trials))
            raise ModelError(
                f"{self._formula.trials.text!r:.60} is {trials[row]:.12g} in {where}, but it must "
                "be a whole number from 0. Correct it."
            )
        return {"trials": trials}

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        trials = self.known(self._factors.table.columns, len(self.values))["trials"]
        if (faulty := self.values > trials).any():
            (row,), where = first_fault(faulty)
            raise ModelError(
                f"The outcome {self.text!r:.60} is {self.values[row]:.0f} in {where}, which has "
                f"only {trials[row]:.0f} trials. Correct one of them."
            )
        return _binomial_scale(y, trials[self.present], link, offset)


class Binary(Outcome):
    expected, remedy, most_levels = "0 or 1, or one of two labels", "write C({})", 2
    is_valid = staticmethod(lambda y: y * y == y)
    levels: list[Any]

    def _numbers(self, raw: np.ndarray) -> np.ndarray:
        self.levels = [False, True] if raw.dtype == bool else [0, 1]
        return super()._numbers(raw)

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        return _binomial_scale(y, np.ones(len(y)), link, offset)

    def coding(self) -> str:
        return f"the event is {self.levels[1]!r:.60}, as against {self.levels[0]!r:.60}"


class Nominal(Outcome):
    most_levels, mean_by_level = _MOST_LEVELS, True
    levels: list[Any]

    def _counts(self, y: np.ndarray) -> np.ndarray:
        return np.bincount(y.astype(int), minlength=len(self.levels)) + 0.5

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        """The pilot fits each level against the reference (Begg and Gray 1984)."""
        counts, glms = self._counts(y), []
        centre = np.log(counts[1:] / counts[0]) - offset.mean()
        for code, logit in enumerate(centre, 1):
            rows = np.flatnonzero((y == 0) | (y == code))
            glms.append(GLM(BINOMIAL, y[rows] / code, logit, rows=rows))
        return OutcomeScale(centre, glms, outputs=[str(level) for level in self.levels[1:]])

    def coding(self) -> str:
        return f"the levels, with the reference first, are {listed(self.levels)}"

    def decode(self, draws: np.ndarray) -> np.ndarray:
        """Levels that are all numbers replace their codes."""
        texts = [label(level) for level in self.levels]
        numbers = [as_value(text) for text in texts]
        if {*map(type, numbers)} <= {int, float} and list(map(label, numbers)) == texts:
            return np.array(numbers)[draws.astype(int)]
        return draws


class Ordinal(Nominal):
    reserved = "cutpoints", "cutpoints_centred"

    def _codes(self, raw: np.ndarray, keep_unused: bool = True) -> np.ndarray:
        codes = super()._codes(raw, keep_unused)
        if not self._factors.is_ranked(self._formula.outcome):
            raise ModelError(
                f"The outcome {self.text!r:.60} is text with no order. List its levels from lowest "
                f"to highest, as in C({quoted_name(self.text)}, levels=[{listed(self.levels)}]) "
                "~ x, or make the column an ordered Categorical."
            )
        return codes

    def outcome_scale(self, y: np.ndarray, link: Link, offset: np.ndarray) -> OutcomeScale:
        """The pilot fits whether y is above each of a few cutpoints, with the same slopes."""
        counts = self._counts(y)
        centre = link.forward(np.cumsum(counts)[:-1] / counts.sum()) + offset.mean()
        cuts = np.linspace(0, len(centre) - 1, min(len(centre), _MOST_PILOT_CUTPOINTS), dtype=int)
        strata, rows = np.indices((len(cuts), len(y))).reshape(2, -1)
        above = (y[rows] > cuts[strata]).astype(float)
        glm = GLM(BINOMIAL, above, -centre[cuts], len(cuts) ** -0.5, rows, strata)
        labels = [f"{low}|{high}" for low, high in itertools.pairwise(self.levels)]
        return OutcomeScale(centre, [glm], cutpoints=labels)

    def coding(self) -> str:
        return f"the levels, from lowest to highest, are {listed(self.levels)}"
