"""Estimates keep their labels, and new levels are placed rightly or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jigo as jg
from tests.modelling.helpers import assert_mean, posterior_at, radon, refused

YEARS = np.array([2000, 2001, 2002, 2004, 2005, 2006, 2007, 2008, 2009])


def over_years(effect, labels=YEARS):
    @jg.model
    def model(year, y=None):
        codes = jg.group("year", year)
        z = jg.param("z", jg.Normal(1, 1e-9), dims="year")
        jg.deterministic("shares", jax.nn.softmax(z), dims="year")
        jg.observe("y", jg.Normal(effect(z, codes), 1e-9), y)

    return posterior_at(model(labels, np.zeros(len(labels))), z=np.arange(len(labels)) + 2)


WALKS = {
    "cumsum": (lambda z, k: jnp.cumsum(z)[k], [55, 56]),
    "scan": (lambda z, k: jax.lax.scan(lambda a, x: (a + x,) * 2, 0.0, z)[1][k], [55, 56]),
    "matrix": (lambda z, k: (np.arange(len(z)) <= k[:, None]) @ z, [55, 56]),
    "lag": (lambda z, k: z[k] + z[np.maximum(k - 1, 0)], [11, 2]),
    "data by level": (lambda z, k: jnp.cumsum(z * np.ones(min(len(z), 11)))[k], [55, 56]),
}


@pytest.mark.parametrize("kind", WALKS)
def test_a_walk_takes_only_its_next_steps(kind):
    post = over_years(WALKS[kind][0])
    found = post.predict(year=[2011, 2010])
    np.testing.assert_allclose(found["y"][0, 0, ::-1], WALKS[kind][1], atol=1e-6)
    assert found.new_groups == {"year": [2010, 2011]}
    for years, cause in ([2003], "after the last"), ([1999], "after the last"), ([2015], "step by"):
        with refused(f"new level '{years[0]}'", "'y' combines", cause):
            post.predict(year=years)


def test_a_walk_over_months_or_words():
    months = pd.date_range("2020-01-01", periods=7, freq="MS")
    post = over_years(WALKS["cumsum"][0], months[:6])
    np.testing.assert_allclose(post.predict(year=months[6:])["y"], 28, atol=1e-6)
    post = over_years(WALKS["cumsum"][0], ["spring", "summer", "autumn"])
    with refused("does not say where"):
        post.predict(year=["winter"])
    found = post.predict(year=["spring", "summer", "autumn", "winter"])["y"]
    np.testing.assert_allclose(found[0, 0], [2, 5, 9, 10], atol=1e-6)


@pytest.mark.parametrize(
    "effect",
    [
        lambda z, k: (z - z.mean())[k],
        lambda z, k: jax.nn.softmax(z)[k],
        lambda z, k: jnp.cumsum(z[::-1])[::-1][k],
    ],
)
def test_levels_that_are_tied_together_take_no_more(effect):
    with refused("'y' combines", "would change the fitted ones"):
        over_years(effect).predict(year=[2001, 2010])


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (lambda z, k: z[k], [1, 3]),
        (lambda z, k: (z - z[0])[k], [-1, 1]),
        (lambda z, k: jax.nn.one_hot(k, len(z)) @ z, [1, 3]),
    ],
)
def test_exchangeable_levels_may_be_numbers(effect, expected):
    post = over_years(effect)
    found = post.predict(year=[2003, 2001])
    np.testing.assert_allclose(found["y"][0, 0], expected, atol=1e-6)
    np.testing.assert_allclose(found["shares"], post["shares"])


def test_the_result_says_which_groups_were_new():
    post = posterior_at(radon(list("bab"), [0, 1, 1], [1, 2, 3]), 500, mu=5, tau=2, a=[10, 20], b=0)
    found = post.predict(county=["z", " B", "a"], floor=[0, 0, 0], seed=0)
    assert found.new_groups == {"county": ["z"]} and post.predict().new_groups == {}
    assert_mean(found["mean"].reshape(-1, 3), [5, 20, 10])


def schools(mean, ids, **options):
    @jg.model
    def model(school, x, y):
        codes = jg.group("school", school)
        theta = jg.param("theta", jg.Normal(0, 1), dims="school")
        jg.observe("y", jg.Normal(mean(theta, codes, x), 1), y, **options)

    return model(ids, [0.3, 0.1, 0.7], [3.0, 1.0, 2.0])


@pytest.mark.parametrize(
    ("mean", "options", "levels"),
    [
        (lambda theta, k, x: theta, {}, [30, 10, 20]),
        (lambda theta, k, x: (theta + x)[k], {}, [30, 10, 20]),
        (lambda theta, k, x: jnp.cumsum(theta), {}, [30, 10, 20]),
        (lambda theta, k, x: theta[k], {"dims": "school"}, [30, 10, 20]),
        (lambda theta, k, x: theta[k] + x, {}, [10, 20, 30]),
        (lambda theta, k, x: jnp.cumsum(theta)[k] + x, {}, [10, 20, 30]),
        (lambda theta, k, x: theta[k] - theta[np.maximum(k - 1, 0)], {}, [10, 20, 30]),
    ],
)
def test_the_order_of_levels_with_one_row_each(mean, options, levels):
    for ids in [30, 10, 20], pd.Categorical([30, 10, 20]):
        assert schools(mean, ids, **options).program.levels["school"] == levels


def test_other_rows_need_the_codes():
    post = posterior_at(schools(lambda theta, k, x: theta, [30, 10, 20]), theta=[3, 1, 2])
    for labels in [20], [10, 20, 30], [40]:
        with refused("theta[codes]"):
            post.predict(school=labels)


def test_a_saved_fit_keeps_its_order_of_levels(tmp_path):
    model = schools(lambda theta, k, x: theta, [30, 10, 20])
    posterior_at(model.with_levels({"school": [10, 20, 30]}), theta=[3, 1, 2]).save(tmp_path / "a")
    assert jg.load(tmp_path / "a", model).coords == {"school": [10, 20, 30]}
    assert model.program.levels == {"school": [30, 10, 20]}
