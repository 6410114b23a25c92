"""The space that a fit searches: starts and limits scaled to the data, on a log scale.

Nothing is standardised. Instead each coordinate is the log of a hyperparameter over its own
data-scaled start, so the search takes the same path in any units.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..compiler import Runner
from ..distributions import Distribution
from ..errors import ModelError
from ..estimators import varies
from .hyperparameters import Bounded, Fixed
from .kernel import Kernel, Pair, Product, Sum
from .routine import compiled

#: The factors by which a hyperparameter may fall below and rise above its data-scaled value.
#: The least noise stays 1e-12 of the greatest variance, which a Cholesky factor still resolves.
_RANGES = {
    "length": (1e-8, 1e5),
    "period": (1e-4, 1e4),
    "number": (1e-4, 1e5),
    "variance": (1e-9, 1e4),
    "slope": (1e-9, 1e4),
    "noise": (1e-7, 1e3),
}
#: The share of the variance of y that is first put down to noise.
_NOISE_SHARE = 0.1
#: In a sum, each length scale starts at this fraction of the one before, to tell the terms apart.
_STAGGER = 0.25
_PERIODOGRAM_ROWS = 1000


class Process(NamedTuple):
    """The hyperparameters of a regression, in the data's units."""

    kernel: Kernel
    noise_variance: float
    mean: float


@dataclass(frozen=True, eq=False)
class Entry:
    """One hyperparameter. All but `role` and `prior` have its shape."""

    role: str
    prior: Distribution | None
    start: np.ndarray
    low: np.ndarray
    high: np.ndarray
    #: The change in its logarithm that counts as one unit of the search.
    step: np.ndarray
    #: The value that the scale of the data suggests.
    typical: np.ndarray


