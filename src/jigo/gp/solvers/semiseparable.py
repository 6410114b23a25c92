"""State-space forms of kernels of one input, closed under sums and products.

For times s ≤ t and inputs a ≤ s and b ≥ t, each form gives k(b, a) = H(b, t) A(t − s) G(a, s)ᵀ.
G is the covariance of the function with the states, A carries them over a gap, and H reads them.

- `Matern` has the states of `matern_filter`.
- `Periodic` has the weights of its Fourier series (Solin and Särkkä, 2014): for z = 1/lengthscale²,
  harmonic j > 0 has the variance 2 exp(−z) I_j(z). The series is cut at rounding error.
- `Linear` has its slope and `Constant` its level. Like those weights, they never change.
- `RBF` is white noise convolved with a Gaussian bump. On a fine grid of bumps that integral is a
  sum, to rounding error, and the states are the weights of the bumps within reach.
- A sum stacks the states of its terms, and a product takes the Kronecker product.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ive

from jigo.gp.kernel import Constant, Kernel, Pair, Product, Sum
from jigo.gp.kernels import RBF, Linear, Matern, Periodic, White
from jigo.gp.solvers.matern_filter import STATIONARY

#: An RBF's bumps in one length scale, and on each side of a time. Both leave errors near 1e-16.
_DENSITY, _REACH = 2.7, 17


class InputBlock(NamedTuple):
    """Sorted inputs, the times on either side of them, and the input at which phases are zero."""

    x: np.ndarray
    before: float
    after: float
    origin: float


class Generators(NamedTuple):
    """H (rows, states) from `before`, A from `before` to `after`, and G (rows, states) to `after`.

    `pull_back` turns gradients with respect to the three into that for `kernel.flatten()`.
    """

    H: np.ndarray
    A: np.ndarray
    G: np.ndarray
    pull_back: Callable[[np.ndarray, np.ndarray, np.ndarray], list[float]]


def form(kernel: Kernel, block: InputBlock) -> Generators:
    return _FORMS[type(kernel)](kernel, block)


def states(kernel: Any) -> float:
    """How many states the form of `kernel` has, or infinity if it has no form."""
    # Exact types, since a subclass may have another formula.
    kind = type(kernel)
    if kind in (Sum, Product):
        sizes = states(kernel.left), states(kernel.right)
        return math.inf if math.inf in sizes else sum(sizes) if kind is Sum else math.prod(sizes)
    if kind is Periodic:
        return 2 * _harmonics(kernel) + 1
    if kind is Matern:
        return round(kernel.nu + 0.5)
    return {RBF: 2 * _REACH + 1, Linear: 1, Constant: 1, White: 0}.get(kind, math.inf)


def _number(value: Any) -> float:
    return np.asarray(value).item()


def _matern(kernel: Matern, block: InputBlock) -> Generators:
    size, lengthscale = int(states(kernel)), _number(kernel.lengthscale)
    rate, orders = math.sqrt(2 * kernel.nu) / lengthscale, np.arange(size)
    x = block.x
    # A gap is negative only beyond the ends of the data, where it multiplies zeros.
    gaps = np.concatenate([x - block.before, [block.after - block.before], block.after - x])
    steps = rate * np.abs(gaps)[:, None]
    decays = np.exp(-steps) * steps**orders / np.maximum(orders, 1)
    # State k receives decay j of state k + j.
    shifts = np.array([np.eye(size, k=j) for j in range(size)])
    cross = shifts @ STATIONARY[size][0] * kernel.variance

    def matrices(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return terms[: len(x)], shifts.transpose(1, 2, 0) @ terms[len(x)], terms[-len(x) :] @ cross

    H, A, G = matrices(decays)

    def pull_back(*by: np.ndarray) -> list[float]:
        slopes = matrices(decays * (steps - orders) / lengthscale)
        return [sum(map(np.vdot, by, slopes)), np.vdot(by[2], G) / kernel.variance]

    return Generators(H, A, G, pull_back)


def _rbf(kernel: RBF, block: InputBlock) -> Generators:
    lengthscale, grid = _number(kernel.lengthscale), np.arange(-_REACH, _REACH + 1)
    per_step = _DENSITY / lengthscale
    first, last = (round((time - block.origin) * per_step) for time in (block.before, block.after))
    x = (block.x[:, None] - block.origin) * per_step
    before, after = (((x - centre - grid) / _DENSITY) ** 2 for centre in (first, last))
    weight = kernel.variance / (_DENSITY * math.sqrt(math.pi / 2))
    H, G = np.exp(-before), weight * np.exp(-after)

    def pull_back(by_H: np.ndarray, _: np.ndarray, by_G: np.ndarray) -> list[float]:
        # The sum does not depend on the grid, so that is held still.
        by_length = np.vdot(by_H, 2 * before * H) + np.vdot(by_G, (2 * after - 1) * G)
        return [by_length / lengthscale, np.vdot(by_G, G) / kernel.variance]

    return Generators(H, np.eye(len(grid), k=min(last - first, len(grid))), G, pull_back)


def _harmonics(kernel: Periodic) -> int:
    """Enough that the rest have less than 1e-15 of the variance."""
    inverse = 1 / _number(kernel.lengthscale)
    return math.ceil(8 * inverse + 7 * min(inverse, 1) ** 0.25)


def _periodic(kernel: Periodic, block: InputBlock) -> Generators:
    period, lengthscale = _number(kernel.period), _number(kernel.lengthscale)
    count, z = _harmonics(kernel), lengthscale**-2
    bessel, orders = ive(np.arange(-1, count + 2), z), np.arange(1, count + 1)
    phase = (block.x - block.origin) * (2 * math.pi / period)
    waves = np.cumprod(np.broadcast_to(np.exp(1j * phase)[:, None], (len(phase), count)), axis=1)
    H = np.column_stack([np.ones(len(phase)), waves.real, waves.imag])

    def spread(series: np.ndarray) -> np.ndarray:
        return kernel.variance * np.concatenate([series[:1], 2 * series[1:], 2 * series[1:]])

    weights = spread(bessel[1:-1])

    def pull_back(by_H: np.ndarray, _: np.ndarray, by_G: np.ndarray) -> list[float]:
        by_cos, by_sin = np.hsplit((by_H + by_G * weights)[:, 1:], 2)
        by_phase = (by_sin * waves.real - by_cos * waves.imag) @ orders
        by_weights = (by_G * H).sum(axis=0)
        by_z = by_weights @ spread(0.5 * (bessel[:-2] + bessel[2:]) - bessel[1:-1])
        by_variance = by_weights @ weights / kernel.variance
        return [-by_phase @ phase / period, -2 * z / lengthscale * by_z, by_variance]

    return Generators(H, np.eye(len(weights)), H * weights, pull_back)


def _linear(kernel: Linear, block: InputBlock) -> Generators:
    H, variance = block.x[:, None] - kernel.origin, _number(kernel.variance)

    def pull_back(by_H: np.ndarray, _: np.ndarray, by_G: np.ndarray) -> list[float]:
        return [np.vdot(by_G, H), -by_H.sum() - variance * by_G.sum()]

    return Generators(H, np.eye(1), variance * H, pull_back)


def _constant(kernel: Constant, block: InputBlock) -> Generators:
    H = np.ones((len(block.x), 1))
    return Generators(H, np.eye(1), kernel.variance * H, lambda *by: [by[2].sum()])


def _white(kernel: White, block: InputBlock) -> Generators:
    H = np.ones((len(block.x), 0))
    return Generators(H, np.eye(0), H, lambda *_: [0.0])


def _sum(kernel: Pair, block: InputBlock) -> Generators:
    left, right = form(kernel.left, block), form(kernel.right, block)
    first, second = slice(len(left.A)), slice(len(left.A), None)
    A = np.zeros((len(left.A) + len(right.A),) * 2)
    A[first, first], A[second, second] = left.A, right.A

    def pull_back(by_H: np.ndarray, by_A: np.ndarray, by_G: np.ndarray) -> list[float]:
        return [
            slope
            for term, own in ((left, first), (right, second))
            for slope in term.pull_back(by_H[:, own], by_A[own, own], by_G[:, own])
        ]

    return Generators(np.hstack([left.H, right.H]), A, np.hstack([left.G, right.G]), pull_back)


def _product(kernel: Pair, block: InputBlock) -> Generators:
    left, right = form(kernel.left, block), form(kernel.right, block)
    rows, sizes = len(block.x), (len(left.A), len(right.A))

    def by_row(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a[:, :, None] * b[:, None]).reshape(rows, -1)

    def pull_back(by_H: np.ndarray, by_A: np.ndarray, by_G: np.ndarray) -> list[float]:
        by_H, by_G = by_H.reshape(rows, *sizes), by_G.reshape(rows, *sizes)
        by_A = by_A.reshape(*sizes, *sizes)
        return left.pull_back(
            np.einsum("nij,nj->ni", by_H, right.H),
            np.einsum("ijkl,jl->ik", by_A, right.A),
            np.einsum("nij,nj->ni", by_G, right.G),
        ) + right.pull_back(
            np.einsum("nij,ni->nj", by_H, left.H),
            np.einsum("ijkl,ik->jl", by_A, left.A),
            np.einsum("nij,ni->nj", by_G, left.G),
        )

    A = np.kron(left.A, right.A)
    return Generators(by_row(left.H, right.H), A, by_row(left.G, right.G), pull_back)


_FORMS: dict[type, Callable[[Any, InputBlock], Generators]] = {
    Matern: _matern,
    RBF: _rbf,
    Periodic: _periodic,
    Linear: _linear,
    Constant: _constant,
    White: _white,
    Sum: _sum,
    Product: _product,
}
