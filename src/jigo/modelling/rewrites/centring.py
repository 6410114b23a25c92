"""Hierarchical effects in coordinates that the sampler fits, between centred and non-centred.

A parameter `loc + scale * noise` often goes on to be shifted and scaled again before the data see
it: that is all that a non-centred form is. Following it that far gives the effect
`centre + spread * noise`, whichever way the model was written. `jigo.samplers.effects` gives the
map from the sampled coordinate to the noise, and fits its two settings for each element.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo import distributions
from jigo.modelling.graph import Node, Replay, Step, Value, ancestors, depends, nodes_in
from jigo.modelling.rewrites.rows import VIEWS
from jigo.modelling.sites import Parameter, Program
from jigo.modelling.terms import validity

_UNIVARIATE = (
    distributions.Normal,
    distributions.LogNormal,
    distributions.StudentT,
    distributions.Cauchy,
    distributions.Logistic,
    distributions.Laplace,
)
#: A correlated vector is mapped one element after another, so its code grows with its length.
_LONGEST_VECTOR = 10


class Mapped(NamedTuple):
    value: Any
    #: The log prior density of the sampled coordinates, and the part of it that is Jacobian.
    log_density: Any
    log_jacobian: Any
    #: The centre, the spread, the noise, and the slope of the noise's log prior.
    table: Sequence[Any]


def _noise(u: Any, centre: Any, spread: Any, precision: Any, intercept: Any) -> tuple[Any, Any]:
    """The noise that the coordinate `u` stands for, and the log Jacobian."""
    stretch = 1 + precision * spread * spread
    shrink = lax.rsqrt(stretch)
    noise = shrink * (u + shrink * spread * (intercept - precision * centre))
    return noise, -0.5 * jnp.sum(jnp.log(stretch))


@dataclass(frozen=True)
class Effect:
    """A parameter, and the shifts and scalings that it meets on its way to the data."""

    site: Parameter
    path: Sequence[tuple[str, Value]] = ()

    def map(self, u: Any, precision: Any, intercept: Any, replay: Replay) -> Mapped:
        prior = replay(self.site.distribution)
        if type(prior) is distributions.MultivariateNormal:
            return _map_vector(prior, u, precision, intercept)
        centre, spread = prior.loc, prior.scale
        for op, operand in self.path:
            value = replay(operand)
            value = value.reshape(()) if value.size == 1 else value
            if op in ("add", "sub"):
                centre = centre + value if op == "add" else centre - value
            else:
                value = value if op == "mul" else 1 / value
                centre, spread = centre * value, spread * value
        noise, log_jacobian = _noise(u, centre, spread, precision, intercept)
        logarithmic = type(prior) is distributions.LogNormal
        standard = (distributions.Normal() if logarithmic else prior).replace(
            loc=np.zeros(()), scale=np.ones(())
        )
        value = prior.loc + prior.scale * noise

        def log_prior(noise: Any) -> Any:
            return jnp.sum(standard.log_density(noise))

        slope = -noise if type(standard) is distributions.Normal else jax.grad(log_prior)(noise)
        rescaling = jnp.broadcast_to(jnp.log(prior.scale), u.shape) + (value if logarithmic else 0)
        return Mapped(
            jnp.exp(value) if logarithmic else value,
            log_prior(noise) + log_jacobian + validity(prior),
            log_jacobian + jnp.sum(rescaling),
            (centre, spread, noise, slope),
        )


def _map_vector(prior: Any, u: Any, precision: Any, intercept: Any) -> Mapped:
    """Each element of a correlated vector is an effect, given the ones before it."""
    factor = prior.scale_tril
    if factor is None:
        factor = lax.linalg.cholesky(jnp.asarray(prior.covariance_matrix), symmetrize_input=False)
    loc = jnp.broadcast_to(prior.loc, (*prior.loc.shape[:-1], u.shape[-1]))
    centres, spreads, noises, log_jacobian = [], [], [], 0.0
    for k in range(u.shape[-1]):
        centre = loc[..., k] + sum(factor[..., k, j] * noise for j, noise in enumerate(noises))
        spread = factor[..., k, k]
        noise, change = _noise(u[..., k], centre, spread, precision[..., k], intercept[..., k])
        centres.append(jnp.broadcast_to(centre, noise.shape))
        spreads.append(jnp.broadcast_to(spread, noise.shape))
        noises.append(noise)
        log_jacobian += change
    centre, spread, noise = (jnp.stack(parts, -1) for parts in (centres, spreads, noises))
    log_prior = jnp.sum(distributions.Normal().log_density(noise)) + validity(prior)
    return Mapped(
        centre + spread * noise,
        log_prior + log_jacobian,
        log_jacobian + jnp.sum(jnp.log(spread)),
        (centre, spread, noise, -noise),
    )


def find_effects(program: Program) -> tuple[dict[str, Effect], list[Parameter]]:
    """The effects by name, and all parameters in an order in which they can be computed."""
    parameters = program.parameters
    arguments = [getattr(site, "distribution", None) for site in parameters + program.likelihood]
    roots = nodes_in([arguments, [site.value for site in program.likelihood]])
    users: dict[Node, list[Node | None]] = defaultdict(list)
    for node in ancestors(roots):
        for source in nodes_in(node.step.inputs) if node.step else ():
            users[source].append(node)
    for node in roots:
        users[node].append(None)

    # For each parameter's bit, those of all parameters that must be computed before it.
    needs: dict[int, int] = {}

    def closure(bits: int) -> int:
        for bit, needed in needs.items():
            bits |= needed if bits & bit else 0
        return bits

    for site in parameters:
        needs[site.node.depends] = closure(depends(site.distribution))
    effects = {}
    for site in parameters:
        bit = site.node.depends
        effect = _as_effect(site, users, lambda value, bit=bit: not closure(depends(value)) & bit)
        if effect:
            effects[site.name] = effect
            added = closure(depends([operand for _, operand in effect.path]))
            for other, needed in needs.items():
                needs[other] |= added if other == bit or needed & bit else 0
    return effects, sorted(parameters, key=lambda site: needs[site.node.depends].bit_count())


def _as_effect(site: Parameter, users: Any, independent: Any) -> Effect | None:
    prior: Any = site.distribution
    if not site.node.size or site.initial is not None:
        return None
    if type(prior) is distributions.MultivariateNormal:
        suitable = prior.precision_matrix is None and site.shape[-1] <= _LONGEST_VECTOR
        return Effect(site) if suitable and depends(prior) else None
    if type(prior) not in _UNIVARIATE:
        return None
    path = [] if type(prior) is distributions.LogNormal else _path(site.node, users, independent)
    scales = [x for op, x in path if op in ("mul", "div") and isinstance(x, Node)]
    # Scaling by a parameter that several elements share is the mark of a non-centred form.
    non_centred = scales and all(scale.size < site.node.size for scale in scales)
    return Effect(site, path) if depends([prior.loc, prior.scale]) or non_centred else None


def _path(start: Node, users: Any, independent: Any) -> list[tuple[str, Value]]:
    """The shifts and scalings of `start`, for as long as it has one use and they are its own."""
    path: list[tuple[str, Value]] = []
    node, moved = start, False
    while len(users[node]) == 1 and (user := users[node][0]):
        step: Step = user.step
        if step.name in VIEWS and step.inputs[0] is node:
            node, moved = user, True
            continue
        if step.name not in ("add", "sub", "mul", "div"):
            break
        first, second = step.inputs
        other = second if first is node else first
        while (
            isinstance(other, Node)
            and (inputs := other.made_by("broadcast_in_dim"))
            and inputs[0].size == 1
        ):
            other = inputs[0]
        # Once the elements have moved, only a single number still lines up with them.
        aligned = other.size == 1 or (not moved and user.shape == start.shape)
        if not aligned or not independent(other) or (step.name == "div" and first is not node):
            break
        if step.name == "sub" and first is not node:
            path.append(("mul", np.array(-1.0)))
        path.append(("add" if step.name == "sub" and first is not node else step.name, other))
        node, moved = user, moved or user.shape != start.shape
    return path
