"""Predictions from few rows, which average over the hyperparameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.datasets import make_friedman1

import jigo as jg
from jigo.gp import RBF, Bounded, Fixed, GPRegressor, Linear, Matern, Periodic, averaging
from jigo.gp.hyperprior import log_hyperprior
from jigo.gp.search_space import SearchSpace

X, Y = make_friedman1(600, noise=1.0, random_state=3)


@pytest.fixture(scope="module")
def fitted():
    return GPRegressor().fit(X[:25], Y[:25])


@pytest.mark.parametrize("rows", [12, 40])
def test_intervals_cover_with_few_rows_and_many_inputs(rows):
    covered = []
    for first in range(0, 8 * rows, rows):
        gp = GPRegressor().fit(X[first : first + rows], Y[first : first + rows])
        low, high = gp.interval(X[320:])
        covered.append(np.mean((low < Y[320:]) & (Y[320:] < high)))
    assert 0.9 < np.mean(covered) < 0.99


def test_the_prediction_has_the_moments_of_the_mixture(fitted):
    old, y, new = X[:25], Y[:25], X[25:31]
    means, covariances = [], []
    for kernel, noise in zip(fitted.kernel_draws_, fitted.noise_variance_draws_, strict=True):
        K = kernel(np.vstack([old, new])) + 10 * y.var() + noise * np.eye(31)
        weights = np.linalg.solve(K[:25, :25], K[:25, 25:])
        means.append(y.mean() + (y - y.mean()) @ weights)
        covariances.append(K[25:, 25:] - K[25:, :25] @ weights)
    covariance = np.mean(covariances, 0) + np.cov(np.transpose(means), bias=True)
    assert len(means) > 20
    assert_allclose(fitted.predict(new), np.mean(means, 0))
    assert_allclose(fitted.predict(new, return_cov=True)[1], covariance, atol=1e-9)
    assert_allclose(fitted.predict(new, True), [np.mean(means, 0), covariance.diagonal() ** 0.5])


def test_leaving_one_out_is_close_to_refitting():
    x, y = X[:14, 3:4], Y[:14]
    found = GPRegressor().fit(x, y).leave_one_out()
    for row in (0, 5):
        rest = np.arange(14) != row
        (mean,), (sd,) = GPRegressor().fit(x[rest], y[rest]).predict(x[[row]], True)
        assert_allclose([found.mean[row], found.sd[row]], [mean, sd], atol=0.2 * sd)


def test_draws_follow_the_posterior_by_quadrature(monkeypatch):
    monkeypatch.setattr(averaging, "draw_count", lambda *_: 600)
    x, y, prior = X[:8, :1], Y[:8] - 14, jg.Uniform(5, 60)
    kernel = RBF(Fixed(0.3), Fixed(4.0))
    draws = GPRegressor(kernel, noise_variance=prior, mean=0.0).fit(x, y).noise_variance_draws_
    grid, (values, vectors) = np.linspace(5, 60, 2000), np.linalg.eigh(kernel(x))
    spectrum = values + grid[:, None]
    weights = softmax(-0.5 * ((y @ vectors) ** 2 / spectrum + np.log(spectrum)).sum(axis=1))
    for power in (1, 2):
        batches = (draws**power).reshape(20, -1).mean(axis=1)
        assert abs(batches.mean() - weights @ grid**power) < 4 * batches.std(ddof=1) / 20**0.5


def test_the_hyperpriors_gradient_agrees_with_differences():
    kernel = Matern() + Linear() + RBF(jg.LogNormal(0, 1)) * Periodic(jg.Gamma(2, 2), columns=0)
    space = SearchSpace(
        (kernel + Periodic(columns=1)).for_columns(2), None, None, X[:30, :2], Y[:30]
    )
    point = np.random.default_rng(0).normal(0, 0.3, len(space.bounds))
    expected = approx_fprime(point, lambda at: log_hyperprior(space, at)[0])
    assert_allclose(log_hyperprior(space, point)[1], expected, atol=1e-5)


def test_draws_keep_to_what_is_fixed_or_bounded():
    gp = GPRegressor(Matern(Bounded(0.2, 0.3), Fixed(9.0))).fit(X[:15, :1], Y[:15])
    lengths = np.ravel([kernel.lengthscale for kernel in gp.kernel_draws_])
    assert 0.2 <= lengths.min() < 0.25 < lengths.max() <= 0.3
    assert {kernel.variance for kernel in gp.kernel_draws_} == {9.0}


def test_draws_thin_out_as_the_rows_grow():
    fits = [GPRegressor().fit(X[:rows, :1], Y[:rows]) for rows in (20, 100, 300)]
    few, more, many = (len(gp.kernel_draws_) for gp in fits)
    assert few > more > many == 1


def test_a_file_keeps_the_draws(fitted, tmp_path):
    fitted.save(tmp_path / "gp.nc")
    assert_allclose(jg.load(tmp_path / "gp.nc").predict(X, True), fitted.predict(X, True), 1e-10)
