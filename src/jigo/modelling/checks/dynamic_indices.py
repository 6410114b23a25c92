"""Bounds checks of indices that depend on parameters, or on the state of a loop.

A model is refused only on a counterexample: values that its priors allow and that put an index out
of range. A `scan`, `while_loop` or `cond` is instrumented with one more carried value, which
records the first such index, and is then run. So only the steps and branches that run count.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jigo.compiler import (
    CALLS,
    CONTROL_FLOW,
    INDEXING,
    SCATTERS,
    Kernel,
    bind,
    nested,
    scan_layout,
    trace,
    unwrap_jaxpr,
)
from jigo.errors import ModelError
from jigo.ir import (
    Evaluator,
    Node,
    Parameter,
    Program,
    Step,
    Value,
    bounds,
    depends,
    graph,
    inputs_of,
    interval_of,
)
from jigo.modelling.checks.indices import Subscript, counts_from_the_end, is_panel_time, subscripts
from jigo.modelling.checks.source import in_library, in_one_hot
from jigo.runtime import float64

#: Stands for the end of an unbounded support.
_FAR = 10**9
#: Distances from 0 at which continuous parameters are tried, on the unconstrained scale.
_DISTANCES = (0.7, 4.1, 14.3, 1.1e3, 1.1e9)
#: Further out, a bounded parameter could be rounded onto its bound, which it never takes.
_INSIDE = 14.3
#: The arguments past which these functions are rounded onto their limits.
_SATURATION = {"logistic": 30, "tanh": 15, "erf": 5, "erfc": 5}
#: What a value in a loop depends on, as the bits of a `Node`. Only a counter may be negative.
_COUNTER, _DATA, _PARAMETERS = 1, 2, 4
#: At extreme parameters a `while_loop` might never end, so only this many steps are checked.
_MOST_STEPS = 100_000


def check_indices(program: Program) -> None:
    """Refuse an index that some values of the parameters would put out of range."""
    roots = graph.nodes_in([inputs_of(site) for site in program.sites.values()])
    for step in dict.fromkeys(node.step for node in graph.ancestors(roots) if node.step):
        if holds_indices(step.equation):
            _check_loop(program, step)
        if step.name in SCATTERS and in_library(step.equation):
            continue
        for subscript in map(Subscript.as_written, subscripts(step)):
            if not isinstance(subscript.index, Node):
                continue
            if any(not site.discrete for site in _among(program, subscript.index.depends)):
                _check_continuous(program, subscript)
            else:
                _check_discrete(program, subscript)


def _among(program: Program, bits: int) -> list[Parameter]:
    return [site for site in program.parameters if bits & site.node.depends]


def _outside(subscript: Subscript, evaluator: Evaluator) -> np.ndarray:
    found = np.asarray(evaluator(subscript.index)[subscript.column])
    return found[(found < 0) | (found >= subscript.size)]


def _check_discrete(program: Program, subscript: Subscript) -> None:
    """Try the ends of each support."""
    ends, needed = {}, depends(subscript.index)
    for site in reversed(program.parameters):
        if needed & site.node.depends:
            if not site.discrete or site.event_ndim:
                return
            ends[site] = bounds(site)
            needed |= depends(ends[site])
    sites = list(reversed(ends))
    for raised in ([], *([site] for site in sites), sites):
        values: dict[str, Any] = {}
        evaluator = Evaluator(values)
        for site in sites:
            end = np.clip(evaluator(ends[site][site in raised]), -_FAR, _FAR)
            values[site.name] = np.broadcast_to(end, site.shape).astype(int)
        if _outside(subscript, evaluator).size:
            site = (raised or sites)[-1]
            value = max(values[site.name].ravel(), key=abs)
            raise ModelError(
                f"Under its {type(site.distribution).__name__} prior, '{site.name}' can be "
                f"{'any size' if abs(value) == _FAR else value}, and then {subscript.message()}. "
                "Narrow the prior or lengthen the array. DiscreteUniform includes both of its "
                "bounds."
            )


def _check_continuous(program: Program, subscript: Subscript) -> None:
    """Try values that lie ever further out, unless the index is in range by interval arithmetic."""
    low, high = interval_of(subscript.index)
    if (low >= 0 and high < subscript.size) or not subscript.index.size:
        return

    def violation(evaluator: Evaluator) -> str | None:
        found = _outside(subscript, evaluator)
        return f"{subscript.message()}, but is {found[0]}" if found.size else None

    _try_parameters(program, graph.nodes_in(subscript.index), violation, str(subscript.size - 1))


def _check_loop(program: Program, step: Step) -> None:
    loop = LoopCheck(step)
    if loop.needs_parameters:
        _try_parameters(program, loop.nodes, lambda r: loop.violation(r(loop.nodes)), "length - 1")


def _try_parameters(
    program: Program, nodes: list[Node], violation: Callable[[Evaluator], str | None], last: str
) -> None:
    """Refuse the model if `violation` gives a message at some values of what `nodes` depend on."""
    needed, steps = depends(nodes), list(graph.ancestors(nodes))
    for site in reversed(program.parameters):
        needed |= depends(site.distribution) if needed & site.node.depends else 0
    with float64(), np.errstate(all="ignore"):
        for evaluator in _trials(_among(program, needed)):
            if not any(_is_rounded(node, evaluator) for node in steps) and (
                text := violation(evaluator)
            ):
                sites = _among(program, depends(nodes))
                values = (max(evaluator(site.node).flat, key=abs, default=0) for site in sites)
                found = [f"'{s.name}' = {x:.7g}" for s, x in zip(sites, values, strict=True)]
                raise ModelError(
                    f"The priors allow {', '.join(found)}, and then {text}. Bound the prior, or "
                    f"write jnp.clip(index, 0, {last}) if the ends are to be repeated."
                )


def _trials(sites: Sequence[Parameter]) -> Iterator[Evaluator]:
    """All parameters low, all high, and some of each, at one distance after another."""
    rng = np.random.default_rng(0)
    for distance, side in itertools.product(_DISTANCES, (1, -1, 0, 0)):
        values: dict[str, Any] = {}
        evaluator = Evaluator(values)
        for site in sites:
            prior = evaluator(site.distribution)
            if site.discrete:
                value = prior.support.interior(prior.event_shape)
                if not site.event_ndim:
                    raised = side > 0 if side else rng.random(site.shape) < 0.5
                    value = np.clip(np.where(raised, *evaluator(bounds(site))[::-1]), -_FAR, _FAR)
            else:
                shape = site.free_shape or ()
                free = distance * (np.full(shape, side) if side else rng.uniform(-1, 1, shape))
                near = np.clip(free, -_INSIDE, _INSIDE)
                value = prior.support.constrain(near)[0]
                value = free if np.array_equal(value, near) else value
            values[site.name] = np.broadcast_to(value, site.shape).astype(site.node.dtype)
        yield evaluator


def _is_rounded(node: Node, evaluator: Evaluator) -> bool:
    """Whether floating point has given this node a value that exact arithmetic would not."""
    if node.step is None or (limit := _exact_below(node.step)) is None:
        return False
    return not (np.abs(evaluator(node.step.inputs[0])) < limit).all()


def _exact_below(step: Step) -> float | None:
    """The size of argument from which rounding gives a result that real numbers would not."""
    if step.name == "convert_element_type" and step.inputs[0].dtype.kind == "f":
        new = np.dtype(step.equation.params["new_dtype"])
        return float(np.iinfo(new).max) if new.kind == "i" else None
    return _SATURATION.get(step.name)


class _Record(NamedTuple):
    #: The number of the first subscript that failed, counted from 1, and its value. After -1,
    #: nothing more is checked.
    subscript: Any = 0.0
    value: Any = 0.0
    #: Whether rounding has made a value that exact arithmetic could not, which proves nothing.
    rounded: Any = False


class _Traced(NamedTuple):
    """A value of a body's graph, and the array that it stands for."""

    value: Value
    array: Any


