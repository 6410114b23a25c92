"""What the sections of the report are made of: findings, key figures, numbers and SVG charts."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from jigo.diagnostics import Limits

_SIDE = 1000


class Finding(NamedTuple):
    #: "none" if the check could not be made.
    level: Literal["good", "warn", "bad", "none"]
    title: str
    messages: Sequence[str]
    #: The section that has the evidence.
    anchor: str = ""


class KeyFigure(NamedTuple):
    label: str
    value: str
    remark: str
    doubtful: bool = False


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


def ticks(view: Limits, most: int, whole: bool = False) -> list[tuple[float, str]]:
    """At most this many round values within `view`, each as a percentage of it and as text."""
    low, high = view
    if not 1e-300 < high - low < math.inf:
        return []
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(unit * k for k in (1, 2, 5, 10) if (high - low) / (unit * k) < most or k == 10)
    step = max(step, 1) if whole else step
    values = [step * k for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return [(round(100 * (x - low) / (high - low), 2), number(x, 1.01 * step, 1)) for x in values]


@dataclass
class Chart:
    """Marks within the limits `x` and `y`, as SVG paths in a square that the page stretches.

    Lines keep their weight and labels their size at any width. The style sheet styles each kind of
    mark.
    """

    x: Limits
    y: Limits = (0.0, 1.0)
    #: What it shows, for those who cannot see it.
    label: str = ""
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    marks: list[tuple[str, str]] = field(default_factory=list)

    def axes(self, x: int = 0, y: int = 0, *, whole: bool = False) -> Self:
        """Give each axis at most so many ticks. With `whole`, those of x are whole numbers."""
        self.x_ticks = ticks(self.x, x, whole) if x else []
        self.y_ticks = ticks(self.y, y) if y else []
        return self

    def line(self, kind: str, x: Any, y: Any) -> Self:
        return self._add(kind, "M" + " ".join(self._points(x, y)))

    def band(self, kind: str, x: Any, low: Any, high: Any) -> Self:
        outline = self._points(x, high) + self._points(x, low)[::-1]
        return self._add(kind, f"M{' '.join(outline)}Z")

    def segments(self, kind: str, x0: Any, y0: Any, x1: Any, y1: Any) -> Self:
        x0, y0, x1, y1 = np.broadcast_arrays(x0, y0, x1, y1)
        ends = zip(self._points(x0, y0), self._points(x1, y1), strict=True)
        return self._add(kind, "".join(f"M{start} {end}" for start, end in ends))

    def dots(self, kind: str, x: Any, y: Any) -> Self:
        return self._add(kind, "".join(f"M{at}h.01" for at in dict.fromkeys(self._points(x, y))))

    def _add(self, kind: str, path: str) -> Self:
        if path:
            self.marks.append((kind, path))
        return self

    def _points(self, x: Any, y: Any) -> list[str]:
        def share(values: np.ndarray, view: Limits) -> np.ndarray:
            scaled = (values - view[0]) / (view[1] - view[0])
            return np.rint(_SIDE * np.where(np.isnan(scaled), 0, scaled.clip(0, 1))).astype(int)

        x, y = np.broadcast_arrays(np.ravel(x).astype(float), np.ravel(y).astype(float))
        across, down = share(x, self.x).tolist(), (_SIDE - share(y, self.y)).tolist()
        return [f"{a},{b}" for a, b in zip(across, down, strict=True)]
