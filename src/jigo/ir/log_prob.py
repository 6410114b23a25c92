"""The reference log density of each site, as it was written. Every pass must agree with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo._typing import Array
from jigo.distributions import Distribution
from jigo.ir.graph import Evaluator, Node
from jigo.ir.sites import Factor, Observation, Parameter, Program, Site, Variable
from jigo.runtime import float64, require_xla


def validity(distribution: Distribution) -> Array | float:
    """Minus infinity if a parameter of the model has made an argument invalid, and otherwise 0."""
    valid = distribution.valid()
    return 0.0 if valid is True else jnp.where(valid, 0.0, -np.inf)


def of_data(distribution: Distribution, value: Array) -> Array:
    """The log density of data that were checked against the support, if that is known."""
    fixed = distribution.support.fixed
    return distribution.log_density(value) if fixed else distribution.safe_log_density(value)


def presence(site: Observation) -> tuple[np.ndarray, np.ndarray]:
    """For each row of an outcome, whether all of it is present and whether any of it is."""
    present, events = ~np.isnan(np.asarray(site.value)), tuple(range(-site.event_ndim, 0))
    return np.all(present, events), np.any(present, events)


def pointwise(site: Site, evaluator: Evaluator) -> Array:
    """The site's log density for each element of its batch. A missing outcome gives 0."""
    if isinstance(site, Factor):
        return evaluator(site.value)
    assert isinstance(site, Parameter | Observation)
    distribution = evaluator(site.distribution)
    value: Any = site.node if isinstance(site, Parameter) else site.value
    if isinstance(value, Node):
        terms = distribution.safe_log_density(evaluator(value).astype(float))
    else:
        assert isinstance(site, Observation)
        terms = _with_missing(site, distribution, value)
    return jnp.broadcast_to(terms, site.batch_shape)


def _with_missing(site: Observation, distribution: Any, value: np.ndarray) -> Array:
    whole, some = presence(site)
    if whole.all():
        return of_data(distribution, value)
    if (some & ~whole).any():
        return distribution.log_density_with_gaps(value, ~np.isnan(value))
    if not whole.any():
        return np.zeros(whole.shape)
    rows = np.nonzero(whole)

    def take(leaf: Array, trailing: int) -> Array:
        xp = np if isinstance(leaf, np.ndarray) else jnp
        return xp.broadcast_to(leaf, whole.shape + leaf.shape[leaf.ndim - trailing :])[rows]

    terms = of_data(distribution.map_batch(take), value[rows])
    return jnp.zeros(whole.shape).at[rows].set(terms, unique_indices=True)


def total(site: Site, evaluator: Evaluator) -> Array:
    terms = jnp.sum(pointwise(site, evaluator))
    return terms + validity(evaluator(site.distribution)) if isinstance(site, Variable) else terms


def joint(program: Program, values: Mapping[str, Array]) -> jax.Array:
    """The sum of all terms, for traced values of the parameters."""
    evaluator, sites = Evaluator(values), program.parameters + program.likelihood
    parts = jnp.array([total(site, evaluator) for site in sites])
    # A value outside its support can make a later term NaN, but the answer is -inf.
    invalid = [
        validity(evaluator(site.distribution)) for site in sites if isinstance(site, Variable)
    ]
    impossible = (parts == -np.inf).any() | (sum(invalid) == -np.inf)
    return jnp.where(impossible, -np.inf, parts.sum())


def signature(program: Program, values: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """For each term: its log density at these values, and a checksum of its support.

    Fingerprints use it. It runs in NumPy, since tracing takes longer than a small fit.
    """
    if any(map(has_own_family, program.of(Variable))):
        # Such a family is written in `jax.numpy`, which here runs at once.
        require_xla()
    sites = program.parameters
    evaluator = Evaluator(
        {s.name: np.array(values[s.name], s.node.dtype).reshape(s.shape) for s in sites}
    )
    with float64(), np.errstate(all="ignore"):
        return {
            site.name: (float(np.asarray(_known(site, evaluator)).sum()), _inside(site, evaluator))
            for site in sites + program.likelihood
        }


def has_own_family(site: Site) -> bool:
    """Whether the site's distribution is, or contains, a family that the user defined."""
    parts = jax.tree.leaves(getattr(site, "distribution", None), _is_user_defined)
    return any(map(_is_user_defined, parts))


def _is_user_defined(value: Any) -> bool:
    return isinstance(value, Distribution) and not value.is_builtin


def _known(site: Parameter | Observation | Factor, evaluator: Evaluator) -> Array:
    """The terms of `pointwise` that are not missing, for NumPy values."""
    value = np.asarray(evaluator(site.node if isinstance(site, Parameter) else site.value), float)
    if isinstance(site, Factor):
        return value
    distribution, whole = evaluator(site.distribution), np.ones(site.batch_shape, bool)
    if isinstance(site, Observation) and isinstance(site.value, np.ndarray):
        whole, some = presence(site)
        if (some & ~whole).any():
            return distribution.log_density_with_gaps(value, ~np.isnan(value))
    return np.broadcast_to(distribution.safe_log_density(value), site.batch_shape)[whole]


def _inside(site: Site, evaluator: Evaluator) -> float:
    if not isinstance(site, Parameter) or site.free_shape is None:
        return 0.0
    value = evaluator(site.distribution).support.constrain(np.full(site.free_shape, 0.3))[0]
    return float(np.asarray(value).sum())
