"""What IEEE or integer arithmetic gives exactly comes out exactly, on every processor.

NumPy is the oracle for floats, since XLA itself fuses products and sums.
"""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from numpy.testing import assert_array_equal

import jigo as jg
from jigo.compiler import Kernel, linker, threads, trace, xla
from jigo.ir.graph import flatten
from tests.compiler.oracle import PROCESSORS, by_xla, guarded_call

on_each_processor = pytest.mark.parametrize("processor", PROCESSORS, ids=lambda p: p.name)


def natively(function, processor, *arguments):
    program = trace(function, [np.shape(a) for a in arguments])
    kernel = Kernel(program, len(arguments), processor=processor)
    assert kernel.backend == "native", kernel.obstacle
    return kernel(*arguments)


#: Each takes the array module and two earlier values. Exact ties are common among the values.
STEPS = [
    *(lambda xp, a, b, f=f: f(a, b) for f in (operator.add, operator.sub, operator.mul)),
    lambda xp, a, b: a / b,
    lambda xp, a, b: a / b * b - a,
    lambda xp, a, b: a * b - b * a,
    lambda xp, a, b: a * 0.1 * 10 - b / 49,
    lambda xp, a, b: 1 - a / (a + 0 * b),
    lambda xp, a, b: 1 / (0 - a) + 1 / (b + 0),
    lambda xp, a, b: xp.sqrt(a * a) - abs(b),
    lambda xp, a, b: xp.floor(a / b) + xp.ceil(-a * b) + xp.round(a / 3 * 1.5),
    lambda xp, a, b: xp.where(a * b == b * a, a, b) + (a / b >= 1) + (a * 0.7 + b < 2.1),
    lambda xp, a, b: 1 / xp.where(abs(a / b) < 1e9, a / b, 0).astype(int).astype(float),
    lambda xp, a, b: xp.fmod(a, b),
    lambda xp, a, b: a[0] * b - a * b[0] + b / a[-1],
]
VALUES = [0.0, 1, -1, 3, 6, 49, -49, 98, 0.1, 0.3, 0.7, 10, 1 / 3, 1e-310, 1e308, np.inf]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**16), st.lists(st.sampled_from(STEPS), min_size=2, max_size=6))
def test_random_arithmetic_has_the_bits_of_numpy(seed, steps):
    rng = np.random.default_rng(seed)
    *arguments, data = rng.choice(VALUES, (3, rng.choice([1, 3, 45])))

    def function(xp, *values):
        values, picks = [xp.asarray(data), *values], np.random.default_rng(seed)
        for step in steps:
            values.append(step(xp, *(values[k] for k in picks.integers(len(values), size=2))))
        return values[3:]

    def beside_gradient(*values):
        outputs, pull_back = jax.vjp(functools.partial(function, jnp), *values)
        return *outputs, *pull_back(outputs)

    found = natively(beside_gradient, PROCESSORS[seed % len(PROCESSORS)], *arguments)
    with np.errstate(all="ignore"):
        assert_array_equal(found[: len(steps)], function(np, *arguments))


def test_only_the_backward_pass_is_fused(monkeypatch):
    texts, compile_text = [], linker._compile
    monkeypatch.setattr(linker, "_compile", lambda *a: texts.append(a[0]) or compile_text(*a))

    def function(x, s):
        return ((x * x + x * s) / s).sum()

    for target in (function, jax.value_and_grad(function, (0, 1))):
        natively(target, PROCESSORS[0], np.ones(20), 3.0)
    assert ["llvm.fma" in text for text in texts] == [False, "fma" in PROCESSORS[0].features]


@on_each_processor
def test_whole_powers_and_roots(processor):
    cases = [(b, n) for b in range(2, 200) for n in range(54) if b**n < 2**53]
    base, exponent = np.array(cases, float).T
    whole = np.array([b**n for b, n in cases], float)
    x = np.r_[base, -base, base / 64, base**2, np.full(2098, 2.0), np.full(45, 10.0)]
    y = np.r_[exponent, exponent, exponent, exponent / 2, -1074:1024, -22:23]
    expected = [whole, whole * (-1) ** exponent, np.ldexp(whole, -6 * exponent.astype(int)), whole]
    expected += [np.ldexp(1.0, np.r_[-1074:1024]), [float(f"1e{n}") for n in range(-22, 23)]]
    assert_array_equal(natively(jnp.power, processor, x, y)[0], np.concatenate(expected))

    def roots(n):
        return jnp.sqrt(n**2), jnp.cbrt(n**3), -jnp.cbrt(-(n**3)), (n**4) ** 0.25, n**-2

    n = np.arange(1.0, 5000)
    assert_array_equal(natively(roots, processor, n), [n, n, n, n, 1 / (n * n)])


