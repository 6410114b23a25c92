"""Multilevel formulas at the defaults over seeds, beside the point estimates of lme4 and glmmTMB.

The models are those of `multilevel/models.csv`, beside the folder that `JIGO_DATA` names. R is
timed if `--rscript` names one that has both packages, as conda-forge's r-lme4 and r-glmmtmb do.
"""

import argparse
import os
import re
import statistics
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jigo as jg

DATA = Path(os.environ.get("JIGO_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
FOLDER = DATA.parent / "multilevel"
#: Models of more rows than this get few seeds, and lme4 alone.
LARGE = 20_000
R_SCRIPT = """
suppressMessages({library(lme4); library(glmmTMB)})
given <- commandArgs(TRUE); rows <- read.csv(given[1], stringsAsFactors = TRUE)
form <- as.formula(given[2]); family <- given[3]
for (name in strsplit(given[4], ",")[[1]]) rows[[name]] <- factor(rows[[name]])
for (fit in c(lmer, glmmTMB)) fit(Reaction ~ Days + (1 | Subject), sleepstudy)
seconds <- function(call) system.time(suppressMessages(suppressWarnings(call)))[["elapsed"]]
times <- seconds(if (family == "gaussian") lmer(form, rows) else glmer(form, rows, family))
if (given[5] == "both") times <- c(times, seconds(glmmTMB(form, rows, family)))
cat(min(times))
"""


def is_sound(post):
    """No doubts, and every element passes, those that were drawn back included."""
    r_hat, bulk, tail = np.hstack([post.diagnostics(name) for name in post.parameters])
    return not post.doubts and np.nanmax(r_hat) < 1.025 and np.nanmin([bulk, tail]) >= 400


def r_seconds(rscript, path, case):
    groups = ",".join(re.findall(r"\w+", " ".join(re.findall(r"\|([^)]*)", case.formula))))
    family, which = (
        case.family.replace("bernoulli", "binomial"),
        "both" if case.rows <= LARGE else "lme4",
    )
    command = [rscript, "-e", R_SCRIPT, path, case.formula, family, groups, which]
    return float(subprocess.check_output(command, text=True))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.multilevel", description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rscript")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    primer = {"y": np.arange(12.0) % 5, "g": np.arange(12) // 4, "h": np.arange(12) // 2}
    jg.sample(jg.formula("y ~ (1 | g/h)", primer), seed=0)
    print("| model | rows | sound fits | first fit, s | median fit, s | R, s | median over R |")
    print("| --- |" + " ---: |" * 6)
    verdicts, ratios = [], []
    for case in pd.read_csv(FOLDER / "models.csv").itertuples():
        if options.names and case.name not in options.names:
            continue
        path = FOLDER / "data" / f"{case.name}.csv.gz"
        rows, seconds, sound = pd.read_csv(path, keep_default_na=False), [], []
        for seed in range(options.seeds if case.rows <= LARGE else min(options.seeds, 3)):
            start = time.perf_counter()
            post = jg.sample(jg.formula(case.formula, rows, case.family), seed=seed)
            seconds.append(time.perf_counter() - start)
            sound.append(is_sound(post))
        median, peer = statistics.median(seconds), "|"
        if options.rscript:
            ratios.append(median / (theirs := r_seconds(options.rscript, path, case)))
            peer = f"{theirs:.3g} | {ratios[-1]:.2f}×"
        verdicts += sound
        print(
            f"| {case.name} | {case.rows:,} | {sum(sound)} of {len(sound)} | {seconds[0]:.2g} | "
            f"{median:.2g} | {peer} |",
            flush=True,
        )
    print(f"\n{sum(verdicts)} of {len(verdicts)} fits are sound.")
    if ratios:
        print(f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
