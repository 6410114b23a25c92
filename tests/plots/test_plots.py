"""What each plot draws, against posteriors whose draws come from known distributions."""

import io
import subprocess
import sys

import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jigo as jg
from jigo import plots
from jigo.diagnostics.density import kde, plot_range
from jigo.distributions import supports
from jigo.plots.chains import rank_histograms

rng = np.random.default_rng(0)
LABELS = ["$\\frac{$", "<b>&", "東京", "bell\a"]
X, Z = np.linspace(0, 4, 80), rng.normal(size=80)
Y = 1 + 2 * X + Z + rng.normal(0, 0.5, 80)


def posterior(model, stats=(), **draws):
    return jg.Posterior(model, draws, dict(stats), backend="xla", method="nuts")


def words(figure):
    figure.canvas.draw()
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


@jg.model
def awkward(labels):
    jg.group("g", labels)
    flat = jg.param("flat", jg.Flat())
    jg.param("child", jg.Normal(flat, 1))
    scale = jg.param("scale", jg.HalfCauchy(2))
    jg.param("a", jg.Normal(0, scale), dims="g")
    jg.param("k", jg.Poisson(4))
    jg.deterministic("positive", flat > 0)
    jg.deterministic("constant", 0 * flat + 0.5)
    jg.deterministic("partial", jnp.log(flat))
    jg.deterministic("nothing", jnp.log(-scale))


def awkward_posterior(*shape):
    return posterior(
        awkward(LABELS),
        {"diverging": np.arange(np.prod(shape)).reshape(shape) % 97 == 0},
        flat=rng.standard_cauchy(shape),
        child=1e9 + rng.normal(size=shape),
        scale=rng.exponential(size=shape),
        a=rng.normal(size=(*shape, 4)),
        k=rng.poisson(3, shape),
    )


@jg.model
def line(x, z, y, family=jg.Normal):
    b = jg.param("b", jg.Normal(0, 5), shape=3)
    jg.observe("y", family(b[0] + b[1] * x + b[2] * z, 0.5), y)


AWKWARD = awkward_posterior(4, 1000)
B = rng.normal([1, 2, 1], 0.1, (4, 1000, 3))
LINE = posterior(line(X, Z, np.where(np.arange(80) == 3, np.nan, Y)), b=B)
OF_ELEMENTS = ["trace", "rank", "density", "forest", "pair", "prior_posterior"]


@pytest.mark.parametrize("shape", [(2, 300), (1, 1)])
@pytest.mark.parametrize("name", OF_ELEMENTS)
def test_awkward_variables_draw_without_warnings_or_global_changes(name, shape):
    before, post = dict(mpl.rcParams), awkward_posterior(*shape)
    options = {"forest": {}, "pair": {"names": ["child", "k", "nothing", "a[東京]"]}}
    figure = getattr(plots, name)(post, **options.get(name, {"limit": None}))
    assert isinstance(figure, Figure)
    figure.savefig(io.BytesIO(), format="svg")
    assert "a[東京]" in [text.get_text() for text in figure.findobj(Text)]
    assert dict(mpl.rcParams) == before


def test_pyplot_is_never_loaded():
    code = "import sys, jigo; jigo.plots.trace; assert 'matplotlib.pyplot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["forest", "density"])
def test_labels_stay_text(name):
    found = words(getattr(plots, name)(AWKWARD, "a"))
    assert {"a[$\\frac{$]", "a[<b>&]", "a[東京]", "a[bell\\x07]"} <= set(found)


@pytest.mark.parametrize(
    "law",
    [stats.norm(1e9, 1), stats.expon(), stats.uniform(), stats.cauchy(), stats.norm(0, 1e-40)],
)
def test_smoothing_is_close_to_the_true_density_and_stays_in_the_support(law):
    values = law.rvs(20_000, random_state=1)
    x, y, _ = kde(values, plot_range(values))
    assert law.support()[0] <= x[0] < x[-1] <= law.support()[1]
    assert np.trapezoid(np.abs(y - law.pdf(x)), x) < 0.05


def test_smoothing_keeps_narrow_modes_apart():
    values = rng.normal(rng.choice([-10, 10], 4000), 0.5)
    x, y, _ = kde(values, plot_range(values))
    assert_allclose(np.interp([-10, 0, 10], x, y), [0.4, 0, 0.4], atol=0.05)


