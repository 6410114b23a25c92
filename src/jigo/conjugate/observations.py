"""Observations as blocks of rows, each checked against its domain when it is summed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jigo.conjugate.statistics import Weights
from jigo.data import Domain, as_numbers, describe_row, first_true, quote, refuse
from jigo.errors import ModelError

# Numbers in a block: few enough that checking and summing read memory once, from cache after that.
_BLOCK = 2**17
# With many arms, merging after every row would cost more than the cache saves.
_FEWEST_ROWS = 16


class Column(NamedTuple):
    """One argument of `update`, with the shape (rows, *arms, *event)."""

    name: str
    values: np.ndarray
    domain: Domain
    event_ndim: int = 0


class Rule(NamedTuple):
    """A condition between the first two columns. `problem` is formatted with their values."""

    broken: Callable[[np.ndarray, np.ndarray], np.ndarray]
    problem: str


@dataclass(frozen=True)
class UncheckedRows:
    """Observations not yet checked: the outcome, then any columns that go with it."""

    columns: tuple[Column, ...]
    rule: Rule | None = None

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @property
    def arms(self) -> tuple[int, ...]:
        outcome = self.columns[0]
        return outcome.values.shape[1 : outcome.values.ndim - outcome.event_ndim]

    def blocks(self, start: int, stop: int) -> Iterator[tuple[dict[str, np.ndarray], Weights]]:
        """The columns by name and the weights, for successive blocks of checked rows."""
        width = max(math.prod(column.values.shape[1:]) for column in self.columns)
        step = max(_BLOCK // max(width, 1), _FEWEST_ROWS)
        for first in range(start, stop, step):
            yield self._block(slice(first, min(first + step, stop)))

    def _block(self, rows: slice) -> tuple[dict[str, np.ndarray], Weights]:
        values: list[Any] = [column.domain.admit(column.values[rows]) for column in self.columns]
        weights = None
        if any(value is None for value in values):
            values, weights = self._without_missing(rows)
        if self.rule and (broken := self.rule.broken(*values[:2])).any():
            at = first_true(broken)
            found = (quote(np.asarray(value)[at]) for value in values)
            place = f"{self.columns[0].name}: {_row_in_all(at, rows)}"
            raise ModelError(f"{place} {self.rule.problem.format(*found)}")
        return {c.name: value for c, value in zip(self.columns, values, strict=True)}, weights

    def _without_missing(self, rows: slice) -> tuple[list[np.ndarray], np.ndarray]:
        """Zero the rows whose outcome is missing, and refuse anything else out of its domain."""
        outcome = self.columns[0]
        event = tuple(range(-outcome.event_ndim, 0))
        present = ~np.isnan(outcome.values[rows]).all(axis=event)
        values = []
        for column in self.columns:
            x = column.values[rows]
            used = present.reshape(present.shape + (1,) * column.event_ndim)
            if (bad := used & ~column.domain.contains(x)).any():
                at = first_true(bad)
                found, domain = np.broadcast_to(x, bad.shape)[at], column.domain
                if np.isnan(found):
                    domain = domain._replace(remedy=_PARTLY_MISSING)
                refuse(column.name, _row_in_all(at, rows), found, domain)
            values.append(np.where(used, x, 0).astype(float, copy=False))
        return values, present.astype(float)

    def along_with(self, name: str, values: Any, domain: Domain, rule: Rule) -> "UncheckedRows":
        """Add a column with one number for each outcome, by NumPy's broadcasting."""
        outcome, array = self.columns[0].values, as_numbers(values, name)
        try:
            array = np.broadcast_to(array, outcome.shape)
        except ValueError:
            raise ModelError(
                f"{name} has the shape {array.shape}, which does not broadcast to the data's "
                f"{outcome.shape}. Give one number, or one for each observation."
            ) from None
        return replace(self, columns=(*self.columns, Column(name, array, domain)), rule=rule)


def _row_in_all(index: tuple[int, ...], block: slice) -> str:
    return describe_row((index[0] + block.start, *index[1:]))


_PARTLY_MISSING = "Only a whole outcome may be missing. Fill it in, or drop the row."


def outcomes(
    data: Any,
    domain: Domain,
    arms: tuple[int, ...],
    event: tuple[int, ...] = (),
    name: str = "data",
) -> UncheckedRows:
    """Read (rows, *arms, *event), or one observation of the shape (*arms, *event)."""
    values = as_numbers(data, name)
    shape = values.shape
    if values.size == 0:
        values = np.empty((0, *arms, *event))
    elif values.ndim == len(arms) + len(event):
        values = values[None]
    given = values.shape[1 : values.ndim - len(event)]
    if (
        values.ndim <= len(arms) + len(event)
        or values.shape[1 + len(given) :] != event
        or any(a != b and 1 not in (a, b) for a, b in zip(given[::-1], arms[::-1], strict=False))
    ):
        expected = ", ".join(map(str, ("rows", *arms, *event)))
        hint = " To give every arm the same rows, pass data[:, None]." if arms else ""
        raise ModelError(
            f"{name} has the shape {shape}; expected ({expected}), with one observation in each "
            f"row.{hint}"
        )
    return UncheckedRows((Column(name, values, domain, len(event)),))
