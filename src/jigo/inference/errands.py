"""One fit of `jg.sample_many`: running it, and its journey to another process and back."""

from __future__ import annotations

import inspect
import math
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jigo.errors import ModelError, require_count
from jigo.inference.chains import Request
from jigo.inference.course import Course, Goal
from jigo.inference.fingerprints import fingerprint
from jigo.inference.methods import request_for
from jigo.inference.remote import dumps
from jigo.inference.runs import Run
from jigo.inference.sampling import sample
from jigo.machine import single_threaded_blas
from jigo.modelling.graph import ancestors, nodes_in
from jigo.modelling.models import Model, require_model
from jigo.modelling.reach import inputs_of
from jigo.posterior import Posterior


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

    request: Request
    goal: Goal
    cores: int

    @classmethod
    def of(cls, cores: int, options: Mapping[str, Any]) -> Plan:
        """From options of `jg.sample`, which are checked once, before any fit."""
        parameters = inspect.signature(sample).parameters
        settings = {name: x.default for name, x in parameters.items() if name not in _NOT_SHARED}
        for name in options.keys() - settings.keys():
            raise ModelError(
                f"{name}= is not an option of jg.sample_many. Choose from {list(settings)}."
            )
        settings |= options
        require_count("draws", draws := settings.pop("draws"))
        goal = Goal.of(int(draws), settings.pop("target_ess"), settings.pop("max_draws"))
        return cls(request_for(None, goal.most, seed=0, **settings), goal, cores)  # type: ignore[arg-type]


_NOT_SHARED = ("model", "seed", "cores", "executor", "checkpoint", "progress")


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
            return Fit(job.key, job.seed, Course(plan.cores, False).follow(run, plan.goal))
    except Exception as error:
        return job.failed(error)


def sent(job: Job) -> tuple[int, bytes]:
    """A job's seed and its source, for `fit_apart`. The key stays behind."""
    try:
        return job.seed, dumps(job.source)
    except Exception as error:
        return job.seed, _packed_error(error)


def fit_apart(plan: bytes, jobs: Sequence[tuple[int, bytes]]) -> tuple[list[bytes], float]:
    """On a worker: a reply for each job, and how long they all took."""
    began, shared, replies = time.perf_counter(), pickle.loads(plan), []
    for seed, packed in jobs:
        try:
            source = pickle.loads(packed)
            fit = attempt(Job(None, seed, source), shared, threading.Event())
            if fit.error is not None:
                raise fit.error
            replies.append(_packed_posterior(fit.posterior, not isinstance(source, Model)))
        except Exception as error:
            replies.append(_packed_error(error))
    return replies, time.perf_counter() - began


def _packed_error(error: Exception) -> bytes:
    """Pickling drops the traceback, and cannot rebuild every class of exception."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(copy, ModelError):
        copy.add_note(trace)
    return dumps(copy)


def _packed_posterior(posterior: Any, with_model: bool) -> bytes:
    # The model's fingerprint takes longer than a small fit, so it waits until it is needed.
    saved = {key: posterior.continuation[key] for key in posterior.continuation if key != "model"}
    draws = {name: posterior[name] for name in posterior.parameters}
    names = {"backend": posterior.backend, "method": posterior.method}
    model = posterior.model
    parts = _checksums(model), draws, posterior.stats, names, posterior.doubts, saved
    return dumps((model if with_model else None, *parts))


def received(job: Job, reply: bytes) -> Fit:
    try:
        if isinstance(parts := pickle.loads(reply), BaseException):
            return job.failed(parts)
        model, theirs, draws, stats, names, doubts, saved = parts
        ours = _checksums(model := model or job.source)
        if len(ours) != len(theirs) or not np.allclose(ours, theirs, 1e-9, 1e-9):
            raise ModelError(
                "A worker built another model from the same function. Pass what the function uses "
                "as arguments, not through variables that have changed since, or random numbers."
            )
    except Exception as error:
        return job.failed(error)
    posterior = Posterior(model, draws, stats, **names)
    posterior.doubts, posterior.continuation = doubts, _Continuation(saved, model, draws)
    return Fit(job.key, job.seed, posterior)


def _checksums(model: Model) -> list[float]:
    """A number for each known array of a model, which another processor's rounding barely moves."""
    values = jax.tree.leaves([inputs_of(site) for site in model.program.sites.values()])
    values += [x for node in ancestors(nodes_in(values)) if node.step for x in node.step.inputs]
    arrays = (np.asarray(x, float).ravel() for x in values if isinstance(x, np.ndarray))
    tamed = (np.arcsinh(x, where=np.isfinite(x), out=np.ones(len(x))) for x in arrays)
    return [x @ np.arange(1, len(x) + 1) for x in tamed]


class _Continuation(Mapping[str, Any]):
    """What a worker sent of a continuation, and the model's fingerprint when that is read."""

    def __init__(self, saved: Mapping[str, Any], model: Model, draws: Mapping[str, Any]) -> None:
        self._saved, self._model, self._draws = saved, model, draws

    def __getitem__(self, key: str) -> Any:
        if key != "model":
            return self._saved[key]
        return fingerprint(self._model, [{name: x[0, 0, ...] for name, x in self._draws.items()}])

    def __iter__(self) -> Iterator[str]:
        return iter([*self._saved, "model"])

    def __len__(self) -> int:
        return len(self._saved) + 1

    def __reduce__(self) -> Any:
        return dict, (dict(self),)
