"""Times mean-field variational inference to a given ELBO, beside NumPyro and PyMC.

    python -m benchmarks.variational

Each tool runs in a new process, with its caches on disk warm. The clock starts after the imports
and covers building the model, compiling and optimising. jigo runs at its defaults until it stops by
itself, and the target is one nat below the ELBO that it ends with. A peer tries Adam at several
learning rates, and is credited with its compilation and the time at which the best of them first
passed the target: its tuning and its stopping are free. One scorer judges all peers' iterates.
"""

import json
import subprocess
import sys
import time
import warnings
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

import numpy as np

from .sampling import install
from .sampling.problems import PROBLEMS

NAMES = ("logistic", "wells", "hierarchical", "kidiq")
#: Each rate falls as 1 / (1 + step / DECAY), and runs for SECONDS.
RATES, DECAY, SECONDS = (0.01, 0.1, 1.0, 10.0), 1000, 0.5
STEPS_PER_LOOK, MARGIN = 100, 1.0


def jigo(name, sweep):
    import jigo as jg

    from .sampling.jigo_models import MODELS

    variational, data = jg.variational, PROBLEMS[name].data()
    start = time.perf_counter()
    post = variational(MODELS[name](**data), seed=0)
    return {"seconds": time.perf_counter() - start, "elbo": post.elbo[-1]}


def numpyro(name, sweep):
    import jax
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    numpyro.enable_x64()
    numpyro.enable_validation(False)
    model = _peer_model("numpyro_models", name)
    start = time.perf_counter()
    svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(1.0), Trace_ELBO())
    # Under jit the start is one compilation, in place of one for each operation.
    first = jax.jit(svi.init)(jax.random.key(0))

    def steps(state, rate):
        svi.optim = numpyro.optim.Adam(lambda step: rate / (1 + step / DECAY))
        return jax.lax.scan(lambda s, _: svi.update(s), state, length=STEPS_PER_LOOK)[0]

    compiled = jax.jit(steps).lower(first, 1.0).compile()
    seconds = time.perf_counter() - start

    def read(state):
        params = svi.get_params(state)
        names = [key.removesuffix("_auto_loc") for key in params if key.endswith("_auto_loc")]
        return {n: (params[f"{n}_auto_loc"], params[f"{n}_auto_scale"]) for n in names}

    def advance(state, rate):
        return jax.block_until_ready(compiled(state, rate))

    return {"seconds": seconds, "iterates": _sweep(lambda: first, advance, read) if sweep else []}


def pymc(name, sweep):
    import pymc as pm
    import pytensor

    build = _peer_model("pymc_models", name)
    start = time.perf_counter()
    with pm.Model(check_bounds=False) as model:
        build()
        advi = pm.ADVI(random_seed=0)
    rate = pytensor.shared(np.float64(0))
    # Without the score, the step function reuses one random draw for ever.
    step = advi.objective.step_function(obj_optimizer=pm.adam(learning_rate=rate), score=True)
    arrays = [v for v in step.get_shared() if isinstance(v.get_value(), np.ndarray)]
    initial = [v.get_value() for v in arrays]
    step()
    seconds, group = time.perf_counter() - start, advi.approx.groups[0]

    def restart():
        for variable, value in zip(arrays, initial, strict=True):
            variable.set_value(value)
        return 0, None

    def advance(state, first_rate):
        rate.set_value(first_rate / (1 + state[0] / DECAY))
        for _ in range(STEPS_PER_LOOK):
            step()
        return state[0] + STEPS_PER_LOOK, [group.params_dict[k].get_value() for k in ("mu", "rho")]

    def read(state):
        mean, rho = state[1]
        places = {rv.name: group.ordering[model.rvs_to_values[rv].name][1] for rv in model.free_RVs}
        return {n: (mean[at], np.logaddexp(0, rho[at])) for n, at in places.items()}

    return {"seconds": seconds, "iterates": _sweep(restart, advance, read) if sweep else []}


