"""The interface of a mixture's component distributions.

Each is an exponential family with a conjugate prior, so a log likelihood is a linear function of a
row's features, and the weighted sums of those features are all that an update needs. Rows lie along
the last axis here, (columns, rows), so that every array operation runs along many numbers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jigo.conjugate import Conjugate


class RowLikelihood(NamedTuple):
    """The log density of a row under each component, or its expectation."""

    #: From rows (columns, rows) to log densities (components, rows), accurate at any location.
    direct: Callable[[np.ndarray], np.ndarray]
    #: The same as weights on the features; None if that sum would lose too many digits.
    coefficients: np.ndarray | None


class ComponentFamily(ABC):
    """A state of `prior` has the components as its first axis of arms, then any of the prior's."""

    def __init__(self, prior: Conjugate) -> None:
        self.prior = prior

    @abstractmethod
    def features(self, x: np.ndarray) -> np.ndarray:
        """The sufficient statistics of each row, (features, rows), of which the first is 1."""

    @abstractmethod
    def statistics(self, sums: np.ndarray) -> Any:
        """The conjugate family's form of the sums of features, (components, features)."""

    @abstractmethod
    def expected(self, state: Any) -> RowLikelihood:
        """The log likelihood averaged over the posterior `state`."""

    @abstractmethod
    def draw(
        self, state: Any, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], RowLikelihood]:
        """Parameters from the posterior `state`, and their log likelihood."""

    @abstractmethod
    def estimates(self, state: Any) -> dict[str, np.ndarray]:
        """A central value of each parameter that `draw` gives."""

    def log_predictive(self, state: Any, x: np.ndarray) -> np.ndarray:
        """The log density of new rows with the parameters integrated out: (components, rows)."""
        values = state.predict().log_prob(x.T[:, None])
        return values.reshape(x.shape[1], len(state), -1).sum(axis=-1).T

    def summarise(self, weights: np.ndarray, x: np.ndarray) -> Any:
        """The statistics of rows with the weights (components, rows), without cancellation."""
        shape, inner = weights.T.shape, self.prior.arms
        weights = np.broadcast_to(weights.T.reshape(shape + (1,) * len(inner)), shape + inner)
        return self.prior.summarise(weights, np.broadcast_to(x.T[:, None], (*shape, len(x))))


def sizes(statistics: Any, axes: int = 1) -> np.ndarray:
    """The total weight of the rows in each component, where `axes` lead to a component."""
    return statistics.n.reshape(*statistics.n.shape[:axes], -1)[..., 0]
