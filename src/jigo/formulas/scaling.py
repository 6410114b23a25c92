"""The spread of each column of a design, which sets the scale of its coefficient's prior."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jigo.errors import ModelError
from jigo.formulas.design import DesignMatrix, TermColumns, is_basis
from jigo.wording import listed

#: A column is collinear if the others leave less than this share of its spread unexplained.
_COLLINEAR = 1e-9
#: A spread is at most this many median absolute deviations, which is 3 sd of a normal sample.
_MOST_DEVIATIONS = 4.5
#: Correlated predictors keep their priors up to this square root of a variance inflation factor.
_MILD_INFLATION = 2


class ColumnScales:
    """A design in the rows that have an outcome, about its means if `centred`.

    Args:
        unitless: whether the linear predictor has no units, as under a log or logit link.

    Attributes:
        matrix: the centred columns.
        spreads: each column's standard deviation, or less where a few far values inflate it.
        skew: where they do, the distance from the median to the mean, in spreads.
    """

    def __init__(
        self, design: DesignMatrix, present: np.ndarray, centred: bool, unitless: bool
    ) -> None:
        table = design.factors.table
        matrix = design.matrix(table.columns, table.rows)[present]
        self._names = [name for block in design.blocks for name in block.columns]
        low, high = matrix.min(0), matrix.max(0)
        if not (usable := np.maximum(abs(low), abs(high)) < 1e100).all():
            raise ModelError(f"{self._names[np.argmin(usable)]!r:.60} is too large. Rescale it.")
        binary = ((matrix == low) | (matrix == high)).all(0) & (low < high)
        self.means = matrix.mean(0) if centred else np.zeros(design.width)
        self.matrix = matrix = np.subtract(matrix, self.means, order="F")
        sd = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))
        self.constant, self._first = sd <= 1e-13 * abs(self.means) + 1e-100, low
        self._sd = sd = np.where(self.constant, 1.0, sd)
        #: R of the QR factorisation of the standardised columns, so R'R is their Gram matrix.
        self._r_factor = np.asarray(np.linalg.qr(matrix / (sd * len(matrix) ** 0.5), mode="r"))
        # A rare level has a tiny spread, but its odds ratio is no larger for that.
        self._indicator = binary & unitless
        self.spreads, self.skew = np.where(self._indicator, high - low, sd), np.zeros(design.width)
        for k in _places([b for b in design.blocks if not any(map(is_basis, b.term))]):
            if not binary[k] and not self.constant[k]:
                median = np.median(matrix[:, k]) if centred else 0.0
                distances = abs(matrix[:, k] - median)
                robust = _MOST_DEVIATIONS * np.median(
                    distances[distances >= 1e-12 * distances.max()]
                )
                if robust < sd[k]:
                    self.spreads[k], self.skew[k] = robust, abs(median) / robust
        for block in design.blocks:
            self._allow_for_shared_columns(block, design.blocks)

    def _allow_for_shared_columns(self, block: TermColumns, blocks: Sequence[TermColumns]) -> None:
        """Keep the spread that is left given the other terms made from the same columns.

        In `year * treated`, the coefficient of `treated` is the effect in the year 0. It has to be
        large to cancel that of `year:treated`, and its prior must let it.
        """
        others = [b for b in blocks if b is not block and b.sources & block.sources]
        if others and len(places := _places([block, *others])) < len(self.matrix) - 1:
            inverse = np.linalg.pinv(self._r_factor[:, places], _COLLINEAR)
            inflation = np.linalg.norm(inverse[: len(block.cells)], axis=1)
            self.spreads[block.span] /= np.maximum(inflation, 1)

    def allow_for_collinearity(self, blocks: Sequence[TermColumns]) -> None:
        """Narrow the spreads of nearly collinear columns, and refuse one that is wholly so."""
        places, rows = _places(blocks), len(self.matrix)
        if not places or len(places) >= rows:
            return
        triangle = np.asarray(np.linalg.qr(self._r_factor[:, places], mode="r"))
        if (dependent := abs(np.diag(triangle)) < _COLLINEAR).any():
            k = int(np.argmax(dependent))
            weights = np.linalg.solve(triangle[:k, :k], triangle[:k, k])
            others = [self._names[places[j]] for j in np.flatnonzero(abs(weights) > 1e-6)]
            raise ModelError(
                f"{self._names[places[k]]!r:.100} is collinear with {listed(others)}: it can be "
                "computed from them, so the data cannot tell their effects apart. Remove one of "
                "these terms, or give it a prior of your own."
            )
        # Independent columns would inflate the variance by rows / (rows - columns) by chance.
        inflation = np.linalg.norm(np.linalg.inv(triangle), axis=1)
        inflation *= np.sqrt(1 - len(places) / rows) / _MILD_INFLATION
        left = np.where(self._indicator[places], np.inf, self._sd[places] / inflation)
        self.spreads[places] = np.minimum(self.spreads[places], left)

    def require_varying(self, blocks: Sequence[TermColumns]) -> None:
        for place in _places(blocks):
            if self.constant[place]:
                raise ModelError(
                    f"{self._names[place]!r:.100} is {self._first[place]:.12g} in every row that "
                    "has an outcome, so its effect cannot be estimated. Remove the term, or give "
                    "it a prior of your own."
                )


def _places(blocks: Sequence[TermColumns]) -> list[int]:
    return [place for block in blocks for place in range(block.span.start, block.span.stop)]
