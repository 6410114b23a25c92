"""`jg.sample`."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, Literal

from jigo.errors import ModelError, require_count
from jigo.inference.chains import Request, Result, conclude
from jigo.inference.gibbs import Conditionals, gibbs
from jigo.inference.machine import available_cores, single_threaded_blas
from jigo.inference.proposals import Proposal
from jigo.inference.trajectories import hmc, nuts
from jigo.inference.walks import metropolis
from jigo.modelling.models import Model, require_model
from jigo.posterior import Posterior

#: A method's options, and their defaults, are the keyword-only arguments of its function.
_METHODS: dict[str, Callable[..., Result]] = {
    "nuts": nuts,
    "hmc": hmc,
    "metropolis": metropolis,
    "gibbs": gibbs,
}


def sample(
    model: Model,
    draws: int = 1000,
    *,
    chains: int = 4,
    seed: int | None = None,
    method: Literal["nuts", "hmc", "metropolis", "gibbs"] = "nuts",
    warmup: int | None = None,
    target_accept: float | None = None,
    max_depth: int | None = None,
    trajectory_length: float | None = None,
    thin: int | None = None,
    proposal: Proposal | None = None,
    conditionals: Conditionals | None = None,
    cores: int | None = None,
    progress: bool | None = None,
    rewrite: bool = True,
    backend: Literal["native", "xla"] = "native",
) -> Posterior:
    """Draw from the posterior by Markov chain Monte Carlo.

    One seed gives the same draws on any number of cores. Ctrl-C returns the draws so far. A fit
    that should not be trusted gives one `ConvergenceWarning`.

    Args:
        draws: how many draws each chain keeps.
        method: "nuts" is the No-U-Turn sampler, and "hmc" follows trajectories of a set length
            after the same warm-up. "metropolis" needs no gradients. Each of its iterations
            proposes a step along every axis of a covariance that it learns in warm-up, or along
            every coordinate if there are more than 100. All three record
            `stats["acceptance_rate"]`. An option that the method does not have is refused.
        warmup: how many iterations come first, to adapt. For NUTS and HMC the default is 300, and
            a few more are added if they show divergences. For Metropolis it is 1,000, or 40 for
            each axis of the covariance if that is more, and a chain that is still climbing
            towards the posterior takes up to ten times as many again.
        target_accept: the mean acceptance that the step size is tuned to, by default 0.8, where
            higher is more careful. For Metropolis the default is 0.4.
        max_depth: a trajectory of NUTS has at most `2**max_depth` steps. The default is 10.
        trajectory_length: the mean of HMC's step size times its number of steps, by default 2.
            The unit is the posterior's standard deviation as warm-up estimates it. Each
            trajectory takes from half to one and a half times this, and at most 1,024 steps.
        thin: Metropolis keeps one iteration in this many, by default 3.
        proposal: replaces Metropolis's own steps. `proposal(values, rng)` gets a dict of the
            parameters as the model declares them, and a NumPy generator. It returns a dict of
            those that it changes, and the Hastings correction log q(old | new) - log q(new | old),
            which is 0 if it is symmetric. Impossible values are rejected, and nothing adapts.
        conditionals: for `method="gibbs"`, a function for each parameter that you update yourself.
            `function(values, rng)` returns one draw, given a dict of all parameters. Other blocks
            get exact draws where they can and NUTS where not, as `model.explain("gibbs")` shows.
        cores: how many threads to use. By default, all that this process may run on.
        progress: whether a long run shows a bar. By default it does on a terminal or in a notebook.
        rewrite: False runs the model exactly as written. The posterior is the same either way.
        backend: "xla" skips jigo's own compiler, which is otherwise used wherever it can be.
    """
    model, cores = require_model(model, "sample"), available_cores() if cores is None else cores
    for name, count in (("draws", draws), ("chains", chains), ("cores", cores)):
        require_count(name, count)
    require_count("seed", 0 if seed is None else seed, 0)
    _require_choice("method", method, list(_METHODS))
    _require_choice("backend", backend, ["native", "xla"])
    options = _given(
        method,
        warmup=warmup,
        target_accept=target_accept,
        max_depth=max_depth,
        trajectory_length=trajectory_length,
        thin=thin,
        proposal=proposal,
        conditionals=conditionals,
    )
    native = backend == "native"
    request = Request(model, method, draws, chains, seed, cores, progress, rewrite, native)
    with single_threaded_blas():
        within_gibbs = method == "nuts" and model.needs_gibbs(rewrite)
        result = _METHODS["gibbs" if within_gibbs else method](request, **options)
    return conclude(request, result)


def _require_choice(name: str, value: Any, choices: list[str]) -> None:
    if value not in choices:
        raise ModelError(f"{name}={value!r} is not known. Choose from {choices}.")


def _given(method: str, **options: Any) -> dict[str, Any]:
    """The options that were given. Those that several methods share are checked here."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        takers = [key for key, taker in _METHODS.items() if name in (taker.__kwdefaults__ or ())]
        if method not in takers:
            raise ModelError(
                f"{name}= is not an option of method={method!r}. Leave it out, or use "
                f"method={' or '.join(map(repr, takers))}."
            )
    require_count("warmup", given.get("warmup", 0), 0)
    if not (
        isinstance(rate := given.get("target_accept", 0.5), numbers.Real) and 0 < float(rate) < 1
    ):
        raise ModelError(f"target_accept={rate!r} is not valid. Give a number between 0 and 1.")
    return given
