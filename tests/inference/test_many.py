"""`jg.sample_many` against `jg.sample`, on threads and on a pool of processes."""

import gc
import itertools
import multiprocessing
import threading
import weakref
from collections import UserDict
from concurrent import futures
from functools import partial

import numpy as np
import pytest

import jigo as jg
from jigo.passes import compile_cache
from tests.modelling.helpers import refused


@jg.model
def line(x, y):
    jg.observe("y", jg.Normal(jg.param("b", jg.Normal(0, 1)) * x, 1), y)


def shop(number):
    rng = np.random.default_rng(number)
    x = rng.normal(size=20 + number)
    return x, number / 10 * x + rng.normal(size=len(x))


def by_key(fits):
    return {fit.key: fit for fit in fits}


def assert_as_sample(fit, model, **options):
    alone = jg.sample(model, seed=fit.seed, **options)
    np.testing.assert_array_equal(fit.posterior["b"], alone["b"])
    np.testing.assert_array_equal(fit.posterior.stats["lp"], alone.stats["lp"])


class Pickling(futures.Executor):
    """Takes the path of a pool of processes, without any. `fault(batch)` may lose a batch."""

    _max_workers = 1

    def __init__(self, fault=lambda batch: None):
        self.sizes, self.fault = [], fault

    def submit(self, function, plan, batch):
        future = futures.Future()
        self.sizes.append(len(batch))
        if error := self.fault(batch):
            future.set_exception(error)
        else:
            # Every fit is said to take 10 ms.
            future.set_result((function(plan, batch)[0], 0.01 * len(batch)))
        return future


@pytest.fixture(scope="module")
def processes():
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["none", "threads", "processes"])
def executor(request):
    if request.param == "threads":
        with futures.ThreadPoolExecutor(3) as pool:
            yield pool
    else:
        yield request.getfixturevalue("processes") if request.param == "processes" else None


def test_each_data_set_gets_its_exact_posterior_from_code_compiled_once():
    compile_cache._template.cache_clear()
    fits = by_key(jg.sample_many((line(*shop(k)) for k in range(20)), seed=0))
    assert compile_cache._template.cache_info().misses == 2
    assert sorted(fits) == list(range(20))
    assert len({fit.seed for fit in fits.values()}) == 20
    for number, fit in fits.items():
        (x, y), b = shop(number), fit.posterior["b"]
        error = (1 + x @ x) ** -0.5 / np.sqrt(fit.posterior.diagnostics("b").ess_bulk[0])
        assert abs(b.mean() - x @ y / (1 + x @ x)) < 4.5 * error
        assert fit.error is None and not fit.doubts


def test_bad_data_sets_are_reported_and_the_rest_equal_sample(executor):
    class Odd(Exception):
        def __init__(self, two, arguments):
            super().__init__(f"{two} {arguments}")

    def odd():
        raise Odd("very", "odd")

    class Lazy(UserDict):
        def __getitem__(self, key):
            return line([np.nan], [1.0]) if key == "lookup" else super().__getitem__(key)

    good = {"model": line(*shop(1)), "function": partial(line, *shop(2))}
    models = Lazy(
        gap=partial(line, [1, np.nan], [1, 2]),
        **good,
        start=jg.model(lambda: jg.factor("f", jg.param("b", jg.Normal(0, 1)) - np.inf))(),
        number=3,
        odd=odd,
        lookup=None,
    )
    fits = by_key(jg.sample_many(models, executor, seed=5, draws=500))
    assert fits.keys() == models.keys()
    words = {"gap": "'x' is missing", "start": "No valid start", "number": "needs a Model"}
    for key, word in (words | {"odd": "very odd", "lookup": "'x' is missing"}).items():
        assert word in str(fits[key].error)
        assert fits[key].posterior is None and fits[key].doubts == []
    local = by_key(jg.sample_many([None, *good.values()], seed=5, draws=500, cores=1))
    for number, key in enumerate(good, 1):
        assert fits[key].seed == local[number].seed
        assert_as_sample(fits[key], line(*shop(number)), draws=500)
    assert fits["model"].posterior.model is good["model"]


def test_a_posterior_from_a_worker_predicts_saves_and_extends(processes, tmp_path):
    (fit,) = jg.sample_many([partial(line, *shop(1))], processes, draws=500)
    assert fit.posterior.predict(x=np.ones(3), seed=0)["y"].shape == (4, 500, 3)
    fit.posterior.save(tmp_path / "fit.nc")
    longer = jg.sample(line(*shop(1)), 600, seed=fit.seed)
    for posterior in (fit.posterior, jg.load(tmp_path / "fit.nc", model=longer.model)):
        np.testing.assert_array_equal(jg.extend(posterior, 100)["b"], longer["b"])


@pytest.mark.parametrize("executor", [None, Pickling()])
def test_doubts_come_with_the_fit_and_not_as_warnings(executor):
    (fit,) = jg.sample_many([line(*shop(0))], executor, draws=10, method="metropolis")
    with pytest.warns(jg.ConvergenceWarning) as caught:
        assert_as_sample(fit, line(*shop(0)), draws=10, method="metropolis")
    assert "\n".join(fit.doubts) == str(caught[0].message)


