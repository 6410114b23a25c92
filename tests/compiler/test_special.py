import ctypes
import functools
import math

import mpmath
import numpy as np
import pytest
import scipy.special

from jigo.compiler import special
from jigo.compiler.builder import FLOAT, IRFunction, Processor, host
from jigo.compiler.linker import link

LANES = (1, 2, 4, 8, 16)
PROCESSORS = [
    host(),
    Processor("haswell", frozenset({"avx", "avx2", "fma"})),
    Processor("x86-64", frozenset({"sse2"})),
]
TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max
EDGES = np.array([0, 5e-324, 1e-310, TINY, 1e-200, 1, 2, 746, 1e16, 1e18, 1e306, HUGE, np.inf])
EDGES = np.concatenate([EDGES, -EDGES, [np.nan]])
DIGAMMA_ROOT = 1.4616321449683622


@pytest.fixture(params=PROCESSORS, ids=["host", "avx2", "sse2"])
def processor(request):
    if not request.param.features <= host().features:
        pytest.skip("this machine cannot run code for that processor")
    return request.param


@functools.cache
def compiled(function, arity, processor):
    """One loop for each lane count, each taking the length, the output and the inputs."""
    loops = [IRFunction(f"lanes{lanes}", arity + 2, processor) for lanes in LANES]
    for lanes, code in zip(LANES, loops, strict=True):
        length, output, *inputs = code.arguments
        with code.count(0, length.load("i64"), lanes) as row:
            output.offset(row).store(function(*(x.offset(row).load(FLOAT, lanes) for x in inputs)))
    return link(loops)


def evaluate(function, processor, *arguments):
    """The values of `function`, which must have the same bits at every lane count."""
    size = len(arguments[0])
    inputs = [np.resize(np.asarray(x, float), size + -size % max(LANES)) for x in arguments]
    code = compiled(function, len(inputs), processor)
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(inputs) + 2))
    length, outputs = np.array([len(inputs[0])]), np.empty((len(LANES), len(inputs[0])))
    for lanes, output in zip(LANES, outputs, strict=True):
        loop = signature(code.address(f"lanes{lanes}"))
        loop(*(array.ctypes.data for array in (length, output, *inputs)))
    bits = np.where(np.isnan(outputs), np.nan, outputs).view(np.int64)
    assert (bits == bits[0]).all()
    return outputs[0, :size]


def spread(low, high, size=500):
    return np.random.default_rng(0).uniform(low, high, size)


def around(centre):
    return centre + np.concatenate([10 ** spread(-16, -0.5, 150), -(10 ** spread(-16, -0.5, 150))])


POSITIVE = [10 ** spread(-323, 305), spread(0, 2), spread(0, 12), spread(8, 100)]
SIGNED = [spread(-745, 709.78), spread(-20, 20), spread(-1, 1), around(0)]
EXTREME = [spread(-746, -707, 100), spread(709, 709.78, 50)]
# The function in mpmath, in NumPy or SciPy, where to compare them, and the error allowed in ulp.
CASES = {
    "exp": (mpmath.exp, np.exp, SIGNED + EXTREME, 1.5),
    "expm1": (mpmath.expm1, np.expm1, SIGNED + EXTREME, 2.5),
    "logistic": (mpmath.sigmoid, lambda x: np.exp(-np.logaddexp(0, -x)), SIGNED + EXTREME, 3),
    "tanh": (mpmath.tanh, np.tanh, SIGNED, 3.5),
    "log": (mpmath.log, np.log, [*POSITIVE, around(1), spread(0.9, 1.1)], 2.5),
    "log1p": (mpmath.log1p, np.log1p, [*POSITIVE, around(0), 10 ** spread(-16, 0) - 1], 2.5),
    "lgamma": (
        mpmath.loggamma,
        lambda x: np.where(abs(x) < TINY, -np.log(abs(x)), abs(scipy.special.gammaln(x))),
        [*POSITIVE, around(1), around(2)],
        8,
    ),
    "digamma": (
        mpmath.digamma,
        scipy.special.digamma,
        [10 ** spread(-308, 308), *POSITIVE[1:], around(DIGAMMA_ROOT)],
        8,
    ),
}


