"""Saved fits, and their estimates as text or JSON."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jigo.cli.output.console import as_json, show
from jigo.errors import ModelError, visible
from jigo.formulas import FormulaModel, format_prior
from jigo.loading import load
from jigo.posterior import PREVIEW, Posterior, as_text
from jigo.wording import suggestion


def load_fit(path: Path, needs_model: bool = True) -> Posterior:
    try:
        post = load(path)
    except OSError as error:
        raise ModelError(f"{str(path)!r} cannot be read: {error.strerror or error}.") from None
    if not isinstance(post, Posterior):
        raise ModelError(
            f"{str(path)!r} holds a {type(post).__name__}, and no posterior. Open it in Python, "
            "with jg.load."
        )
    if needs_model and not isinstance(post.model, FormulaModel):
        raise ModelError(
            f"{str(path)!r} is a fit of a model function, whose code is not in the file, so only "
            "`jigo summary` can read it. In Python, use jg.load(path, model=my_model)."
        )
    return post


def estimates(post: Posterior, names: Sequence[str] | None, prob: float) -> pd.DataFrame:
    for name in names or ():
        if name not in post:
            raise ModelError(f"The fit has no variable {name!r:.60}. {suggestion(name, post)}")
    return post.summary(names or None, prob=prob)


def show_fit(
    post: Posterior, names: Sequence[str] | None, prob: float, json: bool, doubts: Sequence[str]
) -> None:
    model, table = post.model, estimates(post, names, prob)
    divergences = int(post.stats["diverging"].sum()) if "diverging" in post.stats else None
    if not json:
        run = f"Draws: {post.chains} x {post.draws:,} ({post.method})"
        run += "" if divergences is None else f", {divergences:,} divergent"
        # Long lists of effects would push the main estimates off the screen.
        shown = [visible(x) for name in post.select() for x in post.labels(name)[:PREVIEW]]
        text = as_text(table if names else table[table.index.isin(shown)])
        if text.count("\n") < len(table):
            text += "\nFor every row, use --json, or `jigo summary --csv`."
        show(f"{model!r}\n{run}\n\n{text}")
        return
    about: dict[str, object] = {"model": model.name}
    if isinstance(model, FormulaModel):
        about |= {
            "family": model.family,
            "link": model.link,
            "rows": model.program.sites[model.outcome].shape[0],
            "levels": model.levels,
            "priors": {name: format_prior(x) for name, x in model.priors.items()},
        }
    table = table.rename(columns=dict(zip(table.columns[2:4], ("low", "high"), strict=True)))
    table.index = [x for name in post.select(names or None) for x in post.labels(name)]
    about |= {
        "chains": post.chains,
        "draws": post.draws,
        "divergences": divergences,
        "converged": not doubts,
        "doubts": list(doubts),
        "prob": prob,
        "estimates": table.reset_index(names="name").to_dict("records"),
    }
    show(as_json(about, 2))
