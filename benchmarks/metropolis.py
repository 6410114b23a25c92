"""Times Metropolis beside a plain NumPy loop and BlackJAX, in least bulk ESS per second.

    python -m benchmarks.metropolis

All run four chains and are already compiled. jigo's time includes its warm-up and its convergence
check. The peers start at the posterior mean with the best normal proposal, 2.38**2 / d times the
true covariance, both for free. BlackJAX gets the better of threads and `vmap`. "Error" is the
largest distance of a mean from a long run of NUTS, in Monte Carlo standard errors.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from .sampling import install
from .sampling.problems import PROBLEMS

CHAINS, SEEDS = 4, (1, 2, 3)
PRECISION = np.linalg.inv(0.9 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10))))
LOGISTIC = PROBLEMS["logistic"].data()


def two_modes(xp, x):
    return xp.logaddexp(-0.5 * (x - 2) @ (x - 2), -0.5 * (x + 2) @ (x + 2))


def correlated(xp, x):
    return -0.5 * x @ PRECISION @ x


def logistic(xp, x):
    logits = x[0] + LOGISTIC["X"] @ x[1:]
    return -0.5 * x @ x - xp.logaddexp(0, (1 - 2 * LOGISTIC["y"]) * logits).sum()


def numpy_loop(density, start, root, seed, steps=20_000):
    rng, draws = np.random.default_rng(seed), np.empty((CHAINS, steps, len(start)))
    for chain in draws:
        moves = rng.standard_normal(chain.shape) @ root.T
        x, height = start, density(start)
        for step, threshold in enumerate(-rng.standard_exponential(steps)):
            trial = x + moves[step]
            if (new_height := density(trial)) - height > threshold:
                x, height = trial, new_height
            chain[step] = x
    return draws


def blackjax_runs(density, start, root, steps=100_000):
    import blackjax
    import jax

    walk = blackjax.additive_step_random_walk.normal_random_walk(density, root)

    def chain(key):
        def step(state, key):
            state = walk.step(key, state)[0]
            return state, state.position

        return jax.lax.scan(step, walk.init(start), jax.random.split(key, steps))[1]

    one, together = jax.jit(chain), jax.jit(jax.vmap(chain))

    def keys(seed):
        return jax.random.split(jax.random.key(seed), CHAINS)

    def threaded(seed):
        with ThreadPoolExecutor(2) as pool:
            return np.stack(list(pool.map(lambda key: np.asarray(one(key)), list(keys(seed)))))

    return threaded, lambda seed: np.asarray(together(keys(seed)))


def measure(run, truth):
    """The median effective draws per second, and the largest error."""
    from arviz_stats.base import array_stats

    run(0)
    rates, errors = [], []
    for seed in SEEDS:
        start = time.perf_counter()
        draws = run(seed)
        seconds = time.perf_counter() - start
        ess = array_stats.ess(draws, chain_axis=0, draw_axis=1)
        rates.append(ess.min() / seconds)
        error = truth.std(0) * np.sqrt(1 / ess + 1 / len(truth))
        errors.append(np.max(np.abs(draws.mean((0, 1)) - truth.mean(0)) / error))
    return np.median(rates), max(errors)


def row(target, dimension):
    import jax.numpy as jnp

    import jigo as jg

    model = jg.from_log_density(partial(target, jnp), np.zeros(dimension))
    truth = jg.sample(model, 250_000, seed=0)["x"][:, ::50].reshape(-1, dimension)
    start, root = truth.mean(0), 2.38 / dimension**0.5 * np.linalg.cholesky(np.cov(truth.T))
    own = measure(lambda seed: jg.sample(model, 20_000, method="metropolis", seed=seed)["x"], truth)
    plain = measure(partial(numpy_loop, partial(target, np), start, root), truth)
    peer = max(measure(run, truth) for run in blackjax_runs(partial(target, jnp), start, root))
    cells = [f"{rate:,.0f} ({error:.1f})" for rate, error in (own, plain, peer)]
    ratios = [f"{own[0] / other[0]:.1f}x" for other in (plain, peer)]
    return [f"{target.__name__.replace('_', ' ')}, {dimension} dimensions", *cells, *ratios]


def main():
    import jax

    jax.config.update("jax_enable_x64", True)
    print("| target | jigo (error) | NumPy loop | BlackJAX | jigo / NumPy | jigo / BlackJAX |")
    print("| --- |" + " ---: |" * 5)
    for target, dimension in ((two_modes, 2), (logistic, 5), (correlated, 10)):
        print(f"| {' | '.join(row(target, dimension))} |", flush=True)
    print("\n" + ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "blackjax")))


if __name__ == "__main__":
    if Path(sys.prefix).resolve() != install.PYTHON.parents[1].resolve():
        install.install_packages()
        command = [install.PYTHON, "-m", __spec__.name]
        sys.exit(subprocess.call(command, env=install.child_environment()))
    main()
