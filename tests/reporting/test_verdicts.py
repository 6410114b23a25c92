"""Right models are cleared and wrong ones doubted, each for its own fault."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

import jigo as jg
from jigo.criticism.censoring import Censoring
from jigo.criticism.predictors import predictors
from jigo.criticism.prior_conflict import conflicts
from jigo.criticism.quantile_residuals import PREVIOUS, residuals
from jigo.reporting.criticism import criticise


def given(model, **draws):
    return jg.Posterior(model, draws, {}, backend="native", method="nuts")


def fitted(model):
    with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
        return jg.sample(model, 500, seed=0)


def findings(post):
    with np.errstate(all="ignore"):
        return {x.title: x for x in criticise(post).findings if x.level != "good"}


@jg.model
def plane(x, z, g, y):
    b = jg.param("b", jg.Flat(), shape=3)
    jg.observe("y", jg.Normal(b[0] + b[1] * x + b[2] * z, jg.param("sigma", jg.Flat(0))), y)


def exact_tests(rng, outcome, n=200, sort=False):
    """The tests of a linear regression, from exact draws under the prior 1 / sigma."""
    (x, z), g = rng.normal(size=(2, n)), rng.integers(12, size=n)
    y = outcome(rng, x, z, g)
    x, z, g, y = (each[np.argsort(y) if sort else slice(None)] for each in (x, z, g, y))
    design = np.c_[np.ones(n), x, z]
    centre, (squares,) = np.linalg.lstsq(design, y)[:2]
    sigma = np.sqrt(squares / rng.chisquare(n - 3, (1, 100)))
    noise = rng.multivariate_normal(np.zeros(3), np.linalg.inv(design.T @ design), (1, 100))
    post = given(plane(x, z, g.astype(str), y), b=centre + sigma[..., None] * noise, sigma=sigma)
    return residuals(post, post.model.program.outcomes["y"], rng).tests()


FAULTS = {
    ("trend", ("z",)): lambda r, x, z, g: r.normal(x + np.cos(4 * z)),
    ("spread", ("z",)): lambda r, x, z, g: r.normal(x, np.exp(0.5 * z)),
    ("groups", ("g",)): lambda r, x, z, g: r.normal(x + 1.5 * (g % 2)),
    ("interaction", ("x", "z")): lambda r, x, z, g: r.normal(x + 0.7 * x * z),
    ("interaction", ("x", "g")): lambda r, x, z, g: r.normal(1.5 * x * (g % 2)),
    ("serial", (PREVIOUS,)): lambda r, x, z, g: x + signal.lfilter([1], [1, 0.6], r.normal(0 * x)),
    ("shape", ()): lambda r, x, z, g: x + r.choice([-1, 1], len(x)) + r.normal(0 * x, 0.3),
    ("outlier", ()): lambda r, x, z, g: r.normal(x) + 8 * (np.arange(len(x)) == 5),
}


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_each_fault_fails_its_own_test(fault):
    tests = exact_tests(np.random.default_rng(0), FAULTS[fault])
    assert fault in [test[:2] for test in tests if test.p_value < 0.01]


@pytest.mark.parametrize(("n", "sort"), [(12, False), (60, True)])
def test_right_models_fail_no_more_often_than_the_level(n, sort):
    rng = np.random.default_rng(0)
    worst = [exact_tests(rng, lambda r, x, z, g: r.normal(x), n, sort)[0] for _ in range(25)]
    assert sum(test.p_value < 0.05 for test in worst) <= stats.binom.ppf(0.99, 25, 0.05)


@pytest.mark.parametrize(
    "law",
    [
        lambda m: jg.Poisson(jnp.exp(m)),
        lambda m: jg.Bernoulli(logits=m),
        lambda m: jg.OrderedLogistic(m, np.array([-1.0, 1])),
        lambda m: jg.Censored(jg.Normal(m, 1), -0.5, 1),
        lambda m: jg.ZeroInflated(jg.LogNormal(m, 1), 0.3),
    ],
)
def test_residuals_are_standard_normal_in_any_family(law):
    x = np.random.default_rng(0).normal(size=1000)
    model = jg.model(lambda x, y: jg.observe("y", law(jg.param("b", jg.Normal(1, 1e-9)) * x), y))
    post = given(model(x, model(x, None).simulate(1, seed=1)["y"][0]), b=np.ones((1, 4)))
    found = residuals(post, post.model.program.outcomes["y"], np.random.default_rng(2))
    assert stats.kstest(found.values[0], "norm").pvalue > 0.001


def test_what_is_read_off_the_outcome_is_no_predictor():
    @jg.model
    def rates(table):
        b, trials = jg.param("b", jg.Normal(0, 1)), table["hits"] + table["misses"]
        jg.observe("y", jg.Binomial(trials, logits=b * table["x"]), table["hits"])

    rng = np.random.default_rng(0)
    hits, misses = rng.poisson(6, (2, 60))
    table = pd.DataFrame({"hits": hits, "misses": misses, "x": rng.normal(size=60)})
    table = table.assign(ward=rng.choice(list("abcdef"), 60), cost=rng.normal(hits))
    model = rates(table.assign(visits=rng.poisson(hits), many=np.where(hits > 5, "yes", "no")))
    names = [x.name for x in predictors(model, model.program.outcomes["y"])]
    assert names == ["x", "ward", "trials"]


def test_paired_data_are_cleared_and_a_curve_in_them_is_not():
    rng = np.random.default_rng(1)
    g, x = np.repeat(np.arange(60), 2), rng.normal(size=120)
    y = rng.normal(3 * rng.normal(size=60)[g] + x)
    right, wrong = (
        findings(fitted(jg.formula("y ~ x + (1 | g)", {"g": g, "x": x, "y": values})))
        for values in (y, y + 1.5 * x**2)
    )
    assert not right and "follow a pattern along x" in wrong["Residuals"].messages[0]


@jg.model
def lifetimes(time, censored, sign=1):
    life = jg.Normal(jg.param("mu", jg.Normal(0, 9)), 1)
    limit = sign * np.where(censored, time, np.inf)
    jg.observe("t", jg.Censored(life, *((None, limit) if sign > 0 else (limit, None))), sign * time)


@pytest.mark.parametrize("sign", [1, -1])
def test_replicates_are_censored_as_the_data_were(sign):
    rng = np.random.default_rng(0)
    time, end = rng.normal(size=400), rng.uniform(-2, 1, 400)
    post = fitted(lifetimes(np.minimum(time, end), time > end, sign))
    table = jg.check(post)
    assert table[["p_below", "p_above"]].min(axis=None) > 0.005
    assert abs(table.loc["max" if sign > 0 else "min", "97.5%"]) < 1
    assert not findings(post)


def test_unstated_limits_follow_the_kaplan_meier_estimate():
    time, censored = np.array([1.0, 2, 3, 4, 5]), np.array([0, 1, 0, 1, 0], bool)
    censoring = Censoring.of(lifetimes(time, censored).program.outcomes["t"])
    limits = censoring.apply(np.full((20_000, 5), np.inf), np.random.default_rng(0))
    shares = [(limits[:, row] == value).mean() for row, value in [(0, 2), (0, 4), (2, 4), (4, 4)]]
    np.testing.assert_allclose(shares, [1 / 4, 3 / 8, 1 / 2, 0], atol=0.015)
    assert Censoring.of(lifetimes(time, np.zeros(5, bool)).program.outcomes["t"]) is None


@pytest.mark.parametrize("estimate", [2.0, -6.0])
def test_conflict_is_the_prior_predictive_test_of_the_estimate(estimate):
    model = jg.Model(
        lambda: jg.observe("y", jg.Normal(jg.param("m", jg.Normal(0, 1)), 1), estimate)
    )
    draws = estimate / 2 + special.ndtri((np.arange(2000) + 0.5) / 2000)[None] / np.sqrt(2)
    (found,) = conflicts(given(model, m=draws))
    score, truth = -special.ndtri(found.p_value / 2), abs(estimate) / np.sqrt(2)
    assert 0.85 * truth < score < truth and found.above == (estimate > 0)
    assert ("Priors" in findings(given(model, m=draws))) == (estimate < 0)


def test_a_vague_prior_on_a_scale_is_no_conflict():
    y = np.random.default_rng(0).normal(0, 0.01, 50)
    model = jg.Model(lambda: jg.observe("y", jg.Normal(0, jg.param("s", jg.HalfNormal(1e4))), y))
    assert [found.p_value for found in conflicts(fitted(model))] == [1]


def test_a_row_with_leverage_is_judged_by_a_fit_without_it():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=30), 60]
    y = rng.normal(x)
    right, wrong = (
        findings(fitted(jg.formula("y ~ x", {"x": x, "y": values})))
        for values in (y, np.r_[y[:-1], 160])
    )
    assert not right and "rules out y[30]" in wrong["Influential rows"].messages[0]


def test_many_null_effects_under_wide_priors_are_no_pattern():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150, 50)), rng.normal(size=150)
    model = jg.Model(lambda: jg.observe("y", jg.Normal(x @ jg.param("b", jg.Flat(), 50), 1), y))
    b = rng.multivariate_normal(np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x), (1, 100))
    assert residuals(given(model, b=b), model.program.outcomes["y"], rng).tests()[0].p_value > 0.05
