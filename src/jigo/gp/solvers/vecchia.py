"""Vecchia's approximation: each row is conditioned on its nearest predecessors alone.

For a row with neighbours c, regression weights b = K_cc⁻¹ k_c and conditional variance d, let
u = (−b, 1), e = uᵀy and α = (K_cc⁻¹ y_c, 0). The row adds log N(e | 0, d) to the likelihood,
and Σ u vᵀ ⊙ ∂K to its gradient, where v = (e/d) α + ½ (e²/d² − 1/d) u.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jigo.gp.covariance import Covariance
from jigo.gp.kernel import Kernel
from jigo.gp.solvers import neighbours
from jigo.gp.solvers.base import (
    BLOCK,
    Conditioned,
    Evidence,
    Observations,
    Solver,
    require_pivots,
    with_jitter,
)
from jigo.gp.solvers.batched_conditionals import LANES, condition_last
from jigo.gp.solvers.exact import Exact
from jigo.runtime import available_cores, parallel_map, ranges, require_count

#: A quarter of the work holds Python's lock, so more threads than this would only queue for it.
_MOST_THREADS = 4


class ConditioningSets(NamedTuple):
    """The first rows of the order, which are exact, and each later row after its neighbours."""

    first: np.ndarray
    sets: np.ndarray


class Regressions(NamedTuple):
    """For sets laid out as (batch, member, lane): the points, b, α, d, bᵀy and K's last entry."""

    points: np.ndarray
    weights: np.ndarray
    solved: np.ndarray
    variance: np.ndarray
    mean: np.ndarray
    prior: np.ndarray


@dataclass(frozen=True)
class Vecchia(Solver):
    """Any kernel, in O(n × neighbours³). It is best for rough functions and few inputs.

    The rows are taken in random order. With `neighbours` of n − 1 the likelihood is exact.
    """

    neighbours: int = 30
    prediction_neighbours: int = 100
    name = "vecchia"
    approximate = True

    def __post_init__(self) -> None:
        require_count("Vecchia: neighbours", self.neighbours)
        require_count("Vecchia: prediction_neighbours", self.prediction_neighbours)

    def memory(self, rows: int) -> int:
        near, nearer = (min(int(n), rows) for n in (self.neighbours, self.prediction_neighbours))
        return 3 * (rows - near) * near + 4 * LANES * max(near, nearer) ** 2

    def plan(self, kernel: Kernel, X: np.ndarray, rng: np.random.Generator) -> ConditioningSets:
        order, count = rng.permutation(len(X)).astype(np.int32), min(self.neighbours, len(X))
        found = neighbours.predecessors(X[order] * neighbours.distance_scales(kernel, X), count)
        return ConditioningSets(order[:count], np.column_stack([order[found], order[count:]]))

    def evidence(
        self, plan: ConditioningSets, covariance: Covariance, data: Observations
    ) -> Evidence:
        head = Observations(*(array[plan.first] for array in data))
        matrix = np.zeros((len(plan.first),) * 2, order="F")
        value, kernel, head_noise, mean = Exact().evidence(matrix, covariance, head)
        noise = np.bincount(plan.first, head_noise, len(data.X))
        width, size = data.X.shape[1], plan.sets.shape[1]
        # Compile here, or each thread would.
        for gradient in (False, True):
            covariance.blocks(width, size, LANES, gradient)
        groups = [plan.sets[rows] for rows in ranges(len(plan.sets), _rows_at_once(size, width))]
        terms = functools.partial(_terms, covariance=covariance, data=data)
        results = parallel_map(terms, groups, min(available_cores(), _MOST_THREADS))
        for sets, found in zip(groups, results, strict=True):
            value, kernel, mean = value + found.value, kernel + found.kernel, mean + found.mean
            np.add.at(noise, sets.ravel(), found.noise.ravel())
        return Evidence(float(value), kernel, noise, mean)

    def condition(
        self, plan: ConditioningSets, covariance: Covariance, data: Observations
    ) -> "VecchiaConditioned":
        value = self.evidence(plan, covariance, data).value
        count = min(self.prediction_neighbours, len(data.X))
        distant = not neighbours.single_scale(covariance.kernel)
        return VecchiaConditioned(covariance.kernel, *data, count, value, distant)

    def restore(
        self, record: dict[str, Any], covariance: Covariance, data: Observations
    ) -> Conditioned:
        count = min(record["prediction_neighbours"], len(data.X))
        value, distant = (
            record["fitted"]["log_marginal_likelihood"],
            record.get("distant_neighbours"),
        )
        return VecchiaConditioned(covariance.kernel, *data, count, value, bool(distant))