class Space:
    """Maps a vector of the free coordinates to a `Process`, and gradients the other way."""

    def __init__(
        self, kernel: Kernel, noise: Any, mean: float | None, X: np.ndarray, y: np.ndarray
    ) -> None:
        self.y_scale = float(_spread(y))
        entries = list(_entries(kernel, X, y, self.y_scale**2, itertools.count()))
        tree = jax.tree.structure(kernel, is_leaf=lambda x: not isinstance(x, Kernel))
        self.structure, _ = jax.tree.unflatten(tree, [e.start for e in entries]).flatten()
        entries.append(_entry("noise", noise, _NOISE_SHARE * self.y_scale**2, "noise_variance"))
        roles = np.repeat([e.role for e in entries], [e.start.size for e in entries])
        self._values, low, high, step, typical = (
            np.concatenate([getattr(e, name).ravel() for e in entries])
            for name in ("start", "low", "high", "step", "typical")
        )
        self._free = free = low < high
        self._roles, self._typical, self._step = roles[free], typical[free], step[free]
        self._limits = low[free], high[free]
        self._fits_mean, self._shape = mean is None, X.shape
        self._mean = float(y.mean()) if mean is None else mean
        self.bounds = np.log(np.column_stack(self._limits) / self._values[free, None])
        self.bounds /= self._step[:, None]
        if self._fits_mean:
            self.bounds = np.vstack([self.bounds, [-np.inf, np.inf]])
        self._prior = _log_prior(entries)

    def process(self, point: np.ndarray) -> Process:
        *vector, noise = self._natural(point).tolist()
        mean = self._mean + (point[-1] * self.y_scale if self._fits_mean else 0.0)
        kernel = self.structure.build(np.array(vector))
        return Process(kernel, noise, float(mean))

    def pull_back(
        self, point: np.ndarray, value: float, by_kernel: Any, by_noise: float, by_mean: float
    ) -> tuple[float, np.ndarray]:
        """A log likelihood and its gradients, as the log posterior and its gradient at `point`."""
        values, gradient = self._natural(point), np.append(by_kernel, by_noise)
        if self._prior:
            self._prior.inputs[0][:] = values
            log_prior, by_prior = self._prior()
            value, gradient = value + float(log_prior), gradient + by_prior
        gradient = gradient[self._free] * values[self._free] * self._step
        return value, np.append(gradient, by_mean * self.y_scale) if self._fits_mean else gradient

    def starts(self, restarts: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The data-scaled or given start, then others. A period keeps its start throughout."""
        yield np.zeros(len(self.bounds))
        lengths, noise = np.isin(self._roles, ("length", "number")), self._roles == "noise"
        rows, width = self._shape
        # With more inputs, points lie further apart and short scales would connect none.
        shorter = 0.2 ** (width**-0.5)
        shortest = min(shorter**2, (30 / rows) ** (1 / width))
        # Factors on the length scales, the variances and the noise.
        planned = [(shorter, 1.0, 0.1), (3.0, 30.0, 0.3), (shortest, 1.0, 0.01)]
        for restart in range(restarts):
            if restart < len(planned):
                shift = np.log(planned[restart]) @ np.array(
                    [lengths, self._roles == "variance", noise]
                )
            else:
                shift = rng.normal(0, 1, len(noise)) + (lengths | noise) * rng.uniform(-3, 1)
            shift = np.where(self._roles == "period", 0.0, shift)
            yield np.clip(np.append(shift, [0.0] * self._fits_mean), *self.bounds.T)

    def revived(self, point: np.ndarray) -> np.ndarray:
        """`point`, drawn back from the plateaus where an input, a term or the noise has vanished.

        What a few rows show no sign of may be plain in many, but on a plateau no gradient says so.
        """
        ratios = self._natural(point)[self._free] / self._typical
        unseen = (self._roles == "length") & (ratios > 10)
        faint = np.isin(self._roles, ("variance", "slope", "noise")) & (ratios < 1e-4)
        shift = np.log(np.select([unseen, faint], [3 / ratios, 1e-4 / ratios], 1.0))
        return np.clip(point + np.append(shift, [0.0] * self._fits_mean), *self.bounds.T)

    def _natural(self, point: np.ndarray) -> np.ndarray:
        values = self._values.copy()
        moved = values[self._free] * np.exp(point[: len(self._step)] * self._step)
        values[self._free] = np.clip(moved, *self._limits)
        return values


def _spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation of each column, or for a constant one its size, or else 1."""
    size = np.abs(values[0])
    return np.where(varies(values), values.std(axis=0), np.where(size > 0, size, 1.0))


def _entries(
    kernel: Kernel, X: np.ndarray, y: np.ndarray, variance: float | None, terms: Iterator[int]
) -> Iterator[Entry]:
    """Each hyperparameter in order. A `variance` of None means that another factor has it."""
    if isinstance(kernel, Pair):
        yield from _entries(kernel.left, X, y, variance, terms)
        if isinstance(kernel, Product):
            variance = 1.0 if isinstance(kernel.right, Sum) else None
        yield from _entries(kernel.right, X, y, variance, terms)
        return
    inputs = kernel.chosen(X)
    spread, width = _spread(inputs), inputs.shape[1]
    for name, role, given in kernel.declared():
        scale: Any
        step, floor = 1.0, 0.0
        if role == "length":
            scale = spread * math.sqrt(width) * _STAGGER ** next(terms)
            # Below the spacing of the inputs, a function is only noise under another name.
            if width == 1 and len(gaps := np.diff(np.unique(inputs))):
                floor = float(np.median(gaps)) / 2
        elif role == "variance":
            scale = variance or 1.0
        elif role == "slope":
            scale = (variance or 1.0) / (width * spread**2)
        elif role == "origin":
            scale = inputs.mean(axis=0)
        elif role == "period":
            scale = getattr(given, "value", given)
            if not isinstance(scale, float | np.ndarray):
                scale = np.array([_strongest_period(column, y, given) for column in inputs.T])
            # A small change of period shifts the phase much more at the far end of the data.
            step = min(float(np.min(scale / spread)) / 10, 1.0)
        else:
            scale = 1.0
        redundant = variance is None and role in ("variance", "slope")
        if given is None and (redundant or role == "origin"):
            given = Fixed(scale)
        yield _entry(role, given, scale, f"{type(kernel).__name__}: {name}", step, floor)


def _entry(
    role: str, given: Any, scale: Any, label: str, step: float = 1.0, floor: float = 0.0
) -> Entry:
    prior, limits, start = None, (0.0, np.inf), given
    if isinstance(given, Fixed) or role == "origin":
        value = getattr(given, "value", given)
        if not isinstance(value, float | np.ndarray):
            raise ModelError(f"{label} is {given!r}, but it is never fitted. Give a number.")
        return Entry(role, None, *np.broadcast_arrays(value, value, value, step, value))
    if isinstance(given, Bounded):
        limits, start = (given.low, given.high), given.start
    elif isinstance(given, Distribution):
        prior, (limits, start) = given, _from_prior(given, scale, role, label)
    room = 1.0 if start is None else 100.0
    start = np.asarray(np.clip(scale, *limits) if start is None else start, float)
    shared = start.shape != np.shape(scale)
    least, most = (np.min(scale), np.max(scale)) if shared else (scale, scale)
    below, above = _RANGES[role]
    # A limit of the user's replaces the default one, which in turn makes room for their start.
    low = np.minimum(np.maximum(below * least, floor), start / room)
    low = np.where(limits[0] > 0, limits[0], low)
    high = np.where(limits[1] < np.inf, limits[1], np.maximum(above * most, start * room))
    return Entry(role, prior, *np.broadcast_arrays(start, low, high, step, most))


def _from_prior(prior: Distribution, scale: Any, role: str, label: str) -> tuple[Any, Any]:
    """The limits of a prior's support, and a start between its quartiles if it has any."""
    shape = prior.batch_shape
    if prior.event_shape or prior.support.discrete or len(shape) > np.ndim(scale):
        raise ModelError(f"{label} has the prior {prior}, but it needs one for a real number.")
    low, high = prior.support.limits()
    # Just inside the support, where the density is finite.
    limits = np.maximum(low, 0.0) * (1 + 1e-9), np.asarray(high) * (1 - 1e-9)
    start = np.broadcast_to(scale, shape) if np.shape(scale) == shape else np.median(scale)
    try:
        quartiles = prior.quantile(0.25), prior.quantile(0.75)
    except ModelError:
        quartiles = limits
    start = np.broadcast_to(np.clip(start, *quartiles), shape)
    if not np.all(start > 0):
        raise ModelError(
            f"{label} must be positive, but its prior {prior} is mostly negative. "
            "Use a prior on positive numbers, such as jg.LogNormal."
        )
    return limits, start


def _log_prior(entries: list[Entry]) -> Runner | None:
    """The log density of the priors and its gradient, from the values of all the entries."""
    if all(entry.prior is None for entry in entries):
        return None
    stops = list(itertools.accumulate(entry.start.size for entry in entries))

    def total(values: Any) -> Any:
        pieces = zip(entries, jnp.split(values, stops[:-1]), strict=True)
        return sum(jnp.sum(e.prior.log_density(x)) for e, x in pieces if e.prior is not None)

    return Runner(compiled(jax.value_and_grad(total), (stops[-1],)))


def _strongest_period(x: np.ndarray, y: np.ndarray, given: Any) -> float:
    """The peak of the periodogram of y less a quadratic trend, within any bounds."""
    from scipy.signal import lombscargle

    order = np.argsort(x)
    # One stretch of close rows shows short periods, and rows spread thinly show long ones.
    thinning = -(-len(x) // _PERIODOGRAM_ROWS)
    spread = np.random.default_rng(0).permutation(order)[:_PERIODOGRAM_ROWS]
    best, strongest = float(_spread(x)), 0.0
    for rows in [spread, order[:_PERIODOGRAM_ROWS]][:thinning]:
        count, span = len(np.unique(x[rows])), np.ptp(x[rows])
        if count < 8:
            continue
        unit = (x[rows] - x[rows].min()) / span
        wiggle = y[rows] - np.polynomial.Polynomial.fit(unit, y[rows], 2)(unit)
        cycles = np.arange(1.5, count / 2, 0.2)
        if isinstance(given, Bounded):
            cycles = cycles[(span / cycles >= given.low) & (span / cycles <= given.high)]
        if len(cycles) and wiggle.any():
            power = np.atleast_1d(lombscargle(unit, wiggle, 2 * math.pi * cycles))
            if power.max() > strongest:
                best, strongest = span / cycles[power.argmax()], power.max()
    return float(best)
