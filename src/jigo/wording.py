"""Phrases for messages: counts, lists, suggestions and the names of rows."""

import contextlib
import contextvars
import difflib
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_MOST_LISTED = 20
_row_names = contextvars.ContextVar[Callable[[int], str]]("row_names", default="row {}".format)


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def shortened(label: str, longest: int = 70) -> str:
    """`label`, without its middle if it is too long."""
    half = longest // 2
    return label if len(label) <= longest else f"{label[:half]}…{label[1 - half :]}"


def name_row(row: int) -> str:
    """What a message calls this row of the data: `row 3`, or inside `row_names`, its source."""
    return _row_names.get()(row)


@contextlib.contextmanager
def row_names(name: Callable[[int], str]) -> Iterator[None]:
    """Make messages name rows in another way, such as by their lines in a file."""
    token = _row_names.set(name)
    try:
        yield
    finally:
        _row_names.reset(token)
