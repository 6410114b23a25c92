"""Every family against prior times likelihood, written with SciPy and integrated numerically."""

from itertools import product

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from jigo import conjugate

FLIPS = np.array([1, 0, 1, 1, 0, 1, 1])
COUNTS, TRIALS = np.array([3, 0, 7, 2]), np.array([9, 4, 12, 2])
VALUES = np.array([0.4, 2.5, 1.1, 0.2])

# The state, its prior, the data's likelihood, and the likelihood of a new observation 1.
UNIVARIATE = {
    "trials": (
        conjugate.BetaBernoulli(2, 3.5).update(FLIPS),
        stats.beta(2, 3.5).pdf,
        lambda p: stats.bernoulli.pmf(FLIPS, p),
        lambda p: p,
    ),
    "binomial": (
        conjugate.BetaBernoulli(2, 3.5).update(COUNTS, trials=TRIALS),
        stats.beta(2, 3.5).pdf,
        lambda p: stats.binom.pmf(COUNTS, TRIALS, p),
        lambda p: p,
    ),
    "poisson": (
        conjugate.GammaPoisson(2, 0.5).update(COUNTS),
        stats.gamma(2, scale=2).pdf,
        lambda rate: stats.poisson.pmf(COUNTS, rate),
        lambda rate: stats.poisson.pmf(1, rate),
    ),
    "exposure": (
        conjugate.GammaPoisson(2, 0.5).update(COUNTS, exposure=VALUES),
        stats.gamma(2, scale=2).pdf,
        lambda rate: stats.poisson.pmf(COUNTS, rate * VALUES),
        lambda rate: stats.poisson.pmf(1, rate),
    ),
    "exponential": (
        conjugate.GammaExponential(2, 0.5).update(VALUES),
        stats.gamma(2, scale=2).pdf,
        lambda rate: stats.expon.pdf(VALUES, scale=1 / rate),
        lambda rate: stats.expon.pdf(1, scale=1 / rate),
    ),
    "normal": (
        conjugate.NormalKnownVariance(-1, 4, 2.25).update(VALUES),
        stats.norm(-1, 2).pdf,
        lambda mean: stats.norm.pdf(VALUES, mean, 1.5),
        lambda mean: stats.norm.pdf(1, mean, 1.5),
    ),
}
RANGES = {"probability": (0, 1), "rate": (0, 15), "mean": (-8, 9)}


@pytest.mark.parametrize("name", UNIVARIATE)
def test_univariate_family(name):
    state, prior, likelihood, new = UNIVARIATE[name]
    start, stop = RANGES[next(iter(state.marginals))]

    def joint(x):
        return prior(x) * likelihood(np.asarray(x)[..., None]).prod(axis=-1)

    def integral(function, low=start, high=stop):
        return integrate.fixed_quad(function, low, high, n=150)[0]

    def peak(function):
        options = {"bounds": (start, stop), "options": {"xatol": 1e-10}}
        return optimize.minimize_scalar(lambda x: -np.log(function(x)), **options).x

    evidence = integral(joint)
    assert_allclose(state.log_evidence, np.log(evidence), rtol=1e-9)
    points = np.array([0.2, 0.5, 0.9])
    assert_allclose(state.posterior.log_prob(points), np.log(joint(points) / evidence), rtol=1e-8)
    next_one = integral(lambda x: joint(x) * new(x)) / evidence
    assert_allclose(state.predictive.log_prob(1), np.log(next_one), rtol=1e-8)
    assert_allclose(state.map, peak(joint), rtol=1e-6)
    assert_allclose(state.mle, peak(lambda x: likelihood(x).prod()), rtol=1e-6)

    low, high = state.interval(0.9)
    assert_allclose([integral(joint, high=low), integral(joint, low=high)], 0.05 * evidence)
    low, high = state.interval(0.9, kind="hdi")
    assert_allclose(integral(joint, low, high), 0.9 * evidence)
    assert_allclose(joint(low), joint(high))


