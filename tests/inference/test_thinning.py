"""A fit whose draws are too correlated runs on, and is thinned to the shape that was asked for."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jigo as jg
from jigo.diagnostics import diagnose
from jigo.run.thinning import next_stride, thin_stats

pytestmark = pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
#: One step for each draw makes a random walk.
SLOW = {"max_depth": 1, "target_accept": 0.98, "seed": 0}


@pytest.fixture(scope="module")
def model():
    return jg.model(lambda: jg.param("x", jg.Normal(0, 1), 5))()


@pytest.fixture(scope="module")
def post(model):
    return jg.sample(model, **SLOW)


def assert_same(one, other):
    np.testing.assert_array_equal(one["x"], other["x"])
    np.testing.assert_equal(one.stats, other.stats)
    assert one.explain() == other.explain()


def test_the_draws_are_evenly_spaced_iterations_of_a_longer_run(model, post):
    stride = int(post.stats["n_steps"].min())
    assert 1 < stride <= 4
    assert post.explain().startswith(model.explain())
    assert f"thinned to one in {stride}" in post.explain()
    whole = jg.sample(model, 1000 * stride, target_ess=1, **SLOW)
    np.testing.assert_array_equal(post["x"], whole["x"][:, stride - 1 :: stride])


def test_few_draws_are_not_thinned(model):
    assert jg.sample(model, 999, **SLOW).stats["n_steps"].max() == 1


def test_an_executor_gives_the_same_draws(model, post):
    with ThreadPoolExecutor(2) as executor:
        assert_same(jg.sample(model, executor=executor, **SLOW), post)


def test_saving_extending_and_checkpoints_keep_their_promises(model, post, tmp_path):
    path, longer = tmp_path / "run.nc", jg.sample(model, 1500, **SLOW)
    assert_same(jg.extend(post, 500), longer)
    jg.sample(model, 400, checkpoint=path, **SLOW)
    for _ in range(2):
        assert_same(jg.sample(model, checkpoint=path, **SLOW), post)
    assert_same(jg.load(path), post)
    assert_same(jg.extend(jg.load(path, model=model), 500), longer)


def test_gibbs_sweeps_are_thinned_too():
    @jg.model
    def sticky():
        x = jg.param("x", jg.Normal(0, 1))
        jg.param("y", jg.Normal(x, 0.35))

    def x_given_y(values, rng):
        precision = 1 + 0.35**-2
        return rng.normal(values["y"] * (1 - 1 / precision), precision**-0.5)

    given = {"x": x_given_y, "y": lambda values, rng: rng.normal(values["x"], 0.35)}
    post = jg.sample(sticky(), method="gibbs", conditionals=given, seed=0)
    assert post["x"].shape == (4, 1000)
    assert "thinned" in post.explain()


def test_a_divergence_that_is_thinned_out_still_counts():
    stats = {"diverging": np.array([[True, False, False, False]]), "lp": np.array([[1, 2, 3, 4]])}
    np.testing.assert_equal(thin_stats(stats, 2), {"diverging": [[True, False]], "lp": [[2, 4]]})


@pytest.mark.parametrize("gap", [0, 1.5, 10])
def test_sound_chains_and_separate_modes_do_not_run_on(gap):
    values = np.random.default_rng(0).normal(size=(4, 1000, 2))
    values[0] += gap
    assert next_stride(1, values, diagnose(values)) == 1
