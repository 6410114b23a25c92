"""Gibbs sampling: `method="gibbs"`, and NUTS for models whose discrete parts cannot be summed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jigo.compiler import Runner
from jigo.errors import ModelError, require_count
from jigo.inference.chains import PythonChain, Request, Sampler, generators
from jigo.inference.gibbs_nuts import NutsStep
from jigo.inference.trajectories import ACCEPT, DEPTH, WARMUP, judge_trajectories
from jigo.modelling.ranges import starting_values
from jigo.modelling.routines import State
from jigo.modelling.starts import no_start
from jigo.modelling.sweep import Sweep
from jigo.modelling.updates import Given, Update
from jigo.samplers import DEEPEST, STATS, Settings

Conditionals = Mapping[str, Callable[[dict[str, Any], np.random.Generator], Any]]
#: A start is drawn this many times, and each gets this many sweeps to become possible.
_ATTEMPTS, _REPAIRS = 20, 50
#: A sweep of fewer instructions spends its time in Python, where threads only hinder each other.
_WORK_FOR_THREADS = 500_000


def gibbs(
    request: Request,
    *,
    warmup: int = WARMUP,
    target_accept: float = ACCEPT,
    max_depth: int = DEPTH,
    conditionals: Conditionals | None = None,
) -> Sampler:
    require_count("max_depth", max_depth, 1, DEEPEST)
    settings, model = Settings(warmup, target_accept, max_depth), request.model
    size = model.program.size
    request.require_memory(len(STATS.names or ()) + size, 3 * warmup * size)
    conditionals = {} if conditionals is None else conditionals
    sweep = model.sweep(
        request.method, conditionals, rewrite=request.rewrite, native=request.native
    )
    given = [Given(model.program, site, conditionals[site.name]) for site in sweep.given]
    updates, density = [*sweep.updates, *given], sweep.density
    kernels = [sweep.joint, *(update.kernel for update in updates if update.kernel)]
    kernels += [density.posterior] if density else []
    return Sampler(
        model.program.parameters,
        STATS if density else np.dtype([("lp", np.float64)]),
        generators,
        functools.partial(_Chain, sweep, updates, settings),
        warmup,
        "native" if all(kernel.backend == "native" for kernel in kernels) else "xla",
        functools.partial(judge_trajectories, density, settings) if density else lambda x: (x, []),
        threads=not given and sum(kernel.cost for kernel in kernels) >= _WORK_FOR_THREADS,
    )


class _Chain(PythonChain):
    """One chain. Its budget counts sweeps."""

    def __init__(
        self,
        sweep: Sweep,
        updates: list[Update],
        settings: Settings,
        rng: np.random.Generator,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        super().__init__(settings.warmup, rng, values, stats)
        self._program, self._warmup = sweep.program, settings.warmup
        self._current = State(sweep.program)
        self._joint = Runner(sweep.joint, self._current.packed)
        self._steps = {update: update.start(self._current, rng) for update in updates}
        with np.errstate(all="ignore"):
            self._start(rng)
        self._nuts = NutsStep(sweep, settings, self._current, rng) if sweep.density else None

    def _start(self, rng: np.random.Generator) -> None:
        """Find possible values. Labels drawn from their priors seldom all suit the data."""
        repairs = [
            step
            for update, step in self._steps.items()
            if update.parameters[0].discrete and not isinstance(update, Given)
        ]
        for _ in range(_ATTEMPTS):
            start = starting_values(self._program, rng)
            for name, value in start.items():
                self._current.values[name][...] = value
            for _ in range(_REPAIRS if repairs else 1):
                if np.isfinite(self._joint()[0]):
                    return
                for step in repairs:
                    step(1.0)
        raise no_start(self._program, start)

    def _own_arrays(self) -> Iterator[np.ndarray]:
        yield self._current.packed
        yield from self._current.scales

    def arrays(self) -> Iterator[np.ndarray]:
        yield from super().arrays()
        if self._nuts:
            yield from self._nuts.chain.arrays()

    def in_bounds(self) -> bool:
        return super().in_bounds() and (not self._nuts or self._nuts.chain.in_bounds())

    def forget_warmup(self) -> None:
        if self._nuts:
            self._nuts.chain.forget_warmup()

    def run(self, budget: int) -> None:
        state, nuts, log_densities = self.state, self._nuts, self.stats["lp"]
        tuned, kept = int(state["tuned"]), self.kept
        with np.errstate(all="ignore"):
            for _ in range(budget):
                if kept >= len(self.values):
                    return
                # NUTS may ask for more warm-up than was planned.
                keeps = nuts() if nuts else tuned >= self._warmup
                log_density = self._sweep(0.0 if keeps else (1 + tuned / 10) ** -0.6)
                if not keeps:
                    state["tuned"] = tuned = tuned + 1
                    continue
                if nuts:
                    self.stats[kept] = nuts.chain.stats[0]
                self.values[kept], log_densities[kept] = self._current.packed, log_density
                state["kept"] = kept = kept + 1

    def _sweep(self, gain: float) -> Any:
        """Take every step but that of NUTS, and return the log density."""
        for step in self._steps.values():
            step(gain)
        log_density = self._joint()[0]
        if not log_density > -np.inf:
            raise self._impossible()
        return log_density

    def _impossible(self) -> ModelError:
        given = [u.parameters[0].name for u in self._steps if isinstance(u, Given)]
        remedy = (
            f"Check that the conditionals of {given} return values that the model allows."
            if given
            else "Check that the posterior is proper, and give priors on the scale of the data."
        )
        return ModelError(
            f"After {self.iterations + 1:,} sweeps the log density is {self._joint()[0]}. {remedy}"
        )
