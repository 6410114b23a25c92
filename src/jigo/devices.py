"""The processor that JAX computes on."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import jax

from .errors import ModelError

_config: Any = jax.config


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
    return name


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
