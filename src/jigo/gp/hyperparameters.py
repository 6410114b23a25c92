"""How a hyperparameter is declared on a kernel, and the ways in which it can be given."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from jigo.data import as_floats
from jigo.distributions import Distribution, ops, supports
from jigo.distributions.parameters import check_values
from jigo.errors import ModelError

Role = Literal["length", "period", "variance", "slope", "number", "origin"]
#: The roles that may have one value for each input.
PER_INPUT = ("length", "period", "slope", "origin")


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that fitting leaves as it is."""

    value: Any


@dataclass(frozen=True, eq=False)
class Bounded:
    """A value that fitting keeps between two limits, from `start` or else a data-scaled start."""

    low: float = 0.0
    high: float = np.inf
    start: Any = None

    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high:
            raise ModelError(
                f"Bounded has low={self.low!r} and high={self.high!r}, but it needs "
                "0 <= low < high. To hold one value, use Fixed."
            )
        start = self.low if self.start is None else as_floats(self.start, "Bounded: start")
        if not np.all((start >= self.low) & (start <= self.high)):
            raise ModelError(
                f"Bounded starts at {self.start!r}, outside [{self.low!r}, {self.high!r}]. "
                "Move the start, or leave it out."
            )


def hyperparameter(role: Role = "number") -> Any:
    """Declare a field of a kernel that can be fitted. Its role says how the data scale it.

    - "length": a distance between inputs.
    - "period": a distance after which the function repeats.
    - "variance": in the squared units of y.
    - "slope": in the squared units of y per unit of input.
    - "number": without units.
    - "origin": a point among the inputs. It is never fitted, and need not be positive.
    """
    if role not in get_args(Role):
        raise ModelError(f"A hyperparameter's role is one of {get_args(Role)}, not {role!r}.")
    return field(default=None, metadata={"role": role})


def checked(given: Any, role: str, label: str) -> Any:
    """`given` with its numbers as floats or float arrays, once they are known to be allowed."""
    if given is None or isinstance(given, Distribution):
        return given
    if isinstance(given, Fixed):
        return Fixed(_numbers(given.value, role, label))
    if isinstance(given, Bounded):
        return Bounded(given.low, given.high, checked(given.start, role, label))
    return _numbers(given, role, label)


def _numbers(given: Any, role: str, label: str) -> Any:
    value = as_floats(given, label)
    if value.ndim > (role in (*PER_INPUT, "number")):
        form = "a number, or one number for each input" if role in PER_INPUT else "one number"
        raise ModelError(f"{label} has shape {value.shape}, but it must be {form}.")
    if ops.traced(value):
        return value
    check_values(value, supports.real if role == "origin" else supports.positive, label)
    return value if value.ndim else float(value)
