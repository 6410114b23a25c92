import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg


@jg.model
def regression(X, y, prior):
    jg.observe("y", jg.Normal(X @ jg.param("beta", prior, shape=X.shape[1]), 0.7), y)


def assert_gaussian(draws, mean, covariance):
    """Standardised by the truth, independent draws have moments with known standard errors."""
    draws = draws.reshape(-1, len(mean))
    z = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(z.mean(1)).max() < 4 / np.sqrt(len(draws))
    assert np.abs(np.cov(z) - np.eye(len(mean))).max() < 4 * np.sqrt(2 / len(draws))


def test_a_linear_gaussian_model_is_exact_however_ill_conditioned():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(40), rng.normal(2000, 1, 40), 1e-2 * rng.normal(size=40)])
    y = X @ [3.0, 0.01, 20.0] + 0.7 * rng.normal(size=40)
    post = jg.laplace(regression(X, y, jg.Normal(0, 100)), seed=0)
    covariance = np.linalg.inv(X.T @ X / 0.49 + np.eye(3) / 1e4)
    mean = covariance @ X.T @ y / 0.49
    joint = stats.norm(X @ mean, 0.7).logpdf(y).sum() + stats.norm(0, 100).logpdf(mean).sum()
    evidence = joint + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    assert isinstance(post, jg.Posterior)
    assert post["beta"].shape == (4, 1000, 3)
    assert post.log_evidence == pytest.approx(evidence, abs=1e-6)
    np.testing.assert_allclose(post.mode["beta"], mean, rtol=1e-5)
    assert_gaussian(post["beta"], mean, covariance)


def test_a_gaussian_hierarchy_is_exact_in_the_coordinates_that_it_gets():
    y = np.array([1.0, -0.5, 2.0, 0.3])

    def model():
        theta = jg.param("theta", jg.Normal(jg.param("mu", jg.Normal(0, 3)), 2), shape=4)
        jg.observe("y", jg.Normal(theta, 0.5), y)

    post = jg.laplace(jg.Model(model), seed=0)
    prior = 9 + 4 * np.eye(4)
    evidence = stats.multivariate_normal(np.zeros(4), prior + 0.25 * np.eye(4)).logpdf(y)
    covariance = np.linalg.inv(np.linalg.inv(prior) + 4 * np.eye(4))
    assert post.log_evidence == pytest.approx(evidence, abs=1e-7)
    assert_gaussian(post["theta"], covariance @ y * 4, covariance)


def test_the_jacobian_is_included():
    post = jg.laplace(jg.Model(lambda: jg.param("x", jg.Gamma(3, 1))), seed=0)
    assert post.mode["x"] == pytest.approx(3, abs=1e-6)
    assert_gaussian(np.log(post["x"]), [np.log(3)], [[1 / 3]])
    height = stats.gamma(3).logpdf(3) + np.log(3)
    assert post.log_evidence == pytest.approx(height + np.log(2 * np.pi / 3) / 2, abs=1e-6)


def test_a_centred_hierarchy_has_no_spike():
    y, sigma = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18.0]])

    def model():
        mu, tau = jg.param("mu", jg.Normal(0, 5)), jg.param("tau", jg.HalfCauchy(5))
        jg.observe("y", jg.Normal(jg.param("theta", jg.Normal(mu, tau), shape=8), sigma), y)

    with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
        post = jg.laplace(jg.Model(model), seed=0)
    log_tau = np.linspace(-8, 6, 400)
    heights = [
        stats.multivariate_normal(np.zeros(8), 25 + np.diag(tau**2 + sigma**2)).pdf(y)
        * stats.halfcauchy(0, 5).pdf(tau)
        * tau
        for tau in np.exp(log_tau)
    ]
    assert np.log(post.mode["tau"]) == pytest.approx(log_tau[np.argmax(heights)], abs=0.3)
    assert post.log_evidence == pytest.approx(np.log(np.trapezoid(heights, log_tau)), abs=0.3)


def test_evidence_needs_normalised_priors():
    post = jg.laplace(jg.from_log_density(lambda x: -jnp.sum((x - 3) ** 2) / 8, [0, 0]), seed=0)
    assert_gaussian(post["x"], [3, 3], 4 * np.eye(2))
    with pytest.raises(jg.ModelError, match="'x' has an improper prior"):
        _ = post.log_evidence
    prior = jg.Ordered(jg.Normal(np.array([-9.0, 9.0]), 1))
    with pytest.raises(jg.ModelError, match="'x' is not normalised"):
        _ = jg.laplace(jg.Model(lambda: jg.param("x", prior)), seed=0).log_evidence


def test_a_posterior_without_a_smooth_peak_is_refused():
    X, y = np.ones((5, 2)), np.zeros(5)
    for model in (regression(X, y, jg.Flat()), regression(X[:, :1], y, jg.Laplace(0, 1))):
        with pytest.raises(jg.ModelError, match="no smooth peak along 'beta'"):
            jg.laplace(model, seed=0)


def test_a_poor_fit_gives_one_warning():
    model = jg.Model(lambda: jg.param("x", jg.StudentT(1.5, 0, 1), shape=12))
    with pytest.warns(jg.ConvergenceWarning, match=r"Pareto k.*jg\.sample") as caught:
        jg.laplace(model, seed=0)
    assert len(caught) == 1


@pytest.mark.parametrize("setting", [{"draws": 0}, {"chains": 1.5}, {"restarts": -1}, {"seed": -1}])
def test_bad_settings_are_named(setting):
    with pytest.raises(jg.ModelError, match=f"{next(iter(setting))}="):
        jg.laplace(jg.Model(lambda: jg.param("x", jg.Normal(0, 1))), **setting)
