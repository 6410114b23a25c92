"""The benchmark's posteriors at default settings, against reference draws or exact identities."""

import jax
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from benchmarks.sampling.jigo_models import MODELS
from benchmarks.sampling.problems import PROBLEMS
from jigo.ir.graph import Evaluator
from tests.monte_carlo import assert_mean

WITHOUT_REFERENCE = [
    "linear",
    "logistic",
    "hierarchical",
    "wells",
    "glmm_poisson",
    "radon_mn",
    "radon_all",
    "irt",
    "sat",
    "uk_drivers",
    "ovarian",
    "bym2",
]

pytestmark = pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")


def load(name):
    try:
        model, reference = MODELS[name](**PROBLEMS[name].data()), PROBLEMS[name].reference()
    except FileNotFoundError:
        pytest.skip("posteriordb is not in the folder that JIGO_DATA names")
    assert PROBLEMS[name].ode or "Backend: native" in model.explain()
    return model, reference


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in WITHOUT_REFERENCE])
def test_the_posterior_matches_its_reference_draws(name):
    model, reference = load(name)
    post = jg.sample(model, seed=0)
    for variable, truth in reference.items():
        assert post.diagnostics(variable).r_hat.max() < 1.01
        mean, squares = truth.mean(0), (truth - truth.mean(0)) ** 2
        # The reference's 10,000 draws are nearly independent.
        assert_mean(post[variable], mean, truth.std(0) / 100)
        assert_mean((post[variable] - mean) ** 2, squares.mean(0), np.std(squares, 0) / 100)


@pytest.mark.parametrize("name", WITHOUT_REFERENCE)
def test_the_posterior_satisfies_steins_identities(name):
    """E[g] = 0 and E[(u - m) g] = -1, for the gradient g of the density as written, from XLA."""
    model, reference = load(name)
    assert reference is None
    post, written = jg.sample(model, seed=0), model.density((), native=False)
    sites, typical = written.parameters, Evaluator({k: post[k][0, 0] for k in post.parameters})
    with jax.enable_x64(True):
        free = [typical(site.distribution).support.unconstrain(post[site.name]) for site in sites]
        gradient = jax.grad(written.log_posterior, range(len(sites)))
        slopes = jax.lax.map(lambda u: gradient(*u), [u.reshape(-1, *u.shape[2:]) for u in free])
    limit = max(4, stats.norm.isf(1e-4 / len(written.owners)))
    for u, slope in zip(free, slopes, strict=True):
        slope = np.asarray(slope).reshape(u.shape)
        assert_mean(slope, 0, limit=limit)
        assert_mean((u - u.mean((0, 1))) * slope, -1, limit=limit)
