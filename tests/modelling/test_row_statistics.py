"""A statistic of the rows keeps its fitted value in a prediction, or the prediction is refused."""

import copy
import pickle

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax
from jax.experimental.ode import odeint

import jigo as jg
from tests.modelling.helpers import assert_mean, posterior_at, refused

X, Y = np.array([1.0, 2.0, 4.0, 8.0, 9.0, 12.0]), np.array([1.0, 3.0, 2.0, 9.0, 4.0, 7.0])
NEW = [np.array([20.0]), np.array([3.0, 5.0, 30.0]), X[::-1] + 0.5, np.r_[X, 15, 40]]


def regression(mean, x=X):
    @jg.model
    def model(x, y):
        jg.observe("y", jg.Normal(mean(jg.param("b", jg.Normal(0, 1)), x, y), 1e-9), y)

    return posterior_at(model(x, Y), b=2)


def assert_predicts(post, expected, name="y", **data):
    np.testing.assert_allclose(post.predict(**data)[name][0, 0], expected, rtol=1e-6, atol=1e-7)


STATISTICS = {
    "standardised": lambda x, of: (x - of.mean()) / of.std(ddof=1),
    "in JAX": lambda x, of: (x - jnp.mean(of)) / jnp.std(of),
    "range": lambda x, of: (x - of.min()) / np.ptp(of),
    "quantiles": lambda x, of: (x - np.median(of)) / np.diff(np.percentile(of, [25, 75])),
    "of a transform": lambda x, of: np.log(x) - np.nanmean(np.log(of[of > 1])),
    "of columns": lambda x, of: (np.c_[x, x**2] / np.stack([of, of**2], 1).max(axis=0)).sum(1),
}


@pytest.mark.parametrize("kind", STATISTICS)
def test_a_statistic_keeps_its_fitted_value(kind):
    post = regression(lambda b, x, y: b * STATISTICS[kind](x, x))
    for x in NEW:
        assert_predicts(post, 2 * np.asarray(STATISTICS[kind](x, X)), x=x)


def test_statistics_of_a_table():
    table = pd.DataFrame({"u": X, "v": Y})
    post = regression(lambda b, t, y: b * ((t - t.mean(axis=0)) @ [1, 10] + t.u.max()), table)
    expected = 2 * (3 - X.mean() + 10 * (5 - Y.mean()) + 12)
    assert_predicts(post, [expected], x=pd.DataFrame({"v": [5.0], "u": [3.0]}))
    with refused(".mean(axis=0)", "['u', 'v']"):
        regression(lambda b, t, y: b * (t - t.mean()) @ [1, 10], table)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x / len(x),
        lambda x: x - x[0],
        lambda x: x - min(x.tolist()),
        lambda x: x + np.arange(len(x)),
        lambda x: np.argsort(np.argsort(x)),
        lambda x: np.unique(x, return_inverse=True)[1],
        lambda x: np.cumsum(x) / len(x),
    ],
)
def test_what_cannot_be_kept_is_refused(use):
    post = regression(lambda b, x, y: b * use(x))
    for x in NEW[:3]:
        with refused("'y' for one row depends on which other rows"):
            post.predict(x=x)


def test_a_term_that_the_last_draw_switches_off_is_still_checked():
    @jg.model
    def model(x, y):
        jg.observe("y", jg.Normal(jg.param("on", jg.Bernoulli(0.5)) * x / len(x), 1), y)

    with refused("depends on which other rows"):
        posterior_at(model(X, Y), on=0).predict(x=[1.0])


def decay(b, x):
    return lax.scan(lambda state, u: (state / b + u,) * 2, 0.0, x)[1]


RECURSIONS = {
    "scan": (lambda b, x, y: decay(b, x), [3, 6.5, 33.25]),
    "scan, centred": (lambda b, x, y: decay(b, x - x.mean()), [-3, -2.5, 22.75]),
    "sum of data": (lambda b, x, y: b * np.cumsum(x), [6, 16, 76]),
    "lag": (lambda b, x, y: b * np.concatenate([[0], x[:-1]]), [0, 6, 10]),
    "ODE": (lambda b, x, y: odeint(lambda u, t: b + 0 * u, 0.0, x), [0, 4, 54]),
}


@pytest.mark.parametrize("kind", RECURSIONS)
def test_a_recursion_takes_a_fresh_series(kind):
    mean, expected = RECURSIONS[kind]
    assert_predicts(regression(mean), expected, x=NEW[1])


def test_a_solver_runs_to_the_last_new_time():
    def mean(b, x, y):
        end = lax.while_loop(lambda t: t < x.max(), lambda t: t + b, 0 * b)
        return jnp.minimum(x, end) - x.mean()

    assert_predicts(regression(mean), NEW[1] - X.mean(), x=NEW[1])


def test_a_model_that_insists_on_sorted_rows_keeps_its_statistics():
    def mean(b, x, y):
        assert (np.diff(x) > 0).all()
        return b * (x - x.min())

    assert_predicts(regression(mean), 2 * (NEW[1] - 1), x=NEW[1])


