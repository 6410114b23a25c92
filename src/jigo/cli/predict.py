"""`jigo predict`."""

import contextlib
import io
import sys
from pathlib import Path
from typing import Annotated, TextIO

from typer import Option

from jigo.cli import options
from jigo.cli.output.console import finish, tell


def predict(
    fit: options.FitPath,
    data: options.Data,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a CSV, TSV or JSON file, and not stdout.")
    ] = None,
    json: options.Json = False,
    prob: options.Prob = 0.95,
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds the new observations.")] = 0,
    *,
    dialect: options.Dialect,
) -> None:
    """Print the rows of a table as CSV, each with its prediction.

    For an outcome y, y_mean is its expected value, y_mean_low and y_mean_high bound that, and y_low
    and y_high bound a new observation. An outcome with classes gets their probabilities.

    \b
    Example:
      jigo predict fit.nc new_homes.csv --prob 0.9 --out predictions.csv
    """
    from jigo.cli.output.paths import TEXT, check_outputs

    check_outputs({"--out": (out, TEXT)}, [fit, data])

    from jigo.cli.output.results import load_fit
    from jigo.cli.output.writers import write_csv, write_json
    from jigo.cli.predictions import PredictionTable
    from jigo.posterior import verdict
    from jigo.storage import replacing

    post = load_fit(fit)
    predictions = PredictionTable(post, data, dialect)
    rows, suffix = predictions.rows(prob, seed), out.suffix.lower() if out else ""
    with contextlib.ExitStack() as stack:
        file: TextIO = sys.stdout
        if out:
            file = io.TextIOWrapper(stack.enter_context(replacing(out)), "utf-8", newline="")
            stack.callback(file.detach)
        if json or suffix == ".json":
            write_json(file, predictions.header, rows)
        else:
            # The result opens in the spreadsheet that the table came from.
            own = predictions.table.sep or dialect.separators[0]
            by_suffix = {".tsv": "\t", ".csv": dialect.separators[0] if own in "\t " else own}
            mark = predictions.table.decimal or "."
            write_csv(file, predictions.header, rows, by_suffix.get(suffix, own), mark)
    if out:
        tell(f"Wrote the predictions to {str(out)!r}.")
    finish(verdict(post))
