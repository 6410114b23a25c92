"""`jg.sample`."""

from __future__ import annotations

import warnings
from typing import Literal

import numpy as np

from jigo.errors import ConvergenceWarning, ModelError, require_count
from jigo.inference.machine import available_cores, require_memory, single_threaded_blas
from jigo.inference.progress import progress_bar
from jigo.modelling.density import Density
from jigo.modelling.models import Model, require_model
from jigo.modelling.starts import no_start
from jigo.posterior import Posterior
from jigo.posterior.convergence import doubts, name_some
from jigo.posterior.diagnostics import diagnose
from jigo.samplers import DEEPEST, STATS, Chain, Settings, Target, run_chains, streams


def sample(
    model: Model,
    draws: int = 1000,
    *,
    chains: int = 4,
    seed: int | None = None,
    method: Literal["nuts"] = "nuts",
    warmup: int = 300,
    target_accept: float = 0.8,
    max_depth: int = 10,
    cores: int | None = None,
    progress: bool | None = None,
    rewrite: bool = True,
    backend: Literal["native", "xla"] = "native",
) -> Posterior:
    """Draw from the posterior with the No-U-Turn sampler.

    One seed gives the same draws on any number of cores. Ctrl-C returns the draws so far. A fit
    that should not be trusted gives one `ConvergenceWarning`.

    Args:
        draws: how many draws each chain keeps.
        warmup: how many it takes first to adapt. If they show divergences, a few more are added.
        target_accept: the mean acceptance that the step size is tuned to. Higher is more careful.
        max_depth: a trajectory has at most `2**max_depth` steps.
        cores: how many threads to use. By default, all that this process may run on.
        progress: whether a long run shows a bar. By default it does on a terminal or in a notebook.
        rewrite: False runs the model exactly as written. The posterior is the same either way.
        backend: "xla" skips jigo's own compiler, which is otherwise used wherever it can be.
    """
    model, cores = require_model(model, "sample"), available_cores() if cores is None else cores
    for name, count in (("draws", draws), ("chains", chains), ("cores", cores)):
        require_count(name, count)
    require_count("warmup", warmup, 0)
    require_count("max_depth", max_depth, 1, DEEPEST)
    require_count("seed", 0 if seed is None else seed, 0)
    for name, value, choices in (
        ("method", method, ["nuts"]),
        ("backend", backend, ["native", "xla"]),
    ):
        if value not in choices:
            raise ModelError(f"{name}={value!r} is not known. Choose from {choices}.")
    if not 0 < target_accept < 1:
        raise ModelError(
            f"target_accept={target_accept!r} is not valid. Give a number between 0 and 1."
        )
    size = sum(site.node.size for site in model.program.parameters)
    require_memory(
        chains * (draws * (size + len(STATS)) + 3 * warmup * size),
        f"{chains:,} chains of {draws:,} draws of {size:,} parameters",
        "Take fewer draws or chains.",
    )

    with single_threaded_blas():
        density = model.density(rewrite=rewrite, native=backend == "native")
        target = Target(
            density.posterior, density.report, size, density.region, density.effect_coordinates
        )
        settings = Settings(warmup, target_accept, max_depth)
        values, stats = np.empty((chains, draws, size)), np.empty((chains, draws), STATS)
        seeds = streams(seed, chains)
        runs = [Chain(target, settings, *parts) for parts in zip(seeds, values, stats, strict=True)]
        with progress_bar(
            lambda: sum(run.iterations for run in runs), chains * (warmup + draws), progress
        ) as tick:
            complete = run_chains(runs, cores, tick)
    if any(run.failed for run in runs):
        raise no_start(model.program, density.values(density.region[0] + 0.1 * density.region[1]))

    messages = []
    if not complete:
        started = [k for k, run in enumerate(runs) if run.state["kept"]]
        if not started:
            raise KeyboardInterrupt
        kept = min(runs[k].state["kept"] for k in started)
        values, stats = values[started, :kept], stats[started, :kept]
        messages.append(
            f"Sampling was interrupted after {kept:,} draws in each of {len(started)} chains."
        )
    recorded = {name: stats[name] for name in STATS.names or () if name != "culprit"}
    recorded["diverging"] = stats["culprit"] >= 0
    posterior = Posterior(
        model, density.split(values), recorded, backend=target.density.backend, method=method
    )
    messages += _trajectory_doubts(density, stats, settings) + doubts(
        posterior, diagnose(values, threads=cores)
    )
    if messages:
        warnings.warn("\n".join(messages), ConvergenceWarning, stacklevel=2)
    return posterior


def _trajectory_doubts(density: Density, stats: np.ndarray, settings: Settings) -> list[str]:
    messages = []
    if (culprits := stats["culprit"][stats["culprit"] >= 0]).size:
        counts = np.bincount(density.owners[culprits])
        order = [k for k in np.argsort(-counts, kind="stable") if 10 * counts[k] >= counts.max()]
        involved = name_some([density.parameters[k].name for k in order])
        messages.append(
            f"{culprits.size:,} of {stats.size:,} draws diverged, where the density changes "
            f"abruptly along {involved}, so the estimates may be biased. Give those variables "
            "tighter priors, declare any bounds in their priors, or raise target_accept to "
            f"{1 - (1 - settings.target_accept) / 4:.3g}."
        )
    if (
        saturated := np.mean(stats["tree_depth"] >= settings.max_depth)
    ) > 0.5 and settings.max_depth >= 10:
        messages.append(
            f"{saturated:.0%} of the trajectories were cut short at max_depth={settings.max_depth}. "
            "Raise it, or look for parameters that the data cannot tell apart."
        )
    return messages
