"""Structured priors on their own, against dense multivariate normals."""

import datetime
import zoneinfo

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import jigo as jg
from jigo.data import encode
from jigo.distributions.time_steps import count_steps


def recursion(weights, init, scale, size, drift=0.0):
    """The mean and covariance of a fixed recursion whose first values are Normal(*init)."""
    matrix, first = np.eye(size), np.arange(size) < len(weights)
    for lag, weight in enumerate(weights, 1):
        matrix -= weight * np.eye(size, k=-lag) * ~first[:, None]
    inverse = np.linalg.inv(matrix)
    root = inverse * np.where(first, init[1], scale)
    return inverse @ np.where(first, init[0], drift), root @ root.T


def stationary(weights, scale, loc, size):
    companion = np.vstack([weights, np.eye(len(weights))[:-1]])
    state = linalg.solve_discrete_lyapunov(companion, np.diag(np.eye(len(weights))[0]) * scale**2)
    lags = [(np.linalg.matrix_power(companion, k) @ state)[0, 0] for k in range(size)]
    return np.full(size, loc), linalg.toeplitz(lags)


def icar(edges, parts, scale):
    size = sum(map(len, parts))
    adjacency, covariance = np.zeros((size, size)), np.eye(size)
    adjacency[tuple(np.transpose(edges))] = 1
    adjacency += adjacency.T
    for part in (np.ix_(part, part) for part in parts if len(part) > 1):
        inverse = np.linalg.pinv((np.diag(adjacency.sum(0)) - adjacency)[part], hermitian=True)
        covariance[part] = inverse / stats.gmean(np.diag(inverse))
    return np.zeros(size), scale**2 * covariance


def at(times, mean, covariance):
    return mean[times], covariance[np.ix_(times, times)]


INIT, TIMES = jg.Normal(1, 2), [3, 0, 1, 7, 8, 5]
EDGES = [(0, 3), (3, 5), (5, 0), (6, 5), (1, 4)]
SERIES = {
    "walk": (jg.RandomWalk(0.5, INIT, 0.2, size=9), recursion([1], (1, 2), 0.5, 9, 0.2)),
    "order 2": (jg.RandomWalk(0.5, INIT, 0.2, 2, size=9), recursion([2, -1], (1, 2), 0.5, 9, 0.2)),
    "order 3": (jg.RandomWalk(2, INIT, order=3, size=7), recursion([3, -3, 1], (1, 2), 2, 7)),
    "walk with skips": (
        jg.RandomWalk(0.5, INIT, 0.2).labelled(TIMES, None),
        at(TIMES, *recursion([1], (1, 2), 0.5, 9, 0.2)),
    ),
    "period 2": (jg.Seasonal(2, 0.3, INIT, size=6), recursion([-1], (1, 2), 0.3, 6)),
    "period 7": (jg.Seasonal(7, 0.3, INIT, size=16), recursion([-1] * 6, (1, 2), 0.3, 16)),
    "short season": (jg.Seasonal(12, 0.3, INIT, size=6), recursion([-1] * 11, (1, 2), 0.3, 6)),
    "AR(1)": (jg.AR(0.8, 0.5, 3, size=8), stationary([0.8], 0.5, 3, 8)),
    "AR(3)": (jg.AR([0.5, -0.4, 0.3], 2, -1, size=9), stationary([0.5, -0.4, 0.3], 2, -1, 9)),
    "short AR": (jg.AR([0.1] * 7, 2, size=6), stationary([0.1] * 7, 2, 0, 6)),
    "AR with skips": (
        jg.AR(-0.7, 0.5, 3).labelled(TIMES, None),
        at(TIMES, *stationary([-0.7], 0.5, 3, 9)),
    ),
}
ZERO_SUM = {
    "zero sum": (jg.ZeroSumNormal(2, size=5), (np.zeros(5), 4 * (np.eye(5) - 0.2))),
    "connected": (jg.ICAR([(0, 1), (2, 1)], 2, size=3), icar([(0, 1), (1, 2)], [range(3)], 2)),
    "parts": (jg.ICAR(EDGES, 2, size=8), icar(EDGES, [[0, 3, 5, 6], [1, 4], [2], [7]], 2)),
}
CASES = SERIES | ZERO_SUM


def assert_normal(draws, mean, covariance):
    variances = np.diag(covariance)
    assert (abs(draws.mean(0) - mean) <= 4.5 * np.sqrt(variances / len(draws))).all()
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / len(draws))
    assert (abs(np.cov(draws.T) - covariance) <= 5 * errors).all()


