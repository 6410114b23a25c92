"""The log marginal likelihood and its gradient, at a point of the search space."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from jigo.gp.covariance import Covariance
from jigo.gp.lbfgs import Maximum, maximise
from jigo.gp.search_space import GPParameters, SearchSpace
from jigo.gp.solvers import Conditioned, Observations, Solver, blas_threads, with_jitter

#: Neighbours or inducing points are chosen again for as long as that gains this much for each row.
_STALE, _MOST_PLANS = 5e-3, 4


class TrainingData(NamedTuple):
    """Inputs, outcomes, and the part of each row's noise variance that is known."""

    X: np.ndarray
    y: np.ndarray
    known_noise: np.ndarray


class FittedGP(NamedTuple):
    process: GPParameters
    solver: Solver
    conditioned: Conditioned
    jitter: float


def problem(process: GPParameters, data: TrainingData) -> tuple[Covariance, Observations]:
    """The covariance function, and the centred outcomes with their noise variances."""
    covariance = Covariance(process.kernel)
    noise = data.known_noise + (process.noise_variance + covariance.white(data.X))
    return covariance, Observations(data.X, data.y - process.mean, noise)


class MarginalLikelihood:
    """The log marginal likelihood plus log prior, with its gradient, at a point of `space`."""

    def __init__(
        self,
        space: SearchSpace,
        data: TrainingData,
        solver: Solver,
        near: np.ndarray,
        seed: int = 0,
    ) -> None:
        self.space, self.data, self.solver, self._seed = space, data, solver, seed
        self.replan(near)

    def replan(self, near: np.ndarray) -> None:
        # One seed keeps one ordering, so that values from two plans can be compared.
        kernel, rng = self.space.process(near).kernel, np.random.default_rng(self._seed)
        with self.threads():
            self._plan = self.solver.plan(kernel, self.data.X, rng)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        return self.at(point, self.space.process(point))

    def at(
        self, point: np.ndarray, process: GPParameters, power: float = 1.0
    ) -> tuple[float, np.ndarray]:
        """The value and gradient, tempered by `power`. The kernel may end in extra fixed terms."""
        covariance, observations = problem(process, self.data)
        found, _ = with_jitter(self.solver.evidence, self._plan, covariance, observations)
        by_kernel = found.kernel + covariance.white(self.data.X, found.noise)
        return self.space.pull_back(
            point,
            power * found.value,
            power * by_kernel[: self.space.structure.size],
            power * found.noise.sum(),
            power * found.mean,
        )

    def condition(self, point: np.ndarray) -> FittedGP:
        """The posterior at `point`. It may reuse the plan's memory, so it must be the last call."""
        process = self.space.process(point)
        with self.threads():
            found = with_jitter(self.solver.condition, self._plan, *problem(process, self.data))
        return FittedGP(process, self.solver, *found)

    def threads(self) -> AbstractContextManager[None]:
        return blas_threads(self.solver.order(len(self.data.y)))

    def maximise(
        self, start: np.ndarray, tolerance: float, curvature: np.ndarray | None = None
    ) -> Maximum:
        rows = len(self.data.y)
        # The log likelihood grows with the rows, and so does the tolerance.
        tolerance *= max(1.0, rows / 1000)
        with self.threads():
            if not self.solver.approximate:
                return maximise(self, start, self.space.bounds, tolerance, curvature)
            for _ in range(_MOST_PLANS):
                maximum = maximise(self, start, self.space.bounds, _STALE * rows / 50, curvature)
                self.replan(start := maximum.point)
                if self(start)[0] - maximum.value < _STALE * rows:
                    break
        return maximum
