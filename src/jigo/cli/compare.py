"""`jigo compare`."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument

from jigo.cli import options
from jigo.cli.output.console import as_json, finish, show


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
    from jigo.cli.output.paths import check_outputs
    from jigo.errors import ConvergenceWarning, ModelError

    check_outputs({}, fits)
    if len(set(fits)) < max(2, len(fits)):
        raise ModelError("Give two or more different fits, as in `jigo compare a.nc b.nc`.")

    import pandas as pd

    import jigo
    from jigo.cli.output.results import load_fit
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
