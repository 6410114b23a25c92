"""A model's arguments as NumPy arrays: int64, float64 with NaN for what is missing, or labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jigo.data.arrays import as_array, first_true, has_nan, position
from jigo.errors import ModelError

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_CLASSIFIERS = (np.digitize, np.searchsorted, np.isin, np.argmax, np.argmin, np.argsort)


def missing_predictor(name: str, values: np.ndarray) -> ModelError:
    missing = np.isnan(np.asarray(values))
    others = f" and {missing.sum() - 1:,} more" if missing.sum() > 1 else ""
    return ModelError(
        f"{name!r} is missing (NaN){position(first_true(missing))}{others}, but the model computes "
        "with it, as with a predictor, and needs a number. Drop those rows, fill them in, or make "
        "the missing values parameters. Only what is given to jg.observe may be missing."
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
        return guarded(getattr(ufunc, method)(*map(plain, inputs), **options), self.name)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _CLASSIFIERS or (function is np.where and args[0] is self):
            self._require_complete()
        return guarded(super().__array_function__(function, types, args, options), self.name)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind in "iub":
            self._require_complete()
        return super().astype(dtype, *args, **options)

    def _require_complete(self) -> None:
        if has_nan(self):
            raise missing_predictor(self.name, self)


def guarded(values: Any, name: str) -> Any:
    """`values`, as `Incomplete` if any are missing."""
    if not has_nan(values):
        return values
    view = values.view(Incomplete)
    view.name = name
    return view


class Categories(np.ndarray):
    """Labels from a categorical column, which remember the order of its categories."""

    order: list[Any]

    @classmethod
    def of(cls, labels: np.ndarray, categories: list[Any]) -> Categories:
        column = labels.view(cls)
        column.order = categories
        return column

    def __array_finalize__(self, source: Any) -> None:
        self.order = getattr(source, "order", [])

    def __reduce__(self) -> Any:
        return Categories.of, (np.asarray(self), self.order)


def _needing_an_axis(name: str) -> Any:
    """A reduction, which pandas takes over each column and NumPy over the whole matrix."""

    def method(self: Frame, *args: Any, **options: Any) -> Any:
        if len(self.by_name) > 1 and not args and "axis" not in options:
            raise ModelError(
                f"Inside a model a data frame is a matrix, so .{name}() could be for each of the "
                f"columns {list(self.by_name)!r:.100} or for them all. Write .{name}(axis=0) or "
                f".{name}(axis=None)."
            )
        return getattr(np.ndarray, name)(self, *args, **options)

    return method


class Frame(np.ndarray):
    """A data frame as a matrix, whose columns can still be read by name."""

    by_name: Mapping[str, np.ndarray]
    mean, std, var, sum, min, max = map(
        _needing_an_axis, ["mean", "std", "var", "sum", "min", "max"]
    )

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray]) -> Frame:
        """In a prediction, columns kept from the fit have another length, and leave no matrix."""
        arrays = list(columns.values())
        dtype = None if all(array.dtype.kind in "fib" for array in arrays) else object
        if len({len(array) for array in arrays}) == 1:
            frame = np.column_stack([np.asarray(array, dtype) for array in arrays]).view(cls)
        else:
            frame = np.empty((0, 0)).view(cls)
        frame.by_name = columns
        return frame

    def __array_finalize__(self, source: Any) -> None:
        self.by_name = {}

    def __reduce__(self) -> Any:
        return (Frame.of, (dict(self.by_name),)) if self.by_name else super().__reduce__()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        def matrix(value: Any) -> Any:
            return value._matrix() if isinstance(value, Frame) else value

        if "out" in options:
            options["out"] = tuple(map(matrix, options["out"]))
        return getattr(ufunc, method)(*map(matrix, inputs), **options)

    def _matrix(self) -> np.ndarray:
        incomplete = (name for name, column in self.by_name.items() if has_nan(column))
        return guarded(np.asarray(self), next(incomplete, "a column"))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.by_name:
                raise ModelError(f"There is no column {key!r}. Choose from {list(self.by_name)}.")
            return self.by_name[key]
        if isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            return Frame.of({name: self[name] for name in key})
        picks_rows = isinstance(key, slice) or (isinstance(key, np.ndarray) and key.ndim == 1)
        if picks_rows and self.by_name:
            return Frame.of({name: column[key] for name, column in self.by_name.items()})
        return self._matrix()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.by_name:
            raise ModelError(
                "A data frame cannot be changed inside a model. Keep the new column in a variable."
            )
        super().__setitem__(key, value)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("by_name", ()):
            return self.by_name[name]
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")


def category_order(value: Any) -> list[Any]:
    """The categories of a pandas Categorical or a Polars Enum, and otherwise none."""
    if isinstance(value, Categories):
        return value.order
    categories: Any = getattr(getattr(value, "dtype", None), "categories", None)
    return categories.to_list() if hasattr(categories, "to_list") else []


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | jax.Array) or hasattr(value, "to_numpy")


def convert(value: Any, name: str) -> Any:
    """A copy of an argument, as the model function sees it. Settings pass through untouched."""
    if isinstance(value, dict):
        return {key: convert(item, f"{name}[{key!r}]") for key, item in value.items()}
    if isinstance(value, Frame) and value.by_name:
        return Frame.of({key: convert(column, key) for key, column in value.by_name.items()})
    if hasattr(value, "to_numpy") and hasattr(value, "columns"):
        keys = list(value.columns)
        if len(set(keys)) < len(keys):
            raise ModelError(f"{name!r} has the columns {keys}. Give each a name of its own.")
        return Frame.of({str(key): convert(value[key], str(key)) for key in keys})
    if type(value) is tuple and any(map(_is_array, value)):
        return tuple(convert(item, f"{name}[{k}]") for k, item in enumerate(value))
    if isinstance(value, list | range):
        return _convert_list(value, name)
    if not _is_array(value):
        return value
    array = as_array(value)
    if array.dtype == object and (order := category_order(value)):
        return Categories.of(array, order)
    return guarded(array, name)


def _pandas_indexes(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _pandas_indexes(item, f"{name}[{key!r}]" if name else str(key))
    elif type(value) is tuple:
        for k, item in enumerate(value):
            yield from _pandas_indexes(item, f"{name}[{k}]")
    elif hasattr(value, "iloc"):
        yield name, value.index


def require_same_row_order(arguments: Mapping[str, Any]) -> None:
    """Refuse pandas data whose indexes have the same labels in different orders.

    pandas would pair such rows by label and jigo pairs them by position, and either may be meant.
    """
    distinct: dict[str, Any] = {}
    for name, index in _pandas_indexes(arguments, ""):
        if any(map(index.equals, distinct.values())) or not index.is_unique:
            continue
        for first, other in distinct.items():
            if len(index) == len(other) and set(index) == set(other):
                raise ModelError(
                    f"{first!r} and {name!r} have the same pandas index in different orders, "
                    f"{list(other[:3])} against {list(index[:3])} at the start, but rows are "
                    "matched by position. Put them in one order with .reindex or .sort_index(), "
                    "or pass .to_numpy() if the positions are right."
                )
        distinct[name] = index


def _convert_list(value: list[Any] | range, name: str) -> Any:
    try:
        array = as_array(value)
    except ValueError:
        return [convert(item, f"{name}[{k}]") for k, item in enumerate(value)]
    if array.dtype == object and any(callable(x) or hasattr(x, "log_prob") for x in array.flat):
        return list(value)
    return guarded(array, name)


def map_arrays(function: Callable[[str, np.ndarray], Any], arguments: Any, name: str = "") -> Any:
    """`arguments` with `function(name, array)` for each array, in containers too."""
    if isinstance(arguments, dict):
        return {
            key: map_arrays(function, item, f"{name}[{key!r}]" if name else key)
            for key, item in arguments.items()
        }
    if isinstance(arguments, Frame) and arguments.by_name:
        columns = map_arrays(function, dict(arguments.by_name), name)
        unchanged = all(columns[key] is column for key, column in arguments.by_name.items())
        return arguments if unchanged else Frame.of(columns)
    if type(arguments) is tuple:
        return tuple(map_arrays(function, x, f"{name}[{k}]") for k, x in enumerate(arguments))
    return function(name, arguments) if isinstance(arguments, np.ndarray) else arguments


def named_arrays(arguments: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Every array among the arguments, under a name such as `x` or `table['x']`."""
    found: dict[str, np.ndarray] = {}
    map_arrays(found.setdefault, dict(arguments))
    return found
