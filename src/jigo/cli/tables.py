"""A file as a table of cells, in which every row knows its line."""

from __future__ import annotations

import contextlib
import csv
import datetime
import difflib
import io
import itertools
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jigo.cli import paths
from jigo.cli.console import tell
from jigo.cli.options import ENCODING
from jigo.errors import ModelError
from jigo.formulas.names import suggestion

TEXT = "string[pyarrow]"
#: The header is looked for in this many rows. Rows become compact arrays a batch at a time.
_FIRST_ROWS, _BATCH = 50, 50_000
_LONGEST_CELL = 2**31 - 1
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean", "合計", "総計", "計"}
#: Rows of cells, each with the line on which it starts.
Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Dialect:
    """How a file is written, as far as the options say."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = ENCODING
    sheet: str | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ModelError(f"--decimal is {self.decimal!r:.20}, but it must be . or a comma.")
        if self.thousands not in (None, *".,' _") or self.thousands == (self.decimal or "."):
            raise ModelError(
                f"--thousands is {self.thousands!r:.20}, but it must be one of . , ' _ or a space, "
                "and not the decimal mark. For 1.234,5 give --thousands . --decimal ,"
            )
        if any(len(sep) != 1 or sep in '"\r\n' for sep in self.separators):
            raise ModelError(f"--sep is {self.sep!r:.20}, but it must be one character, or tab.")

    @property
    def separators(self) -> list[str]:
        if self.sep is not None:
            return ["\t" if self.sep in ("tab", r"\t") else self.sep]
        return [";", "\t", "|", ","] if self.decimal == "," else [",", ";", "\t", "|"]


@dataclass(frozen=True)
class Table:
    """The cells are text with no padding, but for the typed columns of a Parquet file."""

    name: str
    header: list[str]
    #: The columns that were read, under their places in the header.
    cells: pd.DataFrame
    #: Each row's number as an editor or a spreadsheet shows it, and the word for that.
    lines: np.ndarray
    unit: str
    dialect: Dialect
    sep: str | None = None

    def column(self, name: str) -> pd.Series:
        return self.cells[_places(self.header, name)[0]]

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Give the file's lines in place of the rows, counted from 0, that an error names."""

        def place(found: re.Match[str]) -> str:
            row = int(found[1])
            return self.place(row) if row < len(self.lines) else found[0]

        try:
            yield
        except ModelError as error:
            raise ModelError(re.sub(r"(?<= )row (\d+)", place, str(error))) from None


def read_table(path: Path, names: Sequence[str], dialect: Dialect, whole: bool = False) -> Table:
    """The table whose header has these names. Its other columns are kept only if `whole`."""
    name, suffix = "stdin" if str(path) == "-" else repr(str(path)), path.suffix.lower()
    if dialect.sheet is not None and suffix not in paths.EXCEL:
        raise ModelError(f"--sheet is for an Excel file, and {name} is none. Leave it out.")
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.expanduser().read_bytes()
    except OSError as error:
        raise ModelError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    if suffix in paths.PARQUET:
        table = _parquet(name, data, names, dialect, whole)
    elif suffix in paths.EXCEL:
        table = _excel(name, data, names, dialect, whole)
    else:
        table = _delimited(name, _decoded(name, data, dialect.encoding), names, dialect, whole)
    if not len(table.lines):
        raise ModelError(f"{name} has a header but no rows. Give at least one.")
    return table


def _decoded(name: str, data: bytes, encoding: str) -> str:
    remedy = (
        "Give its encoding with --encoding, such as cp1252 (Western Windows), cp932 (Japanese "
        "Windows) or utf-16. An Excel or Parquet file needs a name that ends in .xlsx or .parquet."
    )
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ModelError(f"There is no encoding {encoding!r:.40}. {remedy}") from None
    except UnicodeError as error:
        raise ModelError(f"{name} is not {encoding} text ({error}). {remedy}") from None


