"""A regression on one predictor: the credible band, some lines from the posterior, and the data."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from scipy import stats

from jigo.animation.scenes.base import LEGEND
from jigo.animation.scenes.conjugate import PRIOR, TRUTH, ConjugateScene, UpdateHistory
from jigo.diagnostics import padded
from jigo.plots import theme
from jigo.plots.theme import Style

_LINES = 12
_POINTS = 300  # The first so many observations are drawn, and as many again from the rest.
_SHADE: Style = {"color": theme.BLUE, "alpha": 0.2, "linewidth": 0}
_DRAW: Style = {"color": theme.BLUE, "alpha": 0.55, "linewidth": 0.6}
_DOT: Style = {"color": theme.INK, "marker": "o", "ms": 2.5, "mew": 0, "ls": ""}


class RegressionScene(ConjugateScene):
    """`X` has any intercept's column too, and varies only in `column`."""

    def __init__(
        self, history: UpdateHistory, steps: list[int], X: np.ndarray, y: np.ndarray, column: int
    ) -> None:
        super().__init__(history)
        self.steps, self.views = steps, [0] * len(steps)
        self.labels = history.named([history.label or "x", "y"])
        self.truth = history.truths(X.shape[-1:])
        present = np.flatnonzero(~np.isnan(y))
        self.limits = [padded((v.min(), v.max()), 0.08) for v in (X[present, column], y[present])]
        self.rows = np.union1d(present[:_POINTS], present[:: -(-len(present) // _POINTS)])
        self.points = X[self.rows, column], y[self.rows]

        self.x = np.linspace(*self.limits[0], 49)
        self.design = np.where(np.arange(X.shape[1]) == column, self.x[:, None], X[present[0]])
        df, mean, scale_tril = history.states.student()
        centre, spread = mean @ self.design.T, self.design @ scale_tril
        half_width = stats.t.isf((1 - history.prob) / 2, df)[:, None]
        half_width = np.minimum(half_width, 1e100) * np.linalg.norm(spread, axis=-1)
        self.band = self._clipped(np.stack([centre - half_width, centre + half_width], axis=1))
        # Every frame uses the same random numbers, so each line glides rather than jumps.
        random = np.random.default_rng(0)
        normals = random.standard_normal((X.shape[1], _LINES))
        squares = stats.chi2.ppf(random.random(_LINES), df[:, None])
        stretch = np.sqrt(df[:, None] / np.maximum(squares, 1e-100))
        self.lines = self._clipped(centre[:, None] + stretch[..., None] * (spread @ normals).mT)

    def _clipped(self, y: np.ndarray) -> np.ndarray:
        """The renderer cannot place a point of a very vague prior, which may be 1e100 away."""
        low, high = self.limits[1]
        return np.clip(y, low - 100 * (high - low), high + 100 * (high - low))

    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        axes = self.main_axes(figure, 0.65, 4.15, self.limits, self.labels)
        axes.plot(self.x, self.band[0].T, **PRIOR)
        entries: list[theme.LegendEntry] = [
            (Patch(**_SHADE), f"{self.history.percent} band"),
            (theme.line(**_DRAW), "draws"),
            (theme.line(**_DOT), "data"),
            (theme.line(**PRIOR), "prior band"),
        ]
        if self.truth is not None:
            entries.append((theme.line(**TRUTH), "true line"))
        theme.add_legend(figure, entries, LEGEND)
        return [axes]

    def artists(self, axes: list[Axes], frame: int) -> list[Artist]:
        low, high = self.band[frame + 1]
        seen = np.searchsorted(self.rows, self.steps[frame])
        artists = [
            Line2D(*(values[:seen] for values in self.points), alpha=0.6, **_DOT),
            Polygon(np.c_[np.r_[self.x, self.x[::-1]], np.r_[low, high[::-1]]], **_SHADE),
            LineCollection([np.c_[self.x, y] for y in self.lines[frame + 1]], **_DRAW),
        ]
        if self.truth is not None:
            artists.append(Line2D(self.x, self._clipped(self.design @ self.truth), **TRUTH))
        return [axes[0].add_artist(artist) for artist in artists]
