"""Adaptive random-walk Metropolis, in compiled code that does not hold the GIL.

An iteration proposes a step along each of d axes in turn. The axes are a square root of the
covariance, which warm-up learns, and each has a step size of its own. So a proposal takes one
random number and d operations, and a badly scaled axis does not hold back the others.

The walk is guided (Gustafson 1998): along each axis it keeps its heading until a step is rejected,
and then turns back. That leaves the posterior invariant, and retraces fewer steps.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from jigo.mcmc.hamiltonian_loop import NEW, NO_START, SAMPLING, WARMING
from jigo.mcmc.initialisation import find_start
from jigo.mcmc.rng import uniform
from jigo.mcmc.simd import SOURCES, WIDTH, call, compiled, load, pointer, store
from jigo.mcmc.workspace import Workspace
from jigo.runtime import cached

#: The settings of a run, and the progress of one chain.
STATE = np.dtype(
    [(name, np.int64) for name in ("warmup", "thin", "phase", "tuned", "kept")]
    + [(name, np.int64) for name in ("window", "since_refit", "repeated")]
    + [(name, np.int64) for name in ("axis", "since_kept", "accepted")]
    + [(name, np.float64) for name in ("target_accept", "log_density", "log_density_at_refit")]
)
#: One axis. The sign of `step` is the heading. `offset` is how far along it the chain has come
#: since the last refit, and `reversals` how often the tuning of the step has changed direction.
AXIS = np.dtype(
    [(name, np.float64) for name in ("step", "offset", "mean_offset")]
    + [(name, np.int64) for name in ("reversals", "moved")]
)
RWM_STATS = np.dtype([("lp", np.float64), ("acceptance_rate", np.float64)])

#: The step, in standard deviations, that is accepted 40% of the time under a normal density.
_NORMAL_STEP = 1.8
#: Windows that are repeated may add up to this many times the warm-up.
_MOST_REPEATED = 10
#: Under an improper posterior the step would otherwise overflow.
_LONGEST_STEP = 1e100


@functools.cache
def windows(warmup: int, dimension: int) -> np.ndarray:
    """The iterations after which the axes are refitted, each time to those since the last.

    A window can stretch an axis only by as far as the walk gets in it, so there are many short
    ones before the long one that gives the final estimate. The last tenth tunes the steps alone.
    """
    ends, end, shortest = [], int(0.9 * warmup), 10 + dimension // 2
    while end >= 2 * shortest:
        ends.append(end)
        end -= max(shortest, int(end * (0.2 if len(ends) > 1 else 0.45)))
    return np.array(ends[::-1], np.int64)


@compiled
def _log_density(memory: Any, layout: Workspace) -> float:
    """The log density at the position in the first slot. The second holds the chain's own."""
    result = layout.slots + layout.gradient - 1
    call(layout.density, memory, layout.slots, layout.settings, result, layout.scratch)
    return memory[result]


@compiled
def _begin(
    memory: Any, layout: Workspace, state: Any, axes: np.ndarray, region: np.ndarray, rng: Any
) -> None:
    if not find_start(memory, layout, layout.slots, region, 1.0, rng):
        state.phase = NO_START
        return
    for i in range(layout.dimension):
        memory[layout.slots + layout.slot_size + i] = memory[layout.slots + i]
        axes[i].step = math.copysign(region[1, i], uniform(rng) - 0.5)
        if layout.largest_rank:
            memory[layout.basis + i * layout.width + i] = 1.0
    state.log_density = state.log_density_at_refit = memory[layout.slots + layout.gradient - 1]
    state.phase = WARMING if state.warmup else SAMPLING


@compiled
def _step(memory: Any, layout: Workspace, state: Any, axis: Any, rng: Any) -> bool:
    """Propose a step along the next axis, and return whether it was accepted."""
    trial, current, k = layout.slots, layout.slots + layout.slot_size, state.axis
    # A very short step would be accepted and achieve nothing, so there are none.
    step = axis.step * (0.4 + 1.2 * uniform(rng))
    if layout.largest_rank:
        for i in range(0, layout.width, WIDTH):
            direction = load(memory, layout.basis + k * layout.width + i)
            store(memory, trial + i, load(memory, current + i) + step * direction)
    else:
        memory[trial + k] += step
    threshold = state.log_density + math.log(1 - uniform(rng))
    log_density = _log_density(memory, layout)
    accepted = threshold <= log_density < math.inf
    if accepted:
        state.log_density = log_density
        axis.offset += step
    else:
        axis.step = -axis.step
    winner = trial if accepted else current
    if layout.largest_rank:
        for i in range(0, layout.width, WIDTH):
            store(memory, current + i, load(memory, winner + i))
    else:
        memory[trial + k] = memory[current + k] = memory[winner + k]
    return accepted


@compiled
def _tune_step(axis: Any, accepted: bool, target: float) -> None:
    """The gain falls only when outcomes alternate (Kesten 1958), so any scale is soon reached."""
    axis.reversals += accepted != axis.moved
    axis.moved = accepted
    step = axis.step * math.exp(6 * (accepted - target) / (3 + axis.reversals))
    if 1 / _LONGEST_STEP < abs(step) < _LONGEST_STEP:
        axis.step = step


