"""XLA is the slow, obvious twin of the compiler."""

import ctypes

import jax
import numpy as np
from jax.extend import core

from jigo.compiler import Kernel, aligned_zeros, trace, unpack
from jigo.compiler.builder import Processor, host
from jigo.compiler.frame import POINTERS, SLACK
from jigo.ir.graph import flatten

OLDER = [
    Processor("haswell", frozenset({"avx", "avx2", "fma"})),
    Processor("x86-64", frozenset({"sse2"})),
]
PROCESSORS = [host(), *(p for p in OLDER if p.features <= host().features)]
GUARD = 8 * SLACK


def with_gradient(function, arguments):
    """`function` and the gradient of a fixed random projection of it."""

    def projected(*values):
        outputs = jax.tree.leaves(function(*values))
        weights = [np.random.default_rng(0).normal(size=np.shape(o)) for o in outputs]
        return sum((o * w).sum() for o, w in zip(outputs, weights, strict=True)), outputs

    def both(*values):
        gradient, outputs = jax.grad(projected, range(len(arguments)), has_aux=True)(*values)
        return *outputs, *gradient

    return both


def call(kernel, *memory):
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * POINTERS)
    signature(kernel.address)(*(array.ctypes.data for array in (*memory, kernel.data)))


def guarded_call(kernel, arguments):
    """The outputs. Garbage in memory must not change them, and nothing else may be written."""
    expected = kernel(*arguments)
    sizes, data = [*kernel.sizes, kernel.scratch_size], kernel.data.tobytes()
    for garbage in (np.nan, 1e300):
        zones = [aligned_zeros(size + 2 * GUARD) for size in sizes]
        memory = [zone[GUARD:-GUARD] for zone in zones]
        for zone in zones:
            zone[:] = garbage
        memory[0][:] = np.concatenate([np.ravel(argument) for argument in arguments])
        before = [zone.copy() for zone in zones]
        for _ in range(2):
            call(kernel, *memory)
            for found, wanted in zip(
                unpack(memory[2], kernel.output_shapes), expected, strict=True
            ):
                np.testing.assert_array_equal(found, wanted)
        for k in (2, 3):
            before[k][GUARD:-GUARD] = memory[k]
        assert [zone.tobytes() for zone in zones] == [zone.tobytes() for zone in before]
    assert kernel.data.tobytes() == data
    return expected


def by_xla(program, arguments):
    # Optimising would take most of the time of these tests.
    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    with jax.enable_x64(True):
        return jax.jit(core.jaxpr_as_fun(program), compiler_options=options)(*arguments)


def assert_close(result, expected):
    for found, wanted in zip(result, map(np.asarray, expected), strict=True):
        wanted = wanted.astype(float)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1.0)
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11 * scale)


def assert_agrees(function, *arguments, gradient=True, processor=None, folded=True):
    """The native kernel, and folding in NumPy, must both give what XLA gives."""
    target = with_gradient(function, arguments) if gradient else function
    program = trace(target, [np.shape(a) for a in arguments])
    kernel = Kernel(program, len(arguments), processor=processor)
    assert kernel.backend == "native", kernel.obstacle
    expected = by_xla(program, arguments)
    assert_close(guarded_call(kernel, arguments), expected)
    if folded:
        assert_close(flatten(program, list(map(np.asarray, arguments))), expected)
    return kernel
