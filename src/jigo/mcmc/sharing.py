"""Chains of NUTS or HMC that meet at a barrier in warm-up, to share what they have learnt.

The barrier comes before the last refit. Each chain brings an estimate of the mass of the region
that it is in. One with negligible mass, as in a minor mode or at a collapsed scale, restarts from
another chain's state, and the two repeat the last two windows. Otherwise the effects' map and the
metric are fitted once, to the draws of all chains, unless those are in separate modes or the model
is so small that each chain has draws enough.

All of this is a function of the chains' states at a fixed iteration, so the draws do not depend on
the number of cores or on where the run was stopped.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.mcmc.chains import Target
from jigo.mcmc.groups import ThreadedGroup
from jigo.mcmc.hamiltonian_chain import HamiltonianChain, HamiltonianSettings
from jigo.mcmc.hamiltonian_loop import AHEAD, NO_BARRIER, OWN, POOLED, WAITING

#: A shorter warm-up has too few draws to estimate a mass.
_LEAST_WARMUP = 100
#: A log mass is negligible this far below the largest, plus a margin of order sqrt(dimension).
_NEGLIGIBLE = 10.0
_MOST_REWINDS = 3
#: With this many draws of its own for each coordinate, a chain gains nothing by pooling.
_AMPLE_DRAWS = 8
#: The pooled draws are thinned to this many times one chain's window, but to no fewer of each.
_POOLED_WINDOWS, _LEAST_POOLED = 2, 16
#: Chains are in separate modes if a coordinate's means differ by this many standard deviations.
_SEPARATION = 6.0

#: Pairs of an array and its new values. Making them twice does the same as making them once.
Writes = list[tuple[np.ndarray, Any]]


class SharingGroup(ThreadedGroup):
    """Chains of NUTS or HMC that warm up together."""

    chains: list[HamiltonianChain]  # type: ignore[assignment]

    def __init__(
        self,
        target: Target,
        settings: HamiltonianSettings,
        streams: np.ndarray,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        super().__init__(lambda *x: HamiltonianChain(target, settings, *x), streams, values, stats)
        if len(self.chains) > 1 and settings.warmup >= _LEAST_WARMUP:
            for chain in self.chains:
                chain.state["barrier"] = AHEAD

    @property
    def restarts(self) -> list[int]:
        return [int(chain.state["restarts"]) for chain in self.chains]

    def ready(self) -> list[int]:
        chains = self.chains
        if len(chains) > 1 and all(chain.waiting for chain in chains):
            writes = _exchange(chains)
            try:
                _write(writes)
            except KeyboardInterrupt:
                # Half of an exchange must not reach a checkpoint.
                _write(writes)
                raise
        return super().ready()

    def skip(self, kept: Sequence[int]) -> None:
        super().skip(kept)
        # A chain that has enough draws already would never come to the barrier.
        for chain in self.chains if any(kept) else ():
            chain.state["barrier"] = NO_BARRIER


def _write(writes: Writes) -> None:
    for array, values in writes:
        array[...] = values


def _exchange(chains: Sequence[HamiltonianChain]) -> Writes:
    """What takes chains that are all waiting past the barrier. It changes nothing itself."""
    first, end, _ = chains[0].windows[-1].tolist()
    lost = _negligible(chains, 1.0)
    if not lost and end - first >= _AMPLE_DRAWS * chains[0].layout.dimension:
        return [(chain.states["barrier"], OWN) for chain in chains]
    # Joining bytes is much faster than joining records.
    states = np.concatenate([x.states.view(np.uint8) for x in chains]).view(chains[0].states.dtype)
    writes = _restart(chains, lost, states) if lost else _pool(chains, states)
    # Chains that are too far apart to pool will not meet by themselves, so a smaller gap counts.
    if not writes and (lost := _negligible(chains, 0.5)):
        writes = _restart(chains, lost, states)
    return writes + [(chain.states, states[k]) for k, chain in enumerate(chains)]


def _negligible(chains: Sequence[HamiltonianChain], margin: float) -> list[int]:
    """The chains whose mass is negligible. It must be so by both estimates."""
    estimates = []
    for chain in chains:
        log_mass = float(chain.state["log_mass"])
        estimates.append((log_mass, log_mass + float(chain.state["mass_correction"])))
    least = max(map(min, estimates)) - _NEGLIGIBLE - margin * math.sqrt(chains[0].layout.dimension)
    return [k for k, pair in enumerate(estimates) if max(pair) < least]


def _restart(chains: Sequence[HamiltonianChain], lost: list[int], states: np.ndarray) -> Writes:
    """Give the `lost` chains the states of the others in turn, and update `states` to match."""
    donors = [k for k in range(len(chains)) if k not in lost]
    sources, writes = list(range(len(chains))), []
    for turn, k in enumerate(lost):
        sources[k] = donors[turn % len(donors)]
        pairs = zip(chains[k].declared_state(), chains[sources[k]].declared_state(), strict=True)
        writes += [(x, y) for (name, x), (_, y) in pairs if name not in ("rng", "counters")]
    restarts = states["restarts"] + np.isin(range(len(chains)), lost)
    states[:] = states[sources]
    states["restarts"], states["rewinds"] = restarts, states["rewinds"] + 1
    again = states["rewinds"][0] < _MOST_REWINDS
    states["barrier"] = WAITING if again else OWN
    # A donor repeats too, since it may have come to its mode too late for a good metric.
    windows = chains[0].windows
    first, resumed, end = windows[-2, 0], windows[-3, 1], windows[-1, 1]
    for k in {*lost, *(sources[k] for k in lost)}:
        state, history = states[k], chains[k].history
        state["tuned"], state["window"], state["since_refit"] = resumed, len(windows) - 2, 0
        state["barrier"] = AHEAD if again else NO_BARRIER
        # The latest draws stand in for those that the repeated window would begin with.
        writes.append((history[:, first:resumed], history[:, end - resumed + first : end]))
    return writes


def _pool(chains: Sequence[HamiltonianChain], states: np.ndarray) -> Writes:
    """Give all chains one map, metric and step size, or return nothing if they are separate."""
    first, end, _ = chains[0].windows[-1].tolist()
    stride = max(1, min(len(chains) // _POOLED_WINDOWS, (end - first) // _LEAST_POOLED))
    rows = slice(first + (end - first - 1) % stride, end, stride)
    # The fit is made by a spare chain, so that it can be discarded.
    like, layout = chains[0], chains[0].layout
    spare = HamiltonianChain(
        like.target, like.settings, like.stream, like.values[:0], like.stats[:0]
    )
    parts = [chain.history[:, rows] for chain in chains]
    spare.history = np.concatenate([*parts, like.history[:, -1:]], axis=1)
    count = spare.history.shape[1] - 1
    spare.windows, spare.maps = np.array([[0, count, 1]]), np.concatenate([c.maps for c in chains])
    spare.states[:] = states[0]
    spare.state["barrier"] = OWN
    spare.run(0)
    spare.check()

    positions = spare.history[0, :-1].reshape(len(chains), -1, layout.dimension)
    if _are_separate(positions):
        states["barrier"] = OWN
        return []
    step_size = math.exp(sum(map(math.log, states["step_size"].tolist())) / len(chains))
    slots, restarts = states["slot"].copy(), states["restarts"].copy()
    states[:] = spare.state
    states["slot"], states["restarts"], states["step_size"] = slots, restarts, step_size
    states["barrier"] = POOLED
    shared, writes = slice(layout.settings, layout.slots), []
    for chain, draws in zip(chains, positions, strict=True):
        writes += [(chain.workspace[shared], spare.workspace[shared]), (chain.position, draws[-1])]
    return writes


def _are_separate(positions: np.ndarray) -> bool:
    """Whether chains, of shape (chain, draw, coordinate), lie far apart along some coordinate."""
    means = positions.mean(axis=1)
    deviations = (positions - means[:, None]).reshape(-1, positions.shape[2])
    variances = np.einsum("ti,ti->i", deviations, deviations) / len(deviations)
    return not (np.ptp(means, axis=0) <= _SEPARATION * np.sqrt(variances)).all()
