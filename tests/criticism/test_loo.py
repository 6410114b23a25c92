import warnings

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import jigo as jg
from jigo.criticism import pointwise
from jigo.criticism.comparison import stacking_weights
from jigo.criticism.outcomes import by_row, outcome, present_rows
from jigo.criticism.psis_loo import relative_ess
from jigo.diagnostics import psis
from jigo.ir.rowwise import parts
from jigo.posterior.convergence import verdict

FIVE = np.array([-1, 0, 0.5, 1, 2])


@jg.model
def location(y, scale=1.0):
    jg.observe("y", jg.Normal(jg.param("mu", jg.Normal(0, 1)), scale), y)


@jg.model
def grouped(g, x, y):
    g = jg.group("g", g)
    tau = jg.param("tau", jg.HalfNormal(1))
    a = tau * jg.param("z", jg.Normal(0, 1), dims="g")
    b = jg.param("b", jg.Normal(0, 1), shape=x.shape[1])
    jg.observe("y", jg.Normal(a[g] + x @ b, jg.param("sigma", jg.HalfNormal(1))), y)


def given(model, method="nuts", **draws):
    return jg.Posterior(model, draws, {}, backend="native", method=method)


def made_up(model, draws=100):
    """Draws from the prior, which serve wherever only the arithmetic is in question."""
    prior = model.simulate(2 * draws, seed=0)
    names = [site.name for site in model.program.parameters]
    return given(model, **{n: prior[n].reshape(2, draws, *prior[n].shape[1:]) for n in names})


def exact(y, draws=1000, scale=1.0):
    precision = 1 + np.sum(~np.isnan(y)) / scale**2
    centre = np.nansum(y) / scale**2 / precision
    mu = np.random.default_rng(0).normal(centre, precision**-0.5, (4, draws))
    return given(location(y, scale), mu=mu)


