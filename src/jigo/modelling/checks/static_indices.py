"""Indices that JAX would clamp, wrap or drop in silence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from jigo.data import first_true, position
from jigo.errors import ModelError
from jigo.ir import Node, Value, graph

_MOVES = ("convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "concatenate", "stack")
NEGATIVE_CODES = (
    "Turn labels into codes with jg.group. Codes from R or Stan start at 1, and pandas codes a "
    "missing label as -1."
)


def allows_any_index(equation: core.JaxprEqn, array: Value) -> bool:
    """Whether a gather or a scatter was told what to do out of range: to fill in, or to clip."""
    options, fill = equation.params, equation.params.get("fill_value")
    if fill is not None and fill == fill and array.dtype.kind == "f":
        return True
    _, collapsed, axes = options["dimension_numbers"][:3]
    # Under vmap, a[k] becomes a clipped slice of length 1, though nobody asked to clip.
    mapped = not collapsed and all(options.get("slice_sizes", ())[k : k + 1] == (1,) for k in axes)
    return options["mode"] == lax.GatherScatterMode.CLIP and not mapped


class IndexChecks:
    """Watches the steps of a model, and refuses a known index that is out of range."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        #: By the identity of a known array: that array, and its values had negatives not wrapped.
        self._unwrapped: dict[int, tuple[Any, np.ndarray]] = {}
        #: The conditions of `%`, which also adds a length to what is negative.
        self._conjunctions: dict[int, Any] = {}
        self._iotas: dict[int, Any] = {}

    def before(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> None:
        name, options = equation.primitive.name, equation.params
        if name in ("dynamic_slice", "dynamic_update_slice"):
            starts = inputs[len(inputs) - inputs[0].ndim :]
            sizes = options.get("slice_sizes") or inputs[1].shape
            for axis, start in enumerate(map(self._as_written, starts)):
                if sizes[axis] == 1 and isinstance(start, np.ndarray):
                    self._check(equation, inputs, axis, start)
        elif name == "gather" or name.startswith("scatter"):
            indices = self._as_written(inputs[1])
            if isinstance(indices, np.ndarray) and not allows_any_index(equation, inputs[0]):
                for k, axis in enumerate(options["dimension_numbers"][2]):
                    self._check(equation, inputs, axis, indices[..., k])
        elif name == "eq" and isinstance(inputs[0], np.ndarray):
            self._check_one_hot(equation, inputs[0], inputs[1])

    def after(self, equation: core.JaxprEqn, inputs: Sequence[Value], result: np.ndarray) -> None:
        """Follow the indices that JAX wraps, so that they can be judged as they were written."""
        name = equation.primitive.name
        if name == "and":
            self._conjunctions[id(result)] = result
        elif name == "iota":
            self._iotas[id(result)] = result
        elif name == "select_n" and result.dtype.kind == "i" and self._wraps(*inputs):
            self._unwrapped[id(result)] = result, np.asarray(inputs[1])
        elif name in _MOVES and any(id(value) in self._unwrapped for value in inputs):
            raw = graph.apply(equation, list(map(self._as_written, inputs)))[0]
            self._unwrapped[id(result)] = result, np.asarray(raw)

    def _as_written(self, value: Any) -> Any:
        return self._unwrapped.get(id(value), (value, value))[1]

    def _wraps(self, condition: Any, index: Any, *shifted: Any) -> bool:
        """Whether this is JAX's `where(index < 0, index + length, index)` with some negative."""
        if id(condition) in self._conjunctions or not condition.any():
            return False
        return np.array_equal(condition, index < 0) and np.ptp(shifted[0] - index) == 0

    def _check_one_hot(self, equation: core.JaxprEqn, codes: np.ndarray, classes: Value) -> None:
        if (axis := axis_of_classes(codes, classes)) is None:
            return
        codes = codes.squeeze(axis)
        if not (bad := (codes < 0) | (codes >= classes.size) | (codes % 1 != 0)).any():
            return
        # Inside the user's own jit the name of the call is lost, but its steps still show.
        if id(classes) in self._iotas or in_one_hot(equation):
            where, source = first_true(bad), source_of(codes, self._arrays)
            raise ModelError(
                f"{f'The code {source!r}' if source else 'A code'} is {codes[where]}"
                f"{position(where)}, but jax.nn.one_hot has {classes.size} classes, so it must be "
                f"from 0 to {classes.size - 1} ({source_info_util.summarize(equation.source_info)})"
                f". {NEGATIVE_CODES} To leave out a reference class, write one_hot(x, k)[:, 1:]."
            )

    def _check(
        self, equation: core.JaxprEqn, inputs: Sequence[Value], axis: int, index: np.ndarray
    ) -> None:
        array, size = inputs[0], inputs[0].shape[axis]
        if not (bad := (index < 0) | (index >= size)).any():
            return
        source = source_of(index, self._arrays)
        # JAX's own functions, such as repeat, drop indices on purpose.
        drops = equation.primitive.name.startswith("scatter") and not graph.depends(list(inputs))
        inside = index.min() >= -size and index.max() < size
        if not source and (drops or (inside and counts_from_the_end(index))):
            return
        where = first_true(bad)
        subject = f"The index {source!r}" if source else "An index"
        target = repr(array.name) if isinstance(array, Node) and array.name else "the array"
        raise ModelError(
            f"{subject} is {index[where]}{position(where)}, but {target} has {size} elements along "
            f"that axis, so it must be from 0 to {size - 1} "
            f"({source_info_util.summarize(equation.source_info)}). {NEGATIVE_CODES}"
        )


def source_of(index: np.ndarray, arrays: Mapping[str, np.ndarray]) -> str:
    """The name of the argument that has these values, if there is one."""
    for name, values in arrays.items():
        if values.dtype.kind in "if" and np.array_equal(np.asarray(values).ravel(), index.ravel()):
            return name
    return ""


def axis_of_classes(codes: Value, classes: Value) -> int | None:
    """In `codes == classes`, the axis along which the classes count from 0, as for a one-hot."""
    if not isinstance(classes, np.ndarray) or classes.ndim != codes.ndim or not classes.ndim:
        return None
    axis = classes.ndim - 1 - int(np.argmax(classes.shape[::-1]))
    if codes.shape[axis] != 1 or classes.size != classes.shape[axis] or classes.dtype == bool:
        return None
    return axis if np.array_equal(classes.ravel(), np.arange(classes.size)) else None


def in_one_hot(equation: core.JaxprEqn) -> bool:
    frames = getattr(equation.source_info.traceback, "frames", ())
    return any(f.function_name == "one_hot" and "jax" in f.file_name for f in frames)


def is_panel_time(values: np.ndarray) -> bool:
    """Whether these count up by 1, and start again with each series."""
    flat = values.ravel()
    rises, restarts = np.diff(flat) == 1, flat[1:] == flat[0]
    return bool(rises[:1].all() and (rises | restarts).all())


def counts_from_the_end(index: np.ndarray) -> bool:
    """Whether an index looks like code, as in `a[[0, -1]]` or `a[arange(n) - 1]`, and not data."""
    steps = (np.diff(index, axis=axis) for axis, size in enumerate(index.shape) if size > 1)
    return index.size < 3 or all((s == 1).all() or (s == -1).all() for s in steps)
