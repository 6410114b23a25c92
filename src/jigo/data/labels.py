"""The one rule by which groups, formulas and the command line tell whether two labels are the same.

An equal label always wins. Failing that, a label matches a known one that is the same number, date
or duration in another type, unit or spelling, or the same text apart from letter case, spaces and
Unicode form. If it would match several, it is refused.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from jigo.errors import ModelError

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,2})?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([ t][0-9:.]+)?)?")
#: Floats that agree in so many digits differ only by rounding, as 0.1 + 0.2 and 0.3 do.
_DIGITS = 14


def is_missing(value: Any) -> bool:
    """Whether one label or number is None, NaN, NaT or pandas' NA."""
    differs = value != value
    if isinstance(differs, bool | np.bool_):
        return value is None or bool(differs)
    # Any comparison with NA gives NA.
    return differs is value


def canonical(label: Any) -> Any:
    """One form for a label, whichever library it came from. A missing label becomes None."""
    if isinstance(label, tuple):
        return None if any(map(is_missing, label)) else tuple(map(canonical, label))
    if is_missing(label):
        return None
    if isinstance(label, datetime.date) and getattr(label, "tzinfo", None) is None:
        label = np.datetime64(label)
    if isinstance(label, np.datetime64):
        return np.datetime64(str(np.datetime_as_string(label, unit="auto")))
    if isinstance(label, np.generic) and not isinstance(label, np.timedelta64):
        label = label.item()
    return int(label) if isinstance(label, float) and label.is_integer() else label


def meaning(label: Any) -> Hashable:
    """What a label stands for: a number, a time, a duration or normalised text, or a tuple."""
    if isinstance(label, tuple):
        return tuple(map(meaning, label))
    value = _parsed(label)
    if isinstance(value, float):
        return float(str(np.float32(value)) if _is_widened(value) else f"{value:.{_DIGITS}g}")
    return value


def _parsed(label: Any) -> Any:
    label = canonical(label)
    if isinstance(label, datetime.datetime) and not label.utcoffset():
        label = canonical(label.replace(tzinfo=None))
    if isinstance(label, datetime.timedelta):
        return np.timedelta64(label)
    if isinstance(label, decimal.Decimal):
        return canonical(float(label)) if label % 1 else int(label)
    if isinstance(label, int | float | np.datetime64 | np.timedelta64 | datetime.datetime):
        return label
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text):
        return canonical(float(text))
    if _DATE.fullmatch(text):
        with contextlib.suppress(ValueError):
            return canonical(np.datetime64(text.upper()))
    return {"true": True, "false": False}.get(text, text)


def _single(value: Any) -> float | None:
    """A fraction rounded to float32, and None for anything else."""
    in_range = isinstance(value, float) and math.isfinite(value) and abs(value) < 2**24
    return float(np.float32(value)) if in_range else None


def _is_widened(value: Any) -> bool:
    """Whether a float64 has the tell-tale digits of a float32, as 0.10000000149011612 does."""
    return _single(value) == value and float(str(np.float32(value))) != value


def match(labels: Iterable[Any], known: Sequence[Any], subject: str) -> list[int | None]:
    """The place of each label among the `known` ones, or None if it is new.

    `subject` starts the message of a refusal, as in "The group 'county'".
    """
    exact = {level: code for code, level in enumerate(known)}
    labels = list(labels)
    if not known or all(label in exact for label in labels):
        return [exact.get(label) for label in labels]
    index = _Index(known, subject)
    return [exact[label] if label in exact else index.find(label) for label in labels]


class _Index:
    """The known labels by their meaning, and by their value in float32."""

    def __init__(self, known: Sequence[Any], subject: str) -> None:
        self.known, self.subject = known, subject
        self.by_meaning: dict[Hashable, list[int]] = {}
        self.by_single: dict[float | None, list[int]] = {}
        for code, level in enumerate(known):
            self.by_meaning.setdefault(key := meaning(level), []).append(code)
            if isinstance(key, float):
                self.by_single.setdefault(_single(_parsed(level)), []).append(code)
        self.types = set(map(type, self.by_meaning))

    def find(self, label: Any) -> int | None:
        codes = self.by_meaning.get(key := meaning(label), [])
        if not codes and isinstance(key, float) and (single := _single(value := _parsed(label))):
            nearby = self.by_single.get(single, [])
            codes = [k for k in nearby if _is_widened(value) or _is_widened(_parsed(self.known[k]))]
        if len(codes) > 1:
            # 7 is '7' before it is '007', and 'c ' is 'c' before it is 'C'.
            codes = [k for k in codes if str(self.known[k]).strip() == str(label).strip()] or codes
        if len(codes) > 1:
            raise ModelError(
                f"{self.subject} has the label {label!r:.60}, which could be any of "
                f"{[self.known[k] for k in codes]!r:.200}. Spell it as one of them, or give a new "
                "level a label that is unlike them."
            )
        if not codes:
            self._require_same_clock(label, key)
        return codes[0] if codes else None

    def _require_same_clock(self, label: Any, key: Hashable) -> None:
        if isinstance(key, datetime.datetime):
            mixed = self.types == {np.datetime64} and not hasattr(self.known[0], "tzinfo")
        else:
            zoned = any(issubclass(kind, datetime.datetime) for kind in self.types)
            mixed = zoned and isinstance(key, np.datetime64) and not hasattr(label, "tzinfo")
        if mixed:
            raise ModelError(
                f"{self.subject} has the label {label}, and before had {self.known[0]}, but only "
                "one of them has a time zone. Give both a time zone, or neither."
            )
