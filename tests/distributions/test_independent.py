"""Vectors of independent elements, alone, as rows of a mixture and as emissions."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jigo as jg
from tests.modelling.helpers import refused
from tests.monte_carlo import assert_mean

WEIGHTS = np.array([0.3, 0.7])
CHANCES = np.array([[0.9, 0.8, 0.7], [0.2, 0.1, 0.3]])
ANSWERS = np.array(list(itertools.product([0.0, 1], repeat=3)))
STEPS = np.array([[0.5, 0, -1.0], [9.0, 4, 2.5], [1.2, 1, 0.3]])


def unlike():
    return jg.Independent([jg.Gamma([2, 9], 1), jg.Poisson([0.2, 3]), jg.Normal([0, 2], 1)])


def unlike_terms(x):
    """Of shape (row, state, element)."""
    a, b, c = x.T[:, :, None]
    terms = stats.gamma([2, 9]).logpdf(a), stats.poisson([0.2, 3]).logpmf(b)
    return np.stack([*terms, stats.norm([0, 2]).logpdf(c)], -1)


@pytest.mark.parametrize("listed", [False, True])
def test_a_row_has_one_component(listed):
    parts = [jg.Independent(jg.Bernoulli(row)) for row in CHANCES]
    mixture = jg.Mixture(WEIGHTS, parts if listed else jg.Independent(jg.Bernoulli(CHANCES)))
    exact = stats.bernoulli(CHANCES).pmf(ANSWERS[:, None]).prod(-1) @ WEIGHTS
    assert_allclose(np.exp(mixture.log_prob(ANSWERS)), exact)
    assert_allclose(mixture.mean, WEIGHTS @ CHANCES)
    draws = mixture.sample((4, 2000), seed=0)
    assert draws.dtype == np.int64
    assert_mean((draws[:, :, None] == ANSWERS).all(-1), exact)


@pytest.mark.parametrize("form", ["batch", "list", "elements"])
def test_components_with_supports_of_their_own(form):
    highs = np.array([[1.0, 2], [4, 1]])
    components = {
        "batch": jg.Independent(jg.Uniform(0, highs)),
        "list": [jg.Independent(jg.Uniform(0, row)) for row in highs],
        "elements": jg.Independent([jg.Uniform(0, column) for column in highs.T]),
    }[form]
    found = jg.Mixture(WEIGHTS, components).log_prob([[0.5, 0.5], [3, 0.5], [0.5, 1.5], [3, 1.5]])
    assert_allclose(np.exp(found), [0.15 + 0.175, 0.175, 0.15, 0], atol=1e-15)


def test_emissions_of_unlike_families():
    transition = np.array([[0.9, 0.1], [0.2, 0.8]])
    series, terms = jg.HiddenMarkov(WEIGHTS, transition, unlike()), unlike_terms(STEPS)

    def exact(terms):
        return special.logsumexp(
            [
                np.log(WEIGHTS[a] * transition[a, b] * transition[b, c])
                + terms[range(3), [a, b, c]].sum()
                for a, b, c in itertools.product(range(2), repeat=3)
            ]
        )

    assert_allclose(series.log_prob(STEPS), exact(terms))
    assert series.log_prob(STEPS + np.array([0, 0.5, 0])) == -np.inf
    gappy, terms[1, :, 0] = STEPS.copy(), 0
    gappy[1, 0] = np.nan

    def model():
        jg.param("unused", jg.Uniform(0, 1))
        jg.observe("y", series, gappy)

    assert_allclose(jg.Model(model).log_density({"unused": 0.5}), exact(terms))
    assert_allclose(unlike().variance, [[2, 0.2, 1], [9, 3, 1]])


def test_the_mixture_has_the_density_of_row_labels_and_allows_gaps():
    y = np.random.default_rng(0).normal(size=(30, 3))
    y[2, 1] = np.nan

    def rows(labelled):
        mu = jg.param("mu", jg.Normal(0, 2), (2, 3))
        if labelled:
            z = jg.param("z", jg.Categorical(WEIGHTS), len(y))
            jg.observe("y", jg.Normal(mu[z], 1), y)
        else:
            jg.observe("y", jg.Mixture(WEIGHTS, jg.Independent(jg.Normal(mu, 1))), y)

    mu = np.linspace(-1, 1, 6).reshape(2, 3)
    ours, theirs = (jg.Model(rows, labelled).density().posterior for labelled in (False, True))
    assert ours.backend == "native"
    for found, expected in zip(ours(mu), theirs(mu), strict=True):
        assert_allclose(found, expected, rtol=1e-11)


def test_a_gap_is_drawn_from_the_component_that_its_row_suggests():
    mixture = jg.Mixture(WEIGHTS, jg.Independent(jg.Bernoulli(CHANCES)))
    draws = mixture.draw_gaps(np.random.default_rng(0), (4, 2000), np.array([1, 1, np.nan]))
    shares = WEIGHTS * CHANCES[:, :2].prod(1)
    assert_mean(draws[..., 2], shares @ CHANCES[:, 2] / shares.sum())


def test_as_a_prior():
    def model():
        x = jg.param("x", jg.Independent([jg.Gamma(3, 1), jg.Beta(2, 6)]))
        jg.param("w", jg.Independent(jg.Normal(jnp.sum(x), 1)), 2)

    post = jg.sample(jg.Model(model), seed=0)
    assert_mean(post["x"], [3, 0.25])
    assert_mean(post["w"], [3.25, 3.25])


def test_bad_input():
    with refused("Independent needs univariate"):
        jg.Independent(jg.Dirichlet([1, 1]))
    with refused("cannot be", "on its own"):
        jg.Model(lambda: jg.param("x", unlike()))
    with refused("'y'", "whole number"):
        jg.Model(lambda: jg.observe("y", jg.Mixture(WEIGHTS, unlike()), STEPS + 0.5))
