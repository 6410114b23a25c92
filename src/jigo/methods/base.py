"""What the methods of `jg.sample` share: the config that they get, and the sampler they give."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jigo.errors import ModelError
from jigo.ir import Parameter
from jigo.mcmc import Chain, GroupFactory, NamedArrays
from jigo.modelling import Model
from jigo.passes import ALL_PASSES, ELEMENTWISE_PASSES, Density, Passes
from jigo.runtime import require_memory

#: A seed, or one followed by numbers that lead to other streams.
Seed = int | Sequence[int]


class SampleConfig(NamedTuple):
    """The arguments of `jg.sample` that decide the draws, already checked."""

    model: Model
    method: str
    #: Those of the method's own options that differ from its defaults.
    options: Mapping[str, Any]
    #: The most that a chain may be asked for.
    draws: int
    chains: int
    seed: int
    rewrite: bool
    native: bool
    #: Where the log density runs, such as "gpu:0", unless that is in jigo's own code on the CPU.
    device: str | None = None

    def density(self, passes: Passes = ALL_PASSES) -> Density:
        if self.device and passes is ALL_PASSES:
            # The sparse factorisation runs on the CPU alone.
            passes = ELEMENTWISE_PASSES
        passes = passes if self.rewrite else ()
        return self.model.density(passes, native=self.native, device=self.device)

    def require_memory(self, stats: int, working: int) -> None:
        """Refuse a run too large for `stats` more numbers a draw and `working` more a chain."""
        size = self.model.program.size
        require_memory(
            self.chains * (self.draws * (size + stats) + int(working)),
            f"{self.chains:,} chains of {self.draws:,} draws of {size:,} parameters",
            "Take fewer draws or chains, a shorter warmup, or with target_ess= a lower max_draws=.",
        )


class Sampler(NamedTuple):
    """A method, compiled for one model. It builds groups of chains for a run to advance."""

    #: The parameters whose values, end to end, make up a draw.
    sites: Sequence[Parameter]
    #: The record of each draw.
    stats: np.dtype
    #: From a seed and a count to each chain's randomness. The first do not depend on the count.
    streams: Callable[[Any, int], Any]
    group: GroupFactory
    #: The length of warm-up, in the unit of a chain's `iterations`.
    warmup: int
    backend: str
    #: From the records by field to `Posterior.stats`, and the method's own warnings.
    check_stats: Callable[[dict[str, np.ndarray]], tuple[dict[str, np.ndarray], list[str]]]
    #: What chains look for a start under, if they can fail to find one.
    density: Density | None = None
    #: The backend and the rewrites that it runs with, as lines of `Posterior.explain`.
    description: Sequence[str] = ()

    def no_start(self) -> ModelError:
        assert self.density is not None
        return self.density.no_start()


def generators(seed: Seed, count: int) -> list[np.random.Generator]:
    return np.random.default_rng(seed).spawn(count)


class PythonChain(Chain):
    """A chain whose iterations run in Python, on a NumPy generator."""

    _STATE = np.dtype([(name, np.int64) for name in ("warmup", "tuned", "kept")])

    def __init__(
        self, warmup: int, rng: np.random.Generator, values: np.ndarray, stats: np.ndarray
    ) -> None:
        self.values, self.stats, self._rng, self.budget = values, stats, rng, 1
        self._states, self._stream = np.zeros(1, self._STATE), np.zeros(6, np.uint64)
        self.state = self._states[0]
        self.state["warmup"] = warmup

    @abc.abstractmethod
    def _own_state(self) -> NamedArrays:
        """The state besides the counters and the generator. No valid one holds a NaN."""

    def declared_state(self) -> NamedArrays:
        yield from {"counters": self._states, "rng": self._stream}.items()
        yield from self._own_state()

    def snapshot(self) -> np.ndarray:
        saved = self._rng.bit_generator.state
        wide = (divmod(saved["state"][name], 2**64) for name in ("state", "inc"))
        self._stream[:] = [*next(wide), *next(wide), saved["has_uint32"], saved["uinteger"]]
        return super().snapshot()

    def restore(self, snapshot: np.ndarray) -> None:
        super().restore(snapshot)
        words = self._stream.tolist()
        self._rng.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": words[0] << 64 | words[1], "inc": words[2] << 64 | words[3] | 1},
            "has_uint32": words[4] % 2,
            "uinteger": words[5] % 2**32,
        }

    def in_bounds(self) -> bool:
        # A discrete value may serve as an index.
        return super().in_bounds() and not any(np.isnan(x).any() for _, x in self._own_state())
