"""Running several chains on threads."""

from __future__ import annotations

import abc
import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import numpy as np

from jigo.compiler import Kernel, aligned_zeros, helpers
from jigo.mcmc import hamiltonian_loop as compiled_chain
from jigo.mcmc.callback import Callback
from jigo.mcmc.metric import largest_rank, step_cost
from jigo.mcmc.nuts import DEEPEST, slots_needed
from jigo.mcmc.warmup import windows
from jigo.mcmc.workspace import GROUP, Workspace, plan_workspace

#: A chain runs for about this long before its thread looks for one that is further behind.
_SLICE_SECONDS = 0.05
_INSTRUCTIONS_PER_SECOND = 5e9
_MOST_THREADS = 1024
#: No counter of a chain comes near this, so adding to one that is below it cannot overflow.
_LARGEST_COUNT = 2**62
#: A chain's arrays that are results or constants, or of which only a part is state.
_LEFT_OUT = ("values", "stats", "windows", "workspace", "history")


@dataclass(frozen=True)
class Target:
    """What a sampler needs to know of a model.

    Attributes:
        density: gives the log density, and then its gradient if the sampler uses one.
        report: gives what to take off the log density for `lp`, then the `reported` values that
            are kept of each draw, and then the table that `effects.py` describes.
        region: the centre and the half-width of each coordinate's starting range.
        effects: the coordinates that are hierarchical effects.
        diagonal: whether the metric must be.
    """

    density: Kernel | Callback
    report: Kernel | Callback
    reported: int
    region: np.ndarray
    effects: np.ndarray
    diagonal: bool = False


@dataclass(frozen=True)
class HamiltonianSettings:
    warmup: int
    target_accept: float
    max_depth: int
    #: The mean length of a trajectory of HMC, or 0 for NUTS.
    trajectory_length: float = 0.0


class AbstractChain(abc.ABC):
    """A chain that runs in slices of time, and writes its draws to `values` and `stats`."""

    target: Target
    #: Room for the draws that are wanted. Between slices, both may be replaced by longer copies.
    values: np.ndarray
    stats: np.ndarray
    layout: Workspace
    workspace: np.ndarray
    #: A record with the fields "warmup", "tuned", "kept" and "phase".
    state: Any
    #: How much work the next slice does.
    _budget: int

    @abc.abstractmethod
    def run(self, budget: int) -> None:
        """Do about this much work. How the work is sliced must not change the draws."""

    @property
    def iterations(self) -> int:
        """Progress out of warm-up plus draws, not counting any warm-up that was added."""
        return int(min(self.state["tuned"], self.state["warmup"]) + self.state["kept"])

    @property
    def kept(self) -> int:
        return int(self.state["kept"])

    @property
    def failed(self) -> bool:
        return self.state["phase"] == compiled_chain.NO_START

    @property
    def finished(self) -> bool:
        return self.kept >= len(self.values) or self.failed

    @property
    def native(self) -> bool:
        """Whether a slice runs no Python, so that Ctrl-C cannot land in the middle of one."""
        return self.target.density.backend == self.target.report.backend == "native"

    @property
    def shares_work(self) -> bool:
        return self.target.density.shares_work

    @property
    def interruptible(self) -> bool:
        """Whether a slice may run long, and so ends early when `layout.interrupt` is set."""
        return False

    def check(self) -> None:
        """Raise the exception, if any, that a slice has met behind native code."""
        self.target.density.check()
        self.target.report.check()

    def advance(self) -> None:
        """Run for one slice of time."""
        began = time.perf_counter()
        self.run(self._budget)
        scale = min(4.0, _SLICE_SECONDS / (time.perf_counter() - began))
        self._budget = 1 + int(self._budget * scale)

    def arrays(self) -> Iterator[np.ndarray]:
        """All the memory that one slice hands to the next. None of it holds an address."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and name not in _LEFT_OUT:
                yield value
        # The kernels' scratch space comes first.
        yield self.workspace[self.layout.settings :]

    def snapshot(self) -> np.ndarray:
        """The bytes from which a chain that was built alike goes on exactly as this one would."""
        return np.concatenate([array.reshape(-1).view(np.uint8) for array in self.arrays()])

    def restore(self, snapshot: np.ndarray) -> None:
        """Take on a snapshot's state. After a ValueError, the chain must not be run."""
        used = 0
        # Which arrays follow may depend on those that are already restored.
        for array in self.arrays():
            array[...] = np.frombuffer(snapshot, array.dtype, array.size, used).reshape(array.shape)
            used += array.nbytes
        if used != snapshot.nbytes or not self.in_bounds():
            raise ValueError("no chain of this sampler can be in that state")

    def in_bounds(self) -> bool:
        """Whether compiled code, which checks no index, stays in its memory from this state."""
        counts = (value for value in self.state.item() if isinstance(value, int))
        return all(0 <= count < _LARGEST_COUNT for count in counts)

    def forget_warmup(self) -> None:  # noqa: B027
        """Free the memory that only warm-up needs, if that is over."""


