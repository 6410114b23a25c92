"""Distributions on their own, beside SciPy. A row is the total over five families.

Each side builds its distribution once. SciPy has its frozen classic distributions, and its newer,
faster classes where it offers them.
"""

from functools import partial

import numpy as np

from .measure import Clock, Feature

METHODS = {
    "log_prob": ("logpdf", "logpdf"),
    "sample": ("rvs", "sample"),
    "log_cdf": ("logcdf", "logcdf"),
    "quantile": ("ppf", "icdf"),
}


def in_jigo():
    import jigo as jg

    return [jg.Normal(1, 2), jg.Gamma(3, 0.5), jg.Beta(2, 5), jg.StudentT(4, 1, 2), jg.Poisson(6)]


def in_scipy():
    from scipy import stats

    frozen = stats.norm(1, 2), stats.gamma(3, scale=2), stats.beta(2, 5), stats.t(4, 1, 2)
    return [*frozen, stats.poisson(6)]


def in_new_scipy():
    from scipy import stats

    gamma, beta, t, poisson = map(
        stats.make_distribution, (stats.gamma, stats.beta, stats.t, stats.poisson)
    )
    return [
        stats.Normal(mu=1, sigma=2),
        2 * gamma(a=3),
        beta(a=2, b=5),
        2 * t(df=4) + 1,
        poisson(mu=6),
    ]


def arguments(method, size):
    rng, shape = np.random.default_rng(0), None if size == 1 else size
    if method == "quantile":
        return [rng.random(shape) for _ in range(5)]
    return [d.rvs(shape, random_state=rng) for d in in_scipy()]


def job(families, method, name, size):
    names = [name] * 4 + [name.replace("pdf", "pmf")]
    calls = [getattr(d, name) for d, name in zip(families(), names, strict=True)]
    if method == "sample":
        keyword = {in_jigo: "seed", in_scipy: "random_state", in_new_scipy: "rng"}[families]
        shape, rng = () if size == 1 else size, {keyword: np.random.default_rng(0)}
        return lambda: [call(shape, **rng) for call in calls]
    pairs = list(zip(calls, arguments(method, size), strict=True))
    return lambda: [call(x) for call, x in pairs]


FEATURES = [
    Feature(
        f"Distribution.{method}",
        "values",
        # SciPy takes seconds for each million quantiles.
        (1, 100_000 if method == "quantile" else 1_000_000),
        (Clock.AGAIN,),
        {
            "jigo": partial(job, in_jigo, method, method),
            "SciPy": partial(job, in_scipy, method, classic),
            "SciPy's new classes": partial(job, in_new_scipy, method, new),
        },
    )
    for method, (classic, new) in METHODS.items()
]