def _delimited(name: str, text: str, names: Sequence[str], dialect: Dialect, whole: bool) -> Table:
    file = io.StringIO(text, newline="")
    csv.field_size_limit(_LONGEST_CELL)

    def rows(sep: str, strict: bool = True) -> Rows:
        file.seek(0)
        reader, line = csv.reader(file, delimiter=sep, skipinitialspace=True, strict=strict), 1
        watching = strict
        try:
            for row in reader:
                if watching and reader.line_num > line and _swallows_rows(row, sep):
                    watching = False
                    tell(
                        f"Warning: A quoted cell joins lines {line} to {reader.line_num} of {name} "
                        "into one row. If they are separate rows, remove the stray quotes."
                    )
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise ModelError(
                    f"Line {line} of {name} has a quoted cell that does not end properly "
                    f'({error}). Close the quote, and write a quote inside a cell as "".'
                ) from None

    headers = {sep: _header(rows(sep, False), names) for sep in dialect.separators}
    sep = max(headers, key=lambda sep: headers[sep][0])
    hint = "If the cells are separated in another way, give --sep."
    _, line, header = headers[sep]
    _require_columns(f"line {line} of {name}", header, names, hint if len(header) < 2 else "")
    return _collect(name, rows(sep), headers[sep], None if whole else names, dialect, sep)


def _swallows_rows(row: list[str], sep: str) -> bool:
    """Whether a stray quote may have joined lines that each have a full row's separators."""
    lines = sep.join(row).splitlines()
    return len(row) > 1 and all(line.count(sep) >= len(row) - 1 for line in lines if line)


