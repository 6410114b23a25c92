"""The fit of `jigo.mcmc.centring`, for a cloud of positions in place of a chain."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jigo.approximations.evaluation import BatchEvaluator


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
        self._precision = np.zeros(len(coordinates))

    def refit(self, positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Fit the centring to these positions, and return them in the new coordinates."""
        count, reported = len(self.coordinates), self._report.outputs(positions)
        centre, spread, noise, slope = np.split(reported[:, -4 * count :], 4, axis=1)
        stretch = 1 + self._precision * spread**2
        pull = (gradients[:, self.coordinates] * np.sqrt(stretch) - slope) / spread
        effect, weight = centre + spread * noise, spread**2 / stretch

        def mean(values: np.ndarray) -> np.ndarray:
            return (weight * values).sum(0) / weight.sum(0)

        away = effect - mean(effect)
        precision = -mean(away * pull) / mean(away * away)
        intercept = mean(pull) + precision * mean(effect)
        fitted = (precision > 0) & np.isfinite(intercept)
        precision, intercept = np.where(fitted, [precision, intercept], 0.0)
        for evaluator in (self._report, *self._users):
            evaluator.set(np.concatenate([precision, intercept]))
        self._precision, root = precision, np.sqrt(1 + precision * spread**2)
        moved = positions.copy()
        moved[:, self.coordinates] = noise * root - spread * (intercept - precision * centre) / root
        # A mean is linear in its coordinate, once the means that it depends on are back in place.
        for coordinate, column in list(self._means) * len(self._means):
            here = self._report.outputs(moved)[:, column]
            moved[:, coordinate] += 1
            ahead = self._report.outputs(moved)[:, column]
            moved[:, coordinate] += (reported[:, column] - ahead) / (ahead - here)
        return moved
