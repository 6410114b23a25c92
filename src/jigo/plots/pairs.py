"""Pair plots, with divergent draws marked."""

import numpy as np

from jigo.diagnostics import Limits, plot_range
from jigo.errors import ModelError
from jigo.plots import panels, theme
from jigo.plots.panels import FOOTER
from jigo.plots.theme import Style
from jigo.posterior import Element, ElementNames, Posterior, select_elements

_DRAW: Style = {"color": theme.BLUE, "marker": "o", "mew": 0, "ls": ""}
_DIVERGENT: Style = {"color": theme.VERMILION, "marker": "X", "mew": 0.3, "mec": "white", "ls": ""}
_MOST_POINTS = 4000
_LEFT, _BOTTOM, _GAP = 0.8, FOOTER + 0.45, 0.12


def pair(post: Posterior, names: ElementNames = None, *, limit: int | None = 5) -> theme.Figure:
    """A scatter plot of every two elements, with divergent draws marked, below their densities.

    Whole numbers are jittered. Of more than 4,000 draws an even selection is drawn, and every
    divergent one.

    Args:
        post: The posterior.
        names: Variables, or elements such as "a[0]". By default those of the summary.
        limit: The most elements. Beyond it, each variable shows its first ones.
    """
    elements, note = select_elements(post, names, limit)
    if (count := len(elements)) < 2:
        raise ModelError(
            f"A pair plot needs two elements, but there is only {elements[0].label!r}. Name more, "
            "or use jg.plots.density."
        )
    elements = [element.log_if_skewed() for element in elements]
    total = post.chains * post.draws
    diverged = np.flatnonzero(post.stats.get("diverging", False))
    shown = np.linspace(0, total - 1, min(total, _MOST_POINTS)).astype(int)
    rng = np.random.default_rng(0)
    values = [e.draws.ravel() + e.discrete * rng.uniform(-0.3, 0.3, total) for e in elements]
    views = [_view(element, diverged) for element in elements]

    side = max(1.25, 4.2 / count)
    figure = theme.figure(_LEFT + count * side + 0.1, _BOTTOM + count * side, layout="none")
    dots: Style = _DRAW | {"ms": 1.3 + 0.5 * side, "alpha": min(0.8, 11 / len(shown) ** 0.5)}
    crosses: Style = _DIVERGENT | {"ms": 3.2 + side}
    for row, column in zip(*np.tril_indices(count), strict=True):
        corner = _LEFT + column * side, _BOTTOM + (count - 1 - row) * side
        axes = theme.add_axes(figure, *corner, side - _GAP, side - _GAP)
        across, up, x, y = elements[column], elements[row], values[column], values[row]
        if row == column:
            panels.draw_marginal(axes, across.draws, across.discrete, fill=0.2)
            panels.density_axes(axes, views[column], across.discrete, ticks=3)
            panels.remark_hidden(axes, across.draws, views[column])
        else:
            axes.plot(x[shown], y[shown], rasterized=True, **dots)
            axes.plot(x[diverged], y[diverged], **crosses)
            panels.value_axis(axes, views[column], across.discrete, ticks=3)
            panels.value_axis(axes, views[row], up.discrete, "y", ticks=4)
        axes.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
        axes.xaxis.offsetText.set_visible(row == count - 1)
        axes.yaxis.offsetText.set_visible(column == 0)
        if row == count - 1:
            theme.literal(axes.set_xlabel(""), panels.shorten(across.label, side))
        if column == 0 < row:
            theme.literal(axes.set_ylabel(""), panels.shorten(up.label, side))
            axes.yaxis.set_label_coords(-0.55 / (side - _GAP), 0.5)
    entries = [(theme.line(**_DRAW, ms=3), f"{len(shown):,} draws")]
    if diverged.size:
        entries.append((theme.line(**_DIVERGENT, ms=6), f"divergent ({diverged.size:,})"))
    return panels.footer(figure, entries, note)


def _view(element: Element, diverged: np.ndarray) -> Limits:
    """The usual range, widened to every divergence."""
    marked = element.draws.ravel()[diverged]
    ends = np.r_[plot_range(element.draws), marked[np.isfinite(marked)]]
    return ends.min(), ends.max()
