"""Clearing the low bits of a double, which is how JAX splits one in `ndtr` and its kin.

A double cannot hold a 64-bit pattern as a number, so this is all that can be done with one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jigo.compiler.algebra import apply
from jigo.compiler.expressions import Expr
from jigo.compiler.lowering import Context, Unsupported, rule
from jigo.compiler.tensors import Coordinates, Known, Tensor, elementwise


def _refuse(at: Coordinates) -> Expr:
    raise Unsupported("the bits of a float have no native form")


class Bits(Tensor):
    """The integers that have the same bits as `floats`."""

    known = False

    def __init__(self, floats: Tensor) -> None:
        super().__init__(floats.shape, _refuse)
        self.floats = floats

    def masked(self, mask: Tensor) -> Bits:
        if not isinstance(mask, Known) or mask.shape or not -(2**52) <= int(mask.source) < 0:
            raise Unsupported("this mask on the bits of a float has no native form")
        cleared = ~int(mask.source)
        return Bits(elementwise(lambda x: apply("clear_bits", x, cleared), self.floats))


@rule("bitcast_convert_type", folds=False)
def _bitcast(context: Context, x: Tensor, *, new_dtype: Any) -> Tensor:
    if (context.avals[0].dtype, new_dtype) == (np.float64, np.int64):
        return Bits(x)
    if isinstance(x, Bits) and new_dtype == np.float64:
        return x.floats
    raise Unsupported("`bitcast_convert_type` of an integer has no native form")