def first_budget(cost: float) -> int:
    """How many steps of this many instructions fill a slice."""
    return 1 + int(_SLICE_SECONDS * _INSTRUCTIONS_PER_SECOND / cost)


class HamiltonianChain(AbstractChain):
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
        self._budget = first_budget(step_cost.py_func(dimension, 0, density.cost))

    @property
    def interruptible(self) -> bool:
        return self.target.density.cost > compiled_chain.COSTLY

    def run(self, budget: int) -> None:
        compiled_chain.advance(
            self.workspace,
            self.layout,
            self.states,
            self.target.region,
            self.target.effects,
            self.windows,
            self.history,
            self.values,
            self.stats,
            self.stream,
            budget,
        )

    def arrays(self) -> Iterator[np.ndarray]:
        yield from super().arrays()
        if self.state["phase"] != compiled_chain.SAMPLING:
            yield self.history

    def in_bounds(self) -> bool:
        state, settings, ends = self.state, self.settings, [*self.windows[:, 1], math.inf]
        return bool(
            super().in_bounds()
            and state["max_depth"] == settings.max_depth
            and state["min_depth"] <= DEEPEST
            and state["reported"] == self.target.reported
            and state["slot"] < slots_needed(settings.max_depth)
            and state["rank"] in range(0, self.layout.largest_rank + GROUP, GROUP)
            and state["window"] < len(ends)
            and state["tuned"] < ends[state["window"]]
        )

    def forget_warmup(self) -> None:
        if self.state["phase"] == compiled_chain.SAMPLING:
            self.history = self.history[:, -1:].copy()


def run_chains(
    chains: Sequence[AbstractChain], cores: int, tick: Callable[[], None], seconds: float = math.inf
) -> None:
    """Run unfinished chains in step with one another: to their ends, or for about `seconds`.

    This thread calls `tick` now and then. Even Ctrl-C leaves every chain between two slices.
    """
    workers, deadline = min(cores, len(chains)), time.monotonic() + seconds
    spare = cores // workers - 1 if chains[0].shares_work else 0
    waiting, lock = list(chains), threading.Lock()
    stop = False
    failures: list[BaseException] = []

    def work(tick: Callable[[], None]) -> None:
        nonlocal stop
        chain = None
        while not stop:
            with lock:
                if chain and not chain.finished:
                    waiting.append(chain)
                if not waiting:
                    return
                chain = min(waiting, key=lambda chain: chain.iterations)
                waiting.remove(chain)
            with helpers(chain.workspace, spare) if spare else contextlib.nullcontext():
                chain.advance()
            chain.check()
            if chain.failed or time.monotonic() > deadline:
                stop = True
            tick()

    def work_apart() -> None:
        nonlocal stop
        try:
            work(lambda: None)
        except BaseException as failure:
            failures.append(failure)
            stop = True

    # A callback to XLA or Python on this thread would meet Ctrl-C in the middle of a trajectory.
    joins_in, pool = chains[0].native and not chains[0].interruptible, _shared_pool(os.getpid())
    running = []
    try:
        for _ in range(workers - joins_in):
            running.append(pool.submit(work_apart))
        if joins_in:
            work(tick)
        while futures.wait(running, timeout=0.1).not_done:
            tick()
    finally:
        stop = True
        _interrupt(chains, True)
        futures.wait(running)
        _interrupt(chains, False)
    if failures:
        raise failures[0]


def _interrupt(chains: Sequence[AbstractChain], flag: bool) -> None:
    for chain in chains:
        if chain.interruptible:
            chain.workspace[chain.layout.interrupt] = flag


@functools.cache
def _shared_pool(process: int) -> futures.ThreadPoolExecutor:
    """Threads that outlive a fit, since starting one takes a tenth of a small fit's time."""
    return futures.ThreadPoolExecutor(_MOST_THREADS, "jigo")
