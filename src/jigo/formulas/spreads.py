"""How far each column of a design varies, which sets the scale of its coefficient's prior."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jigo.errors import ModelError
from jigo.formulas.design import Block, Design
from jigo.formulas.names import listed

#: A column is collinear if the others leave less than this share of its spread unexplained.
_COLLINEAR = 1e-9


class Spreads:
    """The columns of a design in the rows that have an outcome, about their means if `centred`."""

    def __init__(self, design: Design, matrix: np.ndarray, centred: bool, bounded: bool) -> None:
        self._design, self._rows = design, len(matrix)
        self._names = [name for block in design.blocks for name in block.columns]
        low, high = matrix.min(0), matrix.max(0)
        if not (usable := np.maximum(abs(low), abs(high)) < 1e100).all():
            raise ModelError(f"{self._names[np.argmin(usable)]!r:.60} is too large. Rescale it.")
        self.means = matrix.mean(0) if centred else np.zeros(design.width)
        scaled = np.subtract(matrix, self.means, order="F")
        sizes = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(scaled))
        self.constant = sizes <= 1e-13 * abs(self.means) + 1e-100
        self._first, self._sizes = low, np.where(self.constant, 1.0, sizes)
        scaled /= self._sizes * np.sqrt(len(scaled))
        #: Its columns have the lengths and angles of the standardised ones, in far fewer rows.
        self._triangle = np.asarray(np.linalg.qr(scaled, mode="r"))
        if bounded:
            # A rare level has a tiny spread, but its odds ratio is no larger for that.
            binary = ((matrix == low) | (matrix == high)).all(0) & (low < high)
            self._sizes = np.where(binary, high - low, self._sizes)

    def of(self, block: Block) -> np.ndarray:
        """The spread that is left given the other terms that are made from the same columns.

        In `year * treated`, the coefficient of `treated` is the effect in the year 0. It has to be
        large to cancel that of `year:treated`, and its prior must let it.
        """
        others = [b for b in self._design.blocks if b is not block and b.sources & block.sources]
        columns = self._triangle[:, _places([block, *others])]
        if not others or columns.shape[1] >= self._rows - 1:
            return self._sizes[block.span]
        inflation = np.linalg.norm(np.linalg.pinv(columns, _COLLINEAR), axis=1)
        return self._sizes[block.span] / np.maximum(inflation[: len(block.columns)], 1)

    def require_varying(self, blocks: Sequence[Block]) -> None:
        for place in _places(blocks):
            if self.constant[place]:
                raise ModelError(
                    f"{self._names[place]!r:.100} is {self._first[place]:.12g} in every row that "
                    "has an outcome, so its effect cannot be estimated. Remove the term, or give "
                    "it a prior of your own."
                )

    def require_independent(self, blocks: Sequence[Block]) -> None:
        """Refuse a collinear column, unless there are so few rows that some must be."""
        places = _places(blocks)
        if not places or len(places) >= self._rows:
            return
        triangle = np.asarray(np.linalg.qr(self._triangle[:, places], mode="r"))
        if (dependent := abs(np.diag(triangle)) < _COLLINEAR).any():
            k = int(np.argmax(dependent))
            weights = np.linalg.solve(triangle[:k, :k], triangle[:k, k])
            others = [self._names[places[j]] for j in np.flatnonzero(abs(weights) > 1e-6)]
            raise ModelError(
                f"{self._names[places[k]]!r:.100} is collinear with {listed(others)}: it can be "
                "computed from them, so the data cannot tell their effects apart. Remove one of "
                "these terms, or give it a prior of your own."
            )


def _places(blocks: Sequence[Block]) -> list[int]:
    return [place for block in blocks for place in range(block.span.start, block.span.stop)]
