"""`BayesianRegressor` at its defaults on the standard splits of the UCI regression sets.

python -m benchmarks.nn.accuracy [--methods ensemble nuts] [--data yacht] [--splits 3]
"""

import argparse
import itertools
import time
import warnings

import numpy as np

from benchmarks.gp import data
from benchmarks.gp.timing import table
from jigo import ConvergenceWarning
from jigo.nn import BayesianRegressor, calibration
from jigo.nn.bnn.methods import METHODS

HEADER = ["method", "data", "splits", "RMSE", "log-likelihood", "95% coverage"]
HEADER += ["log-likelihood as a normal", "coverage as a normal", "CPU seconds a fit"]


def measure(method, X, y, X_test, y_test):
    start = time.process_time()
    net = BayesianRegressor(method, progress=False).fit(X, y)
    seconds = time.process_time() - start
    own = calibration(net, X_test, y_test)
    normal = data.scores(y_test, *net.predict(X_test, return_std=True))
    scores = [found[name] for found in (own, normal) for name in ("log_likelihood", "coverage")]
    return [own["rmse"], *scores, seconds]


def row(method, name, splits):
    found = np.array([measure(method, *s) for s in itertools.islice(data.splits(name), splits)])
    cells = [f"{mean:.3f}" for mean in found.mean(axis=0)[:-1]]
    if len(found) > 1:
        errors = found.std(axis=0, ddof=1)[:-1] / np.sqrt(len(found))
        cells = [f"{cell} ± {error:.3f}" for cell, error in zip(cells, errors, strict=True)]
    return [method, name, str(len(found)), *cells, f"{found[:, -1].mean():.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["ensemble"])
    parser.add_argument("--data", nargs="+", choices=data.SPLITS, default=list(data.SPLITS))
    parser.add_argument("--splits", type=int, help="only the first so many; by default all")
    options = parser.parse_args()
    warnings.simplefilter("once", ConvergenceWarning)
    for method in options.methods:
        rows = [row(method, name, options.splits) for name in options.data]
        table("Test scores: the mean over the splits, with its standard error", HEADER, rows)
