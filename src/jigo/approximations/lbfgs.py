"""BFGS and L-BFGS for functions with kinks, and with regions where they are not finite.

SciPy's line searches ask for the strong Wolfe conditions, which a kink cannot meet, and give up at
an infinite value. With the weak conditions, BFGS converges on such functions too (Lewis and
Overton, 2013).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
#: Up to this many coordinates the whole inverse Hessian is kept, and beyond it a few last steps.
LARGEST_DENSE, _HISTORY = 300, 12
_WOLFE_C1, _WOLFE_C2, _TRIALS = 1e-4, 0.9, 60
_ROUNDING = 1e-14


class Point(NamedTuple):
    position: np.ndarray
    value: float
    gradient: np.ndarray


class OptimizeResult(NamedTuple):
    top: Point
    #: False if the steps ran out first.
    finished: bool
    #: The value after each step.
    values: list[float]
    #: The distance over which the function changes along each coordinate, as far as it was learnt.
    scale: np.ndarray


class _Bfgs:
    """The BFGS estimate of the inverse Hessian. `sy` is step · change in gradient."""

    def __init__(self, diagonal: np.ndarray) -> None:
        self.matrix = np.diag(diagonal)

    @property
    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal()

    def apply(self, gradient: np.ndarray) -> np.ndarray:
        return self.matrix @ gradient

    def update(self, step: np.ndarray, change: np.ndarray, sy: float) -> None:
        mapped = self.matrix @ change
        other = ((1 + change @ mapped / sy) / 2 * step - mapped) / sy
        self.matrix += np.array([step, other]).T @ np.array([other, step])


class _Lbfgs:
    """L-BFGS, on a diagonal that is learnt as well (Gilbert and Lemaréchal, 1989)."""

    def __init__(self, diagonal: np.ndarray) -> None:
        self.diagonal = diagonal
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY)

    def apply(self, gradient: np.ndarray) -> np.ndarray:
        direction, weights = gradient.copy(), []
        for step, change, sy in reversed(self.pairs):
            weights.append(step @ direction / sy)
            direction -= weights[-1] * change
        direction *= self.diagonal
        for step, change, sy in self.pairs:
            direction += (weights.pop() - change @ direction / sy) * step
        return direction

    def update(self, step: np.ndarray, change: np.ndarray, sy: float) -> None:
        self.pairs.append((step, change, sy))
        old = self.diagonal
        shares = step * step / old
        curvature = (old @ change**2 * (1 - shares / shares.sum()) / old + change**2) / sy
        self.diagonal = np.where((curvature > 0) & (curvature < np.inf), 1 / curvature, old)


def _line_search(
    function: ValueAndGradient, start: Point, direction: np.ndarray, longest: float
) -> Point:
    """A point along `direction` that meets the weak Wolfe conditions, or else the best seen."""
    slope, best = start.gradient @ direction, start
    low, high, length = 0.0, math.inf, min(1.0, longest)
    for _ in range(_TRIALS):
        position = start.position + length * direction
        value, gradient = function(position)
        gain, new_slope = value - start.value, gradient @ direction
        if value == math.inf:
            return Point(position, value, gradient)
        # Close to the maximum, the gain is lost in rounding while the slope still tells.
        level = gain >= -_ROUNDING * abs(value) and abs(new_slope) <= _WOLFE_C2 * slope
        if math.isfinite(gain + new_slope) and (level or gain > _WOLFE_C1 * length * slope):
            best, low = Point(position, value, gradient), length
            if new_slope <= _WOLFE_C2 * slope or length >= longest:
                break
        else:
            high = length
        if high == math.inf:
            length = min(4 * length, longest)
        elif low:
            length = (low + high) / 2
        else:
            parabola = 0.5 * length * slope / (length * slope - gain)
            length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
            if length * slope < 0.01 * _ROUNDING * abs(start.value):
                break
    return best


def maximise(
    function: ValueAndGradient,
    position: np.ndarray,
    scale: np.ndarray,
    *,
    steps: int,
    tolerance: float,
    reach: np.ndarray | None = None,
) -> OptimizeResult:
    """Maximise until neither the last step gained `tolerance` nor the next one promises to.

    Args:
        scale: a guess at the distance over which the function changes along each coordinate.
        reach: the furthest that one step may move each coordinate.
    """
    point, values, gain = Point(position, *function(position)), [], 0.0
    inverse = (_Bfgs if len(position) <= LARGEST_DENSE else _Lbfgs)(scale * scale)
    for count in range(steps):
        direction = inverse.apply(point.gradient)
        slope = point.gradient @ direction
        if not (0 < slope < math.inf and point.value < math.inf) or max(slope, gain) < tolerance:
            break
        if count == 0:
            direction /= max(1.0, math.sqrt(slope / len(position)))
        longest = math.inf if reach is None else 1 / np.abs(direction / reach).max()
        new = _line_search(function, point, direction, longest)
        if new is point:
            break
        step, change = new.position - point.position, point.gradient - new.gradient
        if 0 < (sy := step @ change) < math.inf:
            inverse.update(step, change, sy)
        point, gain = new, new.value - point.value
        values.append(point.value)
    learnt = np.sqrt(inverse.diagonal)
    return OptimizeResult(point, len(values) < steps, values, np.where(learnt > 0, learnt, scale))
