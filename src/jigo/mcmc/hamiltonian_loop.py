"""One chain from its start to its last draw, in compiled code that does not hold the GIL.

All of a chain's state is in a few arrays. It can be advanced in slices of
any length, on any thread, and gives the same draws.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jigo.mcmc.centring import refit_effects
from jigo.mcmc.hmc import fixed_transition
from jigo.mcmc.initialisation import choose_start
from jigo.mcmc.integrator import evaluate, set_metric, widest
from jigo.mcmc.metric import fit_metric
from jigo.mcmc.nuts import DEEPEST, Transition, transition
from jigo.mcmc.rng import uniform
from jigo.mcmc.simd import SOURCES, call, compiled, pointer
from jigo.mcmc.warmup import least_depth, search_step_size
from jigo.mcmc.workspace import Workspace
from jigo.runtime import cached

#: The settings of a run, and the progress of one chain.
STATE = np.dtype(
    [(name, np.int64) for name in ("warmup", "min_depth", "max_depth", "reported")]
    + [(name, np.float64) for name in ("target_accept", "gradient_cost", "trajectory_length")]
    + [(name, np.int64) for name in ("phase", "slot", "rank", "tuned", "window", "kept")]
    + [(name, np.int64) for name in ("gradients", "since_refit", "large_errors", "reductions")]
    + [(name, np.float64) for name in ("step_size", "mean_log_step", "widest")]
    + [(name, np.int64) for name in ("barrier", "rewinds", "restarts")]
    + [(name, np.float64) for name in ("log_mass", "mass_correction")]
)
#: What is recorded of each draw. The names up to `tree_depth` are ArviZ's. `culprit` is the
#: name that files give to `Transition.divergent_coordinate`.
STATS = np.dtype(
    [(name, np.float64) for name in ("lp", "energy", "acceptance_rate", "step_size")]
    + [
        (name, np.int64)
        for name in ("n_steps", "tree_depth", "culprit", "n_refined", "rescued", "blocked")
    ]
)
NEW, WARMING, SAMPLING, NO_START = range(4)
#: At the barrier before the last refit a chain is `WAITING`, until `sharing.py` releases it
#: either to fit its `OWN` draws, or with a map and a metric that were `POOLED`.
NO_BARRIER, AHEAD, WAITING, OWN, POOLED = range(5)
#: With more instructions than this in a gradient, Ctrl-C does not wait for a transition to end.
COSTLY = 1e6

#: A Gaussian seldom gives such an energy error, so in warm-up one foretells refined steps among
#: the many more kept draws. Where those are frequent, a smaller step mixes better.
_LARGE_ERROR = 4.5
#: After one, the step shrinks by this factor and is tried for this many more draws, so many times.
_REDUCTION, _TRIAL, _MAX_REDUCTIONS = 0.75, 60, 2


@compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@compiled
def _begin(
    memory: Any, layout: Workspace, state: Any, region: np.ndarray, variances: np.ndarray, rng: Any
) -> None:
    """Guess a metric and a step size at the start, which is in the first slot."""
    for i in range(layout.dimension):
        # The geometric mean of two guesses at the variance: the prior's and the gradient's.
        slope = abs(memory[layout.slots + layout.gradient + i])
        variances[i] = max(region[1, i] / max(slope, 1 / region[1, i]), 1e-40)
    set_metric(memory, layout, variances, np.empty((0, 0)), np.empty(0))
    state.step_size = search_step_size(
        memory, layout, state.rank, layout.slots, layout.slots + layout.slot_size, 0.5, rng
    )
    state.phase = WARMING if state.warmup else SAMPLING


@compiled
def _refit(
    memory: Any,
    layout: Workspace,
    state: Any,
    effects: np.ndarray,
    maps: np.ndarray,
    history: np.ndarray,
    window: np.ndarray,
    rng: Any,
) -> None:
    """Fit the effects' map and the metric to a window, whose last draw is the current one."""
    first, end, full = window[0], window[1], window[2]
    positions, gradients = history[0][first:end], history[1][first:end]
    variances = history[0, -1, : layout.dimension]
    point = layout.slots + state.slot * layout.slot_size
    if len(effects):
        table = layout.reported + 1 + state.reported
        refit_effects(memory, layout, point, effects, table, maps, positions, gradients)
        state.gradients += len(positions)
    positions, gradients = positions[:, : layout.dimension], gradients[:, : layout.dimension]
    rank = layout.largest_rank if full else 0
    rows, eigenvalues = fit_metric(positions, gradients, variances, rank, state.gradient_cost, rng)
    state.rank = set_metric(memory, layout, variances, rows, eigenvalues)
    state.widest = widest(memory, layout, state.rank, positions)
    evaluate(memory, layout, state.rank, point)
    if state.tuned < 50:
        spare = layout.slots + (0 if state.slot else layout.slot_size)
        state.step_size = search_step_size(
            memory, layout, state.rank, point, spare, state.step_size, rng
        )
    state.since_refit = state.large_errors = 0
    state.window += 1


