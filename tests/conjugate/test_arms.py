"""The probability of being best and the expected loss, against closed forms and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jigo import ModelError, conjugate


def second_beta_is_higher(a, b, c, d):
    """The finite sum for a whole number c."""
    i = np.arange(c)
    terms = special.betaln(a + i, b + d) - special.betaln(1 + i, d) - special.betaln(a, b)
    return np.sum(np.exp(terms) / (d + i))


@pytest.mark.parametrize(
    "parameters",
    [
        (1, 1, 1, 1),
        (3, 7, 5, 4),
        (0.5, 0.5, 2, 0.3),
        (0.01, 0.02, 1, 0.01),
        (1, 1, 3000, 7000),
        (8503, 36199, 8280, 37211),
    ],
)
def test_two_betas(parameters):
    a, b, c, d = parameters
    state, second = conjugate.BetaBernoulli([a, c], [b, d]), second_beta_is_higher(*parameters)
    assert_allclose(state.probability_best(), [1 - second, second], atol=1e-9)
    assert_allclose(state.probability_best("lowest"), [second, 1 - second], atol=1e-9)
    loss = c / (c + d) * second_beta_is_higher(a, b, c + 1, d)
    loss -= a / (a + b) * second_beta_is_higher(a + 1, b, c, d)
    assert_allclose(state.expected_loss()[0], loss, atol=1e-10)
    assert_allclose(state.expected_loss("lowest")[1], loss, atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "rate"),
    [
        ([2, 3], [1, 2]),
        ([0.001, 0.002], [0.001, 5]),
        ([1e8, 2], [1e8, 1]),
        ([1e9, 1e9], [1, 1.00003]),
    ],
)
def test_two_gammas(shape, rate):
    state, split = conjugate.GammaPoisson(shape, rate), rate[0] / sum(rate)
    assert_allclose(state.probability_best()[1], special.betainc(*shape, split), atol=1e-9)
    means = np.divide(shape, rate)
    loss = means[1] * special.betainc(shape[0], shape[1] + 1, split)
    loss -= means[0] * special.betainc(shape[0] + 1, shape[1], split)
    assert_allclose(state.expected_loss()[0], loss, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 2.0**40])
@pytest.mark.parametrize(("gap", "variance"), [(1, [1, 2]), (0.5, [1e-12, 9]), (500, [1, 1])])
def test_two_normals(offset, gap, variance):
    state = conjugate.NormalKnownVariance([offset, offset + gap], variance, 1)
    spread = np.sqrt(sum(variance))
    assert_allclose(state.probability_best()[1], stats.norm.cdf(gap / spread), atol=1e-12)
    loss = gap * stats.norm.cdf(gap / spread) + spread * stats.norm.pdf(gap / spread)
    assert_allclose(state.expected_loss(), [loss, loss - gap], atol=1e-11)


def test_cauchy_tails_have_a_probability_but_no_finite_loss():
    state = conjugate.NormalGamma([0, 3], 1, 0.5, [0.5, 2])
    assert_allclose(state.probability_best()[1], stats.cauchy.cdf(3, scale=3), atol=1e-10)
    with pytest.raises(ModelError, match="tails too heavy"):
        state.expected_loss()


def test_many_uniform_arms():
    state = conjugate.BetaBernoulli(np.ones(500), 1)
    assert_allclose(state.probability_best(), 1 / 500)
    assert_allclose(state.expected_loss(), 500 / 501 - 1 / 2)


@pytest.mark.parametrize(
    ("state", "component", "column"),
    [
        (conjugate.DirichletCategorical([[2, 3], [1, 1], [9, 7]], "xy"), "y", 1),
        (conjugate.NormalWishart([[0, 1], [0, 1.2], [5, 0]], [1, 4, 2], 7, 1), 1, 1),
        (conjugate.LinearRegression([[0, 1], [0.3, 0], [-1, 0]], 1, [3, 9, 4], 2), 0, 0),
    ],
)
def test_a_component_against_simulation(state, component, column):
    marginal = next(iter(state.marginals.values()))
    draws = marginal.rvs((100_000, 3, 2), random_state=0)[..., column]
    regret = draws.max(axis=1, keepdims=True) - draws
    for found, simulated in (
        (state.probability_best(component=component), regret == 0),
        (state.expected_loss(component=component), regret),
    ):
        assert np.all(np.abs(found - simulated.mean(axis=0)) < 4 * stats.sem(simulated))
    with pytest.raises(ModelError, match="component is None"):
        state.probability_best()


def test_a_history_compares_at_every_step():
    found = conjugate.BetaBernoulli().history([[1, 0], [0, 1]]).probability_best()
    assert_allclose(found[:, 0], [1 / 2, 5 / 6, 1 / 2])


def test_refusals():
    with pytest.raises(ModelError, match="nothing to compare"):
        conjugate.BetaBernoulli().probability_best()
    with pytest.raises(ModelError, match="best='max'"):
        conjugate.BetaBernoulli([1, 1], 1).expected_loss("max")
