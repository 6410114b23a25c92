"""Data that are given at run time, so that one kernel serves many data sets.

Known data are folded into a program while it is lowered. Given data have only a shape by then, so
the equations that depend on them alone go on a tape. The tape runs once for each data set, and
fills the slots that the code reads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend import core

from jigo.compiler.expressions import LINE, Buffer, Expr, compilation
from jigo.compiler.frame import Slot
from jigo.compiler.jaxprs import types_of
from jigo.compiler.lowering import Unsupported, lower_equation, lower_with
from jigo.compiler.operations import OPERATIONS
from jigo.compiler.primitives import CALLS, STRIDED_VIEWS
from jigo.compiler.rules.arithmetic import FLOAT_FOLDS
from jigo.compiler.tensors import Coordinates, Known, Shape, Tensor, in_memory, row_major
from jigo.distributions import ops
from jigo.runtime import float64


class _Given(Tensor):
    """Array number `place` of the tape, which the code reads through `view`."""

    known = False

    def __init__(self, place: int, view: Tensor) -> None:
        super().__init__(view.shape, view.at)
        self.place = place


class Tape:
    """The work on given data alone. Arrays are numbered, with the given ones first."""

    def __init__(self) -> None:
        self._length = 0
        #: A function, its operands as numbers or as known arrays, and the numbers of its results.
        self._steps: list[tuple[Callable[..., Any], list[Any], list[int]]] = []
        #: For each slot, the number of its array and the strides with which that lies in it.
        self._slots: dict[Buffer, tuple[int, Shape]] = {}
        self._targets: list[tuple[int, Shape, int]] = []

    def given(self, shape: Shape, dtype: Any = np.float64, view: Tensor | None = None) -> _Given:
        """The next array. Like known data, it is laid out to suit each loop that reads it."""
        place, self._length = self._length, self._length + 1

        @functools.cache
        def laid_out(moving: tuple[bool, ...]) -> Tensor:
            if dtype not in (np.float64, np.bool_):
                raise Unsupported("integers that depend on given data have no native form")
            order = sorted(range(len(shape)), key=lambda k: (moving[k], shape[k]))
            extents = [shape[k] for k in order]
            if sum(moving) == 1:
                extents[-1] += -extents[-1] % LINE
            strides = tuple(row_major(tuple(extents))[order.index(k)] for k in range(len(shape)))
            self._slots[slot := Slot(math.prod(extents))] = place, strides
            return in_memory(slot, shape, strides)

        def at(where: Coordinates) -> Expr:
            return laid_out(tuple(not index.is_fixed for index in where)).at(where)

        return _Given(place, view or Tensor(shape, at))

    def lower(
        self, program: Any, arguments: Sequence[Tensor], outermost: bool = True
    ) -> list[Tensor]:
        """The outputs of a jaxpr, some of whose arguments may be given."""
        return lower_with(program, arguments, self._apply, outermost)

    def _apply(self, equation: core.JaxprEqn, operands: list[Tensor]) -> Sequence[Tensor]:
        name, others = equation.primitive.name, [x for x in operands if not isinstance(x, _Given)]
        if len(others) == len(operands) or equation.effects:
            return lower_equation(equation, operands)
        if CALLS.get(name) in equation.params:
            return self.lower(equation.params[CALLS[name]], operands, outermost=False)
        if not all(x.known for x in others):
            return lower_equation(equation, operands)
        sources = [
            x.place if isinstance(x, _Given) else x.array(kind.dtype)
            for x, kind in zip(operands, types_of(equation.invars), strict=True)
        ]
        view = lower_equation(equation, operands)[0] if name in STRIDED_VIEWS else None
        results = [self.given(kind.shape, kind.dtype, view) for kind in types_of(equation.outvars)]
        self._steps.append((_in_numpy(equation), sources, [result.place for result in results]))
        return results

    def finish(self, starts: Mapping[Buffer, int]) -> None:
        """Keep only what leads to the slots that the code reads, which start here in its data."""
        self._targets = [(*self._slots[slot], start) for slot, start in starts.items()]
        needed, steps = {place for place, _, _ in self._targets}, []
        for step in reversed(self._steps):
            if not needed.isdisjoint(step[2]):
                steps.append(step)
                needed.update(source for source in step[1] if isinstance(source, int))
        self._steps, self._slots = steps[::-1], {}

    def fill(self, data: np.ndarray, given: Sequence[np.ndarray]) -> None:
        """Write the slots of one data set."""
        arrays = dict(enumerate(given))
        with np.errstate(all="ignore"):
            for function, sources, places in self._steps:
                results = function([arrays[x] if isinstance(x, int) else x for x in sources])
                arrays.update(zip(places, results, strict=True))
        for place, strides, start in self._targets:
            array, steps = arrays[place], [8 * stride for stride in strides]
            np.ndarray(array.shape, np.float64, data, 8 * start, steps)[...] = array


def _in_numpy(equation: core.JaxprEqn) -> Callable[[Sequence[Any]], list[Any]]:
    """A function that folds one equation, with a short cut for arithmetic on floats."""
    name, kinds = equation.primitive.name, types_of(equation.invars)
    plain = name in OPERATIONS and all(option is None for option in equation.params.values())
    if not plain or any(kind.dtype != np.float64 for kind in kinds):
        return functools.partial(_by_rule, equation)
    # Importing SciPy's log gamma function would take longer than a small fit.
    function = ops.lgamma if name == "lgamma" else FLOAT_FOLDS.get(name, OPERATIONS[name].fold)
    return lambda operands: [np.asarray(function(*operands))]


def eval_constant(equation: core.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The results of one equation on known operands.

    Where there is a rule it runs in NumPy, since XLA takes tens of milliseconds to compile it.
    """
    with np.errstate(all="ignore"):
        return _in_numpy(equation)(operands)


def _by_rule(equation: core.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    with float64(), compilation():
        tensors = lower_equation(equation, list(map(Known, operands)))
        arrays = [
            x.array(t.dtype) for x, t in zip(tensors, types_of(equation.outvars), strict=True)
        ]
    return [np.asarray(a) if isinstance(a.dtype, np.dtype) else a for a in arrays]
