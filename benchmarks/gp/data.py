"""The problems: synthetic ones, and the UCI sets in their standard splits."""

import os
from pathlib import Path

import numpy as np

from benchmarks.sampling.install import ROOT

FOLDER = Path(os.environ.get("JIGO_DATA", ROOT.parent / "shared" / "data")) / "uci"
SPLITS = {"yacht": 20, "energy": 20, "concrete": 20, "power-plant": 20, "protein": 5}

# The hyperparameters at which a gradient is timed. The kernel's variance is 1 and the mean is 0.
LENGTHSCALE, NOISE = 2.0, 0.1


def scattered(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 8))
    return X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=rows)


def series(rows):
    """Uneven times, already sorted, as the peers need them."""
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.exponential(0.1, rows))
    return x, np.sin(x) + 0.3 * rng.normal(size=rows)


def read(name):
    """A UCI set, with the outcome in its last column."""
    return np.loadtxt(FOLDER / f"{name}.csv", delimiter=",", skiprows=1)


def splits(name):
    """Training inputs and outcomes, then test ones, in Hernández-Lobato and Adams's splits."""
    table = read(name)
    state = np.random.RandomState(1)
    for _ in range(SPLITS[name]):
        train, test = np.split(table[state.permutation(len(table))], [round(0.9 * len(table))])
        yield train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


def scores(y, mean, sd):
    z = (y - mean) / sd
    return {
        "rmse": float(np.sqrt(np.mean((y - mean) ** 2))),
        "log_likelihood": float(np.mean(-0.5 * z**2 - np.log(sd * np.sqrt(2 * np.pi)))),
        "coverage": float(np.mean(np.abs(z) < 1.959964)),
    }
