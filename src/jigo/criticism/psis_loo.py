"""PSIS-LOO: leave-one-out cross-validation from one fit (Vehtari, Gelman and Gabry, 2017).

Weighting each draw by 1 / p(row | draw) takes that row out of the posterior. The largest weights
are Pareto-smoothed, and the shape k of their tail says whether the result can be trusted.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jigo.criticism.cdf import per_draw
from jigo.criticism.outcomes import (
    has_unknown_bound,
    outcome,
    present_rows,
    restricted,
    support_of,
    thinned,
)
from jigo.criticism.pointwise import log_likelihood_node, marginalised_label, visit_blocks
from jigo.diagnostics import ess_mean, psis
from jigo.errors import ModelError, name_some, printable
from jigo.ir import Draws, Observation, Program, ancestral_sample, depends, derived
from jigo.modelling import Model
from jigo.posterior import Posterior, format_level, require_posterior, verdict
from jigo.runtime import require_memory, usable_cores

_PROBES = 100


class LeftOut(NamedTuple):
    """Predictions of some rows from the others, by weighted draws that have not seen them."""

    rows: np.ndarray
    elpd: np.ndarray
    pareto_k: np.ndarray
    draws: Draws
    #: Normalised, with shape (row, draw).
    log_weights: np.ndarray
    refitted: bool

    def without(self, rows: np.ndarray) -> LeftOut:
        kept = ~np.isin(self.rows, rows)
        elpd, k, weights = self.elpd[kept], self.pareto_k[kept], self.log_weights[kept]
        return LeftOut(self.rows[kept], elpd, k, self.draws, weights, self.refitted)


#: Where importance sampling fails at some rows, it also overrates those with a k above this, whose
#: draws happened to miss their heavy tails.
SUSPECT_K = 0.3
#: So it may a row with this many effective parameters to itself, whatever its estimate of k.
_SUSPECT_P_LOO = 0.5
#: A fallback for the rows where PSIS fails (its third argument) or is suspect (its fourth).
Remedy = Callable[[Posterior, Observation, np.ndarray, np.ndarray], Sequence[LeftOut]]


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """How well a model predicts each row from all the others.

    Attributes:
        name: the outcome.
        elpd: the sum of the log predictive densities. Higher is better.
        se: its standard error, as an estimate for other data sets of this size.
        p_loo: the effective number of parameters.
        pointwise: each row's share of `elpd`, in the shape of the outcome, and NaN where missing.
        pareto_k: likewise. The estimate of a row with more than `good_k` is not reliable.
            It is 0 for a row that was refitted.
        doubts: what speaks against the result, as in the warning.
        integrated: how many rows were scored with the effects of their group integrated out.
        refitted: how many were scored by a fit without them.
    """

    name: str
    elpd: float
    se: float
    p_loo: float
    pointwise: np.ndarray
    pareto_k: np.ndarray
    good_k: float
    doubts: tuple[str, ...]
    integrated: int = 0
    refitted: int = 0

    @property
    def rows(self) -> int:
        """How many rows were scored."""
        return int(np.count_nonzero(~np.isnan(self.pareto_k)))

    @property
    def bad_k(self) -> int:
        """How many of them are not reliable."""
        return int(np.count_nonzero(self.pareto_k > self.good_k))

    def __repr__(self) -> str:
        share = f"above {self.good_k:.2g} in {self.bad_k:,}" if self.bad_k else "good in all"
        remedies = {"integrated": self.integrated, "refitted": self.refitted}
        done = "".join(f", {count:,} {how}" for how, count in remedies.items() if count)
        return (
            f"Leave-one-out of {printable(self.name)}: {self.rows:,} rows{done}\n"
            f"  elpd      {self.elpd:,.2f} ± {self.se:,.2f}\n"
            f"  p_loo     {self.p_loo:,.2f}\n"
            f"  Pareto k  {share} (largest {np.nanmax(self.pareto_k):.2f})"
        )


def log_likelihood(post: Posterior, name: str | None = None) -> np.ndarray:
    """The log density of each row of an outcome, with shape (chain, draw, ...); NaN if missing."""
    require_posterior(post, "jg.log_likelihood")
    site = outcome(post.model, name)
    rows, shape = present_rows(site), (post.chains, post.draws, *site.batch_shape)
    require_memory(
        math.prod(shape),
        f"The log likelihood of '{site.name}'",
        "Use jg.loo, which never holds all of it.",
    )
    value = log_likelihood_node(post.model.program, site, marginalised_label(post.model, site))
    result = derived(value, post.pooled(), post.chains * post.draws).reshape(-1, value.size)
    result[:, np.setdiff1d(np.arange(value.size), rows, assume_unique=True)] = np.nan
    return result.reshape(shape)


def log_likelihood_at(model: Model, site: Observation, rows: np.ndarray, draws: Draws) -> Any:
    """The log likelihood of some rows under these draws, with shape (row, draw)."""
    value = log_likelihood_node(
        model.program, restricted(site, rows) if site.batch_shape else site, None
    )
    count = len(next(iter(draws.values())))
    return derived(value, draws, count).reshape(count, -1).T


def leave_one_out(
    post: Posterior, site: Observation, cores: int | None = None, remedy: Remedy | None = None
) -> LeaveOneOut:
    """`jg.loo`, without its warning."""
    rows, count, threads = present_rows(site), post.chains * post.draws, usable_cores(cores)
    if site.event_ndim and len(rows) == 1:
        raise ModelError(
            f"'{site.name}' is one joint draw from {type(site.distribution).__name__}, so it has "
            "no rows to leave out one at a time. Give several independent sequences or vectors, "
            "or fit part of the data and score the prediction of the rest."
        )
    length = psis.tail_length(count, relative_ess(post, threads))
    scores = np.full((3, math.prod(site.batch_shape)), np.nan)

    def score(at: np.ndarray, block: np.ndarray) -> None:
        scores[:, rows[at]] = _scores(block, length)

    visit_blocks(post, site, rows, score, threads)
    elpd, in_sample, k = scores
    if len(faulty := rows[~np.isfinite(elpd[rows] + in_sample[rows])]):
        raise ModelError(
            f"The log likelihood of {name_rows(post, site, faulty)} is not finite in some draws, "
            "which cannot be so in the posterior. Fit the model to these data with jg.sample."
        )
    good_k, doubts = psis.largest_reliable_k(count), []
    k[truncating_rows(post, site)] = np.inf
    is_suspect = (k > SUSPECT_K) | (in_sample - elpd > _SUSPECT_P_LOO)
    bad, suspect = np.flatnonzero(k > good_k), np.flatnonzero(is_suspect & (k <= good_k))
    found = remedy(post, site, bad, suspect) if remedy and len(bad) else []
    for each in found:
        elpd[each.rows], k[each.rows] = each.elpd, each.pareto_k
    if len(bad := np.flatnonzero(k > good_k)):
        named = name_rows(post, site, bad[np.argsort(-k[bad], kind="stable")])
        advice = (
            "Take more draws."
            if np.nanmax(k) <= psis.LARGEST_RELIABLE_K or count < 100
            else "Each of them sways the fit, so elpd is probably too high. Check them for errors, "
            "try a family with heavier tails, or score them with jg.loo(post, refit=True)."
        )
        doubts.append(
            f"Leave-one-out is not reliable for {len(bad):,} of {len(rows):,} rows, whose Pareto "
            f"k is above {good_k:.2g} (up to {np.nanmax(k):.2f}): {named}. {advice}"
        )
    if post.approximate and verdict(post):
        doubts.append(
            "The draws are a poor approximation to the posterior, and the scores are no better. "
            "Use jg.sample."
        )
    return LeaveOneOut(
        site.name,
        float(elpd[rows].sum()),
        standard_error(elpd[rows]),
        float((in_sample[rows] - elpd[rows]).sum()),
        elpd.reshape(site.batch_shape),
        k.reshape(site.batch_shape),
        good_k,
        tuple(doubts),
        sum(len(each.rows) for each in found if not each.refitted),
        sum(each.refitted for each in found),
    )


def truncating_rows(post: Posterior, site: Observation) -> np.ndarray:
    """The rows that rule out values of the parameters which the other rows would allow.

    No draw has such values, so no weights can take the row out, though their tail looks harmless.
    """
    rows = present_rows(site)
    return np.union1d(_at_bounds(post, site, rows), _excluding_labels(post, site, rows))


def _excluding_labels(post: Posterior, site: Observation, rows: np.ndarray) -> np.ndarray:
    """The rows that are impossible under some draws of discrete parameters from their priors."""
    program = post.model.program
    labels = [
        p.name
        for p in program.parameters
        if p.discrete and p.node.depends & depends(site.distribution)
    ]
    if not labels or marginalised_label(post.model, site) or has_unknown_bound(support_of(site)):
        return rows[:0]
    known = {k: x for k, x in thinned(post, _PROBES).pooled().items() if k not in labels}
    priors = Program({p.name: p for p in program.parameters}, program.levels)
    draws = ancestral_sample(priors, known, _PROBES, np.random.default_rng(0))
    return rows[(log_likelihood_at(post.model, site, rows, draws) == -np.inf).any(1)]


def _at_bounds(post: Posterior, site: Observation, rows: np.ndarray) -> np.ndarray:
    """The rows nearest to a bound that is a parameter, in draws where it almost touches them."""
    if site.event_ndim or not site.shape or not has_unknown_bound(support_of(site)):
        return rows[:0]
    few, y = thinned(post, _PROBES).pooled(), np.asarray(site.value).ravel()
    found = []
    for side, sign in enumerate((1, -1)):
        bound = per_draw(site, few, lambda d, _, side=side: d.support.limits()[side])[:, rows]  # type: ignore[misc]
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(sign * (y[rows] - bound) / bound.std(0), nan=np.inf, posinf=np.inf)
        nearest = gaps.argmin(1)[gaps.min(1) < 0.2]
        found.append(rows[nearest])
    return np.unique(np.concatenate(found))


def standard_error(pointwise: np.ndarray) -> float:
    """The standard error of the sum of these independent terms."""
    return math.sqrt(len(pointwise) * pointwise.var(ddof=1)) if len(pointwise) > 1 else math.nan


def relative_ess(post: Posterior, threads: int = 1) -> float:
    """The effective share of the draws, averaged over the elements of all parameters."""
    sizes = np.concatenate([ess_mean(post.flat(name), threads) for name in post.parameters])
    sizes = sizes[np.isfinite(sizes)]
    return float(sizes.mean()) / (post.chains * post.draws) if sizes.size else 1.0


def name_rows(post: Posterior, site: Observation, rows: np.ndarray) -> str:
    """The first few of these flat positions in an outcome's batch, as in `y[3], y[AITKIN]`."""

    def label(row: Any) -> str:
        at = zip(np.unravel_index(row, site.batch_shape), site.dims, strict=False)
        places = [format_level(post.coords[dim][k] if dim else k) for k, dim in at]
        return f"{site.name}[{', '.join(places)}]" if places else site.name

    return name_some([*map(label, rows[:10]), *itertools.repeat("", len(rows) - 10)])


def _scores(block: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's log predictive density when left out and when left in, and its Pareto k.

    Outside the tail a weight times its likelihood is a constant, so only the sum of those weights
    matters, and the draws need no order.
    """
    count = block.shape[1]
    with np.errstate(all="ignore"):
        highest = block.max(1, keepdims=True)
        block.partition(length)
        tail = np.sort(block[:, : length + 1])[:, ::-1]
        cutoff, lowest = tail[:, 0], tail[:, -1]
        log_ratios = lowest[:, None] - tail
        smoothed, k = psis.smooth_tail(log_ratios)
        # The floor keeps the quotients below finite. It matters only where the likelihood of a
        # row spans 300 orders of magnitude, far beyond what any weights can correct.
        np.exp(np.maximum(np.subtract(block, highest, out=block), -700, out=block), out=block)
        in_sample = highest[:, 0] + np.log(block.sum(1) / count)
        body = block[:, length:]
        weights = np.divide(body[:, :1].copy(), body, out=body).sum(1) * np.exp(lowest - cutoff)
        weights += np.exp(smoothed).sum(1)
        weighted = count - length + np.exp(np.minimum(smoothed - log_ratios[:, 1:], 700)).sum(1)
        return lowest + np.log(weighted / weights), in_sample, k
