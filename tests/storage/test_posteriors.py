"""A saved posterior with its model, without it, with the wrong one, and in ArviZ."""

import copy
import datetime
import enum
from collections import namedtuple

import arviz_stats
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jigo as jg
from jigo.posterior import posterior
from tests.modelling.helpers import refused
from tests.storage.kinds import FILES, TABLE, towns


def from_prior(model, draws=10):
    found = model.simulate(2 * draws, seed=0)
    arrays = {s.name: found[s.name].reshape(2, draws, *s.shape) for s in model.program.parameters}
    stats = {"diverging": np.arange(2 * draws).reshape(2, draws) == 3}
    return jg.Posterior(model, arrays, stats, backend="native", method="nuts")


def saved(post, tmp_path):
    post.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.fixture(scope="module")
def post():
    post = from_prior(towns(TABLE.town, TABLE.x, TABLE.y))
    post.doubts, post.continuation = ["Take more draws."], {"position": np.eye(2), "seed": 2**100}
    return post


def test_without_its_model_a_fit_does_all_that_needs_no_code(post, tmp_path):
    loaded = jg.load(saved(post, tmp_path))
    assert (repr(loaded), repr(loaded.model)) == (repr(post), repr(post.model))
    assert (list(loaded), loaded.coords, loaded.doubts) == (list(post), post.coords, post.doubts)
    pd.testing.assert_frame_equal(loaded.summary(), post.summary())
    xr.testing.assert_identical(copy.deepcopy(loaded).to_arviz(), post.to_arviz())
    np.testing.assert_equal(loaded.continuation, post.continuation)
    assert jg.plots.density(loaded, "b").axes
    for needs_code in loaded.predict, loaded.model.simulate, lambda: jg.sample(loaded.model):
        with refused("model=my_model"):
            needs_code()
    with refused("model=my_model"):
        jg.plots.prior_posterior(loaded)


def test_with_its_model_a_fit_predicts_the_same_even_after_a_save_without_it(post, tmp_path):
    path = saved(jg.load(saved(post, tmp_path)), tmp_path)
    new = {"town": ["Oz", "unseen"], "x": [0.5, 1.0], "seed": 0}
    for model in towns, post.model:
        np.testing.assert_equal(jg.load(path, model).predict(**new), post.predict(**new))


def test_arviz_opens_the_file_as_it_is(post, tmp_path):
    with xr.open_datatree(saved(post, tmp_path)) as tree:
        assert tree.attrs == {"jigo_format_version": 2, "jigo_kind": "posterior"}
        for name, group in post.to_arviz().children.items():
            xr.testing.assert_identical(tree[name].to_dataset(), group.to_dataset())
        assert tree.sample_stats["diverging"].dtype == bool
        theirs = arviz_stats.summary(tree, var_names=["a"], kind="stats", round_to="none")
    np.testing.assert_allclose(theirs["mean"], post.summary("a")["mean"])


def test_another_model_or_other_data_are_refused(post, tmp_path):
    path, (town, x, y) = saved(post, tmp_path), (TABLE[name] for name in ("town", "x", "y"))
    for model, words in [
        (towns(town, x, y + 1e-9), ["other data in 'y'"]),
        (towns(town, x.to_numpy()[::-1], y), ["data in 'x'"]),
        (towns(town.to_numpy()[::-1], x, y), ["data in 'town'"]),
        (towns(town.replace("Oz", "Oslo"), x, y), ["data in 'town'"]),
        (towns(town[1:], x[1:], y[1:]), ["'y' has shape (24,)"]),
        (
            jg.model(lambda town, x, y: jg.param("a", jg.Flat())),
            ["variables ['a', 'b', 'sigma', 'y']"],
        ),
        (jg.model(lambda rows: None), ["takes ['rows']"]),
        (lambda town, x, y: None, ["@jg.model"]),
        ("towns", ["@jg.model"]),
    ]:
        for file in path, FILES / "nuts.nc":
            with refused(*words):
                jg.load(file, model)
    with refused("formula", "leave it out"):
        jg.load(FILES / "formula.nc", towns)


def test_a_change_of_code_or_of_global_data_gives_a_warning(tmp_path):
    def line(x):
        return jg.model(
            lambda: jg.observe("y", jg.Normal(jg.param("b", jg.Normal(0, 1)) * x, 1), 0)
        )

    path = saved(from_prior(line(1.0)()), tmp_path)
    jg.load(path, line(1.0))
    with pytest.warns(UserWarning, match="likelihood of 'y'.* another density") as caught:
        changed = jg.load(path, line(2.0))
    assert caught[0].filename == __file__
    with refused("likelihood of 'y'", "cannot predict"):
        changed.predict()


