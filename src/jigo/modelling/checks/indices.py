"""Bounds checks of indices, which JAX would clamp, wrap or drop in silence.

This module finds the indices of an operation, and checks those that are known while tracing.
`dynamic_indices` checks those that depend on a loop or on parameters, and `numpy_indices` those
that NumPy applies before JAX sees anything.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import lax

from jigo.compiler import DYNAMIC_SLICES, INDEXING, RESHAPES, SCATTERS
from jigo.data import first_true, position
from jigo.errors import ModelError
from jigo.ir import Node, Step, Value, graph
from jigo.modelling.checks.source import in_one_hot, line_of

#: JAX passes an index through these on its way into a gather or a scatter.
_CONVERSIONS = RESHAPES | {"convert_element_type"}
_PACKING = _CONVERSIONS | {"concatenate", "stack"}
NEGATIVE_CODES = (
    "Turn labels into codes with jg.group. Codes from R or Stan start at 1, and pandas codes a "
    "missing label as -1."
)


@dataclass(frozen=True)
class Subscript:
    """One axis that a step reads or writes. `index[column]` must be from 0 to `size` - 1."""

    step: Step
    index: Value
    column: Any
    size: int
    #: The length of the slice that starts at the index.
    window: int = 1

    def as_written(self) -> Subscript:
        """This without JAX's `where(index < 0, index + length, index)`, in any shape."""
        index = self.index
        if self.column is not ... and index.shape[-1] > 1:
            if len(parts := _inputs(index, "concatenate")) != index.shape[-1]:
                return self
            index = parts[self.column[1]]
        while (inputs := _inputs(index, *_CONVERSIONS)) and inputs[0].dtype.kind == "i":
            index = inputs[0]
        if len(inputs := _inputs(index, "select_n")) == 3:
            test, shifted = _inputs(inputs[0], "lt"), _inputs(inputs[2], "add")
            if test and shifted and test[0] is inputs[1] is shifted[0]:
                index = inputs[1]
        return replace(self, index=index, column=...)

    def array_name(self, default: str) -> str:
        array = self.step.inputs[0]
        return repr(array.name) if isinstance(array, Node) and array.name else default

    @property
    def requirement(self) -> str:
        return f"it must be from 0 to {self.size - 1} ({line_of(self.step.equation)})"

    def message(self) -> str:
        subject = f"an index into {self.array_name('an array')}"
        subject = "a code for jax.nn.one_hot" if self.step.name == "eq" else subject
        return f"{subject} is out of range: {self.requirement}"


def _inputs(value: Value, *primitives: str) -> Any:
    return value.made_by(*primitives) if isinstance(value, Node) else ()


def subscripts(step: Step, is_one_hot: bool = False) -> list[Subscript]:
    """The indices that `step` needs in range. A one-hot encoding is `codes == arange(classes)`."""
    if step.name == "eq" and _class_axis(*step.inputs) is not None:
        codes, classes = step.inputs
        is_one_hot = is_one_hot or in_one_hot(step.equation)
        return [Subscript(step, codes, ..., classes.size)] if is_one_hot else []
    if step.name not in INDEXING:
        return []
    options, (array, *rest) = step.equation.params, step.inputs
    if step.name in DYNAMIC_SLICES:
        window = options["slice_sizes"] if step.name == "dynamic_slice" else rest.pop(0).shape
        sizes = zip(rest, array.shape, window, strict=True)
        return [Subscript(step, start, ..., size - n + 1, n) for start, size, n in sizes]
    axes = () if _allows_any_index(options, array) else options["dimension_numbers"][2]
    return [Subscript(step, rest[0], (..., k), array.shape[axis]) for k, axis in enumerate(axes)]


def _allows_any_index(options: Mapping[str, Any], array: Value) -> bool:
    """Whether a gather or a scatter was told what to do out of range: to fill in, or to clip."""
    if (fill := options.get("fill_value")) is not None and fill == fill and array.dtype.kind == "f":
        return True
    _, collapsed, axes = options["dimension_numbers"][:3]
    # Under vmap, a[k] becomes a clipped slice of length 1, though nobody asked to clip.
    mapped = not collapsed and all(options.get("slice_sizes", ())[k : k + 1] == (1,) for k in axes)
    return options["mode"] == lax.GatherScatterMode.CLIP and not mapped


def _class_axis(codes: Value, classes: Value) -> int | None:
    """In `codes == classes`, the axis along which the classes count from 0, if there is one."""
    if not isinstance(classes, np.ndarray) or classes.ndim != codes.ndim or not classes.ndim:
        return None
    axis = classes.ndim - 1 - int(np.argmax(classes.shape[::-1]))
    if codes.shape[axis] != 1 or classes.size != classes.shape[axis] or classes.dtype == bool:
        return None
    return axis if np.array_equal(classes.ravel(), np.arange(classes.size)) else None


