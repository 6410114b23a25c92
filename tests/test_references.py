"""The posteriors of posteriordb, at default settings, against its reference draws."""

import numpy as np
import pytest

import jigo as jg
from benchmarks.sampling.jigo_models import MODELS
from benchmarks.sampling.problems import PROBLEMS
from tests.monte_carlo import assert_mean


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("name", PROBLEMS)
def test_posterior(name):
    problem = PROBLEMS[name]
    try:
        data, reference = problem.data(), problem.reference()
    except FileNotFoundError:
        pytest.skip("posteriordb is not in the folder that JIGO_DATA names")
    model = MODELS[name](**data)
    assert problem.ode or "Backend: native" in model.explain()
    if reference is None:
        return
    post = jg.sample(model, seed=0)
    for variable, truth in reference.items():
        assert post.diagnostics(variable).r_hat.max() < 1.01
        mean, squares = truth.mean(0), (truth - truth.mean(0)) ** 2
        # The reference's 10,000 draws are nearly independent.
        assert_mean(post[variable], mean, truth.std(0) / 100)
        assert_mean((post[variable] - mean) ** 2, squares.mean(0), np.std(squares, 0) / 100)
