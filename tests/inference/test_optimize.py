import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import jigo as jg


@jg.model
def regression(X, y, prior, noise=1.0):
    jg.observe("y", jg.Normal(X @ jg.param("beta", prior, shape=X.shape[1]), noise), y)


@jg.model
def logistic(X, y):
    jg.observe("y", jg.Bernoulli(logits=X @ jg.param("beta", jg.Normal(0, 1), shape=X.shape[1])), y)


@jg.model
def hierarchy(y, sigma):
    mu, tau = jg.param("mu", jg.Normal(0, 5)), jg.param("tau", jg.HalfCauchy(5))
    jg.observe("y", jg.Normal(jg.param("theta", jg.Normal(mu, tau), shape=len(y)), sigma), y)


@jg.model
def mixture(y):
    mu = jg.param("mu", jg.Normal(0, 5), shape=2)
    sigma = jg.param("sigma", jg.HalfNormal(2), shape=2)
    jg.observe("y", jg.Mixture(np.array([0.5, 0.5]), jg.Normal(mu, sigma)), y)


def one_parameter(prior, likelihood=None, y=None):
    def model():
        x = jg.param("x", prior)
        if likelihood:
            jg.observe("y", likelihood(x), y)

    return jg.Model(model)


def sparse_data(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    return X, X[:, :3] @ [2.0, -1.0, 0.5] + rng.normal(size=rows)


@pytest.mark.parametrize("columns", [8, 400])
def test_a_normal_prior_gives_ridge_regression(columns):
    X, y = sparse_data(100, columns)
    found = jg.optimize(regression(X, y, jg.Normal(0, 0.5), 2.0), seed=0)
    expected = Ridge(alpha=16, fit_intercept=False).fit(X, y).coef_
    np.testing.assert_allclose(found["beta"], expected, atol=1e-6)


@pytest.mark.parametrize("columns", [10, 60, 400])
def test_a_laplace_prior_gives_the_lasso_with_exact_zeros(columns):
    X, y = sparse_data(100, columns)
    found = jg.optimize(regression(X, y, jg.Laplace(0, 0.05)), seed=0)["beta"]
    expected = Lasso(alpha=0.2, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(X, y).coef_
    assert (expected == 0).sum() >= 3
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_array_equal(found == 0, expected == 0)


def test_a_laplace_likelihood_gives_median_regression():
    X, y = sparse_data(101, 4)

    def model():
        jg.observe("y", jg.Laplace(X @ jg.param("beta", jg.Flat(), shape=4), 1.0), y)

    expected = QuantileRegressor(alpha=0, fit_intercept=False).fit(X, y).coef_
    np.testing.assert_allclose(jg.optimize(jg.Model(model), seed=0)["beta"], expected, atol=1e-6)


def test_the_jacobian_is_left_out():
    found = jg.optimize(one_parameter(jg.Gamma(3, 1)), seed=0)
    assert found["x"] == pytest.approx(2, abs=1e-7)
    assert found.log_density == pytest.approx(stats.gamma(3).logpdf(2))


def test_least_squares_on_scales_that_differ_by_ten_orders():
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(500), rng.normal(67, 4, 500), 1e6 * rng.normal(size=500)])
    y = X @ [-60_000, 1200, 1e-3] + 19_000 * rng.normal(size=500)

    @jg.model
    def earnings(X, y):
        beta = jg.param("beta", jg.Normal(0, 1), shape=3)
        sigma = jg.param("sigma", jg.HalfNormal(1))
        jg.deterministic("variance", jnp.square(sigma))
        jg.observe("y", jg.Normal(X @ beta, sigma), y)

    found = jg.optimize(earnings(X, y), prior=False, seed=0)
    beta, (squares,), *_ = np.linalg.lstsq(X, y)
    np.testing.assert_allclose(found["beta"], beta, rtol=1e-6)
    assert found["variance"] == pytest.approx(squares / 500, rel=1e-6)
    assert list(found) == ["beta", "sigma", "variance"]


