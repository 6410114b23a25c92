"""Summaries, comparison and predictive checks of 4,000 draws.

jigo computes the likelihoods and the simulated data that it needs, so ArviZ's time includes NumPy
computing them.
"""

from functools import partial

import numpy as np

from . import inputs, models
from .inputs import ROWS
from .measure import Clock, Feature

FIRST = (Clock.FIRST,)


def wide_draws(count):
    return {"x": np.random.default_rng(0).normal(size=(4, 1000, count))}


def jigo_summary(count):
    import jigo as jg

    model = jg.Model(lambda: jg.param("x", jg.Normal(0, 1), count))
    return jg.Posterior(model, wide_draws(count), {}, backend="native", method="nuts").summary


def arviz_summary(count):
    import arviz as az

    return partial(az.summary, az.from_dict({"posterior": wide_draws(count)}), round_to="none")


def jigo_to_arviz(rows):
    return inputs.posterior(rows)().to_arviz


def arviz_from_dict(rows):
    import arviz as az

    data, dims = models.data(rows), {"a": ["g"]}
    groups = {"posterior": inputs.draws(rows), "sample_stats": inputs.stats(rows)}
    groups["observed_data"] = {"y": data["y"]}
    return partial(az.from_dict, groups, dims=dims, coords={"g": np.arange(rows // 20)})


def jigo_compare(rows):
    import jigo as jg

    data = models.data(rows)
    parts = inputs.draws(rows), inputs.stats(rows)
    fits = {
        name: jg.Posterior(models.in_jigo(**given), *parts, backend="native", method="nuts")
        for name, given in rivals(data).items()
    }
    return partial(jg.compare, fits)


def rivals(data):
    return {"whole": data, "less a predictor": data | {"X": data["X"] * [1, 1, 0]}}


def arviz_compare(rows):
    import arviz as az

    tree, both = inputs.tree(rows), rivals(models.data(rows))
    return lambda: az.compare(
        {name: inputs.with_outcomes(tree, data, "log_likelihood") for name, data in both.items()}
    )


def with_jigo(name, rows):
    import jigo as jg

    return partial(getattr(jg, name), inputs.posterior(rows)())


def numpy_check(rows):
    """The statistics of `jg.check`, on as many simulated data sets."""
    data, draws = models.data(rows), {k: x[::4] for k, x in inputs.pooled(rows).items()}

    def check():
        mean = draws["a"][:, data["g"]] + draws["b"] @ data["X"].T
        simulated = np.random.default_rng(0).normal(mean, draws["sigma"][:, None])
        values = [(f(data["y"]), f(simulated, axis=1)) for f in (np.mean, np.std, np.min, np.max)]
        return [(np.quantile(x, [0.025, 0.5, 0.975]), np.mean(x >= seen)) for seen, x in values]

    return check


def arviz_coverage(rows):
    import arviz as az

    both = partial(inputs.with_outcomes, inputs.tree(rows), models.data(rows))
    return lambda: az.loo_pit(both("log_likelihood", "posterior_predictive"))


def numpy_log_likelihood(rows):
    return partial(inputs.with_outcomes, inputs.tree(rows), models.data(rows), "log_likelihood")


def feature(name, peer, job):
    return Feature(name, "rows", ROWS, FIRST, {"jigo": partial(with_jigo, name), peer: job})


FEATURES = [
    Feature(
        "summary",
        "parameters",
        (1000, 10_000),
        FIRST,
        {"jigo": jigo_summary, "ArviZ": arviz_summary},
    ),
    Feature(
        "to_arviz", "rows", ROWS, (Clock.AGAIN,), {"jigo": jigo_to_arviz, "ArviZ": arviz_from_dict}
    ),
    Feature("compare", "rows", ROWS, FIRST, {"jigo": jigo_compare, "ArviZ": arviz_compare}),
    feature("log_likelihood", "NumPy by hand", numpy_log_likelihood),
    feature("check", "NumPy by hand", numpy_check),
    feature("coverage", "ArviZ", arviz_coverage),
]
