"""A Markov chain with declared state, and the part that all compiled chains have in common."""

from __future__ import annotations

import abc
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jigo.compiler import Kernel, PythonKernel, helpers
from jigo.mcmc.hamiltonian_loop import NO_START
from jigo.mcmc.workspace import Workspace

#: A chain runs for about this long before its thread looks for one that is further behind.
_SLICE_SECONDS = 0.05
_INSTRUCTIONS_PER_SECOND = 5e9
#: No counter of a chain comes near this, so adding to one that is below it cannot overflow.
_LARGEST_COUNT = 2**62

NamedArrays = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class Target:
    """What a sampler needs to know of a model.

    Attributes:
        density: gives the log density, and then its gradient if the sampler uses one.
        report: gives what to take off the log density for `lp`, then the `reported` values that
            are kept of each draw, and then the table that `centring.py` describes.
        region: the centre and the half-width of each coordinate's starting range.
        effects: the coordinates that are hierarchical effects.
        hyperparameters: the coordinates that the search for a start also moves one at a time.
        diagonal: whether the metric must be.
    """

    density: Kernel | PythonKernel
    report: Kernel | PythonKernel
    reported: int
    region: np.ndarray
    effects: np.ndarray
    hyperparameters: np.ndarray
    diagonal: bool = False

    @property
    def native(self) -> bool:
        """Whether both kernels run without calling back into Python."""
        return self.density.backend == self.report.backend == "native"


class Chain(Protocol):
    """A chain that runs in slices of time, and writes its draws to `values` and `stats`.

    A subclass gives `run` and `declared_state`, and inherits the rest.
    """

    #: Room for the draws that are wanted. Between slices, both may be replaced by longer copies.
    values: np.ndarray
    stats: np.ndarray
    #: A record of counters, with at least the fields "warmup", "tuned" and "kept".
    state: Any
    #: How much work the next slice does.
    budget: int
    #: Whether it may run on the main thread: Ctrl-C cannot split a slice, nor wait long for one.
    runs_on_main_thread: bool = False

    @abc.abstractmethod
    def run(self, budget: int) -> None:
        """Do about this much work. How the work is sliced must not change the draws."""

    @abc.abstractmethod
    def declared_state(self) -> NamedArrays:
        """Views, by name, of all that one slice hands to the next. None holds an address.

        Which arrays follow may depend on the values in those before them.
        """

    @property
    def iterations(self) -> int:
        """Progress out of warm-up plus draws, not counting any warm-up that was added."""
        return int(min(self.state["tuned"], self.state["warmup"]) + self.state["kept"])

    @property
    def kept(self) -> int:
        return int(self.state["kept"])

    @property
    def failed(self) -> bool:
        """Whether it found no start."""
        return False

    @property
    def finished(self) -> bool:
        return self.kept >= len(self.values) or self.failed

    @property
    def waiting(self) -> bool:
        """Whether it has stopped at a barrier, for the other chains of its group."""
        return False

    def advance(self) -> None:
        """Run for one slice of time."""
        began = time.perf_counter()
        self.run(self.budget)
        scale = min(4.0, _SLICE_SECONDS / (time.perf_counter() - began))
        self.budget = 1 + int(self.budget * scale)

    def snapshot(self) -> np.ndarray:
        """The bytes of the declared state, from which a chain built alike goes on exactly."""
        return np.concatenate([x.reshape(-1).view(np.uint8) for _, x in self.declared_state()])

    def restore(self, snapshot: np.ndarray) -> None:
        """Take on a snapshot's state. After a ValueError, the chain must not be run."""
        used = 0
        for _, array in self.declared_state():
            array[...] = np.frombuffer(snapshot, array.dtype, array.size, used).reshape(array.shape)
            used += array.nbytes
        if used != snapshot.nbytes or not self.in_bounds():
            raise ValueError("no chain of this sampler can be in that state")

    def in_bounds(self) -> bool:
        """Whether compiled code, which checks no index, stays in its memory from this state."""
        counts = (value for value in self.state.item() if isinstance(value, int))
        return all(0 <= count < _LARGEST_COUNT for count in counts)

    def helped_by(self, threads: int) -> contextlib.AbstractContextManager[None]:
        """A context in which the density may use this many more threads."""
        return contextlib.nullcontext()

    def check(self) -> None:
        """Raise the exception, if any, that a slice has met behind native code."""

    def set_interrupt(self, flag: bool) -> None:
        """While this is set, a long slice ends early. It is called from another thread."""

    def forget_warmup(self) -> None:
        """Free the memory that only warm-up needs, if that is over."""


class CompiledChain(Chain):
    """A chain whose loop is a Numba function over one workspace."""

    target: Target
    layout: Workspace
    workspace: np.ndarray
    #: An array whose one element is `state`.
    states: np.ndarray
    stream: np.ndarray

    def declared_state(self) -> NamedArrays:
        memory, layout = self.workspace, self.layout
        yield "counters", self.states
        yield "rng", self.stream
        yield "settings", memory[layout.settings : layout.reported]
        yield "metric", memory[layout.variances : layout.slots]
        yield "points", memory[layout.slots :]

    @property
    def failed(self) -> bool:
        return self.state["phase"] == NO_START

    def helped_by(self, threads: int) -> contextlib.AbstractContextManager[None]:
        if threads and self.target.density.shares_work:
            return helpers(self.workspace, threads)
        return contextlib.nullcontext()

    def check(self) -> None:
        self.target.density.check()
        self.target.report.check()


def first_budget(cost: float) -> int:
    """How many steps of this many instructions fill a slice."""
    return 1 + int(_SLICE_SECONDS * _INSTRUCTIONS_PER_SECOND / cost)
