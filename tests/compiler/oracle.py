"""XLA is the slow, obvious twin of the compiler."""

import jax
import numpy as np

from jigo.compiler import Kernel, trace
from jigo.modelling.graph import flatten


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


def assert_agrees(function, *arguments, gradient=True, processor=None, folded=True):
    """The native kernel, and folding in NumPy, must both give what XLA gives."""
    target = with_gradient(function, arguments) if gradient else function
    program = trace(target, [np.shape(a) for a in arguments])
    kernel = Kernel(program, len(arguments), processor=processor)
    assert kernel.backend == "native", kernel.obstacle
    with jax.enable_x64(True):
        expected = jax.tree.leaves(jax.jit(target)(*arguments))
    results = [kernel(*arguments)]
    if folded:
        results.append(flatten(program, list(map(np.asarray, arguments))))
    for result in results:
        for found, wanted in zip(result, map(np.asarray, expected), strict=True):
            wanted = wanted.astype(float)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1.0)
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11 * scale)
    return kernel
