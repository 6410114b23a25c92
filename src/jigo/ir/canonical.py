"""Graphs, arguments and Python functions in a canonical form: a stream of text and arrays.

Two processes give the same stream for the same thing. It holds no address and no source line.
"""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import numbers
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jigo.compiler import numbered
from jigo.distributions import Distribution
from jigo.ir.graph import Node, ancestors

Tokens = Iterator[str | np.ndarray]
_IMMUTABLE = numbers.Number, str, bytes, tuple, frozenset
_WRITES = {"STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "append", "add", "update"}


def tokens(item: Any, nodes: dict[Node, int] | None = None) -> Tokens:
    """The canonical form of `item`. An object of an unknown class counts by its type alone.

    Args:
        nodes: numbers the nodes that were already given, so that a shared graph is given once.
    """
    nodes = {} if nodes is None else nodes
    if isinstance(item, Node):
        for node in [x for x in ancestors([item], nodes) if x not in nodes]:
            nodes[node] = len(nodes)
            yield f"{node.name!r} {node.shape} {node.dtype} {node.output}"
            yield from tokens(node.step and [node.step.equation, *node.step.inputs], nodes)
        yield f"node {nodes[item]}"
    elif isinstance(item, jax.Array) and jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key):
        yield np.asarray(jax.random.key_data(item))
    elif isinstance(item, np.ndarray | np.generic | jax.Array | numbers.Real):
        yield np.asarray(item)
    elif item is None or isinstance(item, str | bytes | np.dtype | enum.Enum | numbers.Number):
        yield repr(item)
    elif isinstance(item, core.JaxprEqn):
        yield item.primitive.name
        yield from tokens({key: x for key, x in item.params.items() if key != "name"})
    elif isinstance(item, core.Jaxpr | core.ClosedJaxpr):
        yield from tokens(numbered(item))
    elif isinstance(item, Distribution):
        tree: Any
        fields, tree = jax.tree.flatten(item, lambda x: x is not item)
        yield from tokens([type(item).__name__, tree.node_data()[1], fields], nodes)
    elif isinstance(item, Mapping):
        yield from tokens(sorted(item.items(), key=lambda pair: str(pair[0])), nodes)
    elif isinstance(item, list | tuple | set | frozenset):
        yield f"{len(item)} items"
        for part in sorted(item, key=str) if isinstance(item, set | frozenset) else item:
            if type(part) is int:
                # Axes and sizes are most of a graph, and need no array.
                yield str(part)
            else:
                yield from tokens(part, nodes)
    elif callable(item) and hasattr(item, "callback_func"):
        yield from function_tokens(item.callback_func)
    else:
        yield type(item).__name__


def function_tokens(function: Any) -> Tokens:
    """A function's bytecode and the values that it reads, through the helpers in its module.

    A variable that it assigns to is state, such as a count of calls, and is left out. So are its
    lists, dicts and arrays if it writes to any.
    """
    pending, seen, module = [function], {}, None
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        if not isinstance(item, _IMMUTABLE):
            # Only these can lead in a circle. Equal numbers are one object in some processes.
            seen[id(item)] = item
        if isinstance(item, functools.partial):
            pending += [item.func, *item.args, *item.keywords.values()]
        elif isinstance(item, types.FunctionType | types.MethodType):
            module = module or item.__module__
            pending += _read_by(item) if item.__module__ == module else [item.__qualname__]
        elif callable(item) and isinstance(item.__call__, types.MethodType):
            pending.append(item.__call__)
        elif dataclasses.is_dataclass(type(item)) or isinstance(item, types.SimpleNamespace):
            pending += getattr(item, "__dict__", {}).values()
        else:
            yield from tokens(item.to_numpy() if hasattr(type(item), "to_numpy") else item)


def _read_by(function: Any) -> list[Any]:
    """A function's instructions, and its globals, free variables, attributes and defaults."""
    code = function.__code__
    steps = list(_instructions(code))
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    free = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    attributes = getattr(getattr(function, "__self__", None), "__dict__", {})
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for kind, scope in ("GLOBAL", function.__globals__), ("DEREF", free), ("ATTR", attributes):
        read = {x.argval for x in steps if x.opname == f"LOAD_{kind}"}
        assigned = {x.argval for x in steps if x.opname == f"STORE_{kind}"}
        values += [scope[name] for name in sorted(read - assigned) if name in scope]
    if any(x.opname in _WRITES or str(x.argval) in _WRITES for x in steps):
        values = [x for x in values if callable(x) or isinstance(x, _IMMUTABLE)]
    return [*values, [(x.opname, x.argval) for x in steps]]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
