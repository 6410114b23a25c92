"""One transition of Hamiltonian Monte Carlo with a set trajectory length (Neal 2011)."""

from __future__ import annotations

import math
from typing import Any

from jigo.mcmc.integrator import draw_momentum, leapfrog, steepest
from jigo.mcmc.nuts import Transition, acceptance_ratio, symmetric_acceptance
from jigo.mcmc.refinement import DIVERGENCE, TOLERANCE, refine
from jigo.mcmc.rng import uniform
from jigo.mcmc.simd import compiled
from jigo.mcmc.workspace import Workspace


@compiled
def fixed_transition(
    memory: Any,
    layout: Workspace,
    rank: int,
    slot: int,
    step_size: float,
    max_depth: int,
    length: float,
    refines: bool,
    rng: Any,
) -> Transition:
    """Follow a trajectory from the point in `slot`, and accept or reject its end.

    Its length is uniform between a half and three halves of `length`. With no such jitter, one
    near a multiple of pi would bring a normal coordinate back to where it was, or to its mirror
    image. The depth of the result is `max_depth` if it was cut to `2**max_depth` steps, and else 0.
    """
    # Rounding at random keeps the mean length when there are few steps.
    wanted = length * (0.5 + uniform(rng)) / step_size + uniform(rng)
    cut = not wanted < (1 << max_depth) + 1
    steps, depth = (1 << max_depth, max_depth) if cut else (max(1, int(wanted)), 0)
    # A step may have to be taken again, so two other slots take turns.
    last, target, other = slot, (slot + 1) % 3, (slot + 2) % 3
    energy = start_energy = draw_momentum(
        memory, layout, rank, layout.slots + slot * layout.slot_size, rng
    )
    ratio = tuning_statistic = largest_error = 0.0
    gradients = refined = rescued = 0
    divergent_coordinate, blocked = -1, False
    for _ in range(steps):
        start, end = (
            layout.slots + last * layout.slot_size,
            layout.slots + target * layout.slot_size,
        )
        previous, energy = energy, leapfrog(memory, layout, rank, start, end, step_size)
        gradients += 1
        # The whole trajectory says more about the step size than its end alone.
        tuning_statistic += symmetric_acceptance(acceptance_ratio(energy - start_energy)) / steps
        largest_error = max(largest_error, energy - start_energy)
        if refines and not abs(energy - previous) <= TOLERANCE:
            severe, suspect = not energy - previous < DIVERGENCE, steepest(memory, layout, end)
            energy, cost, parts, valid = refine(
                memory, layout, rank, start, end, step_size, previous
            )
            gradients += cost
            if not valid:
                ratio, divergent_coordinate, blocked = 0.0, suspect if severe else -1, severe
                break
            refined, rescued = refined + (parts > 1), rescued + (severe and parts > 1)
        if not -math.inf < energy - start_energy < DIVERGENCE or memory[layout.interrupt]:
            ratio, tuning_statistic, depth, divergent_coordinate = (
                0.0,
                0.0,
                0,
                steepest(memory, layout, end),
            )
            largest_error = math.inf
            break
        ratio = acceptance_ratio(energy - start_energy)
        last, target, other = target, other, target
    if uniform(rng) >= ratio:
        last, energy = slot, start_energy
    return Transition(
        last,
        energy,
        gradients,
        depth,
        min(1.0, ratio),
        tuning_statistic,
        largest_error,
        divergent_coordinate,
        refined,
        rescued,
        blocked,
    )
