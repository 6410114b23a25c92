import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jigo as jg
from jigo import storage
from jigo.mcmc import HamiltonianChain
from jigo.mcmc.chains import Chain
from jigo.run import checkpoints
from jigo.run.driver import StoppingRule
from jigo.run.state import Run
from tests.inference import killed
from tests.inference.runs import (
    KINDS,
    assert_same,
    models,
    quietly,
    sample,
    schools,
    step_until,
)
from tests.monte_carlo import assert_moments


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


@pytest.fixture
def often(monkeypatch):
    """A checkpoint after every slice, and slices of a set size."""
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_PAUSE_PER_WRITE", 0)
    monkeypatch.setattr(Chain, "advance", lambda chain: chain.run(1000))


def stop_at(monkeypatch, iterations, kind, draws, **settings):
    """Press Ctrl-C once every chain has come this far."""

    def advance(run, *arguments):
        end = iterations(run.sampler.warmup)
        for chain in run.group.chains:
            step_until(run.group, chain, lambda chain: chain.iterations >= end)
            chain.run(1)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "advance", advance)
        return sample(kind, draws, **settings)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_run_killed_at_ten_moments_resumes_to_identical_draws(path):
    command = [sys.executable, "-m", killed.__name__, path]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True
    )
    assert list(map(int, done.stdout.split())) == [-signal.SIGKILL] * 10
    assert len(list(path.parent.glob(".*.tmp"))) == 5, "Five kills were in the middle of a write."
    left = sorted(path.parent.glob("run.nc.*"))
    saved = [storage.read(file).contents["continuation"] for file in left]
    assert len({b"".join(x["states"]) for x in saved}) >= 8
    assert {sum(x["kept"]) > 0 for x in saved} == {False, True}
    (seed,) = {x["settings"]["seed"] for x in saved}
    unbroken = sample("nuts", killed.DRAWS, chains=killed.CHAINS, seed=seed)
    for file in left:
        resumed = sample("nuts", killed.DRAWS, chains=killed.CHAINS, seed=None, checkpoint=file)
        assert_same(resumed, unbroken)


@pytest.mark.parametrize("kind", KINDS)
def test_every_method_resumes_in_warm_up_and_after_it(kind, path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        stop_at(monkeypatch, lambda warmup: warmup // 2, kind, 60, checkpoint=path)
    stopped = stop_at(monkeypatch, lambda warmup: warmup + 20, kind, 60, checkpoint=path)
    so_far = jg.load(path)
    assert "unfinished run" in so_far.doubts[0]
    for name in stopped.parameters:
        np.testing.assert_array_equal(so_far[name], stopped[name])
    assert_same(sample(kind, 60, checkpoint=path, cores=1), sample(kind, 60))
    assert_same(jg.load(path), sample(kind, 60))


def test_more_draws_continue_a_finished_run_and_fewer_leave_it_whole(path, monkeypatch):
    path.touch()
    sample("nuts", 50, checkpoint=path)
    long, short = sample("nuts", 2, target_ess=30), sample("nuts", 30)
    assert_same(sample("nuts", 120, checkpoint=path, warmup=300), sample("nuts", 120))
    before = path.read_bytes()
    monkeypatch.delattr(Run, "advance")
    assert_same(sample("nuts", 30, checkpoint=path), short)
    assert_same(sample("nuts", 2, target_ess=30, checkpoint=path), long)
    assert path.read_bytes() == before


def refused(path, message, model, **settings):
    before = path.read_bytes()
    with pytest.raises(jg.ModelError, match=message):
        jg.sample(model, 10, checkpoint=path, **{"chains": 3, "seed": 7} | settings)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": 8}, "seed=7, but this one has seed=8"),
        ({"chains": 4}, "chains=3, but this one has chains=4"),
        ({"method": "hmc"}, "method='nuts'"),
        ({"warmup": 500}, "the default warmup, but this one has warmup=500"),
        ({"rewrite": False}, "rewrite=True"),
    ],
    ids=str,
)
def test_other_settings_are_refused(path, settings, message):
    sample("nuts", 10, checkpoint=path)
    refused(path, message, models()["schools"], **settings)


