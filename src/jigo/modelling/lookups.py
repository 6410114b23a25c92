"""Indices that depend on parameters, which JAX would clamp or wrap in silence.

A model is refused only on the evidence of values that its priors allow and that put an index out
of range.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.extend import source_info_util

from jigo.devices import float64
from jigo.errors import ModelError
from jigo.modelling.graph import Node, Replay, Step, Value, ancestors, depends, nodes_in
from jigo.modelling.indices import allows_any_index, axis_of_classes, in_one_hot
from jigo.modelling.ranges import bounds, extremes
from jigo.modelling.reach import inputs_of
from jigo.modelling.sites import Parameter, Program

#: Stands for the end of a support that has none.
_FAR = 10**9
#: Distances from 0 at which continuous parameters are tried, on the unconstrained scale.
_DISTANCES = (0.7, 4.1, 14.3, 1.1e3, 1.1e9)
#: Further out, a bounded parameter could be rounded onto its bound, which it never takes.
_INSIDE = 14.3
#: Likewise, the arguments past which these functions are rounded onto their limits.
_SATURATION = {"logistic": 30, "tanh": 15, "erf": 5, "erfc": 5}
_RESHAPES = ("convert_element_type", "broadcast_in_dim", "reshape", "squeeze")


@dataclass(frozen=True)
class _Lookup:
    """One axis that a step looks up. `index[column]` must be from 0 to `size` - 1."""

    step: Step
    index: Value
    column: Any
    size: int

    def outside(self, replay: Replay) -> np.ndarray:
        found = np.asarray(replay(self.index)[self.column])
        return found[(found < 0) | (found >= self.size)]

    def complaint(self) -> str:
        array = self.step.inputs[0]
        name = repr(array.name) if isinstance(array, Node) and array.name else "an array"
        subject = "a code for jax.nn.one_hot" if self.step.name == "eq" else f"an index into {name}"
        return (
            f"{subject} is out of range: it must be from 0 to {self.size - 1} "
            f"({source_info_util.summarize(self.step.equation.source_info)})"
        )


def check_indices(program: Program) -> None:
    """Refuse an index that some values of the parameters would put out of range."""
    roots = nodes_in([inputs_of(site) for site in program.sites.values()])
    for step in dict.fromkeys(node.step for node in ancestors(roots) if node.step):
        for lookup in _lookups(step):
            if not isinstance(lookup.index, Node):
                continue
            if any(not site.discrete for site in _among(program, lookup.index.depends)):
                _check_continuous(program, lookup)
            else:
                _check_discrete(program, lookup)


def _among(program: Program, bits: int) -> list[Parameter]:
    return [site for site in program.parameters if bits & site.node.depends]


def _lookups(step: Step) -> list[_Lookup]:
    if step.name not in ("eq", "dynamic_slice", "gather"):
        return []
    options, (array, *rest) = step.equation.params, step.inputs
    if step.name == "eq":
        one_hot = axis_of_classes(array, rest[0]) is not None and in_one_hot(step.equation)
        return [_Lookup(step, array, ..., rest[0].size)] if one_hot else []
    if step.name == "dynamic_slice":
        sizes = zip(rest, array.shape, options["slice_sizes"], strict=True)
        return [_Lookup(step, start, ..., size - taken + 1) for start, size, taken in sizes]
    if allows_any_index(step.equation, array):
        return []
    axes = options["dimension_numbers"].start_index_map
    return [_Lookup(step, rest[0], (..., k), array.shape[axis]) for k, axis in enumerate(axes)]


def _check_discrete(program: Program, lookup: _Lookup) -> None:
    """Try the ends of each support."""
    ends, needed = {}, depends(lookup.index)
    for site in reversed(program.parameters):
        if needed & site.node.depends:
            if not site.discrete or site.event_ndim:
                return
            ends[site] = bounds(site)
            needed |= depends(ends[site])
    sites = list(reversed(ends))
    for raised in ([], *([site] for site in sites), sites):
        values: dict[str, Any] = {}
        replay = Replay(values)
        for site in sites:
            end = np.clip(replay(ends[site][site in raised]), -_FAR, _FAR)
            values[site.name] = np.broadcast_to(end, site.shape).astype(int)
        if lookup.outside(replay).size:
            site = (raised or sites)[-1]
            value = max(values[site.name].ravel(), key=abs)
            raise ModelError(
                f"Under its {type(site.distribution).__name__} prior, '{site.name}' can be "
                f"{'any size' if abs(value) == _FAR else value}, and then {lookup.complaint()}. "
                "Narrow the prior or lengthen the array. DiscreteUniform includes both of its "
                "bounds."
            )


def _check_continuous(program: Program, lookup: _Lookup) -> None:
    """Try values that lie ever further out, unless the index is in range by its making."""
    if lookup.column is ... or lookup.index.shape[-1] == 1:
        lookup = replace(lookup, index=_as_written(lookup.index), column=...)
    low, high = extremes(lookup.index)
    if (low >= 0 and high < lookup.size) or not lookup.index.size:
        return
    needed, steps = depends(lookup.index), list(ancestors(nodes_in(lookup.index)))
    for site in reversed(program.parameters):
        needed |= depends(site.distribution) if needed & site.node.depends else 0
    with float64(), np.errstate(all="ignore"):
        for replay in _trials(_among(program, needed)):
            if not any(_is_rounded(node, replay) for node in steps) and lookup.outside(replay).size:
                sites = _among(program, depends(lookup.index))
                values = (max(replay(site.node).flat, key=abs) for site in sites)
                found = [f"'{s.name}' = {x:.7g}" for s, x in zip(sites, values, strict=True)]
                raise ModelError(
                    f"The priors allow {', '.join(found)}, and then {lookup.complaint()}, but is "
                    f"{lookup.outside(replay)[0]}. Bound the prior, or write "
                    f"jnp.clip(index, 0, {lookup.size - 1}) if the ends are to be repeated."
                )


def _as_written(index: Value) -> Value:
    """An index without JAX's `where(index < 0, index + length, index)`, in any shape."""
    while isinstance(index, Node) and (inputs := index.made_by(*_RESHAPES)):
        if inputs[0].dtype.kind != "i":
            break
        index = inputs[0]
    if isinstance(index, Node) and len(inputs := index.made_by("select_n")) == 3:
        test = inputs[0].made_by("lt") if isinstance(inputs[0], Node) else ()
        shifted = inputs[2].made_by("add") if isinstance(inputs[2], Node) else ()
        if test and shifted and test[0] is inputs[1] is shifted[0]:
            return inputs[1]
    return index


