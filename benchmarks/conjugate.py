"""Time conjugate updates on ten million observations against NumPy checking and summing them.

The baselines compute only the plain sums. An update also finds what the evidence needs, such as
the log factorials of counts, and keeps its digits when the mean is huge.
"""

import time

import numpy as np

from jigo import conjugate

ROWS = 10_000_000


def finite(x):
    return np.isfinite(x).all()


def cases(rng):
    """Name, prior, arguments of the update, and NumPy's check and sums of the same arguments."""
    beta, gamma = conjugate.BetaBernoulli(1, 1), conjugate.GammaPoisson(1, 1)
    flips = rng.integers(2, size=ROWS)
    for x in (flips, flips.astype(float), flips.reshape(-1, 100)):
        name = f"BetaBernoulli, {x.dtype}" + ", 100 arms" * (x.ndim == 2)
        yield name, beta, (x,), lambda x: (((x == 0) | (x == 1)).all(), x.sum(axis=0))
    counts = rng.poisson(4, ROWS)
    yield (
        "BetaBernoulli, binomial counts",
        beta,
        (counts, counts + flips),
        lambda x, n: (((x >= 0) & (x <= n)).all(), x.sum(), n.sum()),
    )
    yield (
        "DirichletCategorical, codes",
        conjugate.DirichletCategorical(np.ones(5)),
        (rng.integers(5, size=ROWS),),
        lambda x: (((x >= 0) & (x < 5)).all(), np.bincount(x)),
    )
    yield "GammaPoisson, int64", gamma, (counts,), lambda x: ((x >= 0).all(), x.sum())
    yield (
        "GammaPoisson, float64",
        gamma,
        (counts.astype(float),),
        lambda x: (finite(x), ((x >= 0) & (x == np.floor(x))).all(), x.sum()),
    )
    times = rng.exponential(size=ROWS)
    yield (
        "GammaPoisson, with exposure",
        gamma,
        (counts, times),
        lambda x, t: ((x >= 0).all(), finite(t), (t > 0).all(), x.sum(), t.sum()),
    )
    yield (
        "GammaExponential",
        conjugate.GammaExponential(1, 1),
        (times,),
        lambda x: (finite(x), (x >= 0).all(), x.sum()),
    )
    known = conjugate.NormalKnownVariance(0, 1, 1)
    yield "NormalKnownVariance", known, (times,), lambda x: (finite(x), x.sum())
    unknown = conjugate.NormalGamma(0, 1, 1, 1)
    yield "NormalGamma", unknown, (times,), lambda x: (finite(x), x.sum(), x @ x)
    X = rng.standard_normal((ROWS, 3))
    yield (
        "NormalWishart, 3 dimensions",
        conjugate.NormalWishart(np.zeros(3), 1, 4, 1),
        (X,),
        lambda X: (finite(X), X.sum(axis=0), X.T @ X),
    )
    yield (
        "LinearRegression, 3 predictors",
        conjugate.LinearRegression(np.zeros(3), 1, 1, 1),
        (X, times),
        lambda X, y: (finite(X), finite(y), X.T @ X, y @ X, y @ y),
    )


def seconds(function, arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main():
    print("| update | jigo (ms) | NumPy (ms) | jigo / NumPy |\n| --- | ---: | ---: | ---: |")
    for name, prior, arguments, baseline in cases(np.random.default_rng(0)):
        runs = [[seconds(f, arguments) for f in (prior.update, baseline)] for _ in range(7)]
        ours, theirs = 1000 * np.min(runs, axis=0)
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
