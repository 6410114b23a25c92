import copy
import itertools
import pickle
import signal

import numpy as np
import pytest

import jigo as jg
from jigo.diagnostics.ess_rhat import diagnose
from jigo.mcmc.chains import Chain
from jigo.run.state import Run
from tests.inference.runs import KINDS, assert_same, models, quietly, sample, schools, step_until


@pytest.mark.parametrize("kind", KINDS)
def test_extending_gives_one_longer_run_and_leaves_the_first_alone(kind):
    short, long = sample(kind, 40), sample(kind, 100)
    assert_same(quietly(jg.extend, short, 60), long)
    assert_same(quietly(jg.extend, quietly(jg.extend, short, 1, cores=1), 59), long)
    assert_same(short, sample(kind, 40))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_posterior_can_be_extended(kind, tmp_path):
    name, options = KINDS[kind]
    functions = {key: x for key, x in options.items() if key in ("proposal", "conditionals")}
    sample(kind, 40).save(tmp_path / "fit.nc")
    loaded = jg.load(tmp_path / "fit.nc", model=models()[name])
    assert_same(quietly(jg.extend, loaded, 60, **functions), sample(kind, 100))
    for key in functions:
        with pytest.raises(jg.ModelError, match=f"made with {key}=.* Give the same again"):
            jg.extend(loaded)


def test_a_run_without_a_seed_is_extended_on_its_own_streams():
    short = sample("nuts", 40, seed=None)
    long = sample("nuts", 100, seed=short.continuation["settings"]["seed"])
    assert_same(quietly(jg.extend, short, 60), long)
    assert (sample("nuts", 40, seed=None)["mu"] != short["mu"]).any()


@pytest.mark.parametrize("kind", ["nuts", "metropolis", "gibbs within nuts"])
@pytest.mark.parametrize("more", [2, 100])
def test_ctrl_c_leaves_chains_out_of_step_and_extending_goes_on_with_all(kind, more, monkeypatch):
    def unevenly(run, *arguments):
        for chain, kept in zip(run.group.chains, (30, 0, 10), strict=True):
            step_until(run.group, chain, lambda x, kept=kept: x.kept >= kept and x.iterations >= 20)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "advance", unevenly)
        stopped = sample(kind, 1000)
    assert (stopped.chains, stopped.draws) == (2, 10)
    assert "interrupted after 10 draws in each of 2 chains" in stopped.doubts[0]
    assert_same(quietly(jg.extend, stopped, more), sample(kind, 10 + more))


def test_the_signal_does_not_land_in_the_middle_of_a_sweep(request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    calls, (_, options) = itertools.count(), KINDS["conditionals"]

    def draw_p(values, rng):
        if next(calls) == 100:
            signal.raise_signal(signal.SIGINT)
        return options["conditionals"]["p"](values, rng)

    stopped = sample("conditionals", 10**6, chains=1, conditionals={"p": draw_p})
    assert stopped.draws < 10**6
    longer = sample("conditionals", stopped.draws + 20, chains=1)
    assert_same(quietly(jg.extend, stopped, 20), longer)


def test_a_plain_fit_takes_no_snapshot_and_keeps_no_history(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Chain, "snapshot")
        post = sample("nuts", 10, warmup=5000)
    assert sum(state.nbytes for state in post.continuation["states"]) < 5000 * 10 * 8
    assert pickle.loads(pickle.dumps(post.continuation)).keys() == post.continuation.keys()
    assert copy.deepcopy(post.continuation)["kept"] == [10] * 3


def test_what_cannot_be_extended_is_refused(tmp_path):
    post = sample("nuts", 40)
    post.save(tmp_path / "fit.nc")
    with pytest.raises(jg.ModelError, match=r"model=my_model"):
        jg.extend(jg.load(tmp_path / "fit.nc"))
    with pytest.raises(jg.ModelError, match="method 'laplace', has no chains"):
        jg.extend(jg.laplace(models()["switch"], seed=0))
    with pytest.raises(jg.ModelError, match="needs a result of"):
        jg.extend(post.model)
    with pytest.raises(jg.ModelError, match="draws=0"):
        jg.extend(post, 0)
    with pytest.raises(jg.ModelError, match="GB"):
        jg.extend(post, 10**13)
    loaded = jg.load(tmp_path / "fit.nc", model=post.model)
    loaded.model = schools(scale=6.0)
    with pytest.raises(jg.ModelError, match="the prior of 'mu'"):
        jg.extend(loaded)


def least_ess(post):
    found = [diagnose(post.flat(name)) for name in post.parameters]
    return min(min(x.ess_bulk.min(), x.ess_tail.min()) for x in found)


@pytest.mark.parametrize("kind", ["nuts", "hmc"])
def test_target_ess_goes_on_until_it_is_reached_and_not_much_further(kind):
    post = sample(kind, 2, target_ess=2000, max_draws=10**5)
    assert 2000 <= least_ess(post) < 3500
    assert_same(post, sample(kind, post.draws))
    assert_same(post, sample(kind, 2, target_ess=2000, max_draws=10**5, cores=1))
    assert sample(kind, post.draws + 1, target_ess=100).draws == post.draws + 1
    assert least_ess(quietly(jg.extend, post, 1, target_ess=5000)) >= 5000


def test_a_target_that_is_not_reached_gives_one_warning():
    with pytest.warns(jg.ConvergenceWarning, match="1,000,000 was not reached in 2,000") as caught:
        post = jg.sample(models()["schools"], 100, seed=0, target_ess=1e6)
    assert post.draws == 2000
    assert [str(warning.message) for warning in caught] == ["\n".join(post.doubts)]
    assert caught[0].filename == __file__


def test_an_element_that_is_constant_does_not_hold_up_the_target():
    model = jg.model(lambda: jg.param("factor", jg.LKJCholesky(2, 2.0)))()
    post = jg.sample(model, 500, seed=0, target_ess=500)
    assert (post["factor"][..., 0, 1] == 0).all()
    assert post.draws == 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_ess": 0}, "target_ess=0"),
        ({"target_ess": np.nan}, "target_ess=nan"),
        ({"target_ess": 400, "max_draws": 5}, "max_draws=5 .* at least 10"),
        ({"max_draws": 50}, "limit for target_ess"),
        ({"target_ess": 400, "max_draws": 10**13}, "GB.* max_draws"),
        ({"executor": 4}, "executor=4"),
        ({"checkpoint": True}, "True is not valid"),
    ],
    ids=str,
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(jg.ModelError, match=message):
        sample("nuts", 10, **settings)
