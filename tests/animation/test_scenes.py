"""What the frames show."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats

import jigo as jg
from jigo import conjugate
from jigo.animation.dispatch import thin
from jigo.animation.frames import render
from jigo.animation.scenes.contours import BivariateStudentScene, NormalGammaScene
from jigo.animation.scenes.density import DensityScene
from jigo.animation.scenes.regression import RegressionScene
from jigo.animation.scenes.simplex import SimplexScene
from jigo.plots import theme

rng = np.random.default_rng(0)
FLIPS, COUNTS, LABELS = rng.random(300) < 0.3, rng.poisson(4, 300), rng.integers(3, size=300)
X = rng.normal(size=(300, 3))
Y = 1 + 2 * X[:, 0] + rng.normal(size=300)
LINE = conjugate.LinearRegression([0, 0], 1, 2, 2, intercept=True)

CASES = {
    "U-shaped beta": (DensityScene, conjugate.BetaBernoulli(0.01, 0.01), FLIPS, 0.3),
    "arms": (DensityScene, conjugate.BetaBernoulli(), FLIPS.reshape(-1, 3), [0.3, 0.3, 0.9]),
    "vague gamma": (DensityScene, conjugate.GammaPoisson(1e-6, 1e-6), COUNTS, 4),
    "waits": (DensityScene, conjugate.GammaExponential(1, 1), np.abs(Y), None),
    "huge mean": (DensityScene, conjugate.NormalKnownVariance(0, 1e20, 1), Y + 1e9, 1e9),
    "two categories": (DensityScene, conjugate.DirichletCategorical([1, 1]), FLIPS, [0.7, 0.3]),
    "five categories": (DensityScene, conjugate.DirichletCategorical([0.5] * 5), LABELS, None),
    "flat triangle": (SimplexScene, conjugate.DirichletCategorical([1] * 3), LABELS, [1 / 3] * 3),
    "sparse triangle": (SimplexScene, conjugate.DirichletCategorical([1e-3] * 3), 0 * LABELS, None),
    "normal": (NormalGammaScene, conjugate.NormalGamma(0, 1, 1, 1), Y, (1, 0.2)),
    "vague normal": (NormalGammaScene, conjugate.NormalGamma(0, 1e-3, 1e-3, 1e-3), Y, None),
    "plane": (BivariateStudentScene, conjugate.NormalWishart([0, 0], 1, 1.01, 1), X[:, :2], [0, 0]),
    "space": (DensityScene, conjugate.NormalWishart([0, 0, 0], 1, 4, 1), X, None),
    "line": (RegressionScene, LINE, (X[:, 0], Y), [1, 2]),
    "vague line": (
        RegressionScene,
        conjugate.LinearRegression([0, 0], 1e-6, 1e-3, 1e-3),
        (np.c_[X[:, 0], np.ones(300)], Y),
        None,
    ),
    "two predictors": (
        BivariateStudentScene,
        conjugate.LinearRegression([0, 0], 1, 2, 2),
        (X[:, :2], Y),
        None,
    ),
    "no rows": (BivariateStudentScene, LINE, ([], []), None),
}


@pytest.mark.parametrize("name", CASES)
def test_fast_frames_equal_plain_matplotlib(name):
    kind, prior, data, truth = CASES[name]
    scene = jg.animate(prior, data, truth=truth, frames=3).scene
    assert type(scene) is kind
    *_, fast = (pixels.astype(int) for pixels in render(scene, dpi=80))
    figure = theme.figure(*scene.size, dpi=80, layout="none")
    scene.draw(figure, len(scene.views) - 1)
    figure.canvas.draw()
    plain = np.asarray(figure.canvas.buffer_rgba()).astype(int)
    header = 51
    assert np.abs(fast - plain)[header:].max() == 0
    # Cached glyphs sit on whole pixels, so captions agree in the amount and place of their ink.
    ink = [(255 - picture[:header]).sum(axis=-1) for picture in (fast, plain)]
    assert_allclose(ink[0].sum(), ink[1].sum(), rtol=0.05)
    assert_allclose(*map(ndimage.center_of_mass, ink), rtol=0.05, atol=1)


def test_captions_and_curve_are_the_posterior():
    scene = jg.animate(conjugate.BetaBernoulli(2, 3), [4, 1], trials=10, prob=0.9).scene
    low, high = stats.beta(7, 18).interval(0.9)
    assert scene.captions[0][:2] == ("N = 0", "a = 2,  b = 3")
    assert scene.captions[2] == (
        "N = 2",
        "a = 7,  b = 18",
        f"90% interval:  {low:.2f} to {high:.2f}",
    )
    axes = scene.background(theme.figure(*scene.size), scene.views[2])
    x, y = axes[0].lines[0].get_data()
    assert_allclose(y, stats.beta.pdf(x, 2, 3))
    shade, curve = scene.artists(axes, 2)
    assert_allclose(curve.get_ydata(), stats.beta.pdf(curve.get_xdata(), 7, 18))
    assert_allclose([shade.get_xy()[:, 0].min(), shade.get_xy()[:, 0].max()], [low, high])


def test_axes_stay_readable_as_the_posterior_narrows():
    prior, data = conjugate.BetaBernoulli(0.5, 0.5), np.random.default_rng(0).random(10**6) < 0.02
    animation = jg.animate(prior, data)
    scene, states = animation.scene, prior.history(data, steps=animation.steps)
    views = [scene.background(theme.figure(5, 3), view)[0] for view in range(scene.views[-1] + 1)]
    assert len(views) < 15
    for view, low, high in zip(scene.views, *states.interval(), strict=True):
        left, right = views[view].get_xlim()
        assert left <= low < high <= right
        assert high - low > (right - left) / 10
        assert 0.5 < views[view].get_ylim()[1] * (right - left) < 50


@pytest.mark.parametrize(
    "prior",
    [
        conjugate.DirichletCategorical([2, 1, 1]),
        conjugate.DirichletCategorical([0.7, 3, 9]),
        conjugate.DirichletCategorical([0.5, 0.5, 0.5]),
        conjugate.DirichletCategorical([2e6, 3e6, 1e6]),
        conjugate.NormalGamma(1, 2, 1.5, 4),
        conjugate.NormalWishart([1, 2], 2, 4, [[1, 0.99], [0.99, 1]]),
    ],
    ids=repr,
)
def test_contours_hold_their_probability(prior):
    scene, count = jg.animate(prior, []).scene, 4000
    draws = prior.posterior.sample(count, seed=0)
    if isinstance(scene, SimplexScene):
        points = scene.place(draws.T).T
    else:
        points = (
            draws["mean"]
            if isinstance(scene, BivariateStudentScene)
            else np.c_[tuple(draws.values())]
        )
    masses = (0.95, 0.6)
    for mass, path in zip(masses, scene.contours(1, masses), strict=True):
        starts = np.flatnonzero(path.codes == path.MOVETO)[1:]
        rings = [type(path)(ring) for ring in np.split(path.vertices, starts)]
        inside = np.sum([ring.contains_points(points) for ring in rings], axis=0) % 2
        assert abs(inside.mean() - mass) < 4 * np.sqrt(mass * (1 - mass) / count)


def test_the_band_is_the_credible_interval_of_the_line():
    scene = jg.animate(LINE, (X[:20, 0], Y[:20])).scene
    line = LINE.update(X[:20, 0], Y[:20]).predict(scene.x, noise=False)
    assert_allclose(scene.band[-1], stats.t.interval(0.95, line.df, line.loc, line.scale))
    axes = scene.background(theme.figure(*scene.size), 0)
    assert_allclose(scene.artists(axes, 7)[0].get_ydata(), Y[:7])


@pytest.mark.parametrize("frames", [2, 3, 10, 100])
@pytest.mark.parametrize("rows", [0, 1, 9, 99, 100, 101, 10**7])
def test_thinning(rows, frames):
    steps = thin(rows, frames)
    assert (steps[0], steps[-1], len(steps)) == (0, rows, min(frames, rows + 1))
    assert np.all(np.diff(steps) > 0)


def test_a_still_shows_any_steps(tmp_path):
    animation = jg.animate(conjugate.BetaBernoulli(), FLIPS, frames=2, title="$a_{", label="$\\x$")
    figure = animation.still([0, 17, 299], columns=3)
    texts = [{text.get_text() for text in panel.texts} for panel in figure.subfigs]
    for found, n in zip(texts, (0, 17, 299), strict=True):
        assert {"$a_{", f"N = {n}", "prior:  a = 1,  b = 1"} <= found
    figure.savefig(tmp_path / "still.svg")
    assert (tmp_path / "still.svg").stat().st_size > 10_000
    with pytest.raises(jg.ModelError, match="from 0 to 300"):
        animation.still([301])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "beta"}, "prior is 'beta'"),
        ({"prior": LINE}, r"the pair \(X, y\)"),
        ({"data": [1, 0, 2]}, "row 2 is 2"),
        ({"path": "learning.avi"}, r"ends in \.gif, \.html, \.mp4"),
        ({"truth": [0.1, 0.2]}, "expected 1 finite"),
        ({"prior": conjugate.DirichletCategorical([1] * 3), "truth": [0.1, 0.2, 0.3]}, "sum to 1"),
        ({"names": ["a", "b"]}, "names is"),
        ({"prob": 95}, "prob=95"),
        ({"frames": 1}, "frames=1"),
        ({"fps": 0}, "fps is 0"),
        ({"dpi": "high"}, "dpi is 'high'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.animate(**{"prior": conjugate.BetaBernoulli(), "data": [1, 0, 1]} | options)


def test_truth_is_matched_by_name_and_checked():
    prior, truth = (
        conjugate.DirichletCategorical(1, "abc"),
        pd.Series({"c": 0.7, "a": 0.2, "b": 0.1}),
    )
    film = jg.animate(prior, list("abc"), truth=truth)
    assert_allclose(film.scene.truth, [0.2, 0.1, 0.7])
    with pytest.raises(jg.ModelError, match=r"steps is \[3 1\]"):
        film.still([3, 1])
    with pytest.raises(jg.ModelError, match="truth is 30"):
        jg.animate(conjugate.BetaBernoulli(), FLIPS, truth=30)
