"""Random generators from the seeds that users give."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from jigo.errors import ModelError


def generator(seed: Any, name: str = "seed") -> np.random.Generator:
    """The generator for a `seed` or a `random_state`. None leaves NumPy's global state alone."""
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(
            f"{name}={seed!r:.60} is not valid. Give a whole number of at least 0."
        ) from None


def whole_seed(seed: Any) -> int:
    """An integer for whatever `generator` takes, so that a run can record it and be repeated."""
    rng = generator(seed)
    return int(seed if isinstance(seed, numbers.Integral) else rng.integers(2**63))


def streams(
    rng: np.random.Generator, blocks: list[slice]
) -> Callable[[slice], np.random.Generator]:
    """A generator for each block, so that the draws are the same on any number of cores."""
    if len(blocks) == 1:
        return lambda rows: rng
    seed = rng.integers(2**63, size=2).tolist()
    return lambda rows: np.random.Generator(np.random.SFC64([*seed, rows.start]))
