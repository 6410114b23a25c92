"""The whole job from a fresh process, against Bambi with nutpie, under the same priors.

    python -m benchmarks.formula

The clock runs from the start of the process until the table of estimates is in hand.

Each tool first fits another multilevel model, untimed, to fill its caches. The job is then timed as
a model that is new to it, and again with the code that Bambi cached for that very model.

There are 4 chains on every core. Bambi draws 1,000 in each after nutpie's short warm-up, and jigo
1,250, so that its tail ESS is no lower. The data are read from the folder that `JIGO_DATA` names.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..sampling.install import PYTHON, ROOT, child_environment, install_packages

TOOLS = {"jigo": "jigo", "diag": "Bambi, nutpie", "low_rank": "Bambi, nutpie low-rank"}
SEEDS = 1, 2


def other_problem():
    import numpy as np
    import pandas as pd

    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    table = pd.DataFrame({"x": x, "y": x + noise, "g": np.arange(100) % 10})
    priors = {"x": ["Normal", 0, 3], "sd(1|g)": ["Exponential", 1], "sigma": ["Exponential", 1]}
    case = {"formula": "y ~ x + (1 | g)", "family": "gaussian", "link": "identity"}
    return case | {"priors": priors}, table


def problems():
    import pandas as pd

    from ..sampling.problems import PROBLEMS

    radon = {
        "formula": "y ~ floor + (1 + floor || county)",
        "family": "gaussian",
        "link": "identity",
        "priors": {
            "Intercept": ["Normal", 1.26, 2.05],
            "floor": ["Normal", 0, 5.5],
            "sd(1|county)": ["Exponential", 1.11],
            "sd(floor|county)": ["Exponential", 0.455],
            "sigma": ["Exponential", 1.22],
        },
    }
    # Here the low-rank adaptation is several times slower, for the same ESS.
    yield "radon, varying slopes", radon, pd.DataFrame(PROBLEMS["radon_mn"].data()), ["diag"]

    folder = Path(os.environ.get("JIGO_DATA", ROOT.parent / "shared" / "data"))
    table = pd.read_csv(folder / "german_credit_numeric.csv")
    slopes = {name: ["Normal", 0, 2.5 / table[name].std()] for name in table.columns[:-1]}
    credit = {
        "formula": "bad_credit ~ " + " + ".join(slopes),
        "family": "bernoulli",
        "link": "logit",
        "priors": {"Intercept": ["Normal", 0, 2.5], **slopes},
    }
    yield "German credit", credit, table, ["diag", "low_rank"]


def run(folder, tool, seed):
    """The seconds that a job took, its least bulk and tail ESS, and its divergences."""
    import numpy as np
    from arviz_stats.base import array_stats

    command = [PYTHON, "-m", "benchmarks.formula.job", folder, tool, str(seed)]
    environment = child_environment() | {"PYTENSOR_FLAGS": f"base_compiledir={folder / 'cache'}"}
    if tool != "jigo":
        # nutpie's chains already fill the cores.
        environment["OPENBLAS_NUM_THREADS"] = "1"
    start = time.time()
    job = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if job.returncode:
        sys.exit(f"{TOOLS[tool]} failed:\n{job.stderr[-2000:]}")
    with np.load(folder / "result.npz") as result:
        draws, divergences = np.moveaxis(result["draws"], -1, 0), result["diverging"].sum()
        seconds = result["finished"] - start
    bulk = array_stats.ess(draws, method="bulk")
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    return np.array([seconds, bulk.min(), tail.min(), divergences])


def write(folder, case, table):
    (folder / "case.json").write_text(json.dumps(case))
    table.to_csv(folder / "table.csv", index=False)


def main(folder):
    print(
        "| data | tool | new model | over jigo's | run again | over jigo's | least bulk ESS "
        "| least tail ESS | divergences |"
    )
    print("| --- | --- |" + " ---: |" * 7)
    write(folder, *other_problem())
    for tool in "jigo", "diag":
        run(folder, tool, 0)
    primed = shutil.copytree(folder / "cache", folder / "primed")
    for title, case, table, adaptations in problems():
        write(folder, case, table)
        times = {}
        for tool in "jigo", *adaptations:
            shutil.rmtree(folder / "cache")
            shutil.copytree(primed, folder / "cache")
            first = run(folder, tool, 0)[0]
            again, bulk, tail, divergences = sum(run(folder, tool, s) for s in SEEDS) / len(SEEDS)
            times[tool] = first, again
            cells = [
                f"{seconds:.2f} s | {seconds / own:.1f}×"
                for seconds, own in zip(times[tool], times["jigo"], strict=True)
            ]
            print(
                f"| {title} | {TOOLS[tool]} | {' | '.join(cells)} | {bulk:,.0f} | {tail:,.0f} | "
                f"{divergences:g} |",
                flush=True,
            )


if __name__ == "__main__":
    if Path(sys.prefix).resolve() != PYTHON.parents[1].resolve():
        install_packages()
        sys.exit(subprocess.run([PYTHON, "-m", "benchmarks.formula"], cwd=ROOT).returncode)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
