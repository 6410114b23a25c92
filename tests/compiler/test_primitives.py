"""Each family of primitives against XLA, at sizes on both sides of every threshold."""

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
import pytest
from jax import lax
from jax.scipy.linalg import solve_triangular

from tests.compiler.oracle import assert_agrees


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def codes(count, *shape):
    return np.random.default_rng(shape).integers(count, size=shape)


def elementwise(x):
    positive, unit = jnp.abs(x) + 0.1, jnp.tanh(x) * 0.9
    on_reals = [jnp.exp, jnp.expm1, jax.nn.sigmoid, jax.nn.softplus, jnp.sin, jnp.cos, jnp.tan]
    on_reals += [jnp.arctan, jnp.sinh, jnp.cosh, jnp.arcsinh, special.erf, special.erfc, jnp.exp2]
    on_reals += [jnp.sign, jnp.floor, jnp.ceil, jnp.round, jnp.square, jax.nn.relu, jnp.cbrt]
    return (
        [f(x) for f in on_reals],
        [f(positive) for f in (jnp.log, jnp.log2, jnp.log1p, jnp.sqrt, lax.rsqrt, special.gammaln)],
        [f(unit) for f in (jnp.arcsin, jnp.arccos, jnp.arctanh)],
        [positive**x, positive**2.0, x**5, positive**-3, x / positive, x % 0.7],
        [jnp.arctan2(x, unit + 2), jnp.clip(x, -0.5, 0.5), jnp.logaddexp(x, unit)],
        [jnp.where((x > 0) & ~(x > 1) | (x < -1), x, unit), jnp.minimum(x, 0.2)],
    )


def views(x):
    n, m = x.shape
    y = jnp.exp(x)
    return (
        [y.T, y[::-1, 1:], y[1::2], y.reshape(m, n), y.ravel()[1:-1], y[0], y[:, -1]],
        [jnp.concatenate([y, x[:1], y]), jnp.stack([x, y], 1), jnp.tile(y, (2, 3)), *y[:2]],
        [jnp.pad(y, ((1, 2), (0, 3))), lax.pad(y, x[0, 0], [(-1, 2, 1), (2, -1, 0)])],
        [jnp.diagonal(y), jnp.tril(y), jnp.roll(y, 1, 1), y[:0].sum(), *jnp.split(y, [1], 1)],
    )


def reductions(x):
    return [
        [f(x, axis) for f in (jnp.sum, jnp.max, jnp.min, jnp.argmax, special.logsumexp)]
        + [jnp.any(x > 1, axis), jnp.all(x > -1, axis), jnp.cumsum(x, axis)]
        for axis in (0, 1)
    ] + [x.sum(), jnp.log1p(x * x).sum(), (2 * jnp.log(x * x) - x).sum(), jnp.prod(x[:5, :2])]


def indexing(x):
    n, m = x.shape
    rows, columns, found = codes(n, 13), codes(m, 13), jnp.argmax(x, 1)
    return (
        [x[rows], x[:, columns], x[rows, columns], jnp.exp(x)[codes(n, 9, 3), 1]],
        [x.at[rows + 1].get(mode="fill", fill_value=2.0), x[rows + n // 2]],
        [jnp.take_along_axis(x, found[:, None], 1), x[0][found], x[found[0] % n]],
        [x.at[rows].add(x[0]), x.at[rows, columns].set(x[rows, 0]), x.at[1].set(0.5)],
        [x[0].at[found].add(x[:, 0]), x.at[rows + 1, 0].max(x[rows, 1] + 0.1)],
        [lax.dynamic_update_slice(x, x[:1, :2] * 2, (found[0], found[1]))],
    )


SHAPES = [(2, 3), (7, 4), (11, 11), (70, 6), (5, 33)]


@pytest.mark.parametrize("size", [2, 19])
def test_elementwise(size):
    assert_agrees(elementwise, normal(size))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("function", [views, reductions, indexing])
def test_arrays(function, shape):
    assert_agrees(function, normal(*shape))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 2), (2,)),
        ((100, 7), (7,)),
        ((40,), (40,)),
        ((9, 9), (9, 9)),
        ((40, 50), (50,)),
        ((54, 300), (300,)),
        ((300,), (300, 54)),
        ((40, 50), (50, 60)),
        ((5, 6, 40), (5, 40, 7)),
        ((9, 10, 100), (100,)),
    ],
    ids=str,
)
def test_products(left, right):
    a, b = normal(*left), normal(*right)
    assert_agrees(lambda x, y: (x @ y, a @ jnp.sin(y), jnp.sin(x) @ b), a, b)


