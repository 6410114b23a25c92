"""Integrating out a block that is normal given the other parameters, and drawing it back.

With x̂ the conditional mode and Q the precision, Laplace's formula is exact:

    log p(θ) = log p(x̂, θ) - ½ log det Q + (n / 2) log 2π.

The terms are evaluated at x̂ as they were written. Rounding in x̂ can then only lower the result,
whereas completing the square would cancel, and the gradient needs no derivative of x̂.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from jigo.approximations import BatchEvaluator
from jigo.compiler import Kernel, unpack
from jigo.ir import Evaluator, Parameter, Program, Site, depends, log_prob
from jigo.passes.base import Arrays, Pass, Plan, Transform, Transformed
from jigo.passes.compile_cache import kernel_for
from jigo.passes.gaussian.block import GaussianBlock
from jigo.passes.gaussian.precision import Precision, is_bounded
from jigo.passes.gaussian.search import find_block
from jigo.runtime import ranges, stacked, streams

#: Draws are made in chunks of about this many numbers.
_CHUNK = 2**18


class _AtMode(Transform):
    """It has no coordinates, and puts the block at its conditional mode."""

    joint = standardised = True

    def __init__(self, block: GaussianBlock) -> None:
        self.site, self.block = block.sites[0], block

    @property
    def sites(self) -> Sequence[Parameter]:
        return []

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        block, factor = self.block, self.block.factorise(evaluator)
        arrays = block.values(block.variables(jax.lax.stop_gradient(factor)))
        values = {site.name: x for site, x in zip(block.sites, arrays, strict=True)}
        at_mode = Evaluator({**evaluator.parameters, **values})
        volume = block.log_jacobian(factor) + 0.5 * len(block.ranks) * math.log(2 * math.pi)
        return Transformed(
            values, sum(log_prob.total(s, at_mode) for s in block.sites) + volume, 0.0
        )


class _Conditional:
    """Draws of the block given the other parameters. Its terms stay in the plan."""

    terms: Sequence[Site] = ()

    def __init__(self, program: Program, block: GaussianBlock) -> None:
        self.parameters, self._program, self._block = block.sites, program, block
        self.cost = block.matrix.cost
        bits = depends([node for node, _ in block.atoms])
        self._given = [site for site in program.parameters if site.node.depends & bits]

    def __getstate__(self) -> dict[str, Any]:
        # The compile cache pickles a density, whose code needs no more of this.
        return {"parameters": self.parameters}

    def log_density(self, values: Arrays, priors_only: bool = False) -> Any:
        return 0.0

    @functools.cached_property
    def _kernel(self) -> Kernel:
        function = functools.partial(_drawn, self._block, [site.name for site in self._given])
        shapes = [*(site.shape for site in self._given), self._block.ranks.shape]
        return kernel_for(self._program, function, shapes, len(self._given), gradient=False)

    def draw(self, draws: Arrays, count: int, rng: np.random.Generator | None) -> Arrays:
        size, kernel = len(self._block.ranks), self._kernel
        given = np.hstack(
            [np.empty((count, 0)), *(draws[s.name].reshape(count, -1) for s in self._given)]
        )
        chunks = ranges(count, max(1, _CHUNK // size))
        stream = rng and streams(rng, chunks)

        def compute(rows: slice) -> np.ndarray:
            shape = rows.stop - rows.start, size
            noise = stream(rows).standard_normal(shape) if stream else np.zeros(shape)
            return BatchEvaluator(kernel).outputs(given[rows], noise)

        arrays = unpack(stacked(chunks, (size,), compute), [s.shape for s in self.parameters])
        return {site.name: x for site, x in zip(self.parameters, arrays, strict=True)}


def _drawn(block: GaussianBlock, names: Sequence[str], *arrays: Any) -> list[Any]:
    factor = block.factorise(Evaluator(dict(zip(names, arrays, strict=False))))
    return block.values(block.variables(factor, arrays[-1]))


@dataclasses.dataclass
class IntegrateGaussian(Pass):
    block: GaussianBlock

    @classmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        def is_normal(precision: Precision) -> bool:
            others_remain = len(precision.sites) < len(plan.parameters)
            return (
                others_remain and not precision.others and not any(map(is_bounded, precision.sites))
            )

        if found := find_block(plan, is_normal, coefficients=True):
            yield cls(found.assembly.block(found.assembly.coefficients(found.entries)))

    def apply(self, plan: Plan) -> Plan:
        kept = [x for x in plan.transforms if x.site not in self.block.sites]
        return dataclasses.replace(
            plan,
            transforms=[*kept, _AtMode(self.block)],
            marginals=[*plan.marginals, _Conditional(plan.program, self.block)],
        )

    def describe(self) -> list[str]:
        names, size = ", ".join(site.name for site in self.block.sites), len(self.block.ranks)
        return [
            f"{names}: integrated out as a sparse normal block of {size:,}, and drawn back exactly"
        ]
