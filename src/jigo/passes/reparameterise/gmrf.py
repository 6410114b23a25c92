"""Random walks, seasons and other smooth fields that are written as a factor on a flat prior.

Such a factor is `-strength * (x @ Q @ x) / 2` plus terms without x, where Q is fixed and the
strength depends on other parameters. Along each eigenvector of Q the field is then an independent
effect with the spread `(strength * eigenvalue) ** -0.5`. The data hold the smooth ones and leave
the rough ones to the prior, so each gets a centring of its own.

The form is recognised from the factor's gradient at a few points, which proves nothing. It need
not: the map is a bijection whatever the factor is, and the factor stays as it was written.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo.compiler import Kernel, trace
from jigo.distributions import Flat
from jigo.distributions.special import log_sigmoids
from jigo.ir import Evaluator, Factor, Parameter, depends
from jigo.passes.base import Arrays, Transform, Transformed
from jigo.passes.reparameterise.centring import noise_of
from jigo.runtime import float64

#: The change of basis costs the square of the size, and soon more than it saves.
_SMALLEST, _LARGEST = 12, 512
_TOLERANCE = 1e-8
#: The map onto an interval bends within about one part in this many of each end.
_SHARPNESS = 50


@dataclass(frozen=True, eq=False)
class GMRF(Transform):
    """A parameter, the factor that makes it smooth, and the parameters that say how smooth."""

    site: Parameter
    factor: Factor
    scales: Sequence[Parameter]
    #: Of Q in the unconstrained coordinates, with the largest eigenvalue 1 and the vectors as rows.
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray

    standardised = adaptive = True

    def __call__(self, given: Arrays, settings: Arrays, replay: Evaluator) -> Transformed:
        u = given[self.site.name]
        penalised = (self.eigenvalues > 0).reshape(u.shape)
        stiffness = self._strength(replay.parameters) * self.eigenvalues.reshape(u.shape)
        # The floor keeps the map a bijection even where the factor vanishes.
        spread = lax.rsqrt(stiffness + jnp.where(penalised, 1e-100, 1.0))
        noise, log_jacobian = noise_of(u, 0.0, spread, *settings[self.site.name])
        free = ((spread * noise).ravel() @ self.eigenvectors).reshape(u.shape)
        value, constraining = _constrain(self.site, free)
        log_jacobian += jnp.sum(jnp.log(spread)) + constraining
        return Transformed(
            [value], log_jacobian, log_jacobian, (0.0, spread, noise, -noise * penalised)
        )

    def _strength(self, values: Mapping[str, Any]) -> Any:
        origin, slope = _origin(self.site)
        roughest = slope * self.eigenvectors[-1].reshape(self.site.shape)

        def penalty(x: Any) -> Any:
            return jnp.sum(Evaluator({**values, self.site.name: x})(self.factor.value))

        return jnp.abs(jax.jvp(penalty, [origin + roughest], [roughest])[1])


def _constrain(site: Parameter, u: Any) -> tuple[Any, Any]:
    """The value and the log Jacobian. Between two bounds the map is straight but for its ends.

    A logistic curve would bend every ridge that the field's level shares with other parameters.
    """
    support = site.distribution.support
    if support.low is None:
        return u, 0.0
    width = support.high - support.low
    above_low, below_low = log_sigmoids(_SHARPNESS * (u + 0.5))
    _, below_high = log_sigmoids(_SHARPNESS * (u - 0.5))
    value = support.low + width * (below_high - below_low) / _SHARPNESS
    log_slope = jnp.log(-np.expm1(-_SHARPNESS) * width) + above_low + below_high
    return jnp.clip(value, support.low, support.high), jnp.sum(log_slope)


def _origin(site: Parameter) -> tuple[np.ndarray, np.ndarray]:
    """The value at the origin of the unconstrained coordinates, and its slope there."""
    support, ones = site.distribution.support, np.ones(site.shape)
    if support.low is None:
        return 0 * ones, ones
    return ones * (support.low + support.high) / 2, ones * (support.high - support.low)


def as_gmrf(site: Parameter, factor: Factor, others: Sequence[Parameter]) -> GMRF | None:
    """`site` as a field, if `factor` is a quadratic penalty on it that some of `others` scale."""
    prior, size, bits = site.distribution, site.node.size, depends(factor.value)
    if type(prior) is not Flat or depends(prior) or not _SMALLEST <= size <= _LARGEST:
        return None
    if (prior.support.low is None) != (prior.support.high is None):
        # One bound means a log scale, on which the penalty is nowhere near quadratic.
        return None
    scales = [s for s in others if s.node.depends & bits and s.node.size < _SMALLEST]
    if not scales or bits != depends([s.node for s in (site, *scales)]):
        return None
    if (penalty := _penalty_matrix(site, factor, scales)) is None:
        return None
    slope = _origin(site)[1].ravel()
    eigenvalues, vectors = np.linalg.eigh(slope[:, None] * penalty * slope)
    if not eigenvalues[0] > -_TOLERANCE * eigenvalues[-1]:
        return None
    eigenvalues = np.where(eigenvalues > 1e-13 * eigenvalues[-1], eigenvalues / eigenvalues[-1], 0)
    return GMRF(site, factor, scales, eigenvalues, np.ascontiguousarray(vectors.T))


def _penalty_matrix(
    site: Parameter, factor: Factor, scales: Sequence[Parameter]
) -> np.ndarray | None:
    """A multiple of Q, if the factor has that form and ties the elements to one another."""
    names = [s.name for s in (site, *scales)]

    def penalty(*values: Any) -> Any:
        return -jnp.sum(Evaluator(dict(zip(names, values, strict=True)))(factor.value))

    try:
        with float64():
            kernel = Kernel(trace(jax.grad(penalty), [s.shape for s in (site, *scales)]), 1)
    except ValueError:
        # The density's own compilation reports what cannot be differentiated.
        return None
    rng, (origin, _) = np.random.default_rng(0), _origin(site)
    first, second = (_somewhere(scales, rng) for _ in range(2))

    def gradient(step: np.ndarray, values: Sequence[np.ndarray]) -> np.ndarray:
        return kernel(origin + step.reshape(site.shape), *values)[0].ravel()

    matrix = np.array([gradient(step, first) for step in np.eye(origin.size)])
    step = rng.normal(size=origin.size)
    with np.errstate(all="ignore"):
        expected, found = matrix @ step, gradient(step, second)
        ratio = (found @ expected) / (expected @ expected)
        misfit = np.abs(found - ratio * expected).max() / np.abs(found).max()
    ties = np.count_nonzero(matrix) > np.count_nonzero(np.diag(matrix))
    return matrix if ties and misfit < _TOLERANCE < abs(ratio - 1) and ratio > 0 else None


def _somewhere(sites: Sequence[Parameter], rng: np.random.Generator) -> list[np.ndarray]:
    """Values that are likely to be valid: from a fixed prior's support, or else positive."""
    return [
        rng.uniform(0.2, 0.8, site.shape)
        if depends(site.distribution)
        else site.distribution.support.constrain(rng.uniform(0.2, 0.8, site.free_shape))[0]
        for site in sites
    ]
