"""Randomised quantile residuals (Dunn and Smyth, 1996), and tests of patterns in them.

A row's residual is Φ⁻¹(F(y | θ)), spread at random over any point mass at y. If the model is right
and θ is one draw from the posterior, the residuals are exactly independent standard normals, and
independent of θ, whatever the family and however few rows a group has: they are pivotal quantities
(Johnson, 2007). So each test has a known null distribution at every draw.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from jigo.criticism.cdf import cdf_limits, locations, normal_scores
from jigo.criticism.censoring import Censoring
from jigo.criticism.outcomes import present_rows, require_scalar_rows, restricted, thinned
from jigo.criticism.predictors import Predictor, predictors
from jigo.errors import ModelError
from jigo.ir import Observation
from jigo.posterior import Posterior
from jigo.runtime import single_threaded_blas

FITTED, ORDER, PREVIOUS = "fitted value", "row", "previous residual"
#: Larger data are subsampled in random runs of `_RUN` consecutive rows.
MOST_ROWS, _RUN = 10_000, 50
#: The budget of rows times draws, and bounds on the number of draws.
_WORK, _FEWEST_DRAWS, _MOST_DRAWS = 400_000, 40, 100
#: The degrees of the polynomials that are tried for a trend, and for a trend in the spread.
_DEGREES, _SPREAD_DEGREE = (3, 8, 20), 2
_LAGS, _MOST_INTERACTING = 12, 8
_MOST_BINS = 24

#: Of each test: its kind, its predictors, and for each draw a standard normal score.
Statistics = Iterator[tuple[str, tuple[str, ...], np.ndarray]]


class ResidualTest(NamedTuple):
    #: "trend", "spread", "serial", "groups", "interaction", "shape" or "outlier".
    kind: str
    #: The names of the predictors that it is about.
    about: tuple[str, ...]
    #: Bonferroni-adjusted, with an equal share of the level for each kind.
    p_value: float


class ResidualPanel(NamedTuple):
    """The residuals of one draw against a predictor, and the binned means over all draws."""

    name: str
    x: np.ndarray
    residuals: np.ndarray
    centres: np.ndarray
    means: np.ndarray
    #: A right model keeps about 95% of the means within this of zero.
    half_width: np.ndarray
    #: For a categorical predictor, the labels of x = 0, 1, ...
    labels: list[str] | None


@dataclass(frozen=True, eq=False)
class Residuals:
    """The residuals at flat `rows` of an outcome. `values` and `fitted` have shape (draw, row).

    Attributes:
        ordered: False if the rows are sorted by the outcome, so that their order tests nothing.
    """

    rows: np.ndarray
    values: np.ndarray
    fitted: np.ndarray
    predictors: list[Predictor]
    ordered: bool

    def tests(self) -> list[ResidualTest]:
        """All tests, the most significant first."""
        # Threads make these thin factorisations many times slower.
        with single_threaded_blas():
            found = [
                (kind, about, _combined(scores, kind)) for kind, about, scores in self._scores()
            ]
        sizes = Counter(kind for kind, _, _ in found)
        tests = [ResidualTest(k, about, min(p * sizes[k] * len(sizes), 1)) for k, about, p in found]
        return sorted(tests, key=lambda test: test.p_value)

    @property
    def furthest(self) -> int:
        """The row with the largest residual."""
        return int(self.rows[abs(self.values.mean(0)).argmax()])

    def panels(self, tests: list[ResidualTest], limit: int | None = None) -> list[ResidualPanel]:
        """At most `limit` panels, among them those that the first of `tests` are about."""
        z = self.values
        found = [_panel(Predictor(FITTED, self.fitted[0]), z[:1])]
        if self.ordered:
            found.append(_panel(Predictor(ORDER, self.rows.astype(float)), z))
            found.append(_panel(Predictor(PREVIOUS, z[0, :-1]), z[:1, 1:]))
        found += [_panel(x, z) for x in self.predictors]
        found = [panel for panel in found if len(panel.centres) > 1]
        p_values = [
            min((test.p_value for test in tests if panel.name in test.about), default=1)
            for panel in found
        ]
        return [found[k] for k in np.sort(np.argsort(p_values, kind="stable")[:limit])]

    def _scores(self) -> Statistics:
        """For each test and draw a statistic that is standard normal, and large if it fails."""
        z, rng = self.values, np.random.default_rng(0)
        size = -normal_scores(2 * special.ndtr(-abs(z)))
        yield "shape", (), _shape(z)
        yield "outlier", (), -normal_scores(-np.expm1(len(z.T) * special.log_ndtr(size.max(1))))
        order = [Predictor(ORDER, self.rows.astype(float))] * self.ordered
        for x in self.predictors + order:
            if x.labels is None and (basis := _polynomials(x.values, _DEGREES[-1])).size:
                yield from _trends(x.name, z @ basis, size @ basis[:, :_SPREAD_DEGREE])
                if x.name != ORDER and basis.shape[1] > _DEGREES[1]:
                    along = np.lexsort((rng.random(len(x.values)), x.values))
                    yield "serial", (x.name,), _correlation(z, along[:-1], along[1:])
            if (codes := _groups(x)) is not None:
                yield "groups", (x.name,), _by_group(z, codes, np.ones(len(codes)))
                yield "spread", (x.name,), _by_group(size, codes, np.ones(len(codes)))
                along = np.argsort(codes, kind="stable")
                same_group = np.diff(codes[along]) == 0
                if self.ordered and (np.diff(along)[same_group] > 1).any():
                    scores = _correlation(z, along[:-1][same_group], along[1:][same_group])
                    yield "serial", (PREVIOUS, x.name), scores
        yield from self._against_fitted(size)
        yield from self._interactions()
        if self.ordered:
            at = np.arange(len(z.T))
            lags = [
                _correlation(z, at[:-k], at[k:]) for k in range(1, min(_LAGS, len(at) // 4) + 1)
            ]
            for scores in (lags[0], -lags[0], _chi_square(np.transpose(lags))) if lags else ():
                yield "serial", (PREVIOUS,), scores

    def _against_fitted(self, size: np.ndarray) -> Statistics:
        """Each draw's residuals are independent of its own fitted values, not of their mean.

        Priors wider than the true effects spread the fitted values too far, which tilts a straight
        line through the residuals and bends their size. So those two terms are left out.
        """
        trends, spreads = [], []
        for fitted, z, w in zip(self.fitted, self.values, size, strict=True):
            basis = _polynomials(fitted, _DEGREES[1])
            trends.append(z @ basis[:, 1:])
            spreads.append(w @ basis[:, :1])
        if width := min(map(len, trends)):
            parts = (np.array([x[:width] for x in each]) for each in (trends, spreads))
            yield from _trends(FITTED, *parts)

    def _interactions(self) -> Statistics:
        few = self.predictors[:_MOST_INTERACTING]
        codes = [_groups(x) for x in few]
        for (a, of_a), (b, of_b) in itertools.combinations(zip(few, codes, strict=True), 2):
            about, ones = (a.name, b.name), np.ones(len(self.rows))
            if a.labels is None and b.labels is None:
                u, v = _axis(a.values), _axis(b.values)
                product = np.linalg.qr(np.c_[ones, u, v, u * v])[0][:, 3:]
                if product.size:
                    yield "interaction", about, _chi_square(self.values @ product)
            elif a.labels and b.labels and of_a is not None and of_b is not None:
                cells = np.unique(of_a * len(ones) + of_b, return_inverse=True)[1]
                yield "interaction", about, _by_group(self.values, cells, ones)
            for groups, x in (of_a, b), (of_b, a):
                if groups is not None and x.labels is None:
                    u = _axis(x.values)
                    u -= (np.bincount(groups, u) / np.bincount(groups))[groups]
                    if abs(u).max() > 1e-6:
                        yield "interaction", about, _by_group(self.values, groups, u)


def residuals(post: Posterior, site: Observation, rng: np.random.Generator) -> Residuals:
    require_scalar_rows(site)
    rows, part = present_rows(site), site
    known = [x for x in predictors(post.model, site) if np.isfinite(x.values[rows]).all()]
    ordered = len(rows) > 3 and not _is_sorted_by_outcome(site, [x.at(rows) for x in known])
    if len(rows) > MOST_ROWS:
        runs = np.sort(rng.choice(len(rows) // _RUN, MOST_ROWS // _RUN, replace=False))
        rows = rows[(_RUN * runs[:, None] + np.arange(_RUN)).ravel()]
    if len(rows) < np.prod(site.shape):
        part = restricted(site, rows)
    count = int(np.clip(_WORK // len(rows), _FEWEST_DRAWS, _MOST_DRAWS))
    draws = thinned(post, count).pooled()
    low, high = cdf_limits(part, draws)
    values = normal_scores(low + (high - low) * rng.random(low.shape))
    if np.isnan(values).any():
        raise ModelError(
            f"The distribution of '{site.name}' is not valid in some draws, which cannot be so in "
            "the posterior. Fit the model to these data with jg.sample."
        )
    return Residuals(rows, values, locations(part, draws), [x.at(rows) for x in known], ordered)


def _combined(scores: np.ndarray, kind: str) -> float:
    """The upper tail probability of the mean over draws of a standard normal statistic.

    By the law of total variance, that mean varies over data sets by 1 less the statistic's variance
    over the draws. The floor allows for the error in this estimate. The largest residual varies
    over the draws only in data that have a large one, so for it the bound of 1 is used.
    """
    variance = 1 if kind == "outlier" else max(1 - scores.var(), 0.5)
    return float(special.ndtr(-scores.mean() / np.sqrt(variance)))


def _chi_square(normals: np.ndarray) -> np.ndarray:
    """The normal score of the sum of squares along the last axis."""
    return -normal_scores(special.chdtrc(normals.shape[-1], (normals**2).sum(-1)))


def _shape(z: np.ndarray) -> np.ndarray:
    """Neyman's smooth test of uniformity, with four Legendre polynomials."""
    terms = np.polynomial.legendre.legvander(2 * special.ndtr(z) - 1, 4)[..., 1:]
    return _chi_square(terms.sum(1) * np.sqrt(np.array([3, 5, 7, 9]) / z.shape[1]))


