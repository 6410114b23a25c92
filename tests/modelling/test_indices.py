"""An index from the data is never clamped, wrapped or dropped, and ordinary code is left alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax

import jigo as jg
from tests.modelling.helpers import assert_location, refused, with_mean

A = np.array([0.3, -1.0, 2.0])
USES = {
    "brackets": lambda a, x: a[x],
    "jax array": lambda a, x: a[jnp.asarray(x)],
    "take": lambda a, x: jnp.take(a, x),
    "take_along_axis": lambda a, x: jnp.take_along_axis(a[None], x[None], axis=1),
    "rows": lambda a, x: jnp.outer(a, a)[x],
    "columns": lambda a, x: jnp.outer(a, a)[:, x],
    "pairs": lambda a, x: jnp.outer(a, a)[np.zeros(5, int), x],
    "known table": lambda a, x: a[0] * jnp.arange(3.0)[x],
    "segment_sum": lambda a, x: jax.ops.segment_sum(a[0] * np.ones(5), x, 3),
    "segment_sum of data": lambda a, x: a * jax.ops.segment_sum(np.ones(5), x, 3),
    "add at": lambda a, x: a.at[x].add(1.0),
    "vmap": lambda a, x: jax.vmap(lambda k: a[k])(x),
    "jit": lambda a, x: jax.jit(lambda a, k: a[k])(a, x),
    "cond": lambda a, x: lax.cond(a[0] > 0, lambda: a[x], lambda: jnp.zeros(5)),
    "checkpoint": lambda a, x: jax.checkpoint(lambda a, k: a[k])(a, x),
}
LOOPS = {
    "scan": lambda a, x: lax.scan(lambda c, k: (c + a[k], c), 0.0, x)[1],
    "scan by row": lambda a, x: lax.map(lambda t: a[jnp.asarray(x)[t]], np.arange(5)),
    "scan that writes": lambda a, x: lax.scan(lambda c, k: (c.at[k].add(1.0), None), a, x)[0],
    "fori_loop": lambda a, x: lax.fori_loop(0, 5, lambda t, c: c + a[jnp.asarray(x)[t]], 0.0),
}


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("use", USES)
def test_a_bad_index_is_named_with_its_row(use, bad):
    with refused("'x'", f"is {bad} ", "from 0 to 2", "jg.group", "test_indices.py"):
        with_mean(USES[use], [1, 0, 2, bad, 1])


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("use", LOOPS)
def test_a_bad_index_in_a_loop_is_named_with_its_step(use, bad):
    with refused("step 3", "'x'", f"is {bad},", "from 0 to 2"):
        with_mean(LOOPS[use], [1, 0, 2, bad, 1])


@pytest.mark.parametrize("use", USES | LOOPS)
def test_good_indices_pass(use):
    assert with_mean((USES | LOOPS)[use], [1, 0, 2, 2, 1]).program.likelihood


def test_the_code_that_pandas_gives_a_missing_label():
    codes = pd.Series(["a", "b", None, "c"], dtype="category").cat.codes
    with refused("'x' is -1 in row 2", "'a' has 3 elements", "pandas"):
        with_mean(USES["brackets"], codes)


def test_indices_that_are_computed_or_global():
    codes = np.array([1, 0, 2, 2])
    with refused("is -1 in row 1"):
        with_mean(lambda a, x: a[x - 1], codes)
    with refused("is 3 in row 2"):
        with_mean(lambda a, _: a[codes + 1])
    with refused("3"):
        with_mean(lambda a, x: jnp.array([a[k + 1] for k in x]), codes)
    with refused("out of range", "start at 0"):
        with_mean(lambda a, x: a[0] * np.ones(3)[x + 1], codes)


@pytest.mark.parametrize("index", [[0.0, 1.0], [0, None], ["a", "b"]])
def test_an_index_that_is_not_integers(index):
    with refused("jg.group"):
        with_mean(USES["brackets"], index)


X = np.array([2, 0, 1, 1])
GRID = np.array([-5.0, 0.2, 1.5, 9.0])
LEGITIMATE = {
    "last": lambda xp, a: a[-1],
    "last by a NumPy integer": lambda xp, a: a[np.int64(-2)],
    "last by a JAX integer": lambda xp, a: a[xp.asarray(-1)],
    "both ends": lambda xp, a: a[np.array([0, -1])],
    "neighbours on a ring": lambda xp, a: a[np.arange(3) - 1],
    "slices": lambda xp, a: a[-2:] - a[:-1][::-1],
    "roll": lambda xp, a: xp.roll(a, 1) + xp.roll(a, -4),
    "remainder": lambda xp, a: a[(X - 2) % 3] + a[(xp.asarray(X) - 2) % 3],
    "interp": lambda xp, a: xp.interp(GRID, np.arange(3.0), a),
    "searchsorted": lambda xp, a: a[xp.searchsorted(xp.array([0.0, 1.0]), GRID)],
    "repeat": lambda xp, a: xp.repeat(a, np.array([2, 0, 3])),
    "repeat ending in none": lambda xp, a: xp.repeat(a, np.array([2, 3, 0])),
    "mask": lambda xp, a: a[X][GRID > 0],
    "clip": lambda xp, a: xp.take(a, X + 1, mode="clip"),
    "wrap": lambda xp, a: xp.take(a, X - 2, mode="wrap"),
    "sort": lambda xp, a: xp.sort(a) + a[xp.argsort(a)] + xp.median(a),
    "pad": lambda xp, a: xp.pad(a, 2, mode="reflect"),
    "triangle": lambda xp, a: xp.outer(a, a)[xp.tril_indices(3, -1)],
    "diagonal": lambda xp, a: xp.diag(xp.outer(a, a), -1),
    "solve": lambda xp, a: xp.linalg.solve(xp.outer(a, a) + np.eye(3), a),
    "cholesky": lambda xp, a: xp.linalg.cholesky(xp.outer(a, a) + np.eye(3)),
    "bincount": lambda xp, a: a * xp.histogram(GRID, np.arange(4.0))[0],
}


@pytest.mark.parametrize("code", LEGITIMATE)
def test_no_false_alarm(code):
    model = with_mean(lambda a, _: LEGITIMATE[code](jnp, a), X)
    assert_location(model, A, LEGITIMATE[code](np, A))


def test_no_false_alarm_for_a_lag_in_a_scan_or_a_chosen_fill():
    lagged = with_mean(lambda a, _: lax.map(lambda t: jnp.where(t > 0, a[t - 1], 0), np.arange(3)))
    assert_location(lagged, A, [0, 0.3, -1])
    filled = with_mean(lambda a, x: a.at[x].get(mode="fill", fill_value=0.0), [0, 7])
    assert_location(filled, A, [0.3, 0])


def test_the_check_comes_before_either_backend_is_chosen():
    def foreign(a, x):
        return jax.scipy.special.i1e(jnp.fft.fft(a).real)[x]

    assert with_mean(foreign, [0, 1, 2]).density().posterior.backend == "xla"
    with refused("'x' is 10 in row 1"):
        with_mean(foreign, [0, 10, 2])
    assert issubclass(jg.ModelError, ValueError)
