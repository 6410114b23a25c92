"""What a family may implement so that its predictions are conditioned on what the fit saw."""

from typing import Protocol, Self, runtime_checkable

import numpy as np

from jigo.distributions.base import Distribution
from jigo.distributions.ops import Array, Shape
from jigo.errors import ModelError


@runtime_checkable
class Continuable(Protocol):
    """A process whose values at new inputs depend on those at the fitted ones."""

    def given(self, fitted: Self, value: Array) -> Distribution:
        """The distribution at the new inputs, given that `fitted` took `value`.

        `fitted` is the distribution that the site of the same name had in the fit. `value` is the
        site's data, with NaN for gaps, or for a parameter one of its draws. The result has the
        event shape of `self`. Arrays may be traced.
        """
        ...


@runtime_checkable
class Imputable(Protocol):
    """A vector family that allows gaps inside one value."""

    def draw_gaps(self, rng: np.random.Generator, shape: Shape, value: np.ndarray) -> np.ndarray:
        """Like `draw`, but where `value` is NaN the result is conditioned on the rest of it.

        The other elements of the result have no meaning.
        """
        ...


def allows_gaps(distribution: Distribution) -> bool:
    return hasattr(distribution, "log_density_with_gaps")


def draw_gaps(
    distribution: Distribution, rng: np.random.Generator, shape: Shape, value: np.ndarray
) -> np.ndarray:
    """`distribution.draw_gaps`, which a family that allows gaps needs in order to predict them."""
    if not isinstance(distribution, Imputable):
        raise ModelError(
            f"{type(distribution).__name__} cannot draw a gap given the rest of its value. A "
            "subclass can define draw_gaps(rng, shape, value)."
        )
    return distribution.draw_gaps(rng, shape, value)


@runtime_checkable
class HasInputs(Protocol):
    """A family that keeps data outside its parameters."""

    def defining_arrays(self) -> list[Array]:
        """The arrays that determine it, in which an axis over its elements runs over no others."""
        ...
