"""Running fits of `jg.sample_many` on a worker: packing the jobs, and unpacking the results."""

from __future__ import annotations

import pickle
import threading
import time
import traceback
from collections.abc import Sequence
from typing import Any

from jigo.errors import ModelError
from jigo.modelling import Fingerprint, Model
from jigo.posterior import Posterior
from jigo.run.continuation import Continuation
from jigo.run.executors import dumps
from jigo.run.jobs import Fit, Job, attempt


def serialise_job(job: Job) -> tuple[int, bytes]:
    """A job's seed and its source, for `run_batch`. The key stays behind."""
    try:
        return job.seed, dumps(job.source)
    except Exception as error:
        return job.seed, _packed_error(error)


def run_batch(plan: bytes, jobs: Sequence[tuple[int, bytes]]) -> tuple[list[bytes], float]:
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
    # A fingerprint with points takes longer than a small fit, so it waits until it is needed.
    saved = {key: posterior.continuation[key] for key in posterior.continuation if key != "model"}
    draws = {name: posterior[name] for name in posterior.parameters}
    names = {"backend": posterior.backend, "method": posterior.method}
    model = posterior.model
    parts = Fingerprint.of(model, points=[]), draws, posterior.stats, names, posterior.doubts, saved
    return dumps((model if with_model else None, *parts))


def deserialise_fit(job: Job, reply: bytes) -> Fit:
    try:
        if isinstance(parts := pickle.loads(reply), BaseException):
            return job.failed(parts)
        model, theirs, draws, stats, names, doubts, saved = parts
        if theirs.diff(model := model or job.source):
            raise ModelError(
                "A worker built another model from the same function. Pass what the function uses "
                "as arguments, not through variables that have changed since, or random numbers."
            )
    except Exception as error:
        return job.failed(error)
    posterior = Posterior(model, draws, stats, **names)
    posterior.doubts, posterior.continuation = doubts, Continuation.received(saved, posterior)
    return Fit(job.key, job.seed, posterior)
