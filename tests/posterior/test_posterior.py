"""The Posterior: indexing, the summary, its display and its export."""

import html.parser

import arviz_stats
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from rich.cells import cell_len

import jigo as jg
from jigo.ir import ancestral
from tests.modelling.helpers import posterior_at, radon, refused

HOSTILE = ["<script>alert(1)</script>", "\x1b[2J\nx", "[red]$a$&amp;", "東京都", "\u202eabc"]


def fit_with(labels):
    model = radon(labels, np.zeros(len(labels)), np.zeros(len(labels)))
    draws = model.simulate(400, seed=0)
    arrays = {n: draws[n].reshape(2, 200, *draws[n].shape[1:]) for n in ("mu", "tau", "a", "b")}
    return jg.Posterior(model, arrays, {}, backend="native", method="nuts")


@pytest.fixture(scope="module")
def post():
    rng = np.random.default_rng(0)
    county, floor = rng.choice(["AITKIN", "BECKER", "CASS"], 120), rng.integers(2, size=120)
    y = 1.0 * (county == "CASS") - floor + 0.5 * rng.normal(size=120)
    return jg.sample(radon(county, floor, y), seed=0)


def test_a_posterior_is_a_mapping_of_arrays(post):
    assert list(post) == ["mu", "tau", "a", "b", "mean"] and len(post) == 5
    assert post["a"].shape == (4, 1000, 3) and post["a"].dtype == np.float64
    assert post.stats["diverging"].shape == (4, 1000)
    assert "y" not in post and post.get("y") is None and post in {post}
    for ask in post.__getitem__, post.summary, post.labels:
        with pytest.raises(KeyError, match=r"Choose from .*'tau'.*predict"):
            ask("y")


def test_the_summary_agrees_with_numpy_and_arviz(post):
    table = post.summary(prob=0.9)
    assert list(table.index) == ["mu", "tau", "a[AITKIN]", "a[BECKER]", "a[CASS]", "b"]
    for label, x in ("tau", post["tau"]), ("a[BECKER]", post["a"][..., 1]):
        axes = {"chain_axis": 0, "draw_axis": 1}
        squares = (x - x.mean()) ** 2
        error_of_variance = array_stats.mcse(squares, method="mean", **axes)
        expected = {
            "mean": x.mean(),
            "sd": x.std(ddof=1),
            "5%": np.quantile(x, 0.05),
            "95%": np.quantile(x, 0.95),
            "mcse_mean": array_stats.mcse(x, method="mean", **axes),
            "mcse_sd": error_of_variance / (2 * x.std(ddof=1)),
            "ess_bulk": array_stats.ess(x, method="bulk", **axes),
            "ess_tail": array_stats.ess(x, method="tail", prob=(0.05, 0.95), **axes),
            "r_hat": array_stats.rhat(x, **axes),
        }
        assert list(table) == list(expected)
        np.testing.assert_allclose(table.loc[label], list(expected.values()), rtol=1e-6)
    assert len(post.summary("mean")) == 120 and post.summary([]).empty
    with refused("prob=95"):
        post.summary(prob=95)


def test_arviz_reads_the_export(post):
    tree = post.to_arviz()
    assert set(tree.children) == {"posterior", "sample_stats", "observed_data"}
    assert tree.posterior["a"].dims == ("chain", "draw", "county")
    np.testing.assert_array_equal(tree.posterior["a"].sel(county="CASS"), post["a"][..., 2])
    np.testing.assert_array_equal(tree.observed_data["y"], post.model.arguments["y"])
    assert tree.sample_stats["diverging"].dtype == bool
    theirs = arviz_stats.summary(tree, var_names=["a"], round_to="none")
    np.testing.assert_allclose(theirs["mean"], post.summary("a")["mean"])
    assert list(theirs.index) == post.labels("a")
    assert list(post.to_arviz("tau").posterior) == ["tau"]


@pytest.mark.parametrize(
    "labels",
    [
        HOSTILE,
        [1, "a"],
        [2.5, 1],
        pd.to_datetime(["2020-01-01", "2021-01-01 12:00"], format="ISO8601"),
    ],
)
def test_any_labels_are_exported(labels):
    assert len(set(fit_with(labels).to_arviz().posterior["county"].values)) == len(labels)


