"""The leapfrog integrator, for a metric that is diagonal with a correction of any rank.

With scales s, orthonormal rows U and eigenvalues L, the inverse metric is
diag(s) (I + U.T (L - 1) U) diag(s). Rank 0 is the diagonal metric and full rank the dense one.
Each point keeps the projections of its momentum and gradient on the rows of U diag(s), so that a
step passes over that matrix twice and not four times. The matrix is stored in blocks of `WIDTH`
columns, so that both passes read memory in order.

Points are named by their offsets in the chain's memory.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jigo.mcmc.rng import normal
from jigo.mcmc.simd import WIDTH, call, compiled, load, store, total, zeros
from jigo.mcmc.workspace import GROUP, Workspace


@compiled
def set_metric(
    memory: Any, layout: Workspace, variances: np.ndarray, rows: np.ndarray, eigenvalues: np.ndarray
) -> int:
    """Install a metric. Returns its rank, rounded up to a whole group."""
    rank = len(eigenvalues) + -len(eigenvalues) % GROUP
    for k in range(rank):
        memory[layout.excess + k] = eigenvalues[k] - 1 if k < len(eigenvalues) else 0.0
    for i in range(layout.width):
        scale = math.sqrt(variances[i]) if i < layout.dimension else 0.0
        memory[layout.variances + i] = scale * scale
        column = layout.basis + (i - i % WIDTH) * rank + i % WIDTH
        for k in range(rank):
            inside = k < len(eigenvalues) and i < layout.dimension
            memory[column + k * WIDTH] = rows[k, i] * scale if inside else 0.0
    return rank


@compiled
def match_precisions(memory: Any, layout: Workspace, rank: int, precisions: np.ndarray) -> None:
    """Rescale the metric so that its diagonal is `precisions`, wherever those are positive."""
    for i in range(layout.dimension):
        if precisions[i] > 0:
            column, variance = (
                layout.basis + (i - i % WIDTH) * rank + i % WIDTH,
                memory[layout.variances + i],
            )
            share = 1.0
            for k in range(rank):
                excess = memory[layout.excess + k]
                share -= excess / (1 + excess) * memory[column + k * WIDTH] ** 2 / variance
            memory[layout.variances + i] = max(share, 1e-9) / precisions[i]
            for k in range(rank):
                memory[column + k * WIDTH] *= math.sqrt(memory[layout.variances + i] / variance)


@compiled
def widest(memory: Any, layout: Workspace, rank: int, positions: np.ndarray) -> float:
    """The largest standard deviation of any coordinate, in units of its typical speed."""
    count, sums, largest = len(positions), np.zeros((2, layout.dimension)), 1.0
    for t in range(count):
        for i in range(layout.dimension):
            away = positions[t, i] - positions[0, i]
            sums[0, i] += away / count
            sums[1, i] += away * away / count
    for i in range(layout.dimension):
        squared_speed = memory[layout.variances + i]
        column = layout.basis + (i - i % WIDTH) * rank + i % WIDTH
        for k in range(rank):
            squared_speed += memory[layout.excess + k] * memory[column + k * WIDTH] ** 2
        ratio = (sums[1, i] - sums[0, i] ** 2) / squared_speed
        largest = ratio if largest < ratio < math.inf else largest
    return math.sqrt(largest)


@compiled
def _project(memory: Any, layout: Workspace, rank: int, vector: int, result: int) -> None:
    for k in range(0, rank, GROUP):
        first = second = third = fourth = zeros()
        for i in range(0, layout.width, WIDTH):
            part, block = load(memory, vector + i), layout.basis + i * rank + k * WIDTH
            first = first + part * load(memory, block)
            second = second + part * load(memory, block + WIDTH)
            third = third + part * load(memory, block + 2 * WIDTH)
            fourth = fourth + part * load(memory, block + 3 * WIDTH)
        memory[result + k] = total(first)
        memory[result + k + 1] = total(second)
        memory[result + k + 2] = total(third)
        memory[result + k + 3] = total(fourth)


@compiled
def _combination(memory: Any, basis: int, weights: int, rank: int) -> Any:
    """The weighted sum of the rows in one block of the basis."""
    even = odd = zeros()
    for k in range(0, rank, 2):
        even = even + memory[weights + k] * load(memory, basis + k * WIDTH)
        odd = odd + memory[weights + k + 1] * load(memory, basis + (k + 1) * WIDTH)
    return even + odd


@compiled
def evaluate(memory: Any, layout: Workspace, rank: int, point: int) -> float:
    """Compute the log density and the gradient at the position of `point`."""
    call(
        layout.density, memory, point, layout.settings, point + layout.gradient - 1, layout.scratch
    )
    _project(memory, layout, rank, point + layout.gradient, point + layout.gradient_along)
    return memory[point + layout.gradient - 1]


@compiled
def draw_momentum(memory: Any, layout: Workspace, rank: int, point: int, rng: Any) -> float:
    """Give `point` a fresh momentum, and return its energy."""
    momentum, along = point + layout.momentum, point + layout.momentum_along
    kinetic = 0.0
    for i in range(layout.dimension):
        noise = normal(rng)
        kinetic += 0.5 * noise * noise
        memory[momentum + i] = noise / math.sqrt(memory[layout.variances + i])
    if rank:
        _project(memory, layout, rank, momentum, along)
        for k in range(rank):
            shrunk = memory[along + k] / math.sqrt(1 + memory[layout.excess + k])
            memory[layout.weights + k] = shrunk - memory[along + k]
            memory[along + k] = shrunk
        spare = layout.weights + layout.largest_rank + -layout.largest_rank % WIDTH
        for i in range(0, layout.width, WIDTH):
            store(
                memory, spare, _combination(memory, layout.basis + i * rank, layout.weights, rank)
            )
            for j in range(i, min(i + WIDTH, layout.dimension)):
                memory[momentum + j] += memory[spare + j - i] / memory[layout.variances + j]
    return kinetic - memory[point + layout.gradient - 1]


@compiled
def leapfrog(memory: Any, layout: Workspace, rank: int, start: int, end: int, step: float) -> float:
    """Take one step from `start` to `end`, which may be the same point. Returns the new energy."""
    half = 0.5 * step
    for k in range(rank):
        along = (
            memory[start + layout.momentum_along + k]
            + half * memory[start + layout.gradient_along + k]
        )
        memory[end + layout.momentum_along + k] = along
        memory[layout.weights + k] = memory[layout.excess + k] * along
    for i in range(0, layout.width, WIDTH):
        momentum = load(memory, start + layout.momentum + i) + half * load(
            memory, start + layout.gradient + i
        )
        velocity = load(memory, layout.variances + i) * momentum
        if rank:
            velocity = velocity + _combination(
                memory, layout.basis + i * rank, layout.weights, rank
            )
        store(memory, end + layout.momentum + i, momentum)
        store(memory, end + i, load(memory, start + i) + step * velocity)

    log_density = evaluate(memory, layout, rank, end)

    squares = zeros()
    for i in range(0, layout.width, WIDTH):
        momentum = load(memory, end + layout.momentum + i) + half * load(
            memory, end + layout.gradient + i
        )
        store(memory, end + layout.momentum + i, momentum)
        squares = squares + load(memory, layout.variances + i) * momentum * momentum
    twice_kinetic = total(squares)
    for k in range(rank):
        along = (
            memory[end + layout.momentum_along + k] + half * memory[end + layout.gradient_along + k]
        )
        memory[end + layout.momentum_along + k] = along
        twice_kinetic += memory[layout.excess + k] * along * along
    return 0.5 * twice_kinetic - log_density


@compiled
def steepest(memory: Any, layout: Workspace, point: int) -> int:
    """The coordinate along which the density at `point` is steepest for its scale."""
    best, largest = 0, 0.0
    for i in range(layout.dimension):
        slope = memory[point + layout.gradient + i] ** 2 * memory[layout.variances + i]
        if not math.isfinite(slope):
            return i
        if slope > largest:
            best, largest = i, slope
    return best
