"""Gaps and forecasts are drawn given the observed values, against enumeration and closed forms."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from jigo.distributions import Distribution, parameter, supports
from jigo.distributions.parameters import setting
from jigo.gp import RBF, Marginal
from tests.modelling.helpers import assert_mean, posterior_at, refused

NAN = np.nan
START, MOVES = np.array([0.7, 0.3]), np.array([[0.9, 0.1], [0.3, 0.7]])


def pooled(draws):
    return draws.reshape(-1, *draws.shape[2:])


def assert_moments(draws, mean, covariance):
    errors = pooled(draws) - mean
    assert_mean(errors, 0)
    assert_mean(errors[:, :, None] * errors[:, None], covariance)


def gaussian(mean, covariance, y):
    """The mean and covariance of the gaps."""
    gap = np.isnan(y)
    gain = covariance[gap][:, ~gap] @ np.linalg.inv(covariance[~gap][:, ~gap])
    rest = covariance[gap][:, gap] - gain @ covariance[~gap][:, gap]
    return mean[gap] + gain @ (y - mean)[~gap], rest


def enumerated(y, means):
    """The same for a hidden Markov series with unit noise, from all its paths."""
    gap, paths = np.isnan(y), np.array(list(itertools.product([0, 1], repeat=len(y))))
    levels = np.broadcast_to(means, (len(y), 2))[np.arange(len(y)), paths]
    weights = START[paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(1)
    weights *= stats.norm.pdf(y, levels)[:, ~gap].prod(1)
    spread = np.cov(levels[:, gap].T, aweights=weights, ddof=0) + np.eye(gap.sum())
    return np.average(levels[:, gap], 0, weights), spread


@jg.model
def regimes(y, x=0.0):
    means = jg.param("mu", jg.Normal(0, 1), 2) + np.asarray(x)[..., None]
    jg.observe("y", jg.HiddenMarkov(START, MOVES, jg.Normal(means, 1)), y)


MU, SERIES = np.array([0.0, 4.0]), np.array([NAN, 3.5, NAN, NAN, 0.4, 4.2])


def test_gaps_and_forecasts_of_a_hidden_markov_series():
    post = posterior_at(regimes(SERIES), 2000, mu=MU)
    for y in None, np.r_[SERIES, NAN, NAN], np.array([4.0, NAN, 0.0, NAN]):
        found, y = post.predict(y=y, seed=0)["y"], SERIES if y is None else y
        assert_moments(found[..., np.isnan(y)], *enumerated(y, MU))
        # What was observed is replicated freely, as a check of the model needs.
        free = enumerated(np.full(len(y), NAN), MU)[0]
        assert_mean(pooled(found)[:, ~np.isnan(y)], free[~np.isnan(y)])


def test_a_series_is_continued_by_its_predictors_alone():
    x = np.linspace(0, 1, 8)
    post = posterior_at(regimes(SERIES, x[:6]), 2000, mu=MU)
    y = np.r_[SERIES, NAN, NAN]
    found = post.predict(x=x, seed=0)["y"]
    assert_moments(found[..., np.isnan(y)], *enumerated(y, MU + x[:, None]))
    assert_moments(post.predict(x=-x[:6], seed=0)["y"], *enumerated(NAN * x[:6], MU - x[:6, None]))


def test_each_of_several_series_has_its_own_gaps():
    y = np.stack([SERIES, np.zeros(6), SERIES[::-1]])
    found = posterior_at(regimes(y), 2000, mu=MU).predict(seed=0)["y"]
    for k in 0, 2:
        assert_moments(found[:, :, k, np.isnan(y[k])], *enumerated(y[k], MU))


COVARIANCE = np.array([[2.0, 1.2, -0.5], [1.2, 1.0, -0.1], [-0.5, -0.1, 1.5]])
ROWS = np.array([[3.0, NAN, NAN], [0.0, 1.0, 2.0], [NAN, -2.0, 1.0], [NAN, NAN, NAN]])


@pytest.mark.parametrize("in_a_series", [False, True])
def test_gaps_in_normal_vectors(in_a_series):
    @jg.model
    def model(y):
        family = jg.MultivariateNormal(np.ones(3), jg.param("s", jg.HalfNormal(1)) * COVARIANCE)
        jg.observe("y", jg.HiddenMarkov([1.0], [[1.0]], family) if in_a_series else family, y)

    post = posterior_at(model(ROWS), 2000, s=2)
    for y in ROWS, ROWS[::-1] + 1:
        found = post.predict(y=y, seed=0)["y"]
        for k in np.flatnonzero(np.isnan(y).any(1)):
            expected = gaussian(np.ones(3), 2 * COVARIANCE, y[k])
            assert_moments(found[:, :, k, np.isnan(y[k])], *expected)


X, Y, NEW = np.array([0.0, 1, 2, 3.5]), np.array([1.0, NAN, -1, 2]), np.array([0.4, 3.2])


def kernel(x):
    return np.exp(-0.5 * np.subtract.outer(x, x) ** 2) + 0.1 * np.eye(len(x))


PROCESSES = {
    "Marginal": lambda mean, x: Marginal(RBF(1.0, 1.0), x, 0.1, mean),
    "by hand": lambda mean, x: jg.MultivariateNormal(mean, kernel(x)),
}


@pytest.mark.parametrize("kind", PROCESSES)
def test_a_process_with_a_trend_and_standardised_inputs(kind):
    @jg.model
    def model(x, y, extra=True):
        b = jg.param("b", jg.Normal(0, 1))
        if extra:
            jg.deterministic("twice", 2 * b)
        jg.observe("y", PROCESSES[kind](b * x, x / x.std()), y)

    post, both = posterior_at(model(X, Y), 400, b=0.5), np.r_[X, NEW]
    mean, covariance = gaussian(0.5 * both, kernel(both / X.std()), np.r_[Y, NAN, NAN])
    assert_moments(post.predict(seed=0)["y"][..., 1:2], mean[:1], covariance[:1, :1])
    for outcome in {}, {"y": [50, 60]}:
        found = post.predict(x=NEW, extra=False, seed=0, **outcome)["y"]
        assert_moments(found, mean[1:], covariance[1:, 1:])


def test_the_conditional_of_a_student_vector():
    joint = jg.MultivariateStudentT(4, [1, 0, -1], np.linalg.cholesky(COVARIANCE))
    first = stats.multivariate_t([1], COVARIANCE[:1, :1], 4).logpdf([3])
    found = joint.given_first(np.array([3.0])).log_prob([0.5, 2])
    assert found == pytest.approx(joint.log_prob([3, 0.5, 2]) - first)


def test_several_series_of_a_process_are_not_replaced_by_its_prior():
    @jg.model
    def model(x, y):
        jg.observe("y", Marginal(RBF(jg.param("scale", jg.HalfNormal(1))), x, 0.1), y)

    with refused("In 'y'", "one series"):
        posterior_at(model(X, np.ones((2, 4))), scale=1).predict(x=NEW)


class Ramp(Distribution):
    """Stands for a process as a prior. It goes on from its last fitted value."""

    start = parameter(supports.real)
    length = setting(default=1)
    support = supports.real_vector
    event_shape = property(lambda self: (self.length,))

    def log_density(self, x):
        return jnp.zeros(x.shape[:-1])

    def draw(self, rng, shape):
        return self.start[..., None] + np.arange(self.length) + np.zeros((*shape, 1))

    def given(self, fitted, value):
        return self.replace(start=value[-1] - (fitted.length - 1))

    def sized(self, shape):
        return self.replace(length=shape[-1])


def test_a_prior_can_continue_each_drawn_path():
    @jg.model
    def model(day):
        day = jg.group("day", day)
        jg.deterministic("rate", jg.param("level", Ramp(0.0), dims="day")[day])

    found = posterior_at(model([1, 2, 3]), level=[5, 0, 7]).predict(day=[5, 2, 4])
    np.testing.assert_array_equal(found["rate"][0, 0], [9, 0, 8])
