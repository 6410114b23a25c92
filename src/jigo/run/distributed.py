"""Running chains on an executor's workers, in segments.

A segment is one task. It takes a chain's state to a worker, and returns a later state with the
draws between. The run stays with the caller, so a worker holds nothing that could be lost.
"""

from __future__ import annotations

import functools
import importlib.metadata
import os
import pickle
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jigo.errors import ModelError
from jigo.methods import SampleConfig, Sampler, sampler_for
from jigo.modelling import Fingerprint, Model
from jigo.run.executors import LARGE_TASK, SerialisedModel, TaskRunner, dumps, require_same_model
from jigo.run.state import Run, allocate_draws, layout_tag
from jigo.runtime import single_threaded_blas

#: Each segment of a chain is twice as long as its last, within these limits, and lasts at least
#: a second for each `LARGE_TASK` bytes that go with it. A lost worker or Ctrl-C loses one segment.
_FIRST_SECONDS, _MOST_SECONDS = 1.0, 16.0


class _RunSpec(NamedTuple):
    """What all the segments of a run have in common."""

    model: SerialisedModel
    #: The config without its model, and the model's fingerprint.
    rest: bytes
    tag: str
    cores: int


class _Segment(NamedTuple):
    snapshot: np.ndarray
    values: np.ndarray
    stats: np.ndarray


class RemoteScheduler:
    """Keeps one segment of each unfinished chain under way."""

    def __init__(self, run: Run, tasks: TaskRunner, cores: int) -> None:
        config, model = run.config, run.config.model
        known = Fingerprint.of(model)
        rest = dumps((config._replace(model=None), known))  # type: ignore[arg-type]
        tag = _release_tag(run.sampler, config.seed)
        self._spec = _RunSpec(SerialisedModel(model, known), rest, tag, cores)
        self._run, self._tasks = run, tasks
        self._seconds = [_FIRST_SECONDS] * config.chains
        _CHECKED.add(model)

    def advance(self, tick: Callable[[], None], seconds: float) -> None:
        """Take in segments until the run is finished, or at least one and for about `seconds`."""
        deadline = time.monotonic() + seconds
        while not self._run.finished:
            self._send()
            if done := self._tasks.collect(0.1):
                self._receive(done[0], done[1].result())
            tick()
            if done and time.monotonic() > deadline:
                return

    def _send(self) -> None:
        for k in sorted(set(self._run.group.ready()) - set(self._tasks.pending)):
            snapshot = self._run.group.snapshot(k)
            size = len(self._spec.model) + snapshot.nbytes
            arguments = k, snapshot, self._run.draws, max(self._seconds[k], size // LARGE_TASK)
            self._tasks.submit(k, run_segment, self._spec, *arguments, size=size)
            self._seconds[k] = min(2 * self._seconds[k], _MOST_SECONDS)

    def _receive(self, number: int, segment: _Segment) -> None:
        run, before = self._run, self._run.kept[number]
        span = number, slice(before, before + len(segment.values))
        run.values[span], run.stats[span] = segment.values, segment.stats
        try:
            run.group.restore(number, segment.snapshot)
        except KeyboardInterrupt:
            # Half of a state must not reach a checkpoint.
            run.group.restore(number, segment.snapshot)
            raise


#: The models in this process that are known to be as their sender has them.
_CHECKED: weakref.WeakSet[Model] = weakref.WeakSet()


@functools.cache
def _compiling(process: int) -> threading.Lock:
    return threading.Lock()


def _release_tag(sampler: Sampler, seed: int) -> str:
    """Another release could take up the chains' states, but might not give the same draws."""
    return f"{importlib.metadata.version('jigo')} (state {layout_tag(sampler, seed)})"


def _prepared(spec: _RunSpec, draws: int) -> tuple[SampleConfig, Sampler]:
    config, known = pickle.loads(spec.rest)
    config = config._replace(model=spec.model.open(), draws=draws, chains=1)
    with _compiling(os.getpid()):
        if config.model not in _CHECKED:
            require_same_model(known, config.model)
        _CHECKED.add(config.model)
        sampler = sampler_for(config)
    if (tag := _release_tag(sampler, config.seed)) != spec.tag:
        raise ModelError(
            f"A worker has the sampler of jigo {tag}, but this process has {spec.tag}. Install "
            "the same releases of jigo and JAX on both."
        )
    return config, sampler


def run_segment(
    spec: _RunSpec, number: int, snapshot: np.ndarray, draws: int, seconds: float
) -> _Segment:
    """On a worker: advance one chain towards `draws`, for at most about `seconds`."""
    with single_threaded_blas():
        config, sampler = _prepared(spec, draws)
        # Pages that are never written take no memory.
        values, stats = allocate_draws(sampler, 1, draws)
        group = sampler.group(sampler.streams(config.seed, number + 1)[number:], values, stats)
        group.restore(0, snapshot)
        (before,) = group.kept
        group.advance(spec.cores, lambda: None, seconds)
    span = 0, slice(before, *group.kept)
    return _Segment(group.snapshot(0), values[span], stats[span])
