"""Building a model and running it forwards, for 4,000 draws.

NumPyro's predictions are vectorised and compiled. PyMC's, which loop over the draws in Python and
compile on every call, are slower, and are timed only through Bambi.
"""

from functools import partial

from . import inputs, models
from .inputs import DRAWS, ROWS
from .measure import Clock, Feature

BOTH = Clock.FIRST, Clock.AGAIN


def building(build):
    return lambda rows: partial(build, **models.data(rows))


def numpyro_forward(rows, known=True, new=False, unseen=False, derived=False):
    import jax
    from jax.random import key
    from numpyro.infer import Predictive

    models.double_precision()
    extra = 10 * unseen
    data = models.data(**inputs.new_rows(rows, extra)) if new else models.data(rows)
    model = partial(models.in_numpyro, y=None, groups=rows // 20, unseen=extra, derived=derived)
    sites = ["median"] if derived else None
    options = {"num_samples": DRAWS, "parallel": True, "return_sites": sites}
    run = jax.jit(lambda seed, draws, X, g: Predictive(model, draws, **options)(key(seed), X, g))
    draws = inputs.pooled(rows) if known else None
    return lambda: jax.device_get(run(0, draws, data["X"], data["g"]))


def jigo_simulate(rows):
    return partial(models.in_jigo(**models.data(rows)).simulate, DRAWS, seed=0)


def jigo_predict(rows, new=False, unseen=False):
    data = models.data(**inputs.new_rows(rows, 10 * unseen))
    given = {"X": data["X"], "g": data["g"]} if new else {}
    return partial(inputs.posterior(rows)().predict, seed=0, **given)


def jigo_derived(rows):
    fit = inputs.posterior(rows, derived=True)
    return lambda: fit()["median"]


def jigo_formula(rows):
    import jigo as jg

    return partial(jg.formula, models.FORMULA, models.table(rows))


def bambi_formula(rows):
    import bambi

    table = models.table(rows)
    return lambda: bambi.Model(models.FORMULA, table).build()


def jigo_formula_predict(rows):
    import jigo as jg

    new = models.table(**inputs.new_rows(rows)).drop(columns="y")
    return partial(jg.load(inputs.path(rows, "jigo.nc")).predict, new, seed=0)


def bambi_predict(rows):
    import arviz as az
    import bambi

    new = models.table(**inputs.new_rows(rows)).drop(columns="y")
    model = bambi.Model(models.FORMULA, models.table(rows))
    model.build()
    fit = az.from_netcdf(inputs.path(rows, "bambi.nc")).load()
    return partial(model.predict, fit, "response", new, inplace=False, random_seed=0)


def one_draw(rows):
    return {name: x[0] for name, x in inputs.pooled(rows).items()}


def jigo_log_density(rows):
    return partial(models.in_jigo(**models.data(rows)).log_density, one_draw(rows))


def numpyro_log_density(rows):
    import jax
    from numpyro.infer.util import log_density

    models.double_precision()
    data, values = models.data(rows) | {"groups": rows // 20}, one_draw(rows)
    joint = jax.jit(lambda values: log_density(models.in_numpyro, (), data, values)[0])
    return lambda: float(joint(values))


def predicting(name, **options):
    sides = {"jigo": jigo_predict, "NumPyro": numpyro_forward}
    return Feature(name, "rows", ROWS, BOTH, {k: partial(f, **options) for k, f in sides.items()})


def feature(name, clocks=BOTH, **sides):
    return Feature(name, "rows", ROWS, clocks, sides)


FEATURES = [
    feature(
        "build a Model",
        jigo=building(models.in_jigo),
        PyMC=building(models.in_pymc),
        stanli=building(models.in_stanli),
    ),
    feature("formula", jigo=jigo_formula, Bambi=bambi_formula),
    feature("simulate", jigo=jigo_simulate, NumPyro=partial(numpyro_forward, known=False)),
    predicting("predict, same rows"),
    predicting("predict, new rows", new=True),
    predicting("predict, new groups", new=True, unseen=True),
    feature("predict, formula", (Clock.FIRST,), jigo=jigo_formula_predict, Bambi=bambi_predict),
    feature("derived quantity", jigo=jigo_derived, NumPyro=partial(numpyro_forward, derived=True)),
    feature("log_density", jigo=jigo_log_density, NumPyro=numpyro_log_density),
]