def _trials(sites: Sequence[Parameter]) -> Iterator[Replay]:
    """All parameters low, all high, and some of each, at one distance after another."""
    rng = np.random.default_rng(0)
    for distance, side in itertools.product(_DISTANCES, (1, -1, 0, 0)):
        values: dict[str, Any] = {}
        replay = Replay(values)
        for site in sites:
            prior = replay(site.distribution)
            if site.discrete:
                value = prior.support.interior(prior.event_shape)
                if not site.event_ndim:
                    value = np.clip(replay(bounds(site)[side > 0]), -_FAR, _FAR)
            else:
                shape = site.free_shape or ()
                free = distance * (np.full(shape, side) if side else rng.uniform(-1, 1, shape))
                near = np.clip(free, -_INSIDE, _INSIDE)
                value = prior.support.constrain(near)[0]
                value = free if np.array_equal(value, near) else value
            values[site.name] = np.broadcast_to(value, site.shape).astype(site.node.dtype)
        yield replay


def _is_rounded(node: Node, replay: Replay) -> bool:
    """Whether floating point has given this node a value that exact arithmetic would not."""
    if node.step is None:
        return False
    if node.step.name in _SATURATION:
        return bool((np.abs(replay(node.step.inputs[0])) > _SATURATION[node.step.name]).any())
    if node.step.name == "convert_element_type" and node.dtype.kind == "i":
        return not (np.abs(replay(node.step.inputs[0])) < np.iinfo(node.dtype).max).all()
    return False
