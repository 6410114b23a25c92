"""Any container as a NumPy array, and messages that name the first element at fault."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.data.labels import is_missing
from jigo.errors import ModelError
from jigo.wording import name_row

_WIDEST = {"f": np.float64, "i": np.int64, "u": np.int64}
#: These convert to float, but not to the number that they stand for.
_NOT_REAL = (str, bytes, complex, np.complexfloating, np.datetime64, np.timedelta64, np.ndarray)


def first_true(mask: Any) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def position(index: Any) -> str:
    """A place in an array of a model, such as " in row 3" or " at [3, 1]"."""
    index = tuple(map(int, index))
    return "" if not index else f" in row {index[0]}" if len(index) == 1 else f" at {list(index)}"


def describe_row(index: tuple[int, ...], names: Any = None) -> str:
    """A place in a table, such as "row 3, column 'dose'" if the columns have `names`."""
    row, *columns = index or (0,)
    shown = columns if names is None else [f"{str(names[k])!r:.60}" for k in columns]
    return name_row(row) + "".join(f", column {column}" for column in shown)


def first_fault(faulty: Any, names: Any = None) -> tuple[tuple[int, ...], str]:
    """The index of the first true element, and its description with a count of the others."""
    index, others = first_true(np.atleast_1d(faulty)), np.count_nonzero(faulty) - 1
    return index, describe_row(index, names) + (f" (and {others:,} more)" if others else "")


def quote(value: Any) -> str:
    """One element as a user would type it, with control characters escaped."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    return f"{value!r:.60}".removesuffix(".0")


def has_nan(value: Any) -> bool:
    floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return floats and bool(np.isnan(np.asarray(value)).any())


def require_finite(values: np.ndarray, name: str, columns: Any = None) -> None:
    """Refuse NaN and infinity. `columns` are the names of a matrix's columns."""
    if not (finite := np.isfinite(values)).all():
        index, where = first_fault(~finite, columns)
        item = np.atleast_1d(values)[index]
        raise ModelError(
            f"{name} is {'NaN' if np.isnan(item) else item} at {where}, but "
            "every value must be a finite number. Drop that row or fill it in."
        )


