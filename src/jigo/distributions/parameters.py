"""How a distribution declares its parameters, and how they are checked."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jigo.data import first_true
from jigo.distributions.ops import Array
from jigo.distributions.supports import Support
from jigo.errors import ModelError, NaNArgumentError

REQUIRED: Any = inspect.Parameter.empty


class Field(NamedTuple):
    """One argument of a distribution: an array, a nested distribution or a static setting."""

    kind: str
    constraint: Any = None
    axes: int = 0
    default: Any = REQUIRED
    kw_only: bool = False
    synonym: str | None = None


def parameter(
    constraint: Support | Callable[[Any], Support],
    *,
    default: Any = REQUIRED,
    kw_only: bool = False,
    synonym: str | None = None,
    axes: int | None = None,
) -> Any:
    """Declare an array parameter.

    ``constraint`` is a support, or a function from the distribution to a support when it depends on
    another parameter. The last ``axes`` axes are not batch axes; by default they are the support's.
    ``synonym`` is a second name for the argument and the attribute.
    """
    axes = getattr(constraint, "event_ndim", 0) if axes is None else axes
    return Field("array", constraint, axes, default, kw_only, synonym)


def nested(*, axes: int = 0) -> Any:
    """Declare a distribution whose last ``axes`` batch axes belong to the one that holds it.

    A list of distributions may take its place. Those keep all their batch axes.
    """
    return Field("nested", axes=axes)


def setting(*, default: Any = REQUIRED, kw_only: bool = False) -> Any:
    """Declare a hashable Python value that is never traced, such as a dimension."""
    return Field("setting", default=default, kw_only=kw_only)


def check_axes(value: Array, axes: int, label: str) -> None:
    """Refuse a vector or matrix parameter of the wrong form."""
    square = axes < 2 or value.shape[-1:] == value.shape[-2:-1]
    if value.ndim < axes or not square or 0 in value.shape[value.ndim - axes :]:
        form = "vector" if axes == 1 else "square matrix"
        raise ModelError(
            f"{label} has shape {value.shape}, but it must be a {form} that is not empty. "
            "Put any batch axes first."
        )


def check_values(value: Array, support: Support, label: str) -> None:
    """Refuse a known parameter that breaks its constraint, naming the first element at fault."""
    inside = np.asarray(support.contains(value))
    if inside.all():
        return
    position = first_true(~inside)
    event_shape = value.shape[value.ndim - support.event_ndim :]
    found = np.broadcast_to(value, inside.shape + event_shape)[position]
    where = f" at position {position[0] if len(position) == 1 else position}" if position else ""
    remedy = "Correct the value, or check the order of the arguments."
    if np.isnan(found).any():
        remedy = "A NaN probably comes from a missing value in the data: drop or fill in that row."
    elif "add up to 1" in support.description and np.all(found >= 0):
        remedy = "Divide it by its sum."
    elif "positive definite" in support.description:
        remedy = "If it is only just singular, add a small number to its diagonal."
    raise (NaNArgumentError if np.isnan(found).any() else ModelError)(
        f"{label} is {show(found)}{where}, but it must be {support.description}. {remedy}"
    )


def check_length(family: str, name: str, given: Any, own: int) -> None:
    """Refuse a stated length that is no count, or that the parameters contradict."""
    if given is None:
        return
    if not isinstance(given, int | np.integer) or given < 1:
        raise ModelError(f"{family}: {name} is {given!r}, but it must be an int of at least 1.")
    if own not in (1, given):
        raise ModelError(
            f"{family}: {name} is {given}, but the parameters imply {own}. Leave it out."
        )


def show(value: Any) -> str:
    """A parameter in a few characters."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(show, value))}]"
    if not hasattr(value, "shape"):
        return repr(value)
    if not isinstance(value, np.ndarray | np.generic):
        return f"<traced, shape {value.shape}>"
    if value.size > 9:
        return f"<array, shape {value.shape}>"
    text = np.array2string(np.asarray(value), separator=", ", formatter={"all": "{:.10g}".format})
    return " ".join(text.split())
