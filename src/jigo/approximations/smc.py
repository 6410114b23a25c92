"""Sequential Monte Carlo along the densities `start**(1 - t) * end**t`, as t goes from 0 to 1.

Each step raises t as far as the effective sample size allows, resamples, and runs MCMC until the
particles are decorrelated. They form islands, which share the schedule and the tuning but never
resample from each other, so the islands' disagreement measures the error.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jigo.approximations.centring import CentringFit
from jigo.approximations.evaluation import LogDensity, usable
from jigo.approximations.gaussian import Gaussian
from jigo.mcmc import fisher_factor

#: The share of the particles that a step leaves effective, and the acceptance that moves aim at.
_EFFECTIVE_SHARE, _ACCEPTANCE = 0.6, 0.7
_MOST_STEPS, _USUAL_MOVES, _MOST_MOVES, _MOST_LEAPFROGS = 1000, 12, 50, 24
#: Moves go on until no coordinate, nor the log ratio, is more correlated than this with its past.
_DECORRELATED = 0.2


class SmcResult(NamedTuple):
    positions: np.ndarray
    temperatures: np.ndarray
    #: The log of the ratio of the two densities' integrals, and its standard error.
    log_evidence: float
    error: float
    #: The largest correlation that the last moves left in the gradient along each coordinate.
    autocorrelation: np.ndarray


class _Particles(NamedTuple):
    positions: np.ndarray
    #: The tempered log density and its gradient, and the log of `end / start`.
    values: np.ndarray
    gradients: np.ndarray
    log_ratios: np.ndarray


def _standardised(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns standardised by the median and the interdecile range, clipped, and that scale."""
    count = len(columns)
    low, middle, high = np.sort(columns, axis=0)[[count // 10, count // 2, -1 - count // 10]]
    spread = (high - low) / 2.56
    return np.clip(np.nan_to_num((columns - middle) / spread), -4, 4), spread


def _correlations(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    before, after = before - before.mean(0), after - after.mean(0)
    products = [
        np.einsum("ni,ni->i", *pair) for pair in ((before, after), (before,) * 2, (after,) * 2)
    ]
    return np.nan_to_num(products[0] / np.sqrt(products[1] * products[2]))


def _metric(particles: _Particles) -> Gaussian:
    """The geometric mean of the positions' covariance and the inverse of the gradients'.

    The gradients keep it close to the shape of one mode when the positions span several.
    """
    count, size = particles.positions.shape
    (x, x_spread), (g, g_spread) = map(_standardised, (particles.positions, particles.gradients))
    scale = np.sqrt(x_spread / g_spread)
    if not (sound := (scale > 0) & (scale < np.inf)).all() or count < 40 * size:
        return Gaussian(np.zeros(size), np.where(sound, scale, np.where(x_spread > 0, x_spread, 1)))
    x, g = (x - x.mean(0)) * (x_spread / scale), (g - g.mean(0)) * (g_spread * scale)
    return Gaussian(np.zeros(size), scale[:, None] * fisher_factor(x, g))


def _increment(log_ratios: np.ndarray, most: float) -> float:
    """The largest rise in temperature, up to `most`, that keeps enough particles effective."""
    finite = log_ratios[np.isfinite(log_ratios)]
    finite = finite - finite.max()

    def enough(rise: float) -> bool:
        weights = np.exp(rise * finite)
        return weights.sum() ** 2 >= _EFFECTIVE_SHARE * len(finite) * (weights @ weights)

    if enough(most):
        return most
    low, high = -700.0, math.log(most)
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if enough(math.exp(middle)) else (low, middle)
    return math.exp(low)


class SmcSampler:
    """One run, from draws of `start` with shape (island, particle, coordinate)."""

    def __init__(
        self, start: LogDensity, end: LogDensity, centring: CentringFit, rng: np.random.Generator
    ) -> None:
        self.start, self.end, self.centring, self.rng = start, end, centring, rng
        self.temperature, self.step_size = 0.0, 0.5

    def run(self, draws: np.ndarray) -> SmcResult | None:
        """The particles at the end, or None if an island had no point at which `end` is finite."""
        islands, count, size = draws.shape
        particles, temperatures = self._evaluate(draws.reshape(-1, size)), [0.0]
        log_evidences, variance, lag = np.zeros(islands), 0.0, 0.0
        if not np.isfinite(particles.log_ratios.reshape(islands, count)).any(1).all():
            return None
        while self.temperature < 1 and len(temperatures) <= _MOST_STEPS:
            room = 1 - self.temperature
            rise = _increment(particles.log_ratios, room)
            log_weights = rise * particles.log_ratios.reshape(islands, count)
            highest = log_weights.max(1, keepdims=True)
            weights = np.exp(log_weights - highest)
            log_evidences += highest[:, 0] + np.log(weights.mean(1))
            variance += np.mean(weights.var(1) / weights.mean(1) ** 2) / (islands * count)
            self.temperature = 1.0 if rise == room else self.temperature + rise
            temperatures.append(self.temperature)
            particles = self._evaluate(particles.positions[self._resampled(weights)])
            if len(self.centring.coordinates):
                moved = self.centring.refit(particles.positions, particles.gradients)
                particles = self._evaluate(moved)
            particles, autocorrelation, drift = self._move(particles)
            lag += rise * drift
        evidences = np.exp(log_evidences - log_evidences.max())
        # The weights give the error if the moves mix well. A few islands tell roughly if not.
        between = evidences.var() / evidences.mean() ** 2 / max(1, islands - 1)
        return SmcResult(
            particles.positions,
            np.array(temperatures),
            float(log_evidences.max() + np.log(evidences.mean())),
            math.sqrt(max(variance, between) + lag**2),
            autocorrelation,
        )

    def _evaluate(self, positions: np.ndarray) -> _Particles:
        t = self.temperature
        (first, first_slopes), (last, last_slopes) = self.start(positions), self.end(positions)
        values, gradients = (1 - t) * first + t * last, (1 - t) * first_slopes + t * last_slopes
        valid = usable(values, gradients)
        values, log_ratios = np.where(valid, [values, last - first], -np.inf)
        return _Particles(positions, values, gradients, log_ratios)

    def _resampled(self, weights: np.ndarray) -> np.ndarray:
        """Systematic resampling within each island, as numbers among all particles."""
        count, chosen = weights.shape[1], []
        for island, totals in enumerate(np.cumsum(weights, 1)):
            marks = (np.arange(count) + self.rng.random()) * (totals[-1] / count)
            chosen.append(island * count + np.searchsorted(totals[:-1], marks, side="right"))
        return np.concatenate(chosen)

    def _move(self, particles: _Particles) -> tuple[_Particles, np.ndarray, float]:
        """The particles after MCMC, their autocorrelation, and the drift of their mean log ratio.

        MCMC leaves the right distribution invariant. So if the mean drifts, the particles had
        missed a part of it that has now gained weight, and they need time to fill that in.
        """

        def features(particles: _Particles) -> np.ndarray:
            columns = _standardised(np.column_stack([particles.positions, particles.log_ratios]))[0]
            return np.hstack([columns, np.abs(columns)])

        metric, first, before = _metric(particles), particles, features(particles)
        noise, (ratios, spread) = 4 / math.sqrt(len(before)), _standardised(particles.log_ratios)
        middle, levels = np.median(particles.log_ratios), [ratios.mean()]
        for moves in range(1, 1 + _MOST_MOVES):
            particles = self._differential_evolution_step(self._hmc_step(particles, metric))
            levels.append(np.clip((particles.log_ratios - middle) / spread, -4, 4).mean())
            if abs(levels[-1] - levels[moves // 2]) > noise:
                continue
            patient = moves < _USUAL_MOVES or self.temperature == 1
            if not patient or _correlations(before, features(particles)).max() < max(
                _DECORRELATED, noise
            ):
                break
        ends = (_standardised(end.gradients)[0] for end in (first, particles))
        drift = abs(levels[-1] - levels[0])
        return particles, _correlations(*ends), drift * spread if drift > 1.5 * noise else 0.0

    def _accept(
        self, old: _Particles, new: _Particles, correction: np.ndarray | float = 0.0
    ) -> tuple[_Particles, float]:
        threshold = -self.rng.standard_exponential(len(old.values))
        taken = new.values - old.values + correction > threshold
        mixed = (np.where(taken, a.T, b.T).T for a, b in zip(new, old, strict=True))
        return _Particles(*mixed), float(taken.mean())

    def _hmc_step(self, old: _Particles, metric: Gaussian) -> _Particles:
        """One Hamiltonian trajectory for each particle, of about a quarter of a period."""
        count, size = old.positions.shape
        leapfrogs = min(math.ceil(2 / self.step_size), _MOST_LEAPFROGS)
        # Particles in a narrow part of the density are freed by the occasional short step.
        steps = self.step_size * np.exp(0.2 - 0.6 * self.rng.standard_exponential((count, 1)))
        momenta = self.rng.standard_normal((count, size))
        new, energy = old, np.einsum("ni,ni->n", momenta, momenta) / 2
        for k in range(leapfrogs):
            momenta += (steps if k else steps / 2) * metric.pull_back(new.gradients)
            new = self._evaluate(new.positions + metric.transform(steps * momenta))
        momenta += steps / 2 * metric.pull_back(new.gradients)
        new, rate = self._accept(old, new, energy - np.einsum("ni,ni->n", momenta, momenta) / 2)
        self.step_size = min(self.step_size * math.exp(1.5 * (rate - _ACCEPTANCE)), 1.2)
        return new

    def _differential_evolution_step(self, old: _Particles) -> _Particles:
        """Add the difference of two other particles, which carries one from mode to mode."""
        first, second = old.positions[self.rng.integers(len(old.values), size=(2, len(old.values)))]
        return self._accept(old, self._evaluate(old.positions + (first - second)))[0]
