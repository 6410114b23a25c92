"""One fit of `jg.sample_many`."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass
from typing import Any, NamedTuple

from jigo.methods import SampleConfig
from jigo.modelling import require_model
from jigo.posterior import Posterior
from jigo.run.driver import Driver, StoppingRule
from jigo.run.state import Run
from jigo.runtime import single_threaded_blas


@dataclass(frozen=True)
class Fit:
    """What became of one model. It has either a `posterior` or an `error`.

    Attributes:
        key: the model's key in the mapping, or its place in the iterable.
        seed: the seed with which `jg.sample` gives these very draws.
    """

    key: Any
    seed: int
    posterior: Posterior | None = None
    error: BaseException | None = None

    @property
    def doubts(self) -> list[str]:
        """What `jg.sample` would have warned of."""
        return [] if self.posterior is None else self.posterior.doubts


class Job(NamedTuple):
    key: Any
    seed: int
    #: A Model, a function that builds one, or the error that came of asking for either.
    source: Any

    def failed(self, error: BaseException) -> Fit:
        return Fit(self.key, self.seed, error=error)


class Plan(NamedTuple):
    """What all the fits have in common. The request lacks its model and its seed."""

    request: SampleConfig
    goal: StoppingRule
    cores: int


class _StoppableRun(Run):
    """Ctrl-C reaches only the main thread, so a fit on another looks at an event between slices."""

    stop: threading.Event

    def advance(self, cores: int, tick: Callable[[], None], seconds: float = math.inf) -> None:
        super().advance(cores, self._check, seconds)

    def _check(self) -> None:
        if self.stop.is_set():
            raise futures.CancelledError


def attempt(job: Job, plan: Plan, stop: threading.Event) -> Fit:
    if isinstance(job.source, Exception):
        return job.failed(job.source)
    try:
        model = require_model(job.source() if callable(job.source) else job.source, "sample_many")
        with single_threaded_blas():
            run = _StoppableRun(plan.request._replace(model=model, seed=job.seed), plan.goal.draws)
            run.stop = stop
            return Fit(job.key, job.seed, Driver(plan.cores, False).follow(run, plan.goal))
    except Exception as error:
        return job.failed(error)
