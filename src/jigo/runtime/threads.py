"""The cores that a fit may use, and the threads of BLAS."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

from jigo.runtime.cgroups import cpu_quotas
from jigo.runtime.validation import require_count

_clear_controlling_thread = threadpoolctl.OpenBLASController.clear_controlling_thread


def available_cores() -> int:
    """The cores that this process may run on, or its container's CPU quota if that is less."""
    affinity = getattr(os, "sched_getaffinity", None)
    return min([len(affinity(0)) if affinity else os.cpu_count() or 1, *_quotas()])


@functools.cache
def _quotas() -> list[int]:
    return [math.ceil(quota) for quota in cpu_quotas()]


def usable_cores(cores: int | None) -> int:
    """The setting `cores`, checked. None stands for all that this process may run on."""
    cores = available_cores() if cores is None else cores
    require_count("cores", cores)
    return cores


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads the library that the compiled code calls)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """Keeps BLAS to one thread while any fit runs.

    Its threads would compete with the chains, and their number would change the rounding.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limits: Any = None

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limits = _blas().limit(limits=1)
                # Otherwise only this thread could restore them, and another may be the last out.
                _clear_controlling_thread()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limits.restore_original_limits()
                    _clear_controlling_thread()


single_threaded_blas = _SingleThreadedBlas()
