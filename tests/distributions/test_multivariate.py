import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jigo.distributions as jd
from tests.distributions.helpers import assert_mean, assert_moments, central_difference, traced

LOC, PROBS = np.array([1.0, -2, 0.5]), np.array([0.2, 0.5, 0.3])
ROOT = np.array([[1.0, 0, 0], [0.6, 2, 0], [-0.4, 0.3, 0.7]])
COVARIANCE = ROOT @ ROOT.T
NORMAL = stats.multivariate_normal(LOC, COVARIANCE).logpdf


def gram(root):
    return root @ root.swapaxes(-1, -2)


def lkj(factor, eta):
    """The density of the correlation matrix, with its published constant, times the Jacobian."""
    d, k = len(factor), np.arange(1, len(factor))
    shape = eta + (d - k - 1) / 2
    constant = np.sum((d - k) * ((2 * eta - 2 + d - k) * np.log(2) + special.betaln(shape, shape)))
    jacobian = np.sum((d - 1 - k) * np.log(np.diag(factor)[1:]))
    return (eta - 1) * np.linalg.slogdet(gram(factor))[1] - constant + jacobian


# A family as a function of one free array, a value for that array, and the log density there.
TABLE = {
    "covariance": (lambda root: jd.MultivariateNormal(LOC, gram(root)), ROOT, NORMAL),
    "loc": (lambda loc: jd.MultivariateNormal(loc, COVARIANCE), LOC, NORMAL),
    "precision": (
        lambda root: jd.MultivariateNormal(LOC, precision_matrix=gram(root)),
        *(np.linalg.inv(ROOT).T, NORMAL),
    ),
    "scale_tril": (lambda a: jd.MultivariateNormal(LOC, scale_tril=a * np.tri(3)), ROOT, NORMAL),
    "MultivariateStudentT": (
        lambda df: jd.MultivariateStudentT(df, LOC, ROOT),
        *(9.0, stats.multivariate_t(LOC, COVARIANCE, 9).logpdf),
    ),
    "Dirichlet": (jd.Dirichlet, 4 * PROBS, stats.dirichlet(4 * PROBS).logpdf),
    "Categorical": (
        lambda w: jd.Categorical(w / w.sum(-1, keepdims=True)),
        *(PROBS, lambda x: np.log(PROBS[x])),
    ),
    "Multinomial": (
        lambda w: jd.Multinomial(7, w / w.sum(-1, keepdims=True)),
        *(PROBS, stats.multinomial(7, PROBS).logpmf),
    ),
    "Multinomial logits": (
        lambda logits: jd.Multinomial(7, logits=logits),
        *(np.log(PROBS) + 3, stats.multinomial(7, PROBS).logpmf),
    ),
    "DirichletMultinomial": (
        lambda alpha: jd.DirichletMultinomial(alpha, 7),
        *(4 * PROBS, stats.dirichlet_multinomial(4 * PROBS, 7).logpmf),
    ),
    "LKJCholesky": (lambda eta: jd.LKJCholesky(4, eta), 1.7, lambda x: lkj(x, 1.7)),
    "Wishart": (
        lambda root: jd.Wishart(5.5, gram(root)),
        ROOT,
        stats.wishart(5.5, COVARIANCE).logpdf,
    ),
}


@pytest.mark.parametrize("name", TABLE)
def test_density_gradient_and_draws(name):
    make, parameter, log_density = TABLE[name]
    dist = make(np.asarray(parameter))
    draws = dist.sample(20_000, seed=0)
    assert dist.support.contains(draws).all()
    assert_moments(dist, draws)

    x = draws[:4]
    expected = np.array([log_density(one) for one in x])
    assert_allclose(dist.log_prob(x), expected, rtol=1e-10)
    assert_allclose(dist.log_prob(x[0]), expected[0], rtol=1e-10)
    assert dist.log_prob(np.full(dist.event_shape, np.inf)) == -np.inf

    def total(parameter, x=x):
        return make(parameter).log_prob(x).sum()

    slope = central_difference(total, parameter)
    both = jax.value_and_grad(total)
    shared, rowwise = traced(
        lambda one, each, x: (both(one), both(each, x)), parameter, np.stack([parameter] * 4), x
    )
    assert_allclose([shared[0], rowwise[0]], expected.sum(), rtol=1e-10)
    assert_allclose([shared[1], rowwise[1].sum(axis=0)], [slope, slope], rtol=1e-6, atol=1e-7)


def test_covariance_rule_agrees_with_autodiff_to_second_order():
    x = np.array([[0.3, 1, -1], [2, 0, 1]])

    def by_rule(root):
        return jd.MultivariateNormal(root[1], gram(root)).log_density(x).sum()

    def by_autodiff(root):
        factor = jax.numpy.linalg.cholesky(gram(root))
        return jd.MultivariateNormal(root[1], scale_tril=factor).log_density(x).sum()

    found, expected = traced(lambda r: (jax.hessian(by_rule)(r), jax.hessian(by_autodiff)(r)), ROOT)
    assert_allclose(found, expected, atol=1e-9)


def test_normal_with_gaps_is_the_marginal():
    x = np.array([[0.3, np.nan, -1], [2, 0, 1], [np.nan, 4, np.nan], [1, np.nan, 2]])
    present = ~np.isnan(x)
    expected = [
        stats.multivariate_normal(LOC[seen], COVARIANCE[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, seen in zip(x, present, strict=True)
    ]

    def log_density(root):
        return jd.MultivariateNormal(LOC, scale_tril=root).log_density_with_gaps(x, present)

    for found in log_density(ROOT), log_density(np.stack([ROOT] * 4)), traced(log_density, ROOT):
        assert_allclose(found, expected)


def test_uniform_correlation_matrices():
    correlations = gram(jd.LKJCholesky(10, 1).sample(4000, seed=0))
    off_diagonal = correlations[(..., *np.tril_indices(10, -1))]
    assert np.all(np.linalg.eigvalsh(correlations) > 0)
    assert_mean(off_diagonal, 0)
    assert_mean(off_diagonal**2, 1 / 11)


def test_draws_have_the_covariance():
    residual = jd.MultivariateNormal(0, precision_matrix=np.linalg.inv(COVARIANCE)).sample(
        20_000, 0
    )
    assert_mean(residual[:, :, None] * residual[:, None], COVARIANCE)


def test_sparse_dirichlet_draws_do_not_underflow():
    assert jd.supports.simplex.contains(jd.Dirichlet([1e-4] * 3).sample(1000, seed=0)).all()


def test_smallest_dimensions():
    assert jd.LKJCholesky(1).log_prob(jd.LKJCholesky(1).sample(seed=0)) == 0
    assert jd.Dirichlet([2.0]).unconstrained(np.zeros(0))[0].tolist() == [1]
