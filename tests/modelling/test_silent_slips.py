"""Slips that NumPy or JAX would turn into a wrong answer, and their innocent neighbours."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax
from scipy import sparse

import jigo as jg
from tests.modelling.helpers import assert_location, posterior_at, refused, with_mean

A = np.array([0.3, -1.0, 2.0])
X, Z = np.array([1.0, 2.0, 4.0, 8.0]), np.array([5.0, -1.0, 0.0, 2.0])
GOOD, BAD = np.array([1, 0, 2, 2, 1]), np.array([1, 0, 2, -1, 1])


def fitted(mean, **others):
    @jg.model
    def model(x, y, **others):
        location = mean(jg.param("b", jg.Normal(0, 1)), x, **others)
        jg.observe("y", jg.Normal(location, 1e-9), y)

    return posterior_at(model(X, X, **others), b=2)


@pytest.mark.parametrize("count", [1, 4, 6])
@pytest.mark.parametrize(
    "mean", [lambda b, x: b * x + Z, lambda b, x: b * np.column_stack([x, Z]).sum(1)]
)
def test_a_predictor_that_is_no_argument_is_not_reused_for_new_rows(mean, count):
    with refused("'y'", "each of the 4 fitted rows", "Make it an argument"):
        fitted(mean).predict(x=np.arange(count) + 0.5)


def test_the_global_is_named_and_the_fitted_rows_can_still_be_predicted():
    @jg.model
    def model(x, y):
        jg.observe("y", jg.Normal(jg.param("b", jg.Normal(0, 1)) * x, np.exp(Z)), y)

    post = posterior_at(model(X, X), b=2)
    with refused("such as ['Z']"):
        post.predict(x=-X)
    np.testing.assert_array_equal(post.predict(x=X, seed=0)["y"], post.predict(seed=0)["y"])


def test_a_global_that_is_cut_to_length_is_refused():
    with refused("no argument of the model"):
        fitted(lambda b, x: b * x + Z[: len(x)]).predict(x=[1, 2, 3])


@pytest.mark.parametrize(
    ("mean", "old", "new"),
    [
        (lambda b, x: b * x * np.ones(4), {}, {}),
        (lambda b, x: b * x + Z.mean(), {}, {}),
        (lambda b, x: b * x + Z[np.abs(x).astype(int) % 4], {}, {}),
        (lambda b, x, n: b * x + np.arange(n), {"n": 4}, {}),
        (lambda b, x, pair: b * x + pair[0] * pair[1], {"pair": (X, Z)}, {"pair": (Z, Z)}),
        (lambda b, x, m: b * (m @ x), {"m": sparse.diags(Z)}, {"m": sparse.diags(X)}),
    ],
)
def test_other_uses_of_globals_and_settings_still_predict(mean, old, new):
    found = fitted(mean, **old).predict(x=-X, **old | new)["y"]
    np.testing.assert_allclose(found[0, 0], mean(2, -X, **old | new), atol=1e-7)


PLAIN_USES = {
    "global": lambda x: A[x],
    "made on the spot": lambda x: np.eye(3)[x],
    "columns": lambda x: np.eye(3)[:, x],
    "take": lambda x: np.take(A, x),
    "take_along_axis": lambda x: np.take_along_axis(A[None], x[None], axis=1),
    "some rows": lambda x: A[x[1:]],
    "after arithmetic": lambda x: A[x + 0],
    "after a conversion": lambda x: A[x.astype(float).astype(int)],
}


@pytest.mark.parametrize("use", PLAIN_USES)
def test_a_negative_code_into_a_plain_array(use):
    def mean(a, x):
        return a[0] * PLAIN_USES[use](x)

    with refused("'x' is -1 in row 3", "from the end", "pandas", "In line"):
        with_mean(mean, BAD)
    assert_location(with_mean(mean, GOOD), A, mean(A, GOOD))


def test_negative_codes_in_a_table_from_arithmetic_or_in_new_rows():
    with refused("\"x['code']\" is -1 in row 3"):
        with_mean(lambda a, x: a[0] * A[x.code], pd.DataFrame({"sign": -GOOD, "code": BAD}))
    with refused("An index is -1 in row 1"):
        with_mean(lambda a, x: a[0] * A[x - 1], GOOD)
    post = posterior_at(with_mean(lambda a, x: a[0] * A[x], GOOD), a=A)
    with refused("'x' is -1 in row 1"):
        post.predict(x=[0, -1])


@pytest.mark.parametrize(
    "use", [lambda x: x[BAD], lambda x: np.exp(x)[BAD], lambda x: np.take(x, BAD)]
)
def test_a_negative_global_code_into_an_argument(use):
    with refused("An index is -1 in row 3"):
        with_mean(lambda a, x: a[0] * use(x), A)


def recoded(x):
    x = x.copy()
    x[x < 0] += 3
    return A[x]


PANEL = np.array([0, 1, 2, 0, 1, 0, 1, 2])
INNOCENT = {
    "last": (lambda x: x[-1] + x[np.array([0, -1])] + x[[-1, -3]], Z),
    "lag": (lambda x: x[np.arange(4) - 1], Z),
    "lags": (lambda x: x[np.arange(4)[:, None] - np.arange(1, 3)], Z),
    "lag by an argument": (lambda x: Z[x - 1], np.arange(4)),
    "lag in a panel": (lambda x: np.where(x > 0, A[x - 1], 0), PANEL),
    "quantiles": (lambda x: np.quantile(x, [0.1, 1, 0.5, 1]) + np.median(x), Z),
    "signs": (lambda x: x * 2, BAD),
    "shifted": (lambda x: Z[x + 1] + Z[np.asarray(x) + 1], BAD),
    "remainder": (lambda x: A[x % 3] + np.take(A, x, mode="wrap"), BAD),
    "replaced": (lambda x: A[np.where(x < 0, 0, x)] + A[x.clip(0)] + recoded(x), BAD),
    "left out": (lambda x: A[x[x >= 0]], BAD),
    "a loop over the range": (lambda x: sum(k * (x == k) for k in range(x.min(), x[0])), BAD),
}


@pytest.mark.parametrize("code", INNOCENT)
def test_no_false_alarm_for_negative_numbers(code):
    use, x = INNOCENT[code]
    assert_location(with_mean(lambda a, x: a[0] * use(x), x), A, A[0] * use(x))


ONE_HOTS = {
    "plain": lambda x: jax.nn.one_hot(x, 3),
    "first axis": lambda x: jax.nn.one_hot(x, 3, axis=0).T,
    "vmap": jax.vmap(lambda k: jax.nn.one_hot(k, 3)),
    "jit": jax.jit(lambda x: jax.nn.one_hot(x, 3)),
}


@pytest.mark.parametrize("use", ONE_HOTS)
def test_codes_for_one_hot(use):
    def mean(a, x):
        return ONE_HOTS[use](x) @ a

    for bad in -1, 3:
        with refused(f"'x' is {bad} in row 3", "one_hot", "from 0 to 2"):
            with_mean(mean, [1, 0, 2, bad, 1])
    assert_location(with_mean(mean, GOOD), A, A[GOOD])


def test_a_comparison_of_ones_own_may_match_no_class():
    model = with_mean(lambda a, x: (x[:, None] == jnp.arange(3)) @ a, BAD)
    assert_location(model, A, np.where(BAD < 0, 0, A[BAD]))


def looked_up(prior, use, shape=()):
    @jg.model
    def model():
        t = jg.param("t", prior, shape)
        jg.observe("y", jg.Normal(jnp.sum(use(jnp.asarray(A), t)), 1), 0.0)

    return model()


def floor(t):
    return jnp.floor(t).astype(int)


@pytest.mark.parametrize(
    ("prior", "use"),
    [
        (jg.Normal(1, 0.5), lambda a, t: a[t.astype(int)]),
        (jg.Exponential(1), lambda a, t: a[floor(t / 1000)]),
        (jg.Uniform(0, 3), lambda a, t: a[jnp.round(t).astype(int)]),
        (jg.Uniform(-1, 3), lambda a, t: a[floor(t)]),
        (jg.Uniform(0, 3), lambda a, t: a[floor(t + np.arange(2))]),
        (jg.Normal(0, 1), lambda a, t: a[jnp.searchsorted(np.arange(3.0), t)]),
        (jg.Uniform(0, 3), lambda a, t: lax.dynamic_slice(a, (floor(t),), (2,))),
        (jg.Uniform(0, 4), lambda a, t: jax.nn.one_hot(floor(t), 3) @ a),
        (jg.DiscreteUniform(0, 3), lambda a, t: jax.nn.one_hot(t, 3) @ a),
    ],
)
def test_an_index_that_a_parameter_can_put_out_of_range(prior, use):
    with refused("'t'", "out of range", "must be from 0 to", "test_silent_slips.py"):
        looked_up(prior, use)


@pytest.mark.parametrize(
    ("prior", "use"),
    [
        (jg.Uniform(0, 3), lambda a, t: a[floor(t)]),
        (jg.Normal(0, 1), lambda a, t: a[jnp.clip(floor(t), 0, 2)]),
        (jg.Normal(0, 1), lambda a, t: a[floor(t) % 3]),
        (jg.Normal(0, 1), lambda a, t: a.at[floor(t)].get(mode="clip")),
        (jg.Normal(0, 9), lambda a, t: a[floor(3 * jax.nn.sigmoid(t))]),
        (jg.Normal(0, 1), lambda a, t: a[jnp.searchsorted(np.arange(2.0), t)]),
        (jg.Normal(0, 1), lambda a, t: a[(t > 0).astype(int)] + a[jnp.argmax(a * t.sum())]),
        (jg.Normal(0, 1), lambda a, t: jnp.interp(t, np.arange(3.0), a)),
    ],
)
def test_an_index_that_stays_in_range(prior, use):
    assert looked_up(prior, use, 2).program.likelihood


def test_pandas_rows_in_different_orders_are_refused():
    x = pd.Series(X, index=list("abcd"))
    y = (2 * x).sort_values(ascending=False)

    @jg.model
    def model(x, y, others=None):
        jg.observe("y", jg.Normal(jg.param("b", jg.Normal(0, 1)) * x, 1), y)

    for call in (
        lambda: model(x, y),
        lambda: jg.formula("y ~ x", {"x": x, "y": y}),
        lambda: posterior_at(model(X, X), b=2).predict(x=x, y=y),
    ):
        with refused("'x'", "'y'", "different orders", "to_numpy"):
            call()
    with refused("others['table']", "different orders"):
        model(x, X, {"table": y.to_frame()})
    expected = model(X, 2 * X[::-1]).log_density({"b": 1})
    for innocent in (y.to_numpy(), y.reset_index(drop=True), y.set_axis(list("aabb"))):
        assert model(x, innocent).log_density({"b": 1}) == expected
