"""The interface of a scene, and the choice of axis limits as a posterior narrows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.text import Text

from jigo.plots import theme
from jigo.plots.theme import Style

SMALL: Style = {"size": theme.FONT_SIZE - 2, "color": theme.INK}

# Inches kept for the captions above a scene's axes, and for the legend and a note below them.
HEADER, FOOTER = 0.68, 0.46
#: Inches from the bottom to the middle of the legend.
LEGEND = 0.29
_MARGIN = 0.14


class Scene(ABC):
    """A sequence of frames, each made of a background, moving artists and three captions.

    A view is one set of axis limits. Frames with the same entry in `views` share a background,
    which is drawn once. Captions use the default font only.
    """

    size: tuple[float, float] = (5.0, 3.75)
    title: str = ""
    note: str = ""
    views: Sequence[int]
    captions: Sequence[tuple[str, str, str]]

    @abstractmethod
    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        """Draw what is fixed during `view`, and return the axes for `artists`."""

    @abstractmethod
    def artists(self, axes: list[Axes], frame: int) -> list[Artist]:
        """Add to `axes` what moves, and return it in the order of drawing."""

    def main_axes(
        self, figure: FigureBase, left: float, width: float, limits: Any, labels: Sequence[str]
    ) -> Axes:
        """Axes between the captions and the legend. `limits` and `labels` are for x and for y."""
        height = self.size[1] - HEADER - FOOTER - 0.5
        axes = theme.add_axes(figure, left, FOOTER + 0.4, width, height)
        set_limits(axes, limits[0], limits[1], width)
        theme.label_axes(axes, labels[0], labels[1], pad=2)
        return axes

    def setup(self, figure: FigureBase, view: int) -> tuple[list[Axes], list[Text]]:
        """Draw the background, title and note. Returns the axes, and empty caption texts."""
        width, height = self.size
        left, baselines = _MARGIN / width, [1 - inches / height for inches in (0.25, 0.43, 0.59)]
        title = figure.text(1 - left, baselines[0], "", ha="right", size=10, color=theme.INK)
        theme.literal(title, self.title)
        note = figure.text(0.5, 0.07 / height, "", ha="center", **SMALL)
        theme.literal(note, self.note).set_color(theme.MUTED)
        styles: list[Style] = [{"size": 12, "weight": "bold"}, {}, {"color": theme.MUTED}]
        usual: Style = {"size": theme.FONT_SIZE - 0.5, "color": theme.INK}
        texts = [
            theme.literal(figure.text(left, baseline, "", **(usual | style)))
            for baseline, style in zip(baselines, styles, strict=True)
        ]
        return self.background(figure, view), texts

    def draw(self, figure: FigureBase, frame: int) -> None:
        """Draw one whole frame with ordinary Matplotlib artists."""
        axes, texts = self.setup(figure, self.views[frame])
        for order, artist in enumerate(self.artists(axes, frame)):
            artist.set_zorder(10 + order)
        for text, caption in zip(texts, self.captions[frame], strict=True):
            text.set_text(caption)


def set_limits(axes: Axes, x: tuple[float, float], y: tuple[float, float], inches: float) -> None:
    """Fix the view, with as many ticks as fit that width and labels that stay exact."""
    axes.set(xlim=x, ylim=y)
    for name, (low, high) in zip("xy", (x, y), strict=True):
        digits = max(math.log10(max(abs(low), abs(high)) / (high - low)), 0)
        # Matplotlib's own offset can be a number like 999999999.99, which it then prints as 1e9.
        offset = (
            round((low + high) / 2, -math.ceil(math.log10(high - low))) if digits > 4 else False
        )
        axes.ticklabel_format(axis=name, useOffset=offset)  # type: ignore[arg-type]
        count = int(inches / (0.6 + 0.1 * min(digits, 4))) if name == "x" else 4
        axes.locator_params(axis=name, nbins=max(2, count))  # type: ignore[arg-type]


def plan_views(
    low: np.ndarray, high: np.ndarray, zoom: float
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Group frames, which want the boxes `low` to `high` of shape (frames, axes), into views.

    Axes that followed every frame would hide the narrowing, and fixed ones would lose the
    posterior in a pixel, so a view lasts until it would be `zoom` times as wide as one of its
    frames wants. Returns each frame's view and each view's box.
    """
    views, lows, highs = [0], [low[0]], [high[0]]
    narrowest = high[0] - low[0]
    for bottom, top in zip(low[1:], high[1:], strict=True):
        union = np.minimum(lows[-1], bottom), np.maximum(highs[-1], top)
        narrowest = np.minimum(narrowest, top - bottom)
        if np.all(union[1] - union[0] <= zoom * narrowest):
            lows[-1], highs[-1] = union
        else:
            lows.append(bottom)
            highs.append(top)
            narrowest = top - bottom
        views.append(len(lows) - 1)
    return views, np.array(lows), np.array(highs)
