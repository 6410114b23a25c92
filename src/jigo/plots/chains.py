"""MCMC diagnostics: trace plots and rank plots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from jigo.diagnostics import diagnose, finite_range, padded, plot_range
from jigo.plots import panels, theme
from jigo.plots.panels import FOOTER
from jigo.plots.theme import Style
from jigo.posterior import Element, ElementNames, Posterior, select_elements

#: Vermilion is kept for divergences.
_COLOURS = [colour for colour in theme.PALETTE if colour != theme.VERMILION]
_TICK: Style = {"color": theme.VERMILION, "marker": "|", "ms": 7, "mew": 1.0, "ls": ""}
_ROW = 1.15
_MOST_POINTS = 2000
_RANK_BINS = 20


def trace(post: Posterior, names: ElementNames = None, *, limit: int | None = 8) -> theme.Figure:
    """Each chain's distribution and path, with a tick under every divergence.

    Args:
        post: The posterior.
        names: Variables, or elements such as "a[0]". By default those of the summary.
        limit: The most rows. Beyond it, each variable shows its slowest-mixing elements.
    """
    elements, note = select_elements(post, names, limit, worst=True)
    figure = theme.figure(7.2, len(elements) * _ROW + FOOTER + 0.1, layout="none")
    diverged = np.nonzero(post.stats.get("diverging", np.zeros((1, 1))))[1]
    for row, element in enumerate(element.log_if_skewed() for element in elements):
        bottom = FOOTER + (len(elements) - 1 - row) * _ROW + 0.32
        left = theme.add_axes(figure, 0.2, bottom, 2.1, _ROW - 0.5)
        right = theme.add_axes(figure, 2.95, bottom, 4.05, _ROW - 0.5)
        view, discrete = plot_range(element.draws), element.discrete
        for chain, draws in enumerate(element.draws):
            colour = _COLOURS[chain % len(_COLOURS)]
            panels.draw_marginal(left, draws, discrete, color=colour, linewidth=1.0)
            right.plot(*_decimated(draws), color=colour, linewidth=0.45, alpha=0.75)
        panels.title(left, element.label)
        panels.density_axes(left, view, discrete)
        panels.remark_hidden(left, element.draws, view)
        # A path shows every draw: an excursion into a tail is what one looks for.
        panels.value_axis(right, padded(finite_range(element.draws)), discrete, "y", ticks=3)
        right.set_xlim(0, max(post.draws - 1, 1))
        right.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        right.plot(diverged, 0 * diverged, transform=right.get_xaxis_transform(), **_TICK)
        _write_diagnostics(right, element)
    entries = [
        (theme.line(color=colour), f"chain {chain}")
        for chain, colour in enumerate(_COLOURS[: post.chains])
        if 1 < post.chains <= len(_COLOURS)
    ]
    if diverged.size:
        entries.append((theme.line(**_TICK), f"divergent ({diverged.size:,})"))
    return panels.footer(figure, entries, note)


def _decimated(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Min-max decimation of a long trace, which looks the same and draws quickly."""
    if len(draws) <= _MOST_POINTS:
        return np.arange(len(draws)), draws
    starts = np.linspace(0, len(draws), _MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.c_[np.fmin.reduceat(draws, starts), np.fmax.reduceat(draws, starts)]
    return np.repeat(starts, 2), extremes.ravel()


def _write_diagnostics(axes: Axes, element: Element) -> None:
    found = diagnose(element.draws[..., None])
    if not np.isnan(found.r_hat[0] + found.ess_bulk[0]):
        text = axes.set_title("", loc="right", y=1, pad=4, **panels.SMALL)
        theme.literal(text, f"R-hat {found.r_hat[0]:.2f}    ESS {found.ess_bulk[0]:,.0f}")


def rank(post: Posterior, names: ElementNames = None, *, limit: int | None = 12) -> theme.Figure:
    """A histogram for each chain of its draws' ranks among all draws. Chains that agree are flat.

    The grey band holds 95% of the bars of independent draws. A single chain is compared in
    halves. The arguments are those of `trace`.
    """
    elements, note = select_elements(post, names, limit, worst=True)
    halved = post.chains == 1 and post.draws > 1
    labels = ["first", "last"] if halved else [str(chain) for chain in range(post.chains)]
    length = post.draws // 2 if halved else post.draws
    bins = min(_RANK_BINS, length)
    half_width = special.ndtri(0.975) * np.sqrt((bins - 1) / length * (1 - 1 / len(labels)))
    figure, grid = panels.grid(len(elements), 0.65 + 0.25 * np.clip(len(labels), 4, 12), left=0.42)
    for axes, element in zip(grid, elements, strict=True):
        draws = element.draws[:, : 2 * length].reshape(2, -1) if halved else element.draws
        heights = rank_histograms(draws, bins)
        # One scale for all rows, at which the tallest bar still fits its own.
        unit = 0.92 / max(heights.max(), 1.6)
        for row, bars in enumerate(heights):
            floor, colour = len(heights) - 1 - row, _COLOURS[row % len(_COLOURS)]
            edges = np.linspace(0, 1, bins + 1)
            axes.stairs(
                floor + unit * bars, edges, baseline=floor, fill=True, color=colour, alpha=0.75
            )
            low, high = (
                floor + unit * max(1 - half_width, 0),
                floor + min(unit * (1 + half_width), 1),
            )
            axes.axhspan(low, high, color=theme.INK, alpha=0.15, linewidth=0)
        axes.set(xlim=(0, 1), ylim=(0, len(heights)))
        axes.set_xticks([0, 0.5, 1], ["low", "rank", "high"])
        stride = -(-len(labels) // 12)
        axes.set_yticks(np.arange(len(labels))[::-stride] + 0.4, labels[::stride])
        axes.tick_params(length=0)
        axes.spines["left"].set_visible(False)
        panels.title(axes, element.label)
    rows = "half of the chain" if halved else "chain"
    band = theme.line(color=theme.INK, alpha=0.15, linewidth=6)
    return panels.footer(
        figure, [(band, f"95% range for each {rows}, if draws are independent")], note
    )


def rank_histograms(draws: np.ndarray, bins: int) -> np.ndarray:
    """Each chain's share of each range of ranks, scaled so that an even share is 1."""
    # Ties are broken at random: average ranks would pile a discrete variable into a few bins.
    shuffled = np.random.default_rng(0).permutation(draws.size)
    order = shuffled[np.argsort(draws.ravel()[shuffled], kind="stable")]
    cells = order // draws.shape[1] * bins + np.arange(draws.size) * bins // draws.size
    counts = np.bincount(cells, minlength=len(draws) * bins).reshape(-1, bins)
    return counts / counts.mean(axis=0)
