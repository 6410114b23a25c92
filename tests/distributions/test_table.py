"""Every row of the table, in NumPy and traced, against mpmath and SciPy."""

import functools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.distributions.helpers import (
    assert_follows,
    assert_moments,
    traced,
    value_and_gradient,
)
from tests.distributions.table import TABLE

every_row = pytest.mark.parametrize("name", TABLE)


def exact(function, cases, whole):
    """Values of shape (output, case), and derivatives of shape (output, argument, case)."""
    values, slopes = [], []
    with mp.workdps(70):
        for case in cases:
            case = [mp.mpf(number) for number in case]
            values.append(function(*case))
            slopes.append(np.zeros((len(values[-1]), len(case))))
            for i in set(range(len(case))) - set(whole):
                step = (abs(case[i]) or 1) * mp.mpf(1e-22)
                up, down = (function(*case[:i], case[i] + h, *case[i + 1 :]) for h in (step, -step))
                slopes[-1][:, i] = [(a - b) / (2 * step) for a, b in zip(up, down, strict=True)]
    return np.array(values, float).T, np.stack(slopes, axis=-1)


def assert_slopes(found, expected, cases, whole):
    """Large arguments are compared on the log scale, on which a sampler moves them."""
    free = [i for i in range(len(expected)) if i not in whole]
    scale = np.maximum(abs(np.array(cases, float).T), 1)
    assert_allclose((found * scale)[free], (expected * scale)[free], rtol=1e-7, atol=1e-9)


def ordinary(name):
    parameters = TABLE[name].cases[0][1:]
    return TABLE[name].make(*map(np.asarray, parameters)), parameters


@every_row
def test_log_density_and_gradient(name):
    row = TABLE[name]
    cases = [*row.cases, *row.density_cases]
    (value,), (slopes,) = exact(lambda *case: [mp.log(row.density(*case))], cases, row.whole)

    def log_prob(x, *parameters):
        return row.make(*parameters).log_prob(x)

    columns = np.array(cases, float).T
    found, gradient = traced(functools.partial(value_and_gradient, log_prob), *columns)
    assert_allclose(found, value, rtol=1e-11, atol=1e-12)
    assert_allclose(log_prob(*columns), value, rtol=1e-11, atol=1e-12)
    assert_allclose([log_prob(*case) for case in columns.T], value, rtol=1e-11, atol=1e-12)
    assert_slopes(gradient, slopes, cases, row.whole)


@every_row
def test_tails_and_gradients(name):
    """Whole numbers stay known here, as data do in a model."""
    row = TABLE[name]

    def log_tails(*case):
        cdf, sf = row.tails(*case)
        return (mp.log(cdf), mp.log1p(-cdf)) if cdf < sf else (mp.log1p(-sf), mp.log(sf))

    values, slopes = exact(log_tails, row.cases, row.whole)
    x, *parameters = columns = np.array(row.cases, float).T
    dist = row.make(*parameters)
    assert_allclose([dist.log_cdf(x), dist.log_sf(x)], values, rtol=1e-9, atol=1e-300)

    def either(*arguments):
        x, *parameters = (columns[i] if i in row.whole else a for i, a in enumerate(arguments))
        log_cdf, log_sf = row.make(*parameters).safe_log_tails(x)
        return log_cdf * np.array([[1], [0]]) + log_sf * np.array([[0], [1]])

    twice = np.stack([columns, columns], axis=1)
    found, gradient = traced(functools.partial(value_and_gradient, either), *twice)
    assert_allclose(found, values, rtol=1e-9, atol=1e-300)
    for tail in range(2):
        assert_slopes(np.array(gradient)[:, tail], slopes[tail], row.cases, row.whole)


@every_row
def test_quantile_inverts_the_cdf(name):
    dist, _ = ordinary(name)
    p = np.array([1e-6, 0.01, 0.3, 0.5, 0.77, 1 - 1e-6])
    x = dist.quantile(p)
    if dist.support.discrete:
        assert np.all(dist.log_cdf(x) >= np.log(p) - 1e-12)
        assert np.all(dist.log_cdf(x - 1) < np.log(p))
        assert np.all(x == np.floor(x))
    else:
        assert_allclose(dist.log_cdf(x), np.log(p), rtol=1e-8)
    assert dist.quantile([0, 1]).tolist() == list(dist.support.limits())


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if 0 not in row.whole])
def test_inversion_reaches_the_far_tails(name):
    x, *parameters = np.array(TABLE[name].cases, float).T
    dist = TABLE[name].make(*parameters)
    assert_allclose(
        dist.invert_tails(*dist.log_tails(x)), x, rtol=1e-7, atol=1e-12 * (x == 0).any()
    )


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.scipy])
def test_conventions_match_scipy(name):
    dist, parameters = ordinary(name)
    twin = TABLE[name].scipy(*parameters)
    x = np.array([-3, -1, 0, 0.5, 1, 2, 2.5, 4, 7, 11])
    log_prob = twin.logpmf if dist.support.discrete else twin.logpdf
    with np.errstate(divide="ignore"):
        assert_allclose(dist.log_prob(x), log_prob(x), rtol=1e-10)
    cdf = twin.cdf(np.floor(x) if dist.support.discrete else x)
    assert_allclose(np.exp([dist.log_cdf(x), dist.log_sf(x)]), [cdf, 1 - cdf], atol=1e-12)
    assert_allclose(dist.quantile([0.05, 0.6, 0.99]), twin.ppf([0.05, 0.6, 0.99]), rtol=1e-9)
    assert_allclose([dist.mean, dist.variance], [twin.mean(), twin.var()], rtol=1e-9)
    assert dist.log_prob([-np.inf, np.inf]).tolist() == [-np.inf, -np.inf]
    assert dist.log_cdf([-np.inf, np.inf]).tolist() == [-np.inf, 0]
    assert np.isnan([dist.log_prob(np.nan), dist.log_sf(np.nan)]).all()


@every_row
def test_draws(name):
    dist, _ = ordinary(name)
    draws = dist.sample(1000 if name == "VonMises" else 20_000, seed=0)
    assert draws.dtype == (np.int64 if dist.support.discrete else np.float64)
    assert dist.support.contains(draws).all()
    assert_follows(draws, lambda x: np.exp(dist.log_cdf(x)))
    if name != "VonMises" and np.isfinite(dist.variance):
        assert_moments(dist, draws)
    assert np.shape(dist.sample(seed=0)) == ()
