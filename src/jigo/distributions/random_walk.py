"""Series that start from a prior and whose differences or seasonal sums are white noise."""

import math
from typing import Any

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import Distribution
from jigo.distributions.parameters import nested, parameter, setting
from jigo.distributions.real import Normal
from jigo.distributions.recursion import Recursion, solve_forward
from jigo.distributions.special import LOG_SQRT_2PI
from jigo.distributions.time_series import TimeSeries
from jigo.errors import ModelError

_INIT = nested()._replace(default=Normal(0, 10))


class IntegratedSeries(TimeSeries):
    """A recursion with fixed `weights`, whose first `lags` elements are each drawn from `init`."""

    init: Any
    scale: Any
    drift: Any

    @property
    def weights(self) -> np.ndarray:
        """The coefficient of each lag."""
        raise NotImplementedError

    @property
    def is_gaussian(self) -> bool:  # type: ignore[override]
        return type(self.init) is Normal

    def check(self) -> None:
        super().check()
        support = self.init.support if isinstance(self.init, Distribution) else None
        bounded = support is None or support.low is not None or support.high is not None
        if bounded or support.discrete or support.event_ndim:  # type: ignore[union-attr]
            raise ModelError(
                f"{type(self).__name__}: init is {self.init!r:.80}, but it must be a distribution "
                "over all real numbers, like jg.Normal(0, 5)."
            )

    def _check_count(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
            raise ModelError(
                f"{type(self).__name__}: {name} is {value!r:.60}, but it must be an int of at "
                f"least {least}. Correct it, or check the order of the arguments."
            )

    @property
    def _init_of_each(self) -> Any:
        """`init`, with a batch axis for the first elements."""
        return self.init.map_batch(lambda leaf, trailing: ops.expand_dims(leaf, -1 - trailing))

    def _log_density(self, x: Any, noise: Any, gaps: np.ndarray) -> Any:
        """Given the `noise` of each later element, whose variance is scale² times its gap."""
        start = ops.sum(self._init_of_each.log_density(x[..., : self.lags]), axis=-1)
        if self.length <= self.lags:
            return start + 0 * self.scale
        squares = ops.square(noise) if (gaps == 1).all() else ops.square(noise) / gaps
        constant = np.sum(LOG_SQRT_2PI + 0.5 * np.log(gaps))
        quadratic = 0.5 * ops.sum(squares, axis=-1) / ops.square(self.scale)
        return start - quadratic - len(gaps) * ops.log(self.scale) - constant

    def recursion(self, indices: np.ndarray, gaps: np.ndarray) -> Recursion:
        # Any other `init` is dealt with by the callers, so a placeholder does for it.
        init, is_first = self.init if self.is_gaussian else Normal(), indices < self.lags
        loc, spread, drift, scale = (
            ops.expand_dims(x, -1) for x in (init.loc, init.scale, self.drift, self.scale)
        )
        return Recursion(
            ~is_first[:, None] * self.weights,
            ops.where(is_first, loc, drift * gaps),
            ops.where(is_first, spread, scale * np.sqrt(gaps)),
        )

    def _require_start(self, present: np.ndarray) -> None:
        """Only a normal start can be integrated out, or drawn given what follows it."""
        lacking = ~present[..., : self.lags].all(-1) & present[..., self.lags :].any(-1)
        if lacking.any():
            raise ModelError(
                f"A {type(self).__name__} whose init is {type(self.init).__name__} needs its first "
                f"{self.lags} value(s). Start the series later, or use a Normal init."
            )

    def draw_start(self, rng: np.random.Generator, x: np.ndarray) -> None:
        if not self.is_gaussian:
            self._require_start(~np.isnan(x[0]))
            for column in np.flatnonzero(np.isnan(x[0, : self.lags])):
                x[:, column] = self.init.draw(rng, (len(x),))

    def log_density_with_gaps(self, x: Any, present: Any) -> Any:
        total = super().log_density_with_gaps(x, present)
        if self.is_gaussian:
            return total
        self._require_start(present := self.in_time_order(present))
        present = present[..., : self.lags]
        start = ops.where(present, self.in_time_order(x)[..., : self.lags], 0.0)
        change = self._init_of_each.log_density(start) - Normal().log_density(start)
        return total + ops.sum(present * change, axis=-1)

    def moments(self) -> tuple[Any, Any]:
        # The effect on each element of the first values, and of all the noise up to its time.
        first, first_squared, noise, noise_squared = self._responses()
        mean, variance, drift, scale = (
            ops.expand_dims(x, -1) for x in (*self.init.moments(), self.drift, self.scale)
        )
        return mean * first + drift * noise, variance * first_squared + scale**2 * noise_squared

    def _responses(self) -> tuple[Any, ...]:
        if self.skips_steps:
            return 1.0, 1.0, self.positions, self.positions
        at = self.positions.astype(int)
        indices = np.arange(max(at.max(), self.lags) + 1)
        coefficients = (indices >= self.lags)[:, None] * self.weights
        impulses = solve_forward(coefficients, np.eye(self.lags + 1, len(indices)))
        first, noise = impulses[:-1], impulses[-1]
        totals = first.sum(0), np.square(first).sum(0), noise.cumsum(), np.square(noise).cumsum()
        return tuple(total[at] for total in totals)


class RandomWalk(IntegratedSeries):
    """A Gaussian random walk: x[t] - x[t-1] ~ Normal(drift, scale), and x[0] ~ init.

    With `order=2` the second differences have that distribution, and x[0] and x[1] are each drawn
    from `init`. Along a dimension whose labels are numbers or dates, a first-order walk moves by
    Normal(k drift, √k scale) over k steps.
    """

    scale = parameter(supports.positive)
    init = _INIT
    drift = parameter(supports.real, default=0.0)
    order = setting(default=1)

    def check(self) -> None:
        super().check()
        self._check_count("order", 1)

    @property
    def lags(self) -> int:
        return self.order

    @property
    def skips_steps(self) -> bool:
        return self.order == 1

    is_continuous = skips_steps

    @property
    def weights(self) -> np.ndarray:
        return np.array([(-1.0) ** k * math.comb(self.order, k + 1) for k in range(self.order)])

    def log_density(self, x: Any) -> Any:
        noise = x = self.in_time_order(x)
        for _ in range(self.order):
            noise = noise[..., 1:] - noise[..., :-1]
        gaps = self.gaps()[self.order - 1 :]
        return self._log_density(x, noise - ops.expand_dims(self.drift, -1) * gaps, gaps)


class Seasonal(IntegratedSeries):
    """A seasonal pattern that may drift: any `period` consecutive values sum to Normal(0, scale).

    The first `period - 1` values are each drawn from `init`. As `scale` goes to 0, the pattern
    repeats exactly. This is the dummy seasonal component of a structural time series.
    """

    period = setting()
    scale = parameter(supports.positive)
    init = _INIT
    drift = np.zeros(())

    def check(self) -> None:
        super().check()
        self._check_count("period", 2)

    @property
    def lags(self) -> int:
        return self.period - 1

    @property
    def weights(self) -> np.ndarray:
        return np.full(self.lags, -1.0)

    def log_density(self, x: Any) -> Any:
        x = self.in_time_order(x)
        sums = _moving_sums(x, self.period) if self.length > self.lags else None
        return self._log_density(x, sums, self.gaps()[self.lags - 1 :])


def _moving_sums(x: Any, width: int) -> Any:
    """The sum of each window along the last axis, by doubling: O(log width) additions."""
    if width == 1:
        return x
    half = _moving_sums(x, width // 2)
    sums = half[..., : -(width // 2)] + half[..., width // 2 :]
    return sums[..., :-1] + x[..., width - 1 :] if width % 2 else sums