def test_whole_numbers_get_their_frequencies():
    x, y = plots.density(AWKWARD, "k").axes[0].lines[0].get_data()
    frequencies = np.bincount(AWKWARD["k"].ravel()) / 4000
    assert_allclose(np.interp(range(7), x, y), frequencies[:7])


def test_skewed_positive_draws_go_on_a_log_axis():
    post = posterior(line(X, Z, Y), b=np.exp(40 * (B - 1)))
    assert "log₁₀ b[0]" in words(plots.density(post, "b[0]"))


def test_ranks_are_flat_for_ties_and_show_a_stray_chain():
    ties = rank_histograms(rng.integers(2, size=(4, 2000)), 20)
    assert stats.chi2(57).sf(100 * np.sum((ties - 1) ** 2)) > 0.001
    stray = rank_histograms(rng.normal(size=(2, 100)) + np.array([[0], [100]]), 4)
    assert_array_equal(stray, [[2, 2, 0, 0], [0, 0, 2, 2]])


def test_a_long_trace_keeps_its_extremes():
    draws = rng.normal(size=(1, 50_000, 3))
    path = plots.trace(posterior(line(X, Z, Y), b=draws), "b[1]").axes[1].lines[0].get_ydata()
    assert len(path) <= 2000
    assert (path.min(), path.max()) == (draws[..., 1].min(), draws[..., 1].max())


def test_pair_marks_every_divergence_in_view():
    axes = plots.pair(AWKWARD, ["flat", "scale"]).axes[1]
    diverged = AWKWARD.stats["diverging"]
    x, y = axes.lines[1].get_data()
    assert_array_equal([x, y], [AWKWARD["flat"][diverged], AWKWARD["scale"][diverged]])
    assert axes.get_xlim()[0] < x.min() < x.max() < axes.get_xlim()[1]


def test_forest_draws_quantiles_beside_the_right_labels():
    axes = plots.forest(LINE, prob=0.9, sort=True).axes[0]
    order = np.argsort(np.median(B, axis=(0, 1)))
    assert [text.get_text() for text in axes.get_yticklabels()] == [f"b[{k}]" for k in order]
    ends = np.array(axes.collections[0].get_segments())[..., 0]
    assert_allclose(ends, np.quantile(B, [0.05, 0.95], axis=(0, 1)).T[order], atol=1e-3)


def test_a_thousand_parameters_show_the_worst_and_say_so():
    @jg.model
    def wide():
        jg.param("a", jg.Normal(0, 1), shape=1000)
        jg.param("last", jg.Normal(0, 1))

    a = rng.normal(size=(2, 100, 1000))
    a[0, :, 777] += 5
    post = posterior(wide(), a=a, last=a[..., 0])
    found = words(plots.trace(post, limit=3))
    assert {"a[777]", "last"} <= set(found)
    assert any(text.startswith("3 of 1,001 elements") for text in found)
    forest = plots.forest(post)
    assert len(forest.axes[0].collections[0].get_segments()) == 1001
    assert "last" in words(forest)
    assert forest.get_figheight() < 10


def test_priors_are_exact_simulated_or_said_to_be_improper():
    figure = plots.prior_posterior(AWKWARD, ["flat", "child", "scale", "a[東京]", "k"])
    flat, child, scale, a, k = figure.axes
    assert flat.texts[0].get_text() == child.texts[0].get_text() == "improper prior"
    x, y = scale.lines[1].get_data()
    assert_allclose(y, stats.halfcauchy(0, 2).pdf(x))
    assert_allclose(np.interp(range(6), *k.lines[1].get_data()), stats.poisson(4).pmf(range(6)))
    scales = stats.halfcauchy(0, 2).ppf((np.arange(2000) + 0.5) / 2000)
    truth = [stats.norm(0, scales).pdf(x).mean() for x in (2, 4)]
    assert_allclose(np.interp([2, 4], *a.lines[1].get_data()), truth, rtol=0.2)


