"""The report's tests and charts of quantile residuals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jigo.criticism import (
    FITTED,
    ORDER,
    PREVIOUS,
    ResidualPanel,
    ResidualTest,
    name_rows,
    present_rows,
    residuals,
)
from jigo.diagnostics import padded
from jigo.ir import Observation
from jigo.posterior import Posterior
from jigo.reporting.components import Chart
from jigo.wording import shortened

_MOST_PANELS, _MOST_POINTS, _MOST_DOUBTS = 8, 400, 4
_NAMES = {FITTED: "the fitted value", ORDER: "the order of the rows", PREVIOUS: "row order"}
_DOUBTS = {
    "trend": "follow a pattern along {0}. Look for a missing term, curve or link.",
    "spread": "vary in spread with {0}. Let the scale vary, or try another family.",
    "serial": "are correlated between neighbours in {0}, so the intervals may be too narrow. "
    "Model that dependence: a time series, a smooth term or a missing group.",
    "groups": "differ between the groups of {0}. Give each group an effect of its own.",
    "interaction": "depend on {0} and {1} together. Add their interaction, or slopes that vary.",
    "shape": "do not have the distribution that the model implies. Try another family.",
    "outlier": "include one that is too large for chance, at {row}. Check it for errors, or try a "
    "family with heavier tails.",
}


class ResidualCharts(NamedTuple):
    #: Each chart, the name of its horizontal axis, and whether a test of it failed.
    charts: list[tuple[Chart, str, bool]]
    note: str
    doubts: list[str]


def residual_charts(post: Posterior, site: Observation, level: float) -> ResidualCharts:
    """`level` is the family-wise significance level of the tests."""
    found = residuals(post, site, np.random.default_rng(0))
    tests, row = found.tests(), name_rows(post, site, np.array([found.furthest]))
    failed = [test for test in tests if test.p_value < level]
    # One fault fails several tests, so only the most significant of each kind is reported.
    clearest: dict[str, ResidualTest] = {}
    for test in sorted(failed, key=lambda test: FITTED in test.about):
        clearest.setdefault(test.kind, test)
    doubts = [
        f"The residuals of {site.name} "
        + _DOUBTS[kind].format(*(_NAMES.get(x) or shortened(x) for x in test.about), row=row)
        for kind, test in list(clearest.items())[:_MOST_DOUBTS]
    ]
    charts = [
        (_chart(panel), shortened(panel.name), any(panel.name in test.about for test in failed))
        for panel in found.panels(tests, _MOST_PANELS)
    ]
    notes = []
    if len(found.rows) < (total := len(present_rows(site))):
        notes.append(f"Random runs of {len(found.rows):,} of the {total:,} rows were used.")
    if not found.ordered and total > 3:
        notes.append("The rows are sorted by the outcome, so their order was not tested.")
    return ResidualCharts(charts, " ".join(notes), doubts)


def _chart(panel: ResidualPanel) -> Chart:
    top = float(np.clip(1.05 * abs(panel.residuals).max(), 3, 5))
    margin = 0.5 if panel.labels else 0
    view = padded((panel.x.min() - margin, panel.x.max() + margin), 0.02)
    chart = Chart(view, (-top, top), f"Residuals against {shortened(panel.name)}").axes(5, 5)
    shown = np.random.default_rng(0).permutation(len(panel.x))[:_MOST_POINTS]
    if not panel.labels:
        chart.band("pale", panel.centres, -panel.half_width, panel.half_width).line(
            "reference", view, 0
        )
        chart.dots("speck faint", panel.x[shown], panel.residuals[shown])
        return chart.line("curve", panel.centres, panel.means)
    for centre, half_width in zip(panel.centres, panel.half_width, strict=True):
        chart.band("pale", [centre - 0.4, centre + 0.4], -half_width, half_width)
    chart.line("reference", view, 0).dots("speck faint", panel.x[shown], panel.residuals[shown])
    places = np.round(100 * (panel.centres - view[0]) / (view[1] - view[0]), 2)
    names = [shortened(label, 48 // len(places)) for label in panel.labels]
    chart.x_ticks = list(zip(places, names, strict=True)) if len(places) <= 8 else []
    return chart.dots("dot ink", panel.centres, panel.means)
