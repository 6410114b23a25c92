"""The indices that one step of a graph uses, and the range that each must lie in."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from jax.extend import core, source_info_util

from jigo.ir import Node, Step, Value
from jigo.modelling.checks.static_indices import allows_any_index, axis_of_classes, in_one_hot

#: The arguments past which these functions are rounded onto their limits.
_SATURATION = {"logistic": 30, "tanh": 15, "erf": 5, "erfc": 5}
_RESHAPES = ("convert_element_type", "broadcast_in_dim", "reshape", "squeeze")
_SLICES = ("dynamic_slice", "dynamic_update_slice")
#: Code that lets indices fall out of range on purpose: solvers, and JAX's own array functions.
_SOLVERS = {"diffrax", "equinox", "lineax", "optimistix"}
_JAX_LIBRARY = {"numpy", "scipy", "image", "random", "experimental"}
_JAX_INDEXING = {"indexing.py", "array_methods.py"}


@dataclass(frozen=True)
class Subscript:
    """One axis that a step reads or writes. `index[column]` must be from 0 to `size` - 1."""

    step: Step
    index: Value
    column: Any
    size: int

    def as_written(self) -> Subscript:
        """This without JAX's `where(index < 0, index + length, index)`, in any shape."""
        index = self.index
        if self.column is not ... and index.shape[-1] > 1:
            if not isinstance(index, Node) or not (parts := index.made_by("concatenate")):
                return self
            if len(parts) != index.shape[-1]:
                return self
            index = parts[self.column[1]]
        while isinstance(index, Node) and (inputs := index.made_by(*_RESHAPES)):
            if inputs[0].dtype.kind != "i":
                break
            index = inputs[0]
        if isinstance(index, Node) and len(inputs := index.made_by("select_n")) == 3:
            test = inputs[0].made_by("lt") if isinstance(inputs[0], Node) else ()
            shifted = inputs[2].made_by("add") if isinstance(inputs[2], Node) else ()
            if test and shifted and test[0] is inputs[1] is shifted[0]:
                index = inputs[1]
        return Subscript(self.step, index, ..., self.size)

    def complaint(self) -> str:
        array = self.step.inputs[0]
        name = repr(array.name) if isinstance(array, Node) and array.name else "an array"
        subject = "a code for jax.nn.one_hot" if self.step.name == "eq" else f"an index into {name}"
        return (
            f"{subject} is out of range: it must be from 0 to {self.size - 1} "
            f"({source_info_util.summarize(self.step.equation.source_info)})"
        )


def takes_indices(equation: core.JaxprEqn) -> bool:
    name = equation.primitive.name
    return name == "gather" or name in _SLICES or name.startswith("scatter")


def subscripts(step: Step) -> list[Subscript]:
    if step.name != "eq" and not takes_indices(step.equation):
        return []
    options, (array, *rest) = step.equation.params, step.inputs
    if step.name == "eq":
        one_hot = axis_of_classes(array, rest[0]) is not None and in_one_hot(step.equation)
        return [Subscript(step, array, ..., rest[0].size)] if one_hot else []
    if step.name in _SLICES:
        window = options["slice_sizes"] if step.name == "dynamic_slice" else rest.pop(0).shape
        sizes = zip(rest, array.shape, window, strict=True)
        return [Subscript(step, start, ..., size - taken + 1) for start, size, taken in sizes]
    if allows_any_index(step.equation, array):
        return []
    if step.name != "gather" and in_library(step.equation):
        return []
    axes = options["dimension_numbers"][2]
    return [Subscript(step, rest[0], (..., k), array.shape[axis]) for k, axis in enumerate(axes)]


def in_library(equation: core.JaxprEqn) -> bool:
    """Whether a library wrote this equation for its own ends, as `jnp.histogram` does."""
    for frame in getattr(equation.source_info.traceback, "frames", ()):
        *folders, file = PurePath(frame.file_name).parts or ("",)
        if "jax" not in folders[-4:]:
            return not _SOLVERS.isdisjoint(folders[-4:])
        if folders[-1] in _JAX_LIBRARY and file not in _JAX_INDEXING:
            return True
    return False


def exact_below(step: Step) -> float | None:
    """The size of argument from which rounding gives a result that real numbers would not."""
    if step.name == "convert_element_type" and step.inputs[0].dtype.kind == "f":
        new = np.dtype(step.equation.params["new_dtype"])
        return float(np.iinfo(new).max) if new.kind == "i" else None
    return _SATURATION.get(step.name)
