"""Unique, storable names for a formula's variables."""

from __future__ import annotations

from collections.abc import Iterable

from jigo.errors import printable


def quoted_name(name: str) -> str:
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