@compiled
def _observe(state: Any, axes: np.ndarray, scatter: np.ndarray) -> None:
    """Add the position, in terms of the axes, to a running mean and scatter matrix."""
    state.since_refit += 1
    share = 1 / state.since_refit
    for j in range(len(scatter) - 1, -1, -1):
        deviation = axes[j].offset - axes[j].mean_offset
        for k in range(j + 1):
            scatter[j, k] += (1 - share) * deviation * (axes[k].offset - axes[k].mean_offset)
        axes[j].mean_offset += share * deviation


@compiled
def _refit(
    memory: Any, layout: Workspace, state: Any, axes: np.ndarray, scatter: np.ndarray
) -> None:
    """Replace the axes with the Cholesky factor of the covariance since the last refit.

    It is estimated in terms of the old axes, and shrunk towards the one that their steps imply. So
    it is well conditioned whatever the posterior's is, and what earlier windows learned is kept.
    """
    count, dimension = state.since_refit, layout.dimension
    shrinkage, usable = dimension / (dimension + count), True
    for j in range(dimension):
        for k in range(j + 1):
            value = (1 - shrinkage) * scatter[j, k] / count
            if k == j:
                value += shrinkage * (axes[j].step / _NORMAL_STEP) ** 2
            for i in range(k):
                value -= scatter[j, i] * scatter[k, i]
            scatter[j, k] = value / scatter[k, k] if k < j else math.sqrt(value)
        usable &= 0 < scatter[j, j] < _LONGEST_STEP
    for k in range(dimension if usable else 0):
        for i in range(dimension):
            total = 0.0
            for j in range(k, dimension):
                total += scatter[j, k] * memory[layout.basis + j * layout.width + i]
            memory[layout.basis + k * layout.width + i] = total
        axes[k].step, axes[k].reversals = math.copysign(_NORMAL_STEP, axes[k].step), 0
    for j in range(dimension):
        axes[j].offset = axes[j].mean_offset = 0.0
        for k in range(j + 1):
            scatter[j, k] = 0.0


@compiled
def _end_window(state: Any, dimension: int) -> None:
    """Go on to the next window, or repeat this one if the chain was still climbing in it."""
    # Between two draws from a normal posterior the log density changes by about sqrt(dimension).
    climbing = state.log_density - state.log_density_at_refit > 3 + 2 * math.sqrt(dimension)
    if climbing and state.repeated < _MOST_REPEATED * state.warmup:
        state.tuned -= state.since_refit
        state.repeated += state.since_refit
    else:
        state.window += 1
    state.since_refit, state.log_density_at_refit = 0, state.log_density


@compiled
def _keep(memory: Any, layout: Workspace, state: Any, values: np.ndarray, stats: Any) -> None:
    call(
        layout.report,
        memory,
        layout.slots + layout.slot_size,
        layout.settings,
        layout.reported,
        layout.scratch,
    )
    for i in range(values.shape[1]):
        values[state.kept, i] = memory[layout.reported + 1 + i]
    stats.lp = state.log_density - memory[layout.reported]
    stats.acceptance_rate = state.accepted / (state.thin * layout.dimension)
    state.accepted = state.since_kept = 0
    state.kept += 1


def _compile(sources: str) -> Any:
    @cached(name="sampler")
    def advance(
        workspace: np.ndarray,
        layout: Workspace,
        states: np.ndarray,
        region: np.ndarray,
        windows: np.ndarray,
        axes: np.ndarray,
        scatter: np.ndarray,
        values: np.ndarray,
        stats: np.ndarray,
        stream: np.ndarray,
        budget: int,
    ) -> None:
        """Advance until `values` is full or the density has been evaluated `budget` more times."""
        sources  # noqa: B018
        memory, state, rng = pointer(workspace), states[0], pointer(stream)
        for _ in range(budget):
            if state.phase == NO_START or state.kept == len(values):
                return
            if state.phase == NEW:
                _begin(memory, layout, state, axes, region, rng)
                continue
            accepted = _step(memory, layout, state, axes[state.axis], rng)
            if state.phase == WARMING:
                _tune_step(axes[state.axis], accepted, state.target_accept)
            else:
                state.accepted += accepted
            state.axis += 1
            if state.axis < layout.dimension:
                continue
            state.axis = 0
            if state.phase == SAMPLING:
                state.since_kept += 1
                if state.since_kept == state.thin:
                    _keep(memory, layout, state, values, stats[state.kept])
                continue
            state.tuned += 1
            if state.window < len(windows):
                _observe(state, axes, scatter)
                if state.tuned == windows[state.window]:
                    _refit(memory, layout, state, axes, scatter)
                    _end_window(state, layout.dimension)
            if state.tuned == state.warmup:
                state.phase = SAMPLING

    return advance


advance = _compile(SOURCES)
