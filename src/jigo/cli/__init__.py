"""The `jigo` command. Each subcommand imports what it needs, so that `--help` is instant."""

from typing import Annotated

import typer

from jigo.cli import animate, compare, demo, fit, options, predict, report, summary
from jigo.cli.output.console import command

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        typer.echo(f"jigo {metadata.version('jigo')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Bayesian regression, from a table to a checked result.

    \b
    Example:
      jigo fit homes.csv "radon ~ floor + (1 | county)" --out fit.nc --report fit.html

    \b
    Results go to stdout and messages to stderr. Exit codes:
      0  done
      1  an output could not be written, or memory ran out
      2  bad input, and nothing was written
      3  the fit should not be trusted yet, but every output was written
    """


for function in (
    fit.fit,
    summary.summary,
    predict.predict,
    compare.compare,
    report.report,
    animate.animate,
    demo.demo,
):
    app.command()(command(options.with_dialect(function)))