def quiet_loo(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
        return jg.loo(*args, **kwargs)


def obvious(log_likelihood, efficiency):
    """The elpd and k of one row, straight from the paper."""
    ratios = np.exp(log_likelihood.min() - log_likelihood)
    n = int(min(len(ratios) / 5, 3 * np.sqrt(len(ratios) / efficiency)))
    order = np.argsort(ratios)
    cutoff = ratios[order[-n - 1]]
    x, m = ratios[order[-n:]] - cutoff, 30 + int(n**0.5)
    grid = 1 / x[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * x[int(n / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(grid, x)).mean(1)
    theta = grid @ special.softmax(n * (np.log(-grid / shapes) - shapes - 1))
    shape = np.log1p(-theta * x).mean()
    k = (n * shape + 5) / (n + 10)
    quantiles = stats.genpareto.ppf((np.arange(n) + 0.5) / n, k, cutoff, -shape / theta)
    ratios[order[-n:]] = np.minimum(quantiles, 1)
    return special.logsumexp(log_likelihood, b=ratios / ratios.sum()), k


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, x = rng.integers(6, size=90), rng.normal(size=(90, 2))
    return g, x, rng.normal(size=6)[g] + x @ [1, 0.3] + rng.normal(size=90)


@pytest.fixture(scope="module")
def fit(data):
    return jg.sample(grouped(*data), seed=0)


def by_hand(post, g, x, y):
    loc = (post["tau"][..., None] * post["z"])[..., g] + post["b"] @ x.T
    return stats.norm.logpdf(y, loc, post["sigma"][..., None])


def test_the_exact_value_of_a_conjugate_model():
    result = jg.loo(exact(FIVE, 50_000))
    others = (FIVE.sum() - FIVE) / 5
    truth = stats.norm.logpdf(FIVE, others, np.sqrt(1.2))
    assert truth.sum() == pytest.approx(-8.071329891342, abs=1e-11)
    # To first order, each draw adds its normalised ratios to the error.
    ratios = np.exp(truth - stats.norm.logpdf(FIVE, exact(FIVE, 50_000)["mu"].reshape(-1, 1)))
    error = ratios.sum(1).std() / np.sqrt(len(ratios))
    assert error < 0.004
    assert abs(result.elpd + 8.071329891342) < 4 * error
    assert (result.rows, result.bad_k, result.doubts) == (5, 0, ())
    assert f"5 rows\n  elpd      {result.elpd:.2f} ± " in repr(result)


def test_a_constant_likelihood_raises_no_alarm():
    @jg.model
    def constant():
        jg.param("unused", jg.Normal(0, 1))
        jg.observe("y", jg.Bernoulli(np.exp(-0.7)), 1)
        jg.observe("several", jg.Bernoulli(np.exp(-0.7)), [1, 1])

    result = jg.loo(made_up(constant()), "y")
    assert (result.elpd, result.p_loo, result.pareto_k) == pytest.approx((-0.7, 0, 0), abs=1e-13)
    assert jg.loo(made_up(constant()), "several").pointwise == pytest.approx([-0.7, -0.7])
    with pytest.raises(jg.ModelError, match=r"one of \['y', 'several'\]. Name it"):
        jg.loo(made_up(constant()))


def test_agrees_with_arviz(fit, data):
    values = jg.log_likelihood(fit)
    np.testing.assert_allclose(values, by_hand(fit, *data), 1e-12)
    tree = fit.to_arviz()
    tree["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "y_dim_0"), values)})
    theirs, ours = arviz_stats.loo(tree, pointwise=True), jg.loo(fit)
    np.testing.assert_allclose(ours.pointwise, theirs.elpd_i, 1e-9)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-8)
    assert (ours.elpd, ours.p_loo) == pytest.approx((theirs.elpd, theirs.p))
    # Older releases divide the variance by the number of rows, and not by one less.
    assert theirs.se in (pytest.approx(ours.se), pytest.approx(ours.se * np.sqrt(89 / 90)))
    assert ours.good_k == theirs.good_k


@pytest.mark.parametrize("draws", [30, 1000])
def test_agrees_with_the_obvious_way_from_light_tails_to_hopeless_ones(draws):
    y = np.array([0, 0.1, 1, 3, 10, 30, 100])
    post = given(location(y), mu=np.random.default_rng(1).normal(0, 0.3, (4, draws)))
    values = stats.norm.logpdf(y[:, None], post["mu"].ravel())
    elpd, k = np.transpose([obvious(row, relative_ess(post)) for row in values])
    result = quiet_loo(post)
    assert k.min() < 0.5 and k.max() > 5
    np.testing.assert_allclose(result.pareto_k, k, 1e-8)
    np.testing.assert_allclose(result.pointwise, elpd, 1e-10)
    log_weights, shared_k = psis.smooth(-values, relative_ess(post))
    np.testing.assert_allclose(shared_k, k, 1e-8)
    np.testing.assert_allclose(special.logsumexp(log_weights + values, 1), elpd, 1e-10)


def test_blocks_stretches_and_threads_change_nothing(fit, monkeypatch):
    whole = jg.loo(fit, cores=1)
    monkeypatch.setattr(pointwise, "_BLOCK", 3 * 4000)
    monkeypatch.setattr(pointwise, "_TABLE", 2 * 4000)
    monkeypatch.setattr(pointwise, "_TASK", 2)
    np.testing.assert_allclose(jg.loo(fit, cores=3).pointwise, whole.pointwise, 1e-12)


def test_missing_rows_are_left_out_and_the_others_keep_their_places():
    gappy, full = jg.loo(exact(np.insert(FIVE, [1, 5], np.nan))), jg.loo(exact(FIVE))
    assert np.flatnonzero(np.isnan(gappy.pointwise)).tolist() == [1, 6]
    np.testing.assert_allclose(gappy.pointwise[[0, 2, 3, 4, 5]], full.pointwise)
    assert (gappy.elpd, gappy.se, gappy.rows) == pytest.approx((full.elpd, full.se, 5))


def test_one_warning_names_the_rows_that_sway_the_fit():
    @jg.model
    def towns(town, y):
        jg.group("town", town)
        a = jg.param("a", jg.Normal(0, 1))
        jg.observe("y", jg.Normal(a * np.array([0.01, 30, 0.01]), 1), y, dims="town")

    post = given(towns(["a", "b\x1b", "c"], [0, 1, 0]), a=exact(FIVE)["mu"] / 3)
    with pytest.warns(jg.ConvergenceWarning, match=r"1 of 3 rows.*: y\[b\\x1b\]\. Each") as caught:
        assert jg.loo(post).bad_k == 1
    assert len(caught) == 1 and caught[0].filename == __file__


def _links(x):
    b = jg.param("b", jg.Normal(0, 1))
    jg.observe("y", jg.Poisson(jnp.exp(b * x)), np.arange(7))
    return lambda p: stats.poisson.logpmf(np.arange(7), np.exp(p["b"] * x))


def _categories(x):
    b, y = jg.param("b", jg.Normal(0, 1), shape=3), np.arange(7) % 3
    jg.observe("y", jg.Categorical(logits=x[:, None] * b), y)
    return lambda p: special.log_softmax(x[:, None] * p["b"], 1)[np.arange(7), y]


def _stacked(x):
    b, y = jg.param("b", jg.Normal(0, 1), shape=2), np.arange(7) % 4
    logits = jnp.concatenate([np.zeros((7, 1)), x[:, None] * b, jnp.full((7, 1), b[0])], 1)
    jg.observe("y", jg.Categorical(logits=logits), y)
    return lambda p: special.log_softmax(np.c_[0 * x, np.outer(x, p["b"]), 0 * x + p["b"][0]], 1)[
        np.arange(7), y
    ]


def _ordinal(x):
    c, y = jg.param("c", jg.Ordered(jg.Normal(0, 1)), shape=2), np.arange(7) % 3
    jg.observe("y", jg.OrderedLogistic(x * jg.param("b", jg.Normal(0, 1)), c), y)

    def truth(p):
        cdf = special.expit(np.r_[-np.inf, p["c"], np.inf] - x[:, None] * p["b"])
        return np.log(np.diff(cdf)[np.arange(7), y])

    return truth


def _matrix(x):
    b = jg.param("b", jg.Normal(0, 1), shape=2)
    y = np.where(np.eye(7, 2), np.nan, x[:, None])
    jg.observe("y", jg.Normal(b, 2), y)
    return lambda p: stats.norm.logpdf(y, p["b"], 2)


def _vectors(x):
    b, covariance = jg.param("b", jg.Normal(0, 1), shape=2), np.array([[1, 0.5], [0.5, 2]])
    jg.observe("y", jg.MultivariateNormal(b, covariance), np.c_[x, x**2])
    return lambda p: stats.multivariate_normal.logpdf(np.c_[x, x**2], p["b"], covariance)


def _scanned(x):
    steps = jg.param("steps", jg.Normal(0, 1), shape=7)
    level = jax.lax.scan(lambda old, step: (old + step,) * 2, 0.0, steps)[1]
    jg.observe("y", jg.Normal(level, 1), x)
    return lambda p: stats.norm.logpdf(x, np.cumsum(p["steps"]))


def _labelled(x):
    w, b = jg.param("w", jg.Beta(2, 2)), jg.param("b", jg.Normal(0, 1), shape=2)
    jg.observe("y", jg.Normal(b[jg.param("z", jg.Bernoulli(w), shape=7)], 1), x)
    return lambda p: np.log(stats.norm.pdf(x[:, None], p["b"]) @ [1 - p["w"], p["w"]])


def _mixed(x):
    w, b = jg.param("w", jg.Dirichlet(np.ones(2))), jg.param("b", jg.Normal(0, 1), shape=2)
    jg.observe("y", jg.Mixture(w, jg.Normal(jnp.stack([b[0] * x, b[1] + x], -1), 1)), x)
    return lambda p: np.log(stats.norm.pdf(np.c_[x - p["b"][0] * x, 0 * x + p["b"][1]]) @ p["w"])


def _occupancy(_):
    y = np.array([[0, 0], [0, 1], [1, 1]])
    w, seen = jg.param("w", jg.Beta(2, 2)), jg.param("seen", jg.Beta(2, 2))
    z = jg.param("z", jg.Bernoulli(w), shape=3)
    jg.observe("y", jg.Bernoulli(z[:, None] * seen), y)

    def truth(p):
        each = stats.bernoulli.pmf(y, p["seen"])
        both = p["w"] * each.prod(1) + (1 - p["w"]) * ~y.any(1)
        return np.log(both[:, None] / (p["w"] * each + (1 - p["w"]) * (y == 0))[:, ::-1])

    return truth


KINDS = [
    _links,
    _categories,
    _stacked,
    _ordinal,
    _matrix,
    _vectors,
    _scanned,
    _labelled,
    _mixed,
    _occupancy,
]


def from_blocks(post):
    """The matrix that `jg.loo` sees a part of at a time."""
    site = outcome(post.model, None)
    rows = present_rows(site)
    matrix = np.full((np.prod(site.batch_shape, dtype=int), post.chains * post.draws), np.nan)
    pointwise.visit_blocks(post, site, rows, lambda at, block: matrix.__setitem__(rows[at], block))
    return matrix.T.reshape(post.chains, post.draws, *site.batch_shape)


@pytest.mark.parametrize("kind", KINDS)
def test_the_log_likelihood_of_each_kind_of_outcome(kind):
    truths = []
    post = made_up(jg.model(lambda x: truths.append(kind(x)))(np.linspace(-1, 1, 7)), 3)
    found = jg.log_likelihood(post)
    np.testing.assert_allclose(from_blocks(post), found, 1e-10)
    for at in np.ndindex(2, 3):
        np.testing.assert_allclose(found[at], truths[0]({n: post[n][at] for n in post}), 1e-10)


@pytest.mark.parametrize("kind", [_vectors, _labelled])
def test_outcomes_that_are_not_compiled_give_the_same_in_stretches(kind, monkeypatch):
    post = made_up(jg.model(lambda x: kind(x) and None)(np.linspace(-1, 1, 7)), 3)
    whole = jg.log_likelihood(post)
    monkeypatch.setattr(pointwise, "_TABLE", 4)
    np.testing.assert_allclose(from_blocks(post), whole, 1e-12)


def test_stacked_columns_need_no_array_as_long_as_the_data():
    site = jg.Model(_stacked, np.linspace(-1, 1, 7)).program.sites["y"]
    formulas = jax.tree.leaves(by_row(site, np.arange(7)))
    assert max(part.source.size for part in parts(formulas) if part.source) == 2


def test_what_cannot_be_left_out_is_refused():
    @jg.model
    def sequence(y):
        emission = jg.Normal(jg.param("b", jg.Normal(0, 1), shape=2), 1)
        jg.observe("y", jg.HiddenMarkov([0.5, 0.5], np.full((2, 2), 0.5), emission), y)

    @jg.model
    def bounded():
        jg.observe("y", jg.Uniform(0, jg.param("top", jg.Exponential(1))), [0.0, 2.0])

    with pytest.raises(jg.ModelError, match="one joint draw from HiddenMarkov"):
        jg.loo(made_up(sequence(FIVE)))
    assert quiet_loo(made_up(sequence(np.stack([FIVE, -FIVE])))).rows == 2
    with pytest.raises(jg.ModelError, match=r"of y\[1\] is not finite"):
        jg.loo(made_up(bounded()))
    with pytest.raises(jg.ModelError, match="no observed data"):
        jg.loo(made_up(location(None)))
    with pytest.raises(jg.ModelError, match=r"jg\.loo needs a Posterior"):
        jg.loo(location(FIVE))


def test_a_poor_approximation_is_held_against_its_scores():
    post = given(location(FIVE), "meanfield", mu=exact(FIVE)["mu"])
    post.approximate = True
    jg.loo(post)
    post.doubts = ["The approximation is poor."]
    with pytest.warns(jg.ConvergenceWarning, match="poor approximation"):
        jg.loo(post)


def test_compare_ranks_and_pairs_the_differences():
    y = np.random.default_rng(0).standard_t(5, 200)
    fits = {scale: exact(y, 250, scale) for scale in (3.0, 1.0, 1.5)}
    table, scores = jg.compare(fits), {scale: jg.loo(post) for scale, post in fits.items()}
    order = sorted(fits, key=lambda scale: -scores[scale].elpd)
    assert (list(table.index), list(table["rank"])) == (order, [1, 2, 3])
    difference = scores[3.0].pointwise - scores[order[0]].pointwise
    assert table.loc[3.0, "elpd_diff"] == pytest.approx(difference.sum())
    assert table.loc[3.0, "se_diff"] == pytest.approx(difference.std(ddof=1) * 200**0.5)
    assert table["weight"].sum() == pytest.approx(1) and not table["bad_k"].any()


def test_stacking_finds_the_known_optimum():
    # Each row is predicted by one model alone, so the weights are the shares of the rows.
    best = np.repeat([0, 1, 2], [50, 30, 20])
    scores = np.where(np.arange(4)[:, None] == best, -1000.0, -2000.0)
    np.testing.assert_allclose(stacking_weights(scores), [0.5, 0.3, 0.2, 0], atol=1e-7)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (FIVE[:4], r"shapes \(5,\) and \(4,\)"),
        (FIVE[::-1], "-1 in one and 2 in the other in row 0"),
        (np.where(FIVE == 1, np.nan, FIVE), "1 in one and nan in the other in row 3"),
    ],
)
def test_compare_refuses_fits_of_different_data(other, message):
    with pytest.raises(jg.ModelError, match=f"'a' and 'b' are of different data.*{message}"):
        jg.compare({"a": exact(FIVE), "b": exact(other)})


def test_the_verdict_is_the_record_or_else_a_new_check(fit):
    assert verdict(fit) == []
    split = given(location(FIVE), mu=exact(FIVE)["mu"] + np.arange(4)[:, None])
    split.stats["diverging"] = np.eye(4, 1000, dtype=bool)
    diverged, disagree, few = verdict(split)
    assert "4 of 4,000 draws diverged" in diverged and "disagree on mu" in disagree and "few" in few
    split.doubts = ["As recorded."]
    assert verdict(split) == ["As recorded."]


def test_one_row_is_smoothed_as_it_is_among_others():
    log_ratios = np.random.default_rng(0).standard_t(3, (3, 1000))
    together = psis.smooth(log_ratios)
    for row, weights, k in zip(log_ratios, *together, strict=True):
        alone = psis.smooth(row)
        np.testing.assert_allclose(alone.log_weights, weights, 1e-9)
        np.testing.assert_allclose(alone.k, k, 1e-9)
