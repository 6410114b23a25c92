"""Running the fits of `jg.sample_many` as tasks, in batches if they go to other processes."""

from __future__ import annotations

import itertools
import math
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, NamedTuple

from jigo.errors import ModelError
from jigo.methods import SampleConfig
from jigo.modelling import Fingerprint, Model, require_model
from jigo.posterior import Posterior
from jigo.run.continuation import Continuation
from jigo.run.driver import Driver, StoppingRule
from jigo.run.executors import TaskRunner, dumps, require_same_model
from jigo.run.state import Run
from jigo.runtime import single_threaded_blas

#: Fits go to another process in batches of about this much work, and of at most so many.
_BATCH_SECONDS, _LARGEST_BATCH = 0.2, 32


@dataclass(frozen=True)
class Fit:
    """The outcome of fitting one model. It has either a `posterior` or an `error`.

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


class FitSettings(NamedTuple):
    """What all the fits have in common. The config lacks its model and its seed."""

    config: SampleConfig
    rule: StoppingRule
    cores: int


class _StoppableRun(Run):
    """Ctrl-C reaches only the main thread, so a fit on another looks at an event between slices."""

    stop: threading.Event

    def advance(self, cores: int, tick: Callable[[], None], seconds: float = math.inf) -> None:
        super().advance(cores, self._check, seconds)

    def _check(self) -> None:
        if self.stop.is_set():
            raise futures.CancelledError


def run_fits(jobs: Iterator[Job], settings: FitSettings, tasks: TaskRunner) -> Iterator[Fit]:
    """Yield each fit as it ends. Two batches are pending for each worker, so that none idles."""
    stop, batch_size, failure = threading.Event(), 1, None
    packed = dumps(settings) if tasks.remote else b""

    def submit(batch: list[Job]) -> None:
        if tasks.remote:
            sent = list(map(_pack_job, batch))
            size = sum(len(source) for _, source in sent)
            tasks.submit((batch, True), _run_batch, packed, sent, size=size)
        else:
            tasks.submit((batch, False), lambda: [_fit(job, settings, stop) for job in batch])

    try:
        while True:
            while len(tasks.pending) < 2 * tasks.workers:
                batch: list[Job] = []
                try:
                    batch.extend(itertools.islice(jobs, batch_size if tasks.remote else 1))
                except Exception as error:
                    failure = error
                if not batch:
                    break
                submit(batch)
            if not tasks.pending or not (done := tasks.collect()):
                break
            (batch, remote), future = done
            if not remote:
                yield from future.result()
            elif (lost := future.exception()) is None:
                replies, seconds = future.result()
                fitting = int(_BATCH_SECONDS * len(batch) / max(seconds, 1e-6))
                batch_size = max(1, min(fitting, 2 * batch_size, _LARGEST_BATCH))
                yield from map(_unpack_fit, batch, replies)
            elif len(batch) == 1:
                yield batch[0].failed(lost)
            else:
                # One data set may have killed the worker, so each is tried alone.
                for job in batch:
                    submit([job])
    finally:
        stop.set()
        tasks.close()
    if failure is not None:
        failure.add_note(
            "The iterable of models raised this, and so it has ended. To go on past a bad data "
            "set, yield functions that build the models: functools.partial(my_model, x, y)."
        )
        raise failure


def _fit(job: Job, settings: FitSettings, stop: threading.Event) -> Fit:
    if isinstance(job.source, Exception):
        return job.failed(job.source)
    try:
        model = require_model(job.source() if callable(job.source) else job.source, "sample_many")
        with single_threaded_blas():
            run = _StoppableRun(
                settings.config._replace(model=model, seed=job.seed), settings.rule.draws
            )
            run.stop = stop
            return Fit(job.key, job.seed, Driver(settings.cores, False).follow(run, settings.rule))
    except Exception as error:
        return job.failed(error)


def _pack_job(job: Job) -> tuple[int, bytes]:
    """A job's seed and its source, for `_run_batch`. The key stays behind."""
    try:
        return job.seed, dumps(job.source)
    except Exception as error:
        return job.seed, _pack_error(error)


def _run_batch(settings: bytes, jobs: Sequence[tuple[int, bytes]]) -> tuple[list[bytes], float]:
    """On a worker: a reply for each job, and how long they all took."""
    began, shared, replies = time.perf_counter(), pickle.loads(settings), []
    for seed, packed in jobs:
        try:
            source = pickle.loads(packed)
            fit = _fit(Job(None, seed, source), shared, threading.Event())
            if fit.error is not None:
                raise fit.error
            replies.append(_pack_posterior(fit.posterior, not isinstance(source, Model)))
        except Exception as error:
            replies.append(_pack_error(error))
    return replies, time.perf_counter() - began


def _pack_error(error: Exception) -> bytes:
    """Pickling drops the traceback, and cannot rebuild every class of exception."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(copy, ModelError):
        copy.add_note(trace)
    return dumps(copy)


def _pack_posterior(posterior: Any, with_model: bool) -> bytes:
    # A fingerprint with points takes longer than a small fit, so it waits until it is needed.
    saved = {key: posterior.continuation[key] for key in posterior.continuation if key != "model"}
    draws = {name: posterior[name] for name in posterior.parameters}
    names = {"backend": posterior.backend, "method": posterior.method}
    model, texts = posterior.model, (posterior.doubts, posterior.notes)
    parts = Fingerprint.of(model, points=[]), draws, posterior.stats, names, texts, saved
    return dumps((model if with_model else None, *parts))


def _unpack_fit(job: Job, reply: bytes) -> Fit:
    try:
        if isinstance(parts := pickle.loads(reply), BaseException):
            return job.failed(parts)
        model, theirs, draws, stats, names, texts, saved = parts
        require_same_model(theirs, model := model or job.source)
    except Exception as error:
        return job.failed(error)
    posterior = Posterior(model, draws, stats, **names)
    posterior.doubts, posterior.notes = texts
    posterior.continuation = Continuation.received(saved, posterior)
    return Fit(job.key, job.seed, posterior)
