"""`jg.sample(method="metropolis")`: adaptive random-walk Metropolis, or a user's proposal."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from jigo.compiler import PythonKernel
from jigo.errors import ModelError
from jigo.gibbs import require_unimodal_priors
from jigo.mcmc import (
    LARGEST_DENSE,
    RWM_STATS,
    NamedArrays,
    RandomWalkChain,
    Schedule,
    Target,
    ThreadedGroup,
    streams,
)
from jigo.methods.base import PythonChain, SampleConfig, Sampler, generators
from jigo.methods.proposals import Proposal, Proposer
from jigo.modelling import BlackBox, Model
from jigo.passes import COORDINATE_PRESERVING_PASSES
from jigo.runtime import float64, require_count

_WARMUP, _WARMUP_PER_AXIS, _ACCEPT = 1000, 40, 0.4
#: A chain that accepts less than this share of its proposals is as good as stuck.
_LEAST_ACCEPTED = 0.02


def metropolis(
    config: SampleConfig,
    *,
    warmup: int | None = None,
    thin: int = 3,
    target_accept: float = _ACCEPT,
    proposal: Proposal | None = None,
) -> Sampler:
    require_count("thin", thin, 1, 2**31)
    config.require_memory(RWM_STATS.itemsize // 8, 50 * config.model.program.size)
    if proposal is None:
        return _adaptive(config, warmup, thin, target_accept)
    if target_accept != _ACCEPT:
        raise ModelError(
            "target_accept= cannot be used with proposal=, which is not tuned. Leave one out."
        )
    return _proposed(config, Schedule(_WARMUP if warmup is None else warmup, thin), proposal)


def describe(model: Model, method: str, conditionals: Iterable[str]) -> list[str]:
    return model.density(COORDINATE_PRESERVING_PASSES).describe()


def _adaptive(config: SampleConfig, warmup: int | None, thin: int, target_accept: float) -> Sampler:
    require_unimodal_priors(config.model.program, "Metropolis")
    density = config.density(COORDINATE_PRESERVING_PASSES)
    dimension, size = density.region.shape[1], density.size
    if warmup is None:
        warmup = max(_WARMUP, _WARMUP_PER_AXIS * dimension if dimension <= LARGEST_DENSE else 0)
    function, schedule = config.model.function, Schedule(warmup, thin)
    kernel = (
        PythonKernel(function.evaluate, size) if isinstance(function, BlackBox) else density.value
    )
    target = Target(
        kernel,
        density.report,
        size,
        density.region,
        density.effect_coordinates,
        density.hyperparameter_coordinates,
    )
    remedy = "Take a longer warmup=, or look for a density that is finite at single points alone."
    # Threads would only queue for the GIL, and a user's function need not be safe for them.
    threads = not isinstance(kernel, PythonKernel)
    return Sampler(
        density.parameters,
        RWM_STATS,
        streams,
        ThreadedGroup.of(RandomWalkChain, target, schedule, target_accept, threads=threads),
        warmup // thin,
        kernel.backend,
        functools.partial(_check_acceptance, remedy),
        density=density,
    )


def _proposed(config: SampleConfig, schedule: Schedule, proposal: Proposal) -> Sampler:
    proposer = Proposer(config.model, proposal, native=config.native)
    remedy = (
        "Propose shorter steps that stay within each prior's support, and check the correction."
    )
    return Sampler(
        config.model.program.parameters,
        RWM_STATS,
        generators,
        ThreadedGroup.of(_ProposalChain, proposer, schedule, threads=False),
        schedule.warmup // schedule.thin,
        proposer.backend,
        functools.partial(_check_acceptance, remedy),
    )


class _ProposalChain(PythonChain):
    """One chain that moves by a user's proposal. Its budget counts proposals."""

    def __init__(
        self,
        proposer: Proposer,
        schedule: Schedule,
        rng: np.random.Generator,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        super().__init__(schedule.warmup, rng, values, stats)
        self._proposer, self._schedule, self._position = proposer, schedule, proposer.start(rng)
        #: Since the last draw was kept, how many proposals were made and how many accepted.
        self._counts = np.zeros(2, np.int64)
        with float64(), np.errstate(all="ignore"):
            self._log_density = np.array([proposer.log_density(self._position.copy())])

    @property
    def iterations(self) -> int:
        return int(self.state["tuned"]) // self._schedule.thin + self.kept

    def _own_state(self) -> NamedArrays:
        yield "position", self._position
        yield "log_density", self._log_density
        yield "proposals", self._counts

    def run(self, budget: int) -> None:
        state, (warmup, thin) = self.state, self._schedule
        # Proposals often leave the support, where NumPy would warn of the NaN that rejects them.
        with float64(), np.errstate(all="ignore"):
            for _ in range(tuning := max(0, min(budget, warmup - int(state["tuned"])))):
                self._step()
                state["tuned"] += 1
            (made, accepted), kept = self._counts.tolist(), self.kept
            for _ in range(min(budget - tuning, (len(self.values) - kept) * thin - made)):
                made, accepted = made + 1, accepted + self._step()
                if made == thin:
                    self.values[kept] = self._position
                    self.stats[kept] = self._log_density[0], accepted / thin
                    state["kept"] = kept = kept + 1
                    made = accepted = 0
            self._counts[:] = made, accepted

    def _step(self) -> bool:
        trial, correction = self._proposer.propose(self._position, self._rng)
        log_density = self._proposer.log_density(trial.copy())
        log_ratio = log_density - self._log_density.item() + correction
        if (
            accepted := math.isfinite(log_density)
            and log_ratio >= -self._rng.standard_exponential()
        ):
            self._position, self._log_density[0] = trial, log_density
        return bool(accepted)

    def in_bounds(self) -> bool:
        return bool(super().in_bounds() and 0 <= self._counts[0] < self._schedule.thin)


def _check_acceptance(
    remedy: str, stats: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[str]]:
    rates = stats["acceptance_rate"]
    if rates.size and (rate := rates.mean(axis=1).min()) < _LEAST_ACCEPTED:
        return stats, [f"A chain accepted only {rate:.1%} of its proposals. {remedy}"]
    return stats, []
