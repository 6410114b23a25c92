"""`jg.sample(method="metropolis")`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jigo.compiler import Kernel
from jigo.errors import ModelError, require_count
from jigo.inference.chains import Request, Result, run
from jigo.inference.proposals import Proposal, Proposer
from jigo.inference.shared import kept
from jigo.modelling.black_box import BlackBox
from jigo.modelling.density import Density
from jigo.modelling.starts import no_start
from jigo.samplers import Target, streams
from jigo.samplers.callback import Callback
from jigo.samplers.metropolis import LARGEST_DENSE, ProposalChain, Schedule, WalkChain
from jigo.samplers.walk import STATS

_WARMUP, _WARMUP_PER_AXIS, _ACCEPT = 1000, 40, 0.4
#: A chain that accepts less than this share of its proposals is as good as stuck.
_LEAST_ACCEPTED = 0.02


def metropolis(
    request: Request,
    *,
    warmup: int | None = None,
    thin: int = 3,
    target_accept: float | None = None,
    proposal: Proposal | None = None,
) -> Result:
    require_count("thin", thin, 1, 2**31)
    request.require_memory(STATS.itemsize // 8, 0)
    if proposal is None:
        return _adaptive(request, warmup, thin, target_accept or _ACCEPT)
    if target_accept is not None:
        raise ModelError(
            "target_accept= cannot be used with proposal=, which is not tuned. Leave one out."
        )
    return _proposed(request, Schedule(_WARMUP if warmup is None else warmup, thin), proposal)


def _adaptive(request: Request, warmup: int | None, thin: int, target_accept: float) -> Result:
    density = request.model.density(rewrite=request.rewrite, centre=False, native=request.native)
    dimension, size = density.region.shape[1], sum(site.node.size for site in density.parameters)
    if warmup is None:
        warmup = max(_WARMUP, _WARMUP_PER_AXIS * dimension if dimension <= LARGEST_DENSE else 0)
    function, schedule = request.model.function, Schedule(warmup, thin)
    kernel = (
        Callback(function.evaluate, size) if isinstance(function, BlackBox) else _value(density)
    )
    target = Target(kernel, density.report, size, density.region, density.effect_coordinates)
    values, stats = _room(request, size)
    chains = [
        WalkChain(target, schedule, target_accept, *parts)
        for parts in zip(streams(request.seed, request.chains), values, stats, strict=True)
    ]
    used, messages = _run(request, chains, schedule)
    if any(chain.failed for chain in chains):
        start = density.values(density.region[0] + 0.1 * density.region[1])
        raise no_start(density.program, start)
    remedy = "Take a longer warmup=, or look for a density that is finite at single points alone."
    return _result(density.split, values[used], stats[used], kernel.backend, messages, remedy)


def _value(density: Density) -> Kernel:
    """The log posterior density of the position, without its gradient."""

    def log_density(at: Any) -> Any:
        return at.log_prior + density.log_likelihood(at)

    return kept(density, "value", lambda: density.compile(log_density, gradient=False))


def _proposed(request: Request, schedule: Schedule, proposal: Proposal) -> Result:
    proposer = Proposer(request.model, proposal, native=request.native)
    density = Callback(proposer.log_density, request.size)
    values, stats = _room(request, request.size)
    rngs = np.random.default_rng(request.seed).spawn(request.chains)
    chains = [
        ProposalChain(density, proposer.propose, schedule, proposer.start(rng), rng, *parts)
        for rng, *parts in zip(rngs, values, stats, strict=True)
    ]
    used, messages = _run(request, chains, schedule)
    remedy = (
        "Propose shorter steps that stay within each prior's support, and check the correction."
    )
    return _result(proposer.split, values[used], stats[used], proposer.backend, messages, remedy)


def _room(request: Request, size: int) -> tuple[np.ndarray, np.ndarray]:
    shape = request.chains, request.draws
    return np.empty((*shape, size)), np.empty(shape, STATS)


def _run(request: Request, chains: list[Any], schedule: Schedule) -> tuple[Any, list[str]]:
    # Threads would only queue for the GIL, and a user's function need not be safe for them.
    if isinstance(chains[0].target.density, Callback):
        request = request._replace(cores=1)
    return run(request, chains, schedule.warmup // schedule.thin + request.draws)


def _result(
    split: Callable[[np.ndarray], dict[str, np.ndarray]],
    values: np.ndarray,
    stats: np.ndarray,
    backend: str,
    messages: list[str],
    remedy: str,
) -> Result:
    if (rate := stats["acceptance_rate"].mean(axis=1).min()) < _LEAST_ACCEPTED:
        messages = [*messages, f"A chain accepted only {rate:.1%} of its proposals. {remedy}"]
    recorded = {name: stats[name] for name in STATS.names or ()}
    return Result(split(values), recorded, backend, messages, values)
