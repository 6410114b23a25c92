"""Chains of Metropolis-Hastings: the adaptive walk, and one with a proposal in Python."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from jigo.compiler import aligned_zeros
from jigo.samplers import walk
from jigo.samplers.callback import Callback
from jigo.samplers.memory import plan_memory
from jigo.samplers.run import AbstractChain, Target, first_budget

#: Above this dimension a covariance would take too long to learn, and the axes are coordinates.
LARGEST_DENSE = 100
#: Instructions that a step of the walk takes beside the density.
_STEP_COST = 150

#: From a position and a generator to a new position and log q(old | new) - log q(new | old).
Propose = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, float]]


class Schedule(NamedTuple):
    """How many iterations are discarded, and one in how many of the rest is kept."""

    warmup: int
    thin: int


@contextlib.contextmanager
def _user_code() -> Iterator[None]:
    """Proposals often leave the support, where NumPy would warn of the NaN that rejects them."""
    with jax.enable_x64(True), np.errstate(all="ignore"):
        yield


class _ThinnedChain(AbstractChain):
    @property
    def iterations(self) -> int:
        """Progress in units of one kept draw."""
        return int(self.state["tuned"] // self.state["thin"] + self.state["kept"])


class WalkChain(_ThinnedChain):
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
        self.layout = plan_memory(dimension, rank, 2, (density.pointers, report.pointers), sizes)
        self.workspace = aligned_zeros(self.layout.size)
        self.states = np.zeros(1, walk.STATE)
        self.state = state = self.states[0]
        state["warmup"], state["thin"], state["target_accept"] = *schedule, target_accept
        self.windows = walk.windows(schedule.warmup if rank else 0, dimension)
        self.axes, self.scatter = np.zeros(dimension, walk.AXIS), np.zeros((rank, rank))
        self._budget = first_budget(density.cost + _STEP_COST + rank)

    def run(self, budget: int) -> None:
        is_python = isinstance(self.target.density, Callback)
        with _user_code() if is_python else contextlib.nullcontext():
            walk.advance(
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


class ProposalChain(_ThinnedChain):
    """One chain that moves by `propose`, from a `start` at which the density is finite."""

    def __init__(
        self,
        density: Callback,
        propose: Propose,
        schedule: Schedule,
        start: np.ndarray,
        rng: np.random.Generator,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        self.target = Target(density, density, len(start), np.empty((2, 0)), np.empty(0, int))
        self.values, self.stats = values, stats
        self.state = schedule._asdict() | {"tuned": 0, "kept": 0, "phase": None}
        self._steps = self._walk(density.function, propose, schedule, start, rng)
        self._budget = 1

    def _walk(
        self,
        log_density: Callable[[np.ndarray], float],
        propose: Propose,
        schedule: Schedule,
        position: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[None]:
        """Runs the whole chain, with a pause before each proposal."""
        height = log_density(position.copy())

        def step() -> bool:
            nonlocal position, height
            trial, correction = propose(position, rng)
            new_height = log_density(trial.copy())
            gain = new_height - height + correction
            if accepted := math.isfinite(new_height) and gain >= -rng.standard_exponential():
                position, height = trial, new_height
            return accepted

        for _ in range(schedule.warmup):
            yield
            step()
            self.state["tuned"] += 1
        for draw in range(len(self.values)):
            accepted = 0
            for _ in range(schedule.thin):
                yield
                accepted += step()
            self.values[draw], self.stats[draw] = position, (height, accepted / schedule.thin)
            self.state["kept"] += 1

    def run(self, budget: int) -> None:
        with _user_code():
            for _ in zip(range(budget), self._steps, strict=False):
                pass
