"""A model's arguments as NumPy arrays: int64, float64 with NaN for what is missing, or labels."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jigo.errors import ModelError

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def position(index: Any) -> str:
    """A place in an array, in words."""
    index = tuple(map(int, index))
    return "" if not index else f" in row {index[0]}" if len(index) == 1 else f" at {list(index)}"


def first_true(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def missing_predictor(name: str, values: np.ndarray) -> ModelError:
    missing = np.isnan(np.asarray(values))
    return ModelError(
        f"'{name}' is missing (NaN){position(first_true(missing))}, one of {missing.sum()} such "
        "values, but it is used as a predictor, which must be a number. Drop those rows, fill "
        "them in, or make the missing values parameters. Only an outcome may be missing."
    )


class Incomplete(np.ndarray):
    """Numbers with some missing. `x > 0` would turn a missing one into False, so it is refused."""

    name: str

    def __array_finalize__(self, source: Any) -> None:
        self.name = getattr(source, "name", "")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        def plain(value: Any) -> Any:
            return value.view(np.ndarray) if isinstance(value, Incomplete) else value

        if ufunc in _COMPARISONS and inputs[0] is not inputs[-1]:
            self._require_complete()
        if "out" in options:
            options["out"] = tuple(map(plain, options["out"]))
        result = getattr(ufunc, method)(*map(plain, inputs), **options)
        return _guarded(result, self.name) if isinstance(result, np.ndarray) else result

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind in "iub":
            self._require_complete()
        return super().astype(dtype, *args, **options)

    def _require_complete(self) -> None:
        if np.isnan(np.asarray(self)).any():
            raise missing_predictor(self.name, self)


def _guarded(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind != "f" or not np.isnan(values).any():
        return values
    guarded = values.view(Incomplete)
    guarded.name = name
    return guarded


class Frame(np.ndarray):
    """A data frame as a matrix, whose columns can still be read by name."""

    by_name: Mapping[str, np.ndarray]

    def __array_finalize__(self, source: Any) -> None:
        self.by_name = {}

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.by_name:
                raise ModelError(f"There is no column {key!r}. Choose from {list(self.by_name)}.")
            return self.by_name[key]
        if isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            return np.column_stack([self[name] for name in key])
        return np.asarray(self)[key]

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("by_name", ()):
            return self.by_name[name]
        raise AttributeError(name)


def is_missing(value: Any) -> bool:
    """Whether one label or number is None, NaN, NaT or pandas' NA."""
    return value is None or ((value != value) is not False and (value != value) is not np.False_)


def as_array(value: Any) -> np.ndarray:
    """A copy of anything array-like, in the widest type of its kind."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        numeric = value.dtype.kind in "iufb"
        return np.where(value.mask, np.nan if numeric else None, value.data)  # type: ignore[arg-type]
    array = np.asarray(value.to_numpy() if hasattr(value, "to_numpy") else value)
    if array.dtype == object and all(
        isinstance(item, numbers.Number | np.bool_) or is_missing(item) for item in array.flat
    ):
        items = [np.nan if is_missing(item) else item for item in array.flat]
        array = np.array(items).reshape(array.shape)
        array = array.astype(float) if array.dtype == object else array
    widest = {"f": np.float64, "i": np.int64, "u": np.int64}.get(array.dtype.kind)
    too_wide = array.dtype == np.uint64 and array.max(initial=0) >= 2**63
    return np.array(array, None if too_wide else widest, order="C")


def convert(value: Any, name: str) -> Any:
    """An argument as the model function sees it. Settings pass through untouched."""
    if isinstance(value, dict):
        return {key: convert(item, f"{name}[{key!r}]") for key, item in value.items()}
    if hasattr(value, "columns") and hasattr(value, "to_numpy"):
        frame = as_array(value).view(Frame)
        frame.by_name = {str(key): convert(value[key], str(key)) for key in value.columns}
        return frame
    if isinstance(value, list | range):
        try:
            array = as_array(value)
        except ValueError:
            return [convert(item, f"{name}[{k}]") for k, item in enumerate(value)]
        if array.dtype.kind == "U":
            # NumPy would spell a number or a NaN among strings as text.
            array = np.array(value, object)
        if array.dtype == object and not all(np.isscalar(x) or is_missing(x) for x in array.flat):
            return value
        return _guarded(array, name)
    if isinstance(value, np.ndarray | jax.Array) or hasattr(value, "to_numpy"):
        return _guarded(as_array(value), name)
    return value


def named_arrays(arguments: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Every array among the arguments, for naming the source of a fault."""
    for name, value in arguments.items():
        if isinstance(value, dict):
            yield from named_arrays({f"{name}[{key!r}]": item for key, item in value.items()})
        elif isinstance(value, Frame):
            yield from named_arrays(value.by_name)
        elif isinstance(value, np.ndarray):
            yield name, np.asarray(value)
