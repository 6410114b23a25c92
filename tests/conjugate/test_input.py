"""Containers that are accepted, and data, priors and estimates that are refused."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jigo import ModelError
from jigo.conjugate import (
    BetaBernoulli,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    LinearRegression,
    NormalGamma,
    NormalKnownVariance,
    NormalWishart,
)

BETA, POISSON, NORMAL = BetaBernoulli(), GammaPoisson(1, 1), NormalGamma(0, 1, 1, 1)
CODES, COLOURS = DirichletCategorical([1, 1, 1]), DirichletCategorical(1, ["red", "緑", "blue"])
WISHART, LINE = NormalWishart([0, 0], 1, 2, 1), LinearRegression([0, 0], 1, 1, 1, intercept=True)


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 0, 1],
        (True, pd.NA, False, True),
        [1, np.nan, 0, 1.0],
        iter([1, 0, 1]),
        np.ma.array([1, 7, 0, 1], mask=[0, 1, 0, 0]),
        pd.Series([1, None, 0, 1], dtype="Int64", index=[9, 8, 7, 6]),
        pd.Series([True, None, False, True], dtype="boolean"),
        pd.Series([1, None, 0, 1], dtype="category"),
        pl.Series([1, None, 0, 1]),
        pl.Series([True, None, False, True]),
    ],
)
def test_containers_and_their_missing_values(data):
    state = BETA.update(data)
    assert (state.a, state.b, state.n) == (3, 2, 3)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_table_holds_arms_of_unequal_length(table):
    assert_array_equal(BETA.update(table({"a": [1, 1, 0], "b": [0, None, None]})).n, [3, 1])


@pytest.mark.parametrize(
    "data",
    [
        ["緑", "blue", None, "緑"],
        ["緑", "blue", np.nan, "緑"],
        np.array(["緑", "blue", "緑"]),
        np.ma.array(["緑", "blue", "x", "緑"], mask=[0, 0, 1, 0]),
        pd.Series(["緑", "blue", None, "緑"], dtype="category"),
        pd.Series(["緑", "blue", None, "緑"], dtype="string"),
        pl.Series(["緑", "blue", None, "緑"], dtype=pl.Categorical),
        [[0, 1, 0], [0, 0, 1], [0, 1, 0]],
        [[0, 2, 1]],
        pd.get_dummies(pd.Categorical(["緑", "blue", "緑"], ["blue", "red", "緑"])),
        pl.DataFrame({"blue": [1], "red": [0], "緑": [2]}),
    ],
)
def test_labels_one_hot_rows_and_counts(data):
    assert_array_equal(COLOURS.update(data).alpha, [1, 3, 2])


def test_other_ways_to_name_and_count_categories():
    assert_array_equal(CODES.update([0, 2, 1], counts=True).alpha, [1, 3, 2])
    assert_array_equal(CODES.update([[0, 2]], counts=False).alpha, [[2, 1, 1], [1, 1, 2]])
    assert_array_equal(COLOURS.update([["red", "blue"]]).alpha, [[2, 1, 1], [1, 1, 2]])
    assert_array_equal(DirichletCategorical(1, [6, 1]).update([1, 1.0, 6]).alpha, [2, 3])
    for alpha in ({"a": 1, "b": 5}, pd.Series({"a": 1, "b": 5})):
        assert_array_equal(DirichletCategorical(alpha).update("a").alpha, [2, 5])
        assert_array_equal(DirichletCategorical(alpha, ["b", "a"]).alpha, [5, 1])


LATE = np.r_[np.zeros(200_000, int), 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BETA.update([1, 0, 2]), "data: row 2 is 2; expected 0 or 1. For counts"),
        (lambda: BETA.update([np.nan, 0.5]), "row 1 is 0.5"),
        (lambda: BETA.update([[0, 1], [1, -1]]), "row 1, column 1 is -1"),
        (lambda: BETA.update(LATE), "row 200000 is 2"),
        (lambda: BETA.history(LATE, steps=[5, 200_001]), "row 200000 is 2"),
        (lambda: BETA.update([1, "yes"]), "data has 'yes' in row 1"),
        (lambda: BETA.update(np.array(["1"])), "has '1' in row 0"),
        (lambda: BETA.update([1, 5], trials=4), "row 1 is 5 successes in 4 trials"),
        (lambda: BETA.update([1, 1], trials=[4, 2.5]), "trials: row 1 is 2.5"),
        (lambda: BETA.update([1, 1], trials=[4, None]), "trials: row 1 is nan"),
        (lambda: BETA.update([1, 1], trials=[[4], [4]]), "trials has the shape (2, 1)"),
        (lambda: BETA.update([[1, 1], [0]]), "Pad the short ones with NaN"),
        (lambda: BetaBernoulli([1, 1], 1).update([1, 0, 1]), "expected (rows, 2)"),
        (lambda: POISSON.update([3, -1]), "row 1 is -1; expected a count"),
        (lambda: POISSON.update([2.0, 2.7]), "row 1 is 2.7; expected a count"),
        (lambda: POISSON.update([np.inf]), "row 0 is inf"),
        (lambda: POISSON.update([0, 3], exposure=0), "row 1 is 3 events in an exposure of 0"),
        (lambda: POISSON.update([1, 3], exposure=[1, -2]), "exposure: row 1 is -2"),
        (lambda: GammaExponential(1, 1).update([1, -0.5]), "row 1 is -0.5"),
        (lambda: GammaExponential(1, 1).update(np.array([5], "m8[s]")), "Convert it to a number"),
        (lambda: NORMAL.update([1, -np.inf]), "row 1 is -inf; expected a finite number"),
        (lambda: NORMAL.update([1j]), "has 1j in row 0"),
        (lambda: CODES.update([0, 3]), "labels: row 1 is 3; expected one of the categories 0, 1"),
        (lambda: CODES.update([0, -1]), "row 1 is -1"),
        (lambda: CODES.update([[1, 0, 0], [0, -1, 2]]), "counts: row 1, column 1 is -1"),
        (lambda: CODES.update([[1, 0]]), "expected (rows, 3)"),
        (lambda: COLOURS.update(["red", "\x1b[2J"]), r"row 1 is '\x1b[2J'; expected one of"),
        (lambda: WISHART.update([[1, 2], [np.nan, 2]]), "Only a whole outcome may be missing"),
        (lambda: WISHART.update([1, 2, 3]), "expected (rows, 2)"),
        (lambda: LINE.update([1, np.nan], [1, 2]), "X: row 1, column 0 is nan"),
        (lambda: LINE.update([1, 2, 3], [1, 2]), "one row of X for each row of y"),
        (lambda: LINE.update([[1, 2]], [1]), "intercept=True"),
        (lambda: LINE.predict([np.nan]), "X: row 0, column 0 is nan"),
        (lambda: BetaBernoulli(0, 1), "BetaBernoulli a: the value is 0; expected a positive"),
        (lambda: GammaPoisson(1, [1, np.nan]), "rate: element [1] is nan"),
        (lambda: BetaBernoulli([1, 1], [1, 1, 1]), "do not broadcast"),
        (lambda: DirichletCategorical(1), "at least 1 axes"),
        (lambda: DirichletCategorical([1, 1], "aa"), "distinct categories"),
        (lambda: NormalWishart([0, 0], 1, 1, 1), "df is 1; expected more than 1"),
        (lambda: NormalWishart([0, 0], 1, 3, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: LinearRegression([0, 0], [[2, 1], [0, 2]], 1, 1), "symmetric"),
        (lambda: LinearRegression([0, 0], [1, 1, 1], 1, 1), "the mean has 2 elements"),
        (lambda: BETA.interval(95), "prob=95"),
        (lambda: BETA.interval(kind="shortest"), "kind='shortest'"),
        (lambda: BetaBernoulli(0.5, 0.5).interval(kind="hdi"), "U-shaped"),
        (lambda: BETA.mle, "has no MLE: there are no trials"),
        (lambda: BETA.history([1]).mle, "has no MLE for arm [0]"),
        (lambda: BETA.map, "has no MAP: the density is flat"),
        (lambda: BetaBernoulli(0.5, 3).map, "infinite at a boundary"),
        (lambda: CODES.map, "flat"),
        (lambda: CODES.mle, "no observations"),
        (lambda: DirichletCategorical([0.5, 2]).map, "infinite at a boundary"),
        (lambda: GammaPoisson(0.5, 1).map, "infinite at a boundary"),
        (lambda: GammaExponential(1, 1).update([0]).mle, "has no MLE"),
        (lambda: NormalKnownVariance(0, 1, 1).mle, "no observations"),
        (lambda: NORMAL.update([0.1] * 3).update([0.1] * 200_000).mle, "two observations differ"),
        (lambda: NormalGamma(0, 1, 0.5, 1).map, "zero precision"),
        (lambda: WISHART.update([[0.1, 0.3], [0.2, 0.6], [0.7, 2.1]]).mle, "every direction"),
        (lambda: WISHART.map, "singular"),
        (lambda: LINE.update([0.3] * 3, [1, 2, 4]).mle, "not linearly independent"),
        (lambda: LINE.update([1, 2], [1, 5]).mle, "the fit is exact"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        call()


def test_estimates_may_lie_on_a_boundary():
    assert BETA.update([0, 0]).mle == BETA.update([0, 0]).map == 0
    assert POISSON.update([0, 0], exposure=[0, 2]).mle == POISSON.map == 0
    assert_array_equal(CODES.update([1]).map, [0, 1, 0])


def test_highest_density_intervals_of_monotone_and_flat_densities():
    found = BetaBernoulli([1, 4, 1], [4, 1, 1]).interval(0.9, kind="hdi")
    assert_allclose(found, [[0, 0.1**0.25, 0.05], [1 - 0.1**0.25, 1, 0.95]])
    assert_allclose(GammaPoisson(1, 2).interval(0.9, kind="hdi"), [0, np.log(10) / 2])


def test_labelled_counts_are_matched_by_name():
    counts = {"blue": 7, "red": 2}
    for data in counts, pd.Series(counts), pd.DataFrame([counts]), pl.DataFrame([counts]):
        assert_array_equal(COLOURS.update(data, counts=True).alpha, [3, 1, 8])
    assert_array_equal(COLOURS.update(counts).alpha, [3, 1, 8])
    assert_array_equal(
        CODES.update(pd.Series([2, 2, 0]).value_counts(), counts=True).alpha, [2, 1, 3]
    )
    assert_array_equal(COLOURS.update(pd.Series([1, 2, 3]), counts=True).alpha, [2, 3, 4])
    with pytest.raises(ModelError, match="counts has the labels"):
        COLOURS.update(pd.DataFrame([counts | {"Green": 1}]))
    with pytest.raises(ModelError, match="alpha has the labels"):
        DirichletCategorical(pd.Series(counts), ["red", "green"])


def test_joint_posteriors_take_any_spread():
    posterior = NORMAL.posterior
    found = posterior.log_prob([0, 0, 0, 0], [-1, 0, 1, np.nan])
    assert_allclose(found, [-np.inf, -np.inf, -1 - np.log(2 * np.pi) / 2, np.nan])
    assert WISHART.posterior.log_prob([0, 0], [[1, 2], [2, 1]]) == -np.inf
    for vague in (
        NormalGamma(0, 1, 0.001, 0.001),
        LinearRegression([0, 0], 1, 0.001, 0.001),
        NormalWishart([0, 0, 0], 1, 2.01, 1),
    ):
        assert all(np.isfinite(x).all() for x in vague.posterior.sample(1000, seed=0).values())
    with pytest.raises(ModelError, match="seed=-1"):
        posterior.sample(seed=-1)


def test_one_row_of_predictors_is_not_two_outcomes():
    with pytest.raises(ModelError, match="one row of X for each"):
        LinearRegression([0, 0], 1, 2, 1).update([1, 2], [3, 4])
