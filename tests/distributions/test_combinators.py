import itertools
import math
import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jigo.distributions as jd
from jigo.distributions import markov
from tests.distributions.helpers import (
    assert_follows,
    assert_mean,
    assert_moments,
    central_difference,
    traced,
)

BASES = {
    "StudentT": (lambda a: jd.StudentT(a, 1, 2), stats.t(6, 1, 2), 6, (0.5, 4)),
    "Gamma": (lambda a: jd.Gamma(a), stats.gamma(3), 3, (9, 12)),
    "Beta": (lambda a: jd.Beta(a, 2), stats.beta(3, 2), 3, (0.2, 0.6)),
    "Binomial": (lambda p: jd.Binomial(12, p), stats.binom(12, 0.3), 0.3, (2, 6)),
    "NegativeBinomial": (lambda r: jd.NegativeBinomial(3, r), stats.nbinom(2, 0.4), 2, (1, 5)),
}


@pytest.mark.parametrize("name", BASES)
def test_truncation_and_censoring(name):
    make, twin, parameter, (low, high) = BASES[name]
    discrete = make(parameter).support.discrete
    x = np.array([low, (low + high) / 2, high])
    inner = twin.logpmf(x) if discrete else twin.logpdf(x)
    expected = [
        inner - np.log(twin.cdf(high) - twin.cdf(low - discrete)),
        [twin.logcdf(low), inner[1], twin.logsf(high - discrete)],
    ]
    kinds = jd.Truncated, jd.Censored
    for kind, log_prob in zip(kinds, expected, strict=True):
        dist = kind(make(parameter), low, high)
        assert_allclose(dist.log_prob(x), log_prob, rtol=1e-10)
        assert dist.log_prob([low - 1, high + 1]).tolist() == [-np.inf, -np.inf]
        draws = dist.sample(5000, seed=0)
        assert dist.support.contains(draws).all()
        assert_moments(dist, draws)
        assert_mean(draws <= x[1], np.exp(dist.log_cdf(x[1])))

    def total(parameter):
        return sum(kind(make(parameter), low, high).log_density(x).sum() for kind in kinds)

    value, slope = traced(jax.value_and_grad(total), parameter)
    assert_allclose(value, np.sum(expected))
    assert_allclose(slope, central_difference(total, parameter), rtol=1e-6)


def test_censoring_row_by_row():
    times, censored = np.array([1.0, 2, 3]), np.array([False, True, False])

    def total(scale):
        dist = jd.Censored(jd.Weibull(scale, 1.5), high=np.where(censored, times, np.inf))
        return dist.log_density(times).sum()

    twin = stats.weibull_min(1.5, 0, 2)
    value, slope = traced(jax.value_and_grad(total), 2)
    assert_allclose(value, np.where(censored, twin.logsf(times), twin.logpdf(times)).sum())
    assert_allclose(slope, central_difference(total, 2), rtol=1e-6)
    assert_allclose(jd.Censored(jd.Normal(), low=0).log_cdf([-1, 0]), [-np.inf, np.log(0.5)])


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_mixture_of_a_batch_and_of_a_list(size):
    rng = np.random.default_rng(0)
    weights, loc = rng.dirichlet(np.ones(size), 5), rng.normal(size=size)
    x = rng.normal(size=5)
    expected = special.logsumexp(stats.norm.logpdf(x[:, None], loc, 0.7), b=weights, axis=-1)
    for components in jd.Normal(loc, 0.7), [jd.Normal(one, 0.7) for one in loc]:
        dist = jd.Mixture(weights, components)
        assert_allclose(dist.log_prob(x), expected)
        assert_moments(dist, dist.sample(5000, seed=0))

    def total(loc):
        return jd.Mixture(weights, jd.Normal(loc, 0.7)).log_density(x).sum()

    assert_allclose(traced(jax.grad(total), loc), central_difference(total, loc), rtol=1e-6)


@pytest.mark.parametrize("size", [2, 5])
def test_mixture_with_gaps_between_supports(size):
    low = 2.0 * np.arange(size)
    dist = jd.Mixture(np.full(size, 1 / size), jd.Uniform(low, low + 1))
    assert_allclose(dist.log_prob([0.5, 1.5, 2.5]), [-np.log(size), -np.inf, -np.log(size)])
    assert dist.support.limits() == (0, 2 * size - 1)
    assert_follows(dist.sample(2000, seed=0), lambda x: np.exp(dist.log_cdf(x)))


