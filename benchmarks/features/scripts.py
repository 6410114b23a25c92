"""What one would write in place of jigo's commands, with Bambi, ArviZ and pandas.

python -m benchmarks.features.scripts fit 500
"""

import base64
import io
import sys

from . import inputs, models

SCALARS = ["Intercept", "x0", "x1", "x2", "sigma", "1|g_sigma"]


def report(tree, scalars, effects, path):
    """A page with the tables and the figures of jigo's report."""
    import arviz as az

    parts = [az.summary(tree, var_names=[*scalars, effects]).to_html(), str(az.loo(tree))]
    for collection in (
        az.plot_trace_dist(tree, var_names=scalars),
        az.plot_forest(tree, var_names=[effects], combined=True),
        az.plot_ppc_dist(tree),
        az.plot_loo_pit(tree),
    ):
        collection.viz["figure"].item().savefig(picture := io.BytesIO(), format="png", dpi=100)
        encoded = base64.b64encode(picture.getvalue()).decode()
        parts.append(f'<img src="data:image/png;base64,{encoded}">')
    path.write_text("\n".join(parts), "utf-8")


def bambi_model(rows):
    import bambi
    import pandas as pd

    return bambi.Model(models.FORMULA, pd.read_csv(inputs.path(rows, "table.csv")))


def saved(rows):
    import xarray as xr

    return xr.load_datatree(inputs.path(rows, "bambi.nc"))


def fit(rows):
    import arviz_stats

    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
    tree = bambi_model(rows).fit(1000, 400, chains=4, inference_method="nutpie", **options)
    tree.to_netcdf(inputs.FOLDER / "fit.nc")
    print(arviz_stats.summary(tree, var_names=SCALARS))


def summary(rows):
    import arviz_stats

    print(arviz_stats.summary(saved(rows), var_names=SCALARS))


def predict(rows):
    import pandas as pd

    new, tree, model = pd.read_csv(inputs.path(rows, "new.csv")), saved(rows), bambi_model(rows)
    model.build()
    tree = model.predict(tree, "response", new, inplace=False, random_seed=0)
    found = {
        name: x
        for group in tree.children.values()
        for name, x in group.data_vars.items()
        if "draw" in x.dims
    }
    new["mean"] = found["mu"].mean(("chain", "draw"))
    for name in "mu", "y":
        ends = found[name].quantile([0.025, 0.975], ("chain", "draw")).values
        new[f"{name}_low"], new[f"{name}_high"] = ends
    new.to_csv(inputs.FOLDER / "predictions.csv", index=False)


def page(rows):
    tree, model = saved(rows), bambi_model(rows)
    model.build()
    model.predict(tree, "response", random_seed=0)
    model.compute_log_likelihood(tree)
    report(tree, SCALARS, "1|g", inputs.FOLDER / "report.html")


def ready(tool, rows):
    """Import a library, build the regression and make its gradient ready to call."""
    data = models.data(rows)
    if tool == "jigo":
        return models.in_jigo(**data).explain()
    if tool == "stanli":
        model = models.in_stanli(**data)
        return model.log_prob_grad([0.0] * model.n_unconstrained)
    from jax.random import key
    from numpyro.infer.util import initialize_model

    models.double_precision()
    given = data | {"groups": rows // 20}
    return initialize_model(key(0), models.in_numpyro, model_kwargs=given)


if __name__ == "__main__":
    task, *words, size = sys.argv[1:]
    {f.__name__: f for f in (fit, summary, predict, page, ready)}[task](*words, int(size))
