"""Partial non-centring along the eigenvectors of a precision that is too dense to factorise.

If the prior precision is `strength(θ) * Q` with Q fixed, then along each eigenvector of Q the
vector is an independent effect with the spread `(strength * eigenvalue) ** -0.5`. The data hold
the smooth components and leave the rough ones to the prior, so each gets a centring of its own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo.distributions import Flat, MultivariateNormal, Normal
from jigo.ir import Evaluator, Factor, Node, Parameter, Program, TooDense, Value, depends
from jigo.passes.base import Arrays, Pass, Plan, Transform, Transformed
from jigo.passes.gaussian.block import monomials_at, onto_support
from jigo.passes.gaussian.precision import (
    LONGEST_VECTOR,
    Precision,
    QuadraticTerms,
    is_candidate,
    scaled_matrix,
)
from jigo.passes.reparameterise.centring import noise_of

#: A rotation costs the square of the length. Up to this length that is less than the sparse factor
#: costs, if each element of the penalty is tied to at least this many others.
_LONGEST_FIELD, _FEWEST_NEIGHBOURS = 512, 10


@dataclasses.dataclass(frozen=True, eq=False)
class _Field(Transform):
    """A flat parameter under a quadratic penalty, which stays in the plan as it was written."""

    site: Parameter
    #: Of Q, with the vectors as rows.
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    #: The monomial that is the strength.
    atoms: Sequence[tuple[Node, int]]
    factors: np.ndarray
    is_dense: bool

    standardised = adaptive = joint = True

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        u, name = free[self.site.name], self.site.name
        low, high = self.site.distribution.support.limits()
        middle, width = ((low + high) / 2, high - low) if np.isfinite(low).all() else (0.0, 1.0)
        strength = jnp.abs(monomials_at(evaluator, self.atoms, self.factors)[0])
        eigenvalues = self.eigenvalues.reshape(u.shape)
        # The floor keeps the map a bijection even where the factor vanishes.
        floor = np.where(eigenvalues > 0, 1e-100, np.min(width) ** -2.0)
        spread = lax.rsqrt(strength * eigenvalues + floor)
        noise, log_jacobian = noise_of(u, 0.0, spread, *settings[name])
        rotated = ((spread * noise).ravel() @ self.eigenvectors).reshape(u.shape)
        value, bending = onto_support(self.site, middle + rotated)
        log_jacobian += jnp.sum(jnp.log(spread)) + bending
        table = 0.0, spread, noise, -noise * (eigenvalues > 0)
        return Transformed({name: value}, log_jacobian, log_jacobian, table)


@dataclasses.dataclass(frozen=True, eq=False)
class _Correlated(Transform):
    """A multivariate normal whose precision is `scale**power` times a known matrix."""

    site: Parameter
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    loc: Value
    scale: Value
    power: int

    standardised = adaptive = joint = is_dense = True

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        u, name = free[self.site.name], self.site.name
        spread = lax.rsqrt(jnp.asarray(evaluator(self.scale)) ** self.power * self.eigenvalues)
        loc = jnp.broadcast_to(evaluator(self.loc), u.shape)
        centre = loc @ self.eigenvectors.T
        noise, log_jacobian = noise_of(u, centre, spread, *settings[name])
        return Transformed(
            {name: loc + (spread * noise) @ self.eigenvectors},
            jnp.sum(Normal().log_density(noise)) + log_jacobian,
            log_jacobian + jnp.sum(jnp.broadcast_to(jnp.log(spread), u.shape)),
            (centre, spread, noise, -noise),
        )


def _as_field(program: Program, site: Parameter) -> _Field | None:
    own, size = site.node.depends, site.node.size
    factors = {x.name: x for x in program.of(Factor) if depends(x.value) & own}
    if not factors or not is_candidate(site) or not LONGEST_VECTOR < size <= _LONGEST_FIELD:
        return None
    try:
        alone = dataclasses.replace(program, sites={site.name: site, **factors})
        precision = Precision(QuadraticTerms(alone), [site])
        rows, columns, monomials, coefficients = precision.entries()
    except (TooDense, RecursionError):
        return None
    inside, found = rows < size, precision.analysis.monomials
    strength = np.unique(found.table[monomials[inside]], axis=0)
    if len(strength) != 1 or precision.integrated or (rows == columns)[inside].all():
        return None
    penalty = np.zeros((size, size))
    np.add.at(penalty, (rows[inside], columns[inside]), coefficients[inside])
    eigenvalues, vectors = np.linalg.eigh(penalty)
    if not strength.any() or not eigenvalues[0] > -1e-8 * eigenvalues[-1]:
        return None
    eigenvalues[eigenvalues < 1e-13 * eigenvalues[-1]] = 0
    is_dense = 2 * int(np.count_nonzero(np.tril(penalty, -1))) >= _FEWEST_NEIGHBOURS * size
    return _Field(site, eigenvalues, vectors.T.copy(), list(found.atoms), strength, is_dense)


def _as_correlated(site: Parameter) -> _Correlated | None:
    prior: Any = site.distribution
    if site.shape[-1] <= LONGEST_VECTOR or not (found := scaled_matrix(prior, site.shape[-1])):
        return None
    scale, power, precision = found
    if np.count_nonzero(precision) <= _FEWEST_NEIGHBOURS * len(precision) or not depends(scale):
        return None
    eigenvalues, vectors = np.linalg.eigh(precision)
    if not eigenvalues[0] > 1e-13 * eigenvalues[-1]:
        return None
    return _Correlated(site, eigenvalues, vectors.T.copy(), prior.loc, scale, power)


@dataclasses.dataclass
class RotateGaussian(Pass):
    transforms: Sequence[Transform]

    @classmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        if plan.held or plan.marginals:
            return
        program = plan.program
        found: list[_Field | _Correlated | None] = []
        in_priors = depends([site.distribution for site in program.parameters])
        for site in plan.parameters:
            if site.initial is None and not site.node.depends & in_priors:
                kind = type(site.distribution)
                found += [_as_field(program, site)] if kind is Flat else []
                found += [_as_correlated(site)] if kind is MultivariateNormal else []
        transforms = [x for x in found if x]
        strengths = depends([[node for node, _ in getattr(x, "atoms", ())] for x in transforms])
        if any(x.is_dense for x in transforms):
            yield cls([x for x in transforms if not x.site.node.depends & strengths])

    def apply(self, plan: Plan) -> Plan:
        sites = [x.site for x in self.transforms]
        kept = [x for x in plan.transforms if x.site not in sites]
        return dataclasses.replace(plan, transforms=[*kept, *self.transforms])

    def describe(self) -> list[str]:
        how = "centring fitted for each eigenvector of its precision in warm-up"
        return [f"{x.site.name}: {how}" for x in self.transforms]
