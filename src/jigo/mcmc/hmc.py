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
    at: Workspace,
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
    energy = start_energy = draw_momentum(memory, at, rank, at.slots + slot * at.slot_size, rng)
    ratio = tuning_statistic = largest_error = 0.0
    gradients = refined = rescued = 0
    culprit, blocked = -1, False
    for _ in range(steps):
        start, end = at.slots + last * at.slot_size, at.slots + target * at.slot_size
        previous, energy = energy, leapfrog(memory, at, rank, start, end, step_size)
        gradients += 1
        # The whole trajectory says more about the step size than its end alone.
        tuning_statistic += symmetric_acceptance(acceptance_ratio(energy - start_energy)) / steps
        largest_error = max(largest_error, energy - start_energy)
        if refines and not abs(energy - previous) <= TOLERANCE:
            severe, suspect = not energy - previous < DIVERGENCE, steepest(memory, at, end)
            energy, cost, parts, valid = refine(memory, at, rank, start, end, step_size, previous)
            gradients += cost
            if not valid:
                ratio, culprit, blocked = 0.0, suspect if severe else -1, severe
                break
            refined, rescued = refined + (parts > 1), rescued + (severe and parts > 1)
        if not -math.inf < energy - start_energy < DIVERGENCE or memory[at.interrupt]:
            ratio, tuning_statistic, depth, culprit = 0.0, 0.0, 0, steepest(memory, at, end)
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
        culprit,
        refined,
        rescued,
        blocked,
    )