@jg.model
def standardised(x, y, w, centre=0.0):
    b = jg.param("b", jg.Normal(0, 1))
    mean = b * (x - x.mean())
    price = jg.deterministic("price", mean * y.std() + y.mean())
    jg.deterministic("slope", b * y.std() / len(y) + centre)
    jg.deterministic("average", (price * w).sum() / w.sum())
    jg.deterministic("residual", y - price)
    jg.observe("y", jg.Normal(mean, 1), (y - y.mean()) / y.std())


@pytest.mark.parametrize("x", NEW)
def test_new_outcomes_do_not_leak(x):
    post, w = posterior_at(standardised(X, Y, np.ones(6)), b=2), np.arange(1.0, len(x) + 1)
    price = 2 * (x - X.mean()) * Y.std() + Y.mean()
    for outcome in {}, {"y": 100 * x}:
        found = post.predict(x=x, w=w, centre=1, **outcome)
        np.testing.assert_allclose(found["price"][0, 0], price)
        np.testing.assert_allclose(found["slope"], Y.std() / 3 + 1)
        np.testing.assert_allclose(found["average"], np.average(price, weights=w))
        np.testing.assert_allclose(found["residual"][0, 0], outcome.get("y", np.nan) - price)


def test_new_outcomes_enter_a_sum_only_row_by_row():
    def fit(summary):
        @jg.model
        def model(x, y):
            mean = jg.param("b", jg.Normal(0, 1)) * x
            jg.deterministic("sum", summary(mean, y))
            jg.observe("y", jg.Normal(mean, 1), y - y.mean())

        return posterior_at(model(X, Y), b=2)

    new = {"x": [1, 2], "y": [5, 8]}
    assert_predicts(fit(lambda mean, y: mean.mean() + y.mean()), 3 + Y.mean(), "sum", **new)
    assert_predicts(fit(lambda mean, y: ((y - mean) ** 2).sum()), 25, "sum", **new)
    for summary in lambda m, y: m.sum() + np.sort(y)[0], lambda m, y: (y * m).sum() / y.var():
        with refused("'sum' takes a statistic of 'y'"):
            fit(summary).predict(**new)


def test_a_threshold_that_the_joined_rows_share_with_the_new_ones():
    assert_predicts(regression(lambda b, x, y: b * (x > np.median(x))), [2, 2], x=[7, 7.5])


def test_kept_statistics_hide_no_fault_in_the_new_rows():
    table = np.arange(20.0)
    post = regression(lambda b, x, y: b * table[x - 1] / x.std(), X.astype(int))
    with refused("-1 in row 1"):
        post.predict(x=[5, 0, 3])
    post = regression(lambda b, x, y: b * np.digitize(x, [x.mean()]))
    with refused("'x' is missing"):
        post.predict(x=[5, None])


def test_a_size_that_comes_from_the_largest_code():
    @jg.model
    def model(g, y):
        jg.observe("y", jg.Normal(jg.param("a", jg.Normal(0, 1), g.max() + 1)[g], 1e-9), y)

    post = posterior_at(model([0, 1, 2, 2, 1, 0], Y), a=[5, 6, 7])
    assert_predicts(post, [6], g=[1])
    with refused("'a' had shape (3,)"):
        post.predict(g=[3])


def test_the_population_of_a_new_group_ignores_new_outcomes():
    @jg.model
    def model(g, y):
        g = jg.group("g", g)
        jg.observe("y", jg.Normal(jg.param("a", jg.Normal(y.mean(), 1), dims="g")[g], 1), y)

    post = posterior_at(model(list("aabbcc"), Y), 500, a=[0, 0, 0])
    assert_mean(post.predict(g=["z"], y=[1000], seed=0)["y"].ravel(), Y.mean())


def test_a_statistic_of_the_levels_keeps_its_fitted_value():
    @jg.model
    def model(names, u, g, y):
        names, g = jg.group("g", names), jg.group("g", g)
        a = jg.param("a", jg.Normal(0, 1e-9), dims="g") + u - u.mean()
        jg.observe("y", jg.Normal(a[g], 1e-9), y)

    post = posterior_at(model(["a", "b"], [1, 3], list("aabbab"), Y), a=[0, 0])
    assert_predicts(post, [-1, 9], names=["a", "b", "c"], u=[1, 3, 11], g=["a", "c"])
    assert_predicts(post, [-1, -1, 1, 1, -1, 1], names=["a", "b", "c"], u=[1, 3, 11])


def test_a_fit_whose_closure_has_changed():
    power = 1
    post = regression(lambda b, x, y: b * x**power)
    assert_predicts(pickle.loads(cloudpickle.dumps(post)), [6], x=[3])
    power = 3
    for other in post, copy.copy(post), copy.deepcopy(post):
        assert_predicts(other, 2 * X)
        with refused("'y' other values than it did in the fit", "global"):
            other.predict(x=[3])
    with refused("'y' other values than it did in the fit"):
        pickle.loads(cloudpickle.dumps(post))
