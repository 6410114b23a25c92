"""Model comparison by leave-one-out elpd, with stacking weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jigo.criticism.cdf import is_probability, per_draw
from jigo.criticism.censoring import Censoring
from jigo.criticism.outcomes import (
    decode_levels,
    numeric_levels,
    outcome,
    present_rows,
    support_of,
    thinned,
)
from jigo.criticism.psis_loo import LeaveOneOut, standard_error
from jigo.data import first_true, position
from jigo.errors import ModelError, printable, visible
from jigo.ir import Observation
from jigo.modelling import Model
from jigo.posterior import Posterior, require_posterior

if TYPE_CHECKING:
    import pandas as pd

_MEASURES = (
    "a density",
    "a probability",
    "the probability of a censored value",
    "a density on a constrained set, such as a simplex",
)


def comparable_outcomes(fits: Mapping[str, Posterior], name: str | None) -> dict[str, Observation]:
    """The outcome of each fit, provided that their scores are on one scale."""
    if not isinstance(fits, Mapping) or len(fits) < 2:
        got = len(fits) if isinstance(fits, Mapping) else f"a {type(fits).__name__}"
        raise ModelError(
            f"jg.compare needs a dict of two or more fits, but got {got}. Write "
            "jg.compare({'a': post_a, 'b': post_b})."
        )
    sites = {}
    for label, post in fits.items():
        require_posterior(post, f"jg.compare, for {label!r},")
        try:
            sites[label] = outcome(post.model, name)
        except ModelError as error:
            raise ModelError(f"In the fit {label!r}: {error}") from None
    first, *others = sites
    for other in others:
        pair = f"The fits {first!r} and {other!r}"
        values = [_values(fits[label].model, sites[label]) for label in (first, other)]
        _require_same_data(pair, sites[first], sites[other], *values)
        ours, theirs = (_measures(fits[label], sites[label]) for label in (first, other))
        if (differ := ours != theirs).any():
            at = first_true(differ)
            raise ModelError(
                f"{pair} cannot be ranked: for '{sites[first].name}'{position(at)}, the first "
                f"gives {_MEASURES[ours[at]]} and the second {_MEASURES[theirs[at]]}, so their "
                "scores are on different scales. Compare discrete families with discrete ones and "
                "continuous with continuous, with the same censoring and point masses in both."
            )
    return sites


def doubts(scores: Mapping[str, LeaveOneOut]) -> list[str]:
    return [f"{printable(str(k))}: {x}" for k, score in scores.items() for x in score.doubts]


def ranking(scores: Mapping[str, LeaveOneOut]) -> pd.DataFrame:
    """The table of `jg.compare`."""
    import pandas as pd

    scores = dict(sorted(scores.items(), key=lambda item: -item[1].elpd))
    pointwise = np.stack([x.pointwise[~np.isnan(x.pareto_k)] for x in scores.values()])
    columns = {
        "rank": np.arange(len(scores)) + 1,
        **{key: [getattr(x, key) for x in scores.values()] for key in ("elpd", "se", "p_loo")},
        "elpd_diff": (pointwise - pointwise[0]).sum(1),
        "se_diff": [standard_error(each - pointwise[0]) for each in pointwise],
        "weight": stacking_weights(pointwise),
        "bad_k": [score.bad_k for score in scores.values()],
    }
    return pd.DataFrame(columns, [visible(k) if isinstance(k, str) else k for k in scores])


def _measures(post: Posterior, site: Observation) -> np.ndarray:
    """Each value's base measure, as an index of `_MEASURES`, and 0 if it is missing."""
    y, support = np.asarray(site.value), support_of(site)

    found = np.full(y.size, int(support.discrete))
    if site.distribution.has_point_mass and not site.event_ndim:
        found[:] = per_draw(site, thinned(post, 1).pooled(), lambda d, _: is_probability(d, y))[0]
    if not support.discrete and support.free_shape(site.shape) != site.shape:
        found[:] = 3
    # Limits that were read off the outcome tell the model which rows were censored.
    if censoring := Censoring.of(site):
        found[present_rows(site)[censoring.censored]] = 2
    return np.where(np.isnan(y), 0, found.reshape(site.shape))


def _values(model: Model, site: Observation) -> np.ndarray:
    """The outcome's values, whichever order a formula's codes give to its levels."""
    levels, values = getattr(model, "levels", None), np.asarray(site.value)
    if levels and numeric_levels(model) is None:
        return np.interp(
            values, np.arange(len(levels)), np.argsort(np.argsort([*map(str, levels)]))
        )
    return decode_levels(model, values)


def _require_same_data(
    pair: str, site: Observation, other: Observation, ours: np.ndarray, theirs: np.ndarray
) -> None:
    remedy = "Fit both to the same rows, in the same order and the same units."
    if (site.batch_shape, site.shape) != (other.batch_shape, other.shape):
        raise ModelError(
            f"{pair} are of different data: their outcomes have shapes {site.shape} and "
            f"{other.shape}, with {len(present_rows(site)):,} and {len(present_rows(other)):,} "
            f"rows to score. {remedy}"
        )
    # A model written by hand has a formula's codes for its values.
    same_codes = np.array_equal(np.asarray(site.value), np.asarray(other.value), equal_nan=True)
    if (differ := ~np.isclose(ours, theirs, 1e-6, 0, equal_nan=True)).any() and not same_codes:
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
