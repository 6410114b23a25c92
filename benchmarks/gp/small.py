"""`GPRegressor()` at its defaults on 10 to 200 rows, scored on up to 400 of the others."""

import numpy as np
from sklearn import datasets

from jigo.gp import GPRegressor

from . import data
from .timing import table

#: Training rows, and the number of random splits.
SIZES = {10: 20, 20: 20, 50: 10, 200: 4}
TEST_ROWS = 400


def sine():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1000, 1))
    return X, np.sin(2 * np.pi * X[:, 0]) + 0.15 * rng.normal(size=1000)


def uci(name):
    values = data.read(name)
    return values[:, :-1], values[:, -1]


def column_from_the_rest(bunch, column):
    return np.delete(bunch.data, column, axis=1), bunch.data[:, column]


#: The sets on which the hyperprior was chosen.
TUNED = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "concrete": lambda: uci("concrete"),
    "energy": lambda: uci("energy"),
    "yacht": lambda: uci("yacht"),
    "Friedman 1": lambda: datasets.make_friedman1(1000, noise=1, random_state=0),
    "sine": sine,
}
HELD_OUT = {
    "power-plant": lambda: uci("power-plant"),
    "protein": lambda: uci("protein"),
    "wine, alcohol": lambda: column_from_the_rest(datasets.load_wine(), 0),
    "breast cancer, texture": lambda: column_from_the_rest(datasets.load_breast_cancer(), 1),
    "Friedman 2": lambda: datasets.make_friedman2(1000, noise=125, random_state=0),
    "Friedman 3": lambda: datasets.make_friedman3(1000, noise=0.1, random_state=0),
}


def cell(X, y, rows):
    if rows >= len(y):
        return ""
    found = []
    for seed in range(SIZES[rows]):
        order = np.random.default_rng(seed).permutation(len(y))
        train, test = order[:rows], order[rows : rows + TEST_ROWS]
        prediction = GPRegressor().fit(X[train], y[train]).predict(X[test], return_std=True)
        scores = data.scores(y[test], *prediction)
        found.append([scores["coverage"], scores["rmse"] / y.std()])
    return "{:.1%} / {:.2f}".format(*np.mean(found, axis=0))


def run():
    header = ["data", "inputs", *(f"{rows} rows" for rows in SIZES)]
    for title, problems in ("Sets used in tuning", TUNED), ("Held-out sets", HELD_OUT):
        lines = []
        for name, load in problems.items():
            X, y = load()
            lines.append([name, str(X.shape[1]), *(cell(X, y, rows) for rows in SIZES)])
        table(f"{title}: 95% coverage / RMSE in standard deviations of y", header, lines)
