"""The rows of an observation, and the base of the passes that reduce them."""

from __future__ import annotations

import abc
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jigo.distributions import Distribution, LogNormal, Normal
from jigo.ir import (
    Evaluator,
    Observation,
    RowExprBuilder,
    Shape,
    Site,
    at_rows,
    depends,
    group_rows,
    keys_of,
    log_prob,
)
from jigo.passes.base import LogTerm, Pass, Plan

_FEWEST_ROWS = 12
#: Merging must leave at most this share of the rows to be worth a weight on each.
MERGED_SHARE = 0.6


class Rows(NamedTuple):
    """The rows that are present: `log p(outcomes) = distribution.log_prob(y) + constant`."""

    #: Each of its arguments is a `RowExpr`.
    distribution: Any
    y: np.ndarray
    constant: float


_ROWS: weakref.WeakKeyDictionary[Site, Rows | None] = weakref.WeakKeyDictionary()


@dataclass
class RowPass(Pass):
    """Replaces the log likelihood of an observation by an equal one over fewer or sorted rows."""

    site: Observation
    term: LogTerm
    notes: list[str]

    @staticmethod
    @abc.abstractmethod
    def reduce(distribution: Any, y: np.ndarray) -> tuple[LogTerm, list[str]] | None:
        """The sum of the rows' log densities and its description, if this pass makes it cheaper."""

    @classmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        for site in plan.likelihood.values():
            if site not in _ROWS:
                _ROWS[site] = _rows_of(site)
            if (rows := _ROWS[site]) and (found := cls.reduce(rows.distribution, rows.y)):
                yield cls(site, plus(_also_valid(found[0], site), rows.constant), found[1])

    def apply(self, plan: Plan) -> Plan:
        del _ROWS[self.site]
        return plan.without([self.site], terms={**plan.terms, self.site.name: self.term})

    def describe(self) -> list[str]:
        return [f"{self.site.name}: {note}" for note in self.notes]


def _rows_of(site: Site) -> Rows | None:
    if not isinstance(site, Observation) or not isinstance(site.value, np.ndarray):
        return None
    whole, some = log_prob.presence(site)
    if (whole != some).any() or whole.sum() < _FEWEST_ROWS or not depends(site.distribution):
        return None
    y = site.value.reshape(whole.size, *site.shape[whole.ndim :])[whole.ravel()]
    distribution = by_row(site, np.flatnonzero(whole))
    if type(distribution) is LogNormal and (y > 0).all():
        normal = Normal().replace(loc=distribution.loc, scale=distribution.scale)
        return Rows(normal, np.log(y), -np.log(y).sum())
    return Rows(distribution, y, 0.0)


def by_row(site: Observation, chosen: np.ndarray) -> Any:
    """The site's distribution with a `RowExpr` for each argument, over the chosen flat rows."""
    builder = RowExprBuilder()
    return site.distribution.map_batch(
        lambda leaf, trailing: builder.rows(leaf, site.batch_shape, trailing, chosen)
    )


def unreduced(site: Site) -> LogTerm:
    """The log density of a site as it was written."""
    data = site.value if isinstance(site, Observation) else None
    if isinstance(site, Observation) and isinstance(data, np.ndarray) and not np.isnan(data).any():
        return partial(_of_all_rows, site.distribution, data, site.batch_shape)
    return partial(log_prob.total, site)


def _of_all_rows(distribution: Distribution, y: Any, shape: Shape, evaluator: Evaluator) -> Any:
    distribution = evaluator(distribution)
    each = jnp.broadcast_to(log_prob.of_data(distribution, y), shape)
    return jnp.sum(each) + log_prob.validity(distribution)


def plus(term: LogTerm, constant: float) -> LogTerm:
    return partial(_shifted, term, np.array(constant)) if constant else term


def _shifted(term: LogTerm, constant: Any, evaluator: Evaluator) -> Any:
    return term(evaluator) + constant


def summed_at(log_density: Any, distribution: Distribution, rows: np.ndarray) -> LogTerm:
    """The sum of `log_density(d)`, where d is a distribution of `RowExpr` at these rows."""
    return partial(_summed, log_density, jax.tree.map(lambda x: at_rows(x, rows), distribution))


def _summed(log_density: Any, chosen: Distribution, evaluator: Evaluator) -> Any:
    distribution = jax.tree.map(lambda argument: argument(evaluator), chosen)
    valid = log_prob.validity(distribution)
    return jnp.sum(log_density(distribution)) + valid if log_density else valid


def _also_valid(term: LogTerm, site: Observation) -> LogTerm:
    """As in the written form, an argument must be valid even where the outcome is missing."""
    if not len(missing := np.flatnonzero(~log_prob.presence(site)[0])):
        return term
    distribution = by_row(site, missing)
    rows = group_rows(len(missing), keys_of(jax.tree.leaves(distribution))).first
    return partial(_sum_of, [term, summed_at(None, distribution, rows)])


def _sum_of(terms: list[LogTerm], evaluator: Evaluator) -> Any:
    return sum(term(evaluator) for term in terms)
