"""An outcome along one predictor."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.patches import Patch
from scipy import ndimage

from .. import _look
from ..errors import ModelError
from ..modelling.data import Frame, as_array, named_arrays
from ..modelling.forward import run_forward
from ..modelling.graph import Replay
from ..modelling.sites import Observation, Program
from ..posterior import Posterior
from . import panels
from .checks import outcome, thinned
from .elements import is_discrete, require_probability
from .panels import Entry, Style
from .smoothing import padded, span

_GRID, _DRAWS, _MOST_ROWS, _MOST_POINTS = 81, 4000, 500, 5000
_NEW: Style = {"color": _look.BLUE, "alpha": 0.13, "linewidth": 0}
_CENTRE: Style = {"color": _look.BLUE, "alpha": 0.33, "linewidth": 0}
_DOT: Style = {"color": _look.INK, "marker": "o", "mew": 0, "ls": ""}


def regression(
    post: Posterior,
    x: Any,
    y: str | None = None,
    *,
    column: int | None = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    seed: int | None = 0,
) -> _look.Figure:
    """The expected outcome along a predictor, its credible band, and a band for new observations.

    Args:
        post: The posterior.
        x: The name of an argument of the model, or of a column of its data frame. The model runs
            on a grid of it, with the other predictors at their medians or commonest labels. Or
            an array with a value for each row, against which the fitted rows are drawn.
        y: The outcome. It can be left out if the model has only one.
        column: The column of `x`, if that is a matrix.
        at: Values at which to hold other predictors, by name.
        prob: The probability in each band.
        seed: For the simulation.
    """
    require_probability(prob)
    site = outcome(post, y)
    if len(site.shape) != 1:
        raise ModelError(
            f"'{site.name}' has the shape {site.shape}; expected one value for each row. Use "
            "jg.plots.predictive."
        )
    observed = np.broadcast_to(np.asarray(site.value, float), site.shape)
    predictors = {
        name: values
        for name, values in named_arrays(post.model.arguments)
        if values.shape[:1] == site.shape
    }
    label, values = _predictor(x, column, predictors, len(observed))
    if isinstance(x, str):
        grid, held = _grid(values), _held(predictors, at or {})
        columns = {name: np.array([value] * len(grid)) for name, value in held.items()}
        columns[x] = columns[x].astype(np.result_type(grid, columns[x]))
        columns[x][(..., column) if predictors[x].ndim > 1 else ...] = grid
        program = post.model.for_prediction(_arguments(post.model.arguments, columns))
        rows, note = np.arange(len(grid)), _note(held, predictors, x, post.model.program)
    else:
        order = np.argsort(values, kind="stable")
        rows = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_ROWS)).astype(int)]
        program, grid, note = post.model.program, values[rows], ""
    kind, centre, new = _simulate(post, program, site.name, rows, seed)

    figure, axes = panels.single(6.0, 3.4)
    tails, percent = [(1 - prob) / 2, 0.5, (1 + prob) / 2], f"{100 * prob:g}%"
    low, middle, high = np.quantile(centre, tails, axis=0)
    bottom, _, top = np.quantile(new, tails, axis=0, method="inverted_cdf")
    if isinstance(x, str) and values.dtype.kind == "f" and not is_discrete(new):
        # Each point of the grid has its own simulation noise, which would fray the edges.
        offsets = ndimage.gaussian_filter1d([bottom - middle, top - middle], 2, mode="nearest")
        bottom, top = np.clip(middle + offsets, new.min(axis=0), new.max(axis=0))
    size = np.clip(30 / np.sqrt(len(values)), 1.3, 3.5)
    entries: list[Entry] = [
        (panels.line(**_DOT, ms=3), "data"),
        (panels.line(color=_look.BLUE), kind),
        (Patch(**_CENTRE), f"{percent} for the {kind}"),
    ]
    # A band from 0 to 1 says nothing about a binary outcome.
    if not np.isin(new, (0, 1)).all():
        axes.fill_between(grid, bottom, top, step="mid" if is_discrete(new) else None, **_NEW)
        entries.append((Patch(**_NEW), f"{percent} for new data"))
    axes.fill_between(grid, low, high, **_CENTRE)
    axes.plot(grid, middle, color=_look.BLUE, linewidth=1.5, zorder=3)
    shown = np.random.default_rng(0).permutation(len(values))[:_MOST_POINTS]
    axes.plot(values[shown], observed[shown], ms=size, alpha=0.65, **_DOT)
    ends = *span(observed), *span(np.r_[bottom, top]), *span(middle)
    view = padded((min(ends), max(ends)))
    axes.set(xlim=padded((grid[0], grid[-1]), 0.02), ylim=view)
    panels.remark_hidden(axes, observed[~np.isnan(observed)], view)
    _look.literal(axes.set_xlabel(""), label)
    _look.literal(axes.set_ylabel(""), site.name)
    return panels.footer(figure, entries, note)


def _predictor(
    x: Any, column: int | None, predictors: Mapping[str, np.ndarray], rows: int
) -> tuple[str, np.ndarray]:
    if isinstance(x, str) and x not in predictors:
        raise ModelError(f"x is {x!r}; expected one of {list(predictors)}, or an array of values.")
    label = x if isinstance(x, str) else str(getattr(x, "name", None) or "x")
    values = predictors[x] if isinstance(x, str) else as_array(x)
    if values.ndim == 2:
        if column not in range(values.shape[1]):
            raise ModelError(
                f"'{label}' is a matrix and column={column!r}; expected a number from 0 to "
                f"{values.shape[1] - 1}."
            )
        label, values = f"{label}[:, {column}]", values[:, column]
    if values.shape != (rows,) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ModelError(
            f"'{label}' has the shape {values.shape} and the type {values.dtype}; expected {rows} "
            "finite numbers, one for each row. For effects of groups use jg.plots.forest."
        )
    return label, values


def _grid(values: np.ndarray) -> np.ndarray:
    """Points across the predictor's range. Integers stay integers, since they may be indices."""
    if values.dtype.kind == "f":
        return np.linspace(values.min(), values.max(), _GRID)
    found = np.unique(values)
    return found[np.linspace(0, len(found) - 1, min(len(found), _GRID)).astype(int)]


