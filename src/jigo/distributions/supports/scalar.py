"""The Support interface, and the sets of single numbers."""

import math
from typing import Any

import numpy as np

from jigo.distributions import ops
from jigo.distributions.ops import Array, Shape
from jigo.distributions.special import LOG_2
from jigo.errors import ModelError

# Wide enough for values that were normalised in float32.
TOLERANCE = 1e-6


class Support:
    """A set of numbers, vectors or matrices, whose members have ``event_ndim`` axes."""

    event_ndim: int = 0
    discrete: bool = False
    #: Arrays, or None where there is no bound.
    low: Any = None
    high: Any = None

    @property
    def description(self) -> str:
        """A member in words, such as "a whole number of at least 0"."""
        raise NotImplementedError

    @property
    def fixed(self) -> bool:
        """Whether no bound depends on a parameter."""
        return not ops.traced(self.low, self.high)

    def contains(self, x: Array) -> Array:
        """Whether each batch element is a member. NaN never is."""
        raise NotImplementedError

    def admits(self, x: Array) -> Array | bool:
        """The part of ``contains`` that traced parameters need, since a density would miss it."""
        return self.contains(x)

    def interior(self, event_shape: Shape) -> Array:
        """A member away from the boundary, to stand in for values that will be masked."""
        return self.constrain(np.zeros(self.free_shape(event_shape)))[0]

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained array for a value of this shape."""
        return tuple(shape)

    def constrain(self, u: Array) -> tuple[Array, Array]:
        """Map u into the set. Returns the value and the log Jacobian, summed to a scalar."""
        raise ModelError(
            f"A parameter that must be {self.description} has no unconstrained form. "
            "Give it a continuous distribution, or sum it out with jg.Mixture."
        )

    def unconstrain(self, x: Array) -> np.ndarray:
        """The inverse of ``constrain``, in NumPy. Leading axes pass through."""
        return np.asarray(self.constrain(x)[0])

    def __repr__(self) -> str:
        return f"<support: {self.description}>"


def _bound(value: Any, infinity: float) -> Array | None:
    if value is None or ops.traced(value):
        return value
    value = np.asarray(value, float)
    return None if value.size and ops.always(value == infinity) else value[()]


def _show(bound: Any, which: str) -> str:
    if ops.traced(bound) or not bound.size or np.any(bound != bound.flat[0]):
        return f"its {which} bound"
    return f"{bound.flat[0]:.12g}"


def partly_infinite(bound: Array | None) -> bool:
    return bound is not None and not ops.traced(bound) and bool(np.isinf(bound).any())


class Interval(Support):
    """Finite numbers between two bounds. None, or an infinite element, means no bound.

    One bound is reached through exp, and two through the logistic function.
    """

    def __init__(
        self, low: Any = None, high: Any = None, *, open_low: bool = False, open_high: bool = False
    ) -> None:
        self.low, self.high = _bound(low, -np.inf), _bound(high, np.inf)
        self.open_low, self.open_high = open_low, open_high

    @property
    def description(self) -> str:
        noun = "a whole number" if self.discrete else "a number"
        limits = []
        if self.low is not None:
            limits.append(
                ("above " if self.open_low else "of at least ") + _show(self.low, "lower")
            )
        if self.high is not None:
            words = "below " if self.open_high else "at most " if limits else "of at most "
            limits.append(words + _show(self.high, "upper"))
        if not limits:
            return noun if self.discrete else "a finite number"
        return f"{noun} {' and '.join(limits)}"

    def admits(self, x: Array) -> Array | bool:
        inside: Array | bool = True
        if self.low is not None:
            inside = x > self.low if self.open_low else x >= self.low
        if self.high is not None:
            below = x < self.high if self.open_high else x <= self.high
            inside = below if inside is True else inside & below
        return inside

    def contains(self, x: Array) -> Array:
        inside, admitted = ops.abs(x) < np.inf, self.admits(x)
        inside = inside if admitted is True else inside & admitted
        return inside & (ops.floor(x) == x) if self.discrete else inside

    def limits(self) -> tuple[Any, Any]:
        """The bounds, with infinities in place of None."""
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def _finite_limits(self) -> tuple[Array, Array, Array, Array]:
        """Where each bound exists, and the bounds with finite stand-ins elsewhere."""
        low, high = self.limits()
        has_low, has_high = low > -np.inf, high < np.inf
        low = ops.where(has_low, low, ops.where(has_high, high - 2, -1.0))
        return has_low, has_high, low, ops.where(has_high, high, low + 2)

    def interior(self, event_shape: Shape = ()) -> Array:
        _, _, low, high = self._finite_limits()
        middle = ops.constant((low + high) / 2)
        return ops.floor(middle) if self.discrete else middle

    def constrain(self, u: Array) -> tuple[Array, Array]:
        if self.discrete:
            return super().constrain(u)
        if not (partly_infinite(self.low) or partly_infinite(self.high)):
            x, log_slope = _squeeze(u, self.low, self.high)
            return x, ops.sum(log_slope)
        has_low, has_high, low, high = self._finite_limits()
        above, below = _squeeze(u, low, None), _squeeze(u, None, high)
        between = _squeeze(u, low, high)
        x, log_slope = (
            ops.where(
                has_low, ops.where(has_high, both, lower), ops.where(has_high, upper, neither)
            )
            for both, lower, upper, neither in zip(between, above, below, (u, 0.0), strict=True)
        )
        return x, ops.sum(log_slope)

    def unconstrain(self, x: Array) -> np.ndarray:
        if self.discrete:
            return super().unconstrain(x)
        x = np.asarray(x, float)
        low, high = (np.asarray(bound) for bound in self.limits())
        has_low, has_high = low > -np.inf, high < np.inf
        u = np.where(has_low, ops.log(x - low), 0.0) - np.where(has_high, ops.log(high - x), 0.0)
        return np.where(has_low | has_high, u, x)


def _squeeze(u: Array, low: Any, high: Any) -> tuple[Array, Array | float]:
    """An increasing map onto an interval, and the log of its slope."""
    if low is None and high is None:
        return u, 0.0
    if high is None:
        return ops.exp(u) if ops.never(low != 0) else low + ops.exp(u), u
    if low is None:
        return high - ops.exp(-u), -u
    size = ops.abs(u)
    small = ops.exp(-size)
    # Measuring from the nearer bound keeps its digits, and keeps the value inside.
    distance = (high - low) * (small / (1 + small))
    x = ops.where(u >= 0, high - distance, low + distance)
    return x, ops.log(high - low) - size - 2 * ops.log1p(small)


class Integers(Interval):
    """Whole numbers between two bounds."""

    discrete = True


class ExtendedReal(Support):
    """Any number or infinity, as for logits and optional bounds."""

    def __init__(self, allow_positive_infinity: bool = True) -> None:
        self.allow_positive_infinity = allow_positive_infinity

    @property
    def description(self) -> str:
        return "a number" if self.allow_positive_infinity else "a finite number or -inf"

    def contains(self, x: Array) -> Array:
        return x == x if self.allow_positive_infinity else x < np.inf

    def admits(self, x: Array) -> Array | bool:
        return True


class Circular(Interval):
    """Angles in radians. Any finite angle is a member, and parameters come back in [-π, π].

    The unconstrained form is a point in the plane, so there is no seam for a sampler to meet. Its
    squared radius gets a Gamma density with mean 1, a ring that keeps it away from the origin.
    """

    description = "a finite angle in radians"
    _RING = 16

    def __init__(self) -> None:
        super().__init__(-math.pi, math.pi)

    def admits(self, x: Array) -> Array | bool:
        return True

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape, 2)

    def constrain(self, u: Array) -> tuple[Array, Array]:
        across, up, k = u[..., 0], u[..., 1], self._RING
        square = across * across + up * up
        log_ring = (
            (k - 1) * ops.log(square) - k * square + (LOG_2 + k * math.log(k) - math.lgamma(k))
        )
        return ops.arctan2(up, across), ops.sum(log_ring)

    def unconstrain(self, x: Array) -> np.ndarray:
        return np.stack([np.cos(x), np.sin(x)], axis=-1)


real = Interval()
extended_real = ExtendedReal()
positive = Interval(0, open_low=True)
nonnegative = Interval(0)
unit_interval = Interval(0, 1)
circular = Circular()
integer = Integers()
count = Integers(0)
binary = Integers(0, 1)
