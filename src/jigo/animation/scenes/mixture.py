"""The iterations of a mixture: its components over the data, beside their weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from jigo.animation.scenes.base import FOOTER, LEGEND, Scene
from jigo.diagnostics import bin_masses, integer_bins, padded, plot_range
from jigo.plots import theme
from jigo.plots.theme import Style

# The palette, and four of Tol's muted colours for the components that usually empty out.
_COLOURS = (*theme.PALETTE[:6], "#882255", "#999933", "#332288", "#44aa99")
_MOST_POINTS = 1500
_CIRCLE = np.stack([f(np.linspace(0, 2 * np.pi, 73)) for f in (np.cos, np.sin)])
_DOT: Style = {"marker": "o", "mew": 0, "ls": ""}
_BARS: Style = {"facecolor": theme.FAINT, "linewidth": 0}


class _MixtureScene(Scene):
    """`fits` are fitted mixtures, one for each of `steps`, which count iterations or draws."""

    def __init__(
        self,
        fits: Sequence[Any],
        steps: Sequence[int],
        X: np.ndarray,
        labels: list[str],
        prob: float,
    ) -> None:
        self.fits, self.X, self.labels, self.prob = fits, X, labels, prob
        self.views, self.counts = [0] * len(fits), hasattr(fits[0], "rates_")
        self.colours = [_COLOURS[k % len(_COLOURS)] for k in range(len(fits[0].weights_))]
        self.captions = [_captions(fit, step) for fit, step in zip(fits, steps, strict=True)]

    def panels(self, figure: FigureBase, x: Any, y: Any, y_label: str) -> list[Axes]:
        """The axes for the data, with these limits, and those for the weights."""
        main = self.main_axes(figure, 0.65, 3.3, (x, y), (self.labels[0], y_label))
        side = theme.add_axes(
            figure, 4.15, FOOTER + 0.4, 0.62, main.get_position().height * self.size[1]
        )
        side.set(xlim=(0, 1), ylim=(len(self.colours) - 0.4, -0.6), xticks=[0, 1], yticks=[])
        side.xaxis.set_major_formatter(PercentFormatter(1))
        theme.literal(side.set_xlabel("", labelpad=2), "weights")
        return [main, side]

    def weights(self, axes: Axes, fit: Any) -> Artist:
        bars = [
            [(0, k - 0.4), (weight, k - 0.4), (weight, k + 0.4), (0, k + 0.4)]
            for k, weight in enumerate(fit.weights_)
        ]
        return axes.add_artist(PolyCollection(bars, facecolors=self.colours, linewidths=0))


class MixtureScatterScene(_MixtureScene):
    """The first two columns, each row in the colour of its likeliest component."""

    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        x, y = (padded(plot_range(column), 0.12) for column in self.X.T[:2])
        outline = Patch(facecolor="none", edgecolor=theme.MUTED)
        share = f"{'about ' * self.counts}{100 * self.prob:g}% of a component"
        dots = theme.line(color=theme.MUTED, ms=3, **_DOT)
        theme.add_legend(figure, [(dots, "data"), (outline, share)], LEGEND)
        return self.panels(figure, x, y, self.labels[1])

    def artists(self, axes: list[Axes], frame: int) -> list[Artist]:
        fit = self.fits[frame]
        points = self.X[:: -(-len(self.X) // _MOST_POINTS)]
        labels, size = fit.predict(points), np.clip(50 / len(points) ** 0.5, 1.8, 4)
        occupied = np.flatnonzero(fit.counts_ > 0.5).tolist()
        radius = np.sqrt(-2 * np.log1p(-self.prob))
        outlines = [
            mean + radius * (np.linalg.cholesky(covariance) @ _CIRCLE).T
            for mean, covariance in (_plane(fit, k) for k in occupied)
        ]
        colours = [self.colours[k] for k in occupied]
        artists: list[Artist] = [
            PolyCollection(
                outlines, facecolors=to_rgba_array(colours, 0.1), edgecolors=colours, linewidths=1.2
            ),
            *(
                Line2D(*points[labels == k, :2].T, color=self.colours[k], ms=size, **_DOT)
                for k in np.unique(labels)
            ),
        ]
        return [*map(axes[0].add_artist, artists), self.weights(axes[1], fit)]


class MixtureHistogramScene(_MixtureScene):
    """One column, under the predictive density and each component's part of it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        values = self.X[:, 0]
        low, high = view = plot_range(values)
        if self.counts:
            self.edges = integer_bins(view)
            self.limits = self.edges[0], self.edges[-1]
            self.grid = np.unique(np.linspace(low, high, 300).round())
        else:
            self.limits = padded(view, 0.1)
            self.edges = np.linspace(*self.limits, int(np.clip(2 * len(values) ** 0.5, 10, 60)))
            self.grid = np.linspace(*self.limits, 300)
        self.heights = bin_masses(values, self.edges)
        self.parts = [np.exp(fit.log_joint(self.grid[:, None])).T for fit in self.fits]

    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        top = 1.15 * max(self.heights.max(), self.parts[-1].sum(axis=0).max())
        axes = self.panels(
            figure, self.limits, (0, top), "probability" if self.counts else "density"
        )
        axes[0].stairs(self.heights, self.edges, fill=True, **_BARS)
        entries: list[theme.LegendEntry] = [
            (Patch(**_BARS), "data"),
            (theme.line(color=self.colours[0]), "components"),
            (theme.line(color=theme.INK, linewidth=1), "predictive"),
        ]
        theme.add_legend(figure, entries, LEGEND)
        return axes

    def artists(self, axes: list[Axes], frame: int) -> list[Artist]:
        fit, parts = self.fits[frame], self.parts[frame]
        marks: Style = {"marker": "o", "ms": 2.5} if self.counts and len(self.grid) < 60 else {}
        lines = [
            Line2D(self.grid, parts[k], color=self.colours[k], linewidth=1.8)
            for k in np.flatnonzero(fit.counts_ > 0.5)
        ]
        lines.append(Line2D(self.grid, parts.sum(axis=0), color=theme.INK, linewidth=0.9, **marks))
        return [*map(axes[0].add_artist, lines), self.weights(axes[1], fit)]


def _plane(fit: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the first two columns in component k."""
    if hasattr(fit, "rates_"):
        return fit.rates_[k, :2], np.diag(fit.rates_[k, :2])
    covariance = fit.covariances_[k]
    return fit.means_[k, :2], (covariance if covariance.ndim == 2 else np.diag(covariance))[:2, :2]


def _captions(fit: Any, step: int) -> tuple[str, str, str]:
    occupied = f"components that hold data:  {fit.n_active_} of {len(fit.weights_)}"
    if fit.method == "gibbs":
        return f"draw {step:,}", occupied, "Gibbs sampling"
    return f"iteration {step:,}", occupied, f"ELBO = {fit.elbo_:,.1f}"
