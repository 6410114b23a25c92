import numpy as np
import pytest
from scipy import special, stats

import jigo as jg
from jigo.criticism import calibration
from jigo.criticism.calibration import Frequencies, calibrate
from jigo.criticism.outcomes import subsample
from jigo.criticism.predictive_checks import replicates
from jigo.ir import ancestral


@jg.model
def location(y, scale=1.0):
    jg.observe("y", jg.Normal(jg.param("mu", jg.Normal(0, 1)), scale), y)


def given(model, **draws):
    return jg.Posterior(model, draws, {}, backend="native", method="nuts")


def exact(y, scale=1.0):
    precision = 1 + np.sum(~np.isnan(y)) / scale**2
    mu = np.nansum(y) / scale**2 / precision + precision**-0.5 * rng().normal(size=(4, 1000))
    return given(location(y, scale), mu=mu)


def rng(seed=0):
    return np.random.default_rng(seed)


def within_error(shares, truth, draws):
    return np.all(np.abs(shares - truth) <= 4 * np.sqrt(truth * (1 - truth) / draws) + 1e-12)


@pytest.mark.parametrize("prior", [False, True])
def test_tail_probabilities_match_the_closed_form(prior):
    y = np.array([0.5, np.nan, 2, 1.1, 0])
    post = exact(y)
    table = jg.check(post.model if prior else post, statistics={"mean": np.mean}, draws=4000)
    centre, variance = (0, 1) if prior else (3.6 / 5, 1 / 5)
    truth = stats.norm(centre, np.sqrt(variance + 1 / 4))
    row = table.loc["mean"]
    assert row["observed"] == pytest.approx(0.9)
    assert within_error(
        row[["p_below", "p_above"]], np.array([truth.cdf(0.9), truth.sf(0.9)]), 4000
    )
    assert within_error(
        truth.cdf(row[["2.5%", "50%", "97.5%"]]), np.array([0.025, 0.5, 0.975]), 4000
    )


def test_the_statistics_suit_the_outcome_and_find_its_fault():
    @jg.model
    def counts(y):
        rate = jg.param("rate", jg.Gamma(1, 1))
        jg.observe("y", jg.Poisson(rate), y)
        jg.observe("kind", jg.Categorical([0.2, 0.3, 0.5]), y % 3)

    y = rng().poisson(4, 300) * (np.arange(300) % 3 > 0)
    post = given(counts(y), rate=rng().gamma(1 + y.sum(), 1 / 301, (1, 500)))
    table = jg.check(post, "y")
    assert table.loc["share of 0", "observed"] == np.mean(y == 0)
    assert table.loc["share of 0", "p_above"] == table.loc["sd", "p_above"] == 0
    assert 0.3 < table.loc["mean", "p_above"] < 0.7
    assert table.loc["min", ["p_below", "p_above"]].tolist() == [1, 1]
    shares = jg.check(post, "kind")
    assert list(shares.index) == ["share of 0", "share of 1", "share of 2"]
    np.testing.assert_allclose(shares["50%"], [0.2, 0.3, 0.5], atol=0.01)


