"""Sets of vectors."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jigo.distributions import ops
from jigo.distributions.ops import Array, Shape
from jigo.distributions.special import log_sigmoids
from jigo.distributions.supports.scalar import (
    TOLERANCE,
    Interval,
    Support,
    count,
    partly_infinite,
    positive,
    real,
)
from jigo.errors import ModelError


class Vectors(Support):
    """Vectors whose elements each lie in a support of numbers."""

    event_ndim = 1

    def __init__(self, element: Support) -> None:
        self.element, self.discrete = element, element.discrete
        self.low, self.high = element.low, element.high

    @property
    def description(self) -> str:
        return f"a vector in which each element is {self.element.description}"

    def contains(self, x: Array) -> Array:
        return ops.all(self.element.contains(x), axis=-1)

    def admits(self, x: Array) -> Array | bool:
        return self.element.admits(x)

    def interior(self, event_shape: Shape) -> Array:
        inner = self.element.interior(event_shape[1:])
        return inner + np.zeros(event_shape)

    def free_shape(self, shape: Shape) -> Shape:
        return self.element.free_shape(shape)

    def constrain(self, u: Array) -> tuple[Array, Array]:
        return self.element.constrain(u)

    def unconstrain(self, x: Array) -> np.ndarray:
        return self.element.unconstrain(x)


class Series(Vectors):
    """Sequences of members of any support, along the axis before the members' own."""

    def __init__(self, element: Support) -> None:
        super().__init__(element)
        self.event_ndim = element.event_ndim + 1

    @property
    def description(self) -> str:
        return f"a series in which each step is {self.element.description}"


class Product(Support):
    """Vectors whose elements each lie in a support of their own."""

    event_ndim = 1

    def __init__(self, members: Sequence[Support]) -> None:
        self.members, self.discrete = members, all(member.discrete for member in members)

    @property
    def description(self) -> str:
        return f"a vector of {'; '.join(member.description for member in self.members)}"

    @property
    def fixed(self) -> bool:
        return all(member.fixed for member in self.members)

    def contains(self, x: Array) -> Array:
        inside = (member.contains(x[..., d]) for d, member in enumerate(self.members))
        return functools.reduce(operator.and_, inside)

    def interior(self, event_shape: Shape) -> Array:
        return _side_by_side([member.interior(()) for member in self.members])

    def free_shape(self, shape: Shape) -> Shape:
        if any(member.discrete or member.free_shape(()) for member in self.members):
            raise ModelError(
                f"A parameter cannot be {self.description}. Declare each element on its own."
            )
        return tuple(shape)

    def constrain(self, u: Array) -> tuple[Array, Array]:
        parts = [member.constrain(u[..., d]) for d, member in enumerate(self.members)]
        return _side_by_side([x for x, _ in parts]), ops.add_all(change for _, change in parts)

    def unconstrain(self, x: Array) -> np.ndarray:
        return np.stack([s.unconstrain(x[..., d]) for d, s in enumerate(self.members)], axis=-1)


def _side_by_side(arrays: Sequence[Array]) -> Array:
    zeros = np.zeros(np.broadcast_shapes(*map(np.shape, arrays)))
    return ops.stack([x + zeros for x in arrays], axis=-1)


class Counts(Support):
    """Vectors of counts with a given total."""

    event_ndim, discrete = 1, True

    def __init__(self, total: Array) -> None:
        self.high = total

    @property
    def description(self) -> str:
        return "a vector of whole numbers of at least 0 that add up to total_count"

    def contains(self, x: Array) -> Array:
        return ops.all(count.contains(x), axis=-1) & (ops.sum(x, axis=-1) == self.high)

    def interior(self, event_shape: Shape) -> Array:
        return ops.expand_dims(self.high, -1) * (np.arange(event_shape[0]) == 0)


