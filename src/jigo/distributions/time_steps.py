"""The labels of a dimension, such as years or dates, as numbers of time steps."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jigo.data import meaning
from jigo.errors import ModelError

#: A position that is this close to a whole number of steps differs from it only by rounding.
_ROUNDING = 1e-4
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, repr=False)
class TimeSteps:
    """The position of each element of a series, in steps from its start. It is hashable."""

    packed: bytes

    @classmethod
    def of(cls, positions: np.ndarray) -> Self:
        return cls(np.asarray(positions, np.float64).tobytes())

    @property
    def positions(self) -> np.ndarray:
        return np.frombuffer(self.packed)

    def __repr__(self) -> str:
        return f"<{len(self.positions):,} times>"


def count_steps(family: str, labels: Sequence[Any], fitted: int, whole: bool) -> np.ndarray:
    """The steps from the earliest label to each one. The first `fitted` set the start and the unit.

    A step is 1 for numbers, and for dates the longest calendar unit that divides every gap. If
    the family takes only `whole` steps, it is the greatest common divisor of the gaps.
    """
    values = _as_times(family, labels)
    if values.dtype.kind in "Mm":
        values = _in_calendar_units(family, values, fitted)
    positions = (values - values[:fitted].min()).astype(float)
    if not np.isfinite(positions).all() or len(np.unique(positions)) < len(positions):
        raise ModelError(
            f"{family} needs labels that are finite and distinct times, but has "
            f"{list(labels[:6])!r:.200}. Spell each time in one way."
        )
    if not whole:
        return positions
    gaps = np.diff(np.sort(positions[:fitted]))
    if gaps.size and (gaps % 1 == 0).all():
        positions /= np.gcd.reduce(gaps.astype(np.int64))
    elif gaps.size:
        # The whole span gives the step with less rounding than one gap does.
        positions /= gaps.sum() / np.round(gaps / gaps.min()).sum()
    if (between := abs(positions - positions.round()) > _ROUNDING).any():
        raise ModelError(
            f"{family} moves in equal steps, but the label {labels[between.argmax()]} lies between "
            "two. Round the labels to a regular grid, or use a first-order RandomWalk."
        )
    return positions.round()


def _as_times(family: str, labels: Sequence[Any]) -> np.ndarray:
    """An array of numbers, dates or durations."""
    types = set(map(type, labels))
    if not (types <= {int, float} or types in ({np.datetime64}, {np.timedelta64})):
        times = _without_time_zones(list(map(meaning, labels)))
        first = type(times[0])
        allowed = {first} if first in (np.datetime64, np.timedelta64) else {int, float}
        for label, time in zip(labels, times, strict=True):
            if type(time) not in allowed:
                raise ModelError(
                    f"{family} runs along its last axis, whose labels must be all numbers or all "
                    f"dates, but one is {label!r:.60}. Convert the labels, put the dimension of "
                    "time last, or give shape= in place of dims= for evenly spaced steps."
                )
        labels = times
    return np.array(labels)


def _without_time_zones(times: list[Any]) -> list[Any]:
    """Local time if all have one time of day, so that a change of the clocks is no gap, or UTC."""
    if not all(isinstance(time, datetime.datetime | np.datetime64) for time in times):
        return times
    zoned = [time for time in times if isinstance(time, datetime.datetime)]
    local = np.array([x.replace(tzinfo=None) if hasattr(x, "tzinfo") else x for x in times], "M8")
    if not zoned or len(np.unique(local - local.astype("M8[D]"))) == 1:
        return list(local)
    offsets = (x.utcoffset() if hasattr(x, "tzinfo") else 0 for x in times)
    return [time - np.timedelta64(offset) for time, offset in zip(local, offsets, strict=True)]


def _in_calendar_units(family: str, times: np.ndarray, fitted: int) -> np.ndarray:
    """Years, quarters, months, weeks or days, or else the greatest common divisor of the gaps."""
    if times.dtype.kind == "M" and fitted > 1:
        months = times.astype("M8[M]")
        for offsets in (
            times - months.astype("M8[D]"),
            (months + np.timedelta64(1, "M")).astype("M8[D]") - times,
        ):
            if (offsets[:fitted] != offsets[0]).any():
                continue
            if (others := offsets != offsets[0]).any():
                raise ModelError(
                    f"{family} was fitted to whole months, but {times[others][0]} is another day "
                    f"of the month than {times[0]}. Give that day."
                )
            elapsed = (months - months[0]).astype(np.int64)
            return elapsed / next(n for n in (12, 3, 1) if not (elapsed[:fitted] % n).any())
    spans = times - times[0]
    if np.datetime_data(spans.dtype)[0] in ("Y", "M"):
        return spans.astype(np.int64)
    for unit in (7 * _DAY, _DAY) if fitted > 1 else (_DAY,):
        if not (spans[:fitted] % unit).any():
            return spans / unit
    ticks = spans.astype(np.int64)
    return ticks / np.gcd.reduce(ticks[:fitted])
