"""Forest plots."""

from itertools import pairwise

import numpy as np

from jigo.plots import panels, theme
from jigo.plots.theme import Style
from jigo.posterior import ElementNames, Posterior, select_elements
from jigo.runtime import require_probability

_ROW = 0.17
#: More rows than this share the height of so many, and only some have a label.
_MOST_LABELS = 100
_CROWDED_LABELS = 40


def forest(
    post: Posterior,
    names: ElementNames = None,
    *,
    prob: float = 0.95,
    sort: bool = False,
    reference: float | None = None,
) -> theme.Figure:
    """The median, the central half and a central interval of every element, one to a row.

    Args:
        post: The posterior.
        names: Variables, or elements such as "a[0]". By default those of the summary.
        prob: The probability in the thin interval.
        sort: Order the elements of each variable by their medians.
        reference: A value to mark with a dashed line, such as 0.
    """
    require_probability("prob", prob)
    elements, _ = select_elements(post, names, None)
    shares = np.array([(1 - prob) / 2, 0.25, 0.5, 0.75, (1 + prob) / 2])
    finite = [np.sort(e.draws[np.isfinite(e.draws)]) for e in elements]
    quantiles = np.array([_quantiles(draws, shares) for draws in finite], float)
    partial = [e.label for e, x in zip(elements, finite, strict=True) if x.size < e.draws.size]
    variable = np.cumsum([0, *(a.name != b.name for a, b in pairwise(elements))])
    order = np.lexsort((quantiles[:, 2], variable)) if sort else np.arange(len(elements))
    low, lower, median, upper, high = quantiles[order].T

    crowded = len(elements) > _MOST_LABELS
    slots = _CROWDED_LABELS if crowded else len(elements)
    stride = max(1, len(elements) / (slots + variable[-1] * crowded))
    # A gap after each variable, which in a crowd is wide enough for the next one's label.
    rows = np.arange(len(elements)) + variable * (stride if crowded else 0.5)
    figure, axes = panels.single(6.0, 0.55 + _ROW * max(rows[-1] / stride + 1, 3))
    weight = max(1 / stride, 0.15) if crowded else 1
    thin: Style = {"color": theme.BLUE, "linewidth": 1.0, "alpha": 0.35 if crowded else 1}
    thick: Style = {"color": theme.BLUE, "linewidth": 3.2}
    dot: Style = {"marker": "o", "ms": 4.2, "mfc": "white", "mec": theme.INK, "mew": 0.9, "ls": ""}
    if crowded:
        dot |= {"ms": 1.8, "mfc": theme.INK, "mew": 0}
    for ends, style in (((low, high), thin), ((lower, upper), thick)):
        axes.hlines(rows, *ends, **style).set_linewidth(max(weight * style["linewidth"], 0.6))
    axes.plot(median, rows, **dot)
    if reference is not None:
        axes.axvline(reference, zorder=0.9, **panels.REFERENCE)

    labelled = _labelled_rows(rows, stride)
    labels = [panels.shorten(elements[order[k]].label, 3) for k in labelled]
    theme.label_ticks(axes.yaxis, rows[labelled], labels)
    axes.set_ylim(rows[-1] + 0.8 * stride, -0.8 * stride)
    axes.tick_params(axis="y", length=3 * crowded)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color=theme.FAINT, linewidth=0.6)
    axes.set_axisbelow(True)
    entries = [
        (theme.line(**dot), "median"),
        (theme.line(**thick), "50% interval"),
        (theme.line(**thin), f"{100 * prob:g}% interval"),
    ]
    notes = [f"{len(labelled)} of {len(elements):,} rows are labelled"] * crowded
    notes += [f"draws that are not finite are left out of {', '.join(partial)}"] * bool(partial)
    return panels.footer(figure, entries, "; ".join(notes))


def _quantiles(ordered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Quantiles of sorted draws, which is several times quicker than `np.quantile`."""
    if not ordered.size:
        return np.full(len(shares), np.nan)
    return ordered[np.round(shares * (ordered.size - 1)).astype(int)]


def _labelled_rows(rows: np.ndarray, gap: float) -> list[int]:
    """The rows that have room for a label."""
    kept = [0]
    for k, row in enumerate(rows):
        if row - rows[kept[-1]] >= gap:
            kept.append(k)
    return kept
