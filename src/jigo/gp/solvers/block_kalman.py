"""The exact solver in O(n) for one input and any kernel with a form in `semiseparable`.

Those forms have too many states for the unrolled `matern_filter`. This Kalman filter observes
a block of rows at once, so that its work is in BLAS. With m the states' mean given the earlier
blocks, and D their prior covariance less that given those blocks, a block's rows have

    Σ = K + noise − H D Hᵀ = L Lᵀ,    w = L⁻¹ (y − H m),    Y = L⁻¹ (G − H D Aᵀ),

and the next block starts from A m + Yᵀ w and A D Aᵀ + Yᵀ Y. The backward pass is the modified
Bryson-Frazier smoother: r and −N are the gradient and Hessian of the later blocks' log likelihood
with respect to m. Only m, D, r and N are kept for each block.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jigo.errors import ModelError
from jigo.gp.covariance import TILE, Covariance
from jigo.gp.kernel import Kernel
from jigo.gp.solvers.base import (
    BLOCK,
    Conditioned,
    Evidence,
    Observations,
    SingularError,
    Solver,
    blas_threads,
    require_pivots,
)
from jigo.gp.solvers.exact import whiten
from jigo.gp.solvers.semiseparable import InputBlock, form, states
from jigo.gp.solvers.state_space import Ordering, StateSpace
from jigo.runtime import ranges, require_memory

#: Time and memory grow with the square of the states, so no more than this are taken on.
MOST_STATES = 1000


class FilterMoments(NamedTuple):
    """m and D, or r and N."""

    vector: np.ndarray
    matrix: np.ndarray


@dataclass(frozen=True)
class BlockKalman(Solver):
    """One input, with sums and products of any built-in kernels but RationalQuadratic."""

    name = StateSpace.name

    @staticmethod
    def suits(kernel: Kernel, X: np.ndarray, most_states: int = MOST_STATES) -> bool:
        return X.shape[1] == 1 and 0 < states(kernel) <= most_states

    def order(self, rows: int) -> int:
        return TILE

    def plan(self, kernel: Kernel, X: np.ndarray, rng: np.random.Generator) -> Ordering:
        if not self.suits(kernel, X):
            raise ModelError(
                "The state_space solver needs one input, and sums and products of Matern, RBF, "
                f"Periodic, Linear and Constant kernels with at most {MOST_STATES} states, but X "
                f'has {X.shape[1]} column(s) and the kernel is {kernel}. Use solver="auto".'
            )
        return Ordering.of(X[:, 0])

    def evidence(self, plan: Ordering, covariance: Covariance, data: Observations) -> Evidence:
        blocked = BlockFilter(covariance, _sorted(plan, data))
        value, forward = blocked.forward()
        kernel, noise, mean = np.zeros(len(covariance.vector)), np.empty(len(plan.x)), 0.0
        for step, later in blocked.backward(forward):
            m, (r, N) = step.earlier.vector, later
            alpha, precision, gain = step.solve(later)
            W = np.outer(alpha, alpha) - precision
            by_G = np.outer(alpha, r) + gain @ N
            by_A = np.outer(r, m) - (np.outer(r, r) - N) @ step.AD - by_G.T @ step.HD
            by_H = np.outer(alpha, m) - W @ step.HD - by_G @ step.AD
            kernel += step.form.pull_back(by_H, by_A, by_G)
            kernel += covariance.gradient(step.X, step.X, 0.5 * W)
            noise[step.rows] = 0.5 * W.diagonal()
            mean += alpha.sum()
        return Evidence(value, kernel, noise[plan.rank], mean)

    def condition(
        self, plan: Ordering, covariance: Covariance, data: Observations
    ) -> "BlockKalmanConditioned":
        blocked = BlockFilter(covariance, _sorted(plan, data))
        value, forward = blocked.forward()
        backward = [later for _, later in blocked.backward(forward)][::-1]
        rank = np.arange(len(plan.x))[plan.rank]
        return BlockKalmanConditioned(
            covariance.kernel, blocked.data, rank, forward, backward, value
        )


def state_space_solver(kernel: Kernel, X: np.ndarray) -> Solver:
    """The faster of the two Kalman filters that can take `kernel`."""
    return StateSpace() if StateSpace.suits(kernel, X) else BlockKalman()


class BlockFilter:
    """Sorted observations in blocks."""

    def __init__(self, covariance: Covariance, data: Observations) -> None:
        self.covariance, self.data = covariance, data
        if states(covariance.kernel) > MOST_STATES:
            raise SingularError
        self.size = int(states(covariance.kernel))
        # A block about as long as the state balances the cost of the two.
        self.blocks = ranges(len(data.X), TILE * max(round(self.size / TILE), 1))

    def forward(self) -> tuple[float, list[FilterMoments]]:
        """The log likelihood, and the moments before each block."""
        what = f"The {self.size} states of {self.covariance.kernel} at {len(self.data.X):,} rows"
        require_memory(2 * len(self.blocks) * self.size**2, what, "Use fewer rows.")
        value, history = 0.0, [self._zeros()]
        for rows in self.blocks:
            step = BlockUpdate(self, rows, history[-1])
            A, w, Y = step.form.A, step.w, step.Y
            value -= 0.5 * (w @ w + np.log(2 * math.pi * step.L.diagonal() ** 2).sum())
            D = step.AD @ A.T + Y.T @ Y
            history.append(FilterMoments(A @ step.earlier.vector + w @ Y, 0.5 * (D + D.T)))
        return value, history[:-1]

    def backward(
        self, forward: list[FilterMoments]
    ) -> Iterator[tuple["BlockUpdate", FilterMoments]]:
        """Each block from the last, with the r and N of the blocks after it."""
        later = self._zeros()
        for rows, earlier in zip(self.blocks[::-1], forward[::-1], strict=True):
            step = BlockUpdate(self, rows, earlier)
            yield step, later
            Z, T = step.transfer()
            later = FilterMoments(step.w @ Z + later.vector @ T, Z.T @ Z + T.T @ later.matrix @ T)

    def _zeros(self) -> FilterMoments:
        return FilterMoments(np.zeros(self.size), np.zeros((self.size, self.size)))


class BlockUpdate:
    """One block's factorisation, given the moments before it."""

    def __init__(self, blocked: BlockFilter, rows: slice, earlier: FilterMoments) -> None:
        self.covariance, self.rows, self.earlier = blocked.covariance, rows, earlier
        self.X, residual, noise = (array[rows] for array in blocked.data)
        x = blocked.data.X[:, 0]
        self.block = InputBlock(
            x[rows], x[max(rows.start - 1, 0)], x[rows.stop - 1], x[len(x) // 2]
        )
        H, A, G, _ = self.form = form(self.covariance.kernel, self.block)
        self.HD, self.AD = H @ earlier.matrix, A @ earlier.matrix
        prior = self.covariance.matrix(self.X, self.X) + np.diag(noise)
        self.L, failed = lapack.dpotrf(prior - self.HD @ H.T, lower=True)
        if failed:
            raise SingularError
        require_pivots(self.L.diagonal() ** 2, prior.diagonal())
        self.w = self._whiten(residual - H @ earlier.vector)
        self.Y = self._whiten(G - self.HD @ A.T)

    def transfer(self) -> tuple[np.ndarray, np.ndarray]:
        """Z = L⁻¹ H, and the matrix T that carries an error of the states past the block."""
        Z = self._whiten(self.form.H)
        return Z, self.form.A - self.Y.T @ Z

    def solve(self, later: FilterMoments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The block's part of K⁻¹y and of K⁻¹, for the K of all rows, and the gain L⁻ᵀ Y."""
        inverse, _ = lapack.dtrtri(self.L, lower=True)
        gain = inverse.T @ self.Y
        precision = inverse.T @ inverse + gain @ later.matrix @ gain.T
        return self.w @ inverse - gain @ later.vector, precision, gain

    def at(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For new inputs in the block: H, and the function's covariances with w and the states.

        The first is given the earlier blocks, and the second is given this one too.
        """
        H, _, G, _ = form(self.covariance.kernel, self.block._replace(x=X[:, 0]))
        seen = whiten(self.L, self.covariance.matrix(X, self.X) - H @ self.HD.T)
        return H, seen, G - H @ self.AD.T - seen @ self.Y

    def _whiten(self, columns: np.ndarray) -> np.ndarray:
        return lapack.dtrtrs(self.L, columns, lower=True)[0]


@dataclass(frozen=True, eq=False)
class BlockKalmanConditioned(Conditioned):
    """`data` is sorted. A new input is an unobserved member of the block that it falls in."""

    kernel: Kernel
    data: Observations
    rank: np.ndarray
    forward: list[FilterMoments]
    backward: list[FilterMoments]
    log_evidence: float

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocked = BlockFilter(Covariance(self.kernel), self.data)
        mean, variance = np.empty(len(X)), blocked.covariance.diagonal(X)
        with blas_threads(TILE):
            for index, members in self._members(blocked, X).items():
                step = BlockUpdate(blocked, blocked.blocks[index], self.forward[index])
                (m, D), (r, N) = step.earlier, self.backward[index]
                for rows in (members[s] for s in ranges(len(members), BLOCK // (8 * len(step.X)))):
                    H, seen, left = step.at(X[rows])
                    mean[rows] = H @ m + seen @ step.w + left @ r
                    variance[rows] -= np.vecdot(H @ D, H) + np.vecdot(seen, seen)
                    variance[rows] -= np.vecdot(left @ N, left)
        return mean, variance

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """Carries each point's covariance with the states on to the blocks of the later points."""
        blocked = BlockFilter(Covariance(self.kernel), self.data)
        members, matrix = self._members(blocked, X), blocked.covariance.matrix(X, X)
        done, carried = np.zeros(0, int), np.zeros((0, blocked.size))
        with blas_threads(len(X)):
            for index in range(min(members), max(members) + 1):
                step = BlockUpdate(blocked, blocked.blocks[index], self.forward[index])
                (Z, T), N = step.transfer(), self.backward[index].matrix
                if (rows := members.get(index)) is None:
                    carried = carried @ T.T
                    continue
                H, seen, left = step.at(X[rows])
                explained = H @ step.earlier.matrix @ H.T + seen @ seen.T + left @ N @ left.T
                matrix[np.ix_(rows, rows)] -= explained
                across = (H - seen @ Z - left @ N @ T) @ carried.T
                matrix[np.ix_(rows, done)], matrix[np.ix_(done, rows)] = across, across.T
                done, carried = np.append(done, rows), np.vstack([carried @ T.T, left])
        return matrix

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        blocked = BlockFilter(Covariance(self.kernel), self.data)
        weights, variance = np.empty((2, len(self.rank)))
        with blas_threads(TILE):
            for step, later in blocked.backward(self.forward):
                weights[step.rows], precision, _ = step.solve(later)
                variance[step.rows] = 1 / precision.diagonal()
        return (self.data.residual - weights * variance)[self.rank], variance[self.rank]

    def _members(self, blocked: BlockFilter, X: np.ndarray) -> dict[int, np.ndarray]:
        """For each block in which some rows of X fall, those rows."""
        ends = self.data.X[[rows.stop - 1 for rows in blocked.blocks[:-1]], 0]
        places = np.searchsorted(ends, X[:, 0])
        order = np.argsort(places, kind="stable")
        used, starts = np.unique(places[order], return_index=True)
        return dict(zip(used.tolist(), np.split(order, starts[1:]), strict=True))


def _sorted(plan: Ordering, data: Observations) -> Observations:
    return Observations(*(array[plan.order] for array in data))
