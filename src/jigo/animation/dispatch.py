"""`animate`: choose the steps and the scene for a conjugate prior, a mixture or a posterior."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jigo import conjugate
from jigo.animation.animation import Animation
from jigo.animation.scenes.base import Scene
from jigo.animation.scenes.conjugate import UpdateHistory
from jigo.animation.scenes.contours import BivariateStudentScene, NormalGammaScene
from jigo.animation.scenes.density import DensityScene
from jigo.animation.scenes.regression import RegressionScene
from jigo.animation.scenes.simplex import SimplexScene
from jigo.data import checked_steps
from jigo.errors import ModelError
from jigo.runtime import require_count, require_probability

SceneFactory = Callable[[Sequence[int]], Scene]
#: At the default rate these play for 13 minutes.
MOST_FRAMES = 10_000
_TWO_AXES = "label={!r} names one axis, but this picture has two. Give names= instead."


def animate(
    prior: Any,
    data: Any = None,
    path: str | os.PathLike[str] | None = None,
    *,
    truth: Any = None,
    prob: float = 0.95,
    frames: int = 100,
    fps: float = 12.5,
    dpi: float = 128,
    title: str = "",
    label: str | None = None,
    names: Sequence[Any] | None = None,
    **options: Any,
) -> Animation:
    """Show the posterior as `prior` learns from `data`, one row after another.

    `animate(mixture, X, path)` shows a mixture's iterations, and `animate(post, path)` the draws of
    a `Posterior` over its contours.

    Args:
        prior: Any state from `jigo.conjugate`, a mixture from `jigo.mixture`, or a `Posterior`.
        data: What `update` or `fit` takes; for a regression, the pair (X, y).
        path: A .gif, .html or .mp4 file to write. The result also plays in a notebook.
        truth: The true value of what is drawn, to mark it.
        prob: The probability in the credible interval or region. A `Posterior` has fixed contours.
        frames: The most frames. Longer data are thinned, more so as N grows.
        fps: Frames per second.
        dpi: Pixels per inch of a picture that is usually 5 by 3.75 inches.
        title: Text for the top right corner.
        label: The horizontal axis of a single curve or of a regression line.
        names: What to call the arms, the parameter's elements, a regression's x and y, or
            a mixture's columns. For a `Posterior`, the two elements to show.
        **options: Passed to `update`, such as `trials` or `exposure`.
    """
    require_probability("prob", prob)
    if isinstance(prior, conjugate.Conjugate):
        make_scene, rows = _conjugate_scenes(prior, data, prob, truth, label, names, options)
        steps = thin(rows, frames)
    else:
        if isinstance(data, str | os.PathLike) and path is None:
            data, path = None, data
        if unused := [*options, *["truth"] * (truth is not None)]:
            raise ModelError(f"{unused[0]}= is only for a conjugate prior. Leave it out.")
        make_scene, count = _iteration_scenes(prior, data, prob, label, names)
        steps = [step + 1 for step in thin(count - 1, frames)]

    def titled(steps: Sequence[int]) -> Scene:
        if not len(steps):
            raise ModelError("steps is empty; expected at least one step to show.")
        scene = make_scene(steps)
        scene.title = str(title)
        return scene

    animation = Animation(titled, steps, fps, dpi)
    if path is not None:
        animation.save(path)
    return animation


def _conjugate_scenes(
    prior: conjugate.Conjugate,
    data: Any,
    prob: float,
    truth: Any,
    label: str | None,
    names: Sequence[Any] | None,
    options: dict[str, Any],
) -> tuple[SceneFactory, int]:
    """The scenes of conjugate learning, and the number of rows."""
    if data is None:
        raise ModelError("data is missing; expected the observations for the prior to learn from.")
    data = list(data) if isinstance(data, Iterator) else data
    regression = isinstance(prior, conjugate.LinearRegression)
    if regression and not (isinstance(data, tuple | list) and len(data) == 2):
        raise ModelError(f"data is a {type(data).__name__}; a regression needs the pair (X, y).")
    arguments = tuple(data) if regression else (data,)
    rows = prior.read(*arguments, **options)

    def make_scene(steps: Sequence[int]) -> Scene:
        states = prior.history(*arguments, steps=[0, *checked_steps(steps, len(rows))], **options)
        # A table of one column is one arm, which every scene can show.
        states = states[(slice(None), *(0 if n == 1 else slice(None) for n in states.arms[1:]))]
        return _scene(
            UpdateHistory(states, prob, truth, label, names),
            list(steps),
            [column.values for column in rows.columns],
        )

    return make_scene, len(rows)


def _iteration_scenes(
    subject: Any, data: Any, prob: float, label: str | None, names: Sequence[Any] | None
) -> tuple[SceneFactory, int]:
    """The scenes of a sampler or a mixture, and the number of its draws or iterations."""
    # A conjugate animation should not have to load the modelling layer or scikit-learn.
    from jigo.posterior import Posterior

    if isinstance(subject, Posterior):
        from jigo.animation.scenes.sampler import SamplerScene, density_grid

        if data is not None:
            raise ModelError("A Posterior needs no data. Write jg.animate(post, 'walk.gif').")
        if label is not None:
            raise ModelError(_TWO_AXES.format(label))
        plane = density_grid(subject, names)
        return lambda steps: SamplerScene(plane, _within(steps, subject.draws)), subject.draws

    from jigo.animation.scenes.mixture import MixtureHistogramScene, MixtureScatterScene
    from jigo.mixture import GaussianMixture, PoissonMixture

    if not isinstance(subject, GaussianMixture | PoissonMixture):
        raise ModelError(
            f"prior is {subject!r:.60}; expected a state such as jg.conjugate.BetaBernoulli(1, 1), "
            "a GaussianMixture, a PoissonMixture or a Posterior."
        )
    if data is None:
        raise ModelError("data is missing; expected the rows for the mixture to learn from.")
    X = np.asanyarray(data)
    columns = getattr(data, "columns", [getattr(data, "name", None) or "x"] * (X.ndim == 1))
    X = X[:, None] if X.ndim == 1 else X
    fits, X = subject.history(X), np.asarray(X, float)
    if label is not None:
        if X.shape[1] > 1:
            raise ModelError(_TWO_AXES.format(label))
        names = [label]
    if names is None:
        names = list(columns) or [f"column {k}" for k in range(X.shape[1])]
    if len(names) < min(X.shape[1], 2):
        raise ModelError(f"names is {names}; expected one for each of the columns that are drawn.")
    kind, labels = (
        MixtureHistogramScene if X.shape[1] == 1 else MixtureScatterScene,
        list(map(str, names)),
    )

    def make_scene(steps: Sequence[int]) -> Scene:
        return kind([fits[step - 1] for step in _within(steps, len(fits))], steps, X, labels, prob)

    return make_scene, len(fits)


def _within(steps: Sequence[int], count: int) -> Sequence[int]:
    for step in steps:
        require_count("step", step, 1, count)
    return steps


def thin(rows: int, frames: int) -> list[int]:
    """At most `frames` steps from 0 to `rows`: one by one at first, then in a constant ratio.

    A posterior's width goes as 1/√N, so equal ratios of N make equal changes in the picture.
    """
    require_count("frames", frames, 2)
    if min(frames, rows + 1) > MOST_FRAMES:
        raise ModelError(
            f"frames is {frames:,}, but an animation has at most {MOST_FRAMES:,}. Lower it: the "
            "frames still reach the last row."
        )
    steps = [0]
    for left in range(min(frames - 1, rows), 0, -1):
        last = steps[-1]
        step = round(last * (rows / last) ** (1 / left)) if last else 1
        steps.append(rows if left == 1 else min(max(step, last + 1), rows - left + 1))
    return steps


def _scene(history: UpdateHistory, steps: list[int], data: list[np.ndarray]) -> Scene:
    """The scene that suits the family and its shape. `data` are a regression's y and X."""
    states, one_arm = history.states, len(history.states.arms) == 1
    if isinstance(states, conjugate.DirichletCategorical):
        if one_arm and len(states.categories) == 3:
            return SimplexScene(history)
        return DensityScene(history, list(states.categories))
    if isinstance(states, conjugate.NormalGamma) and one_arm:
        return NormalGammaScene(history)
    if not isinstance(states, conjugate.LinearRegression | conjugate.NormalWishart):
        return DensityScene(history, [])
    if isinstance(states, conjugate.LinearRegression) and one_arm and (rows := len(data[0])):
        y, X = (values.reshape(rows, -1).astype(float) for values in data)
        y, X = y[:, 0], np.c_[np.ones((rows, int(states.intercept))), X]
        used = X[~np.isnan(y)]
        varying = np.flatnonzero((used != used[:1]).any(axis=0))
        if len(varying) == 1:
            return RegressionScene(history, steps, X, y, int(varying[0]))
    parameter = next(iter(history.marginals))
    elements = [f"{parameter}[{index}]" for index in range(states.mean.shape[-1])]
    return (
        BivariateStudentScene(history, elements)
        if one_arm and len(elements) == 2
        else DensityScene(history, elements)
    )
