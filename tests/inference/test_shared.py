"""What the methods of inference share: the centring fit, the Fisher metric and the start."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import jigo as jg
from jigo.inference.batch_density import BatchDensity
from jigo.mcmc import STATS, HamiltonianChain, HamiltonianSettings, ThreadedGroup, streams
from jigo.mcmc.estimators import conditional_precision, fisher_factor, marginal_precision
from jigo.methods import METHODS
from jigo.methods.hamiltonian import target_of
from jigo.methods.registry import Method
from jigo.passes import ELEMENTWISE_PASSES
from tests.inference.runs import EFFECTS, ERRORS, quietly, schools
from tests.modelling.helpers import refused


def test_a_chain_and_a_batch_fit_the_same_centring():
    """A normal likelihood pulls on each effect with exactly this precision and intercept."""
    exact = np.r_[np.ones(8), EFFECTS] / np.tile(ERRORS, 2) ** 2.0
    density, rng = schools().density(ELEMENTWISE_PASSES), np.random.default_rng(0)
    target = target_of(density)
    build = ThreadedGroup.of(HamiltonianChain, target, HamiltonianSettings(100, 0.8, 6))
    group = build(streams(0, 1), np.empty((1, 1, target.reported)), np.empty((1, 1), STATS))
    group.advance(1, lambda: None)
    (chain,) = group.chains
    np.testing.assert_allclose(chain.workspace[chain.layout.settings :][:16], exact, 1e-6)

    for estimator in marginal_precision, np.vectorize(conditional_precision):
        batch, positions = BatchDensity(density), rng.normal(size=(500, 10))
        # Spread out as a posterior is, the effects have a covariance of -1 with their pulls.
        positions[:, 2:] *= 30
        before, fit = batch.values(positions), batch.centring()
        moved = fit.refit(positions, batch.target(positions)[1], estimator)
        np.testing.assert_allclose(fit.precision, exact[:8], 1e-6)
        np.testing.assert_allclose(batch.values(moved), before, 1e-6)


def test_the_fisher_metric_of_a_gaussian_is_its_covariance():
    covariance = np.array([[1, 0.9, 0.3], [0.9, 1, 0.5], [0.3, 0.5, 4]])
    x = np.random.default_rng(0).normal(size=(6, 3))
    x -= x.mean(0)
    factor = fisher_factor(x, -np.linalg.solve(covariance, x.T).T)
    np.testing.assert_allclose(factor @ factor.T, covariance, 1e-4)


def test_the_approximations_load_none_of_the_compiled_sampler():
    script = """
import sys, jigo as jg
from tests.inference.runs import schools
jg.laplace(schools(), seed=0), jg.variational(schools(), seed=0)
assert "jigo.mcmc.estimators" in sys.modules and "jigo.mcmc.simd" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


def step(values, rng):
    return {"x": values["x"] + rng.normal(0, 30)}, 0.0


@pytest.mark.parametrize(
    "method",
    [
        lambda model: jg.optimize(model, seed=0),
        lambda model: jg.sample(model, 50, seed=0, method="gibbs"),
        lambda model: jg.sample(model, 50, seed=0, method="metropolis", proposal=step),
    ],
)
def test_every_method_finds_a_distant_support(method):
    def model():
        x = jg.param("x", jg.Flat())
        jg.factor("f", jnp.where(x > 100, -(((x - 400) / 20) ** 2) / 2, -np.inf))

    assert abs(np.median(quietly(method, jg.Model(model))["x"]) - 400) < 20


def test_one_entry_adds_a_method(monkeypatch, tmp_path):
    def shallow(config, *, warmup=100, doublings=3):
        return METHODS["nuts"].sampler(config, warmup=warmup, max_depth=doublings)

    entry = Method("Shallow trees", shallow, lambda model, name, given: [f"By {name}"])
    monkeypatch.setitem(METHODS, "shallow", entry)
    post = quietly(jg.sample, schools(), 50, seed=0, method="shallow", doublings=1)
    assert post.method == "shallow" and post.stats["tree_depth"].max() == 1
    assert schools().explain("shallow").endswith("By shallow")
    assert "Shallow trees" in jg.report(post, tmp_path / "page.html").read_text("utf-8")
    with refused("doublings= is not an option", "method='shallow'"):
        jg.sample(schools(), doublings=1)
    with refused("max_dept= is not an option", "'max_depth'"):
        jg.sample(schools(), max_dept=1)
