"""Saved fits keep their priors, coding and predictions. `files` are of format 1."""

import json
from pathlib import Path

import numpy as np
import pytest

import jigo as jg
from jigo.formulas import from_recipe
from tests.formulas.tables import simulated

FILES = Path(__file__).with_name("files")
EXPECTED = json.loads((FILES / "expected.json").read_text())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_format_1_file_predicts_as_it_did_even_if_saved_again(name, tmp_path):
    expected, first = EXPECTED[name], jg.load(FILES / f"{name}.nc")
    first.save(tmp_path / "again.nc")
    for post in first, jg.load(tmp_path / "again.nc"):
        assert repr(post.model) == expected["model"]
        found = post.predict(expected["new"], seed=0)
        np.testing.assert_allclose(found["mean"].mean((0, 1)), expected["mean"], rtol=1e-9)
        np.testing.assert_allclose(found[post.model.outcome], expected["outcome"], rtol=1e-9)


def test_a_recipe_keeps_widened_priors_and_a_basis_with_its_level():
    table = simulated().eval("steep = exp(8 * x)")
    model = jg.formula("steep ~ 0 + x + cr(z, df=3)", table, "gamma")
    assert model.priors["x"].scale > 15
    again = from_recipe(model.recipe)
    assert repr(again) == repr(model)
    assert again.program.sites["cr(z, df=3)"].shape == (4,)
    with pytest.raises(jg.ModelError, match="later release"):
        from_recipe(model.recipe | {"version": 3})
