"""A mixture of Student t distributions fitted to a log density of a few dimensions.

It starts from a Laplace approximation and is refined by adaptive importance sampling, with EM steps
on the weighted draws of all rounds (Cappé, Douc, Guillin, Marin and Robert 2008). It needs values
of the density alone.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jigo.approximations.lbfgs import maximise

#: From positions of shape (n, d) to log densities of shape (n,).
Values = Callable[[np.ndarray], np.ndarray]
_STARTS, _ROUNDS, _DRAWS, _COMPONENTS, _EM_STEPS = 3, 4, 400, 3, 8
#: A wide component with heavy tails keeps the weights bounded.
_DF, _WIDE_DF, _WIDE_SHARE, _WIDE_SCALE = 12.0, 2.0, 0.06, 1.7
_POWER = 0.7
#: Refinement stops at the first of these efficiencies, and the fit is given up below the second.
_GOOD, _USABLE = 0.8, 0.4
#: A second mode that lies less than this far below the first is left to NUTS and R-hat.
_NEGLIGIBLE_MODE = 20


class StudentMixture(NamedTuple):
    shares: np.ndarray
    dfs: np.ndarray
    means: np.ndarray
    #: The lower triangular factor of each component's scale matrix.
    roots: np.ndarray

    @classmethod
    def guarded(cls, shares: np.ndarray, means: np.ndarray, scales: np.ndarray) -> StudentMixture:
        """These components, followed by the wide one."""
        mean = shares @ means
        whole = np.tensordot(
            shares, scales + (means - mean)[:, None] * (means - mean)[..., None], 1
        )
        return cls(
            np.r_[(1 - _WIDE_SHARE) * shares, _WIDE_SHARE],
            np.r_[np.full(len(shares), _DF), _WIDE_DF],
            np.r_[means, [mean]],
            np.linalg.cholesky(np.r_[scales, [_WIDE_SCALE**2 * whole]]),
        )

    def from_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        """A draw for each row of d + 2 uniform numbers."""
        which = np.searchsorted(np.cumsum(self.shares[:-1]), uniforms[:, 0])
        halves = self.dfs[which] / 2
        radii = np.sqrt(halves / special.gammaincinv(halves, 1 - uniforms[:, 1]))
        noise = special.ndtri(1 - uniforms[:, 2:]) * radii[:, None]
        return self.means[which] + (self.roots[which] * noise[:, None]).sum(-1)

    def distances(self, x: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distances, of shape (component, n)."""
        away = x.T - self.means[..., None]
        inverses = np.linalg.inv(self.roots)
        # Unlike a matrix product, these sums round alike for any number of rows.
        white = sum(inverses[:, :, k, None] * away[:, None, k] for k in range(x.shape[1]))
        return functools.reduce(np.add, np.square(white).swapaxes(0, 1))

    def log_terms(self, distances: np.ndarray) -> np.ndarray:
        d, dfs = self.means.shape[1], self.dfs
        peaks = (
            special.gammaln((dfs + d) / 2)
            - special.gammaln(dfs / 2)
            - d / 2 * np.log(dfs * math.pi)
        )
        peaks += np.log(self.shares) - np.log(self.roots.diagonal(0, 1, 2)).sum(1)
        return peaks[:, None] - (dfs[:, None] + d) / 2 * np.log1p(distances / dfs[:, None])

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.log_terms(self.distances(x)))


class FittedProposal(NamedTuple):
    """A mixture for the Box-Cox transform of a position u, expm1(powers * (u - centre)) / powers.

    The logarithm of a scale that may be 0 has a long exponential tail, which few draws would
    reveal. A power of it has none.
    """

    mixture: StudentMixture
    centre: np.ndarray
    powers: np.ndarray

    def transformed(self, u: np.ndarray) -> np.ndarray:
        return special.exprel(self.powers * (u - self.centre)) * (u - self.centre)

    def from_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        """A position for each row of d + 2 uniform numbers, or NaN where the draw has none."""
        x = self.mixture.from_uniforms(uniforms)
        return self.centre + np.where(self.powers, np.log1p(self.powers * x) / self.powers, x)

    def log_density(self, u: np.ndarray) -> np.ndarray:
        log_jacobian = sum((self.powers * (u - self.centre)).T)
        return self.mixture.log_density(self.transformed(u)) + log_jacobian


