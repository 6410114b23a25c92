"""What the methods of `jg.sample` share: the request, the run of the chains, and the verdict."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jigo.errors import ConvergenceWarning
from jigo.inference.machine import require_memory
from jigo.inference.progress import progress_bar
from jigo.modelling.models import Model
from jigo.posterior import Posterior
from jigo.posterior.convergence import doubts
from jigo.posterior.diagnostics import diagnose
from jigo.samplers import run_chains


class Request(NamedTuple):
    """The arguments of `jg.sample` that every method takes, already checked."""

    model: Model
    method: str
    draws: int
    chains: int
    seed: int | None
    cores: int
    progress: bool | None
    rewrite: bool
    native: bool

    @property
    def size(self) -> int:
        """How many numbers make up one draw."""
        return sum(site.node.size for site in self.model.program.parameters)

    def require_memory(self, stats: int, working: int) -> None:
        """Refuse a run too large for `stats` more numbers a draw and `working` more a chain."""
        require_memory(
            self.chains * (self.draws * (self.size + stats) + working),
            f"{self.chains:,} chains of {self.draws:,} draws of {self.size:,} parameters",
            "Take fewer draws or chains.",
        )


class Result(NamedTuple):
    """What a method returns. Every array has the shape (chain, draw, ...)."""

    draws: Mapping[str, np.ndarray]
    stats: Mapping[str, np.ndarray]
    backend: str
    #: What the method itself holds against the fit.
    messages: list[str]
    #: The draws' elements end to end, if they lie that way already.
    packed: np.ndarray | None = None


def run(request: Request, chains: Sequence[Any], iterations: int) -> tuple[Any, list[str]]:
    """Run chains of this many iterations each, or until one of them cannot start.

    Returns an index into (chain, draw) for the draws to use, and a message after Ctrl-C.
    """
    with progress_bar(
        lambda: sum(chain.iterations for chain in chains),
        len(chains) * iterations,
        request.progress,
    ) as tick:
        if run_chains(list(chains), request.cores, tick):
            return ..., []
    started = [k for k, chain in enumerate(chains) if chain.state["kept"]]
    if not started:
        raise KeyboardInterrupt
    kept = min(chains[k].state["kept"] for k in started)
    message = f"Sampling was interrupted after {kept:,} draws in each of {len(started)} chains."
    return (started, slice(kept)), [message]


def conclude(request: Request, result: Result) -> Posterior:
    """The Posterior, with one warning, at the caller of `jg.sample`, if anything is amiss."""
    posterior = Posterior(
        request.model, result.draws, result.stats, backend=result.backend, method=request.method
    )
    packed = result.packed
    if packed is None:
        flat = [x.reshape(*x.shape[:2], -1) for x in result.draws.values()]
        packed = np.concatenate(flat, axis=-1, dtype=np.float64)
    found = diagnose(packed, threads=request.cores)
    # A discrete parameter may well be certain, and then it has no diagnostics.
    sites = [site for site in request.model.program.parameters if site.name in result.draws]
    discrete = np.repeat([site.discrete for site in sites], [site.node.size for site in sites])
    for values, perfect in zip(found, (1.0, np.inf, np.inf), strict=True):
        values[discrete & np.isnan(values)] = perfect
    if messages := result.messages + doubts(posterior, found):
        warnings.warn("\n".join(messages), ConvergenceWarning, stacklevel=3)
    return _completed(request, posterior)


def _completed(request: Request, posterior: Posterior) -> Posterior:
    """With the parameters that were summed out. Their draws are exact, and need no checks."""
    model, shape = request.model, (posterior.chains, posterior.draws)
    if len(posterior.parameters) == len(model.program.parameters):
        return posterior
    pooled = {
        n: posterior[n].reshape(np.prod(shape), *posterior[n].shape[2:])
        for n in posterior.parameters
    }
    density = model.density(rewrite=request.rewrite, native=request.native)
    draws = density.complete(pooled, np.random.default_rng(request.seed))
    draws = {name: x.reshape(*shape, *x.shape[1:]) for name, x in draws.items()}
    return Posterior(
        model, draws, posterior.stats, backend=posterior.backend, method=posterior.method
    )
