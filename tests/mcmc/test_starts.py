"""Posteriors far from where chains start, and chains that are interrupted in a transition."""

import threading

import numpy as np
import pytest

import jigo as jg
from jigo.mcmc import STATS, HamiltonianChain, HamiltonianSettings, streams
from jigo.methods.hamiltonian import target_of
from tests.monte_carlo import assert_mean


@pytest.mark.parametrize("level", [1e6, -1e9, 1e11])
@pytest.mark.parametrize("scale", [jg.HalfNormal(500), jg.HalfCauchy(500)])
@pytest.mark.parametrize("prior", [jg.Normal(0, 1e13), jg.Flat()])
def test_an_outcome_far_from_zero(prior, scale, level):
    rng = np.random.default_rng(0)
    design = np.c_[np.ones(60), rng.uniform(size=60)]
    y = design @ [0, 3] + rng.normal(size=60)

    def line():
        mean = jg.param("a", prior) + jg.param("b", jg.Normal(0, 1000)) * design[:, 1]
        jg.observe("y", jg.Normal(mean, jg.param("sigma", scale)), level + y)

    post, (solution, (squares,), *_) = jg.sample(jg.Model(line), seed=0), np.linalg.lstsq(design, y)
    assert_mean(np.stack([post["a"] - level, post["b"]], -1), solution)
    assert_mean(post["sigma"] ** 2, squares / (60 - 2 - 3))


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("family", [jg.Normal, jg.Laplace])
@pytest.mark.parametrize("unit", [1, 0.01])
def test_no_start_is_in_the_neck_of_a_centred_funnel(family, unit):
    rng, group = np.random.default_rng(1), np.repeat(np.arange(300), 4)
    y = unit * (rng.normal(size=300)[group] + rng.normal(size=1200))

    def centred():
        tau, sigma = (jg.param(name, jg.HalfNormal(5 * unit)) for name in ("tau", "sigma"))
        effects = jg.param("a", family(jg.param("mu", jg.Normal(0, 100 * unit)), tau), shape=300)
        jg.observe("y", jg.Normal(effects[group], sigma), y)

    # So short a warm-up has no barrier, at which a chain could be saved by another.
    post = jg.sample(jg.Model(centred), 10, warmup=90, chains=12, rewrite=False, seed=0)
    assert post["tau"].min() > 0.1 * unit


def test_a_slope_that_groups_contradict_is_found_from_within_them():
    """Between groups the slope is -5. That explains most of y, but has negligible mass."""
    rng, group = np.random.default_rng(5), np.repeat(np.arange(25), 8)
    between, within = 100 * rng.normal(size=25)[group], rng.normal(size=200)
    y = 5 * within - 5 * between + 0.1 * rng.normal(size=200)
    model = jg.formula("y ~ x + (1 | g)", {"x": between + within, "y": y, "g": group})
    for seed in range(6):
        assert abs(jg.sample(model, seed=seed)["x"] - 5).max() < 0.1


def test_interrupted_transitions_are_taken_again():
    def model():
        x = jg.param("x", jg.Normal(0, 1), 2)
        jg.factor("rows", -((np.linspace(0, 1, 400_000) * x[0] - x[1]) ** 4) / 1e5)

    target = target_of(jg.Model(model).density())
    plain, broken = (
        HamiltonianChain(
            target,
            HamiltonianSettings(20, 0.8, 5),
            streams(0, 1)[0],
            np.empty((10, 2)),
            np.empty(10, STATS),
        )
        for _ in range(2)
    )
    assert plain.interruptible
    plain.run(10**9)
    flag, interruptions = broken.workspace[broken.layout.interrupt :][:1], 0
    while not broken.finished:
        timer = threading.Timer(1e-4 * 1.5**interruptions, flag.fill, [1])
        timer.start()
        broken.run(10**9)
        timer.join()
        flag[0], interruptions = 0, interruptions + 1
    assert interruptions > 1
    np.testing.assert_array_equal(broken.values, plain.values)
