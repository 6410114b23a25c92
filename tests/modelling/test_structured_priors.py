"""Structured priors inside models: labels, forecasts and fits."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jigo as jg
from tests.monte_carlo import assert_mean

DRAWS = 4000
DAYS = np.array([0, 1, 2, 5, 6, 6])
COUNTS = np.array([3, 4, 2, 6, 5, 7])


@jg.model
def arrivals(day, count=None):
    day = jg.group("day", day)
    step = jg.param("step", jg.HalfNormal(1))
    level = jg.param("level", jg.RandomWalk(step, init=jg.Normal(0, 5)), dims="day")
    jg.observe("count", jg.Poisson(log_rate=jg.deterministic("rate", level[day])), count)


def from_prior(model):
    """A posterior that holds prior draws, so that a forecast must follow the prior too."""
    draws = model.simulate(DRAWS, seed=0)
    draws = {site.name: draws[site.name][None] for site in model.program.parameters}
    return jg.Posterior(model, draws, {}, backend="native", method="nuts")


def assert_standard(*columns):
    z = np.column_stack([np.reshape(x, (DRAWS, -1)) for x in columns])
    assert abs(z.mean(0)).max() < 4.5 / DRAWS**0.5
    assert abs(z.T @ z / DRAWS - np.eye(z.shape[1])).max() < 4.5 * (2 / DRAWS) ** 0.5


def dates(days):
    return np.datetime64("2024-02-26") + np.asarray(days)


@pytest.mark.parametrize("label", [np.asarray, dates, lambda days: dates(days).astype(str)])
def test_a_walk_is_continued_and_bridged(label):
    post = from_prior(arrivals(label(DAYS), COUNTS))
    level, step = post["level"][0], post["step"][0]
    new = post.predict(day=label([10, 7, 3, 6]), seed=1)
    rate = new["rate"][0]
    np.testing.assert_array_equal(rate[:, 3], level[:, -1])
    np.testing.assert_array_equal(new["level"][0, :, :5], level)
    assert_standard(
        (level[:, 3] - level[:, 2]) / (step * 3**0.5),
        (rate[:, 1] - level[:, -1]) / step,
        (rate[:, 0] - rate[:, 1]) / (step * 3**0.5),
        (rate[:, 2] - (2 * level[:, 2] + level[:, 3]) / 3) / (step * (2 / 3) ** 0.5),
    )
    with pytest.raises(jg.ModelError, match=r"In 'level'.* is earlier"):
        post.predict(day=label([-1]))


def test_a_saved_fit_is_continued(tmp_path):
    post = from_prior(arrivals(dates(DAYS), COUNTS))
    post.save(tmp_path / "fit.nc")
    loaded, later = jg.load(tmp_path / "fit.nc", model=arrivals), dates([7, 9])
    np.testing.assert_array_equal(*(x.predict(day=later, seed=0)["rate"] for x in (post, loaded)))


def test_each_process_is_continued_past_skipped_steps():
    @jg.model
    def parts(day, y):
        jg.group("day", np.arange(8))
        day = jg.group("day", day)
        phi = jg.param("phi", jg.Uniform(-0.4, 0.4))
        cycle = jg.param("cycle", jg.AR([phi, 0.5], 2), dims="day")
        season = jg.param("season", jg.Seasonal(3, 0.5), dims="day")
        trend = jg.param("trend", jg.RandomWalk(0.1, order=2), dims="day")
        jg.observe("y", jg.Normal((cycle + season + trend)[day], 1), y)

    post = from_prior(parts([0, 1, 4, 7], np.zeros(4)))
    new, phi = post.predict(day=[9], seed=1), post["phi"][0]
    cycle, season, trend = (new[name][0].T for name in ("cycle", "season", "trend"))
    expected = (phi**2 + 0.5) * cycle[7] + 0.5 * phi * cycle[6]
    assert_standard(
        (cycle[8] - expected) / (2 * np.sqrt(1 + phi**2)),
        (season[8] - season[6]) / (0.5 * 2**0.5),
        (trend[8] - 3 * trend[7] + 2 * trend[6]) / (0.1 * 5**0.5),
    )


def test_a_trend_by_position_cannot_skip_steps():
    @jg.model
    def trend(day, y):
        day = jg.group("day", day)
        level = jg.param("level", jg.AR(0.5, 1), dims="day")
        jg.observe("y", jg.Normal((level + np.arange(len(level)))[day], 1), y)

    post = from_prior(trend([0, 1, 2], np.zeros(3)))
    assert post.predict(day=[3], seed=1)["y"].mean() == pytest.approx(3, abs=0.15)
    with pytest.raises(jg.ModelError, match="step by step"):
        post.predict(day=[9])


def test_a_new_series_starts_afresh_while_the_fitted_ones_continue():
    @jg.model
    def shops(shop, day, y):
        shop, day = jg.group("shop", shop), jg.group("day", day)
        scale = jg.param("scale", jg.Uniform(1, 2), dims="shop")
        level = jg.param("level", jg.RandomWalk(scale, jg.Normal(50, 3)), dims=("shop", "day"))
        jg.observe("y", jg.Normal(level[shop, day], 1), y)

    post = from_prior(shops(list("aabb"), [1, 2, 1, 2], np.zeros(4)))
    new = post.predict(shop=["b", "c"], day=[6, 1], seed=1)
    level, scale = new["level"][0], new["scale"][0]
    assert_standard((level[..., 2] - level[..., 1]) / (2 * scale), (level[:, 2, 0] - 50) / 3)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_an_outcome_along_labels(order):
    @jg.model
    def prices(day, y):
        jg.group("day", day)
        jg.observe("y", jg.RandomWalk(jg.param("s", jg.Uniform(1, 2))), y, dims="day")

    day, y = np.array([1, 2, 4, 5]), np.array([1.0, 3.0, 2.0, 7.0])
    model = prices(day[order], y[order])
    expected = stats.norm(0, [10, 1.5, 1.5 * 2**0.5, 1.5]).logpdf([1, 2, -1, 5]).sum()
    assert model.log_density({"s": 1.5}) == pytest.approx(expected)
    post = from_prior(model)
    for later in [9, 6], [9, 6, 10, 11]:
        new, s = post.predict(day=later, seed=1)["y"][0], post["s"][0]
        assert new.shape == (DRAWS, len(later))
        assert_standard((new[:, 1] - 7) / s, (new[:, 0] - new[:, 1]) / (s * 3**0.5))


def test_a_mixture_of_series_reads_labels_and_is_continued_with_its_past():
    @jg.model
    def model(day, y):
        jg.group("day", day)
        walks = jg.RandomWalk(jg.param("s", jg.Uniform(1, 2), 2))
        jg.observe("y", jg.Mixture([0.5, 0.5], walks), y, dims="day")

    post = from_prior(model([0, 4], [7.0, 9.0]))
    expected = stats.norm(0, [10, 3]).logpdf([7, 2]).sum()
    assert post.model.log_density({"s": [1.5, 1.5]}) == pytest.approx(expected)
    new = post.predict(day=[0, 4, 5], y=[7, 9, np.nan], seed=1)["y"][..., -1]
    assert new.mean() == pytest.approx(9, abs=0.12)
    with pytest.raises(jg.ModelError, match="inside a Mixture"):
        post.predict(day=[5, 6, 7])


def test_an_outcome_that_is_padded_is_forecast():
    @jg.model
    def series(y):
        jg.observe("y", jg.AR(jg.param("phi", jg.Uniform(0, 0.9)), 2), y)

    model = series([1.0, np.nan, 5.0])
    expected = stats.multivariate_normal(cov=[[16 / 3, 4 / 3], [4 / 3, 16 / 3]]).logpdf([1, 5])
    assert model.log_density({"phi": 0.5}) == pytest.approx(expected - np.log(0.9))
    post = from_prior(model)
    new, phi = post.predict(y=[1, np.nan, 5, np.nan], seed=1)["y"][0], post["phi"][0]
    middle = (new[:, 1] - 6 * phi / (1 + phi**2)) * np.sqrt(1 + phi**2) / 2
    assert_standard((new[:, 3] - 5 * phi) / 2, middle)


def test_rows_out_of_order_line_up_with_a_walk_by_position():
    @jg.model
    def smooth(day, y):
        jg.group("day", day)
        jg.observe("y", jg.Normal(jg.param("level", jg.RandomWalk(1), dims="day"), 1), y)

    model, level = smooth([3, 1, 2], [30.0, 10.0, 20.0]), {1: 10, 2: 20, 3: 30}
    found = model.log_density({"level": [level[day] for day in model.program.levels["day"]]})
    assert found == pytest.approx(
        stats.norm(0, [10, 1, 1, 1, 1, 1]).logpdf([10] * 3 + [0] * 3).sum()
    )


@pytest.mark.parametrize(
    ("prior", "labels", "message"),
    [
        (jg.RandomWalk(1), ["mon", "tue"], "In 'x', RandomWalk .* numbers or all dates"),
        (jg.AR(0.5, 1), pd.Categorical(["low", "high"]), "numbers or all dates"),
        (jg.Seasonal(7, 1), dates([0, 1, 3]), "skip from 2024-02-27 to 2024-02-29"),
        (jg.ICAR([(0, 1), (1, 2)]), ["a", "b"], "In 'x', ICAR: .* out of range for 2 areas"),
        (jg.ZeroSumNormal(1), None, "In 'x', ZeroSumNormal needs a length"),
    ],
)
def test_bad_declarations(prior, labels, message):
    @jg.model
    def model():
        if labels is not None:
            jg.group("g", labels)
        jg.param("x", prior, dims=None if labels is None else "g")

    with pytest.raises(jg.ModelError, match=message):
        model()


def test_effects_that_sum_to_zero_take_no_new_level():
    @jg.model
    def areas(area, edges, y):
        area = jg.group("area", area)
        x = jg.param("x", jg.ICAR(jg.group("area", edges)), dims="area")
        jg.observe("y", jg.Normal(jg.deterministic("mean", jnp.exp(x)[area]), 1), y)

    post = from_prior(areas(list("abc"), [("a", "b"), ("b", "c"), ("c", "d")], np.zeros(3)))
    np.testing.assert_allclose(post.predict(area=["d"])["mean"][..., 0], np.exp(post["x"][..., 3]))
    with pytest.raises(jg.ModelError, match="one joint draw"):
        post.predict(area=["e"])


def grid_edges(side):
    index = np.arange(side**2).reshape(side, side)
    return np.vstack([np.c_[x[:-1].ravel(), x[1:].ravel()] for x in (index, index.T)])


@pytest.mark.parametrize("noise", [0.02, 3.0])
@pytest.mark.parametrize("family", [jg.ZeroSumNormal, lambda s: jg.ICAR(grid_edges(4), s)])
def test_the_scale_of_a_zero_sum_has_its_exact_posterior(family, noise):
    @jg.model
    def model(y):
        x = jg.param("x", family(jg.param("scale", jg.HalfNormal(1))), len(y))
        jg.observe("y", jg.Normal(x, noise), y)

    unit, rng = family(1.0).sized((18,)), np.random.default_rng(0)
    y = rng.normal(unit.sample(seed=rng), noise)
    basis = unit.support.constrain(np.eye(unit.support.free_shape((18,))[0]))[0]
    pairs = unit.log_prob(basis[:, None] + basis) - unit.log_prob(basis[:, None] - basis)
    variances, vectors = np.linalg.eigh(np.linalg.inv(-pairs / 2))
    scales = np.linspace(0, 6, 6001)
    sds = np.sqrt(np.outer(scales**2, variances) + noise**2)
    weights = np.exp(stats.norm(0, sds).logpdf(vectors.T @ basis @ y).sum(1) - scales**2 / 2)
    post = jg.sample(model(y), seed=0)
    assert post.backend == "native" and not post.doubts
    for p in 0.05, 0.5, 0.95:
        below = post["scale"] < scales[np.searchsorted(weights.cumsum(), p * weights.sum())]
        assert_mean(below, p)


def test_the_evidence_of_a_scaled_zero_sum():
    y, edges = np.array([1.0, -2.0, 0.5, 3.0]), [(0, 1), (1, 2)]

    @jg.model
    def model(y):
        x = jg.param("x", jg.ICAR(edges, 2), 4)
        jg.observe("y", jg.Normal(jg.param("s", jg.Uniform(0.5, 1)) * x, 1), y)

    draws, scales = (
        jg.ICAR(edges, 2, size=4).sample(200_000, 0),
        jg.Uniform(0.5, 1).sample(200_000, 1),
    )
    expected = np.log(stats.norm(scales[:, None] * draws).pdf(y).prod(1).mean())
    assert "x: centring" in model(y).explain()
    assert jg.smc(model(y), seed=0).log_evidence == pytest.approx(expected, abs=0.1)


def test_a_long_season_is_integrated_out():
    @jg.model
    def model(y):
        season = jg.param("season", jg.Seasonal(24, jg.param("s", jg.HalfNormal(1))), len(y))
        level = jg.param("level", jg.RandomWalk(jg.param("t", jg.HalfNormal(1))), len(y))
        jg.observe("y", jg.Normal(season + level, 1), y)

    assert "season, level: integrated out" in model(np.sin(np.arange(120.0))).explain()
