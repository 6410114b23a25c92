"""What the scikit-learn estimators share: reading X and y, and fitting all or nothing."""

import copy
import datetime
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from jigo.data.arrays import require_finite
from jigo.errors import ModelError

Fit = TypeVar("Fit", bound=Callable[..., Any])

_TIMES = np.datetime64, np.timedelta64, datetime.date, datetime.timedelta
#: Values that lie within this many roundings of each other count as one.
_ROUNDINGS = 32


def atomic(fit: Fit) -> Fit:
    """Make a `fit` method work on a copy, so that an error or Ctrl-C leaves the earlier fit whole.

    The copy is shallow, so `fit` must replace attributes and never change one in place. Its
    warnings need one more `stacklevel`.
    """

    @functools.wraps(fit)
    def on_a_copy(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.__dict__ = vars(fit(copy.copy(self), *args, **kwargs))
        return self

    return cast(Fit, on_a_copy)


def read_inputs(estimator: Any, X: Any, *, reset: bool, finite: bool = True, **options: Any) -> Any:
    """X as a matrix, by default of float64, after scikit-learn's checks of its shape and names.

    `reset` records the columns in the estimator. The options are those of `check_array`.
    """
    options = {"dtype": np.float64, "ensure_all_finite": False, **options}
    try:
        _refuse_masked(X, "X")
        _refuse_times(X, "X")
        X = validate_data(estimator, X, reset=reset, **options)
    except ValueError as error:
        raise ModelError(str(error)) from None
    if finite:
        require_finite(X, "X", getattr(estimator, "feature_names_in_", None))
    return X


def read_outcomes(estimator: Any, y: Any, rows: int, *, labels: bool = False) -> np.ndarray:
    """y as a new vector of float64, or of `labels` of any type, with none missing."""
    if y is None:
        name = type(estimator).__name__
        raise ModelError(f"{name} requires y to be passed, but the target y is None.")
    options = {"ensure_2d": False, "ensure_all_finite": False, "copy": True, "input_name": "y"}
    try:
        _refuse_masked(y, "y")
        if not labels:
            _refuse_times(y, "y")
        y = column_or_1d(check_array(y, dtype=None if labels else np.float64, **options), warn=True)
    except ValueError as error:
        raise ModelError(str(error)) from None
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
    """Whether each column differs by more than rounding, which must not become its unit."""
    low, high = values.min(axis=0), values.max(axis=0)
    return high - low > _ROUNDINGS * np.finfo(values.dtype).eps * np.maximum(high, -low)


def _refuse_masked(values: Any, label: str) -> None:
    """scikit-learn drops a mask, and would read whatever lies under it."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        at = zip(("row", "column"), np.argwhere(values.mask)[0], strict=False)
        place = ", ".join(f"{axis} {position}" for axis, position in at)
        raise ModelError(f"{label} is masked at {place}. Drop that row or fill it in.")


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
    if not hasattr(values, "dtype"):
        values = np.asarray(values)
    mixed = isinstance(values, np.ndarray) and values.dtype == object
    if mixed and any(isinstance(value, _TIMES) for value in np.atleast_1d(values)[:1].flat):
        return [(None, np.dtype("datetime64"))]
    return [(None, values.dtype)]
