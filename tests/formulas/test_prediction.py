"""Predictions reuse the training levels and transforms."""

import numpy as np
import polars as pl
import pytest

import jigo as jg
from tests.formulas.tables import simulated
from tests.monte_carlo import assert_mean

TABLE = simulated()
NEW = TABLE.drop(columns="y").loc[[9, 2, 40]]


@pytest.fixture(scope="module")
def post():
    priors = {"sd(1|g)": jg.Gamma(10, 20), "sd(n|g)": jg.Gamma(10, 100)}
    text = "y ~ scale(x) * city + bs(z, df=4) + (1 + n | g)"
    return jg.sample(jg.formula(text, TABLE, priors=priors), seed=0)


def test_training_rows_are_predicted_as_in_the_fit(post):
    columns = {name: NEW[name].tolist() for name in ("x", "city", "z", "n", "g")}
    predictions = [post.predict(NEW), post.predict(pl.DataFrame(columns)), post.predict(**columns)]
    for found in predictions:
        np.testing.assert_allclose(found["mean"], post["mean"][..., NEW.index], atol=1e-12)
    np.testing.assert_allclose(post.predict(NEW[:1])["mean"], post["mean"][..., [9]], atol=1e-12)


def test_an_unseen_group_comes_from_the_population(post):
    found = post.predict(NEW.assign(g=["new", "a", "new"], n=[0, 0, 4]), seed=0)
    intercept, slope = (
        found["1|g"][..., -1] / post["sd(1|g)"],
        found["n|g"][..., -1] / post["sd(n|g)"],
    )
    assert_mean(np.stack([intercept, slope, intercept**2, slope**2], -1), [0, 0, 1, 1])
    correlation = post["cor(1+n|g)"][..., 0]
    assert_mean((intercept * slope - correlation) * correlation, 0)
    known = post.predict(NEW.assign(g="a", n=[0, 0, 4]))["mean"]
    change = sum(
        w * (found[name][..., -1] - post[name][..., 0]) for w, name in [(1, "1|g"), (4, "n|g")]
    )
    np.testing.assert_allclose(found["mean"][..., 2] - known[..., 2], change, atol=1e-12)
    assert_mean(((found["y"] - found["mean"]) / post["sigma"][..., None]) ** 2, np.ones(3))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (NEW.assign(city=["Kobe", "Osaca", "Kobe"]), "'Osaca' in row 1.*Did you mean 'Osaka'"),
        (NEW.rename(columns={"city": "City"}), "'city'.*Did you mean 'City'"),
        (NEW.assign(x=[1, np.nan, 2]), "'x' is missing in row 1"),
        (NEW.assign(x=["1", "two", "3"]), "'two' in row 1"),
        (NEW.assign(z=[2, 2, 30]), "row 2, where the data have 30.*bounds"),
        (NEW[:0], "no rows"),
    ],
)
def test_bad_new_rows(post, table, message):
    with pytest.raises(jg.ModelError, match=message):
        post.predict(table)


def test_keywords_must_give_every_predictor(post):
    with pytest.raises(jg.ModelError, match=r"but not .*city"):
        post.predict(x=[1.0], z=[2.0], n=[1], g=["a"])


def test_a_saved_fit_predicts_the_same_without_its_model(post, tmp_path):
    post.save(tmp_path / "fit.nc")
    loaded, new = jg.load(tmp_path / "fit.nc"), NEW.assign(g="new")
    np.testing.assert_array_equal(loaded.predict(new, seed=0)["y"], post.predict(new, seed=0)["y"])


def from_the_prior(model):
    """A few draws, which are enough to see what a prediction looks up."""
    draws = model.simulate(4, seed=0)
    draws = {site.name: draws[site.name][None] for site in model.program.parameters}
    return jg.Posterior(model, draws, {}, backend="native", method="nuts")


def test_groups_are_matched_whether_their_labels_are_numbers_or_text():
    table = TABLE.assign(code=[f"00{h}" for h in TABLE["h"]])
    post = from_the_prior(jg.formula("y ~ (1 | code) + (1 | n:h)", table))
    new = table[:4].assign(
        code=table["h"][:4], n=table["n"][:4].astype(str), h=1.0 * table["h"][:4]
    )
    np.testing.assert_allclose(post.predict(new)["mean"], post["mean"][..., :4])


def test_a_model_with_no_predictors_counts_the_new_rows():
    post = from_the_prior(jg.formula("y ~ 1", TABLE))
    assert post.predict(NEW)["y"].shape == (1, 4, 3)


def test_new_rows_bring_their_own_trials_and_offsets():
    post = from_the_prior(jg.formula("count | trials(n) ~ offset(x)", TABLE, "binomial"))
    found = post.predict({"n": [0, 1000], "x": [0, 50]}, seed=0)
    np.testing.assert_array_equal(found["count"][0], [[0, 1000]] * 4)


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
@pytest.mark.parametrize("dtype", [float, "category"])
def test_levels_that_are_numbers_are_predicted_as_those_numbers(family, dtype):
    levels = np.array([-1, 2.5, 3, 10])
    table = TABLE.assign(rating=levels[TABLE["grade"]]).astype({"rating": dtype})
    model = jg.formula("rating ~ x", table, family)
    found = from_the_prior(model).predict(table.loc[[0] * 2000], seed=0)
    shares = (found["rating"][..., None] == levels).mean(2)
    np.testing.assert_allclose(shares, found["mean"][:, :, 0], atol=0.05)
    assert set(model.simulate(50, seed=0)["rating"].flat) == set(levels)