@pytest.mark.parametrize("shape", [(2, 2), (7, 7), (6, 3, 3), (23, 23), (2, 21, 21)], ids=str)
def test_factorisations(shape):
    def solves(x, b):
        factor = jnp.linalg.cholesky(x @ x.mT + np.eye(shape[-1]))
        return (
            solve_triangular(factor, b, lower=True),
            solve_triangular(factor.mT, b, trans=1, unit_diagonal=True),
            lax.linalg.triangular_solve(factor, b.mT, lower=True),
        )

    assert_agrees(solves, normal(*shape) / 3, normal(*shape[:-1], 3), folded=False)


@pytest.mark.parametrize("size", [3, 8, 24])
def test_cholesky_of_an_indefinite_matrix_is_nan(size):
    matrix = np.diag(np.r_[np.ones(size - 2), -1, 1])
    kernel = assert_agrees(lambda x: jnp.linalg.cholesky(x)[-1], matrix, gradient=False)
    assert np.isnan(kernel(matrix)[0]).all()


@pytest.mark.parametrize(("steps", "width"), [(3, 2), (30, 2), (12, 12)])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(steps, width, reverse):
    def recurrence(matrix, inputs):
        def step(carry, row):
            old, older, count = carry
            value, code = row
            new = jnp.tanh(jnp.exp(matrix) @ old + value) + older[code] / 3
            return (new, old, count + 1), (new, older.sum() * count)

        start = (inputs[0], jnp.zeros(width), 0)
        return lax.scan(step, start, (inputs, codes(width, steps)), reverse=reverse)

    assert_agrees(recurrence, normal(width, width) / 4 - 2, normal(steps, width), folded=False)


@pytest.mark.parametrize("sign", [-1, 1])
def test_branches_inside_and_around_a_scan(sign):
    def branching(x):
        def step(total, value):
            cases = [lambda: total * value, lambda: jnp.cumsum(x)[3] + total, lambda: 1.0]
            return lax.switch(jnp.floor(value + 1).astype(int), cases), total

        return lax.cond(x[0] > 0, lambda: lax.scan(step, 1.0, x)[1], lambda: jnp.sin(x))

    assert_agrees(branching, sign * normal(9))


def test_while_and_integers():
    def halve(x):
        count, rest = lax.while_loop(
            lambda s: s[1].sum() > 1, lambda s: (s[0] + 1, s[1] / 2), (0, x)
        )
        return rest, count // 3, -count % 4, lax.div(count, 0)

    assert_agrees(halve, np.exp(normal(10) + 5), gradient=False)


def test_infinities_and_nan_survive():
    def fragile(x):
        return x * 0, x - x, jnp.maximum(x, 0), jnp.max(x), jnp.log(x[:40]).sum(), jnp.log(x).sum()

    assert_agrees(fragile, np.r_[np.ones(39), 0, np.inf, -np.inf, np.nan], gradient=False)


@pytest.mark.parametrize("function", [special.ndtr, special.log_ndtr, special.erfc])
def test_normal_tails_are_native_and_right(function):
    x = np.linspace(-25, 25, 41)
    # Far out in a tail, only a relative error means anything.
    assert_agrees(lambda x: function(x) / function(x + 0.01), x)


def test_low_bits_can_be_cleared():
    def split(x):
        bits = lax.bitcast_convert_type(x, np.int64) & -(2**27)
        return (x - lax.bitcast_convert_type(bits, np.float64)) * 2**27

    assert_agrees(split, normal(11), gradient=False)


def test_the_floor_of_an_exact_quotient_is_exact():
    kernel = assert_agrees(lambda a, b: jnp.floor(a / b), 49.0, 49.0, gradient=False)
    assert kernel(49.0, 49.0) == [1.0]
