"""Delimited text as a grid of cells, with the line and the width of each row."""

from __future__ import annotations

import io
from typing import NamedTuple

import numpy as np
import pandas as pd

from jigo.cli.output.console import tell
from jigo.errors import ModelError

TEXT = "string[pyarrow]"
#: As a separator, any run of spaces and tabs.
BLANKS = r"\s+"
#: A last line that is a row of its own, unless it closes a quote that was left open.
_END = 'end"'


class CellGrid(NamedTuple):
    """Rows that are not blank. Their cells have no padding, and their index is the line, from 1."""

    cells: pd.DataFrame
    #: How many cells each row was written with.
    widths: np.ndarray

    @classmethod
    def of(cls, cells: pd.DataFrame, widths: np.ndarray | None = None) -> CellGrid:
        """By default a row ends at its last cell that is not empty."""
        cells = pd.DataFrame({k: cells[k].str.strip() for k in cells}, cells.index)
        filled = (cells != "").to_numpy(bool)
        kept = filled.any(1)
        if widths is None:
            widths = np.where(filled, np.arange(1, cells.shape[1] + 1, dtype=np.int32), 0)
            widths = widths.max(1, initial=0)
        return cls(cells[kept], widths[kept])


def _separators(line: str, sep: str) -> int:
    return len(line.split()) - 1 if sep == BLANKS else line.count(sep)


def preview(lines: list[str], sep: str) -> CellGrid:
    """The grid of a few lines, with no checks, for a separator that may be the wrong one."""
    counts = [_separators(line, sep) + 1 for line in lines]
    # A line that starts inside quotes belongs to the row before.
    starts = np.cumsum([0, *(x.count('"') for x in lines[:-1])]) % 2 == 0
    return _parse(lines, sep, int(np.bincount(starts.cumsum(), counts).max()) + 1, 1)[0]


def read(name: str, lines: list[str], sep: str, width: int, start: int) -> CellGrid:
    """The grid from line `start` on. Cells beyond `width` are dropped, but still counted."""
    grid, joined = _parse(lines[start - 1 :], sep, width, start)
    suspects = []
    for first, last, row in joined:
        raw = "\n".join(lines[first - 1 : last])
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in row if "\n" in cell)
        if last > len(lines) or not all(x in raw for x in quoted):
            raise ModelError(
                f"Line {first} of {name} has a quoted cell that does not end properly. Close the "
                'quote, and write a quote inside a cell as "".'
            )
        seps = grid.widths[:1].sum() - 1
        if seps and all(_separators(x, sep) >= seps for x in raw.split("\n") if x):
            suspects.append(f"lines {first} to {last}")
    if suspects:
        tell(
            f"Warning: A quoted cell joins {suspects[0]} of {name} into one row. If they are "
            "separate rows, remove the stray quotes."
        )
    return grid


def _parse(
    lines: list[str], sep: str, width: int, start: int
) -> tuple[CellGrid, list[tuple[int, int, list[str]]]]:
    """The grid, and the rows that span lines, each with its first line and its last."""
    # pandas takes the width from the first row, and pads short rows without saying so.
    first = (" " if sep == BLANKS else sep).join("x" * width)
    text = "\n".join([first, *lines, _END])
    cells = pd.read_csv(
        io.BytesIO(text.encode(errors="backslashreplace")),
        sep=sep,
        header=None,
        usecols=range(width),
        dtype=TEXT,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=sep != " ",
        engine="c" if sep.isascii() else "python",
    )[1:].fillna("")

    def count(character: str) -> np.ndarray:
        """How often it is inside the cells of each row, which takes quotes."""
        total = np.zeros(len(cells), int)
        for k in cells if text.count('"') > 1 else ():
            if (found := cells[k].str.contains(character, regex=False).to_numpy(bool)).any():
                total[found] += [cell.count(character) for cell in cells[k][found].tolist()]
        return total

    spans = 1 + count("\n")
    ends = spans.cumsum()
    cells.index = start + ends - spans
    rows = cells[spans > 1].to_numpy(object).tolist()
    joined = list(zip(cells.index[spans > 1], start + ends[spans > 1] - 1, rows, strict=True))
    widths = None
    if sep != BLANKS:
        seps = np.cumsum([0, *(x.count(sep) for x in lines), 0])
        widths = (1 + seps[ends] - seps[ends - spans] - count(sep))[:-1]
    return CellGrid.of(cells[:-1], widths), joined
