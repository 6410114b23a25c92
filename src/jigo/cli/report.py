"""`jigo report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jigo.cli import options
from jigo.cli.output.console import finish, tell


def report(
    fit: options.FitPath,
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
    from jigo.cli.output.paths import PAGES, check_outputs

    out = out or fit.parent / f"{fit.stem}.html"
    check_outputs({"--out": (out, PAGES)}, [fit])

    import jigo
    from jigo.cli.output.results import load_fit
    from jigo.posterior import verdict

    post = load_fit(fit)
    jigo.report(post, out, title=title, prob=prob)
    tell(f"Wrote the report to {str(out)!r}.")
    finish(verdict(post))
