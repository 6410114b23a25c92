"""The whole job from a fresh process, against Bambi with nutpie, under the same priors.

    python -m benchmarks.formula

The clock runs from the start of the process until the table of estimates is in hand.

Each tool runs once untimed to fill its caches, and then takes 4 chains on every core. Bambi draws
1,000 in each after nutpie's short warm-up, and jigo 1,250, so that its tail ESS is no lower. The
data are read from the folder that `JIGO_DATA` names.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..sampling.install import PYTHON, ROOT, child_environment, install_packages

TOOLS = {"jigo": "jigo", "diag": "Bambi, nutpie", "low_rank": "Bambi, nutpie low-rank"}
SEEDS = 1, 2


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
    start = time.time()
    job = subprocess.run(command, cwd=ROOT, env=child_environment(), capture_output=True, text=True)
    if job.returncode:
        sys.exit(f"{TOOLS[tool]} failed:\n{job.stderr[-2000:]}")
    with np.load(folder / "result.npz") as result:
        draws, divergences = np.moveaxis(result["draws"], -1, 0), result["diverging"].sum()
        seconds = result["finished"] - start
    bulk = array_stats.ess(draws, method="bulk")
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    return np.array([seconds, bulk.min(), tail.min(), divergences])


def main():
    print(
        "| data | tool | seconds | least bulk ESS | least tail ESS | divergences | time / jigo's |"
    )
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for title, case, table, adaptations in problems():
        with tempfile.TemporaryDirectory() as temporary:
            folder, means = Path(temporary), {}
            (folder / "case.json").write_text(json.dumps(case))
            table.to_csv(folder / "table.csv", index=False)
            for tool in "jigo", *adaptations:
                # Bambi's two adaptations share one compiled model.
                if tool != "low_rank":
                    run(folder, tool, 0)
                means[tool] = sum(run(folder, tool, seed) for seed in SEEDS) / len(SEEDS)
                seconds, bulk, tail, divergences = means[tool]
                print(
                    f"| {title} | {TOOLS[tool]} | {seconds:.2f} | {bulk:,.0f} | {tail:,.0f} | "
                    f"{divergences:g} | {seconds / means['jigo'][0]:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    if Path(sys.prefix).resolve() != PYTHON.parents[1].resolve():
        install_packages()
        sys.exit(subprocess.run([PYTHON, "-m", "benchmarks.formula"], cwd=ROOT).returncode)
    main()
