"""Calls from several threads at once give what they give one after another.

This file is also a script, since only a fresh process has yet to import everything.
"""

import io
import subprocess
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import threadpoolctl

import jigo as jg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = X[:, 0] + RNG.normal(size=60)
COUNTS = RNG.poisson(2, (20, 10))


def line(x, y=None):
    mean = jg.deterministic("mean", x @ jg.param("b", jg.Normal(0, 1), 2))
    jg.observe("y", jg.Normal(mean, jg.param("sigma", jg.HalfNormal(1))), y)


def fit():
    return jg.sample(jg.Model(line, X, Y), 200, seed=0)


def picture(post):
    file = io.BytesIO()
    jg.plots.forest(post, "b").savefig(file, format="raw", dpi=40)
    return file.getvalue()


def saved(post):
    with tempfile.TemporaryDirectory() as folder:
        post.save(path := Path(folder, "fit.nc"))
        return jg.load(path)["b"]


JOBS = {
    "predict": lambda post: post().predict(x=X[:5], seed=0)["y"],
    "derived": lambda post: post()["mean"],
    "summary": lambda post: post().summary().to_numpy(),
    "loo": lambda post: jg.loo(post()).elpd,
    "laplace": lambda post: jg.laplace(post().model, 50, seed=0)["b"],
    "variational": lambda post: jg.variational(post().model, draws=50, seed=0)["b"],
    "smc": lambda post: jg.smc(post().model, 50, seed=0)["b"],
    "plot": lambda post: picture(post()),
    "save": lambda post: saved(post()),
    "gp": lambda _: jg.gp.GPRegressor(restarts=0).fit(X, Y).predict(X, return_std=True),
    "mixture": lambda _: jg.mixture.GaussianMixture(2, random_state=0).fit(X).score_samples(X),
    "lda": lambda _: jg.mixture.LDA(2, random_state=0).fit_transform(COUNTS),
    "conjugate": lambda _: jg.conjugate.BetaBernoulli(1, 1).update(Y > 0).interval(),
}


def main():
    # scikit-learn looks into pandas without importing it, and fails if it finds it half loaded.
    import pandas  # noqa: F401

    warnings.simplefilter("ignore", jg.ConvergenceWarning)
    names, first = [*JOBS] * 2, []
    start = threading.Barrier(len(names))

    def shared():
        """Threads race to fit, and then all use the posterior that came first."""
        if not first:
            first.append(fit())
        return first[0]

    def run(name):
        start.wait()
        return JOBS[name](shared)

    with ThreadPoolExecutor(len(names)) as pool:
        together = list(pool.map(run, names))
    post = fit()
    alone = {name: job(lambda: post) for name, job in JOBS.items()}
    for name, result in zip(names, together, strict=True):
        if name == "gp":
            # It uses the threads of BLAS, unless another fit is holding them to one.
            np.testing.assert_allclose(result, alone[name], atol=1e-6)
        else:
            np.testing.assert_array_equal(result, alone[name], name)
    # Each library of BLAS has got its threads back.
    assert len({x["num_threads"] for x in threadpoolctl.threadpool_info()}) == 1


BATCHES = """
import jax.numpy as jnp, numpy as np, jigo as jg

@jg.model
def determinants():
    stack = jnp.exp(jg.param("s", jg.Normal(0, 1))) * np.tile(np.eye(32), (128, 1, 1))
    jg.factor("f", -1e-4 * jg.deterministic("d", jnp.linalg.slogdet(stack)[1].sum()))

post = jg.sample(determinants(), 50, warmup=50, cores=4, seed=0)
np.testing.assert_allclose(post["d"], 32 * 128 * post["s"], atol=1e-8)
"""


def test_chains_and_chunks_take_turns_at_batched_factorisations():
    """Side by side, they hang in the oldest supported JAX on two cores."""
    subprocess.run([sys.executable, "-c", BATCHES], check=True, timeout=120)


def test_first_calls_from_many_threads_agree_with_calls_in_turn():
    subprocess.run([sys.executable, __file__], check=True, timeout=600)


if __name__ == "__main__":
    main()
