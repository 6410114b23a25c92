"""Matérn processes of one input as linear systems, and the Kalman filter on them.

A Matérn process f with nu + ½ = p and rate λ = √(2 nu)/lengthscale has the p states
z_k = (1 + d/λdx)^k f. In that basis a gap Δ acts by a triangular matrix,

    z_k ← exp(−λΔ) Σ_j (λΔ)^j / j! × z_(k+j),

and a sum of processes stacks their states. The filter carries the state's mean, and how far its
covariance lies below the stationary one. Vectors are lists of scalars, so that the compiler
keeps them in registers.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo.distributions import ops
from jigo.distributions.ops import Array
from jigo.gp.kernel import Constant, Kernel, Product, Sum
from jigo.gp.kernels import Matern, White

#: The stationary covariance of the states for unit variance, by their number.
STATIONARY = {
    1: np.array([[1.0]]),
    2: np.array([[1.0, 1], [1, 2]]),
    3: np.array([[3.0, 3, 2], [3, 4, 4], [2, 4, 8]]) / 3,
}
#: The states of the process run backwards, in terms of those of the process.
_REVERSAL = np.array([[1.0, 0, 0], [2, -1, 0], [4, -4, 1]])


class MaternTerm(NamedTuple):
    states: int
    rate: Any
    variance: Any


def components(kernel: Kernel) -> list[MaternTerm] | None:
    """The Matérn processes whose sum is `kernel`, or None if it is no such sum."""
    # Exact types, since a subclass may have another formula.
    if type(kernel) is Matern:
        rate = math.sqrt(2 * kernel.nu) / ops.reshape(kernel.lengthscale, ())
        return [MaternTerm(round(kernel.nu + 0.5), rate, kernel.variance)]
    if type(kernel) is Constant:
        return [MaternTerm(1, 0.0, kernel.variance)]
    if type(kernel) is White:
        return []
    if type(kernel) is Sum:
        left, right = components(kernel.left), components(kernel.right)
        return None if left is None or right is None else left + right
    if type(kernel) is Product:
        for factor, rest in itertools.permutations((kernel.left, kernel.right)):
            if type(factor) is Constant and (parts := components(rest)) is not None:
                return [part._replace(variance=factor.variance * part.variance) for part in parts]
    return None


class MaternSystem:
    """The stacked states of a kernel for which `components` is not empty."""

    def __init__(self, kernel: Kernel) -> None:
        self.parts = components(kernel) or []
        *self.observed, self.size = itertools.accumulate((p.states for p in self.parts), initial=0)
        self.variance = sum(part.variance for part in self.parts)
        self._pairs = list(itertools.combinations_with_replacement(range(self.size), 2))

    @property
    def carried(self) -> int:
        """How many numbers the filter carries. All are zero before the first row."""
        return self.size + len(self._pairs)

    def filter(
        self,
        carry: Array,
        gaps: Array,
        y: Array,
        noise: Array,
        present: Array,
        *,
        drawing: bool = False,
    ) -> tuple[Array, Array, Array, list[Array]]:
        """Observe each row for which `present` is 1, a gap after the one before it.

        Returns the last carry, the log likelihood, each row's predictive variance, and the
        history: for each row, its carry followed by its gain. When `drawing`, y holds standard
        normals, and the history is the one series that they turn into.
        """
        cross = [c * part.variance for part in self.parts for c in STATIONARY[part.states][0]]
        states = range(self.size)

        def step(carry: list[Array], row: Any) -> tuple[list[Array], Any]:
            decays, y, noise, present = row
            mean = self._advance(decays, carry[: self.size])
            entries = dict(zip(self._pairs, carry[self.size :], strict=True))
            below = [[entries[min(i, j), max(i, j)] for j in states] for i in states]
            half = [self._advance(decays, column) for column in below]
            below = [self._advance(decays, line) for line in zip(*half, strict=True)]
            # Only one triangle is read, so that the work on the other is dropped.
            seen = [self._read([below[min(i, j)][max(i, j)] for j in states]) for i in states]
            covariances = [cross[i] - seen[i] for i in states]
            variance = self._read(covariances) + noise
            error = y * jnp.sqrt(variance) if drawing else y - self._read(mean)
            precision = present / variance
            gain = [covariance * precision for covariance in covariances]
            carry = [mean[i] + gain[i] * error for i in states]
            carry += [below[i][j] + gain[i] * covariances[j] for i, j in self._pairs]
            return carry, (error, variance, [self._read(mean) + error] if drawing else carry + gain)

        rows = (self._decays(gaps), y, noise, present)
        last, (errors, variances, history) = lax.scan(step, list(carry), rows)
        terms = errors**2 / variances + jnp.log(2 * math.pi * variances)
        return jnp.stack(last), -0.5 * jnp.sum(present * terms), variances, history

    # The same system as matrices, for known hyperparameters.

    def transitions(self, gaps: np.ndarray) -> np.ndarray:
        """The matrix that carries the states over each gap."""
        rows = self._advance(self._decays(gaps[:, None]), list(np.eye(self.size)))
        return np.stack(rows, axis=1)

    def stationary(self) -> np.ndarray:
        return self._stack([part.variance * STATIONARY[part.states] for part in self.parts])

    def reversal(self) -> np.ndarray:
        return self._stack([_REVERSAL[: part.states, : part.states] for part in self.parts])

    def readout(self) -> np.ndarray:
        """The function's value is the product of this vector and the states."""
        return np.asarray(self._read(np.eye(self.size)))

    def unpack(self, carries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means, and the stationary covariance less the covariances, in rows of carries."""
        below = np.empty((len(carries), self.size, self.size))
        rows, columns = np.triu_indices(self.size)
        below[:, rows, columns] = below[:, columns, rows] = carries[:, self.size : self.carried]
        return carries[:, : self.size], below

    def _decays(self, gaps: Array) -> list[list[Array]]:
        decays = []
        for part in self.parts:
            steps = part.rate * gaps
            decays.append(terms := [ops.exp(-steps)])
            for power in range(1, part.states):
                terms.append(terms[-1] * steps * (1 / power))
        return decays

    def _advance(self, decays: list[list[Array]], vector: Any) -> list[Array]:
        return [
            _total([decay * vector[first + k + j] for j, decay in enumerate(terms[: n - k])])
            for first, terms in zip(self.observed, decays, strict=True)
            for n in [len(terms)]
            for k in range(n)
        ]

    def _read(self, vector: Any) -> Array:
        return _total([vector[k] for k in self.observed])

    def _stack(self, blocks: list[np.ndarray]) -> np.ndarray:
        matrix = np.zeros((self.size, self.size))
        for first, block in zip(self.observed, blocks, strict=True):
            matrix[first : first + len(block), first : first + len(block)] = block
        return matrix


def _total(terms: list[Array]) -> Array:
    return sum(terms[1:], terms[0])
