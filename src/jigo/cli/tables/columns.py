"""Parsing cells as numbers or as labels, by each column's role in the formula."""

from __future__ import annotations

import enum
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jigo.cli.output.console import tell
from jigo.cli.tables.delimited import TEXT
from jigo.cli.tables.reader import DECIMAL, InputTable
from jigo.data import meaning
from jigo.errors import ModelError
from jigo.formulas import (
    DATE,
    FAMILIES,
    WRITTEN_NUMBER,
    ColumnRef,
    FormulaModel,
    FunctionCall,
    label,
    parse,
)
from jigo.wording import listed

#: Among numbers these mean missing. Among labels they are labels: NA is Namibia.
_GAPS = ["NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"]
_TRUTHS = {"true": True, "false": False}
_PADDED = r"0\d+"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_SPELT_DATE = (
    rf"(?i:(?:\w+, )?(?:\d\d?\w{{0,2}}[-./ ]+{_MONTH}|{_MONTH}[-./ ]+\d\d?\w{{0,2}})"
    r"[-./, ]+\d{2,4}(?:[, ].*)?|\d{4}年\d\d?月\d\d?日.*)"
)
#: The ways to write a number: a decimal mark, and a separator of thousands.
_CONVENTIONS = [(x, y) for x in ".," for y in (None, *",. '") if x != y]
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean", "合計", "総計", "計"}
_MOST_SHOWN = 5
#: Totals are looked for in so many last rows, and below at least so many others.
_FOOT = 5
#: A spreadsheet adds up more digits than it exports.
_ROUNDING = 1e-3


class ColumnRole(enum.Enum):
    """What a model does with a column."""

    NUMBERS = enum.auto()
    #: A group or a factor. Its labels are numbers if that loses nothing, so that 2 comes before 10.
    LABELS = enum.auto()
    #: Labels that were text in the fit, or that the formula spells in quotes.
    TEXT = enum.auto()
    #: Labels that were numbers in the fit. New ones may be words.
    CODES = enum.auto()
    #: A plain term, for which the cells decide.
    EITHER = enum.auto()


def column_roles(text: str, family: str) -> dict[str, ColumnRole]:
    """The role of each column in a fit, with those of the outcome first."""
    formula = parse(text)
    has_levels = FAMILIES[family].outcome.most_levels > 0
    terms = [*formula.terms, *(term for part in formula.groups for term in part.terms)]
    parts = [
        (formula.outcome, ColumnRole.EITHER if has_levels else ColumnRole.NUMBERS),
        *((factor, ColumnRole.EITHER) for factor in itertools.chain(*terms)),
        *((factor, ColumnRole.NUMBERS) for factor in (formula.trials, *formula.offsets)),
        *((factor, ColumnRole.LABELS) for part in formula.groups for factor in part.group),
    ]
    found = {pair for factor, role in parts for pair in _roles(factor, role)}
    order = ColumnRole.NUMBERS, ColumnRole.EITHER, ColumnRole.TEXT, ColumnRole.LABELS
    return {name: next(x for x in order if (name, x) in found) for name in formula.columns}


def _roles(expression: Any, role: ColumnRole) -> Iterator[tuple[str, ColumnRole]]:
    if isinstance(expression, ColumnRef):
        yield expression.text, role
    elif isinstance(expression, FunctionCall):
        options = dict(expression.options)
        literals = *expression.arguments, options.get("ref"), *options.get("levels", ())
        role = ColumnRole.LABELS if expression.function == "C" else ColumnRole.NUMBERS
        for argument in expression.arguments:
            yield from _roles(argument, ColumnRole.TEXT if str in map(type, literals) else role)


def predictor_roles(model: FormulaModel) -> dict[str, ColumnRole]:
    """The role of each predictor in new rows: text stays text, and a number a number."""
    roles, columns = column_roles(model.formula, model.family), model.arguments["data"]
    for name in (predictors := parse(model.formula).predictors):
        if columns[name].dtype == object:
            roles[name] = ColumnRole.TEXT
        elif roles[name] is ColumnRole.EITHER:
            roles[name] = ColumnRole.NUMBERS
        elif roles[name] is not ColumnRole.NUMBERS:
            roles[name] = ColumnRole.CODES
    return {name: roles[name] for name in predictors}


def read_columns(
    table: InputTable, roles: Mapping[str, ColumnRole], is_new: bool = False
) -> pd.DataFrame:
    """These columns, with NaN or None for what is missing. `is_new` marks rows to predict."""
    columns = {name: _ColumnParser(table, name, is_new).read(role) for name, role in roles.items()}
    return pd.DataFrame(columns, pd.RangeIndex(len(table.lines)))


