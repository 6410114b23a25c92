"""Maximising the marginal likelihood, and choosing the solver.

Restarts are what find the best mode, and they would multiply the cost. So they run on a few
hundred rows, and only the best of them climbs a ladder of larger subsets to the whole data. Each
rung hands its curvature to the next, which then needs few of its costlier steps.
"""

import itertools
import warnings
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from ..errors import ConvergenceWarning, ModelError
from ..memory import require_memory
from .ascent import MOST_STEPS, Summit, ascend, curvature
from .covariance import Covariance
from .kernel import Kernel
from .solvers import (
    SGPR,
    Conditioned,
    Exact,
    Observations,
    Solver,
    StateSpace,
    Vecchia,
    with_jitter,
)
from .space import Process, Space
from .threads import blas_threads

#: With more rows than this, "auto" leaves the exact solver for an approximation.
MOST_EXACT_ROWS = 5_000
#: An approximate solver fits the hyperparameters on at most this many rows, then takes them all.
MOST_FITTED_ROWS = 100_000
#: The rows that restarts use, with the exact and with the state-space solver.
_RESTART_ROWS, _RESTART_ROWS_IN_ONE_DIMENSION = 300, 10_000
#: The last rung of the ladder has this many times the rows of the one before.
_RUNG = 5
_CLUSTERS = 5
#: An input or a term that fewer rows than this show no sign of gets another chance on more.
_FEW_ROWS = 2_000
#: Tolerances on the log likelihood, on the way and at the end.
_ROUGH, _FINE = 3e-2, 1e-4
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
        _, covariance, observations = self._problem(point)
        found, _ = with_jitter(self.solver.evidence, self._plan, covariance, observations)
        by_kernel = found.kernel + covariance.white(self.data.X, found.noise)
        return self.space.pull_back(point, found.value, by_kernel, found.noise.sum(), found.mean)

    def condition(self, point: np.ndarray) -> Fit:
        """The result. It may take over the plan's memory, so nothing is evaluated afterwards."""
        process, *problem = self._problem(point)
        with self.threads():
            found = with_jitter(self.solver.condition, self._plan, *problem)  # type: ignore[arg-type]
        return Fit(process, self.solver, *found)

    def threads(self) -> AbstractContextManager[None]:
        return blas_threads(len(self.data.y))

    def maximise(
        self, start: np.ndarray, tolerance: float, curvature: np.ndarray | None = None
    ) -> Summit:
        rows = len(self.data.y)
        # A sum over more rows pins its maximum as closely with a larger absolute error.
        tolerance *= max(1.0, rows / 1000)
        if not self.solver.approximate:
            return ascend(self, start, self.space.bounds, tolerance, curvature)
        for _ in range(_MOST_PLANS):
            summit = ascend(self, start, self.space.bounds, _STALE * rows / 50, curvature)
            self.replan(start := summit.point)
            if self(start)[0] - summit.value < _STALE * rows:
                break
        return summit

    def _problem(self, point: np.ndarray) -> tuple[Process, Covariance, Observations]:
        process, (X, y, known) = self.space.process(point), self.data
        covariance = Covariance(process.kernel)
        noise = known + (process.noise_variance + covariance.white(X))
        return process, covariance, Observations(X, y - process.mean, noise)


def fit(
    space: Space, data: Data, solver: Solver | None, restarts: int | None, rng: np.random.Generator
) -> Fit:
    """Condition on the data, after a search unless `restarts` is None. No solver means "auto"."""
    point, seed = np.zeros(len(space.bounds)), int(rng.integers(2**32))
    chosen = solver or _first_choice(space.process(point).kernel, data.X)
    require_memory(
        chosen.memory(len(data.y)),
        f"The solver {chosen} on {len(data.y):,} rows",
        'Use solver="auto", or fewer rows.',
    )

    def on(rows: int, solver: Solver) -> Objective:
        return Objective(space, _subset(data, rows, rng), solver, point, seed)

    def best_for_all_rows() -> Objective:
        whole = on(len(data.y), chosen)
        if solver is not None or not chosen.approximate:
            return whole
        # Both fall short of the exact likelihood, so the higher is the closer.
        rivals = whole, on(len(data.y), SGPR())
        return max(rivals, key=lambda rival: rival.condition(point).conditioned.log_evidence)

    # One row says nothing about a variance, and its likelihood has no maximum.
    if restarts is None or not len(point) or len(data.y) == 1:
        return best_for_all_rows().condition(point)

    sizes = _ladder(len(data.y), chosen)
    objective = on(sizes[0], Exact() if chosen.approximate else chosen)
    with objective.threads():
        gradient = objective(point)[1]
    if not np.isfinite(gradient).all():
        raise ModelError(
            f"The kernel {space.process(point).kernel} has a gradient that is not finite. "
            "A square root of a distance has none at zero: use Stationary.distance for it."
        )
    summits = (objective.maximise(start, _ROUGH) for start in space.starts(restarts, rng))
    with objective.threads():
        point = max(summits, key=lambda summit: summit.value).point
    for rung, (below, rows) in enumerate(itertools.pairwise(sizes), start=2):
        last = rung == len(sizes)
        point = space.revived(point) if below < min(rows, _FEW_ROWS) else point
        with objective.threads():
            guess = curvature(objective, point, space.bounds) * (rows / below)
        if last:
            objective = best_for_all_rows()
            chosen = objective.solver
        if len(objective.data.y) != rows or objective.solver is not chosen:
            objective = on(rows, chosen)
        with objective.threads():
            _, point, converged = objective.maximise(point, _FINE if last else _ROUGH, guess)
    if not converged:
        warnings.warn(
            f"The marginal likelihood was still rising after {MOST_STEPS} steps, at "
            f"{space.process(point).kernel}. Fit again from that kernel, or hold some of its "
            "hyperparameters with Fixed.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return (objective if rows == len(data.y) else on(len(data.y), chosen)).condition(point)


def _first_choice(kernel: Kernel, X: np.ndarray) -> Solver:
    if StateSpace.suits(kernel, X):
        return StateSpace()
    return Exact() if len(X) <= MOST_EXACT_ROWS else Vecchia()


def _ladder(rows: int, solver: Solver) -> list[int]:
    """The rows on each rung, from that of the restarts to the last. There are at least two."""
    least = _RESTART_ROWS_IN_ONE_DIMENSION if isinstance(solver, StateSpace) else _RESTART_ROWS
    rows = min(rows, MOST_FITTED_ROWS) if solver.approximate else rows
    if rows <= 1.5 * least:
        return [rows, rows]
    return [least, rows // _RUNG, rows] if rows // _RUNG >= 2 * least else [least, rows]


def _subset(data: Data, size: int, rng: np.random.Generator) -> Data:
    """Half in a few tight clusters, which show short length scales, and half at random."""
    if size >= len(data.y):
        return data
    spread = data.X.std(axis=0)
    scaled = data.X / np.where(spread > 0, spread, 1.0)
    priority, each = rng.random(len(scaled)), size // (2 * _CLUSTERS)
    for centre in scaled[rng.choice(len(scaled), _CLUSTERS)]:
        priority[np.argpartition(np.square(scaled - centre).sum(axis=1), each)[:each]] = -1
    rows = np.sort(np.argpartition(priority, size)[:size])
    return Data(*(array[rows] for array in data))
