"""The processor that JAX computes on."""

from typing import Any

import jax

from .errors import ModelError


def find_device(name: Any = None) -> jax.Device:
    """The first device of the kind "cpu" or "gpu", or for None the one that JAX would use.

    A `jax.Device` stands for itself, which picks one among several.
    """
    if name is None:
        chosen = jax.config.jax_default_device
        return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
    if isinstance(name, jax.Device):
        return name
    if not isinstance(name, str) or name not in ("cpu", "gpu"):
        raise ModelError(f'device={name!r} is not valid. Give "cpu", "gpu" or None.')
    try:
        return jax.local_devices(backend=name)[0]
    except RuntimeError as error:
        remedy = {
            "gpu": 'For an NVIDIA GPU, run: pip install "jax[cuda12]". Or use device="cpu".',
            "cpu": "Add cpu to the JAX_PLATFORMS environment variable.",
        }
        raise ModelError(
            f'device="{name}", but JAX finds no {name.upper()}. {remedy[name]}'
        ) from error
