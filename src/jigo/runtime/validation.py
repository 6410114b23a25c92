"""Checks of scalar settings, worded alike everywhere."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from jigo.errors import ModelError


def require_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    """Refuse a setting that is not a whole number in this range."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise ModelError(f"{name}={value!r} is not valid. Give a whole number {limits}.")


def require_above(name: str, value: Any, least: float = 0, *, or_equal: bool = False) -> float:
    valid = isinstance(value, numbers.Real) and least <= float(value) < math.inf
    if not valid or (value == least and not or_equal):
        limit = f"of at least {least:g}" if or_equal else f"above {least:g}"
        raise ModelError(f"{name}={value!r:.60} is not valid. Give a finite number {limit}.")
    return float(value)


def require_probability(name: str, value: Any, example: float = 0.95) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ModelError(
            f"{name}={value!r:.60} is not valid. Give a number between 0 and 1, like {example}."
        )


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name}={value!r:.60} is not valid. Choose from {list(choices)}.")
