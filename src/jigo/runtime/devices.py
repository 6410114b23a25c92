"""JAX's devices and precision, and its safety in forked processes."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jigo.errors import ModelError

_config: Any = jax.config
#: The last process in which XLA was known to be usable. Any other is a fork of that one.
_usable_pid = os.getpid()
#: XLA's FFTs and batched factorisations wait for its pool of threads from inside that pool, so two
#: calls at once can wait for ever. Whatever may hold one keeps this lock until it has the result.
xla_pool = threading.RLock()


def find_device(name: Any = None) -> Any:
    """The first device of the kind "cpu" or "gpu", or for None the one that JAX would use.

    A number picks one among several, as in "gpu:1". A `jax.Device` stands for itself.
    """
    if name is None:
        chosen = _config.jax_default_device
        return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
    if isinstance(name, jax.Device):
        return name
    if not isinstance(name, str) or not (parts := re.fullmatch(r"([cg]pu)(?::(\d{1,9}))?", name)):
        raise ModelError(f'device={name!r} is not valid. Give "cpu", "gpu" or None.')
    kind, number = parts[1], int(parts[2] or 0)
    try:
        devices = jax.local_devices(backend=kind)
    except RuntimeError as error:
        remedy = {
            "gpu": 'For an NVIDIA GPU, run: pip install "jax[cuda12]". Or use device="cpu".',
            "cpu": "Add cpu to the JAX_PLATFORMS environment variable.",
        }
        raise ModelError(
            f'device="{name}", but JAX finds no {kind.upper()}. {remedy[kind]}'
        ) from error
    if number >= len(devices):
        raise ModelError(
            f'device="{name}", but the last that JAX finds is "{kind}:{len(devices) - 1}". '
            "Give a lower number."
        )
    return devices[number]


def accelerator(device: Any) -> str | None:
    """The name of a device for a log density, such as "gpu:0", or None for jigo's own CPU code.

    Unlike a `jax.Device`, a name can go into a file or to another process.
    """
    if device is None or (isinstance(device, str) and device == "cpu"):
        return None
    found = find_device(device)
    name = f"{found.platform}:{jax.local_devices(backend=found.platform).index(found)}"
    # This refuses the other platforms, which have no float64.
    find_device(name)
    return None if name == "cpu:0" else name


@contextlib.contextmanager
def float64(device: Any = None) -> Iterator[None]:
    """JAX in double precision, on `device` or else on the CPU even where JAX prefers a GPU.

    Most GPUs are slow in float64, and all are slow to compile and to reach for a small job.
    """
    # Naming the platform starts no backend, which a fit in native code never needs.
    if device is None and "cpu" in (_config.jax_platforms or "cpu"):
        device = "cpu"
    with jax.enable_x64(True), jax.default_device(device):
        yield


def require_xla() -> None:
    """Call before running XLA, which in a fork would wait for threads that only the parent has."""
    global _usable_pid
    if os.getpid() == _usable_pid:
        return
    if _has_started() and not _has_threads():
        raise ModelError(
            "This model runs through JAX, which hangs in a forked process. Start the workers "
            'afresh: ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
    _usable_pid = os.getpid()


def _has_started() -> bool:
    """JAX's one public sign that XLA has started is that it refuses another number of CPUs."""
    count = _config.jax_num_cpu_devices
    try:
        _config.update("jax_num_cpu_devices", 2 if count == 1 else 1)
        _config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        return True
    return False


def _has_threads() -> bool:
    """Whether XLA's pool runs in this process, as it does if XLA started after the fork."""
    for name in Path("/proc/self/task").glob("*/comm"):
        # A thread may end at any moment.
        with contextlib.suppress(OSError):
            if b"XLA" in name.read_bytes():
                return True
    return False
