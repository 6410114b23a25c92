"""Whatever holds the data, the model sees the same numbers and the same groups."""

import datetime

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import jigo as jg
from tests.modelling.helpers import assert_location, line, refused, with_mean

A = np.array([0.3, -1.0, 2.0])
VALUES = [100, 0, 120]
HOLDERS = {
    "list": list,
    "float32": lambda v: np.array(v, np.float32),
    "int8": lambda v: np.array(v, np.int8),
    "uint8": lambda v: np.array(v, np.uint8),
    "strided": lambda v: np.repeat(v, 2)[::2],
    "big-endian": lambda v: np.array(v, ">f8"),
    "masked": np.ma.array,
    "jax": jnp.array,
    "pandas with its own index": lambda v: pd.Series(v, [7, 3, 5]),
    "pandas nullable": lambda v: pd.Series(v, dtype="Int8"),
    "pandas array": lambda v: pd.array(v, dtype="Float64"),
    "pandas categorical": lambda v: pd.Series(v, dtype="category"),
    "pandas index": pd.Index,
    "polars": lambda v: pl.Series(v, dtype=pl.UInt8),
    "polars decimal": lambda v: pl.Series(v).cast(pl.Decimal(9, 2)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_numbers_in_any_holder(holder):
    model = with_mean(lambda a, x: a * (x * x - 1) / 7, HOLDERS[holder](VALUES))
    assert_location(model, A, A * (np.square(VALUES) - 1) / 7)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_is_a_matrix_with_named_columns(frame):
    table = {"u": [1, 2], "v": [0.5, 1.5], "w": [True, False]}
    matrix = np.array([[1, 0.5, 1], [2, 1.5, 0]])
    assert_location(with_mean(lambda a, x: x @ a, frame(table)), A, matrix @ A)
    mixed = frame({**table, "g": ["p", "q"], "day": [datetime.date(2020, 1, 1)] * 2})
    model = with_mean(lambda a, x: x[["v", "u"]] @ a[:2] + a[jg.group("g", x.g)], mixed)
    assert_location(model, A, matrix[:, [1, 0]] @ A[:2] + A[:2])
    assert_location(with_mean(lambda a, x: a * x[x["u"] > 1]["v"], mixed), A, 1.5 * A)
    with refused("cannot be changed"):
        with_mean(lambda a, x: x.__setitem__("z", x["u"]), mixed)
    with refused("no column 'z'", "'u'"):
        with_mean(lambda a, x: x["z"], mixed)


def test_settings_and_containers_pass_through():
    seen = {}

    @jg.model
    def model(degree, link, priors, blocks, options, name="plain", *rest, **more):
        seen.update(locals())

    priors = [jg.Normal(0, 1), jg.Normal(0, 2)]
    model(2, jnp.exp, priors, (pd.Series([1]), [2, 3]), {"shape": (2, 3), "x": [1.0]}, z=range(2))
    assert (seen["degree"], seen["link"], seen["priors"]) == (2, jnp.exp, priors)
    assert seen["options"]["shape"] == (2, 3)
    arrays = [*seen["blocks"], seen["options"]["x"], seen["more"]["z"]]
    assert all(isinstance(array, np.ndarray) for array in arrays)


def test_later_changes_to_the_callers_arrays_do_not_reach_the_model():
    x, y, offset = np.array([1.0, 2.0]), np.array([0.5, 0.0]), np.array([3.0, 4.0])

    @jg.model
    def model(x, y):
        x *= 2
        jg.observe("y", jg.Normal(jg.param("b", jg.Flat()) * x + offset, 1), y)

    built = model(x, y)
    np.testing.assert_array_equal([x, built.arguments["x"]], [[1, 2], [1, 2]])
    x[:], y[:], offset[:] = 9, 9, 9
    assert built.log_density({"b": 1}) == pytest.approx(stats.norm.logpdf([4.5, 8]).sum())


def test_zero_rows():
    assert line([], []).log_density({"b": 0}) == pytest.approx(stats.norm.logpdf(0))
    assert line([], []).simulate(5)["y"].shape == (5, 0)
    assert grouped([])[1] == []


def grouped(*columns):
    codes = []
    model = jg.model(lambda *columns: codes.extend(jg.group("g", c).tolist() for c in columns))
    return codes, model(*columns).program.levels["g"]


DAYS = ["2021-03-02", "2020-01-01", "2021-03-02"]
LABELS = {
    "list": (["b", "a", "b"], ["a", "b"]),
    "NumPy text": (np.array(["東京", "大阪", "東京"]), ["大阪", "東京"]),
    "pandas text": (pd.Series(["b", "a", "b"], dtype="string"), ["a", "b"]),
    "polars text": (pl.Series(["b", "a", "b"]), ["a", "b"]),
    "polars categorical": (pl.Series(["b", "a", "b"], dtype=pl.Categorical), None),
    "integers": ([10, 9, 10], [9, 10]),
    "large integers": (np.array([2**63 + 1, 2**63, 2**63 + 1], np.uint64), [2**63, 2**63 + 1]),
    "floats": ([2.5, 1.0, 2.5], [1, 2.5]),
    "booleans": ([True, False, True], [False, True]),
    "pandas categories": (pd.Categorical(["hi", "lo", "hi"], ["lo", "mid", "hi"]), ["lo", "hi"]),
    "polars enum": (pl.Series(["hi", "lo", "hi"], dtype=pl.Enum(["lo", "hi"])), ["lo", "hi"]),
    "pandas dates": (pd.to_datetime(DAYS), sorted(set(map(np.datetime64, DAYS)))),
    "polars dates": (pl.Series(DAYS).str.to_date(), sorted(set(map(np.datetime64, DAYS)))),
    "zoned times": (pd.to_datetime(DAYS, utc=True), list(pd.to_datetime(DAYS[1:], utc=True))),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_type(kind):
    labels, expected = LABELS[kind]
    (codes,), levels = grouped(labels)
    assert expected is None or (codes, levels) == ([1, 0, 1], expected)
    assert len(levels) == 2 and codes[0] == codes[2] != codes[1]


def test_a_roster_of_names_keeps_its_order():
    assert grouped(["z", "a", "m"], ["a", "a", "z"]) == ([[0, 1, 2], [1, 1, 0]], ["z", "a", "m"])


def test_columns_share_a_group_whatever_their_source():
    assert grouped(["b", "a", "b"], ["c", "a"]) == ([[1, 0, 1], [2, 0]], ["a", "b", "c"])
    days = pd.to_datetime(DAYS), [datetime.date(2020, 1, 1)], np.array(DAYS[:1], "M8[D]")
    assert grouped(*days)[0] == [[1, 0, 1], [0], [1]]
    assert grouped([1, 2], [2.0])[0] == [[0, 1], [1]]
    assert grouped([1, 2], ["2"]) == ([[0, 1], [1]], [1, 2])


def test_a_group_of_combined_columns():
    model = jg.model(lambda s, t: jg.group("cell", zip(s, t, strict=True)))
    assert model(["m", "f", "m"], [2, 1, 2]).program.levels["cell"] == [("f", 1), ("m", 2)]


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None],
        ["a", np.nan],
        [1.0, np.nan],
        pd.Series(["a", None], dtype="string"),
        pd.Categorical(["a", None]),
        pd.to_datetime(["2020-01-01", None]),
        pl.Series(["a", None]),
        np.ma.array(["a", "b"], mask=[0, 1]),
    ],
)
def test_a_missing_label(labels):
    with refused("'g' has a missing label in row 1", "Drop that row"):
        grouped(labels)


def test_a_group_cannot_grow_after_it_is_used():
    @jg.model
    def matches(home, away):
        jg.group("team", home)
        jg.param("skill", jg.Normal(0, 1), dims="team")
        jg.group("team", away)

    with refused("'team' gains the level 'c' after 'skill'"):
        matches(["a", "b"], ["b", "c"])
