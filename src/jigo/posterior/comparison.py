"""Ranking models of the same data by leave-one-out, and weighting their predictions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jigo.errors import ModelError, printable, warn_of
from jigo.modelling.data import first_true, position
from jigo.modelling.sites import Observation
from jigo.posterior.loo import leave_one_out, standard_error
from jigo.posterior.outcomes import outcome, present_rows, require_posterior
from jigo.posterior.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd


def compare(
    fits: Mapping[str, Posterior], name: str | None = None, *, cores: int | None = None
) -> pd.DataFrame:
    """A row for each fit, the best first. All must be fits of the same outcome data.

    The columns are `rank` (from 1), `elpd`, `se`, `p_loo`, `elpd_diff` (less the best one's) and
    its paired standard error `se_diff`, `weight` (in the mixture of predictions that scores best)
    and `bad_k` (the number of rows whose estimate is not reliable). The arguments `name` and
    `cores` are those of `loo`.
    """
    import pandas as pd

    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ModelError(
            f"jg.compare needs a dict of two or more fits, but got {_described(fits)}. Write "
            "jg.compare({'a': post_a, 'b': post_b})."
        )
    sites = {}
    for label, post in fits.items():
        require_posterior(post, f"jg.compare, for {label!r},")
        try:
            sites[label] = outcome(post.model, name)
        except ModelError as error:
            raise ModelError(f"In the fit {label!r}: {error}") from None
    first, *others = sites.items()
    for other in others:
        _require_same_data(*first, *other)
    scores = {label: leave_one_out(fits[label], site, cores) for label, site in sites.items()}
    scores = dict(sorted(scores.items(), key=lambda item: -item[1].elpd))
    rows = present_rows(first[1])
    pointwise = np.stack([score.pointwise.ravel()[rows] for score in scores.values()])
    warn_of([f"{printable(str(k))}: {x}" for k, score in scores.items() for x in score.doubts])
    columns = {
        "rank": np.arange(len(scores)) + 1,
        **{key: [getattr(x, key) for x in scores.values()] for key in ("elpd", "se", "p_loo")},
        "elpd_diff": (pointwise - pointwise[0]).sum(1),
        "se_diff": [standard_error(each - pointwise[0]) for each in pointwise],
        "weight": stacking_weights(pointwise),
        "bad_k": [score.bad_k for score in scores.values()],
    }
    return pd.DataFrame(columns, list(scores))


def _described(fits: object) -> str:
    return f"{len(fits)}" if isinstance(fits, Mapping) else f"a {type(fits).__name__}"


def _require_same_data(label: str, site: Observation, other_label: str, other: Observation) -> None:
    pair = f"The fits {label!r} and {other_label!r}"
    remedy = "Fit both to the same rows, in the same order and the same units."
    if (site.batch_shape, site.shape) != (other.batch_shape, other.shape):
        raise ModelError(
            f"{pair} are of different data: their outcomes have shapes {site.shape} and "
            f"{other.shape}, with {len(present_rows(site)):,} and {len(present_rows(other)):,} "
            f"rows to score. {remedy}"
        )
    ours, theirs = np.asarray(site.value), np.asarray(other.value)
    if (differ := ~np.isclose(ours, theirs, 1e-6, 0, equal_nan=True)).any():
        at = first_true(differ)
        raise ModelError(
            f"{pair} are of different data: the outcome is {ours[at]:.7g} in one and "
            f"{theirs[at]:.7g} in the other{position(at)}. {remedy} To model a logarithm, keep "
            "the outcome as it is and use jg.LogNormal."
        )


def stacking_weights(pointwise: np.ndarray) -> np.ndarray:
    """The weights w that maximise the sum over rows of log Σ w p (Yao et al., 2018).

    `pointwise` holds log p with shape (model, row).
    """
    from scipy.optimize import minimize

    densities = np.exp(pointwise - pointwise.max(0))
    models, rows = densities.shape

    # With Σ w added, the optimum over all w ≥ 0 has Σ w = 1, so bounds are the only constraints.
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ densities
        return weights.sum() - np.log(mixed).mean(), 1 - densities @ (1 / mixed) / rows

    start, bounds = np.full(models, 1 / models), [(1e-12, None)] * models
    options = {"ftol": 1e-15, "gtol": 1e-10}
    weights = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x
    weights[weights < 1e-11] = 0
    return weights / weights.sum()
