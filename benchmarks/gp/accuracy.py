"""`GPRegressor()` at its defaults on the standard splits of the UCI regression sets."""

import numpy as np

from jigo.gp import GPRegressor

from . import data
from .timing import table


def run():
    rows = []
    for name, count in data.SPLITS.items():
        found, solvers = [], set()
        for X, y, X_test, y_test in data.splits(name):
            gp = GPRegressor().fit(X, y)
            found.append(list(data.scores(y_test, *gp.predict(X_test, return_std=True)).values()))
            solvers.add(gp.solver_)
        errors = np.std(found, axis=0, ddof=1) / np.sqrt(count)
        cells = [f"{a:.3f} ± {b:.3f}" for a, b in zip(np.mean(found, axis=0), errors, strict=True)]
        rows.append([name, f"{len(y) + len(y_test):,}", ", ".join(sorted(solvers)), *cells])
    header = ["data", "rows", "solver", "RMSE", "log-likelihood", "95% coverage"]
    table("Test scores: the mean over the splits, with its standard error", header, rows)
