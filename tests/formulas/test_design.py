"""Design matrices, names, priors and the checks on a table."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jigo as jg
from jigo import storage
from jigo.formulas import from_recipe
from jigo.formulas.columns import model_frame
from jigo.formulas.design import DesignMatrix
from jigo.formulas.factors import Factors
from jigo.formulas.parser import parse
from jigo.posterior.summary import labels
from tests.formulas.tables import simulated

TABLE = simulated()


def rows_of(model):
    sites, levels = model.program.sites, model.program.levels
    return [label for name in model.estimates for label in labels(sites[name], levels)]


def changed(column, row, value):
    values = TABLE[column].astype(object)
    values[row] = value
    return TABLE.assign(**{column: values})


@pytest.mark.parametrize(
    "right",
    [
        "x * city",
        "0 + city + C(h)",
        "0 + city:C(h)",
        "city:C(h)",
        "city / x",
        "x + x:city",
        "city * C(h) * z",
        "poly(x, 3):city + log(z)",
        "bs(x, df=5) + cr(z, df=3)",
        "scale(x) + center(z) + I(x**2 / z) + I(city == 'Kobe')",
    ],
)
def test_the_design_has_full_rank_and_spans_what_formulaic_does(right):
    formula = parse(f"y ~ {right}")
    table = model_frame(TABLE, formula.columns)
    ours = DesignMatrix(formula.terms, Factors(table), 100).matrix(table.columns, table.rows)
    theirs = formulaic.model_matrix(
        right.replace("df=3", "df=3, constraints='center'"), TABLE
    ).to_numpy(float)
    ranks = [np.linalg.matrix_rank(m) for m in (ours, theirs, np.c_[ours, theirs])]
    assert ranks == [ours.shape[1]] * 3


def test_estimates_are_named_for_their_terms():
    model = jg.formula("log(positive) ~ x * city + I(z/2) + C(h, ref=2) + (1 + z | g)", TABLE)
    assert model.outcome == "log(positive)"
    assert rows_of(model)[:15] == [
        *("Intercept", "x", "city[Osaka]", "city[Tokyo]", "I(z ÷ 2)"),
        *("C(h)[0]", "C(h)[1]", "C(h)[3]", "x:city[Osaka]", "x:city[Tokyo]"),
        *("sd(1|g)", "sd(z|g)", "cor(1+z|g)[Intercept, z]", "sigma", "1|g[a]"),
    ]


def test_a_column_may_be_named_like_a_variable_of_the_model():
    names = {"y": "mean", "x": "sigma", "z": "Intercept", "g": "chain", "n": "data", "h": "self"}
    table = TABLE.rename(columns=names)
    model = jg.formula("mean ~ sigma + Intercept + data + self + (1 | chain)", table)
    assert model.outcome == "`mean`"
    assert rows_of(model)[:7] == [
        *("Intercept", "`sigma`", "`Intercept`", "data", "self", "sd(1|chain)", "sigma")
    ]
    assert jg.sample(model, seed=0).predict(table[:3], seed=0)["`mean`"].shape == (4, 1000, 3)


def test_categories_keep_their_order_in_pandas_and_polars():
    order, columns = ["Tokyo", "Nara", "Osaka", "Kobe"], TABLE.to_dict("list")
    tables = [
        TABLE.assign(city=pd.Categorical(TABLE["city"], order, ordered=True)),
        pl.DataFrame(columns).with_columns(pl.col("city").cast(pl.Enum(order))),
    ]
    for table in tables:
        assert rows_of(jg.formula("y ~ city", table))[1:3] == ["city[Osaka]", "city[Kobe]"]
        assert jg.formula("city ~ x", table, "ordinal").levels == order
    models = [
        jg.formula("y ~ x * city + (1 | g)", t) for t in (TABLE, columns, pl.DataFrame(columns))
    ]
    assert len({repr(model) for model in models}) == 1


@pytest.mark.parametrize(
    ("left", "family", "levels", "words"),
    [
        ("flag", "bernoulli", [False, True], "the event is True"),
        ("answer", "bernoulli", ["no", "yes"], "the event is 'yes'"),
        ("C(answer, ref='yes')", "bernoulli", ["yes", "no"], "the event is 'no'"),
        ("C(answer, levels=['yes', 'no'])", "ordinal", ["yes", "no"], "highest, are 'yes', 'no'"),
        ("n", "ordinal", list(range(1, 9)), "highest, are 1, 2"),
    ],
)
def test_outcomes_with_labels(left, family, levels, words):
    table = TABLE.assign(flag=TABLE["y"] > 0, answer=np.where(TABLE["y"] > 0, "yes", "no"))
    model = jg.formula(f"{left} ~ x", table, family)
    assert model.levels == levels
    assert words in repr(model)
    codes = model.program.sites[model.outcome].value.astype(int)
    assert np.array(model.levels)[codes].tolist() == table[model.outcome].tolist()


def test_default_priors_follow_the_units_of_the_data():
    model = jg.formula("y ~ x + (1 | g)", TABLE)
    other = jg.formula("y ~ x + (1 | g)", TABLE.assign(y=1e6 * TABLE["y"] + 1e9, x=TABLE["x"] / 10))
    assert model.priors["x"].scale == pytest.approx(2.5 * TABLE["y"].std() / TABLE["x"].std(), 0.01)
    assert other.priors["x"].scale == pytest.approx(1e7 * model.priors["x"].scale)
    assert other.priors["Intercept"].loc - 1e9 == pytest.approx(1e6 * model.priors["Intercept"].loc)
    assert other.priors["sd(1|g)"].mean == pytest.approx(1e6 * model.priors["sd(1|g)"].mean)
    assert f"x ~ {model.priors['x']!r}" in repr(model)


def test_default_priors_leave_an_interaction_far_from_zero_to_the_data():
    rng = np.random.default_rng(0)
    year, treated = rng.uniform(2000, 2020, 300), rng.integers(2, size=300)
    y = rng.normal(0.2 * (year - 2010) * treated, 0.5)
    post = jg.sample(jg.formula("y ~ year * t", {"y": y, "year": year, "t": treated}), seed=0)
    least_squares = np.linalg.lstsq(np.c_[np.ones(300), year, treated, year * treated], y)[0]
    for name, value in zip(["Intercept", "year", "t", "year:t"], least_squares, strict=True):
        assert abs(post[name].mean() - value) < 0.15 * post[name].std()


def test_given_priors_and_the_data_survive_a_file(tmp_path):
    priors = {
        "I(x**2)": jg.Truncated(jg.StudentT(3, 0, 1), low=0),
        "city": jg.Mixture([0.5, 0.5], [jg.Normal(0, 0.1), jg.Laplace(0, 1)]),
        "z": jg.Flat(),
        "cutpoints": jg.Normal(0, 3),
        "sd(z|h)": jg.HalfNormal(2),
        "cor(1+z|h)": jg.LKJCholesky(2, 4),
    }
    grade = pd.Categorical.from_codes(TABLE["grade"] - 1, ["低", "中", "高"], ordered=True)
    table = TABLE.assign(grade=grade)
    model = jg.formula("grade ~ I(x^2) + city + z + (z | h)", table, "ordinal", priors=priors)
    assert model.priors["I(x^2)"] is priors["I(x**2)"]
    storage.write(tmp_path / "recipe.nc", "posterior", model.recipe)
    again = from_recipe(storage.read(tmp_path / "recipe.nc").contents)
    assert repr(again) == repr(model)
    assert "LKJCholesky(dimension=2, concentration=4)" in repr(again)
    values = {site.name: np.ones(site.shape) for site in model.program.parameters}
    values |= {"cutpoints_centred": [0, 1], "chol(1+z|h)": np.eye(2)}
    assert -np.inf < again.log_density(values) == model.log_density(values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"formula": "y ~ open('made', 'w')"}, "cannot call"),
        ({"priors": [["x", {"family": "parameter", "arguments": {}}]]}, "no distribution"),
        ({"columns": None}, "damaged"),
        ({"columns": []}, "needs the column"),
    ],
)
def test_a_recipe_is_checked(change, message):
    with pytest.raises(jg.ModelError, match=message):
        from_recipe(jg.formula("y ~ x", TABLE).recipe | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gausian"}, "Did you mean 'gaussian'"),
        ({"link": "logit"}, "Choose from 'identity', 'log'"),
        ({"priors": {"intercept": jg.Normal(0, 1)}}, "Did you mean 'Intercept'"),
        ({"priors": {"city[Osaka]": jg.Normal(0, 1)}}, "Give one for 'city'"),
        ({"priors": {"city": jg.Normal([0, 0, 0], 1)}}, "list of 3, .* has 2: 'Osaka', 'Tokyo'"),
        ({"priors": {"x": jg.Normal([0, 1], 1)}}, "'x' is for a list of 2, .* one value"),
        ({"priors": {"Intercept": jg.Normal([0, 1], 1)}}, "'Intercept' is for a list of 2"),
        ({"priors": {"sigma": jg.HalfNormal([1, 2])}}, "'sigma' is for a list of 2"),
        ({"priors": {"cor(1+x|g)": jg.LKJCholesky(2, [1, 2])}}, "is for a list of 2"),
        ({"priors": {"x": 1}}, "continuous distribution"),
        ({"priors": {"sigma": jg.Normal(0, 1)}}, "must be positive"),
        ({"priors": {"cor(1+x|g)": jg.LKJCholesky(3, 1)}}, r"LKJCholesky\(2, "),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.formula("y ~ x + city + (x | g)", TABLE, **options)


COMMAS = TABLE.assign(x=[f"{x:.1f}".replace(".", ",") for x in TABLE["x"]])
DATES = TABLE.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE["n"], "D"))


@pytest.mark.parametrize(
    ("text", "table", "family", "message"),
    [
        ("y ~ cty", TABLE, "gaussian", "'cty'.*Did you mean 'city'"),
        ("y ~ x", changed("x", 7, None), "gaussian", "'x' is missing in row 7"),
        ("y ~ (1 | g)", changed("g", 7, " "), "gaussian", "'g' is missing in row 7"),
        ("y ~ x", changed("x", 7, "n/a"), "gaussian", r"'n/a' in row 7.*C\(x\)"),
        ("y ~ x", changed("y", 7, "high"), "gaussian", "'y' has 'high' in row 7"),
        ("grade ~ x", changed("grade", 7, "?"), "categorical", r"'\?' in row 7"),
        ("y ~ x", COMMAS, "gaussian", "'5,3' in row 0 .*decimal point"),
        ("y ~ n", TABLE.astype({"n": str}), "gaussian", "numbers as text"),
        ("y ~ x", DATES, "gaussian", "holds dates"),
        ("y ~ x", DATES.assign(x=DATES["x"].dt.tz_localize("UTC")), "gaussian", "holds dates"),
        ("y ~ x", DATES.assign(x=DATES["x"].dt.strftime("%d/%m/%Y")), "gaussian", "holds dates"),
        ("y ~ x", DATES.assign(x=DATES["x"] - DATES["x"][0]), "gaussian", "holds durations"),
        ("y ~ x", TABLE.assign(x=TABLE["x"].map("({:.1f})".format)), "gaussian", "a number is"),
        ("y ~ x", changed("x", 7, np.inf), "gaussian", "'x' is not a finite number in row 7"),
        (
            "y ~ log(z)",
            changed("z", 7, 0),
            "gaussian",
            r"'log\(z\)' .* row 7, where the data have 0",
        ),
        ("log(z) ~ x", changed("z", 7, -1), "gaussian", "not a finite number in row 7"),
        ("y ~ I(9^9^9^9 * x)", TABLE, "gaussian", "not a finite number"),
        ("y ~ I(city == 'Osaca')", TABLE, "gaussian", "Did you mean 'Osaka'"),
        ("y ~ x + z", TABLE.assign(z=0.1), "gaussian", "'z' is 0.1 in every row"),
        ("y ~ city", TABLE.assign(city="Kobe"), "gaussian", "'Kobe' in every row"),
        ("y ~ scale(z)", TABLE.assign(z=2), "gaussian", "at least 2 different values"),
        ("y ~ x + n + z + I(x - z + 3)", TABLE, "gaussian", "collinear with 'x', 'z':"),
        ("y ~ x", TABLE.assign(y=0.1), "gaussian", "same in every row"),
        ("y ~ x", TABLE.assign(y=np.nan), "gaussian", "missing in every row"),
        ("y ~ (1 | x)", TABLE, "gaussian", "different level in every row"),
        ("y ~ (1 | g) + (x | g)", TABLE, "gaussian", "twice"),
        ("y ~ C(x):C(z)", TABLE, "gaussian", "14,399 columns"),
        ("y ~ bs(x, df=1)", TABLE, "gaussian", "cannot be computed"),
        ("y ~ 0", TABLE, "gaussian", "nothing to estimate"),
        ("y ~ x", TABLE[:0], "gaussian", "no rows"),
        ("y ~ x", {"y": [1, 2], "x": [1]}, "gaussian", "'x' has 1 rows"),
        ("y ~ x", {"y": [1, 2], "x": [[1], [2, 3]]}, "gaussian", "one number or label"),
        ("y ~ x", TABLE.rename(columns={"z": "x"}), "gaussian", "two columns"),
        ("y ~ x", "table.csv", "gaussian", "data frame or a dict"),
        ("city ~ x", TABLE, "gaussian", "for labels choose"),
        ("count ~ x", changed("count", 7, 1.5), "poisson", "1.5 in row 7.*whole number"),
        ("share ~ x", changed("share", 7, 1), "beta", "1 in row 7.*below 1"),
        ("count ~ x", TABLE, "gamma", "above 0"),
        ("count ~ x", TABLE, "binomial", "number of trials"),
        ("count | trials(9) ~ x", changed("count", 7, 10), "binomial", "row 7, .* only 9 trials"),
        ("count ~ x", TABLE, "bernoulli", "0 or 1"),
        ("city ~ x", TABLE, "bernoulli", "needs 2"),
        ("city ~ x", TABLE, "ordinal", "no order"),
        ("city ~ x", TABLE.astype({"city": "category"}), "ordinal", "no order"),
    ],
)
def test_bad_data(text, table, family, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.formula(text, table, family)


def test_backticks_in_a_prior_are_optional_unless_they_tell_two_names_apart():
    table, prior = TABLE.rename(columns={"x": "a b", "z": "Intercept"}), jg.Normal(0, 0.1)
    model = jg.formula(
        "y ~ `a b` + Intercept", table, priors={"`a b`": prior, "`Intercept`": prior}
    )
    assert [name for name, x in model.priors.items() if x is prior] == ["a b", "`Intercept`"]


def test_what_an_error_suggests_is_accepted():
    assert len(rows_of(jg.formula("y ~ C(n)", changed("n", 7, "many")))) == 10
    assert len(rows_of(jg.formula("y ~ C(x)", DATES))) == 9
    assert "I(2 * x)" in jg.formula("y ~ x + I(2*x)", TABLE, priors={"x": jg.Normal(0, 1)}).priors


def test_there_may_be_more_columns_than_rows():
    assert len(rows_of(jg.formula("y ~ x * z * n", TABLE[:5]))) == 9
