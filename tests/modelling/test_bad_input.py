"""Each fault is found before sampling, and its message says where it is and what to do."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jigo as jg
from tests.modelling.helpers import line, refused, with_mean


def build(body):
    return jg.model(body)()


def observed(distribution, y, **options):
    return build(
        lambda: jg.observe("y", distribution(jg.param("p", jg.Uniform(0, 1))), y, **options)
    )


def test_a_column_against_a_flat_mean():
    with refused("'y' has data of shape (3, 1)", "(3,)", ".ravel()"):
        line([1, 2, 3], [[1], [2], [3]])
    with refused("'y' has data of shape (3,)", "(3, 1)", ".ravel()"):
        line(pd.DataFrame({"x": [1, 2, 3]}), [1, 2, 3])


def test_sizes_that_disagree():
    with refused("'y' has data of shape (4,)", "(3,)"):
        line([1, 2, 3], [1, 2, 3, 4])
    with refused("'y' has data of shape (1,)", "(3,)"):
        line([1, 2, 3], [1])
    with refused("declared with shape (3,)", "(4,)", "shape="):
        observed(lambda p: jg.Normal(p, 1), [1, 2, 3, 4], shape=3)
    with refused("a * x", "(3,)", "'x' (4,)", "a[group]"):
        with_mean(lambda a, x: a * x, [1, 2, 3, 4])
    with refused("x @ a", "X.shape[1]"):
        with_mean(lambda a, x: x @ a, np.ones((5, 2)))
    with refused("'a' is declared with shape (2,)", "(3,)"):
        build(lambda: jg.param("a", jg.Normal(np.zeros(3), 1), 2))
    with refused("rows of 'y' differ in length"):
        line([1, 2], [[1, 2], [3]])


@pytest.mark.parametrize(
    ("distribution", "y", "words"),
    [
        (jg.Poisson, [1, 2.7], ["2.7 in row 1", "Poisson", "whole number"]),
        (jg.Poisson, [-1, 2, -3], ["-1 in row 0", "2 of 3"]),
        (jg.Bernoulli, [1, 1, 2], ["2 in row 2", "Bernoulli"]),
        (lambda p: jg.Binomial([5, 3], p), [4, 4], ["4 in row 1", "Binomial"]),
        (lambda p: jg.Binomial(jnp.array([5, 3]), p), [4, 4], ["4 in row 1"]),
        (lambda p: jg.LogNormal(p, 1), [[1, 2], [0, 1]], ["0 at [1, 0]"]),
        (lambda p: jg.Normal(p, 1), [0, np.inf], ["inf in row 1"]),
        (lambda p: jg.Categorical(jnp.array([p, 1 - p])), [1, 2], ["2 in row 1"]),
        (lambda p: jg.Dirichlet(p * np.ones(2)), [[0.5, 0.6]], ["[0.5 0.6] in row 0"]),
        (lambda p: jg.Truncated(jg.Poisson(p), low=10 * p), [1.5], ["1.5 in row 0"]),
    ],
)
def test_an_outcome_outside_the_support(distribution, y, words):
    with refused("'y' is", *words, "Correct the data"):
        observed(distribution, y)


def test_counts_are_neither_truncated_nor_narrowed():
    @jg.model
    def counts(y):
        jg.observe("y", jg.Poisson(jg.param("rate", jg.Flat(0))), y)

    assert counts([2.0]).log_density({"rate": 2}) == pytest.approx(np.log(2) - 2)
    many = counts(np.array([40000], np.uint16))
    assert many.log_density({"rate": 40000}) == pytest.approx(-6.217257983086, abs=1e-9)


def test_text_in_place_of_numbers():
    with refused("'y' has 'n/a' in row 1", "a number is expected"):
        line([1, 2, 3], pd.Series(["1.5", "n/a", "2"]))
    with refused("b * x", "jg.group"):
        line(["low", "high"], [1, 2])
    with refused("b * x", "dates"):
        line(pd.date_range("2020-01-01", periods=2), [1, 2])


def test_an_invalid_argument_of_a_distribution():
    with refused("jg.Normal(0, -1)", "scale is -1"):
        build(lambda: jg.param("a", jg.Normal(0, -1)))
    with refused("In 'y'", "scale is -1 at position 1"):
        observed(lambda p: jg.Normal(p, jnp.array([1.0, -1.0])), [1, 2])


def in_a_scan():
    jax.lax.scan(lambda c, _: (jg.param("step", jg.Normal(c, 1)), None), 0.0, length=3)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda: [jg.param("a", jg.Normal(0, 1)) for _ in "12"], ["'a' is used twice", "shape="]),
        (lambda: jg.deterministic("a", jg.param("a", jg.Flat())), ["'a' is used twice"]),
        (lambda: jg.param(jg.Normal(0, 1), "a"), ["must be a name"]),
        (lambda: jg.param("a", jg.Normal), ["in place of a distribution", "jg.Normal(0, 1)"]),
        (lambda: jg.observe("y", [1, 2], jg.Normal(0, 1)), ["in place of a distribution"]),
        (lambda: jg.param("a", jg.Flat(), 2.5), ["shape=2.5", "whole numbers"]),
        (lambda: jg.param("a", jg.Flat(), jnp.max(np.arange(3))), ["NumPy"]),
        (lambda: jg.param("a", jg.Flat(), "county"), ["dims='county'"]),
        (lambda: jg.param("a", jg.Flat(), dims="county"), ["jg.group('county', labels)"]),
        (lambda: jg.param("a", jg.Flat(0), initial=-1), ["initial value of 'a' is -1"]),
        (lambda: jg.param("a", jg.Flat(), initial=np.nan), ["initial value of 'a' is nan"]),
        (lambda: jg.param("a", jg.Flat(), 2, initial=[1, 2, 3]), ["(3,)", "(2,)"]),
        (lambda: jg.param("a", jg.Flat(), initial=jg.param("b", jg.Flat())), ["known numbers"]),
        (lambda: jg.factor("f", [0, np.nan]), ["'f' is NaN in row 1"]),
        (lambda: 2 * jg.Normal(0, 1), ["used as a number", "jg.param"]),
        (in_a_scan, ["'step' is declared inside", "outside"]),
    ],
)
def test_a_bad_statement(body, words):
    with refused(*words):
        build(body)


def test_statements_and_models_out_of_place():
    with refused("outside a model", "@jg.model"):
        jg.param("a", jg.Normal(0, 1))
    with refused("needs a Model", "line(...)"):
        jg.sample(line)


def assign(a, x):
    a[0] = 1.0


SLIPS = [
    (lambda a, x: np.exp(a), "np.exp(a)", "jnp.exp(x) for np.exp(x)"),
    (lambda a, x: np.array([a[0], a[1]]), "np.array", "jnp.array([a, b])"),
    (lambda a, x: np.dot(x, a), "np.dot", "jax.numpy"),
    (lambda a, x: x.dot(a), "x.dot(a)", "X @ b"),
    (lambda a, x: x[jnp.argmax(a)], "x[", "jnp.asarray(data)[k]"),
    (lambda a, x: math.exp(a[0]), "math.exp", "jnp.exp(x) for math.exp(x)"),
    (lambda a, x: a[0] if a[1] > 0 else a[2], "if a[1] > 0", "jnp.where"),
    (lambda a, x: max(a[0], 0), "max(a[0], 0)", "jnp.maximum"),
    (lambda a, x: a[a > 0], "a[a > 0]", "jnp.where(mask, x, 0)"),
    (lambda a, x: [1, 2, 3][jnp.argmax(a)], "[1, 2, 3]", "jnp.asarray(values)[k]"),
    (lambda a, x: a[[0, 1]], "a[[0, 1]]", "np.array(indices)"),
    (lambda a, x: jnp.sum([a[0], a[1]]), "jnp.sum", "jnp.array([a, b])"),
    (lambda a, x: a * x.values, "x.values", "NumPy arrays"),
    (lambda a, x: np.zeros(3).__setitem__(0, a[0]), "__setitem__", ".at[i].set(v)"),
    (lambda a, x: a[: jnp.argmax(a)], "a[:", "jnp.where"),
    (lambda a, x: a * (1, 2, 3), "a * (1", "jnp.array([a, b])"),
    (assign, "a[0] = 1.0", "x.at[i].set(v)"),
]


@pytest.mark.parametrize(("slip", "source", "fix"), SLIPS, ids=[slip[1] for slip in SLIPS])
def test_a_jax_slip_shows_the_line_and_the_fix(slip, source, fix):
    with refused("In line", source, fix):
        with_mean(slip, [1.0, 2.0, 3.0])


def test_other_errors_are_left_as_they_are():
    with pytest.raises(ZeroDivisionError):
        with_mean(lambda a, x: 1 / 0)


def impossible_row():
    jg.observe("y", jg.Uniform(0, jg.param("top", jg.Uniform(0, 1))), [0.0, 0.001, 7.0])


def negative_scale():
    jg.observe("y", jg.Normal(0, jg.param("s", jg.HalfNormal(1)) * np.array([1, -1])), [0, 0])


def kink():
    jg.factor("root", jnp.sqrt(0 * jg.param("a", jg.Normal(0, 1))))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (impossible_row, ["'y' is -inf in row 2", "the data have 7.0"]),
        (negative_scale, ["in 'y'", "scale is -", "position 1"]),
        (kink, ["gradient of 'root' with respect to 'a'", "square root"]),
    ],
)
def test_no_valid_starting_point(body, words):
    with refused("No valid starting point", *words, "initial="):
        jg.sample(build(body), seed=0)
