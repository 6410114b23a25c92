"""`jigo predict`."""

import contextlib
import io
import sys
from pathlib import Path
from typing import Annotated, TextIO

from typer import Option

from jigo.cli import options
from jigo.cli.console import finish, tell


def predict(
    fit: options.Fit,
    data: options.Data,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a CSV, TSV or JSON file, and not stdout.")
    ] = None,
    json: options.Json = False,
    prob: options.Prob = 0.95,
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds the new observations.")] = 0,
    sep: options.Sep = None,
    decimal: options.Decimal = None,
    thousands: options.Thousands = None,
    encoding: options.Encoding = options.ENCODING,
    sheet: options.Sheet = None,
    missing: options.Missing = None,
) -> None:
    """Print the rows of a table as CSV, each with its prediction.

    For an outcome y, y_mean is its expected value, y_mean_low and y_mean_high bound that, and y_low
    and y_high bound a new observation. An outcome with classes gets their probabilities.

    \b
    Example:
      jigo predict fit.nc new_homes.csv --prob 0.9 --out predictions.csv
    """
    from jigo.cli.paths import TEXT, check_outputs

    check_outputs({"--out": (out, TEXT)}, [fit, data])

    from jigo.cli.forecast import Forecast
    from jigo.cli.results import load_fit
    from jigo.cli.tables import Dialect
    from jigo.cli.writing import write_csv, write_json
    from jigo.posterior import verdict
    from jigo.storage import replacing

    dialect, post = Dialect(sep, decimal, thousands, encoding, sheet, missing), load_fit(fit)
    forecast = Forecast(post, data, dialect)
    rows, suffix = forecast.rows(prob, seed), out.suffix.lower() if out else ""
    with contextlib.ExitStack() as stack:
        file: TextIO = sys.stdout
        if out:
            file = io.TextIOWrapper(stack.enter_context(replacing(out)), "utf-8", newline="")
            stack.callback(file.detach)
        if json or suffix == ".json":
            write_json(file, forecast.header, rows)
        else:
            # The result opens in the spreadsheet that the table came from.
            own = forecast.table.sep or dialect.separators[0]
            by_suffix = {".tsv": "\t", ".csv": dialect.separators[0] if own in "\t " else own}
            mark = forecast.table.decimal or "."
            write_csv(file, forecast.header, rows, by_suffix.get(suffix, own), mark)
    if out:
        tell(f"Wrote the predictions to {str(out)!r}.")
    finish(verdict(post))
