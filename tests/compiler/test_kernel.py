"""The fallback, and what a kernel promises of its loops, its size, its threads and its memory."""

import gc
import math
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jigo.compiler import Kernel, aligned_zeros, helpers, linker, trace
from jigo.compiler.expressions import ConstantBuffer, Expr
from tests.compiler.oracle import PROCESSORS, assert_agrees, assert_close, by_xla, call

X = np.linspace(-1, 2, 9)


def compiled(function, *shapes):
    return Kernel(trace(function, shapes), len(shapes))


def logistic(rows, seed=0, groups=20):
    rng = np.random.default_rng(seed)
    design, group = rng.normal(size=(rows, 3)), rng.integers(groups, size=rows)
    sign = rng.choice([-1.0, 1.0], rows)

    def likelihood(effects, slopes):
        return -jnp.log1p(jnp.exp(sign * (effects[group] + design @ slopes))).sum()

    return trace(jax.value_and_grad(likelihood, (0, 1)), [(groups,), (3,)])


def whole(x):
    return jnp.floor(3 * x).astype(int)


@pytest.mark.parametrize(
    ("function", "obstacle"),
    [
        (lambda x: jnp.sort(-x), "`sort`"),
        (lambda x: jnp.square(x.astype(np.float32)), "float32"),
        (lambda x: lax.bitcast_convert_type(x, np.int64) % 7, "bits of a float"),
        (lambda x: whole(x) & 5, "on integers"),
        (lambda x: lax.reduce_or(whole(x), [0]), "on integers"),
        (lambda x: (whole(x) + np.int64(2**53 + 1)) % 2, "2**53"),
    ],
)
def test_what_has_no_native_form_runs_through_xla(function, obstacle):
    program = trace(function, [X.shape])
    kernel = Kernel(program, 1)
    assert kernel.backend == "xla"
    assert obstacle in kernel.obstacle
    assert_close(kernel(X), by_xla(program, [X]))


def test_an_unknown_parameter_counts_as_unknown():
    program = trace(lambda x: lax.exp(x), [X.shape])
    program.eqns[0] = program.eqns[0].replace(params={"base": 10})
    assert "unknown parameter `base`" in Kernel(program, 1).obstacle


@pytest.mark.parametrize("in_branch", [False, True])
def test_effects_are_kept(in_branch):
    seen = []

    def noisy(x):
        def note():
            jax.debug.callback(lambda last: seen.append(float(last)), x[-1])

        lax.cond(x[-1] > 0, note, lambda: None) if in_branch else note()
        return x

    kernel = compiled(noisy, X.shape)
    kernel(X)
    jax.effects_barrier()
    assert (kernel.backend, seen) == ("xla", [2.0])


def test_an_exception_in_a_callback_is_raised_and_then_forgotten():
    def checked(x):
        if x < 0:
            raise ValueError("it is negative")
        return np.asarray(x > 1)

    kernel = compiled(lambda x: jax.pure_callback(checked, jax.ShapeDtypeStruct((), bool), x), ())
    with pytest.raises(Exception, match="it is negative"):
        kernel(-1.0)
    assert kernel(4.0) == [1.0]


def test_large_known_integers_stay_exact():
    codes = np.array([94906267, 94906269, 3])
    narrow = codes.astype(np.int32)
    assert_agrees(
        lambda x: x * (jnp.multiply(codes, codes) % 10) + jnp.multiply(narrow, narrow) % 7, X[:3]
    )


def test_new_data_of_the_same_shape_reuse_the_machine_code():
    programs = [logistic(500, seed) for seed in (0, 1)]
    first, second = (Kernel(program, 2) for program in programs)
    assert first.code is second.code
    arguments = [np.linspace(-1, 1, 20), X[:3]]
    assert_close(second(*arguments), by_xla(programs[1], arguments))


def test_a_likelihood_and_its_gradient_take_one_pass_with_no_temporaries():
    kernel = Kernel(logistic(5000), 2)
    assert [loop for loop in kernel.loops if 5000 in loop] == [(5000,)]
    assert kernel.scratch_size < 500


