"""One transition of the multinomial No-U-Turn sampler (Hoffman and Gelman 2014; Betancourt 2017).

Each leapfrog step writes to a free slot, and the tree holds only slot numbers, so no vector is
ever copied. A span of the trajectory has turned when either end moves towards the other.

That test follows the majority of the coordinates, and so stops before the slowest has got far. A
tree therefore grows to a least depth, and only then ends if any span in it has turned. Whether a
span ends the tree still depends on that span alone, so the transition stays reversible.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from jigo.mcmc.integrator import draw_momentum, leapfrog, steepest
from jigo.mcmc.rng import uniform
from jigo.mcmc.simd import WIDTH, compiled, load, lowest_clear_bit, total, zeros
from jigo.mcmc.workspace import Workspace

#: An energy error above this is a divergence.
DIVERGENCE = 1000.0
#: One bit of a 64-bit word says whether each slot is in use.
DEEPEST = 24
#: A span that is shorter than this in time seldom turns, once the metric has been fitted.
_TURNING = 2.0


def slots_needed(max_depth: int) -> int:
    return 2 * max_depth + 6


class Transition(NamedTuple):
    """Where a transition ended, and how it went."""

    slot: int
    energy: float
    steps: int
    depth: int
    acceptance: float
    #: An acceptance statistic that counts energy errors of either sign.
    balance: float
    largest_error: float
    #: The coordinate that a divergence is blamed on, or -1 if there was none.
    culprit: int


@compiled
def _turned(memory: Any, at: Workspace, older: int, newer: int, step: float) -> bool:
    first, last = at.slots + older * at.slot_size, at.slots + newer * at.slot_size
    at_first = at_last = zeros()
    for i in range(0, at.width, WIDTH):
        span = load(memory, last + i) - load(memory, first + i)
        at_first = at_first + span * load(memory, first + at.momentum + i)
        at_last = at_last + span * load(memory, last + at.momentum + i)
    return (step * total(at_first) <= 0) | (step * total(at_last) <= 0)


@compiled
def _join_turned(
    memory: Any, at: Workspace, first: int, before: int, after: int, last: int, step: float
) -> bool:
    """Test the whole of two spans, and each of them with one point from across the seam."""
    if _turned(memory, at, first, last, step):
        return True
    return first != before and (
        _turned(memory, at, first, after, step) or _turned(memory, at, before, last, step)
    )


@compiled
def transition(
    memory: Any,
    at: Workspace,
    rank: int,
    slot: int,
    step_size: float,
    min_depth: int,
    max_depth: int,
    spans: np.ndarray,
    rng: Any,
) -> Transition:
    """Move on from the point in `slot`. `spans` is working space of shape (DEEPEST + 1, 3)."""
    start_energy = draw_momentum(memory, at, rank, at.slots + slot * at.slot_size, rng)
    left = right = chosen = slot
    chosen_energy, weight = start_energy, 1.0
    acceptance = balance = largest_error = 0.0
    steps, depth, culprit = 0, 0, -1
    # The tree goes on past the short spans whatever they do, so their tests can be saved.
    turned, shortest_tested = False, min(min_depth - 1, int(math.log2(_TURNING / step_size)))
    while depth < max_depth:
        forward = uniform(rng) < 0.5
        near, far, step = (right, left, step_size) if forward else (left, right, -step_size)
        edge = first = candidate = near
        candidate_energy = new_weight = 0.0
        # The finished spans of this doubling: first slot, last slot, and the slots held so far.
        finished = 0
        spans[0, 2] = 1 << left | 1 << right | 1 << chosen
        valid = True
        for leaf in range(1 << depth):
            origin = at.slots + edge * at.slot_size
            edge = first = lowest_clear_bit(spans[finished, 2] | 1 << candidate)
            point = at.slots + edge * at.slot_size
            energy = leapfrog(memory, at, rank, origin, point, step)
            error = energy - start_energy
            steps += 1
            if not -math.inf < error < DIVERGENCE or memory[at.interrupt]:
                valid, culprit, largest_error = False, steepest(memory, at, point), math.inf
                break
            # Far from the typical set the energy can fall by more than exp can express.
            ratio = math.exp(min(-error, 600.0))
            acceptance += min(1.0, ratio)
            balance += 2 * min(1.0, ratio) / (1 + ratio)
            largest_error = max(largest_error, error)
            new_weight += ratio
            if leaf == 0 or uniform(rng) * new_weight < ratio:
                candidate, candidate_energy = edge, energy
            # Each trailing one in the leaf's number completes a span.
            level = 0
            while valid and leaf >> level & 1:
                finished, level = finished - 1, level + 1
                older, before = spans[finished, 0], spans[finished, 1]
                if not turned and level >= shortest_tested:
                    turned = _join_turned(memory, at, older, before, first, edge, step)
                    valid = not turned or depth < min_depth
                first = older
            if not valid:
                break
            spans[finished, 0], spans[finished, 1] = first, edge
            spans[finished + 1, 2] = spans[finished, 2] | 1 << first | 1 << edge
            finished += 1
        if not valid:
            break
        depth += 1
        if uniform(rng) * weight < new_weight:
            chosen, chosen_energy = candidate, candidate_energy
        weight += new_weight
        left, right = (left, edge) if forward else (edge, right)
        if not turned and depth >= shortest_tested:
            turned = _join_turned(memory, at, far, near, first, edge, step)
        if turned and depth >= min_depth:
            break
    return Transition(
        chosen,
        chosen_energy,
        steps,
        depth,
        acceptance / steps,
        balance / steps,
        largest_error,
        culprit,
    )
