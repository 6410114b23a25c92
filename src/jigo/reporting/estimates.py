"""The estimates: a row for each number while they are few, and an overview when they are many."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jigo.diagnostics import (
    Limits,
    bin_masses,
    finite_range,
    integer_bins,
    is_discrete,
    is_point,
    kde,
    padded,
    plot_range,
)
from jigo.posterior import LARGEST_DERIVED, Posterior, format_level, limits
from jigo.reporting.components import Chart, number
from jigo.wording import counted, shortened

#: A variable with more elements shows so many at each extreme, and so many that mixed badly.
_FEW, _EXTREMES = 30, 4
#: A long matrix with at most this many named columns gets a table for each.
_MOST_COLUMNS = 4
#: Limits on the whole page: variables, rows in the folded lists, and intervals in an overview.
_MOST_ARRAYS, _MOST_FOLDED, _MOST_INTERVALS = 24, 1200, 200


class EstimateRow(NamedTuple):
    label: str
    mean: str
    sd: str
    low: str
    high: str
    ess: str
    r_hat: str
    doubtful: bool
    chart: Chart | None


class EstimateTable(NamedTuple):
    title: str
    note: str
    #: None stands for rows that are left out.
    rows: list[EstimateRow | None]
    axis: Chart | None = None
    overview: Chart | None = None
    folded: tuple[EstimateRow, ...] = ()


class Estimates(NamedTuple):
    tables: list[EstimateTable]
    note: str
    #: Whether ESS and R-hat mean anything.
    diagnosed: bool
    #: The probability in each interval, as a percentage.
    share: str


class _SummaryRows:
    """Rows of `Posterior.summary`. `passing` is the largest R-hat and smallest ESS that pass."""

    def __init__(self, summary: Any, passing: tuple[float, float]) -> None:
        self.labels = list(summary.index)
        columns = ["mean", "sd", *summary.columns[2:4], "r_hat"]
        self.mean, self.sd, self.low, self.high, self.r_hat = summary[columns].to_numpy().T
        self.ess = summary[["ess_bulk", "ess_tail"]].to_numpy().min(1)
        self.doubtful = (self.r_hat > passing[0]) | (self.ess < passing[1])

    def row(self, k: int, chart: Chart | None = None) -> EstimateRow:
        label, scale = shortened(self.labels[k]), self.sd[k]
        mean, sd, low, high = (
            number(x[k], scale) for x in (self.mean, self.sd, self.low, self.high)
        )
        ess, r_hat = number(self.ess[k], 10), number(self.r_hat[k], 0.01)
        return EstimateRow(label, mean, sd, low, high, ess, r_hat, self.doubtful[k], chart)

    def view(self) -> Limits:
        return padded(finite_range(np.r_[self.low, self.high]))

    def interval(self, k: int, view: Limits) -> Chart:
        chart = _with_zero(Chart(view)).line("interval", [self.low[k], self.high[k]], 0.5)
        return chart.dots("dot ink", self.mean[k], 0.5)

    def density(self, k: int, draws: np.ndarray) -> Chart:
        """The marginal density of element k, darker within its interval."""
        values = draws[np.isfinite(draws)].astype(float)
        view, discrete = plot_range(values), is_discrete(values)
        if is_point(view):
            return Chart(padded(view)).dots("dot ink", values[:1], 0.5)
        if discrete:
            edges = integer_bins(view)
            x, y = np.repeat(edges, 2)[1:-1], np.repeat(bin_masses(values, edges), 2)
        else:
            x, y = (each[::6] for each in kde(values, view)[:2])
        chart = Chart((x[0], x[-1]), (0, y.max())).band("pale", x, 0, y)
        inside = (x >= self.low[k] - discrete / 2) & (x <= self.high[k] + discrete / 2)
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
        return chart.dots("speck ink", places, self.mean[at]).axes(y=6)


def _with_zero(chart: Chart) -> Chart:
    return chart.line("reference", 0, chart.y) if chart.x[0] < 0 < chart.x[1] else chart


def estimates(post: Posterior, doubted: bool, prob: float) -> Estimates:
    """With `doubted`, the elements that mixed badly are marked."""
    sizes = {name: math.prod(post.model.program.sites[name].shape) for name in post}
    diagnosed, passing = not post.approximate, (math.inf, 0)
    if doubted and diagnosed:
        passing = limits(post, sum(sizes[name] for name in post.parameters))
    # A formula says which of its variables people read.
    wanted = getattr(post.model, "estimates", None)
    names = post.select(wanted)
    scalars = [name for name in names if sizes[name] == 1]
    arrays = [name for name in names if sizes[name] > 1]
    tables = []
    if shown := scalars[:_MOST_FOLDED]:
        found = _SummaryRows(post.summary(shown, prob=prob), passing)
        charts = [found.density(k, post[name]) for k, name in enumerate(shown[:_FEW])]
        folded = tuple(map(found.row, range(_FEW, len(shown))))
        tables.append(
            EstimateTable("", "", [found.row(*x) for x in enumerate(charts)], folded=folded)
        )
    for name in arrays[:_MOST_ARRAYS]:
        for title, summary in _parts(post, name, prob):
            room = _MOST_FOLDED - sum(len(table.folded) for table in tables)
            tables.append(_table(shortened(title), _SummaryRows(summary, passing), room))
    notes = []
    if hidden := len(arrays[_MOST_ARRAYS:]) + len(scalars[_MOST_FOLDED:]):
        notes.append(f"There is no room for {counted(hidden, 'more variable')}.")
    if wanted is None and len(names) < len(sizes):
        notes.append(f"Derived quantities of more than {LARGEST_DERIVED} numbers are left out.")
    return Estimates(tables, " ".join(notes), diagnosed, f"{100 * prob:.6g}%")


def _parts(post: Posterior, name: str, prob: float) -> Iterator[tuple[str, Any]]:
    """A title and a summary for the variable, or for each column: slopes are not intercepts."""
    site, summary = post.model.program.sites[name], post.summary(name, prob=prob)
    if len(site.shape) == 2 and all(site.dims) and site.shape[1] <= _MOST_COLUMNS < site.shape[0]:
        rows, columns = (list(map(format_level, post.coords[str(dim)])) for dim in site.dims)
        for k, column in enumerate(columns):
            yield f"{name}: {column}", summary.iloc[k :: len(columns)].set_axis(rows)
    elif any(site.dims):
        yield name, summary.rename(lambda label: label[len(name) + 1 : -1])
    else:
        yield name, summary


def _table(title: str, found: _SummaryRows, room: int) -> EstimateTable:
    count, view = len(found.labels), found.view()
    axis = Chart(view).axes(x=5)

    def row(k: int) -> EstimateRow:
        return found.row(k, found.interval(k, view))

    if count <= _FEW:
        return EstimateTable(title, counted(count, "value"), list(map(row, range(count))), axis)
    order = np.argsort(found.mean, kind="stable")
    worst = np.argsort(np.where(found.doubtful, found.ess, np.inf))[:_EXTREMES]
    shown = np.isin(order, worst[found.doubtful[worst]])
    shown[:_EXTREMES] = shown[-_EXTREMES:] = True
    rows: list[EstimateRow | None] = []
    for place in np.flatnonzero(shown).tolist():
        rows += [row(order[place])] if shown[max(place - 1, 0)] else [None, row(order[place])]
    note = f"{count:,} values, from the lowest to the highest"
    if count > _MOST_INTERVALS:
        note += f"; the chart shows {_MOST_INTERVALS} evenly spaced ones"
    if doubtful := found.doubtful.sum():
        note += f"; {doubtful:,} mixed badly"
    folded = tuple(map(found.row, range(count))) if count <= room else ()
    return EstimateTable(title, note, rows, axis, found.overview(order), folded)
