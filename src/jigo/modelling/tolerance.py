"""Comparing arrays up to rounding error."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np


def close(a: Any, b: Any, tolerance: float = 1e-7) -> bool:
    """Whether two arrays have one shape, and differ by little beside the size of their elements."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    if a.shape != b.shape:
        return False
    scale = np.abs(a).max(initial=0, where=np.isfinite(a))
    return np.allclose(a, b, tolerance, 1e-3 * tolerance * scale, equal_nan=True)


def same(ours: Iterable[Any], theirs: Iterable[Any], tolerance: float = 1e-7) -> bool:
    ours, theirs = list(ours), list(theirs)
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(close(a, b, tolerance) for a, b in pairs)
