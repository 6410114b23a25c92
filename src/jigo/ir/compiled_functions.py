"""Compiled functions of the constrained parameters, for calling many times from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jigo.compiler import Kernel, aligned_zeros, trace, unpack
from jigo.ir import log_prob
from jigo.ir.sites import Program, Shape


def compile_for_values(
    program: Program, function: Callable[..., Any], extras: Sequence[Shape], native: bool
) -> Kernel:
    """A kernel for `function(values, *extras)`, where `values` holds every parameter by name."""
    sites = program.parameters

    def of_arrays(*arrays: Any) -> Any:
        values = {s.name: x.astype(s.node.dtype) for s, x in zip(sites, arrays, strict=False)}
        return [x.astype(float) for x in function(values, *arrays[len(sites) :])]

    shapes = [*(site.shape for site in sites), *extras]
    return Kernel(trace(of_arrays, shapes), len(sites), native=native)


def compile_joint(program: Program, native: bool = True) -> Kernel:
    """A kernel for the log density as it was written."""
    return compile_for_values(program, lambda values: [log_prob.joint(program, values)], [], native)


class ParameterState:
    """One value of every parameter, packed into one array of doubles. `values` holds views."""

    def __init__(self, program: Program) -> None:
        sites = program.parameters
        self.packed = aligned_zeros(program.size)
        arrays = unpack(self.packed, [site.shape for site in sites])
        self.values = {site.name: array for site, array in zip(sites, arrays, strict=True)}
        #: The step sizes that each Metropolis update of this state tunes, in place.
        self.scales: list[np.ndarray] = []

    @staticmethod
    def split(program: Program, packed: np.ndarray) -> dict[str, np.ndarray]:
        """States that lie along the last axis, by name and each in its own type."""
        sites = program.parameters
        pairs = zip(sites, unpack(packed, [site.shape for site in sites]), strict=True)
        return {site.name: x.astype(site.node.dtype, copy=False) for site, x in pairs}