@compiled
def _estimate_mass(memory: Any, layout: Workspace, state: Any, count: int) -> None:
    """Add the current draw, as number `count`, to a running estimate of the mass of its mode.

    That is E[log p] + log(det(S)) / 2 up to a constant, if the inverse metric S is the covariance.
    The correction is what it gains if S is rescaled so that the gradient has g' S g = dimension.
    """
    point = layout.slots + state.slot * layout.slot_size
    squares, log_determinant = 0.0, 0.0
    for i in range(layout.dimension):
        squares += memory[layout.variances + i] * memory[point + layout.gradient + i] ** 2
        log_determinant += math.log(memory[layout.variances + i])
    for k in range(state.rank):
        squares += memory[layout.excess + k] * memory[point + layout.gradient_along + k] ** 2
        log_determinant += math.log(1 + memory[layout.excess + k])
    log_mass = memory[point + layout.gradient - 1] + 0.5 * log_determinant
    correction = -0.5 * layout.dimension * math.log(max(squares / layout.dimension, 1e-3))
    state.log_mass = (state.log_mass * (count - 1) + log_mass) / count
    state.mass_correction = (state.mass_correction * (count - 1) + correction) / count


@compiled
def _tune_step(state: Any, moved: Transition) -> None:
    """Robbins-Monro steps on the log step size, and then reductions after large energy errors."""
    state.since_refit += 1
    if state.tuned <= state.warmup:
        statistic = moved.acceptance if state.tuned < 50 else moved.tuning_statistic
        gain = 3.0 / (state.since_refit + 3) ** 0.75
        state.step_size = min(
            state.step_size * math.exp(gain * (statistic - state.target_accept)), 3.0
        )
        # Later steps count for more in the mean.
        change = math.log(state.step_size) - state.mean_log_step
        state.mean_log_step += 2 * change / (state.since_refit + 1)
    if state.reductions < _MAX_REDUCTIONS and (
        state.since_refit > 10 or state.tuned > state.warmup
    ):
        state.large_errors += moved.largest_error > _LARGE_ERROR
    if state.tuned == state.warmup:
        state.step_size = math.exp(state.mean_log_step)
    if state.tuned == state.warmup + _TRIAL * state.reductions:
        if state.large_errors:
            state.step_size *= _REDUCTION
            state.reductions += 1
            state.large_errors = 0
        else:
            state.phase = SAMPLING
            state.min_depth = least_depth(state.widest, state.step_size) if state.window else 0


@compiled
def _keep(
    memory: Any, layout: Workspace, state: Any, moved: Transition, values: np.ndarray, stats: Any
) -> None:
    point = layout.slots + state.slot * layout.slot_size
    call(layout.report, memory, point, layout.settings, layout.reported, layout.scratch)
    for i in range(state.reported):
        values[state.kept, i] = memory[layout.reported + 1 + i]
    stats.lp = memory[point + layout.gradient - 1] - memory[layout.reported]
    stats.energy, stats.acceptance_rate = moved.energy, moved.acceptance
    stats.step_size, stats.n_steps = state.step_size, moved.steps
    stats.tree_depth, stats.culprit = moved.depth, moved.divergent_coordinate
    stats.n_refined, stats.rescued, stats.blocked = moved.refined, moved.rescued, moved.blocked
    state.kept += 1


