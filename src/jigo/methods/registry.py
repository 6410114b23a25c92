"""The methods of `jg.sample` by name, and the checks of what is asked of them."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from jigo.errors import ModelError, require_choice, require_count, require_probability, whole_seed
from jigo.methods.base import SampleConfig, Sampler
from jigo.methods.gradient_based import gibbs, hmc, nuts
from jigo.methods.hamiltonian import ACCEPT
from jigo.methods.random_walk import metropolis
from jigo.modelling import Model
from jigo.runtime import accelerator

#: A method's options, and their defaults, are the keyword-only arguments of its function.
_METHODS: dict[str, Callable[..., Sampler]] = {
    "nuts": nuts,
    "hmc": hmc,
    "metropolis": metropolis,
    "gibbs": gibbs,
}


def config_for(
    model: Model,
    draws: int,
    *,
    method: str,
    chains: int,
    seed: int | None,
    rewrite: bool,
    backend: str,
    device: Any = None,
    **options: Any,
) -> SampleConfig:
    require_count("chains", chains)
    require_choice("method", method, _METHODS)
    require_choice("backend", backend, ["native", "xla"])
    given, native = _given(method, options), backend == "native"
    if (device := accelerator(device)) and method not in ("nuts", "hmc"):
        raise ModelError(
            f"device= is not an option of method={method!r}. Leave it out, or use method='nuts' "
            "or 'hmc'."
        )
    return SampleConfig(
        model, method, given, draws, int(chains), whole_seed(seed), bool(rewrite), native, device
    )


def sampler_for(request: SampleConfig) -> Sampler:
    return _METHODS[request.method](request, **request.options)


def _given(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that are not at their defaults. Those that methods share are checked here."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        takers = [key for key, taker in _METHODS.items() if name in (taker.__kwdefaults__ or ())]
        if method not in takers:
            raise ModelError(
                f"{name}= is not an option of method={method!r}. Leave it out, or use "
                f"method={' or '.join(map(repr, takers))}."
            )
    require_count("warmup", given.get("warmup", 0), 0)
    require_probability("target_accept", given.get("target_accept", ACCEPT), ACCEPT)
    defaults = _METHODS[method].__kwdefaults__ or {}
    return {
        name: value
        for name, value in given.items()
        if not (isinstance(value, numbers.Real) and value == defaults[name])
    }
