"""Evaluating the sites of a program at one draw, so that two traces can be compared."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jigo.compiler import nested
from jigo.distributions.conditioning import HasInputs
from jigo.ir import (
    Deterministic,
    Evaluator,
    Node,
    Observation,
    Parameter,
    Program,
    Site,
    Variable,
    ancestors,
    nodes_in,
)
from jigo.modelling import close, same
from jigo.runtime import float64

Arrays = Mapping[str, np.ndarray]


def definition(site: Any) -> Any:
    """The part of a site from which it is predicted."""
    return site.distribution if isinstance(site, Variable) else site.value


def ancestors_of(site: Site) -> list[Node]:
    return list(ancestors(nodes_in(definition(site))))


def primitives_of(site: Site) -> set[str]:
    equations = (step.equation for step in {node.step for node in ancestors_of(site)} if step)
    return {equation.primitive.name for equation in nested(equations)}


def has_callback(program: Program) -> bool:
    """Whether Python runs inside it, as in an ODE solver, which logs unsorted times."""
    sites = program.of(Observation | Deterministic)
    return any("callback" in name for site in sites for name in primitives_of(site))


class Probe:
    """The arrays that define each site of a program, at one draw.

    Elements that the draw lacks, those of new levels, get the value 1. So does a whole number that
    is zero, which could switch a term off and hide it.
    """

    def __init__(self, program: Program, draw: Arrays) -> None:
        self.program, self.values = program, {}
        for site in program.parameters:
            old = np.asarray(draw[site.name])
            new = np.ones(site.shape, site.node.dtype)
            if old.ndim == new.ndim:
                common = tuple(map(slice, map(min, old.shape, site.shape)))
                new[common] = (old + (old == 0) if site.discrete else old)[common]
            self.values[site.name] = new
        self._evaluator = Evaluator(self.values)

    @functools.cached_property
    def names(self) -> list[str]:
        """The sites that a prediction may draw or compute."""
        sites = self.program.of(Observation | Deterministic | Parameter)
        return [s.name for s in sites if not isinstance(s, Parameter) or any(s.dims)]

    def __getitem__(self, name: str) -> list[np.ndarray]:
        with float64(), np.errstate(all="ignore"):
            value = self._evaluator(definition(self.program.sites[name]))
        arrays = value.defining_arrays() if isinstance(value, HasInputs) else jax.tree.leaves(value)
        return list(map(np.asarray, arrays))

    def shared(self, other: Probe) -> Iterator[str]:
        return (name for name in self.names if name in other.program.sites)

    def differences(self, other: Probe) -> list[str]:
        """The sites of both whose arrays differ."""
        return [name for name in self.shared(other) if not same(self[name], other[name])]


def agree_on_overlap(
    parts: list[np.ndarray], wholes: list[np.ndarray], at_end: bool = False, tolerance: float = 1e-7
) -> bool:
    """Whether each array is the start of its whole, or the end, along every axis."""
    for part, whole in zip(parts, wholes, strict=False):
        if part.ndim == whole.ndim:
            sizes = map(min, part.shape, whole.shape)
            common = tuple(slice(-n, None) if at_end and n else slice(n) for n in sizes)
            if not close(whole[common], part[common], tolerance):
                return False
    return True


def is_equivariant(before: list[np.ndarray], after: list[np.ndarray], rows: int) -> bool:
    """Whether rolling the rows by one rolled each array along its row axes, or changed none."""

    def moved(old: np.ndarray, new: np.ndarray) -> bool:
        axes: list[Any] = [k for k, size in enumerate(old.shape) if size == rows]
        return any(close(np.roll(old, 1, axis), new) for axis in [*axes, tuple(axes)] if axes)

    pairs = [(old, new) for old, new in zip(before, after, strict=True) if not close(old, new)]
    by_row = [(old, new) for old, new in zip(before, after, strict=True) if rows in old.shape]
    return not pairs or (bool(by_row) and all(moved(old, new) for old, new in by_row))
