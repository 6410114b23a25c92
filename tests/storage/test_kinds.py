"""Files of every kind predict as their results did, and go on doing so in every release."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import jigo as jg
from jigo import conjugate, gp, mixture, nn
from tests.modelling.helpers import refused
from tests.storage.kinds import FILES, KINDS, NEW, Cosine, X, expected, module, y

SCRIPT = """
import json, sys, jigo as jg
from tests.storage.kinds import FILES, KINDS, predictions
print(json.dumps({
    name: [
        predictions(name, jg.load(f"{folder}/{name}.nc", kind.model()))
        for folder in (FILES, sys.argv[1])
    ]
    for name, kind in KINDS.items()
}))
"""


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """What a new process predicts from each kept file, and from a copy that this one saved."""
    folder = tmp_path_factory.mktemp("again")
    for name, kind in KINDS.items():
        jg.load(FILES / f"{name}.nc", kind.model()).save(folder / f"{name}.nc")
    command = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT, folder]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", KINDS)
def test_a_file_predicts_as_its_result_did(fresh, name):
    kept, again = fresh[name]
    tolerance = 1e-4 if name.startswith(("net", "vae")) else 1e-8
    np.testing.assert_allclose(kept, expected()[name], tolerance, tolerance / 10)
    assert again == kept


def through_a_file(result, tmp_path, model=None):
    result.save(tmp_path / "result.nc")
    return jg.load(tmp_path / "result.nc", model)


@pytest.mark.parametrize("name", ["mixture_gibbs", "mixture_poisson", "lda"])
def test_a_mixture_loses_no_attribute(name, tmp_path):
    fitted = KINDS[name].make()
    np.testing.assert_equal(vars(through_a_file(fitted, tmp_path)), vars(fitted))


def test_settings_columns_and_random_states_come_back(tmp_path):
    frame = pd.DataFrame(X, columns=["幅", "a/b"])
    for generator in np.random.RandomState(3), np.random.default_rng(3):
        fitted = mixture.GaussianMixture(2, mean_prior=frame.mean(), random_state=generator)
        loaded = through_a_file(fitted.fit(frame), tmp_path)
        np.testing.assert_array_equal(loaded.sample(5)[0], fitted.sample(5)[0])
        np.testing.assert_array_equal(clone(loaded).fit(frame).means_, fitted.fit(frame).means_)
    with refused("feature names"):
        loaded.predict(frame[["a/b", "幅"]])


def test_a_prior_and_a_history_of_arms_come_back(tmp_path):
    prior = conjugate.NormalWishart([0, 0], [1, 2], 4, 1)
    history = prior.history(np.stack([X, X + 1], axis=1))
    for state in prior, history, history[5, 1]:
        loaded = through_a_file(state, tmp_path)
        assert repr(loaded) == repr(state) and repr(loaded.prior) == repr(state.prior)
        np.testing.assert_array_equal(loaded.log_evidence, state.log_evidence)


def test_a_gp_keeps_its_known_noise_jitter_and_settings(tmp_path):
    twice, kernel = np.tile(X, (2, 1)), gp.RBF(gp.Fixed([1.0, 2.0]), jg.Gamma(2, 1))
    noisy = gp.GPRegressor(kernel, optimize=False).fit(X, y, known_noise=y**2)
    jittered = gp.GPRegressor(kernel, noise_variance=0, optimize=False).fit(twice, np.tile(y, 2))
    assert jittered.jitter_ > 0
    for fitted in noisy, jittered:
        loaded = through_a_file(fitted, tmp_path)
        assert repr(loaded) == repr(fitted) and vars(loaded).keys() == vars(fitted).keys()
        np.testing.assert_allclose(loaded.predict(NEW, True), fitted.predict(NEW, True), 1e-9)


def test_a_kernel_of_ones_own_must_be_given_and_be_the_same():
    def evaluate(self, a, b):
        return self.variance

    with refused("'Cosine'", "model=kernel"):
        jg.load(FILES / "gp_own.nc")
    with refused("covariances differ"):
        jg.load(FILES / "gp_own.nc", type("Cosine", (Cosine,), {"evaluate": evaluate})())
    loaded = jg.load(FILES / "gp_own.nc", gp.GPRegressor(Cosine() + gp.RBF()))
    assert loaded.kernel.left.period == 3.0


def test_a_module_of_ones_own_must_be_given_and_be_the_same():
    for name, model, words in [
        ("net_own", None, ["'MLP'", "model=module"]),
        ("net_own", module(width=4), ["layers.0.weight"]),
        ("net_own", module(activation=jax.nn.relu), ["other outputs"]),
        ("vae_own", None, ["decoder", "model=(encoder, decoder)"]),
        ("vae_own", (None, module(1, 2, activation=jax.nn.relu)), ["other outputs"]),
    ]:
        with refused(*words):
            jg.load(FILES / f"{name}.nc", model)
    loaded = jg.load(FILES / "net_own.nc", nn.BayesianRegressor(network=module(seed=2)))
    np.testing.assert_allclose(loaded.network.layers[0].weight, module().layers[0].weight, 1e-6)


def test_a_network_that_was_just_trained_loses_no_attribute(tmp_path):
    fitted = KINDS["net_ensemble"].make()
    loaded = through_a_file(fitted, tmp_path)
    assert vars(loaded).keys() == vars(fitted).keys()
    np.testing.assert_equal(loaded.details_, fitted.details_)
    np.testing.assert_array_equal(loaded.interval(NEW), fitted.interval(NEW))


def test_what_cannot_be_saved_or_loaded_is_refused(tmp_path):
    class Mine(conjugate.BetaBernoulli):
        pass

    class Prior(jg.LogNormal):
        pass

    for estimator in mixture.LDA(), gp.GPRegressor(), nn.VAE(), nn.BayesianClassifier():
        with pytest.raises(NotFittedError):
            estimator.save(tmp_path / "no.nc")
    with refused("Mine", "no code"):
        Mine().save(tmp_path / "no.nc")
    with refused("setting kernel", "Prior", "set_params"):
        jg.load(FILES / "gp_sgpr.nc").set_params(kernel=gp.RBF(Prior(0, 1))).save(
            tmp_path / "no.nc"
        )
    with refused("takes no model="):
        jg.load(FILES / "beta.nc", model=Mine)
    assert not list(tmp_path.iterdir())
