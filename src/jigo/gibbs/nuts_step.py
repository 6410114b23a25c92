"""One transition of NUTS as a step of a Gibbs sweep."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import numpy as np

from jigo.compiler import Runner, unpack
from jigo.gibbs.jump_step import JumpStep
from jigo.gibbs.sweep import Sweep
from jigo.ir import ParameterState, no_start
from jigo.mcmc import (
    NEW,
    SOURCES,
    STATS,
    HamiltonianChain,
    HamiltonianSettings,
    Target,
    Workspace,
    call,
    evaluate,
    match_precisions,
    pointer,
    streams,
)
from jigo.runtime import cached


def _compile(sources: str) -> Any:
    @cached
    def refresh(
        workspace: np.ndarray,
        layout: Workspace,
        states: np.ndarray,
        precisions: np.ndarray,
        report: bool,
    ) -> None:
        """Compute the report at the chain's position, or else the density and its gradient."""
        sources  # noqa: B018
        memory: Any = pointer(workspace)
        state = states[0]
        point = layout.slots + state.slot * layout.slot_size
        if report:
            call(layout.report, memory, point, layout.settings, layout.reported, layout.scratch)
        else:
            match_precisions(memory, layout, state.rank, precisions)
            evaluate(memory, layout, state.rank, point)

    return refresh


_refresh = _compile(SOURCES)


class NutsStep:
    """Moves the parameters of `sweep.density` in `state`, and adapts just as NUTS does alone."""

    def __init__(
        self,
        sweep: Sweep,
        target: Target,
        settings: HamiltonianSettings,
        state: ParameterState,
        rng: np.random.Generator,
    ) -> None:
        assert sweep.density is not None
        self._density = density = sweep.density
        # Correlations that change with the labels cannot be in the metric.
        changing = any(move.coordinates.shape[1] > 1 for j in sweep.jumps for move in j.moves)
        self._state, target = state, dataclasses.replace(target, diagonal=changing)
        if sweep.jumps:
            # One step size must serve labels that warm-up has seldom seen.
            settings = dataclasses.replace(settings, target_accept=max(0.9, settings.target_accept))
        stream = streams(int(rng.integers(2**63)), 1)[0]
        #: It keeps its latest draw alone.
        self.chain = chain = HamiltonianChain(
            target, settings, stream, np.empty((1, target.reported)), np.empty(1, STATS)
        )
        memory, layout = chain.workspace, chain.layout
        held = unpack(memory[layout.settings :], density.posterior.setting_shapes)
        self._held = [
            (place, state.values[site.name])
            for site, place in zip(density.held, held[2 * len(density.effects) :], strict=True)
        ]
        reported = density.split(memory[layout.reported + 1 :])
        self._moved = [(state.values[name], value) for name, value in reported.items()]
        self._supports = [
            (site, Runner(kernel, state.packed)) for site, kernel in sweep.moving_supports
        ]
        self._precisions = np.zeros(layout.dimension)
        given = memory[layout.settings : layout.settings + density.posterior.sizes[1]]
        self._jumps = [JumpStep(jump, density, state, given, rng) for jump in sweep.jumps]

    def __call__(self) -> bool:
        """Take one step, and say whether warm-up was over before it."""
        chain = self.chain
        for place, value in self._held:
            place[...] = value
        if chain.state["phase"] != NEW:
            self._follow_bounds()
            self._precisions[:] = 0
            for jump in self._jumps:
                jump.write_precisions(self._precisions)
            _refresh(chain.workspace, chain.layout, chain.states, self._precisions, False)
        chain.state["kept"] = 0
        # A budget of one gradient is spent by any transition.
        chain.run(1)
        if chain.failed:
            program = self._density.program
            raise no_start(program, ParameterState.split(program, self._state.packed))
        keeps, refits = chain.kept > 0, chain.state["window"] < len(chain.windows)
        for jump in self._jumps:
            jump(self.chain.position, 0.0 if keeps else 1.0 if refits else 0.1)
        if self._jumps or not keeps:
            _refresh(chain.workspace, chain.layout, chain.states, self._precisions, True)
        chain.check()
        for place, value in self._moved:
            place[...] = value
        return keeps

    def _follow_bounds(self) -> None:
        """Where another step has moved a bound, the same value has new coordinates."""
        density = self._density
        for site, runner in self._supports:
            prior = jax.tree.unflatten(jax.tree.structure(site.distribution), runner())
            free = unpack(self.chain.position, density.shapes)[density.parameters.index(site)]
            found = prior.support.unconstrain(self._state.values[site.name])
            # A value that has rounded to a bound stands for one just inside it.
            free[...] = np.nan_to_num(found, posinf=36.0, neginf=-36.0)
