"""Random programs against XLA, in value and gradient, for each processor that can run here."""

import os

import pytest
from hypothesis import HealthCheck, assume, given, settings

from jigo.compiler import Kernel, loops, threads, trace
from jigo.compiler.rules import linalg
from tests.compiler.oracle import PROCESSORS, assert_close, by_xla, guarded_call, with_gradient
from tests.compiler.programs import program, seeds, step_lists


def treat_small_as_large(patch):
    """Take the paths for chunks, byte tables and BLAS at sizes that are quick to test."""
    patch.setattr(threads, "_SMALLEST_CHUNK", 16)
    patch.setattr(loops, "_FEWEST_BYTES", 1)
    patch.setattr(linalg, "_FEWEST_BLAS_PRODUCTS", 1)
    patch.setattr(linalg, "_WIDEST_UNROLLED", 2)
    patch.setattr(linalg, "_SMALLEST_LAPACK_ORDER", 2)


@settings(
    max_examples=int(os.environ.get("JIGO_RANDOM_PROGRAMS", "30")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(seeds, step_lists)
def test_random_programs_agree_with_xla(seed, steps):
    function, arguments = program(seed, steps)
    jaxpr = trace(with_gradient(function, arguments), [x.shape for x in arguments])
    with pytest.MonkeyPatch.context() as patch:
        if seed % 2:
            treat_small_as_large(patch)
        kernel = Kernel(jaxpr, len(arguments), processor=PROCESSORS[seed % len(PROCESSORS)])
    # JAX differentiates an assignment to computed places through unsigned integers.
    assume("uint32" not in kernel.obstacle and "in place" not in kernel.obstacle)
    assert kernel.backend == "native", kernel.obstacle
    assert_close(guarded_call(kernel, arguments), by_xla(jaxpr, arguments))