def regression(y=(1.0, 2.0, 4.0), sd=1.0, link=jnp.sin, low=0.0, name="a", shape=()):
    @jg.model
    def same_name(y):
        a, b = jg.param(name, jg.Normal(0, sd), shape), jg.param("b", jg.Flat(low=low))
        jg.observe("y", jg.Normal(link(a).sum() + b, 1), y)

    return same_name(list(y))


def test_another_model_or_other_data_are_refused(path):
    quietly(jg.sample, regression(), 10, chains=3, seed=7, checkpoint=path)
    refused(path, "other data in 'y'", regression(y=(2.0, 1.0, 4.0)))
    refused(path, "the prior of 'a'", regression(sd=1.001))
    refused(path, "the prior of 'b'", regression(low=-1.0))
    refused(path, "the likelihood of 'y'", regression(link=jnp.tanh))
    refused(path, r"the variables \['a', 'b', 'y'\]", regression(name="c"))
    refused(path, r"'a' has shape \(\)", regression(shape=2))


def test_another_model_is_refused_in_warm_up_too(path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        stop_at(monkeypatch, lambda warmup: 10, "nuts", 10, checkpoint=path)
    refused(path, "the prior of 'mu'", schools(scale=5.1))
    with pytest.raises(jg.ModelError, match="warm-up"):
        jg.load(path)


def test_a_formula_resumes_and_another_is_refused(path):
    table = {"x": [1.0, 2, 3, 5], "g": ["a", "b", "a", "b"], "y": [1.0, 3, 2, 6]}
    model = jg.formula("y ~ x + g", table)
    quietly(jg.sample, model, 10, chains=3, seed=7, checkpoint=path)
    refused(path, "another model", jg.formula("y ~ log(x) + g", table))
    refused(path, "another model", jg.formula("y ~ x + g", table | {"y": [1.0, 3, 2, 7]}))
    refused(path, "other data", jg.formula("y ~ x + g", table | {"g": ["a", "c", "a", "c"]}))
    longer = quietly(jg.sample, model, 30, chains=3, seed=7)
    assert_same(quietly(jg.extend, jg.load(path), 20), longer)


def test_a_log_density_in_plain_python_resumes_and_another_is_refused(path):
    def of(scale):
        return jg.from_log_density(lambda x: -scale * float(x[0]) ** 2, [0.0])

    settings = {"method": "metropolis", "warmup": 50, "chains": 3, "seed": 7}
    quietly(jg.sample, of(1.0), 10, checkpoint=path, **settings)
    refused(path, "another model", of(1.1), **settings)
    resumed = quietly(jg.sample, of(1.0), 30, checkpoint=path, **settings)
    assert_same(resumed, quietly(jg.sample, of(1.0), 30, **settings))


def test_a_change_that_no_draw_shows_is_refused(path):
    def capped(top):
        jg.factor("cap", jnp.where(jg.param("b", jg.Normal(0, 1)) < top, 0.0, -np.inf))

    quietly(jg.sample, jg.Model(capped, 9.0), 10, chains=3, seed=7, checkpoint=path)
    refused(path, "other data in 'top'", jg.Model(capped, 8.0))
    refused(path, "the likelihood of 'cap'", jg.Model(lambda: capped(8.0)))
    with pytest.warns(UserWarning, match="the likelihood of 'cap'"):
        loaded = jg.load(path, jg.Model(lambda: capped(8.0)))
    with pytest.raises(jg.ModelError, match="the likelihood of 'cap'"):
        jg.extend(loaded)


def test_another_conditional_is_refused(path):
    def of(mean):
        return {"method": "gibbs", "conditionals": {"mu": lambda values, rng: rng.normal(mean)}}

    for draws in 10, 20:
        quietly(jg.sample, mean_of([1.0]), draws, chains=3, seed=7, checkpoint=path, **of(0.5))
    refused(path, "another conditional for 'mu'", mean_of([1.0]), **of(0.6))


HOLDER = """
import os, pathlib, sys
from jigo.storage.lock import locked
with locked(pathlib.Path(sys.argv[1])):
    if os.fork():
        print("locked", flush=True)
    sys.stdin.read()
    os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_checkpoint_in_use_is_refused_until_its_process_is_killed(path):
    sample("nuts", 10, checkpoint=path)
    (link := path.with_name("link.nc")).symlink_to(path)
    with checkpoints.Checkpoint(path):
        refused(link, "in use by another run", models()["schools"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", HOLDER, path], **pipes) as holder:
        assert holder.stdout.readline() == b"locked\n"
        refused(link, "in use by another run", models()["schools"])
        holder.kill()
        holder.wait()
        # Its forked child lives on until the pipe closes.
        assert_same(sample("nuts", 20, checkpoint=path), sample("nuts", 20))
    assert sorted(path.parent.iterdir()) == [link, path]


def test_some_other_file_is_refused(path):
    model = models()["schools"]
    path.write_text("x,y\n1,2\n")
    refused(path, "not a file that jigo saved", model)
    jg.conjugate.BetaBernoulli(1, 1).save(path)
    refused(path, "holds no run of jg.sample", model)
    path.unlink()
    sample("nuts", 10, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-100])
    refused(path, "truncated", model)


def test_an_unwritable_path_fails_before_sampling(tmp_path, monkeypatch):
    monkeypatch.delattr(Run, "advance")
    with pytest.raises(jg.ModelError, match="cannot be written: No such file"):
        sample("nuts", 10, checkpoint=tmp_path / "missing" / "run.nc")
    with pytest.raises(jg.ModelError, match="not a regular file"):
        sample("nuts", 10, checkpoint=tmp_path)


def test_a_full_disk_warns_once_and_loses_neither_the_run_nor_the_file(path, often, monkeypatch):
    sample("nuts", 10, checkpoint=path)
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(RuntimeWarning, match="the run goes on.* No space left") as caught:
        post = sample("nuts", 200, checkpoint=path)
    assert len(caught) == 1
    assert_same(post, sample("nuts", 200))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_slow_writes_come_seldom(path, monkeypatch):
    now = 0.0

    def write(*arguments, **settings):
        nonlocal now
        now += 2

    monkeypatch.setattr(checkpoints, "time", type("Clock", (), {"monotonic": lambda: now}))
    monkeypatch.setattr(checkpoints.Checkpoint, "_write", write)
    checkpoint = checkpoints.Checkpoint(path)
    assert checkpoint.seconds_left == 5
    checkpoint.write_progress(sample("nuts", 10).continuation.run, stall=1)
    assert checkpoint.seconds_left == 30 * (2 + 1)


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("nuts", "slot", 26),
        ("nuts", "slot", -1),
        ("nuts", "rank", 16),
        ("nuts", "rank", 3),
        ("nuts", "window", 99),
        ("nuts", "window", 0),
        ("nuts", "reported", 11),
        ("nuts", "max_depth", 11),
        ("nuts", "reductions", -1),
        ("nuts", "kept", 11),
        ("nuts", "barrier", 3),
        ("nuts", "gradients", 2**63 - 1),
        ("metropolis", "axis", 10),
        ("metropolis", "window", -1),
        ("metropolis", "kept", -1),
        ("gibbs within nuts", "slot", 26),
    ],
)
def test_a_state_that_would_lead_out_of_bounds_is_refused(path, kind, field, value):
    post = sample(kind, 10)
    saved, chain = dict(post.continuation), post.continuation.run.group.chains[1]
    (chain._nuts.chain if kind.startswith("gibbs") else chain).state[field] = value
    post.continuation = saved | {"states": post.continuation["states"]}
    post.save(path)
    name, options = KINDS[kind]
    refused(path, "is damaged", models()[name], **options)


def test_a_discrete_value_that_is_no_number_is_refused(path):
    post = sample("gibbs within nuts", 10)
    post.continuation.run.group.chains[0]._current.values["n"][...] = np.nan
    post.save(path)
    refused(path, "is damaged", post.model, warmup=60)


@pytest.mark.parametrize(
    "change",
    [
        {"kept": [10, 10]},
        {"kept": [10, 10, 10**12]},
        {"kept": [10, -1, 21]},
        {"chains": [0, 1, 5]},
        {"states": [np.zeros(3, np.uint8)] * 3},
        {"states": None},
        {"ahead": {}},
        {"model": {}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_continuation_that_does_not_add_up_is_refused(path, change):
    post = sample("nuts", 10)
    post.continuation = dict(post.continuation) | change
    post.save(path)
    refused(path, "is damaged", post.model)


@jg.model
def mean_of(y):
    jg.observe("y", jg.Normal(jg.param("mu", jg.Normal(0, 1)), 1), y)


def test_a_checkpoint_of_another_release_keeps_its_draws_and_warms_up_again(path):
    """The file is from a run with chains of 30 and 20 draws. It must open in every release."""
    shutil.copy(Path(__file__).with_name("checkpoint-v1.nc"), path)
    before, model = jg.load(path), mean_of([1.0, 2.0, 3.0])
    with pytest.warns(RuntimeWarning, match="another release.* warm up again"):
        post = jg.sample(model, 2000, chains=2, seed=0, checkpoint=path)
    assert before["mu"].shape == (2, 20)
    np.testing.assert_array_equal(post["mu"][:, :20], before["mu"])
    np.testing.assert_array_equal(post["mu"][0, 20:30], before.continuation["ahead"]["draws"]["mu"])
    np.testing.assert_array_equal(post.stats["lp"][:, :20], before.stats["lp"])
    assert not np.isin(post["mu"][:, 30:], before["mu"]).any()
    assert_moments(post["mu"], 1.5, 0.5)
    assert_same(jg.sample(model, 2010, chains=2, seed=0, checkpoint=path), jg.extend(post, 10))


def test_a_checkpoint_goes_by_the_declared_state_alone(path, monkeypatch):
    sample("nuts", 10, checkpoint=path)
    build = HamiltonianChain.__init__

    def with_an_undeclared_array(chain, *arguments):
        build(chain, *arguments)
        chain.cache = np.zeros(3)

    monkeypatch.setattr(HamiltonianChain, "__init__", with_an_undeclared_array)
    assert_same(sample("nuts", 20, checkpoint=path), sample("nuts", 20))
    monkeypatch.setattr("jigo.run.state.STATE_VERSION", 0)
    with pytest.warns(RuntimeWarning, match="warm up again"):
        sample("nuts", 30, checkpoint=path)


def test_a_run_that_was_stopped_with_all_its_draws_is_finished_by_the_next_call(path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StoppingRule, "after", interrupt)
        sample("nuts", 20, checkpoint=path)
    assert "with 20 of 20 draws" in jg.load(path).doubts[0]
    finished = sample("nuts", 20, checkpoint=path)
    assert_same(jg.load(path), finished)


def test_a_default_that_is_spelt_out_resumes_the_same_run(path):
    first = sample("metropolis", 20, checkpoint=path)
    assert_same(sample("metropolis", 20, checkpoint=path, target_accept=0.4), first)


def test_a_run_whose_chains_did_not_sample_a_parameter_is_not_continued(path):
    post = sample("nuts", 10)
    saved = dict(post.continuation)
    name, *others = saved["ahead"]["draws"]
    draws = {other: saved["ahead"]["draws"][other] for other in others}
    post.continuation = saved | {"ahead": saved["ahead"] | {"draws": draws}}
    post.save(path)
    refused(path, f"did not sample '{name}'.*Fit the model again", post.model)
