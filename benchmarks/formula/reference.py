"""Writes Bambi's estimates for every family, with the data and priors, for the tests to read.

benchmarks/.work/env/bin/python -m benchmarks.formula.reference
"""

import json
from importlib.metadata import version

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import expit

from ..sampling.install import ROOT
from .fits import bambi_model, bambi_name

ROWS, GROUPS = 96, 12
# These are tight and off centre, so that a prior in the wrong place moves the estimates.
SHARED = {"Intercept": ["Normal", 0.5, 0.5], "x": ["Normal", 0.2, 0.3]}
CITY = SHARED | {"city": ["Normal", 0, 0.5]}
GROUPED = SHARED | {"sd(1|g)": ["Gamma", 4, 8]}
SIGMA = {"sigma": ["Exponential", 1]}
CASES = {
    "gaussian": (
        "gaussian ~ x + (1 + z || g)",
        "identity",
        GROUPED | SIGMA | {"sd(z|g)": ["Gamma", 4, 16]},
    ),
    "student_t": (
        "student_t ~ x * city",
        "identity",
        CITY | SIGMA | {"x:city": ["Normal", 0, 0.2], "nu": ["Gamma", 4, 0.5]},
    ),
    "bernoulli": ("bernoulli ~ x + city", "probit", CITY),
    "binomial": ("binomial | trials(n) ~ x + (1 | g)", "logit", GROUPED),
    "poisson": ("poisson ~ x + offset(log(n)) + (1 | g)", "log", GROUPED),
    "negative_binomial": (
        "negative_binomial ~ x + city",
        "log",
        CITY | {"concentration": ["LogNormal", 1, 1]},
    ),
    "gamma": ("gamma ~ x + city", "log", CITY | {"shape": ["LogNormal", 1, 1]}),
    "lognormal": ("lognormal ~ x + city", "identity", CITY | SIGMA),
    "beta": ("beta ~ x + city", "logit", CITY | {"precision": ["LogNormal", 2, 1]}),
    # Bambi does not centre the predictors of this family, so it gets one that is centred already.
    "ordinal": (
        "ordinal ~ z",
        "logit",
        {"cutpoints": ["Normal", [-1, 0, 1], 1], "z": ["Normal", 0, 1]},
    ),
    "categorical": ("categorical ~ x", "softmax", SHARED),
}


def simulate():
    rng = np.random.default_rng(0)
    half = rng.normal(size=ROWS // 2).round(2)
    z, g, n = np.r_[half, -half], rng.integers(GROUPS, size=ROWS), rng.integers(1, 9, ROWS)
    city = rng.choice(["Kobe", "Nara", "Osaka"], ROWS)
    eta = 0.5 * z + 0.4 * (city == "Osaka") + rng.normal(0, 0.5, GROUPS)[g]
    utilities = np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(ROWS, 3))
    columns = {
        "x": 3 + 2 * z,
        "z": z,
        "g": g,
        "n": n,
        "city": city,
        "gaussian": rng.normal(eta, 0.7),
        "student_t": eta + 0.7 * rng.standard_t(4, ROWS),
        "bernoulli": rng.binomial(1, expit(eta)),
        "binomial": rng.binomial(n, expit(eta)),
        "poisson": rng.poisson(n * np.exp(eta)),
        "negative_binomial": rng.poisson(rng.gamma(3, np.exp(1 + eta) / 3)),
        "gamma": rng.gamma(4, np.exp(eta) / 4),
        "lognormal": rng.lognormal(eta, 0.5),
        "beta": rng.beta(10 * expit(eta), 10 * expit(-eta)),
        "ordinal": np.digitize(rng.logistic(eta), [-1, 0, 1]),
        "categorical": np.array(["bus", "car", "train"])[utilities.argmax(1)],
    }
    return pd.DataFrame(columns).round(3)


def estimates(case, table):
    table = table.assign(ordinal=pd.Categorical(table["ordinal"], ordered=True))
    fit = bambi_model(case, table).fit(
        draws=5000, tune=500, chains=4, inference_method="nutpie", random_seed=0, progressbar=False
    )
    names = [*case["priors"], *(term[3:-1] for term in case["priors"] if term.startswith("sd("))]
    found = {}
    for name in names:
        draws = fit.posterior[bambi_name(name)]
        if "g__factor_dim" in draws.dims:
            draws = draws.sel(g__factor_dim=[str(level) for level in range(GROUPS)])
        draws = np.moveaxis(draws.values.reshape(4, 5000, -1), -1, 0)
        columns = {
            "mean": draws.mean((1, 2)),
            "sd": draws.std((1, 2)),
            "mcse_mean": array_stats.mcse(draws, method="mean"),
            "mcse_sd": array_stats.mcse(draws, method="sd"),
        }
        found[name] = {key: values.round(5).tolist() for key, values in columns.items()}
    return found


def main():
    table, cases = simulate(), {}
    for family, (formula, link, priors) in CASES.items():
        case = {"formula": formula, "family": family, "link": link, "priors": priors}
        found = estimates(case, table)
        cases[family] = case | {"link": link.replace("softmax", "logit"), "estimates": found}
        print(family, flush=True)
    record = {"bambi": version("bambi"), "data": table.to_dict("list"), **cases}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    (ROOT / "tests" / "formulas" / "bambi.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