@pytest.mark.parametrize("name", CASES)
def test_it_is_the_dense_normal(name):
    dist, (mean, covariance) = CASES[name]
    draws = dist.sample(20_000, seed=0)
    assert_normal(draws, mean, covariance)
    np.testing.assert_allclose(dist.mean, mean, atol=1e-12)
    np.testing.assert_allclose(dist.variance, np.diag(covariance))
    expected = stats.multivariate_normal(mean, covariance, allow_singular=True).logpdf(draws[:3])
    np.testing.assert_allclose(dist.log_prob(draws[:3]), expected)
    with jax.enable_x64():
        traced = jax.jit(lambda dist, x: dist.log_prob(x))(dist, draws[:3])
    np.testing.assert_allclose(traced, expected)


@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize("gaps", [[0, 2, 3], [1, -2, -1]])
def test_gaps_are_integrated_out_and_drawn_given_the_rest(name, gaps):
    dist, (mean, covariance) = SERIES[name]
    x = dist.sample(seed=1)
    x[gaps] = np.nan
    seen = ~np.isnan(x)
    inner, cross = covariance[np.ix_(seen, seen)], covariance[np.ix_(~seen, seen)]
    expected = stats.multivariate_normal(mean[seen], inner).logpdf(x[seen])
    np.testing.assert_allclose(dist.log_density_with_gaps(x, seen), expected)
    gain = cross @ np.linalg.inv(inner)
    assert_normal(
        dist.draw_gaps(np.random.default_rng(0), (10_000,), x)[:, ~seen],
        mean[~seen] + gain @ (x - mean)[seen],
        covariance[np.ix_(~seen, ~seen)] - gain @ cross.T,
    )


@pytest.mark.parametrize(
    "family",
    [
        lambda a: jg.RandomWalk(a, jg.Normal(a, 1), -a, size=5),
        lambda a: jg.RandomWalk(1, jg.StudentT(9, a, a), order=2, size=5),
        lambda a: jg.Seasonal(3, a, size=5),
        lambda a: jg.AR(np.stack([a, -a / 2], -1), 1, a, size=5),
        lambda a: jg.AR([0.3, 0.2], a, size=5),
        lambda a: jg.ZeroSumNormal(a, size=5),
        lambda a: jg.ICAR([(0, 1), (3, 4), (1, 2)], a, size=5),
    ],
)
def test_a_batch_is_its_members(family):
    values = np.array([0.2, 0.9])
    batch = family(values)
    draws = batch.sample(10_000, seed=0)
    for k, member in enumerate(map(family, values)):
        np.testing.assert_allclose(batch.log_prob(draws[0])[k], member.log_prob(draws[0, k]))
        np.testing.assert_allclose(batch.variance[k], member.variance)
        np.testing.assert_allclose(draws[:, k].var(0), member.variance, rtol=0.08)
        assert (abs(draws[:, k].mean(0) - member.mean) < 0.045 * member.variance**0.5).all()


def test_a_start_that_is_not_normal():
    dist, x = jg.RandomWalk(0.5, jg.Laplace(1, 2), size=4), np.array([0.3, 1.0, np.nan, 2.0])
    steps = stats.norm(0, [0.5, 0.5 * 2**0.5]).logpdf([0.7, 1.0]).sum()
    expected = stats.laplace(1, 2).logpdf(0.3) + steps
    assert dist.log_density_with_gaps(x, x == x) == pytest.approx(expected)
    assert not dist.is_gaussian and not jg.RandomWalk(1, jg.Flat()).proper
    with pytest.raises(jg.ModelError, match="needs its first 1 value"):
        dist.log_density_with_gaps(x, np.arange(4) % 2 == 1)


def test_the_length_may_come_from_the_call():
    assert jg.RandomWalk(1).sample((3, 10), seed=0).shape == (3, 10)
    assert jg.ICAR(EDGES).sample(3, seed=0).shape == (3, 7) and jg.ICAR(EDGES).mean.shape == (7,)
    assert jg.AR(0, 1).log_prob([0, 0]) == pytest.approx(2 * stats.norm.logpdf(0))
    assert jg.ZeroSumNormal(1).log_prob([1, 0, 0]) == -np.inf


def test_partial_autocorrelations():
    partial = [0.9, -0.8, 0.5]
    covariance = stationary(jg.AR.from_partial(partial, 1).coefficients, 1, 0, 4)[1]
    found = [np.linalg.solve(covariance[:k, :k], covariance[0, 1 : k + 1])[-1] for k in (1, 2, 3)]
    np.testing.assert_allclose(found, partial)


