"""`device=`. A second CPU device stands in for a GPU, and the last tests need a real one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jigo as jg
from jigo.diagnostics.ess_rhat import diagnose
from jigo.runtime.devices import accelerator

ROWS, COLUMNS = 2000, 3
SHORT = {"chains": 2, "warmup": 100, "seed": 0}
HAS_GPU = jax.default_backend() == "gpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="JAX finds no GPU")


@jg.model
def logistic(x, y):
    logits = jg.deterministic("logits", x @ jg.param("b", jg.Normal(0, 1), COLUMNS))
    jg.observe("y", jg.Bernoulli(logits=logits), y)


def regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, COLUMNS))
    return logistic(x, rng.logistic(size=ROWS) < x @ [1.0, -0.5, 0.0])


@pytest.fixture(scope="module")
def on_cpu():
    return jg.sample(regression(), seed=1)["b"]


def assert_same_means(draws, reference):
    variances = [x.var((0, 1)) / diagnose(x).ess_bulk for x in (draws, reference)]
    assert (abs(draws.mean((0, 1)) - reference.mean((0, 1))) < 4 * np.sqrt(sum(variances))).all()


def assert_close_gaussian(draws, reference):
    """The posterior is nearly Gaussian, so an approximation is well within its spread."""
    spread = reference.std((0, 1))
    assert (abs(draws.mean((0, 1)) - reference.mean((0, 1))) < 0.2 * spread).all()
    np.testing.assert_allclose(draws.std((0, 1)), spread, rtol=0.15)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("device")


@pytest.fixture(scope="module")
def stand_in(folder):
    environment = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.inference.stand_in", folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
    )
    return pickle.loads(output)


@pytest.mark.parametrize("job", ["sample", "variational", "extend", "executor"])
def test_the_data_stay_on_the_device_and_one_small_array_goes_each_way(stand_in, job):
    calls = stand_in[job]
    assert len(calls) > 20
    for call in calls:
        assert call["ran_on"] == call["data_on"] == {1}
        assert call["sent"] in ([COLUMNS], [COLUMNS + ROWS // 10])
        assert call["received"] == [1 + COLUMNS]
        assert sum(size for _, size in call["data"]) >= ROWS * COLUMNS
        # Written into the code, each number would take 16 characters.
        assert call["code"] < 16 * ROWS
    # Variational inference has a kernel for a batch and one for all rows.
    assert len({tuple(call["data"]) for call in calls}) == 1 + (job == "variational")


def test_the_results_are_those_of_the_cpu(stand_in, on_cpu):
    assert stand_in["backends"] == ("xla", "xla", "native")
    assert stand_in["batch_size"] == ROWS // 10
    assert_same_means(stand_in["draws"], on_cpu)
    assert_close_gaussian(stand_in["fit"], on_cpu)


def test_nothing_goes_to_the_device_that_jax_prefers_unless_asked(stand_in):
    assert not stand_in["default"]
    for job in ("xla", "helpers"):
        assert {device for call in stand_in[job] for device in call["ran_on"]} == {0}


def test_extending_resuming_and_an_executor_give_the_draws_of_one_run(stand_in):
    for draws in stand_in["same"]:
        np.testing.assert_array_equal(draws, stand_in["draws"][:, :30])
    assert "a run with device='cpu:1', but this one has the default device" in stand_in["refusal"]


def test_extending_needs_the_device_of_the_fit(stand_in, folder):
    with pytest.raises(jg.ModelError, match=r"made with device='cpu:1'.* on a machine that has it"):
        jg.extend(jg.load(folder / "run.nc", model=regression()))


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
@pytest.mark.parametrize("method", [jg.sample, jg.variational])
def test_a_missing_gpu_is_refused_before_anything_is_compiled(method):
    model = regression()
    with pytest.raises(jg.ModelError, match=r'no GPU.*pip install "jax\[cuda12\]"'):
        method(model, device="gpu")
    assert not model.cache._values


def test_cpu_is_the_default(on_cpu):
    np.testing.assert_array_equal(jg.sample(regression(), seed=1, device="cpu")["b"], on_cpu)
    assert accelerator("cpu:0") is accelerator(jax.devices("cpu")[0]) is None


def test_methods_without_gradients_are_refused(monkeypatch):
    monkeypatch.setattr("jigo.methods.registry.accelerator", lambda device: device)
    for method in ("metropolis", "gibbs"):
        with pytest.raises(jg.ModelError, match=r"device= is not an option .* Leave it out"):
            jg.sample(regression(), method=method, device="gpu:0")
    with pytest.raises(jg.ModelError, match=r"need Gibbs steps.* Leave device= out"):
        jg.sample(jg.model(lambda: jg.param("n", jg.Poisson(3)))(), device="gpu:0")


@pytest.mark.parametrize("device", ["cpu:0", pytest.param("gpu:0", marks=needs_gpu)])
def test_a_gradient_on_the_device_is_the_native_one(device):
    model, point = regression(), np.array([0.3, -1.0, 2.0])
    there, here = (model.density(device=name).posterior(point) for name in (device, None))
    for found, expected in zip(there, here, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10)


@needs_gpu
def test_a_gpu_samples_the_same_posterior(on_cpu):
    assert_same_means(jg.sample(regression(), seed=0, device="gpu")["b"], on_cpu)


@needs_gpu
def test_a_gpu_fits_the_same_gaussian(on_cpu):
    fit = jg.variational(regression(), batch_size=ROWS // 10, seed=0, device="gpu")
    assert_close_gaussian(fit["b"], on_cpu)
