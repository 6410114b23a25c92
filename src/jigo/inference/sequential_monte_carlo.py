"""`jg.smc`: sequential Monte Carlo from the prior to the posterior."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jigo._typing import Array
from jigo.approximations import BatchEvaluator, SmcResult, SmcSampler
from jigo.compiler import unpack
from jigo.distributions import LogNormal, MultivariateNormal, StudentT, ZeroSum
from jigo.errors import ModelError, name_some, warn_of
from jigo.inference.batch_density import (
    BatchDensity,
    differentiated,
    fitting,
    require_sizes,
)
from jigo.inference.evidence import EvidencePosterior, normalised, refusal
from jigo.ir import Parameter, aligned, depends, in_chunks, no_start
from jigo.modelling import Model, require_model
from jigo.passes import ELEMENTWISE_PASSES, DensityPoint
from jigo.runtime import require_above, require_count

_FEWEST_DRAWS = 20
#: The stand-in for an improper prior has these degrees of freedom, and on a log scale this spread.
_REFERENCE_DF, _LOG_SPREAD = 3.0, 3.0
_LARGEST_R_HAT, _LARGEST_CORRELATION, _LARGEST_ERROR, _LOST = 1.05, 0.5, 0.5, 1e9


class TemperedPosterior(EvidencePosterior):
    """Equally weighted particles. Each chain is an island that was resampled on its own.

    Attributes:
        temperatures: the power of the likelihood at each step, from 0 to 1.
    """

    is_mcmc = False
    titles: ClassVar = {"smc": "Sequential Monte Carlo"}
    _RESULTS: ClassVar = {"temperatures": "temperatures", "evidence": "_evidence"}

    temperatures: np.ndarray


def smc(
    model: Model,
    draws: int = 1000,
    *,
    chains: int = 4,
    seed: int | None = None,
    spread: float = 10.0,
    cores: int | None = None,
) -> TemperedPosterior:
    """Carry draws from the prior to the posterior by adaptive tempering.

    This weighs separate modes correctly, and estimates `log_evidence` with its Monte Carlo error.
    A fit that should not be trusted gives one `ConvergenceWarning`.

    Args:
        draws: the number of particles in each chain.
        spread: a parameter with an improper prior starts from a Student t of this scale around
            its initial value. Modes many times further away may be missed.
    """
    model = require_model(model, "smc")
    cores = require_sizes(model, draws, chains, cores, copies=20)
    require_count("draws", draws, _FEWEST_DRAWS)
    require_above("spread", spread)
    with fitting(seed) as rng:
        # A field's coordinates add a Jacobian to the prior, which the first particles would lack.
        density = model.density(ELEMENTWISE_PASSES)
        batch = BatchDensity(density, cores)
        start = _InitialDistribution(batch, spread)
        first = BatchEvaluator(start.kernel, cores)
        positions = start.draw(chains * draws, rng).reshape(chains, draws, -1)
        result = SmcSampler(first, batch.target, batch.centring(first), rng).run(positions)
        if result is None:
            raise no_start(density.program, density.values(positions[0, 0]))
        if result.temperatures[-1] < 1:
            raise ModelError(
                f"After {len(result.temperatures) - 1:,} steps the likelihood has only reached the "
                f"power {result.temperatures[-1]:.3g}. Check that the posterior is proper, and "
                "give priors on the scale of the data."
            )
        values = batch.draws(result.positions, chains, rng)
    posterior = TemperedPosterior(
        model, values, {}, backend=density.posterior.backend, method="smc"
    )
    posterior.temperatures = result.temperatures
    posterior._evidence = refusal(start.replaced) or (result.log_evidence, result.error)
    posterior.doubts = _doubts(batch, posterior, result, spread)
    warn_of(posterior.doubts)
    return posterior


class _InitialDistribution:
    """The prior, with a wide Student t in place of each part that cannot be drawn from."""

    def __init__(self, batch: BatchDensity, spread: float) -> None:
        self.batch = batch
        self.density = density = batch.density
        # A prior that lacks only a constant factor is drawn from as it is, which normalises it.
        self.replaced = [
            site
            for site in density.parameters
            if not normalised(site) and (depends(site.distribution) or not site.distribution.proper)
        ]
        self._references: dict[Parameter, StudentT] = {}
        if self.replaced:
            spreads = np.where(batch.bounded(), min(spread, _LOG_SPREAD), spread)
            parts = unpack(np.stack([density.region[0], spreads]), density.shapes)
            for site, (centre, scale) in zip(density.parameters, parts, strict=True):
                if site in self.replaced:
                    self._references[site] = StudentT(_REFERENCE_DF, centre, scale)
        self.kernel = density.cache.get(
            ("start", spread), lambda: differentiated(density, self._log_density)
        )

    def _log_density(self, point: DensityPoint, free: Sequence[Array]) -> Array:
        total = point.log_prior
        for site, u in zip(self.density.parameters, free, strict=True):
            if site in self._references:
                own = point.evaluator(site.distribution).unconstrained(u)[1]
                total += jnp.sum(self._references[site].log_density(u)) - own
        return total

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Positions, with every effect non-centred."""
        density = self.density
        positions = np.tile(density.region[0], (count, 1))
        discrete: dict[str, np.ndarray] = {}
        behind = depends([site.distribution for site in density.parameters])
        with_discrete = any(
            s.discrete and behind & s.node.depends for s in density.program.parameters
        )
        for site in density.program.parameters if with_discrete else density.parameters:
            if site in self._references:
                draws = np.asarray(self._references[site].sample(count, rng))
            else:
                known = discrete | density.split(self.batch.values(positions))
                draws = np.empty((count, *(site.free_shape or site.shape)), site.node.dtype)
                for rows, prior in in_chunks(site.distribution, known, count, site.node.size):
                    draws[rows] = self._draw(site, prior, rows.stop - rows.start, rng)
            if site.discrete:
                discrete[site.name] = draws
                continue
            # A draw that has rounded to a bound stands for one just inside it.
            free = np.nan_to_num(draws, nan=0.0, posinf=36.0, neginf=-700.0).reshape(count, -1)
            positions[:, density.owners == density.parameters.index(site)] = free
        return positions

    def _draw(
        self, site: Parameter, prior: Any, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws, unconstrained unless discrete, from a prior with a leading axis for them."""
        prior, shape = aligned(site, prior), (count, *site.batch_shape)
        try:
            if site.discrete:
                return prior.draw(rng, shape)
            if site.name not in self.density.standardised:
                return prior.support.unconstrain(prior.draw(rng, shape))
            if isinstance(prior, LogNormal | MultivariateNormal):
                return rng.standard_normal((count, *site.shape))
            if isinstance(prior, ZeroSum):
                values = prior.replace(scale=np.ones(())).draw(rng, shape)
                return prior.support.unconstrain(values) / prior.conditional_scale
            return prior.replace(loc=np.zeros(()), scale=np.ones(())).draw(rng, shape)
        except ValueError as error:
            raise ModelError(f"'{site.name}' cannot be drawn from its prior. {error}") from None


def _doubts(
    batch: BatchDensity, posterior: TemperedPosterior, result: SmcResult, spread: float
) -> list[str]:
    messages, density = [], batch.density
    improper = np.array([not site.distribution.proper for site in density.parameters])
    if (lost := improper[density.owners] & (np.ptp(result.positions, 0) > _LOST * spread)).any():
        messages.append(
            f"The particles spread without limit along {batch.names(1.0 * lost)}, so "
            "the posterior is probably improper. Give those variables proper priors."
        )
    if result.autocorrelation.max() > _LARGEST_CORRELATION:
        stuck = batch.names(
            result.autocorrelation * (result.autocorrelation > _LARGEST_CORRELATION)
        )
        messages.append(
            f"The particles hardly move along {stuck}, so many are copies of each other. Give "
            "those variables tighter priors, or use jg.sample."
        )
    limit = max(_LARGEST_R_HAT, 1 + 20 / posterior.draws)
    split = [n for n in posterior.parameters if (posterior.diagnostics(n).r_hat > limit).any()]
    if split:
        messages.append(f"The chains disagree on {name_some(split)}. Take more draws.")
    if result.error > _LARGEST_ERROR and not isinstance(posterior._evidence, str):
        messages.append(
            f"The log evidence is uncertain by {result.error:.2g}: the particles were late to find "
            "part of the posterior, or the chains found different modes. Take more draws, or give "
            "priors on the scale of the data."
        )
    return messages
