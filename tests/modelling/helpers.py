"""Small models, and posteriors with chosen draws, so that most tests need no sampler."""

import contextlib

import numpy as np
import pytest
from scipy import stats

import jigo as jg


@contextlib.contextmanager
def refused(*words):
    """Expect a ModelError whose message has all of `words`."""
    with pytest.raises(jg.ModelError) as caught:
        yield
    for word in words:
        assert word in str(caught.value)


def with_mean(mean, x=None):
    """The model y ~ Normal(mean(a, x), 1), where `a` has three elements and y is all zeros."""

    @jg.model
    def model(x):
        location = mean(jg.param("a", jg.Normal(0, 1), 3), x)
        jg.observe("y", jg.Normal(location, 1), np.zeros(np.shape(location)))

    return model(x)


def assert_location(model, a, expected):
    """A model from `with_mean` has the log density that this location gives."""
    terms = np.concatenate([a, np.ravel(expected)])
    assert model.log_density({"a": a}) == pytest.approx(stats.norm.logpdf(terms).sum(), rel=1e-12)


def posterior_at(model, draws=1, **values):
    """A posterior of two chains in which every draw has these values."""
    arrays = {
        n: np.broadcast_to(np.asarray(x, float), (2, draws, *np.shape(x)))
        for n, x in values.items()
    }
    return jg.Posterior(model, arrays, {}, backend="native", method="nuts")


def assert_mean(draws, expected):
    """Independent draws, along the first axis, have this mean within 4.5 standard errors."""
    error = np.std(draws, axis=0, ddof=1) / np.sqrt(len(draws))
    assert np.all(np.abs(np.mean(draws, axis=0) - expected) <= 4.5 * error + 1e-12)


@jg.model
def line(x, y=None):
    b = jg.param("b", jg.Normal(0, 1))
    jg.observe("y", jg.Normal(b * x, 1), y)


@jg.model
def radon(county, floor, y=None):
    county = jg.group("county", county)
    mu = jg.param("mu", jg.Normal(0, 10))
    tau = jg.param("tau", jg.HalfNormal(1))
    a = jg.param("a", jg.Normal(mu, tau), dims="county")
    b = jg.param("b", jg.Normal(0, 10))
    mean = jg.deterministic("mean", a[county] + b * floor)
    jg.observe("y", jg.Normal(mean, 0.5), y)
