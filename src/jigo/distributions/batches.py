"""Indexing a batch of distributions, and the convex hull of their supports."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from jigo.distributions import ops
from jigo.distributions.base import Distribution
from jigo.distributions.ops import Array, Shape
from jigo.distributions.supports import Integers, Interval, Product, Support, Vectors

Family = TypeVar("Family", bound=Distribution)


def member(dist: Distribution, k: int) -> Distribution:
    """The k-th distribution along the last batch axis."""

    def take(leaf: Array, trailing: int) -> Array:
        index = min(k, leaf.shape[-trailing - 1] - 1)
        return leaf[(..., index, *[slice(None)] * trailing)]

    return dist.map_batch(take)


def chosen(dist: Distribution, index: np.ndarray) -> Distribution:
    """For each element of ``index``, the distribution that it picks along the last batch axis."""

    def take(leaf: np.ndarray, trailing: int) -> np.ndarray:
        if leaf.shape[index.ndim] > 1:
            picks = index.reshape(index.shape + (1,) * (1 + trailing))
            leaf = np.take_along_axis(leaf, picks, axis=index.ndim)
        return leaf.squeeze(index.ndim)

    return dist.aligned(index.ndim + 1).map_batch(take)


def masked(dist: Family, mask: np.ndarray) -> Family:
    """The flat batch of the distributions where ``mask`` is true."""

    def take(leaf: np.ndarray, trailing: int) -> np.ndarray:
        return np.broadcast_to(leaf, mask.shape + leaf.shape[leaf.ndim - trailing :])[mask]

    return dist.map_batch(take)


def draw_categories(rng: np.random.Generator, probs: Array, shape: Shape) -> np.ndarray:
    """Indices into the last axis of ``probs``. A category of probability 0 is never drawn."""
    cumulative = np.cumsum(probs, axis=-1)
    level = rng.random((*shape, 1)) * cumulative[..., -1:]
    return np.asarray(np.sum(cumulative[..., :-1] <= level, axis=-1))


def hull(members: Sequence[Support]) -> Support:
    """The least interval that covers several supports, for each element if they are independent.

    Other vectors must share their support.
    """
    first = members[0]
    if all(support is first for support in members):
        return first
    if all(type(support) is Vectors for support in members):
        return Vectors(hull([support.element for support in members]))  # type: ignore[attr-defined]
    if all(type(support) is Product for support in members):
        columns = zip(*(support.members for support in members), strict=True)  # type: ignore[attr-defined]
        return Product(list(map(hull, columns)))
    if first.event_ndim:
        return first
    lows, highs = [support.low for support in members], [support.high for support in members]
    return (Integers if first.discrete else Interval)(
        None if any(low is None for low in lows) else functools.reduce(ops.minimum, lows),
        None if any(high is None for high in highs) else functools.reduce(ops.maximum, highs),
        open_low=all(getattr(support, "open_low", False) for support in members),
    )


def hull_of_batch(dist: Distribution) -> tuple[Support, bool]:
    """A support that covers the last batch axis, and whether the members' own may be smaller."""
    support = dist.support
    if type(support) is Product:
        covers, smaller = zip(*(_cover(x, -1) for x in support.members), strict=True)
        return Product(covers), any(smaller)
    if np.ndim(support.low) == np.ndim(support.high) == 0:
        return support, False
    if type(support) is Vectors:
        cover, is_smaller = _cover(support.element, -2)
        return Vectors(cover), is_smaller
    return (member(dist, 0).support, False) if support.event_ndim else _cover(support, -1)


def _cover(support: Any, axis: int) -> tuple[Support, bool]:
    low, high = support.low, support.high
    if not (sizes := [x.shape[axis] for x in (low, high) if np.ndim(x) >= -axis]):
        return support, False
    cover = type(support)(
        ops.min(low, axis=axis) if np.ndim(low) >= -axis else low,
        ops.max(high, axis=axis) if np.ndim(high) >= -axis else high,
        open_low=support.open_low,
    )
    return cover, max(sizes) > 1


def log_density_given_mass(dist: Distribution, x: Array, at_mass: Array | np.bool_) -> Array:
    """``safe_log_density`` in a mixture that has a point mass at x wherever ``at_mass``.

    A component with only a density there has probability 0.
    """
    outweighed = at_mass & ~dist.is_point_mass(x)
    if ops.never(outweighed):
        return dist.safe_log_density(x)
    inner = dist.safe_log_density(ops.where(outweighed, dist.support.interior(), x))
    return ops.where(outweighed, -np.inf, inner)


def member_log_densities(dist: Distribution, x: Array) -> Array:
    """The log density of x under each member of the last batch axis, along a new last axis."""
    x = ops.expand_dims(x, -1 - len(dist.event_shape))
    if dist.has_point_mass and not dist.event_shape:
        at_mass = ops.any(dist.is_point_mass(x), axis=-1, keepdims=True)
        return log_density_given_mass(dist, x, at_mass)
    return dist.safe_log_density(x) if hull_of_batch(dist)[1] else dist.log_density(x)
