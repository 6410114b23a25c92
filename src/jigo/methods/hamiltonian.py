"""The methods of `jg.sample` that follow Hamiltonian trajectories."""

from __future__ import annotations

import functools

import numpy as np

from jigo.errors import name_some
from jigo.mcmc import (
    STATS,
    HamiltonianSettings,
    SharingGroup,
    Target,
    streams,
)
from jigo.methods.base import SampleConfig, Sampler
from jigo.methods.independence import independence_sampler
from jigo.passes import Density

WARMUP, ACCEPT, DEPTH = 300, 0.8, 10
#: Of the steps that would diverge unless refined, about a tenth are irreversible, which only costs
#: time. If they outnumber the others by more than this, they may hide a region from the chains,
#: and are reported as divergences.
_BLOCKED_BY_CHANCE = 2


def hamiltonian(config: SampleConfig, settings: HamiltonianSettings) -> Sampler:
    size = config.model.program.size
    config.require_memory(STATS.itemsize // 8, (3 * settings.warmup + 100) * size)
    density = config.density()
    if not config.options and config.method == "nuts" and (found := independence_sampler(density)):
        rewrites = (f"  {note}" for note in density.plan.notes)
        method = "Sampler: independence Metropolis-Hastings, from a fitted proposal"
        return found._replace(description=["Backend: native", "Rewrites:", *rewrites, method])
    target = target_of(density)
    return Sampler(
        density.parameters,
        STATS,
        streams,
        functools.partial(SharingGroup, target, settings),
        settings.warmup,
        target.density.backend,
        functools.partial(check_trajectories, density, settings),
        density=density,
        description=density.describe(),
    )


def target_of(density: Density) -> Target:
    return Target(
        density.posterior,
        density.report,
        density.size,
        density.region,
        density.effect_coordinates,
        density.hyperparameter_coordinates,
    )


def check_trajectories(
    density: Density, settings: HamiltonianSettings, stats: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The stats that users see, and the doubts about divergences and truncated trajectories."""
    blamed, blocked, rescued = (stats.pop(name) for name in ("culprit", "blocked", "rescued"))
    if blocked.sum() <= rescued.sum() + _BLOCKED_BY_CHANCE:
        blamed = np.where(blocked, -1, blamed)
    depths = stats.pop("tree_depth") if settings.trajectory_length else stats["tree_depth"]
    stats["diverging"] = blamed >= 0
    messages = []
    if (culprits := blamed[stats["diverging"]]).size:
        counts = np.bincount(density.owners.take(culprits, mode="clip"))
        order = [k for k in np.argsort(-counts, kind="stable") if 10 * counts[k] >= counts.max()]
        involved = name_some([density.parameters[k].name for k in order])
        messages.append(
            f"{culprits.size:,} of {blamed.size:,} draws diverged, where the density changes "
            f"abruptly along {involved}, so the estimates may be biased. Give those variables "
            "tighter priors, declare any bounds in their priors, or raise target_accept to "
            f"{1 - (1 - settings.target_accept) / 10:.4g}."
        )
    saturated = np.count_nonzero(depths >= settings.max_depth) / max(1, depths.size)
    if saturated > 0.5 and settings.trajectory_length:
        messages.append(
            f"{saturated:.0%} of the trajectories were cut short at {2**settings.max_depth:,} "
            "steps. Lower trajectory_length, or look for parameters that the data cannot tell "
            "apart."
        )
    elif saturated > 0.5 and settings.max_depth >= DEPTH:
        messages.append(
            f"{saturated:.0%} of the trajectories were cut short at "
            f"max_depth={settings.max_depth}. Raise it, or look for parameters that the data "
            "cannot tell apart."
        )
    return stats, messages