def _compile(sources: str) -> Any:
    @cached(name="sampler")
    def advance(
        workspace: np.ndarray,
        layout: Workspace,
        states: np.ndarray,
        region: np.ndarray,
        hyperparameters: np.ndarray,
        effects: np.ndarray,
        maps: np.ndarray,
        windows: np.ndarray,
        history: np.ndarray,
        values: np.ndarray,
        stats: np.ndarray,
        stream: np.ndarray,
        budget: int,
    ) -> None:
        """Advance to the last draw, to a barrier, or by about `budget` gradients."""
        sources  # noqa: B018
        memory, state, rng = pointer(workspace), states[0], pointer(stream)
        positions, gradients, variances = history[0], history[1], history[0, -1, : layout.dimension]
        spans = np.empty((DEEPEST + 1, 3), np.int64)
        limit = state.gradients + budget
        saved, saved_stream = np.empty(layout.slot_size), stream.copy()
        if state.phase == NEW:
            state.phase = NO_START
            if choose_start(memory, layout, region, effects, hyperparameters, rng):
                _begin(memory, layout, state, region, variances, rng)
            if memory[layout.interrupt]:
                state.phase = NEW
                _copy(saved_stream, stream)
                return
        if state.barrier == WAITING:
            return
        if state.barrier == OWN:
            _refit(memory, layout, state, effects, maps, history, windows[-1], rng)
        elif state.barrier == POOLED:
            evaluate(memory, layout, state.rank, layout.slots + state.slot * layout.slot_size)
        if state.barrier != AHEAD:
            state.barrier = NO_BARRIER
        while state.phase != NO_START and state.kept < len(values) and state.gradients < limit:
            # The metric is fitted under NUTS, since a set length means nothing until there is one.
            length = state.trajectory_length if state.window == len(windows) else 0.0
            if length:
                state.step_size = min(state.step_size, length)
            start = layout.slots + state.slot * layout.slot_size
            if state.gradient_cost > COSTLY:
                _copy(workspace[start : start + layout.slot_size], saved)
                _copy(stream, saved_stream)
            # A little jitter keeps the trajectory's length from resonating with the posterior.
            step_size = state.step_size * (0.9 + 0.2 * uniform(rng))
            depth = state.max_depth
            if state.phase == WARMING:
                depth = min(depth, 4 + state.tuned // 12)
            rank, slot = state.rank, state.slot
            # Until the metric is final, large energy errors are usual and refinement costly.
            refines = state.window == len(windows)
            if length:
                moved = fixed_transition(
                    memory, layout, rank, slot, step_size, depth, length, refines, rng
                )
            else:
                least = state.min_depth
                moved = transition(
                    memory, layout, rank, slot, step_size, least, depth, refines, spans, rng
                )
            if memory[layout.interrupt]:
                # The transition is taken again from its start, so the draws stay the same.
                _copy(saved, workspace[start : start + layout.slot_size])
                _copy(saved_stream, stream)
                return
            state.slot = moved.slot
            state.gradients += moved.steps
            if state.phase == SAMPLING:
                _keep(memory, layout, state, moved, values, stats[state.kept])
                continue
            state.tuned += 1
            _tune_step(state, moved)
            if state.window == len(windows):
                continue
            point = layout.slots + state.slot * layout.slot_size
            for i in range(layout.dimension):
                positions[state.tuned - 1, i] = memory[point + i]
                gradients[state.tuned - 1, i] = memory[point + layout.gradient + i]
            held = layout.settings + 2 * len(effects) - layout.dimension
            for i in range(layout.dimension, positions.shape[1]):
                positions[state.tuned - 1, i] = memory[held + i]
            end = windows[state.window, 1]
            if state.barrier == AHEAD and state.window == len(windows) - 1:
                if state.tuned > end - end // 4:
                    _estimate_mass(memory, layout, state, state.tuned - (end - end // 4))
                if state.tuned == end:
                    state.barrier = WAITING
                    return
            if state.tuned == end:
                _refit(memory, layout, state, effects, maps, history, windows[state.window], rng)

    return advance


advance = _compile(SOURCES)
