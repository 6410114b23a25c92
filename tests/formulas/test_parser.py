"""The checker that every formula passes."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jigo as jg
from jigo.formulas import FAMILIES
from jigo.formulas.functions import FUNCTIONS
from jigo.formulas.parser import parse, term_label
from tests.formulas.tables import simulated

TABLE = simulated(40)


def columns_in(text):
    return parse(text).columns


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a*b + c", "1 a b c a:b"),
        ("a*b - a:b", "1 a b"),
        ("a*b - b:a - 1", "a b"),
        ("0 + a + a", "a"),
        ("-1 + a", "a"),
        ("a/b/c", "1 a a:b a:b:c"),
        ("(a + b)/c", "1 a b a:b:c"),
        ("(a + b + c)^2", "1 a b c a:b a:c b:c"),
        ("a:(b + c) - (a:b + 1)", "a:c"),
        ("a*b - b + (a + b)^2:c", "1 a a:b a:c b:c a:b:c"),
        ("I(a**2) + I( a ^ 2 ) + log(`a`)", "1 I(a^2) log(a)"),
        ("1 + offset(a) + (b | c)", "1"),
    ],
)
def test_terms_are_multiplied_out_as_in_r(right, terms):
    assert [term_label(term) for term in parse(f"y ~ {right}").terms] == terms.split()


def test_group_terms():
    groups = parse("y ~ (x | a/b) + (0 + x || c) + (x - 1 | a:c)").groups
    assert [([*map(term_label, g.terms)], term_label(g.group), g.correlated) for g in groups] == [
        (["1", "x"], "a", True),
        (["1", "x"], "a:b", True),
        (["x"], "c", False),
        (["x"], "a:c", True),
    ]


def test_columns_may_have_any_names():
    text = "価格（円） | trials(class) ~　log(`床 面積` + 1e-3) + Sepal.Length:ｶﾅ + (2月 | `a~b|c`)"
    names = ["価格（円）", "class", "床 面積", "Sepal.Length", "ｶﾅ", "2月", "a~b|c"]
    assert columns_in(text) == names
    assert columns_in("y ~ C(x, ref='a) ~ `b') + I(_1_ + _0_)") == ["y", "x", "_1_", "_0_"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ __import__('os')", "cannot call the function '__import__'"),
        ("y ~ open('made', 'w')", "cannot call the function 'open'"),
        ("y ~ np.log(x)", "Did you mean 'log'"),
        ("y ~ x.mean()", "cannot call the function 'x.mean'"),
        ("y ~ I(log(x).real)", "cannot be read"),
        ("y ~ I(x[0])", "not allowed"),
        ("y ~ I(lambda: 1)", "cannot be read"),
        ("y ~ I([x for x in z])", "cannot be read"),
        ("y ~ log(x)(z)", "not allowed"),
        ("y ~ log(*x)", "not allowed"),
        ("y ~ {x}", "character '{'"),
        ("y ~ log(x, out=z)", r"Write log\(x\)"),
        ("y ~ scale(x, _state=1)", "wrong arguments"),
        ("y ~ poly(x, 2, degree=2)", "wrong arguments"),
        ("y ~ poly(x, z)", "whole number from 1 to 20"),
        ("y ~ log(poly(x, 2))", "inside a function"),
        ("y ~ log('x')", "names no column"),
        ("cbind(a, b) ~ x", r"trials\(n\)"),
        ("y ~ x + age-group", "subtracts 'group'.*backticks"),
        ("y ~ offset(x) - offset(z)", r"subtracts 'offset\(z\)'"),
        ("y ~ x +", r"`\+` .* misplaced"),
        ("y ~ x * ()", r"`\*` .* misplaced"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ 2*x", "inside I"),
        ("y ~ floor area", "between `floor` and `area`.*backticks"),
        ("y ~ `x", "no partner"),
        ("y ~ (x]", "no partner"),
        ("y ~ x + 1 | g", "Group terms need brackets"),
        ("y ~ x:(1 | g)", "inside another term"),
        ("y ~ (0 | g)", "needs a term"),
        ("y ~ x:offset(z)", "out of place"),
        ("y ~ .", "Write out"),
        ("y ~ x + y", "also a predictor"),
        ("y + z ~ x", "one outcome"),
        ("log(y) + log(z) ~ x", "one outcome"),
        ("y = x", "one ~"),
        (None, "must be text"),
        ("y ~ bs(x, df=1e9)", "from 1 to 100"),
        ("y ~ (a + b)^99999999", "from 1 to 8"),
        pytest.param("y ~ " + "x + " * 10**6, "20,000 characters", id="long"),
        pytest.param("y ~ " + "(" * 5000 + "x" + ")" * 5000, "20 brackets", id="deep"),
        pytest.param("y ~ I(" + "x+" * 9000 + "x)", "cannot be read|100 steps", id="long sum"),
        pytest.param("y ~ I(" + "-" * 150 + "x)", "100 steps", id="many signs"),
        pytest.param("y ~ " + "*".join(f"x{k}" for k in range(60)), "8 factors", id="product"),
        pytest.param(f"y ~ ({'+'.join(f'x{k}' for k in range(99))})^8", "1,000 terms", id="power"),
        pytest.param("y ~ (a+b+c+d+e+f+g+h)" + "^8" * 999, "multiply out", id="powers"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(jg.ModelError, match=message):
        columns_in(text)


def test_the_limits_leave_room_for_a_thousand_terms():
    assert len(columns_in("y ~ " + " + ".join(f"column_{k}" for k in range(999)))) == 1000


def test_a_formula_sees_no_variables_of_its_caller():
    weights = TABLE["x"]  # noqa: F841
    with pytest.raises(jg.ModelError, match="needs the column 'weights'"):
        jg.formula("y ~ I(weights * 2)", TABLE)


ATOMS = ["x", "z", "n", "g", "h", "city", "y", "0", "1", "2", "1e999", "'Kobe'", "True", "`x`"]
SIGNS = ["+", "-", "*", "/", ":", "^", "|", "||", "==", "<", ",", ", df=", ", ref=", ", knots="]
PIECES = [*ATOMS, *SIGNS, *"()[]~`'.= \\\0", "**", "()", *(f"{name}(" for name in FUNCTIONS)]
SOUP = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join)
GRAMMAR = st.recursive(
    st.sampled_from(ATOMS[:6]) | st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(SIGNS), inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(SIGNS[:8]), inner)
        | st.builds("{}({})".format, st.sampled_from(list(FUNCTIONS)), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.just("y") | SOUP, SOUP)
def test_malformed_text_gives_only_model_errors(left, right):
    try:
        assert columns_in(f"{left} ~ {right}")
    except jg.ModelError as error:
        assert str(error).isprintable()
        assert len(str(error)) < 600


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["y", "binary"]) | GRAMMAR, GRAMMAR, st.sampled_from(list(FAMILIES)))
def test_odd_formulas_give_a_model_or_a_model_error(left, right, family):
    with contextlib.suppress(jg.ModelError):
        model = jg.formula(f"{left} ~ {right}", TABLE, "gaussian" if left == "y" else family)
        assert model.program.sites[model.outcome].shape == (len(TABLE),)
