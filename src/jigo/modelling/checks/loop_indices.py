"""Indices inside `scan`, `while_loop` and `cond`, which are checked by running the loop.

The loop is traced again with one more carried value, which records the first index that is out of
range. Only the steps and branches that do run are judged.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jigo.compiler import CALLS, Kernel, bind, nested, scan_layout, trace, unwrap_jaxpr
from jigo.errors import ModelError
from jigo.ir import Node, Step, Value, graph
from jigo.modelling.checks.static_indices import counts_from_the_end, in_one_hot, is_panel_time
from jigo.modelling.checks.subscripts import (
    Subscript,
    exact_below,
    in_library,
    subscripts,
    takes_indices,
)

#: What a value depends on, as the bits of a `Node`. Only a counter may count from the end.
_COUNTER, _DATA, _PARAMETERS = 1, 2, 4
#: At extreme parameters a `while_loop` might never end, so only this many steps are checked.
_MOST_STEPS = 100_000
_CONTAINERS = {"scan", "while", "cond", *CALLS}


class _Record(NamedTuple):
    #: The number of the first subscript that failed, counted from 1, and its value. After -1,
    #: nothing more is judged.
    subscript: Any = 0.0
    value: Any = 0.0
    #: Whether rounding has made a value that the parameters could not, and so spoilt the evidence.
    rounded: Any = False


class _Traced(NamedTuple):
    """A value of a body's graph, and the array that it stands for."""

    value: Value
    array: Any


def holds_indices(equation: core.JaxprEqn) -> bool:
    """Whether this is a loop, a branch or a call with indices of the user's inside."""
    return equation.primitive.name in _CONTAINERS and any(
        (takes_indices(inner) and not in_library(inner))
        or (inner.primitive.name == "jit" and in_one_hot(inner))
        for inner in nested([equation])
    )


