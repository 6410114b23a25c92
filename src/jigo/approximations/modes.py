"""The maximum of a log density by restarted BFGS, or the reason why there is none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from jigo.approximations.evaluation import LogDensity
from jigo.approximations.lbfgs import (
    LARGEST_DENSE,
    OptimizeResult,
    Point,
    ValueAndGradient,
    maximise,
)

_ROUNDS, _STEPS, _TOLERANCE = 12, 400, 1e-15
#: A change in the log density below this is ignored.
_NEGLIGIBLE = 1e-7
#: Longer steps on a log or logit scale could land on the plateau next to a bound.
_BOUNDED_STEP = 2.0
#: A number on either side of a kink at 0.
_TINY = 1e-150


class Mode(NamedTuple):
    position: np.ndarray
    value: float
    #: "spike": the density grows without limit. "escape": it levels off towards infinity.
    #: "ridge": other points are as high. "unfinished": the search was still gaining.
    kind: Literal["peak", "spike", "escape", "ridge", "unfinished"]
    #: The distance over which the density changes along each coordinate.
    widths: np.ndarray
    #: For all but a peak, how much each coordinate contributes to the failure.
    blame: np.ndarray


@dataclass(frozen=True)
class ModeFinder:
    """Maximises a log density from several starts, and classifies the result.

    Attributes:
        bounded: which coordinates are on a log or logit scale.
        values: the parameters' values at rows of positions, which tells a bound from infinity.
    """

    density: LogDensity
    bounded: np.ndarray
    values: Callable[[np.ndarray], np.ndarray]

    def at(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self.density(position[None])
        return values[0], gradients[0]

    def best(self, starts: np.ndarray) -> Mode:
        """The best mode that is reached from `starts`. A spike counts only if all end in one."""
        modes = sorted(map(self._local_mode, starts), key=lambda m: (m.kind == "spike", -m.value))
        best = modes[0]
        if best.kind == "spike":
            return best
        if (ray := self._escape_ray(best, starts[0])) is not None:
            return best._replace(kind="escape", blame=np.abs(ray))
        for other in modes[1:]:
            between = self.at((best.position + other.position) / 2)[0]
            level = max(abs(best.value - other.value), abs(best.value - between)) < _NEGLIGIBLE
            here, there = self.values(np.array([best.position, other.position]))
            if level and not np.allclose(here, there, rtol=1e-2, atol=1e-2):
                return best._replace(kind="ridge", blame=np.abs(best.position - other.position))
        return best

    def _maximise(
        self, function: ValueAndGradient, position: np.ndarray, scale: np.ndarray
    ) -> OptimizeResult:
        reach = np.where(self.bounded, _BOUNDED_STEP, np.inf) if self.bounded.any() else None
        steps = _STEPS + 10 * min(len(position), LARGEST_DENSE)
        return maximise(function, position, scale, steps=steps, tolerance=_TOLERANCE, reach=reach)

    def _local_mode(self, position: np.ndarray) -> Mode:
        """Restart BFGS with newly measured scales, until that gains nothing."""
        point, widths = Point(position, *self.at(position)), np.ones(len(position))
        kinked = self._kinks_at_zero(position)
        for count in range(_ROUNDS):
            before = point.value
            widths, blocked = self._curvature_widths(point, widths)
            if count and (blame := self._spike_blame(point, widths)).any():
                return Mode(point.position, point.value, "spike", widths, blame)
            scale = np.where(blocked, 0.0, widths)
            if kinked.any():
                point = self._maximise_with_kinks(point.position, scale, kinked)
            else:
                result = self._maximise(self.at, point.position, scale)
                point = result.top
                widths = widths if len(widths) <= LARGEST_DENSE else result.scale
            if point.value == np.inf or np.abs(point.position).max() > 1 / _TINY**0.5:
                return Mode(point.position, point.value, "spike", widths, np.abs(point.position))
            point = self._away_from_bounds(point)
            if count and point.value - before < 0.01 * _NEGLIGIBLE + 1e-13 * abs(before):
                return Mode(point.position, point.value, "peak", widths, 0 * widths)
        blame = np.abs(point.gradient * widths)
        return Mode(point.position, point.value, "unfinished", widths, blame)

    def _curvature_widths(self, point: Point, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step along each axis that loses about 1/2, and whether a boundary blocks ascent."""
        position, size = point.position, len(guess)
        if size > LARGEST_DENSE:
            return guess, np.zeros(size, bool)
        widest = np.where(self.bounded, _BOUNDED_STEP, 1e6 * (1 + np.abs(position)))
        widths, pending, axes = np.minimum(guess, widest), np.arange(size), np.eye(size)
        for _ in range(40):
            steps = axes[pending] * widths
            drops = point.value - self.density(position + np.vstack([steps, -steps]))[0]
            ahead, behind = np.where(np.isfinite(drops), drops, np.nan).reshape(2, -1)
            mean = (ahead + behind) / 2
            drop = np.abs(np.where(np.isnan(mean), np.fmax(ahead, behind), mean))
            factor = np.where(np.isnan(drop), 0.1, np.clip(np.sqrt(0.5 / drop), 1e-2, 30))
            old = widths[pending]
            widths[pending] = np.minimum(old * factor, widest[pending])
            pending = pending[np.abs(np.log(widths[pending] / old)) > 1]
            if not len(pending):
                break
        nudges = axes * 1e-9 * np.sign(point.gradient) * widths
        return widths, ~np.isfinite(self.density(position + nudges)[0])

    def _spike_blame(self, point: Point, widths: np.ndarray) -> np.ndarray:
        """The slopes that remain where floating point, and not the density, ended the search."""
        size, slopes = np.abs(point.position), np.abs(point.gradient)
        steep = self.bounded & (slopes > 1e-2)
        if (widths < 1e-11 * size).any() and (slopes * widths).max() > 1e-2:
            return steep * size if steep.any() else size / widths
        return steep * size * (size > 30)

    def _away_from_bounds(self, point: Point) -> Point:
        """Next to a bound the slope is too small to see, so look at points further in."""
        for k in np.flatnonzero(self.bounded & (np.abs(point.position) > 8))[:LARGEST_DENSE]:
            positions = np.tile(point.position, (16, 1))
            positions[:, k] *= np.arange(16) / 16
            values, gradients = self.density(positions)
            best = np.argmax(np.where(np.isfinite(values), values, -np.inf))
            if values[best] > point.value + 0.01 * _NEGLIGIBLE:
                point = Point(positions[best], values[best], gradients[best])
        return point

    def _one_sided_gradients(self, position: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The gradients with the chosen coordinates just below 0, and just above it."""
        return self.density(np.where(chosen, [[-_TINY], [_TINY]], position))[1]

    def _kinks_at_zero(self, position: np.ndarray) -> np.ndarray:
        below, above = self._one_sided_gradients(position, ~self.bounded)
        return below - above > 1e-12 * np.abs(above) + _TINY**0.5

    def _maximise_with_kinks(
        self, position: np.ndarray, scale: np.ndarray, kinked: np.ndarray
    ) -> Point:
        """Maximise with each kinked coordinate held to one side of 0, then choose sides anew.

        As a square, `sign * root**2`, such a coordinate has a smooth maximum at the kink.
        """
        for _ in range(_ROUNDS):
            resting = kinked & (position == 0)
            below, above = self._one_sided_gradients(position, resting)
            leaving = resting * np.where(above > 0, above, np.minimum(below, 0))
            position = position + 0.1 * scale * np.tanh(leaving * scale)
            signs = np.sign(position)

            def unfold(roots: np.ndarray, signs: np.ndarray = signs) -> np.ndarray:
                return np.where(kinked, signs * roots * roots, roots)

            def folded(roots: np.ndarray, signs: np.ndarray = signs) -> tuple[float, np.ndarray]:
                value, gradient = self.at(unfold(roots))
                return value, np.where(kinked, 2 * signs * roots * gradient, gradient)

            roots = np.where(kinked, np.sqrt(np.abs(position)), position)
            root_scale = np.where(kinked, np.sqrt(np.abs(position) + scale) - roots, scale)
            position = unfold(self._maximise(folded, roots, root_scale).top.position)
            arrived = kinked & (np.abs(position) < 1e-8 * scale)
            position[arrived] = 0.0
            below, above = self._one_sided_gradients(position, arrived)
            if not (arrived & (np.maximum(above, -below) * scale > 1e-7)).any():
                break
        return Point(position, *self.at(position))

    def _escape_ray(self, mode: Mode, start: np.ndarray) -> np.ndarray | None:
        """A direction in which values grow without end and the density never falls, if any.

        A search that starts beyond a true peak comes back to it. On a slope that levels off it
        stays out, and the difference between the two ends points down that slope.
        """
        top, size = mode.position, np.abs(self.values(mode.position[None]))
        travelled = top - start
        rays = [np.where(self.bounded, 0.0, top), travelled]
        beyond = top + np.where(self.bounded, np.clip(travelled, -2, 2), 0.5 * travelled)
        if np.isfinite(self.at(beyond)[0]):
            rays.append(self._local_mode(beyond).position - top)
        if len(top) <= LARGEST_DENSE:
            rays += list(np.diag(np.sign(top) * np.where(self.bounded, 0.1, np.abs(top))))
        for ray in rays:
            positions = top + np.outer([-1e3, -10, 1, 10, 1e3, 1e6], ray)
            # The allowance grows with the square of the distance, as the ray's own error does.
            level = mode.value - self.density(positions)[0] < [1e-3] * 5 + [1e3]
            # Far out on a log scale the density may overflow, which says nothing against the ray.
            level[4:] |= (self.bounded * np.abs(positions[4:])).max(1) > 30
            grown = ~(np.abs(self.values(positions[4:5])) < 10 * (1 + size))
            if level[2:].all() and not level[:2].all() and grown.any():
                return ray
        return None