def _held(predictors: Mapping[str, np.ndarray], at: Mapping[str, Any]) -> dict[str, Any]:
    """One row of every predictor: what `at` says, or else a typical value that does occur."""
    if unknown := [name for name in at if name not in predictors]:
        raise ModelError(f"at names {unknown[0]!r}; expected some of {list(predictors)}.")

    def typical(values: np.ndarray) -> Any:
        if values.dtype.kind not in "biuf":
            return Counter(values.tolist()).most_common(1)[0][0]
        # Missing values sort last.
        present = np.sum(values == values, axis=0, keepdims=True)
        return np.take_along_axis(np.sort(values, axis=0), present // 2, 0)[0]

    return {name: at[name] if name in at else typical(x) for name, x in predictors.items()}


def _arguments(fitted: Mapping[str, Any], columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The arguments of the fit with `columns` in place, by the names that `named_arrays` gives."""
    import pandas as pd

    def replaced(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: replaced(f"{name}[{key!r}]", item) for key, item in value.items()}
        if isinstance(value, Frame) and value.by_name.keys() <= columns.keys():
            return pd.DataFrame({key: columns[key] for key in value.by_name})
        return columns.get(name, value)

    new = {name: replaced(name, value) for name, value in fitted.items()}
    return {name: value for name, value in new.items() if value is not fitted[name]}


def _note(
    held: Mapping[str, Any], predictors: Mapping[str, np.ndarray], x: str, program: Program
) -> str:
    outcomes = [site.value for site in program.of(Observation)]
    parts = []
    for name, value in held.items():
        values = predictors[name]
        if values.ndim > 1:
            parts.append(f"{'the rest of ' * (name == x)}{name} held fixed")
        elif name != x and not any(_same(values, outcome) for outcome in outcomes):
            parts.append(
                f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
            )
    return f"Bands are for {', '.join(parts)}" if parts else ""


def _same(values: np.ndarray, outcome: Any) -> bool:
    numeric = values.dtype.kind in "biuf" and isinstance(outcome, np.ndarray)
    return numeric and np.array_equal(values, outcome, equal_nan=True)


def _simulate(
    post: Posterior, program: Program, name: str, rows: np.ndarray, seed: int | None
) -> tuple[str, np.ndarray, np.ndarray]:
    """What the centre is, and draws of it and of a new observation at `rows`."""
    site = program.sites[name]
    assert isinstance(site, Observation)
    count = int(np.clip(10_000_000 // site.shape[0], 100, _DRAWS))
    few = thinned(post, count)
    known = {parameter: few[parameter][0] for parameter in few.parameters}
    draws = run_forward(program, known, count, np.random.default_rng(seed))
    parameters = {parameter.name: draws[parameter.name] for parameter in program.parameters}

    def evaluate(summary: Any) -> np.ndarray:
        def one(values: Mapping[str, Any]) -> Any:
            value = summary(Replay(values)(site.distribution))
            return jax.numpy.broadcast_to(value, site.shape)[rows]

        with jax.enable_x64(True):
            return np.asarray(jax.jit(jax.vmap(one))(parameters))

    new = draws[name][:, rows].astype(float)
    for kind, summary in (("mean", lambda d: d.mean), ("median", lambda d: d.quantile(0.5))):
        try:
            centre = evaluate(summary)
        except (NotImplementedError, ModelError):
            continue
        if np.isfinite(centre).all():
            return kind, centre, new
    raise ModelError(
        f"The distribution of '{name}' has neither a mean nor a median to draw. Use "
        "jg.plots.predictive."
    )
