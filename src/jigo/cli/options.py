"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

ENCODING = "utf-8"


def _probability(value: float) -> float:
    if not 0 < value < 1:
        raise BadParameter(f"{value} is not between 0 and 1. Give a number like 0.95.")
    return value


Data = Annotated[
    Path, Argument(metavar="DATA", help="A CSV, TSV, Excel or Parquet file, or - for stdin.")
]
Fit = Annotated[Path, Argument(metavar="FIT", help="A file that `jigo fit --out` wrote.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Prob = Annotated[
    float, Option(metavar="P", callback=_probability, help="The probability in each interval.")
]
Sep = Annotated[
    str | None,
    Option(
        metavar="CHAR",
        help="What separates the cells. By default whichever of , ; tab | and spaces fits.",
    ),
]
Decimal = Annotated[
    str | None,
    Option(metavar="CHAR", help="The decimal mark, . or , where the numbers do not show it."),
]
Thousands = Annotated[
    str | None, Option(metavar="CHAR", help="The separator of thousands, if numbers have one.")
]
Encoding = Annotated[
    str, Option(metavar="NAME", help="The text's encoding, such as cp1252, cp932 or utf-16.")
]
Sheet = Annotated[
    str | None,
    Option(metavar="NAME", help="The Excel sheet. By default the one that has the columns."),
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="Another way in which missing values are written. Repeatable."),
]
