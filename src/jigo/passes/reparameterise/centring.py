"""Hierarchical effects in coordinates that the sampler fits, between centred and non-centred.

A parameter `loc + scale * noise` often goes on to be shifted and scaled again before the data see
it: that is all that a non-centred form is. Following it that far gives the effect
`centre + spread * noise`, whichever way the model was written. `jigo.mcmc.centring` gives the
map from the sampled coordinate to the noise, and fits its two settings for each element.

The mean of a population has a funnel of its own, since the effects pin it down only as tightly as
they cluster. It gets the same map, with settings that follow from those of the effects.

An effect's table holds the centre, the spread, the noise, and the slope of the noise's log prior.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo.distributions import LogNormal, MultivariateNormal, Normal
from jigo.ir import Evaluator, Node, Parameter, Value, validity
from jigo.passes.base import Arrays, Transform, Transformed


@dataclass(frozen=True)
class Effect(Transform):
    """A parameter, and the shifts and scalings that it meets on its way to the data."""

    site: Parameter
    path: Sequence[tuple[str, Value]] = ()
    standardised = adaptive = True

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        u = free[self.site.name]
        prior, pull = evaluator(self.site.distribution), settings[self.site.name]
        if type(prior) is MultivariateNormal:
            return _map_vector(self.site.name, prior, u, *pull)
        return _map_scalars(self.site.name, prior, u, *self.affine(evaluator)[:2], *pull)

    def affine(self, evaluator: Evaluator, without: Node | None = None) -> tuple[Any, Any, Any]:
        """The centre and the spread. A node that is left out of the centre gets its coefficient."""
        prior: Any = self.site.distribution
        centre, spread, coefficient = 0.0, evaluator(prior.scale), 0.0
        for op, operand in (("add", prior.loc), *self.path):
            if operand is without:
                coefficient = coefficient + (1.0 if op == "add" else -1.0)
                continue
            value = evaluator(operand)
            value = value.reshape(()) if value.size == 1 else value
            if op in ("add", "sub"):
                centre = centre + value if op == "add" else centre - value
            else:
                value = value if op == "mul" else 1 / value
                centre, spread, coefficient = centre * value, spread * value, coefficient * value
        return centre, spread, coefficient


@dataclass(frozen=True)
class ZeroSumEffect(Effect):
    """A `ZeroSum` vector. Each of its free coordinates, which is nearly an element, is an effect.

    Its path has only scalings by single numbers.
    """

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        u, prior = free[self.site.name], evaluator(self.site.distribution)
        spread = scale = jnp.expand_dims(prior.scale, -1) * prior.conditional_scale
        for op, operand in self.path:
            factor = evaluator(operand).reshape(())
            spread = spread * factor if op == "mul" else spread / factor
        noise, log_jacobian = noise_of(u, 0.0, spread, *settings[self.site.name])
        standard = prior.replace(scale=np.ones(()))

        def log_prior(noise: Any) -> Any:
            return standard.unconstrained(noise * prior.conditional_scale)[1]

        unit = np.sum(np.broadcast_to(np.log(prior.conditional_scale), u.shape))
        return Transformed(
            {self.site.name: prior.support.constrain(scale * noise)[0]},
            log_prior(noise) + unit + log_jacobian + validity(prior),
            log_jacobian + jnp.sum(jnp.broadcast_to(jnp.log(scale), u.shape)),
            (0.0, spread, noise, jax.grad(log_prior)(noise)),
        )


@dataclass(frozen=True)
class PopulationMean(Transform):
    """A single number that the centres of `effects` are linear in."""

    site: Parameter
    effects: Sequence[Effect]
    standardised = True

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        u = free[self.site.name]
        # What pulls on each effect pulls on the mean too, less what the effect's noise absorbs.
        total_precision: Any = 0.0
        total_intercept: Any = 0.0
        for effect in self.effects:
            precision, intercept = settings[effect.site.name]
            centre, spread, coefficient = effect.affine(evaluator, without=self.site.node)
            share = coefficient * jnp.square(_shrinkage(precision, spread))
            total_precision += jnp.sum(share * coefficient * precision)
            total_intercept += jnp.sum(share * (intercept - precision * centre))
        prior = evaluator(self.site.distribution)
        return _map_scalars(
            self.site.name, prior, u, prior.loc, prior.scale, total_precision, total_intercept
        )


def _shrinkage(precision: Any, spread: Any) -> Any:
    return lax.rsqrt(1 + precision * spread * spread)


def noise_of(u: Any, centre: Any, spread: Any, precision: Any, intercept: Any) -> tuple[Any, Any]:
    """The noise that the coordinate `u` stands for, and the log Jacobian."""
    shrinkage = _shrinkage(precision, spread)
    noise = shrinkage * (u + shrinkage * spread * (intercept - precision * centre))
    return noise, -0.5 * jnp.sum(jnp.log(1 + precision * spread * spread))


def _map_scalars(
    name: str, prior: Any, u: Any, centre: Any, spread: Any, precision: Any, intercept: Any
) -> Transformed:
    noise, log_jacobian = noise_of(u, centre, spread, precision, intercept)
    logarithmic = type(prior) is LogNormal
    standard = (Normal() if logarithmic else prior).replace(loc=np.zeros(()), scale=np.ones(()))
    value = prior.loc + prior.scale * noise

    def log_prior(noise: Any) -> Any:
        return jnp.sum(standard.log_density(noise))

    slope = -noise if type(standard) is Normal else jax.grad(log_prior)(noise)
    rescaling = jnp.broadcast_to(jnp.log(prior.scale), u.shape) + (value if logarithmic else 0)
    return Transformed(
        {name: jnp.exp(value) if logarithmic else value},
        log_prior(noise) + log_jacobian + validity(prior),
        log_jacobian + jnp.sum(rescaling),
        (centre, spread, noise, slope),
    )


def _map_vector(name: str, prior: Any, u: Any, precision: Any, intercept: Any) -> Transformed:
    """Each element of a correlated vector is an effect, given the ones before it."""
    factor = prior.scale_tril
    if factor is None:
        factor = lax.linalg.cholesky(jnp.asarray(prior.covariance_matrix), symmetrize_input=False)
    loc = jnp.broadcast_to(prior.loc, (*prior.loc.shape[:-1], u.shape[-1]))
    noises: list[Any] = []
    centres, spreads, log_jacobian = [], [], 0.0
    for k in range(u.shape[-1]):
        centre = loc[..., k] + sum(factor[..., k, j] * noise for j, noise in enumerate(noises))
        spread = factor[..., k, k]
        noise, change = noise_of(u[..., k], centre, spread, precision[..., k], intercept[..., k])
        centres.append(jnp.broadcast_to(centre, noise.shape))
        spreads.append(jnp.broadcast_to(spread, noise.shape))
        noises.append(noise)
        log_jacobian += change
    centre, spread, noise = (jnp.stack(parts, -1) for parts in (centres, spreads, noises))
    # The later elements pass their pull on to each noise. Taken for the data's, it would grow
    # without bound as that element's spread shrinks, so it counts as part of the prior's slope.
    passed = (intercept - precision * centre) * jnp.square(_shrinkage(precision, spread))
    slope = jnp.sum(jnp.tril(factor, -1) * passed[..., :, None], axis=-2) - noise
    return Transformed(
        {name: centre + spread * noise},
        jnp.sum(Normal().log_density(noise)) + log_jacobian + validity(prior),
        log_jacobian + jnp.sum(jnp.log(spread)),
        (centre, spread, noise, slope),
    )
