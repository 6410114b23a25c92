"""The search space of the hyperparameters: data-scaled starts and bounds, on a log scale.

Each coordinate is log(value / start), so the search takes the same path in any units. A period's
coordinate is linear in its frequency, where all peaks of the likelihood have about the same width.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import Runner
from jigo.data import varies
from jigo.distributions import Distribution
from jigo.errors import ModelError
from jigo.gp.covariance import compiled
from jigo.gp.hyperparameters import Bounded, Fixed
from jigo.gp.kernel import Kernel, Pair, Product, Sum
from jigo.gp.kernels import White
from jigo.gp.periodogram import Periodogram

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
#: The starting noise variance, as a share of the variance of y.
_NOISE_SHARE = 0.1
#: In a sum, each length scale starts at this fraction of the one before, to tell the terms apart.
_STAGGER = 0.25


class GPParameters(NamedTuple):
    """The hyperparameters of a regression, in the data's units."""

    kernel: Kernel
    noise_variance: float
    mean: float


@dataclass(frozen=True, eq=False)
class SearchRange:
    """One hyperparameter. The arrays have its shape."""

    role: str
    prior: Distribution | None
    start: np.ndarray
    low: np.ndarray
    high: np.ndarray
    #: For a period, the change in its frequency that counts as one unit of the search.
    step: np.ndarray
    #: The value that the scale of the data suggests.
    typical: np.ndarray
    _: KW_ONLY
    #: The factor on `typical` that tells its term from the others in a sum.
    stagger: float = 1.0
    #: The part of the kernel that has it, the columns which that sees, and how it was given.
    part: Kernel | None = None
    columns: Any = None
    given: Any = None


class FittedPeriod(NamedTuple):
    """A period that is fitted."""

    coordinate: int
    column: int
    span: float
    limits: tuple[float, float]
    #: Whether the user gave its start.
    given: bool
    #: The coordinates of its kernel's unitless numbers, which set the detail within a cycle.
    detail: list[int]


