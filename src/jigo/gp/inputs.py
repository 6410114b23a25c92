"""Checks on inputs, outcomes and noise variances."""

from typing import Any

import numpy as np

from jigo.data import as_floats, require_finite
from jigo.distributions import ops
from jigo.errors import ModelError


def as_points(X: Any, label: str, width: int | None = None, *, known: bool = False) -> Any:
    """A float matrix with a row for each point. A vector is one input."""
    points = as_floats(X, label)
    if known and ops.traced(points):
        raise ModelError(
            f"{label} is computed by JAX, but it must be data. Compute it with NumPy or, for "
            "inputs that are parameters, pass kernel(X) to jg.MultivariateNormal."
        )
    if points.ndim < 2:
        points = points.reshape(-1, 1)
    if points.ndim != 2 or not points.size or width not in (None, points.shape[1]):
        raise ModelError(
            f"{label} has shape {points.shape}, but it needs a row for each point and "
            f"{'a column for each input' if width is None else f'{width} column(s)'}."
        )
    if not ops.traced(points):
        require_finite(points, label, getattr(X, "columns", None))
    return points


def as_variances(given: Any, rows: int, label: str) -> np.ndarray:
    """A variance for each row, from that many or from one."""
    variances = as_floats(given, label)
    if variances.shape not in ((), (rows,)):
        raise ModelError(
            f"{label} has shape {variances.shape}, but there are {rows} rows. "
            "Give one variance for each row."
        )
    variances = np.broadcast_to(variances, rows)
    require_finite(variances, label)
    if variances.min() < 0:
        raise ModelError(
            f"{label} is {variances.min():g} at row {variances.argmin()}, but a variance cannot "
            "be negative. Pass the square of the standard error."
        )
    return variances