def test_models_are_taken_as_needed_and_let_go():
    taken = []

    def endless():
        for number in itertools.count():
            taken.append(weakref.ref(model := line(*shop(number))))
            yield model

    fits = jg.sample_many(endless(), cores=2, draws=10)
    assert not taken
    assert sum(1 for _ in itertools.islice(fits, 20)) == 20
    gc.collect()
    assert len(taken) <= 24
    assert sum(reference() is not None for reference in taken) <= 6
    fits.close()


def test_a_slow_fit_holds_up_no_other_and_leaving_stops_it():
    begun, threads = threading.Event(), []

    def slow():
        threads.append(threading.current_thread())
        begun.set()
        return jg.model(lambda: jg.param("b", jg.Normal(0, 1), 50))()

    def quick():
        begun.wait()
        raise ValueError

    # Left alone, the thinned chain would run for hours.
    fits = jg.sample_many([slow, quick], cores=2, method="metropolis", thin=10**8)
    assert next(fits).key == 1
    fits.close()
    threads[0].join(120)
    assert not threads[0].is_alive()


def test_a_generator_that_fails_says_so_after_the_fits_before_it():
    seen = []
    with pytest.raises(jg.ModelError, match="missing") as caught:
        seen.extend(jg.sample_many(line([x], [1.0]) for x in (1.0, 2.0, np.nan, 3.0)))
    assert sorted(by_key(seen)) == [0, 1]
    assert "functools.partial" in caught.value.__notes__[0]


def test_small_fits_travel_in_batches_and_one_that_kills_its_worker_is_singled_out():
    models = [line(*shop(0))] * 40
    fatal = next(fit.seed for fit in jg.sample_many([None] * 40, seed=0) if fit.key == 30)
    pool = Pickling(lambda batch: fatal in dict(batch) and OSError("killed"))
    fits = by_key(jg.sample_many(models, pool, seed=0, draws=10))
    assert max(pool.sizes) > 8
    assert len(fits) == 40
    assert [key for key, fit in fits.items() if fit.error] == [30]


def test_functions_that_all_see_the_last_data_set_are_refused():
    with pytest.raises(jg.ModelError, match=r"for 0 and 1 build the same model.* last value"):
        jg.sample_many([lambda: line(*shop(k)) for k in range(3)])  # noqa: B023
    numbers = iter(range(3))
    fits = by_key(jg.sample_many([lambda: line(*shop(next(numbers))) for _ in range(3)]))
    for number in range(3):
        assert_as_sample(fits[number], line(*shop(number)))


def test_a_broken_pool_costs_only_time():
    pool = Pickling(lambda batch: len(pool.sizes) > 2 and futures.BrokenExecutor())
    with pytest.warns(RuntimeWarning, match="goes on in this process") as caught:
        fits = by_key(jg.sample_many([line(*shop(k)) for k in range(8)], pool))
    assert len(caught) == 1
    for number in range(8):
        assert_as_sample(fits[number], line(*shop(number)))


def test_a_model_that_a_worker_would_build_otherwise_or_cannot_get_is_an_error():
    models = []
    for centre in (1.0, 2.0):
        models.append(jg.model(lambda: jg.param("b", jg.Normal(centre, 1)))())  # noqa: B023
    models.append(partial(lambda lock: models[0], threading.Lock()))
    fits = by_key(jg.sample_many(models, Pickling()))
    assert "built another model" in str(fits[0].error)
    assert fits[1].error is None
    assert "cannot be sent" in str(fits[2].error)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"draws": 0}, "draws=0"),
        ({"seed": -1}, "seed=-1"),
        ({"cores": 0}, "cores=0"),
        ({"thin": 2}, "method='metropolis'"),
        ({"drawz": 2}, "drawz= is not an option"),
        ({"checkpoint": "a.nc"}, "checkpoint= is not an option"),
        ({"executor": 2}, "executor=2"),
        ({"models": line(*shop(0))}, "use jg.sample"),
    ],
)
def test_a_bad_option_is_refused_before_any_fit(options, words):
    with refused(words):
        jg.sample_many(**{"models": []} | options)


@pytest.mark.parametrize("executor", [None, Pickling()])
def test_a_function_from_a_generator_keeps_the_loop_variable_as_it_was_yielded(executor):
    plain = (lambda: line(*shop(k)) for k in range(4))  # noqa: B023
    decorated = (jg.model(lambda: line(*shop(k))) for k in range(4))  # noqa: B023
    for models in plain, decorated:
        for fit in jg.sample_many(models, executor, cores=1):
            assert_as_sample(fit, line(*shop(fit.key)))


def test_a_generator_serves_as_a_seed():
    model, rng = line(*shop(0)), partial(np.random.default_rng, 0)
    np.testing.assert_array_equal(*(jg.sample(model, seed=rng())["b"] for _ in range(2)))
    first, second = (next(jg.sample_many([model], seed=rng())).seed for _ in range(2))
    assert first == second
