"""What the scikit-learn estimators share: reading X and y, and fitting all or nothing."""

import contextlib
import copy
import datetime
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from jigo.data.arrays import as_numbers, first_fault, require_finite, to_numpy
from jigo.errors import ModelError

FitMethod = TypeVar("FitMethod", bound=Callable[..., Any])

_TIMES = np.datetime64, np.timedelta64, datetime.date, datetime.timedelta
#: Values that lie within this many roundings of each other count as one.
_ROUNDINGS = 32


def atomic(fit: FitMethod) -> FitMethod:
    """Make a `fit` method work on a copy, so that an error or Ctrl-C leaves the earlier fit whole.

    The copy is shallow, so `fit` must replace attributes and never change one in place. Its
    warnings need one more `stacklevel`.
    """

    @functools.wraps(fit)
    def on_a_copy(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.__dict__ = vars(fit(copy.copy(self), *args, **kwargs))
        return self

    return cast(FitMethod, on_a_copy)


def read_inputs(estimator: Any, X: Any, *, reset: bool, finite: bool = True, **options: Any) -> Any:
    """X as a matrix, by default of float64, after scikit-learn's checks of its shape and names.

    `reset` records the columns in the estimator. The options are those of `check_array`.
    """
    options = {"dtype": np.float64, "ensure_all_finite": False, **options}
    with _checking(X, "X"):
        X = validate_data(estimator, X, reset=reset, **options)
    if finite:
        require_finite(X, "X", getattr(estimator, "feature_names_in_", None))
    return X


def read_outcomes(estimator: Any, y: Any, rows: int, *, labels: bool = False) -> np.ndarray:
    """y as a new vector of float64, or of `labels` of any type, with none missing."""
    if y is None:
        name = type(estimator).__name__
        raise ModelError(f"{name} requires y to be passed, but the target y is None.")
    options = {"ensure_2d": False, "ensure_all_finite": False, "copy": True, "input_name": "y"}
    with _checking(y, "y", numeric=not labels):
        y = column_or_1d(check_array(y, dtype=None if labels else np.float64, **options), warn=True)
    if len(y) != rows:
        raise ModelError(f"X has {rows} rows but y has {len(y)}. Give an outcome for each row.")
    if y.dtype.kind == "f":
        require_finite(y, "y")
    else:
        import pandas as pd

        if (missing := pd.isna(y)).any():
            row = missing.argmax()
            raise ModelError(f"y is {y[row]} at row {row}. Drop that row or give it a label.")
    return y


def varies(values: np.ndarray) -> np.ndarray:
    """Whether each column differs by more than rounding, so that it can be standardised."""
    low, high = values.min(axis=0), values.max(axis=0)
    return high - low > _ROUNDINGS * np.finfo(values.dtype).eps * np.maximum(high, -low)


@contextlib.contextmanager
def _checking(values: Any, name: str, numeric: bool = True) -> Iterator[None]:
    """Refuse what scikit-learn would misread, and give its own errors a variable and a row."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        where = first_fault(values.mask)[1]
        raise ModelError(f"{name} is masked at {where}. Drop that row or fill it in.")
    typed = values if hasattr(values, "shape") else to_numpy(values, name)
    if numeric:
        _refuse_times(typed, name)
    try:
        yield
    except ValueError as error:
        if numeric and any(isinstance(item, str) for item in to_numpy(typed).flat):
            as_numbers(typed, name)
        raise ModelError(str(error)) from None


def _refuse_times(values: Any, label: str) -> None:
    """scikit-learn would read them as counts of whichever unit they happen to be stored in."""
    for name, dtype in _column_types(values):
        # Polars has types of its own, and all others have NumPy's `kind`.
        if getattr(dtype, "kind", None) in ("m", "M") or getattr(dtype, "is_temporal", bool)():
            column = "" if name is None else f" in column {name!r:.60}"
            raise ModelError(
                f"{label} has dates or durations{column}, but it must hold numbers. Choose a unit: "
                '(date - start) / np.timedelta64(1, "D") counts days.'
            )


def _column_types(values: Any) -> Iterable[tuple[Any, Any]]:
    if hasattr(values, "columns") and hasattr(values, "dtypes"):
        return zip(values.columns, values.dtypes, strict=True)
    mixed = isinstance(values, np.ndarray) and values.dtype == object
    if mixed and any(isinstance(value, _TIMES) for value in np.atleast_1d(values)[:1].flat):
        return [(None, np.dtype("datetime64"))]
    return [(None, getattr(values, "dtype", None))]
