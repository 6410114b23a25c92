"""Each short cut for known values agrees with the plain way, and is taken."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jigo as jg
from jigo.distributions import base, incomplete_gamma_beta, inversion
from jigo.runtime import parallel

COUNTS = [jg.Poisson(6), jg.Poisson(300), jg.Binomial(10, 0.5), jg.NegativeBinomial(4, 0.7)]


@pytest.mark.parametrize("dist", COUNTS, ids=repr)
def test_a_table_gives_the_quantiles_of_bisection(dist):
    steps = np.exp(dist.log_cdf(np.arange(1.0, 5) + np.floor(dist.mean)))
    p = np.r_[np.random.default_rng(0).random(200), 1e-12, 1 - 1e-12, steps]
    tails = np.log(p), np.log1p(-p)
    assert_array_equal(inversion._look_up(dist, *tails), inversion._bisect(dist, *tails))


@pytest.mark.parametrize("method", ["log_prob", "log_cdf"])
@pytest.mark.parametrize("dist", [jg.Gamma(3, 0.5), jg.Poisson(6)], ids=repr)
def test_blocks_give_the_values_of_one_pass(dist, method, monkeypatch):
    x = np.random.default_rng(0).integers(-2, 20, (5, 101)).astype(float)
    x[0, :3] = np.nan, np.inf, 1.5
    expected, taken = getattr(dist, method)(x), []
    monkeypatch.setattr(base, "BLOCK", 100)
    monkeypatch.setattr(base, "stacked", lambda *a: taken.append(a) or parallel.stacked(*a))
    assert_allclose(getattr(dist, method)(x), expected, rtol=1e-12, strict=True)
    assert taken


def test_whole_numbers_in_a_narrow_range_are_each_evaluated_once():
    x, sizes = np.tile([7.0, -1, 3], 10), []
    assert_array_equal(base._tabulated(lambda v: sizes.append(len(v)) or v**2, x), x**2)
    assert sizes == [9]


def test_blocks_of_draws_are_independent_and_the_same_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr(base, "BLOCK", 100)
    found = []
    for cores in 1, 3:
        monkeypatch.setattr(parallel, "available_cores", lambda cores=cores: cores)
        found.append(jg.Normal(1, 2).sample((30, 101), seed=0))
    assert_array_equal(*found)
    assert len(np.unique(found[0])) == found[0].size
    assert stats.kstest(found[0].ravel(), stats.norm(1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize("dist", [jg.Gamma(3, 0.5), jg.Beta(2, 50), jg.StudentT(4, 1, 2)], ids=repr)
def test_scipys_tails_agree_with_the_continued_fractions(dist, monkeypatch):
    x = dist.quantile(np.r_[1e-9, np.linspace(0.01, 0.99, 20), 1 - 1e-9])
    with monkeypatch.context() as patch:
        patch.setattr(incomplete_gamma_beta, "_evaluate", None)
        quick = dist.log_cdf(x), dist.log_sf(x)
    monkeypatch.setattr(incomplete_gamma_beta, "_SCIPY_LARGEST", 0)
    assert_allclose(quick, (dist.log_cdf(x), dist.log_sf(x)), rtol=1e-10)