class Simplex(Support):
    """Probability vectors, by stick breaking.

    The unconstrained coordinates of a Dirichlet are then independent, and 0 maps to the centre.
    """

    event_ndim = 1
    description = "a vector of numbers of at least 0 that add up to 1"

    def contains(self, x: Array) -> Array:
        return ops.all(x >= 0, axis=-1) & (ops.abs(ops.sum(x, axis=-1) - 1) <= TOLERANCE)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def log_constrain(self, u: Array) -> Array:
        """The logarithm of the vector, which stays finite when an element underflows."""
        log_taken, log_left = log_sigmoids(u - np.log(np.arange(u.shape[-1], 0, -1)))
        zero = np.zeros((*u.shape[:-1], 1))
        log_stick = ops.concatenate([zero, ops.cumsum(log_left, axis=-1)], axis=-1)
        return log_stick + ops.concatenate([log_taken, zero], axis=-1)

    def constrain(self, u: Array) -> tuple[Array, Array]:
        log_x = self.log_constrain(u)
        return ops.exp(log_x), ops.sum(log_x)

    def unconstrain(self, x: Array) -> np.ndarray:
        x = np.asarray(x, float)
        rest = np.cumsum(x[..., :0:-1], axis=-1)[..., ::-1]
        return ops.log(ops.divide(x[..., :-1], rest) * np.arange(x.shape[-1] - 1, 0, -1))


class OrderedVectors(Vectors):
    """Vectors that never decrease, with each element in an interval.

    Each element is mapped into the room that the one before it leaves.
    """

    element: Interval

    @property
    def description(self) -> str:
        return f"an increasing vector in which each element is {self.element.description}"

    def contains(self, x: Array) -> Array:
        return super().contains(x) & ops.all(x[..., 1:] >= x[..., :-1], axis=-1)

    def admits(self, x: Array) -> Array | bool:
        return x[..., 1:] >= x[..., :-1]

    def interior(self, event_shape: Shape) -> Array:
        shape = np.broadcast_shapes(event_shape, np.shape(self.low), np.shape(self.high))
        return ops.constant(self.constrain(np.zeros(shape))[0])

    def _ceilings(self, shape: Shape) -> list[Any]:
        """No element may pass the upper bound of a later one."""
        if self.high is None:
            return [None] * shape[-1]
        high = ops.broadcast_to(self.high, shape)
        return [ops.min(high[..., k:], axis=-1) for k in range(shape[-1])]

    def constrain(self, u: Array) -> tuple[Array, Array]:
        if self.low is None and self.high is None:
            steps = ops.concatenate([u[..., :1], ops.exp(u[..., 1:])], axis=-1)
            return ops.cumsum(steps, axis=-1), ops.sum(u[..., 1:])
        shared_low = np.shape(self.low)[-1:] in ((), (1,)) and not partly_infinite(self.low)
        if self.high is None and shared_low:
            return self.low + ops.cumsum(ops.exp(u), axis=-1), ops.sum(u)
        low = None if self.low is None else ops.broadcast_to(self.low, u.shape)
        values: list[Array] = []
        terms = []
        for k, ceiling in enumerate(self._ceilings(u.shape)):
            floor = None if low is None else low[..., k]
            if values:
                floor = values[-1] if floor is None else ops.maximum(floor, values[-1])
            value, term = Interval(floor, ceiling).constrain(u[..., k])
            values.append(value)
            terms.append(term)
        return ops.stack(values, axis=-1), ops.add_all(terms)

    def unconstrain(self, x: Array) -> np.ndarray:
        x = np.asarray(x, float)
        previous = np.concatenate([np.full_like(x[..., :1], -np.inf), x[..., :-1]], axis=-1)
        floor = np.maximum(previous, self.element.limits()[0])
        ceiling = None if self.high is None else np.stack(self._ceilings(x.shape), axis=-1)
        return Interval(floor, ceiling).unconstrain(x)


real_vector = Vectors(real)
positive_vector = Vectors(positive)
simplex = Simplex()
ordered = OrderedVectors(real)
