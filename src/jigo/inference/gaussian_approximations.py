"""`jg.laplace` and `jg.variational`, which fit a Gaussian in the unconstrained coordinates."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from jigo._typing import Array
from jigo.approximations import (
    BatchEvaluator,
    ElboMaximiser,
    Gaussian,
    NotCurved,
    laplace_approximation,
)
from jigo.diagnostics import LARGEST_RELIABLE_K, smooth
from jigo.errors import ModelError, warn_of
from jigo.gibbs import require_unimodal_priors
from jigo.inference.batch_density import (
    BatchDensity,
    differentiated,
    fitting,
    require_restarts,
    require_sizes,
)
from jigo.inference.evidence import EvidencePosterior, normalised, refusal
from jigo.modelling import Model, require_model
from jigo.passes import (
    ELEMENTWISE_PASSES,
    REPARAMETERISING_PASSES,
    Density,
    DensityPoint,
    Minibatch,
)
from jigo.posterior import Posterior
from jigo.runtime import accelerator, require_choice, require_count, require_memory

#: The check of a fit evaluates the whole density, at as many draws as so many instructions allow.
_CHECK_WORK, _FEWEST_CHECKED, _MOST_CHECKED = 1e9, 400, 4000
#: Pareto k ignores how far apart the ratios are. So a fit whose weights leave more than the first
#: share of the draws effective passes whatever k is, and one with less than the second fails.
_HARMLESS_SHARE, _HOPELESS_SHARE = 0.7, 0.05


class LaplacePosterior(EvidencePosterior):
    """Draws from the Gaussian at the mode.

    Attributes:
        mode: the value of each parameter at the centre of the Gaussian.
        pareto_k: the weight of the tail of posterior / Gaussian. Above 0.7 the fit is poor.
    """

    approximate, is_mcmc = True, False
    titles: ClassVar = {"laplace": "Laplace approximation"}
    _RESULTS: ClassVar = {"mode": "mode", "pareto_k": "pareto_k", "evidence": "_evidence"}

    mode: dict[str, np.ndarray]
    pareto_k: float


class VariationalPosterior(Posterior):
    """Draws from the Gaussian with the highest evidence lower bound.

    Attributes:
        elbo: the bound after each step. The last entry is estimated from new draws and all rows.
        elbo_error: the Monte Carlo standard error of that last entry.
        pareto_k: the weight of the tail of posterior / Gaussian. Above 0.7 the fit is poor.
        batch_size: the rows in each evaluation, or None if all were used.
    """

    approximate, is_mcmc = True, False
    titles: ClassVar = {
        "meanfield": "Mean-field variational fit",
        "fullrank": "Full-rank variational fit",
    }
    _RESULTS: ClassVar = {name: name for name in ("elbo", "elbo_error", "pareto_k", "batch_size")}

    elbo: np.ndarray
    elbo_error: float
    pareto_k: float
    batch_size: int | None


class _ImportanceCheck(NamedTuple):
    elbo: float
    elbo_error: float
    pareto_k: float
    doubts: list[str]
    #: Whether part of the Gaussian lies where the density is 0.
    cut_off: bool


def laplace(
    model: Model,
    draws: int = 1000,
    *,
    chains: int = 4,
    seed: int | None = None,
    restarts: int = 2,
    cores: int | None = None,
) -> LaplacePosterior:
    """Draw from the Gaussian that matches the posterior at its mode, in unconstrained coordinates.

    The density there includes the Jacobian, so the mode is not that of `optimize`. The result and
    its `log_evidence` are exact for a linear Gaussian model. A poor fit gives one warning.

    Args:
        draws, chains: the shape of the result. All draws are independent.
        restarts: how many random starts follow the first. The highest mode is used.
    """
    model = require_model(model, "laplace")
    require_unimodal_priors(model.program, "a normal approximation")
    cores = require_sizes(model, draws, chains, cores, copies=4)
    require_restarts(model, restarts)
    with fitting(seed) as rng:
        density = model.density(REPARAMETERISING_PASSES)
        _require_matrix(density, "Use jg.variational or jg.sample.")
        batch = BatchDensity(density, cores)
        target = batch.target
        starts = batch.starts(1 + restarts, rng)
        if density.effects:
            start = ElboMaximiser(target, rng).initialise(starts[0], batch.centring()).mean
            starts = np.vstack([start, batch.starts(1 + restarts, rng)[1:]])
        mode = batch.mode(starts, "the posterior density")
        try:
            if mode.kind != "peak":
                raise NotCurved(mode.blame)
            fit = laplace_approximation(target, mode.position, mode.widths)
        except NotCurved as error:
            raise ModelError(
                "No Gaussian matches the posterior, which has no smooth peak along "
                f"{batch.names(error.direction)}: it has a ridge there, a kink or an "
                "edge. Give tighter priors to parameters that the data cannot tell apart, or use "
                "jg.variational or jg.sample."
            ) from None
        check = _check(fit, target, rng, "Use jg.sample.")
        values = batch.draws(_draw(fit, target, chains * draws, check.cut_off, rng), chains, rng)
        centre = batch.draws(mode.position[None], 1, None)
    posterior = LaplacePosterior(model, values, {}, backend=target.kernel.backend, method="laplace")
    posterior.mode = {name: value[0, 0] for name, value in centre.items()}
    posterior.pareto_k = check.pareto_k
    refused = refusal(site for site in density.parameters if not normalised(site))
    posterior._evidence = refused or (float(mode.value + fit.log_normaliser), 0.0)
    posterior.doubts = check.doubts
    warn_of(check.doubts)
    return posterior


def variational(
    model: Model,
    family: Literal["meanfield", "fullrank"] = "meanfield",
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    batch_size: int | None = None,
    cores: int | None = None,
    device: Any = None,
) -> VariationalPosterior:
    """Draw from the Gaussian, in unconstrained coordinates, with the highest evidence lower bound.

    It needs no learning rate and stops by itself. A poor fit gives one `ConvergenceWarning`.

    Args:
        family: "meanfield" leaves out correlations, and "fullrank" fits them all.
        draws, chains: the shape of the result. All draws are independent.
        batch_size: evaluate the likelihood on this many rows at a time, scaled to stand for all.
            The answer is the same. It is ignored where a batch costs about as much as all rows.
        device: "gpu" keeps the data and runs the log density there.
    """
    model = require_model(model, "variational")
    require_unimodal_priors(model.program, "a normal approximation")
    cores = require_sizes(model, draws, chains, cores, copies=4)
    size = model.program.size
    what = f"The {_FEWEST_CHECKED} draws that check a fit of {size:,} parameters"
    require_memory(4 * _FEWEST_CHECKED * size, what, "Use jg.optimize, or fewer parameters.")
    require_count("batch_size", 1 if batch_size is None else batch_size)
    require_choice("family", family, VariationalPosterior.titles)
    with fitting(seed) as rng:
        # A block's map reads every row.
        passes = ELEMENTWISE_PASSES if batch_size or device else REPARAMETERISING_PASSES
        density, full_rank = model.density(passes, device=accelerator(device)), family == "fullrank"
        if full_rank:
            _require_matrix(density, "Use family='meanfield'.")
        batch = BatchDensity(density, cores)
        target = batch.target
        search = _maximiser(batch, batch_size, cores, rng)
        rough = search.initialise(batch.starts(1, rng)[0], batch.centring(search.density))
        fit = search.refine(rough, full_rank)
        if not (sizes := np.abs(fit.mean) + fit.diagonal).max() < 1e30:
            raise ModelError(
                f"The approximation spreads without limit along {batch.names(sizes)}, "
                "so the posterior is improper. Give those variables proper priors."
            )
        remedy = "Use jg.sample." if full_rank else "Try family='fullrank', or use jg.sample."
        check = _check(fit, target, rng, remedy)
        values = batch.draws(_draw(fit, target, chains * draws, check.cut_off, rng), chains, rng)
    posterior = VariationalPosterior(
        model, values, {}, backend=target.kernel.backend, method=family
    )
    posterior.elbo, posterior.elbo_error = np.array([*search.path, check.elbo]), check.elbo_error
    posterior.pareto_k, posterior.batch_size = check.pareto_k, search.batch_size or None
    if not search.finished:
        check.doubts.append(
            "The bound was still rising when the search stopped. Look for parameters that the "
            "data cannot tell apart, and give them tighter priors."
        )
    posterior.doubts = check.doubts
    warn_of(check.doubts)
    return posterior


def _require_matrix(density: Density, remedy: str) -> None:
    size = len(density.owners)
    require_memory(40 * size**2, f"Fitting the covariance of {size:,} parameters", remedy)


def _maximiser(
    batch: BatchDensity, size: int | None, cores: int, rng: np.random.Generator
) -> ElboMaximiser:
    """One that takes minibatches of this `size`, unless they would save nothing."""
    density, whole = batch.density, batch.target.kernel
    if size is None or size >= (minibatch := Minibatch(density, size)).rows:
        return ElboMaximiser(batch.target, rng)

    def estimate(point: DensityPoint, _: object, rows: Array) -> Array:
        return point.log_prior + minibatch.log_likelihood(point.evaluator, rows)

    kernel = density.cache.get(
        ("batch", size), lambda: differentiated(density, estimate, [(size,)])
    )
    if whole.backend == "native" and whole.cost < 2 * kernel.cost:
        return ElboMaximiser(batch.target, rng)
    require_memory(
        32 * (minibatch.rows // size) * len(density.owners),
        f"Batches of {size:,} of {minibatch.rows:,} rows",
        "Raise batch_size.",
    )
    return ElboMaximiser(BatchEvaluator(kernel, cores), rng, minibatch.rows, size)


def _check(
    fit: Gaussian, target: BatchEvaluator, rng: np.random.Generator, remedy: str
) -> _ImportanceCheck:
    """The ELBO and the Pareto k diagnostic, from the importance ratios of new draws."""
    count = int(np.clip(_CHECK_WORK / target.kernel.cost, _FEWEST_CHECKED, _MOST_CHECKED))
    noise = rng.standard_normal((count, len(fit.mean)))
    log_q = -np.einsum("ni,ni->n", noise, noise) / 2 - fit.log_normaliser
    ratios = target(fit.transform(noise))[0] - log_q
    ratios = ratios[np.isfinite(ratios)]
    if 10 * len(ratios) < count:
        raise ModelError(
            "The posterior density is 0 almost everywhere around the fit. Declare the bounds that "
            "the model needs in its priors, or use jg.sample."
        )
    log_weights, k = smooth(ratios)
    doubts, share = [], 1 / np.exp(2 * log_weights).sum() / len(ratios)
    if share < (_HARMLESS_SHARE if k > LARGEST_RELIABLE_K else _HOPELESS_SHARE):
        doubts.append(
            f"The approximation is poor: Pareto k is {k:.2f}, where up to {LARGEST_RELIABLE_K} is "
            f"reliable, and {share:.1%} of its draws would count after reweighting. Its intervals "
            f"may be too narrow or off centre. {remedy}"
        )
    if len(ratios) < count:
        doubts.append(
            f"{1 - len(ratios) / count:.2%} of the approximation lies where the posterior density "
            "is 0, and was cut off. Declare the bounds that the model needs in its priors."
        )
    bound = ratios.mean() + math.log(len(ratios) / count)
    return _ImportanceCheck(
        bound, ratios.std() / math.sqrt(len(ratios)), float(k), doubts, len(ratios) < count
    )


def _draw(
    fit: Gaussian, target: BatchEvaluator, count: int, cut_off: bool, rng: np.random.Generator
) -> np.ndarray:
    """Draws from `fit`. If it is `cut_off`, those with no posterior density are drawn again."""
    positions = fit.transform(rng.standard_normal((count, len(fit.mean))))
    pending = np.arange(count if cut_off else 0)
    while len(pending := pending[~np.isfinite(target(positions[pending])[0])]):
        positions[pending] = fit.transform(rng.standard_normal((len(pending), len(fit.mean))))
    return positions
