"""Coordinate ascent and Gibbs sampling against enumeration, closed forms and SciPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from jigo import conjugate
from jigo.mixture import GaussianMixture, PoissonMixture
from jigo.mixture.e_step import sweep
from jigo.mixture.family import sizes
from jigo.mixture.fitting import MixtureProblem

rng = np.random.default_rng(0)
PLANE = np.array([[-1.2, 0.3], [-0.9, -0.4], [0.1, 0.0], [1.0, 1.4], [1.6, 0.7], [1.1, 1.0]])
COUNTS = np.array([[0, 3], [1, 2], [3, 3], [6, 0], [7, 1], [4, 1]])
SCATTER = np.array([[1.0, 0.4], [0.4, 2.0]])
NORMAL = {"mean_prior": [0.2, 0], "mean_precision_prior": 0.3, "degrees_of_freedom_prior": 5}
# Each estimator, its data, and the same prior in the data's own units.
CASES = {
    "full": (
        GaussianMixture(covariance_prior=SCATTER, **NORMAL),
        PLANE,
        conjugate.NormalWishart([0.2, 0], 0.3, 5, np.linalg.inv(SCATTER)),
    ),
    "diag": (
        GaussianMixture(covariance_type="diag", covariance_prior=[1, 2], **NORMAL),
        PLANE,
        conjugate.NormalGamma([0.2, 0], 0.3, 2.5, [0.5, 1]),
    ),
    "poisson": (
        PoissonMixture(shape_prior=2, rate_prior=[0.5, 1]),
        COUNTS,
        conjugate.GammaPoisson(2, [0.5, 1]),
    ),
}
each_family = pytest.mark.parametrize("name", CASES)


def estimator(name, **options):
    model = CASES[name][0]
    return type(model)(**model.get_params() | {"random_state": 0} | options)


def enumerate_labels(prior, X, alpha):
    """Every labelling of X into two components, and its log probability jointly with X."""
    labels = np.array(list(itertools.product([False, True], repeat=len(X))))
    evidence = np.array([np.sum(prior.update(X[z]).log_evidence) if z.any() else 0 for z in labels])
    n = labels.sum(axis=1)
    weights = special.betaln(alpha + n, alpha + len(X) - n) - special.betaln(alpha, alpha)
    return labels, evidence + evidence[::-1] + weights


def standard_error(values, batches=30):
    return np.std(np.reshape(values, (batches, -1)).mean(axis=1), ddof=1) / np.sqrt(batches)


@each_family
def test_one_component_is_the_conjugate_posterior(name):
    _, X, prior = CASES[name]
    fit, exact = estimator(name, n_components=1).fit(X), prior.update(X)
    assert_allclose(fit.elbo_, np.sum(exact.log_evidence))
    predictive = exact.predictive.log_prob(X + 1).reshape(len(X), -1).sum(axis=1)
    assert_allclose(fit.score_samples(X + 1), predictive)


@each_family
def test_the_elbo_has_every_constant_and_is_below_the_evidence(name):
    _, X, prior = CASES[name]
    model = estimator(name, n_components=2, weight_concentration_prior=2, tol=0).fit(X)
    assert model.elbo_ < special.logsumexp(enumerate_labels(prior, X, 2)[1])

    family, x = model._family(), model._standardised(X.astype(float))
    state = MixtureProblem(family, 2, x).step(model._predictive()[0]).state
    alpha = 2 + sizes(state.statistics)
    shares = special.softmax(family.expected(state).direct(x).T + special.digamma(alpha), axis=1)
    posteriors = [prior.absorb(weighted(prior, X, r)) for r in shares.T]
    bound = sum(np.sum(p.log_evidence) for p in posteriors) + stats.entropy(shares, axis=1).sum()
    assert_allclose(model.elbo_, bound + special.betaln(*alpha) - special.betaln(2, 2), rtol=1e-6)


def weighted(prior, X, weights):
    weights = np.broadcast_to(weights[:, None], X.shape) if prior.arms else weights
    return prior.summarise(weights, X)


@each_family
def test_the_expected_likelihood_is_the_average_of_scipys_over_draws(name):
    X = CASES[name][1]
    model = estimator(name, n_components=1).fit(X)
    family, x = model._family(), model._standardised(X.astype(float))
    state = model._predictive()[0]
    parameters, likelihood = family.draw(state[np.zeros(30_000, int)], np.random.default_rng(0))
    values = likelihood.direct(x)
    first = {key: value[0] for key, value in parameters.items()}
    if name == "poisson":
        assert_allclose(values[0], stats.poisson(first["rates"]).logpmf(X).sum(axis=1))
    else:
        assert_allclose(values[0], stats.multivariate_normal(*first.values()).logpdf(x.T))
    error = values.mean(axis=0) - family.expected(state).direct(x)[0]
    assert np.all(np.abs(error) < 4 * values.std(axis=0) / np.sqrt(len(values)))


@each_family
def test_gibbs_matches_enumeration(name):
    _, X, prior = CASES[name]
    options = {"n_components": 2, "weight_concentration_prior": 0.7, "n_draws": 3000}
    fit = estimator(name, method="gibbs", **options).fit(X)
    labels, joint = enumerate_labels(prior, X, 0.7)
    n = labels.sum(axis=1)
    # Σ w² and the predictive density do not depend on how the components are numbered.
    a, b = 0.7 + n, 0.7 + len(X) - n
    exact = special.softmax(joint) @ ((a * (a + 1) + b * (b + 1)) / ((a + b) * (a + b + 1)))
    squares = np.sum(fit.draws_["weights"] ** 2, axis=1)
    assert abs(squares.mean() - exact) < 4 * standard_error(squares)

    new = X[:1]
    extended = enumerate_labels(prior, np.r_[X, new], 0.7)[1]
    exact = np.exp(special.logsumexp(extended) - special.logsumexp(joint))
    state, weights = fit._predictive()
    parts = fit._family().log_predictive(state, fit._standardised(new.astype(float)))[:, 0]
    each = (np.exp(parts + fit._log_jacobian()) * weights).reshape(200, 2).sum(axis=1) * 200
    assert_allclose(np.exp(fit.score_samples(new)), each.mean())
    assert abs(each.mean() - exact) < 4 * standard_error(each, 20)


@each_family
@pytest.mark.parametrize("seed", [None, 1])
def test_the_sweep_on_features_equals_the_direct_one(name, seed):
    X = rng.poisson([[2, 9], [8, 4]], (5000, 2, 2)).reshape(-1, 2).astype(float)
    model = estimator(name, n_components=3, tol=1e-2).fit(X)
    family, x = model._family(), model._standardised(X)
    fast = family.expected(model._predictive()[0])
    assert fast.coefficients is not None
    one, other = (
        sweep(family, x, form, np.log([0.5, 0.3, 0.2]), seed and np.random.default_rng(seed))
        for form in (fast, fast._replace(coefficients=None))
    )
    assert_allclose(one.entropy, other.entropy)
    assert_allclose(one.overlap, other.overlap, atol=1e-9)
    assert_allclose(
        *(family.prior.absorb(s.statistics).log_evidence for s in (one, other)), atol=1e-9
    )


@pytest.mark.parametrize("method", ["variational", "gibbs"])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_predictive_density_integrates_to_one(method, kind):
    X = np.r_[rng.normal(-5, 1, 210), rng.normal(3, 0.3, 90)][:, None]
    options = {"n_draws": 20, "n_warmup": 5, "random_state": 0}
    fit = GaussianMixture(method=method, covariance_type=kind, **options).fit(X)
    t = np.linspace(-9, 9, 6001)
    density = np.exp(fit.score_samples(np.sinh(t)[:, None]))
    assert_allclose(integrate.trapezoid(density * np.cosh(t), t), 1, atol=1e-9)


def test_poisson_predictive_sums_to_one_and_samples_follow_it():
    fit = PoissonMixture(random_state=0).fit(rng.poisson(rng.choice([2, 12], (300, 1))))
    mass = np.exp(fit.score_samples(np.arange(400)[:, None]))
    assert_allclose(mass.sum(), 1)
    found = np.bincount(np.minimum(fit.sample(20_000)[0][:, 0], 20))
    assert stats.chisquare(found, 20_000 * np.r_[mass[:20], 1 - mass[:20].sum()]).pvalue > 0.001
