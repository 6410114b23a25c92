"""Sending models to the workers of an executor. Dask is never imported here."""

from __future__ import annotations

import collections
import functools
import hashlib
import io
import os
import pickle
import threading
import weakref
from concurrent import futures
from typing import Any

import cloudpickle

from jigo.errors import ModelError
from jigo.modelling import Model

#: A worker keeps this many of the models that it was last sent, with their compiled code.
_MOST_KEPT = 4


def as_executor(executor: Any) -> futures.Executor:
    """A `concurrent.futures` executor as it is, or a Dask client as one."""
    if isinstance(executor, futures.Executor):
        return executor
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    raise ModelError(
        f"executor={executor!r:.60} is not valid. Give a dask.distributed.Client, or an executor "
        "from concurrent.futures."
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
    """A model on its way to workers. Each builds and compiles it once, however often it arrives."""

    def __init__(self, model: Model, fingerprint: Any) -> None:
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
