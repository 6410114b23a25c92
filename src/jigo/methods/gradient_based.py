"""NUTS, HMC and Gibbs sampling. NUTS and HMC run within Gibbs if the model needs that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jigo.approximations import find_starts
from jigo.compiler import Runner
from jigo.errors import ModelError
from jigo.gibbs import FEW_VALUES, NutsStep, Sweep, Update, UserUpdate, needs_gibbs
from jigo.ir import Parameter, ParameterState, Program, no_start, starting_values, value_range
from jigo.mcmc import DEEPEST, STATS, HamiltonianSettings, NamedArrays, ThreadedGroup
from jigo.methods.base import PythonChain, SampleConfig, Sampler, generators
from jigo.methods.hamiltonian import (
    ACCEPT,
    DEPTH,
    WARMUP,
    check_trajectories,
    hamiltonian,
    target_of,
)
from jigo.modelling import Model
from jigo.runtime import require_above, require_count

Conditionals = Mapping[str, Callable[[dict[str, Any], np.random.Generator], Any]]
#: A start is drawn this many times, and each gets this many sweeps to become possible.
_ATTEMPTS, _REPAIRS = 50, 50
#: A sweep of fewer instructions spends its time in Python, where threads only hinder each other.
_WORK_FOR_THREADS = 500_000


def nuts(
    config: SampleConfig,
    *,
    warmup: int = WARMUP,
    target_accept: float = ACCEPT,
    max_depth: int = DEPTH,
) -> Sampler:
    require_count("max_depth", max_depth, 1, DEEPEST)
    return _gradient_based(config, HamiltonianSettings(warmup, target_accept, max_depth))


def hmc(
    config: SampleConfig,
    *,
    warmup: int = WARMUP,
    target_accept: float = ACCEPT,
    trajectory_length: float = 2.0,
) -> Sampler:
    length = require_above("trajectory_length", trajectory_length)
    return _gradient_based(config, HamiltonianSettings(warmup, target_accept, DEPTH, length))


def _gradient_based(config: SampleConfig, settings: HamiltonianSettings) -> Sampler:
    if _needs_gibbs(config.model, config.rewrite):
        return within_gibbs(config, settings, {}, conjugate=False)
    return hamiltonian(config, settings)


def _needs_gibbs(model: Model, rewrite: bool = True) -> bool:
    return model.cache.get(("needs Gibbs", rewrite), lambda: needs_gibbs(model.program, rewrite))


def gibbs(
    config: SampleConfig,
    *,
    warmup: int = WARMUP,
    target_accept: float = ACCEPT,
    max_depth: int = DEPTH,
    conditionals: Conditionals | None = None,
) -> Sampler:
    require_count("max_depth", max_depth, 1, DEEPEST)
    conditionals = {} if conditionals is None else conditionals
    if not isinstance(conditionals, Mapping) or not all(map(callable, conditionals.values())):
        raise ModelError(
            f"conditionals={conditionals!r:.60} is not valid. Give a dict from names to "
            "functions, each of which takes (values, rng) and returns one draw."
        )
    settings = HamiltonianSettings(warmup, target_accept, max_depth)
    return within_gibbs(config, settings, conditionals, conjugate=True)


def describe(model: Model, method: str, conditionals: Iterable[str]) -> list[str]:
    if not _needs_gibbs(model):
        return model.density().describe()
    return _describe_sweep(method, _sweep(model, conditionals, False))


def describe_gibbs(model: Model, method: str, conditionals: Iterable[str]) -> list[str]:
    return _describe_sweep(method, _sweep(model, conditionals, True))


def _describe_sweep(method: str, sweep: Sweep) -> list[str]:
    title = "Gibbs sweep:" if method == "gibbs" else f"Gibbs within {method.upper()}:"
    lines = [title, *(f"  {line}" for line in sweep.describe())]
    return lines + (sweep.density.describe() if sweep.density else [])


def _sweep(
    model: Model, given: Iterable[str], conjugate: bool, rewrite: bool = True, native: bool = True
) -> Sweep:
    names, given = [site.name for site in model.program.parameters], list(given)
    if unknown := [name for name in given if name not in names]:
        raise ModelError(
            f"There is a conditional for {unknown[0]!r}, which is no parameter. Choose from "
            f"{names}."
        )
    return model.cache.get(
        ("sweep", frozenset(given), conjugate, rewrite, native),
        lambda: Sweep(model.program, given, conjugate=conjugate, rewrite=rewrite, native=native),
    )


def within_gibbs(
    config: SampleConfig,
    settings: HamiltonianSettings,
    conditionals: Conditionals,
    conjugate: bool,
) -> Sampler:
    """A sweep whose continuous block takes one transition of NUTS or HMC."""
    if config.device:
        raise ModelError(
            "This model has discrete parameters or mixture priors that need Gibbs steps, which run "
            "on the CPU alone. Leave device= out."
        )
    model, warmup = config.model, settings.warmup
    size = model.program.size
    config.require_memory(len(STATS.names or ()) + size, 3 * warmup * size)
    sweep = _sweep(model, conditionals, conjugate, config.rewrite, config.native)
    given = [UserUpdate(sweep.program, site, conditionals[site.name]) for site in sweep.given]
    updates, density = [*sweep.updates, *given], sweep.density
    kernels = [sweep.joint, *(update.kernel for update in sweep.updates)]
    kernels += [density.posterior] if density else []
    kernels += [move.kernel for jump in sweep.jumps for move in jump.moves]
    threads = not given and sum(kernel.cost for kernel in kernels) >= _WORK_FOR_THREADS
    return Sampler(
        model.program.parameters,
        STATS if density else np.dtype([("lp", np.float64)]),
        generators,
        ThreadedGroup.of(_GibbsChain, sweep, updates, settings, threads=threads),
        warmup,
        "native" if all(kernel.backend == "native" for kernel in kernels) else "xla",
        functools.partial(check_trajectories, density, settings) if density else lambda x: (x, []),
        description=_describe_sweep(config.method, sweep),
    )


def _dispersed(
    program: Program, labels: list[Parameter], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Labels that differ from chain to chain, so that R-hat shows any that never changes."""
    chain: int = rng.bit_generator.seed_seq.spawn_key[-1]  # type: ignore[attr-defined]
    values = {}
    for site in labels:
        low, high = value_range(program, site)
        if site.initial is None and (high - low).max() < FEW_VALUES:
            offsets = np.random.default_rng(0).integers(FEW_VALUES, size=site.shape)
            values[site.name] = low + (offsets + chain) % (high - low + 1)
    return values


