"""A Dirichlet posterior over three categories, on the triangle of their probabilities."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from scipy import stats

from jigo.animation.scenes.base import FOOTER, SMALL, plan_views
from jigo.animation.scenes.conjugate import UpdateHistory, extent, include_truth
from jigo.animation.scenes.contours import ContourScene, Surface
from jigo.errors import ModelError
from jigo.plots import theme

_HEIGHT = np.sqrt(3) / 2
_CORNERS = np.array([[0.5, _HEIGHT], [0, 0], [1, 0]])
_SIDE = 2.45  # Inches.
# Darker than the palette, to be legible as small text. Each ties a scale to its corner.
_INKS = (theme.INK, "#00704f", "#a03d76")
_ZOOM = 2.0


class SimplexScene(ContourScene):
    """s is the first probability, and t the second's share of the rest.

    A view is the smaller triangle in which each probability exceeds a floor.
    """

    def __init__(self, history: UpdateHistory) -> None:
        self.alpha, categories = history.states.alpha, history.states.categories
        first, second, third = self.alpha.T
        s, t = stats.beta(first, second + third), stats.beta(second, third)
        super().__init__(history, s, t)
        self.labels, self.truth = history.named(categories), history.truths((3,), categories)
        if self.truth is not None and abs(self.truth.sum() - 1) > 0.02:
            raise ModelError(f"truth is {history.truth!r}; expected probabilities that sum to 1.")
        low, _ = include_truth(*extent(history.marginals["probability"]), self.truth)
        low = np.maximum(low[1:] - 0.04 * _size(low[1:]), 0)
        low *= _size(low) < 0.75
        self.views, self.floors, _ = plan_views(low, low + _size(low), _ZOOM)

    def place(self, parameter: np.ndarray) -> np.ndarray:
        return np.tensordot(_CORNERS.T, parameter, 1)

    def surface(self, state: int, s: np.ndarray, t: np.ndarray) -> Surface:
        a, b, c = self.alpha[state] - 1
        s, t = (np.clip(v, 1e-300, 1 - 1e-16) for v in (s, t))
        x, y = s / 2 + (1 - s) * (1 - t), s * _HEIGHT
        return x, y, a * np.log(s) + (b + c) * np.log1p(-s) + (b * np.log(t) + c * np.log1p(-t))

    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        floor = self.floors[view]
        corners = self.place((floor + _size(floor) * np.eye(3)).T).T
        axes = self._triangle(figure, (self.size[0] - _SIDE) / 2, FOOTER + 0.22, _SIDE, corners)
        for category in range(3):
            self._scale(axes, category, floor, corners)
        if floor.any():
            whole = self._triangle(figure, 0.25, FOOTER + 1.4, 0.9, _CORNERS)
            self.draw_prior(whole)
            whole.add_artist(Polygon(corners, color=theme.BLUE, linewidth=0.8))
            theme.literal(whole.text(0.5, -0.08, "part shown", ha="center", va="top", **SMALL))
        self.draw_prior(axes)
        self.draw_key(figure)
        return [axes]

    def _triangle(
        self, figure: FigureBase, left: float, bottom: float, side: float, corners: np.ndarray
    ) -> Axes:
        axes = theme.add_axes(figure, left, bottom, side, side * _HEIGHT)
        axes.set_axis_off()
        axes.set(xlim=corners[1:, 0], ylim=corners[1::-1, 1])
        # Artists are clipped to the axes' patch.
        axes.patch = Polygon(corners, fill=False, color=theme.MUTED, linewidth=0.8, clip_on=False)
        axes.patch.set(transform=axes.transData, zorder=-1)
        figure.add_artist(axes.patch)
        return axes

    def _scale(self, axes: Axes, category: int, floor: np.ndarray, corners: np.ndarray) -> None:
        """A category's name at its corner, and its ticks along one side that leads there."""
        tip, start, other = np.roll(corners, -category, axis=0)
        low, size, ink = floor[category], _size(floor).item(), _INKS[category]
        ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, low + size))
        decimals = max(0, -int(np.floor(np.log10(ticks[1] - ticks[0]) + 1e-6)))
        ticks = ticks[np.abs((ticks - low) / size - 0.5) < 0.42]
        shares = ((ticks - low) / size)[:, None]
        near, far = start + shares * (tip - start), other + shares * (tip - other)
        outward = start - other
        for ends, colour in (((near, far), theme.FAINT), ((near, near + 0.02 * outward), ink)):
            lines = LineCollection(list(np.stack(ends, 1)), color=colour, lw=0.7, clip_on=False)
            axes.add_collection(lines, autolim=False)
        ha, va = (("right", "center"), ("center", "top"), ("left", "bottom"))[category]
        for tick, (x, y) in zip(ticks, near + 0.032 * outward, strict=True):
            text = axes.text(x, y, f"{tick:.{decimals}f}", ha=ha, va=va, color=ink)
            theme.literal(text).set_fontsize(theme.FONT_SIZE - 2)
        x, y = tip + 0.05 * (tip - corners.mean(axis=0))
        ha, va = (("center", "bottom"), ("right", "top"), ("left", "top"))[category]
        name = axes.text(x, y, "", ha=ha, va=va, color=ink, size=theme.FONT_SIZE)
        theme.literal(name, self.labels[category])


def _size(floor: np.ndarray) -> np.ndarray:
    return 1 - floor.sum(axis=-1, keepdims=True)
