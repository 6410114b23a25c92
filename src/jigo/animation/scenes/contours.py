"""Filled contours of a posterior over two coordinates.

Each contour bounds a highest-density region of fixed probability, so a colour means the same in
every frame, however tall or infinite the density becomes.
"""

from abc import abstractmethod
from typing import Any

import contourpy
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.path import Path
from scipy import special, stats

from jigo.animation.scenes.base import FOOTER, LEGEND, SMALL, plan_views
from jigo.animation.scenes.conjugate import (
    PRIOR,
    TRUTH,
    ConjugateScene,
    UpdateHistory,
    extent,
    include_truth,
)
from jigo.diagnostics import hdr_levels
from jigo.plots import theme
from jigo.plots.theme import Style

#: The coordinates x and y of some points, and the log density there up to a constant.
Surface = tuple[np.ndarray, np.ndarray, np.ndarray]

_MASSES = (0.99, 0.95, 0.8, 0.6, 0.4, 0.2)
_ZOOM = 2.6
_COLOURS = theme.HEAT(np.linspace(0, 0.9, len(_MASSES)))
_OUTLINE: Style = {"color": theme.INK, "linewidth": 0.9}
_CROSS: Style = TRUTH | {"marker": "X", "ms": 8, "mec": "white", "mew": 0.8, "ls": ""}
# Quantiles evenly spaced in normal scores, and the probability that each stands for.
_SCORES = np.linspace(-4, 4, 97)
_WEIGHTS = np.diff(special.ndtr((_SCORES[1:] + _SCORES[:-1]) / 2), prepend=0, append=1)
_CELLS = np.outer(_WEIGHTS, _WEIGHTS).ravel()


class ContourScene(ConjugateScene):
    """A bivariate posterior, written as a function of two independent variables s and t.

    A grid of their quantiles follows the posterior at any width, and carries its probabilities.
    """

    def __init__(self, history: UpdateHistory, s: Any, t: Any, captioned: int = 1) -> None:
        super().__init__(history, captioned)
        probabilities = special.ndtr(_SCORES)[:, None]
        self.quantiles = [np.clip(v.ppf(probabilities), -1e100, 1e100).T for v in (s, t)]

    @abstractmethod
    def surface(self, state: int, s: np.ndarray, t: np.ndarray) -> Surface:
        """Map each (s, t) to the plane."""

    def contours(self, state: int, masses: tuple[float, ...]) -> list[Path]:
        """The highest-density region for each of `masses`."""
        s, t = (quantiles[state] for quantiles in self.quantiles)
        heights = np.broadcast_to(self.surface(state, s[:, None], t)[2], (len(s), len(t))).ravel()
        floors = hdr_levels(heights, masses, _CELLS)
        # Quantiles alone are too sparse in the trough of a U-shaped density.
        s, t = (np.sort(np.r_[v[::2], np.linspace(v[0], v[-1], 24)]) for v in (s, t))
        x, y, z = np.broadcast_arrays(*self.surface(state, s[:, None], t))
        if np.ptp(heights) == 0:
            # No region of a flat density is higher than another: the wide ones take all of it.
            floors = np.where(np.greater(masses, 0.9), -1, 1) + heights[0]
        tracer = contourpy.contour_generator(x, y, z, fill_type="ChunkCombinedCode")
        found: list[Any] = [tracer.filled(level, np.inf) for level in floors]
        return [Path(np.empty((0, 2)) if p is None else p, c) for (p,), (c,) in found]

    def _paint(self, axes: Axes, paths: list[Path], **style: Any) -> Artist:
        # The renderer cannot place a vertex of a very vague prior, which may be 1e100 away.
        box = np.transpose([axes.get_xlim(), axes.get_ylim()])
        bounds = box + 100 * (box - box[::-1])
        near = [Path(np.clip(path.vertices, *bounds), path.codes) for path in paths]
        shapes = PathCollection(near, transform=axes.transData, snap=False, **style)
        shapes.set_clip_path(axes.patch)
        return axes.add_collection(shapes, autolim=False)

    def draw_prior(self, axes: Axes) -> None:
        dashes = {"edgecolor": PRIOR["color"], "linestyle": [PRIOR["linestyle"]], "linewidth": 1.1}
        self._paint(axes, self.contours(0, (self.history.prob,)), facecolor="none", **dashes)

    def draw_key(self, figure: FigureBase) -> None:
        key = theme.add_axes(figure, self.size[0] - 0.62, FOOTER + 0.75, 0.12, 1.2)
        key.set(xlim=(0, 1), ylim=(0, len(_MASSES)))
        key.set_axis_off()
        key.barh(range(len(_MASSES)), 1, 1, align="edge", color=_COLOURS)
        for row, mass in enumerate(_MASSES):
            theme.literal(key.text(1.4, row + 0.5, f"{mass:.0%}", va="center", **SMALL))
        theme.literal(key.text(1.6, len(_MASSES) + 0.4, "mass\nwithin", ha="center", **SMALL))
        percent = self.history.percent
        entries: list[theme.LegendEntry] = [
            (theme.line(**_OUTLINE), f"posterior {percent} region"),
            (theme.line(**PRIOR), f"prior {percent} region"),
        ]
        if self.truth is not None:
            entries.append((theme.line(**_CROSS), "true value"))
        theme.add_legend(figure, entries, LEGEND)

    def artists(self, axes: list[Axes], frame: int) -> list[Artist]:
        paths = self.contours(frame + 1, (*_MASSES, self.history.prob))
        style = {
            "facecolors": [*_COLOURS, "none"],
            "edgecolors": _OUTLINE["color"],
            "linewidths": [0] * len(_MASSES) + [_OUTLINE["linewidth"]],
        }
        artists = [self._paint(axes[0], paths, **style)]
        if self.truth is not None:
            artists.append(axes[0].add_artist(Line2D(*self.place(self.truth[:, None]), **_CROSS)))
        return artists

    def place(self, parameter: np.ndarray) -> np.ndarray:
        """The (x, y) of a value of the parameter, whose elements are on the first axis."""
        return parameter


