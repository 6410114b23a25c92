"""The log density of each site, exactly as it was written. Every rewrite must agree with this."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo.distributions import Distribution
from jigo.modelling.graph import Node, Replay
from jigo.modelling.sites import Factor, Observation, Parameter, Site, Variable


def validity(distribution: Distribution) -> Any:
    """Minus infinity if a parameter of the model has made an argument invalid, and otherwise 0."""
    valid = distribution.valid()
    return 0.0 if valid is True else jnp.where(valid, 0.0, -np.inf)


def of_data(distribution: Distribution, value: Any) -> Any:
    """The log density of data that were checked against the support, if that is known."""
    fixed = distribution.support.fixed
    return distribution.log_density(value) if fixed else distribution.safe_log_density(value)


def presence(site: Observation) -> tuple[np.ndarray, np.ndarray]:
    """For each row of an outcome, whether all of it is present and whether any of it is."""
    present, events = ~np.isnan(np.asarray(site.value)), tuple(range(-site.event_ndim, 0))
    return np.all(present, events), np.any(present, events)


def pointwise(site: Site, replay: Replay) -> Any:
    """The site's log density for each element of its batch. A missing outcome gives 0."""
    if isinstance(site, Factor):
        return replay(site.value)
    assert isinstance(site, Parameter | Observation)
    distribution = replay(site.distribution)
    value: Any = site.node if isinstance(site, Parameter) else site.value
    if isinstance(value, Node):
        terms = distribution.safe_log_density(replay(value).astype(float))
    else:
        assert isinstance(site, Observation)
        terms = _with_missing(site, distribution, value)
    return jnp.broadcast_to(terms, site.batch_shape)


def _with_missing(site: Observation, distribution: Any, value: np.ndarray) -> Any:
    whole, some = presence(site)
    if whole.all():
        return of_data(distribution, value)
    if (some & ~whole).any():
        return distribution.log_density_with_gaps(value, ~np.isnan(value))
    if not whole.any():
        return np.zeros(whole.shape)
    rows = np.nonzero(whole)

    def take(leaf: Any, trailing: int) -> Any:
        xp = np if isinstance(leaf, np.ndarray) else jnp
        return xp.broadcast_to(leaf, whole.shape + leaf.shape[leaf.ndim - trailing :])[rows]

    terms = of_data(distribution.map_batch(take), value[rows])
    return jnp.zeros(whole.shape).at[rows].set(terms, unique_indices=True)


def total(site: Site, replay: Replay) -> Any:
    terms = jnp.sum(pointwise(site, replay))
    return terms + validity(replay(site.distribution)) if isinstance(site, Variable) else terms
