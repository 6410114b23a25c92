"""Metropolis and HMC against posteriors that are known exactly."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from tests.monte_carlo import assert_mean, assert_moments

COUNTS, MEASURES = np.array([2, 0, 5, 3, 1]), np.array([0.3, 1.9, 1.1])


@jg.model
def conjugate():
    jg.observe("counts", jg.Poisson(jg.param("rate", jg.Gamma(2, 1))), COUNTS)
    jg.observe("measures", jg.Normal(jg.param("mean", jg.Normal(0, 1)), 1), MEASURES)


def assert_conjugate(post):
    assert_moments(post["rate"], 13 / 6, np.sqrt(13) / 6)
    assert_moments(post["mean"], MEASURES.sum() / 4, 0.5)


@pytest.mark.parametrize(("method", "acceptance"), [("metropolis", 0.4), ("hmc", 0.85)])
def test_a_closed_form_without_bias(method, acceptance):
    model = conjugate()
    post = jg.sample(model, 100_000, method=method, seed=0)
    assert_conjugate(post)
    assert post.method == method
    assert post.stats["acceptance_rate"].mean() == pytest.approx(acceptance, abs=0.12)
    expected = model.log_density({name: post[name][1, 7] for name in post})
    assert post.stats["lp"][1, 7] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["metropolis", "hmc"])
def test_a_distant_correlated_and_badly_scaled_normal(method):
    sd, mean = np.array([1e-4, 1.0, 1e4]), np.array([0.01, -50.0, 1e6])
    precision = np.linalg.inv(0.05 * np.eye(3) + 0.95)

    def log_density(x):
        return -0.5 * ((x - mean) / sd) @ precision @ ((x - mean) / sd)

    model = jg.from_log_density(log_density, np.zeros(3))
    post = jg.sample(model, 5000, method=method, seed=0)
    assert_moments(post["x"], mean, sd)
    np.testing.assert_array_equal(
        post["x"], jg.sample(model, 5000, method=method, seed=0, cores=1)["x"]
    )


@pytest.mark.parametrize("method", ["metropolis", "hmc"])
def test_discrete_parameters_are_summed_out(method):
    @jg.model
    def model():
        k = jg.param("k", jg.Bernoulli(0.3))
        jg.observe("y", jg.Normal(jg.param("x", jg.Normal(0, 1)) + 2 * k, 1), 1.5)

    odds = 0.3 / 0.7 * np.exp(stats.norm.logpdf(1.5, [0, 2], np.sqrt(2)) @ [-1, 1])
    assert_mean(jg.sample(model(), 5000, method=method, seed=0)["k"], odds / (1 + odds))


def test_the_trajectory_length_sets_the_number_of_steps():
    post = jg.sample(conjugate(), method="hmc", trajectory_length=8.0, seed=0)
    assert np.mean(post.stats["n_steps"] * post.stats["step_size"]) == pytest.approx(8, rel=0.05)


def test_metropolis_crosses_between_two_modes():
    def two_modes(x):
        return jnp.logaddexp(-0.5 * jnp.sum((x - 2) ** 2), -0.5 * jnp.sum((x + 2) ** 2))

    post = jg.sample(jg.from_log_density(two_modes, [0, 0]), 5000, method="metropolis", seed=0)
    assert_moments(post["x"], 0, np.sqrt(5))


@pytest.mark.parametrize(("dimension", "narrowness"), [(5, 1e4), (20, 100)])
def test_metropolis_follows_a_narrow_ridge_from_far_away(dimension, narrowness):
    rng, scales = np.random.default_rng(1), np.geomspace(1e-3, 1e3, dimension)
    rotation = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    whiten = (rotation * np.geomspace(1, narrowness, dimension)).T / scales
    mean = 100 * scales * rng.normal(size=dimension)
    model = jg.from_log_density(lambda x: -0.5 * jnp.sum((whiten @ (x - mean)) ** 2), 0 * mean)
    assert_moments((jg.sample(model, method="metropolis", seed=0)["x"] - mean) @ whiten.T, 0, 1)


def test_metropolis_scales_each_of_many_coordinates():
    sd = np.geomspace(1e-3, 1e3, 120)
    model = jg.from_log_density(lambda x: -0.5 * jnp.sum((x / sd) ** 2), 0 * sd)
    assert_moments(jg.sample(model, method="metropolis", seed=0)["x"], 0, sd, limit=4.5)


def test_a_proposal_for_a_discrete_parameter():
    @jg.model
    def model():
        jg.observe("y", jg.Binomial(jg.param("n", jg.Poisson(6.0)), 0.5), 2)

    def proposal(values, rng):
        return {"n": values["n"] + rng.integers(-3, 4)}, 0.0

    post = jg.sample(model(), method="metropolis", proposal=proposal, seed=0)
    assert post["n"].dtype.kind == "i"
    assert_moments(post["n"], 2 + 3, np.sqrt(3))


def test_a_density_in_scipy_is_evaluated_in_double_precision():
    model = jg.from_log_density(lambda x: stats.gamma.logpdf(x, 3), [1.0, 2.0])
    expected = stats.gamma.logpdf([0.1, 4.3], 3).sum()
    assert model.log_density({"x": [0.1, 4.3]}) == pytest.approx(expected, rel=1e-14)


def test_a_density_in_plain_numpy():
    model = jg.from_log_density(lambda x: np.log(x[0]) - x[0], [1.0])
    post = jg.sample(model, 2000, method="metropolis", seed=0)
    assert post.backend == "python"
    assert "Backend: python" in model.explain()
    assert post["x"].min() > 0
    assert_moments(post["x"], 2, np.sqrt(2))
    with pytest.raises(jg.ModelError, match='method="metropolis"'):
        jg.sample(model)


def test_an_exception_in_the_density_ends_the_run():
    def fragile(x):
        return -0.5 * float(x[0]) ** 2 + 0 / int(x[0] < 2)

    with pytest.raises(ZeroDivisionError):
        jg.sample(jg.from_log_density(fragile, [0.0]), method="metropolis", seed=0)


def test_a_proposal_is_right_only_with_its_hastings_correction():
    def proposal(values, rng, corrected=True):
        stretch = rng.normal(0, 0.5)
        moved = {"rate": values["rate"] * np.exp(stretch), "mean": rng.normal(values["mean"], 0.8)}
        return moved, stretch if corrected else 0.0

    model = conjugate()
    assert_conjugate(jg.sample(model, method="metropolis", proposal=proposal, seed=0))
    wrong = jg.sample(model, method="metropolis", proposal=lambda *a: proposal(*a, False), seed=0)
    assert_moments(wrong["rate"], 12 / 6, np.sqrt(12) / 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thin": 2}, "thin= is not an option of method='nuts'"),
        ({"method": "hmc", "trajectory_length": -1}, "trajectory_length=-1"),
        ({"method": "metropolis", "proposal": lambda values, rng: values}, "correction"),
        ({"method": "metropolis", "proposal": lambda values, rng: ({"r": 1}, 0)}, "'r'"),
        ({"method": "metropolis", "proposal": lambda v, rng: ({"rate": [1, 2]}, 0)}, "shape"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.sample(conjugate(), **options)
