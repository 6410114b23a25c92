"""Sums, extremes and their running forms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo.compiler.algebra import apply
from jigo.compiler.lowering import Context, Unsupported, rule
from jigo.compiler.primitives import ARG_REDUCTIONS, REDUCTIONS
from jigo.compiler.tensors import Coordinates, Known, Tensor, assemble, elementwise, pieces

#: Truth values are 0 and 1, so they accumulate by arithmetic.
_LOGICAL = {"and": "mul", "or": "add"}


@rule(*REDUCTIONS)
def _reduce(context: Context, x: Tensor, *, axes: Sequence[int]) -> Tensor:
    def kept(at: Coordinates) -> Coordinates:
        return tuple(index for k, index in enumerate(at) if k not in axes)

    name = context.equation.primitive.name
    if context.kind == "i" and REDUCTIONS[name] in _LOGICAL:
        raise Unsupported(f"`{name}` on integers has no native form")
    combine = _LOGICAL.get(REDUCTIONS[name], REDUCTIONS[name])
    result = assemble(context.shape, pieces(x.shape, x.at, kept), combine)
    return elementwise(lambda v: apply("gt", v, 0), result) if context.kind == "b" else result


@rule(*ARG_REDUCTIONS)
def _arg_extreme(
    context: Context, x: Tensor, *, axes: Sequence[int], index_dtype: Any
) -> list[Tensor]:
    (axis,) = axes
    extreme = jnp.max if context.equation.primitive.name == "argmax" else jnp.min

    def first_extreme(values: Any) -> Any:
        found = (values == extreme(values, axis, keepdims=True)) | (values != values)
        places = lax.broadcasted_iota(index_dtype, values.shape, axis)
        return jnp.min(jnp.where(found, places, values.shape[axis]), axis)

    return context.inline(first_extreme, x)


#: For each running reduction: its step, where it starts, and NumPy's form of it.
_RUNNING = {
    "cumsum": (jnp.add, 0, np.add),
    "cumprod": (jnp.multiply, 1, np.multiply),
    "cummax": (jnp.maximum, None, np.maximum),
    "cummin": (jnp.minimum, None, np.minimum),
    "cumlogsumexp": (jnp.logaddexp, -np.inf, np.logaddexp),
}


@rule(*_RUNNING)
def _running(context: Context, x: Tensor, *, axis: int, reverse: bool) -> list[Tensor]:
    step, start, fold = _RUNNING[context.equation.primitive.name]
    if x.known:
        flipped = (axis,) if reverse else ()
        with np.errstate(all="ignore"):
            values = fold.accumulate(np.flip(x.array(np.float64), flipped), axis)
        return [Known(np.flip(values, flipped))]

    def scanned(values: Any) -> Any:
        values = jnp.moveaxis(values, axis, 0)
        first = values[-1 if reverse else 0]
        first = first if start is None else jnp.full_like(first, start)
        _, totals = lax.scan(lambda sofar, v: (step(sofar, v),) * 2, first, values, reverse=reverse)
        return jnp.moveaxis(totals, 0, axis)

    return context.inline(scanned, x)
