"""The estimates: a row for each number while they are few, and an overview when they are many."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from jigo.plots.elements import is_discrete
from jigo.plots.smoothing import Span, bar_edges, is_point, masses, padded, smooth, span
from jigo.posterior import Posterior
from jigo.posterior.convergence import APPROXIMATE, limits
from jigo.posterior.summary import LARGEST_DERIVED
from jigo.reporting.charts import Chart
from jigo.reporting.wording import counted, number, shortened

#: A variable with more elements shows so many at each extreme, and so many that mixed badly.
_FEW, _EXTREMES = 30, 4
#: Limits on the whole page: tables, rows in the folded lists, and intervals in an overview.
_MOST_TABLES, _MOST_FOLDED, _MOST_INTERVALS = 24, 1200, 200
_BLOCK = 256


class Row(NamedTuple):
    label: str
    mean: str
    sd: str
    low: str
    high: str
    ess: str
    r_hat: str
    doubtful: bool
    chart: Chart | None


class Table(NamedTuple):
    title: str
    note: str
    #: None stands for rows that are left out.
    rows: list[Row | None]
    axis: Chart | None = None
    overview: Chart | None = None
    folded: tuple[Row, ...] = ()


class Estimates(NamedTuple):
    tables: list[Table]
    note: str
    #: Whether ESS and R-hat mean anything.
    diagnosed: bool


class _Variable:
    """The summary of each element of a variable."""

    def __init__(self, post: Posterior, name: str, passing: tuple[float, int]) -> None:
        self.labels, flat = post.labels(name), post.flat(name)
        self.draws = flat.reshape(post.chains * post.draws, -1)
        starts = range(0, len(self.labels), _BLOCK)
        found = np.hstack([_summary(self.draws[:, k : k + _BLOCK]) for k in starts])
        self.mean, self.sd, self.low, self.lower, self.median, self.upper, self.high = found
        self.r_hat = self.ess = np.full(len(self.labels), np.nan)
        if post.method not in APPROXIMATE:
            self.r_hat, *sizes = post.diagnostics(name)
            self.ess = np.minimum(*sizes)
        self.doubtful = (self.r_hat > passing[0]) | (self.ess < passing[1])

    def row(self, k: int, chart: Chart | None = None) -> Row:
        numbers = (number(x[k], self.sd[k]) for x in (self.mean, self.sd, self.low, self.high))
        mixing = number(self.ess[k], 1, 1), number(self.r_hat[k], 0.01, 2)
        return Row(shortened(self.labels[k]), *numbers, *mixing, self.doubtful[k], chart)  # type: ignore[call-arg, arg-type]

    def view(self) -> Span:
        ends = np.r_[self.low, self.high]
        ends = ends[np.isfinite(ends)]
        return padded((ends.min(), ends.max()) if ends.size else (0.0, 0.0))

    def interval(self, k: int, view: Span) -> Chart:
        chart = _with_zero(Chart(view))
        chart.line("thin", [self.low[k], self.high[k]], 0.5)
        chart.line("thick", [self.lower[k], self.upper[k]], 0.5)
        return chart.dots("dot", self.median[k], 0.5)

    def density(self) -> Chart:
        """Of the first element, darker within its interval."""
        values = self.draws[:, 0].astype(float)
        view = span(values)
        if is_point(view):
            return Chart(padded(view)).dots("dot", view[0], 0.5)
        if is_discrete(values):
            edges = bar_edges(view)
            x, y = np.repeat(edges, 2)[1:-1], np.repeat(masses(values, edges), 2)
        else:
            x, y = (each[::6] for each in smooth(values[np.isfinite(values)], view)[:2])
        chart, half = Chart((x[0], x[-1]), (0, y.max())), 0.5 * is_discrete(values)
        inside = (x >= self.low[0] - half) & (x <= self.high[0] + half)
        chart.band("pale", x, 0, y)
        if inside.any():
            chart.band("solid", x[inside], 0, y[inside])
        return _with_zero(chart)

    def overview(self, order: np.ndarray) -> Chart:
        places = np.unique(np.linspace(0, len(order) - 1, _MOST_INTERVALS).round().astype(int))
        at = order[places]
        chart = Chart(padded((0, len(order) - 1), 0.01), self.view(), "Intervals in order of mean")
        chart.segments("hair", places, self.low[at], places, self.high[at])
        if chart.y[0] < 0 < chart.y[1]:
            chart.line("reference", chart.x, 0)
        return chart.dots("speck ink", places, self.mean[at]).axes(y=5)


def _summary(draws: np.ndarray) -> np.ndarray:
    block = draws.T.astype(float, order="C")
    block.sort()
    below, share = np.divmod(np.array([0.025, 0.25, 0.5, 0.75, 0.975]) * (len(draws) - 1), 1)
    low, high = (block[:, np.minimum(below.astype(int) + k, len(draws) - 1)] for k in (0, 1))
    quantiles = np.where(low == high, low, low + share * (high - low))
    sd = block.std(1, ddof=int(len(draws) > 1))
    return np.vstack([block.mean(1), sd, quantiles.T])


def _with_zero(chart: Chart) -> Chart:
    return chart.line("reference", 0, chart.y) if chart.x[0] < 0 < chart.x[1] else chart


def estimates(post: Posterior) -> Estimates:
    sizes = {name: math.prod(post.model.program.sites[name].shape) for name in post}
    passing = limits(post, max(sum(sizes[name] for name in post.parameters), 1))
    names = [name for name in post.select() if sizes[name]]
    scalars = [name for name in names if sizes[name] == 1]
    arrays = [name for name in names if sizes[name] > 1]
    tables, room = [], _MOST_FOLDED
    if scalars:
        variables = [_Variable(post, name, passing) for name in scalars[:room]]
        rows: list[Any] = [each.row(0, each.density()) for each in variables[:_FEW]]
        tables.append(Table("", "", rows, folded=tuple(each.row(0) for each in variables[_FEW:])))
    for name in arrays[:_MOST_TABLES]:
        tables.append(_table(name, _Variable(post, name, passing), room))
        room -= len(tables[-1].folded)
    notes = []
    if hidden := len(arrays[_MOST_TABLES:]) + len(scalars[_MOST_FOLDED:]):
        notes.append(f"There is no room for {counted(hidden, 'more variable')}.")
    if any(size > LARGEST_DERIVED for name, size in sizes.items() if name not in post.parameters):
        notes.append(f"Derived quantities of more than {LARGEST_DERIVED} numbers are left out.")
    return Estimates(tables, " ".join(notes), post.method not in APPROXIMATE)


def _table(name: str, variable: _Variable, room: int) -> Table:
    count, view = len(variable.labels), variable.view()
    axis, title = Chart(view).axes(x=4), shortened(name)

    def row(k: int) -> Row:
        return variable.row(k, variable.interval(k, view))

    if count <= _FEW:
        return Table(title, counted(count, "value"), list(map(row, range(count))), axis)
    order = np.argsort(variable.mean, kind="stable")
    worst = np.argsort(np.where(variable.doubtful, variable.ess, np.inf))[:_EXTREMES]
    shown = np.isin(order, worst[variable.doubtful[worst]])
    shown[:_EXTREMES] = shown[-_EXTREMES:] = True
    rows: list[Row | None] = []
    for place in np.flatnonzero(shown):
        rows += [row(order[place])] if shown[max(place - 1, 0)] else [None, row(order[place])]
    note = f"{count:,} values, from the lowest to the highest"
    if count > _MOST_INTERVALS:
        note += f"; the chart shows {_MOST_INTERVALS} evenly spaced ones"
    if doubtful := variable.doubtful.sum():
        note += f"; {doubtful:,} mixed badly"
    folded = tuple(map(variable.row, range(count))) if count <= room else ()
    return Table(title, note, rows, axis, variable.overview(order), folded)