class _GibbsChain(PythonChain):
    """A Gibbs chain. Its budget counts sweeps."""

    def __init__(
        self,
        sweep: Sweep,
        updates: list[Update],
        settings: HamiltonianSettings,
        rng: np.random.Generator,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        super().__init__(settings.warmup, rng, values, stats)
        self._program, self._warmup = sweep.program, settings.warmup
        self._current = ParameterState(sweep.program)
        self._joint = Runner(sweep.joint, self._current.packed)
        self._steps = {update: update.start(self._current, rng) for update in updates}
        sites = sweep.program.parameters
        declared = [site.name in sweep.declared.sites for site in sites]
        self._declared = np.repeat(declared, [site.node.size for site in sites])
        with np.errstate(all="ignore"):
            self._start(rng, [jump.label for jump in sweep.jumps])
        sweep.constraints.require_movable(self._current)
        target = sweep.density and target_of(sweep.density)
        self._nuts = NutsStep(sweep, target, settings, self._current, rng) if target else None

    def _start(self, rng: np.random.Generator, coupled: list[Parameter]) -> None:
        """Find possible values. Labels drawn from their priors seldom all suit the data."""
        repairs = [
            step
            for update, step in self._steps.items()
            if update.parameters[0].discrete and not isinstance(update, UserUpdate)
        ]

        def valid(attempt: int, width: float) -> list[ParameterState]:
            labels = {} if attempt else _dispersed(self._program, coupled, rng)
            for name, value in starting_values(self._program, rng, labels, width).items():
                self._current.values[name][...] = value
            for _ in range(_REPAIRS if repairs else 1):
                if np.isfinite(self._joint()[0]):
                    return [self._current]
                for step in repairs:
                    step(1.0)
            return []

        if not find_starts(valid, 1, _ATTEMPTS):
            raise no_start(self._program, starting_values(self._program, rng))

    def _own_state(self) -> NamedArrays:
        yield "values", self._current.packed
        yield from ((f"scale {k}", scale) for k, scale in enumerate(self._current.scales))

    def declared_state(self) -> NamedArrays:
        yield from super().declared_state()
        if self._nuts:
            yield from ((f"nuts {name}", x) for name, x in self._nuts.chain.declared_state())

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
                self.values[kept] = self._current.packed[self._declared]
                log_densities[kept] = log_density
                state["kept"] = kept = kept + 1

    def _sweep(self, gain: float) -> np.ndarray:
        """Take every step but that of NUTS, and return the log density."""
        for step in self._steps.values():
            step(gain)
        log_density = self._joint()[0]
        if not log_density > -np.inf:
            raise self._impossible()
        return log_density

    def _impossible(self) -> ModelError:
        given = [u.parameters[0].name for u in self._steps if isinstance(u, UserUpdate)]
        remedy = (
            f"Check that the conditionals of {given} return values that the model allows."
            if given
            else "Check that the posterior is proper, and give priors on the scale of the data."
        )
        return ModelError(
            f"After {self.iterations + 1:,} sweeps the log density is {self._joint()[0]}. {remedy}"
        )
