"""Every design has full rank and spans what its formula means."""

import itertools

import numpy as np
import pandas as pd
import pytest

import jigo as jg
from jigo.formulas.columns import model_frame
from jigo.formulas.design import DesignMatrix
from jigo.formulas.factors import Factors
from jigo.formulas.parser import parse

CELLS = itertools.product("pqr", ["hi", "lo"], "uv", "AB")
TABLE = pd.DataFrame(list(CELLS) * 12, columns=list("abcd"))
TABLE[["x", "z", "y"]] = np.random.default_rng(0).normal(3, 1, (len(TABLE), 3))


def design_of(right, table=TABLE):
    formula = parse(f"y ~ {right}")
    table = model_frame(table, formula.columns)
    factors, implied = Factors(table), () in formula.terms
    design = DesignMatrix(formula.terms, factors, 1000, implied=implied, complete_bases=True)
    return design, np.c_[
        np.ones((table.rows, int(implied))), design.matrix(table.columns, table.rows)
    ]


def assert_same_space(ours, theirs):
    ranks = [np.linalg.matrix_rank(m) for m in (ours, theirs, np.c_[ours, theirs])]
    assert ranks == [ours.shape[1]] * 3


def every_cell(*parts):
    matrix = np.ones((len(TABLE), 1))
    for part in parts:
        part = pd.get_dummies(TABLE[[part]]).to_numpy(float) if isinstance(part, str) else part
        matrix = (matrix[:, :, None] * part[:, None, :]).reshape(len(TABLE), -1)
    return matrix


def random_terms(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(list("abcdabcdxz"))
    left, right = random_terms(rng, depth - 1), random_terms(rng, depth - 1)
    return f"({left} {rng.choice(list('+++*/::'))} {right})"


def test_random_formulas_span_all_the_cells_of_their_terms():
    rng = np.random.default_rng(0)
    for _ in range(150):
        right = rng.choice(["", "0 + "]) + random_terms(rng, 3)
        cells = [every_cell(*(f.text for f in term)) for term in parse(f"y ~ {right}").terms]
        assert_same_space(design_of(right)[1], np.hstack(cells))


def test_columns_are_named_for_their_cells():
    assert design_of("a:b")[0].blocks[0].labels == ["p, lo", "q, hi", "q, lo", "r, hi", "r, lo"]
    design, matrix = design_of("(a + b)/c")
    block = design.blocks[-1]
    assert len(block.labels) == 12 - 4
    for label, column in zip(block.labels, matrix[:, 1:][:, block.span].T, strict=True):
        np.testing.assert_array_equal(column, (TABLE[list("abc")] == label.split(", ")).all(axis=1))


@pytest.mark.parametrize("basis", ["cr(x, df=3)", "cc(x, df=3)", "bs(x, df=4)", "poly(x, 2)"])
def test_a_basis_without_an_intercept_spans_the_level(basis):
    curve = design_of(basis)[1]
    for right, expected in [
        (f"0 + {basis}", curve),
        (f"0 + {basis} + a", np.c_[curve, every_cell("a")]),
        (f"0 + {basis}:a", every_cell(curve, "a")),
        (f"0 + a * {basis}", every_cell(curve, "a")),
        (f"0 + b + {basis}:a:b", every_cell(curve, "a", "b")),
        (f"0 + z:{basis}", every_cell(curve, "z")),
        (f"0 + {basis} + poly(z, 2)", np.c_[curve, design_of("poly(z, 2)")[1]]),
    ]:
        assert_same_space(design_of(right)[1], expected)
    assert design_of(f"0 + {basis} + a")[0].blocks[1].labels == ["p", "q", "r"]


def test_raw_powers_pass_through_the_origin():
    assert design_of("0 + poly(x, 2, raw=True)")[0].width == 2


def test_a_cycle_of_whole_numbers_keeps_its_last_apart_from_its_first():
    table = pd.DataFrame({"month": np.arange(1.0, 13), "y": 0.0})
    matrix = design_of("cc(month, df=4)", table)[1]
    given = design_of("cc(month, df=4, lower_bound=1, upper_bound=13)", table)[1]
    np.testing.assert_allclose(matrix, given)
    assert abs(matrix[0] - matrix[-1]).max() > 0.1


def test_fitted_means_are_those_of_least_squares():
    curve = design_of("cr(x, df=3)")[1]
    columns = np.c_[every_cell("a", "b", "c"), every_cell(curve, "d")]
    rng = np.random.default_rng(1)
    y = rng.normal(5000 + columns @ rng.normal(0, 3, columns.shape[1]), 0.5)
    post = jg.sample(jg.formula("y ~ 0 + (a + b)/c + cr(x, df=3):d", TABLE.assign(y=y)), seed=0)
    fitted = columns @ np.linalg.lstsq(columns, y)[0]
    assert (abs(post["mean"].mean((0, 1)) - fitted) < 0.15 * post["mean"].std((0, 1))).all()
