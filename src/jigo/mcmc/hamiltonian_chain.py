"""A chain of NUTS or HMC: its settings, and the arrays that `hamiltonian_loop` works on."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from jigo.compiler import aligned_zeros
from jigo.mcmc import hamiltonian_loop as compiled_chain
from jigo.mcmc.chains import CompiledChain, NamedArrays, Target, first_budget
from jigo.mcmc.metric import largest_rank, step_cost
from jigo.mcmc.nuts import DEEPEST, slots_needed
from jigo.mcmc.refinement import SPARE_SLOTS
from jigo.mcmc.warmup import windows
from jigo.mcmc.workspace import GROUP, plan_workspace


@dataclass(frozen=True)
class HamiltonianSettings:
    warmup: int
    target_accept: float
    max_depth: int
    #: The mean length of a trajectory of HMC, or 0 for NUTS.
    trajectory_length: float = 0.0


class HamiltonianChain(CompiledChain):
    """One chain of NUTS or HMC."""

    def __init__(
        self,
        target: Target,
        settings: HamiltonianSettings,
        stream: np.ndarray,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        density, report, dimension = target.density, target.report, target.region.shape[1]
        self.target, self.settings, self.values, self.stats = target, settings, values, stats
        self.layout = plan_workspace(
            dimension,
            0 if target.diagonal else largest_rank(dimension, density.cost),
            slots_needed(settings.max_depth),
            (density.pointers, report.pointers),
            (max(density.scratch_size, report.scratch_size), density.sizes[1], report.sizes[2]),
        )
        self.workspace = aligned_zeros(self.layout.size)
        self.states = np.zeros(1, compiled_chain.STATE)
        self.state = state = self.states[0]
        state["warmup"], state["max_depth"] = settings.warmup, settings.max_depth
        state["target_accept"], state["gradient_cost"] = settings.target_accept, density.cost
        state["reported"], state["trajectory_length"] = target.reported, settings.trajectory_length
        self.windows = windows(settings.warmup)
        # The settings beyond the effects' are the values that a Gibbs step conditions on.
        held = density.sizes[1] - 2 * len(target.effects)
        self.history = np.zeros((2, settings.warmup + 1, dimension + held))
        self.stream = stream.copy()
        #: The settings of the effects' map in which the draws of `history` were made.
        self.maps = self.workspace[self.layout.settings :][None, : 2 * len(target.effects)]
        self.budget = first_budget(step_cost.py_func(dimension, 0, density.cost))
        #: Whether a slice may run long, and so ends early when `layout.interrupt` is set.
        self.interruptible = density.cost > compiled_chain.COSTLY
        self.runs_on_main_thread = target.native and not self.interruptible

    @property
    def waiting(self) -> bool:
        return self.state["barrier"] == compiled_chain.WAITING

    @property
    def position(self) -> np.ndarray:
        """A view of the current unconstrained coordinates."""
        point = self.layout.slots + int(self.state["slot"]) * self.layout.slot_size
        return self.workspace[point : point + self.layout.dimension]

    def set_interrupt(self, flag: bool) -> None:
        if self.interruptible:
            self.workspace[self.layout.interrupt] = flag

    def run(self, budget: int) -> None:
        compiled_chain.advance(
            self.workspace,
            self.layout,
            self.states,
            self.target.region,
            self.target.hyperparameters,
            self.target.effects,
            self.maps,
            self.windows,
            self.history,
            self.values,
            self.stats,
            self.stream,
            budget,
        )

    def declared_state(self) -> NamedArrays:
        yield from super().declared_state()
        if self.state["phase"] != compiled_chain.SAMPLING:
            yield "history", self.history

    def in_bounds(self) -> bool:
        state, settings, ends = self.state, self.settings, [*self.windows[:, 1], math.inf]
        at_barrier = state["barrier"] in (compiled_chain.WAITING, compiled_chain.OWN)
        return bool(
            super().in_bounds()
            and state["max_depth"] == settings.max_depth
            and state["min_depth"] <= DEEPEST
            and state["reported"] == self.target.reported
            and state["slot"] < slots_needed(settings.max_depth) - SPARE_SLOTS
            and state["rank"] in range(0, self.layout.largest_rank + GROUP, GROUP)
            and state["window"] < len(ends)
            and state["tuned"] - at_barrier < ends[state["window"]]
            and (not at_barrier or state["window"] == len(self.windows) - 1)
        )

    def forget_warmup(self) -> None:
        if self.state["phase"] == compiled_chain.SAMPLING:
            self.history = self.history[:, -1:].copy()
