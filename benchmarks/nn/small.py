"""Classification, and regression on few rows, at the defaults.

python -m benchmarks.nn.small [--methods ensemble laplace] [--data iris mcycle] [--splits 3]

The sets marked * had no part in choosing the defaults.
"""

import argparse
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.gp.data import FOLDER
from benchmarks.gp.timing import table
from jigo.nn import BayesianClassifier, BayesianRegressor, calibration
from jigo.nn.bnn.methods import METHODS


def csv(name):
    values = np.loadtxt(FOLDER.parent / f"{name}.csv", delimiter=",", skiprows=1)
    return values[:, :-1], values[:, -1]


def mnist():
    with np.load(FOLDER.parent / "mnist_5k.npz") as file:
        return file["images"][:, ::2, ::2].reshape(5000, -1).astype(float), file["labels"]


def bundled(load):
    return partial(load, return_X_y=True)


#: Each set's loader and the number of rows to train on. Up to 500 others are the test.
CLASSES = {
    "wine": (bundled(datasets.load_wine), 120),
    "cancer": (bundled(datasets.load_breast_cancer), 400),
    "digits": (bundled(datasets.load_digits), 1300),
    "credit": (partial(csv, "german_credit_numeric"), 700),
    "iris*": (bundled(datasets.load_iris), 75),
    "circles*": (partial(datasets.make_circles, 800, noise=0.1, random_state=0), 300),
    "mnist*": (mnist, 1000),
}
NUMBERS = {
    "diabetes": (bundled(datasets.load_diabetes), 50),
    "friedman1": (partial(datasets.make_friedman1, 600, noise=1, random_state=0), 100),
    "mcycle*": (partial(csv, "mcycle"), 80),
    "friedman3*": (partial(datasets.make_friedman3, 700, noise=0.1, random_state=0), 200),
    "power-plant*": (partial(csv, "uci/power-plant"), 50),
}


def detection(net, X, rng):
    """The AUC with which epistemic uncertainty tells X from rows moved 10 sds in any direction."""
    directions = rng.normal(size=X.shape)
    moved = X + 10 * X.std(axis=0) * directions / np.linalg.norm(directions, axis=1)[:, None]
    return roc_auc_score(np.repeat([0, 1], len(X)), net.uncertainty(np.r_[X, moved]).epistemic)


def measure(kind, method, load, rows, seed):
    X, y = load()
    sizes = {"train_size": rows, "test_size": min(len(y) - rows, 500)}
    X, X_test, y, y_test = train_test_split(X, y, random_state=seed, **sizes)
    net = kind(method, progress=False, random_state=seed).fit(X, y)
    far = detection(net, X_test, np.random.default_rng(seed))
    return calibration(net, X_test, y_test) | {"far_auc": far}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["ensemble"])
    names = [name.rstrip("*") for name in CLASSES | NUMBERS]
    parser.add_argument("--data", nargs="+", choices=names, default=names)
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    for kind, sets, scores in [
        (
            BayesianClassifier,
            CLASSES,
            ["accuracy", "calibration_error", "log_likelihood", "far_auc"],
        ),
        (BayesianRegressor, NUMBERS, ["rmse", "coverage", "log_likelihood", "far_auc"]),
    ]:
        lines = []
        for name in (name for name in sets if name.rstrip("*") in options.data):
            for method in options.methods:
                found = [measure(kind, method, *sets[name], s) for s in range(options.splits)]
                means = (np.mean([each[score] for each in found]) for score in scores)
                lines.append([name, str(sets[name][1]), method, *(f"{x:.3f}" for x in means)])
        table(f"{kind.__name__}: means over the splits", ["data", "rows", "method", *scores], lines)