def test_predictive_statistic_has_the_right_tail_probability_without_missing_rows():
    kept = np.arange(80) != 3
    centre = B @ [1, X[kept].mean(), Z[kept].mean()]
    expected = stats.norm(centre, 0.5 / np.sqrt(79)).sf(Y[kept].mean()).mean()
    legend = plots.predictive(LINE, statistic=np.mean, draws=4000).legends[0]
    observed, simulated = (text.get_text().split()[1] for text in legend.get_texts())
    assert_allclose(float(observed), Y[kept].mean(), rtol=1e-3)
    assert abs(float(simulated[:-1]) / 100 - expected) < 4 * 0.5 / np.sqrt(4000)
    assert len(plots.predictive(LINE).axes[0].collections[0].get_segments()) == 50


def test_predictive_counts_are_the_observed_and_expected_frequencies():
    @jg.model
    def counts(y):
        jg.observe("y", jg.Poisson(jg.param("rate", jg.Gamma(1, 1))), y)

    y = rng.poisson(2, 400)
    axes = plots.predictive(posterior(counts(y), rate=np.full((1, 10), 2.0))).axes[0]
    assert_allclose(axes.lines[0].get_ydata()[:5], np.bincount(y)[:5])
    medians = stats.binom(400, stats.poisson(2).pmf(range(5))).median()
    assert_allclose([bar.get_height() for bar in axes.patches[:5]], medians, atol=2.5)


def test_regression_bands_are_those_of_the_line():
    figure = plots.regression(LINE, "x", at={"z": 2.0}, prob=0.9)
    new, centre = (band.get_paths()[0].vertices for band in figure.axes[0].collections)
    for band, noise, draws in ((centre, 0, 1000), (new, 0.25, 4000)):
        x, y = band.T
        sd = np.sqrt(0.01 * (5 + x**2) + noise)
        # The standard error of a 95% quantile is 2.11 sd / √draws.
        assert_allclose(np.abs(y - (3 + 2 * x)) / sd, 1.645, atol=4 * 2.11 / np.sqrt(draws))
    assert "Bands are for z = 2" in words(figure)