def exactly(function, *arguments):
    """The nearest doubles to the true values, and what rounding took from them, in ulp."""
    with mpmath.workdps(35):
        values = [function(*map(mpmath.mpf, row)) for row in zip(*arguments, strict=True)]
        lost = [float((value - float(value)) / math.ulp(float(value))) for value in values]
    return np.array(values, float), np.array(lost)


def ulp_error(found, nearest, lost):
    return np.abs((found - nearest) / np.spacing(np.abs(nearest)) - lost).max()


@functools.cache
def truth(name):
    function, _, points, _ = CASES[name]
    x = np.concatenate(points)
    return x, exactly(function, x)


def assert_same_edges(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=0)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", CASES)
def test_error_is_a_few_ulp(name, processor):
    x, exact = truth(name)
    assert ulp_error(evaluate(getattr(special, name), processor, x), *exact) <= CASES[name][-1]


@pytest.mark.parametrize("name", CASES)
def test_edges_follow_ieee(name, processor):
    with np.errstate(all="ignore"):
        expected = CASES[name][1](EDGES)
    found = evaluate(getattr(special, name), processor, EDGES)
    assert_same_edges(found, expected)


def test_exp_saturates_whatever_the_remainder(processor):
    x = 10 ** spread(2.9, 308, 5000)
    assert (evaluate(special.exp, processor, x) == np.inf).all()
    assert_same_edges(evaluate(special.exp, processor, -x), np.zeros_like(x))


@pytest.mark.parametrize(
    ("function", "exact"),
    [(special.lgamma, lambda x: mpmath.loggamma(x).real), (special.digamma, mpmath.digamma)],
    ids=["lgamma", "digamma"],
)
def test_gamma_functions_reflect(function, exact, processor):
    x = np.concatenate([spread(-12, 4, 200), -(10 ** spread(-30, 2, 100)), -3 + 0.1 ** np.r_[1:15]])
    expected, _ = exactly(exact, x)
    np.testing.assert_allclose(evaluate(function, processor, x), expected, rtol=3e-15, atol=4e-15)


def mantissa_of(x):
    return special.split_exponent(x)[0]


def exponent_of(x):
    return special.split_exponent(x)[1]


def test_split_exponent_is_exact(processor):
    x = np.concatenate([*POSITIVE, [5e-324, TINY, HUGE]])
    mantissa, exponent = (evaluate(part, processor, x) for part in (mantissa_of, exponent_of))
    assert ((mantissa >= 0.5) & (mantissa < 2)).all()
    np.testing.assert_array_equal(np.ldexp(mantissa, exponent.astype(int)), x)


def test_split_exponent_turns_a_sum_of_logarithms_into_a_product(processor):
    mantissa, exponent = (evaluate(part, processor, EDGES) for part in (mantissa_of, exponent_of))
    with np.errstate(all="ignore"):
        found = np.log(np.outer(mantissa, mantissa)) + np.log(2) * np.add.outer(exponent, exponent)
        expected = np.add.outer(np.log(EDGES), np.log(EDGES))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_power_follows_c(processor):
    values = np.concatenate([EDGES, [0.5, -0.5, 3, -3, 2.5, -2.5, 2.0**53 - 1]])
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = np.float_power(x, y)
    assert_same_edges(evaluate(special.power, processor, x, y), expected)


def test_power_is_accurate_up_to_overflow(processor):
    x = np.concatenate([10 ** spread(-320, 308), spread(0, 3), spread(0.9, 1.1), around(1)])
    x = x[x != 1]
    y = np.random.default_rng(1).uniform(-740, 709, len(x)) / np.log(x)
    assert ulp_error(evaluate(special.power, processor, x, y), *exactly(mpmath.power, x, y)) <= 2


def test_libm_is_called_on_each_lane(processor):
    y, x = spread(-3, 3, 40), spread(-3, 3, 40)[::-1]
    found = evaluate(functools.partial(special.libm, "atan2"), processor, y, x)
    np.testing.assert_allclose(found, np.arctan2(y, x), rtol=1e-15)
