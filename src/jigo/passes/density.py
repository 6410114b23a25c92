"""The log density in unconstrained coordinates, as samplers and optimisers see it."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import Kernel, Runner, trace, unpack
from jigo.errors import ModelError
from jigo.ir import (
    Evaluator,
    Factor,
    Parameter,
    ParameterState,
    Program,
    Shape,
    depends,
    no_start,
    start_region,
    starting_values,
    terms_with,
    validity,
)
from jigo.passes.compile_cache import cached_result, shared_kernel
from jigo.passes.likelihood.terms import LogTerm, reference_term, rewritten_term
from jigo.passes.marginalise.enumeration import Enumeration, refuse_left_over
from jigo.passes.reparameterise.hierarchy import Hierarchy
from jigo.runtime import float64


class DensityPoint(NamedTuple):
    """The model at one position."""

    replay: Evaluator
    #: The log prior density of the position, and the part of it that is Jacobian.
    log_prior: Any
    log_jacobian: Any
    #: For each effect, what the sampler needs to fit its map.
    tables: list[Sequence[Any]]
    #: The part of `log_prior` that is in no sum over discrete parameters.
    log_plain_prior: Any


class Density:
    """A program's continuous parameters laid end to end in one vector, and its log density there.

    Discrete parameters are summed out by `sums`, and `complete` draws them back. For a step of
    Gibbs, parameters of any kind may be `held`: their values are then the last of the settings.
    Those that are `coupled` move in these coordinates, so an effect's map may depend on them.

    With `centre`, hierarchical effects get coordinates that depend on settings, which the
    sampler fits. The settings are then the precisions of all effects followed by their intercepts.
    With `fields` too, smooth fields count as effects.

    With a `device`, `posterior` runs there. Kernels that read no rows stay on the CPU.
    """

    def __init__(
        self,
        program: Program,
        *,
        rewrite: bool,
        centre: bool,
        native: bool,
        fields: bool = True,
        device: str | None = None,
        sums: Sequence[Enumeration] = (),
        held: Sequence[Parameter] = (),
        coupled: Sequence[Parameter] = (),
    ) -> None:
        self.program, self.native, self.sums, self.held = program, native, sums, held
        self.device = device
        self._reuses = rewrite and native and not sums and not held
        self.parameters = [s for s in program.parameters if not s.discrete and s not in held]
        #: How many numbers make up their values.
        self.size = sum(site.node.size for site in self.parameters)
        program.require_unknowns()
        refuse_left_over(program, sums, held)
        if not self.size:
            raise ModelError(
                "Every parameter is discrete, but this method needs continuous ones. Use jg.sample "
                "with its default method."
            )
        self._in_sums = {site for enumeration in sums for site in enumeration.terms}
        self._others = [site for site in program.parameters if site.discrete or site in held]
        self.shapes = [site.free_shape or () for site in self.parameters]
        hierarchy = self._hierarchy(self.parameters if centre else [], fields, coupled)
        self.fields = hierarchy.fields
        self.effects = hierarchy.effects | self.fields
        self._order = [site for site in hierarchy.order() if site not in self._others]
        #: The parameters whose coordinates depend on the settings.
        self.mapped = self.effects | hierarchy.means
        self._effect_sites = [site for site in self.parameters if site.name in self.effects]
        sites: list[Any] = program.likelihood
        if held:
            moving = terms_with(program, depends([s.node for s in (*self.parameters, *coupled)]))
            sites = [site for site in moving if site not in self.parameters]
        with float64():
            self.terms = {
                site.name: rewritten_term(site)
                if rewrite and site not in held
                else reference_term(site)
                for site in sites
                if site not in self._in_sums
            }

    def _hierarchy(
        self, sites: Sequence[Parameter], fields: bool, coupled: Sequence[Parameter]
    ) -> Hierarchy:
        """The effects among `sites`, with maps that depend on nothing summed out or held."""
        labels = depends([site.node for site in coupled])
        others = depends([site.node for site in self._others]) & ~labels
        sites = [site for site in sites if not depends(site.distribution) & others]
        hierarchy = Hierarchy(
            self.program, sites, self.program.of(Factor) if fields else [], labels
        )
        for name, effect in hierarchy.effects.items() if others else ():
            path = itertools.takewhile(lambda step: not depends(step) & others, effect.path)
            hierarchy.effects[name] = dataclasses.replace(effect, path=list(path))
        for name, mean in hierarchy.means.items() if others else ():
            effects = [hierarchy.effects[effect.site.name] for effect in mean.effects]
            hierarchy.means[name] = dataclasses.replace(mean, effects=effects)
        return hierarchy

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """For each coordinate, the number of its parameter."""
        return np.repeat(np.arange(len(self.shapes)), list(map(math.prod, self.shapes)))

    @functools.cached_property
    def effect_coordinates(self) -> np.ndarray:
        is_effect = np.array([site.name in self.effects for site in self.parameters])
        return np.flatnonzero(is_effect[self.owners])

    def at(self, free: Sequence[Any], settings: Sequence[Any] = ()) -> DensityPoint:
        """The parameters that one array of unconstrained values for each stands for."""
        blocks = dict(zip((site.name for site in self.parameters), free, strict=True))
        names, count = [site.name for site in self._effect_sites], len(self.effects)
        pulls = {name: (settings[k], settings[count + k]) for k, name in enumerate(names)}
        given = zip(self.held, settings[2 * count :], strict=True)
        values: dict[str, Any] = {site.name: x.astype(site.node.dtype) for site, x in given}
        values |= {s.name: np.empty(s.shape, s.node.dtype) for s in self._others if not s.node.size}
        replay, log_prior, log_jacobian, tables = Evaluator(values), 0.0, 0.0, {}
        for site in self._order:
            u = blocks[site.name]
            if site.name in self.mapped:
                mapped = self.mapped[site.name].map(u, pulls, replay)
                values[site.name], density, jacobian, tables[site] = mapped
            elif site in self._in_sums:
                values[site.name], jacobian = self._constrain(site, u, values)
                density = jacobian
            else:
                prior = replay(site.distribution)
                values[site.name], density = prior.unconstrained(u)
                jacobian = prior.support.constrain(u)[1]
                # Arguments that are data may be traced here, but they have been checked.
                density = density + (validity(prior) if depends(site.distribution) else 0.0)
            log_prior, log_jacobian = log_prior + density, log_jacobian + jacobian
        whole = sum(self._summed_priors(values), log_prior)
        return DensityPoint(
            replay, whole, log_jacobian, [tables[s] for s in self._effect_sites], log_prior
        )

    def _constrain(self, site: Parameter, u: Any, values: Mapping[str, Any]) -> tuple[Any, Any]:
        """The value and the log Jacobian of a parameter whose prior is a term of a sum."""
        # The support was shown not to depend on what is summed out, so any values will do.
        anything = {s.name: jnp.zeros(s.shape, s.node.dtype) for s in self._others}
        prior = Evaluator({**anything, **values})(site.distribution)
        return prior.unconstrained(u)[0], prior.support.constrain(u)[1]

    def _summed_priors(self, values: Mapping[str, Any]) -> list[Any]:
        """The marginal priors of continuous parameters that have discrete ones behind them."""
        sums = [e for e in self.sums if any(site in self.parameters for site in e.terms)]
        return [enumeration.log_density(values, priors_only=True) for enumeration in sums]

    def _beyond_plain_prior(self, point: DensityPoint) -> Any:
        sums = sum(enumeration.log_density(point.replay.parameters) for enumeration in self.sums)
        return sum((term.log_density(point.replay) for term in self.terms.values()), sums)

    def log_likelihood(self, point: DensityPoint) -> Any:
        """That of the continuous parameters, so it includes the priors of those summed out."""
        total = self._beyond_plain_prior(point)
        if point.log_prior is point.log_plain_prior:
            return total
        return total - (point.log_prior - point.log_plain_prior)

    @property
    def setting_shapes(self) -> list[Shape]:
        return [site.shape for site in (*self._effect_sites * 2, *self.held)]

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

    def _shared(self, method: Any, terms: Mapping[str, LogTerm], *, gradient: bool) -> Kernel:
        """`compile` for a method that reads only these terms, by shared code where it can be."""
        if self._reuses:
            # The copy keeps what the method needs, and none of the rows that a rewrite replaced.
            bare = copy.copy(self)
            bare.__dict__ = {k: x for k, x in vars(bare).items() if not hasattr(Density, k)}
            bare.terms = {name: LogTerm(term.log_density) for name, term in terms.items()}
            del bare.program
            function = functools.partial(Density._of_arrays, bare, functools.partial(method, bare))
            shapes, count = self._argument_shapes(), len(self.shapes)
            if kernel := shared_kernel(self.program, function, shapes, count, gradient=gradient):
                return kernel
        return self.compile(functools.partial(method, self), gradient=gradient)

    def _log_posterior(self, point: DensityPoint) -> Any:
        return point.log_plain_prior + self._beyond_plain_prior(point)

    def _reported(self, point: DensityPoint) -> list[Any]:
        values = [point.replay.parameters[site.name] for site in self.parameters]
        tables = [
            jnp.broadcast_to(table[column], site.shape)
            for column in range(4)
            for site, table in zip(self._effect_sites, point.tables, strict=True)
        ]
        return [point.log_jacobian, *values, *tables]

    @functools.cached_property
    def posterior(self) -> Kernel:
        """The log posterior density of the position, and its gradient."""
        if self.device:
            return self.compile(self._log_posterior, gradient=True, device=self.device)
        return self._shared(Density._log_posterior, self.terms, gradient=True)

    @functools.cached_property
    def report(self) -> Kernel:
        """The log Jacobian, each parameter's value, and the effects' tables column by column."""
        return self._shared(Density._reported, {}, gradient=False)

    @functools.cached_property
    def region(self) -> np.ndarray:
        """The centre and the half-width of the range in which each coordinate starts."""
        sites = self.parameters
        with float64():
            if depends([s.distribution for s in sites]) & depends([s.node for s in self._others]):
                replay = Evaluator(starting_values(self.program, np.random.default_rng(0)))
                sites = [dataclasses.replace(s, distribution=replay(s.distribution)) for s in sites]
            return cached_result(functools.partial(start_region, sites, list(self.mapped)))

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
        for site in self._others:
            result[site.name] = np.empty((count, *site.shape), site.node.dtype)
        for enumeration in self.sums:
            state = ParameterState(self.program)
            runner = Runner(enumeration.kernel(self.native, best=rng is None), state.packed)
            pairs = zip(enumeration.parameters, runner.outputs, strict=True)
            inputs = [(state.values[site.name], draws[site.name]) for site in self.parameters]
            outputs = [(result[site.name], output) for site, output in pairs]
            for k in range(count):
                for place, values in inputs:
                    place[...] = values[k]
                if rng is not None:
                    rng.random(out=runner.settings[0])
                runner()
                for values, output in outputs:
                    values[k] = output
        return {site.name: result[site.name] for site in self.program.parameters}

    def split(self, reported: np.ndarray) -> dict[str, np.ndarray]:
        """Parameter values that lie end to end along the last axis, by name."""
        arrays = unpack(reported, [site.shape for site in self.parameters])
        return {site.name: array for site, array in zip(self.parameters, arrays, strict=True)}
