"""From a jaxpr to fused SIMD loops. It knows no statistics.

`read` turns the jaxpr into expressions, `schedule` groups them into loops, `emit` writes those
as LLVM IR, and `link` compiles it. What cannot be read runs through XLA behind the same pointer.
"""

from jigo.compiler.expressions import postorder
from jigo.compiler.frame import aligned_zeros
from jigo.compiler.given import fold
from jigo.compiler.kernel import Kernel, Runner, trace, unpack
from jigo.compiler.read import CALLS, bind, nested, opened
from jigo.compiler.rules.arithmetic import ELEMENTWISE, LOG10_E
from jigo.compiler.rules.control import scan_layout
from jigo.compiler.threads import helpers

__all__ = [
    "CALLS",
    "ELEMENTWISE",
    "LOG10_E",
    "Kernel",
    "Runner",
    "aligned_zeros",
    "bind",
    "fold",
    "helpers",
    "nested",
    "opened",
    "postorder",
    "scan_layout",
    "trace",
    "unpack",
]
