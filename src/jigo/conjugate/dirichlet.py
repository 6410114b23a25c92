"""The Dirichlet prior for categorical and multinomial data."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from jigo import distributions
from jigo.conjugate.counts import FLAT, UNBOUNDED
from jigo.conjugate.intervals import marginal
from jigo.conjugate.observations import UncheckedRows, outcomes
from jigo.conjugate.state import Conjugate
from jigo.conjugate.statistics import EventCounts, Weights, log_factorial, size, total
from jigo.data import (
    COUNT,
    POSITIVE,
    Domain,
    by_name,
    describe_row,
    first_true,
    labels_of,
    quote,
    refuse,
    to_numpy,
)
from jigo.errors import ModelError


@dataclass(frozen=True, eq=False, repr=False)
class DirichletCategorical(Conjugate):
    """p ~ Dirichlet(alpha), and each observation falls in category k with probability p[k].

    `categories` are the labels, by default 0, 1, ...; `alpha` may also map labels to numbers.
    `update(data)` takes labels of the shape (rows, *arms), or one-hot rows or multinomial counts of
    the shape (rows, *arms, categories). Numbers with that one axis more than labels would need are
    taken as counts; `counts=True` or `False` says otherwise. Counts in a mapping, a Series or a
    table are matched to the categories by name.
    """

    alpha: Any
    categories: Sequence[Hashable] = ()

    _DOMAINS: ClassVar = {"alpha": (POSITIVE, 1)}

    def _prepare(self) -> None:
        given = self.categories
        labels = list(() if given is None else given)
        labels = labels or labels_of(self.alpha) or []
        self._set(alpha=by_name("alpha", self.alpha, labels))
        if labels and np.isscalar(self.alpha):
            self._set(alpha=[self.alpha] * len(labels))
        count = self._checked("alpha").shape[-1]
        labels = [x.item() if isinstance(x, np.generic) else x for x in labels or range(count)]
        if count < 2 or not count == len(labels) == len(set(labels)):
            raise ModelError(
                f"DirichletCategorical has {count} values of alpha for the categories {labels}; "
                "expected two or more distinct categories, with one value for each."
            )
        self._set(categories=tuple(labels))

    def read(self, data: Any, counts: bool | None = None) -> UncheckedRows:
        array, count = to_numpy(data, "data"), len(self.categories)
        if counts is None:
            text = array.dtype.kind in "OUS" and any(isinstance(x, str) for x in array.flat)
            counts = isinstance(data, Mapping) or (array.ndim > 1 + len(self.arms) and not text)
        if counts:
            if labels_of(data) is not None:
                array = by_name("counts", data, self.categories, zeros=True)
            return outcomes(array, COUNT, self.arms, (count,), "counts")
        shown = ", ".join(map(quote, self.categories[:10])) + ", ..." * (count > 10)
        remedy = "Add it to the prior's categories, or pass counts=True if these are counts."
        domain = Domain(f"one of the categories {shown}", remedy, 0, count - 1, whole=True)
        if array.dtype.kind not in "biuf" or self.categories != tuple(range(count)):
            array = self._codes(array, domain)
        return outcomes(array, domain, self.arms, name="labels")

    def _codes(self, labels: np.ndarray, domain: Domain) -> np.ndarray:
        import pandas as pd

        codes, found = pd.factorize(labels.ravel())
        position = {label: index for index, label in enumerate(self.categories)}
        # pandas codes a missing label as -1, which picks the NaN at the end.
        table = np.array([*(position.get(label, -1) for label in found), np.nan])
        codes = table[codes].reshape(labels.shape)
        if np.any(table < 0):
            at = first_true(codes < 0)
            refuse("labels", describe_row(at), labels[at], domain)
        return codes

    def summarise(self, weights: Weights, labels: Any = None, counts: Any = None) -> EventCounts:
        if counts is not None:
            draws = total(np.moveaxis(counts, -1, 0), None)
            n, events = size(draws, weights), total(counts, weights)
            ways = total(log_factorial(draws), weights)
            ways -= total(log_factorial(counts), weights).sum(axis=-1)
            return EventCounts(n, events, events.sum(axis=-1), ways)
        n, count = size(labels, weights), len(self.categories)
        arms, cells = labels.shape[1:], labels.astype(np.intp, copy=False)
        if arms:
            cells = cells + count * np.arange(math.prod(arms)).reshape(arms)
        flat = None if weights is None else weights.ravel()
        events = np.bincount(cells.ravel(), flat, count * math.prod(arms)).astype(float)
        return EventCounts(n, events.reshape(*arms, count), n, np.zeros_like(n))

    def _no_data(self) -> EventCounts:
        return EventCounts.empty(len(self.categories))

    def _condition(self, statistics: EventCounts) -> dict[str, np.ndarray]:
        return {"alpha": self.alpha + statistics.events}

    def _log_normaliser(self) -> np.ndarray:
        return special.gammaln(self.alpha).sum(axis=-1) - special.gammaln(self.alpha.sum(axis=-1))

    def _position(self, component: Any) -> int:
        if component not in self.categories:
            raise ModelError(
                f"component is {component!r}; expected the category to compare, one of "
                f"{list(self.categories)}."
            )
        return self.categories.index(component)

    @property
    def posterior(self) -> distributions.Dirichlet:
        return distributions.Dirichlet(self.alpha)

    def predict(self, trials: Any = None) -> distributions.Distribution:
        """The distribution of the next label's position, or of the counts in the next `trials`."""
        if trials is None:
            return distributions.Categorical(_shares(self.alpha))
        return distributions.DirichletMultinomial(self.alpha, trials)

    @property
    def mle(self) -> np.ndarray:
        self._require(self.statistics.exposure > 0, "MLE", "there are no observations yet.")
        return _shares(self.statistics.events)

    @property
    def map(self) -> np.ndarray:
        self._require(self.alpha.min(axis=-1) >= 1, "MAP", UNBOUNDED.format("an alpha"))
        self._require(self.alpha.max(axis=-1) > 1, "MAP", FLAT)
        return _shares(self.alpha - 1)

    @property
    def marginals(self) -> dict[str, Any]:
        # Subtracting alpha from the total would lose a tiny remainder beside a huge alpha.
        others = np.zeros(self.alpha.shape)
        others[..., 1:] += np.cumsum(self.alpha[..., :-1], axis=-1)
        others[..., :-1] += np.cumsum(self.alpha[..., :0:-1], axis=-1)[..., ::-1]
        return {"probability": marginal("beta", self.alpha, others)}


def _shares(x: np.ndarray) -> np.ndarray:
    return x / x.sum(axis=-1, keepdims=True)
