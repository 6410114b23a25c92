"""Indices that a loop carries, that a parameter sets in a loop or an update, and scalar codes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jigo as jg
from tests.modelling.helpers import posterior_at, refused, with_mean

A = np.array([0.3, -1.0, 2.0])


def counting(use, start):
    return lax.scan(lambda i, _: (i + 1, use(i)), start, length=3)[1]


def summed(a, start):
    return lax.while_loop(
        lambda s: s[0] < start + 3, lambda s: (s[0] + 1, s[1] + a[s[0]]), (start, 0.0)
    )[1]


#: Each counts three steps from `start`.
COUNTERS = {
    "scan": lambda a, start: counting(lambda i: a[i], start),
    "take": lambda a, start: counting(lambda i: jnp.take(a, i), start),
    "set": lambda a, start: counting(lambda i: a.at[i].set(0.0), start),
    "one_hot": lambda a, start: counting(lambda i: jax.nn.one_hot(i, 3) @ a, start),
    "pairs": lambda a, start: counting(lambda i: jnp.outer(a, a)[np.arange(2), i], start),
    "window": lambda a, start: counting(
        lambda i: lax.dynamic_slice(jnp.pad(a, (0, 1)), (i,), (2,)), start
    ),
    "data alone": lambda a, start: a * counting(lambda i: jnp.asarray(A)[i], start),
    "while": summed,
    "nested": lambda a, start: lax.map(lambda b: counting(lambda i: b[i], start), jnp.outer(a, a)),
    "in a branch": lambda a, start: lax.cond(
        a[0] < -9, lambda: counting(lambda i: a[i], start), lambda: a
    ),
    "checkpoint": lambda a, start: jax.checkpoint(lambda: counting(lambda i: a[i], start))(),
}


@pytest.mark.parametrize("use", COUNTERS)
def test_a_counter_that_runs_past_the_end(use):
    with refused("is 3", "from 0 to 2", "test_loop_indices.py"):
        with_mean(lambda a, _: COUNTERS[use](a, 1))
    assert with_mean(lambda a, _: COUNTERS[use](a, 0)).program.likelihood


def walk(a, moves):
    return lax.scan(lambda place, move: (place + move, a[place + move]), 0, moves)[1]


def test_a_place_that_the_data_move_in_a_fit_and_in_a_prediction():
    with refused("is -1"):
        with_mean(walk, [1, 0, -1, -1, 1, 0])
    post = posterior_at(with_mean(walk, [1, 0, 1, -1, -1, 0]), a=A)
    with refused("is 3"):
        post.predict(x=[1, 0, 1, 0, 1, -1])


def test_codes_that_are_shifted_inside_a_loop():
    def mean(a, x):
        return lax.map(lambda k: a[k - 1], x)

    with refused("is -1"):
        with_mean(mean, [2, 1, 0, 2])
    assert with_mean(mean, [3, 2, 1, 3]).program.likelihood


def with_index(prior, use):
    def model():
        k = jnp.floor(jg.param("t", prior)).astype(int)
        jg.observe("y", jg.Normal(jnp.sum(use(jnp.asarray(A), k)), 1), 0.0)

    return jg.Model(model)


PARAMETERS = {
    "plain": lambda a, k: a[k],
    "pairs": lambda a, k: jnp.outer(a, a)[np.arange(2), k],
    "set": lambda a, k: a.at[k].set(0.0),
    "add": lambda a, k: a.at[k + np.zeros(2, int)].add(1.0),
    "update": lambda a, k: lax.dynamic_update_slice(a, a[:1], (k,)),
    "scan": lambda a, k: lax.scan(lambda c, v: (c + a[k] * v, c), 0.0, a)[0],
    "carried": lambda a, k: lax.scan(lambda c, _: ((c[1], k), a[c[0]]), (0, 0), length=5)[1],
    "cond": lambda a, k: lax.cond(k != 1, lambda: a[k], lambda: 0.0),
    "while": lambda a, k: lax.fori_loop(k, k + 1, lambda i, total: total + a[i], 0.0),
}


@pytest.mark.parametrize("use", PARAMETERS)
def test_an_index_that_a_parameter_sets(use):
    for prior in jg.DiscreteUniform(0, 3), jg.DiscreteUniform(-1, 2), jg.Uniform(0, 4):
        with refused("'t'", "from 0 to 2"):
            with_index(prior, PARAMETERS[use])
    assert with_index(jg.Uniform(0, 3), PARAMETERS[use]).program.likelihood


INNOCENT = {
    "guarded": lambda a, k: lax.cond((k >= 0) & (k < 3), lambda: a[k], lambda: 0.0),
    "from the end": lambda a, k: k * counting(lambda i: a[-1 - i], 0),
    "clipped": lambda a, k: counting(lambda i: a[jnp.clip(i, 0, 2)] + a[i % 3], k),
    "saturating": lambda a, k: counting(lambda i: a[(3 * jax.nn.sigmoid(i * 1.0)).astype(int)], k),
    "library": lambda a, k: counting(lambda i: jnp.interp(i, np.arange(3.0), a) + a[i * 0], k),
    "histogram": lambda a, k: (
        jnp.histogram(a + k, np.arange(3.0))[0] + jnp.bincount(k[None], length=2)
    ),
    "endless": lambda a, k: lax.fori_loop(0, k**2, lambda i, total: total + a[i % 3], 0.0),
}


@pytest.mark.parametrize("use", INNOCENT)
def test_no_false_alarm_in_a_loop(use):
    assert with_index(jg.Normal(0, 9), INNOCENT[use]).program.likelihood


SCALARS = {
    "NumPy": lambda a, x: a[0] * np.array([A[k] for k in x]),
    "by row": lambda a, x: a[0] * np.array([np.eye(3)[0, x[t]] for t in range(len(x))]),
    "int": lambda a, x: a[0] * np.array([A[int(k)] for k in x]),
    "list": lambda a, x: a[0] * np.array([[4.0, 5.0, 6.0][k] for k in x.tolist()]),
    "parameter": lambda a, x: jnp.array([a[k] for k in x]),
    "int into a parameter": lambda a, x: jnp.array([a[int(k)] for k in x]),
    "update": lambda a, x: jnp.array([a.at[k].set(0.0) for k in x]),
}


@pytest.mark.parametrize("use", SCALARS)
def test_a_negative_code_that_is_used_alone(use):
    with refused("'x' is -1 in row 3"):
        with_mean(SCALARS[use], [1, 0, 2, -1, 1])
    assert with_mean(SCALARS[use], [1, 0, 2, 2, 1]).program.likelihood


def test_negative_scalars_that_are_no_index():
    def mean(a, x):
        names = {-1: 5.0, 0: 1.0, 1: 2.0}
        terms = (a[k:].sum() + A[k + 1] + len(range(k, 2)) + int(k) + names[int(k)] for k in x)
        return sum(terms)

    assert with_mean(mean, [1, 0, -1, 1, -1]).program.likelihood


@pytest.mark.parametrize("folder", ["equinox", "jax/experimental"])
def test_a_folder_of_the_user_that_is_named_like_a_library(folder):
    use = eval(compile("lambda a: lambda i: a[i]", f"/home/me/{folder}/model.py", "eval"))
    with refused("is 3", "from 0 to 2", "model.py"):
        with_mean(lambda a, _: counting(use(a), 1))
