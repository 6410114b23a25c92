"""Grids of small axes, and the marks that several plots share.

Grids are laid out in inches. A layout engine would measure every tick, which takes longer than
the drawing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jigo.diagnostics import Limits, bin_masses, integer_bins, is_point, kde, padded, plot_range
from jigo.plots import theme
from jigo.plots.theme import LegendEntry, Style
from jigo.wording import shortened

SMALL: Style = {"size": theme.FONT_SIZE - 1.5, "color": theme.MUTED}
REFERENCE: Style = {"color": theme.MUTED, "linestyle": (0, (4, 2)), "linewidth": 1.0}
#: Inches below a grid for its legend and its note.
FOOTER = 0.45
_CHARACTERS_PER_INCH = 12
_LEAST_WIDTH = 4.6


def grid(count: int, height: float = 1.55, left: float = 0.2) -> tuple[theme.Figure, list[Axes]]:
    """`count` titled panels in rows of up to three, each `height` inches with its margins."""
    columns = 2 if count == 4 else min(count, 3)
    rows, width = -(-count // columns), max(2.4, _LEAST_WIDTH / columns)
    height *= 1.5 if count == 1 else 1
    figure = theme.figure(columns * width, rows * height + FOOTER, layout="none")
    panels = []
    for row, column in (divmod(k, columns) for k in range(count)):
        corner = column * width + left, FOOTER + (rows - 1 - row) * height + 0.32
        panels.append(theme.add_axes(figure, *corner, width - left - 0.2, height - 0.65))
    return figure, panels


def shorten(label: str, inches: float) -> str:
    """`label`, without its middle if it would not fit."""
    return shortened(label, int(_CHARACTERS_PER_INCH * inches))


def title(axes: Axes, label: str) -> None:
    # Giving y spares Matplotlib from measuring the axes to place the title.
    text = axes.set_title("", loc="left", y=1, pad=4, size=theme.FONT_SIZE, color=theme.INK)
    theme.literal(text, shorten(label, axes.bbox.width / axes.figure.dpi))


def remark(axes: Axes, words: str) -> None:
    """Small print in the top right corner."""
    theme.literal(
        axes.text(1, 1, "", transform=axes.transAxes, ha="right", va="top", **SMALL), words
    )


def footer(figure: theme.Figure, entries: Sequence[LegendEntry], note: str = "") -> theme.Figure:
    """Put a legend and a note in the lowest `FOOTER` inches."""
    if entries:
        theme.add_legend(figure, entries, 0.33 if note else 0.25)
    if note:
        text = figure.text(0.5, 0.08 / figure.get_figheight(), "", ha="center", **SMALL)
        theme.literal(text, shorten(note, 1.45 * figure.get_figwidth()))
    return figure


def single(width: float, height: float) -> tuple[theme.Figure, Axes]:
    """One axes whose margins follow its labels, above a footer."""
    figure, share = theme.figure(width, height + FOOTER), FOOTER / (height + FOOTER)
    figure.set_layout_engine("constrained", rect=(0, share, 1, 1 - share), w_pad=0.1, h_pad=0.06)
    return figure, theme.style(figure.add_subplot())


def value_axis(axes: Axes, view: Limits, discrete: bool, axis: str = "x", ticks: int = 4) -> None:
    """Show `view` along one axis, with few ticks, on whole numbers if the values are."""
    low, high = padded((view[0] - 0.5, view[1] + 0.5) if discrete else view)
    axes.set(**{f"{axis}lim": (low, high)})
    locator = MaxNLocator(ticks, integer=discrete, steps=[1, 2, 5, 10], min_n_ticks=2)
    getattr(axes, f"{axis}axis").set_major_locator(locator)
    axes.ticklabel_format(axis=axis, scilimits=(-3, 5))  # type: ignore[arg-type]


def density_axes(axes: Axes, view: Limits, discrete: bool, ticks: int = 4) -> None:
    """Finish a panel of densities, whose heights need no scale."""
    value_axis(axes, view, discrete, ticks=ticks)
    axes.set_ylim(0, 1.18 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1)
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)


def draw_marginal(
    axes: Axes, values: np.ndarray, discrete: bool, *, fill: float = 0.0, **style: Any
) -> None:
    """The distribution of `values` as a curve or as steps, shaded with the opacity `fill`."""
    values, view = values.ravel(), plot_range(values)
    style = {"color": theme.BLUE, "linewidth": 1.3, **style}
    if not np.isfinite(values).any():
        return
    if discrete:
        edges = integer_bins(view)
        x, y = np.repeat(edges, 2), np.pad(np.repeat(bin_masses(values, edges), 2), 1)
    elif is_point(view):
        axes.axvline(view[0], ymax=0.85, **style)
        return
    else:
        x, y, _ = kde(values, view)
    axes.plot(x, y, **style)
    if fill:
        axes.fill_between(x, y, color=style["color"], alpha=fill, linewidth=0)


def remark_hidden(axes: Axes, values: np.ndarray, view: Limits) -> None:
    """Say so if more than 1% of `values` are out of sight."""
    finite = np.isfinite(values).mean()
    outside = finite - np.mean((values >= view[0]) & (values <= view[1]))
    parts = [f"{1 - finite:.1%} not finite"] * bool(finite < 1)
    parts += [f"{outside:.0%} out of view"] * bool(outside > 0.01)
    if parts:
        remark(axes, "\n".join(parts))
