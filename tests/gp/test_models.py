"""Gaussian processes inside models, against closed forms and quadrature."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import jigo as jg
from jigo.diagnostics.ess_rhat import mcse
from jigo.gp import RBF, GPRegressor, Marginal, Matern, Periodic, White, latent

_rng = np.random.default_rng(0)
x = np.r_[_rng.uniform(0, 6, 14).round(1), 2.0, 2.0]
y = np.sin(x) + 0.3 * _rng.normal(size=len(x))
NEW = np.array([6.5, 2.0, -0.5, 3.33])
KERNELS = {"dense": RBF(1.2, 0.8) + White(0.02), "filter": Matern(1.2, 0.8) + White(0.02)}


def regression(kernel, X=x, outcomes=y, mean=0.0):
    gp = GPRegressor(kernel, noise_variance=0.09, mean=mean, optimize=False, solver="exact")
    return gp.fit(X.reshape(len(X), -1), outcomes)


def assert_normal(draws, mean, covariance):
    """Independent draws have these moments, within 4.5 standard errors."""
    sd, count = covariance.diagonal() ** 0.5, len(draws)
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / count**0.5
    assert (
        np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 4.5 * (2 / count) ** 0.5
    )


def assert_mean(draws, expected):
    """Chains of shape (chain, draw, element) have this mean, within 4.5 Monte Carlo errors."""
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - expected) < 4.5 * mcse(draws)[0])


@pytest.mark.parametrize("name", KERNELS)
def test_marginal_is_a_multivariate_normal(name):
    noise = np.linspace(0.05, 0.2, len(x))
    marginal = Marginal(KERNELS[name], x, noise, mean=0.1 * x)
    covariance = regression(KERNELS[name]).kernel_(x) + np.diag(noise)
    replicates = np.stack([y, -y])
    expected = multivariate_normal(0.1 * x, covariance).logpdf(replicates)
    assert_allclose(marginal.log_prob(replicates), expected, rtol=1e-10)
    assert_allclose([marginal.mean, marginal.variance], [0.1 * x, covariance.diagonal()])
    assert_normal(marginal.sample(1500, seed=0), 0.1 * x, covariance)


@pytest.mark.parametrize("name", KERNELS)
def test_conditional_agrees_with_the_regressor(name):
    gp = regression(KERNELS[name], x[1:], y[1:], mean=0.5)
    mean, covariance = gp.predict(NEW[:, None], return_cov=True, noise=False)
    conditional = Marginal(KERNELS[name], x, 0.09, 0.5).conditional(NEW, np.r_[np.nan, y[1:]])
    assert_allclose([conditional.mean, conditional.variance], [mean, covariance.diagonal()])
    expected = multivariate_normal(mean, covariance).logpdf(np.sin(NEW))
    assert_allclose(conditional.log_prob(np.sin(NEW)), expected, rtol=1e-8)
    assert_normal(conditional.sample(600, seed=0), mean, covariance)


@pytest.mark.parametrize("family", [RBF, Matern])
def test_full_bayes_over_a_length_scale_agrees_with_quadrature(family):
    prior, outcomes = jg.LogNormal(0, 0.5), np.r_[np.nan, y[1:]]

    @jg.model
    def model(x, y, new=None):
        process = Marginal(family(jg.param("scale", prior)), x, 0.09)
        jg.observe("y", process, y)
        if new is not None:
            jg.observe("f", process.conditional(new, y))

    grid = np.linspace(0.1, 6, 60)
    fits = [regression(family(scale, 1.0), x[1:], y[1:]) for scale in grid]
    weights = np.exp([gp.log_marginal_likelihood_ for gp in fits] + prior.log_prob(grid))
    weights /= weights.sum()
    post = jg.sample(model(x, outcomes), draws=500, seed=0)
    assert post.backend == "native"
    assert_mean(post["scale"][..., None], weights @ grid)
    expected = weights @ [gp.predict(NEW[:, None]) for gp in fits]
    assert_mean(post.predict(new=NEW, seed=0)["f"], expected)
    draws = post.predict(x=NEW, seed=0)["y"]
    moments = np.array([gp.predict(NEW[:, None], return_std=True) for gp in fits])
    assert_mean(draws, expected)
    assert_mean(draws**2, weights @ (moments**2).sum(axis=1))


@jg.model
def smoother(kernel, X, y=None, basis=None, domain=None):
    f = latent("f", kernel, X, basis=basis, domain=domain)
    jg.observe("y", jg.Normal(f, 0.3), y)


@pytest.mark.parametrize(("width", "basis"), [(1, None), (2, None), (1, 40)])
def test_a_latent_function_agrees_with_the_regressor_at_old_and_new_inputs(width, basis):
    X, new = (np.c_[v, np.cos(v)][:, :width] for v in (x, NEW))
    kernel = Matern(1.2, 0.8)
    post = jg.sample(smoother(kernel, X, y, basis), seed=0)
    for draws, points in ((post["f"], X), (post.predict(X=new, seed=0)["f"], new)):
        mean, sd = regression(kernel, X).predict(points, return_std=True, noise=False)
        assert_mean(draws, mean)
        assert_mean((draws - mean) ** 2, sd**2)


def test_weights_of_sines_are_centred_where_the_data_hold_them():
    def counts(day, count):
        lengthscale = jg.param("lengthscale", jg.LogNormal(3, 0.5))
        variance = jg.param("variance", jg.LogNormal(-1, 1))
        f = latent("f", Matern(lengthscale, variance), day, basis=30)
        jg.observe("count", jg.Poisson(log_rate=1.5 + f), count)

    day = np.arange(150.0)
    model = jg.Model(counts, day, np.random.default_rng(0).poisson(np.exp(1.5 + np.sin(day / 16))))
    assert "f_z: centring" in model.explain()
    centred = jg.sample(model, seed=0)
    with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
        written = jg.sample(model, rewrite=False, seed=0)
    for name in "lengthscale", "variance":
        logs = [np.log(post[name])[..., None] for post in (centred, written)]
        assert abs(logs[0].mean() - logs[1].mean()) < 4 * np.hypot(*(mcse(x)[0] for x in logs))


def test_sines_reproduce_a_sum_of_kernels():
    kernel = RBF(1.0, 0.5) + 2.0 * Matern(0.7, nu=1.5)
    draws = smoother(kernel, x, basis=150, domain=(-5, 11)).simulate(20_000, seed=0)["f"]
    assert_normal(draws, 0, kernel(x))


def test_columns_of_a_data_frame_are_chosen_by_name():
    frame = pd.DataFrame({"other": x[::-1], "time": x})
    draws = smoother(RBF(1.0, columns="time"), frame).simulate(3000, seed=0)["f"]
    assert_normal(draws, 0, RBF(1.0)(x))


def test_a_negative_hyperparameter_is_impossible():
    @jg.model
    def model():
        jg.observe("y", Marginal(RBF(jg.param("scale", jg.Normal(0, 1))), x, 0.09), y)

    assert model().log_density({"scale": -1.0}) == -np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: smoother(RBF(), x), "lengthscale is None"),
        (lambda: smoother(RBF(1.0) + White(), x), "no part of a latent function"),
        (lambda: smoother(RBF(1.0), np.r_[x, np.nan]), "NaN at row 16, column 0"),
        (lambda: smoother(Periodic(1.0, 1.0), x, basis=9), "sum of RBF and Matern"),
        (lambda: smoother(RBF(1.0), np.c_[x, x], basis=9), "basis= needs one"),
        (lambda: smoother(RBF(1.0), x, basis=9, domain=(9, 0)), r"must be \(low, high\)"),
        (lambda: smoother(RBF(1.0), x, basis=9, domain=(1, 9)), "wider domain"),
        (lambda: Marginal(RBF(1.0), x, -0.1), "cannot be negative"),
        (lambda: Marginal(RBF(1.0), x, mean=[1, 2]), "there are 16 rows"),
        (lambda: Marginal(RBF(1.0), x, mean=x).conditional(NEW, y), "give mean="),
        (lambda: Marginal(RBF(1.0), x).conditional(NEW, y[1:]), "16 old inputs"),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises(jg.ModelError, match=message):
        make()
