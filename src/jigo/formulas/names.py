"""Names for a model's variables, and suggestions for names that were misspelt."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable
from typing import Any

from jigo.errors import printable

_MOST_LISTED = 20


def listed(items: Iterable[Any]) -> str:
    """The first few items, quoted."""
    items = list(items)
    rest = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(f"{item!r:.60}" for item in items[:_MOST_LISTED]) + rest


def suggestion(wrong: Any, choices: Iterable[Any]) -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""

    def folded(name: Any) -> str:
        return unicodedata.normalize("NFKC", str(name)[:100]).casefold()

    choices = list(choices)
    by_form = {folded(choice): choice for choice in choices}
    if near := difflib.get_close_matches(folded(wrong), by_form, 1):
        return f"Did you mean {by_form[near[0]]!r:.100}?"
    return f"Choose from {listed(choices)}."


def written(name: str) -> str:
    """A column's name as a formula has it."""
    return name[:60] if name.isidentifier() else f"`{printable(name[:60])}`"


def storable(name: str) -> str:
    """A netCDF file would read a slash in a name as a path."""
    return printable(name).replace("/", "÷")


class Names:
    """Gives out each name once. One that is taken comes back in backticks."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)

    def claim(self, name: str) -> str:
        name = storable(name)
        while name in self._taken:
            name = f"`{name}`"
        self._taken.add(name)
        return name
