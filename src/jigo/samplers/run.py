"""Running several chains on threads."""

from __future__ import annotations

import abc
import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import numpy as np

from jigo.compiler import Kernel, aligned_zeros, helpers
from jigo.samplers import chain as compiled_chain
from jigo.samplers.callback import Callback
from jigo.samplers.memory import plan_memory
from jigo.samplers.metric import largest_rank, step_cost
from jigo.samplers.nuts import slots_needed
from jigo.samplers.warmup import windows

#: A chain runs for about this long before its thread looks for one that is further behind.
_SLICE_SECONDS = 0.05
_INSTRUCTIONS_PER_SECOND = 5e9
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Target:
    """What a sampler needs to know of a model.

    Attributes:
        density: gives the log density, and then its gradient if the sampler uses one.
        report: gives what to take off the log density for `lp`, then the `reported` values that
            are kept of each draw, and then the table that `effects.py` describes.
        region: the centre and the half-width of each coordinate's starting range.
        effects: the coordinates that are hierarchical effects.
    """

    density: Kernel | Callback
    report: Kernel | Callback
    reported: int
    region: np.ndarray
    effects: np.ndarray


@dataclass(frozen=True)
class Settings:
    warmup: int
    target_accept: float
    max_depth: int
    #: The mean length of a trajectory of HMC, or 0 for NUTS.
    trajectory_length: float = 0.0


class AbstractChain(abc.ABC):
    """A chain that runs in slices of time, and writes its draws to `values` and `stats`."""

    target: Target
    values: np.ndarray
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
    def failed(self) -> bool:
        return self.state["phase"] == compiled_chain.NO_START

    @property
    def finished(self) -> bool:
        return self.state["kept"] == len(self.values) or self.failed

    def advance(self) -> None:
        """Run for one slice of time."""
        began = time.perf_counter()
        self.run(self._budget)
        scale = min(4.0, _SLICE_SECONDS / (time.perf_counter() - began))
        self._budget = 1 + int(self._budget * scale)


def first_budget(cost: float) -> int:
    """How many steps of this many instructions fill a slice."""
    return 1 + int(_SLICE_SECONDS * _INSTRUCTIONS_PER_SECOND / cost)


class Chain(AbstractChain):
    """One chain of NUTS or HMC."""

    def __init__(
        self,
        target: Target,
        settings: Settings,
        stream: np.ndarray,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        density, report, dimension = target.density, target.report, target.region.shape[1]
        self.target, self.values, self.stats = target, values, stats
        self.layout = plan_memory(
            dimension,
            largest_rank(dimension, density.cost),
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
        self.history = np.empty((2, settings.warmup + 1, dimension))
        self.stream = stream.copy()
        self._budget = first_budget(step_cost.py_func(dimension, 0, density.cost))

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


def run_chains(chains: Sequence[Any], cores: int, tick: Callable[[], None]) -> bool:
    """Run the chains to their ends, in step with one another. Returns False after Ctrl-C.

    This thread calls `tick` now and then.
    """
    target = chains[0].target
    workers = min(cores, len(chains))
    spare = cores // workers - 1 if target.density.shares_work else 0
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
            target.density.check()
            target.report.check()
            if chain.failed:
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
    joins_in = target.density.backend == target.report.backend == "native"
    running = [_shared_pool(os.getpid()).submit(work_apart) for _ in range(workers - joins_in)]
    try:
        if joins_in:
            work(tick)
        while futures.wait(running, timeout=0.1).not_done:
            tick()
    except KeyboardInterrupt:
        return False
    finally:
        stop = True
        futures.wait(running)
    if failures:
        raise failures[0]
    return True


@functools.cache
def _shared_pool(process: int) -> futures.ThreadPoolExecutor:
    """Threads that outlive a fit, since starting one takes a tenth of a small fit's time."""
    return futures.ThreadPoolExecutor(_MOST_THREADS, "jigo")
