"""`animate`: choose the steps and the scene for a conjugate prior and its data."""

import os
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from .. import conjugate
from ..conjugate.data import Rows
from ..errors import ModelError
from .animation import Animation
from .band import Band
from .curves import Curves
from .regions import Ellipses, MeanAndPrecision
from .scene import Scene
from .story import Story
from .triangle import Triangle


def animate(
    prior: conjugate.Conjugate,
    data: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    truth: Any = None,
    level: float = 0.95,
    frames: int = 100,
    fps: float = 12.5,
    dpi: float = 128,
    title: str = "",
    label: str | None = None,
    names: Sequence[Any] | None = None,
    **options: Any,
) -> Animation:
    """Show the posterior as `prior` learns from `data`, one row after another.

    Args:
        prior: Any state from `jigo.conjugate`.
        data: What its `update` takes; for a regression, the pair (X, y).
        path: A .gif, .html or .mp4 file to write. The result also plays in a notebook.
        truth: The true value of what is drawn, to mark it.
        level: The probability in the credible interval or region.
        frames: The most frames. Longer data are thinned, more so as N grows.
        fps: Frames per second.
        dpi: Pixels per inch of a picture that is usually 5 by 3.75 inches.
        title: Text for the top right corner.
        label: The horizontal axis of a single curve or of a regression line.
        names: What to call the arms, the parameter's elements, or a regression's x and y.
        **options: Passed to `update`, such as `trials` or `exposure`.
    """
    if not isinstance(prior, conjugate.Conjugate):
        raise ModelError(
            f"prior is {prior!r}; expected a state such as jg.conjugate.BetaBernoulli(1, 1)."
        )
    data = list(data) if isinstance(data, Iterator) else data
    regression = isinstance(prior, conjugate.LinearRegression)
    if regression and not (isinstance(data, tuple | list) and len(data) == 2):
        raise ModelError(f"data is a {type(data).__name__}; a regression needs the pair (X, y).")
    arguments = tuple(data) if regression else (data,)
    rows = prior.read(*arguments, **options)

    def stage(steps: Sequence[int]) -> Scene:
        if not len(steps):
            raise ModelError("steps is empty; expected at least one number of observations.")
        states = prior.history(*arguments, steps=[0, *steps], **options)
        # A table of one column is one arm, which every scene can show.
        states = states[(slice(None), *(0 if n == 1 else slice(None) for n in states.arms[1:]))]
        return _scene(Story(states, level, truth, str(title), label, names), list(steps), rows)

    animation = Animation(stage, thin(len(rows), frames), fps, dpi)
    if path is not None:
        animation.save(path)
    return animation


def thin(rows: int, frames: int) -> list[int]:
    """At most `frames` steps from 0 to `rows`: one by one at first, then in a constant ratio.

    A posterior's width goes as 1/√N, so equal ratios of N make equal changes in the picture.
    """
    if not isinstance(frames, Integral) or frames < 2:
        raise ModelError(f"frames is {frames!r}; expected a whole number from 2.")
    steps = [0]
    for left in range(min(frames - 1, rows), 0, -1):
        last = steps[-1]
        step = round(last * (rows / last) ** (1 / left)) if last else 1
        steps.append(rows if left == 1 else min(max(step, last + 1), rows - left + 1))
    return steps


def _scene(story: Story, steps: list[int], rows: Rows) -> Scene:
    states, one_arm = story.states, len(story.states.arms) == 1
    if isinstance(states, conjugate.DirichletCategorical):
        if one_arm and len(states.categories) == 3:
            return Triangle(story)
        return Curves(story, list(states.categories))
    if isinstance(states, conjugate.NormalGamma) and one_arm:
        return MeanAndPrecision(story)
    if not isinstance(states, conjugate.LinearRegression | conjugate.NormalWishart):
        return Curves(story, [])
    if isinstance(states, conjugate.LinearRegression) and one_arm and len(rows):
        y, X = (column.values.reshape(len(rows), -1).astype(float) for column in rows.columns)
        y, X = y[:, 0], np.c_[np.ones((len(rows), int(states.intercept))), X]
        used = X[~np.isnan(y)]
        varying = np.flatnonzero((used != used[:1]).any(axis=0))
        if len(varying) == 1:
            return Band(story, steps, X, y, int(varying[0]))
    parameter = next(iter(story.marginals))
    elements = [f"{parameter}[{index}]" for index in range(states.mean.shape[-1])]
    return Ellipses(story, elements) if one_arm and len(elements) == 2 else Curves(story, elements)
