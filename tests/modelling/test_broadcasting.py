"""A factor in which a column meets a vector by accident."""

import jax.numpy as jnp
import numpy as np
import pytest

import jigo as jg
from tests.modelling.helpers import refused

X = np.linspace(0, 1, 12)


def line(x, y, reduce):
    mean = jg.param("a", jg.Normal(0, 1)) + jg.param("b", jg.Normal(0, 1)) * x
    jg.factor("fit", reduce(jg.Normal(mean, 1).log_prob(y)))


@pytest.mark.parametrize("reduce", [lambda x: x, jnp.sum])
@pytest.mark.parametrize(("x", "y", "name"), [(X[:, None], X, "'x'"), (X, X[:, None], "'y'")])
def test_an_argument_that_is_a_column(x, y, name, reduce):
    with refused("'fit' has 12 × 12 terms", name, ".ravel()"):
        jg.Model(line, x, y, reduce)


def test_a_product_that_is_a_column():
    def model(design, y):
        jg.factor("fit", -((design @ jg.param("b", jg.Normal(0, 1), (2, 1)) - y) ** 2))

    with refused("'fit' has 12 × 12 terms"):
        jg.Model(model, np.c_[X, X**2], X)


def test_pairs_that_are_meant_are_allowed_up_to_a_limit():
    def repulsion(count):
        x = jg.param("x", jg.Normal(0, 1), count)
        jg.factor("apart", -jnp.exp(-((x[:, None] - x) ** 2)))

    assert jg.Model(repulsion, 12).program.sites["apart"].shape == (12, 12)
    with refused("'apart' has 100,000 × 100,000 terms", "4,096"):
        jg.Model(repulsion, 100_000)
