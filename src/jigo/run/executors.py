"""Running tasks on an executor, and sending models to its workers. Dask is never imported here."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import io
import os
import pickle
import queue
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from concurrent import futures
from typing import Any

import cloudpickle

from jigo.errors import ModelError
from jigo.modelling import Fingerprint, Model
from jigo.runtime import available_cores

#: A worker keeps this many of the models that it was last sent, with their compiled code.
_MOST_KEPT = 4
#: Dask warns of a task with more bytes than about this.
LARGE_TASK = 5_000_000


class TaskRunner:
    """Submits tasks to a `concurrent.futures` executor or a Dask client, and collects them.

    Without an executor, or once it has broken, tasks run on so many `threads` of this process.
    """

    def __init__(self, executor: Any, threads: int) -> None:
        self._threads, self._owned = threads, False
        self._done: queue.SimpleQueue[futures.Future[Any]] = queue.SimpleQueue()
        self._tasks: dict[futures.Future[Any], tuple[Any, ...]] = {}
        self._count_workers: Callable[[int], int]
        if executor is None:
            self._use_threads()
        elif isinstance(executor, futures.Executor):
            self._executor = executor
            self._count_workers = lambda _: (
                getattr(executor, "_max_workers", 0) or available_cores()
            )
        elif hasattr(executor, "get_executor"):
            self._executor = executor.get_executor(pure=False)
            # A cluster may change its size, so it is asked again each second.
            self._count_workers = functools.lru_cache(1)(
                lambda _: sum(executor.nthreads().values())
            )
        else:
            raise ModelError(
                f"executor={executor!r:.60} is not valid. Give a dask.distributed.Client, or an "
                "executor from concurrent.futures."
            )

    def _use_threads(self) -> None:
        self._executor, self._owned = futures.ThreadPoolExecutor(self._threads, "jigo-task"), True
        self._count_workers = lambda _: self._threads

    @property
    def remote(self) -> bool:
        """Whether tasks leave this process."""
        return not isinstance(self._executor, futures.ThreadPoolExecutor)

    @property
    def workers(self) -> int:
        """How many tasks run at once."""
        return max(1, self._count_workers(int(time.monotonic())))

    @property
    def pending(self) -> list[Any]:
        """The keys of the tasks that have not been collected."""
        return [task[0] for task in self._tasks.values()]

    def submit(self, key: Any, function: Callable[..., Any], *args: Any, size: int = 0) -> None:
        """Start `function(*args)`, whose arguments take about `size` bytes."""
        with contextlib.ExitStack() as stack:
            if size > LARGE_TASK:
                # Dask advises scattering large data, but those would be lost with their worker.
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Sending large graph")
            try:
                future = self._executor.submit(function, *args)
            except futures.BrokenExecutor as error:
                future = futures.Future()
                future.set_exception(error)
        self._tasks[future] = key, function, args, self._owned
        future.add_done_callback(self._done.put)

    def collect(self, timeout: float | None = None) -> tuple[Any, futures.Future[Any]] | None:
        """The key and the future of the next task to end, or None after `timeout` seconds."""
        with contextlib.suppress(queue.Empty):
            while True:
                future = self._done.get(timeout=timeout)
                key, function, args, ran_here = self._tasks.pop(future)
                if ran_here or not isinstance(error := future.exception(), futures.BrokenExecutor):
                    return key, future
                # Unlike Dask, a process pool takes no more work once it has lost a worker.
                if not self._owned:
                    message = f"The executor broke, so the work goes on in this process. {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=4)
                    self._use_threads()
                self.submit(key, function, *args)
        return None

    def close(self) -> None:
        """Cancel the tasks that have not started."""
        for future in self._tasks:
            future.cancel()
        if self._owned:
            self._executor.shutdown(wait=False)


def require_same_model(fingerprint: Fingerprint, model: Model) -> None:
    """Refuse a model that one function has built differently in two processes."""
    if found := fingerprint.diff(model):
        raise ModelError(
            f"A worker built {found.text}, from the same function. Pass what the function uses as "
            "arguments, not through variables that have changed since, or random numbers."
        )


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Sent whole rather than by name, a model's function needs no module on the worker.
        if isinstance(value, Model) and type(value).__reduce__ is Model.__reduce__:
            return value.built_by()
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    """`value` for `pickle.loads`. A Model in it goes as its function and its arguments."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ModelError(
            f"The model cannot be sent to a worker: {error}. Keep locks, open files and "
            "connections out of its arguments and out of the variables that its function uses."
        ) from error
    return file.getvalue()


class SerialisedModel:
    """A pickled model, which each worker builds and compiles once, however often it arrives."""

    def __init__(self, model: Model, fingerprint: Fingerprint) -> None:
        self._bytes = dumps(model)
        # A module goes by its name, so the bytes stay the same when one of its variables changes.
        self._key = hashlib.sha256(self._bytes + dumps(fingerprint)).digest()
        # Threads and forked processes find the sender's own model, which is already compiled.
        _SENT[self._key] = model

    def __len__(self) -> int:
        return len(self._bytes)

    def open(self) -> Model:
        lock, received = _received(os.getpid())
        with lock:
            if (model := _SENT.get(self._key)) is not None:
                return model
            if self._key not in received:
                received[self._key] = pickle.loads(self._bytes)
            received.move_to_end(self._key)
            if len(received) > _MOST_KEPT:
                received.popitem(last=False)
            return received[self._key]


_SENT: weakref.WeakValueDictionary[bytes, Model] = weakref.WeakValueDictionary()


@functools.cache
def _received(process: int) -> tuple[threading.Lock, collections.OrderedDict[bytes, Model]]:
    """By process, since a fork may copy a lock while it is held."""
    return threading.Lock(), collections.OrderedDict()
