import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

from jigo import ModelError
from jigo.nn import VAE, BayesianClassifier, BayesianRegressor, mc_dropout

HAS_GPU = jax.default_backend() == "gpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="JAX finds no GPU")
X = np.random.default_rng(0).random((200, 4), np.float32)
USES = {
    "regressor": lambda device: (
        BayesianRegressor("dropout", epochs=5, device=device).fit(X, X[:, 0]).predict(X)
    ),
    "classifier": lambda device: (
        BayesianClassifier(epochs=5, device=device).fit(X, X[:, 0] > 0.5).predict_proba(X)
    ),
    "vae": lambda device: VAE(2, epochs=5, device=device).fit(X).reconstruct(X),
    "mc_dropout": lambda device: mc_dropout(eqx.nn.Dropout(), X, seed=0, device=device),
}

ON_A_SECOND_DEVICE = """
import equinox as eqx, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
second, used, filter_jit = jax.devices("cpu")[1], set(), eqx.filter_jit

def watched(function, **options):
    def call(*arguments):
        result = filter_jit(function, **options)(*arguments)
        used.add((function.__name__, *jax.tree.leaves(result)[0].devices()))
        return result
    return call

eqx.filter_jit = watched
from jigo.nn import VAE, BayesianRegressor, mc_dropout
from jigo.nn.training import backends
backends._MOST_PRODUCTS = 0
X = np.random.default_rng(0).random((4, 2), np.float32)
BayesianRegressor(network=(), epochs=1, device=second).fit(X, X[:, 0]).predict(X)
VAE(1, (), epochs=1, device=second).fit(X).transform(X)
mc_dropout(eqx.nn.Dropout(), X, device=second)
assert used == {(name, second) for name in ("advance", "_outputs", "encode", "_draw")}, used
"""


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
@pytest.mark.parametrize("use", USES)
def test_a_missing_gpu_is_an_error(use):
    with pytest.raises(ModelError, match="JAX finds no GPU"):
        USES[use]("gpu")


@needs_gpu
@pytest.mark.parametrize("use", USES)
def test_a_gpu_agrees_with_the_cpu(use):
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(USES[use]("gpu"), USES[use]("cpu"), atol=1e-2)


def test_all_the_work_is_done_on_the_chosen_device():
    subprocess.run([sys.executable, "-c", ON_A_SECOND_DEVICE], check=True)
