"""Counts keep their distribution past the range of NumPy's generators and of int64."""

import numpy as np
import pytest

import jigo as jg
from tests.monte_carlo import assert_mean, assert_moments

FAMILIES = {
    "Poisson": jg.Poisson,
    "NegativeBinomial": lambda n: jg.NegativeBinomial(n, 4),
    "Geometric": lambda n: jg.Geometric(1 / n),
    "Binomial": lambda n: jg.Binomial(n, 0.7),
    "rare Binomial": lambda n: jg.Binomial(n, 3 / n),
    "BetaBinomial": lambda n: jg.BetaBinomial(2, 3, n),
    "Multinomial": lambda n: jg.Multinomial(n, [0.2, 0.3, 0.5]),
    "DiscreteUniform": lambda n: jg.DiscreteUniform(0, n),
    "Mixture": lambda n: jg.Mixture([0.5, 0.5], [jg.Poisson(3), jg.Geometric(1 / n)]),
    "ZeroInflated": lambda n: jg.ZeroInflated(jg.Geometric(1 / n), 0.3),
}


@pytest.mark.parametrize("size", [1e17, 1e22])
@pytest.mark.parametrize("name", FAMILIES)
def test_moments(name, size):
    dist = FAMILIES[name](size)
    draws = dist.sample((4, 2000), seed=0)
    assert draws.dtype == (np.int64 if draws.max() < 2.0**63 else np.float64)
    assert_moments((draws - dist.mean) / np.sqrt(dist.variance), 0, 1)


def test_a_prior_predictive_with_a_few_vast_rates():
    def model():
        jg.observe("y", jg.Poisson(log_rate=jg.param("a", jg.Normal(0, 15))), shape=200)

    draws = jg.Model(model).simulate(4000, seed=0)
    large = draws["a"] > 20
    assert draws["y"].max() > 2.0**63
    assert_mean(np.log(draws["y"][large]).T - draws["a"][large], 0, 1e-5)
