"""Partial non-centring as in `jigo.mcmc.centring`, fitted to a batch of positions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jigo.approximations.evaluation import BatchEvaluator
from jigo.mcmc import marginal_precision, partly_centred, regression_point


class CentringFit:
    """The centring of the hierarchical effects, which `report` and all `users` share.

    `means` has the coordinate of each population mean, and where the report gives its value.
    """

    def __init__(
        self,
        coordinates: np.ndarray,
        means: Sequence[tuple[int, int]],
        report: BatchEvaluator,
        users: Sequence[BatchEvaluator],
    ) -> None:
        self.coordinates, self._means, self._report, self._users = coordinates, means, report, users
        self.precision = np.zeros(len(coordinates))

    def refit(
        self,
        positions: np.ndarray,
        gradients: np.ndarray,
        estimator: Callable[..., np.ndarray] = marginal_precision,
    ) -> np.ndarray:
        """Fit the centring to these positions, and return them in the new coordinates."""
        count, reported = len(self.coordinates), self._report.outputs(positions)
        centre, spread, noise, slope = np.split(reported[:, -4 * count :], 4, axis=1)
        effect, pull, weight = regression_point(
            centre, spread, noise, slope, gradients[:, self.coordinates], self.precision
        )
        total = weight.sum(0)
        mean_effect, mean_pull = ((weight * x).sum(0) / total for x in (effect, pull))
        x, y = effect - mean_effect, pull - mean_pull
        precision = estimator(total, *((weight * z).sum(0) for z in (x * x, x * y, y * y)))
        intercept = mean_pull + precision * mean_effect
        fitted = (precision > 0) & np.isfinite(intercept)
        precision, intercept = np.where(fitted, [precision, intercept], 0.0)
        for evaluator in (self._report, *self._users):
            evaluator.set(np.concatenate([precision, intercept]))
        self.precision, moved = precision, positions.copy()
        moved[:, self.coordinates] = partly_centred(centre, spread, noise, precision, intercept)
        # A mean is linear in its coordinate, once the means that it depends on are back in place.
        for coordinate, column in list(self._means) * len(self._means):
            here = self._report.outputs(moved)[:, column]
            moved[:, coordinate] += 1
            ahead = self._report.outputs(moved)[:, column]
            moved[:, coordinate] += (reported[:, column] - ahead) / (ahead - here)
        return moved
