"""Leave-one-out cross-validation, with remedies for the rows at which importance sampling fails.

Their groups' effects are integrated out. The model is fitted again without each row that is left,
or if those are many, integrated along the direction that the row pins down.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jigo.criticism import (
    JOINT_EVALUATIONS,
    SUSPECT_K,
    LeaveOneOut,
    LeftOut,
    calibrate,
    comparison,
    integrate_effects,
    integrate_jointly,
    leave_one_out,
    log_likelihood_at,
    outcome,
    truncating_rows,
)
from jigo.errors import ConvergenceWarning, ModelError, warn_of
from jigo.inference.sampling import sample
from jigo.ir import (
    Evaluator,
    Factor,
    Observation,
    Parameter,
    Program,
    ancestors,
    inputs_of,
    nodes_in,
)
from jigo.modelling import Model, factor, observe, param
from jigo.posterior import Posterior, require_posterior, verdict
from jigo.runtime import generator

if TYPE_CHECKING:
    import pandas as pd

#: By default, at most this many refits, and this many array elements computed by each remedy. Work
#: is counted and not timed, so that the same fit always gets the same scores.
_MOST_REFITS, _WORK = 25, 2e10
#: For more rows than this, integration is tried before any refit.
_FEW_REFITS = 5
_CHAINS, _DRAWS = 4, 1000
#: Gradients for each draw, if the method does not record them.
_USUAL_STEPS = 30
_LARGEST_R_HAT = 1.05


def loo(
    post: Posterior, name: str | None = None, *, refit: bool | None = None, cores: int | None = None
) -> LeaveOneOut:
    """Estimate how well the model predicts each row of an outcome when that row is left out.

    A row is one draw from the outcome's distribution: a number, a vector or a whole sequence.
    Where Pareto-smoothed importance sampling fails, the effects of the row's group are integrated
    out, or else the model is refitted without the row. Rows whose estimate is still not reliable
    give one `ConvergenceWarning`.

    Args:
        name: the outcome. It can be left out if the model has only one.
        refit: True refits for every row that needs it, and False for none. By default it refits if
            that is quick.
        cores: threads to use, by default all. The result does not depend on it.
    """
    require_posterior(post, "jg.loo")
    result = _scores(post, outcome(post.model, name), refit, cores)
    warn_of(result.doubts)
    return result


def compare(
    fits: Mapping[str, Posterior],
    name: str | None = None,
    *,
    refit: bool | None = None,
    cores: int | None = None,
) -> pd.DataFrame:
    """A row for each fit, the best first. All must be fits of the same outcome data.

    The columns are `rank` (from 1), `elpd`, `se`, `p_loo`, `elpd_diff` (less the best one's) and
    its paired standard error `se_diff`, `weight` (in the mixture of predictions that scores best)
    and `bad_k` (the number of rows whose estimate is not reliable). A fit that gives a row a
    probability is not ranked against one that gives it a density. The other arguments are those
    of `loo`.
    """
    sites = comparison.comparable_outcomes(fits, name)
    scores = {label: _scores(fits[label], site, refit, cores) for label, site in sites.items()}
    warn_of(comparison.doubts(scores))
    return comparison.ranking(scores)


def coverage(post: Posterior, name: str | None = None, *, seed: int | None = 0) -> pd.DataFrame:
    """How often the central 50%, 80% and 95% predictive intervals hold a row that was left out.

    The other two columns give the range that chance allows a calibrated model. Of more than 2,000
    rows, a random 2,000 are used.
    """
    import pandas as pd

    require_posterior(post, "jg.coverage")
    calibration = calibrate(post, outcome(post.model, name), generator(seed), predict_left_out)
    warn_of(calibration.doubts)
    found = calibration.coverage()
    low, high = found.null_interval()
    columns = {"covered": found.observed, "2.5%": low, "97.5%": high}
    return pd.DataFrame(columns, pd.Index(found.expected, name="interval"))


def _scores(post: Posterior, site: Observation, refit: Any, cores: int | None) -> LeaveOneOut:
    if refit is not None and not isinstance(refit, bool):
        raise ModelError(f"refit={refit!r:.60} is not valid. Give True, False or None.")
    remedy = functools.partial(predict_left_out, refit=refit, cores=cores)
    return leave_one_out(post, site, cores, remedy)


def predict_left_out(
    post: Posterior,
    site: Observation,
    rows: np.ndarray,
    optional: np.ndarray,
    refit: bool | None = None,
    cores: int | None = None,
) -> list[LeftOut]:
    """Reliable predictions of as many of `rows` as can be had, each from the other rows.

    Where they are integrated, so are the `optional` ones if that is quick.
    """
    size, only_by_refit = _size(post.model.program), truncating_rows(post, site)

    def waiting(some: np.ndarray, *besides: np.ndarray) -> np.ndarray:
        return np.setdiff1d(some, np.concatenate([rows[:0], *besides, *(x.rows for x in found)]))

    def may_refit() -> bool:
        return _is_worth_refitting(post, len(waiting(rows)), size) if refit is None else refit

    found: list[LeftOut] = []
    found += list(integrate_effects(post, site, waiting(rows, only_by_refit), optional))
    left, affordable = waiting(rows, only_by_refit), int(_WORK / (JOINT_EVALUATIONS * size))
    joint = rows[:0]
    if 0 < len(left) <= affordable and (len(left) > _FEW_REFITS or not may_refit()):
        joint = np.r_[left, waiting(optional)[: min(affordable - len(left), 2 * len(left))]]
    # In a sparse crossed design, a row that was integrated over one grouping still pins down
    # another, and scores too high.
    doubtful = [row for x in found for row in x.rows[x.pareto_k > SUSPECT_K]]
    if 0 < len(doubtful) <= (affordable - len(joint)) // 4:
        joint = np.union1d(np.r_[joint, doubtful], waiting(optional)[: len(doubtful)])
    if len(joint):
        again = list(integrate_jointly(post, site, joint))
        redone = np.concatenate([rows[:0], *(x.rows for x in again)])
        found = [x.without(redone) for x in found] + again
    if len(left := waiting(rows)) and may_refit():
        found += filter(None, (_refit(post, site, row, cores) for row in left))
    return found


def _size(program: Program) -> int:
    """About how many array elements the log density computes or reads."""
    sites = [*program.parameters, *program.likelihood]
    graph = list(ancestors(nodes_in([inputs_of(site) for site in sites])))
    size = sum(math.prod(site.shape) for site in sites) + sum(node.size for node in graph)
    return size + sum(x.size for node in graph for x in node.made_by("dot_general"))


def _is_worth_refitting(post: Posterior, count: int, size: int) -> bool:
    """Whether the fit is a sound run of a sampler, and this many more would be quick."""
    if count > _MOST_REFITS or post.approximate or not post.stats:
        return False
    steps = np.mean(post.stats.get("n_steps", _USUAL_STEPS)) * _CHAINS * _DRAWS
    return bool(count * steps * size <= _WORK) and not _has_failed(post)


def _has_failed(post: Posterior) -> bool:
    """Whether the chains disagree. A few divergences leave a prediction much as it is."""
    if not verdict(post):
        return False
    r_hats = (post.diagnostics(name).r_hat for name in post.parameters)
    return any((r_hat > _LARGEST_R_HAT).any() for r_hat in r_hats)


def _refit(post: Posterior, site: Observation, row: int, cores: int | None) -> LeftOut | None:
    """The row's prediction from a fit without it, unless that fit fails."""
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = _without(post, site, row)
            fit = sample(model, _DRAWS, chains=_CHAINS, seed=int(row), cores=cores, progress=False)
    except ModelError:
        return None
    if fit.draws < _DRAWS:
        # `sample` returns the draws so far on Ctrl-C, which was meant for all of the refits.
        raise KeyboardInterrupt
    if _has_failed(fit):
        return None
    draws, count, rows = fit.pooled(), fit.chains * fit.draws, np.array([row])
    log_weights = np.full((1, count), -math.log(count))
    elpd = np.logaddexp.reduce(log_weights + log_likelihood_at(post.model, site, rows, draws), 1)
    return LeftOut(rows, elpd, np.zeros(1), draws, log_weights, True) if elpd > -np.inf else None


def _without(post: Posterior, outcome: Observation, row: int) -> Model:
    """The fitted model with one row of an outcome missing.

    It evaluates the fitted graph, so whatever the model computed from its data stays as it was.
    """
    gappy = np.array(outcome.value)
    gappy[np.unravel_index(row, outcome.batch_shape)] = np.nan

    def refitted() -> None:
        values: dict[str, Any] = {}
        evaluator = Evaluator(values)
        for name, site in post.model.program.sites.items():
            if isinstance(site, Parameter):
                start = None if site.initial is None else post[name][-1, -1]
                values[name] = param(name, evaluator(site.distribution), site.shape, initial=start)
            elif isinstance(site, Factor):
                factor(name, evaluator(site.value))
            elif isinstance(site, Observation) and site.value is not None:
                value = gappy if site is outcome else evaluator(site.value)
                observe(name, evaluator(site.distribution), value)

    return Model(refitted)
