"""`jigo summary`, `jigo compare` and `jigo report`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jigo.cli import options
from jigo.cli.console import as_json, finish, show, tell


def summary(
    fit: options.Fit,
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
    from jigo.cli.paths import check_outputs
    from jigo.cli.results import estimates, load_fit, show_fit
    from jigo.cli.writing import write_csv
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


def compare(
    fits: Annotated[list[Path], Argument(metavar="FIT...", help="Two or more saved fits.")],
    json: options.Json = False,
) -> None:
    """Rank fits of the same rows by how well they predict a row left out.

    A higher elpd is better. A difference counts if it is several times its se_diff.

    \b
    Example:
      jigo compare pooled.nc by_county.nc
    """
    from jigo.cli.paths import check_outputs
    from jigo.errors import ConvergenceWarning, ModelError

    check_outputs({}, fits)
    if len(set(fits)) < max(2, len(fits)):
        raise ModelError("Give two or more different fits, as in `jigo compare a.nc b.nc`.")

    import pandas as pd

    import jigo
    from jigo.cli.results import load_fit
    from jigo.errors import printable, visible
    from jigo.posterior import verdict

    posts = {visible(str(path)): load_fit(path) for path in fits}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        table = jigo.compare(posts)
    doubts = [f"{name}: {doubt}" for name, post in posts.items() for doubt in verdict(post)]
    doubts += [str(x.message) for x in caught if x.category is ConvergenceWarning]
    table["model"] = [posts[name].model.name for name in table.index]
    if json:
        rows = table.reset_index(names="name").to_dict("records")
        show(as_json({"fits": rows, "doubts": doubts}, 2))
    else:
        models = table.pop("model")
        with pd.option_context("display.unicode.east_asian_width", True):
            show(table.rename(printable).to_string(float_format="{:.2f}".format) + "\n")
        for name, model in models.items():
            show(printable(f"{name}: {model}"))
    finish(doubts)


def report(
    fit: options.Fit,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="By default the fit's name with .html.")
    ] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="By default the formula.")] = None,
    prob: options.Prob = 0.95,
) -> None:
    """Write one HTML page with a verdict, the estimates and the checks.

    \b
    Example:
      jigo report fit.nc --out fit.html
    """
    from jigo.cli.paths import PAGES, check_outputs

    out = out or fit.parent / f"{fit.stem}.html"
    check_outputs({"--out": (out, PAGES)}, [fit])

    import jigo
    from jigo.cli.results import load_fit
    from jigo.posterior import verdict

    post = load_fit(fit)
    jigo.report(post, out, title=title, prob=prob)
    tell(f"Wrote the report to {str(out)!r}.")
    finish(verdict(post))
