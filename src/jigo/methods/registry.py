"""The methods of `jg.sample` by name, and the validation of their options."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jigo.errors import ModelError
from jigo.methods import gradient_based, random_walk
from jigo.methods.base import SampleConfig, Sampler
from jigo.methods.hamiltonian import ACCEPT
from jigo.modelling import Model
from jigo.runtime import accelerator, require_choice, require_count, require_probability, whole_seed


class Method(NamedTuple):
    """One value of `jg.sample(method=)`."""

    title: str
    #: `sampler(config, **options)`. Its keyword-only arguments are the method's options.
    sampler: Callable[..., Sampler]
    #: `describe(model, name, conditionals)` gives the lines of `Model.explain`.
    describe: Callable[[Model, str, Iterable[str]], list[str]]
    #: Whether the log density can run on an accelerator.
    devices: bool = False

    @property
    def defaults(self) -> dict[str, Any]:
        return self.sampler.__kwdefaults__ or {}


METHODS = {
    "nuts": Method("NUTS", gradient_based.nuts, gradient_based.describe, devices=True),
    "hmc": Method(
        "Hamiltonian Monte Carlo", gradient_based.hmc, gradient_based.describe, devices=True
    ),
    "metropolis": Method("Metropolis", random_walk.metropolis, random_walk.describe),
    "gibbs": Method("Gibbs sampling", gradient_based.gibbs, gradient_based.describe_gibbs),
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
    """Validate the arguments of `jg.sample`. Options that are None or the default are dropped."""
    require_count("chains", chains)
    require_choice("method", method, METHODS)
    require_choice("backend", backend, ["native", "xla"])
    defaults = METHODS[method].defaults
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        _require_option(name, method, [key for key, x in METHODS.items() if name in x.defaults])
    if device := accelerator(device):
        _require_option("device", method, [key for key, x in METHODS.items() if x.devices])
    require_count("warmup", given.get("warmup", 0), 0)
    require_probability("target_accept", given.get("target_accept", ACCEPT), ACCEPT)
    given = {k: x for k, x in given.items() if not isinstance(x, numbers.Real) or x != defaults[k]}
    native = backend == "native"
    return SampleConfig(
        model, method, given, draws, int(chains), whole_seed(seed), bool(rewrite), native, device
    )


def sampler_for(config: SampleConfig) -> Sampler:
    return METHODS[config.method].sampler(config, **config.options)


def _require_option(name: str, method: str, takers: list[str]) -> None:
    if method not in takers:
        remedy = (
            f"Leave it out, or use method={' or '.join(map(repr, takers))}."
            if takers
            else f"Check its spelling. The method's own are {list(METHODS[method].defaults)}."
        )
        raise ModelError(f"{name}= is not an option of method={method!r}. {remedy}")
