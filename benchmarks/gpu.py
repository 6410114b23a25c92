"""Large data and networks on a GPU, beside NumPyro and PyTorch on the same card.

It runs in your own environment, since the right builds of JAX and PyTorch depend on the card. Times
include compilation. Without a GPU, `--device cpu:1` takes the same path if `XLA_FLAGS` is
`--xla_force_host_platform_device_count=2`.
"""

import argparse
import os
import time

import numpy as np

import jigo as jg

from .gp.timing import table

COLUMNS, CHAINS, DRAWS, WARMUP = 50, 2, 300, 300


def logistic(X, y):
    jg.observe("y", jg.Bernoulli(logits=X @ jg.param("b", jg.Normal(0, 1), COLUMNS)), y)


def with_jigo(X, y, device):
    model = jg.Model(logistic, X, y)
    return jg.sample(model, DRAWS, chains=CHAINS, warmup=WARMUP, device=device, seed=0)["b"]


def with_numpyro(X, y, device):
    import jax
    import numpyro
    from numpyro import distributions, infer

    def model(X, y):
        b = numpyro.sample("b", distributions.Normal(0, 1).expand([COLUMNS]))
        numpyro.sample("y", distributions.Bernoulli(logits=X @ b), obs=y)

    options = {"num_chains": CHAINS, "chain_method": "vectorized", "progress_bar": False}
    with jax.enable_x64(True), jax.default_device(device.partition(":")[0]):
        run = infer.MCMC(infer.NUTS(model), num_warmup=WARMUP, num_samples=DRAWS, **options)
        run.run(jax.random.key(0), *jax.device_put((X, y)))
        return np.asarray(run.get_samples(group_by_chain=True)["b"])


def sampling(rows, device):
    from jigo.diagnostics.ess_rhat import diagnose

    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, COLUMNS))
    y = rng.logistic(size=rows) < X @ rng.normal(0, 0.2, COLUMNS)
    sides = {
        "jigo, its own CPU code": (with_jigo, None),
        f"jigo, {device}": (with_jigo, device),
        f"NumPyro, {device}": (with_numpyro, device),
    }
    lines, first = [], None
    for name, (fit, where) in sides.items():
        start = time.perf_counter()
        draws = fit(X, y, where)
        seconds, ess = time.perf_counter() - start, diagnose(draws).ess_bulk
        mean, variance = draws.mean((0, 1)), draws.var((0, 1)) / ess
        first = first or (mean, variance)
        gap = np.max(abs(mean - first[0]) / np.sqrt(variance + first[1]))
        lines.append([name, f"{seconds:.3g}", f"{ess.min() / seconds:,.1f}", f"{gap:.1f}"])
    header = ["", "seconds", "least bulk ESS a second", "largest gap from the CPU's means, in MCSE"]
    table(f"Logistic regression on {rows:,} rows of {COLUMNS} columns.", header, lines)


def networks(device):
    import torch

    from .nn import timing

    if device.startswith("gpu"):
        torch.set_default_device("cuda")
    timing.dropout()
    timing.vae()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--no-networks", action="store_true")
    options = parser.parse_args()
    # JAX would take most of the card's memory from PyTorch and from jigo's other processes.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # This loads the sampler, which no side should pay for.
    with_jigo(np.ones((2, COLUMNS)), [0, 1], None)
    for rows in options.rows:
        sampling(rows, options.device)
    if not options.no_networks:
        networks(options.device)


if __name__ == "__main__":
    main()
