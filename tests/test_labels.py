"""Which labels are the same, in the rule itself and wherever it is used."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

import jigo as jg
from jigo.data.labels import canonical, match
from tests.modelling.helpers import refused

SAME = [
    (30, "30"),
    (30, " 30.0"),
    (7, "007"),
    (0.3, 0.1 + 0.2),
    (3, 0.1 * 3 * 10),
    (0.7, np.float32(0.7)),
    (1 / 3, np.float32(1 / 3)),
    ("0.7", np.float32(0.7)),
    (2.5, decimal.Decimal("2.50")),
    (True, "TRUE"),
    ("New York", " new  york"),
    ("é", "e\u0301"),
    ("kobe", b"Kobe"),
    (np.datetime64("2021-03-01"), "2021-03-01T00:00:00"),
    (datetime.date(2021, 3, 1), np.datetime64("2021-03-01T00", "ns")),
    (np.datetime64("2021-03-01"), pd.Timestamp("2021-03-01", tz="UTC")),
    (np.timedelta64(48, "h"), pd.Timedelta(days=2)),
    (("f", 1), ("F", "1")),
]
DIFFERENT = [
    (2**53, 2**53 + 1),
    (str(2**63), 2**63 + 1),
    (16777216.0, 16777217.0),
    (1000000.5, 1000000.51),
    (0.3, 0.30000002),
    ("123e4567", "124e4567"),
    ("ab", "a b"),
    (np.datetime64("2021-03-01"), "2021-03-01 00:00:01"),
]


@pytest.mark.parametrize(("pairs", "place"), [(SAME, 1), (DIFFERENT, None)])
def test_pairs_of_labels(pairs, place):
    for pair in pairs:
        for known, new in pair, pair[::-1]:
            assert match([canonical(new)], ["other", canonical(known)], "") == [place], pair


def test_what_could_be_either_is_refused():
    assert match(["aB", "Ab", "Ab "], ["Ab", "aB"], "") == [1, 0, 0]
    with refused("'ab'", "['Ab', 'aB']"):
        match(["ab"], ["Ab", "aB"], "")
    with refused("7", "['07', '007']"):
        match([7], ["07", "007"], "")
    naive, zoned = np.datetime64("2021-03-01"), pd.Timestamp("2021-03-01", tz="Asia/Tokyo")
    for known, new in (naive, zoned), (zoned, naive):
        with refused("time zone"):
            match([new], [known], "")


@pytest.mark.parametrize("formula", ["y ~ (1 | g)", "y ~ C(g)", "y ~ (1 | g:h)"])
@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        ([0.1, 0.7, 0.9], np.float32([0.7])),
        (pd.Categorical(np.float32([0.1, 0.7, 0.9])), [0.7]),
        (["a", "b", "c"], ["B "]),
        (["1", "02", "3"], [2.0]),
        (pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"]), ["2020-02-01 00:00"]),
    ],
)
def test_formulas_match_labels(formula, fitted, new):
    table = pd.DataFrame({"g": fitted, "h": "u"}).loc[[0, 1, 2] * 2].assign(y=np.arange(6.0))
    model = jg.formula(formula, table)
    draws = model.simulate(3, seed=0)
    draws = {site.name: draws[site.name][None] for site in model.program.parameters}
    post = jg.Posterior(model, draws, {}, backend="native", method="nuts")
    found = post.predict({"g": new, "h": ["U"]})["mean"]
    np.testing.assert_allclose(found, post["mean"][..., [1]])
