"""The fitted centring, judged by exact answers and by effective draws per gradient."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from tests.monte_carlo import assert_mean, assert_moments

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@jg.model
def schools(errors, centred=True):
    mu, tau = jg.param("mu", jg.Normal(0, 5)), jg.param("tau", jg.HalfCauchy(5))
    if centred:
        theta = jg.param("theta", jg.Normal(mu, tau), shape=8)
    else:
        theta = mu + tau * jg.param("z", jg.Normal(0, 1), shape=8)
    jg.observe("y", jg.Normal(theta, errors), EFFECTS)


def exact_log_tau(errors):
    """The mean and sd of log tau, by quadrature with everything else integrated out."""
    grid = np.linspace(-12, 7, 600)
    covariances = (25 + np.diag(errors**2 + np.exp(2 * t)) for t in grid)
    weights = [stats.multivariate_normal(cov=c).pdf(EFFECTS) for c in covariances]
    weights *= stats.halfcauchy.pdf(np.exp(grid), scale=5) * np.exp(grid)
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


def efficiency(post):
    least = min(post.diagnostics(name).ess_bulk.min() for name in post.parameters if name != "L")
    return least / post.stats["n_steps"].sum()


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("shrink", [1, 30])
def test_either_form_suits_weak_and_strong_data(centred, shrink):
    post = jg.sample(schools(ERRORS / shrink, centred), 5000, seed=0)
    assert_moments(np.log(post["tau"]), *exact_log_tau(ERRORS / shrink))
    # The wrong fixed form gives about 0.003.
    assert efficiency(post) > 0.08


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
def test_centred_eight_schools_is_a_funnel_only_if_rewrites_are_off():
    model = schools(ERRORS)
    clean = [not jg.sample(model, seed=seed).stats["diverging"].any() for seed in range(10)]
    assert sum(clean) >= 9
    refined = [jg.sample(model, seed=0, rewrite=x).stats["n_refined"].sum() for x in (True, False)]
    assert refined[0] < 40 < refined[1]


def test_a_funnel_has_the_right_tail_mass():
    @jg.model
    def funnel():
        jg.param("x", jg.Normal(0, jnp.exp(jg.param("v", jg.Normal(0, 3)) / 2)), shape=9)

    v = jg.sample(funnel(), 10_000, seed=0)["v"]
    assert_mean(v < -5, stats.norm.cdf(-5 / 3))
    assert_mean(v > 5, stats.norm.cdf(-5 / 3))


rng = np.random.default_rng(0)
ROWS, COLUMNS, X = rng.integers(40, size=3000), rng.integers(12, size=3000), rng.normal(size=3000)
Y = 2 * rng.normal(size=40)[ROWS] + 2 * rng.normal(size=12)[COLUMNS] + rng.normal(size=3000)


@jg.model
def crossed(n):
    scales = jg.param("scales", jg.HalfNormal(3), shape=3)
    a = jg.param("a", jg.Normal(0, scales[0]), shape=40)
    b = jg.param("b", jg.StudentT(4, 0, scales[1]), shape=12)
    mean = jg.param("intercept", jg.Normal(0, 10)) + a[ROWS[:n]] + b[COLUMNS[:n]]
    jg.observe("y", jg.Normal(mean, scales[2]), Y[:n])


@jg.model
def nested(n):
    scales = jg.param("scales", jg.HalfNormal(1), shape=2)
    outer = jg.param("outer", jg.Normal(jg.param("mu", jg.Normal(0, 3)), scales[0]), shape=8)
    inner = jg.param("inner", jg.LogNormal(outer[np.arange(40) // 5], scales[1]))
    jg.observe("y", jg.Poisson(inner[ROWS[:n]]), np.round(np.abs(Y[:n])))


@jg.model
def slopes(n):
    factor = jg.param("tau", jg.HalfNormal(2), shape=2)[:, None] * jg.param(
        "L", jg.LKJCholesky(2, 2)
    )
    lines = jg.param("lines", jg.MultivariateNormal(np.zeros(2), scale_tril=factor), (40, 2))
    jg.observe("y", jg.Normal(lines[ROWS[:n], 0] + lines[ROWS[:n], 1] * X[:n], 2.2), Y[:n])


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize("function", [crossed, nested, slopes])
def test_it_is_never_much_worse_than_the_form_that_was_written(function, rows):
    model = function(rows)
    assert "centring" in model.explain()
    fitted, written = (jg.sample(model, seed=0, rewrite=on) for on in (True, False))
    assert efficiency(fitted) > max(0.5 * efficiency(written), 0.005)