class _CartesianScene(ContourScene):
    """Two parameters on ordinary axes."""

    floor = -np.inf  # The lowest value that the second can take.

    def set_views(self, low: np.ndarray, high: np.ndarray, labels: list[str]) -> None:
        self.labels, self.truth = self.history.named(labels), self.history.truths((2,), labels)
        self.views, self.low, self.high = plan_views(
            *include_truth(low[1:], high[1:], self.truth), _ZOOM
        )

    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        margin = 0.08 * (self.high[view] - self.low[view])
        low, high = self.low[view] - margin, self.high[view] + margin
        limits = (low[0], high[0]), (max(low[1], self.floor), high[1])
        axes = self.main_axes(figure, 0.8, 3.35, limits, self.labels)
        self.draw_prior(axes)
        self.draw_key(figure)
        return [axes]


class NormalGammaScene(_CartesianScene):
    """A normal-gamma posterior: s is the precision, and t the mean in its own deviations."""

    floor = 0.0

    def __init__(self, history: UpdateHistory) -> None:
        standard = stats.norm(np.zeros(len(history.states)), 1.0)
        super().__init__(history, history.marginals["precision"], standard, captioned=2)
        low, high = np.stack([extent(m) for m in history.marginals.values()], axis=-1)
        self.set_views(low, high, list(history.marginals))

    def surface(self, state: int, s: np.ndarray, t: np.ndarray) -> Surface:
        mean, kappa, shape, rate = (x[state] for x in self.history.states.hyperparameters.values())
        s = np.maximum(s, 1e-200)
        return mean + t / np.sqrt(kappa * s), s, (shape - 0.5) * np.log(s) - rate * s - t**2 / 2


class BivariateStudentScene(_CartesianScene):
    """A bivariate Student t: s is its first standard coordinate, and t the second given that."""

    def __init__(self, history: UpdateHistory, labels: list[str]) -> None:
        self.df, self.loc, self.scale_tril = history.states.student()
        super().__init__(history, stats.t(self.df), stats.t(self.df + 1))
        self.set_views(*extent(next(iter(history.marginals.values()))), labels)

    def surface(self, state: int, s: np.ndarray, t: np.ndarray) -> Surface:
        df, (x, y), ((a, _), (b, c)) = self.df[state], self.loc[state], self.scale_tril[state]
        t = t * np.sqrt((df + s**2) / (df + 1))
        return x + a * s, y + b * s + c * t, -np.log1p((s**2 + t**2) / df)