def test_regression_takes_frames_matrices_groups_and_arrays():
    @jg.model
    def by_frame(df):
        b = jg.param("b", jg.Normal(0, 5), shape=3)
        g = jg.group("g", df["g"])
        jg.observe("y", jg.Normal(b[0] + b[1] * df["x"] + b[2] * g, 0.5), df["y"])

    @jg.model
    def by_matrix(X, y):
        jg.observe("y", jg.Normal(X @ jg.param("b", jg.Normal(0, 5), shape=3), 0.5), y)

    frame = pd.DataFrame({"x": X, "g": ["a"] * 10 + ["b"] * 70, "y": Y})
    ones = np.ones(80)
    for model, x, options in [
        (by_frame(frame), "x", {}),
        (by_matrix(np.c_[ones, X, ones], Y), "X", {"column": 1}),
        (line(X, ones, Y), X, {}),
        (line(X, ones, Y, jg.Cauchy), "x", {}),
    ]:
        grid, middle = (
            plots.regression(posterior(model, b=B), x, **options).axes[0].lines[0].get_data()
        )
        assert_allclose(middle, 2 + 2 * grid, atol=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.trace({"a": [1]}), "needs a Posterior, but got a dict"),
        (lambda: plots.density(LINE, "c"), r"no variable or element 'c'. Choose from \['b'\]"),
        (lambda: plots.density(LINE, []), "selects nothing"),
        (lambda: plots.forest(LINE, prob=95), "prob=95"),
        (lambda: plots.rank(LINE, limit=0), "limit=0"),
        (lambda: plots.pair(LINE, "b[0]"), "needs two elements"),
        (lambda: plots.predictive(AWKWARD), "no observed data"),
        (lambda: plots.predictive(LINE, "z"), r"one of \['y'\]"),
        (lambda: plots.predictive(LINE, statistic=np.sort), "one finite number"),
        (lambda: plots.regression(LINE, X, at={"z": 1}), "no effect when x is an array"),
        (lambda: plots.regression(LINE, "w"), "x is 'w'"),
        (lambda: plots.regression(LINE, X[:5]), "expected 80 finite numbers"),
        (lambda: plots.regression(LINE, "x", at={"w": 1}), "at names 'w'"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(jg.ModelError, match=message):
        call()


def test_forest_leaves_out_draws_that_are_not_finite():
    post = awkward_posterior(2, 101)
    figure = plots.forest(post, ["partial", "nothing"])
    median = np.nanquantile(post["partial"], 0.5, method="nearest")
    assert_allclose(figure.axes[0].lines[0].get_xdata(), [median, np.nan])
    assert any("left out of partial, nothing" in text for text in words(figure))


def test_a_prior_without_draws_is_not_called_improper():
    class Decay(jg.Distribution):
        support = supports.positive

        def log_density(self, x):
            return -x

    model = jg.model(lambda: jg.param("b", jg.Normal(jg.param("a", Decay()), 1)))()
    draws = {name: rng.uniform(1, 2, (2, 50)) for name in "ab"}
    figure = plots.prior_posterior(posterior(model, **draws))
    x, y = figure.axes[0].lines[-1].get_data()
    assert_allclose(y[x > 0], np.exp(-x[x > 0]))
    assert [text for text in words(figure) if "prior " in text] == ["prior cannot be simulated"]


@pytest.mark.parametrize(
    "law",
    [
        lambda mean: jg.Truncated(jg.Normal(mean, 1), low=-50),
        lambda mean: jg.Mixture([0.5, 0.5], jg.Normal(mean[:, None] + np.array([-1, 1]), 1)),
        lambda mean: jg.MultivariateNormal(mean, np.eye(len(mean))),
        lambda mean: jg.Cauchy(mean, 1),
    ],
)
def test_regression_finds_the_centre_of_any_outcome(law):
    model = jg.model(lambda x, y: jg.observe("y", law(jg.param("b", jg.Normal(0, 1)) * x), y))
    post = posterior(model(X[::-8], Y[::-8]), b=np.full((2, 10), 2.0))
    x, y = plots.regression(post, X[::-8], name="y").axes[0].lines[0].get_data()
    assert_allclose(y, 2 * x, atol=1e-6)


def test_regression_draws_the_population_unless_a_group_is_named():
    @jg.model
    def pooled(g, x, y):
        g, tau = jg.group("g", g), jg.param("tau", jg.HalfNormal(5))
        jg.observe("y", jg.Normal(jg.param("a", jg.Normal(0, tau), dims="g")[g] + x, 0.1), y)

    effects, g = np.linspace(-4, 6, 20), np.r_[np.arange(20), np.zeros(60, int)]
    draws = {"tau": np.full((2, 500), 3.0), "a": np.broadcast_to(effects, (2, 500, 20))}
    post = posterior(pooled(g, X, X + effects[g]), **draws)
    figure = plots.regression(post, "x")
    x, y = figure.axes[0].lines[0].get_data()
    new, centre = (
        np.diff(band.get_paths()[0].vertices).ravel() for band in figure.axes[0].collections
    )
    assert_allclose(y - x, 1, atol=0.1)
    assert_allclose(np.abs(centre - 1), 1.96 * effects.std() / np.sqrt(21), atol=0.2)
    assert_allclose(np.abs(new - 1), 5, atol=0.3)
    assert "Bands are for the average over g" in words(figure)
    x, y = plots.regression(post, "x", at={"g": 19}).axes[0].lines[0].get_data()
    assert_allclose(y - x, 6)


def test_residuals_have_a_panel_for_each_predictor_and_keep_the_worst():
    post = posterior(line(X, np.cos(9 * X), 1 + 2 * X + X**2, jg.Normal), b=B)
    titles = [axes.get_title("left") for axes in plots.residuals(post).axes]
    assert {"fitted value", "x", "z"} <= set(titles)
    assert len(plots.residuals(post, limit=1).axes) == 1


def test_an_ordinal_outcome_is_drawn_and_checked_as_its_numbers():
    scores = np.array([10, 20, 50])[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))]
    post = jg.laplace(jg.formula("y ~ x", {"x": X, "y": scores}, "ordinal"), 200, seed=0)
    curve, points = plots.regression(post, "x").axes[0].lines
    chances = post.predict({"x": curve.get_xdata()}, seed=0)["mean"].mean((0, 1))
    assert_allclose(curve.get_ydata(), chances @ [10, 20, 50], atol=1)
    assert set(points.get_ydata()) == {10, 20, 50}
    assert [x.get_text() for x in plots.predictive(post).axes[0].get_xticklabels()] == [
        "10",
        "20",
        "50",
    ]
    assert jg.check(post, statistics={"top": np.max}).loc["top", "observed"] == 50
