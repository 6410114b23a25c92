"""The log density in unconstrained coordinates, as samplers and optimisers see it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import Kernel, trace, unpack
from jigo.errors import ModelError
from jigo.modelling.graph import Replay
from jigo.modelling.rewrites import Hierarchy, rewritten, written
from jigo.modelling.sites import Parameter, Program
from jigo.modelling.starts import start_region
from jigo.modelling.terms import validity


class Point(NamedTuple):
    """The model at one position."""

    replay: Replay
    #: The log prior density of the position, and the part of it that is Jacobian.
    log_prior: Any
    log_jacobian: Any
    #: For each effect, what the sampler needs to fit its map.
    tables: list[Sequence[Any]]


class Density:
    """A program's parameters laid end to end in one vector, and its log density there.

    With `centre`, hierarchical effects get coordinates that depend on settings, which the
    sampler fits. The settings are then the precisions of all effects followed by their intercepts.
    """

    def __init__(self, program: Program, *, rewrite: bool, centre: bool, native: bool) -> None:
        self.program, self.native = program, native
        self.parameters = program.parameters
        if not sum(site.node.size for site in self.parameters):
            raise ModelError("The model has nothing to infer. Declare an unknown with jg.param.")
        for site in self.parameters:
            if site.free_shape is None:
                raise ModelError(
                    f"'{site.name}' has the discrete prior {type(site.distribution).__name__}, "
                    "but this method needs gradients. Sum it out with jg.Mixture or jg.HiddenMarkov."
                )
        self.shapes = [site.free_shape or () for site in self.parameters]
        hierarchy = Hierarchy(program, self.parameters if centre else ())
        self.effects, self._order = hierarchy.effects, hierarchy.order()
        #: The parameters whose coordinates depend on the settings.
        self.mapped = hierarchy.effects | hierarchy.means
        self._effect_sites = [site for site in self.parameters if site.name in self.effects]
        with jax.enable_x64(True):
            choose = rewritten if rewrite else written
            self.terms = {site.name: choose(site) for site in program.likelihood}

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """For each coordinate, the number of its parameter."""
        return np.repeat(np.arange(len(self.shapes)), list(map(math.prod, self.shapes)))

    @functools.cached_property
    def effect_coordinates(self) -> np.ndarray:
        is_effect = np.array([site.name in self.effects for site in self.parameters])
        return np.flatnonzero(is_effect[self.owners])

    def at(self, free: Sequence[Any], settings: Sequence[Any] = ()) -> Point:
        """The parameters that one array of unconstrained values for each stands for."""
        blocks = dict(zip((site.name for site in self.parameters), free, strict=True))
        names, count = [site.name for site in self._effect_sites], len(self.effects)
        pulls = {name: (settings[k], settings[count + k]) for k, name in enumerate(names)}
        values: dict[str, Any] = {}
        replay, log_prior, log_jacobian, tables = Replay(values), 0.0, 0.0, {}
        for site in self._order:
            u = blocks[site.name]
            if site.name in self.mapped:
                mapped = self.mapped[site.name].map(u, pulls, replay)
                values[site.name], density, jacobian, tables[site] = mapped
            else:
                prior = replay(site.distribution)
                values[site.name], density = prior.unconstrained(u)
                density, jacobian = density + validity(prior), prior.support.constrain(u)[1]
            log_prior, log_jacobian = log_prior + density, log_jacobian + jacobian
        return Point(replay, log_prior, log_jacobian, [tables[s] for s in self._effect_sites])

    def log_likelihood(self, point: Point) -> Any:
        return sum(term.log_density(point.replay) for term in self.terms.values())

    def compile(self, function: Any, *, gradient: bool) -> Kernel:
        """A kernel for `function(point)`. With `gradient`, that follows the value."""
        count = len(self.shapes)
        shapes = self.shapes + [site.shape for site in self._effect_sites] * 2

        def of_arrays(*arrays: Any) -> Any:
            return function(self.at(arrays[:count], arrays[count:]))

        target = jax.value_and_grad(of_arrays, range(count)) if gradient else of_arrays
        try:
            return Kernel(trace(target, shapes), count, native=self.native)
        except ValueError as error:
            if "Reverse-mode differentiation does not work" not in str(error):
                raise
            raise ModelError(
                "The model has a while_loop, or a fori_loop of unknown length, that JAX cannot "
                "differentiate. Use jax.lax.scan over a fixed number of steps."
            ) from error

    @functools.cached_property
    def posterior(self) -> Kernel:
        """The log posterior density of the position, and its gradient."""
        return self.compile(lambda at: at.log_prior + self.log_likelihood(at), gradient=True)

    @functools.cached_property
    def report(self) -> Kernel:
        """The log Jacobian, each parameter's value, and the effects' tables column by column."""

        def outputs(point: Point) -> list[Any]:
            values = [point.replay.parameters[site.name] for site in self.parameters]
            tables = [
                jnp.broadcast_to(table[column], site.shape)
                for column in range(4)
                for site, table in zip(self._effect_sites, point.tables, strict=True)
            ]
            return [point.log_jacobian, *values, *tables]

        return self.compile(outputs, gradient=False)

    @functools.cached_property
    def region(self) -> np.ndarray:
        """The centre and the half-width of the range in which each coordinate starts."""
        with jax.enable_x64(True):
            return start_region(self.parameters, self.mapped)

    def arguments(self, position: np.ndarray) -> list[Any]:
        """A kernel's arguments for one position, with every effect non-centred."""
        return [*unpack(position, self.shapes), *[0.0] * (2 * len(self.effects))]

    def values(self, position: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.report(*self.arguments(position))[1:]
        return {site.name: value for site, value in zip(self.parameters, outputs, strict=False)}

    def split(self, reported: np.ndarray) -> dict[str, np.ndarray]:
        """Parameter values that lie end to end along the last axis, by name."""
        arrays = unpack(reported, [site.shape for site in self.parameters])
        return {site.name: array for site, array in zip(self.parameters, arrays, strict=True)}

    def owner(self, coordinate: int) -> Parameter:
        return self.parameters[self.owners[coordinate]]
