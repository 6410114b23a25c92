"""Pickling a model as a call of its function, since a graph and machine code cannot be pickled."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any


def mark_decorated(wrapper: Any) -> None:
    # Another decorator copies the attribute, but then it does not refer to its owner.
    wrapper._jigo_model = wrapper


def undecorated(value: Any) -> Any:
    """The function that `@jg.model` was given, if `value` is what it returned, and else None."""
    is_decorated = inspect.isfunction(value) and getattr(value, "_jigo_model", None) is value
    return getattr(value, "__wrapped__", None) if is_decorated else None


def decorated_by_name(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """What pickle finds under the name of `function`, if `@jg.model` made that from it."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    named = getattr(module, getattr(function, "__name__", ""), None)
    return named if undecorated(named) is function else None
