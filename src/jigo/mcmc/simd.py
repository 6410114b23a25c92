"""Vectors of eight doubles, and raw memory, for Numba.

A leapfrog step of a small model takes tens of nanoseconds. At that scale the set-up of an
auto-vectorised loop, or counting the references to an array, would be most of the time.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

WIDTH = 8
_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)

#: Callers do not pass an intrinsic's first argument, which a type checker cannot know.
intrinsic: Callable[..., Any] = numba.extending.intrinsic
#: Compiled on first use as part of the chain's loop, which is the function that is cached.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Callable[..., Any] = numba.njit(error_model="numpy", **_NO_WRAPPERS)
#: Numba notices a change only in the cached function's own file, but it keys on closures too.
#: So each cached loop closes over this digest of all the files that it may call into.
SOURCES = hashlib.sha256(
    b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


def make_callable(*functions: Callable[..., Any]) -> None:
    """Let compiled code call these plain Python functions."""
    for function in functions:
        numba.extending.register_jitable(error_model="numpy", **_NO_WRAPPERS)(function)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(order))(order))


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    return _shuffled(builder, builder.insert_element(_VECTOR(None), value, _INDEX(0)), [0] * WIDTH)


def _at(builder: Any, memory: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(memory, [offset]), _VECTOR.as_pointer())


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The memory of a contiguous array. The caller keeps the array alive."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def load(_: Any, memory: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_at(builder, *values), align=8)

    return _LANES(memory, types.intp), generate


@intrinsic
def store(_: Any, memory: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _at(builder, *values[:2]), align=8)

    return types.void(memory, types.intp, _LANES), generate


@intrinsic
def zeros(_: Any) -> Any:
    return _LANES(), lambda *_: _VECTOR([0.0] * WIDTH)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value,) = values
        for half in (4, 2, 1):
            low, high = (_shuffled(builder, value, list(range(k, k + half))) for k in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _INDEX(0))

    return types.float64(_LANES), generate


def _define(function: Callable[[Any, Any], Any], opcode: str) -> None:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vectors = (_spread(builder, value) for value in values)
            return getattr(builder, opcode)(*vectors, flags=["contract"])

        return _LANES(left, right), generate

    @overload(function)
    def _(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if right == _LANES and left in (_LANES, types.float64):
            return lambda left, right: operation(left, right)
        return None


for _function, _opcode in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_function, _opcode)


@intrinsic
def call(
    _: Any, kernel: Any, memory: Any, inputs: Any, settings: Any, outputs: Any, scratch: Any
) -> Any:
    """Run a kernel, given as its address and that of its data, on these offsets in `memory`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, data = cgutils.unpack_tuple(builder, values[0])
        pointers = [builder.gep(values[1], [offset]) for offset in values[2:]]
        pointers.append(builder.inttoptr(data, pointers[0].type))
        function = ir.FunctionType(ir.VoidType(), [p.type for p in pointers])
        builder.call(builder.inttoptr(address, function.as_pointer()), pointers)

    return types.void(kernel, memory, *[types.intp] * 4), generate


@intrinsic
def lowest_clear_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(builder.not_(values[0]), ir.IntType(1)(0))

    return types.int64(types.int64), generate
