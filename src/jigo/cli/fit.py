"""`jigo fit`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jigo.cli import options
from jigo.cli.output.console import finish, tell
from jigo.wording import row_names


def fit(
    data: options.Data,
    formula: Annotated[str, Argument(metavar="FORMULA", help='Such as "y ~ x + (1 | g)".')],
    family: Annotated[
        str,
        Option(
            metavar="NAME",
            help="gaussian, student_t, bernoulli, binomial, poisson, negative_binomial, gamma, "
            "lognormal, beta, ordinal or categorical.",
        ),
    ] = "gaussian",
    link: Annotated[
        str | None, Option(metavar="NAME", help="By default identity, log or logit, by family.")
    ] = None,
    prior: Annotated[
        list[str] | None,
        Option(metavar="TERM=DIST", help='A prior, such as "x=Normal(0, 1)". Repeatable.'),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the fit, as netCDF.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    json: options.Json = False,
    prob: options.Prob = 0.95,
    draws: Annotated[int, Option(metavar="N", min=1, help="Draws in each chain.")] = 1000,
    chains: Annotated[int, Option(metavar="N", min=1, help="Number of chains.")] = 4,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="The same seed gives the same draws.")
    ] = None,
    warmup: Annotated[int | None, Option(metavar="N", help="Iterations that adapt.")] = None,
    target_accept: Annotated[
        float | None, Option(metavar="P", help="Nearer to 1, the sampler diverges less.")
    ] = None,
    target_ess: Annotated[
        float | None, Option(metavar="N", help="Go on until every effective sample size is this.")
    ] = None,
    max_draws: Annotated[
        int | None, Option(metavar="N", help="The most draws that --target-ess may take.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the run here, and resume it from here.")
    ] = None,
    *,
    dialect: options.Dialect,
) -> None:
    """Fit a regression to a table, and print its priors and estimates.

    \b
    Examples:
      jigo fit homes.csv "radon ~ floor + (1 | county)" --out fit.nc --report fit.html
      jigo fit loans.xlsx "default ~ log(income)" --family bernoulli --seed 0 --json
    """
    from jigo.cli.output.paths import FITS, PAGES, check_outputs

    # A finished checkpoint is a saved fit, so --out may be the same file.
    check_outputs({"--out": (out, FITS), "--report": (report, PAGES)}, [data])
    check_outputs({"--report": (report, PAGES), "--checkpoint": (checkpoint, FITS)}, [data])

    import jigo
    from jigo.cli.output.results import show_fit
    from jigo.cli.priors import read_priors
    from jigo.cli.tables.columns import column_roles, read_columns, require_no_totals
    from jigo.cli.tables.reader import read_table
    from jigo.formulas import choose_link

    choose_link(family, link)
    roles, priors = column_roles(formula, family), read_priors(prior or ())
    table = read_table(data, list(roles), dialect)
    columns = read_columns(table, roles)
    require_no_totals(table, columns, roles)
    with row_names(table.place):
        model = jigo.formula(formula, columns, family, link=link, priors=priors)
    if len(gaps := columns.index[columns.isna().any(axis=1)]):
        others = f" and {len(gaps) - 1:,} more" if len(gaps) > 1 else ""
        tell(f"The outcome is missing in {table.place(gaps[0])}{others}, which the fit leaves out.")

    start = time.perf_counter()
    post = jigo.sample(
        model,
        draws,
        chains=chains,
        seed=seed,
        warmup=warmup,
        target_accept=target_accept,
        target_ess=target_ess,
        max_draws=max_draws,
        checkpoint=checkpoint,
    )
    tell(f"Fitted in {time.perf_counter() - start:.1f} s.")
    try:
        if out:
            post.save(out)
            tell(f"Saved the fit to {str(out)!r}.")
        if report:
            jigo.report(post, report, prob=prob)
            tell(f"Wrote the report to {str(report)!r}.")
    finally:
        # A full disk does not lose the estimates, and a closed pipe does not lose the files.
        show_fit(post, None, prob, json, post.doubts)
    finish(post.doubts)
