"""`jigo summary`."""

import sys
from typing import Annotated

from typer import Option

from jigo.cli import options
from jigo.cli.output.console import finish


def summary(
    fit: options.FitPath,
    var: Annotated[
        list[str] | None, Option(metavar="NAME", help="Show only this variable. Repeatable.")
    ] = None,
    prob: options.Prob = 0.95,
    json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print the estimates as CSV.")] = False,
) -> None:
    """Print the priors and estimates of a saved fit.

    \b
    Example:
      jigo summary fit.nc --var floor --var sigma --prob 0.9
    """
    from jigo.cli.output.paths import check_outputs
    from jigo.cli.output.results import estimates, load_fit, show_fit
    from jigo.cli.output.writers import write_csv
    from jigo.errors import ModelError
    from jigo.posterior import verdict

    if json and csv:
        raise ModelError("--json and --csv are both given. Choose one.")
    check_outputs({}, [fit])
    post = load_fit(fit, needs_model=False)
    doubts = verdict(post)
    if csv:
        table = estimates(post, var, prob)
        write_csv(sys.stdout, ["name", *table.columns], table.itertuples())
    else:
        show_fit(post, var, prob, json, doubts)
    finish(doubts)
