"""Warm-up: finding a start, and then the effects' map, the metric and the step size."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from jigo.samplers.hamiltonian import draw_momentum, evaluate, leapfrog
from jigo.samplers.lanes import compiled
from jigo.samplers.memory import Layout

_START_ATTEMPTS = 200


@functools.cache
def windows(warmup: int) -> np.ndarray:
    """A row for each refit: its first draw, the draw that it comes before, and if it is a full one.

    Refits come often at first, when the chain is still travelling and a poor metric costs most.
    Each forgets the earlier part of the draws so far. The last fifth tunes the step size alone.
    """
    ends, end = [], int(0.8 * warmup)
    while end >= 5:
        ends.append(end)
        end = int(end / (1.9 if end > 100 else 1.45))
    return np.array([(int(0.4 * end), end, end >= 12) for end in ends[::-1]], np.int64).reshape(
        -1, 3
    )


@compiled
def find_start(memory: Any, at: Layout, point: int, region: np.ndarray, rng: Any) -> bool:
    """Try random positions until one has a finite density and gradient.

    `region` holds a centre and a half-width for each coordinate. After the first attempts the
    width is in turn shrunk, which cures overflow, and stretched, which finds a distant support.
    """
    for attempt in range(_START_ATTEMPTS):
        power = max(0, attempt - 10) / 20
        stretch = 2.0 ** (power if attempt % 2 else -power)
        for i in range(at.dimension):
            memory[point + i] = region[0, i] + stretch * region[1, i] * (2 * rng.random() - 1)
        finite = math.isfinite(evaluate(memory, at, 0, point))
        for i in range(at.dimension):
            finite &= math.isfinite(memory[point + at.gradient + i])
        if finite:
            return True
    return False


@compiled
def search_step_size(
    memory: Any, at: Layout, rank: int, point: int, spare: int, step_size: float, rng: Any
) -> float:
    """Double or halve the step until the error of a single one crosses from small to large."""
    energy = draw_momentum(memory, at, rank, point, rng)
    growing = False
    for attempt in range(60):
        small = abs(leapfrog(memory, at, rank, point, spare, step_size) - energy) < 0.5
        if attempt == 0:
            growing = small
        if small != growing or (growing and step_size > 1):
            return step_size / 2 if growing and not small else step_size
        step_size *= 2.0 if growing else 0.5
    return step_size
