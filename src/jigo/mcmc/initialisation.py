"""Finding a chain's start: a random valid position, moved uphill if it lies far in the tails.

Positions are compared by the mass around them and not by their density, which grows without bound
in the neck of a funnel. Pathfinder (Zhang et al. 2022) picks from an optimiser's path likewise.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jigo.mcmc.integrator import evaluate
from jigo.mcmc.rng import uniform
from jigo.mcmc.simd import compiled
from jigo.mcmc.workspace import Workspace

#: The width of the range of each start that is tried, relative to the model's own.
_START_WIDTHS, _START_ATTEMPTS = (1.0, 1.0, 2.0, 3.0, 4.0), 300
#: The width of the effects' range in all starts but the first.
_SMALL_EFFECTS = 1e-3
#: After ten attempts, the range is scaled by ever higher powers of each of these in turn.
_RESCALINGS = (0.5, 2.0, 1e-4)
#: A typical draw lies below the mode by less than the dimension plus this.
_SLACK = 10
#: L-BFGS is judged after each round of this many steps, which is also how many it remembers.
_ROUND, _MOST_ROUNDS = 8, 100
#: A rise of less than this share of the log density would be lost in rounding.
_NEGLIGIBLE = 1e-13
#: A step along one coordinate must promise this gain.
_WORTHWHILE = 2.0
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@compiled
def _is_finite(memory: Any, layout: Workspace, point: int) -> bool:
    """Whether the log density and its gradient are."""
    finite = True
    for i in range(-1, layout.dimension):
        finite &= math.isfinite(memory[point + layout.gradient + i])
    return finite


@compiled
def find_start(
    memory: Any, layout: Workspace, point: int, region: np.ndarray, width: float, rng: Any
) -> bool:
    """Try random positions until one has a finite density, and gradient if that is computed.

    `region` holds a centre and a half-width for each coordinate. After the first attempts the
    width is in turn shrunk, which cures overflow, and stretched, which finds a distant support.
    """
    for attempt in range(_START_ATTEMPTS):
        stretch = width * _RESCALINGS[attempt % 3] ** (max(0, attempt - 10) / 30)
        for i in range(layout.dimension):
            memory[point + i] = region[0, i] + stretch * region[1, i] * (2 * uniform(rng) - 1)
        evaluate(memory, layout, 0, point)
        if _is_finite(memory, layout, point):
            return True
    return False


@compiled
def _add(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@compiled
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    """For a short vector, the call to BLAS would take longer than the sum."""
    if len(left) > 64:
        return np.dot(left, right)
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compiled
def _log_mass(memory: Any, layout: Workspace, point: int, region: np.ndarray) -> float:
    """A diagonal Laplace estimate of the mass around `point`: log p - sum(log(curvature)) / 2.

    Each curvature is good to an order of magnitude. It is the change of the gradient under one
    small move of all coordinates, plus the squared gradient, which measures a cusp. The slot
    after `point` is working space.
    """
    spare = point + layout.slot_size
    for i in range(layout.dimension):
        # Unequal moves, since those of an effect and of its mean would cancel.
        size = 1e-4 * region[1, i] + 1e-9 * abs(memory[point + i])
        memory[spare + i] = memory[point + i] + size * (0.5 + i * _GOLDEN_RATIO % 1) * (
            1 - i % 2 * 2
        )
    evaluate(memory, layout, 0, spare)
    log_mass = memory[point + layout.gradient - 1]
    for i in range(layout.dimension):
        slope = memory[point + layout.gradient + i]
        change = (memory[spare + layout.gradient + i] - slope) / (
            memory[spare + i] - memory[point + i]
        )
        curvature = slope * slope + (abs(change) if math.isfinite(change) else 0.0)
        if curvature > 0:
            log_mass -= 0.5 * math.log(min(curvature, 1e300))
    return log_mass


@compiled
def _maximise(memory: Any, layout: Workspace, point: int, region: np.ndarray) -> float:
    """Move uphill by L-BFGS while the log mass gains more than a typical draw lies below the mode.

    Far out in the tails the scales change by orders of magnitude with each move, which no metric
    can follow. The last round, which gained little, is undone. So chains stay apart, and a start
    that was good enough is kept. Returns the log mass at the end.
    """
    dimension = layout.dimension
    moves, changes = np.zeros((_ROUND, dimension)), np.zeros((_ROUND, dimension))
    inverses, shares = np.zeros(_ROUND), np.zeros(_ROUND)
    position, gradient, kept = np.empty(dimension), np.empty(dimension), np.empty(dimension)
    direction = np.empty(dimension)
    for i in range(dimension):
        position[i], gradient[i] = memory[point + i], memory[point + layout.gradient + i]
    log_density, kept_mass = memory[point + layout.gradient - 1], -math.inf
    scale, reach = 1.0, 1.0
    for iteration in range(_MOST_ROUNDS * _ROUND + 1):
        if memory[layout.interrupt]:
            return kept_mass
        if iteration % _ROUND == 0:
            for i in range(dimension):
                memory[point + i], memory[point + layout.gradient + i] = position[i], gradient[i]
            memory[point + layout.gradient - 1] = log_density
            log_mass = _log_mass(memory, layout, point, region)
            if not log_mass - kept_mass > dimension + _SLACK:
                break
            kept_mass = log_mass
            for i in range(dimension):
                kept[i] = position[i]
        for i in range(dimension):
            direction[i] = gradient[i]
        for back in range(1, _ROUND + 1):
            k = (iteration - back) % _ROUND
            shares[k] = inverses[k] * _dot(moves[k], direction)
            _add(direction, -shares[k], changes[k])
        for i in range(dimension):
            direction[i] *= scale
        for back in range(_ROUND, 0, -1):
            k = (iteration - back) % _ROUND
            _add(direction, shares[k] - inverses[k] * _dot(changes[k], direction), moves[k])
        longest = 1e-300
        for i in range(dimension):
            longest = max(longest, abs(direction[i]))
        length, proposed = min(1.0, reach / longest), -math.inf
        promise = abs(_dot(gradient, direction))
        for _ in range(30):
            if length * promise < _NEGLIGIBLE * abs(log_density):
                break
            for i in range(dimension):
                memory[point + i] = position[i] + length * direction[i]
            proposed = evaluate(memory, layout, 0, point)
            if log_density < proposed and _is_finite(memory, layout, point):
                break
            length /= 4
            proposed = -math.inf
        k = iteration % _ROUND
        inverses[k] = 0.0
        if proposed == -math.inf:
            continue
        log_density, reach = proposed, max(1.0, 2 * length * longest)
        for i in range(dimension):
            moves[k, i], changes[k, i] = (
                length * direction[i],
                gradient[i] - memory[point + layout.gradient + i],
            )
            position[i], gradient[i] = memory[point + i], memory[point + layout.gradient + i]
        curvature = _dot(moves[k], changes[k])
        if 0 < curvature < math.inf:
            inverses[k], scale = 1 / curvature, curvature / _dot(changes[k], changes[k])
        else:
            scale *= 4
    for i in range(dimension):
        memory[point + i] = kept[i]
    evaluate(memory, layout, 0, point)
    return kept_mass


@compiled
def _copy_slot(memory: Any, layout: Workspace, source: int, target: int) -> None:
    for i in range(layout.slot_size):
        memory[target + i] = memory[source + i]


@compiled
def _coordinate_ascent(memory: Any, layout: Workspace, point: int, coordinates: np.ndarray) -> bool:
    """Take a Newton step along each coordinate that gains much by it. Returns whether any did.

    It needs no common scale, whereas L-BFGS stalls if scales differ by many orders of magnitude,
    as those of a mean near 1e9 and of a log standard deviation do.
    """
    spare, moved = point + layout.slot_size, False
    for i in coordinates:
        if memory[layout.interrupt]:
            break
        log_density, slope = (
            memory[point + layout.gradient - 1],
            memory[point + layout.gradient + i],
        )
        _copy_slot(memory, layout, point, spare)
        nudge = max(1.0, 1e-4 * abs(log_density)) / slope
        memory[spare + i] += nudge
        evaluate(memory, layout, 0, spare)
        step = slope * nudge / (slope - memory[spare + layout.gradient + i])
        # Where the density is convex, as in a heavy tail, the step has the right size alone.
        step = math.copysign(step, slope)
        for _ in range(3):
            if not 2 * _WORTHWHILE < slope * step < math.inf:
                break
            memory[spare + i] = memory[point + i] + step
            if evaluate(memory, layout, 0, spare) > log_density + 1 and _is_finite(
                memory, layout, spare
            ):
                _copy_slot(memory, layout, spare, point)
                moved = True
                break
            step /= 4
    return moved


@compiled
def _retract(memory: Any, layout: Workspace, region: np.ndarray, coordinates: np.ndarray) -> None:
    """Move each coordinate of the first slot back towards its range while that gains mass.

    A round of L-BFGS that gains much by other coordinates can take a scale far down on the way.
    """
    point, trial = layout.slots, layout.slots + layout.slot_size
    best = _log_mass(memory, layout, point, region)
    for i in coordinates:
        step = 1.0
        while step >= 1 and not memory[layout.interrupt]:
            offset = memory[point + i] - region[0, i]
            step = min(step, abs(offset) - region[1, i])
            if step < 1:
                break
            _copy_slot(memory, layout, point, trial)
            memory[trial + i] -= math.copysign(step, offset)
            evaluate(memory, layout, 0, trial)
            log_mass = _log_mass(memory, layout, trial, region)
            if log_mass > best and _is_finite(memory, layout, trial):
                best, step = log_mass, 2 * step
                _copy_slot(memory, layout, trial, point)
            else:
                step /= 2


@compiled
def choose_start(
    memory: Any,
    layout: Workspace,
    region: np.ndarray,
    effects: np.ndarray,
    coordinates: np.ndarray,
    rng: Any,
) -> bool:
    """Put a start in the first slot, using the next two. Returns False if none can be found.

    A chain would never leave a local mode of negligible mass, so several starts are tried. One
    replaces another only if it has far more mass, so that R-hat still finds modes of like mass.
    `coordinates` are then moved one at a time.
    """
    best, trial = -math.inf, layout.slots + layout.slot_size
    ranges = region.copy()
    for width in _START_WIDTHS:
        if not find_start(memory, layout, trial, ranges, width, rng):
            break
        # Random effects fit worse than none, which drives their scale down. So only the first
        # start has them at full size.
        for i in effects:
            ranges[1, i] = _SMALL_EFFECTS * region[1, i]
        log_mass = _maximise(memory, layout, trial, region)
        if log_mass > best + 2 * (layout.dimension + _SLACK):
            best = log_mass
            _copy_slot(memory, layout, trial, layout.slots)
    if best == -math.inf:
        return False
    _copy_slot(memory, layout, layout.slots, trial)
    for _ in range(_MOST_ROUNDS):
        if not _coordinate_ascent(memory, layout, trial, coordinates):
            break
        log_mass = _maximise(memory, layout, trial, region)
        if not log_mass > best + layout.dimension + _SLACK:
            break
        best = log_mass
        _copy_slot(memory, layout, trial, layout.slots)
    _retract(memory, layout, region, coordinates)
    return True
