"""What a family may implement so that its predictions are conditioned on what the fit saw."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import jax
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


class Labelled:
    """A vector family that reads the labels of the dimension along which it runs, as times."""

    def labelled(self, labels: Sequence[Any], fitted: int | None) -> Self:
        """An element for each label. In a prediction, the first `fitted` are those of the fit."""
        raise NotImplementedError

    def restricted(self, codes: np.ndarray) -> Self:
        """The distribution of the elements at these positions among the labels."""
        raise NotImplementedError

    @property
    def is_later(self) -> bool:
        """Whether its labels all come after the first one of the fit."""
        raise NotImplementedError


def map_labelled(function: Callable[[Labelled], Any], distribution: Distribution) -> Distribution:
    """`distribution`, with `function` applied to it or to its components if they are `Labelled`."""

    def is_labelled(part: Any) -> bool:
        return isinstance(part, Labelled)

    if not any(map(is_labelled, jax.tree.leaves(distribution, is_labelled))):
        return distribution
    return jax.tree.map(
        lambda part: function(part) if is_labelled(part) else part,
        distribution,
        is_leaf=is_labelled,
    )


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
