"""The marginal likelihood as a function of a point in the space of hyperparameters."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from jigo.gp.covariance import Covariance
from jigo.gp.lbfgs import Maximum, maximise
from jigo.gp.search_space import Process, Space
from jigo.gp.solvers import Conditioned, Observations, Solver, with_jitter
from jigo.gp.threads import blas_threads

#: Neighbours or inducing points are chosen again for as long as that gains this much for each row.
_STALE, _MOST_PLANS = 5e-3, 4


class Data(NamedTuple):
    """Inputs, outcomes, and the part of each row's noise variance that is known."""

    X: np.ndarray
    y: np.ndarray
    known_noise: np.ndarray


class Fit(NamedTuple):
    process: Process
    solver: Solver
    conditioned: Conditioned
    jitter: float


def problem(process: Process, data: Data) -> tuple[Covariance, Observations]:
    """What a solver takes."""
    covariance = Covariance(process.kernel)
    noise = data.known_noise + (process.noise_variance + covariance.white(data.X))
    return covariance, Observations(data.X, data.y - process.mean, noise)


class Objective:
    """The log marginal likelihood plus log prior, with its gradient, at a point of `space`."""

    def __init__(
        self, space: Space, data: Data, solver: Solver, near: np.ndarray, seed: int = 0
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
        self, point: np.ndarray, process: Process, power: float = 1.0
    ) -> tuple[float, np.ndarray]:
        """The same with the likelihood to a power. The kernel may end in further, fixed terms."""
        covariance, observations = problem(process, self.data)
        found, _ = with_jitter(self.solver.evidence, self._plan, covariance, observations)
        by_kernel = found.kernel + covariance.white(self.data.X, found.noise)
        terms = found.value, by_kernel[: self.space.structure.size], found.noise.sum(), found.mean
        return self.space.pull_back(point, *(power * term for term in terms))

    def condition(self, point: np.ndarray) -> Fit:
        """The result. It may take over the plan's memory, so nothing is evaluated afterwards."""
        process = self.space.process(point)
        with self.threads():
            found = with_jitter(self.solver.condition, self._plan, *problem(process, self.data))
        return Fit(process, self.solver, *found)

    def threads(self) -> AbstractContextManager[None]:
        return blas_threads(self.solver.order(len(self.data.y)))

    def maximise(
        self, start: np.ndarray, tolerance: float, curvature: np.ndarray | None = None
    ) -> Maximum:
        rows = len(self.data.y)
        # A sum over more rows pins its maximum as closely with a larger absolute error.
        tolerance *= max(1.0, rows / 1000)
        with self.threads():
            if not self.solver.approximate:
                return maximise(self, start, self.space.bounds, tolerance, curvature)
            for _ in range(_MOST_PLANS):
                summit = maximise(self, start, self.space.bounds, _STALE * rows / 50, curvature)
                self.replan(start := summit.point)
                if self(start)[0] - summit.value < _STALE * rows:
                    break
        return summit
