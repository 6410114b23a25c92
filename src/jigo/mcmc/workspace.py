"""One chain's working memory: one array of doubles, and the offsets of its parts."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from jigo.mcmc.simd import WIDTH

#: The directions of the metric are handled this many at a time.
GROUP = 4


class Workspace(NamedTuple):
    """Sizes, and offsets into the memory. Vectors are padded with zeros to `width`."""

    dimension: int
    width: int
    largest_rank: int
    #: The address of each kernel, and of its data.
    density: tuple[int, int]
    report: tuple[int, int]
    #: What the kernels work with.
    scratch: int
    #: Another thread sets this to end a transition early. It is no part of the chain's state.
    interrupt: int
    settings: int
    reported: int
    #: The inverse metric is diag(variances) + basis.T @ diag(excess) @ basis.
    variances: int
    basis: int
    excess: int
    #: One number for each direction of the metric, for use within a step.
    weights: int
    #: Points in phase space start at `slots`, `slot_size` apart, each with its position first.
    slots: int
    slot_size: int
    #: Within a slot. The log density stands just before the gradient.
    momentum: int
    gradient: int
    #: `basis @ momentum` and `basis @ gradient`.
    momentum_along: int
    gradient_along: int
    size: int


def _padded(size: int) -> int:
    return size + -size % WIDTH


@functools.lru_cache(maxsize=8)
def plan_workspace(
    dimension: int,
    largest_rank: int,
    slots: int,
    kernels: tuple[tuple[int, int], tuple[int, int]],
    kernel_sizes: tuple[int, int, int],
) -> Workspace:
    """`kernel_sizes` are those of the scratch space, the settings and the report."""
    width, rank = _padded(dimension), _padded(largest_rank)
    sizes = (kernel_sizes[0], 0, *kernel_sizes[1:], width, rank * width, rank, rank)
    starts = itertools.accumulate((_padded(size) + WIDTH for size in sizes), initial=0)
    scratch, interrupt, settings, reported, variances, basis, excess, weights, first_slot = starts
    gradient = 2 * width + WIDTH
    slot_size = gradient + width + 2 * rank + WIDTH
    return Workspace(
        dimension,
        width,
        largest_rank,
        *kernels,
        scratch,
        interrupt,
        settings,
        reported,
        variances,
        basis,
        excess,
        weights,
        first_slot,
        slot_size,
        momentum=width,
        gradient=gradient,
        momentum_along=gradient + width,
        gradient_along=gradient + width + rank,
        size=first_slot + slots * slot_size,
    )
