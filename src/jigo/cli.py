"""The `jigo` command. Each subcommand imports what it needs, so that `--help` is instant."""

import time
from importlib import metadata
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

#: Rubin (1981): the estimated effect of coaching on test scores, and its standard error.
_EFFECTS = [28, 8, -3, 7, -1, 1, 18, 12]
_ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"jigo {metadata.version('jigo')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Bayesian machine learning: write the model the obvious way, get the posterior fast."""


@app.command()
def demo() -> None:
    """Fit the eight schools model, and show its posterior and the time taken."""
    from jigo import HalfCauchy, Normal, group, model, observe, param, sample

    @model
    def eight_schools(school: list[str], error: list[int], effect: list[int]) -> None:
        codes = group("school", school)
        mu = param("mu", Normal(0, 5))
        tau = param("tau", HalfCauchy(5))
        theta = param("theta", Normal(mu, tau), dims="school")
        observe("effect", Normal(theta[codes], error), effect)

    start = time.perf_counter()
    schools = eight_schools(list("ABCDEFGH"), _ERRORS, _EFFECTS)
    typer.echo(f"{schools}\n")
    posterior = sample(schools, seed=0)
    middle = time.perf_counter()
    sample(schools, seed=1)
    end = time.perf_counter()
    typer.echo(f"{posterior}\n")
    typer.echo(f"First fit, compilation included: {middle - start:.2f} s")
    typer.echo(f"Second fit: {end - middle:.3f} s")
