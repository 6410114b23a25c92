"""A pilot GLM fit, which widens the default priors where the data support large estimates.

Each outcome names generalised linear models with canonical links that approximate its family. They
are fitted by Newton's method, with group effects by penalised quasi-likelihood (Breslow and Clayton
1993). Only orders of magnitude matter, and a prior is never narrowed or moved.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from jigo.formulas.priors import WIDTH

#: Priors this many times wider than the defaults stand in for none, and keep estimates finite.
_FLAT = 1e5
#: Between these Wald statistics an estimate goes from unclear to clear. Separation gives about 0.
_UNCLEAR, _CLEAR = 1.5, 3.0
#: No posterior mode stays more of its prior's standard deviations from the prior's mean.
_MOST_CONFLICT = 4.0
_MOST_SWEEPS, _MOST_REFITS, _MOST_HALVINGS = 40, 8, 30


class ExponentialFamily(NamedTuple):
    """A log likelihood of the form weight * (y * eta - cumulant(eta)) / dispersion."""

    #: Minus the log likelihood of (y, eta), up to a constant.
    loss: Callable[[Any, Any], Any]
    #: The mean and variance at eta.
    moments: Callable[[Any], tuple[Any, Any]]
    #: A first eta from (y, weights).
    start: Callable[[Any, Any], Any]


NORMAL = ExponentialFamily(lambda y, x: (y - x) ** 2 / 2, lambda x: (x, 1.0), lambda y, w: y)
POISSON = ExponentialFamily(
    lambda y, x: np.exp(x) - y * x, lambda x: (np.exp(x),) * 2, lambda y, w: np.log(y + 0.5)
)
BINOMIAL = ExponentialFamily(
    lambda y, x: y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x),
    lambda x: (p := special.expit(x), p * special.expit(-x)),
    lambda y, w: special.logit((w * y + 0.5) / (w + 1)),
)


class GLM(NamedTuple):
    family: ExponentialFamily
    y: np.ndarray
    #: The prior mean of each intercept.
    centres: Any
    weights: Any = 1.0
    #: Which of the rows with an outcome each `y` belongs to, and which intercept it has.
    rows: Any = slice(None)
    strata: Any = 0


class PilotTerm(NamedTuple):
    """A term's columns in the rows that have an outcome, and the scale of each one's prior."""

    matrix: np.ndarray
    scales: np.ndarray
    #: Whether `scales` starts with that of an intercept with no column, as the first term's may.
    intercept: bool = False
    #: Each row's group, if there are coefficients for each. `scales` are then typical group sds.
    groups: np.ndarray | None = None


def widen(
    terms: Sequence[PilotTerm], glms: Sequence[GLM], offset: np.ndarray
) -> tuple[list[np.ndarray], float | None]:
    """Each term's scales, widened where the data call for it, and the dispersion if it is clear."""
    factors, dispersion = [np.ones(len(term.scales)) for term in terms], None
    for glm in glms:
        with np.errstate(all="ignore"):
            fit = _PenalisedGLM(terms, glm, offset)
            found, dispersion = fit.widening()
        factors = [
            np.fmax(x, np.where(y < np.inf, y, 1)) for x, y in zip(factors, found, strict=True)
        ]
    return [term.scales * x for term, x in zip(terms, factors, strict=True)], dispersion