def test_arguments_of_every_form_are_stored(tmp_path):
    @jg.model
    def model(frame, /, parts, *rest, prior, link="log", **extra):
        size = jg.group("size", frame["size"])
        day = jg.group("day", frame.day)
        a = jg.param("a", prior, dims=("size", "day"))
        mean = a[size, day] + parts["pair"][0] + rest[0] * extra["scale"] + frame[["x"]][:, 0]
        jg.observe("y", jg.Normal(jnp.exp(mean) if link == "log" else mean, 1), frame["y"])

    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["S", "L", "S"], ["S", "M", "L"]),
            "day": pd.to_datetime(["2020-01-02", "2020-01-01", "2020-01-02"]),
            "note": ["a", None, "c"],
            "x": [1, 2, 3],
            "y": [0.5, np.nan, 2.0],
        }
    )
    prior = jg.Truncated(jg.Normal(1, 2), low=0)
    parts = {"pair": (np.ones(3), None), 7: [[1], [2, 3]]}
    post = from_prior(model(frame, parts, np.arange(3), prior=prior, link="identity", scale=0.5))
    for given in model, post.model:
        loaded = jg.load(saved(post, tmp_path), given)
        assert loaded.coords == post.coords and loaded.coords["size"] == ["S", "L"]
        np.testing.assert_equal(loaded.predict(seed=0), post.predict(seed=0))


@pytest.mark.parametrize("setting", [lambda: 1, {"rate": namedtuple("Rate", "value")(1)}, {1}])
def test_an_argument_that_no_file_holds_asks_for_a_bound_model(setting, tmp_path):
    @jg.model
    def model(setting, y):
        jg.observe("y", jg.Normal(jg.param("mu", jg.Normal(0, 1)), 1), y)

    path = saved(from_prior(model(setting, [1.0])), tmp_path)
    with refused("['setting']", "model=model(...)"):
        jg.load(path, model)
    assert jg.load(path, model(setting, [1.0])).predict()["y"].shape == (2, 10, 1)


@jg.model
def grouped(labels, name="a", group="g"):
    jg.group(group, labels)
    jg.param(name, jg.Normal(0, 1), dims=group)


@pytest.mark.parametrize(
    "labels",
    [
        [2**70, 1],
        [1, "1.5", 2.5],
        [True, False],
        pd.Series([("a", 1), ("b", 2)]),
        ["", "\0\x1b[2J", "\ud800", "東京 都"],
        [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12, 30)],
        pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize("Europe/London"),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.cut([1, 9], [0, 5, 10]),
        pd.to_timedelta([1, 2], "D"),
    ],
    ids=range(10),
)
def test_levels_come_back_with_their_types(labels, tmp_path):
    post = from_prior(grouped(labels))
    path = saved(post, tmp_path)
    for model in None, grouped, post.model:
        assert repr(jg.load(path, model).coords) == repr(post.coords)
    assert len(set(xr.load_datatree(path).posterior["g"].values)) == len(labels)


def test_levels_of_ones_own_type_are_text_until_the_model_is_given(tmp_path):
    post = from_prior(grouped(list(enum.Enum("Colour", "RED BLUE"))))
    path = saved(post, tmp_path)
    assert jg.load(path).labels("a") == post.labels("a")
    assert jg.load(path, post.model).coords == post.coords


def test_any_name_is_saved(tmp_path):
    names = [
        "a/b",
        "a\u2215b",
        "chain",
        "chain_",
        "身長 (cm)",
        " ",
        ".",
        "\0",
        "長" * 99,
        "g_dim_0",
    ]

    @jg.model
    def model():
        for name in [*names, "g"]:
            grouped(["x", "y"], name, "g" if name == "g" else "draw")
        grouped([1], "z", "per/cent")

    post = from_prior(model())
    path = saved(post, tmp_path)
    np.testing.assert_equal(dict(jg.load(path)), dict(post))
    outside = xr.load_datatree(path).posterior
    np.testing.assert_equal([x.values for x in outside.data_vars.values()], list(post.values()))
    assert {"身長 (cm)", "chain_", "chain__", "a\u2215b_"} < set(outside.data_vars)


def test_large_derived_quantities_are_left_to_the_model_unless_named(tmp_path, monkeypatch):
    monkeypatch.setattr(posterior, "_DERIVED_ROOM", 1000)
    post = from_prior(towns(["a"] * 101, np.arange(101.0)))
    path = saved(post, tmp_path)
    with pytest.raises(KeyError, match="model=my_model"):
        jg.load(path)["mean"]
    assert list(jg.load(path).to_arviz().posterior) == post.parameters
    np.testing.assert_array_equal(jg.load(path, towns)["mean"], post["mean"])
    post.save(path, derived="mean")
    np.testing.assert_array_equal(jg.load(path)["mean"], post["mean"])


def test_each_method_keeps_its_type_and_its_results():
    laplace, bound, smc = (jg.load(FILES / f"{n}.nc") for n in ("laplace", "variational", "smc"))
    types = [type(post).__name__ for post in (laplace, bound, smc)]
    assert types == ["LaplacePosterior", "VariationalPosterior", "TemperedPosterior"]
    assert laplace.mode["a"].shape == (3,) and bound.elbo[-1] < laplace.log_evidence + 1
    assert (bound.method, bound.batch_size, smc.temperatures[-1]) == ("meanfield", None, 1)