class LoopCheck:
    """The checks of one step for which `holds_indices` is true. `nodes` are its unknown inputs."""

    def __init__(self, step: Step) -> None:
        self.nodes = graph.nodes_in(step.inputs)
        self._subscripts: list[Subscript] = []
        #: For each of those, whether parameters decide its value, or whether it is used at all.
        self._uncertain: list[bool] = []

        def checked(*arrays: Any) -> Any:
            given = iter(arrays)
            inputs = [
                _Traced(
                    Node(x.shape, x.dtype, _PARAMETERS, name=x.name), next(given).astype(x.dtype)
                )
                if isinstance(x, Node)
                else _Traced(x, x)
                for x in step.inputs
            ]
            return self._container(step.equation, inputs, _Record(), 0)[1][:2]

        self._program = trace(checked, [node.shape for node in self.nodes])

    @property
    def needs_parameters(self) -> bool:
        return any(self._uncertain)

    @functools.cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self._program, len(self.nodes))

    def complaint(self, arrays: Sequence[Any], only_certain: bool = False) -> str | None:
        """What is out of range when `nodes` have these values, if anything is."""
        number, value = map(int, self._kernel(*arrays))
        if number <= 0 or (only_certain and self._uncertain[number - 1]):
            return None
        return f"{self._subscripts[number - 1].complaint()}, but is {value}"

    def require_in_range(self) -> None:
        """Refuse an index that is out of range whatever the parameters are."""
        zeros = [0.0] * len(self.nodes)
        if not all(self._uncertain) and (complaint := self.complaint(zeros, only_certain=True)):
            raise ModelError(
                f"In a loop or a branch, {complaint}. Indices start at 0. Write index % length or "
                "jnp.clip if that is meant."
            )

    def _body(
        self, body: Any, inputs: Sequence[_Traced], record: _Record, control: int
    ) -> tuple[list[Any], _Record]:
        """The outputs of a jaxpr. `control` has the bits that decide whether it runs."""
        arrays: dict[Any, Any] = {x.value: x.array for x in inputs if isinstance(x.value, Node)}

        def array(value: Value) -> Any:
            return arrays[value] if isinstance(value, Node) else value

        def apply(equation: core.JaxprEqn, values: Sequence[Value]) -> list[Value]:
            nonlocal record
            if not equation.outvars:
                # Such as jax.debug.print, which a check must not repeat.
                return []
            step, operands = Step(equation, values), list(map(array, values))
            for subscript in () if in_library(equation) else subscripts(step):
                subscript = subscript.as_written()
                record = self._judge(subscript, array(subscript.index), record, control)
            if (limit := exact_below(step)) and graph.depends(list(values)) & _PARAMETERS:
                record = record._replace(rounded=record.rounded | ~(abs(operands[0]) < limit).all())
            outputs, results = graph.apply(equation, values), None
            if holds_indices(equation):
                traced = list(map(_Traced, values, operands))
                results, record = self._container(equation, traced, record, control)
            if isinstance(outputs[0], Node):
                arrays.update(zip(outputs, results or bind(equation, operands), strict=True))
            return outputs

        outputs = graph.flatten(body, [x.value for x in inputs], apply)
        return list(map(array, outputs)), record

    def _judge(self, subscript: Subscript, index: Any, record: _Record, control: int) -> _Record:
        bits, index = _bits(subscript.index), index[subscript.column].ravel()
        lowest = 0 if bits & (_DATA | _PARAMETERS) else -subscript.size
        outside = (index < lowest) | (index >= subscript.size)
        if not index.size or (isinstance(outside, np.ndarray) and not outside.any()):
            return record
        self._subscripts.append(subscript)
        first = outside.any() & (record.subscript == 0)
        self._uncertain.append(bool((bits | control) & _PARAMETERS))
        if self._uncertain[-1]:
            first &= jnp.logical_not(record.rounded)
        return record._replace(
            subscript=jnp.where(first, float(len(self._subscripts)), record.subscript),
            value=jnp.where(first, jnp.where(outside, index * 1.0, -np.inf).max(), record.value),
        )

    def _container(
        self, equation: core.JaxprEqn, inputs: Sequence[_Traced], record: _Record, control: int
    ) -> tuple[list[Any], _Record]:
        name = equation.primitive.name
        if name in CALLS:
            return self._body(equation.params[CALLS[name]], inputs, record, control)
        rule = {"scan": self._scan, "while": self._while, "cond": self._cond}[name]
        return rule(equation, inputs, record, control)

    def _cond(
        self, equation: core.JaxprEqn, inputs: Sequence[_Traced], record: _Record, control: int
    ) -> tuple[list[Any], _Record]:
        choice, *operands = inputs
        control |= _bits(choice.value)
        branches = [
            lambda branch=branch: self._body(branch, operands, record, control)
            for branch in equation.params["branches"]
        ]
        return lax.switch(choice.array, branches)

    def _scan(
        self, equation: core.JaxprEqn, inputs: Sequence[_Traced], record: _Record, control: int
    ) -> tuple[list[Any], _Record]:
        options, (fixed, carried) = equation.params, scan_layout(equation.params)
        constants, sequences = list(map(_constant, inputs[:fixed])), inputs[fixed + carried :]
        initial = inputs[fixed : fixed + carried]
        rows = [Node(x.value.shape[1:], x.value.dtype, _bits(x.value)) for x in sequences]
        nodes = _carried(options["jaxpr"], constants, initial, rows)

        def step(state: Any, row: Any) -> Any:
            varying = map(_Traced, nodes + rows, state[0] + row)
            outputs, record = self._body(
                options["jaxpr"], [*constants, *varying], state[1], control
            )
            return (outputs[:carried], record), outputs[carried:]

        start, arrays = ([x.array for x in initial], record), [x.array for x in sequences]
        (last, record), stacked = lax.scan(
            step, start, arrays, options["length"], options["reverse"]
        )
        return last + stacked, record

    def _while(
        self, equation: core.JaxprEqn, inputs: Sequence[_Traced], record: _Record, control: int
    ) -> tuple[list[Any], _Record]:
        options = equation.params
        test, body, split = options["cond_jaxpr"], options["body_jaxpr"], options["cond_nconsts"]
        end = split + options["body_nconsts"]
        constants, initial = list(map(_constant, inputs[:end])), inputs[end:]
        nodes = _carried(body, constants[split:], initial, [])
        (condition,) = graph.flatten(test, [*(x.value for x in constants[:split]), *nodes])
        control |= _bits(condition)

        def tested(arrays: list[Any], record: _Record, count: Any) -> Any:
            arguments = [*constants[:split], *map(_Traced, nodes, arrays)]
            (proceed,), record = self._body(test, arguments, record, control)
            # Under vmap the lanes end at different steps, and only those before that are checked.
            return jnp.all(proceed), jnp.any(proceed), arrays, record, count

        def step(state: Any) -> Any:
            *_, arrays, record, count = state
            arguments = [*constants[split:], *map(_Traced, nodes, arrays)]
            return tested(*self._body(body, arguments, record, control), count + 1)

        _, unfinished, last, record, _ = lax.while_loop(
            lambda state: state[0] & (state[3].subscript == 0) & (state[4] < _MOST_STEPS),
            step,
            tested([x.array for x in initial], record, 0.0),
        )
        # What follows a loop that was cut short is no evidence.
        cut_short = unfinished & (record.subscript == 0)
        return last, record._replace(subscript=jnp.where(cut_short, -1.0, record.subscript))


def _bits(value: Value) -> int:
    if isinstance(value, Node):
        return value.depends
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "if" or not value.size:
        return _COUNTER
    return _COUNTER if counts_from_the_end(value) or is_panel_time(value) else _DATA


def _constant(x: _Traced) -> _Traced:
    """Integer data become a node, so that an index that is read from them is known for data."""
    if isinstance(x.value, np.ndarray) and x.value.dtype.kind == "i" and _bits(x.value) == _DATA:
        return _Traced(Node(x.value.shape, x.value.dtype, _DATA), jnp.asarray(x.array))
    return x


def _carried(
    body: Any, constants: Sequence[_Traced], initial: Sequence[_Traced], rows: Sequence[Node]
) -> list[Node]:
    """Nodes for the carried values, with all that each depends on after any number of steps."""
    kinds: list[Any] = [
        variable.aval for variable in unwrap_jaxpr(body)[0].invars[len(constants) :]
    ]
    bits = [_bits(x.value) for x in initial]
    while True:
        nodes = [Node(kind.shape, kind.dtype, b) for kind, b in zip(kinds, bits, strict=False)]
        outputs = graph.flatten(body, [*(x.value for x in constants), *nodes, *rows])
        if (grown := [b | _bits(x) for b, x in zip(bits, outputs, strict=False)]) == bits:
            return nodes
        bits = grown