def test_mixture_of_vectors():
    loc, x = np.array([[0.0, 0], [3, 1]]), np.array([[1.0, 1], [0, 2], [4, 0]])
    dist = jd.Mixture([0.3, 0.7], jd.MultivariateNormal(loc, np.eye(2)))
    parts = [stats.multivariate_normal(one).pdf(x) for one in loc]
    assert_allclose(dist.log_prob(x), np.log(0.3 * parts[0] + 0.7 * parts[1]))
    assert_moments(dist, dist.sample(5000, seed=0))


def test_hurdles():
    amounts = jd.ZeroInflated(jd.Gamma(0.5), 0.3)
    assert_allclose(amounts.log_prob([0, 2]), np.log([0.3, 0.7 * stats.gamma.pdf(2, 0.5)]))
    assert_allclose(amounts.log_cdf(0), np.log(0.3))
    assert amounts.quantile(0.2) == 0
    counts = jd.ZeroInflated(jd.Truncated(jd.Poisson(2), low=1), logits=0)
    positive = stats.poisson.pmf(3, 2) / -np.expm1(-2)
    assert_allclose(counts.log_prob([0, 3]), np.log([0.5, 0.5 * positive]))
    for dist in amounts, counts:
        assert_moments(dist, dist.sample(5000, seed=0))


def test_ordered_sample_is_normalised():
    dist = jd.Ordered(jd.HalfStudentT(9, 1)).sized((3,))
    x = np.array([0.1, 0.5, 2])
    assert_allclose(dist.log_prob(x), np.log(6 * np.prod(2 * stats.t.pdf(x, 9))))
    assert dist.log_prob(x[::-1]) == dist.log_prob(x - 1) == -np.inf
    assert_moments(dist, dist.sample(5000, seed=0))
    assert_allclose(jd.Ordered(jd.Uniform(np.zeros(3), 1)).mean, [0.25, 0.5, 0.75])


def test_ordered_with_different_elements():
    dist = jd.Ordered(jd.Truncated(jd.Normal([3, 10], 1), low=0))
    x, _ = dist.unconstrained(np.array([1.0, 2.0]))
    assert_allclose(x, np.cumsum(np.exp([1, 2])))
    assert_allclose(dist.log_prob(x), stats.truncnorm([-3, -10], np.inf, [3, 10]).logpdf(x).sum())


@pytest.mark.parametrize("lead", [1, 6], ids=["rejection", "Gibbs"])
def test_ordered_draws_against_the_order(lead):
    draws = jd.Ordered(jd.Normal([lead, 0], 1)).sample(1000, seed=0)
    gap = stats.truncnorm(lead / math.sqrt(2), np.inf, -lead, math.sqrt(2))
    assert_follows(draws[:, 1] - draws[:, 0], gap.cdf)


INITIAL, LOC = np.array([0.6, 0.4, 0.0]), np.array([-1.0, 0.5, 3])
CONNECTED = np.array([[0.8, 0.15, 0.05], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]])
ONE_WAY = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]])


