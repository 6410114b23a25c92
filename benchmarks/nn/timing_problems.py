"""The data and the settings that both sides share. They follow jigo's defaults."""

import itertools
import statistics
import time

import numpy as np

from benchmarks.gp import data

DATA = data.FOLDER.parent

DROPOUT_LAYERS, VARIATIONAL_LAYERS = (64, 64, 64), (32, 32)
RATES, GIVEN_RATE = (0.005, 0.02, 0.08, 0.25), 0.02
SAMPLES = 200
TRAINING = {
    "concrete": {"epochs": 215, "batch_size": 64, "learning_rate": 0.01},
    "power-plant": {"epochs": 199, "batch_size": 178, "learning_rate": 0.01},
    "mnist": {"epochs": 25, "batch_size": 128, "learning_rate": 0.002},
}


def split(name):
    return next(data.splits(name))


def mnist():
    """Training images, then test ones."""
    files = (np.load(DATA / f"mnist_{name}.npz") for name in ("test_10k", "5k"))
    return [np.float32(file["images"].reshape(-1, 784) > 127) for file in files]


def prediction_problem():
    """Standardised rows, and a (weight, bias) for each layer."""
    X = split("power-plant")[2]
    rng = np.random.default_rng(0)
    layers = [
        (np.float32(rng.normal(0, (2 / inputs) ** 0.5, (outputs, inputs))), np.zeros(outputs, "f"))
        for inputs, outputs in itertools.pairwise((X.shape[1], *DROPOUT_LAYERS, 2))
    ]
    return np.float32((X - X.mean(0)) / X.std(0)), layers


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def time_prediction(predict):
    """The first call, and the median of nine more."""
    first, draws = timed(predict)
    later = statistics.median(timed(predict)[0] for _ in range(9))
    sd = float(draws.std(axis=0).mean())
    return {
        label: {"seconds": seconds, "milliseconds": 1e3 * seconds, "sd": sd}
        for label, seconds in (("first call", first), ("later calls", later))
    }