def test_names_that_would_clash_in_xarray():
    @jg.model
    def model(team):
        jg.group("team", team)
        jg.group("side", team)
        jg.param("team", jg.Normal(0, 1), dims="team")
        jg.param("pair", jg.Normal(0, 1), dims=("side", "side"))

    tree = posterior_at(model(["a", "b"]), team=[1, 2], pair=np.eye(2)).to_arviz()
    assert tree.posterior["team"].dims[2:] == ("team_dim_0",)
    assert list(tree.posterior["pair"]["pair_dim_1"]) == ["a", "b"]
    tree = posterior_at(jg.model(lambda: jg.param("draw", jg.Flat()))(), draw=1).to_arviz()
    assert list(tree.posterior) == ["draw_"]


def test_labels_stay_text_in_a_terminal():
    post = fit_with(HOSTILE)
    assert post.labels("a") == [f"a[{label}]" for label in HOSTILE]
    for shown in post.summary(), jg.ModelError(HOSTILE[1]), jg.ConvergenceWarning(HOSTILE[1]):
        assert r"\x1b[2J" in str(shown) and not {"\x1b", "\u202e"} & set(str(shown))
    lines = repr(post).split("\n")
    assert all(line.isprintable() for line in lines) and "a[東京都]" in repr(post)
    assert len(lines) == 2 + len(post.summary())
    assert len({cell_len(line) for line in lines[1:]}) == 1


def test_labels_stay_text_in_a_notebook():
    tags, texts = set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(fit_with(HOSTILE)._repr_html_())
    assert tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert {f"a[{HOSTILE[k]}]" for k in (0, 2, 3)} <= set(texts)


def test_the_display_is_short_and_rounded(post):
    assert repr(post).startswith("Posterior of radon: 4 chains of 1,000 draws (nuts, native), ")
    mean, sd = repr(post).splitlines()[-1].split()[1:3]
    assert len(sd.lstrip("0.")) == 3 and len(mean.split(".")[1]) == len(sd.split(".")[1])
    assert float(mean) == pytest.approx(post["b"].mean(), abs=float(sd) / 100)
    large = repr(fit_with(np.arange(2000)))
    assert "a[9] (and 1,990 more)" in large and len(large.splitlines()) == 15


def test_odd_draws_are_summarised():
    @jg.model
    def model():
        x = jg.param("x", jg.Normal(0, 1))
        jg.param("none", jg.Normal(0, 1), 0)
        jg.deterministic("positive", x > 0)
        jg.deterministic("infinite", jnp.inf * x)
        jg.deterministic("constant", [1, 2])

    post = posterior_at(model(), 20, x=3e-12, none=[])
    table = post.summary()
    assert post["positive"].dtype == bool
    np.testing.assert_allclose(table["mean"], [3e-12, 1, np.inf, 1, 2])
    np.testing.assert_allclose(table["97.5%"], table["mean"])
    assert "3e-12" in repr(post)


def test_derived_quantities_are_lazy_and_computed_in_chunks(monkeypatch):
    x = np.linspace(0, 1, 5000)

    @jg.model
    def model():
        curve = jg.deterministic("curve", jnp.sin(jg.param("b", jg.Normal(0, 1)) * x))
        jg.deterministic("average", curve.mean())

    b = np.random.default_rng(0).normal(size=(2, 501))
    post = jg.Posterior(model(), {"b": b}, {}, backend="native", method="nuts")
    sizes, stacked = [], ancestral.stacked

    def watched(chunks, *arguments):
        sizes.extend((rows.stop - rows.start) * len(x) for rows in chunks)
        return stacked(chunks, *arguments)

    monkeypatch.setattr(ancestral, "stacked", watched)
    monkeypatch.setattr(ancestral, "_CHUNK_ELEMENTS", 500_000)
    assert list(post.summary().index) == ["b", "average"]
    assert len(sizes) == 11 and max(sizes) <= 500_000
    np.testing.assert_allclose(post["average"], np.sin(b[..., None] * x).mean(-1), atol=1e-14)
    assert len(sizes) == 11