def to_numpy(value: Any, name: str = "The array") -> np.ndarray:
    """An array of any type, copied only if need be. Masked elements become NaN or None."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        if value.dtype.kind in "biuf":
            return np.where(value.mask, np.nan, value.data)
        return np.where(value.mask, np.array(None), value.data)
    if isinstance(value, Iterator):
        value = list(value)
    elif hasattr(value, "to_numpy") and hasattr(value, "shape"):
        value = value.to_numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise ModelError(
            f"The rows of {name} differ in length. Pad the short ones with NaN, or join them into "
            "one long array with a column of labels."
        ) from None
    # NumPy spells a number or a NaN among strings as text.
    is_text = array.dtype.kind == "U" and isinstance(value, list | tuple)
    return np.array(value, object) if is_text else array


def as_array(value: Any) -> np.ndarray:
    """A copy as int64, float64 with NaN for what is missing, bool, or labels of any type."""
    array = to_numpy(value)
    if array.dtype == object and all(_is_real(type(x)) or is_missing(x) for x in array.flat):
        array = np.array([np.nan if is_missing(x) else x for x in array.flat]).reshape(array.shape)
        array = array.astype(float) if array.dtype == object else array
    too_wide = array.dtype == np.uint64 and array.max(initial=0) >= 2**63
    return np.array(array, None if too_wide else _WIDEST.get(array.dtype.kind), order="C")


def as_numbers(value: Any, name: str, remedy: str = "") -> np.ndarray:
    """Booleans, integers or floats as they are, and other numbers as float64, NaN where missing."""
    array = to_numpy(value, name)
    if array.dtype.kind in "biuf":
        return array
    if all(map(_is_real, set(map(type, array.flat)))):
        return array.astype(float)
    real = np.fromiter((_is_real(type(x)) for x in array.flat), bool).reshape(array.shape)
    missing = np.fromiter(map(is_missing, array.flat), bool).reshape(array.shape)
    if not (real | missing).all():
        raise not_numbers(array, ~(real | missing), name, remedy, getattr(value, "columns", None))
    return np.where(missing, np.nan, array.astype(object)).astype(float)


def as_floats(value: Any, name: str, remedy: str = "") -> Any:
    """A tracer as it is, and known numbers as a new array of float64."""
    if isinstance(value, float | int):
        return np.array(value, np.float64)
    if _holds_tracer(value):
        return jnp.asarray(value, float) if isinstance(value, list | tuple) else value
    return np.array(as_numbers(value, name, remedy), np.float64)


def not_numbers(
    values: np.ndarray, faulty: Any, name: str, remedy: str = "", columns: Any = None
) -> ModelError:
    """The error for `faulty` elements where numbers are needed. `remedy` ends its last sentence.

    One stray entry makes a reader of CSV keep a whole column as text, so that entry is named first.
    """
    stray = faulty & ~np.fromiter(map(_spells_number, values.flat), bool).reshape(values.shape)
    index, where = first_fault(stray if stray.any() else faulty, columns)
    item, expected, action = np.atleast_1d(values)[index], "a number", "Convert it to a number"
    if hasattr(item, "log_density"):
        action, remedy = "To give it a prior, declare it with jg.param and pass the result", ""
    elif not stray.any():
        action = "It holds numbers as text or as categories. Convert it to numbers"
    elif isinstance(item, str):
        action = "Correct it"
        expected += " with a decimal point" if re.fullmatch(r"[-+\d.]*,\d+", item) else ""
    found = f"has {quote(item)} in {where}" if values.ndim else f"is {quote(item)}"
    return ModelError(f"{name} {found}, where {expected} is expected. {action}{remedy}.")


def _is_real(kind: type) -> bool:
    return hasattr(kind, "__float__") and not issubclass(kind, _NOT_REAL)


def _spells_number(item: Any) -> bool:
    try:
        return isinstance(item, str) and bool(np.isfinite(float(item)))
    except ValueError:
        return False


def _holds_tracer(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_tracer, value))
    return isinstance(value, jax.core.Tracer)


def labels_of(data: Any) -> list[Any] | None:
    """The keys of a mapping, the index of a Series or the columns of a table."""
    if hasattr(data, "columns"):
        return list(data.columns)
    return list(data.keys()) if hasattr(data, "keys") else None


def by_name(name: str, data: Any, expected: Sequence[Any], *, zeros: bool = False) -> Any:
    """`data` with its labels, if it has any, along the last axis in the order of `expected`.

    Labels that are 0, 1, ... or have nothing in common with `expected` mean position. With `zeros`,
    some may be left out.
    """
    labels, mapping = labels_of(data), isinstance(data, Mapping)
    if labels is None:
        return data
    places = {label: place for place, label in enumerate(labels)}
    unknown = places.keys() - set(expected)
    numbered = labels == list(range(len(expected)))
    if not mapping and unknown and (numbered or len(unknown) == len(places)):
        return data
    if unknown or len(places) < len(labels) or (not zeros and len(places) < len(expected)):
        raise ModelError(
            f"{name} has the labels {labels!r:.200}; expected {'some of ' * zeros}"
            f"{list(expected)!r:.200}, each once. Correct them, or pass an array in that order."
        )
    values = as_numbers(list(data.values()) if mapping else data, name)
    values = np.moveaxis(values, 0, -1) if mapping else values
    if len(places) < len(expected):
        # A row that is missing as a whole stays so.
        missing = np.isnan(values).all(axis=-1, keepdims=True) & bool(labels)
        values = np.concatenate([values, np.where(missing, np.nan, 0)], axis=-1)
    return values[..., [places.get(label, -1) for label in expected]]


def checked_steps(steps: Iterable[int], rows: int) -> list[int]:
    """Increasing numbers of rows, at which to show the state of a sequential update."""
    chosen = np.array(list(steps))
    whole = chosen.ndim == 1 and chosen.dtype.kind in "iu"
    if not whole or chosen[0] < 0 or chosen[-1] > rows or np.any(chosen[1:] < chosen[:-1]):
        raise ModelError(
            f"steps is {chosen}; expected increasing whole numbers from 0 to {rows}, the number "
            "of rows."
        )
    return chosen.tolist()
