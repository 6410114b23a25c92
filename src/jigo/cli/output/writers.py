"""Streaming CSV and JSON writers. CSV cells are escaped against formula injection."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from jigo.cli.output.console import as_json
from jigo.errors import visible

#: A spreadsheet would run a cell that starts like this, unless it is a plain number.
_FORMULA = re.compile(r"\s*[-+=@－＋＝＠]|[\t\n]")
_NUMBER = re.compile(r"[-+]([\d.,' ]*\d[.,]?([eE][-+]?\d+)?)?")


def _cell(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        # Around a large value, such as a time, ten digits would hide the interval.
        text = f"{value:.{10 if abs(value) < 1e5 else 16}g}"
        return "" if value != value else text.replace(".", decimal)
    text = visible(str(value), keep="\t\n")
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_csv(
    file: TextIO,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    sep: str = ",",
    decimal: str = ".",
) -> None:
    writer = csv.writer(file, delimiter=sep, lineterminator="\n")
    writer.writerow(_cell(name, decimal) for name in header)
    writer.writerows([_cell(value, decimal) for value in row] for row in rows)


def write_json(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    file.write("[")
    for k, row in enumerate(rows):
        file.write(f"{',' * bool(k)}\n  {as_json(dict(zip(header, row, strict=True)))}")
    file.write("\n]\n")
