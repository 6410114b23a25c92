"""A chain of the adaptive Metropolis walk."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jigo.compiler import PythonKernel, aligned_zeros
from jigo.mcmc import rwm
from jigo.mcmc.chains import CompiledChain, NamedArrays, Target, first_budget
from jigo.mcmc.workspace import plan_workspace
from jigo.runtime import float64

#: Above this dimension a covariance would take too long to learn, and the axes are coordinates.
LARGEST_DENSE = 100
#: Instructions that a step of the walk takes beside the density.
_STEP_COST = 150


class Schedule(NamedTuple):
    """How many iterations are discarded, and one in how many of the rest is kept."""

    warmup: int
    thin: int


@contextlib.contextmanager
def _user_code() -> Iterator[None]:
    """Proposals often leave the support, where NumPy would warn of the NaN that rejects them."""
    with float64(), np.errstate(all="ignore"):
        yield


class RandomWalkChain(CompiledChain):
    """One chain of the adaptive walk."""

    def __init__(
        self,
        target: Target,
        schedule: Schedule,
        target_accept: float,
        stream: np.ndarray,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        density, report, dimension = target.density, target.report, target.region.shape[1]
        self.target, self.values, self.stats, self.stream = target, values, stats, stream.copy()
        rank = dimension if dimension <= LARGEST_DENSE else 0
        sizes = max(density.scratch_size, report.scratch_size), 0, report.sizes[2]
        self.layout = plan_workspace(dimension, rank, 2, (density.pointers, report.pointers), sizes)
        self.workspace = aligned_zeros(self.layout.size)
        self.states = np.zeros(1, rwm.STATE)
        self.state = state = self.states[0]
        state["warmup"], state["thin"], state["target_accept"] = *schedule, target_accept
        self.windows = rwm.windows(schedule.warmup if rank else 0, dimension)
        self.axes, self.scatter = np.zeros(dimension, rwm.AXIS), np.zeros((rank, rank))
        self.budget = first_budget(density.cost + _STEP_COST + rank)
        self.runs_on_main_thread = target.native

    def declared_state(self) -> NamedArrays:
        yield from super().declared_state()
        yield from {"axes": self.axes, "scatter": self.scatter}.items()

    def run(self, budget: int) -> None:
        is_python = isinstance(self.target.density, PythonKernel)
        with _user_code() if is_python else contextlib.nullcontext():
            rwm.advance(
                self.workspace,
                self.layout,
                self.states,
                self.target.region,
                self.windows,
                self.axes,
                self.scatter,
                self.values,
                self.stats,
                self.stream,
                budget,
            )

    @property
    def iterations(self) -> int:
        """Progress in units of one kept draw."""
        return int(self.state["tuned"] // self.state["thin"] + self.state["kept"])

    def in_bounds(self) -> bool:
        state = self.state
        return bool(super().in_bounds() and state["axis"] < len(self.axes) and state["thin"])
