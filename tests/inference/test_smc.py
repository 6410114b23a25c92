from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jigo as jg
from tests.modelling.helpers import assert_mean


def two_modes(distance, weight, initial):
    def log_density(x):
        return jnp.logaddexp(
            np.log(weight) - jnp.sum((x - distance) ** 2) / 2,
            np.log(1 - weight) - jnp.sum((x + distance) ** 2) / 2,
        )

    return jg.from_log_density(log_density, initial)


def assert_moments(post, name, mean, sd):
    table = post.summary(name)
    assert (np.abs(table["mean"] - mean) < 4 * table["mcse_mean"]).all()
    assert (np.abs(table["sd"] - sd) < 4 * table["mcse_sd"]).all()


def assert_evidence(post, expected):
    assert abs(post.log_evidence - expected) <= 4 * post.log_evidence_error + 1e-12 < 0.4


def test_an_equal_mixture():
    post = jg.smc(two_modes(2, 0.5, [0, 0]), seed=0)
    assert isinstance(post, jg.Posterior)
    assert_moments(post, "x", 0, np.sqrt(5))
    with pytest.raises(jg.ModelError, match="'x' has an improper prior"):
        _ = post.log_evidence


@pytest.mark.parametrize("initial", [[0, 0], [8, 8]])
def test_distant_modes_get_their_weights(initial):
    model = two_modes(8, 0.3, initial)
    for seed in range(3):
        share = (jg.smc(model, seed=seed)["x"][..., 0] > 0).mean()
        assert abs(share - 0.3) < 4 * np.sqrt(0.3 * 0.7 / 4000)


def test_regression_has_its_conjugate_evidence_with_an_honest_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    y = X @ [1.0, -2.0, 0.5] + rng.normal(size=30)

    def regression():
        sigma = jnp.sqrt(jg.param("variance", jg.InverseGamma(3, 2)))
        beta = jg.param("beta", jg.Normal(0, 2 * sigma), shape=3)
        jg.observe("y", jg.Normal(X @ beta, sigma), y)

    model = jg.Model(regression)
    exact = stats.multivariate_t(np.zeros(30), 2 / 3 * (np.eye(30) + 4 * X @ X.T), 6).logpdf(y)
    fits = [jg.smc(model, 500, seed=seed) for seed in range(12)]
    z = np.array([(fit.log_evidence - exact) / fit.log_evidence_error for fit in fits])
    assert abs(z.mean()) < 4 / np.sqrt(12)
    assert 0.4 < z.std() < 1.8
    covariance = np.linalg.inv(X.T @ X + np.eye(3) / 4)
    mean = covariance @ X.T @ y
    variance = (2 + (y @ y - y @ X @ mean) / 2) / (3 + 15 - 1)
    assert_moments(fits[0], "beta", mean, np.sqrt(variance * covariance.diagonal()))
    np.testing.assert_array_equal(jg.smc(model, 500, seed=0, cores=1)["beta"], fits[0]["beta"])


@pytest.mark.parametrize("noise", [0.01, 3.0])
def test_a_hierarchy_keeps_its_values_while_its_centring_changes(noise):
    y = np.random.default_rng(0).normal(4, 1, 6)

    def model():
        mu, tau = jg.param("mu", jg.Normal(1, 5)), jg.param("tau", jg.HalfNormal(2))
        jg.observe("y", jg.Normal(jg.param("theta", jg.Normal(mu, tau), shape=6), noise), y)

    tau = np.linspace(0, 12, 300)
    heights = stats.halfnorm(0, 2).pdf(tau) * [
        stats.multivariate_normal(np.ones(6), 25 + (t**2 + noise**2) * np.eye(6)).pdf(y)
        for t in tau
    ]
    total, first, second = (np.trapezoid(heights * tau**k, tau) for k in range(3))
    post = jg.smc(jg.Model(model), 2500, seed=0)
    assert_evidence(post, np.log(total))
    assert_moments(post, "tau", first / total, np.sqrt(second / total - (first / total) ** 2))


def test_a_simplex_and_a_factor():
    counts, alpha = np.array([12.0, 3.0, 0.0]), np.array([1.0, 2.0, 0.5])

    def model():
        jg.factor("counts", counts * jnp.log(jg.param("p", jg.Dirichlet(alpha))))

    def log_beta(a):
        return special.gammaln(a).sum() - special.gammaln(a.sum())

    post, exact = jg.smc(jg.Model(model), seed=0), stats.dirichlet(alpha + counts)
    assert_evidence(post, log_beta(alpha + counts) - log_beta(alpha))
    assert_moments(post, "p", exact.mean(), np.sqrt(exact.var()))
    assert post.temperatures[0] == 0
    assert post.temperatures[-1] == 1


