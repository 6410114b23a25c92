"""Plots for model criticism: predictive checks, LOO-PIT calibration and quantile residuals."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch

from jigo.criticism import (
    calibrate,
    checked_statistic,
    decode_levels,
    model_of,
    observed_values,
    outcome,
    replicates,
    support_of,
)
from jigo.criticism import residuals as quantile_residuals
from jigo.diagnostics import (
    Limits,
    bin_masses,
    integer_bins,
    is_discrete,
    is_point,
    joint_range,
    kde,
    plot_range,
)
from jigo.errors import ModelError
from jigo.inference import predict_left_out
from jigo.modelling import Model
from jigo.plots import panels, theme
from jigo.plots.theme import LegendEntry, Style
from jigo.posterior import Posterior, require_posterior
from jigo.runtime import generator, require_count

_OBSERVED: Style = {"color": theme.INK, "linewidth": 1.6}
_REPLICATED: Style = {"color": theme.BLUE, "linewidth": 0.6}
_BAR: Style = {"color": theme.BLUE, "alpha": 0.25, "linewidth": 0}
_CURVES, _DATA_SETS, _POINTS, _MOST_TICKS = 50, 500, 2000, 10
#: By default, no more data sets are simulated than have this many values together.
_MOST_VALUES = 10_000_000


def predictive(
    source: Posterior | Model,
    name: str | None = None,
    *,
    statistic: Callable[[np.ndarray], float] | None = None,
    draws: int | None = None,
    seed: int | None = 0,
) -> theme.Figure:
    """The distribution of an outcome in the data, and in data sets simulated from the posterior.

    Args:
        source: The posterior, or a model to simulate from its prior.
        name: The outcome. It can be left out if the model has only one.
        statistic: A function of a flat data set, such as `np.max`, to compare instead.
        draws: Data sets to simulate: by default 50 for curves, and up to 500 otherwise.
        seed: For the simulation. Rows whose outcome is missing are left out of it.
    """
    model = model_of(source, "A plot")
    site = outcome(model, name)
    observed, counts = observed_values(site), support_of(site).discrete
    if draws is None:
        many = int(np.clip(_MOST_VALUES // observed.size, 20, _DATA_SETS))
        draws = many if counts or statistic else min(many, _CURVES)
    replicated = np.concatenate(list(replicates(source, site, draws, generator(seed))))

    figure, axes = panels.single(6.0, 3.1)
    label = site.name
    if statistic is not None:
        observed, replicated = decode_levels(model, observed), decode_levels(model, replicated)
        entries = _compare_statistic(axes, observed, replicated, statistic)
        function = getattr(statistic, "__name__", "")
        label = f"{function if function.isidentifier() else 'statistic'} of {label}"
    elif counts:
        entries = _compare_counts(axes, observed, replicated)
        if levels := getattr(model, "levels", None):
            shown = range(0, len(levels), -(-len(levels) // _MOST_TICKS))
            names = [panels.shorten(str(levels[k]), 5.5 / len(shown)) for k in shown]
            theme.label_ticks(axes.xaxis, shown, names)
    else:
        entries = _compare_curves(axes, observed, replicated)
    theme.literal(axes.set_xlabel(""), label)
    return panels.footer(figure, entries)


def calibration(post: Posterior, name: str | None = None, *, seed: int | None = 0) -> theme.Figure:
    """Whether predictions of left-out rows are as sure as they should be.

    For numbers it draws how far the share of rows below each predicted quantile is from what it
    should be, within a band that holds the whole curve 95% of the time. For categories it draws
    how often one occurs against its predicted probability.
    """
    require_posterior(post, "A plot")
    found = calibrate(post, outcome(post.model, name), generator(seed), predict_left_out)
    figure, axes = panels.single(6.0, 3.1)
    if found.probabilities is None:
        quantiles, excess, half_width = found.excess()
        axes.fill_between(quantiles, -half_width, half_width, **_BAR)
        axes.axhline(0, **panels.REFERENCE)
        axes.plot(quantiles, excess, **_OBSERVED)
        axes.set(xlabel="predicted quantile", ylabel="excess share of rows below it")
        band = "95% of calibrated models"
    else:
        bins, _ = found.reliability()
        axes.vlines(bins.expected, *bins.null_interval(), linewidth=5, color=theme.BLUE, alpha=0.25)
        axes.plot([0, 1], [0, 1], **panels.REFERENCE)
        axes.plot(bins.expected, bins.observed, marker="o", ms=4, **_OBSERVED)
        axes.set(xlabel="predicted probability", ylabel="observed frequency")
        band = "95% range, if calibrated"
    axes.set_xlim(0, 1)
    entries = [(theme.line(**_OBSERVED), f"{len(found.pit):,} rows"), (Patch(**_BAR), band)]
    note = f"Pareto k is too high in {found.unreliable:,} of them" if found.unreliable else ""
    return panels.footer(figure, entries, note)


def residuals(
    post: Posterior, name: str | None = None, *, limit: int | None = 12, seed: int | None = 0
) -> theme.Figure:
    """Quantile residuals against the fitted value, each predictor and the order of the rows.

    If the model is right they are independent standard normals, in any family. The points are those
    of one draw. The line joins their means in bins, about 95% of which should lie within the band.

    Args:
        limit: The most panels. Those with the clearest patterns are kept.
    """
    require_posterior(post, "A plot")
    if limit is not None:
        require_count("limit", limit)
    rng, site = generator(seed), outcome(post.model, name)
    found = quantile_residuals(post, site, rng)
    if not (chosen := found.panels(found.tests(), limit)):
        raise ModelError(f"'{site.name}' has too few rows to draw. Use jg.plots.predictive.")
    figure, grid = panels.grid(len(chosen), 1.9, 0.45)
    for axes, panel in zip(grid, chosen, strict=True):
        shown = rng.permutation(len(panel.x))[:_POINTS]
        axes.plot(panel.x[shown], panel.residuals[shown], ".", ms=2.5, mew=0, color=theme.MUTED)
        axes.axhline(0, **panels.REFERENCE)
        if panel.labels:
            axes.bar(panel.centres, 2 * panel.half_width, bottom=-panel.half_width, **_BAR)
            axes.plot(panel.centres, panel.means, "o", ms=3.5, **_OBSERVED)
            names = [panels.shorten(x, 2 / len(panel.labels)) for x in panel.labels]
            named = len(names) if len(names) <= 6 else 0
            theme.label_ticks(axes.xaxis, panel.centres[:named], names[:named])
        else:
            axes.fill_between(panel.centres, -panel.half_width, panel.half_width, **_BAR)
            axes.plot(panel.centres, panel.means, **_OBSERVED)
            panels.value_axis(axes, (panel.x.min(), panel.x.max()), False)
        panels.title(axes, panel.name)
    entries = [
        (theme.line(marker=".", ls="", color=theme.MUTED), "quantile residual"),
        (theme.line(**_OBSERVED), "mean"),
        (Patch(**_BAR), "95% of means"),
    ]
    return panels.footer(figure, entries)


def _joint_view(observed: np.ndarray, replicated: np.ndarray) -> Limits:
    return joint_range(observed, replicated[: max(10, 10_000 // len(observed))])


def _compare_curves(axes: Axes, observed: np.ndarray, replicated: np.ndarray) -> list[LegendEntry]:
    view = _joint_view(observed, replicated)
    if is_point(plot_range(observed)):
        panels.draw_marginal(axes, replicated, False, fill=0.2, **_REPLICATED)
        axes.axvline(observed[0], **_OBSERVED)
    else:
        # One bandwidth for all, so that a difference between curves is one between data sets.
        x, y, bandwidth = kde(observed, view)
        curves = [np.c_[kde(values, view, bandwidth)[:2]] for values in replicated]
        axes.add_collection(LineCollection(curves, alpha=0.3, **_REPLICATED))
        axes.plot(x, y, **_OBSERVED)
    panels.density_axes(axes, view, False, ticks=7)
    panels.remark_hidden(axes, observed, view)
    return [
        (theme.line(**_OBSERVED), "observed"),
        (theme.line(**_REPLICATED), f"{len(replicated)} simulated data sets"),
    ]


def _compare_counts(axes: Axes, observed: np.ndarray, replicated: np.ndarray) -> list[LegendEntry]:
    view = _joint_view(observed, replicated)
    edges = integer_bins(view)
    middles, rows = (edges[1:] + edges[:-1]) / 2, len(observed) * (edges[1] - edges[0])
    simulated = [rows * bin_masses(values, edges) for values in replicated]
    low, median, high = np.quantile(simulated, [0.025, 0.5, 0.975], axis=0)
    dot: Style = {"color": theme.INK, "marker": "o", "ms": 4 if len(middles) < 30 else 3, "ls": ""}
    axes.bar(middles, median, 0.85 * np.diff(edges), **_BAR)
    axes.vlines(middles, low, high, color=theme.BLUE, linewidth=1.5)
    axes.plot(middles, rows * bin_masses(observed, edges), clip_on=False, zorder=3, **dot)
    panels.value_axis(axes, (edges[0] + 0.5, edges[-1] - 0.5), True, ticks=9)
    panels.remark_hidden(axes, observed, view)
    theme.literal(axes.set_ylabel(""), "rows")
    return [
        (theme.line(**dot), "observed"),
        (Patch(**_BAR), "simulated median"),
        (theme.line(color=theme.BLUE), "95% of simulations"),
    ]


def _compare_statistic(
    axes: Axes, observed: np.ndarray, replicated: np.ndarray, statistic: Callable[..., float]
) -> list[LegendEntry]:
    value = checked_statistic("statistic", statistic, observed)
    values = np.array([statistic(row) for row in replicated], float)
    discrete, (low, high) = is_discrete(values), plot_range(values)
    panels.draw_marginal(axes, values, discrete, fill=0.2)
    axes.axvline(value, **_OBSERVED)
    panels.density_axes(axes, (min(low, value), max(high, value)), discrete, ticks=7)
    share = np.mean(values >= value)
    return [
        (theme.line(**_OBSERVED), f"observed: {value:.4g}"),
        (theme.line(color=theme.BLUE), f"simulated: {share:.1%} are at least as large"),
    ]
