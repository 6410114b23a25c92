"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option


def _probability(value: float) -> float:
    if not 0 < value < 1:
        raise BadParameter(f"{value} is not between 0 and 1. Give a number like 0.95.")
    return value


Data = Annotated[
    Path, Argument(metavar="DATA", help="A CSV, TSV, Excel or Parquet file, or - for stdin.")
]
FitPath = Annotated[Path, Argument(metavar="FIT", help="A file that `jigo fit --out` wrote.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Prob = Annotated[
    float, Option(metavar="P", callback=_probability, help="The probability in each interval.")
]


def _option(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description)


@dataclass(frozen=True)
class Dialect:
    """The options that say how a table is written. None leaves one to be inferred."""

    sep: Annotated[
        str | None,
        _option(
            "CHAR", "What separates the cells. By default whichever of , ; tab | and spaces fits."
        ),
    ] = None
    decimal: Annotated[
        str | None, _option("CHAR", "The decimal mark, . or , where the numbers do not show it.")
    ] = None
    thousands: Annotated[
        str | None, _option("CHAR", "The separator of thousands, if numbers have one.")
    ] = None
    encoding: Annotated[
        str, _option("NAME", "The text's encoding, such as cp1252, cp932 or utf-16.")
    ] = "utf-8"
    sheet: Annotated[
        str | None, _option("NAME", "The Excel sheet. By default the one that has the columns.")
    ] = None
    missing: Annotated[
        list[str] | None,
        _option("TEXT", "Another way in which missing values are written. Repeatable."),
    ] = None

    def __post_init__(self) -> None:
        from jigo.errors import ModelError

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


def with_dialect(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that takes a `dialect` an option for each of its fields."""
    own, fields = (inspect.signature(x).parameters for x in (command, Dialect))
    if "dialect" not in own:
        return command

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(dialect=Dialect(**{name: given.pop(name) for name in fields}), **given)

    parameters = [x for x in (own | fields).values() if x.name != "dialect"]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {x.name: x.annotation for x in parameters}
    return run
