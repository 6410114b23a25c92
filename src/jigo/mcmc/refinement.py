"""Leapfrog steps that are split where the energy error calls for it.

This is the deterministic form of WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025). A step of
size h is taken as 2**k leapfrog steps of size h / 2**k, for the least level k at which
max H - min H along them is within a tolerance. The step is reversible if the same search, made
backwards from its end, finds the same k. A trajectory must not cross a step that is not.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from jigo.mcmc.integrator import leapfrog
from jigo.mcmc.simd import compiled
from jigo.mcmc.workspace import Workspace

#: A step is refined if it changes the energy by more than this, which a tuned step on a Gaussian
#: very seldom does. Its parts must then meet the stricter tolerance.
TOLERANCE, _REFINED_TOLERANCE = 4.0, 2.0
#: An energy error above this is a divergence.
DIVERGENCE = 1000.0
#: The finest level.
MAX_HALVINGS = 10
#: Refinement works in the last slots of the workspace.
SPARE_SLOTS = 2
#: From this level on, looking for a discontinuity costs little beside the next level.
_FIRST_BISECTED = 2
#: What a search gives in place of a level.
_DISCONTINUOUS, _UNRESOLVED = -1, -2


class RefinedStep(NamedTuple):
    #: At the end of the step. It is infinite if the finest level did not resolve it.
    energy: float
    #: How many were evaluated, those of failed levels and of the backward search included.
    gradients: int
    #: The number of leapfrog steps that it consists of.
    parts: int
    reversible: bool


@compiled
def _search_level(
    memory: Any,
    layout: Workspace,
    rank: int,
    start: int,
    end: int,
    step: float,
    start_energy: float,
    levels: tuple[int, int],
) -> tuple[int, float, int]:
    """The least of `range(*levels)` within the tolerance, the energy at `end`, and the gradients.

    No level resolves a wall or a jump in the density, and trying them all would take about
    2**MAX_HALVINGS gradients. Bisection finds one in MAX_HALVINGS.
    """
    gradients = 0
    for level in range(levels[0], levels[1]):
        size, lowest, highest = step / (1 << level), start_energy, start_energy
        tolerance = _REFINED_TOLERANCE if level else TOLERANCE
        # The steps alternate between two slots, so that the last good point is kept.
        point, energy, spare = start, start_energy, layout.size - layout.slot_size
        target, other = (spare, end) if level else (end, spare)
        left = 1 << level
        while left:
            after = leapfrog(memory, layout, rank, point, target, size)
            gradients += 1
            if not highest - tolerance <= after <= lowest + tolerance:
                break
            lowest, highest = min(lowest, after), max(highest, after)
            point, energy, target, other, left = target, after, other, target, left - 1
        if not left:
            return level, energy, gradients
        if _FIRST_BISECTED <= level < MAX_HALVINGS:
            smooth = False
            for finer in range(level + 1, MAX_HALVINGS + 2):
                # The last round steps over what is left of the bracket.
                size = step / (1 << min(finer, MAX_HALVINGS))
                after = leapfrog(memory, layout, rank, point, target, size)
                gradients += 1
                smooth = abs(after - energy) <= tolerance
                if smooth:
                    point, energy, target, other = target, after, other, target
            if not smooth:
                return _DISCONTINUOUS, math.inf, gradients
    return _UNRESOLVED, math.inf, gradients


@compiled
def refine(
    memory: Any,
    layout: Workspace,
    rank: int,
    start: int,
    end: int,
    step: float,
    start_energy: float,
) -> RefinedStep:
    """Take again, from `start` to `end`, a step whose energy error was beyond `TOLERANCE`.

    Across a discontinuity it stays one leapfrog step, so a chain can still cross a small jump.
    """
    levels = 1, MAX_HALVINGS + 1
    level, energy, gradients = _search_level(
        memory, layout, rank, start, end, step, start_energy, levels
    )
    if level < 0:
        energy, gradients = leapfrog(memory, layout, rank, start, end, step), gradients + 1
        if level == _UNRESOLVED or not abs(energy - start_energy) < DIVERGENCE:
            return RefinedStep(math.inf, gradients, 1, True)
    # The level that was found passes backwards too, so only the coarser ones need trying.
    levels, expected = ((0, level), _UNRESOLVED) if level > 0 else (levels, _DISCONTINUOUS)
    spare = layout.size - SPARE_SLOTS * layout.slot_size
    found, _, more = _search_level(memory, layout, rank, end, spare, -step, energy, levels)
    return RefinedStep(energy, gradients + more, 1 << max(level, 0), found == expected)
