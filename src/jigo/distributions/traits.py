"""The values of the traits by which a family opts in to the rewrites of a model."""

from typing import Literal, NamedTuple, Protocol

import numpy as np

#: The members of ``Distribution`` that a subclass of a family does not inherit.
TRAITS = (
    "is_location_scale",
    "is_gaussian",
    "link",
    "conjugate_priors",
    "conjugate_family",
    "sufficient_statistics",
    "summed_parameters",
    "shares_compiled_code",
    "runs_in_numpy",
    "is_builtin",
)


class LinkFunction(NamedTuple):
    """Two forms of one parameter: ``predictor = function(parameter)``.

    Both are declared with ``default=None``, and the family computes from whichever is given.
    """

    function: Literal["log", "logit"]
    parameter: str
    predictor: str


class ConjugatePrior(NamedTuple):
    """The form of a log density in one parameter θ, apart from terms without θ.

    It is quadratic for "Normal", ``a log θ + b log(1 - θ)`` for "Beta", ``Σ a[k] log θ[k]`` for
    "Dirichlet", and ``a log t - b t`` for "Gamma", where ``θ = t**power``.
    """

    family: Literal["Normal", "Beta", "Dirichlet", "Gamma"]
    power: float = 1.0


class Grouping(Protocol):
    """A partition of rows, as ``Distribution.sufficient_statistics`` receives it."""

    @property
    def labels(self) -> np.ndarray:
        """The group of each row."""

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group."""

    def sum(self, values: np.ndarray, /) -> np.ndarray:
        """The total of each group."""
