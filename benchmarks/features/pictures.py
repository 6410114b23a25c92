"""Plots, each drawn to a PNG at 100 dots an inch, and the report.

ArviZ draws the same variables. What it needs simulated is simulated by NumPy, within its time.
"""

import io
from functools import partial

import numpy as np

from . import inputs, models
from .inputs import ROWS
from .measure import Clock, Feature

NAMES = ["mu", "tau", "b", "sigma"]
FIRST = (Clock.FIRST,)


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=100)


def repeated(draws, times):
    """A longer run, with the same distribution and no ties."""
    rng = np.random.default_rng(0)
    longer = {name: np.tile(x, (1, times) + (1,) * (x.ndim - 2)) for name, x in draws.items()}
    return {name: x * rng.normal(1, 1e-3, x.shape) for name, x in longer.items()}


def chain_groups(draws):
    times = draws // inputs.DRAWS
    diverging = np.tile(inputs.stats(ROWS[0])["diverging"], times)
    return repeated(inputs.draws(ROWS[0]), times), {"diverging": diverging}


def jigo_chains(name, draws, **options):
    import jigo as jg

    model = models.in_jigo(**models.data(ROWS[0]))
    post = jg.Posterior(model, *chain_groups(draws), backend="native", method="nuts")
    return lambda: drawn(getattr(jg.plots, name)(post, NAMES, **options))


def arviz_chains(name, draws):
    import arviz as az

    groups = dict(zip(("posterior", "sample_stats"), chain_groups(draws), strict=True))

    def plot():
        prior = {"prior": prior_draws()} if name == "plot_prior_posterior" else {}
        drawn(figure_of(getattr(az, name)(az.from_dict(groups | prior), var_names=NAMES)))

    return plot


def prior_draws():
    rng, shape = np.random.default_rng(0), (1, inputs.DRAWS)
    return {
        "mu": rng.normal(0, 5, shape),
        "tau": rng.lognormal(0, 0.3, shape),
        "b": rng.normal(0, 5, (*shape, 3)),
        "sigma": abs(rng.normal(0, 2, shape)),
    }


def figure_of(collection):
    return collection.viz["figure"].item()


def jigo_rows(name, arguments, rows, **options):
    import jigo as jg

    post = inputs.posterior(rows)()
    return lambda: drawn(getattr(jg.plots, name)(post, *arguments, **options))


def arviz_rows(name, groups, rows, **options):
    import arviz as az

    tree, data = inputs.tree(rows), models.data(rows)
    if name == "plot_ppc_dist":
        # It shows 50 data sets, so no more need be simulated.
        tree = tree.isel(draw=slice(13), missing_dims="ignore")

    def plot():
        full = inputs.with_outcomes(tree, data, *groups) if groups else tree
        drawn(figure_of(getattr(az, name)(full, **options)))

    return plot


def matplotlib_regression(rows):
    from matplotlib.figure import Figure

    data, draws = models.data(rows), inputs.pooled(rows)

    def plot():
        x, figure = data["X"][:, 0], Figure()
        grid, axes = np.linspace(x.min(), x.max(), 100), figure.subplots()
        mean = draws["a"][:, :1] + draws["b"][:, :1] * grid
        for values in np.random.default_rng(0).normal(mean, draws["sigma"][:, None]), mean:
            axes.fill_between(grid, *np.quantile(values, [0.025, 0.975], axis=0), alpha=0.3)
        axes.plot(grid, mean.mean(0), label="mean")
        axes.scatter(x, data["y"], 5, label="data")
        axes.legend()
        drawn(figure)

    return plot


def jigo_report(rows):
    import jigo as jg

    return partial(jg.report, inputs.posterior(rows)(), inputs.FOLDER / "report.html")


def arviz_report(rows):
    from .scripts import report

    tree, data = inputs.tree(rows), models.data(rows)
    groups = "log_likelihood", "posterior_predictive"
    path = inputs.FOLDER / "report.html"
    return lambda: report(inputs.with_outcomes(tree, data, *groups), NAMES, "a", path)


def of_chains(ours, theirs, **options):
    sides = {"jigo": partial(jigo_chains, ours, **options), "ArviZ": partial(arviz_chains, theirs)}
    return Feature(f"plots.{ours}", "draws", (4000, 40_000), FIRST, sides)


def of_rows(name, peer, job, *arguments, **options):
    sides = {"jigo": partial(jigo_rows, name, arguments, **options), peer: job}
    return Feature(f"plots.{name}", "rows", ROWS, FIRST, sides)


FEATURES = [
    of_chains("trace", "plot_trace_dist"),
    of_chains("rank", "plot_rank"),
    of_chains("density", "plot_dist"),
    of_chains("pair", "plot_pair", limit=None),
    of_chains("prior_posterior", "plot_prior_posterior"),
    of_rows(
        "forest",
        "ArviZ",
        partial(arviz_rows, "plot_forest", (), var_names=["a"], combined=True),
        "a",
    ),
    of_rows("predictive", "ArviZ", partial(arviz_rows, "plot_ppc_dist", ["posterior_predictive"])),
    of_rows(
        "calibration",
        "ArviZ",
        partial(arviz_rows, "plot_loo_pit", ["posterior_predictive", "log_likelihood"]),
    ),
    of_rows("regression", "Matplotlib by hand", matplotlib_regression, "X", column=0),
    Feature("report", "rows", ROWS, FIRST, {"jigo": jigo_report, "ArviZ": arviz_report}),
]
