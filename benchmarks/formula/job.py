"""A whole job in a fresh process: import, read a CSV file, build, sample and summarise."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from .fits import bambi_model, jigo_model


def with_jigo(case, table, seed):
    import jigo as jg

    post = jg.sample(jigo_model(case, table), draws=1250, chains=4, seed=seed)
    post.summary(post.model.estimates)
    return [post[name] for name in post.model.estimates], post.stats["diverging"]


def with_bambi(case, table, seed, adaptation):
    import arviz_stats

    fit = bambi_model(case, table).fit(
        draws=1000,
        tune=400,
        chains=4,
        inference_method="nutpie",
        nuts={"adaptation": adaptation},
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
    )
    arviz_stats.summary(fit)
    return [x.values for x in fit.posterior.data_vars.values()], fit.sample_stats[
        "diverging"
    ].values


def main(folder, tool, seed):
    case = json.loads((Path(folder) / "case.json").read_text())
    arguments = case, pd.read_csv(Path(folder) / "table.csv"), int(seed)
    draws, diverging = with_jigo(*arguments) if tool == "jigo" else with_bambi(*arguments, tool)
    finished = time.time()
    flat = np.concatenate([x.reshape(*x.shape[:2], -1) for x in draws], axis=-1)
    np.savez(Path(folder) / "result.npz", draws=flat, diverging=diverging, finished=finished)


if __name__ == "__main__":
    main(*sys.argv[1:])
