"""Finding the header row of a table, and the columns in it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from jigo.cli.tables.delimited import CellGrid
from jigo.errors import ModelError
from jigo.wording import suggestion

#: The header is looked for in this many rows.
FIRST_ROWS = 50


class Header(NamedTuple):
    cells: list[str]
    line: int = 1
    #: How many rows that are not blank lie above it.
    above: int = 0
    #: How many of the wanted names it has.
    matches: int = 0
    #: The share of the rows below that are as wide as it is, and the width of the widest.
    agreement: float = 0.0
    widest: int = 0

    @property
    def score(self) -> tuple[int, bool, float]:
        return self.matches, sum(map(bool, self.cells)) > 1, self.agreement


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def places(header: Sequence[str], name: str) -> list[int]:
    """The columns that have this name, or failing that, this name in another letter case."""
    keys, key = list(map(_key, header)), _key(name)
    exact = [k for k, cell in enumerate(keys) if cell == key]
    return exact or [k for k, cell in enumerate(keys) if cell.casefold() == key.casefold()]


def find_header(grid: CellGrid, names: Sequence[str], aligned: bool = False) -> Header:
    """Among the first rows, the one with the most of these names, and if possible two cells.

    Args:
        aligned: whether it must be as wide as the next row, or one cell short for row names.
    """
    best, keys = Header([]), [_key(name).casefold() for name in names]
    for k, row in enumerate(grid.cells[:FIRST_ROWS].to_numpy(object).tolist()):
        width, below = grid.widths[k], grid.widths[k + 1 :]
        if aligned and any(x - width not in (0, 1) for x in below[:1]):
            continue
        cells = {_key(cell).casefold() for cell in row if cell}
        matches = sum(key in cells for key in keys)
        agreement = float((below == width).mean()) if len(below) else 0.0
        line, widest = grid.cells.index[k], below.max(initial=0)
        found = Header(row[:width], line, k, matches, agreement, widest)
        best = found if not best.cells or found.score[:2] > best.score[:2] else best
    return best


def require_columns(where: str, header: list[str], names: Sequence[str], hint: str = "") -> None:
    if not header:
        raise ModelError(f"There is no header in {where}. The file seems to be empty.")
    taken: dict[int, str] = {}
    for name in names:
        found = places(header, name)
        if len(found) > 1:
            raise ModelError(
                f"In {where}, columns {found[0] + 1} and {found[1] + 1} are both called "
                f"{name!r:.60}. Rename one of them."
            )
        if not found:
            if any(name in re.findall(r"\w+", cell) for cell in header):
                hint += " In a formula, a name with spaces or signs goes in backticks: `a b`."
            raise ModelError(
                f"There is no column {name!r:.60} in {where}. "
                f"{suggestion(name, filter(None, header))} {hint.strip()}".strip()
            )
        if (other := taken.setdefault(found[0], name)) != name:
            raise ModelError(
                f"In {where}, only {header[found[0]]!r:.60} matches both {other!r:.60} and "
                f"{name!r:.60}. Spell them alike, or add the other column."
            )
