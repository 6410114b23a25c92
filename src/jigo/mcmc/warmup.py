"""The schedule of warm-up, and first guesses at the step size and the depth of the tree."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from jigo.mcmc.integrator import draw_momentum, leapfrog
from jigo.mcmc.simd import compiled
from jigo.mcmc.workspace import Workspace

#: The most steps that `least_depth` forces. A smaller step comes from a wall, not from the width.
_LONGEST_FORCED = 255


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
def search_step_size(
    memory: Any, layout: Workspace, rank: int, point: int, spare: int, step_size: float, rng: Any
) -> float:
    """Double or halve the step until the error of a single one crosses from small to large."""
    energy = draw_momentum(memory, layout, rank, point, rng)
    growing = False
    for attempt in range(60):
        # Far from the typical set a step loses much energy, which is just what is wanted.
        small = leapfrog(memory, layout, rank, point, spare, step_size) - energy < 0.5
        if attempt == 0:
            growing = small
        if small != growing or (growing and step_size > 1):
            return step_size / 2 if growing and not small else step_size
        step_size *= 2.0 if growing else 0.5
    return step_size


@compiled
def least_depth(widest: float, step_size: float) -> int:
    """The depth of tree that lets the slowest coordinate cross its range, `widest` times the usual.

    A Gaussian's coordinates all have width 1, or 1.1 as few draws measure it, and their best
    trajectory lasts a little over 2. A wider one needs half its period, but its width is measured
    too low for the very reason that it is slow. A width past 3 is more often a heavy tail.
    """
    width = min(widest, 3.0)
    duration = min(max(2.2, 7 * width - 5.5), 3.5 * width)
    return math.ceil(math.log2(1 + min(duration / step_size, _LONGEST_FORCED)))
