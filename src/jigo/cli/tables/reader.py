"""Reading a file as a table of cells, with the line number of each row."""

from __future__ import annotations

import contextlib
import datetime
import functools
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jigo.cli.options import Dialect
from jigo.cli.output import paths
from jigo.cli.output.console import tell
from jigo.cli.tables import delimited
from jigo.cli.tables.delimited import BLANKS, TEXT, CellGrid
from jigo.cli.tables.header import FIRST_ROWS, Header, find_header, places, require_columns
from jigo.errors import ModelError
from jigo.wording import counted, suggestion

#: The decimal mark is looked for in this many cells.
_FIRST_CELLS = 10_000
#: A number with a decimal mark, which cannot be a separator of thousands as it can in 1,234.
DECIMAL = r"[-+−]?(?:\d*{0}(?:\d\d?|\d{{4,}})|(?:0?|\d{{4,}}){0}\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class InputTable:
    """The cells are text with no padding, but for the typed columns of a Parquet file."""

    name: str
    header: list[str]
    #: The columns, under their places in the header.
    cells: pd.DataFrame
    #: Each row's number as an editor or a spreadsheet shows it, and the word for that.
    lines: np.ndarray
    unit: str
    dialect: Dialect
    sep: str | None = None

    @functools.cached_property
    def decimal(self) -> str | None:
        """The decimal mark that was given, or the only one that the first rows show."""
        rows = self.cells.iloc[: max(FIRST_ROWS, _FIRST_CELLS // len(self.header))]
        cells = pd.Series(rows.loc[:, rows.dtypes == TEXT].to_numpy(object).ravel(), dtype=TEXT)
        marks = [x for x in ".," if cells.str.fullmatch(DECIMAL.format(f"[{x}]")).any()]
        # Where commas separate the cells, "1,2" may as well be a list.
        shown = len(marks) == 1 and marks[0] not in (self.sep, self.dialect.thousands)
        return self.dialect.decimal or (marks[0] if shown else None)

    def column(self, name: str) -> pd.Series:
        return self.cells[places(self.header, name)[0]]

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"


def read_table(
    path: Path, names: Sequence[str], dialect: Dialect, whole: bool = False
) -> InputTable:
    """The table whose header has these names. Only if `whole` are all of a Parquet file's kept."""
    name, suffix = "stdin" if str(path) == "-" else repr(str(path)), path.suffix.lower()
    if dialect.sheet is not None and suffix not in paths.EXCEL:
        raise ModelError(f"--sheet is for an Excel file, and {name} is none. Leave it out.")
    try:
        data = paths.read_input(path)
    except OSError as error:
        raise ModelError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    if suffix in paths.PARQUET:
        table = _parquet(name, data, names, dialect, whole)
    elif suffix in paths.EXCEL:
        table = _excel(name, data, names, dialect)
    else:
        table = _delimited(name, _decoded(name, data, dialect.encoding), names, dialect)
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


def _delimited(name: str, text: str, names: Sequence[str], dialect: Dialect) -> InputTable:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # pandas would end a cell at a NUL. After a cell it is padding, and elsewhere it stays visible.
    text = re.sub(r"\0+(?![^\s,;|\"])", "", text).replace("\0", r"\x00") if "\0" in text else text
    lines = text.split("\n")
    head = lines[: 2 * FIRST_ROWS]
    headers = {sep: find_header(delimited.preview(head, sep), names) for sep in dialect.separators}
    sep = max(headers, key=lambda sep: headers[sep].score)
    if len(headers[sep].cells) == 1 and (named := re.search(r'^"[^"\n]*"(.)', text, re.MULTILINE)):
        # One column shows no separator in its header, but does after a quoted row name.
        sep = named[1] if named[1] in headers else sep
    if dialect.sep is None and headers[sep].matches < len(names):
        # Spaces come last, since they also separate the words of titles and labels.
        headers[BLANKS] = find_header(delimited.preview(head, BLANKS), names, aligned=True)
        sep = BLANKS if headers[BLANKS].matches > headers[sep].matches else sep
    header = headers[sep]
    hint = "If the cells are separated in another way, give --sep." * (len(header.cells) < 2)
    require_columns(f"line {header.line} of {name}", header.cells, names, hint)
    grid = delimited.read(name, lines, sep, max(len(header.cells) + 2, header.widest), header.line)
    table = _below(name, grid, header, "line", dialect)
    if sep == BLANKS:
        # Only quotes show that the last cell is there, but empty.
        grid.widths[1:] += [lines[k - 1].rstrip().endswith(' ""') for k in table.lines]
    if _has_row_names(table, grid.widths[1:], lines, sep):
        tell(
            f"Each row of {name} has one more cell than the header. The first is read as its name."
        )
        table = replace(table, header=["", *table.header])
    _require_rectangular(table, grid.widths[1:], lines, sep)
    cells = table.cells.iloc[:, : len(table.header)]
    return replace(table, cells=cells, sep=" " if sep == BLANKS else sep)


def _has_row_names(table: InputTable, widths: np.ndarray, lines: list[str], sep: str) -> bool:
    """Whether each row starts with a name that the header has no cell for, as R writes them."""
    width, first = len(table.header), table.cells[0]
    if not len(first) or (widths != width + 1).any() or not first.is_unique:
        return False
    is_quoted, empty = lines[table.lines[0] - 1].lstrip().startswith('"'), table.cells[width] == ""
    if empty.all() or (empty.any() and not is_quoted):
        # The rows end in a separator.
        return False
    is_whole = first.str.fullmatch("[0-9]{1,15}").all()
    if sep == "," and not (is_quoted and is_whole):
        # A decimal comma that has no quotes also makes one more cell.
        rows = [lines[k - 1] for k in table.lines[:FIRST_ROWS]]
        if all(
            re.search(r"(^|,)[-+]?\d+,\d+(,|$)", x) and not re.search(r"\d\.\d", x) for x in rows
        ):
            return False
    if is_quoted or not first.str.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?").any():
        return True
    # Other numbers could be data, in a file whose last column has no name.
    return is_whole and (sep == BLANKS or first.astype("int64").max() <= len(first))


def _require_rectangular(table: InputTable, widths: np.ndarray, lines: list[str], sep: str) -> None:
    """A row may differ in width from the header only by empty cells at the end, as all rows do."""
    width, named = len(table.header), max(k for k, x in enumerate(table.header) if x) + 1
    overflows = (table.cells.iloc[:, width:] != "").to_numpy(bool).any(1)
    faulty = (widths != width) & ((widths < named) | (widths != widths[:1]) | overflows)
    if faulty.any():
        line, found = table.lines[faulty.argmax()], widths[faulty.argmax()]
        remedy = "Give every cell, even an empty one, and delete any notes below the table."
        if found > width:
            remedy = f"Put quotes around a cell that has {' ' if sep == BLANKS else sep!r} in it"
            remedy += ", such as a number with a decimal comma" * (sep == ",")
            remedy += ", or add the name that the header lacks."
        elif sep == BLANKS:
            remedy += ' If each single space separates two cells, give --sep " ".'
        raise ModelError(
            f"Line {line} of {table.name} has {counted(found, 'cell')}, but the header "
            f"has {width}: {lines[line - 1]!r:.80}. {remedy}"
        )


def _below(name: str, grid: CellGrid, header: Header, unit: str, dialect: Dialect) -> InputTable:
    """The table of the rows below the header."""
    if header.above:
        count = (
            f"{header.above} {unit}s above it are" if header.above > 1 else f"{unit} above it is"
        )
        tell(f"The header of {name} is in {unit} {header.line}, and the {count} left out.")
    cells = again = grid.cells[grid.cells.index > header.line]
    for k, title in enumerate(header.cells):
        again = again[again[k].isin([title, f"\ufeff{title}"])] if len(again) else again
    if len(again):
        raise ModelError(
            f"{unit.title()} {again.index[0]} of {name} repeats the header. Delete it."
        )
    lines = cells.index.to_numpy()
    return InputTable(name, header.cells, cells.reset_index(drop=True), lines, unit, dialect)


def _excel(name: str, data: bytes, names: Sequence[str], dialect: Dialect) -> InputTable:
    def text(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", dialect.decimal or ".")
        if isinstance(value, datetime.datetime):
            return value.isoformat().removesuffix("T00:00:00")
        return "" if value is None else str(value)

    def grid(sheet: str, count: int | None = None) -> CellGrid:
        # `read_excel` would make an error such as #DIV/0! a missing value.
        with _reading(name, "an Excel"):
            # Some programs record a wrong size for the sheet.
            file.book[sheet].reset_dimensions()
            rows = [[*map(text, row)] for row in itertools.islice(file.book[sheet].values, count)]
        return CellGrid.of(pd.DataFrame(rows, np.arange(len(rows)) + 1, dtype=TEXT).fillna(""))

    with _reading(name, "an Excel"):
        file = pd.ExcelFile(io.BytesIO(data), "openpyxl")
    with file:
        sheets = [str(sheet) for sheet in file.sheet_names if dialect.sheet in (None, sheet)]
        if not sheets:
            hint = suggestion(dialect.sheet, map(str, file.sheet_names))
            raise ModelError(f"{name} has no sheet {dialect.sheet!r:.60}. {hint}")
        headers = {sheet: find_header(grid(sheet, FIRST_ROWS), names) for sheet in sheets}
        full = [sheet for sheet, x in headers.items() if x.cells and x.matches == len(names)]
        if len(full) > 1:
            raise ModelError(f"In {name}, the sheets {full} have the columns. Give --sheet.")
        sheet = max(headers, key=lambda sheet: headers[sheet].score)
        name, header = f"the sheet {sheet!r} of {name}", headers[sheet]
        require_columns(f"row {header.line} of {name}", header.cells, names)
        whole = grid(sheet)
    table, width = _below(name, whole, header, "row", dialect), whole.widths.max()
    padded = header.cells + [""] * (width - len(header.cells))
    return replace(table, header=padded, cells=table.cells.iloc[:, :width])


def _parquet(
    name: str, data: bytes, names: Sequence[str], dialect: Dialect, whole: bool
) -> InputTable:
    with _reading(name, "a Parquet"):
        frame = pd.read_parquet(io.BytesIO(data))
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    header = [str(key).strip() for key in frame.columns]
    require_columns(name, header, names)
    columns = {}
    for k in range(len(header)) if whole else [places(header, x)[0] for x in names]:
        column = frame.iloc[:, k]
        if (kind := pd.api.types.infer_dtype(column)) == "bytes":
            column = column.map(bytes.hex, na_action="ignore")
        is_text = kind in ("string", "bytes")
        columns[k] = column.astype(TEXT).fillna("").str.strip() if is_text else column
    lines = np.arange(len(frame)) + 1
    return InputTable(name, header, pd.DataFrame(columns), lines, "row", dialect)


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
