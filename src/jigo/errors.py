"""The exception and the warning that jigo raises, and checks that every layer makes."""

import numbers
from typing import Any

import numpy as np


class ModelError(ValueError):
    """The model or its data cannot be right. The message says where, and what to do."""


class ConvergenceWarning(UserWarning):
    """The fit should not be trusted yet. The message names the variables and the remedy."""


def require_count(name: str, value: Any, least: int = 1, most: float = float("inf")) -> None:
    """Refuse a setting that is not a whole number in this range."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"from {least} to {most}" if most < float("inf") else f"of at least {least}"
        raise ModelError(f"{name}={value!r} is not valid. Give a whole number {limits}.")


def require_finite(values: np.ndarray, label: str, names: Any = None) -> None:
    """Refuse NaN and infinity, naming the first row and column that holds one."""
    faulty = ~np.isfinite(values)
    if not faulty.any():
        return
    position = tuple(int(k) for k in np.argwhere(faulty)[0])
    found = "NaN" if np.isnan(values[position]) else str(values[position])
    place = f"row {position[0]}"
    if values.ndim == 2:
        place += f", column {position[1] if names is None else str(names[position[1]])!r}"
    others = f" (and {faulty.sum() - 1} more)" if faulty.sum() > 1 else ""
    raise ModelError(
        f"{label} is {found} at {place}{others}, but every value must be a finite number. "
        "Drop that row or fill it in."
    )
