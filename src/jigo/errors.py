"""The exception and the warning that jigo raises."""

import numbers
from typing import Any


class ModelError(ValueError):
    """The model or its data cannot be right. The message says where, and what to do."""


class ConvergenceWarning(UserWarning):
    """The fit should not be trusted yet. The message names the variables and the remedy."""


def require_count(name: str, value: Any, least: int = 1, most: float = float("inf")) -> None:
    """Refuse a setting that is not a whole number in this range."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"from {least} to {most}" if most < float("inf") else f"of at least {least}"
        raise ModelError(f"{name}={value!r} is not valid. Give a whole number {limits}.")
