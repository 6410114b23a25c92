import multiprocessing
import os
import pickle
import signal
import threading
from concurrent import futures
from functools import partial

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jigo as jg
from jigo.compiler import Kernel
from jigo.distributions import Distribution, supports
from jigo.mcmc.chains import Chain
from jigo.run import checkpoints, distributed, executors
from tests.inference.runs import KINDS, assert_same, quietly, sample

NOTEBOOK = """
import jigo as jg

SCALE = 2.0

@jg.model
def part():
    return jg.param("mu", jg.Normal(0, SCALE))

@jg.model
def in_a_notebook(y):
    jg.observe("y", jg.Normal(part(), 1), y)
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path_factory.mktemp("dask"),
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr(distributed, "_FIRST_SECONDS", 0)


@pytest.fixture
def notebook():
    namespace = {"__name__": "__main__"}
    exec(NOTEBOOK, namespace)
    return namespace


def die_midway(marker):
    """On a worker: the first process to have 500 draws of a chain is killed."""

    def advance(chain):
        chain.run(1000)
        if chain.kept >= 500:
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    Chain.advance = advance


def count_compilations():
    """On a worker: how many kernels it has built since the first call."""
    if not hasattr(Kernel, "count"):
        build, Kernel.count = Kernel.__init__, 0

        def counted(*args, **kwargs):
            Kernel.count += 1
            build(*args, **kwargs)

        Kernel.__init__ = counted
    return Kernel.count


def test_a_cluster_gives_the_local_draws_and_each_worker_compiles_once(client, short_segments):
    before = client.run(count_compilations)
    assert_same(sample("nuts", 100, chains=6, executor=client), sample("nuts", 100, chains=6))
    sample("nuts", 100, chains=6, seed=1, executor=client)
    counts = {count - before[key] for key, count in client.run(count_compilations).items()}
    assert counts - {0} == {2}, "One kernel is the density, and one the report."


def test_a_cluster_runs_functions_from_a_notebook(client, notebook):
    model = notebook["in_a_notebook"]([1.0, 2.0])
    conditionals = {"mu": lambda values, rng: rng.normal(3 / 2.25, 1 / 1.5)}
    settings = {"seed": 0, "chains": 1, "method": "gibbs", "conditionals": conditionals}
    assert_same(jg.sample(model, executor=client, **settings), jg.sample(model, **settings))


def test_a_worker_that_would_build_another_model_says_so(client, notebook):
    model = notebook["in_a_notebook"]([1.0, 2.0])
    notebook["SCALE"] = 3.0
    with pytest.raises(jg.ModelError, match=r"A worker built another model.* prior of 'mu'"):
        jg.sample(model, chains=1, executor=client)


def test_large_data_travel_without_a_warning(client):
    model = jg.model(lambda y: jg.observe("y", jg.Normal(jg.param("mu", jg.Flat()), 1), y))
    bound = model(np.random.default_rng(0).normal(size=1_500_000))
    settings = {"chains": 1, "seed": 0}
    assert_same(jg.sample(bound, executor=client, **settings), jg.sample(bound, **settings))


def test_many_models_are_fitted_on_a_cluster(client, notebook):
    model = notebook["in_a_notebook"]
    shops = {"a": model([1.0, 2.0]), "b": lambda: model([np.inf]), "c": lambda: model([5.0, 7.0])}
    fits = {fit.key: fit for fit in jg.sample_many(shops, executor=client, seed=0)}
    assert isinstance(fits["b"].error, jg.ModelError)
    for key, y in {"a": [1.0, 2.0], "c": [5.0, 7.0]}.items():
        assert fits[key].error is None
        post, seed = fits[key].posterior, fits[key].seed
        assert_same(post, jg.sample(model(y), seed=seed))
        assert_same(jg.extend(post, 100), jg.sample(model(y), 1100, seed=seed))


def test_a_killed_worker_costs_only_time(client, short_segments, tmp_path):
    client.run(die_midway, tmp_path / "killed")
    assert_same(sample("nuts", 1000, executor=client), sample("nuts", 1000))
    assert (tmp_path / "killed").exists()


def test_a_process_pool_gives_the_local_draws_even_if_it_breaks(short_segments, tmp_path):
    spawn, marker = multiprocessing.get_context("spawn"), tmp_path / "killed"
    with futures.ProcessPoolExecutor(1, spawn, die_midway, (marker,)) as pool:
        assert_same(sample("nuts", 100, executor=pool), sample("nuts", 100))
        with pytest.warns(RuntimeWarning, match="goes on in this process"):
            post = sample("nuts", 1000, executor=pool)
    assert_same(post, sample("nuts", 1000))


def test_a_worker_does_not_reuse_a_model_after_a_variable_of_a_module_has_changed(monkeypatch):
    monkeypatch.setattr(np, "centre", 0.0, raising=False)
    monkeypatch.setattr(executors._SENT, "get", lambda key: None)
    with futures.ThreadPoolExecutor(1) as pool:
        for np.centre in (0.0, 50.0):
            model = jg.Model(lambda: jg.param("x", jg.Normal(np.centre, 1)))
            assert_same(jg.sample(model, seed=0, executor=pool), jg.sample(model, seed=0))


class Quartic(Distribution):
    support = supports.real

    def log_density(self, x):
        return -jnp.power(x, 4)


@jg.model
def shifted(y, of_data=lambda y: y, of_mean=lambda x: x):
    jg.observe("y", jg.Normal(of_mean(jg.param("x", jg.Normal(0, 1), 3)), 1), of_data(y))


@pytest.fixture
def forked():
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    jnp.ones(3).block_until_ready()
    pool = futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    # A worker that hangs is ended, and then the pool's warning fails the test.
    watchdog = threading.Timer(60, lambda: [worker.kill() for worker in pool._processes.values()])
    watchdog.start()
    with pool:
        yield pool
    watchdog.cancel()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_runs_native_models_and_refuses_what_would_hang_it(forked):
    y = np.array([1.0, 2.0, 4.0])
    folded = shifted(y, lambda y: y - jnp.median(y))
    for model in shifted(y, of_mean=jnp.sort), folded, jg.Model(lambda: jg.param("x", Quartic())):
        with pytest.raises(jg.ModelError, match="hangs in a forked process"):
            jg.sample(model, executor=forked)
    assert_same(jg.sample(shifted(y), seed=0, executor=forked), jg.sample(shifted(y), seed=0))
    models = [partial(shifted, y), partial(shifted, y, of_mean=jnp.sort)]
    errors = {fit.key: fit.error for fit in jg.sample_many(models, forked)}
    assert errors[0] is None and "hangs in a forked process" in str(errors[1])


def test_a_fit_goes_through_pickle_and_cloudpickle(notebook):
    post = sample("nuts", 20)
    assert_same(quietly(jg.extend, pickle.loads(pickle.dumps(post)), 20), sample("nuts", 40))
    assert pickle.loads(cloudpickle.dumps(notebook["in_a_notebook"]([1.0]))).program.size == 1


@pytest.fixture
def threads(short_segments):
    with futures.ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.mark.parametrize("kind", KINDS)
def test_every_method_runs_and_extends_on_an_executor(kind, threads):
    short = sample(kind, 20, executor=threads)
    assert_same(quietly(jg.extend, short, 20, executor=threads), sample(kind, 40))


def test_an_executor_goes_with_a_checkpoint_and_a_target(threads, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_PAUSE_PER_WRITE", 0)
    settings = {"target_ess": 600, "checkpoint": tmp_path / "run.nc", "executor": threads}
    receive = distributed.RemoteScheduler._receive

    def receive_and_interrupt(relay, number, segment):
        receive(relay, number, segment)
        if len(segment.values):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(distributed.RemoteScheduler, "_receive", receive_and_interrupt)
        assert "interrupted" in sample("nuts", 100, **settings).doubts[0]
    assert_same(sample("nuts", 100, **settings), sample("nuts", 100, target_ess=600))


def test_errors_on_workers_reach_the_caller(threads):
    nowhere = jg.model(lambda: jg.factor("f", jg.param("x", jg.Normal(0, 1)) - np.inf))
    with pytest.raises(jg.ModelError, match="No valid starting point"):
        jg.sample(nowhere(), executor=threads)
    with pytest.raises(ZeroDivisionError):
        sample("conditionals", 10, conditionals={"p": lambda values, rng: 1 / 0}, executor=threads)


def test_a_worker_with_another_release_is_refused(threads, monkeypatch):
    tags = iter(["0.1.0 a"])
    monkeypatch.setattr(distributed, "layout_tag", lambda *arguments: next(tags, "0.2.0 b"))
    with pytest.raises(jg.ModelError, match="same releases"):
        sample("nuts", 10, executor=threads)


def test_a_model_travels_with_its_columns_and_the_order_of_its_categories():
    @jg.model
    def grouped(table, *offsets, **settings):
        g = jg.group("g", table["g"])
        a = jg.param("a", jg.Normal(offsets[0], settings["scale"]), dims="g")
        jg.observe("y", jg.Normal(a[g], 1), table["y"])

    table = pd.DataFrame({"g": pd.Categorical(list("bab"), list("ba")), "y": [1, np.nan, 2]})
    model = grouped(table, 1.0, scale=2.0)
    arrived = pickle.loads(executors.dumps(model))
    assert arrived.program.levels == {"g": ["b", "a"]}
    assert arrived.log_density({"a": [1, 2]}) == model.log_density({"a": [1, 2]})
    formula = jg.formula("y ~ (1 | g)", table.fillna({"y": 0}))
    assert repr(pickle.loads(executors.dumps(formula))) == repr(formula)


def test_what_cannot_travel_is_named():
    lock = threading.Lock()
    model = jg.model(lambda: lock and jg.param("x", jg.Normal(0, 1)))()
    with pytest.raises(jg.ModelError, match=r"cannot be sent to a worker.*lock"):
        executors.dumps(model)
