"""The default prior of normal components, for standardised rows of the shape (columns, rows)."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jigo.conjugate.statistics import Triangle, ratio
from jigo.mixture.kmeans_init import partition, subsample

#: Under the vague prior a component is expected to have at most this share of a column's variance.
_VARIANCE_SHARE = 0.1
_CLUSTERS = 10
#: Smaller variances, and smaller eigenvalues of a correlation matrix, are rounding.
_NO_VARIANCE, _SINGULAR = 1e-24, 1e-13
#: A column with no more values than this is taken to be rounded.
_MOST_LEVELS = 20
_MOST_KAPPA = 0.1
#: The grids on which the evidence is maximised: the prior's weight in rows for each column, and its
#: size beside the pooled covariance.
_WEIGHTS, _SIZES = np.geomspace(0.1, 10, 9), np.geomspace(1 / 64, 2, 22)


class NormalPrior(NamedTuple):
    """Σ ~ InverseWishart(df, scatter) and μ ~ Normal(0, Σ / kappa). A diagonal is a vector."""

    kappa: float
    df: float
    scatter: np.ndarray


def rounding_variances(x: np.ndarray) -> np.ndarray:
    """step² / 12 for each column that takes few values, and 0 for the others.

    Without it, a component would have no variance in a column where its rows happen to agree, and
    that would decide the clusters. A few points that are repeated exactly are the clusters, though.
    """
    some, found = x[:, :: max(x.shape[1] // 500, 1)], np.zeros(len(x))
    for j in np.flatnonzero(np.count_nonzero(np.diff(np.sort(some)), axis=1) < _MOST_LEVELS):
        levels = np.unique(x[j].round(9))
        if 1 < len(levels) <= min(_MOST_LEVELS, x.shape[1] / 2):
            found[j] = np.diff(levels).min() ** 2 / 12
    few_points = found.all() and np.unique(some, axis=1).shape[1] <= _CLUSTERS
    return np.zeros(len(x)) if few_points else found


def vague(x: np.ndarray, full: bool) -> NormalPrior:
    """The weakest prior that has a mean.

    A fixed share of the variance would inflate clusters that are tiny beside the gaps between
    them, or thin along some direction. So it is limited to a generous multiple of the covariance
    within k-means clusters. The seed is fixed, which keeps it the same for every `random_state`.
    """
    rng = np.random.default_rng(0)
    x = subsample(x, rng)
    members = partition(x, int(np.clip(x.shape[1] // 10, 1, _CLUSTERS)), rng)
    residuals = x - ratio(x @ members.T, members.sum(axis=1)) @ members
    within = np.mean(residuals**2, axis=1)
    # A column that takes one value in each cluster says nothing about their size.
    varying = within > _NO_VARIANCE
    shares = np.where(varying, np.minimum(_CLUSTERS * within, _VARIANCE_SHARE), _VARIANCE_SHARE)
    if not full:
        return NormalPrior(shares.min() / 10, 3, shares)
    residuals *= ratio(varying, np.sqrt(within))[:, None]
    values, vectors = np.linalg.eigh(residuals @ residuals.T / x.shape[1])
    thinning = np.where(values > _SINGULAR, np.maximum(1 - _CLUSTERS * values, 0), 0)
    shape = np.eye(len(x)) - vectors * thinning @ vectors.T
    return NormalPrior(shares.min() / 10, len(x) + 2, shape * np.sqrt(np.outer(shares, shares)))


def fitted(statistics: Triangle, fallback: NormalPrior) -> tuple[NormalPrior, float]:
    """The prior under which these components have the most evidence, and its Occam factor.

    Its scatter is a multiple of their pooled covariance or of the diagonal of that, unless the
    `fallback` does better. The correlations are charged for as in the BIC.
    """
    n, root = statistics
    means, scatters = root[:, 0, 1:] / root[:, 0, :1], root[:, 1:, 1:].mT @ root[:, 1:, 1:]
    d, rows = means.shape[1], max(n.sum() - len(n), 1)
    pooled = scatters.sum(axis=0) / rows
    variances = np.diagonal(pooled)
    candidates = [(fallback.kappa, np.array([fallback.df]), np.ones((1, 1)), fallback.scatter, 0.0)]
    if variances.min() > _NO_VARIANCE:
        df = d + 1 + np.maximum(_WEIGHTS * d, 1)
        targets = [(np.diag(variances), 0.0)]
        correlation = pooled / np.sqrt(np.outer(variances, variances))
        if d > 1 and rows > 2 * d and np.linalg.eigvalsh(correlation)[0] > _SINGULAR:
            targets.append((pooled, d * (d - 1) / 4 * (1 + np.log1p(rows / d))))
        for target, penalty in targets:
            distances = np.sum(means.T * np.linalg.solve(target, means.T), axis=0)
            kappa = 1 / max(distances.max() / d, 1 / _MOST_KAPPA)
            candidates.append((kappa, df, np.outer(df, _SIZES), target, penalty))
    found = []
    for kappa, df, multiples, target, penalty in candidates:
        evidence = log_evidence(n, means, scatters, kappa, df, multiples, target)
        at = np.unravel_index(evidence.argmax(), evidence.shape)
        prior = NormalPrior(kappa, float(df[at[0]]), multiples[at] * target)
        found.append((evidence[at] - penalty, prior, penalty))
    return max(found, key=lambda entry: entry[0])[1:]


def limited(prior: NormalPrior, counts: np.ndarray, least_df: float) -> NormalPrior:
    """The fitted `prior`, worth no more rows than one component can borrow from the others.

    Any more would count its own rows twice, and make the posterior too narrow.
    """
    df = min(prior.df, least_df + counts.sum() - counts.min())
    return NormalPrior(prior.kappa, df, prior.scatter * df / prior.df)


def log_evidence(
    n: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
    kappa: float,
    df: np.ndarray,
    multiples: np.ndarray,
    target: np.ndarray,
) -> np.ndarray:
    """The components' total, for each scatter multiples[i, j] · target with its df[i]."""
    d = len(target)
    pull = (kappa * n / (kappa + n))[:, None, None] * means[:, :, None] * means[:, None]
    whiten = np.linalg.inv(np.linalg.cholesky(target))
    values = np.maximum(np.linalg.eigvalsh(whiten @ (scatters + pull) @ whiten.T), 0)
    growth = np.log1p(values / multiples[..., None, None]).sum(axis=-1)
    halves = (df[:, None, None] - np.arange(d)) / 2
    gammas = (special.gammaln(halves + n[:, None] / 2) - special.gammaln(halves)).sum(axis=(1, 2))
    log_volume = d * np.log(np.pi * multiples) - 2 * np.log(np.diagonal(whiten)).sum()
    return (
        gammas[:, None]
        - d / 2 * np.log1p(n / kappa).sum()
        - n.sum() / 2 * log_volume
        - np.sum((df[:, None, None] + n) / 2 * growth, axis=-1)
    )
