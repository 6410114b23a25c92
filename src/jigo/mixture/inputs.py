"""Checks on data and settings that the estimators share."""

from typing import Any

import numpy as np
from scipy import sparse

from jigo.data import Domain, first_true, read_inputs, refuse
from jigo.errors import ModelError


def read_table(
    estimator: Any, X: Any, domain: Domain, *, reset: bool, **options: Any
) -> np.ndarray:
    """X as float64 within `domain`, after scikit-learn's checks of its shape and names."""
    X = read_inputs(estimator, X, reset=reset, finite=False, **options)
    values = X.data if sparse.issparse(X) else X
    if (bad := ~domain.contains(values)).any():
        at = first_true(bad)
        value = values[at]
        if sparse.issparse(X):
            at = int(np.searchsorted(X.indptr, at[0], "right")) - 1, int(X.indices[at[0]])
        names = getattr(estimator, "feature_names_in_", range(X.shape[1]))
        # The last two phrases are the ones that scikit-learn's tools look for.
        hint = " NaN is refused." if np.isnan(value) else " Negative values in data are refused."
        remedy = domain.remedy + hint * bool(np.isnan(value) or value < 0 <= domain.low)
        place = f"row {at[0]}, column {names[at[1]]!r}"
        refuse("X", place, value, domain._replace(remedy=remedy))
    return X


def shaped(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """A setting as an array of finite numbers, with one of `shapes`."""
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape not in shapes or not np.isfinite(array).all():
        raise ModelError(
            f"{name}={value!r} is not valid. Give finite numbers with the shape "
            f"{' or '.join(map(str, shapes))}."
        )
    return array