@dataclass(frozen=True, eq=False)
class VecchiaConditioned(Conditioned):
    """Each prediction is the exact one from the `count` nearest rows, and any `distant` ones."""

    kernel: Kernel
    X: np.ndarray
    residual: np.ndarray
    noise: np.ndarray
    count: int
    log_evidence: float
    distant: bool

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty((2, len(X)))
        for rows in self._spans(X):
            mean[rows], variance[rows], _ = self._predict(X[rows], self._search(X[rows]))
        return mean, variance

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """The covariance, under the prior, of the errors of those predictions."""
        near = self._search(X)
        weights = np.concatenate([self._predict(X[s], near[s])[2] for s in self._spans(X)])
        used, places = np.unique(near, return_inverse=True)
        starts = np.arange(len(X) + 1) * self._search.size
        regression = sparse.csr_array((weights.ravel(), places.ravel(), starts))
        errors = sparse.hstack([-regression, sparse.eye_array(len(X))], format="csc")
        points = np.concatenate([self.X[used], X])
        prior = Covariance(self.kernel)
        matrix = ((regression * self.noise[used]) @ regression.T).toarray()
        for rows in ranges(len(points), max(BLOCK // len(points), 96)):
            matrix += errors[:, rows] @ (errors @ prior.matrix(points, points[rows])).T
        return matrix

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty((2, len(self.X)))
        for rows in self._spans(self.X):
            near = self._search(self.X[rows], spare=1)
            # A row moves to the end and is dropped. Among many equal rows it may not be listed.
            own = near == np.arange(rows.start, rows.stop)[:, None]
            others = np.take_along_axis(near, own.argsort(axis=1, kind="stable"), 1)[:, :-1]
            mean[rows], variance[rows], _ = self._predict(self.X[rows], others)
        return mean, np.maximum(variance, 0) + self.noise

    def to_record(self) -> dict[str, Any]:
        return {"prediction_neighbours": self.count, "distant_neighbours": self.distant}

    @functools.cached_property
    def _search(self) -> neighbours.NeighbourSearch:
        return neighbours.NeighbourSearch(self.kernel, self.X, self.count, self.distant)

    def __getstate__(self) -> dict[str, Any]:
        # The search holds closures, and is quick to build again.
        return {name: value for name, value in vars(self).items() if name != "_search"}

    def _spans(self, X: np.ndarray) -> list[slice]:
        return ranges(len(X), _rows_at_once(self._search.size + 1, X.shape[1]))

    def _predict(self, X: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, ...]:
        """The mean, the variance and the regression weights of the function at each row."""
        zeros = np.zeros(len(X))
        data = Observations(
            np.concatenate([self.X[near.ravel()], X]),
            np.concatenate([self.residual[near.ravel()], zeros]),
            np.concatenate([self.noise[near.ravel()], zeros]),
        )
        own = near.size + np.arange(len(X))
        sets, _ = _laid_out(np.column_stack([np.arange(near.size).reshape(near.shape), own]))
        found, _ = with_jitter(_regress, sets, Covariance(self.kernel), data)
        weights = _by_row(found.weights, len(X))[:, :-1]
        return found.mean.ravel()[: len(X)], found.variance.ravel()[: len(X)], weights


def _rows_at_once(size: int, width: int) -> int:
    return max(BLOCK // (8 * size * width * LANES), 1) * LANES


def _laid_out(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sets as (batch, member, lane), and which of (batch, lane) are not there to fill a batch."""
    rows = np.arange(len(sets) + -len(sets) % LANES).reshape(-1, LANES)
    return sets[np.minimum(rows, len(sets) - 1)].mT.astype(np.intp, order="C"), rows < len(sets)


def _terms(rows: np.ndarray, covariance: Covariance, data: Observations) -> Evidence:
    """The terms of some conditioning sets, with a noise gradient in the shape of `rows`."""
    sets, live = _laid_out(rows)
    found = _regress(sets, covariance, data)
    require_pivots(found.variance, found.prior)
    error = data.residual[sets[:, -1]] - found.mean
    terms = error**2 / found.variance + np.log(2 * math.pi * found.variance)
    u = -found.weights
    u[:, -1] = 1
    slope = (live * error / found.variance)[:, None]
    v = slope * found.solved + 0.5 * (slope**2 - (live / found.variance)[:, None]) * u
    routine = covariance.blocks(data.X.shape[1], sets.shape[1], LANES, gradient=True)
    kernel, (_, points, column, row) = np.zeros(len(covariance.vector)), routine.inputs
    for batch in range(len(sets)):
        points[:], column[:, 0], row[:] = found.points[:, batch], u[batch], v[batch]
        kernel += routine()[0]
    return Evidence(-0.5 * terms[live].sum(), kernel, _by_row(u * v, len(rows)), (slope * u).sum())


def _by_row(values: np.ndarray, rows: int) -> np.ndarray:
    """The inverse of `_laid_out`."""
    return values.mT.reshape(-1, values.shape[1])[:rows]


def _regress(sets: np.ndarray, covariance: Covariance, data: Observations) -> Regressions:
    """Regress the last member of each set on the others."""
    points = np.moveaxis(data.X.take(sets, axis=0), -1, 0)
    y, noise = data.residual[sets], data.noise[sets]
    routine = covariance.blocks(len(points), sets.shape[1], LANES)
    solved = np.empty((len(sets), 2, *sets.shape[1:]))
    variances, pivots = np.empty((2, *sets.shape))
    for batch in range(len(sets)):
        routine.inputs[1][:] = points[:, batch]
        (matrix,) = routine()
        diagonal = np.einsum("iil->il", matrix)
        variances[batch] = diagonal[:] = diagonal + noise[batch]
        condition_last(matrix, y[batch], solved[batch])
        pivots[batch] = diagonal
    require_pivots(pivots[:, :-1] ** 2, variances[:, :-1])
    mean = (solved[:, 0] * y).sum(axis=1)
    return Regressions(points, solved[:, 0], solved[:, 1], pivots[:, -1], mean, variances[:, -1])
