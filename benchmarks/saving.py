"""Saving and loading a posterior, against ArviZ's `to_netcdf` and `from_netcdf`.

ArviZ gets its tree ready-made, writes without compression, and does not wait for the disk. jigo's
times include its checksums and `fsync`. Run: python -m benchmarks.saving
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np

import jigo as jg

CHAINS, DRAWS = 4, 1000


@jg.model
def groups(labels, y):
    group = jg.group("group", labels)
    mu, tau = jg.param("mu", jg.Normal(0, 5)), jg.param("tau", jg.HalfNormal(1))
    a = jg.param("a", jg.Normal(mu, tau), dims="group")
    jg.observe("y", jg.Normal(a[group], jg.param("sigma", jg.HalfNormal(1))), y)


def posterior(count, rng):
    model = groups([f"group {k % count}" for k in range(10 * count)], rng.normal(size=10 * count))
    draws = {s.name: rng.random((CHAINS, DRAWS, *s.shape)) for s in model.program.parameters}
    stats = {name: rng.random((CHAINS, DRAWS)) for name in ("lp", "energy", "step_size", "n_steps")}
    return jg.Posterior(model, draws, stats, backend="native", method="nuts")


def read(path):
    with az.from_netcdf(path) as tree:
        return tree.load()


def milliseconds(job):
    return f"{1000 * min(timeit.repeat(job, number=1, repeat=5)):,.1f} ms"


if __name__ == "__main__":
    print("| parameters | file | `save` | `to_netcdf` | `jg.load` | `from_netcdf` |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "jigo.nc"), Path(folder, "arviz.nc")
        for count in 85, 1000, 10_000:
            post = posterior(count, np.random.default_rng(0))
            tree = post.to_arviz()
            jobs = (post.save, ours), (tree.to_netcdf, theirs), (jg.load, ours), (read, theirs)
            times = " | ".join(milliseconds(partial(*job)) for job in jobs)
            np.testing.assert_array_equal(read(ours).posterior["a"], post["a"])
            print(f"| {count + 3:,} | {ours.stat().st_size / 1e6:,.0f} MB | {times} |")
