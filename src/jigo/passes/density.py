"""The log density in unconstrained coordinates, as samplers and optimisers see it."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import Kernel, trace, unpack
from jigo.errors import ModelError
from jigo.ir import (
    Evaluator,
    Shape,
    depends,
    no_start,
    start_region,
    starting_values,
)
from jigo.passes.base import Plan
from jigo.passes.compile_cache import cached_result, shared_kernel
from jigo.passes.likelihood.rows import unreduced
from jigo.passes.marginalise.enumeration import require_marginalised
from jigo.runtime import Cache, float64


class DensityPoint(NamedTuple):
    """The model at one position."""

    evaluator: Evaluator
    #: The log prior density of the position, and the part of it that is Jacobian.
    log_prior: Any
    log_jacobian: Any
    #: For each effect, what the sampler needs to fit its map.
    tables: list[Sequence[Any]]
    #: The part of `log_prior` that is in no sum over discrete parameters.
    log_plain_prior: Any


class Density:
    """The coordinates of a plan laid end to end in one vector, and its log density there.

    Its settings are the precisions of all adaptive transforms, then their intercepts, and then the
    values of held parameters. With a `device`, `posterior` runs there. Kernels that read no rows
    stay on the CPU.

    Attributes:
        parameters: those that have coordinates. `complete` draws the marginalised ones back.
        size: how many numbers make up their values.
        effects: the names of those whose transforms are adaptive.
        standardised: the names of those whose coordinates are about standard normal.
    """

    def __init__(self, plan: Plan, device: str | None = None) -> None:
        self.plan, self.program, self.device = plan, plan.program, device
        self.native, self.held, self.parameters = plan.native, plan.held, plan.parameters
        self.transforms, self.marginals = plan.transforms, plan.marginals
        self.size = sum(site.node.size for site in self.parameters)
        self.program.require_unknowns()
        require_marginalised(self.program, plan.marginals, plan.held)
        if not self.size:
            raise ModelError(
                "Every parameter is discrete, but this method needs continuous ones. Use jg.sample "
                "with its default method."
            )
        self.shapes = [site.free_shape or () for site in self.parameters]
        self.effects = [x.site.name for x in plan.transforms if x.adaptive]
        self.standardised = [s.name for x in plan.transforms if x.standardised for s in x.sites]
        self._effect_sites = [site for site in self.parameters if site.name in self.effects]
        self._empty = [s for s in self.program.parameters if s.discrete and not s.node.size]
        terms = {name: unreduced(site) for name, site in plan.likelihood.items()} | {**plan.terms}
        self.terms = {name: terms[name] for name in self.program.sites if name in terms}

    @functools.cached_property
    def cache(self) -> Cache:
        """The kernels that methods of inference have compiled from this density."""
        return Cache()

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """For each coordinate, the number of its parameter."""
        return np.repeat(np.arange(len(self.shapes)), list(map(math.prod, self.shapes)))

    @functools.cached_property
    def effect_coordinates(self) -> np.ndarray:
        is_effect = np.array([site.name in self.effects for site in self.parameters])
        return np.flatnonzero(is_effect[self.owners])

    @functools.cached_property
    def hyperparameter_coordinates(self) -> np.ndarray:
        """Up to 200 coordinates that are no effects: those of small parameters, and the last."""
        sizes = np.bincount(self.owners)[self.owners]
        sizes[self.effect_coordinates] = 0
        order = np.argsort(sizes, kind="stable")[len(self.effect_coordinates) :]
        return order if len(order) <= 200 else np.concatenate([order[:190], order[-10:]])

    def at(self, free: Sequence[Any], settings: Sequence[Any] = ()) -> DensityPoint:
        """The parameters that one array of unconstrained values for each stands for."""
        blocks = dict(zip((site.name for site in self.parameters), free, strict=True))
        names, count = [site.name for site in self._effect_sites], len(self.effects)
        pulls = {name: (settings[k], settings[count + k]) for k, name in enumerate(names)}
        given = zip(self.held, settings[2 * count :], strict=True)
        values: dict[str, Any] = {site.name: x.astype(site.node.dtype) for site, x in given}
        values |= {site.name: np.empty(site.shape, site.node.dtype) for site in self._empty}
        evaluator, log_prior, log_jacobian, tables = Evaluator(values), 0.0, 0.0, {}
        for transform in self.transforms:
            result = transform(blocks, pulls, evaluator)
            values.update(result.values)
            log_prior, log_jacobian = (
                log_prior + result.log_density,
                log_jacobian + result.log_jacobian,
            )
            tables[transform.site] = result.table
        # Continuous parameters that have summed ones behind them have marginal priors.
        behind = [x for x in self.marginals if any(site in self.parameters for site in x.terms)]
        whole = sum((x.log_density(values, priors_only=True) for x in behind), log_prior)
        return DensityPoint(
            evaluator, whole, log_jacobian, [tables[s] for s in self._effect_sites], log_prior
        )

    def _beyond_plain_prior(self, point: DensityPoint) -> Any:
        sums = sum(marginal.log_density(point.evaluator.parameters) for marginal in self.marginals)
        return sum((term(point.evaluator) for term in self.terms.values()), sums)

    def log_likelihood(self, point: DensityPoint) -> Any:
        """That of the continuous parameters, so it includes the priors of those summed out."""
        total = self._beyond_plain_prior(point)
        if point.log_prior is point.log_plain_prior:
            return total
        return total - (point.log_prior - point.log_plain_prior)

    @property
    def setting_shapes(self) -> list[Shape]:
        effects = [site.free_shape or () for site in self._effect_sites]
        return effects * 2 + [site.shape for site in self.held]

    def _argument_shapes(self) -> list[Shape]:
        return self.shapes + self.setting_shapes

    def log_posterior(self, *arrays: Any) -> Any:
        """For traced unconstrained values of each parameter, followed by the settings."""
        return self._of_arrays(self._log_posterior, *arrays)

    def _of_arrays(self, function: Callable[[DensityPoint], Any], *arrays: Any) -> Any:
        return function(self.at(arrays[: len(self.shapes)], arrays[len(self.shapes) :]))

    def compile(self, function: Any, *, gradient: bool, device: str | None = None) -> Kernel:
        """A kernel for `function(point)`. With `gradient`, that follows the value."""
        count, shapes = len(self.shapes), self._argument_shapes()
        of_arrays = functools.partial(self._of_arrays, function)
        target = jax.value_and_grad(of_arrays, range(count)) if gradient else of_arrays
        try:
            return Kernel(trace(target, shapes), count, native=self.native, device=device)
        except ValueError as error:
            if "Reverse-mode differentiation does not work" not in str(error):
                raise
            raise ModelError(
                "The model has a while_loop, or a fori_loop of unknown length, that JAX cannot "
                "differentiate. Use jax.lax.scan over a fixed number of steps."
            ) from error

    def _shared(self, method: Any, *, gradient: bool, terms: bool = True) -> Kernel:
        """`compile` for a method, by shared code if it can be."""
        if self.native and not self.held:
            # The copy keeps what the method needs, and none of the rows that a rewrite replaced.
            bare = copy.copy(self)
            bare.__dict__ = {k: x for k, x in vars(bare).items() if not hasattr(Density, k)}
            bare.terms = self.terms if terms else {}
            del bare.program, bare.plan
            function = functools.partial(Density._of_arrays, bare, functools.partial(method, bare))
            shapes, count = self._argument_shapes(), len(self.shapes)
            if kernel := shared_kernel(self.program, function, shapes, count, gradient=gradient):
                return kernel
        return self.compile(functools.partial(method, self), gradient=gradient)

    def _log_posterior(self, point: DensityPoint) -> Any:
        return point.log_plain_prior + self._beyond_plain_prior(point)

    def _reported(self, point: DensityPoint) -> list[Any]:
        values = [point.evaluator.parameters[site.name] for site in self.parameters]
        tables = [
            jnp.broadcast_to(table[column], site.free_shape or ())
            for column in range(4)
            for site, table in zip(self._effect_sites, point.tables, strict=True)
        ]
        return [point.log_jacobian, *values, *tables]

    @functools.cached_property
    def posterior(self) -> Kernel:
        """The log posterior density of the position, and its gradient."""
        if self.device:
            return self.compile(self._log_posterior, gradient=True, device=self.device)
        return self._shared(Density._log_posterior, gradient=True)

    @functools.cached_property
    def value(self) -> Kernel:
        """The log posterior density of the position alone."""
        return self._shared(Density._log_posterior, gradient=False)

    @functools.cached_property
    def report(self) -> Kernel:
        """The log Jacobian, each parameter's value, and the effects' tables column by column."""
        return self._shared(Density._reported, gradient=False, terms=False)

    @functools.cached_property
    def region(self) -> np.ndarray:
        """The centre and the half-width of the range in which each coordinate starts."""
        sites = self.parameters
        with float64():
            if depends([s.distribution for s in sites]) & ~depends([s.node for s in sites]):
                evaluator = Evaluator(starting_values(self.program, np.random.default_rng(0)))
                sites = [
                    dataclasses.replace(s, distribution=evaluator(s.distribution)) for s in sites
                ]
            return cached_result(functools.partial(start_region, sites, self.standardised))

    def describe(self) -> list[str]:
        """Lines for `Model.explain` on the backend and the rewrites."""
        kernel, notes = self.posterior, list(self.plan.notes)
        backend = kernel.backend + (f", because {kernel.obstacle}" if kernel.obstacle else "")
        if kernel.backend == "native":
            notes.append("terms that depend on the data alone are computed once")
        if kernel.shares_work and not self.held:
            notes.append(
                "the likelihood is shared among threads when there are more cores than chains"
            )
        rewrites = ["Rewrites:", *(f"  {note}" for note in notes)] if notes else []
        return [f"Backend: {backend}", *rewrites]

    def arguments(self, position: np.ndarray) -> list[Any]:
        """A kernel's arguments for one position, with every effect non-centred."""
        return [*unpack(position, self.shapes), *[0.0] * (2 * len(self.effects))]

    def values(self, position: np.ndarray) -> dict[str, np.ndarray]:
        """Every parameter at one position. Those summed out get their likeliest values there."""
        outputs = self.report(*self.arguments(position))[1:]
        values = {site.name: x[None] for site, x in zip(self.parameters, outputs, strict=False)}
        return {name: x[0, ...] for name, x in self.complete(values, None).items()}

    def no_start(self) -> ModelError:
        """The error for a density that is finite nowhere around `region`."""
        return no_start(self.program, self.values(self.region[0] + 0.1 * self.region[1]))

    def complete(
        self, draws: Mapping[str, np.ndarray], rng: np.random.Generator | None
    ) -> dict[str, np.ndarray]:
        """All parameters, given draws of shape (count, ...) of the continuous ones.

        The others are exact draws from their conditional, or with no `rng` its mode.
        """
        result, count = dict(draws), len(draws[self.parameters[0].name])
        result |= {s.name: np.empty((count, *s.shape), s.node.dtype) for s in self._empty}
        for marginal in self.marginals:
            result |= marginal.draw(draws, count, rng)
        return {site.name: result[site.name] for site in self.program.parameters}

    def split(self, reported: np.ndarray) -> dict[str, np.ndarray]:
        """Parameter values that lie end to end along the last axis, by name."""
        arrays = unpack(reported, [site.shape for site in self.parameters])
        return {site.name: array for site, array in zip(self.parameters, arrays, strict=True)}