def _excel(name: str, data: bytes, names: Sequence[str], dialect: Dialect, whole: bool) -> Table:
    import openpyxl

    def text(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", dialect.decimal or ".")
        if isinstance(value, datetime.datetime):
            return value.isoformat().removesuffix("T00:00:00")
        return "" if value is None else str(value)

    def rows(sheet: str, count: int | None = None) -> Rows:
        with _reading(name, "an Excel"):
            # Some programs record a wrong size for the sheet.
            book[sheet].reset_dimensions()
            found = [[*map(text, row)] for row in itertools.islice(book[sheet].values, count)]
        # A row also has the empty cells that are only formatted.
        width = max((k + 1 for row in found for k, cell in enumerate(row) if cell), default=0)
        return enumerate((row[:width] + [""] * (width - len(row)) for row in found), 1)

    with _reading(name, "an Excel"):
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    with contextlib.closing(book):
        titles = [sheet.title for sheet in book.worksheets]
        sheets = [sheet for sheet in titles if dialect.sheet in (None, sheet)]
        if not sheets:
            hint = suggestion(dialect.sheet, titles)
            raise ModelError(f"{name} has no sheet {dialect.sheet!r:.60}. {hint}")
        headers = {sheet: _header(rows(sheet, _FIRST_ROWS), names) for sheet in sheets}
        full = [
            s for s, (*_, row) in headers.items() if row and all(_places(row, x) for x in names)
        ]
        if len(full) > 1:
            raise ModelError(f"In {name}, the sheets {full} have the columns. Give --sheet.")
        sheet = max(headers, key=lambda sheet: headers[sheet][0])
        name, (_, line, header) = f"the sheet {sheet!r} of {name}", headers[sheet]
        _require_columns(f"row {line} of {name}", header, names)
        return _collect(name, rows(sheet), headers[sheet], None if whole else names, dialect)


def _parquet(name: str, data: bytes, names: Sequence[str], dialect: Dialect, whole: bool) -> Table:
    with _reading(name, "a Parquet"):
        frame = pd.read_parquet(io.BytesIO(data))
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    header = [str(key).strip() for key in frame.columns]
    _require_columns(name, header, names)
    columns = {}
    for k in range(len(header)) if whole else [_places(header, x)[0] for x in names]:
        column = frame.iloc[:, k]
        if (kind := pd.api.types.infer_dtype(column)) == "bytes":
            column = column.map(bytes.hex, na_action="ignore")
        is_text = kind in ("string", "bytes")
        columns[k] = column.astype(TEXT).fillna("").str.strip() if is_text else column
    lines = np.arange(len(frame)) + 1
    return Table(name, header, pd.DataFrame(columns), lines, "row", dialect)


@contextlib.contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # They are about styles and other parts that hold no data.
            warnings.simplefilter("ignore")
            yield
    except MemoryError:
        raise
    except Exception as error:
        # A damaged file raises whatever the zip, XML or Arrow reader happens to meet.
        raise ModelError(
            f"{name} cannot be read as {kind} file ({error!s:.200}). Save it again, as .xlsx, "
            ".parquet or .csv, under a name with that ending."
        ) from None


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _places(header: Sequence[str], name: str) -> list[int]:
    key = _key(name)
    return [k for k, cell in enumerate(header) if _key(cell) == key]


def _header(rows: Rows, names: Sequence[str]) -> tuple[tuple[int, ...], int, list[str]]:
    """Of the first rows, the one that is most like a header with these names, and its score."""
    best: tuple[tuple[int, ...], int, list[str]] = (0, 0, 0), 1, []
    keys = [_key(name) for name in names]
    for line, row in itertools.islice(rows, _FIRST_ROWS):
        cells = {_key(cell) for cell in row} - {""}
        missed = [key.casefold() for key in keys if key not in cells]
        folded = [cell[:100].casefold() for cell in cells] if missed else []
        near = sum(bool(difflib.get_close_matches(key, folded, 1)) for key in missed[:5])
        score = len(keys) - len(missed), near, min(len(cells), 2)
        if score > best[0]:
            best = score, line, [cell.strip() for cell in row]
        if cells and not missed and (len(cells) > 1 or keys):
            break
    return best


def _require_columns(where: str, header: list[str], names: Sequence[str], hint: str = "") -> None:
    if not header:
        raise ModelError(f"There is no header in {where}. The file seems to be empty.")
    for name in names:
        places = _places(header, name)
        if len(places) > 1:
            raise ModelError(
                f"In {where}, columns {places[0] + 1} and {places[1] + 1} are both called "
                f"{name!r:.60}. Rename one of them."
            )
        if not places:
            if name in itertools.chain.from_iterable(re.findall(r"\w+", cell) for cell in header):
                hint += (
                    " In a formula, a name with spaces or signs goes in backticks: `floor area`."
                )
            raise ModelError(
                f"There is no column {name!r:.60} in {where}. "
                f"{suggestion(name, filter(None, header))} {hint.strip()}".strip()
            )


def _collect(
    name: str,
    rows: Rows,
    found: tuple[Any, int, list[str]],
    names: Sequence[str] | None,
    dialect: Dialect,
    sep: str | None = None,
) -> Table:
    """The rows below the header, with the columns of these names or else all."""
    _, start, header = found
    unit = "row" if sep is None else "line"
    kept = range(len(header)) if names is None else {_places(header, x)[0] for x in names}
    rows = (item for item in rows if any(map(str.strip, item[1])))
    # This also takes the header itself from the rows.
    if above := [line for line, _ in itertools.takewhile(lambda item: item[0] < start, rows)]:
        count = f"{len(above)} {unit}s above it are" if len(above) > 1 else f"{unit} above it is"
        tell(f"The header of {name} is in {unit} {start}, and the {count} left out.")
    rows = _rectangular(rows, header, lambda line: f"{unit.title()} {line} of {name}", sep)
    lines, parts, last = [np.empty(0, int)], [], []
    while batch := list(itertools.islice(rows, _BATCH)):
        lines.append(np.array([line for line, _ in batch]))
        columns = {k: pd.Series([row[k] for _, row in batch], dtype=TEXT) for k in kept}
        parts.append(pd.DataFrame({k: column.str.strip() for k, column in columns.items()}))
        last = batch[-1][1]
    cells = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    table = Table(name, header, cells, np.concatenate(lines), unit, dialect, sep)
    word = next(filter(None, map(str.strip, last)), "")
    is_total = names is not None and word.rstrip(":").casefold() in _TOTALS
    if is_total and not any((cells[k].iloc[:-1] == word).any() for k in cells):
        raise ModelError(
            f"The last row of {name}, in {table.place(-1)}, starts with {word!r}, and seems to sum "
            "up the others. Delete it, or if it is a row of data, move it up."
        )
    return table


def _rectangular(
    rows: Rows, header: list[str], where: Callable[[int], str], sep: str | None
) -> Rows:
    """The rows, each as wide as the header. Only empty cells at the end may make a difference."""
    width, named, usual = len(header), max(k for k, cell in enumerate(header) if cell) + 1, 0
    for line, row in rows:
        usual = usual or len(row)
        if len(row) != width:
            if len(row) < named or len(row) != usual or any(map(str.strip, row[width:])):
                remedy = "Give every cell, even an empty one, and delete any notes below the table."
                if len(row) > width:
                    remedy = f"Put quotes around a cell that has {sep!r} in it."
                    remedy += " Decimal commas also need --decimal ," if sep == "," else ""
                raise ModelError(
                    f"{where(line)} has {len(row)} cell{'s' * (len(row) > 1)}, but the header has "
                    f"{width}: {(sep or '').join(row)!r:.80}. {remedy}"
                )
            row += [""] * (width - len(row))
        if row[0].strip("\ufeff ") == header[0] and [x.strip("\ufeff ") for x in row] == header:
            raise ModelError(f"{where(line)} repeats the header. Delete it.")
        yield line, row
