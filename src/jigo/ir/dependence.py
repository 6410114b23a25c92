"""Sparsity analysis: which elements of an array each element of a log density term depends on.

Sets of sources are propagated forward through the graph. The result is conservative: a step with no
rule here makes every output element depend on every input element.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jigo.compiler import ARG_REDUCTIONS, CALLS, ELEMENTWISE, JOINS, REDUCTIONS, VIEWS, bind
from jigo.ir.graph import Node, Step, Value, ancestors, depends, derive, flatten, nodes_in
from jigo.ir.sites import Factor, Parameter, Program, Shape, Site, Variable
from jigo.runtime import float64

#: For each element, along one more axis, the labels of the sources it depends on, padded with
#: -1. None stands for too many to list.
Sources = np.ndarray | None
_MOST_SOURCES = 16


def inputs_of(site: Site) -> list[Any]:
    """All that a site's term of the log density is computed from."""
    value = site.node if isinstance(site, Parameter) else getattr(site, "value", None)
    return [getattr(site, "distribution", None), value]


def terms_with(program: Program, bits: int) -> list[Site]:
    """The priors, outcomes and factors that depend on any of these parameters."""
    sites: list[Site] = [*program.parameters, *program.likelihood]
    return [site for site in sites if depends(inputs_of(site)) & bits]


def split_sums(sites: Sequence[Site]) -> list[Site]:
    """The same terms, with a factor such as `c * x.sum()` split into the elements of `c * x`."""
    result: list[Site] = []
    for site in sites:
        if isinstance(site, Factor):
            result += [Factor(site.name, x.shape, (), x) for x in _addends(site.value)]
        else:
            result.append(site)
    return result


def _addends(value: Value) -> list[Value]:
    if not isinstance(value, Node) or value.step is None:
        return [value]
    step, inputs = value.step, value.step.inputs
    if step.name == "reduce_sum" or (step.name == "convert_element_type" and value.dtype == float):
        return _addends(inputs[0])
    if step.name in ("add", "sub", "neg") and all(x.shape == value.shape for x in inputs):
        sign = np.array(1.0 if step.name == "add" else -1.0)
        return [*(_addends(inputs[0]) if inputs[1:] else []), *_scaled(sign, inputs[-1])]
    if step.name == "mul" and not value.shape:
        return max(_scaled(*inputs), _scaled(*inputs[::-1]), key=lambda xs: sum(x.size for x in xs))
    if step.name == "div" and not value.shape:
        return [derive(jax.numpy.divide, part, inputs[1]) for part in _addends(inputs[0])]
    if step.name == "select_n" and _is_barrier(*inputs):
        return [derive(jax.numpy.where, test, *inputs[:0:-1]) for test in _conjuncts(inputs[0])]
    return [value]


def _is_barrier(test: Value, *cases: Value) -> bool:
    """Whether this is `where(test, 0, -inf)`, the logarithm of a single indicator."""
    numbers = [x.item() for x in cases if isinstance(x, np.ndarray) and not x.ndim]
    return numbers == [-np.inf, 0] and test.dtype == bool


def _conjuncts(test: Value) -> list[Value]:
    inputs = test.made_by("and", "reduce_and") if isinstance(test, Node) else ()
    return [part for x in inputs for part in _conjuncts(x)] or [test]


def _scaled(factor: Value, value: Value) -> list[Value]:
    return [derive(jax.numpy.multiply, factor, part) for part in _addends(value)]


def _distinct(sources: np.ndarray) -> Sources:
    if sources.shape[-1] == 1:
        return sources
    ordered = np.sort(sources, axis=-1)
    ordered[..., :-1][ordered[..., :-1] == ordered[..., 1:]] = -1
    width = max(1, (ordered >= 0).sum(-1).max(initial=0))
    return np.sort(ordered, axis=-1)[..., -width:] if width <= _MOST_SOURCES else None


def _merged(parts: Sequence[Sources], shape: Shape) -> Sources:
    """The sources of an element-wise function of arrays that broadcast to `shape`."""
    spread = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in parts if x is not None]
    if len(spread) < len(parts):
        return None
    if spread and all(np.array_equal(x, spread[0]) for x in spread[1:]):
        return spread[0]
    return _distinct(np.concatenate([np.full((*shape, 1), -1), *spread], axis=-1))


def _reduced(sources: Sources, axes: Sequence[int]) -> Sources:
    if sources is None or not len(axes):
        return sources
    moved = np.moveaxis(sources, axes, range(-len(axes), 0))
    kept = moved.shape[: -len(axes) - 1]
    return _distinct(moved.reshape(*kept, -1)) if moved.size else np.full((*kept, 1), -1)


