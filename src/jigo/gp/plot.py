"""A fitted regression along one input."""

import copy
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.gp.inputs import as_points
from jigo.plots import theme

_POINTS = 400
#: The default range reaches this fraction of the data's beyond each end.
_MARGIN = 0.08
_MOST_MARKERS = 5_000
_Z95 = 1.959964


def plot_fit(gp: Any, values: Any, column: Any, draws: int, axes: Any) -> Any:
    """See `GPRegressor.plot`."""
    X, y = gp.X_train_, gp.y_train_
    names = list(getattr(gp, "feature_names_in_", []))
    position = names.index(column) if column in names else column
    if position not in range(X.shape[1]):
        known = names or f"0 to {X.shape[1] - 1}"
        raise ModelError(f"column is {column!r}, but the inputs are {known}. Choose one of those.")
    x = X[:, position]
    if values is None:
        margin = _MARGIN * np.ptp(x) or 1.0
        values = np.linspace(x.min() - margin, x.max() + margin, _POINTS)
    grid = np.sort(as_points(values, "X", width=1)[:, 0])
    points = np.tile(np.median(X, axis=0), (len(grid), 1))
    points[:, position] = grid
    # The grid has no column names, which the fitted estimator would warn of.
    gp = copy.copy(gp)
    vars(gp).pop("feature_names_in_", None)

    axes = axes or theme.style(theme.figure(6.4, 3.6).subplots())
    for noise, alpha, label in (
        (True, 0.13, "95% of observations"),
        (False, 0.27, "95% for the function"),
    ):
        mean, sd = gp.predict(points, return_std=True, noise=noise)
        band = mean - _Z95 * sd, mean + _Z95 * sd
        axes.fill_between(grid, *band, color=theme.BLUE, alpha=alpha, linewidth=0, label=label)
    if draws:
        functions = gp.sample(points, draws, random_state=0).T
        lines = axes.plot(grid, functions, color=theme.VERMILION, linewidth=0.6, alpha=0.75)
        lines[0].set_label("draws")
    axes.plot(grid, mean, color=theme.BLUE, linewidth=1.4, label="mean")
    shown = np.flatnonzero((x >= grid[0]) & (x <= grid[-1]))
    label = "data" if len(shown) <= _MOST_MARKERS else f"{_MOST_MARKERS:,} of {len(shown):,} rows"
    shown = np.random.default_rng(0).permutation(shown)[:_MOST_MARKERS]
    size = np.clip(25 / np.sqrt(len(shown) + 1), 1.2, 4)
    axes.plot(x[shown], y[shown], "o", color=theme.INK, markersize=size, mew=0, label=label)

    name = names[position] if names else "x" if X.shape[1] == 1 else f"input {position}"
    theme.literal(
        axes.set_xlabel(""), name + ", with the others at their medians" * (X.shape[1] > 1)
    )
    axes.set_ylabel("y")
    axes.margins(x=0)
    place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 5, "borderaxespad": 0.2}
    axes.legend(frameon=False, fontsize=theme.FONT_SIZE - 1, columnspacing=1.2, **place)
    return axes.figure
