"""1,000 small regressions of one shape, beside peers that compile their model once.

Run `python -m benchmarks.many` from the repository root. It takes under two minutes once the peers
of `benchmarks.sampling` are installed. Each tool has a process of its own and 2 cores, and fits 4
chains of 1,000 draws after 300 of warm-up to each data set. A slow peer is stopped early.
"""

import argparse
import json
import logging
import os
import subprocess
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from .sampling import install

FITS, ROWS, COLUMNS = 1000, 100, 3
CHAINS, DRAWS, WARMUP, CORES = 4, 1000, 300, 2
PEER_SECONDS = 8

STAN = """
data {
  int N;
  int K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  vector[K] b;
  real<lower=0> sigma;
}
model {
  b ~ normal(0, 5);
  sigma ~ normal(0, 2);
  y ~ normal_id_glm(X, 0, b, sigma);
}
"""


def data_set(number):
    rng = np.random.default_rng(number)
    X = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, COLUMNS))]
    return X, X @ rng.normal(size=COLUMNS + 1) + rng.normal(size=ROWS)


def on_threads(fit):
    """Whole fits side by side, which wastes less than chains side by side."""

    def run(data):
        with ThreadPoolExecutor(CORES) as pool:
            futures = [pool.submit(fit, number, *pair) for number, pair in enumerate(data)]
            try:
                yield from ((number, future.result()) for number, future in enumerate(futures))
            finally:
                pool.shutdown(cancel_futures=True)

    return run


# A tool gets ready, and returns a function from the data sets to (number, draws of b) for each.


def jigo(loop=False):
    import jigo as jg

    @jg.model
    def regression(X, y):
        b = jg.param("b", jg.Normal(0, 5), X.shape[1])
        jg.observe("y", jg.Normal(X @ b, jg.param("sigma", jg.HalfNormal(2))), y)

    def run(data):
        models = [partial(regression, *pair) for pair in data]
        if loop:
            fits = (jg.sample(model(), cores=CORES, seed=k) for k, model in enumerate(models))
            return enumerate(post["b"] for post in fits)
        return ((f.key, f.posterior["b"]) for f in jg.sample_many(models, cores=CORES, seed=0))

    # This loads the sampler. The regression is compiled inside the timing.
    jg.sample(jg.model(lambda: jg.param("x", jg.Normal(0, 1)))(), seed=0)
    return run


def _stan_data(X, y):
    return {"N": len(y), "K": X.shape[1], "X": X, "y": y}


def stanli():
    import stanli

    program = stanli.stan_to_mir(STAN, fast_math=True)

    def fit(seed, X, y):
        model = stanli.Model(mir=program, data=_stan_data(X, y), fast_math=True)
        result = model.sample(
            chains=CHAINS, parallel_chains=1, warmup=WARMUP, samples=DRAWS, seed=seed + 1, refresh=0
        )
        return np.stack([result[name] for name in model.constrained_names[:-1]], -1)

    return on_threads(fit)


def cmdstan():
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    cmdstanpy.set_cmdstan_path(str(install.cmdstan_home()))
    (source := install.WORK / "many.stan").write_text(STAN)
    model = cmdstanpy.CmdStanModel(exe_file=install.build_stan(source, install.WORK / "stan"))
    sizes = {"chains": CHAINS, "iter_warmup": WARMUP, "iter_sampling": DRAWS, "parallel_chains": 1}

    def fit(seed, X, y):
        result = model.sample(_stan_data(X, y), seed=seed, show_progress=False, **sizes)
        return result.stan_variable("b")

    return on_threads(fit)


def nutpie():
    import nutpie
    import pymc as pm

    with pm.Model(check_bounds=False) as model:
        X, y = map(pm.Data, ("X", "y"), data_set(0))
        b = pm.Normal("b", 0, 5, shape=COLUMNS + 1)
        pm.Normal("outcome", X @ b, pm.HalfNormal("sigma", 2), observed=y)
    compiled = nutpie.compile_pymc_model(model)
    sizes = {"chains": CHAINS, "tune": WARMUP, "draws": DRAWS, "cores": 1, "save_warmup": False}

    def fit(seed, X, y):
        trace = nutpie.sample(compiled.with_data(X=X, y=y), seed=seed, progress_bar=False, **sizes)
        return trace.posterior["b"].values

    return on_threads(fit)


def numpyro(vectorised=False):
    import jax
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    numpyro.enable_validation(False)

    def model(X, y):
        b = numpyro.sample("b", dist.Normal(0, 5).expand([X.shape[1]]))
        numpyro.sample("y", dist.Normal(X @ b, numpyro.sample("sigma", dist.HalfNormal(2))), obs=y)

    def chain(key, X, y):
        mcmc = MCMC(NUTS(model), num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, X, y)
        return mcmc.get_samples()["b"]

    def chains(seed, X, y):
        keys, one = jax.random.split(jax.random.key(seed), CHAINS), partial(chain, X=X, y=y)
        return jax.vmap(one)(keys) if vectorised else jax.lax.map(one, keys)

    compiled = jax.jit(chains).lower(0, *data_set(0)).compile()
    return on_threads(lambda *arguments: np.asarray(compiled(*arguments)))


TOOLS = {
    "jigo, sample_many": jigo,
    "jigo, a loop over sample": partial(jigo, loop=True),
    "stanli": stanli,
    "NumPyro, jitted over the data": numpyro,
    "NumPyro, with vmap over chains": partial(numpyro, vectorised=True),
    "PyMC + nutpie, with_data": nutpie,
    "CmdStan": cmdstan,
}


def measure(name):
    """The fits made, their seconds, and the RMS distance of their means from least squares."""
    warnings.simplefilter("ignore")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    data, run, means = list(map(data_set, range(FITS))), TOOLS[name](), {}
    began = time.perf_counter()
    for number, draws in (results := run(data)):
        means[number] = draws.reshape(-1, COLUMNS + 1).mean(0)
        seconds = time.perf_counter() - began
        if seconds > PEER_SECONDS and not name.startswith("jigo"):
            results.close()
            break
    errors = [mean - np.linalg.lstsq(*data[number])[0] for number, mean in means.items()]
    return len(means), seconds, np.sqrt(np.mean(np.square(errors)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", choices=TOOLS, help="time this one here, and print JSON")
    if tool := parser.parse_args().tool:
        print(json.dumps(measure(tool)))
        return
    install.install_packages()
    install.install_cmdstan()
    print("| tool | fits | seconds | ms a fit | over sample_many | RMS from least squares |")
    print("| --- " * 6 + "|")
    first = None
    for name in TOOLS:
        command = [install.PYTHON, "-m", __spec__.name, "--tool", name]
        output = subprocess.check_output(command, cwd=install.ROOT, env=install.child_environment())
        fits, seconds, error = json.loads(output.splitlines()[-1])
        first = first or seconds / fits
        figures = f"{seconds:.1f} | {1e3 * seconds / fits:.1f} | {seconds / fits / first:.1f}×"
        print(f"| {name} | {fits:,} | {figures} | {error:.4f} |", flush=True)


if __name__ == "__main__":
    main()