def _trends(name: str, location: np.ndarray, spread: np.ndarray) -> Statistics:
    for degree in {min(degree, location.shape[1]) for degree in _DEGREES}:
        yield "trend", (name,), _chi_square(location[:, :degree])
    yield "spread", (name,), _chi_square(spread)


def _axis(x: np.ndarray) -> np.ndarray:
    """x mapped to [-1, 1], averaging its scaled value and its rank to tame long tails."""
    _, places, sizes = np.unique(x, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(sizes) - sizes / 2)[places] / len(x)
    return ranks + (x - x.min()) / (np.ptp(x) or 1) - 1


def _polynomials(x: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal polynomials of the degrees from 1, as many as the rows allow."""
    degree = min(most, len(np.unique(x)) - 1, max(len(x) // 5, 2)) if np.isfinite(x).all() else 0
    if not degree:
        return np.empty((len(x), 0))
    return np.linalg.qr(np.polynomial.chebyshev.chebvander(_axis(x), degree))[0][:, 1:]


def _groups(x: Predictor) -> np.ndarray | None:
    """Codes from 0, if x is labels, or numbers that repeat and that a curve may not follow."""
    levels, codes = np.unique(x.values, return_inverse=True)
    fewest = 2 if x.labels else _DEGREES[0] + 1
    return codes if fewest <= len(levels) <= 0.75 * len(codes) else None


def _by_group(z: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The test that the weighted sum in every group is zero."""
    norms = np.sqrt(np.bincount(codes, weights**2))
    sums = np.array([np.bincount(codes, weights * each) for each in z])
    return _chi_square(sums[:, norms > 1e-6] / norms[norms > 1e-6])


def _correlation(z: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (z[:, first] * z[:, second]).sum(1) / (z**2).mean(1) / np.sqrt(len(first))


def _is_sorted_by_outcome(site: Observation, known: list[Predictor]) -> bool:
    """Whether the outcome, a rate or the censoring is sorted, overall or within runs of equal rows.

    That says nothing if a predictor such as time rises along the same runs.
    """
    y = np.asarray(site.value).ravel()[present_rows(site)]
    keys = [y, *(y / x.values for x in known if x.labels is None and x.values.min() > 0)]
    if censoring := Censoring.of(site):
        keys.append(censoring.censored.astype(float))
    ties = [same for x in known if (same := np.diff(x.values) == 0).mean() > 1 / 3]
    steps = [np.diff(x.values) for x in known if x.labels is None]
    for same in [np.ones(len(y) - 1, bool), *ties, *itertools.accumulate(ties, np.logical_and)]:
        explained = any((step[same] > 0).all() or (step[same] < 0).all() for step in steps)
        for key in keys if not explained else ():
            within = np.diff(key)[same]
            if within.any() and ((within >= 0).all() or (within <= 0).all()):
                return True
    return False


def _panel(x: Predictor, z: np.ndarray) -> ResidualPanel:
    levels, codes, sizes = np.unique(x.values, return_inverse=True, return_counts=True)
    values, labels, mean = x.values, None, z.mean(0)
    if x.labels:
        largest = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_BINS])
        kept, labels = np.isin(codes, largest), [x.labels[int(k)] for k in levels[largest]]
        values = codes = np.searchsorted(largest, codes[kept])
        z, mean = z[:, kept], mean[kept]
    elif len(levels) > (bins := int(np.clip(len(values) ** 0.5, 3, _MOST_BINS))):
        shares = (np.cumsum(sizes) - sizes / 2)[codes] / len(values)
        codes = np.unique((shares * bins).astype(int), return_inverse=True)[1]
    sizes = np.bincount(codes)
    centres, means = (np.bincount(codes, each) / sizes for each in (values, mean))
    return ResidualPanel(x.name, values, z[0], centres, means, 1.96 / np.sqrt(sizes), labels)