def test_logistic_regression_with_and_without_the_prior():
    X, y = sparse_data(200, 4)
    model = logistic(X, y > 0)
    for prior in (True, False):
        root = optimize.root(
            lambda b, p=prior: X.T @ ((y > 0) - special.expit(X @ b)) - p * b, [0] * 4
        )
        found = jg.optimize(model, prior=prior, seed=0)
        np.testing.assert_allclose(found["beta"], root.x, atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "likelihood", "y", "expected"),
    [
        (jg.Beta(1, 1), jg.Bernoulli, [1, 1, 1], 1.0),
        (jg.Exponential(1), None, None, 0.0),
        (jg.Flat(low=0), jg.Poisson, [0, 0], 0.0),
        (jg.Uniform(2, 3), lambda x: jg.Normal(x, 1), [0.0, 1.0], 2.0),
        (jg.Flat(low=0), lambda x: jg.Uniform(0, x), [0.3, 1.7, 0.9], 1.7),
        (jg.Dirichlet(np.ones(3)), jg.Categorical, [0, 0, 0, 2], [0.75, 0.0, 0.25]),
        (jg.VonMises(3.0, 2.0), None, None, 3.0),
    ],
)
def test_an_optimum_on_or_near_a_bound(prior, likelihood, y, expected):
    found = jg.optimize(one_parameter(prior, likelihood, y), seed=0)
    np.testing.assert_allclose(found["x"], expected, atol=1e-6)


def test_restarts_find_the_higher_mode():
    def log_density(x):
        return jnp.logaddexp(-50 * (x[0] + 0.1) ** 2, 1 - 200 * (x[0] - 0.4) ** 2)

    model = jg.from_log_density(log_density, [0.0])
    assert jg.optimize(model, restarts=0, seed=0)["x"] == pytest.approx([-0.1], abs=1e-3)
    assert jg.optimize(model, restarts=30, seed=0)["x"] == pytest.approx([0.4], abs=1e-3)


def test_separable_outcomes_have_no_maximum_likelihood():
    X, _ = sparse_data(60, 3)
    rare = np.arange(60) < 5
    noisy = np.random.default_rng(2).random(60) < 0.5
    complete = logistic(X, X[:, 0] > X[:, 1])
    partial = logistic(np.column_stack([X, 1 + rare, np.ones(60)]), noisy | rare)
    for model in (complete, partial):
        for seed in range(3):
            with pytest.raises(jg.ModelError, match=r"no finite optimum.*'beta' goes to infinity"):
                jg.optimize(model, prior=False, seed=seed)
        assert np.abs(jg.optimize(model, seed=0)["beta"]).max() < 5


def test_a_scale_that_collapses_is_refused():
    y, sigma = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18.0]])
    cases = [
        (hierarchy(y, sigma), "tau"),
        (mixture(np.array([-1.0, -1.0, 1.0, 1.0])), "sigma"),
        (one_parameter(jg.Gamma(0.5, 1)), "x"),
        (one_parameter(jg.Beta(0.5, 0.5), jg.Bernoulli, [1, 1]), "x"),
    ]
    for model, name in cases:
        for seed in range(3):
            with pytest.raises(jg.ModelError, match=f"no finite optimum.*'{name}'"):
                jg.optimize(model, seed=seed)


def test_a_proper_mode_is_preferred_to_a_spike():
    rng = np.random.default_rng(3)
    y = np.concatenate([rng.normal(-2, 0.5, 50), rng.normal(2, 0.5, 50)])
    found = jg.optimize(mixture(y), prior=False, seed=0)
    np.testing.assert_allclose(np.sort(found["mu"]), [y[:50].mean(), y[50:].mean()], atol=1e-3)
    assert jg.optimize(hierarchy(y[::10], 0.1), seed=0)["tau"] > 1


def test_parameters_that_the_data_cannot_tell_apart():
    X, y = sparse_data(30, 3)
    with pytest.warns(jg.ConvergenceWarning, match="not unique.*'beta'"):
        jg.optimize(regression(X[:, [0, 0, 1]], y, jg.Flat()), seed=0)
    with pytest.raises(jg.ModelError, match="'mu' does not enter the likelihood"):
        jg.optimize(hierarchy(y, 1.0), prior=False)


@pytest.mark.parametrize("setting", [{"restarts": -1}, {"seed": 0.5}, {"prior": "no"}])
def test_bad_settings_are_named(setting):
    with pytest.raises(jg.ModelError, match=f"{next(iter(setting))}="):
        jg.optimize(one_parameter(jg.Normal(0, 1)), **setting)