class SearchSpace:
    """Maps a vector of the free coordinates to a `GPParameters`, and gradients the other way."""

    def __init__(
        self, kernel: Kernel, noise: Any, mean: float | None, X: np.ndarray, y: np.ndarray
    ) -> None:
        self.y_scale = float(_spread(y))
        known = _stated_periods(kernel, X.shape[1])
        entries = list(_entries(kernel, X, y, self.y_scale**2, itertools.count(), known))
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
        self.fits_mean, self._shape = mean is None, (len(X), max(varies(X).sum(), 1))
        self._width = X.shape[1]
        self._mean = float(y.mean()) if mean is None else mean
        self._cyclic = self._roles == "period"
        self.bounds = np.column_stack([self._coordinates(limit) for limit in self._limits])
        if self.fits_mean:
            self.bounds = np.vstack([self.bounds, [-np.inf, np.inf]])
        self._prior = _log_prior(entries)

        owners = np.repeat(np.arange(len(entries)), [e.start.size for e in entries])
        self._entries = [(e, np.flatnonzero(owners[free] == i)) for i, e in enumerate(entries)]
        #: Each hyperparameter that is fitted, with its coordinates.
        self.coordinates = [(entry, where) for entry, where in self._entries if len(where)]
        #: For each coordinate but the mean's, the value that the scale of the data suggests.
        self.neutral = self._typical / np.array([e.stagger for e in entries])[owners[free]]
        self.periods = [p for e, at in self.coordinates for p in self._periods(e, at, X)]

    @property
    def start(self) -> GPParameters:
        return self.process(np.zeros(len(self.bounds)))

    def process(self, point: np.ndarray) -> GPParameters:
        *vector, noise = self._natural(point).tolist()
        mean = self._mean + (point[-1] * self.y_scale if self.fits_mean else 0.0)
        kernel = self.structure.build(np.array(vector))
        return GPParameters(kernel, noise, float(mean))

    def pull_back(
        self,
        point: np.ndarray,
        value: float,
        by_kernel: np.ndarray,
        by_noise: float,
        by_mean: float,
    ) -> tuple[float, np.ndarray]:
        """A log likelihood and its gradients, as the log posterior and its gradient at `point`."""
        values, gradient = self._natural(point), np.append(by_kernel, by_noise)
        if self._prior:
            self._prior.inputs[0][:] = values
            log_prior, by_prior = self._prior()
            value, gradient = value + float(log_prior), gradient + by_prior
        gradient = gradient[self._free] * self._slopes(values[self._free])
        return value, np.append(gradient, by_mean * self.y_scale) if self.fits_mean else gradient

    def values(self, point: np.ndarray) -> np.ndarray:
        """The hyperparameter at each coordinate but the mean's."""
        return self._natural(point)[self._free]

    def slopes(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each of `values` along its coordinate."""
        return self._slopes(self.values(point))

    def with_periods_of(self, point: np.ndarray) -> np.ndarray:
        """The first start, but for the periods, which are those of `point`."""
        return np.where(np.append(self._cyclic, [False] * self.fits_mean), point, 0.0)

    def first_starts(self, point: np.ndarray) -> Iterator[np.ndarray]:
        """The first start with the periods of `point`, then with each length scale short in turn.

        Without a short length scale elsewhere, a periodic term would fit the fast variation.
        A length scale whose start the user gave is left alone.
        """
        yield (start := self.with_periods_of(point))
        if any(entry.role == "period" for entry, _ in self._entries):
            for entry, where in self.coordinates:
                if entry.role == "length" and not _has_start(entry):
                    shift = np.zeros(len(start))
                    shift[where] = math.log(self._shortening()[1])
                    shift[self._siblings(entry, "variance")] = math.log(_NOISE_SHARE)
                    shift[np.flatnonzero(self._roles == "noise")] = math.log(_NOISE_SHARE)
                    yield np.clip(start + shift, *self.bounds.T)

    def with_period(
        self, point: np.ndarray, period: FittedPeriod, value: float, ratio: float = 1.0
    ) -> np.ndarray:
        """`point` with another period, and the detail to hold one that is `ratio` times shorter."""
        values = self.values(point)
        values[period.coordinate] = value
        values[period.detail] = np.minimum(values[period.detail], 1.5) / ratio
        return np.append(self._coordinates(np.clip(values, *self._limits)), point[len(values) :])

    def other_periods(self, point: np.ndarray, period: FittedPeriod) -> list[tuple[int, float]]:
        """The column and the value of every period at `point`, fixed or not, but this one."""
        periods = _stated_periods(self.process(point).kernel, self._width)
        periods.remove((period.column, self.values(point)[period.coordinate]))
        return periods

    def restarts(
        self, count: int, best: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Starts other than the first, which is zero. They keep the periods of `best`."""
        lengths, noise = np.isin(self._roles, ("length", "number")), self._roles == "noise"
        shorter, shortest = self._shortening()
        # Factors on the length scales, the variances and the noise.
        planned = [(shorter, 1.0, 0.1), (3.0, 30.0, 0.3), (shortest, 1.0, 0.01)]
        for restart in range(count):
            if restart < len(planned):
                shift = np.log(planned[restart]) @ np.array(
                    [lengths, self._roles == "variance", noise]
                )
            else:
                shift = rng.normal(0, 1, len(noise)) + (lengths | noise) * rng.uniform(-3, 1)
            shift = np.where(self._cyclic, best[: len(shift)], shift)
            yield np.clip(np.append(shift, [0.0] * self.fits_mean), *self.bounds.T)

    def off_plateaus(self, point: np.ndarray) -> np.ndarray:
        """`point`, with huge length scales and tiny variances moved back towards typical values.

        More rows may show that such an input or term matters, but its gradient there is zero.
        """
        ratios = self._natural(point)[self._free] / self._typical
        unseen = (self._roles == "length") & (ratios > 10)
        faint = np.isin(self._roles, ("variance", "slope", "noise")) & (ratios < 1e-4)
        shift = np.log(np.select([unseen, faint], [3 / ratios, 1e-4 / ratios], 1.0))
        return np.clip(point + np.append(shift, [0.0] * self.fits_mean), *self.bounds.T)

    def _shortening(self) -> tuple[float, float]:
        """Two factors by which restarts shorten the length scales."""
        rows, width = self._shape
        # With more inputs, points lie further apart and short scales would connect none.
        shorter = 0.2 ** (width**-0.5)
        return shorter, min(shorter**2, (30 / rows) ** (1 / width))

    def _siblings(self, entry: SearchRange, role: str) -> list[int]:
        """The coordinates with that role in the same part of the kernel."""
        found = (at for e, at in self._entries if e.part is entry.part and e.role == role)
        return [int(k) for at in found for k in at]

    def _natural(self, point: np.ndarray) -> np.ndarray:
        values = self._values.copy()
        start, point, cyclic = values[self._free], point[: len(self._step)], self._cyclic
        frequency = np.maximum(1 / start - point * self._step, 1 / self._limits[1])
        moved = np.where(cyclic, 1 / frequency, start * np.exp(point * ~cyclic))
        values[self._free] = np.clip(np.where(point == 0, start, moved), *self._limits)
        return values

    def _coordinates(self, values: np.ndarray) -> np.ndarray:
        start = self._values[self._free]
        return np.where(self._cyclic, (1 / start - 1 / values) / self._step, np.log(values / start))

    def _slopes(self, values: np.ndarray) -> np.ndarray:
        return values * np.where(self._cyclic, values * self._step, 1.0)

    def _periods(
        self, entry: SearchRange, where: np.ndarray, X: np.ndarray
    ) -> Iterator[FittedPeriod]:
        if entry.role != "period":
            return
        detail = self._siblings(entry, "number")
        # A period that several columns share is searched along the first.
        for k, column in zip(where, entry.columns, strict=False):
            limits = self._limits[0][k], self._limits[1][k]
            if span := float(np.ptp(X[:, column])):
                yield FittedPeriod(k, int(column), span, limits, _has_start(entry), detail)


def _spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation of each column, or for a constant one its size, or else 1."""
    size = np.abs(values[0])
    return np.where(varies(values), values.std(axis=0), np.where(size > 0, size, 1.0))


def _entries(
    kernel: Kernel,
    X: np.ndarray,
    y: np.ndarray,
    variance: float | None,
    terms: Iterator[int],
    periods: list[tuple[int, float]],
) -> Iterator[SearchRange]:
    """Each hyperparameter in order. A `variance` of None means that another factor has it."""
    if isinstance(kernel, Pair):
        yield from _entries(kernel.left, X, y, variance, terms, periods)
        if isinstance(kernel, Product):
            variance = 1.0 if isinstance(kernel.right, Sum) else None
        yield from _entries(kernel.right, X, y, variance, terms, periods)
        return
    inputs, columns = np.asarray(kernel.chosen(X)), kernel.chosen(np.arange(X.shape[1]))
    spread, varying = _spread(inputs), varies(inputs)
    width = max(varying.sum(), 1)
    for name, role, given in kernel.declared():
        scale: Any
        step: Any = 1.0
        floor, stagger = 0.0, 1.0
        if role == "length":
            stagger = _STAGGER ** next(terms)
            scale = spread * math.sqrt(width) * stagger
            # Below the spacing of the inputs, a function cannot be told from noise.
            if width == 1 and len(gaps := np.diff(np.unique(inputs[:, varying]))):
                floor = float(np.median(gaps)) / 2
        elif role == "variance":
            scale = variance or 1.0
        elif role == "slope":
            scale = (variance or 1.0) / (width * spread**2)
        elif role == "origin":
            scale = inputs.mean(axis=0)
        elif role == "period":
            scale = _stated(given)
            if not isinstance(scale, float | np.ndarray):
                scale = np.array([_strongest_period(X, y, c, given, periods) for c in columns])
            # A small change of period shifts the phase much more at the far end of the data.
            step = 1 / np.maximum(10 * spread, scale)
        else:
            scale = 1.0
        redundant = variance is None and role in ("variance", "slope")
        if given is None and (redundant or role == "origin"):
            given = Fixed(scale)
        entry = _entry(role, given, scale, f"{type(kernel).__name__}: {name}", step, floor)
        if role == "length" and given is None:
            # The data say nothing of a constant column's length scale.
            entry = replace(entry, low=np.where(varying, entry.low, entry.start))
            entry = replace(entry, high=np.where(varying, entry.high, entry.start))
        elif role == "variance" and type(kernel) is White and variance == _spread(y) ** 2:
            # A White term is noise, and is fitted as that.
            entry = _entry("noise", given, _NOISE_SHARE * scale, f"{type(kernel).__name__}: {name}")
        yield replace(entry, stagger=stagger, part=kernel, columns=columns, given=given)


def _entry(
    role: str, given: Any, scale: Any, label: str, step: Any = 1.0, floor: float = 0.0
) -> SearchRange:
    prior, limits, start = None, (0.0, np.inf), given
    if isinstance(given, Fixed) or role == "origin":
        value = getattr(given, "value", given)
        if not isinstance(value, float | np.ndarray):
            raise ModelError(f"{label} is {given!r}, but it is never fitted. Give a number.")
        return SearchRange(role, None, *np.broadcast_arrays(value, value, value, 1.0, value))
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
    step = step if np.shape(step) == start.shape else np.min(step)
    return SearchRange(role, prior, *np.broadcast_arrays(start, low, high, step, most))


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


def _log_prior(entries: list[SearchRange]) -> Runner | None:
    """The log density of the priors and its gradient, from the values of all the entries."""
    if all(entry.prior is None for entry in entries):
        return None
    stops = list(itertools.accumulate(entry.start.size for entry in entries))

    def total(values: Any) -> Any:
        pieces = zip(entries, jnp.split(values, stops[:-1]), strict=True)
        return sum(jnp.sum(e.prior.log_density(x)) for e, x in pieces if e.prior is not None)

    return Runner(compiled(jax.value_and_grad(total), (stops[-1],)))


def _strongest_period(
    X: np.ndarray, y: np.ndarray, column: int, given: Any, known: list[tuple[int, float]]
) -> float:
    """The peak of the periodogram within any bounds. It joins the `known` periods."""
    limits = (given.low, given.high) if isinstance(given, Bounded) else (0.0, np.inf)
    period, *_ = Periodogram(X, y, column, known).peaks(*limits) or [float(_spread(X[:, column]))]
    known.append((column, period))
    return period


def _stated_periods(kernel: Kernel, width: int) -> list[tuple[int, float]]:
    """The column and the value of each period that is given as a number."""
    return [
        (int(column), float(period))
        for part in kernel.parts
        for _, role, given in part.declared()
        if role == "period" and isinstance(value := _stated(given), float | np.ndarray)
        for column, period in np.broadcast(part.chosen(np.arange(width)), value)
    ]


def _has_start(entry: SearchRange) -> bool:
    return isinstance(_stated(entry.given), float | np.ndarray)


def _stated(given: Any) -> Any:
    return given.start if isinstance(given, Bounded) else getattr(given, "value", given)
