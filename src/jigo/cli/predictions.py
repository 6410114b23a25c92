"""The table that `jigo predict` prints: means and intervals, computed in batches of rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np

from jigo.cli.options import Dialect
from jigo.cli.output.console import tell
from jigo.cli.tables.columns import predictor_roles, read_columns
from jigo.cli.tables.delimited import TEXT
from jigo.cli.tables.reader import read_table
from jigo.formulas import FAMILIES, FormulaModel
from jigo.ir import Program, ancestral_sample
from jigo.posterior import Posterior, format_level
from jigo.prediction import new_levels
from jigo.runtime import progress_bar
from jigo.wording import listed, row_names

#: The most draws of all rows that are held at once, and the most rows that are held as objects.
_MOST_VALUES, _BATCH = 12_000_000, 20_000


class PredictionTable:
    """Reads and checks every row first, so that a fault leaves no partial output."""

    def __init__(self, post: Posterior, path: Path, dialect: Dialect) -> None:
        self._post, self._model = post, cast(FormulaModel, post.model)
        roles = predictor_roles(self._model)
        self.table = read_table(path, list(roles), dialect, whole=True)
        self._columns = read_columns(self.table, roles, is_new=True)
        with row_names(self.table.place):
            program = self._program(slice(None))
        for dim, levels in new_levels(self._model.program, program).items():
            new = listed([format_level(level) for level in levels])
            tell(f"New levels of {dim!r} are predicted from the population: {new}")
        self.header = _distinct([*self.table.header, *self._names()])

    def _program(self, rows: Any) -> Program:
        return self._model.for_prediction(self._model.arguments_from(self._columns.iloc[rows]))

    def _names(self) -> list[str]:
        y, levels = self._model.outcome, self._model.levels
        if levels is None:
            return [f"{y}_{end}" for end in ("mean", "mean_low", "mean_high", "low", "high")]
        if not FAMILIES[self._model.family].outcome.mean_by_level:
            return [f"P({y}={levels[1]}){end}" for end in ("", "_low", "_high")]
        return [f"P({y}={level})" for level in levels]

    def rows(self, prob: float, seed: int) -> Iterator[list[Any]]:
        """The cells of each row as they were read, and then its predictions."""
        # Rows with the same predictors are predicted once.
        kinds = np.zeros(len(self._columns), int)
        if names := list(self._columns):
            kinds = self._columns.groupby(names, sort=False, observed=True).ngroup().to_numpy()
        numbers = self._predictions(np.unique(kinds, return_index=True)[1], prob, seed)
        parts = (slice(first, first + _BATCH) for first in range(0, len(kinds), _BATCH))
        return itertools.chain.from_iterable(self._joined(x, numbers[kinds[x]]) for x in parts)

    def _joined(self, rows: slice, numbers: np.ndarray) -> Iterator[list[Any]]:
        cells = self.table.cells.iloc[rows].astype(TEXT).fillna("").to_numpy(object)
        return map(list.__add__, cells.tolist(), numbers.tolist())

    def _predictions(self, rows: np.ndarray, prob: float, seed: int) -> np.ndarray:
        post, model, rng = self._post, self._model, np.random.default_rng(seed)
        count = post.chains * post.draws
        known = {x: post[x].reshape(count, *post[x].shape[2:]) for x in post.parameters}
        size = max(1, _MOST_VALUES // (count * len(model.levels or [0])))
        result, first = np.empty((len(rows), len(self._names()))), 0
        with progress_bar(lambda: first, len(rows), None, "Predicting") as tick:
            for first in range(0, len(rows), size):
                tick()
                program = self._program(rows[first : first + size])
                if model.levels is not None:
                    sites = {k: x for k, x in program.sites.items() if k != model.outcome}
                    program = Program(sites, program.levels)
                result[first : first + size] = self._reduced(
                    ancestral_sample(program, known, count, rng), prob
                )
        return result

    def _reduced(self, draws: dict[str, np.ndarray], prob: float) -> np.ndarray:
        mean = draws["mean"]
        if mean.ndim == 3:
            return mean.mean(0)
        bounded = [draws[name] for name in ("mean", self._model.outcome) if name in draws]
        return np.column_stack([mean.mean(0), *(_interval(x, prob) for x in bounded)])


def _interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """The central interval of each column. Its ends are draws, so those of a count are whole."""
    outside = int(round((1 - prob) / 2 * len(draws), 6))
    ends = []
    # Sorting a few columns at a time keeps them in the cache, and is faster than np.quantile.
    for first in range(0, draws.shape[1], 64):
        block = draws[:, first : first + 64].T.astype(float, order="C")
        block.sort()
        ends.append(block[:, [outside, -1 - outside]])
    return np.concatenate(ends)


def _distinct(names: list[str]) -> list[str]:
    """The names, with underscores after any that an earlier column has."""
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return list(found)
