"""A missing outcome leaves the likelihood. A missing predictor never passes in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax import lax
from scipy import stats

import jigo as jg
from tests.modelling.helpers import assert_location, assert_mean, line, refused, with_mean

A = np.array([0.3, -1.0, 2.0])
X = np.array([1.0, -2.0, np.nan, 4.0])
GAPPED = {
    "nan": np.array([1, np.nan, 3]),
    "none": [1, None, 3],
    "masked": np.ma.array([1, 99, 3], mask=[0, 1, 0]),
    "masked infinity": np.ma.array([1, np.inf, 3], mask=[0, 1, 0]),
    "pandas Int64": pd.Series([1, None, 3], dtype="Int64"),
    "pandas Float32": pd.Series([1, None, 3], dtype="Float32"),
    "pandas object": pd.Series([1, pd.NA, 3]),
    "polars": pl.Series([1, None, 3]),
}


@jg.model
def location(y):
    jg.observe("y", jg.Normal(jg.param("mu", jg.Normal(0, 1)), 1), y)


@pytest.mark.parametrize("kind", GAPPED)
def test_every_way_to_mark_a_gap(kind):
    expected = stats.norm.logpdf([0.5, 0.5, 2.5]).sum()
    assert location(GAPPED[kind]).log_density({"mu": 0.5}) == pytest.approx(expected)
    with refused("'x' is missing (NaN) in row 1", "Drop those rows"):
        line(GAPPED[kind], [1, 2, 3])


@pytest.mark.parametrize(
    ("y", "mean", "variance"), [([1, np.nan, 3], 4 / 3, 1 / 3), ([np.nan] * 3, 0, 1), ([], 0, 1)]
)
def test_the_posterior_with_missing_outcomes(y, mean, variance):
    post = jg.sample(location(y), seed=0)
    row = post.summary().loc["mu"]
    assert abs(row["mean"] - mean) < 4.5 * row["mcse_mean"]
    assert abs(row["sd"] - np.sqrt(variance)) < 4.5 * row["mcse_sd"]
    predicted = post.predict(seed=0)["y"]
    assert predicted.shape == (4, 1000, len(y))
    assert_mean(((predicted - post["mu"][..., None]) ** 2).reshape(4000, -1), 1)


USES = {
    "product": lambda a, x: a[0] * x,
    "matrix": lambda a, x: np.column_stack([x, x, x]) @ a,
    "centred": lambda a, x: a[0] * (x - x.mean()),
    "NumPy comparison": lambda a, x: a[0] * (x > 0),
    "JAX comparison": lambda a, x: a[0] * (jnp.asarray(x) > 0),
    "comparison after stacking": lambda a, x: a[0] * (np.stack([x, x], 1) > 0),
    "NumPy integer": lambda a, x: a[0] * x.astype(int),
    "JAX integer": lambda a, x: a[0] * jnp.asarray(x).astype(int),
    "JAX boolean": lambda a, x: jnp.where(x, a[0], a[1]),
    "bins": lambda a, x: a[np.digitize(x, [0, 1])],
    "JAX bins": lambda a, x: a[jnp.searchsorted(jnp.array([0.0, 1.0]), x)],
    "threshold": lambda a, x: jnp.where(x > a[0], a[1], a[2]),
    "branch": lambda a, x: jnp.where(a[0] > 0, x, 0.0),
    "known branch": lambda a, x: jnp.where(np.arange(4) > 0, x, a[0]),
    "where too late": lambda a, x: jnp.where(np.isnan(x), 0.0, a[0] * x),
    "custom derivative": lambda a, x: jnp.logaddexp(x, a[0]),
    "joined": lambda a, x: jnp.concatenate([x, a]),
    "scan": lambda a, x: lax.scan(lambda c, value: (c + a[0] * value, c), 0.0, x)[1],
    "alone": lambda a, x: x,
    "alone through JAX": lambda a, x: jnp.exp(x),
}


@pytest.mark.parametrize("use", USES)
def test_a_missing_predictor(use):
    place = {"scan": "step 2", "comparison after stacking": "at [2, 0]"}.get(use, "in row 2")
    with refused("'x' is missing (NaN)", place):
        with_mean(USES[use], X)


def test_a_missing_predictor_in_a_frame_a_dict_or_a_global():
    table = {"u": [1, 2, 3, 4], "v": X, "w": [True] * 4}
    for frame in pd.DataFrame(table), pl.DataFrame(table):
        for use in lambda a, x: x @ a, lambda a, x: a[0] * x["v"], lambda a, x: a[0] * (x > 0):
            with refused("v", "missing (NaN)", "2"):
                with_mean(use, frame)
        assert_location(with_mean(lambda a, x: a[0] * x.u, frame), A, 0.3 * np.arange(1, 5))
    with refused("x['v']", "in row 2"):
        with_mean(lambda a, x: a[0] * x["v"], table)
    with refused("missing (NaN) in row 2", "test_missing.py"):
        with_mean(lambda a, _: a[0] * X)
    with refused("missing (NaN)"):
        with_mean(lambda a, x: a[0] * x, float("nan"))


HANDLED = {
    "NumPy where": (lambda a, x: a[0] * np.where(np.isnan(x), 0, x), [0.3, -0.6, 0, 1.2]),
    "JAX where": (lambda a, x: a[0] * jnp.where(jnp.isnan(x), 0, x), [0.3, -0.6, 0, 1.2]),
    "nan_to_num": (lambda a, x: a[0] * jnp.nan_to_num(np.nan_to_num(x) + x), [0.6, -1.2, 0, 2.4]),
    "nanmean": (lambda a, x: a[0] * (np.nanmean(x) + jnp.nanmean(x)), 0.6),
    "dropped": (lambda a, x: a[0] * (x[~np.isnan(x)] > 0), [0.3, 0, 0.3]),
    "imputed by where": (lambda a, x: jnp.where(jnp.isnan(x), a[0], x), [1, -2, 0.3, 4]),
    "imputed by set": (
        lambda a, x: jnp.asarray(x).at[np.flatnonzero(np.isnan(x))].set(a[:1]),
        [1, -2, 0.3, 4],
    ),
    "imputed in one row": (lambda a, x: jnp.asarray(x).at[2].set(a[0]), [1, -2, 0.3, 4]),
    "skipped in a scan": (
        lambda a, x: lax.scan(lambda c, v: (jnp.where(jnp.isnan(v), c, v), c), a[0], x)[1],
        [0.3, 1, -2, -2],
    ),
}


@pytest.mark.parametrize("way", HANDLED)
def test_gaps_that_the_model_handles(way):
    assert_location(with_mean(HANDLED[way][0], X), A, HANDLED[way][1])


def test_a_transformed_outcome_keeps_its_gaps_and_gains_none():
    @jg.model
    def logged(y):
        mu = jg.param("mu", jg.Normal(0, 1))
        jg.deterministic("residual", jnp.log(y) - mu)
        jg.observe("y", jg.Normal(mu, 1), 2 * jnp.log(y))

    expected = stats.norm.logpdf([0, 0, 2]).sum()
    assert logged([1, None, np.e]).log_density({"mu": 0}) == pytest.approx(expected)
    with refused("log(-3) is not a number in row 2"):
        logged([1, None, -3])


def test_vector_outcomes():
    covariance = np.array([[2.0, 1.0], [1.0, 3.0]])

    @jg.model
    def pairs(y):
        mu = jg.param("mu", jg.Flat(), 2)
        jg.observe("y", jg.MultivariateNormal(mu, covariance), y)

    y = [[1, 2], [None, None], [None, 4]]
    expected = stats.multivariate_normal.logpdf([1, 2], [0, 1], covariance)
    expected += stats.norm.logpdf(4, 1, np.sqrt(3))
    assert pairs(y).log_density({"mu": [0, 1]}) == pytest.approx(expected)

    @jg.model
    def shares(y):
        jg.observe("y", jg.Dirichlet(jg.param("c", jg.Flat(0), 2)), y)

    expected = stats.dirichlet.logpdf([0.2, 0.8], [2, 3])
    assert shares([[0.2, 0.8], [None, None]]).log_density({"c": [2, 3]}) == pytest.approx(expected)
    with refused("'y' is partly missing in row 1", "whole row"):
        shares([[0.2, 0.8], [None, 0.5]])


def test_a_hidden_markov_chain_moves_through_a_gap():
    initial, transition = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.3, 0.7]])

    @jg.model
    def counts(y):
        rates = jg.param("rates", jg.Flat(0), 2)
        jg.observe("y", jg.HiddenMarkov(initial, transition, jg.Poisson(rates)), y)

    first, last = stats.poisson.pmf([[2], [7]], [1, 5])
    expected = np.log((initial * first) @ transition @ transition @ last)
    model = counts([2, None, 7])
    assert model.log_density({"rates": [1, 5]}) == pytest.approx(expected)
    assert np.isfinite(jax.tree.leaves(model.density().posterior(np.zeros(2)))[1]).all()
    with refused("'y' is 2.5 in row 0"):
        counts([2.5, None, 7])
