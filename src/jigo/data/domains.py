"""The ranges of numbers that data may take."""

import math
import sys
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jigo.data.arrays import quote
from jigo.errors import ModelError

# Whole numbers up to this add up exactly in the 64-bit sum of a block of rows.
_SUMMABLE = 2**40


class Domain(NamedTuple):
    """The numbers from `low` to `high`, with their description and the remedy for any other."""

    expected: str
    remedy: str = "Correct it, or set it to NaN to skip it."
    low: float = -sys.float_info.max
    high: float = sys.float_info.max
    whole: bool = False

    def contains(self, x: Any) -> np.ndarray:
        x = np.asarray(x, float)
        inside = (x >= self.low) & (x <= self.high)
        return inside & (x == np.floor(x)) if self.whole else inside

    def admit(self, x: np.ndarray) -> np.ndarray | None:
        """`x` in a type that is safe to sum if all of it is inside, else None."""
        if x.dtype.kind == "f":
            x = x.astype(float, copy=False)
            if self.whole and not (x == np.floor(x)).all():
                return None
        if self.low == 0 and x.dtype == np.int64:
            # Read as unsigned, a negative number is at least 2⁶³: one pass finds both faults.
            high = float(x.view(np.uint64).max())
            low = 0.0 if high < 2**63 else float(x.min())
        else:
            low, high = float(x.min()), float(x.max())
        if not (low >= self.low and high <= self.high):
            return None
        return x if max(high, -low) <= _SUMMABLE else x.astype(float, copy=False)


REAL = Domain("a finite number")
POSITIVE = Domain("a positive number", low=math.ulp(0))
COUNT = Domain("a count: 0, 1, 2, ...", low=0, whole=True)


def refuse(name: str, place: str, value: Any, domain: Domain) -> NoReturn:
    raise ModelError(
        f"{name}: {place} is {quote(value)}; expected {domain.expected}. {domain.remedy}"
    )