def require_no_totals(
    table: InputTable, columns: pd.DataFrame, roles: Mapping[str, ColumnRole]
) -> None:
    """Refuse a last row that is called a total, and a row near the end that sums those above."""
    word = next((x for x in table.cells.iloc[-1] if isinstance(x, str) and x), "")
    is_total = word.rstrip(":").casefold() in _TOTALS
    if is_total and not table.cells.iloc[:-1].isin([word]).any(axis=None):
        raise ModelError(
            f"The last row of {table.name}, in {table.place(-1)}, starts with {word!r}, and seems "
            "to sum up the others. Delete it, or if it is a row of data, move it up."
        )
    quantities = columns[[name for name, role in roles.items() if role is not ColumnRole.LABELS]]
    numbers = quantities.select_dtypes("number", exclude="timedelta")
    values = numbers.to_numpy(float, na_value=np.nan)
    for end in range(max(_FOOT, len(values) - _FOOT), len(values)):
        above, foot = np.nan_to_num(values[:end], posinf=0, neginf=0), values[end:]
        with np.errstate(over="ignore", invalid="ignore"):
            is_sum = (abs(foot - above.sum(0)) <= _ROUNDING * abs(above).sum(0)).all(1)
        # A row of ordinary size may equal the sum by chance.
        is_sum &= (abs(foot) > abs(above).max(0)).any(1)
        if is_sum.any():
            raise ModelError(
                f"In {table.name}, {table.place(end + int(is_sum.argmax()))} holds the totals of "
                f"{listed(numbers)}. Delete it, or if it is a row of data, move it to the top."
            )


def _matches(cells: pd.Series, pattern: str) -> np.ndarray:
    return cells.str.fullmatch(f"(?:{pattern})").to_numpy(bool)


def _number(decimal: str, thousands: str | None) -> str:
    whole, mark = "[0-9]+", re.escape(decimal)
    if thousands:
        whole = f"(?:[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+|[0-9]+)"
    return f"[-+]?(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"


