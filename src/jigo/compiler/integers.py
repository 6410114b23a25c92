"""Integers are held as doubles, which are exact below 2**53 and do not wrap around.

So each integer that could pass that bound, or that of its own type, is checked. For known values
the check is made while compiling. For the others the code makes it, and a call in which one fails
is repeated by XLA.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.compiler.expressions import Expr, node, number, values_of
from jigo.compiler.primitives import SUMS
from jigo.compiler.tensors import Known, Tensor, elementwise

EXACT_BELOW = 2**53
#: Primitives whose result can be larger than their operands.
GROWING = SUMS | {
    *("add", "add_any", "sub", "mul", "neg", "abs", "square", "integer_pow", "polynomial"),
    *("convert_element_type", "reduce_prod", "scatter-mul", "cumprod"),
}


def checked_operands(equation: Any, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Operands that are small enough for every partial sum to be exact."""
    name = equation.primitive.name
    # The result of a cumulative sum has every partial sum in it.
    if name not in SUMS or name == "cumsum":
        return operands
    limit = EXACT_BELOW / max(operands[-1].size, 1)
    if name == "dot_general":
        return [_below(x, limit**0.5) for x in operands]
    return [*operands[:-1], _below(operands[-1], limit)]


def checked_result(equation: Any, result: Tensor) -> Tensor:
    old, new = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
    if equation.primitive.name == "convert_element_type":
        # Widening loses nothing, and a float saturates at the ends of int32, which are doubles.
        widens = old.kind != "f" and old.itemsize <= new.itemsize
        if widens or (old.kind == "f" and new == np.int32):
            return result
    return _below(result, min(EXACT_BELOW, np.iinfo(new).max + 1))


def _below(tensor: Tensor, limit: float) -> Tensor:
    """`tensor`, checked to be smaller than `limit`. Known values raise `OverflowError` at once."""

    def require(values: Any) -> None:
        if not (np.abs(values) < limit).all():
            raise OverflowError

    def check(value: Expr) -> Expr:
        if not value.known:
            return node("bounded", value, number(limit))
        require(values_of(value, value.axes))
        return value

    if isinstance(tensor, Known):
        require(np.asarray(tensor.source, np.float64))
        return tensor
    return elementwise(check, tensor) if tensor.size else tensor
