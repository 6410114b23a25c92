"""Compiling a JAX function for fixed shapes, and feeding it data of any length."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jigo import compiler


def compiled(function: Callable[..., Any], *shapes: tuple[int, ...]) -> compiler.Kernel:
    return compiler.Kernel(compiler.trace(function, shapes), len(shapes))


def fill(target: np.ndarray, values: np.ndarray, padding: float | None = None) -> None:
    """Copy `values`, and make up the last axis with `padding` or else with their last entry."""
    count = values.shape[-1]
    target[..., :count] = values
    if count < target.shape[-1]:
        target[..., count:] = values[..., -1:] if padding is None else padding