class _ColumnParser:
    def __init__(self, table: InputTable, name: str, is_new: bool) -> None:
        #: The labels of new rows are matched with those of the fit, and so do not count apart.
        self.is_new = is_new
        self.table, self.name, self.cells = table, name, table.column(name)
        self.decimal, self.thousands = table.decimal or ".", table.dialect.thousands

    def read(self, role: ColumnRole) -> np.ndarray | pd.Series:
        cells, missing = self.cells, list(self.table.dialect.missing or ())
        if cells.dtype != TEXT and not missing:
            return cells
        if cells.dtype != TEXT:
            return cells.mask(cells.astype(str).str.removesuffix(".0").isin(missing))
        blank = cells.isin(["", *missing]).to_numpy()
        if role is ColumnRole.TEXT:
            return self._labels(blank)
        gaps = (
            blank
            if role in (ColumnRole.LABELS, ColumnRole.CODES)
            else blank | cells.isin(_GAPS).to_numpy()
        )
        plain, pattern = cells, _number(self.decimal, self.thousands)
        invalid = ~gaps & ~_matches(plain, pattern)
        if invalid.any():
            if (truths := cells.str.lower()).isin(_TRUTHS).to_numpy()[~gaps].all():
                values = (truths == "true").to_numpy(bool)
                return np.where(gaps, np.nan, values) if gaps.any() else values
            # Full-width digits, a true minus sign and a no-break space have plain twins.
            plain = cells.str.normalize("NFKC").astype(TEXT).str.replace("−", "-")
            invalid = ~gaps & ~_matches(plain, pattern)
        if (
            role in (ColumnRole.NUMBERS, ColumnRole.EITHER)
            and invalid.any()
            and self._infer_convention(plain[~gaps])
        ):
            invalid[:] = False
        if role is ColumnRole.CODES:
            values = self._numbers(plain, gaps | invalid)
            if not invalid.any():
                return values
            return np.where(gaps | invalid, self._labels(blank), [*map(label, values)])
        if role is ColumnRole.LABELS:
            lossy = invalid.any() or _matches(plain[~gaps], r"[-+]?0\d.*|.*[eE].*|.{16,}").any()
            if not lossy:
                values = self._numbers(plain, gaps)
                if len(np.unique(values[~gaps])) == cells[~gaps].nunique():
                    return values
            return self._labels(blank)
        if not invalid.any():
            self._require_unambiguous(plain, role)
            return self._numbers(plain, gaps)
        if (
            role is ColumnRole.NUMBERS
            or _matches(plain[~gaps], f"{WRITTEN_NUMBER}|{DATE}|{_SPELT_DATE}").any()
        ):
            raise self._no_number(plain, invalid, role)
        labels = self._labels(blank)
        levels = sorted(pd.unique(labels[~blank]))
        shown = ", ".join(f"{level!r:.40}" for level in levels[:_MOST_SHOWN])
        rest = ", ..." * (len(levels) > _MOST_SHOWN)
        tell(f"The column {self.name!r} is read as {len(levels):,} categories: {shown}{rest}")
        return labels

    def _infer_convention(self, cells: pd.Series) -> bool:
        """Adopt a way of writing numbers that fits every cell, and that some cell shows."""
        dialect = self.table.dialect
        for decimal, mark in _CONVENTIONS:
            is_allowed = dialect.decimal in (None, decimal) and dialect.thousands in (None, mark)
            if is_allowed and _matches(cells, _number(decimal, mark)).all():
                # In 1,234 the mark could be either, but not in 1,5 or 1,234.5 or 1,234,567.
                proof = {None: DECIMAL.format(f"[{decimal}]"), " ": ".* .*", "'": ".*'.*"}
                if _matches(cells, proof.get(mark, rf".*[{mark}]\d{{3}}[.,].*")).any():
                    self.decimal, self.thousands = decimal, mark
                    return True
        return False

    def _numbers(self, cells: pd.Series, gaps: np.ndarray) -> np.ndarray:
        cells = cells.str.replace(self.thousands, "") if self.thousands else cells
        cells = cells.str.replace(",", ".") if self.decimal == "," else cells
        values = cells.mask(gaps).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        whole = np.isfinite(values).all() and ((values % 1 == 0) & (abs(values) < 2**53)).all()
        return values.astype(np.int64) if whole else values

    def _labels(self, blank: np.ndarray) -> np.ndarray:
        for word in self.cells[self.cells.isin(_GAPS).to_numpy() & ~blank].unique():
            first = self._has((self.cells == word).to_numpy(bool))
            tell(f"{first}, read as a label. If it is a gap, give --missing {word}")
        places, labels = pd.factorize(self.cells)
        found = np.array([*pd.Series(labels).str.normalize("NFC"), None], object)
        spellings: dict[object, str] = {}
        for k, text in enumerate(() if self.is_new else found[:-1]):
            key = meaning(text.rstrip("."))
            if isinstance(key, str) and key and (first := spellings.setdefault(key, text)) != text:
                tell(f"Warning: {self._has(places == k)}, which counts apart from {first!r:.60}.")
                break
        return found[np.where(blank, -1, places)]

    def _has(self, rows: np.ndarray) -> str:
        row, others = int(np.argmax(rows)), int(rows.sum()) - 1
        rest = f" (and {others:,} more)" if others else ""
        cell, place = self.cells.iloc[row], self.table.place(row)
        return f"The column {self.name!r:.60} has {cell!r:.60} in {place}{rest}"

    def _require_unambiguous(self, cells: pd.Series, role: ColumnRole) -> None:
        if role is ColumnRole.EITHER and (padded := _matches(cells, _PADDED)).any():
            raise ModelError(
                f"{self._has(padded)}, which could be a code or a number. In the formula, write "
                f"C({self._term}) for categories, or I({self._term}) for a quantity."
            )
        if self.table.sep == ";" and self.table.decimal is None and not self.thousands:
            dotted = cells.str.contains(".", regex=False).to_numpy(bool)
            if dotted.any() and _matches(cells[dotted], r"[-+]?[1-9]\d{0,2}\.\d{3}").all():
                raise ModelError(
                    f"{self._has(dotted)}, and in a file with semicolons the point may separate "
                    "thousands. If so give --decimal , --thousands . and if not give --decimal ."
                )

    @property
    def _term(self) -> str:
        return self.name if self.name.isidentifier() else f"`{self.name}`"

    def _no_number(self, cells: pd.Series, invalid: np.ndarray, role: ColumnRole) -> ModelError:
        cell = cells.iloc[np.argmax(invalid)]
        fitting = [
            f"--decimal {decimal}" + (f' --thousands "{mark}"' if mark else "")
            for decimal, mark in _CONVENTIONS
            if re.fullmatch(_number(decimal, mark), cell)
        ]
        if fitting:
            # Only a cell such as 1,234 reads in two ways.
            ways = [x for x in fitting if not any(x.startswith(f"{y} ") for y in fitting)]
            remedy = f"If the file writes its numbers so, give {' or else '.join(ways[:2])}"
        elif re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell):
            remedy = "Write a negative number with its minus sign in front."
        elif re.fullmatch(f"{DATE}|{_SPELT_DATE}", cell):
            remedy = "Convert dates to numbers, such as days since the first."
        elif not cells.str.contains(r"\d").any():
            remedy = "Labels can be a plain term, a group, or with a suitable --family an outcome."
        else:
            remedy = "Correct it, or give it to --missing if it means that there is no value."
        if len(invalid) > 1 and not invalid[1:].any() and not fitting:
            remedy += f" If that {self.table.unit} holds units, delete it."
        if role is ColumnRole.EITHER and not fitting:
            remedy += f" If these are categories, write C({self._term}) in the formula."
        return ModelError(f"{self._has(invalid)}, where a number is expected. {remedy}")
