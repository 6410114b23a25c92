"""A group of chains, which is the unit that a run advances, and the group that runs on threads."""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, Protocol

import numpy as np

from jigo.mcmc.chains import Chain

#: Raise this when a state array keeps its name, type and shape but changes its meaning, as it
#: does if a pass gives the same parameters other coordinates.
STATE_VERSION = 2
_MOST_THREADS = 1024

#: The name, the type and the shape of each array in a chain's state.
StateSpec = list[tuple[str, Any, tuple[int, ...]]]


class ChainGroup(Protocol):
    """All the chains of a run. How and where it is advanced must not change the draws."""

    @property
    def kept(self) -> list[int]:
        """How many draws each chain has made."""

    @property
    def iterations(self) -> int:
        """The progress of all chains together, out of warm-up plus draws."""

    @property
    def failed(self) -> bool:
        """Whether some chain found no start."""

    @property
    def restarts(self) -> list[int]:
        """How often warm-up has restarted each chain from the state of another."""
        return [0] * len(self.kept)

    def write_to(self, values: np.ndarray, stats: np.ndarray) -> None:
        """Fill these arrays, of shape (chain, draw, ...), which hold the draws so far."""

    def advance(self, cores: int, tick: Callable[[], None], seconds: float = math.inf) -> None:
        """Run until the arrays are full, or for about `seconds`, calling `tick` now and then."""

    def ready(self) -> list[int]:
        """The chains that can go on by themselves, each as a group of one on some worker.

        If all chains are at a barrier, they first exchange what they share there.
        """

    def state_spec(self) -> StateSpec:
        """What the state of a new chain consists of."""

    def snapshot(self, chain: int) -> np.ndarray:
        """The bytes of one chain's state."""

    def restore(self, chain: int, snapshot: np.ndarray) -> None:
        """Take on one chain's state, or raise ValueError if no chain can have it."""

    def skip(self, kept: Sequence[int]) -> None:
        """Have new chains write their draws after this many that are already there."""

    def forget_warmup(self) -> None:
        """Free the memory that only warm-up needs."""


#: From each chain's randomness, and room for values and stats, to a group.
GroupFactory = Callable[[Any, np.ndarray, np.ndarray], ChainGroup]


class ThreadedGroup(ChainGroup):
    """Chains that each run by themselves, on as many threads as there are cores.

    Args:
        chain: builds one chain from its part of `streams`, `values` and `stats`.
        threads: whether chains may run on several threads at once.
    """

    def __init__(
        self,
        chain: Callable[[Any, np.ndarray, np.ndarray], Chain],
        streams: Any,
        values: np.ndarray,
        stats: np.ndarray,
        threads: bool = True,
    ) -> None:
        self.chains = [chain(*part) for part in zip(streams, values, stats, strict=True)]
        self._threads = threads

    @classmethod
    def of(cls, chain: Callable[..., Chain], *arguments: Any, threads: bool = True) -> GroupFactory:
        """A factory for groups of `chain(*arguments, stream, values, stats)`."""
        return functools.partial(cls, functools.partial(chain, *arguments), threads=threads)

    @property
    def kept(self) -> list[int]:
        return [chain.kept for chain in self.chains]

    @property
    def iterations(self) -> int:
        return sum(chain.iterations for chain in self.chains)

    @property
    def failed(self) -> bool:
        return any(chain.failed for chain in self.chains)

    def write_to(self, values: np.ndarray, stats: np.ndarray) -> None:
        for k, chain in enumerate(self.chains):
            chain.values, chain.stats = values[k], stats[k]

    def advance(self, cores: int, tick: Callable[[], None], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while ready := self.ready():
            chains = [self.chains[k] for k in ready]
            if not run_chains(chains, cores if self._threads else 1, tick, deadline):
                return

    def ready(self) -> list[int]:
        return [k for k, chain in enumerate(self.chains) if not (chain.finished or chain.waiting)]

    def state_spec(self) -> StateSpec:
        return [(name, x.dtype.descr, x.shape) for name, x in self.chains[0].declared_state()]

    def snapshot(self, chain: int) -> np.ndarray:
        return self.chains[chain].snapshot()

    def restore(self, chain: int, snapshot: np.ndarray) -> None:
        self.chains[chain].restore(snapshot)

    def skip(self, kept: Sequence[int]) -> None:
        for chain, count in zip(self.chains, kept, strict=True):
            chain.state["kept"] = count

    def forget_warmup(self) -> None:
        for chain in self.chains:
            chain.forget_warmup()


def run_chains(
    chains: Sequence[Chain], cores: int, tick: Callable[[], None], deadline: float = math.inf
) -> bool:
    """Run chains in step with one another, each to its end or to its next barrier.

    Returns False if they stopped sooner, for a failure or at the `time.monotonic` of `deadline`.
    This thread calls `tick` now and then. Even Ctrl-C leaves every chain between two slices.
    """
    workers = min(cores, len(chains))
    queue, lock = list(chains), threading.Lock()
    stop = False
    failures: list[BaseException] = []

    def work(tick: Callable[[], None]) -> None:
        nonlocal stop
        chain = None
        while not stop:
            with lock:
                if chain and not (chain.finished or chain.waiting):
                    queue.append(chain)
                if not queue:
                    return
                chain = min(queue, key=lambda chain: chain.iterations)
                queue.remove(chain)
            with chain.helped_by(cores // workers - 1):
                chain.advance()
            chain.check()
            if chain.failed or time.monotonic() > deadline:
                stop = True
            tick()

    def work_in_pool() -> None:
        nonlocal stop
        try:
            work(lambda: None)
        except BaseException as failure:
            failures.append(failure)
            stop = True

    joins_in, pool, running = chains[0].runs_on_main_thread, _shared_pool(os.getpid()), []
    try:
        for _ in range(workers - joins_in):
            running.append(pool.submit(work_in_pool))
        if joins_in:
            work(tick)
        while futures.wait(running, timeout=0.1).not_done:
            tick()
    except BaseException:
        stop = True
        for chain in chains:
            chain.set_interrupt(True)
        futures.wait(running)
        for chain in chains:
            chain.set_interrupt(False)
        raise
    if failures:
        raise failures[0]
    return not stop


@functools.cache
def _shared_pool(process: int) -> futures.ThreadPoolExecutor:
    """Threads that outlive a fit, since starting one takes a tenth of a small fit's time."""
    return futures.ThreadPoolExecutor(_MOST_THREADS, "jigo")
