"""Running chains on an executor's workers, in legs.

A leg takes a chain's snapshot to a worker, and brings back a later one with the draws between.
The run itself stays with the caller, so a worker holds nothing that cannot be computed again.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import os
import pickle
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import NamedTuple

import numpy as np

from jigo.errors import ModelError
from jigo.methods import SampleConfig, Sampler, sampler_for
from jigo.modelling import Fingerprint, Model
from jigo.run.executors import SerialisedModel, dumps
from jigo.run.state import Run, allocate_draws, layout_tag
from jigo.runtime import single_threaded_blas

#: Each leg of a chain is twice as long as its last, within these limits. A lost worker, or
#: Ctrl-C, loses one leg.
_FIRST_SECONDS, _MOST_SECONDS = 1.0, 16.0
#: A leg lasts at least a second for each so many bytes that go with it.
_LARGE = 5_000_000


class _Job(NamedTuple):
    """What all the legs of a run have in common."""

    model: SerialisedModel
    #: The request without its model, and the model's fingerprint.
    rest: bytes
    tag: str
    cores: int


class _Leg(NamedTuple):
    snapshot: np.ndarray
    values: np.ndarray
    stats: np.ndarray


class RemoteScheduler:
    """Keeps one leg of each unfinished chain under way."""

    def __init__(self, run: Run, executor: futures.Executor, cores: int) -> None:
        request, model = run.request, run.request.model
        known = Fingerprint.of(model)
        rest = dumps((request._replace(model=None), known))  # type: ignore[arg-type]
        tag = _release_tag(run.sampler, request.seed)
        self._job = _Job(SerialisedModel(model, known), rest, tag, cores)
        self._run, self._executor = run, executor
        self._seconds = [_FIRST_SECONDS] * request.chains
        self._under_way: dict[int, futures.Future[_Leg]] = {}
        _CHECKED.add(model)

    def advance(self, tick: Callable[[], None], seconds: float) -> None:
        """Take in legs until the run is finished, or at least one and for about `seconds`."""
        deadline = time.monotonic() + seconds
        while not self._run.finished:
            self._send()
            done, _ = futures.wait(self._under_way.values(), 0.1, futures.FIRST_COMPLETED)
            for number in [k for k, future in self._under_way.items() if future in done]:
                self._receive(number, self._under_way.pop(number).result())
            tick()
            if done and time.monotonic() > deadline:
                return

    def _send(self) -> None:
        for k in self._run.group.ready():
            if k not in self._under_way:
                snapshot = self._run.group.snapshot(k)
                size = len(self._job.model) + snapshot.nbytes
                seconds = max(self._seconds[k], size // _LARGE)
                with _large_task() if size > _LARGE else contextlib.nullcontext():
                    self._under_way[k] = self._executor.submit(
                        run_segment, self._job, k, snapshot, self._run.draws, seconds
                    )
                self._seconds[k] = min(2 * self._seconds[k], _MOST_SECONDS)

    def _receive(self, number: int, leg: _Leg) -> None:
        run, before = self._run, self._run.kept[number]
        span = number, slice(before, before + len(leg.values))
        run.values[span], run.stats[span] = leg.values, leg.stats
        try:
            run.group.restore(number, leg.snapshot)
        except KeyboardInterrupt:
            # Half of a state must not reach a checkpoint.
            run.group.restore(number, leg.snapshot)
            raise

    def close(self) -> None:
        for future in self._under_way.values():
            future.cancel()


@contextlib.contextmanager
def _large_task() -> Iterator[None]:
    """Dask advises scattering large data, but those would be lost with their worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


#: The models in this process that are known to be as their sender has them.
_CHECKED: weakref.WeakSet[Model] = weakref.WeakSet()


@functools.cache
def _compiling(process: int) -> threading.Lock:
    return threading.Lock()


def _release_tag(sampler: Sampler, seed: int) -> str:
    """Another release could take up the chains' states, but might not give the same draws."""
    return f"{importlib.metadata.version('jigo')} (state {layout_tag(sampler, seed)})"


def _prepared(job: _Job, draws: int) -> tuple[SampleConfig, Sampler]:
    request, known = pickle.loads(job.rest)
    request = request._replace(model=job.model.open(), draws=draws, chains=1)
    with _compiling(os.getpid()):
        if request.model not in _CHECKED and (found := known.diff(request.model)):
            raise ModelError(
                f"A worker built {found.text}, from the same function. Pass what the function "
                "uses as arguments, not through variables that have changed since, or random "
                "numbers."
            )
        _CHECKED.add(request.model)
        sampler = sampler_for(request)
    if (tag := _release_tag(sampler, request.seed)) != job.tag:
        raise ModelError(
            f"A worker has the sampler of jigo {tag}, but this process has {job.tag}. Install "
            "the same releases of jigo and JAX on both."
        )
    return request, sampler


def run_segment(job: _Job, number: int, snapshot: np.ndarray, draws: int, seconds: float) -> _Leg:
    """On a worker: advance one chain towards `draws`, for at most about `seconds`."""
    with single_threaded_blas():
        request, sampler = _prepared(job, draws)
        # Pages that are never written take no memory.
        values, stats = allocate_draws(sampler, 1, draws)
        group = sampler.group(sampler.streams(request.seed, number + 1)[number:], values, stats)
        group.restore(0, snapshot)
        (before,) = group.kept
        group.advance(job.cores, lambda: None, seconds)
    span = 0, slice(before, *group.kept)
    return _Leg(group.snapshot(0), values[span], stats[span])
