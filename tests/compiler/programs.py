"""Random programs. A program is a list of steps, each a name and a seed, so that it shrinks well.

A step takes a generator, an array, and `other`, which gives an earlier value or known data in any
shape. It draws its sizes from both sides of each threshold for unrolling and for vectors.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax import lax
from jax.scipy.linalg import solve_triangular

EXTENTS = (1, 2, 3, 4, 5, 8, 9, 20, 32, 33, 64, 65)
LARGEST = 6000
STEPS = {}


def step(function):
    STEPS[function.__name__] = function
    return function


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def extent(rng, room=LARGEST, like=()):
    """A length that fits in `room`, and often one that is in use already."""
    choices = like if like and rng.random() < 0.3 else EXTENTS
    return one_of(rng, *[n for n in choices if n <= room] or [1])


def random_shape(rng, rank, room=LARGEST):
    shape = ()
    for _ in range(rank):
        shape += (extent(rng, room // math.prod(shape), shape),)
    return tuple(rng.permutation(shape).tolist())


def indices(rng, shape, count, other, stray=0):
    """Scattered, evenly spaced, equal or computed indices, up to `stray` out of range."""
    low, span, size = -stray, count + 2 * stray, math.prod(shape)
    return one_of(
        rng,
        lambda: low + rng.integers(span, size=shape),
        lambda: low + np.sort(rng.integers(span, size=shape), axis=None).reshape(shape),
        lambda: np.arange(size).reshape(shape) % count,
        lambda: np.full(shape, count - 1),
        lambda: low + jnp.floor(other(shape) * 37.3 + 0.123).astype(int) % span,
    )()


@step
def unary(rng, x, other):
    choices = [jnp.sin, jnp.negative, jnp.square, jax.nn.softplus, jax.nn.sigmoid]
    choices += [lambda x: jnp.log(x * x + 0.5), lambda x: jnp.exp(-x * x) * 3, lambda x: x / -3]
    return one_of(rng, *choices)(x)


@step
def binary(rng, x, other):
    y = other(tuple(one_of(rng, n, n, 1) for n in x.shape)[rng.integers(x.ndim + 1) :])
    choices = [jnp.add, jnp.subtract, jnp.multiply, jnp.logaddexp, lambda x, y: x / (y * y + 1)]
    choices += [lambda x, y: jnp.where(y > 0.123, x, y), lambda x, y: jnp.maximum(x, y + 0.123)]
    return one_of(rng, *choices)(*one_of(rng, (x, y), (y, x)))


@step
def integers(rng, x, other):
    k, flag = jnp.floor(7 * x + 0.123).astype(one_of(rng, int, np.int32)), other(x.shape) > 0.123
    choices = [k // 3, k % -4, k * flag, abs(k) - jnp.sign(k), (k > 0) ^ flag, ~flag & (k != 1)]
    choices += [flag.any(-1, keepdims=True), flag.all(0), flag.cumsum(0) % 3, k.max(0), k.argmin(0)]
    return x + one_of(rng, *choices).astype(float) / 5


@step
def transpose(rng, x, other):
    return jnp.flip(x.transpose(rng.permutation(x.ndim)), one_of(rng, (), 0, -1))


@step
def reshape(rng, x, other):
    shape = ()
    for _ in range(rng.integers(4)):
        left = x.size // math.prod(shape)
        shape += (one_of(rng, *[n for n in range(1, 70) if left % n == 0]),)
    return x.reshape(rng.permutation([*shape, -1]))


@step
def broadcast(rng, x, other):
    axis, count = rng.integers(x.ndim + 1), extent(rng, LARGEST // x.size, x.shape)
    if x.ndim == 4 or rng.random() < 0.2:
        return jnp.tile(x, min(count, 3))
    return jnp.broadcast_to(jnp.expand_dims(x, axis), (*x.shape[:axis], count, *x.shape[axis:]))


@step
def cut(rng, x, other):
    def part(n):
        start = int(rng.integers(n))
        return one_of(rng, slice(None), slice(start, None), slice(start, None, -2), slice(0, n, 3))

    return x[tuple(map(part, x.shape))]


@step
def empty(rng, x, other):
    nothing = jnp.sin(x[:0])
    product = jnp.tensordot(nothing, nothing[..., :1].reshape(0), (0, 0))
    gathered = x[np.zeros(0, int)].sum() + jnp.cumsum(nothing, 0).sum()
    return jnp.concatenate([nothing, x]) * nothing.prod(0) + product + gathered


@step
def join(rng, x, other):
    axis = int(rng.integers(x.ndim))
    if x.ndim < 4 and rng.random() < 0.3:
        return jnp.stack([x, *(other(x.shape) for _ in range(rng.integers(1, 5)))], axis)
    length = extent(rng, LARGEST * x.shape[axis] // x.size)
    y = other((*x.shape[:axis], length, *x.shape[axis + 1 :]))
    return jnp.concatenate(one_of(rng, [x, y], [y, x], [x, y, x]), axis)


@step
def pad(rng, x, other):
    edges = [(one_of(rng, 0, 0, 2, -((n - 1) // 2)), one_of(rng, 0, 1, -(n // 3))) for n in x.shape]
    config = [(low, high, one_of(rng, 0, 0, 0, 1)) for low, high in edges]
    return lax.pad(x, one_of(rng, 0.0, other(())), config)


@step
def gather(rng, x, other):
    axis, mode = int(rng.integers(x.ndim)), one_of(rng, "clip", "fill", "promise_in_bounds")
    stray = 0 if mode == "promise_in_bounds" else 2
    shape = random_shape(rng, rng.integers(3), LARGEST * x.shape[axis] // x.size)
    where = [
        indices(rng, shape, n, other, stray) for n in x.shape[axis : axis + rng.integers(1, 3)]
    ]
    return x.at[(slice(None),) * axis + tuple(where)].get(mode=mode, fill_value=0.25)


@step
def take_along(rng, x, other):
    axis = int(rng.integers(x.ndim))
    shape = (*x.shape[:axis], extent(rng, LARGEST * x.shape[axis] // x.size), *x.shape[axis + 1 :])
    return jnp.take_along_axis(x, indices(rng, shape, x.shape[axis], other), axis)


@step
def scatter(rng, x, other):
    axis = int(rng.integers(x.ndim))
    shape = random_shape(rng, rng.integers(3), LARGEST * x.shape[axis] // x.size)
    where = [indices(rng, shape, n, other, 2) for n in x.shape[axis : axis + rng.integers(1, 3)]]
    place = x.at[(slice(None),) * axis + tuple(where)]
    updates, mode = other(place.get().shape), one_of(rng, "clip", "drop")
    name = one_of(rng, "add", "add", "subtract", "set", "max", "min", "multiply")
    if name == "multiply":
        # JAX has no derivative for this with repeated indices.
        return lax.stop_gradient(x).at[place.index].mul(lax.stop_gradient(updates), mode=mode) + x
    return getattr(place, name)(updates + 0.123, mode=mode)


@step
def window(rng, x, other):
    sizes = [one_of(rng, n, 1, extent(rng, n)) for n in x.shape]
    starts = [indices(rng, (), n, other, 2) for n in x.shape]
    if rng.random() < 0.5:
        return lax.dynamic_slice(x, starts, sizes)
    return lax.dynamic_update_slice(x, other(tuple(sizes)), starts)


@step
def reduce(rng, x, other):
    axes = tuple(np.flatnonzero(rng.random(x.ndim) < 0.5).tolist()) or 0
    choices = [jnp.sum, jnp.mean, jnp.max, jnp.min, jax.nn.logsumexp]
    result = one_of(rng, *choices)(x, axes, keepdims=True)
    return one_of(rng, result, result.squeeze(axes), x - result)


@step
def product(rng, x, other):
    factors = 1 + x / 9
    return factors.prod(0) if len(x) < 10 else lax.stop_gradient(factors).prod(0) * x[0]


@step
def logarithms(rng, x, other):
    mask, factor = other(x.shape) > 0.123, other(())
    each = one_of(rng, jnp.log(x * x + 0.1), jnp.log1p(x * x)) * one_of(rng, 1, -2, factor)
    each = one_of(rng, each, each - x, x * factor + each)
    return x + one_of(rng, each, jnp.where(mask, each, 0)).mean()


@step
def running(rng, x, other):
    axis, reverse = int(rng.integers(x.ndim)), rng.random() < 0.5
    if x.shape[axis] > 9:
        return lax.cumsum(x, axis, reverse) / 3
    choices = [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp]
    return one_of(rng, *choices)(x, axis, reverse)


@step
def dot(rng, x, other):
    axes, summed = rng.permutation(x.ndim).tolist(), rng.integers(3)
    inner, batch = axes[:summed], axes[summed : summed + rng.integers(2)]
    terms = math.prod(x.shape[k] for k in inner)
    free = random_shape(rng, rng.integers(3), min(130, LARGEST * terms // x.size))
    shape = [x.shape[k] for k in inner + batch] + list(free)
    order = rng.permutation(len(shape)).tolist()
    y, places = other(tuple(shape[k] for k in order)), list(map(order.index, range(len(shape))))
    pairs = [(inner, places[: len(inner)]), (batch, places[len(inner) : len(inner + batch)])]
    if rng.random() < 0.5:
        x, y, pairs = y, x, [pair[::-1] for pair in pairs]
    return lax.dot_general(x, y, tuple(pairs)) / math.sqrt(terms)


@step
def solve(rng, x, other):
    b = x if x.ndim > 1 else x[:, None]
    left, lower, trans, unit = (rng.random(4) < 0.5).tolist()
    n = b.shape[-2 if left else -1]
    if n * n * math.prod(b.shape[:-2]) > LARGEST:
        return x
    root = jnp.tanh(other((*b.shape[:-2], n, n))) / n
    factor = jnp.linalg.cholesky(root @ root.mT + np.eye(n))
    if left and rng.random() < 0.3:
        return solve_triangular(factor, b, lower=True)
    options = {"left_side": left, "lower": lower, "transpose_a": trans, "unit_diagonal": unit}
    return lax.linalg.triangular_solve(factor + root / 2, b, **options)


def inner_step(rng, other):
    """One more step, which sees the values around it and does the same each time it is traced."""
    name, seed = one_of(rng, *STEPS), int(rng.integers(2**16))
    return lambda x, *visible: run(
        [(name, seed)], [*other.values[-2:], *visible, x], other.depth + 1
    )


@step
def scan(rng, x, other):
    inner, shape = inner_step(rng, other), random_shape(rng, rng.integers(3), 80)

    def body(carry, row):
        old, older = carry
        y = inner(old, row, older)
        return (jnp.tanh(fit(y, shape) + older / 2), old), fit(y, jnp.shape(row)) + row

    start = (other(shape), other(shape))
    (last, _), rows = lax.scan(body, start, x, reverse=rng.random() < 0.5)
    return rows + last.sum()


@step
def branch(rng, x, other):
    cases = [inner_step(rng, other) for _ in range(rng.integers(2, 4))]
    cases = [lambda x, case=case: fit(case(x), x.shape) for case in cases]
    return lax.switch(indices(rng, (), len(cases), other, 1), cases, x)


@step
def repeat(rng, x, other):
    inner = inner_step(rng, Source(rng, lax.stop_gradient(other.values), other.depth))
    _, last = lax.while_loop(
        lambda state: state[0] < 3,
        lambda state: (state[0] + 1, jnp.tanh(fit(inner(state[1]), x.shape))),
        (indices(rng, (), 5, other), lax.stop_gradient(x)),
    )
    return x * last


@step
def mapped(rng, x, other):
    axis = int(rng.integers(x.ndim))
    return jax.vmap(inner_step(rng, other), axis)(x) if x.size * x.shape[axis] < LARGEST else x


def fit(x, shape):
    """The elements of `x` in another shape, repeated or cut short."""
    if x.shape == shape:
        return x
    size = math.prod(shape)
    return jnp.tile(x.ravel()[:size], -(-size // x.size))[:size].reshape(shape)


class Source:
    def __init__(self, rng, values, depth):
        self.rng, self.values, self.depth = rng, values, depth

    def __call__(self, shape):
        kind, earlier = self.rng.random(), one_of(self.rng, *self.values)
        if kind < 0.3:
            return jnp.asarray(self.rng.normal(size=shape))
        if kind < 0.4:
            return jnp.asarray(np.full(shape, one_of(self.rng, 0.0, 1.0, -1.0, 0.7)))
        return fit(earlier, shape)


def run(steps, values, depth=0):
    """The last of `values`, taken through `steps`."""
    values = list(values)
    for name, seed in steps:
        if depth > 1 and name in ("scan", "branch", "repeat", "mapped"):
            name = "binary"
        rng = np.random.default_rng(seed)
        x = STEPS[name](rng, jnp.atleast_1d(values[-1]), Source(rng, values, depth))
        if x.ndim > 4 or x.size > LARGEST:
            x = fit(x, random_shape(rng, 3))
        values.append(x if name in ("transpose", "reshape", "broadcast", "cut") else tame(rng, x))
    return values[-1]


def tame(rng, x):
    return one_of(rng, x, 2 * jnp.tanh(x / 2))


def program(seed, steps):
    """A function and its arguments."""
    rng = np.random.default_rng(seed)
    arguments = [rng.normal(size=random_shape(rng, rng.integers(k, 5))) for k in (0, 1)]
    return (lambda *values: run(steps, values)), arguments


seeds = st.integers(0, 2**16)
step_lists = st.lists(st.tuples(st.sampled_from(list(STEPS)), seeds), min_size=3, max_size=7)