def test_data_sets_come_a_few_at_a_time_and_each_once():
    post = given(location(np.zeros(ancestral._CHUNK_ELEMENTS // 4), 1e-9), mu=np.arange(11.0)[None])
    chunks = list(replicates(post, post.model.program.sites["y"], 11, rng()))
    assert max(map(len, chunks)) == 4
    np.testing.assert_allclose(np.concatenate(chunks)[:, 0], np.arange(11), atol=1e-7)


def test_a_subset_of_rows_keeps_each_with_its_own_predictors():
    @jg.model
    def line(g, x):
        a = jg.param("a", jg.Normal(0, 1), shape=3)
        b = jg.param("b", jg.Normal(0, 1), shape=2)
        jg.observe("y", jg.Normal(2 * a[g] + x @ b, 1e-9), np.where(g, 2 * g + x @ [1, 2], np.nan))

    model = line(np.arange(60) % 3, rng().normal(size=(60, 2)))
    post = given(model, a=np.arange(3.0)[None, None], b=np.array([[[1.0, 2.0]]]))
    site = subsample(model.program.sites["y"], 15, rng())
    assert site.shape == (15,)
    np.testing.assert_allclose(next(replicates(post, site, 1, rng()))[0], site.value, atol=1e-7)


def test_the_transform_is_that_of_the_exact_left_out_prediction():
    y = np.array([-1, 0, 0.5, 1, 2])
    post = exact(y)
    found = calibrate(post, post.model.program.sites["y"], rng(1))
    truth = stats.norm.cdf(y, (y.sum() - y) / 5, np.sqrt(1.2))
    # The weights leave more than half of the draws effective.
    assert within_error(found.pit, truth, 2000)
    assert not within_error(found.pit, stats.norm.cdf(y, y.sum() / 6, np.sqrt(7 / 6)), 2000)


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_coverage_is_that_of_the_fitted_scale(scale, monkeypatch):
    monkeypatch.setattr(calibration, "MOST_ROWS", 400)
    table = jg.coverage(exact(rng(1).normal(size=500), scale))
    truth = 2 * special.ndtr(scale * special.ndtri((1 + table.index.to_numpy()) / 2)) - 1
    assert within_error(table["covered"], truth, 400)
    assert table["2.5%"].tolist() == (stats.binom.ppf(0.025, 400, table.index) / 400).tolist()


def test_categories_get_their_probabilities_and_a_uniform_transform():
    @jg.model
    def coins(x, y):
        jg.observe("y", jg.Bernoulli(logits=x * jg.param("b", jg.Normal(1, 0.01))), y)

    x = rng().normal(size=500)
    post = given(
        coins(x, rng(1).random(500) < special.expit(x)), b=rng().normal(1, 0.01, (1, 1000))
    )
    found = calibrate(post, post.model.program.sites["y"], rng(2))
    assert within_error(found.probabilities[..., 1], special.expit(x), 800)
    assert stats.kstest(found.pit, "uniform").pvalue > 0.001
    assert found.reliability()[0].tail().min() > 1e-4
    _, excess, reach = found.excess()
    assert np.all(np.abs(excess) <= 1.5 * reach)


def test_a_gap_that_leaving_out_alone_makes_is_not_confirmed():
    def reliability(y, chance):
        def coins():
            jg.observe("y", jg.Bernoulli(jg.param("p", jg.Beta(1, 1))), y)

        post = given(jg.Model(coins), p=chance)
        return calibrate(post, post.model.program.sites["y"], rng()).reliability()

    # Without a head the chance is just under a half, and without a tail just over.
    bins, confirmed = reliability(np.arange(30) % 2, rng().beta(16, 16, (4, 1000)))
    assert bins.tail().max() < 0.01 and not confirmed.any()
    assert reliability(np.arange(30) % 2, rng().beta(150, 850, (4, 1000)))[1].all()


def test_binomial_ranges_and_tails_agree_with_scipy():
    chance, trials = np.array([0, 0.001, 0.3, 0.95, 1]), np.array([4, 3, 40, 7, 5])
    counts = np.array([0, 1, 20, 4, 5])
    shares, truth = Frequencies(chance, counts / trials, trials), stats.binom(trials, chance)
    np.testing.assert_allclose(shares.null_interval(), truth.ppf([[0.025], [0.975]]) / trials)
    np.testing.assert_allclose(shares.tail(), np.minimum(truth.cdf(counts), truth.sf(counts - 1)))


def test_plots_of_the_prior_and_of_calibration():
    post = exact(rng().normal(size=30))
    (prior,), (fitted,) = (jg.plots.predictive(x).axes for x in (post.model, post))
    assert np.ptp(prior.get_xlim()) > np.ptp(fitted.get_xlim())
    curve = jg.plots.calibration(post).axes[0].lines[-1].get_ydata()
    expected = calibrate(post, post.model.program.sites["y"], rng()).excess()[1]
    np.testing.assert_array_equal(curve, expected)


def test_bad_requests_are_refused():
    post = exact(np.zeros(3))
    with pytest.raises(jg.ModelError, match="'all' gives array"):
        jg.check(post, statistics={"all": np.sort})
    with pytest.raises(jg.ModelError, match="Give a dict of functions"):
        jg.check(post, statistics=np.max)
    with pytest.raises(jg.ModelError, match="draws=0"):
        jg.check(post, draws=0)
    with pytest.raises(jg.ModelError, match=r"jg\.coverage needs a Posterior"):
        jg.coverage(post.model)
