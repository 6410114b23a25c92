"""The exception and the warning that jigo raises, and how their messages quote users' text."""

import re
import warnings
from collections.abc import Sequence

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


class NaNArgumentError(ModelError):
    """An argument of a distribution is NaN."""


class ConvergenceWarning(_Message, UserWarning):
    """The fit should not be trusted yet. The message names the variables and the remedy."""


def printable(text: str) -> str:
    """Like `visible`, and also spells out what takes no column or looks like a space."""
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)


def name_some(names: Sequence[str]) -> str:
    shown = ", ".join(map(printable, names[:_MOST_NAMED]))
    return shown + (f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else "")


def warn_of(doubts: Sequence[str], stacklevel: int = 2) -> None:
    """Issue one ConvergenceWarning that lists the doubts, if there are any."""
    if doubts:
        warnings.warn("\n".join(doubts), ConvergenceWarning, stacklevel=stacklevel + 1)
