"""`jg.sample` and `jg.extend`."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Literal

from jigo.errors import ModelError, warn_of
from jigo.methods import Conditionals, Proposal, SampleConfig, config_for
from jigo.modelling import Fingerprint, Model, require_model
from jigo.posterior import Posterior
from jigo.run import Driver, Run, StoppingRule, first_change, live_config, resumed, settings_of
from jigo.runtime import accelerator, require_count, single_threaded_blas


def sample(
    model: Model,
    draws: int = 1000,
    *,
    chains: int = 4,
    seed: int | None = None,
    method: str = "nuts",
    warmup: int | None = None,
    target_accept: float | None = None,
    target_ess: float | None = None,
    max_draws: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Any = None,
    cores: int | None = None,
    progress: bool | None = None,
    rewrite: bool = True,
    backend: Literal["native", "xla"] = "native",
    device: Any = None,
    **options: Any,
) -> Posterior:
    """Draw from the posterior by Markov chain Monte Carlo.

    One seed gives the same draws on any number of cores. Ctrl-C returns the draws so far. A fit
    that should not be trusted gives one `ConvergenceWarning`.

    Args:
        draws: how many draws each chain keeps. If 1,000 or more would fail the checks of R-hat and
            ESS, the chains run up to 4 times as long and are thinned, as `.explain()` tells.
        method: "nuts" is the No-U-Turn sampler, and "hmc" follows trajectories of a set length
            after the same warm-up. "metropolis" needs no gradients. Each of its iterations
            proposes a step along every axis of a covariance that it learns in warm-up, or along
            every coordinate if there are more than 100. All three record
            `stats["acceptance_rate"]`. "gibbs" updates one block of parameters at a time. An
            option that the method does not have is refused.
        warmup: how many iterations come first, to adapt. For NUTS and HMC the default is 300, and
            a few more are added if they show divergences. For Metropolis it is 1,000, or 40 for
            each axis of the covariance if that is more, and a chain that is still climbing
            towards the posterior takes up to ten times as many again.
        target_accept: the mean acceptance that the step size is tuned to, by default 0.8, where
            higher is more careful. For Metropolis the default is 0.4.
        target_ess: go on after `draws` until every parameter's bulk and tail ESS reach this.
        max_draws: the most that `target_ess` may take of each chain, by default `20 * draws`.
        checkpoint: a file that the run is saved to every few seconds, and at the end. If it is
            there, the run resumes from it, and gives the very draws of an unbroken one.
        executor: a `dask.distributed.Client` or a `concurrent.futures` executor to run chains on.
        cores: how many threads to use. By default, all that this process may run on. With an
            executor it is the number for each chain, by default 1.
        progress: whether a long run shows a bar. By default it does on a terminal or in a notebook.
        rewrite: False runs the model exactly as written. The posterior is the same either way.
        backend: "xla" skips jigo's own compiler, which is otherwise used wherever it can be.
        device: "gpu" runs the log density of NUTS or HMC there, which can pay for large data.

    Keyword Args:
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
    """
    model = require_model(model, "sample")
    require_count("draws", draws)
    rule = StoppingRule.of(int(draws), target_ess, max_draws)
    config = config_for(
        model,
        rule.most,
        method=method,
        chains=chains,
        seed=seed,
        rewrite=rewrite,
        backend=backend,
        device=device,
        warmup=warmup,
        target_accept=target_accept,
        **options,
    )
    driver = Driver(cores, progress, executor, checkpoint)
    with single_threaded_blas(), driver.checkpoint or contextlib.nullcontext():
        run = driver.checkpoint.resume(config, seed is None) if driver.checkpoint else None
        return _warned(driver.follow(run or Run(config, rule.draws), rule))


def extend(
    posterior: Posterior,
    draws: int = 1000,
    *,
    proposal: Proposal | None = None,
    conditionals: Conditionals | None = None,
    target_ess: float | None = None,
    max_draws: int | None = None,
    executor: Any = None,
    cores: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """A new Posterior with `draws` more in each chain, just as one longer `jg.sample` would give.

    The other arguments are those of `jg.sample`. `max_draws` counts the earlier draws too. A
    `proposal` or `conditionals` need be given again only if the posterior came from a file.
    """
    if not isinstance(posterior, Posterior):
        raise ModelError(f"jg.extend needs a result of jg.sample, but got {posterior!r:.60}.")
    if posterior.continuation is None:
        raise ModelError(
            f"This posterior, made by the method {posterior.method!r}, has no chains to go on "
            "from. Only a result of jg.sample has. Fit again with a larger draws=."
        )
    require_count("draws", draws)
    rule = StoppingRule.of(posterior.draws + int(draws), target_ess, max_draws)
    driver = Driver(cores, progress, executor)
    functions = {"proposal": proposal, "conditionals": conditionals}
    with single_threaded_blas():
        return _warned(driver.follow(_resumed_run(posterior, rule, functions), rule))


def _resumed_run(posterior: Posterior, rule: StoppingRule, functions: dict[str, Any]) -> Run:
    from jigo.storage import interpreting

    model, saved = posterior.model, posterior.continuation or {}
    if earlier := live_config(saved):
        functions = {name: x or earlier.options.get(name) for name, x in functions.items()}
        config = _same_config(model, rule, saved["settings"], functions)
        return resumed(config, posterior, posterior.stats, saved)
    with interpreting("the file of this posterior"):
        if found := Fingerprint(**saved["model"]).diff(model):
            raise ModelError(f"These draws are of {found.text}. Load them with the fit's model.")
        config = _same_config(model, rule, saved["settings"], functions)
        return resumed(config, posterior, posterior.stats, saved)


def _same_config(
    model: Model, rule: StoppingRule, settings: dict[str, Any], functions: dict[str, Any]
) -> SampleConfig:
    try:
        accelerator(settings.get("device"))
    except ModelError as error:
        raise ModelError(
            f"These draws were made with device={settings['device']!r:.20}, which JAX does not "
            "find here. Extend them on a machine that has it, or fit again."
        ) from error
    config = config_for(model, rule.most, **settings | functions)
    if name := first_change(settings, settings_of(config)):
        if name in settings:
            raise ModelError(
                f"These draws were made with {name}={settings[name]!r}. Give the same again, "
                "since no file holds a function."
            )
        raise ModelError(f"These draws were made without {name}=. Leave it out.")
    return config


def sample_unwarned(model: Model, draws: int, progress: bool | None, **settings: Any) -> Posterior:
    """NUTS for a caller that judges the draws itself, and needs all of them: Ctrl-C is raised."""
    rule = StoppingRule(draws, draws, 0)
    config = config_for(model, draws, method="nuts", rewrite=True, backend="native", **settings)
    with single_threaded_blas():
        run = Run(config, draws)
        posterior = Driver(None, progress).follow(run, rule)
    if not run.finished:
        raise KeyboardInterrupt
    return posterior


def _warned(posterior: Posterior) -> Posterior:
    warn_of(posterior.doubts, stacklevel=3)
    return posterior