def fit_proposal(
    density: Values, region: np.ndarray, bounds: np.ndarray, rng: np.random.Generator
) -> tuple[FittedProposal, float] | None:
    """The proposal and its efficiency as an importance sampler, or None if none fits well.

    Args:
        region: the centre and the half-width of the range in which each coordinate starts.
        bounds: whether each coordinate maps onto a lower bound, and whether onto an upper one.
    """
    d = region.shape[1]
    count, x, values = _DRAWS + 20 * d, np.empty((0, d)), np.empty(0)
    try:
        if (laplace := _laplace(density, region, rng)) is None:
            return None
        mode, covariance = laplace
        sides = np.where(bounds.all(0), -np.sign(mode), 1.0 * bounds[0] - bounds[1])
        mixture = StudentMixture.guarded(np.ones(1), np.zeros((1, d)), covariance[None])
        rounds = [FittedProposal(mixture, mode, _POWER * sides)]
        while True:
            new = rounds[-1].from_uniforms(rng.random((count, d + 2)))
            new = new[np.isfinite(new).all(1)]
            x, values = np.r_[x, new], np.r_[values, np.nan_to_num(density(new), nan=-np.inf)]
            each = np.array([proposal.log_density(x) for proposal in rounds])
            ratios = values - np.logaddexp.reduce(each)
            weights, log_total = (
                special.softmax(ratios),
                special.logsumexp(ratios) - math.log(count),
            )
            # The efficiency is 1 / E[p / q] under p, for which all rounds give weighted draws.
            efficiency = 1 / (weights @ np.exp(values - log_total - each[-1]))
            if efficiency > _GOOD or len(rounds) == _ROUNDS:
                return (rounds[-1], efficiency) if efficiency > _USABLE else None
            mixture = _refined(mixture, rounds[0].transformed(x), weights)
            rounds.append(rounds[0]._replace(mixture=mixture))
    except np.linalg.LinAlgError:
        return None


def _laplace(
    density: Values, region: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """The mode and the inverse curvature there, by differences, unless there are several modes."""
    d = region.shape[1]
    identity = np.eye(d)

    def with_gradient(at: np.ndarray) -> tuple[float, np.ndarray]:
        values = density(at + np.r_[np.zeros((1, d)), nudges * identity])
        return values[0], (values[1:] - values[0]) / nudges

    results, nudges = [], 1e-6 * region[1]
    for start in region[0] + region[1] * rng.uniform(-1, 1, (_STARTS, d)):
        found = maximise(
            with_gradient, start, region[1], steps=200, tolerance=1e-2, reach=region[1]
        )
        results += [found] if found.finished and np.isfinite(found.top.value) else []
    if not results:
        return None
    best = max(results, key=lambda result: result.top.value)
    mode, (i, j) = best.top.position, np.tril_indices(d)
    steps = 0.1 * best.scale * identity
    pairs = steps[i] + steps[j]
    values = density(mode + np.r_[pairs, -pairs]).reshape(2, -1).sum(0) - 2 * best.top.value
    own = values[i == j] / 4
    precision = np.zeros((d, d))
    precision[i, j] = precision[j, i] = (own[i] + own[j] - values) / (
        2 * np.outer(*[steps.diagonal()] * 2)[i, j]
    )
    np.linalg.cholesky(precision)
    for other in (result.top for result in results):
        away = other.position - mode
        if best.top.value - other.value < _NEGLIGIBLE_MODE and away @ precision @ away > 4:
            return None
    return mode, np.linalg.inv(precision)


def _refined(mixture: StudentMixture, x: np.ndarray, weights: np.ndarray) -> StudentMixture:
    d, count = x.shape[1], 1 / (weights @ weights)
    mean = weights @ x
    whole = (x - mean).T * weights @ (x - mean)
    if len(mixture.shares) == 2:
        # One component is split along the direction in which the draws are most skewed.
        root = np.linalg.cholesky(whole)
        white = np.linalg.solve(root, (x - mean).T)
        skew = white @ (weights * (white * white).sum(0))
        offsets = (
            np.linspace(-0.7, 0.7, _COMPONENTS)[:, None] * (root @ skew) / np.linalg.norm(skew)
        )
        scales = np.tile(0.8 * whole, (_COMPONENTS, 1, 1))
        mixture = StudentMixture.guarded(np.ones(_COMPONENTS) / _COMPONENTS, mean + offsets, scales)
    for _ in range(_EM_STEPS):
        distances = mixture.distances(x)
        members = weights * special.softmax(mixture.log_terms(distances)[:-1], 0)
        pulls = members * (_DF + d) / (_DF + distances[:-1])
        means, shares = pulls @ x / pulls.sum(1)[:, None], members.sum(1)
        away = x - means[:, None]
        # A few draws' worth of the whole covariance keeps a small component from collapsing.
        prior = (d + 4) / count
        scales = ((away * pulls[..., None]).mT @ away + prior * whole) / (shares + prior)[
            :, None, None
        ]
        mixture = StudentMixture.guarded((shares + prior) / (shares + prior).sum(), means, scales)
    return mixture