def _peer_model(module, name):
    model = getattr(import_module(f"{__package__}.sampling.peers.{module}"), name)
    # With 20 rows in each group, the centred form is the better one.
    form = {"centred": True} if name == "hierarchical" else {}
    return partial(model, **PROBLEMS[name].data(), **form)


def _sweep(restart, advance, read):
    """For each rate, the seconds spent and the means and sds at ever longer intervals."""
    iterates = []
    for rate in RATES:
        state, seconds, last = restart(), 0.0, 0.0
        while seconds < SECONDS:
            start = time.perf_counter()
            state = advance(state, rate)
            seconds += time.perf_counter() - start
            if seconds > 1.1 * last:
                fit = {n: [np.ravel(x).tolist() for x in pair] for n, pair in read(state).items()}
                iterates.append((seconds, fit))
                last = seconds
    return iterates


def _scorer(name):
    """The ELBO of given means and sds, on the log scale for a positive parameter."""
    from jigo.approximations.evaluation import BatchEvaluator
    from jigo.approximations.gaussian import Gaussian
    from jigo.approximations.variational import antithetic_noise
    from jigo.passes import COORDINATE_PRESERVING_PASSES

    from .sampling.jigo_models import MODELS

    density = MODELS[name](**PROBLEMS[name].data()).density(COORDINATE_PRESERVING_PASSES)
    target, size = BatchEvaluator(density.posterior), len(density.owners)
    noise = antithetic_noise(500, size, np.random.default_rng(0))

    def score(fit):
        gaussian = Gaussian(*np.hstack([fit[site.name] for site in density.parameters]))
        with np.errstate(all="ignore"):
            elbo = target(gaussian.transform(noise))[0].mean() + gaussian.log_normaliser + size / 2
        return np.nan_to_num(elbo, nan=-np.inf)

    return score


def _run(tool, name, sweep):
    flags = {"PYTENSOR_FLAGS": f"base_compiledir={install.WORK / 'pytensor'}"}
    command = [sys.executable, "-m", __spec__.name, tool, name, str(int(sweep))]
    output = subprocess.check_output(command, env=install.child_environment() | flags, text=True)
    return json.loads(output.splitlines()[-1])


def main():
    print("| posterior | target ELBO | jigo | NumPyro | PyMC | better peer / jigo |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    _run("jigo", NAMES[0], sweep=False)
    for name in NAMES:
        own, score = _run("jigo", name, sweep=True), _scorer(name)
        target, cells, times = own["elbo"] - MARGIN, [], []
        _run("pymc", name, sweep=False)
        for peer in ("numpyro", "pymc"):
            run = _run(peer, name, sweep=True)
            scored = [(seconds, score(fit)) for seconds, fit in run["iterates"]]
            reached = [seconds for seconds, elbo in scored if elbo >= target]
            times.append((run["seconds"] + min(reached, default=SECONDS), not reached))
            short = f", {target - max(elbo for _, elbo in scored):.3g} nats short"
            cells.append(f"{times[-1][0]:.2f} s" if reached else f"> {times[-1][0]:.2f} s{short}")
        best, failed = min(times)
        ratio = f"{'> ' * failed}{best / own['seconds']:.1f}x"
        row = [name, f"{target:.1f}", f"{own['seconds']:.2f} s", *cells, ratio]
        print(f"| {' | '.join(row)} |", flush=True)
    print(
        "\n" + ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "numpyro", "pymc"))
    )


if __name__ == "__main__":
    if Path(sys.prefix).resolve() != install.PYTHON.parents[1].resolve():
        install.install_packages()
        sys.exit(subprocess.call([install.PYTHON, "-m", __spec__.name, *sys.argv[1:]]))
    elif len(sys.argv) > 1:
        warnings.simplefilter("ignore")
        tool = {tool.__name__: tool for tool in (jigo, numpyro, pymc)}[sys.argv[1]]
        print(json.dumps(tool(sys.argv[2], sweep=sys.argv[3] == "1")))
    else:
        main()