def test_a_bound_that_depends_on_a_parameter_and_a_likelihood_that_can_vanish():
    def model():
        high = jg.param("high", jg.Uniform(0, 1))
        jg.observe("y", jg.Uniform(0, jg.param("x", jg.Uniform(0, high))), 0.2)

    # The prior density of x is -log x.
    assert_evidence(jg.smc(jg.Model(model), seed=0), np.log(np.log(0.2) ** 2 / 2))


def test_an_ordered_prior_with_unlike_elements_is_normalised():
    def model():
        x = jg.param("x", jg.Ordered(jg.Normal(np.array([0.5, 0.0]), 1)))
        jg.observe("y", jg.Normal(x.sum(), 0.5), 2.0)

    # The sum is independent of the difference, so the ordering leaves it normal.
    assert_evidence(jg.smc(jg.Model(model), seed=0), stats.norm(0.5, 1.5).logpdf(2))


def test_improper_priors_far_from_the_posterior():
    y = np.random.default_rng(0).normal(5000, 300, 50)

    def model():
        jg.observe("y", jg.Normal(jg.param("mu", jg.Flat()), jg.param("sd", jg.Flat(low=0))), y)

    sd = np.sqrt(y.var() / 46)
    assert_moments(jg.smc(jg.Model(model), seed=0), "mu", y.mean(), sd)


def test_an_improper_posterior_gives_one_warning():
    with pytest.warns(jg.ConvergenceWarning, match="'x'.*improper") as caught:
        jg.smc(jg.from_log_density(lambda x: -(x[0] ** 2), [0, 0]), seed=0)
    assert len(caught) == 1


def test_a_likelihood_that_is_never_finite_is_explained():
    def model():
        jg.observe("y", jg.Uniform(0, jg.param("x", jg.Uniform(0, 1))), 2.0)

    with pytest.raises(jg.ModelError, match=r"No valid starting point.*'y'"):
        jg.smc(jg.Model(model), seed=0)


@pytest.mark.parametrize("setting", [{"draws": 3}, {"chains": 0}, {"spread": 0}, {"seed": "a"}])
def test_bad_settings_are_named(setting):
    with pytest.raises(jg.ModelError, match=f"{next(iter(setting))}="):
        jg.smc(two_modes(2, 0.5, [0, 0]), **setting)


def test_a_discrete_parameter_behind_a_prior_is_summed_out_and_drawn_back():
    def model():
        wide = jg.param("wide", jg.Bernoulli(0.3))
        jg.observe("y", jg.Normal(jg.param("x", jg.Normal(0, 0.5 + 2.5 * wide)), 1), 2.0)

    parts = [0.7, 0.3] * stats.norm(0, np.hypot([0.5, 3], 1)).pdf(2)
    post, share = jg.smc(jg.Model(model), seed=0), parts[1] / parts.sum()
    assert_evidence(post, np.log(parts.sum()))
    assert abs(post["wide"].mean() - share) < 4 * np.sqrt(share * (1 - share) / 4000)


def test_every_method_sums_out_labels():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.3
    y = 12 * labels + rng.normal(size=200)

    def mixture():
        z = jg.param("z", jg.Bernoulli(jg.param("p", jg.Beta(1, 1))), shape=200)
        jg.observe("y", jg.Normal(12 * z, 1), y)

    model, exact = jg.Model(mixture), stats.beta(1 + labels.sum(), 1 + (~labels).sum())
    best = jg.optimize(model, prior=False, seed=0)
    assert best["p"] == pytest.approx(labels.mean(), abs=1e-6)
    np.testing.assert_array_equal(best["z"], labels)
    for method in (jg.laplace, jg.variational, jg.smc):
        post = method(model, draws=250, seed=0)
        assert_moments(post, "p", exact.mean(), exact.std())
        assert (post["z"] == labels).all()


def test_the_first_particles_of_a_field_are_draws_of_the_first_density(monkeypatch):
    @jg.model
    def trend(y):
        level = jg.param("level", jg.Flat(), shape=len(y))
        step = jg.param("step", jg.HalfNormal(1))
        jg.factor("walk", jg.Normal(0, step).log_prob(jnp.diff(level)))
        jg.observe("y", jg.Normal(level, 1), y)

    def check(start, end, effects, rng):
        def run(positions):
            # Under its own density, a draw's score has mean 0.
            assert_mean(start(positions.reshape(-1, 31))[1][:, -1], 0)
            raise StopIteration

        return SimpleNamespace(run=run)

    monkeypatch.setattr("jigo.inference.sequential_monte_carlo.SmcSampler", check)
    with pytest.raises(StopIteration):
        jg.smc(trend(np.sin(np.arange(30) / 5)), 250, seed=0)
