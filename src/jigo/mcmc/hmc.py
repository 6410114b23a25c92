"""One transition of Hamiltonian Monte Carlo with a set trajectory length (Neal 2011)."""

from __future__ import annotations

import math
from typing import Any

from jigo.mcmc.integrator import draw_momentum, leapfrog, steepest
from jigo.mcmc.nuts import DIVERGENCE, Transition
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
    other = 0 if slot else 1
    start, end = at.slots + slot * at.slot_size, at.slots + other * at.slot_size
    energy = start_energy = draw_momentum(memory, at, rank, start, rng)
    ratio = balance = largest_error = 0.0
    for step in range(steps):
        energy = leapfrog(memory, at, rank, end if step else start, end, step_size)
        error = energy - start_energy
        if not -math.inf < error < DIVERGENCE or memory[at.interrupt]:
            culprit = steepest(memory, at, end)
            return Transition(slot, start_energy, step + 1, 0, 0.0, 0.0, math.inf, culprit)
        ratio = math.exp(min(-error, 600.0))
        # The whole trajectory says more about the step size than its end alone.
        balance += 2 * min(1.0, ratio) / (1 + ratio) / steps
        largest_error = max(largest_error, error)
    if uniform(rng) >= ratio:
        other, energy = slot, start_energy
    return Transition(other, energy, steps, depth, min(1.0, ratio), balance, largest_error, -1)
