"""Increasing vectors, for cutpoints and for telling the components of a mixture apart."""

import math
from typing import Any

import jax
import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import Distribution
from jigo.distributions.batches import masked, member
from jigo.distributions.independent import VectorOfElements
from jigo.distributions.inversion import unit_quadrature
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import check_length, setting
from jigo.distributions.special import log_choose
from jigo.distributions.truncation import Truncated
from jigo.errors import ModelError

_REJECTION_ROUNDS = 300
_GIBBS_SWEEPS = 100


def _is_identical(dist: Distribution) -> bool:
    """Whether no parameter can differ along the last batch axis."""

    def constant_along(leaf: Array, trailing: int) -> bool:
        axis = -1 - trailing
        if leaf.shape[axis] == 1:
            return True
        return not ops.traced(leaf) and bool(np.all(leaf == np.take(leaf, [0], axis)))

    return all(jax.tree.leaves(dist.map_batch(constant_along)))


class Ordered(VectorOfElements):
    """An increasing vector whose density is the product of ``dist``'s over its elements.

    When the elements share one distribution, this is a sorted sample, and the density includes
    log K!. Otherwise it is not normalised. The length K comes from ``dist``'s last batch axis,
    from ``size``, or from ``shape=`` in ``jg.param``.
    """

    identical = setting(default=None)

    def __init__(self, dist: Any, size: int | None = None) -> None:
        self.initialise(dist=dist, size=size)
        vars(self)["identical"] = _is_identical(self.dist)

    def check(self) -> None:
        dist = self.dist
        if not isinstance(dist, Distribution) or dist.event_shape or dist.support.discrete:
            raise ModelError(f"Ordered needs one continuous univariate distribution, not {dist!r}.")
        check_length("Ordered", "size", self.size, self._own_length())

    @property
    def support(self) -> supports.OrderedVectors:
        base = self.dist.support
        return supports.OrderedVectors(
            supports.Interval(base.low, base.high, open_low=base.open_low)
        )

    def log_density(self, x: Array) -> Array:
        log_orders = math.lgamma(x.shape[-1] + 1) if self.identical and self.proper else 0.0
        return ops.sum(self.dist.log_density(x), axis=-1) + log_orders

    def sample(self, shape: int | Shape = (), seed: Any = None) -> Array:
        if self.size is None and self._own_length() == 1:
            raise ModelError("Ordered does not know its length. Use Ordered(dist, size=K).")
        return super().sample(shape, seed)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """Sort identical elements. For others use rejection, and Gibbs sweeps if that stalls."""
        x = np.array(self.dist.draw(rng, shape + self.event_shape))
        if self.identical:
            return np.sort(x, axis=-1)
        for _ in range(_REJECTION_ROUNDS):
            pending = np.asarray(np.any(np.diff(x) < 0, axis=-1))
            if not pending.any():
                return x
            rest = masked(self, pending)
            x[pending] = rest.dist.draw(rng, (int(pending.sum()), *self.event_shape))
        x[pending] = _gibbs(rest, rng, int(pending.sum()))
        return x

    def moments(self) -> tuple[Array, Array]:
        """Element k of a sorted sample is the quantile of a Beta(k + 1, K - k) variable."""
        if not self.identical:
            raise ModelError("Ordered has moments only when its elements share one distribution.")
        (size,) = self.event_shape
        log_p, log_q, weights = unit_quadrature(len(self.batch_shape) + 1)
        k = np.arange(float(size))
        weights = weights * size * np.exp(log_choose(size - 1, k) + k * log_p + k[::-1] * log_q)
        x = self.dist.invert_tails(log_p, log_q)
        mean = ops.sum(weights * x, axis=0)
        return mean, ops.sum(weights * (x - mean) ** 2, axis=0)


def _gibbs(ordered: Any, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw each element between its neighbours, many times over. The result is approximate."""
    (size,) = ordered.event_shape
    x = np.empty((count, size + 2))
    x[:, 0], x[:, 1:-1], x[:, -1] = -np.inf, ordered.support.interior((size,)), np.inf
    template = Truncated(member(ordered.dist, 0))
    for _ in range(_GIBBS_SWEEPS):
        for k in range(size):
            between = template.replace(dist=member(ordered.dist, k), low=x[:, k], high=x[:, k + 2])
            x[:, k + 1] = Distribution.draw(between, rng, (count,))
    return x[:, 1:-1]
