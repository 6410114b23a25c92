"""The methods of `jg.sample` that follow Hamiltonian trajectories."""

from __future__ import annotations

import math
import numbers

import numpy as np

from jigo.errors import ModelError, require_count
from jigo.inference.chains import Request, Result, run
from jigo.modelling.density import Density
from jigo.modelling.starts import no_start
from jigo.posterior.convergence import name_some
from jigo.samplers import DEEPEST, STATS, Chain, Settings, Target, streams

_WARMUP, _ACCEPT, _DEPTH = 300, 0.8, 10


def nuts(
    request: Request,
    *,
    warmup: int = _WARMUP,
    target_accept: float = _ACCEPT,
    max_depth: int = _DEPTH,
) -> Result:
    require_count("max_depth", max_depth, 1, DEEPEST)
    return _follow(request, Settings(warmup, target_accept, max_depth))


def hmc(
    request: Request,
    *,
    warmup: int = _WARMUP,
    target_accept: float = _ACCEPT,
    trajectory_length: float = 2.0,
) -> Result:
    if not (isinstance(trajectory_length, numbers.Real) and 0 < trajectory_length < math.inf):
        raise ModelError(
            f"trajectory_length={trajectory_length!r} is not valid. Give a positive number, in "
            "units of the posterior's standard deviation, such as 2.0."
        )
    result = _follow(request, Settings(warmup, target_accept, _DEPTH, float(trajectory_length)))
    return result._replace(stats={k: x for k, x in result.stats.items() if k != "tree_depth"})


def _follow(request: Request, settings: Settings) -> Result:
    shape = request.chains, request.draws
    request.require_memory(STATS.itemsize // 8, 3 * settings.warmup * request.size)
    density = request.model.density(rewrite=request.rewrite, native=request.native)
    size = sum(site.node.size for site in density.parameters)
    target = Target(
        density.posterior, density.report, size, density.region, density.effect_coordinates
    )
    values, stats = np.empty((*shape, size)), np.empty(shape, STATS)
    seeds = streams(request.seed, request.chains)
    chains = [Chain(target, settings, *parts) for parts in zip(seeds, values, stats, strict=True)]
    kept, messages = run(request, chains, settings.warmup + request.draws)
    if any(chain.failed for chain in chains):
        raise no_start(density.program, density.values(density.region[0] + 0.1 * density.region[1]))

    values, stats = values[kept], stats[kept]
    recorded = {name: stats[name] for name in STATS.names or () if name != "culprit"}
    recorded["diverging"] = stats["culprit"] >= 0
    messages += trajectory_doubts(density, stats, settings)
    return Result(density.split(values), recorded, target.density.backend, messages, values)


def trajectory_doubts(density: Density, stats: np.ndarray, settings: Settings) -> list[str]:
    messages = []
    if (culprits := stats["culprit"][stats["culprit"] >= 0]).size:
        counts = np.bincount(density.owners[culprits])
        order = [k for k in np.argsort(-counts, kind="stable") if 10 * counts[k] >= counts.max()]
        involved = name_some([density.parameters[k].name for k in order])
        messages.append(
            f"{culprits.size:,} of {stats.size:,} draws diverged, where the density changes "
            f"abruptly along {involved}, so the estimates may be biased. Give those variables "
            "tighter priors, declare any bounds in their priors, or raise target_accept to "
            f"{1 - (1 - settings.target_accept) / 10:.4g}."
        )
    saturated = np.mean(stats["tree_depth"] >= settings.max_depth)
    if saturated > 0.5 and settings.trajectory_length:
        messages.append(
            f"{saturated:.0%} of the trajectories were cut short at {2**settings.max_depth:,} "
            "steps. Lower trajectory_length, or look for parameters that the data cannot tell "
            "apart."
        )
    elif saturated > 0.5 and settings.max_depth >= _DEPTH:
        messages.append(
            f"{saturated:.0%} of the trajectories were cut short at "
            f"max_depth={settings.max_depth}. Raise it, or look for parameters that the data "
            "cannot tell apart."
        )
    return messages