def every_path(transition, log_terms):
    steps = np.arange(len(log_terms))
    paths = np.array(list(itertools.product(range(3), repeat=len(steps))))
    with np.errstate(divide="ignore"):
        priors = np.log(INITIAL[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(axis=1))
    return special.logsumexp(priors + log_terms[steps, paths].sum(axis=1))


def test_hidden_markov_sums_over_every_path():
    # The jump at 900 underflows the states that a one-way chain needs afterwards.
    x = np.array([0.2, 1.0, 900, -900, -1.0])

    def log_density(transition, loc):
        return jd.HiddenMarkov(INITIAL, transition, jd.Normal(loc, 1)).log_density(x)

    transitions = np.stack([CONNECTED, ONE_WAY])
    both = jax.value_and_grad(log_density, argnums=1)
    found = traced(
        lambda many, loc: jax.lax.map(lambda one: both(one, loc), many), transitions, LOC
    )
    for transition, value, gradient in zip(transitions, *found, strict=True):

        def expected(loc, transition=transition):
            return every_path(transition, stats.norm.logpdf(x[:, None], loc))

        assert_allclose([value, log_density(transition, LOC)], expected(LOC), rtol=1e-12)
        assert_allclose(gradient, central_difference(expected, LOC, 1e-4), rtol=1e-5, atol=1e-5)


def test_scaled_and_log_space_recursions_agree():
    log_terms = 30 * np.random.default_rng(0).normal(size=(200, 2, 3))
    assert_allclose(*(f(CONNECTED, log_terms) for f in (markov.scaled_forward, markov.log_forward)))
    log_terms[5] = -np.inf
    for forward in markov.scaled_forward, markov.log_forward:
        assert forward(CONNECTED, log_terms).tolist() == [-np.inf, -np.inf]


def test_hidden_markov_with_gaps_and_time_varying_emissions():
    x, loc = np.array([0.2, np.nan, 3, 1]), LOC + np.arange(4)[:, None]
    dist = jd.HiddenMarkov(INITIAL, CONNECTED, jd.Normal(loc, 1))
    expected = every_path(CONNECTED, np.nan_to_num(stats.norm.logpdf(x[:, None], loc)))
    assert dist.event_shape == (4,)
    assert_allclose(dist.log_density_with_gaps(x, ~np.isnan(x)), expected)
    assert_moments(dist, dist.sample(5000, seed=0))


def test_hidden_markov_with_vector_emissions():
    loc = np.stack([LOC, -LOC], axis=-1)
    dist = jd.HiddenMarkov(INITIAL, CONNECTED, jd.MultivariateNormal(loc, np.eye(2)), length=4)
    draws = dist.sample(5000, seed=0)
    assert_moments(dist, draws)
    x = draws[0]
    log_terms = stats.norm.logpdf(x[:, None], loc)
    assert_allclose(dist.log_prob(x), every_path(CONNECTED, log_terms.sum(axis=-1)))
    present = np.array([[1, 1], [0, 1], [0, 0], [1, 1]], bool)
    expected = every_path(CONNECTED, (log_terms * present[:, None]).sum(axis=-1))
    assert_allclose(dist.log_density_with_gaps(np.where(present, x, np.nan), present), expected)


def test_point_masses_add_up_and_outweigh_densities():
    tobit = jd.Censored(jd.Normal(0, 1), low=0)
    shifted = jd.Censored(jd.Normal(0, 1), low=[0, 1])
    density, mass = stats.norm.pdf(1), stats.norm.cdf(1)
    cases = [
        (jd.ZeroInflated(tobit, 0.2), [0.6, 0.8 * density]),
        (jd.ZeroInflated(jd.Censored(jd.Normal(0, 1), high=1), 0.2), [0.2, 0.8 * (1 - mass)]),
        (jd.Mixture([0.5, 0.5], [tobit, jd.Exponential(1)]), [0.25, (density + np.exp(-1)) / 2]),
        (jd.Mixture([0.5, 0.5], shifted), [0.25, mass / 2]),
        (jd.HiddenMarkov([0.5, 0.5], np.full((2, 2), 0.5), shifted), 0.25 * mass / 2),
        (jd.Censored(jd.ZeroInflated(jd.Normal(0, 1), 0.2), high=0), [0.6, 0]),
    ]
    for dist, expected in cases:
        assert_allclose(np.exp(dist.log_prob([0, 1])), expected)
    dist = cases[2][0]
    with jax.enable_x64(True):
        value, slopes = jax.jit(jax.value_and_grad(lambda d: d.log_prob(0)))(dist)
    assert_allclose(value, np.log(0.25))
    assert np.isfinite(np.hstack(jax.tree.leaves(slopes))).all()
    with pytest.raises(ValueError, match="Censored has no mean"):
        _ = cases[-1][0].mean


def test_a_long_series_compiles_once(caplog):
    chain = jd.HiddenMarkov([0.5, 0.5], np.full((2, 2), 0.5), jd.Normal([0, 0], 1))
    x = np.linspace(-1, 1, 1001)
    assert_allclose(chain.log_prob(x), stats.norm.logpdf(x).sum())
    with jax.log_compiles():
        chain.log_prob(-x)
    assert not caplog.records


def test_quantiles_of_many_categories_take_little_memory():
    tracemalloc.start()
    found = jd.Categorical(np.full(10_000, 1e-4)).quantile(0.5)
    wide = jd.BetaBinomial(1, 1, 1999).log_cdf(np.arange(2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == 4999
    assert_allclose(np.exp(wide), np.arange(1, 2001) / 2000)
    assert peak < 2e7


def test_truncation_forgets_a_heavy_tail_that_it_cuts_off():
    mixture = jd.Mixture([0.5, 0.5], [jd.Normal(0, 1), jd.HalfCauchy(1)])
    mean = (np.log(10) / np.pi - stats.norm.pdf(3)) / (2 * np.exp(mixture.log_cdf(3)))
    cut = jd.Truncated(mixture, high=3)
    assert_allclose(cut.mean, mean, rtol=1e-3)
    assert cut.variance < np.inf == jd.Truncated(mixture, low=-3).mean


def test_bounds_of_angles_stay_within_one_turn():
    with pytest.raises(ValueError, match="high is 4, but the angles"):
        jd.Truncated(jd.VonMises(3, 4), 2, 4)
