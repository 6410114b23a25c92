"""Entropies and divergences, against sums and quadrature of their definitions."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jigo as jg

FAMILIES = {
    **{
        family.__name__: family
        for family in (
            jg.Normal,
            jg.LogNormal,
            jg.Cauchy,
            jg.Laplace,
            jg.Gumbel,
            jg.Gamma,
            jg.InverseGamma,
            jg.Weibull,
            jg.Pareto,
            jg.Beta,
            jg.VonMises,
        )
    },
    "HalfNormal": lambda a, b: jg.HalfNormal(a),
    "HalfCauchy": lambda a, b: jg.HalfCauchy(a),
    "Exponential": lambda a, b: jg.Exponential(a),
    "Uniform": lambda a, b: jg.Uniform(a - 2, a + b),
    "Poisson": lambda a, b: jg.Poisson(log_rate=a),
    "Bernoulli": lambda a, b: jg.Bernoulli(logits=a),
    "Binomial": lambda a, b: jg.Binomial(9, a / 4),
    "Geometric": lambda a, b: jg.Geometric(a / 4),
    "NegativeBinomial": lambda a, b: jg.NegativeBinomial(a, 3),
    "Categorical": lambda a, b: jg.Categorical([a / 4, 0, 1 - a / 4]),
    "OrderedLogistic": lambda a, b: jg.OrderedLogistic(a, [0, b]),
    "DiscreteUniform": lambda a, b: jg.DiscreteUniform(0, round(b)),
}
PAIRS = {name: (family(2.5, 1.5), family(1.2, 3.5)) for name, family in FAMILIES.items()} | {
    "t to normal": (jg.StudentT(7, 1, 2), jg.Normal(0, 3)),
    "logistic to normal": (jg.Logistic(1, 2), jg.Normal(0, 3)),
    "half t to exponential": (jg.HalfStudentT(7, 2), jg.Exponential(3)),
    "exponential to gamma": (jg.Exponential(2), jg.Gamma(3, 1)),
}


def expectation(dist, function):
    if dist.support.discrete:
        x = np.arange(300.0)
        x = x[dist.prob(x) > 0]
        return dist.prob(x) @ function(x)
    low, high = (-np.pi, np.pi) if isinstance(dist, jg.VonMises) else dist.support.limits()
    return integrate.quad(lambda x: (p := dist.prob(x)) and p * function(x), low, high)[0]


@pytest.mark.parametrize("name", PAIRS)
def test_closed_forms(name):
    p, q = PAIRS[name]
    assert p.entropy() == pytest.approx(-expectation(p, p.log_prob), abs=1e-6)
    divergence = expectation(p, lambda x: p.log_prob(x) - q.log_prob(x))
    assert jg.kl(p, q) == pytest.approx(divergence, abs=1e-6)


def test_entropy_without_a_closed_form():
    expected = stats.truncnorm(-1, [2, 3]).entropy()
    np.testing.assert_allclose(jg.Truncated(jg.Normal(), -1, [2, 3]).entropy(), expected)
    mixture = jg.Mixture([0.3, 0.7], jg.Normal([-2, 2], 1))
    assert mixture.entropy() == pytest.approx(-expectation(mixture, mixture.log_prob))
    rates = [0.1, 50]
    np.testing.assert_allclose(jg.Poisson(rates).entropy(), stats.poisson(rates).entropy())


def test_vectors():
    covariance = np.array([[2, 0.5], [0.5, 1]])
    normals = (
        jg.MultivariateNormal([0, 1], covariance),
        jg.MultivariateNormal(2, precision_matrix=covariance),
    )
    for p, q in normals, (jg.Dirichlet([1, 2, 3]), jg.Dirichlet([3, 1, 0.5])):
        x = p.sample(50_000, seed=0)
        for value, terms in (
            (p.entropy(), -p.log_prob(x)),
            (jg.kl(p, q), p.log_prob(x) - q.log_prob(x)),
        ):
            assert abs(value - terms.mean()) < 4 * stats.sem(terms)


def test_batches_traces_and_limits():
    dist = jg.Normal([0, 1], 2)
    np.testing.assert_allclose(dist.cdf(1), stats.norm([0, 1], 2).cdf(1))
    assert dist.std.tolist() == [2, 2] and dist.entropy().shape == (2,)
    assert jax.grad(lambda m: jg.kl(jg.Normal(m, 1), jg.Normal(0, 2)))(1.0) == pytest.approx(0.25)
    assert jg.kl(jg.Bernoulli([0, 0.5]), jg.Bernoulli(0)).tolist() == [0, np.inf]
    assert jg.kl(jg.Poisson([0, 1]), jg.Poisson(0)).tolist() == [0, np.inf]
    assert jg.kl(jg.Uniform(0, 2), jg.Uniform(0, 1)) == jg.kl(jg.Cauchy(), jg.Normal()) == np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.kl(jg.Normal(), jg.StudentT(3)), "no closed form for Normal and StudentT"),
        (lambda: jg.kl(jg.Binomial(3, 0.5), jg.Binomial(4, 0.5)), "same total_count"),
        (lambda: jg.kl(jg.Dirichlet([1, 1]), jg.Dirichlet([1, 1, 1])), "same event shape"),
        (lambda: jg.kl(jg.Normal([0, 1]), jg.Normal([0, 1, 2])), "do not broadcast"),
        (lambda: jg.Censored(jg.Normal(), 0).entropy(), "no point mass"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(jg.ModelError, match=message):
        make()
