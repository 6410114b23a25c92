"""The computation graph of a traced model, with constant folding.

A value that depends on parameters is a `Node`. One that depends on data alone is a NumPy array.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.compiler import bind, eval_constant, interpret, postorder
from jigo.runtime import float64


@dataclass(eq=False)
class Step:
    """One of JAX's primitives applied to `inputs`."""

    equation: core.JaxprEqn
    inputs: Sequence[Value]

    @property
    def name(self) -> str:
        return self.equation.primitive.name


@dataclass(eq=False)
class Node:
    """An array that depends on parameters: a parameter itself, or one output of a step."""

    shape: tuple[int, ...]
    dtype: Any
    #: One bit for each parameter that it depends on.
    depends: int
    step: Step | None = field(default=None, repr=False)
    output: int = 0
    name: str = ""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def made_by(self, *primitives: str) -> Sequence[Value]:
        """The inputs of the step that made it, if that was one of `primitives`."""
        return self.step.inputs if self.step and self.step.name in primitives else ()


Value = Node | np.ndarray


def nodes_in(tree: Any) -> list[Node]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Node)]


def depends(tree: Any) -> int:
    """The bits of the parameters that anything in `tree` depends on."""
    bits = 0
    for node in nodes_in(tree):
        bits |= node.depends
    return bits


def ancestors(nodes: Iterable[Node], known: Any = ()) -> Iterable[Node]:
    """`nodes` and their ancestors in topological order, stopping at `known` ones."""

    def below(node: Node) -> list[Node]:
        return nodes_in(node.step.inputs) if node.step and node not in known else []

    return postorder(nodes, below)


def apply(equation: core.JaxprEqn, inputs: Sequence[Value]) -> list[Value]:
    """The outputs of one equation: arrays if its inputs are known, and otherwise new nodes."""
    bits = depends(list(inputs))
    if not bits:
        return eval_constant(equation, inputs)
    same_type = equation.primitive.name == "convert_element_type"
    if same_type and equation.params["new_dtype"] == inputs[0].dtype:
        return [inputs[0]]
    step = Step(equation, inputs)
    types: list[Any] = [variable.aval for variable in equation.outvars]
    return [Node(kind.shape, kind.dtype, bits, step, k) for k, kind in enumerate(types)]


Apply = Callable[[core.JaxprEqn, Sequence[Value]], list[Value]]


def flatten(
    program: Any, arguments: Sequence[Value], apply: Apply = apply, source: Any = None
) -> list[Value]:
    """The outputs of a jaxpr as a graph, with its jitted functions inlined.

    Their steps take the `source` of the call, which is the line that the user wrote.
    """

    def inline(equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
        equation = equation if source is None else equation.replace(source_info=source)
        if equation.primitive.name == "jit":
            return flatten(equation.params["jaxpr"], inputs, apply, equation.source_info)
        return apply(equation, inputs)

    return interpret(program, arguments, inline, _known)


def _known(constant: Any) -> Any:
    """A copy, since the owner of a global array may change it later."""
    is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
    return constant if is_key else np.array(constant)


def derive(function: Callable[..., Any], *arguments: Value) -> Value:
    """Extend the graph by `function(*arguments)`."""
    types = (jax.ShapeDtypeStruct(value.shape, value.dtype) for value in arguments)
    with float64():
        return flatten(jax.make_jaxpr(function)(*types), arguments)[0]


def derive_tree(function: Callable[..., Any], *arguments: Any) -> Any:
    """`derive` for pytrees, such as distributions. The function sees known leaves as they are."""
    nodes = list(dict.fromkeys(nodes_in(arguments)))

    def of_arrays(*arrays: Any) -> Any:
        given = dict(zip(nodes, arrays, strict=True))
        return function(*jax.tree.map(lambda x: given[x] if isinstance(x, Node) else x, arguments))

    types = (jax.ShapeDtypeStruct(node.shape, node.dtype) for node in nodes)
    with float64():
        program, shapes = jax.make_jaxpr(of_arrays, return_shape=True)(*types)
        return jax.tree.unflatten(jax.tree.structure(shapes), flatten(program, nodes))


class Evaluator:
    """Evaluates parts of the graph, each once, for given values of the parameters.

    Traced values go through JAX, and NumPy values are computed at once. Nodes that are `known`
    take the values given for them.
    """

    def __init__(
        self, parameters: Mapping[str, Any], known: Mapping[Node, Any] | None = None
    ) -> None:
        self.parameters = parameters
        self._values: dict[Node, Any] = dict(known or {})
        self._outputs: dict[Step, list[Any]] = {}

    def __call__(self, tree: Any) -> Any:
        """`tree`, which may be a distribution, with every node in it evaluated."""
        for node in ancestors(nodes_in(tree), self._values):
            if node not in self._values:
                self._values[node] = self._evaluate(node)
        return jax.tree.map(self._lookup, tree)

    def _lookup(self, value: Any) -> Any:
        return self._values[value] if isinstance(value, Node) else value

    def _evaluate(self, node: Node) -> Any:
        step = node.step
        if step is None:
            return self.parameters[node.name]
        if step not in self._outputs:
            inputs = list(map(self._lookup, step.inputs))
            traced = any(isinstance(value, jax.core.Tracer) for value in inputs)
            self._outputs[step] = (bind if traced else eval_constant)(step.equation, inputs)
        return self._outputs[step][node.output]
