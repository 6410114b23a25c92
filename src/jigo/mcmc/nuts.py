"""One transition of the multinomial No-U-Turn sampler (Hoffman and Gelman 2014; Betancourt 2017).

The tree is built iteratively. Each step writes to a free slot and the tree holds only slot numbers,
so no vector is copied. A subtree with ends (x, p) and (x', p') has made a U-turn if (x' - x) . p
or (x' - x) . p' is not positive.

That criterion follows the majority of the coordinates, and so stops before the slowest has got
far. A tree therefore grows to `min_depth`, and only then ends if any subtree has made a U-turn.
Whether a subtree ends the tree still depends on it alone, so the transition stays reversible.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from jigo.mcmc.integrator import draw_momentum, leapfrog, steepest
from jigo.mcmc.refinement import DIVERGENCE, SPARE_SLOTS, TOLERANCE, refine
from jigo.mcmc.rng import uniform
from jigo.mcmc.simd import WIDTH, compiled, load, lowest_clear_bit, total, zeros
from jigo.mcmc.workspace import Workspace

#: One bit of a 64-bit word says whether each slot is in use.
DEEPEST = 24
#: A subtree of a shorter integration time seldom makes a U-turn, once the metric has been fitted.
_U_TURN_TIME = 2.0
#: A tree ends once refinement has added this many leapfrog steps, which bounds its cost.
_MAX_ADDED_STEPS = 4096


def slots_needed(max_depth: int) -> int:
    return 2 * max_depth + 6 + SPARE_SLOTS


class Transition(NamedTuple):
    """Where a transition ended, and how it went."""

    slot: int
    energy: float
    #: The number of gradients.
    steps: int
    depth: int
    acceptance: float
    #: The mean `symmetric_acceptance`, and the largest energy error. In both, a refined step counts
    #: with the error that it had before.
    tuning_statistic: float
    largest_error: float
    #: The steepest coordinate at a step that diverged or was `blocked`, or else -1.
    divergent_coordinate: int
    #: How many steps were refined, and how many of those would otherwise have diverged.
    refined: int
    rescued: int
    #: Whether it ended at a step that would have diverged, and was irreversible once refined.
    blocked: bool


@compiled
def symmetric_acceptance(ratio: float) -> float:
    """For ratio = exp(-error). Unlike min(1, ratio), it falls with an error of either sign."""
    return 2 * min(1.0, ratio) / (1 + ratio)


@compiled
def acceptance_ratio(error: float) -> float:
    """exp(-error), or 0 for a divergence. It is capped, since it can overflow far out."""
    return math.exp(min(-error, 600.0)) if -math.inf < error < DIVERGENCE else 0.0


@compiled
def _turned(memory: Any, layout: Workspace, older: int, newer: int, step: float) -> bool:
    first, last = layout.slots + older * layout.slot_size, layout.slots + newer * layout.slot_size
    at_first = at_last = zeros()
    for i in range(0, layout.width, WIDTH):
        span = load(memory, last + i) - load(memory, first + i)
        at_first = at_first + span * load(memory, first + layout.momentum + i)
        at_last = at_last + span * load(memory, last + layout.momentum + i)
    return (step * total(at_first) <= 0) | (step * total(at_last) <= 0)


@compiled
def _join_turned(
    memory: Any, layout: Workspace, first: int, before: int, after: int, last: int, step: float
) -> bool:
    """Test two adjacent subtrees as one, and each with the nearest point of the other."""
    if _turned(memory, layout, first, last, step):
        return True
    return first != before and (
        _turned(memory, layout, first, after, step) or _turned(memory, layout, before, last, step)
    )


@compiled
def transition(
    memory: Any,
    layout: Workspace,
    rank: int,
    slot: int,
    step_size: float,
    min_depth: int,
    max_depth: int,
    refines: bool,
    spans: np.ndarray,
    rng: Any,
) -> Transition:
    """Move on from the point in `slot`. `spans` is scratch space of shape (DEEPEST + 1, 3)."""
    start_energy = draw_momentum(memory, layout, rank, layout.slots + slot * layout.slot_size, rng)
    left = right = chosen = slot
    left_energy = right_energy = chosen_energy = start_energy
    weight = 1.0
    acceptance = tuning_statistic = largest_error = 0.0
    steps = depth = gradients = refined = rescued = added = 0
    divergent_coordinate, blocked = -1, False
    # The tree goes on past short subtrees whatever they do, so their tests can be saved.
    turned, shortest_tested = False, min(min_depth - 1, int(math.log2(_U_TURN_TIME / step_size)))
    while depth < max_depth:
        forward = uniform(rng) < 0.5
        near, far, step = (right, left, step_size) if forward else (left, right, -step_size)
        edge = first = candidate = near
        energy, added_inside = right_energy if forward else left_energy, 0
        candidate_energy = new_weight = 0.0
        # The finished subtrees of this doubling: first slot, last slot, and the slots held so far.
        finished = 0
        spans[0, 2] = 1 << left | 1 << right | 1 << chosen
        valid = True
        for leaf in range(1 << depth):
            origin = layout.slots + edge * layout.slot_size
            edge = first = lowest_clear_bit(spans[finished, 2] | 1 << candidate)
            point = layout.slots + edge * layout.slot_size
            previous, energy = energy, leapfrog(memory, layout, rank, origin, point, step)
            steps += 1
            ratio = acceptance_ratio(energy - start_energy)
            tuning_statistic += symmetric_acceptance(ratio)
            largest_error = max(largest_error, energy - start_energy)
            if refines and not abs(energy - previous) <= TOLERANCE:
                severe, suspect = (
                    not energy - previous < DIVERGENCE,
                    steepest(memory, layout, point),
                )
                energy, cost, parts, valid = refine(
                    memory, layout, rank, origin, point, step, previous
                )
                gradients, added = gradients + cost, added + parts - 1
                if not valid:
                    divergent_coordinate, blocked = suspect if severe else -1, severe
                    break
                # The first step joins the doubling to the tree, and is no part of either.
                added_inside += parts - 1 if leaf else 0
                if added_inside > _MAX_ADDED_STEPS:
                    valid = False
                    break
                refined, rescued = refined + (parts > 1), rescued + (severe and parts > 1)
                ratio = acceptance_ratio(energy - start_energy)
            error = energy - start_energy
            if not -math.inf < error < DIVERGENCE or memory[layout.interrupt]:
                valid, divergent_coordinate, largest_error = (
                    False,
                    steepest(memory, layout, point),
                    math.inf,
                )
                break
            acceptance += min(1.0, ratio)
            new_weight += ratio
            if leaf == 0 or uniform(rng) * new_weight < ratio:
                candidate, candidate_energy = edge, energy
            # Each trailing one in the leaf's number completes a subtree.
            level = 0
            while valid and leaf >> level & 1:
                finished, level = finished - 1, level + 1
                older, before = spans[finished, 0], spans[finished, 1]
                if not turned and level >= shortest_tested:
                    turned = _join_turned(memory, layout, older, before, first, edge, step)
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
        left_energy, right_energy = (left_energy, energy) if forward else (energy, right_energy)
        if not turned and depth >= shortest_tested:
            turned = _join_turned(memory, layout, far, near, first, edge, step)
        if (turned and depth >= min_depth) or added > _MAX_ADDED_STEPS:
            break
    return Transition(
        chosen,
        chosen_energy,
        steps + gradients,
        depth,
        acceptance / steps,
        tuning_statistic / steps,
        largest_error,
        divergent_coordinate,
        refined,
        rescued,
        blocked,
    )
