"""The model frame: each column as numbers, booleans, or text with None for what is missing."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jigo.data import as_array, category_order, first_fault, not_numbers, require_same_row_order
from jigo.errors import ModelError
from jigo.formulas.names import quoted_name
from jigo.wording import suggestion

_PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
#: A number in any convention, perhaps with a currency, a per cent sign or an accountant's brackets.
WRITTEN_NUMBER = r"\(?[-+−]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[-%€円]?\)?"
DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?"
#: As `label` spells one.
_DURATION = r"-?\d+ days \+?\d\d:\d\d:\d\d(\.\d+)?"


@dataclass(frozen=True)
class ModelFrame:
    columns: Mapping[str, np.ndarray]
    #: The categories of each column that declares them.
    orders: Mapping[str, Sequence[str]]
    #: The columns whose categories are ordered, or at least not in the order of the alphabet.
    ranked: Container[str]
    rows: int


def label(value: Any) -> str:
    """The canonical text of a level, which is the same for 2, 2.0 and '2 '."""
    if isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None:
        value = np.datetime64(value)
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        # Months and years have no fixed length.
        with contextlib.suppress(ValueError):
            value = pd.Timedelta(value)
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    return str(value).strip()


def is_text(values: np.ndarray) -> bool:
    return values.dtype == object


def factorize(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's code, or -1 if it is missing, and the sorted labels."""
    places, found = pd.factorize(values, sort=True)
    return places, [label(value) for value in found]


def from_codes(places: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """The inverse of `factorize`. A blank label is missing."""
    return np.array([*(text or None for text in labels), None], object)[places]


def as_column(value: Any, name: str) -> np.ndarray:
    try:
        values = as_array(np.array(value, object) if isinstance(value, list | tuple) else value)
        if values.ndim != 1 or values.dtype.kind == "c":
            raise ValueError
        if values.dtype.kind in "fib" and not category_order(value):
            return values
        places, found = pd.factorize(values)
    except (TypeError, ValueError):
        raise ModelError(
            f"The column {name!r:.60} must have one number or label for each row, but it is "
            f"{value!r:.60}. Give it as a flat list or array."
        ) from None
    return from_codes(places, [label(item) for item in found])


def model_frame(data: Any, names: Iterable[str]) -> ModelFrame:
    """Copies of these columns from a pandas or Polars data frame, or from a dict."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise ModelError(
            f"The data are {data!r:.60}, but they must be a data frame or a dict of columns."
        )
    keys: dict[str, list[Any]] = {}
    for key in data if isinstance(data, Mapping) else data.columns:
        keys.setdefault(str(key), []).append(key)
    given = {}
    for name in names:
        if name not in keys:
            hint = suggestion(name, keys) if keys else "They have no columns at all."
            raise ModelError(
                f"The formula needs the column {name!r:.60}, but the data lack it. {hint}"
            )
        if len(keys[name]) > 1:
            raise ModelError(f"The data have two columns called {name!r:.60}. Rename one of them.")
        given[name] = data[keys[name][0]]
    require_same_row_order(given)
    columns = {name: as_column(value, name) for name, value in given.items()}
    orders = {
        name: list(dict.fromkeys(map(label, order)))
        for name, value in given.items()
        if (order := category_order(value))
    }
    ranked = {
        name
        for name in orders
        if getattr(given[name].dtype, "ordered", True)
        or not _alphabetical(category_order(given[name]))
    }
    if columns or not isinstance(data, Mapping):
        return ModelFrame(columns, orders, ranked, _count_rows(columns) if columns else len(data))
    return ModelFrame({}, {}, (), max(map(np.size, data.values()), default=0))


def _alphabetical(order: list[Any]) -> bool:
    return all(isinstance(level, str) for level in order) and order == sorted(order)


def _count_rows(columns: Mapping[str, np.ndarray]) -> int:
    (first, rows), *others = ((name, len(values)) for name, values in columns.items())
    for name, length in others:
        if length != rows:
            raise ModelError(
                f"The column {name!r:.60} has {length:,} rows, but {first!r:.60} has {rows:,}. "
                "Give every column one value for each row."
            )
    return rows


def require_complete(values: np.ndarray, name: str) -> None:
    if (missing := pd.isna(values)).any():
        raise ModelError(
            f"The column {name!r:.60} is missing in {first_fault(missing)[1]}, and only an outcome "
            "may be. Drop those rows, or fill them in."
        )


def _matching(pattern: str, places: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    return np.array([*(bool(re.fullmatch(pattern, text)) for text in labels), False])[places]


def refuse_text(values: np.ndarray, name: str, remedy: str = "") -> ModelError:
    """The error for text where numbers are needed, naming the first row that is no number."""
    return not_numbers(values, pd.notna(values), f"The column {name!r:.60}", remedy)


def require_categories(values: np.ndarray, name: str) -> None:
    """Refuse text that was surely meant as a quantity."""
    places, labels = factorize(values)
    present, remedy = (
        (places >= 0).sum(),
        f", or write C({quoted_name(name)}) if these are categories",
    )
    for pattern, kind, how in (
        (DATE, "dates", "such as days since the first"),
        (_DURATION, "durations", "as by dividing by pd.Timedelta(days=1)"),
    ):
        if 2 * _matching(pattern, places, labels).sum() > present:
            raise ModelError(
                f"The column {name!r:.60} holds {kind}. Convert them to numbers, {how}{remedy}."
            )
    if 2 * _matching(WRITTEN_NUMBER, places, labels).sum() > present:
        raise refuse_text(values, name, remedy)


def cast_like(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """New values of a column that was text, as text. A reader of CSV may have made them numbers."""
    return values if is_text(values) or not is_text(known) else from_codes(*factorize(values))


def as_value(text: str) -> Any:
    """The number or boolean that a label spells, or else the label."""
    if not re.fullmatch(_PLAIN_NUMBER, text):
        return {"True": True, "False": False}.get(text, text)
    return int(text) if re.fullmatch(r"-?\d{1,18}", text) else float(text)
