"""What all linear Gaussian time series share: labels as times, simulation, gaps and forecasts."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution, Distribution
from jigo.distributions.conditioning import Labelled
from jigo.distributions.ops import Shape
from jigo.distributions.parameters import nested, parameter, setting
from jigo.distributions.recursion import Recursion, draw_bridges, draw_tail, kalman_terms
from jigo.distributions.structured import StructuredPrior
from jigo.distributions.time_steps import TimeSteps, count_steps
from jigo.errors import ModelError
from jigo.runtime import require_memory


class TimeSeries(Labelled, StructuredPrior):
    """A series in which each element is normal, with a mean that is linear in the last few."""

    #: The time of each element, if the labels of a dimension give it.
    steps = setting(default=None, kw_only=True)
    support = supports.real_vector

    # What a family defines, besides `log_density` and `moments`.

    @property
    def lags(self) -> int:
        """How many earlier elements each one depends on."""
        raise NotImplementedError

    @property
    def skips_steps(self) -> bool:
        """Whether `recursion` and `log_density` allow several steps between two elements."""
        return False

    @property
    def is_continuous(self) -> bool:
        """Whether there may be a fraction of a step between two elements."""
        return False

    def recursion(self, indices: np.ndarray, gaps: np.ndarray) -> Recursion:
        """That of the elements at these indices, each so many steps after the one before it."""
        raise NotImplementedError

    def draw_start(self, rng: np.random.Generator, x: np.ndarray) -> None:
        """Fill in any first elements of x, of shape (series, n), that the recursion cannot."""

    # Times.

    def labelled(self, labels: Sequence[Any], fitted: int | None) -> Self:
        family, count = type(self).__name__, len(labels) if fitted is None else fitted
        if not count or self.size not in (None, len(labels)):
            # `sized` and the check of shapes have the words for this.
            return self
        positions = count_steps(family, labels, count, whole=not self.is_continuous)
        if positions.min() < 0:
            raise ModelError(
                f"{family} starts at {labels[int(abs(positions).argmin())]}, but the new label "
                f"{labels[int(positions.argmin())]} is earlier. Fit the model again with a row for "
                "it, and its outcome missing."
            )
        order = np.argsort(positions)
        skips = np.diff(positions[order]) > 1
        if fitted is None and skips.any() and not self.skips_steps:
            before, after = (labels[k] for k in order[skips.argmax() :][:2])
            raise ModelError(
                f"This {family} needs a level for every step, but the labels skip from {before} "
                f"to {after}. Call jg.group with the full range of times before grouping the rows, "
                "or add rows whose outcomes are missing."
            )
        return self.replace(size=len(labels), steps=TimeSteps.of(positions))

    def restricted(self, codes: np.ndarray) -> Self:
        if self.steps is None:
            return self
        return self.replace(size=len(codes), steps=TimeSteps.of(self.positions[codes]))

    @property
    def is_later(self) -> bool:
        return self.steps is not None and self.positions.min() > 0

    @property
    def positions(self) -> np.ndarray:
        return np.arange(float(self.length)) if self.steps is None else self.steps.positions

    def gaps(self) -> np.ndarray:
        """The steps between consecutive times, for a density."""
        gaps = np.diff(np.sort(self.positions))
        if self.is_later or (gaps == 0).any() or (not self.skips_steps and (gaps != 1).any()):
            raise ModelError(
                f"This {type(self).__name__} has a density only at every step from its start. Give "
                "the fitted rows followed by the new ones, with NaN for the outcomes in between."
            )
        return gaps

    def in_time_order(self, x: Any) -> Any:
        positions = self.positions
        return x if (np.diff(positions) > 0).all() else x[..., np.argsort(positions)]

    # Gaps, draws and forecasts.

    def log_density_with_gaps(self, x: Any, present: Any) -> Any:
        """The log density of the elements of x where `present` is true."""
        x, present = self.in_time_order(x), self.in_time_order(present)
        recursion = self.recursion(np.arange(self.length), np.r_[1.0, self.gaps()])
        return ops.sum(kalman_terms(recursion, x, present), axis=-1)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.draw_given(rng, shape, np.empty(0), np.empty(0))

    def draw_gaps(self, rng: np.random.Generator, shape: Shape, value: np.ndarray) -> np.ndarray:
        return self.draw_given(rng, shape, self.positions, value)

    def given(self, fitted: Self, value: Any) -> Distribution:
        """The series at these times, given that it took `value` at those of `fitted`."""
        return Forecast.unchecked(self, value, TimeSteps.of(fitted.positions))

    def draw_given(
        self, rng: np.random.Generator, shape: Shape, positions: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Draws that agree with `values` at `positions`, wherever those are not NaN."""
        count, wanted = int(np.prod(shape)), self.positions
        times = np.unique(np.r_[0.0, wanted, positions])
        if not self.skips_steps:
            what = f"A {type(self).__name__} of {times[-1]:,.0f} steps"
            require_memory(
                4 * (count + self.lags) * int(times[-1]), what, "Predict less far ahead."
            )
            times = np.arange(times[-1] + 1)
        x = np.full((*shape, len(times)), np.nan)
        x[..., np.searchsorted(times, positions)] = values
        x, gaps = x.reshape(count, len(times)), np.diff(times, prepend=-1.0)
        patterns = defaultdict(list)
        for row, pattern in enumerate(np.isnan(x)):
            patterns[pattern.tobytes()].append(row)
        for rows in patterns.values():
            x[rows] = self.map_batch(functools.partial(_take, shape, rows))._fill(
                rng, x[rows], gaps
            )
        return x[:, np.searchsorted(times, wanted)].reshape(*shape, len(wanted))

    def _fill(self, rng: np.random.Generator, x: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Draw the NaNs of x, which are at the same places in each of its rows."""

        def at(indices: np.ndarray) -> Recursion:
            return self.recursion(indices, gaps[indices])

        self.draw_start(rng, x)
        missing = np.isnan(x[0])
        end = np.flatnonzero(~missing).max(initial=-1) + 1
        if missing[:end].any():
            draw_bridges(at, self.lags, x[:, :end], np.flatnonzero(missing[:end]), rng)
        if end < len(missing):
            draw_tail(at, self.lags, x, end, rng)
        return x


def _take(shape: Shape, rows: list[int], leaf: np.ndarray, trailing: int) -> np.ndarray:
    """A parameter at these rows of the flattened batch, or with no batch axes if all share it."""
    event = np.shape(leaf)[np.ndim(leaf) - trailing :]
    if np.size(leaf) == np.prod(event):
        return np.reshape(leaf, event)
    return np.broadcast_to(leaf, shape + event)[np.unravel_index(rows, shape)]


class Forecast(BuiltinDistribution):
    """A time series given its values at some times. Series beyond those of `values` are new."""

    series = nested()
    values = parameter(supports.real_vector)
    known = setting()
    support = supports.real_vector

    @classmethod
    def unchecked(cls, series: TimeSeries, values: Any, known: TimeSteps) -> Self:
        return object.__new__(cls).replace(series=series, values=values, known=known)

    @property
    def event_shape(self) -> Shape:
        return self.series.event_shape

    @property
    def batch_shape(self) -> Shape:
        return self.series.batch_shape

    def given(self, fitted: Self, value: Any) -> Distribution:
        return self.series.given(fitted.series, value)

    def check_known(self) -> None:
        self.series.check_known()

    def log_density(self, x: Any) -> Any:
        raise ModelError(
            f"A continued {type(self.series).__name__} can only be drawn from. To score new "
            "values, give the fitted rows followed by the new ones."
        )

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        # The first axis runs over posterior draws, which data do not have.
        values = np.full((*shape, self.values.shape[-1]), np.nan)
        common = tuple(map(slice, map(min, shape[1:], self.values.shape[1:-1])))
        values[:, *common] = self.values[:, *common]
        return self.series.draw_given(rng, shape, self.known.positions, values)
