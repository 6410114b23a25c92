"""Random numbers from four words of state: NumPy's SFC64, and a ziggurat for normals.

Handing a NumPy generator to Numba takes longer than the whole warm-up of a small model, and each
number would then cost a call through a pointer.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jigo.mcmc.simd import compiled

#: Where the base layer of the 256 ends, and the area of each (Marsaglia and Tsang 2000).
_EDGE, _AREA = 3.6541528853610088, 0.00492867323399
_ULP = 2.0**-53


def _layers() -> np.ndarray:
    """The half-width of each layer under exp(-x**2 / 2), from the bottom up, and then 0."""
    widths = [_AREA * math.exp(0.5 * _EDGE**2), _EDGE]
    for _ in range(254):
        widths.append(
            math.sqrt(-2 * math.log(_AREA / widths[-1] + math.exp(-0.5 * widths[-1] ** 2)))
        )
    return np.array([*widths, 0.0])


_WIDTHS = _layers()


def streams(seed: int | None, count: int) -> np.ndarray:
    """The states of `count` independent generators. The first ones do not depend on `count`."""
    return np.random.SeedSequence(seed).generate_state(4 * count, np.uint64).reshape(count, 4)


@compiled
def bits(rng: Any) -> Any:
    result = rng[0] + rng[1] + rng[3]
    rng[3] += np.uint64(1)
    rng[0] = rng[1] ^ (rng[1] >> np.uint64(11))
    rng[1] = rng[2] + (rng[2] << np.uint64(3))
    rng[2] = ((rng[2] << np.uint64(24)) | (rng[2] >> np.uint64(40))) + result
    return result


@compiled
def uniform(rng: Any) -> float:
    """A number in [0, 1)."""
    return np.int64(bits(rng) >> np.uint64(11)) * _ULP


@compiled
def _beyond_the_edge(rng: Any) -> float:
    while True:
        excess = -math.log1p(-uniform(rng)) / _EDGE
        if excess * excess < -2 * math.log1p(-uniform(rng)):
            return _EDGE + excess


@compiled
def normal(rng: Any) -> float:
    while True:
        word = np.int64(bits(rng))
        layer = word & 255
        x = ((word >> 10) + 0.5) * _ULP * _WIDTHS[layer]
        if abs(x) < _WIDTHS[layer + 1]:
            return x
        if layer == 0:
            return math.copysign(_beyond_the_edge(rng), x)
        below, above = (
            math.exp(-0.5 * _WIDTHS[layer] ** 2),
            math.exp(-0.5 * _WIDTHS[layer + 1] ** 2),
        )
        if below + uniform(rng) * (above - below) < math.exp(-0.5 * x * x):
            return x
