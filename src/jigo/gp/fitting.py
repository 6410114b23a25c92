"""Maximising the marginal likelihood, and choosing the solver.

Restarts are what find the best mode, and they would multiply the cost. So they run on a few
hundred rows, and only the best of them climbs a ladder of larger subsets to the whole data.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from ..errors import ConvergenceWarning, ModelError
from .covariance import Covariance
from .kernel import Kernel
from .solvers import (
    SGPR,
    Conditioned,
    Exact,
    Observations,
    SingularError,
    Solver,
    StateSpace,
    Vecchia,
    with_jitter,
)
from .space import Process, Space

#: With more rows than this, "auto" leaves the exact solver for an approximation.
MOST_EXACT_ROWS = 5_000
#: An approximate solver fits the hyperparameters on at most this many rows, then takes them all.
MOST_FITTED_ROWS = 100_000
#: The rows that restarts use, with the exact and with the state-space solver.
_RESTART_ROWS, _RESTART_ROWS_IN_ONE_DIMENSION = 300, 10_000
#: A subset is worth a rung of the ladder if the next rung has this many times its rows.
_RUNG = 5
#: A search ends once this many steps together have raised the objective by less than a tolerance.
_PATIENCE, _ROUGH, _FINE = 3, 3e-2, 1e-4
_MOST_STEPS = 500
_CLUSTERS = 5


class Data(NamedTuple):
    """Inputs, outcomes, and the part of each row's noise variance that is known."""

    X: np.ndarray
    y: np.ndarray
    known_noise: np.ndarray

    def observations(self, process: Process, covariance: Covariance) -> Observations:
        noise = self.known_noise + (process.noise_variance + covariance.white(self.X))
        return Observations(self.X, self.y - process.mean, noise)


class Fit(NamedTuple):
    process: Process
    solver: Solver
    conditioned: Conditioned
    jitter: float


def fit(
    space: Space, data: Data, solver: Solver | None, restarts: int | None, rng: np.random.Generator
) -> Fit:
    """Condition on the data, after a search unless `restarts` is None. No solver means "auto"."""
    point = np.zeros(len(space.bounds))
    chosen = solver or _first_choice(space.process(point).kernel, data.X)
    # One row says nothing about a variance, and its likelihood has no maximum.
    searching = restarts is not None and len(point) > 0 and len(data.y) > 1
    if searching:
        point = _search(space, data, chosen, restarts or 0, rng)
    result = _condition(space.process(point), data, chosen, rng)
    if solver is None and isinstance(chosen, Vecchia):
        # Both fall short of the exact likelihood, so the higher is the closer.
        rival = _condition(result.process, data, SGPR(), rng)
        if rival.conditioned.log_evidence > result.conditioned.log_evidence:
            if not searching:
                return rival
            rows = _subset(data, _ladder(len(data.y), rival.solver)[-1], rng)
            point = _climb(objective(space, rows, rival.solver, point, rng), point, space, True)[1]
            return _condition(space.process(point), data, rival.solver, rng)
    return result


