"""The result of a check, and the formatting of numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    #: "none" if the check could not be made.
    level: Literal["good", "warn", "bad", "none"]
    title: str
    messages: Sequence[str]
    #: The section that has the evidence.
    anchor: str = ""


def number(value: float, scale: float = 0.0, digits: int = 2) -> str:
    """`value` to this many digits of `scale`, or without a scale to three of its own."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "−∞"
    if not 0 < scale < math.inf:
        return _typeset(value, ",.0f" if 1e3 <= abs(value) < 1e9 else ".3g")
    places = digits - 1 - math.floor(math.log10(scale))
    if places > 6 or abs(value) >= 1e9:
        known = places + math.floor(math.log10(abs(value))) if value else 0
        return _typeset(value, f".{min(max(known, 0), 9)}e") if value else "0"
    return _typeset(value, f"z,.{max(places, 0)}f")


def _typeset(value: float, form: str) -> str:
    return re.sub(r"e\+?(-?)0?", r"e\1", format(value, form)).replace("-", "−")
