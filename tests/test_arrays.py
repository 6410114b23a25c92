"""Every entry point reads numbers by one rule, and names a bad one in the same words."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import jigo as jg
from jigo.data import as_array, as_numbers
from jigo.gp import RBF, GPRegressor
from jigo.mixture import GaussianMixture

X = np.arange(3.0)
ENTRIES = {
    "Normal: loc": jg.Normal,
    "Gamma: x": jg.Gamma(1).log_prob,
    "'y'": jg.model(lambda y: jg.observe("y", jg.Normal(jg.param("a", jg.Normal())), y)),
    "data": jg.conjugate.NormalGamma(0, 1, 1, 1).update,
    "y": lambda y: GPRegressor().fit(X[:, None], y),
    "X": lambda x: GaussianMixture(1).fit([[item] for item in x]),
    "The column 'y'": lambda y: jg.formula("y ~ x", {"x": X, "y": y}),
    "": lambda x: RBF(1.0)(x),
}


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.parametrize(
    "values",
    [[1.0, "x", 2.0], pd.Series([1.0, "x", 2.0]), pl.Series(["1.0", "x", "2.0"])],
    ids=["list", "pandas", "polars"],
)
def test_text_among_numbers_gets_one_message(name, values):
    words = rf"{name} has 'x' in row 1(, column 0)?, where a number is expected\. Correct it"
    with pytest.raises(jg.ModelError, match=words):
        ENTRIES[name](values)


def test_a_table_names_its_column():
    table = pd.DataFrame({"age": X, "dose": [1, 2, "high"]})
    with pytest.raises(jg.ModelError, match="X has 'high' in row 2, column 'dose', where"):
        GPRegressor().fit(table, X)


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 2],
        [decimal.Decimal(1), pd.NA, np.float32(2)],
        np.ma.array([1, 7, 2], mask=[0, 1, 0]),
        pd.Series([1, None, 2], dtype="Int64"),
        pl.Series([1, None, 2]),
    ],
)
def test_whatever_is_missing_becomes_nan(values):
    for array in as_array(values), as_numbers(values, "x"):
        assert array.dtype == float
        assert_array_equal(array, [1, np.nan, 2])


def test_a_column_of_arrays_is_not_taken_for_missing():
    with pytest.raises(jg.ModelError, match=r"'y' has array.* in row 0"):
        ENTRIES["'y'"](pd.Series([X, X]))