@pytest.fixture
def instructions(monkeypatch):
    """How many lines of IR each kernel has had."""
    counts, compile_text = [], linker._compile

    def counting(text, processor):
        counts.append(text.count("\n"))
        return compile_text(text, processor)

    monkeypatch.setattr(linker, "_compile", counting)
    return counts


def test_code_does_not_grow_with_the_data(instructions):
    for rows in (201, 20_001):
        Kernel(logistic(rows), 2)
    assert instructions[0] == instructions[1]


def recurrence(x):
    total = 0.0
    for value in x:
        total = 0.9 * total + value * value
    return total


def updates(x):
    for k in range(1, len(x)):
        x = x.at[k].add(x[k - 1] * x[k - 1])
    return x.sum()


def fibonacci(x):
    older, old = jnp.pad(x[:5], (0, 4)), jnp.pad(x[:5], (4, 0))
    for _ in range(len(x)):
        older, old = old, older + old
    return old.sum()


@pytest.mark.parametrize("function", [recurrence, updates, fibonacci])
def test_code_grows_linearly_with_a_python_loop(function, instructions):
    for steps in (21, 63):
        compiled(jax.value_and_grad(function), (steps,))
    assert instructions[1] < 3.5 * instructions[0]


def test_a_long_python_loop_needs_no_recursion():
    def chain(x):
        for _ in range(2000):
            x = lax.add(lax.mul(x, x), -0.5)
        return x

    kernel = compiled(chain, X.shape)
    assert kernel.backend == "native"
    np.testing.assert_allclose(kernel(X / 2)[0], (1 - math.sqrt(3)) / 2)


@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda processor: processor.name)
def test_a_sum_of_log1p_keeps_tiny_terms(processor):
    squares = np.linspace(0, 3, 101) ** 2
    program = trace(lambda df: df * jnp.log1p(squares / df).sum(), [()])
    kernel = Kernel(program, 1, processor=processor)
    for df in 10.0 ** np.arange(-300, 300, 0.5):
        assert kernel(df)[0] == pytest.approx(df * math.fsum(np.log1p(squares / df)), rel=1e-9)


def test_a_mask_hides_a_factor_that_is_nan():
    def masked(x):
        return jnp.where(x[0] > 0, jnp.log(x * x) * jnp.sqrt(x[0]), 0.0).sum()

    assert compiled(masked, (40,))(np.full(40, -2.0)) == [0.0]


def extremes(rows):
    data = np.random.default_rng(0).normal(size=(rows, 9))
    return trace(lambda a, b: ((data * a[:9]).max(0), jnp.sin(data + b[0]).sum()), [(20,), (3,)])


@pytest.mark.parametrize("make", [lambda: logistic(50_003), lambda: extremes(6001)])
def test_helper_threads_change_no_bit(make):
    program = make()
    kernel, position = Kernel(program, 2), np.linspace(-1, 1, 23)
    assert kernel.shares_work
    alone = kernel(position[:20], position[20:])
    assert_close(alone, by_xla(program, [position[:20], position[20:]]))
    memory = [aligned_zeros(size) for size in (*kernel.sizes, kernel.scratch_size)]
    memory[0][:], memory[3][:] = position, np.nan
    for count in (0, 1, 3):
        with helpers(memory[3], count):
            for _ in range(20):
                memory[2][:] = np.nan
                call(kernel, *memory)
                assert memory[2].tobytes() == b"".join(part.tobytes() for part in alone)


@pytest.mark.parametrize("native", [True, False])
def test_kernels_and_their_graphs_are_freed(native):
    kernel = Kernel(logistic(300), 2, native=native)
    kernel(0.0, 0.0)
    references = [weakref.ref(kernel), *([weakref.ref(kernel.code)] if native else [])]
    # In a cycle, the collector may free LLVM's objects in any order.
    kernel.cycle = kernel
    del kernel
    linker._compile.cache_clear()
    gc.collect()
    assert not any(reference() for reference in references)
    assert not [item for item in gc.get_objects() if issubclass(type(item), Expr | ConstantBuffer)]
