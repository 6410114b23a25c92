"""However a table was saved, it gives the clean file's columns or a message with the cause."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jigo import ModelError
from jigo.cli.options import Dialect
from jigo.cli.tables.columns import ColumnRole, column_roles, read_columns, require_no_totals
from jigo.cli.tables.reader import read_table
from tests.modelling.helpers import refused

CLEAN = "y,x,g\n1.5,2000,NA\n-0.25,31000,007\n3,4,None\n"
EXPECTED = {"y": [1.5, -0.25, 3], "x": [2000, 31000, 4], "g": ["NA", "007", "None"]}
USES = {"y": ColumnRole.NUMBERS, "x": ColumnRole.EITHER, "g": ColumnRole.LABELS}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def columns(content, roles=USES, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, list(roles), Dialect(**options))
        found = read_columns(table, roles)
        require_no_totals(table, found, roles)
        return found.to_dict("list")

    return columns


def workbook(**sheets):
    file = io.BytesIO()
    with pd.ExcelWriter(file) as book:
        for name, rows in sheets.items():
            pd.DataFrame([pd.Series(row, dtype=object) for row in rows]).to_excel(
                book, sheet_name=name, header=False, index=False
            )
    return file.getvalue()


ROWS = [list(EXPECTED), *map(list, zip(*EXPECTED.values(), strict=True))]
SAME = {
    "clean": (CLEAN, {}),
    "byte-order mark": ("\ufeff" + CLEAN, {}),
    "mark, quotes": ('\ufeff"y"' + CLEAN[1:], {"encoding": "utf-8"}),
    "long cell": (CLEAN.replace("\n", f",{'a' * 140_000}\n"), {}),
    "CRLF": (CLEAN.replace("\n", "\r\n"), {}),
    "CR": (CLEAN.replace("\n", "\r"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {"name": "TABLE.TSV"}),
    "colons": (CLEAN.replace(",", ":"), {"sep": ":"}),
    "section signs": (CLEAN.replace(",", "§"), {"sep": "§"}),
    "pipes": (CLEAN.replace(",", " | "), {}),
    "spaces": (CLEAN.replace(",", " "), {}),
    "aligned": ("y by x and g\n\n " + CLEAN.replace(",", " \t  ").replace("\n", " \n  "), {}),
    "capitals": ("Y,X,G" + CLEAN[5:], {}),
    "R": ('"y" "x" "g"\n"1" 1.5 2000 "NA"\n"5" -0.25 31000 "007"\n"a b" 3 4 "None"\n', {}),
    "R, commas": ("y,x,g\n1,1.5,2000,NA\n2,-0.25,31000,007\n3,3,4,None\n", {}),
    "R, names": ("y;x;g\nAl;1,5;2000;NA\nBo;-0,25;31000;007\nCy;3;4;None\n", {}),
    "NUL padding": (CLEAN.replace("007", "007\0\0"), {}),
    "decimal commas": (SEMICOLONS, {}),
    "quoted decimal commas": (CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'), {}),
    "thousands": (CLEAN.replace("31000", '"31,000"'), {"thousands": ","}),
    "German": (SEMICOLONS.replace("000", ".000"), {"decimal": ",", "thousands": "."}),
    "French": (SEMICOLONS.replace("000", "\u202f000"), {"decimal": ",", "thousands": " "}),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n,,\n \n"), {}),
    "padding": (CLEAN.replace(",", " ,\u3000").replace("\n", "\xa0\n"), {}),
    "title": ('Sales, by "shop", in 2024, all\n\n' + CLEAN, {}),
    "trailing commas": (CLEAN.replace("\n", ",\n").replace("g,", "g"), {}),
    "other columns": (CLEAN.replace("\n", ',n,"n"\n').replace('NA,n,"n"', 'NA,,"a,\nb"'), {}),
    "full width": (CLEAN.replace("2000", "２０００").replace("-", "−"), {}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_table(read, form):
    content, options = SAME[form]
    assert read(content, **options) == EXPECTED


def test_no_setting_of_the_process_changes(read):
    limit = csv.field_size_limit()
    read(SAME["long cell"][0])
    assert csv.field_size_limit() == limit < 140_000


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,5;1,250", [1.5, 1.25]),
        ("0,125;1,250", [0.125, 1.25]),
        ("1,5e3;2", [1500, 2]),
        ("1.234,5;2.000", [1234.5, 2000]),
        ("1,234.5;2,000", [1234.5, 2000]),
        ("1,234,567;2,000", [1234567, 2000]),
        ("1 234,5;2 000", [1234.5, 2000]),
        ("1'234.5;2", [1234.5, 2]),
        ("1.5;1.250", [1.5, 1.25]),
        ("1,250;2,500", None),
        ("1.250;2.500", None),
        ("1.25;1,250", None),
        ("1.5;1,5", None),
    ],
)
def test_a_decimal_mark_is_read_where_the_cells_show_it(read, cells, expected):
    text = "a;b\n" + "".join(f"{cell};b{k}\n" for k, cell in enumerate(cells.split(";")))
    if expected:
        assert read(text, {"a": ColumnRole.EITHER})["a"] == expected
    else:
        with refused("line", "--decimal"):
            read(text, {"a": ColumnRole.EITHER})


def test_one_column_with_decimal_commas_or_row_names(read):
    assert read("y\n1,5\n2,25\n", {"y": ColumnRole.NUMBERS}) == {"y": [1.5, 2.25]}
    assert read('"y"\n"1",5\n"2",25\n', {"y": ColumnRole.NUMBERS}) == {"y": [5, 25]}


def test_an_exact_name_comes_before_one_in_another_case(read):
    roles = {"x": ColumnRole.NUMBERS, "X": ColumnRole.NUMBERS}
    assert read("X,x\n1,2\n", roles) == {"x": [2], "X": [1]}
    with refused("matches both"):
        read("X,y\n1,2\n", roles)


CELLS = st.text(st.sampled_from([*'ab1,;\t| "\né']), max_size=4)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), max_size=5), st.sampled_from(",;\t|"))
def test_cells_and_lines_are_those_that_were_written(tmp_path_factory, rows, sep):
    file, lines, rows = io.StringIO(), [], [["k", *row] for row in [["a", "b"], *rows]]
    writer = csv.writer(file, delimiter=sep, lineterminator="\n")
    writer.writerow(USES)
    for row in rows:
        lines.append(file.getvalue().count("\n") + 1)
        writer.writerow(row)
    (path := tmp_path_factory.getbasetemp() / "written.csv").write_bytes(file.getvalue().encode())
    table = read_table(path, list(USES), Dialect())
    assert table.cells.to_numpy().tolist() == [[x.strip() for x in row] for row in rows]
    assert table.lines.tolist() == lines


def test_excel(read):
    book = workbook(Notes=[["Read me"]], Data=[[], ["Title"], *ROWS])
    assert read(book, name="A.XLSX") == read(book, name="a.xlsx", decimal=",") == EXPECTED
    book = workbook(Old=[[], *ROWS, ["?", 1, "a"]], New=ROWS)
    assert read(book, name="a.xlsx", sheet="New") == EXPECTED
    for sheet, words in (None, "--sheet"), ("new", "mean 'New'"), ("Old", "'?' in row 6"):
        with refused(words):
            read(book, name="a.xlsx", sheet=sheet)


def test_an_error_in_excel_is_read_as_it_shows(read):
    found = read(workbook(A=[*ROWS, ["#N/A", 1, "a"]]), name="a.xlsx")
    np.testing.assert_equal(found["y"], [*EXPECTED["y"], np.nan])
    with refused("'#DIV/0!' in row 5"):
        read(workbook(A=[*ROWS, ["#DIV/0!", 1, "a"]]), name="a.xlsx")


def test_totals_are_known_by_their_numbers(read):
    rows = "y,x,g\n" + "".join(f"{k}.5,{k - 2},{k % 2}\n" for k in range(6))
    for foot, line in ("18,3,", 8), ("18.01,3,Summe\n5.5,3,Max", 8), ("3,0.5,Ø\n18,3,Σ", 9):
        with refused(f"line {line} holds the totals of 'y', 'x'"):
            read(rows + foot)
    assert len(read(rows + "18,2,a")["y"]) == 7
    assert len(read("y\n0\n0\n1\n0\n0\n1\n", {"y": ColumnRole.NUMBERS})["y"]) == 6


def test_a_cell_that_looks_like_two_rows_is_read_with_a_warning(read, capsys):
    address = "12 Main St, Apt 3\nKobe, Hyogo, Japan"
    assert read(CLEAN.replace("007", f'"{address}"'))["g"] == ["NA", address, "None"]
    assert "joins lines 3 to 4" in capsys.readouterr().err


def test_parquet(read):
    frame = pd.DataFrame(EXPECTED)
    assert read(frame.to_parquet(), name="a.PARQUET") == EXPECTED
    assert read(frame.set_index("g").to_parquet(), name="a.parquet") == EXPECTED
    with refused("'two' in row 2"):
        read(frame.assign(x=["1", "two", "3"]).to_parquet(), name="a.parquet")
    gaps = read(frame.to_parquet(), name="a.parquet", missing=["4"])["x"]
    np.testing.assert_array_equal(gaps, [2000, 31000, np.nan])


def test_japanese_headers(read):
    text, roles = (
        "売上\u3000高, 店 名\n1,大阪\n2,神戸\n",
        column_roles("`売上 高` ~ `店 名`", "gaussian"),
    )
    expected = {"売上 高": [1, 2], "店 名": ["大阪", "神戸"]}
    assert read(text, roles) == read(text.encode("cp932"), roles, encoding="cp932") == expected
    with refused("not utf-8", "--encoding"):
        read(text.encode("cp932"), roles)


REFUSED = {
    "unnamed last column": ("y;x;g\n1990;2;a;5\n1991;3;b;6\n", "Line 2", "header lacks"),
    "note after a last separator": ("y;x;g\n1;2;a;\n2;3;b;late\n", "Line 3", "4 cells"),
    "row names or decimals": ("y,x,g\n1,5,2,a\n2,5,3,b\n", "Line 2", "decimal comma"),
    "space in a label": ("y x g\n1 2 Ely\n3 4 New York\n", "Line 3", "4 cells", "quotes"),
    "gap among spaces": ("y x g\n1 2 a\n3  b\n", "Line 3", "2 cells", '--sep " "'),
    "points among commas": ("y;x;g\n1,5;2.000;a\n", "'2.000' in line 2", '--thousands "."'),
    "spelt dates": ("y,x,g\n1,31 Jan 2024,a\n", "line 2", "dates"),
    "stray quotes": ('y,x,g\n1,2,"a\n3,4,"b\n', "Line 2", "quote"),
    "NUL in a number": (CLEAN.replace("31000", "31\x00000"), "line 3"),
    "bare decimal comma": (CLEAN.replace("-0.25", "-0,25"), "Line 3", "4 cells", "decimal comma"),
    "thousands": (CLEAN.replace("31000", '"31,000"'), "'31,000' in line 3", "--thousands"),
    "points": ("y;x;g\n1;2.000;a\n", "'2.000' in line 2", "--thousands ."),
    "stray word": (CLEAN.replace("31000", "many"), "'x' has 'many' in line 3", "C(x)"),
    "mostly words": ("y,x,g\n1,low,a\n2,7,a\n3,low,a\n", "'low' in line 2", "C(x)"),
    "per cent": ("y,x,g\n1,5%,a\n2,7%,a\n", "'5%' in line 2"),
    "brackets": (CLEAN.replace("-0.25", "(0.25)"), "line 3", "minus sign"),
    "dates": ("y,x,g\n1,01/02/2024,a\n", "line 2", "dates"),
    "codes": (CLEAN.replace("2000", "02000"), "'02000' in line 2", "C(x)", "I(x)"),
    "units": (CLEAN.replace("g\n", "g\nkg,cm,\n"), "'kg' in line 2", "units"),
    "lines, not rows": ('T\n\ny,x,g\n1,2,"a\nb"\n\nz,2,c\n', "'z' in line 7"),
    "short row": (CLEAN.replace("31000,", ""), "Line 3", "2 cells", "header has 3"),
    "open quote": (CLEAN.replace("007", '"007'), "Line 3", "quote"),
    "duplicate": ("y,x,g,x\n1,2,a,3\n", "line 1", "columns 2 and 4"),
    "header again": (CLEAN + CLEAN, "Line 5", "repeats the header"),
    "total": ("g,y,x\na,1,2\nb,2,3\nTotal,1,2\n", "line 4", "Total"),
    "misspelt": ("Title\n" + CLEAN.replace("g", "gg"), "'g' in line 2", "Did you mean 'gg'?"),
    "spaces": (CLEAN.replace("x", "x axis"), "backticks"),
    "other separator": (CLEAN.replace(",", ":"), "--sep"),
    "Latin-1": (CLEAN.replace("007", "é").encode("cp1252"), "0xe9", "--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "not utf-8", "--encoding"),
    "empty": ("", "empty"),
    "no rows": ("y,x,g\n\n", "no rows"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_the_cause_is_named(read, fault):
    content, *words = REFUSED[fault]
    with refused(*words):
        read(content)


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";;"},
        {"decimal": ";"},
        {"thousands": "."},
        {"encoding": "rot13"},
        {"sheet": "A"},
        {"name": "a.xlsx"},
        {"name": "a.parquet"},
    ],
)
def test_bad_options(read, options):
    ((key, value),) = options.items()
    with refused(value if key == "name" else f"--{key}"):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    ("cells", "role", "expected"),
    [
        ("10 2 2", ColumnRole.LABELS, [10, 2, 2]),
        ("1.1 1.10", ColumnRole.LABELS, ["1.1", "1.10"]),
        ("1e3 7", ColumnRole.LABELS, ["1e3", "7"]),
        ("9007199254740993 1", ColumnRole.LABELS, ["9007199254740993", "1"]),
        ("10 2", ColumnRole.TEXT, ["10", "2"]),
        ("1.50 new", ColumnRole.CODES, ["1.5", "new"]),
        ("NA DE", ColumnRole.EITHER, ["NA", "DE"]),
        ("TRUE false", ColumnRole.EITHER, [True, False]),
        ("1 NA -99 +.5", ColumnRole.EITHER, [1, np.nan, np.nan, 0.5]),
        ("007 0.1", ColumnRole.NUMBERS, [7, 0.1]),
    ],
)
def test_numbers_and_labels(read, cells, role, expected):
    found = read("\n".join(["a", *cells.split()]), {"a": role}, missing=["-99"])["a"]
    np.testing.assert_equal(found, expected)


def test_what_is_left_out_or_doubtful_is_told(read, capsys):
    read("Title\ny,x,g\n1,low,NA\n2,Low,a\n")
    told = capsys.readouterr().err
    assert "header of" in told and "in line 2, and the line above it is left out" in told
    assert "'x' is read as 2 categories" in told and "--missing NA" in told
    assert "'Low' in line 4, which counts apart from 'low'" in told


def test_the_formula_says_how_each_column_is_read():
    roles = column_roles(
        "y | trials(n) ~ a + log(b) + C(c) + C(g, ref='1.20') + I(d == '1') + (e | f:a)", "binomial"
    )
    found = {role: "".join(sorted(x for x in roles if roles[x] is role)) for role in roles.values()}
    assert found == {
        ColumnRole.NUMBERS: "bny",
        ColumnRole.EITHER: "ae",
        ColumnRole.LABELS: "cf",
        ColumnRole.TEXT: "dg",
    }


PIECES = st.sampled_from([*',,,;\n\n\r"  .-e10\t\\é\ufeff', "NA", "y", "1e999", "1,2,a\n"])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES, max_size=14).map("".join), st.booleans())
def test_malformed_text_is_read_or_refused(tmp_path_factory, text, headed):
    path = tmp_path_factory.getbasetemp() / "malformed.csv"
    path.write_bytes((CLEAN * headed + text).encode())
    try:
        table = read_table(path, list(USES), Dialect())
        columns = read_columns(table, USES)
    except ModelError as error:
        assert "line" in str(error).lower() or "no rows" in str(error)
    else:
        assert columns["y"].tolist()[:3] == EXPECTED["y"] and len(columns) == len(table.lines)
