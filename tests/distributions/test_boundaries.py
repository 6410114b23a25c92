"""Boundaries, far tails and degenerate parameters that have broken other libraries."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jigo.distributions as jd
from jigo.distributions import ops
from tests.distributions.helpers import assert_mean, traced

INF = np.inf

# A function of one parameter, a value for it, and the log density with its slope there.
KNOWN = {
    "Beta at 0": (lambda b: jd.Beta(1, b).log_prob(0), 8, 2.07944154168, 1 / 8),
    "flat Beta at 0": (lambda x: jd.Beta(1, 1).log_prob(x), 0, 0, 0),
    "flat Beta at 1": (lambda x: jd.Beta(1, 1).log_prob(x), 1, 0, 0),
    "Beta vanishes": (lambda a: jd.Beta(a, 2).log_prob(0), 2, -INF, None),
    "Gamma at 0": (lambda r: jd.Gamma(1, r).log_prob(0), 2, np.log(2), 0.5),
    "Gamma diverges": (lambda a: jd.Gamma(a).log_prob(0), 0.5, INF, None),
    "Weibull at 0": (lambda s: jd.Weibull(s, 1).log_prob(0), 2, -np.log(2), -0.5),
    "outside the support": (lambda x: jd.LogNormal().log_prob(x), -1, -INF, 0),
    "sure success": (lambda t: jd.Binomial(1, logits=t).log_prob(1), 1221.56, 0, 0),
    "rare failure": (lambda t: jd.Binomial(1, logits=t).log_prob(0), 820.362, -820.362, -1),
    "infinite logit": (lambda t: jd.Binomial(3, logits=t).log_prob(3), INF, 0, 0),
    "infinite Bernoulli logit": (lambda t: jd.Bernoulli(logits=t).log_prob(0), -INF, 0, 0),
    "probability 0": (lambda p: jd.Binomial(3, p).log_prob(0), 0, 0, -3),
    "probability 1": (lambda p: jd.Binomial(3, p).log_prob(3), 1, 0, 3),
    "no trials": (lambda p: jd.Binomial(0, p).log_prob(0), 0.3, 0, 0),
    "rate 0": (lambda r: jd.Poisson(r).log_prob(0), 0, 0, -1),
    "event at rate 0": (lambda r: jd.Poisson(r).log_prob(1), 0, -INF, None),
    "log rate -inf": (lambda t: jd.Poisson(log_rate=t).log_prob(0), -INF, 0, 0),
    "CDF at rate 0": (lambda r: jd.Poisson(r).log_cdf(2), 0, 0, 0),
    "mean 0": (lambda m: jd.NegativeBinomial(m, 2).log_prob(0), 0, 0, -1),
    "large count": (lambda r: jd.Poisson(r).log_prob(40000), 40000, -6.217257983086, 0),
    "far logistic": (lambda m: jd.Logistic(m).log_prob(711), 710, -1.626523375036, 0.46211715726),
    "ordered logit": (lambda t: jd.OrderedLogistic(t, [0, 1]).log_prob(1), -40, -40.45867514539, 1),
    "ordered probit": (
        lambda t: jd.OrderedProbit(t, [0, 1]).log_prob(1),
        *(-40, -804.6084420138, 40.02496884721),
    ),
    "censored tail": (
        lambda m: jd.Censored(jd.Normal(m), high=40).log_prob(40),
        *(0, -804.6084420138, 40.02496884721),
    ),
    "below the cap": (
        lambda r: jd.Censored(jd.Poisson(r), high=5).log_prob(3),
        *(3, -1.495922603224, 0),
    ),
    "at the cap": (
        lambda r: jd.Censored(jd.Poisson(r), high=5).log_prob(5),
        *(3, -1.688823410621, stats.poisson.pmf(4, 3) / stats.poisson.sf(4, 3)),
    ),
    "truncated exponential": (
        lambda t: jd.Truncated(jd.Exponential(ops.exp(-t)), 1, 20).log_prob([2, 5, 11]).sum(),
        *(np.log(3), -8.290503817941, 2.033806010344),
    ),
    "infinite bounds": (
        lambda m: jd.Truncated(jd.Normal(m), [-INF, 0], INF).log_prob(1).sum(),
        *(0, 2 * stats.norm.logpdf(1) + np.log(2), 2 - np.sqrt(2 / np.pi)),
    ),
    "component outside its support": (
        lambda a: jd.Mixture([0.5, 0.5], [jd.Normal(0, 2), jd.Gamma(a, 2)]).log_prob(-1),
        *(0.9, -2.430232894325, 0),
    ),
    "dominant component of weight 0": (
        lambda m: jd.Mixture([0, 1], [jd.Normal(100), jd.Normal(m)]).log_prob(100),
        *(0, stats.norm.logpdf(100), 100),
    ),
    "no inflation": (
        lambda z: jd.ZeroInflated(jd.Poisson(2), z).log_prob(0),
        *(0, -2, np.expm1(2)),
    ),
    "uniform angle": (lambda k: jd.VonMises(0, k).log_prob(7), 0, -np.log(2 * np.pi), np.cos(7)),
    "empty category": (
        lambda p: jd.Multinomial(3, [p, 0.5, 0.5]).log_prob([0, 1, 2]),
        *(0, np.log(3 / 8), 0),
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_value_and_slope(name):
    function, at, value, slope = KNOWN[name]
    found, gradient = traced(jax.value_and_grad(function), at)
    assert_allclose([function(at), found], value, rtol=1e-10, atol=1e-13)
    if slope is not None:
        assert_allclose(gradient, slope, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("components", [3, 6])
def test_mixture_weight_of_zero_has_its_gradient(components):
    def log_prob(weights):
        return jd.Mixture(weights, jd.Normal(np.arange(components))).log_prob(0.3)

    weights = np.pad([0, 0.5, 0.5], (0, components - 3))
    value, gradient = traced(jax.value_and_grad(log_prob), weights)
    assert_allclose(value, -1.593803246427)
    assert_allclose(gradient[:3], [1.87735658056, 1.537049566998, 0.462950433002])


def test_draws_from_a_remote_sliver_of_a_normal():
    dist = jd.Truncated(jd.Normal(1.1, 0.005), -1, 1)
    draws = dist.sample(20_000, seed=0)
    assert np.all(abs(draws) <= 1)
    assert_mean(draws, 0.9997512346574)
    assert_mean((draws - 0.9997512346574) ** 2, 0.0002481562822**2)
    assert_allclose([dist.mean, dist.variance**0.5], [0.9997512346574, 0.0002481562822], rtol=1e-9)


def curvature(function, at):
    return traced(jax.hessian(function), at)


def test_custom_derivatives_have_the_right_curvature():
    assert_allclose(curvature(lambda t: jd.Bernoulli(logits=t).log_prob(1), 0), -0.25)
    assert_allclose(curvature(lambda t: jd.Binomial(4, logits=t).log_prob(1), 0), -1)

    def mixture(m):
        return jd.Mixture([0.5, 0.5], jd.Normal([m, 0])).log_prob(2)

    assert_allclose(curvature(mixture, 0), 0.5 * 3 - 1)

    def log_sf(a):
        return np.log(special.gammaincc(a, 4))

    expected = (log_sf(2.001) - 2 * log_sf(2) + log_sf(1.999)) / 1e-6
    assert_allclose(curvature(lambda a: jd.Gamma(a).log_sf(4), 2), expected, rtol=1e-5)


def test_quantile_gradient_by_implicit_differentiation():
    value, slope = traced(jax.value_and_grad(lambda a: jd.Gamma(a).quantile(0.8)), 3)
    assert_allclose(value, stats.gamma.ppf(0.8, 3))
    assert_allclose(slope, np.diff(stats.gamma.ppf(0.8, [3 - 1e-5, 3 + 1e-5]))[0] / 2e-5, rtol=1e-6)


def test_moments_that_do_not_exist():
    assert np.isnan(jd.StudentT(1).mean)
    assert jd.StudentT(2).variance == jd.Pareto(1, 1).mean == jd.InverseGamma(2).variance == INF
    assert jd.Truncated(jd.Cauchy(), low=0).mean == INF
    assert_allclose(jd.Truncated(jd.Cauchy(), 0, 1).mean, 2 * np.log(2) / np.pi)
    assert_allclose(
        jd.VonMises(1, [2, 50]).variance, 1 - special.i1e([2, 50]) / special.i0e([2, 50])
    )
