"""Normal vectors that sum to zero: exchangeable effects, and effects on a graph of neighbours."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.laplacian import Edges, Laplacian, laplacian
from jigo.distributions.ops import Shape
from jigo.distributions.parameters import parameter, setting
from jigo.distributions.special import LOG_SQRT_2PI
from jigo.distributions.structured import StructuredPrior
from jigo.errors import ModelError

#: Wide enough for values that were centred in float32.
_TOLERANCE = 1e-6


class ZeroSumVectors(supports.Support):
    """Vectors that sum to zero within each of their `parts`, but for the unconstrained `islands`.

    A Householder reflection maps the first m - 1 elements u of a part onto that subspace. It is
    orthonormal and takes O(m): x = u - Σu / (m + √m), and the last element is -Σu / √m.
    """

    event_ndim = 1

    def __init__(self, parts: np.ndarray, islands: Any = slice(0)) -> None:
        self._parts, self._sizes = parts, np.bincount(parts)
        self._is_tied = np.ones(len(parts), bool)
        self._is_tied[islands] = False
        self._lasts = len(parts) - 1 - np.unique(parts[::-1], return_index=True)[1]
        self._is_free = ~self._is_tied | (self._lasts[parts] != np.arange(len(parts)))
        #: The element that each unconstrained coordinate stands for.
        self.free = np.flatnonzero(self._is_free)

    @property
    def description(self) -> str:
        return "a vector that sums to 0" + " in each connected part" * (len(self._sizes) > 1)

    def _totals(self, x: Any, parts: np.ndarray) -> Any:
        """For each element of the vector, the sum of x over its part."""
        if len(self._sizes) == 1:
            return ops.sum(x, axis=-1, keepdims=True)
        totals = np.zeros((*x.shape[:-1], len(self._sizes)))
        if ops.traced(x):
            return jnp.asarray(totals, x.dtype).at[..., parts].add(x)[..., self._parts]
        np.add.at(totals.T, parts, x.T)
        return totals[..., self._parts]

    def centred(self, x: np.ndarray) -> np.ndarray:
        return x - self._totals(x, self._parts) * self._is_tied / self._sizes[self._parts]

    def contains(self, x: Any) -> Any:
        totals, sizes = (self._totals(y, self._parts) for y in (x, abs(x)))
        return ops.all((abs(totals) * self._is_tied <= _TOLERANCE * sizes) & (sizes < np.inf), -1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self.free))

    def constrain(self, u: Any) -> tuple[Any, Any]:
        sizes = self._sizes[self._parts]
        shares = self._is_tied / (np.sqrt(sizes) + sizes * self._is_free)
        zeros = np.zeros((*u.shape[:-1], len(self._parts) - len(self.free)))
        padded = ops.concatenate([u, zeros], axis=-1)
        if not self._is_free[: len(self.free)].all():
            padded = padded[
                ..., np.where(self._is_free, self._is_free.cumsum() - 1, len(self.free))
            ]
        return padded - shares * self._totals(u, self._parts[self.free]), 0.0

    def unconstrain(self, x: Any) -> np.ndarray:
        shares = self._is_tied / (np.sqrt(self._sizes[self._parts]) + 1)
        return (x - shares * x[..., self._lasts[self._parts]])[..., self.free]


class ZeroSum(StructuredPrior):
    """`scale` times a fixed normal vector on a `ZeroSumVectors`.

    The density is that of the orthonormal coordinates, as for any singular normal.
    """

    scale: Any

    @property
    def conditional_scale(self) -> Any:
        """About the standard deviation of each free coordinate given the others, at scale 1."""
        return 1.0

    def _log_density(self, quadratic: Any) -> Any:
        rank = len(self.support.free)
        return -0.5 * quadratic / ops.square(self.scale) - rank * (
            ops.log(self.scale) + LOG_SQRT_2PI
        )

    def _moments(self, variances: Any) -> tuple[Any, Any]:
        return np.zeros(self.length), ops.square(ops.expand_dims(self.scale, -1)) * variances

    def _scaled(self, noise: np.ndarray) -> np.ndarray:
        return np.expand_dims(self.scale, -1) * self.support.centred(noise)


class ZeroSumNormal(ZeroSum):
    """Independent Normal(0, scale) values less their mean, so that they sum to zero.

    Each of the n elements has the variance scale² (1 - 1/n).
    """

    scale = parameter(supports.positive, default=1.0)

    @property
    def support(self) -> ZeroSumVectors:
        return ZeroSumVectors(np.zeros(self.length, int))

    def log_density(self, x: Any) -> Any:
        return self._log_density(ops.sum(ops.square(x), axis=-1))

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self._scaled(rng.standard_normal((*shape, self.length)))

    def moments(self) -> tuple[Any, Any]:
        return self._moments(1 - 1 / self.length)


class ICAR(ZeroSum):
    """The intrinsic conditional autoregression, in which neighbours have similar values.

    The log density is -c Σ (x[i] - x[j])² / (2 scale²) over the `edges`, pairs of positions from 0.
    Each connected part sums to zero, and has the c that makes the geometric mean of its variances
    scale². An area with no neighbour is Normal(0, scale). This is the scaling of the BYM2 model.
    """

    edges = setting()
    scale = parameter(supports.positive, default=1.0)

    def initialise(self, **given: Any) -> None:
        if not isinstance(given["edges"], Edges):
            given["edges"] = Edges.of(given["edges"])
        super().initialise(**given)

    def check(self) -> None:
        super().check()
        if self.size:
            self.edges.require_within(self.size)

    @property
    def length(self) -> int:
        """On its own, with no size, the last area is the last one that has a neighbour."""
        if self.size is None and not len(self.edges.pairs):
            raise ModelError(
                "ICAR has no edges, so it needs a length. Give shape=, dims= or size=."
            )
        return self.size or int(self.edges.pairs.max()) + 1

    def sample(self, shape: int | Shape = (), seed: Any = None) -> Any:
        """Independent draws of shape ``shape + batch_shape + (areas,)``."""
        return StructuredPrior.sample(self.sized(()), shape, seed)

    @property
    def _laplacian(self) -> Laplacian:
        return laplacian(self.edges, self.length)

    @property
    def support(self) -> ZeroSumVectors:
        return ZeroSumVectors(self._laplacian.parts, self._laplacian.islands)

    @property
    def conditional_scale(self) -> Any:
        return self._laplacian.diagonal[self.support.free] ** -0.5

    def log_density(self, x: Any) -> Any:
        graph, (first, second) = self._laplacian, self.edges.pairs.T
        quadratic = ops.sum(graph.weights * ops.square(x[..., first] - x[..., second]), axis=-1)
        if len(graph.islands):
            quadratic = quadratic + ops.sum(ops.square(x[..., graph.islands]), axis=-1)
        return self._log_density(quadratic) + 0.5 * graph.log_determinant

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        noise = self._laplacian.draw(rng, math.prod(shape))
        return self._scaled(noise.reshape(*shape, self.length))

    def moments(self) -> tuple[Any, Any]:
        return self._moments(self._laplacian.variances)
