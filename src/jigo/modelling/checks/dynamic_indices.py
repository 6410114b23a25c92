"""Indices that depend on parameters, which JAX would clamp or wrap in silence.

A model is refused only on the evidence of values that its priors allow and that put an index out
of range.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.ir import (
    Evaluator,
    Node,
    Parameter,
    Program,
    Step,
    ancestors,
    bounds,
    depends,
    inputs_of,
    interval_of,
    nodes_in,
)
from jigo.modelling.checks.loop_indices import LoopCheck, holds_indices
from jigo.modelling.checks.subscripts import Subscript, exact_below, subscripts
from jigo.runtime import float64

#: Stands for the end of a support that has none.
_FAR = 10**9
#: Distances from 0 at which continuous parameters are tried, on the unconstrained scale.
_DISTANCES = (0.7, 4.1, 14.3, 1.1e3, 1.1e9)
#: Further out, a bounded parameter could be rounded onto its bound, which it never takes.
_INSIDE = 14.3


def check_indices(program: Program) -> None:
    """Refuse an index that some values of the parameters would put out of range."""
    roots = nodes_in([inputs_of(site) for site in program.sites.values()])
    for step in dict.fromkeys(node.step for node in ancestors(roots) if node.step):
        if holds_indices(step.equation):
            _check_loop(program, step)
        for lookup in map(Subscript.as_written, subscripts(step)):
            if not isinstance(lookup.index, Node):
                continue
            if any(not site.discrete for site in _among(program, lookup.index.depends)):
                _check_continuous(program, lookup)
            else:
                _check_discrete(program, lookup)


def _among(program: Program, bits: int) -> list[Parameter]:
    return [site for site in program.parameters if bits & site.node.depends]


def _outside(lookup: Subscript, replay: Evaluator) -> np.ndarray:
    found = np.asarray(replay(lookup.index)[lookup.column])
    return found[(found < 0) | (found >= lookup.size)]


def _check_discrete(program: Program, lookup: Subscript) -> None:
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
        replay = Evaluator(values)
        for site in sites:
            end = np.clip(replay(ends[site][site in raised]), -_FAR, _FAR)
            values[site.name] = np.broadcast_to(end, site.shape).astype(int)
        if _outside(lookup, replay).size:
            site = (raised or sites)[-1]
            value = max(values[site.name].ravel(), key=abs)
            raise ModelError(
                f"Under its {type(site.distribution).__name__} prior, '{site.name}' can be "
                f"{'any size' if abs(value) == _FAR else value}, and then {lookup.complaint()}. "
                "Narrow the prior or lengthen the array. DiscreteUniform includes both of its "
                "bounds."
            )


def _check_continuous(program: Program, lookup: Subscript) -> None:
    """Try values that lie ever further out, unless the index is in range by its making."""
    low, high = interval_of(lookup.index)
    if (low >= 0 and high < lookup.size) or not lookup.index.size:
        return

    def complaint(replay: Evaluator) -> str | None:
        found = _outside(lookup, replay)
        return f"{lookup.complaint()}, but is {found[0]}" if found.size else None

    _try_parameters(program, nodes_in(lookup.index), complaint, str(lookup.size - 1))


def _check_loop(program: Program, step: Step) -> None:
    loop = LoopCheck(step)
    if loop.needs_parameters:
        _try_parameters(program, loop.nodes, lambda r: loop.complaint(r(loop.nodes)), "length - 1")


def _try_parameters(
    program: Program, nodes: list[Node], complaint: Callable[[Evaluator], str | None], last: str
) -> None:
    """Refuse the model if there is a `complaint` at some values of what `nodes` depend on."""
    needed, steps = depends(nodes), list(ancestors(nodes))
    for site in reversed(program.parameters):
        needed |= depends(site.distribution) if needed & site.node.depends else 0
    with float64(), np.errstate(all="ignore"):
        for replay in _trials(_among(program, needed)):
            if not any(_is_rounded(node, replay) for node in steps) and (text := complaint(replay)):
                sites = _among(program, depends(nodes))
                values = (max(replay(site.node).flat, key=abs, default=0) for site in sites)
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
        replay = Evaluator(values)
        for site in sites:
            prior = replay(site.distribution)
            if site.discrete:
                value = prior.support.interior(prior.event_shape)
                if not site.event_ndim:
                    raised = side > 0 if side else rng.random(site.shape) < 0.5
                    value = np.clip(np.where(raised, *replay(bounds(site))[::-1]), -_FAR, _FAR)
            else:
                shape = site.free_shape or ()
                free = distance * (np.full(shape, side) if side else rng.uniform(-1, 1, shape))
                near = np.clip(free, -_INSIDE, _INSIDE)
                value = prior.support.constrain(near)[0]
                value = free if np.array_equal(value, near) else value
            values[site.name] = np.broadcast_to(value, site.shape).astype(site.node.dtype)
        yield replay


def _is_rounded(node: Node, replay: Evaluator) -> bool:
    """Whether floating point has given this node a value that exact arithmetic would not."""
    if node.step is None or (limit := exact_below(node.step)) is None:
        return False
    return not (np.abs(replay(node.step.inputs[0])) < limit).all()
