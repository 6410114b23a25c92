"""The exception and the warning that jigo raises, and the checks and wording that layers share."""

import numbers
import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

_MOST_NAMED = 5
#: Characters that steer a terminal or reverse the text around them, and lone surrogates.
_CONTROLS = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def visible(text: str, keep: str = "") -> str:
    """`text` with its control characters spelt out, but for those to `keep`."""
    return _CONTROLS.sub(lambda found: x if (x := found[0]) in keep else ascii(x)[1:-1], text)


class _Message(Exception):
    """A message may quote labels and names, which must not steer the terminal."""

    def __str__(self) -> str:
        return visible(super().__str__(), keep="\t\n")


class ModelError(_Message, ValueError):
    """The model or its data cannot be right. The message says where, and what to do."""


class ConvergenceWarning(_Message, UserWarning):
    """The fit should not be trusted yet. The message names the variables and the remedy."""


def printable(text: str) -> str:
    """Like `visible`, and also spells out what takes no column or looks like a space."""
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)


def name_some(names: Sequence[str]) -> str:
    shown = ", ".join(map(printable, names[:_MOST_NAMED]))
    return shown + (f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else "")


def warn_of(doubts: Sequence[str], stacklevel: int = 2) -> None:
    """One warning for all that speaks against a fit, if anything does."""
    if doubts:
        warnings.warn("\n".join(doubts), ConvergenceWarning, stacklevel=stacklevel + 1)


def require_count(name: str, value: Any, least: int = 1, most: float = float("inf")) -> None:
    """Refuse a setting that is not a whole number in this range."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"from {least} to {most}" if most < float("inf") else f"of at least {least}"
        raise ModelError(f"{name}={value!r} is not valid. Give a whole number {limits}.")


def require_above(name: str, value: Any, least: float = 0, *, or_equal: bool = False) -> float:
    valid = isinstance(value, numbers.Real) and least <= float(value) < np.inf
    if not valid or (value == least and not or_equal):
        limit = f"of at least {least:g}" if or_equal else f"above {least:g}"
        raise ModelError(f"{name}={value!r:.60} is not valid. Give a finite number {limit}.")
    return float(value)


def require_probability(name: str, value: Any, example: float = 0.95) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ModelError(
            f"{name}={value!r:.60} is not valid. Give a number between 0 and 1, like {example}."
        )


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name}={value!r:.60} is not valid. Choose from {list(choices)}.")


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


def require_finite(values: np.ndarray, label: str, names: Any = None) -> None:
    """Refuse NaN and infinity, naming the first row and column that holds one."""
    faulty = ~np.isfinite(values)
    if not faulty.any():
        return
    position = tuple(int(k) for k in np.argwhere(faulty)[0])
    found = "NaN" if np.isnan(values[position]) else str(values[position])
    place = f"row {position[0]}"
    if values.ndim == 2:
        place += f", column {position[1] if names is None else str(names[position[1]])!r}"
    others = f" (and {faulty.sum() - 1} more)" if faulty.sum() > 1 else ""
    raise ModelError(
        f"{label} is {found} at {place}{others}, but every value must be a finite number. "
        "Drop that row or fill it in."
    )
