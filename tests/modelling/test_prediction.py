"""Predictions for new rows are right, or they are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jigo as jg
from tests.modelling.helpers import assert_mean, line, posterior_at, radon, refused

X, Y = np.array([1.0, 2.0, 4.0, 8.0]), np.array([1.0, 3.0, 2.0, 9.0])


@pytest.fixture(scope="module")
def post():
    model = radon(["b", "a", "b", "c"], [0, 1, 1, 0], Y)
    return posterior_at(model, 2000, mu=5, tau=2, a=[10, 20, 30], b=1)


def pooled(draws):
    return draws.reshape(-1, *draws.shape[2:])


@pytest.mark.parametrize("count", [0, 1, 4, 7])
def test_any_number_of_new_rows(post, count):
    county, floor = list("cacbbac")[:count], np.arange(count)
    found = post.predict(county=county, floor=floor, seed=0)
    mean = np.array([{"a": 10, "b": 20, "c": 30}[label] for label in county]) + floor
    assert found["y"].shape == (2, 2000, count)
    np.testing.assert_array_equal(found["mean"][1, -1], mean)
    errors = (found["y"] - mean).reshape(4000, count)
    assert_mean(errors, 0)
    assert_mean(errors**2, 0.25)


def test_plain_values_are_one_row(post):
    np.testing.assert_array_equal(post.predict(county="b", floor=3)["mean"][0, 0], [23])


def test_new_groups_come_from_the_population(post):
    found = post.predict(county=["z", "b", "0", "z"], floor=[0, 0, 0, 0], seed=0)
    mean = pooled(found["mean"])
    assert (mean[:, 1] == 20).all() and (mean[:, 0] == mean[:, 3]).all()
    assert_mean(mean[:, [0, 2]], 5)
    assert_mean((mean[:, [0, 2]] - 5) ** 2, 4)
    assert_mean((mean[:, 0] - 5) * (mean[:, 2] - 5), 0)
    assert found["a"].shape == (2, 2000, 5)
    assert post.coords == {"county": ["a", "b", "c"]}


@pytest.mark.parametrize("count", [1, 4, 7])
def test_a_predictor_that_is_left_out(post, count):
    with refused("have ['county'] but not ['floor']", "Pass every predictor"):
        post.predict(county=["a"] * count)
    with refused("have ['floor'] but not ['county']"):
        post.predict(floor=np.ones(count))


def test_bad_new_data(post):
    with refused("no argument 'flor'", "'floor'"):
        post.predict(flor=[1])
    with refused("'floor' is missing (NaN) in row 1"):
        post.predict(county=["a", "b"], floor=[0, None])
    with refused("shapes do not fit"):
        post.predict(county=["a", "b"], floor=[0, 1, 1])
    with refused("'floor' has shape (2, 1)", "(4,)"):
        post.predict(county=["a", "b"], floor=[[0], [1]])
    with refused("seed=-1"):
        post.predict(seed=-1)


def test_an_outcome_may_be_given_or_none(post):
    plain = post.predict(county=["a"], floor=[0], seed=3)["y"]
    for y in None, [7.0]:
        np.testing.assert_array_equal(
            post.predict(county=["a"], floor=[0], y=y, seed=3)["y"], plain
        )


def regression(mean=lambda b, x, y: b * x, outcome=lambda x, y: y, prior=lambda y: jg.Flat()):
    @jg.model
    def model(x, y):
        b = jg.param("b", prior(y))
        jg.observe("y", jg.Normal(mean(b, x, y), 1e-9), outcome(x, y))

    return posterior_at(model(X, Y), b=2)


@pytest.mark.parametrize("count", [1, 4, 6])
@pytest.mark.parametrize(
    "outcome",
    [
        lambda x, y: np.log(y),
        lambda x, y: jnp.log(y),
        lambda x, y: (y - y.mean()) / y.std(),
        lambda x, y: (y > 2).astype(int),
        lambda x, y: y / x,
        lambda x, y: y[x > 0],
    ],
)
def test_an_outcome_that_the_model_transforms(outcome, count):
    x = np.arange(1.0, count + 1)
    found = regression(outcome=outcome).predict(x=x)["y"]
    np.testing.assert_allclose(found[0, 0], 2 * x, atol=1e-7)


def test_statistics_of_the_fitted_outcome_keep_their_values():
    post = regression(lambda b, x, y: y.mean() + b * x, prior=lambda y: jg.Normal(0, y.std()))
    found = post.predict(x=[0, 1])["y"]
    np.testing.assert_allclose(found[0, 0], [3.75, 5.75], atol=1e-7)


@pytest.mark.parametrize("count", [1, 4, 6])
def test_residuals_of_new_rows_are_unknown(count):
    @jg.model
    def model(x, y):
        mean = jg.param("b", jg.Normal(0, 1)) * x + np.zeros(len(y))
        jg.deterministic("residual", y - mean)
        jg.observe("y", jg.Normal(mean, 1), y)

    found = posterior_at(model(X, Y), b=2).predict(x=np.ones(count))
    assert found["y"].shape == (2, 1, count) and np.isnan(found["residual"]).all()


def test_a_series_may_be_extended_or_given_again():
    post = regression(lambda b, x, y: b * jnp.cumsum(x))
    np.testing.assert_allclose(post.predict(x=[*X, 1])["y"][0, 0], [2, 6, 14, 30, 32], atol=1e-7)
    assert regression(lambda b, x, y: b * (x - x.mean())).predict(x=X)["y"].shape == (2, 1, 4)


@pytest.mark.parametrize("count", [2, 4])
def test_effects_of_rows_are_not_reused_for_other_rows(count):
    @jg.model
    def model(x, y):
        jg.observe("y", jg.Normal(x + jg.param("noise", jg.Normal(0, 1), len(x)), 1), y)

    with refused("'noise' had shape (4,)", "jg.group"):
        posterior_at(model(X, Y), noise=Y).predict(x=np.ones(count))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_a_table_needs_only_its_predictors(frame):
    @jg.model
    def model(table):
        b = jg.param("b", jg.Normal(0, 1))
        jg.observe("y", jg.Normal(b * table["x"] + table["z"], 1e-9), table["y"])

    post = posterior_at(model(frame({"id": list("abcd"), "x": X, "z": -X, "y": Y})), b=2)
    found = post.predict(table=frame({"z": [1, 0], "x": [5, 6]}))["y"]
    np.testing.assert_allclose(found[0, 0], [11, 12], atol=1e-7)
    with refused("table['z']"):
        post.predict(table=frame({"x": X + 1}))


def test_columns_of_a_matrix_are_matched_by_name():
    @jg.model
    def model(X, y):
        jg.observe("y", jg.Normal(X @ jg.param("b", jg.Normal(0, 1), 2), 1e-9), y)

    post = posterior_at(model(pd.DataFrame({"u": X, "v": -X}), Y), b=[1, 10])
    found = post.predict(X=pd.DataFrame({"v": [1], "other": ["a"], "u": [2]}))["y"]
    np.testing.assert_allclose(found[0, 0], [12], atol=1e-7)
    np.testing.assert_allclose(post.predict(X=[[2, 1]])["y"][0, 0], [12], atol=1e-7)
    for rows in 1, 4:
        with refused("X['v']"):
            post.predict(X=pd.DataFrame({"u": np.ones(rows)}))
    with refused("'X' has shape (2,)", "even for one row"):
        post.predict(X=[2, 1])


def test_repeated_measures_keep_their_axis():
    post = posterior_at(line(X[:, None], np.ones((4, 3))), b=2)
    assert post.predict(x=[[1.0]])["y"].shape == (2, 1, 1, 3)


def test_a_new_level_where_each_row_is_a_level():
    @jg.model
    def schools(**data):
        school = jg.group("school", data["school"])
        theta = jg.param("theta", jg.Normal(3, 1e-9), dims="school")
        jg.observe("y", jg.Normal(theta[school], data["sd"]), data["y"], dims="school")

    post = posterior_at(schools(school=["b", "a"], sd=[1, 2], y=[1, 2]), theta=[10, 20])
    found = post.predict(school=["a", "z", "b", "b"], sd=np.full(4, 1e-9))["y"]
    np.testing.assert_allclose(found[0, 0], [20, 3, 10, 10], atol=1e-7)


def test_a_model_that_insists_on_sorted_times(caplog):
    def checked(times):
        assert (np.diff(times) > 0).all()
        return times

    post = regression(lambda b, x, y: b * checked(x))
    np.testing.assert_allclose(post.predict(x=[1.5])["y"][0, 0], [3], atol=1e-7)

    def solved(b, x, y):
        shape = jax.ShapeDtypeStruct(x.shape, np.float32)
        return jax.pure_callback(
            checked, shape, (b * x).astype(np.float32), vmap_method="sequential"
        )

    np.testing.assert_allclose(regression(solved).predict(x=[1.5])["y"][0, 0], [3], atol=1e-7)
    assert not caplog.records


def test_settings():
    @jg.model
    def model(x, y, scale=1.0, quadratic=False):
        mean = scale * jg.param("b", jg.Normal(0, 1)) * x
        if quadratic:
            mean += jg.param("c", jg.Normal(0, 1)) * x**2
        jg.observe("y", jg.Normal(mean, 1e-9), y)

    post = posterior_at(model(X, Y), b=2)
    np.testing.assert_allclose(post.predict(scale=3)["y"][0, 0], 6 * X, atol=1e-7)
    np.testing.assert_allclose(post.predict(x=[1], scale=3)["y"][0, 0], [6], atol=1e-7)
    with refused("'c', which was not fitted"):
        post.predict(quadratic=True)


def two(m):
    return jnp.stack([m, m + 2], axis=-1)


MOVES = [[0.9, 0.1], [0.2, 0.8]]
FAMILIES = {
    "StudentT": lambda m: jg.StudentT(8, m, 1),
    "Gamma": lambda m: jg.Gamma(2, m),
    "Uniform": lambda m: jg.Uniform(0, m),
    "Bernoulli": lambda m: jg.Bernoulli(logits=m),
    "Binomial": lambda m: jg.Binomial(7, logits=m),
    "NegativeBinomial": lambda m: jg.NegativeBinomial(m, 3),
    "Categorical": lambda m: jg.Categorical(logits=two(m) * m[..., None]),
    "Multinomial": lambda m: jg.Multinomial(5, logits=two(m) * m[..., None]),
    "OrderedLogistic": lambda m: jg.OrderedLogistic(m, [0.0, 2.0]),
    "Dirichlet": lambda m: jg.Dirichlet(two(m)),
    "MultivariateNormal": lambda m: jg.MultivariateNormal(two(m), [[2, 1], [1, 2]]),
    "Truncated": lambda m: jg.Truncated(jg.Normal(0, 2), low=m),
    "Censored": lambda m: jg.Censored(jg.Normal(m, 1), high=2),
    "ZeroInflated": lambda m: jg.ZeroInflated(jg.Poisson(m), 0.3),
    "Mixture": lambda m: jg.Mixture([0.3, 0.7], jg.Normal(two(m), 1)),
    "Mixture of a list": lambda m: jg.Mixture([0.3, 0.7], [jg.Normal(m, 1), jg.Exponential(2)]),
    "HiddenMarkov": lambda m: jg.HiddenMarkov([0.5, 0.5], MOVES, jg.Normal(two(m), 1)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_draw_predicts_with_its_own_parameters(family):
    @jg.model
    def model(x, y=None):
        jg.observe("y", FAMILIES[family](jg.param("b", jg.HalfNormal(1)) * x), y)

    fitted = model(X, model(X).simulate(1, seed=0)["y"][0])
    slopes, x = np.array([0.5, 2.0]), np.array([0.5, 1.5, 1.0])
    draws = {"b": np.repeat(slopes[:, None], 2000, axis=1)}
    found = jg.Posterior(fitted, draws, {}, backend="native", method="nuts").predict(x=x, seed=0)
    for chain, slope in zip(found["y"], slopes, strict=True):
        assert_mean(chain, FAMILIES[family](slope * x).mean)


@jg.model
def plane(table, z, y=None, offset=0.0):
    b = jg.param("b", jg.Normal(0, 1), 2)
    jg.observe("y", jg.Normal(jg.deterministic("mean", table @ b + z + offset), 1), y)


MATRIX = np.column_stack([X, Y])
FRAME = pd.DataFrame(MATRIX, columns=["age", "dose"])


@pytest.mark.parametrize(("old", "new"), [(MATRIX, FRAME), (FRAME, MATRIX)])
def test_a_frame_and_a_matrix_stand_for_each_other(old, new):
    post = posterior_at(plane(old, X, Y), b=[1, 0])
    np.testing.assert_array_equal(post.predict(table=2 * new, z=X)["mean"][0, 0], 3 * X)
    with refused("but not ['z']"):
        post.predict(table=2 * new)


def test_new_rows_that_would_replace_nothing_are_refused():
    post = posterior_at(plane(FRAME, X, Y), b=[1, 0])
    with refused("['Age', 'Dose']", "['age', 'dose']"):
        post.predict(table=FRAME.rename(columns=str.title))
    with refused("shape (4, 1)", "['age', 'dose']"):
        post.predict(table=MATRIX[:, :1], z=X)
    with refused("z=None"):
        post.predict(z=None)
    assert post.predict(y=None)["y"].shape == (2, 1, 4)


def test_a_column_replaces_an_argument_that_the_fit_left_at_its_default():
    post = posterior_at(plane(MATRIX, X, Y), b=[1, 0])
    new = {"table": MATRIX, "z": X, "offset": np.full(4, 100.0)}
    np.testing.assert_array_equal(post.predict(new)["mean"][0, 0], 2 * X + 100)