class Dependence:
    """Propagates the integer labels that `sources` gives to the elements of some nodes.

    The label -1 means none. No label passes through a node in `stop`.
    """

    def __init__(self, sources: Mapping[Node, np.ndarray], stop: Iterable[Node] = ()) -> None:
        self._found: dict[Node, Sources] = {node: x[..., None] for node, x in sources.items()}
        self._seen = {*sources, *stop}

    def of(self, value: Value) -> Sources:
        """The sources of each element of `value`."""
        self._follow(value)
        return self._of(value)

    def _follow(self, tree: Any) -> None:
        for node in ancestors(nodes_in(tree), self._seen):
            if node not in self._seen and node.step and any(map(self._has, node.step.inputs)):
                self._found[node] = self._through(node.step, node)
            self._seen.add(node)

    def of_term(self, site: Site) -> Sources:
        """The sources of each element of the site's pointwise log density."""
        distribution, value = inputs_of(site)
        self._follow([distribution, value])
        parts: list[Sources] = []

        def collect(leaf: Any, trailing: int) -> Any:
            if self._has(leaf):
                events = range(max(0, leaf.ndim - trailing), leaf.ndim)
                parts.append(_reduced(self._found[leaf], events))
            return leaf

        if isinstance(site, Variable):
            distribution.map_batch(collect)
        collect(value, site.event_ndim if isinstance(site, Variable) else 0)
        return _merged(parts, site.batch_shape if isinstance(site, Variable) else site.shape)

    def _has(self, value: Any) -> bool:
        return isinstance(value, Node) and value in self._found

    def _of(self, value: Any) -> Any:
        return self._found[value] if self._has(value) else np.broadcast_to(-1, (*value.shape, 1))

    def _through(self, step: Step, node: Node) -> Sources:
        name, options, inputs = step.name, step.equation.params, step.inputs
        reached = [self._of(x) for x in inputs if self._has(x)]
        if any(x is None for x in reached):
            return None
        if name in ELEMENTWISE or name == "stop_gradient":
            return _merged(reached, node.shape)
        if name in CALLS:
            with float64():
                return self.of(flatten(options[CALLS[name]], inputs)[node.output])
        if name in REDUCTIONS or name in ARG_REDUCTIONS:
            return _reduced(reached[0], options["axes"])
        if name in JOINS:
            return self._moved(step, node, len(inputs))
        if name in VIEWS and not nodes_in(inputs[1:]):
            return self._moved(step, node, 1)
        if name == "gather" and not self._has(inputs[0]):
            rows = _reduced(reached[0], [inputs[1].ndim - 1])
            window = options["dimension_numbers"].offset_dims
            return _merged([None if rows is None else np.expand_dims(rows, window)], node.shape)
        if name == "dot_general":
            return self._product(step, node)
        return _merged([_reduced(x, range(x.ndim - 1)) for x in reached], node.shape)

    def _moved(self, step: Step, node: Node, count: int) -> Sources:
        """Apply a step that only moves elements of its first `count` operands to their labels."""

        def move(*operands: Any) -> Any:
            return bind(step.equation, operands)[node.output]

        operands = [self._of(x) for x in step.inputs[:count]]
        layers = []
        for k in range(max(x.shape[-1] for x in operands)):
            numbers = [x[..., min(k, x.shape[-1] - 1)].astype(float) for x in operands]
            layers.append(np.asarray(derive(move, *numbers, *step.inputs[count:])))
        moved = np.stack(layers, -1)
        # What a gather fills in has no source. Were it taken for one, that would only be cautious.
        known = (moved >= 0) & (moved <= max(x.max(initial=-1) for x in operands))
        return _distinct(np.where(known, moved, -1).astype(int))

    def _product(self, step: Step, node: Node) -> Sources:
        summed, batch = step.equation.params["dimension_numbers"]
        parts, first = [], len(batch[0])
        for operand, inner, shared in zip(step.inputs, summed, batch, strict=True):
            free = [k for k in range(operand.ndim) if k not in (*inner, *shared)]
            if self._has(operand):
                ordered = self._of(operand).transpose(*shared, *free, *inner, operand.ndim)
                sources = _reduced(ordered, range(operand.ndim - len(inner), operand.ndim))
                others = (*range(len(shared), first), *range(first + len(free), node.ndim))
                parts.append(None if sources is None else np.expand_dims(sources, others))
            first += len(free)
        return _merged(parts, node.shape)
