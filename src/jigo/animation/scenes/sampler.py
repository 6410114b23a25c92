"""The draws of a sampler in two coordinates, over the contours of their density."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jigo.animation.scenes.base import LEGEND, Scene
from jigo.diagnostics import Limits, hdr_levels, kde_2d, padded, plot_range
from jigo.errors import ModelError
from jigo.plots import theme
from jigo.plots.theme import Style
from jigo.posterior import Element, ElementNames, ModelStub, Posterior, select_elements
from jigo.wording import counted

_MASSES = (0.99, 0.95, 0.8, 0.5, 0.2)
_SHADES = theme.HEAT(np.linspace(0, 0.36, len(_MASSES)))
_CHAINS = (theme.VERMILION, "#009e73", "#e69f00", "#cc79a7")
_PAST: Style = {"color": theme.INK, "marker": "o", "mew": 0, "ls": ""}
_HEAD: Style = {"marker": "o", "ms": 6, "mec": "white", "mew": 0.8, "linewidth": 1.1}
_DIVERGENT: Style = {"color": "#882255", "marker": "x", "ms": 5, "ls": ""}
_GRID, _TRAIL, _MOST_POINTS = 72, 4, 4000


class DensityGrid(NamedTuple):
    """Two elements of a posterior, and the probability of each cell of a grid over them."""

    post: Posterior
    elements: list[Element]
    limits: list[Limits]
    x: np.ndarray
    y: np.ndarray
    cells: np.ndarray
    exact: bool


def density_grid(post: Posterior, names: ElementNames) -> DensityGrid:
    """The density is the model's own if these are all its parameters, and else is estimated."""
    elements, _ = select_elements(post, post.parameters if names is None else names, None)
    if len(elements) != 2:
        shown = [element.label for element in elements[:2]]
        raise ModelError(
            f"There are {len(elements):,} coordinates to show; expected two. Choose them with "
            f"names=, by labels like {shown}."
        )
    u, v = (element.draws.ravel().astype(float) for element in elements)
    limits = [padded(plot_range(values), 0.1) for values in (u, v)]
    sites = post.model.program.parameters
    exact = (
        not isinstance(post.model, ModelStub)
        and {e.name for e in elements} == {site.name for site in sites}
        and elements[0].label != elements[1].label
        and all(site.free_shape is not None for site in sites)
        and sum(math.prod(site.shape) for site in sites) == 2
        and sum(math.prod(site.free_shape or ()) for site in sites) == 2
    )
    # An estimate stops where the draws do, so that it puts nothing beyond a bound.
    ranges = [
        (max(low, np.nanmin(values)), min(high, np.nanmax(values)))
        for (low, high), values in zip(limits, (u, v), strict=True)
    ]
    x, y, cells = kde_2d(u, v, [padded(view, 0) for view in ranges])
    if exact:
        x, y = (np.linspace(*view, _GRID) for view in limits)
        values = {site.name: np.zeros(site.shape) for site in sites}
        logs = np.empty((_GRID, _GRID))
        for row, column in np.ndindex(logs.shape):
            for element, value in zip(elements, (x[column], y[row]), strict=True):
                values[element.name].flat[element.index] = value
            logs[row, column] = post.model.log_density(values)
        logs[~np.isfinite(logs)] = -np.inf
        heights = np.exp(logs - logs.max())
        # The draws say how much probability lies in view.
        cells = heights * cells.sum() / heights.sum()
    return DensityGrid(post, elements, limits, x, y, cells, exact)


class SamplerScene(Scene):
    """Frame k shows the first `steps[k]` draws of each chain, with the latest moves as a trail."""

    def __init__(self, target: DensityGrid, steps: Sequence[int]) -> None:
        self.target, self.steps, self.views = target, steps, [0] * len(steps)
        self.draws = np.stack([element.draws for element in target.elements]).astype(float)
        post = target.post
        self.diverged = post.stats.get("diverging", np.zeros(self.draws.shape[1:])).astype(bool)
        self.captions = [self._captions(step) for step in steps]
        source = "the model's density" if target.exact else "estimated from all the draws"
        self.note = f"contours hold 20%, 50%, 80%, 95% and 99%: {source}"

    def _captions(self, step: int) -> tuple[str, str, str]:
        seen, post = self.draws[..., :step], self.target.post
        x, y = np.ma.masked_invalid(seen).mean(axis=(1, 2)).filled(np.nan)
        details = [f"{post.method}, {counted(post.chains, 'chain')}"]
        if step > 1:
            details.append(f"{np.diff(seen).any(axis=0).mean():.0%} of steps moved")
        if self.diverged.any():
            details.append(f"{self.diverged[:, :step].sum():,} divergent")
        return f"draw {step:,}", f"mean so far:  ({x:z.3g}, {y:z.3g})", ",  ".join(details)

    def background(self, figure: FigureBase, view: int) -> list[Axes]:
        _, elements, limits, x, y, cells, _ = self.target
        axes = self.main_axes(figure, 0.7, 4.1, limits, [each.label for each in elements])
        # Masses that the view does not hold, or a flat density, give the same height twice.
        floor = 1e-6 * cells.max()
        heights, first = np.unique(np.maximum(hdr_levels(cells, _MASSES), floor), return_index=True)
        axes.contourf(x, y, cells, [*(heights * (1 - 1e-9)), np.inf], colors=_SHADES[first])
        axes.set(xlim=limits[0], ylim=limits[1])
        entries: list[theme.LegendEntry] = [
            (Patch(color=_SHADES[2], linewidth=0), "target"),
            (theme.line(ms=2.5, **_PAST), "draws"),
            (theme.line(color=_CHAINS[0], **_HEAD), "latest moves"),
        ]
        if self.diverged.any():
            entries.append((theme.line(**_DIVERGENT), "divergent"))
        theme.add_legend(figure, entries, LEGEND)
        return [axes]

    def artists(self, axes: list[Axes], frame: int) -> list[Artist]:
        step = self.steps[frame]
        seen = self.draws[..., :step]
        past = seen[..., :: -(-seen[0].size // _MOST_POINTS)].reshape(2, -1)
        artists = [
            Line2D(*past, ms=np.clip(60 / past.shape[1] ** 0.5, 1.2, 2.5), alpha=0.55, **_PAST),
            Line2D(*seen[:, self.diverged[:, :step]], **_DIVERGENT),
        ]
        for chain, colour in zip(seen.swapaxes(0, 1), _CHAINS, strict=False):
            artists.append(Line2D(*chain[:, -1 - _TRAIL :], color=colour, markevery=[-1], **_HEAD))
        return [axes[0].add_artist(artist) for artist in artists]
