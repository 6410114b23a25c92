"""The scalar operations: what each does to NumPy arrays, and to registers.

Every value is a double. Integers are whole doubles and truth values are 0 and 1.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jigo.compiler import special
from jigo.compiler.builder import FLOAT, INT, Register, fma, intrinsic, select


@dataclass(frozen=True)
class Operation:
    """`fold` computes on known data; `emit` writes code; `cost` counts instructions, roughly.

    The first `conditions` arguments of `emit` are truth values, and the rest are floats.
    """

    fold: Callable[..., Any]
    emit: Callable[..., Register]
    cost: int = 1
    conditions: int = 0


def _scipy(name: str) -> Callable[..., Any]:
    return lambda *values: getattr(importlib.import_module("scipy.special"), name)(*values)


def _intrinsic(fold: Callable[..., Any], name: str, cost: int = 1) -> Operation:
    return Operation(fold, functools.partial(intrinsic, name), cost)


def _libm(fold: Callable[..., Any], name: str) -> Operation:
    return Operation(fold, functools.partial(special.libm, name), 100)


def _fold_clear_bits(x: np.ndarray, bits: np.ndarray) -> np.ndarray:
    return (x.view(np.int64) & ~bits.astype(np.int64)).view(np.float64)


def _clear_bits(x: Register, bits: Register) -> Register:
    return (x.cast("bitcast", INT) & ~bits.cast("fptosi", INT)).cast("bitcast", FLOAT)


_FROM_LIBM = ["sin", "cos", "tan", "sinh", "cosh", "exp2", "log2"]
_FROM_LIBM += ["asin", "acos", "atan", "asinh", "acosh", "atanh"]

OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, operator.add),
    "sub": Operation(np.subtract, operator.sub),
    "mul": Operation(np.multiply, operator.mul),
    "div": Operation(np.divide, operator.truediv, 8),
    "rem": Operation(np.fmod, operator.mod, 100),
    "neg": Operation(np.negative, operator.neg),
    "abs": Operation(np.abs, abs),
    "fma": Operation(lambda a, b, c: a * b + c, fma),
    "reciprocal": Operation(np.reciprocal, lambda x: 1.0 / x, 8),
    "max": Operation(np.maximum, lambda a, b: select((a > b) | a.differs(a), a, b), 3),
    "min": Operation(np.minimum, lambda a, b: select((a < b) | a.differs(a), a, b), 3),
    "sign": Operation(np.sign, lambda x: select(x > 0, 1.0, select(x < 0, -1.0, x)), 4),
    "lt": Operation(np.less, operator.lt),
    "le": Operation(np.less_equal, operator.le),
    "gt": Operation(np.greater, operator.gt),
    "ge": Operation(np.greater_equal, operator.ge),
    "eq": Operation(np.equal, Register.equals),
    "ne": Operation(np.not_equal, Register.differs),
    "is_finite": Operation(np.isfinite, lambda x: abs(x) < np.inf),
    "and": Operation(np.logical_and, operator.and_, conditions=2),
    "or": Operation(np.logical_or, operator.or_, conditions=2),
    "xor": Operation(np.logical_xor, operator.xor, conditions=2),
    "not": Operation(np.logical_not, operator.invert, conditions=1),
    "select": Operation(np.where, select, conditions=1),
    "copy": Operation(np.positive, lambda x: x, 0),
    "bounded": Operation(lambda x, limit: x, lambda x, limit: x, 2),
    "clear_bits": Operation(_fold_clear_bits, _clear_bits),
    "sqrt": _intrinsic(np.sqrt, "sqrt", 8),
    "floor": _intrinsic(np.floor, "floor"),
    "ceil": _intrinsic(np.ceil, "ceil"),
    "trunc": _intrinsic(np.trunc, "trunc"),
    "round": _intrinsic(np.rint, "rint"),
    "exp": Operation(np.exp, special.exp, 20),
    "expm1": Operation(np.expm1, special.expm1, 25),
    "log": Operation(np.log, special.log, 25),
    "log1p": Operation(np.log1p, special.log1p, 30),
    "tanh": Operation(np.tanh, special.tanh, 35),
    "logistic": Operation(_scipy("expit"), special.logistic, 30),
    "lgamma": Operation(_scipy("gammaln"), special.lgamma, 100),
    "digamma": Operation(_scipy("digamma"), special.digamma, 100),
    "pow": Operation(np.power, special.power, 100),
    "cbrt": Operation(np.cbrt, special.cbrt, 100),
    "snap_logarithm": Operation(lambda estimate, x, log_base: estimate, special.snap_logarithm, 6),
    "erf": _libm(_scipy("erf"), "erf"),
    "erfc": _libm(_scipy("erfc"), "erfc"),
    "atan2": _libm(np.arctan2, "atan2"),
    **{name: _libm(getattr(np, name), name) for name in _FROM_LIBM},
}

#: The operations that can accumulate, and the value that each starts from.
IDENTITIES = {"add": 0.0, "mul": 1.0, "max": -np.inf, "min": np.inf}