class KnownIndexCheck:
    """Refuses a known index that is out of range. It sees each step before and after folding."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        #: By the identity of a known array: that array, and its values had negatives not wrapped.
        self._unwrapped: dict[int, tuple[Any, np.ndarray]] = {}
        #: By identity, the results of `and` and of `iota`.
        self._made_by: dict[str, dict[int, np.ndarray]] = {"and": {}, "iota": {}}

    def before(self, step: Step) -> None:
        # Inside the user's own jit the call of one_hot is lost, but its iota still shows.
        is_one_hot = step.name == "eq" and id(step.inputs[1]) in self._made_by["iota"]
        for subscript in subscripts(step, is_one_hot):
            index = self._as_written(subscript.index)
            if isinstance(index, np.ndarray) and subscript.window == 1:
                check = self._check_one_hot if step.name == "eq" else self._check
                check(subscript, index[subscript.column])

    def after(self, step: Step, result: np.ndarray) -> None:
        """Follow the indices that JAX wraps, so that they can be checked as they were written."""
        if step.name in self._made_by:
            self._made_by[step.name][id(result)] = result
        elif step.name == "select_n" and result.dtype.kind == "i" and self._wraps(*step.inputs):
            self._unwrapped[id(result)] = result, np.asarray(step.inputs[1])
        elif step.name in _PACKING and any(id(value) in self._unwrapped for value in step.inputs):
            raw = graph.apply(step.equation, list(map(self._as_written, step.inputs)))[0]
            self._unwrapped[id(result)] = result, np.asarray(raw)

    def _as_written(self, value: Any) -> Any:
        return self._unwrapped.get(id(value), (value, value))[1]

    def _wraps(self, condition: Any, index: Any, *shifted: Any) -> bool:
        """Whether this is JAX's `where(index < 0, index + length, index)` with some negative."""
        # `%` also adds a length to what is negative, but its condition is a conjunction.
        if id(condition) in self._made_by["and"] or not condition.any():
            return False
        return np.array_equal(condition, index < 0) and np.ptp(shifted[0] - index) == 0

    def _check_one_hot(self, subscript: Subscript, codes: np.ndarray) -> None:
        codes, size = codes.squeeze(_class_axis(*subscript.step.inputs)), subscript.size
        if (bad := (codes < 0) | (codes >= size) | (codes % 1 != 0)).any():
            raise ModelError(
                f"{first_fault(codes, bad, self._arrays, 'code')}, but jax.nn.one_hot has {size} "
                f"classes, so {subscript.requirement}. {NEGATIVE_CODES} To leave out a reference "
                "class, write one_hot(x, k)[:, 1:]."
            )

    def _check(self, subscript: Subscript, index: np.ndarray) -> None:
        step, size = subscript.step, subscript.size
        if not (bad := (index < 0) | (index >= size)).any():
            return
        # JAX's own functions, such as repeat, drop indices on purpose.
        drops = step.name in SCATTERS and not graph.depends(list(step.inputs))
        from_end = index.min() >= -size and index.max() < size and counts_from_the_end(index)
        if source_of(index, self._arrays) or not (drops or from_end):
            raise ModelError(
                f"{first_fault(index, bad, self._arrays)}, but {subscript.array_name('the array')} "
                f"has {size} elements along that axis, so {subscript.requirement}. {NEGATIVE_CODES}"
            )


def first_fault(
    index: np.ndarray, bad: np.ndarray, arrays: Mapping[str, np.ndarray], noun: str = "index"
) -> str:
    """The opening of a message, such as "The index 'x' is -1 in row 3"."""
    source, where = source_of(index, arrays), first_true(bad)
    article = "An" if noun == "index" else "A"
    subject = f"The {noun} {source!r}" if source else f"{article} {noun}"
    return f"{subject} is {index[where]}{position(where)}"


def source_of(index: np.ndarray, arrays: Mapping[str, np.ndarray]) -> str:
    """The name of the argument that has these values, if there is one."""
    for name, values in arrays.items():
        if values.dtype.kind in "if" and np.array_equal(np.asarray(values).ravel(), index.ravel()):
            return name
    return ""


def is_panel_time(values: np.ndarray) -> bool:
    """Whether these count up by 1, and start again with each series."""
    flat = values.ravel()
    rises, restarts = np.diff(flat) == 1, flat[1:] == flat[0]
    return bool(rises[:1].all() and (rises | restarts).all())


def counts_from_the_end(index: np.ndarray) -> bool:
    """Whether an index looks like code, as in `a[[0, -1]]` or `a[arange(n) - 1]`, and not data."""
    steps = (np.diff(index, axis=axis) for axis, size in enumerate(index.shape) if size > 1)
    return index.size < 3 or all((s == 1).all() or (s == -1).all() for s in steps)
