"""The exact solver in O(n) for one input and sums of Matérn kernels: a compiled Kalman filter.

The filter is compiled for one chunk of rows, and the gradient is checkpointed at each chunk. A
Matérn process is time-reversible, so predictions use the two-filter smoother, with the same filter
run in each direction. `block_kalman` takes more kernels, but is much slower on these.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import Runner
from jigo.distributions.ops import Array
from jigo.gp.covariance import Covariance, compiled, fill
from jigo.gp.kernel import Kernel, Structure
from jigo.gp.solvers.base import BLOCK, Conditioned, Evidence, Observations, Solver, require_pivots
from jigo.gp.solvers.matern_filter import MaternSystem, components
from jigo.runtime import ranges

#: Not a power of two, for which the arrays of one chunk would compete for the same cache lines.
_CHUNK = 2040


class Ordering(NamedTuple):
    """The sorted inputs, the gap before each, and the indices that sort and unsort the rows."""

    x: np.ndarray
    gaps: np.ndarray
    order: np.ndarray | slice
    rank: np.ndarray | slice

    @classmethod
    def of(cls, x: np.ndarray) -> "Ordering":
        order: Any = slice(None)
        rank: Any = slice(None)
        if np.any(x[1:] < x[:-1]):
            order, rank = np.argsort(x), np.empty(len(x), np.intp)
            rank[order] = np.arange(len(x))
        x = x[order]
        return cls(x, np.diff(x, prepend=x[0]), order, rank)


@dataclass(frozen=True)
class StateSpace(Solver):
    """One input with Matern, Constant and White kernels and their sums, in O(n)."""

    name = "state_space"

    @staticmethod
    def suits(kernel: Kernel, X: Array) -> bool:
        return X.shape[1] == 1 and bool(components(kernel))

    def order(self, rows: int) -> int:
        return 0

    def plan(self, kernel: Kernel, X: np.ndarray, rng: np.random.Generator) -> Ordering:
        return Ordering.of(X[:, 0])

    def evidence(self, plan: Ordering, covariance: Covariance, data: Observations) -> Evidence:
        rows = plan.gaps, data.residual[plan.order], data.noise[plan.order]
        value, carries, _ = _forward(covariance, rows, "value")
        runner = _runner(covariance, "gradient")
        kernel, noise, mean = np.zeros(len(covariance.vector)), np.empty(len(plan.x)), 0.0
        for chunk, carry in reversed(list(zip(ranges(len(noise), _CHUNK), carries, strict=True))):
            _load(runner, carry, rows, chunk)
            by_kernel, runner.inputs[-1][:], by_mean, by_noise = runner()
            kernel += by_kernel
            mean += float(by_mean)
            noise[chunk] = by_noise[: chunk.stop - chunk.start]
        return Evidence(value, kernel, noise[plan.rank], mean)

    def draw(self, plan: Ordering, covariance: Covariance, data: Observations) -> np.ndarray:
        """Observations from the prior, made from the standard normals in `data.residual`."""
        rows = plan.gaps, data.residual, data.noise[plan.order]
        return _forward(covariance, rows, "draw")[2][1:, 0][plan.rank]

    def condition(
        self, plan: Ordering, covariance: Covariance, data: Observations
    ) -> "StateSpaceConditioned":
        y, noise = data.residual[plan.order], data.noise[plan.order]
        value, _, forward = _forward(covariance, (plan.gaps, y, noise), "history")
        mirrored = np.roll(plan.gaps[::-1], 1), y[::-1], noise[::-1]
        _, _, backward = _forward(covariance, mirrored, "history")
        rank = np.arange(len(y))[plan.rank]
        return StateSpaceConditioned(
            covariance.kernel, plan.x, rank, data.noise, forward, backward[::-1], value
        )


@dataclass(frozen=True, eq=False)
class StateSpaceConditioned(Conditioned):
    """Row k of `forward` is the filter after the first k sorted rows; of `backward`, the rest."""

    kernel: Kernel
    x: np.ndarray
    rank: np.ndarray
    noise: np.ndarray
    forward: np.ndarray
    backward: np.ndarray
    log_evidence: float

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        split = np.searchsorted(self.x, X[:, 0], side="right")
        return self._moments(X[:, 0], split, split)

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self._moments(self.x[self.rank], self.rank, self.rank + 1)
        return mean, np.maximum(variance, 0) + self.noise

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """Carries each point's covariance with the state through the filter to the later points."""
        system = MaternSystem(self.kernel)
        x, inverse = np.unique(X[:, 0], return_inverse=True)
        split = np.searchsorted(self.x, x, side="right")
        _, _, carried, towards = self._join(system, x, split, split)
        matrix = np.empty((len(x), len(x)))
        for k in range(len(x)):
            if k:
                passage = self._error_transition(system, x[k - 1], x[k], split[k - 1], split[k])
                carried[:k] = carried[:k] @ passage.T
            matrix[k, : k + 1] = matrix[: k + 1, k] = carried[: k + 1] @ towards[k]
        return matrix[np.ix_(inverse, inverse)]

    def _moments(
        self, x: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        system = MaternSystem(self.kernel)
        mean, variance = np.empty((2, len(x)))
        for rows in ranges(len(x), BLOCK // (8 * system.size**2)):
            mean[rows], variance[rows], *_ = self._join(system, x[rows], before[rows], after[rows])
        return mean, variance

    def _join(
        self, system: MaternSystem, x: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The function at x, given the first `before` rows and those from `after` on.

        With P and Q the covariances given each side, the state's is P M⁻ᵀ Q, where
        M = Q + P (stationary)⁻¹ (stationary − Q). Neither P nor Q is inverted, so the noise may be
        zero. Returns the mean, the variance, and P h and M⁻ᵀ Q h for the readout h.
        """
        stationary, readout = system.stationary(), system.readout()
        to_left = x - self.x[np.maximum(before - 1, 0)]
        to_right = self.x[np.minimum(after, len(self.x) - 1)] - x
        left_mean, left_below = _carry(system, self.forward[before], to_left, np.eye(system.size))
        right_mean, right_below = _carry(system, self.backward[after], to_right, system.reversal())
        left, right = stationary - left_below, stationary - right_below
        joint = right + left @ np.linalg.inv(stationary) @ right_below
        carried = left @ readout
        towards = np.linalg.solve(joint.mT, (right @ readout)[..., None])[..., 0]
        away = np.linalg.solve(joint, carried[..., None])[..., 0]
        mean = np.vecdot(towards, left_mean) + np.vecdot(away, right_mean)
        return mean, np.vecdot(carried, towards), carried, towards

    def _error_transition(
        self, system: MaternSystem, start: float, stop: float, first: int, last: int
    ) -> np.ndarray:
        """How an error of the state at `start` shows at `stop`, after the rows between them."""
        identity = np.eye(system.size)
        gaps = np.diff(self.x[first:last], prepend=start, append=stop)
        gains = self.forward[first + 1 : last + 1, system.carried :, None]
        product = identity
        for rows in ranges(len(gains), BLOCK // (8 * system.size**2)):
            steps = (identity - gains[rows] * system.readout()) @ system.transitions(gaps[rows])
            while len(steps) > 1:
                pairs = len(steps) // 2 * 2
                steps = np.concatenate([steps[1:pairs:2] @ steps[:pairs:2], steps[pairs:]])
            product = steps[0] @ product
        return system.transitions(gaps[-1:])[0] @ product


def _carry(
    system: MaternSystem, carries: np.ndarray, gaps: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # A gap is negative only where no row lies on that side, and then the carry is zero.
    steps = basis @ system.transitions(np.abs(gaps))
    mean, below = system.unpack(carries)
    return (steps @ mean[..., None])[..., 0], steps @ below @ steps.mT


@functools.lru_cache(maxsize=64)
def _code(structure: Structure, task: str) -> Any:
    def run(vector: Array, carry: Array, *rows: Any) -> tuple[Array, ...]:
        system = MaternSystem(structure.build(vector))
        carry, value, variances, history = system.filter(carry, *rows, drawing=task == "draw")
        least = jnp.min(variances) / system.variance
        return carry, value, least, *(history if task in ("history", "draw") else [])

    def gradient(
        vector: Array, carry: Array, gaps: Array, y: Array, noise: Array, *rest: Array
    ) -> Any:
        present, from_later = rest

        def total(vector: Array, carry: Array, mean: Array, noise: Array) -> Array:
            carry, value, *_ = run(vector, carry, gaps, y - mean, noise, present)
            return value + jnp.sum(carry * from_later)

        return jax.grad(total, range(4))(vector, carry, 0.0, noise)

    carry = (MaternSystem(structure.build(np.ones(structure.size))).carried,)
    shapes = (structure.size,), carry, *itertools.repeat((_CHUNK,), 4)
    return compiled(gradient, *shapes, carry) if task == "gradient" else compiled(run, *shapes)


def _runner(covariance: Covariance, task: str) -> Runner:
    runner = Runner(_code(covariance.structure, task))
    runner.inputs[0][:] = covariance.vector
    return runner


def _load(runner: Runner, carry: np.ndarray, rows: tuple[np.ndarray, ...], chunk: slice) -> None:
    _, carried, gaps, y, noise, present = runner.inputs[:6]
    carried[:] = carry
    fill(gaps, rows[0][chunk], 0.0)
    fill(y, rows[1][chunk], 0.0)
    # Rows that only make up the chunk are absent, and too noisy to count as singular.
    fill(noise, rows[2][chunk], 1e100)
    present[:] = 1
    present[chunk.stop - chunk.start :] = 0


def _forward(
    covariance: Covariance, rows: tuple[np.ndarray, ...], task: str
) -> tuple[float, list[np.ndarray], np.ndarray]:
    """The log likelihood, the carry into each chunk, and any history after a row of zeros."""
    runner = _runner(covariance, task)
    system, count = MaternSystem(covariance.kernel), len(rows[0])
    kept = {"value": 0, "draw": 1, "history": system.carried + system.size}[task]
    history = np.zeros((kept, count + 1))
    total, least, carries = 0.0, [], [np.zeros(system.carried)]
    for chunk in ranges(count, _CHUNK):
        _load(runner, carries[-1], rows, chunk)
        carry, value, smallest, *series = runner()
        total += float(value)
        least.append(float(smallest))
        carries.append(carry.copy())
        for line, values in zip(history, series, strict=True):
            line[1:][chunk] = values[: chunk.stop - chunk.start]
    require_pivots(np.array(least), 1.0)
    return total, carries[:-1], history.T
