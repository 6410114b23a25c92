"""How each tool is compiled and called: 4 chains of 1,000 draws on 2 cores, default warm-up.

A tool is a function of a problem's name and a form ("centred", "noncentred" or None). It returns
`prepare(metric)`, which finishes compiling and returns `fit(seed)`, the part that is timed. That
returns a function which reads out the draws, each (chain, draw, ...), and the facts of the run.
Every tool is imported inside its function, so that a process pays only for its own.
"""

import importlib
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from .install import WORK, build_stan, cmdstan_home
from .peers.forms import answer_table
from .problems import PROBLEMS

CHAINS, DRAWS, CORES = 4, 1000, 2
STAN_METRICS = {"diagonal": "diag_e", "dense": "dense_e"}


def jigo(name, form):
    import jigo as jg

    from .jigo_models import MODELS

    model = MODELS[name](**PROBLEMS[name].data())

    def fit(seed):
        post = jg.sample(model, draws=DRAWS, chains=CHAINS, cores=CORES, seed=seed)
        return lambda: (
            {variable: post[variable] for variable in PROBLEMS[name].scored},
            _facts(post.stats["diverging"], post.stats["n_steps"]) | {"backend": post.backend},
        )

    return lambda metric: fit


def nutpie(name, form):
    import nutpie
    import pymc as pm

    with pm.Model(check_bounds=False) as model:
        _python_model("pymc_models", name, form)()
    compiled = nutpie.compile_pymc_model(model)

    def fit(adaptation, seed):
        trace = nutpie.sample(
            compiled,
            draws=DRAWS,
            chains=CHAINS,
            cores=CORES,
            seed=seed,
            adaptation=adaptation,
            save_warmup=False,
            progress_bar=False,
        )
        return lambda: (
            {variable.name: trace.posterior[variable.name].values for variable in model.free_RVs},
            _facts(trace.sample_stats.diverging, trace.sample_stats.n_steps),
        )

    return lambda metric: partial(fit, {"diagonal": "diag", "low rank": "low_rank"}[metric])


def numpyro(name, form):
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    numpyro.enable_validation(False)
    model = _python_model("numpyro_models", name, form)

    def prepare(metric):
        def chain(seed):
            forward = PROBLEMS[name].ode
            kernel = NUTS(model, dense_mass=metric == "dense", forward_mode_differentiation=forward)
            mcmc = MCMC(kernel, num_warmup=1000, num_samples=DRAWS, progress_bar=False)
            mcmc.run(jax.random.key(seed), extra_fields=("num_steps",))
            return mcmc.get_samples(), mcmc.get_extra_fields()

        # MCMC.run compiles again on every call, so the whole of a chain is compiled here instead.
        return partial(fit, jax.jit(chain).lower(0).compile())

    def fit(chain, seed):
        with ThreadPoolExecutor(CORES) as pool:
            seeds = range(seed * CHAINS, (seed + 1) * CHAINS)
            chains = list(pool.map(lambda seed: jax.block_until_ready(chain(seed)), seeds))
        draws, stats = jax.tree.map(lambda *arrays: np.stack(arrays), *chains)
        return lambda: (draws, _facts(stats["diverging"], stats["num_steps"]))

    return prepare


def cmdstan(name, form):
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    cmdstanpy.set_cmdstan_path(str(cmdstan_home()))
    folder = Path(os.environ.get("STAN_PROGRAMS", WORK / "stan"))
    model = cmdstanpy.CmdStanModel(exe_file=build_stan(stan_source(name, form), folder))
    data = _stan_data(name)

    def fit(metric, seed):
        result = model.sample(
            data,
            chains=CHAINS,
            parallel_chains=CORES,
            iter_sampling=DRAWS,
            seed=seed,
            metric=metric,
            show_progress=False,
        )
        table = result.draws().swapaxes(0, 1)
        return lambda: _read_stan(
            dict(zip(result.column_names, np.moveaxis(table, 2, 0), strict=True))
        )

    return lambda metric: partial(fit, STAN_METRICS[metric])


def stanli(name, form):
    import stanli

    source = stan_source(name, form).read_text()
    model = stanli.Model(stan_code=source, data=_stan_data(name), fast_math=True)

    def fit(metric, seed):
        result = model.sample(
            chains=CHAINS, parallel_chains=CORES, samples=DRAWS, seed=seed, metric=metric, refresh=0
        )
        labels = [*model.constrained_names, "divergent__", "n_leapfrog__"]
        return lambda: _read_stan({label: result[label].reshape(CHAINS, -1) for label in labels})

    return lambda metric: partial(fit, STAN_METRICS[metric])


TOOLS = {tool.__name__: tool for tool in (jigo, nutpie, numpyro, cmdstan, stanli)}


def stan_source(name, form):
    if name in ("earn_height", "logearn_interaction", "mesquite"):
        name = "flat_regression"
    suffix = "_noncentred" if form == "noncentred" else ""
    return Path(__file__).parent / "peers" / "stan" / f"{name}{suffix}.stan"


def _python_model(module, name, form):
    model = getattr(importlib.import_module(f"{__package__}.peers.{module}"), name)
    choice = {"centred": form == "centred"} if form else {}
    return partial(model, **PROBLEMS[name].data(), **choice)


def _stan_data(name):
    """The problem's data with its sizes, and with indices that start at 1."""
    data = PROBLEMS[name].data()
    if name == "sat":
        data = {"y": answer_table(**data)}
    data["N"] = len(data["u" if name == "hmm_drive" else "y"])
    if name in ("irt", "sat"):
        data["I"], data["J"] = data["y"].shape
    if "X" in data:
        data["K"] = data["X"].shape[1]
    if "node1" in data:
        data["edges"] = len(data["node1"])
    if "floor" in data:
        data["floor_measure"] = data.pop("floor")
    indices = data.keys() & {"group", "county", "node1", "node2"}
    return data | {index: data[index] + 1 for index in indices}


def _read_stan(columns):
    """Draws and facts from Stan's columns, which have labels like `mu` and `theta[1]`."""
    variables = {}
    for label, column in columns.items():
        if not label.endswith("__"):
            variables.setdefault(label.partition("[")[0], []).append(column)
    draws = {
        name: parts[0] if len(parts) == 1 else np.stack(parts, axis=-1)
        for name, parts in variables.items()
    }
    return draws, _facts(columns["divergent__"], columns["n_leapfrog__"])


def _facts(diverging, steps):
    return {"divergences": int(np.sum(diverging)), "gradients": int(np.sum(steps))}
