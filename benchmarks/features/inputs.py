"""The fits and files that the features start from. Both sides get the same draws."""

import numpy as np

from ..sampling.install import WORK
from . import models

FOLDER = WORK / "features"
ROWS = 500, 5000
DRAWS = 4000


def path(rows, name):
    return FOLDER / f"{rows}-{name}"


def new_rows(rows, unseen=0):
    """As many rows as were fitted, in the known groups and in `unseen` more."""
    return {"seed": 1, "rows": rows, "groups": rows // 20 + unseen}


def prepare():
    import jigo as jg

    FOLDER.mkdir(exist_ok=True)
    for rows in ROWS:
        post = jg.sample(models.in_jigo(**models.data(rows)), seed=0)
        np.savez(path(rows, "draws.npz"), **post)
        np.savez(path(rows, "stats.npz"), **post.stats)
        table = models.table(rows)
        table.to_csv(path(rows, "table.csv"), index=False)
        models.table(**new_rows(rows)).drop(columns="y").to_csv(path(rows, "new.csv"), index=False)
        jg.sample(jg.formula(models.FORMULA, table), seed=0).save(path(rows, "jigo.nc"))
        _as_bambi(rows, table).to_netcdf(path(rows, "bambi.nc"))


def _as_bambi(rows, table):
    import arviz as az

    found, levels = draws(rows), sorted(set(table["g"]))
    effects = found["a"][..., [int(level[1:]) for level in levels]] - found["mu"][..., None]
    named = {"Intercept": found["mu"], "1|g": effects, "1|g_sigma": found["tau"]}
    named |= {"sigma": found["sigma"]} | {f"x{k}": found["b"][..., k] for k in range(3)}
    groups = {"posterior": named, "sample_stats": stats(rows), "observed_data": {"y": table["y"]}}
    dims = {"1|g": ["g_dim"], "y": ["__obs__"]}
    return az.from_dict(groups, dims=dims, coords={"g_dim": levels})


def draws(rows):
    return dict(np.load(path(rows, "draws.npz")))


def stats(rows):
    return dict(np.load(path(rows, "stats.npz")))


def pooled(rows):
    return {name: x.reshape(DRAWS, *x.shape[2:]) for name, x in draws(rows).items()}


def posterior(rows, **options):
    """A function that gives jigo's fit anew, with nothing remembered from an earlier call."""
    import jigo as jg

    parts = models.in_jigo(**models.data(rows), **options), draws(rows), stats(rows)
    return lambda: jg.Posterior(*parts, backend="native", method="nuts")


def tree(rows):
    import arviz as az

    observed = {"y": models.data(rows)["y"]}
    groups = {"posterior": draws(rows), "sample_stats": stats(rows), "observed_data": observed}
    return az.from_dict(groups)


def with_outcomes(tree, data, *groups):
    """The tree with the named groups added. NumPy computes them, faster than any library does."""
    import xarray as xr

    found = {name: x.values for name, x in tree.posterior.data_vars.items()}
    mean, sigma = found["a"][..., data["g"]] + found["b"] @ data["X"].T, found["sigma"][..., None]
    recipes = {
        "posterior_predictive": lambda: np.random.default_rng(0).normal(mean, sigma),
        "log_likelihood": lambda: (
            -0.5 * ((data["y"] - mean) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))
        ),
    }
    coords = {"chain": tree.posterior.chain, "draw": tree.posterior.draw}
    coords["y_dim_0"] = tree.observed_data.y_dim_0
    tree = tree.copy()
    for group in groups:
        tree[group] = xr.Dataset({"y": (tuple(coords), recipes[group]())}, coords)
    return tree
