"""Density curves: a panel for each element of the parameter, and in it a curve for each arm."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon

from jigo.animation.scenes.base import FOOTER, HEADER, LEGEND, plan_views, set_limits
from jigo.animation.scenes.conjugate import (
    PRIOR,
    TRUTH,
    ConjugateScene,
    UpdateHistory,
    extent,
    include_truth,
)
from jigo.plots import theme
from jigo.plots.theme import Style

_ZOOM = 4.0
_SHADE = 0.22
# Where a curve is evaluated, in units of its extent: closest at the ends, where a density may be
# infinite, and onwards far enough to cross the whole view.
_BODY = (1 - np.cos(np.linspace(0, np.pi, 121))) / 2
_WING = np.geomspace(0.01, 100, 32)
_POINTS = np.concatenate([-_WING[::-1], _BODY, 1 + _WING])


class DensityScene(ConjugateScene):
    """Arrays here have the shape (states, arms, panels), after any axis of points."""

    def __init__(self, history: UpdateHistory, elements: Sequence[object]) -> None:
        """`elements` name the panels, and are empty for a parameter that is one number."""
        states, (parameter, marginal) = history.states, next(iter(history.marginals.items()))
        arms, panels = math.prod(states.arms[1:]), max(len(elements), 1)
        self.columns = math.ceil(math.sqrt(panels))
        self.rows = math.ceil(panels / self.columns)
        default_arms = [f"arm {arm}" for arm in range(arms)]
        self.arms = default_arms if elements else history.named(default_arms)
        self.labels = history.named(elements) if elements else [history.label or parameter]
        self.truth = history.truths((arms, panels), elements)
        legend = 3.1 + sum(
            0.45 + 0.07 * min(len(arm), 30) for arm in self.arms[: len(theme.PALETTE)]
        )
        width = max(self.size[0], 1.6 * self.columns, legend)
        self.size = width, max(self.size[1], HEADER + FOOTER + 1.1 * self.rows)
        super().__init__(history)

        shape = (len(states), arms, panels)
        self.family, self.parameters = marginal.dist, [a.reshape(shape) for a in marginal.args]
        self.support: tuple[float, float] = marginal.dist.a, marginal.dist.b
        low, high = (end.reshape(shape) for end in extent(marginal))
        self.x = np.clip(low + (high - low) * _POINTS[:, None, None, None], *self.support)
        self.y = self._density(self.x)
        self.shaded = np.clip(self.x, *(end.reshape(shape) for end in self.intervals))
        self.shaded_y = self._density(self.shaded)

        left, right = include_truth(low[1:], high[1:], self.truth)
        peaks = self._peaks(low, high)[1:].max(axis=1)
        # The heights are further axes of a view's box.
        box = np.hstack([left.min(axis=1), 0 * peaks]), np.hstack([right.max(axis=1), peaks])
        self.views, lows, highs = plan_views(*box, _ZOOM)
        self.left, self.right, self.tops = lows[:, :panels], highs[:, :panels], highs[:, panels:]

    def _density(self, x: np.ndarray, state: int | slice = slice(None)) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.family.logpdf(x, *(p[state] for p in self.parameters)))

    def _peaks(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The height to make room for. An infinite density runs off the top near its boundary."""
        ends = np.reshape([end for end in self.support if np.isfinite(end)], (-1, 1, 1, 1))
        infinite = np.isinf(self._density(ends))
        near = infinite[:, None] & (np.abs(self.x - ends[:, None]) < 0.015 * (high - low))
        return np.max(self.y, axis=0, where=~near.any(axis=0), initial=1e-300)

    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        several = len(self.labels) > 1
        left, gap = (0.1, 0.3) if several else (0.68, 0.2)
        width, height = (self.size[0] - left) / self.columns, self.size[1] - HEADER - FOOTER
        height /= self.rows
        panels = []
        for panel, label in enumerate(self.labels):
            row, column = divmod(panel, self.columns)
            x = left + column * width + several * gap / 2
            y = FOOTER + (self.rows - row - 1) * height
            axes = theme.add_axes(figure, x, y + 0.4, width - gap, height - 0.48)
            set_limits(axes, self._limits(view, panel), (0, 1.06 * self.tops[view, panel]), width)
            if several:
                axes.spines["left"].set_visible(False)
                axes.yaxis.set_visible(False)
            else:
                theme.literal(axes.set_ylabel("density"))
                axes.yaxis.set_label_coords(-0.5 / (width - gap), 0.5)
                axes.yaxis.set_major_formatter("{x:.4g}")
            theme.literal(axes.set_xlabel(""), label)
            axes.xaxis.set_label_coords(0.5, -0.23 / (height - 0.48))
            self._prior_and_truth(axes, panel)
            panels.append(axes)
        theme.add_legend(figure, self._legend(), LEGEND)
        return panels

    def _limits(self, view: int, panel: int) -> tuple[float, float]:
        left, right = self.left[view, panel], self.right[view, panel]
        if right - left > 0.7 * (self.support[1] - self.support[0]):
            return self.support[0], self.support[1]
        margin = 0.05 * (right - left)
        return max(left - margin, self.support[0]), min(right + margin, self.support[1])

    def _prior_and_truth(self, axes: Axes, panel: int) -> None:
        (left, right), top = axes.get_xlim(), axes.get_ylim()[1]
        x = left + (right - left) * _BODY
        y = self._density(x[:, None, None], state=0)[..., panel]
        axes.plot(x, np.minimum(np.unique(y, axis=1), 2 * top), **PRIOR, zorder=3)
        if self.truth is None:
            return
        for truth, colour in zip(self.truth[:, panel], cycle(theme.PALETTE)):
            style: Style = TRUTH | ({"color": colour} if len(self.arms) > 1 else {})
            if left <= truth <= right:
                axes.axvline(truth, clip_on=False, **style)
            else:
                edge, arrow = (left, "<") if truth < left else (right, ">")
                axes.plot(edge, top / 2, marker=arrow, clip_on=False, **style)

    def _legend(self) -> list[theme.LegendEntry]:
        several = len(self.arms) > 1
        names = self.arms[: len(theme.PALETTE)] if several else ["posterior"]
        entries: list[theme.LegendEntry] = [
            (theme.line(color=colour, linewidth=1.8), name)
            for name, colour in zip(names, theme.PALETTE, strict=False)
        ]
        shade = Patch(color=theme.MUTED if several else theme.BLUE, alpha=_SHADE, linewidth=0)
        entries += [(shade, f"{self.history.percent} interval"), (theme.line(**PRIOR), "prior")]
        if self.truth is not None:
            style: Style = TRUTH | ({"color": theme.INK} if several else {})
            entries.append((theme.line(marker="|", markersize=9, ls="", **style), "true value"))
        return entries

    def artists(self, axes: list[Axes], frame: int) -> list[Artist]:
        artists = []
        for panel, one in enumerate(axes):
            ceiling = 2 * one.get_ylim()[1]
            for arm, colour in zip(range(len(self.arms)), cycle(theme.PALETTE)):
                at = np.s_[:, frame + 1, arm, panel]
                x, y = self.shaded[at], np.minimum(self.shaded_y[at], ceiling)
                outline = np.column_stack([np.r_[x[0], x, x[-1]], np.r_[0, y, 0]])
                shade = Polygon(outline, color=colour, alpha=_SHADE, linewidth=0)
                y = np.minimum(self.y[at], ceiling)
                curve = Line2D(self.x[at], y, color=colour, linewidth=1.8)
                artists += [one.add_artist(shade), one.add_artist(curve)]
        return artists