def holds_indices(equation: core.JaxprEqn) -> bool:
    """Whether this is a loop, a branch or a call with indices of the user's inside."""
    name = equation.primitive.name
    return (name in CONTROL_FLOW or name in CALLS) and any(
        (inner.primitive.name in INDEXING and not in_library(inner))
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

    def violation(self, arrays: Sequence[Any], only_certain: bool = False) -> str | None:
        """What is out of range when `nodes` have these values, if anything is."""
        number, value = map(int, self._kernel(*arrays))
        if number <= 0 or (only_certain and self._uncertain[number - 1]):
            return None
        return f"{self._subscripts[number - 1].message()}, but is {value}"

    def require_in_range(self) -> None:
        """Refuse an index that is out of range whatever the parameters are."""
        zeros = [0.0] * len(self.nodes)
        if not all(self._uncertain) and (violation := self.violation(zeros, only_certain=True)):
            raise ModelError(
                f"In a loop or a branch, {violation}. Indices start at 0. Write index % length or "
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
                record = self._check(subscript, array(subscript.index), record, control)
            if (limit := _exact_below(step)) and depends(list(values)) & _PARAMETERS:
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

    def _check(self, subscript: Subscript, index: Any, record: _Record, control: int) -> _Record:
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
        # What follows a loop that was cut short proves nothing.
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
