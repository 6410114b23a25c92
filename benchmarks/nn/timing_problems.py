"""The data and the clock that both sides share."""

import gc
import itertools
import statistics
import time

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.gp import data

DATA = data.FOLDER.parent
SAMPLES = 200


def on_splits(name, splits, run):
    """The first time and the mean scores of `run(X, y, X_test)` -> seconds, means, sds."""
    times, scores = [], []
    for X, y, X_test, y_test in itertools.islice(data.splits(name), splits):
        seconds, mean, sd = run(X, y, X_test)
        times.append(seconds)
        scores.append(data.scores(y_test, mean, sd))
    return {"seconds": times[0]} | {k: statistics.mean(s[k] for s in scores) for k in scores[0]}


def images(name):
    """Binarised training images, then test ones."""
    if name == "digits":
        return np.split(np.float32(load_digits().data > 7), [-500])
    files = (np.load(DATA / f"mnist_{part}.npz") for part in ("test_10k", "5k"))
    return [np.float32(file["images"].reshape(-1, 784) > 127) for file in files]


def prediction_problem(rows, hidden):
    """Standardised rows, and a (weight, bias) for each layer."""
    X = next(data.splits("power-plant"))[2]
    rng = np.random.default_rng(0)
    layers = [
        (np.float32(rng.normal(0, (2 / inputs) ** 0.5, (outputs, inputs))), np.zeros(outputs, "f"))
        for inputs, outputs in itertools.pairwise((X.shape[1], *hidden, 2))
    ]
    return np.float32((X - X.mean(0)) / X.std(0))[:rows], layers


def timed(function, *arguments):
    # Neither side pays for collecting what its imports left behind.
    gc.collect()
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def time_prediction(predict):
    """The first call, and the median of five more."""
    first, draws = timed(predict)
    later = statistics.median(timed(predict)[0] for _ in range(5))
    sd = float(draws.std(axis=0).mean())
    return {"first call": {"seconds": first, "sd": sd}, "later": {"seconds": later, "sd": sd}}
