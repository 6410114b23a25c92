"""The scenes of a mixture learning and of a sampler exploring."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import stats

import jigo as jg
from jigo.diagnostics.density import hdr_levels
from jigo.mixture import GaussianMixture, PoissonMixture

rng = np.random.default_rng(0)
X = rng.normal(np.array([[0, 0, 0], [6, 4, 1]])[rng.integers(2, size=200)])
COUNTS = rng.poisson(rng.choice([2, 15], (200, 1)), (200, 2))
GIBBS = {"method": "gibbs", "n_draws": 5, "n_warmup": 0}
LAW = stats.multivariate_normal([1, -1], [[1, 0.8], [0.8, 2]])
DRAWS = LAW.rvs((2, 2000), random_state=0)


@jg.model
def correlated(extra):
    jg.param("x", jg.MultivariateNormal(LAW.mean, LAW.cov))
    if extra:
        jg.param("other", jg.Normal(0, 1))


def posterior(**extra):
    stats = {"diverging": np.broadcast_to(np.arange(2000) == 7, (2, 2000))}
    return jg.Posterior(
        correlated(bool(extra)), {"x": DRAWS, **extra}, stats, backend="", method=""
    )


@pytest.mark.parametrize(
    ("mixture", "data"),
    [
        (GaussianMixture(12), pd.DataFrame(X, columns=["$", "<", "c"])),
        (GaussianMixture(3, covariance_type="diag", **GIBBS), X),
        (GaussianMixture(3), X[:, 0].tolist()),
        (PoissonMixture(3), COUNTS[:, 0]),
        (PoissonMixture(3), COUNTS),
    ],
)
def test_a_mixture_is_filmed_to_its_final_fit(mixture, data, tmp_path):
    film = jg.animate(
        mixture.set_params(random_state=0), data, tmp_path / "m.gif", frames=3, dpi=50
    )
    with Image.open(tmp_path / "m.gif") as picture:
        assert picture.n_frames == 3
    assert film.scene.captions[-1][1].endswith(f"2 of {mixture.n_components}")


def test_an_outline_holds_the_stated_share_of_its_component():
    mixture = GaussianMixture(4, random_state=0)
    film = jg.animate(mixture, X[:, :2], prob=0.9)
    outline = film.still(film.steps[-1:]).axes[0].collections[0].get_paths()[0].vertices
    centred = outline - mixture.fit(X[:, :2]).means_[0]
    distances = np.sum(centred @ np.linalg.inv(mixture.covariances_[0]) * centred, axis=1)
    assert_allclose(stats.chi2(2).cdf(distances), 0.9)


def test_a_walk_shows_its_draws_over_the_models_density(tmp_path):
    film = jg.animate(posterior(), tmp_path / "walk.html", frames=3, dpi=50)
    assert (tmp_path / "walk.html").exists()
    target = film.scene.target
    density = LAW.pdf(np.stack(np.meshgrid(target.x, target.y), axis=-1))
    assert_allclose(target.cells / target.cells.max(), density / density.max())
    # A normal's contour that holds p lies at 1 - p of its peak.
    assert_allclose(
        hdr_levels(target.cells, (0.8, 0.5)) / target.cells.max(), [0.2, 0.5], atol=0.02
    )
    past, divergent, *trails = film.still([10]).axes[0].lines
    assert_array_equal(past.get_xydata(), DRAWS[:, :10].reshape(-1, 2))
    assert_array_equal(divergent.get_xydata(), DRAWS[:, 7])
    assert_array_equal(trails[1].get_xydata()[-1], DRAWS[1, 9])
    with pytest.raises(jg.ModelError, match="step=0"):
        film.still([0])


def test_two_of_more_coordinates_get_an_estimated_density():
    post = posterior(other=rng.normal(size=(2, 2000)))
    with pytest.raises(jg.ModelError, match="3 coordinates"):
        jg.animate(post)
    target = jg.animate(post, names=["x[1]", "x[0]"]).scene.target
    density = LAW.pdf(np.stack(np.meshgrid(target.x, target.y)[::-1], axis=-1))
    assert not target.exact
    assert np.abs(target.cells - density / density.sum()).sum() < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "data is missing"),
        ({"data": X, "truth": 1}, "truth="),
        ({"data": X, "prob": 2}, "prob"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.animate(GaussianMixture(), **options)


def test_a_fit_without_its_model_is_animated_from_the_draws(tmp_path):
    posterior().save(tmp_path / "fit.nc")
    assert "estimated" in jg.animate(jg.load(tmp_path / "fit.nc"), frames=2).scene.note


def test_the_running_mean_skips_what_is_not_finite():
    post = posterior(other=np.where(DRAWS[..., 0] > 0, 2.0 + DRAWS[..., 1] * 1e-6, np.nan))
    assert jg.animate(post, names=["x[0]", "other"], frames=2).scene.captions[-1][1].endswith(" 2)")


def test_options_that_do_not_apply_are_refused():
    with pytest.raises(jg.ModelError, match="prob=7"):
        jg.animate(posterior(), prob=7)
    for arguments in (posterior(),), (GaussianMixture(2), X):
        with pytest.raises(jg.ModelError, match="label='x' names one axis"):
            jg.animate(*arguments, label="x")
