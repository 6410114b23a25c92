"""Quantiles by bisection of the CDF, and tanh-sinh quadrature over quantiles."""

import functools
from typing import Any

import jax
import numpy as np

from jigo.distributions import ops
from jigo.distributions.ops import Array
from jigo.distributions.special import log_sigmoids

_SIGN = np.int64(-(2**63))
# A probability that is exactly on a step of the CDF must not miss it by rounding.
_SLACK = 1e-11


def _rank(x: Array) -> np.ndarray:
    """The position of each float among all floats."""
    bits = np.array(x, np.float64).view(np.int64)
    return np.where(bits < 0, -(bits & ~_SIGN), bits)


def _unrank(rank: np.ndarray) -> np.ndarray:
    return np.copysign(np.asarray(np.abs(rank)).view(np.float64), rank)


def _bisect(dist: Any, log_cdf: Array, log_sf: Array) -> np.ndarray:
    """The least x whose CDF reaches the target. Bisection over all floats takes 64 steps."""
    support = dist.support
    shape = np.broadcast_shapes(np.shape(log_cdf), dist.batch_shape)
    low, high = (np.broadcast_to(np.clip(x, -1e300, 1e300), shape) for x in support.limits())
    below, above = _rank(low) - 1, _rank(high)
    left = log_cdf < log_sf
    slack = _SLACK if support.discrete else 0.0
    with np.errstate(all="ignore"):
        for _ in range(64):
            middle = (below >> 1) + (above >> 1) + (below & above & 1)
            cdf, sf = dist.safe_log_tails(_unrank(middle))
            reached = np.where(left, cdf >= log_cdf * (1 + slack), sf <= log_sf * (1 - slack))
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return _unrank(above)


def _table(length: int, dist: Any) -> tuple[np.ndarray, np.ndarray]:
    """log P(X ≤ x) and -log P(X > x) at the first values, made monotone in spite of rounding."""
    x = dist.support.limits()[0] + np.arange(float(length))
    cdf, sf = (np.asarray(tail) for tail in ops.silently(dist.safe_log_tails, x))
    return np.maximum.accumulate(cdf), np.maximum.accumulate(-sf)


_TABLES = [functools.partial(_table, length) for length in (32, 256, 2048)]


def _look_up(dist: Any, log_cdf: Array, log_sf: Array) -> np.ndarray | None:
    """What `_bisect` finds for one distribution of counts, if a short table of it holds that."""
    support = dist.support
    if not support.discrete or dist.batch_shape or not ops.abs(low := support.limits()[0]) < 2**52:
        return None
    for table in _TABLES:
        cdf, sf = dist.memoised(table)
        from_left = low + cdf.searchsorted(log_cdf * (1 + _SLACK))
        from_right = low + sf.searchsorted(-log_sf * (1 - _SLACK))
        x = ops.where(log_cdf < log_sf, from_left, from_right)
        if ops.always(x < low + len(cdf)):
            return x
    return None


def solve_quantile(dist: Any, log_cdf: Array, log_sf: Array) -> Array:
    """Invert ``dist.log_tails``. A traced gradient comes from implicit differentiation."""
    if not (ops.traced(log_cdf, log_sf) or dist.is_traced):
        found = _look_up(dist, log_cdf, log_sf)
        return _bisect(dist, log_cdf, log_sf) if found is None else found
    shape = np.broadcast_shapes(np.shape(log_cdf), dist.batch_shape)
    result = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(float))

    def solve(*args: Any) -> np.ndarray:
        known, cdf, sf = jax.tree.map(lambda leaf: np.asarray(leaf, float), args)
        return np.asarray(known.invert_tails(cdf, sf), result.dtype)

    frozen = jax.lax.stop_gradient((dist, log_cdf, log_sf))
    root = jax.pure_callback(solve, result, *frozen, vmap_method="sequential")
    if dist.support.discrete:
        return root
    cdf, sf = dist.safe_log_tails(root)
    left = log_cdf < log_sf
    miss = ops.where(left, log_cdf - cdf, sf - log_sf)
    slope = ops.exp(ops.where(left, cdf, sf) - dist.safe_log_density(root))
    usable = ops.isfinite(slope) & ops.isfinite(miss)
    miss = ops.where(usable, miss, 0.0)
    return root + (miss - ops.constant(miss)) * ops.constant(ops.where(usable, slope, 0.0))


def unit_quadrature(ndim: int) -> tuple[Array, Array, np.ndarray]:
    """log p, log(1 - p) and weights of the tanh-sinh rule on (0, 1), with ``ndim`` axes after them.

    The nodes crowd towards both ends, so the integrand may be steep or unbounded there.
    """
    step = 1 / 24
    t = np.arange(-96, 97).reshape((-1,) + (1,) * ndim) * step
    log_p, log_q = log_sigmoids(np.pi * np.sinh(t))
    return log_p, log_q, step * np.pi * np.cosh(t) * np.exp(log_p + log_q)
