"""How a hierarchical logistic regression with 1,000 groups scales from 100,000 to 1,000,000 rows.

Run `python -m benchmarks.scaling` from the repository root. Each measurement gets a fresh process,
so that its peak memory is its own. The fits are short: they measure cost, and do not converge.
"""

import argparse
import ctypes
import hashlib
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import jigo as jg
from jigo.compiler import aligned_zeros, helpers

GROUPS, PREDICTORS = 1000, 4
SHORT_FIT = {"draws": 30, "warmup": 60, "max_depth": 6, "seed": 0, "progress": False}


@jg.model
def logistic(group, x, y):
    group = jg.group("group", group)
    mu = jg.param("mu", jg.Normal(0, 2))
    tau = jg.param("tau", jg.HalfNormal(1))
    a = jg.param("a", jg.Normal(mu, tau), dims="group")
    b = jg.param("b", jg.Normal(0, 1), shape=PREDICTORS)
    jg.observe("y", jg.Bernoulli(logits=a[group] + x @ b), y)


def simulate(rows):
    rng = np.random.default_rng(0)
    group, x = rng.integers(GROUPS, size=rows), rng.normal(size=(rows, PREDICTORS))
    logits = rng.normal(-0.5, 0.7, GROUPS)[group] + x @ rng.normal(0, 0.5, PREDICTORS)
    return group, x, rng.logistic(size=rows) < logits


def seconds(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def gradient_seconds(kernel, helper_count):
    """The median time of the calls that fit in a second."""
    memory = [aligned_zeros(size) for size in (*kernel.sizes, kernel.scratch_size)]
    memory[0][:] = np.random.default_rng(0).normal(0, 0.3, len(memory[0]))
    pointers = [array.ctypes.data for array in (*memory, kernel.data)]
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(kernel.address)
    times, end = [], time.perf_counter() + 1
    with helpers(memory[3], helper_count):
        while time.perf_counter() < end:
            times.append(seconds(lambda: function(*pointers))[0])
    return np.median(times)


def measure(rows):
    warnings.simplefilter("ignore", jg.ConvergenceWarning)
    data = simulate(rows)
    bind, model = seconds(lambda: logistic(*data))
    compile_, kernel = seconds(lambda: model.density().posterior)
    alone, helped = (gradient_seconds(kernel, count) for count in (0, 1))
    # This also loads the sampler, which the timed fits should not pay for.
    jg.sample(model, chains=4, **SHORT_FIT)
    fits = [seconds(lambda n=n: jg.sample(model, chains=1, cores=n, **SHORT_FIT)) for n in (1, 2)]
    digests = {hashlib.sha256(posterior["a"].tobytes()).digest() for _, posterior in fits}
    unit = 1 if sys.platform == "darwin" else 1024
    return {
        "bind the data (s)": bind,
        "rewrite and compile (s)": compile_,
        "gradient (ms)": alone * 1e3,
        "gradient with a helper thread (ms)": helped * 1e3,
        "one chain, `cores=1` (s)": fits[0][0],
        "one chain, `cores=2` (s)": fits[1][0],
        "peak memory (GB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9,
    }, len(digests) == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        (small, large), identical = zip(*pool.map(measure, sizes), strict=True)
    print(f"| | {sizes[0]:,} rows | {sizes[1]:,} rows | ratio |")
    print("| --- | ---: | ---: | ---: |")
    for name in small:
        print(
            f"| {name} | {small[name]:.3g} | {large[name]:.3g} | {large[name] / small[name]:.1f} |"
        )
    print("| same draws on 1 and 2 cores |", *(f"{'yes' if x else 'NO'} |" for x in identical), "|")
    print(
        f"\nThe fits are short: {SHORT_FIT['warmup']} iterations of warm-up and "
        f"{SHORT_FIT['draws']} draws, at `max_depth={SHORT_FIT['max_depth']}`. Peak memory is that "
        "of the whole process, data included, through a fit of four chains and both single ones."
    )
    sys.exit(not all(identical))


if __name__ == "__main__":
    main()
