"""Batched evaluation of the graph in NumPy, like `jax.vmap` but with nothing to compile.

Every array has the draws along a new first axis, which has length 1 for data. A graph with a step
that has no rule here is left to XLA, which is also the reference that the rules are tested against.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jigo.compiler import CALLS, FLOAT_FOLDS, OPERATIONS, REDUCTIONS, VIEWS
from jigo.ir.graph import Node, Step, Value, ancestors, flatten
from jigo.ir.rowwise import moved

Rule = Callable[..., np.ndarray]
Evaluate = Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]

_ELEMENTWISE: dict[str, Rule] = {name: operation.fold for name, operation in OPERATIONS.items()} | {
    "add_any": np.add,
    "square": np.square,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "stop_gradient": lambda x: x,
    "copy": lambda x: x,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}
#: NumPy and XLA define these differently on integers, or at the poles.
_FLOATS_ONLY, _LEFT_TO_XLA = ("div", "rem", "pow"), ("round", "digamma")


def in_numpy(nodes: Sequence[Node]) -> Evaluate | None:
    """A function from draws of the parameters to those of `nodes`, if every step has a rule."""
    graph = list(ancestors(nodes))
    rules = {node: rule for node in graph if node.step and (rule := _rule(node, node.step))}
    if any(node.step and node not in rules for node in graph):
        return None
    last_use = {x: node for node in rules for x in _inputs(node) if isinstance(x, Node)}

    def evaluate(draws: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        values = {node: draws[node.name] for node in graph if node.step is None}
        with np.errstate(all="ignore"):
            for node, rule in rules.items():
                operands = (values[x] if isinstance(x, Node) else x[None] for x in _inputs(node))
                values[node] = rule(*operands).astype(node.dtype, copy=False)
                for x in _inputs(node):
                    if isinstance(x, Node) and last_use[x] is node and x not in nodes:
                        values.pop(x, None)
        return [values[node] for node in nodes]

    return evaluate


def _inputs(node: Node) -> Sequence[Value]:
    return node.step.inputs if node.step else ()


def _rule(node: Node, step: Step) -> Rule | None:
    name, options, inputs = step.name, step.equation.params, step.inputs
    types = [x.dtype for x in (node, *inputs)]
    if not all(isinstance(kind, np.dtype) and kind.kind in "bif" for kind in types):
        return None
    if not all(x.size for x in (node, *inputs)):
        return None
    if function := _elementwise(node, name, options, inputs[0].dtype.kind):
        # Only a scalar has fewer axes than the result.
        shapes = [x.shape or (1,) * node.ndim for x in inputs]
        return lambda *arrays: _full(function(*map(_shaped, arrays, shapes)), node.shape)
    if name in REDUCTIONS:
        ufunc: Any = _ELEMENTWISE[REDUCTIONS[name]]
        return functools.partial(ufunc.reduce, axis=tuple(k + 1 for k in options["axes"]))
    if name in CALLS:
        return _call(node, step)
    match name:
        case "broadcast_in_dim":
            sizes = dict(zip(options["broadcast_dimensions"], inputs[0].shape, strict=True))
            shape = tuple(sizes.get(k, 1) for k in range(node.ndim))
            return lambda x: _full(_shaped(x, shape), node.shape)
        case "reshape" | "squeeze" if name == "squeeze" or options["dimensions"] is None:
            return lambda x: _shaped(x, node.shape)
        case "transpose":
            return lambda x: x.transpose(0, *(k + 1 for k in options["permutation"]))
        case "concatenate":
            return lambda *arrays: np.concatenate(_same_count(arrays), options["dimension"] + 1)
        case "stack":
            return lambda *arrays: np.stack(_same_count(arrays), options["axis"] + 1)
        case "cumsum" if not options["reverse"]:
            return lambda x: np.cumsum(x, options["axis"] + 1)
        case "dot_general" if all(kind == np.float64 for kind in types):
            return functools.partial(_product, node.shape, *options["dimension_numbers"])
    if name in VIEWS and (places := moved(step, node.output)) is not None:
        return lambda x, *_: x.reshape(len(x), -1).take(places, axis=1, mode="clip")
    return None


def _elementwise(node: Node, name: str, options: Mapping[str, Any], kind: str) -> Rule | None:
    match name:
        case "convert_element_type" if kind != "f" or node.dtype.kind != "i":
            return lambda x: x
        case "integer_pow" if kind == "f":
            return lambda x: x ** options["y"]
        case "mul" | "div" if node.dtype == np.float64:
            return FLOAT_FOLDS[name]
        case "select_n" if kind == "b" and len(_inputs(node)) == 3:
            return lambda *operands: np.where(operands[0], operands[2], operands[1])
    refused = name in _LEFT_TO_XLA or (name in _FLOATS_ONLY and kind != "f")
    return None if refused else _ELEMENTWISE.get(name)


def _shaped(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array.reshape(len(array), *shape)


def _full(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array if array.shape[1:] == shape else np.broadcast_to(array, (len(array), *shape))


def _same_count(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    count = max(map(len, arrays))
    return [np.broadcast_to(x, (count, *x.shape[1:])) for x in arrays]


def _call(node: Node, step: Step) -> Rule | None:
    inputs = [
        Node(x.shape, x.dtype, x.depends, name=str(k)) if isinstance(x, Node) else x
        for k, x in enumerate(step.inputs)
    ]
    output = flatten(step.equation.params[CALLS[step.name]], inputs)[node.output]
    if not isinstance(output, Node) or (evaluate := in_numpy([output])) is None:
        return None
    return lambda *arrays: evaluate({str(k): x for k, x in enumerate(arrays)})[0]


def _product(
    shape: tuple[int, ...], summed: Any, shared: Any, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    def matrices(x: np.ndarray, side: int) -> np.ndarray:
        """With the axes (draw, shared, free, summed)."""
        free = [k for k in range(x.ndim - 1) if k not in (*summed[side], *shared[side])]
        groups = [[k + 1 for k in axes] for axes in (shared[side], free, summed[side])]
        sizes = [math.prod(x.shape[k] for k in axes) for axes in groups]
        return x.transpose(0, *groups[0], *groups[1], *groups[2]).reshape(len(x), *sizes)

    a, b = matrices(left, 0), matrices(right, 1)
    # Against one matrix of data, all the draws make one product rather than one each.
    if b.shape[:2] == (1, 1):
        result = a.reshape(-1, a.shape[-1]) @ b[0, 0].T
    elif a.shape[:2] == (1, 1):
        result = (b.reshape(-1, b.shape[-1]) @ a[0, 0].T).reshape(len(b), -1, a.shape[2]).mT
    else:
        result = a @ b.mT
    return result.reshape(max(len(a), len(b)), *shape)