@pytest.mark.parametrize("name", ZERO_SUM)
def test_the_free_coordinates_are_orthonormal(name):
    dist, (_, covariance) = ZERO_SUM[name]
    identity = np.eye(np.linalg.matrix_rank(covariance))
    basis = dist.support.constrain(identity)[0]
    np.testing.assert_allclose(basis @ basis.T, identity, atol=1e-12)
    np.testing.assert_allclose(dist.support.unconstrain(basis), identity, atol=1e-12)
    assert dist.support.contains(basis).all()


def test_a_large_map_is_scaled_as_its_spectrum_says():
    side = 60
    index = np.arange(side**2).reshape(side, side)
    edges = np.vstack([np.c_[x[:-1].ravel(), x[1:].ravel()] for x in (index, index.T)])
    values, vectors = np.linalg.eigh(np.diff(np.eye(side)) @ np.diff(np.eye(side)).T)
    sums = values[:, None] + values
    sums[0, 0] = np.inf
    variances = (vectors**2 @ (1 / sums) @ vectors.T**2).ravel()
    np.testing.assert_allclose(jg.ICAR(edges).variance, variances / stats.gmean(variances))


PARIS = zoneinfo.ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    "labels",
    [
        [2000, 2001, 2003],
        [0.5, 1.5, 3.5],
        ["9", "10", "12"],
        ["2024-02-28", "2024-02-29", "2024-03-02"],
        [datetime.date(2024, 1, day) for day in (1, 8, 22)],
        pd.to_datetime(["2024-01-31", "2024-02-29", "2024-04-30"]),
        pd.to_datetime(["2024-01-01", "2024-04-01", "2024-10-01"]),
        pd.to_datetime(["2023-01-01", "2024-01-01", "2026-01-01"]),
        pd.to_datetime(["2024-01-01 23:45", "2024-01-02 00:00", "2024-01-02 00:30"]),
        pd.period_range("2024-01", periods=4, freq="M")[[0, 1, 3]],
        pd.to_timedelta([1, 2, 4], "h"),
        [datetime.datetime(2024, 3, day, 9, tzinfo=PARIS) for day in (29, 30)]
        + [datetime.datetime(2024, 4, 1, 9, tzinfo=PARIS)],
        pd.date_range("2024-03-31 01:00", periods=4, freq="h", tz="Europe/Paris")[[0, 1, 3]],
    ],
)
def test_a_skipped_label_is_two_steps(labels):
    levels = encode("time", labels, [])[1]
    for whole in False, True:
        assert count_steps("AR", levels, 3, whole).tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.RandomWalk(-1), "scale is -1"),
        (lambda: jg.RandomWalk(1, order=0), "order is 0"),
        (lambda: jg.RandomWalk(1, init=0), "must be a distribution"),
        (lambda: jg.RandomWalk(1, init=jg.HalfNormal(1)), "over all real numbers"),
        (lambda: jg.RandomWalk(1).mean, "needs a length"),
        (lambda: jg.RandomWalk(1).sample(), "needs a length"),
        (lambda: jg.RandomWalk(1).labelled(["mon", "tue"], None), "one is 'mon'"),
        (lambda: jg.RandomWalk(1).labelled([1, "1.0"], None), "distinct"),
        (lambda: jg.RandomWalk(1, order=2).labelled([1, 2, 4], None), "skip from 2 to 4"),
        (lambda: jg.Seasonal(1, 1), "period is 1"),
        (lambda: jg.Seasonal(52.18, 1), "period is 52.18"),
        (lambda: jg.AR(1, 1), "must be stationary"),
        (lambda: jg.AR([0.6, 0.5], 1), "must be stationary"),
        (lambda: jg.AR([], 1), "not empty"),
        (lambda: jg.AR(0.5, 1).labelled([0, 1, 2.3], None), "between two"),
        (lambda: jg.ICAR([(0, 1), (1, 3)], size=3), r"\(1, 3\) in row 1 is out of range"),
        (lambda: jg.ICAR([(0, -1)]), "out of range"),
        (lambda: jg.ICAR([(0, 0.5)]), "out of range"),
        (lambda: jg.ICAR([(0, 1), (2, 2)]), "to itself"),
        (lambda: jg.ICAR([(0, 1), (1, 0)]), "row 1 is repeated"),
        (lambda: jg.ICAR(np.ones((3, 3))), "adjacency matrix"),
        (lambda: jg.ICAR([("a", "b")]), "jg.group"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(jg.ModelError, match=message):
        make()
