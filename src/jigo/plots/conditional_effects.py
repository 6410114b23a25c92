"""Conditional effects: the outcome along one predictor, with the others held fixed."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.patches import Patch
from scipy import ndimage

from jigo.criticism import Censoring, decode_levels, numeric_levels, outcome, short_name, thinned
from jigo.data import Frame, as_array, named_arrays
from jigo.diagnostics import is_discrete, joint_range, padded
from jigo.distributions import Censored
from jigo.errors import ModelError
from jigo.ir import Observation, Program, ancestral_sample, draw_site, in_chunks
from jigo.modelling import Model
from jigo.plots import panels, theme
from jigo.plots.group_average import sample_groups
from jigo.plots.theme import LegendEntry, Style
from jigo.posterior import Posterior, require_posterior
from jigo.prediction import program_for
from jigo.runtime import generator, require_probability

_GRID, _DRAWS, _MOST_ROWS, _MOST_POINTS = 81, 4000, 500, 5000
_CENTRE_DRAWS = 1000
#: Chunks of draws are this much smaller than usual, to leave room for numerical integration.
_ROOM = 8
_NEW: Style = {"color": theme.BLUE, "alpha": 0.13, "linewidth": 0}
_CENTRE: Style = {"color": theme.BLUE, "alpha": 0.33, "linewidth": 0}
_DOT: Style = {"color": theme.INK, "marker": "o", "mew": 0, "ls": ""}


def regression(
    post: Posterior,
    x: Any,
    name: str | None = None,
    *,
    column: int | None = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    seed: int | None = 0,
) -> theme.Figure:
    """The expected outcome along a predictor, its credible band, and a band for new observations.

    Args:
        post: The posterior.
        x: The name of an argument of the model, or of a column of its data frame. The model runs
            on a grid of it, averaged over the groups that have effects, and with the other
            predictors at their medians or commonest labels. Or an array with a value for each row,
            against which the fitted rows are drawn.
        name: The outcome. It can be left out if the model has only one.
        column: The column of `x`, if that is a matrix.
        at: Values at which to hold other predictors, by name. A group's label draws that group.
        prob: The probability in each band.
        seed: For the simulation.
    """
    require_probability("prob", prob)
    require_posterior(post, "A plot")
    site = outcome(post.model, name)
    if len(site.shape) != 1:
        raise ModelError(
            f"'{site.name}' has the shape {site.shape}; expected one value for each row. Use "
            "jg.plots.predictive."
        )
    observed = np.broadcast_to(np.asarray(site.value, float), site.shape)
    predictors = _arguments(post.model, len(observed))
    label, values = _predictor(x, column, predictors, len(observed))
    rng, censoring = generator(seed), Censoring.of(site)
    if isinstance(x, str):
        grid, held = _grid(values), _reference_values(predictors, at or {})
        groups = sample_groups(post.model, site, predictors, {**(at or {}), x: None})
        rows = np.arange(len(grid) * len(groups.rows)).reshape(len(grid), -1)
        columns = {key: _repeated(value, rows.size) for key, value in held.items()}
        columns |= {key: np.tile(predictors[key][groups.rows], len(grid)) for key in groups.names}
        columns[x] = columns[x].astype(np.result_type(grid, columns[x]))
        columns[x][(..., column) if predictors[x].ndim > 1 else ...] = grid.repeat(len(groups.rows))
        if censoring:
            # The limits come from the outcome, so the model needs one, though they are not drawn.
            outcomes = _arguments(post.model, len(observed), outcomes=True)
            columns |= {key: _repeated(np.nanmax(y), rows.size) for key, y in outcomes.items()}
            predictors |= outcomes
        draw = {key: post[key][-1, -1, ...] for key in post.parameters}
        program = program_for(post.model, _new_arguments(post.model, predictors, columns), draw)
        weights, note = groups.weights(_CENTRE_DRAWS, rng), _note(held, x, groups.names)
    else:
        if at:
            raise ModelError(
                f"at={at!r:.60} has no effect when x is an array, since the fitted rows are drawn. "
                f"Give x as one of the names {list(predictors)}."
            )
        order = np.argsort(values, kind="stable")
        rows = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_ROWS)).astype(int)]
        program, grid, note = post.model.program, values[rows], ""
        rows, weights = rows[:, None], np.ones((_CENTRE_DRAWS, 1))
    if censoring:
        note = f"{note}, before censoring" if note else "Bands are for values before censoring"
    drawn: Any = program.sites[site.name]
    while censoring and isinstance(drawn.distribution, Censored):
        drawn = dataclasses.replace(drawn, distribution=drawn.distribution.dist)
    kind, centre, new = _simulate(post, program, drawn, rows, weights, rng)
    observed, new = decode_levels(post.model, observed), decode_levels(post.model, new)

    figure = theme.figure(6.0, 3.4 + panels.FOOTER, layout="none")
    axes = theme.add_axes(figure, 0.85, panels.FOOTER + 0.45, 4.95, 2.75)
    discrete = is_discrete(new)
    tails, percent = [(1 - prob) / 2, 0.5, (1 + prob) / 2], f"{100 * prob:g}%"
    low, middle, high = np.quantile(centre, tails, axis=0)
    bottom, _, top = np.quantile(new, tails, axis=0, method="inverted_cdf")
    if isinstance(x, str) and values.dtype.kind == "f" and not discrete:
        # Each point of the grid has its own simulation noise, which would fray the edges.
        offsets = ndimage.gaussian_filter1d([bottom - middle, top - middle], 2, mode="nearest")
        bottom, top = np.clip(middle + offsets, new.min(axis=0), new.max(axis=0))
    size = np.clip(30 / np.sqrt(len(values)), 1.3, 3.5)
    entries: list[LegendEntry] = [
        (theme.line(**_DOT, ms=3), "data"),
        (theme.line(color=theme.BLUE), kind),
        (Patch(**_CENTRE), f"{percent} for the {kind}"),
    ]
    # A band from 0 to 1 says nothing about a binary outcome.
    if not (discrete and np.isin(new, (0, 1)).all()):
        axes.fill_between(grid, bottom, top, step="mid" if discrete else None, **_NEW)
        entries.append((Patch(**_NEW), f"{percent} for new data"))
    axes.fill_between(grid, low, high, **_CENTRE)
    axes.plot(grid, middle, color=theme.BLUE, linewidth=1.5, zorder=3)
    shown = np.random.default_rng(0).permutation(len(values))[:_MOST_POINTS]
    axes.plot(values[shown], observed[shown], ms=size, alpha=0.65, **_DOT)
    view = padded(joint_range(observed, np.r_[bottom, top], middle))
    axes.set(xlim=padded((grid[0], grid[-1]), 0.02), ylim=view)
    panels.remark_hidden(axes, observed[~np.isnan(observed)], view)
    theme.label_axes(axes, label, site.name)
    return panels.footer(figure, entries, note)


def _arguments(model: Model, rows: int, outcomes: bool = False) -> dict[str, np.ndarray]:
    """The predictors, or the outcomes, with a value for each row. A column goes by its name."""
    observed = [site.value for site in model.program.of(Observation)]
    found = {
        name: values
        for name, values in named_arrays(model.arguments).items()
        if values.shape[:1] == (rows,) and any(_is_outcome(values, y) for y in observed) == outcomes
    }
    short = [short_name(name) for name in found]
    return dict(zip(short, found.values(), strict=True)) if len(set(short)) == len(found) else found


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


def _reference_values(
    predictors: Mapping[str, np.ndarray], at: Mapping[str, Any]
) -> dict[str, Any]:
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


def _repeated(value: Any, count: int) -> np.ndarray:
    return np.array([value] * count, object if isinstance(value, str) else None)


def _new_arguments(
    model: Model, predictors: Mapping[str, np.ndarray], columns: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """`columns` as arguments of the model, each where the predictor of its name came from."""
    new = {id(predictors[name]): column for name, column in columns.items()}

    def changed(value: Any) -> Any:
        if not isinstance(value, dict | Frame):
            return new.get(id(value))
        items = (value.by_name if isinstance(value, Frame) else value).items()
        return {key: x for key, item in items if (x := changed(item)) is not None} or None

    return changed(model.arguments)


def _note(held: Mapping[str, Any], x: str, groups: list[str]) -> str:
    parts = [f"the average over {' and '.join(groups)}"] if groups else []
    for name, value in held.items():
        if name in groups:
            continue
        if np.ndim(value):
            parts.append(f"{'the rest of ' * (name == x)}{name} held fixed")
        elif name != x:
            parts.append(f"{name} = {format(value, '.4g' if isinstance(value, float) else '')}")
    return f"Bands are for {', '.join(parts)}" if parts else ""


def _is_outcome(values: np.ndarray, outcome: Any) -> bool:
    numeric = values.dtype.kind in "biuf" and isinstance(outcome, np.ndarray)
    return numeric and np.array_equal(values, outcome, equal_nan=True)


def _simulate(
    post: Posterior,
    program: Program,
    site: Observation,
    rows: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> tuple[str, np.ndarray, np.ndarray]:
    """Which centre is drawn (mean or median), and draws of it and of a new observation.

    `rows` has the shape (point, group), and `weights`, of the groups, the shape (draw, group).
    """
    count = int(np.clip(10_000_000 // site.shape[0], 100, _DRAWS))
    wanted = Program({p.name: p for p in program.parameters}, program.levels)
    draws = ancestral_sample(wanted, thinned(post, count).pooled(), count, rng)
    # Some means take numerical integration, and one set of draws along the grid is smooth anyway.
    stride = -(-count // _CENTRE_DRAWS)
    parameters = {name: x[::stride] for name, x in draws.items()}
    kept, separate = len(range(0, count, stride)), bool(site.batch_shape)

    def at_rows(leaf: np.ndarray, trailing: int) -> np.ndarray:
        leaf = leaf if leaf.ndim > trailing + 1 else leaf[:, None]
        return leaf[:, rows.ravel()] if leaf.shape[1] > 1 else leaf

    def evaluate(summary: Any) -> np.ndarray:
        centre = np.empty((kept, len(rows)))
        for chunk, dist in in_chunks(site.distribution, parameters, kept, _ROOM * rows.size):
            each = summary(dist.map_batch(at_rows)) if separate else summary(dist)[:, rows.ravel()]
            each = np.broadcast_to(each, (chunk.stop - chunk.start, rows.size))
            centre[chunk] = np.einsum("dpg,dg->dp", each.reshape(-1, *rows.shape), weights[chunk])
        return centre

    new, turns = np.empty((count, len(rows))), np.arange(count) % rows.shape[1]
    for chunk, dist in in_chunks(site.distribution, draws, count, site.shape[0]):
        values = draw_site(site, dist, chunk.stop - chunk.start, rng)
        new[chunk] = np.take_along_axis(values, rows.T[turns[chunk]], 1)

    def mean(distribution: Any) -> Any:
        if (levels := numeric_levels(post.model)) is None:
            return distribution.mean
        return sum(x * np.exp(distribution.log_prob(code)) for code, x in enumerate(levels))

    for kind, summary in (("mean", mean), ("median", lambda d: d.quantile(0.5))):
        try:
            centre = evaluate(summary)
        except (NotImplementedError, ModelError):
            continue
        if np.isfinite(centre).all():
            return kind, centre, new
    raise ModelError(
        f"The distribution of '{site.name}' has neither a mean nor a median to draw. Use "
        "jg.plots.predictive."
    )