def objective(
    space: Space, data: Data, solver: Solver, near: np.ndarray, rng: np.random.Generator
) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The log marginal likelihood plus log prior, with its gradient, planned for `near`."""
    plan = solver.plan(space.process(near).kernel, data.X, rng)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        process = space.process(point)
        covariance = Covariance(process.kernel)
        observations = data.observations(process, covariance)
        found, _ = with_jitter(solver.evidence, plan, covariance, observations)
        by_kernel = found.kernel + covariance.white(data.X, found.noise)
        return space.pull_back(point, found.value, by_kernel, found.noise.sum(), found.mean)

    return evaluate


def _first_choice(kernel: Kernel, X: np.ndarray) -> Solver:
    if StateSpace.suits(kernel, X):
        return StateSpace()
    return Exact() if len(X) <= MOST_EXACT_ROWS else Vecchia()


def _condition(process: Process, data: Data, solver: Solver, rng: np.random.Generator) -> Fit:
    covariance, plan = Covariance(process.kernel), solver.plan(process.kernel, data.X, rng)
    observations = data.observations(process, covariance)
    return Fit(process, solver, *with_jitter(solver.condition, plan, covariance, observations))


def _ladder(rows: int, solver: Solver) -> list[int]:
    """The sizes of the subsets, from that of the restarts to the largest."""
    least = _RESTART_ROWS_IN_ONE_DIMENSION if isinstance(solver, StateSpace) else _RESTART_ROWS
    if isinstance(solver, Vecchia | SGPR):
        # Neighbours and inducing points depend on the length scales, so they are chosen twice.
        rows = min(rows, MOST_FITTED_ROWS)
        return [min(rows, least), max(rows // _RUNG, min(rows, 10 * least)), rows]
    if rows <= 1.5 * least:
        return [rows]
    return [least, rows // _RUNG, rows] if rows // _RUNG >= 2 * least else [least, rows]


def _search(
    space: Space, data: Data, solver: Solver, restarts: int, rng: np.random.Generator
) -> np.ndarray:
    sizes = _ladder(len(data.y), solver)
    starts = list(space.starts(restarts, rng))
    quick = Exact() if isinstance(solver, Vecchia | SGPR) else solver
    function = objective(space, _subset(data, sizes[0], rng), quick, starts[0], rng)
    if not np.isfinite(function(starts[0])[1]).all():
        raise ModelError(
            f"The kernel {space.process(starts[0]).kernel} has a gradient that is not finite. "
            "A square root of a distance has none at zero: use Stationary.distance for it."
        )
    _, point = max((_climb(function, start, space, False) for start in starts), key=lambda r: r[0])
    if len(sizes) == 1:
        return _climb(function, point, space, True)[1]
    for rung, size in enumerate(sizes[1:], start=2):
        function = objective(space, _subset(data, size, rng), solver, point, rng)
        _, point = _climb(function, space.revived(point), space, rung == len(sizes), size)
    return point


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


def _climb(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    space: Space,
    final: bool,
    rows: int = 0,
) -> tuple[float, np.ndarray]:
    """The highest value that L-BFGS finds from `start`, and where."""
    # A sum over many rows is as sure of its maximum with a larger absolute error.
    tolerance = (_FINE if final else _ROUGH) * max(1.0, rows / 1000) ** 0.75

    def attempt(point: np.ndarray) -> tuple[float, np.ndarray] | None:
        try:
            value, gradient = function(point)
        except SingularError:
            return None
        return (value, gradient) if np.isfinite(value) and np.isfinite(gradient).all() else None

    first = attempt(start)
    if first is None:
        return -np.inf, start
    # In these units the first step, which has no curvature to go by, has a length of at most one.
    level, scale = first[0], max(float(np.linalg.norm(first[1])), 1.0)
    best, history = (level, start), [level]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        found = first if np.array_equal(point, start) else attempt(point)
        if found is None:
            # A finite wall, from which the line search steps back.
            return 1.0, np.zeros(len(point))
        if found[0] > best[0]:
            best = found[0], point.copy()
        return (level - found[0]) / scale, -found[1] / scale

    def stop_when_level(intermediate_result: Any) -> None:
        history.append(best[0])
        if len(history) > _PATIENCE and history[-1] - history[-1 - _PATIENCE] < tolerance:
            raise StopIteration

    options = {
        "maxiter": _MOST_STEPS,
        "maxcor": 40,
        "maxls": 8,
        "ftol": 0,
        "gtol": tolerance / scale,
    }
    minimize(
        loss,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=space.bounds,
        callback=stop_when_level,
        options=options,
    )
    if final and len(history) > _MOST_STEPS:
        warnings.warn(
            f"The marginal likelihood was still rising after {_MOST_STEPS} steps, at "
            f"{space.process(best[1]).kernel}. Fit again from that kernel, or hold some of its "
            "hyperparameters with Fixed.",
            ConvergenceWarning,
            stacklevel=5,
        )
    return best
