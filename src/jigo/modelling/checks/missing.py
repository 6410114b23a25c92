"""Refusing missing values anywhere but in an outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend import core

from jigo.compiler import COMPARISONS, ELEMENTWISE
from jigo.data import first_true, has_nan, missing_predictor, position
from jigo.errors import ModelError
from jigo.ir import Node, Value, graph
from jigo.modelling.checks.source import line_of

#: Steps that can put parameters in the place of missing values.
_FILLS = ("select_n", "scatter", "dynamic_update_slice")


class MissingValueCheck:
    """Taint analysis: finds a NaN that meets a parameter, or becomes a boolean or an integer."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._incomplete = {name: np.asarray(x) for name, x in arrays.items() if has_nan(x)}
        #: Nodes that hold a NaN. That is a fault only if the log density needs them.
        self.tainted: dict[Node, ModelError] = {}
        #: By identity, known arrays whose NaN was computed and not given, with the cause.
        self._invalid: dict[int, tuple[Any, str]] = {}

    def after(
        self, equation: core.JaxprEqn, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        gaps = [value for value in inputs if isinstance(value, np.ndarray) and has_nan(value)]
        if isinstance(result := outputs[0], Node):
            if gaps and (found := _reaching_a_parameter(equation, inputs, gaps)) is not None:
                error = self._error(equation, found)
                self.tainted.update((node, error) for node in graph.nodes_in(outputs))
        elif gaps and self._incomplete and _hides_nan(equation, inputs, result):
            raise self._error(equation, gaps[0])
        elif has_nan(result) and equation.primitive.name != "select_n":
            self._note_invalid(equation, inputs, result)

    def _note_invalid(self, equation: core.JaxprEqn, inputs: Any, result: np.ndarray) -> None:
        causes = [self._invalid[id(value)][1] for value in inputs if id(value) in self._invalid]
        if not causes and (name := equation.primitive.name) in ELEMENTWISE:
            operands = np.broadcast_arrays(*inputs)
            if (fresh := np.isnan(result) & ~np.isnan(operands).any(0)).any():
                where = first_true(fresh)
                values = ", ".join(f"{operand[where]:.6g}" for operand in operands)
                causes = [
                    f"{name}({values}) is not a number{position(where)} ({line_of(equation)})"
                ]
        if causes:
            self._invalid[id(result)] = result, causes[0]

    def invalid(self, value: Any) -> ModelError | None:
        """The error for an array whose NaN comes from arithmetic, such as log(-1)."""
        if id(value) not in self._invalid:
            return None
        return ModelError(
            f"In the data, {self._invalid[id(value)][1]}. Correct that row or drop it."
        )

    def _error(self, equation: core.JaxprEqn, value: np.ndarray) -> ModelError:
        if error := self.invalid(value):
            return error
        rows = _rows_with_nan(value)
        if candidates := {n: _rows_with_nan(x) for n, x in self._incomplete.items()}:
            # A mean of the column spreads its NaN to every row, so the match may be loose.
            name = min(candidates, key=lambda name: len(rows ^ candidates[name]))
            if rows & candidates[name] or np.isnan(value).all():
                return missing_predictor(name, self._incomplete[name])
        return ModelError(
            f"A predictor is missing (NaN){position(first_true(np.isnan(value)))} "
            f"({line_of(equation)}). Drop that row, fill it in, or correct how it is computed."
        )


def _rows_with_nan(values: np.ndarray) -> set[int]:
    return set(np.nonzero(np.isnan(np.atleast_1d(values)))[0].tolist())


def _hides_nan(equation: core.JaxprEqn, inputs: Sequence[Any], result: np.ndarray) -> bool:
    """Whether a step on known values turns a NaN into an ordinary boolean or integer."""
    name = equation.primitive.name
    if name in COMPARISONS:
        # isnan compares a value with itself, and isinf compares it with infinity.
        return inputs[0] is not inputs[1] and not any(np.isinf(x).all() for x in inputs)
    return result.dtype.kind in "biu" and name not in ("is_finite", "bitcast_convert_type")


def _reaching_a_parameter(
    equation: core.JaxprEqn, inputs: Sequence[Value], gaps: Sequence[np.ndarray]
) -> np.ndarray | None:
    """The known array whose NaN gets into the result of a step on parameters, if there is one."""
    name = equation.primitive.name
    if name == "scan":
        # Its body is checked step by step.
        return None
    if name in _FILLS and all(x.dtype.kind == "f" for x in graph.nodes_in(inputs)):
        zeros = [np.zeros(x.shape, x.dtype) if isinstance(x, Node) else x for x in inputs]
        return gaps[0] if has_nan(graph.apply(equation, zeros)[0]) else None
    arithmetic = name == "dot_general" or (name in ELEMENTWISE and name != "select_n")
    # Libraries use arrays that are all NaN to mark a failure, or a buffer not yet written.
    return next((x for x in gaps if arithmetic or not np.isnan(x).all()), None)
