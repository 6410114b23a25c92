"""Gaussian variational inference by sample average approximation, with no learning rate.

With its random draws held fixed, the evidence lower bound (ELBO) is a deterministic function that
BFGS can maximise (Giordano, Ingram and Broderick, 2024). That is repeated on four times as many new
draws until the gain is negligible (Burroni, Domke and Sheldon, 2024). The draws are antithetic and
have exactly the right covariance, which makes the ELBO exact for a Gaussian target.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jigo.approximations.centring import CentringFit
from jigo.approximations.evaluation import BatchEvaluator, LogDensity, usable
from jigo.approximations.gaussian import Gaussian, inverse_root
from jigo.approximations.lbfgs import maximise

_FEWEST_PAIRS, _MOST_PAIRS, _GROWTH = 8, 8192, 4
#: No round is started whose draws hold more numbers than this.
_MOST_NUMBERS = 20_000_000
_RESTARTS, _FIRST_STEPS = 8, 25


class FixedDraws(NamedTuple):
    """Fixed standard normal draws, and the log density to use at the positions they stand for."""

    noise: np.ndarray
    density: LogDensity
    #: Whether they see all the data.
    complete: bool


def antithetic_noise(pairs: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Stratified draws and then their opposites, uncorrelated if there are enough of them."""
    strata = ndtri(0.5 + (np.arange(pairs) + 0.5) / (2 * pairs))
    strata /= math.sqrt(np.mean(strata**2))
    noise = rng.permuted(np.tile(strata, (dimension, 1)), axis=1).T
    noise = noise * rng.choice([-1.0, 1.0], noise.shape)
    if pairs >= 2 * dimension:
        values, vectors = np.linalg.eigh(noise.T @ noise / pairs)
        if values[0] > 1e-6:
            noise = noise @ ((vectors / np.sqrt(values)) @ vectors.T)
    return np.vstack([noise, -noise])