class _PenalisedGLM:
    """One GLM, with each column multiplied by its scale, so that every default prior has sd 1."""

    def __init__(self, terms: Sequence[PilotTerm], glm: GLM, offset: np.ndarray) -> None:
        self.terms, self.glm, self.offset = terms, glm, offset[glm.rows]
        count, shared = len(glm.y), [np.empty((len(glm.y), 0))]
        self.weights = np.broadcast_to(glm.weights, count)
        #: For each column of a group term, a matrix from rows to groups.
        self.groups: list[Any] = []
        for term in terms:
            if term.intercept:
                strata, centres = np.broadcast_to(glm.strata, count), np.atleast_1d(glm.centres)
                shared.append(term.scales[0] * np.eye(len(centres))[strata])
                self.offset = self.offset + centres[strata]
            matrix = term.matrix[glm.rows] * term.scales[term.intercept :]
            if term.groups is None:
                shared.append(matrix)
            else:
                places = term.groups[glm.rows], np.arange(count + 1)
                self.groups += [sparse.csc_array((column, *places)) for column in matrix.T]
        self.matrix = np.hstack(shared)
        intercepts = np.size(glm.centres) * terms[0].intercept
        self.is_slope = np.arange(self.matrix.shape[1]) >= intercepts

    def widening(self) -> tuple[list[np.ndarray], float | None]:
        """How many times wider each prior should be, and the dispersion."""
        self.maximise(np.full(self.matrix.shape[1], _FLAT))
        largest, dispersion = abs(self.beta), self.clear_dispersion()
        estimates, errors = self.finite_estimates()
        clarity = np.interp(estimates / errors, [_UNCLEAR, _CLEAR], [0, 1])
        sds = np.array([np.sqrt(np.mean(u**2)) for u in self.effects])
        # Where groups differ by much, so may the intercept and whatever else differs between them.
        between = max([1.0, *(sds / 2)])
        shared = np.fmax(between, WIDTH * estimates * clarity)
        # Separated data have no finite estimate, but may still rule out all that the prior allows.
        for _ in range(_MOST_REFITS if (largest > shared).any() else 0):
            self.maximise(shared)
            distance = abs(self.beta) / shared
            factors = np.fmax(1, distance / _MOST_CONFLICT) ** 2
            if (self.is_slope & (clarity == 1) & (estimates - abs(self.beta) > errors / 4)).any():
                # The prior of an unclear coefficient is holding back a clear one.
                factors = np.fmax(factors, np.fmin(distance, 2))
            if factors.max() < 1.1:
                break
            shared *= factors
        found, by_column, by_group = [], iter(shared), iter(sds)
        for term in self.terms:
            source = by_column if term.groups is None else by_group
            intercepts = list(itertools.islice(source, np.size(self.glm.centres) * term.intercept))
            columns = itertools.islice(source, term.matrix.shape[1])
            found.append(np.array([*sorted(intercepts)[-1:], *columns]))
        return found, dispersion

    def finite_estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """The size and standard error of each shared coefficient.

        A slope that has no finite estimate gets its default prior, or it would blur the intercept.
        """

        def variances(precisions: np.ndarray) -> np.ndarray:
            # Each group column leaves its own uncertainty, and the largest counts.
            inverses = np.linalg.inv(np.array(self.information) + np.diag(precisions))
            return np.diagonal(inverses, 0, 1, 2).max(0)

        held = self.is_slope & (variances(0 * self.beta) > np.maximum(_FLAT, self.beta**2))
        pull = np.linalg.solve(self.information[0] + np.diag(held), held * self.beta)
        # An estimated dispersion gives Student's t, whose tails are longer.
        longer = 1 + 4 / self.residual_df if self.glm.family is NORMAL else 1
        return abs(self.beta - pull), longer * np.sqrt(variances(held))

    def clear_dispersion(self) -> float | None:
        """The variance of a NORMAL row of weight 1, or else a in variance = v + a v^2."""
        mean, variance = self.glm.family.moments(self.eta)
        pearson = np.nansum(self.weights * (self.glm.y - mean) ** 2 / variance)
        if self.glm.family is NORMAL:
            value, clear = pearson / self.residual_df, self.residual_df >= 4
        else:
            excess = pearson - self.residual_df
            value, clear = excess / variance.sum(), excess > _CLEAR * np.sqrt(2 * self.residual_df)
        return float(value) if clear and 0 < value < np.inf else None

    def maximise(self, scales: np.ndarray) -> None:
        """The mode under normal priors with these sds, by block Newton steps.

        Each step moves the shared coefficients together with the effects of one group column.
        """
        glm, groups = self.glm, self.groups
        self.beta, self.eta, self.ridge = np.zeros(len(scales)), self.offset, scales**-2.0
        # Large variances at first make the slopes start from comparisons within groups.
        self.effects, self.variances = [np.zeros(z.shape[0]) for z in groups], [1e4] * len(groups)
        self.group_df, self.residual_df = np.zeros(len(groups)), 1.0
        total = np.mean(self.weights * (glm.y - self.eta) ** 2) if glm.family is NORMAL else 1.0
        self.dispersion = total = max(total, 1e-200)
        # Coarse groups go first, or those nested in them would take their effects.
        order: Any = sorted(range(len(groups)), key=lambda k: groups[k].shape[0]) or [None]
        tolerance = 0.01 * (np.sqrt(total / self.weights.mean()) if glm.family is NORMAL else 1)
        for sweep in range(_MOST_SWEEPS):
            before = self.eta
            self.information = [self._step(k, first=not sweep) for k in order]
            self.residual_df = max(1.0, len(glm.y) - len(scales) - self.group_df.sum())
            if glm.family is NORMAL:
                squares = self.weights @ (glm.y - self.eta) ** 2
                self.dispersion = max(squares / self.residual_df, 1e-10 * total)
            if sweep and not abs(self.eta - before).max() > tolerance:
                break

    def _step(self, k: int | None, first: bool) -> np.ndarray:
        """One Newton step. Returns the Schur complement of the information for the shared part."""
        glm, matrix, precision = self.glm, self.matrix, self.weights / self.dispersion
        at = glm.family.start(glm.y, self.weights) if first else self.eta
        mean, variance = glm.family.moments(at)
        weights = precision * variance
        score = precision * (glm.y - mean) + weights * (at - self.eta)
        weighted = matrix * weights[:, None]
        information, gradient = weighted.T @ matrix, score @ matrix - self.ridge * self.beta
        information += np.diag(self.ridge + 1e-13 * np.diag(information))
        effects, change, shrinkage = np.zeros(0), np.zeros(0), 0.0
        if k is not None:
            z, effects, shrinkage = self.groups[k], self.effects[k], 1 / self.variances[k]
            diagonal = np.bincount(z.indices, weights * z.data**2) + shrinkage
            cross, change = z @ weighted, (z @ score - shrinkage * effects) / diagonal
            information -= cross.T @ (cross / diagonal[:, None])
            gradient -= change @ cross
        step = np.linalg.solve(information, gradient)
        shift = matrix @ step
        if k is not None:
            change -= cross @ step / diagonal
            shift += z.data * change[z.indices]

        def loss(size: float) -> float:
            penalty = self.ridge @ (self.beta + size * step) ** 2
            penalty += shrinkage * np.sum((effects + size * change) ** 2)
            return precision @ glm.family.loss(glm.y, self.eta + size * shift) + penalty / 2

        size = 1.0
        if glm.family is not NORMAL:
            limit = np.finfo(float).max if first else loss(0)
            sizes = 0.5 ** np.arange(_MOST_HALVINGS)
            size = next((size for size in sizes if loss(size) <= limit), 0.0)
        self.beta, self.eta = self.beta + size * step, self.eta + size * shift
        if k is not None:
            # Schall's (1991) update: the sum of squares over the effective number of effects.
            self.effects[k] = effects = effects + size * change
            self.group_df[k] = np.sum(1 - shrinkage / diagonal)
            self.variances[k] = max(1e-4, float(effects @ effects) / max(self.group_df[k], 1e-9))
        return information
