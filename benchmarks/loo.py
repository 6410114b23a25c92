"""Time leave-one-out in jigo and in arviz-stats, and measure jigo's memory on a million rows.

Run `python -m benchmarks.loo` from the repository root. The model is a regression with five
predictors and 100 group intercepts, and its 4,000 draws come from `jg.sample`. Each case runs in a
process of its own, whose peak memory includes Python, JAX, the data and the fit.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import jigo as jg


def regression(group, x, y):
    a = jg.param("a", jg.Normal(0, 1), shape=100)
    b = jg.param("b", jg.Normal(0, 1), shape=x.shape[1])
    jg.observe("y", jg.Normal(a[group] + x @ b, jg.param("sigma", jg.HalfNormal(1))), y)


def fitted(rows):
    rng = np.random.default_rng(0)
    group, x = rng.integers(100, size=rows), rng.normal(size=(rows, 5))
    y = rng.normal(rng.normal(size=100)[group] + x @ rng.normal(size=5))
    return jg.sample(jg.Model(regression, group, x, y), seed=0, progress=False)


def with_jigo(post, cores):
    return lambda: jg.loo(post, cores=cores).elpd


def with_arviz(post, _):
    """ArviZ is handed the log likelihood, and the time that it takes to compute is not counted."""
    import arviz_stats
    import xarray as xr

    tree = post.to_arviz()
    # ArviZ works row by row, so each row's draws lie together in memory.
    values = np.ascontiguousarray(np.moveaxis(jg.log_likelihood(post), -1, 0))
    tree["log_likelihood"] = xr.Dataset({"y": (("y_dim_0", "chain", "draw"), values)})
    return lambda: arviz_stats.loo(tree).elpd


def measure(prepare, rows, cores):
    run, times = prepare(fitted(rows), cores), []
    while sum(times) < 3:
        start = time.perf_counter()
        elpd = run()
        times.append(time.perf_counter() - start)
    unit = 1 if sys.platform == "darwin" else 1024
    return min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, elpd


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the largest case")
    cases = [
        *(
            (name, prepare, rows, cores)
            for rows in (1000, 20_000)
            for name, prepare, cores in [
                ("arviz-stats", with_arviz, 1),
                ("jigo", with_jigo, 1),
                ("jigo", with_jigo, 2),
            ]
        ),
        ("jigo", with_jigo, parser.parse_args().rows, 2),
    ]
    print("| rows | library | threads | seconds | peak GB | elpd |")
    print("| ---: | --- | ---: | ---: | ---: | ---: |")
    for name, prepare, rows, cores in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak, elpd = pool.submit(measure, prepare, rows, cores).result()
        print(
            f"| {rows:,} | {name} | {cores} | {seconds:.3g} | {peak:.2f} | {elpd:,.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