@dataclass
class ElboMaximiser:
    """One variational fit.

    Attributes:
        rows, batch_size: for a density that takes a batch of row numbers with each position.
        path: the ELBO after each step, on the draws of that step.
        finished: whether the last optimisation converged.
    """

    density: BatchEvaluator
    rng: np.random.Generator
    rows: int = 0
    batch_size: int = 0
    path: list[float] = field(default_factory=list)
    finished: bool = True

    def initialise(self, start: np.ndarray, centring: CentringFit) -> Gaussian:
        """A quick mean-field fit, alternating with fits of the hierarchical effects' centring."""
        size = len(start)
        enough_rows = math.ceil(min(self.rows, 100 * size) / max(1, self.batch_size))
        draws = self._draw(max(_FEWEST_PAIRS, enough_rows), size)
        fit = self._maximise(Gaussian(start, np.full(size, 0.1)), draws, 1e-4 * size)
        for _ in range(3 if len(centring.coordinates) else 0):
            cloud = self._draw(max(64, self._batches), size)
            positions = fit.transform(cloud.noise)
            values, gradients = cloud.density(positions)
            if not (valid := usable(values, gradients)).any():
                break
            positions = centring.refit(positions[valid], gradients[valid])
            fit = self._maximise(Gaussian(positions.mean(0), positions.std(0)), draws, 1e-4 * size)
        return fit

    def refine(self, fit: Gaussian, full_rank: bool) -> Gaussian:
        """Maximise on ever more draws, until the Monte Carlo error of the optimum is small."""
        size = len(fit.mean)
        pairs = max(_FEWEST_PAIRS * _GROWTH, self._batches // _GROWTH**2)
        # In nats. Each standard deviation is then within about 2% of the best.
        allowed = 0.002 + 0.0005 * size
        if full_rank:
            fit, pairs = Gaussian(fit.mean, np.diag(fit.factor)), max(pairs, 2 * size)
            allowed += 0.0001 * size**2
        while True:
            draws, first = self._draw(pairs, size), len(self.path)
            fit = self._maximise(fit, draws, 1e-5 * allowed)
            # The gain is the last fit's error plus this one's, and errors fall as 1 / draws.
            error = (self.path[-1] - self.path[first]) / (1 + _GROWTH)
            pairs = _GROWTH * len(draws.noise) // 2
            spent = pairs > max(_MOST_PAIRS, 16 * self._batches) or pairs * size > _MOST_NUMBERS
            if not self.finished or (draws.complete and (error < allowed or spent)):
                return fit

    @property
    def _batches(self) -> int:
        return -(-self.rows // self.batch_size) if self.batch_size else 1

    def _draw(self, pairs: int, size: int) -> FixedDraws:
        if not self.batch_size:
            return FixedDraws(antithetic_noise(pairs, size, self.rng), self.density, True)
        # Whole passes count every row equally, and a pair shares a batch so that its noise cancels.
        batches, passes = self._batches, -(-pairs // self._batches)
        pairs = passes * batches if 2 * pairs > batches else pairs
        order = np.tile(np.arange(batches * self.batch_size, dtype=float), (passes, 1))
        rows = self.rng.permuted(order, axis=1).reshape(-1, self.batch_size)[:pairs]
        density = functools.partial(self.density, extras=np.vstack([rows, rows]))
        return FixedDraws(antithetic_noise(pairs, size, self.rng), density, pairs >= batches)

    def _maximise(self, fit: Gaussian, draws: FixedDraws, tolerance: float) -> Gaussian:
        """Run BFGS in coordinates whitened by `fit`, and again in those of each result."""
        for _ in range(40):
            if math.isfinite(value := _elbo(fit, draws)[0]):
                break
            fit = Gaussian(fit.mean, fit.factor / 2)
        self.path.append(value)
        self.finished = False
        for count in range(_RESTARTS):
            if fit.factor.ndim == 2:
                fit = _stein_update(fit, draws)
            function, moved, scale, reach = _objective(fit, draws)
            steps = _FIRST_STEPS * 2 ** min(count, 5)
            result = maximise(
                function, 0 * scale, scale, steps=steps, tolerance=tolerance, reach=reach
            )
            self.path += result.values or [result.top.value]
            old, fit = fit, moved(result.top.position)
            if result.finished and np.abs(np.log(fit.diagonal / old.diagonal)).max() < 1:
                self.finished = math.isfinite(self.path[-1])
                break
        return fit


def _elbo(fit: Gaussian, draws: FixedDraws) -> tuple[float, np.ndarray]:
    values, gradients = draws.density(fit.transform(draws.noise))
    return values.mean() + fit.log_normaliser + len(fit.mean) / 2, gradients


def _stein_update(fit: Gaussian, draws: FixedDraws) -> Gaussian:
    """The covariance that the mean curvature implies (Stein's identity), if that is better."""
    value, gradients = _elbo(fit, draws)
    precision = -fit.pull_back(draws.noise.T @ gradients) / len(gradients)
    try:
        new = Gaussian(fit.mean, fit.factor @ inverse_root((precision + precision.T) / 2))
    except np.linalg.LinAlgError:
        return fit
    return new if _elbo(new, draws)[0] > value else fit


def _objective(
    base: Gaussian, draws: FixedDraws
) -> tuple[Callable, Callable[[np.ndarray], Gaussian], np.ndarray, np.ndarray]:
    """The ELBO as a function of a change to `base`, and the Gaussian after such a change.

    A change is a shift, a log stretch of each axis, and for a full rank the shears. Their scales
    and the longest steps to take in them come last.
    """
    size, noise, full_rank = len(base.mean), draws.noise, base.factor.ndim == 2
    below = np.tril_indices(size if full_rank else 0, -1)

    def moved(change: np.ndarray) -> Gaussian:
        mean, stretch = base.transform(change[:size]), np.exp(change[size : 2 * size])
        if not full_rank:
            return Gaussian(mean, base.factor * stretch)
        triangle = np.diag(stretch)
        triangle[below] = change[2 * size :]
        return Gaussian(mean, base.factor @ triangle)

    def function(change: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradients = _elbo(moved(change), draws)
        if full_rank:
            products = base.pull_back(noise.T @ gradients).T / len(noise)
            own, shears = products.diagonal(), products[below]
        else:
            own = base.factor * np.einsum("ni,ni->i", noise, gradients) / len(noise)
            shears = np.empty(0)
        stretches = own * np.exp(change[size : 2 * size]) + 1
        return value, np.concatenate([base.pull_back(gradients.mean(0)), stretches, shears])

    counts = [size, size, len(below[0])]
    return function, moved, np.repeat([1, 0.7, 1], counts), np.repeat([np.inf, 2, np.inf], counts)
