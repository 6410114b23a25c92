"""Independent elements taken together as one vector value."""

import functools
import operator
from collections.abc import Sequence
from typing import Self

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import check_length, nested, setting
from jigo.errors import ModelError


class VectorOfElements(BuiltinDistribution):
    """A vector made of univariate elements, whose number may come from the shape of a value."""

    dist = nested(axes=1)
    size = setting(default=None)

    @property
    def _listed(self) -> bool:
        return isinstance(self.dist, tuple)

    def _own_length(self) -> int:
        return len(self.dist) if self._listed else (self.dist.batch_shape or (1,))[-1]

    @property
    def event_shape(self) -> Shape:
        return (self.size or self._own_length(),)

    def sized(self, shape: Shape) -> Self:
        known = self._listed or self.size or self._own_length() > 1 or not shape
        return self if known else self.replace(size=shape[-1])


class Independent(VectorOfElements):
    """A vector with the density Π p[d](x[d]), as a row of a ``Mixture`` or an emission needs.

    The elements are those along the last batch axis of ``dist``, or a list of univariate
    distributions of any families. The length comes from ``dist``, from ``size``, or from the value.
    """

    def check(self) -> None:
        if any(part.event_shape for part in self._nested()):
            raise ModelError(
                f"Independent needs univariate distributions, but got {self.dist!r:.200}. Give "
                "one for each element of the vector."
            )
        check_length("Independent", "size", self.size, self._own_length())

    @property
    def support(self) -> supports.Support:
        if self._listed:
            return supports.Product([part.support for part in self.dist])
        return supports.Vectors(self.dist.support)

    def _each(self, method: str, x: Array) -> Sequence[Array]:
        return [getattr(part, method)(x[..., d]) for d, part in enumerate(self.dist)]

    def is_point_mass(self, x: Array) -> Array:
        if self._listed:
            return functools.reduce(operator.or_, self._each("is_point_mass", x))
        return ops.any(self.dist.is_point_mass(x) & (x == x), axis=-1)

    def log_density(self, x: Array) -> Array:
        if self._listed:
            return ops.add_all(self._each("log_density", x))
        return ops.sum(self.dist.log_density(x), axis=-1)

    def log_density_with_gaps(self, x: Array, present: Array) -> Array:
        """The log density of the elements of x where ``present`` is true."""
        if self._listed:
            terms = enumerate(self._each("safe_log_density", x))
            return ops.add_all(ops.where(present[..., d], term, 0.0) for d, term in terms)
        return ops.sum(ops.where(present, self.dist.safe_log_density(x), 0.0), axis=-1)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        if self._listed:
            return np.stack([part.draw(rng, shape) for part in self.dist], axis=-1)
        return self.dist.draw(rng, shape + self.event_shape)

    def draw_gaps(self, rng: np.random.Generator, shape: Shape, value: np.ndarray) -> np.ndarray:
        return self.draw(rng, shape)

    def moments(self) -> tuple[Array, Array]:
        if not self._listed:
            return self.dist.moments()
        zeros, parts = np.zeros(self.batch_shape), [part.moments() for part in self.dist]
        mean, variance = (ops.stack([x[k] + zeros for x in parts], axis=-1) for k in range(2))
        return mean, variance
