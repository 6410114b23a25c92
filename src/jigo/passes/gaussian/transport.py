"""Mapping a block with a normal prior through the sparse factor of a normal approximation.

Each term that is not normal is replaced by pseudo-data on its linear predictor, as in a Laplace
approximation. With the resulting mean m(θ) and precision L D Lᵀ,

    x = m(θ) + L(θ)⁻ᵀ D(θ)^-½ u

makes u nearly standard normal and independent of θ (Kleppe 2019, "Dynamically rescaled Hamiltonian
Monte Carlo"). The pseudo-data are fitted once, before sampling. The map is a bijection for any of
them and the terms stay as they were written, so a poor fit costs only speed.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jigo.approximations import maximise
from jigo.compiler import Runner, unpack
from jigo.ir import Dependence, Evaluator, Node, Parameter, Site, log_prob, positions, start_region
from jigo.passes.base import Arrays, Pass, Plan, Transform, Transformed
from jigo.passes.compile_cache import kernel_for
from jigo.passes.gaussian.block import GaussianBlock, onto_support
from jigo.passes.gaussian.precision import Precision, is_bounded, join
from jigo.passes.gaussian.search import Found, find_block

_ROUNDS, _NEWTON_STEPS, _HALVINGS, _ASCENT_STEPS = 8, 50, 40, 25


class _ThroughFactor(Transform):
    joint = standardised = True

    def __init__(self, block: GaussianBlock) -> None:
        self.site, self.block = block.sites[0], block

    @property
    def sites(self) -> Sequence[Parameter]:
        return self.block.sites

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        factor = self.block.factorise(evaluator)
        u = jnp.concatenate([free[site.name].ravel() for site in self.sites])
        values, log_jacobian = _constrained(self.block, self.block.variables(factor, u))
        log_jacobian += self.block.log_jacobian(factor)
        mapped = Evaluator({**evaluator.parameters, **values})
        log_prior = sum(log_prob.total(site, mapped) for site in self.sites if not is_bounded(site))
        return Transformed(values, log_prior + log_jacobian, log_jacobian)


def _constrained(block: GaussianBlock, x: Any) -> tuple[dict[str, Any], Any]:
    """The values and the log Jacobian."""
    pairs = {s.name: onto_support(s, v) for s, v in zip(block.sites, block.values(x), strict=True)}
    return {name: pair[0] for name, pair in pairs.items()}, sum(x for _, x in pairs.values())


@dataclasses.dataclass
class _Pilot:
    """The functions that fit the pseudo-data. Each takes the other coordinates first."""

    block: GaussianBlock
    transforms: Sequence[Transform]
    #: Those that depend on the block, and those of them that are not normal.
    terms: Sequence[Site]
    others: Sequence[Site]
    predictors: Sequence[Node]

    def _outer(self, free: Sequence[Any]) -> tuple[dict[str, Any], Any]:
        values: dict[str, Any] = {}
        blocks = {x.site.name: u for x, u in zip(self.transforms, free, strict=True)}
        evaluator, total = Evaluator(values), 0.0
        for transform in self.transforms:
            result = transform(blocks, {}, evaluator)
            values.update(result.values)
            total += result.log_density
        return values, total

    def _with(self, values: Arrays, x: Any) -> tuple[Evaluator, Any]:
        own, log_jacobian = _constrained(self.block, x)
        evaluator = Evaluator({**values, **own})
        return evaluator, sum(
            (log_prob.total(term, evaluator) for term in self.terms), log_jacobian
        )

    def laplace(self, *arrays: Any) -> Any:
        """The Laplace approximation to the log marginal, given the coefficients of the matrix."""
        values, log_prior = self._outer(arrays[:-1])
        block = dataclasses.replace(self.block, coefficients=arrays[-1])
        factor = block.factorise(Evaluator(values))
        return (
            log_prior + self._with(values, block.variables(factor))[1] + block.log_jacobian(factor)
        )

    def expansion(self, *arrays: Any) -> list[Any]:
        """The mode for some coefficients, and at a given x the log joint and the pseudo-data."""
        *free, coefficients, x = arrays
        values, block = (
            self._outer(free)[0],
            dataclasses.replace(self.block, coefficients=coefficients),
        )
        evaluator, log_joint = self._with(values, x)
        at = evaluator(list(self.predictors))

        def log_others(predictors: list[Any]) -> Any:
            known = Evaluator(values, dict(zip(self.predictors, predictors, strict=True)))
            return sum(log_prob.total(term, known) for term in self.others)

        precisions, intercepts = [], []
        for k, value in enumerate(at):
            gradient = jax.grad(lambda v, k=k: log_others([*at[:k], v, *at[k + 1 :]]))
            slope, bend = jax.jvp(gradient, [value], [jnp.ones_like(value)])
            precisions.append(jnp.abs(bend))
            intercepts.append(slope + precisions[-1] * value)
        return [
            block.variables(block.factorise(Evaluator(values))),
            log_joint,
            *precisions,
            *intercepts,
        ]


def _fitted(plan: Plan, found: Found) -> GaussianBlock | None:
    """Alternate Newton's method for the block with an ascent in the other parameters."""
    precision, entries, assembly = found
    block = assembly.block(assembly.coefficients(entries))
    if not precision.predictors:
        return block
    transforms = [x for x in plan.transforms if x.site not in block.sites]
    terms = [*block.sites, *plan.likelihood.values()]
    bare = dataclasses.replace(block, coefficients=None)
    pilot = _Pilot(bare, transforms, terms, precision.others, precision.predictors)
    shapes, count = [x.site.free_shape or () for x in transforms], len(transforms)
    arguments = [*shapes, (assembly.count,), (precision.size,)]
    expansion = Runner(
        kernel_for(
            plan.program,
            functools.partial(_Pilot.expansion, pilot),
            arguments,
            count,
            gradient=False,
        )
    )
    coefficients, x = expansion.settings
    position = start_region([x.site for x in transforms], ())[0] if count else np.empty(0)

    def newton() -> bool:
        for place, value in zip(expansion.inputs, unpack(position, shapes), strict=True):
            place[...] = value
        height = float(expansion()[1])
        for _ in range(_NEWTON_STEPS):
            middle = 2 + len(precision.predictors)
            pulls = expansion.outputs[2:middle], expansion.outputs[middle:]
            coefficients[:] = assembly.coefficients(
                join([entries, precision.pseudo_entries(*pulls)])
            )
            start, step = x.copy(), expansion()[0] - x
            for halving in range(_HALVINGS):
                x[:] = start + step / 2**halving
                if (gain := float(expansion()[1]) - height) > -1e-3:
                    break
            else:
                return False
            height += gain
            if gain < 0.1 + 1e-3 * len(x) and not halving:
                break
        # A term with a kink has no curvature to go by.
        return any(x.any() for x in pulls[0])

    if not newton():
        return None
    if count:
        laplace = kernel_for(
            plan.program,
            functools.partial(_Pilot.laplace, pilot),
            arguments[:-1],
            count,
            gradient=True,
        )

        def objective(at: np.ndarray) -> tuple[float, np.ndarray]:
            value, *gradient = laplace(*unpack(at, shapes), coefficients)
            return float(value), np.concatenate([part.ravel() for part in gradient])

        for _ in range(_ROUNDS):
            ones, before = np.ones(len(position)), objective(position)[0]
            result = maximise(
                objective, position, ones, steps=_ASCENT_STEPS, tolerance=0.05, reach=ones
            )
            position = result.top.position
            if not newton():
                return None
            if not result.top.value - before > 0.5:
                break
    return dataclasses.replace(block, coefficients=coefficients.copy())


def _is_separable(precision: Precision) -> bool:
    """Whether each element of a term that is not normal sees one element of each predictor."""
    for node in precision.predictors:
        reach = Dependence({node: positions(node.shape)})
        if any((x := reach.of_term(term)) is None or x.shape[-1] > 1 for term in precision.others):
            return False
    return True


@dataclasses.dataclass
class MapGaussian(Pass):
    block: GaussianBlock

    @classmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        found = None if plan.marginals else find_block(plan, _is_separable, coefficients=False)
        try:
            with np.errstate(all="ignore"):
                block = found and _fitted(plan, found)
        except (TypeError, ValueError):
            # A term has no second derivative. The density's own compilation reports any fault.
            return
        if block:
            yield cls(block)

    def apply(self, plan: Plan) -> Plan:
        kept = [x for x in plan.transforms if x.site not in self.block.sites]
        return dataclasses.replace(plan, transforms=[*kept, _ThroughFactor(self.block)])

    def describe(self) -> list[str]:
        names, size = ", ".join(site.name for site in self.block.sites), len(self.block.ranks)
        return [f"{names}: standardised as a sparse normal block of {size:,}"]