@on_each_processor
def test_whole_logarithms(processor):
    def function(two, ten, three, base, n):
        by_base = jnp.log(three) / jnp.log(base)
        return jnp.log2(two), jnp.log10(ten), by_base, jnp.exp2(n), jnp.exp(n * 0), jnp.log(n**0)

    n = np.arange(-1000.0, 1000)
    tens, threes = [float(f"1e{k}") for k in range(-22, 23)], [3.0**k for k in range(34)]
    found = natively(function, processor, 2**n, tens, threes, 3.0, n)
    for result, expected in zip(found, [n, range(-22, 23), range(34), 2**n, 1, 0], strict=True):
        assert_array_equal(result, expected)


@on_each_processor
def test_sums_are_neither_distributed_nor_merged(processor):
    group = np.arange(60) % 6

    def function(tens, x):
        opposite = jax.ops.segment_sum(x, group, 6) + jax.ops.segment_sum(-x, group, 6)
        return (0.1 * tens[:7]).sum(), (tens * 4.9 / 49).sum(), (tens[:49] / 10).mean(), opposite

    found = natively(function, processor, np.full(50, 10.0), np.sin(np.arange(60.0)))
    assert found[:3] == [7, 50, 1] and not found[3].any()


INTEGERS = {
    "add": lambda k: k + k + 1,
    "multiply": lambda k: (k + 1) * (k + 3),
    "power": lambda k: (k + 1) ** 5,
    "negate": lambda k: -k // 7 + lax.div(k, -3 + 0 * k),
    "narrow": lambda k: (k + 1).astype(np.int32),
    "int32": lambda k: k.astype(np.int32) * np.int32(40_001) + np.int32(1),
    "sum": lambda k: (k + np.arange(11) % 3).sum(),
    "product": lambda k: (k + 1).prod(),
    "running": lambda k: (k + 1).cumsum() + (k + 1).cumprod(),
    "dot": lambda k: (k + 1) @ (k + 1),
    "scatter": lambda k: k.at[np.arange(11) // 4].add(k + 1),
    "scan": lambda k: lax.scan(lambda c, v: (c * 7 + v + 1, c), k[0], k)[1],
    "while": lambda k: lax.while_loop(lambda c: (c >= 0) & (c % 2 == 1), lambda c: 3 * c, k[0] + 1),
    "branch": lambda k: lax.cond(k[0] > 0, lambda: k * k + 1, lambda: k),
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_keep_their_digits_and_wrap_around(name):
    program = trace(lambda x: INTEGERS[name](x.astype(int)) % 1009, [(11,)])
    kernels = [Kernel(program, 1, processor=processor) for processor in PROCESSORS[::2]]
    for size in (2.0, 2.0**20, 2.0**31, 2.0**50, 2.0**52, 2.0**62, 1e30, 4.0):
        x = np.full(11, size)
        expected = by_xla(program, [x])
        assert_array_equal(flatten(program, [x]), expected)
        for kernel in kernels:
            assert kernel.backend == "native", kernel.obstacle
            assert_array_equal(kernel(x), expected)


def test_small_integers_never_reach_xla(monkeypatch):
    monkeypatch.setattr(xla.XlaFunction, "__call__", None)
    kernel = Kernel(trace(lambda x: x.astype(int) ** 2 + 1, [(11,)]), 1)
    assert_array_equal(guarded_call(kernel, [np.arange(11.0)])[0], np.arange(11) ** 2 + 1)


def test_an_overflow_with_given_data_in_a_loop_that_threads_share(monkeypatch):
    monkeypatch.setattr(threads, "_SMALLEST_CHUNK", 16)
    program = trace(lambda x, data: (((x * data).astype(int) ** 3 % 10) * 1.0).sum(), [(), (99,)])
    template = Kernel(program, 1, given=1)
    assert template.shares_work
    data = [np.arange(99.0) + start for start in (0, 10**6, 2 * 10**6 + 1)]
    for kernel, values in zip([template.with_data([x]) for x in data], data, strict=True):
        assert kernel(1.0) == [sum(int(value) ** 3 % 10 for value in values)]


def test_a_probability_that_is_exactly_zero_can_be_sampled():
    def saturation(dose, responded):
        half = jg.param("half", jg.LogNormal(1, 1))
        jg.observe("responded", jg.Binomial(30, 1 - half / (half + dose)), responded)

    density = jg.Model(saturation, [0.0, 1.5, 7.0], [0, 9, 22]).density()
    for position in np.linspace(-2, 3, 200):
        assert np.isfinite(np.hstack(density.posterior(position))).all()


@pytest.mark.parametrize("base", [2, 3, 10])
def test_logarithms_of_data_and_of_derived_quantities_are_whole_at_powers(base):
    log = {2: jnp.log2, 10: jnp.log10}.get(base, lambda x: jnp.log(x) / jnp.log(base))
    n = np.arange(33 if base < 10 else 23)
    x = np.r_[float(base) ** n, 7.3]

    def model():
        jg.deterministic("data", log(x))
        jg.deterministic("derived", log(x * jg.param("one", jg.Bernoulli(1.0))))

    found = jg.Model(model).simulate(1, seed=0)
    for name in "data", "derived":
        np.testing.assert_array_equal(found[name][0, :-1], n)
        assert found[name][0, -1] == pytest.approx(np.log(7.3) / np.log(base), rel=1e-15)
