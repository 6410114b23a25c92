"""From a jaxpr to fused SIMD loops. It knows no statistics.

`read` turns the jaxpr into expressions, `schedule` groups them into loops, `emit` writes those
as LLVM IR, and `link` compiles it. What cannot be read runs through XLA behind the same pointer.
"""

from jigo.compiler.frame import aligned_zeros
from jigo.compiler.kernel import Kernel, evaluate, fold, trace, unpack
from jigo.compiler.threads import helpers

__all__ = ["Kernel", "aligned_zeros", "evaluate", "fold", "helpers", "trace", "unpack"]
