"""Gibbs sampling: `method="gibbs"`, and NUTS for models whose discrete parts cannot be summed."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from jigo.errors import ModelError, require_count
from jigo.inference.chains import Request, Result, run
from jigo.inference.gibbs_nuts import NutsStep
from jigo.inference.trajectories import trajectory_doubts
from jigo.modelling.ranges import starting_values
from jigo.modelling.routines import Routine, State
from jigo.modelling.starts import no_start
from jigo.modelling.sweep import Sweep
from jigo.modelling.updates import Given, Update
from jigo.samplers import DEEPEST, STATS, Settings

Conditionals = Mapping[str, Callable[[dict[str, Any], np.random.Generator], Any]]
_SLICE_SECONDS = 0.05
#: A start is drawn this many times, and each gets this many sweeps to become possible.
_ATTEMPTS, _REPAIRS = 20, 50
#: A sweep of fewer instructions spends its time in Python, where threads only hinder each other.
_WORK_FOR_THREADS = 500_000


def gibbs(
    request: Request,
    *,
    warmup: int = 300,
    target_accept: float = 0.8,
    max_depth: int = 10,
    conditionals: Conditionals | None = None,
) -> Result:
    require_count("max_depth", max_depth, 1, DEEPEST)
    settings, model = Settings(warmup, target_accept, max_depth), request.model
    request.require_memory(len(STATS.names or ()) + request.size, 3 * warmup * request.size)
    conditionals = {} if conditionals is None else conditionals
    sweep = model.sweep(
        request.method, conditionals, rewrite=request.rewrite, native=request.native
    )
    given = [Given(model.program, site, conditionals[site.name]) for site in sweep.given]
    updates, shape = [*sweep.updates, *given], (request.chains, request.draws)

    values, log_densities = np.empty((*shape, request.size)), np.empty(shape)
    stats = np.empty(shape, STATS)
    rngs = np.random.default_rng(request.seed).spawn(request.chains)
    chains = [
        _Chain(sweep, updates, settings, *parts)
        for parts in zip(rngs, values, log_densities, stats, strict=True)
    ]
    kernels = [sweep.joint, *(update.kernel for update in updates if update.kernel)]
    kernels += [sweep.density.posterior] if sweep.density else []
    if given or sum(kernel.cost for kernel in kernels) < _WORK_FOR_THREADS:
        request = request._replace(cores=1)
    kept, messages = run(request, chains, warmup + request.draws)

    recorded = {"lp": log_densities[kept]}
    if sweep.density:
        stats = stats[kept]
        recorded |= {name: stats[name] for name in STATS.names or () if name not in recorded}
        recorded["diverging"] = recorded.pop("culprit") >= 0
        messages += trajectory_doubts(sweep.density, stats, settings)
    backend = "native" if all(kernel.backend == "native" for kernel in kernels) else "xla"
    values = values[kept]
    return Result(State.split(model.program, values), recorded, backend, messages, values)


class _Chain:
    """One chain, with what `run_chains` needs of it."""

    failed = False

    def __init__(
        self,
        sweep: Sweep,
        updates: list[Update],
        settings: Settings,
        rng: np.random.Generator,
        values: np.ndarray,
        log_densities: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        self._program, self._warmup = sweep.program, settings.warmup
        self._values, self._log_densities = values, log_densities
        self._current = State(sweep.program)
        self._joint = Routine(sweep.joint, self._current)
        self._steps = {update: update.start(self._current, rng) for update in updates}
        with np.errstate(all="ignore"):
            self._start(rng)
        self._nuts = NutsStep(sweep, settings, self._current, rng, stats) if sweep.density else None
        self.state = {"tuned": 0, "kept": 0}
        # Each routine checks its own kernel, and none has helper threads.
        idle = SimpleNamespace(shares_work=False, backend="native", check=lambda: None)
        self.target = SimpleNamespace(density=idle, report=idle)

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

    @property
    def iterations(self) -> int:
        return min(self.state["tuned"], self._warmup) + self.state["kept"]

    @property
    def finished(self) -> bool:
        return self.state["kept"] == len(self._values)

    def advance(self) -> None:
        """Sweep for one slice of time."""
        end = time.perf_counter() + _SLICE_SECONDS
        with np.errstate(all="ignore"):
            while not self.finished and time.perf_counter() < end:
                self._sweep()

    def _sweep(self) -> None:
        tuned, kept = self.state["tuned"], self.state["kept"]
        # NUTS may ask for more warm-up than was planned.
        keeps = self._nuts() if self._nuts else tuned >= self._warmup
        gain = 0.0 if keeps else (1 + tuned / 10) ** -0.6
        for step in self._steps.values():
            step(gain)
        log_density = self._joint()[0]
        if not log_density > -np.inf:
            raise self._impossible()
        if keeps:
            self._values[kept], self._log_densities[kept] = self._current.packed, log_density
        self.state["kept" if keeps else "tuned"] += 1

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
