"""Time R-hat, bulk ESS and tail ESS in jigo and in arviz-stats, on one thread.

Run `python -m benchmarks.diagnostics` from the repository root.
"""

import argparse
import time

import numpy as np
from arviz_stats.base import array_stats

from jigo.diagnostics.ess_rhat import diagnose


def autoregressive(chains, length, count, correlation):
    draws = np.random.default_rng(0).normal(size=(chains, length, count))
    for draw in range(1, length):
        draws[:, draw] += correlation * draws[:, draw - 1]
    return draws


def with_arviz(draws):
    axes = {"chain_axis": 0, "draw_axis": 1}
    return (
        array_stats.rhat(draws, **axes),
        array_stats.ess(draws, method="bulk", **axes),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes),
    )


def best_time(function, draws):
    """The least time of the calls that fit in a second, and the result."""
    times = []
    while sum(times) < 1:
        start = time.perf_counter()
        result = function(draws)
        times.append(time.perf_counter() - start)
    return min(times), np.array(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=10_000, help="size of the wide case")
    cases = [
        (4, 1000, 3, 0.3),
        (4, 1000, 100, 0.3),
        (4, 1000, parser.parse_args().parameters, 0.3),
        (4, 1000, 100, 0.999),
        (4, 250_000, 1, 0.99999),
    ]
    for function in (diagnose, with_arviz):
        function(autoregressive(*cases[0]))
    print(
        "| chains x draws | parameters | autocorrelation | jigo | arviz-stats | ratio | differ by |"
    )
    print("| --- " * 7 + "|")
    for chains, length, count, correlation in cases:
        draws = autoregressive(chains, length, count, correlation)
        (ours, found), (theirs, expected) = (best_time(f, draws) for f in (diagnose, with_arviz))
        difference = abs(found / expected - 1).max()
        print(
            f"| {chains} x {length} | {count} | {correlation} | {ours * 1e3:.2f} ms "
            f"| {theirs * 1e3:.2f} ms | {theirs / ours:.0f}x | {difference:.0e} |"
        )


if __name__ == "__main__":
    main()
