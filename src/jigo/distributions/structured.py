"""The base of vector families whose length comes from the variable that they describe."""

from typing import Any, Self

import numpy as np

from jigo.distributions.base import BuiltinDistribution
from jigo.distributions.ops import Shape
from jigo.distributions.parameters import check_length, setting
from jigo.errors import ModelError


class StructuredPrior(BuiltinDistribution):
    """A vector along the last axis, whose length is `size` or that of `shape=`, `dims=` or data.

    A subclass declares `scale`, the standard deviation of its noise.
    """

    size = setting(default=None, kw_only=True)

    def check(self) -> None:
        check_length(type(self).__name__, "size", self.size, 1)

    @property
    def event_shape(self) -> Shape:
        return (self.size or 1,)

    @property
    def length(self) -> int:
        if self.size is None:
            raise ModelError(
                f"{type(self).__name__} needs a length. In a model, declare it with shape= or "
                "dims=. On its own, give it size=."
            )
        return self.size

    def sized(self, shape: Shape) -> Self:
        if self.size:
            return self
        dist = self.replace(size=shape[-1] if shape else self.length)
        dist.check()
        return dist

    def sample(self, shape: int | Shape = (), seed: Any = None) -> Any:
        """Independent draws. Without a `size`, the last entry of `shape` is the length."""
        sizes = tuple(shape) if np.iterable(shape) else (shape,)
        if self.size:
            return super().sample(shape, seed)
        return self.sized(sizes).sample(sizes[:-1], seed)
