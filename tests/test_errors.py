"""A setting that several subpackages take is refused in the same words by all of them."""

import numpy as np
import pytest

import jigo as jg
from jigo.gp import GPRegressor


@pytest.mark.parametrize("seed", [-1, 0.5, "a"])
def test_a_bad_seed_is_named(seed):
    model = jg.model(lambda: jg.param("x", jg.Normal(0, 1)))()
    for draw in (model.simulate, jg.Normal(0, 1).sample):
        with pytest.raises(jg.ModelError, match=f"seed={seed!r} is not valid"):
            draw(seed=seed)
    with pytest.raises(jg.ModelError, match=f"random_state={seed!r} is not valid"):
        GPRegressor(random_state=seed).fit(np.eye(3), np.arange(3))


@pytest.mark.parametrize("prob", [0, 95, np.nan, "0.9", None])
def test_a_bad_probability_is_named(prob):
    model = jg.model(lambda: jg.param("x", jg.Normal(0, 1)))()
    post = jg.Posterior(model, {"x": np.zeros((1, 4))}, {}, backend="native", method="nuts")
    for interval in (post.summary, jg.conjugate.BetaBernoulli(1, 1).interval):
        with pytest.raises(jg.ModelError, match=f"prob={prob!r} is not valid"):
            interval(prob=prob)
