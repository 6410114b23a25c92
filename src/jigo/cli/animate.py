"""`jigo animate`."""

import enum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jigo.cli import options
from jigo.cli.output.console import as_json, show, tell
from jigo.wording import row_names


class LikelihoodName(enum.StrEnum):
    bernoulli = enum.auto()
    poisson = enum.auto()
    exponential = enum.auto()
    normal = enum.auto()
    categorical = enum.auto()


def animate(
    data: options.Data,
    column: Annotated[str, Option(metavar="NAME", help="The column of observations.")],
    likelihood: Annotated[LikelihoodName, Option(help="The distribution of one observation.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .gif, .html or .mp4 file to write.")],
    prior: Annotated[
        str | None,
        Option(
            metavar="DIST",
            help="Beta(a, b), Gamma(shape, rate), NormalGamma(mean, kappa, shape, rate) or "
            "Dirichlet(alpha), by likelihood. The default is weak, on the scale of the data.",
        ),
    ] = None,
    frames: Annotated[int, Option(metavar="N", min=2, help="The most frames.")] = 100,
    json: options.Json = False,
    prob: options.Prob = 0.95,
    *,
    dialect: options.Dialect,
) -> None:
    """Film a posterior as it learns from a column, row by row.

    \b
    Example:
      jigo animate calls.csv --column count --likelihood poisson --out calls.gif
    """
    from jigo.cli.output.paths import PAGES, check_outputs
    from jigo.errors import ModelError

    check_outputs({"--out": (out, PAGES)}, [data])
    if out.suffix.lower() not in (".gif", ".html", ".mp4"):
        raise ModelError(f"--out is {str(out)!r}, but it must end in .gif, .html or .mp4.")

    import numpy as np

    import jigo
    from jigo.cli.tables.columns import ColumnRole, read_columns
    from jigo.cli.tables.reader import read_table

    table = read_table(data, [column], dialect)
    role = ColumnRole.LABELS if likelihood == LikelihoodName.categorical else ColumnRole.NUMBERS
    values = read_columns(table, {column: role})[column]
    if values.isna().all():
        raise ModelError(f"The column {column!r:.60} is missing in every row. Fill it in.")
    if values.isna().any():
        tell(f"{values.isna().sum():,} rows have no {column!r:.60}, and are left out.")
    with row_names(table.place):
        start = _prior(likelihood, values.dropna(), prior)
        end = start.update(values)
        jigo.animate(start, values, out.expanduser(), prob=prob, frames=frames, title=column)
    tell(f"Wrote the animation to {str(out)!r}.")
    ends = end.interval(prob)
    ends = ends if isinstance(ends, dict) else {"parameter": ends}
    intervals = {name: np.stack(pair, -1).tolist() for name, pair in ends.items()}
    if json:
        found = {"prior": repr(start), "posterior": repr(end), "prob": prob, "intervals": intervals}
        show(as_json(found, 2))
        return
    show(f"Prior: {start!r}\nPosterior: {end!r}")
    for name, pair in intervals.items():
        text = np.array2string(np.array(pair), separator=", ", formatter={"all": "{:.4g}".format})
        show(f"{100 * prob:g}% interval of the {name}: {text}")


def _prior(likelihood: str, values: Any, text: str | None) -> Any:
    import numpy as np

    from jigo import conjugate
    from jigo.cli.priors import read_call

    def dirichlet(alpha: Any) -> Any:
        labels = sorted(values.unique().tolist())
        alpha = np.full(len(labels), alpha) if np.isscalar(alpha) else alpha
        return conjugate.DirichletCategorical(alpha, labels)

    def rounded(value: float) -> float:
        return float(f"{value:.3g}") if 0 < value < np.inf else 1.0

    if likelihood == LikelihoodName.categorical:
        return read_call(text or "Dirichlet(1)", {"Dirichlet": dirichlet})
    mean, variance = float(np.mean(values)), float(np.var(values))
    families: dict[str, tuple[str, Any, tuple[float, ...]]] = {
        "bernoulli": ("Beta", conjugate.BetaBernoulli, (1, 1)),
        "poisson": ("Gamma", conjugate.GammaPoisson, (1, rounded(1 / rounded(mean)))),
        "exponential": ("Gamma", conjugate.GammaExponential, (1, rounded(mean))),
        "normal": ("NormalGamma", conjugate.NormalGamma, (mean, 0.1, 1, rounded(variance))),
    }
    name, family, default = families[likelihood]
    return read_call(text, {name: family}) if text else family(*default)
