"""SciPy's L-BFGS-B, preconditioned by an estimate of the Hessian.

`approximations.maximise` cannot serve here, since hyperparameters often end on a bound.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from jigo.gp.solvers import SingularError

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]

#: An ascent ends once this many steps together have gained less than its tolerance.
_PATIENCE = 3
MOST_STEPS = 500
#: A coordinate this near to a bound keeps its own axis, so that L-BFGS-B can hold it there.
_NEAR = 3.0
_DIFFERENCE = 1e-2
#: A gradient below this ends an ascent, if it is also below the tolerance.
_FLAT = 1e-2


class Maximum(NamedTuple):
    value: float
    point: np.ndarray
    converged: bool = True


def curvature(function: Function, point: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The negative Hessian, by one-sided differences of gradients within the bounds."""
    steps = np.where(point + _DIFFERENCE > bounds[:, 1], -_DIFFERENCE, _DIFFERENCE)
    found = [attempt(function, point + move) for move in (0, *np.diag(steps))]
    gradients = np.array([entry[1] for entry in found if entry is not None])
    if len(gradients) < len(found):
        return np.eye(len(point))
    matrix = (gradients[0] - gradients[1:]) / steps[:, None]
    return 0.5 * (matrix + matrix.T)


def maximise(
    function: Function,
    start: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
    curvature: np.ndarray | None = None,
) -> Maximum:
    """The highest point found from `start`. `function` gives a value and its gradient."""
    if curvature is None:
        return _minimize_in_basis(
            function, start, bounds, tolerance, np.eye(len(start)), bounds - start[:, None]
        )
    room = bounds - start[:, None]
    near = np.abs(room).min(axis=1) < _NEAR
    basis = np.diag(np.maximum(np.abs(curvature.diagonal()), 1) ** -0.5)
    values, vectors = np.linalg.eigh(curvature[np.ix_(~near, ~near)])
    basis[np.ix_(~near, ~near)] = vectors * np.maximum(np.abs(values), 1) ** -0.5
    box = np.full_like(room, np.inf) * [-1, 1]
    box[near] = room[near] / basis.diagonal()[near, None]
    maximum = _minimize_in_basis(function, start, bounds, tolerance, basis, box)
    if (maximum.point[:, None] == bounds)[~near].any():
        # It has reached a bound that the rotated basis hid from L-BFGS-B, and may have stalled.
        return maximise(function, maximum.point, bounds, tolerance, curvature)
    return maximum


def attempt(function: Function, point: np.ndarray) -> tuple[float, np.ndarray] | None:
    """The value and gradient, or None where they cannot be computed."""
    with contextlib.suppress(SingularError):
        value, gradient = function(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient
    return None


def _minimize_in_basis(
    function: Function,
    start: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
    basis: np.ndarray,
    box: np.ndarray,
) -> Maximum:
    """Search `start + basis @ move` for moves within `box`."""
    first = attempt(function, start)
    if first is None:
        return Maximum(-np.inf, start)
    # This keeps the first step, which follows the gradient as it is, to a length of one.
    scale = max(float(np.linalg.norm(basis @ (first[1] @ basis))), 1.0)
    level = first[0]
    best, history = Maximum(level, start), [level]

    def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        wanted = start + basis @ move
        point = np.clip(wanted, *bounds.T)
        found = attempt(function, point) if move.any() else first
        if found is None:
            # A finite penalty, so that the line search backtracks.
            return 1.0, np.zeros(len(move))
        if found[0] > best.value:
            best = Maximum(found[0], point)
        gradient = np.where(np.abs(point - wanted) > 1e-9, 0.0, found[1])
        return (level - found[0]) / scale, -gradient @ basis / scale

    def stop_when_flat(intermediate_result: Any) -> None:
        history.append(best.value)
        if len(history) > _PATIENCE and history[-1] - history[-1 - _PATIENCE] < tolerance:
            raise StopIteration

    flat = min(tolerance, _FLAT) / scale
    limits = {"maxiter": MOST_STEPS, "maxcor": 40, "maxls": 8, "ftol": 0, "gtol": flat}
    options = {"bounds": box, "callback": stop_when_flat, "options": limits}
    minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", **options)
    return best._replace(converged=len(history) <= MOST_STEPS)
