"""Chains that meet in warm-up: restarts from minor modes, and one metric for all."""

import dataclasses
from concurrent import futures

import jax.numpy as jnp
import numpy as np
import pytest

import jigo as jg
from jigo.mcmc import sharing
from jigo.methods import config_for
from jigo.run import Driver, StoppingRule
from jigo.run.state import Run
from tests.inference.runs import EFFECTS, ERRORS, assert_same, quietly, schools, step_until
from tests.monte_carlo import assert_moments


@jg.model
def two_modes(log_odds, scales, size):
    """Normal modes at -1 and 1 along every coordinate. The second has these odds."""
    x = jg.param("x", jg.Flat(), size)
    left, right = (jg.Normal(2 * k - 1, scales[k]).log_prob(x).sum() for k in range(2))
    jg.factor("modes", jnp.logaddexp(left, right + log_odds))


def group_of(post):
    return post.continuation.run.group


@pytest.fixture(scope="module")
def minor():
    """The minor mode is too close in mass for the search for a start to leave it."""
    return two_modes(-18.0, np.array([0.02, 0.02]), 2)


def test_chains_leave_a_mode_of_negligible_mass(minor):
    restarts = 0
    for seed in range(5):
        post = jg.sample(minor, chains=12, seed=seed)
        assert_moments(post["x"], -1, 0.02)
        assert len(set(post["x"][:, 0, 0])) == 12
        restarts += sum(group_of(post).restarts)
        assert ("restart" in post.explain()) == any(group_of(post).restarts)
    assert restarts >= 10


@pytest.mark.parametrize(
    ("odds", "scales", "size"),
    [
        pytest.param(1, [0.02, 0.02], 2, id="symmetric"),
        pytest.param(1 / 9, [0.02, 0.02], 2, id="90 to 10"),
        pytest.param(1 / 9, [0.1, 0.001], 2, id="a narrow minor mode"),
        pytest.param(1, [0.1, 0.02], 40, id="64 nats higher but of like mass"),
    ],
)
def test_modes_of_real_mass_keep_their_chains(odds, scales, size):
    model = two_modes(np.log(odds), np.array(scales), size)
    for seed in range(3):
        run = Run(
            config_for(
                model, 200, method="nuts", chains=12, seed=seed, rewrite=True, backend="native"
            ),
            200,
        )
        for k, chain in enumerate(run.group.chains):
            # The search for a start favours the wider mode, so chains are put in both.
            centre = np.full(size, 2.0 * (k % 2) - 1)
            chain.target = dataclasses.replace(
                chain.target, region=np.stack([centre, 0.01 + 0 * centre])
            )
        post = Driver(1, False).follow(run, StoppingRule.of(200, None, None))
        assert not any(run.group.restarts)
        assert np.sign(post["x"][:, -1, 0]).tolist() == [-1, 1] * 6
        assert any("chains disagree on x" in doubt for doubt in post.doubts)
        assert post.stats["n_steps"].mean() < 16, "A metric pooled over modes would be too wide."


@pytest.mark.parametrize("odds", [1, 1 / 9])
def test_a_default_fit_shows_modes_of_real_mass_in_r_hat(odds):
    model = two_modes(np.log(odds), np.array([0.02, 0.02]), 2)
    with pytest.warns(jg.ConvergenceWarning, match="chains disagree on x"):
        jg.sample(model, 200, chains=12, seed=0)


def test_the_last_restart_releases_every_chain(minor, monkeypatch):
    monkeypatch.setattr(sharing, "_negligible", lambda chains, margin: [1])
    post = quietly(jg.sample, minor, 10, seed=0)
    assert group_of(post).restarts == [0, 3, 0, 0]
    assert (post.chains, post.draws) == (4, 10)


def test_restarts_give_the_same_draws_however_the_run_is_split(minor, tmp_path, monkeypatch):
    def sample(**settings):
        return quietly(jg.sample, minor, 50, chains=8, seed=1, **settings)

    whole = sample(cores=1)
    assert any(group_of(whole).restarts)
    assert_same(sample(cores=3), whole)
    with futures.ThreadPoolExecutor(2) as pool:
        assert_same(sample(executor=pool), whole)

    def stop_after(moment):
        def advance(run, *arguments):
            moment(run.group)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Run, "advance", advance)
            sample(checkpoint=tmp_path / "run.nc")

    def all_wait(group):
        for chain in group.chains:
            step_until(group, chain, lambda chain: chain.waiting)

    stop_after(lambda group: group.chains[2].run(10**9))
    for _ in range(2):
        stop_after(all_wait)
        stop_after(lambda group: group.ready())
    assert_same(sample(checkpoint=tmp_path / "run.nc"), whole)


def test_a_pooled_metric_gives_the_same_draws_on_an_executor():
    model = schools(ERRORS * 4, EFFECTS * 4)
    with futures.ThreadPoolExecutor(2) as pool:
        remote = quietly(jg.sample, model, 20, seed=0, executor=pool)
    assert_same(remote, quietly(jg.sample, model, 20, seed=0, cores=1))


def test_chains_that_agree_end_with_one_map_and_one_metric():
    model = schools(ERRORS * 4, EFFECTS * 4)
    first, *others = (
        dict(chain.declared_state())
        for chain in group_of(quietly(jg.sample, model, 10, seed=0)).chains
    )
    assert first["settings"].any()
    for other in others:
        np.testing.assert_array_equal(other["settings"], first["settings"])
        np.testing.assert_array_equal(other["metric"][:34], first["metric"][:34])
