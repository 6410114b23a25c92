"""Finding a chain's start: a random valid position, moved uphill if it lies far in the tails."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jigo.mcmc.integrator import evaluate
from jigo.mcmc.rng import uniform
from jigo.mcmc.simd import compiled
from jigo.mcmc.workspace import Workspace

_STARTS, _START_ATTEMPTS = 5, 300
#: After ten attempts, the range is scaled by ever higher powers of each of these in turn.
_RESCALINGS = (0.5, 2.0, 1e-4)
#: A typical draw lies below the mode by less than the dimension plus this.
_SLACK = 10
#: The climb is judged after each round of this many steps, which is also how many it remembers.
_ROUND, _MOST_ROUNDS = 8, 100
#: A rise of less than this share of the height would be lost in rounding.
_NEGLIGIBLE = 1e-13
#: A step along one coordinate must promise this gain, and this many coordinates are tried.
_WORTHWHILE, _MOST_COORDINATES = 2.0, 200


@compiled
def _is_finite(memory: Any, at: Workspace, point: int) -> bool:
    """Whether the log density and its gradient are."""
    finite = True
    for i in range(-1, at.dimension):
        finite &= math.isfinite(memory[point + at.gradient + i])
    return finite


@compiled
def find_start(memory: Any, at: Workspace, point: int, region: np.ndarray, rng: Any) -> bool:
    """Try random positions until one has a finite density, and gradient if that is computed.

    `region` holds a centre and a half-width for each coordinate. After the first attempts the
    width is in turn shrunk, which cures overflow, and stretched, which finds a distant support.
    """
    for attempt in range(_START_ATTEMPTS):
        stretch = _RESCALINGS[attempt % 3] ** (max(0, attempt - 10) / 30)
        for i in range(at.dimension):
            memory[point + i] = region[0, i] + stretch * region[1, i] * (2 * uniform(rng) - 1)
        evaluate(memory, at, 0, point)
        if _is_finite(memory, at, point):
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
def maximise(memory: Any, at: Workspace, point: int) -> None:
    """Move uphill by L-BFGS for as long as that gains more than a typical draw lies below the mode.

    Far out in the tails the scales change by orders of magnitude with each move, which no metric
    can follow. The last round, which gained little, is undone. So chains stay apart, and a start
    that was good enough is kept and not drawn into the neck of a funnel.
    """
    dimension = at.dimension
    moves, changes = np.zeros((_ROUND, dimension)), np.zeros((_ROUND, dimension))
    inverses, shares = np.zeros(_ROUND), np.zeros(_ROUND)
    position, gradient, kept = np.empty(dimension), np.empty(dimension), np.empty(dimension)
    direction = np.empty(dimension)
    for i in range(dimension):
        position[i], gradient[i] = memory[point + i], memory[point + at.gradient + i]
    height, kept_height = memory[point + at.gradient - 1], -math.inf
    scale, reach = 1.0, 1.0
    for iteration in range(_MOST_ROUNDS * _ROUND + 1):
        if memory[at.interrupt]:
            return
        if iteration % _ROUND == 0:
            if not height - kept_height > dimension + _SLACK:
                break
            kept_height = height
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
        length, new_height = min(1.0, reach / longest), -math.inf
        promise = abs(_dot(gradient, direction))
        for _ in range(30):
            if length * promise < _NEGLIGIBLE * abs(height):
                break
            for i in range(dimension):
                memory[point + i] = position[i] + length * direction[i]
            new_height = evaluate(memory, at, 0, point)
            if height < new_height and _is_finite(memory, at, point):
                break
            length /= 4
            new_height = -math.inf
        k = iteration % _ROUND
        inverses[k] = 0.0
        if new_height == -math.inf:
            continue
        height, reach = new_height, max(1.0, 2 * length * longest)
        for i in range(dimension):
            moves[k, i], changes[k, i] = (
                length * direction[i],
                gradient[i] - memory[point + at.gradient + i],
            )
            position[i], gradient[i] = memory[point + i], memory[point + at.gradient + i]
        curvature = _dot(moves[k], changes[k])
        if 0 < curvature < math.inf:
            inverses[k], scale = 1 / curvature, curvature / _dot(changes[k], changes[k])
        else:
            scale *= 4
    for i in range(dimension):
        memory[point + i] = kept[i]
    evaluate(memory, at, 0, point)


@compiled
def _copy_slot(memory: Any, at: Workspace, source: int, target: int) -> None:
    for i in range(at.slot_size):
        memory[target + i] = memory[source + i]


@compiled
def _coordinate_ascent(memory: Any, at: Workspace, point: int, effects: np.ndarray) -> bool:
    """Take a Newton step along each coordinate that gains much by it. Returns whether any did.

    It needs no common scale, whereas L-BFGS stalls if scales differ by many orders of magnitude,
    as those of a mean near 1e9 and of a log standard deviation do.
    """
    spare, moved, effect, tried = point + at.slot_size, False, 0, 0
    for i in range(at.dimension):
        if effect < len(effects) and effects[effect] == i:
            effect += 1
            continue
        if tried == _MOST_COORDINATES or memory[at.interrupt]:
            break
        tried += 1
        height, slope = memory[point + at.gradient - 1], memory[point + at.gradient + i]
        _copy_slot(memory, at, point, spare)
        nudge = max(1.0, 1e-4 * abs(height)) / slope
        memory[spare + i] += nudge
        evaluate(memory, at, 0, spare)
        step = slope * nudge / (slope - memory[spare + at.gradient + i])
        # Where the density is convex, as in a heavy tail, the step has the right size alone.
        step = math.copysign(step, slope)
        for _ in range(3):
            if not 2 * _WORTHWHILE < slope * step < math.inf:
                break
            memory[spare + i] = memory[point + i] + step
            if evaluate(memory, at, 0, spare) > height + 1 and _is_finite(memory, at, spare):
                _copy_slot(memory, at, spare, point)
                moved = True
                break
            step /= 4
    return moved


@compiled
def choose_start(
    memory: Any, at: Workspace, region: np.ndarray, effects: np.ndarray, rng: Any
) -> bool:
    """Put a start in the first slot. Returns False if none can be found.

    A chain would never leave a local mode of negligible mass, so several starts are tried. One
    replaces another only if it is far higher, so that R-hat still finds modes of like mass.
    """
    best, trial = -math.inf, at.slots + at.slot_size
    for _ in range(_STARTS):
        if not find_start(memory, at, trial, region, rng):
            break
        maximise(memory, at, trial)
        if memory[trial + at.gradient - 1] > best + 2 * (at.dimension + _SLACK):
            best = memory[trial + at.gradient - 1]
            _copy_slot(memory, at, trial, at.slots)
    if best == -math.inf:
        return False
    _copy_slot(memory, at, at.slots, trial)
    for _ in range(_MOST_ROUNDS):
        if not _coordinate_ascent(memory, at, trial, effects):
            break
        maximise(memory, at, trial)
        if not memory[trial + at.gradient - 1] > best + at.dimension + _SLACK:
            break
        best = memory[trial + at.gradient - 1]
        _copy_slot(memory, at, trial, at.slots)
    return True
