"""Fits agree with Bambi's under the same priors. `benchmarks.formula.reference` wrote those."""

import json
from pathlib import Path

import numpy as np
import pytest

import jigo as jg
from benchmarks.formula.fits import jigo_model
from jigo.formulas import FAMILIES
from tests.monte_carlo import assert_mean

RECORD = json.loads(Path(__file__).with_name("bambi.json").read_text())


@pytest.mark.parametrize("family", FAMILIES)
def test_means_and_standard_deviations(family):
    model = jigo_model(RECORD[family], RECORD["data"])
    post = jg.sample(model, seed=0)
    assert post.backend == "native"
    assert set(model.estimates) == set(RECORD[family]["estimates"])
    for name, theirs in RECORD[family]["estimates"].items():
        mean, sd, draws = np.array(theirs["mean"]), np.array(theirs["sd"]), post.flat(name)
        assert_mean(draws, mean, theirs["mcse_mean"])
        assert_mean((draws - draws.mean((0, 1))) ** 2, sd**2, 2 * sd * theirs["mcse_sd"])