def grid(*ranges, n):
    """Gauss-Legendre nodes along each range, open for broadcasting, and their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(n)
    axes = np.ix_(*(low + (high - low) * (nodes + 1) / 2 for low, high in ranges))
    scaled = np.ix_(*((high - low) / 2 * weights for low, high in ranges))
    return axes, np.prod(np.broadcast_arrays(*scaled), axis=0)


@pytest.mark.parametrize("data", [[0, 2, 2, 1, 2], [[2, 0, 3], [1, 1, 0]]])
def test_dirichlet(data):
    alpha = [2, 1, 3]
    state = conjugate.DirichletCategorical(alpha).update(data)
    (u, v), weights = grid((0, 1), (0, 1), n=20)
    p = np.stack(np.broadcast_arrays(u, (1 - u) * v, (1 - u) * (1 - v)), axis=-1).reshape(-1, 3)
    rows = np.eye(3, dtype=int)[data] if np.ndim(data) == 1 else np.array(data)
    joint = stats.dirichlet.pdf(p.T, alpha)
    joint *= np.prod([stats.multinomial.pmf(row, row.sum(), p) for row in rows], axis=0)
    mass = joint * (weights * (1 - u)).ravel()
    assert_allclose(state.log_evidence, np.log(mass.sum()))
    assert_allclose(state.posterior.log_prob(p), np.log(joint / mass.sum()))
    assert_allclose(np.exp(state.predictive.log_prob([0, 1, 2])), mass @ p / mass.sum())
    three = mass @ stats.multinomial.pmf([1, 0, 2], 3, p) / mass.sum()
    assert_allclose(state.predict(trials=3).log_prob([1, 0, 2]), np.log(three))
    assert_allclose(state.marginals["probability"].moment(2), mass @ p**2 / mass.sum())
    assert_allclose(state.mle, rows.sum(axis=0) / rows.sum())
    best = optimize.minimize(
        lambda q: -stats.dirichlet.logpdf(special.softmax(q), alpha + rows.sum(axis=0)), np.zeros(3)
    )
    assert_allclose(state.map, special.softmax(best.x), atol=1e-5)


def test_normal_gamma():
    state = conjugate.NormalGamma(-1, 0.7, 3, 2).update(VALUES)

    def log_likelihood(mean, precision):
        return sum(stats.norm.logpdf(x, mean, precision**-0.5) for x in VALUES)

    def log_joint(mean, precision):
        prior = stats.norm.logpdf(mean, -1, (0.7 * precision) ** -0.5)
        return prior + stats.gamma.logpdf(precision, 3, scale=0.5) + log_likelihood(mean, precision)

    def mass(means=(-15, 15), precisions=(0, 10), new=None):
        (mean, precision), weights = grid(means, precisions, n=150)
        extra = 1 if new is None else stats.norm.pdf(new, mean, precision**-0.5)
        return np.sum(weights * extra * np.exp(log_joint(mean, precision)))

    evidence = mass()
    assert_allclose(state.log_evidence, np.log(evidence))
    assert_allclose(state.posterior.log_prob(0.3, 1.2), log_joint(0.3, 1.2) - np.log(evidence))
    assert_allclose(state.predictive.log_prob(2.0), np.log(mass(new=2.0) / evidence))
    intervals = state.interval(0.8)
    assert_allclose(mass(means=intervals["mean"]), 0.8 * evidence)
    assert_allclose(mass(precisions=intervals["precision"]), 0.8 * evidence)
    assert_allclose(state.posterior.mean.quantile([0.1, 0.9]), intervals["mean"])
    for estimate, objective in ((state.map, log_joint), (state.mle, log_likelihood)):
        assert_allclose(slopes(lambda x, f=objective: f(*x), list(estimate.values())), 0, atol=1e-7)


def slopes(function, x):
    steps = 1e-5 * np.eye(len(x))
    return [(function(x + step) - function(x - step)) / 2e-5 for step in steps]


def test_linear_regression():
    x, y = np.array([-1.0, 0.3, 0.9, 2.0, 2.2, -0.4]), np.array([0.1, 1.2, 1.1, 2.9, 2.2, 0.9])
    mean, precision = np.array([0.5, 0.0]), np.array([[1.0, 0.3], [0.3, 2.0]])
    state = conjugate.LinearRegression(mean, precision, 6, 2, intercept=True).update(x, y)

    def log_likelihood(a, b, variance):
        return sum(
            stats.norm.logpdf(v, a + b * u, variance**0.5) for u, v in zip(x, y, strict=True)
        )

    def log_joint(a, b, variance):
        standard = np.stack(np.broadcast_arrays(a - mean[0], b - mean[1]), axis=-1)
        standard = standard / np.sqrt(variance)[..., None]
        prior = stats.multivariate_normal.logpdf(standard, cov=np.linalg.inv(precision))
        prior += stats.invgamma.logpdf(variance, 6, scale=2) - np.log(variance)
        return prior + log_likelihood(a, b, variance)

    (a, b, log_variance), weights = grid((-1.5, 3.5), (-1.2, 2.4), (-3.5, 2), n=56)
    variance = np.exp(log_variance)
    mass = weights * variance * np.exp(log_joint(a, b, variance))
    assert_allclose(state.log_evidence, np.log(mass.sum()), rtol=1e-6)
    density = log_joint(1.0, 0.5, 0.4) - np.log(mass.sum())
    assert_allclose(state.posterior.log_prob([1.0, 0.5], 0.4), density, atol=1e-5)
    mass /= mass.sum()
    new = np.sum(mass * stats.norm.pdf(2.0, a + 1.5 * b, variance**0.5))
    assert_allclose(state.predictive([1.5]).log_prob(2.0), [np.log(new)], atol=1e-5)
    squares = [np.sum(mass * value**2) for value in (a, b, variance, a + 1.5 * b)]
    assert_allclose(state.marginals["coefficients"].moment(2), squares[:2], rtol=1e-4)
    assert_allclose(state.marginals["variance"].moment(2), squares[2], rtol=1e-4)
    for found, expected in (
        (state.posterior.coefficients, squares[:2]),
        (state.predict([1.5], noise=False), squares[3]),
    ):
        assert_allclose(found.variance + found.mean**2, expected, rtol=1e-4)
    for estimate, objective in ((state.map, log_joint), (state.mle, log_likelihood)):
        point = np.r_[estimate["coefficients"], estimate["variance"]]
        assert_allclose(slopes(lambda v, f=objective: f(*v), point), 0, atol=1e-5)


def test_normal_wishart():
    data = np.array([[0.3, 1.0], [1.4, 1.6], [-0.5, 0.4], [0.8, -0.2]])
    centre, scale = np.array([0.0, 0.5]), np.array([[0.3, -0.1], [-0.1, 0.2]])
    state = conjugate.NormalWishart(centre, 1.5, 5, scale).update(data)

    def log_normal(x, mean, precision):
        squares = np.einsum("...i,...ij,...j", x - mean, precision, x - mean)
        return (np.linalg.slogdet(precision)[1] - squares) / 2 - np.log(2 * np.pi)

    def log_likelihood(mean, precision, rows=data):
        return sum(log_normal(row, mean, precision) for row in rows)

    def log_given(mean, precision, rows=data):
        return log_normal(mean, centre, 1.5 * precision) + log_likelihood(mean, precision, rows)

    def log_joint(mean, precision):
        return stats.wishart.logpdf(precision, 5, scale) + log_given(mean, precision)

    # Five dimensions: the Cholesky factor of the precision, and for each a grid of the mean.
    (a, b, c), weights = grid((0, 3.2), (-2.6, 2), (0, 2.8), n=24)
    root = np.stack(np.broadcast_arrays(a, 0, b, c), axis=-1).reshape(-1, 2, 2)
    precision, weights = root @ root.mT, (weights * 4 * a**2 * c).ravel()
    weights *= stats.wishart.pdf(precision.T, 5, scale)
    unroot = np.linalg.inv(root)

    def integrate_mean(rows):
        kappa = 1.5 + len(rows)
        middle, mass, square = (1.5 * centre + rows.sum(axis=0)) / kappa, 0, 0
        nodes = list(zip(*np.polynomial.hermite_e.hermegauss(2), strict=True))
        for (u, first), (v, second) in product(nodes, nodes):
            mean = middle + np.array([u, v]) @ unroot / kappa**0.5
            cell = first * second * np.exp((u * u + v * v) / 2) * np.linalg.det(unroot) / kappa
            cell = cell * weights * np.exp(log_given(mean, precision, rows))
            mass, square = mass + cell, square + cell @ mean**2
        return mass, square / mass.sum()

    mass, square = integrate_mean(data)
    evidence = np.log(mass.sum())
    assert_allclose(state.log_evidence, evidence, rtol=1e-5)
    point = np.array([0.2, 0.7]), np.array([[2.0, -0.4], [-0.4, 1.5]])
    assert_allclose(state.posterior.log_prob(*point), log_joint(*point) - evidence, atol=1e-4)
    more, _ = integrate_mean(np.vstack([data, [1.0, 0.0]]))
    assert_allclose(state.predictive.log_prob([1, 0]), np.log(more.sum()) - evidence, atol=1e-4)
    assert_allclose(state.marginals["mean"].moment(2), square, rtol=1e-3)
    diagonal = mass @ np.linalg.diagonal(precision) ** 2 / mass.sum()
    assert_allclose(state.marginals["precision"].moment(2), diagonal, rtol=1e-3)
    for estimate, objective in ((state.map, log_joint), (state.mle, log_likelihood)):
        point = np.r_[estimate["mean"], estimate["precision"].ravel()[[0, 1, 3]]]
        found = slopes(lambda v, f=objective: f(v[:2], v[[[2, 3], [3, 4]]]), point)
        assert_allclose(found, 0, atol=1e-6)


def test_predictions_for_several_trials_or_any_exposure():
    binomial = conjugate.BetaBernoulli(2, 3).predict(trials=10)
    assert_allclose(binomial.log_prob(4), stats.betabinom.logpmf(4, 10, 2, 3))
    counts = conjugate.GammaPoisson(2, 3).predict(exposure=5)
    assert_allclose(counts.log_prob(4), stats.nbinom.logpmf(4, 2, 3 / 8))


def test_the_waiting_time_predictive_is_a_whole_distribution():
    found, expected = conjugate.GammaExponential(4, 3).predictive, stats.lomax(4, scale=3)
    assert_allclose([found.mean, found.variance], expected.stats())
    assert_allclose(found.log_cdf([1e-9, 2.0]), expected.logcdf([1e-9, 2.0]))
    assert_allclose(found.quantile([0.1, 0.9]), expected.ppf([0.1, 0.9]))
    assert stats.kstest(found.sample(2000, seed=0), expected.cdf).pvalue > 1e-4


def test_joint_draws_follow_the_marginals():
    state = conjugate.NormalGamma(1, 2, 3, 4)
    for name, draws in state.posterior.sample(2000, seed=0).items():
        assert stats.kstest(draws, state.marginals[name].cdf).pvalue > 1e-4
    state = conjugate.LinearRegression([1, 2], [[2, 1], [1, 3]], 3, 4)
    draws = state.posterior.sample(2000, seed=0)["coefficients"]
    for uniform in state.marginals["coefficients"].cdf(draws).T:
        assert stats.kstest(uniform, "uniform").pvalue > 1e-4


def test_conditionals_take_traced_values_as_in_a_model():
    normal = conjugate.NormalGamma(1, 2, 3, 4).posterior.mean_given
    wishart = conjugate.NormalWishart([1], 2, 3, 4).posterior.mean_given
    regression = conjugate.LinearRegression([1], 2, 3, 4).posterior.coefficients_given

    def log_densities(precision):
        return (
            normal(precision).log_prob(0.5),
            wishart(precision[None, None]).log_prob([0.5]),
            regression(1 / precision).log_prob([0.5]),
        )

    with jax.enable_x64(True):
        assert_allclose(jax.jit(log_densities)(3.0), stats.norm.logpdf(0.5, 1, 6**-0.5))
