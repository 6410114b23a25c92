"""Metropolis steps for discrete parameters that have too many values to enumerate."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jigo._typing import Array
from jigo.compiler import Runner
from jigo.distributions import supports
from jigo.gibbs.conditionals import ConditionalDensity, Update, UpdateStep
from jigo.gibbs.coupling import FEW_VALUES
from jigo.ir import (
    ComponentTerms,
    Evaluator,
    Parameter,
    ParameterState,
    Program,
    split_sums,
    terms_with,
    value_range,
)
from jigo.runtime import float64

#: Up to `FEW_VALUES` are proposed uniformly. A random walk over more is tuned to this acceptance.
_ACCEPTANCE = 0.35


class IntegerProposal:
    """Symmetric proposals for whole numbers, with a size of step for each element."""

    def __init__(
        self, program: Program, site: Parameter, state: ParameterState, rng: np.random.Generator
    ) -> None:
        self._rng, self._scales = rng, np.ones(site.shape)
        state.scales.append(self._scales)
        self._low, self._high = (np.broadcast_to(x, site.shape) for x in value_range(program, site))
        self._sizes = self._high - self._low + 1
        self._few = bool(self._sizes.max() <= FEW_VALUES)

    def __call__(self, current: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """New values, and the log ratio that each must exceed to be accepted."""
        rng, shape = self._rng, current.shape
        if self._few:
            jump = 1 + np.floor(rng.random(shape) * (self._sizes - 1))
            # Barker's rule, since Metropolis would flip a fair coin on every single step.
            return self._low + (current - self._low + jump) % self._sizes, rng.logistic(size=shape)
        noise = self._scales * rng.standard_normal(shape)
        new = current + np.copysign(np.ceil(np.abs(noise)), noise)
        inside = (new >= self._low) & (new <= self._high)
        return new, np.where(inside, -rng.standard_exponential(shape), np.inf)

    def tune(self, gain: float, accepted: np.ndarray) -> None:
        np.clip(self._scales * np.exp(gain * (accepted - _ACCEPTANCE)), 0.5, 1e12, self._scales)


class ParallelMetropolis(Update):
    """A Metropolis step for each of the `moving` elements, which share no term, all at once."""

    def __init__(
        self, program: Program, site: Parameter, native: bool, moving: np.ndarray, description: str
    ) -> None:
        super().__init__(program, [site], native)
        self._moving, self._extras, self.description = moving, [moving.shape] * 2, description

    def _outputs(
        self, values: Mapping[str, Array], proposal: Array, threshold: Array
    ) -> list[Array]:
        (site,), moving = self.parameters, self._moving
        units = np.where(moving, np.arange(site.node.size).reshape(site.shape), -1)
        sites = split_sums(terms_with(self.program, site.node.depends))
        partition = ComponentTerms(sites, {site.node: units}, site.node.size)
        current = values[site.name]
        proposal = jnp.where(moving, proposal.astype(current.dtype), current)
        before, after = (
            partition.log_densities(Evaluator({**values, site.name: x}))[0].reshape(site.shape)
            for x in (current, proposal)
        )
        # From an impossible start, any move may lead towards a possible one.
        accepted = jnp.where(before > -np.inf, after - before > threshold, threshold < np.inf)
        return [jnp.where(accepted, proposal, current), accepted]

    def start(self, state: ParameterState, rng: np.random.Generator) -> UpdateStep:
        runner, place = Runner(self.kernel, state.packed), state.values[self.parameters[0].name]
        proposals = IntegerProposal(self.program, self.parameters[0], state, rng)

        def step(gain: float) -> None:
            runner.settings[0][...], runner.settings[1][...] = proposals(place)
            place[...], accepted = runner()
            if gain:
                proposals.tune(gain, accepted)

        return step


class SequentialMetropolis(Update):
    """A Metropolis step for one element after another, or for one pair of counts after another."""

    description = "Metropolis, one element at a time, since they are linked"

    def __init__(
        self,
        program: Program,
        site: Parameter,
        native: bool,
        density: ConditionalDensity,
        counts: bool,
    ) -> None:
        super().__init__(program, [site], native)
        self._density, self._counts = density, counts
        if counts:
            self.description = "Metropolis, moving counts between categories"

    def _outputs(self, values: Mapping[str, Array]) -> list[Array]:
        return [self._density(values)]

    def start(self, state: ParameterState, rng: np.random.Generator) -> UpdateStep:
        runner, place = Runner(self.kernel, state.packed), state.values[self.parameters[0].name]
        flat, result = place.reshape(-1), runner.outputs[0].reshape(1)
        if self._counts:
            return functools.partial(_transfer, runner, place.reshape(-1, place.shape[-1]), rng)
        proposals = IntegerProposal(self.program, self.parameters[0], state, rng)

        def step(gain: float) -> None:
            old, before = place.copy(), float(runner()[0])
            moves = (np.ravel(x).tolist() for x in (old, *proposals(place)))
            for k, (current, proposal, threshold) in enumerate(zip(*moves, strict=True)):
                flat[k] = proposal
                runner()
                after = result.item()
                if after - before > threshold if before > -np.inf else threshold < np.inf:
                    before = after
                else:
                    flat[k] = current
            if gain:
                proposals.tune(gain, place != old)

        return step


def _transfer(runner: Runner, rows: np.ndarray, rng: np.random.Generator, gain: float) -> None:
    """For each category, offer to exchange some of its count with another."""
    before, width = float(runner()[0]), rows.shape[1]
    for row in rows if width > 1 else ():
        for first in range(width):
            pair = [first, (first + int(rng.integers(1, width))) % width]
            old, noise = row[pair], rng.standard_normal()
            amount = np.copysign(np.ceil(abs(noise) * np.sqrt(old.sum())), noise)
            row[pair] = old + np.array([amount, -amount])
            after = float(runner()[0]) if row[pair].min() >= 0 else np.nan
            if after - before > -rng.standard_exponential() or after == before == -np.inf:
                before = after
            else:
                row[pair] = old


def has_fixed_total(site: Parameter) -> bool:
    """Whether the elements of each vector must add up to a given number."""
    found = []
    nodes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), site.distribution)
    with float64():
        jax.eval_shape(lambda prior: found.append(type(prior.support)), nodes)
    return found[0] is supports.Counts
