"""Truncation, which drops values beyond a bound, and censoring, which records them as the bound."""

from typing import Any

import numpy as np

from jigo.distributions import ops, supports
from jigo.distributions.base import BuiltinDistribution, Distribution
from jigo.distributions.batches import log_density_given_mass, masked
from jigo.distributions.bounded import UpperBound
from jigo.distributions.count_draws import put
from jigo.distributions.inversion import unit_quadrature
from jigo.distributions.mixture import Mixture
from jigo.distributions.ops import Array, Shape
from jigo.distributions.parameters import nested, parameter, show
from jigo.distributions.special import complete_tails, log_difference, logsumexp, saturate_tails
from jigo.errors import ModelError

_REJECTION_ROUNDS = 10


def _tighter(choose: Any, own: Array | None, base: Array | None) -> Array | None:
    if own is None or base is None:
        return base if own is None else own
    return choose(own, base)


def _summed_moments(dist: Distribution) -> tuple[Array, Array]:
    """The moments of a discrete distribution, over all but e⁻⁶⁰ of each tail."""
    if dist.is_traced:
        raise ModelError(f"The moments of a discrete {type(dist).__name__} need known parameters.")
    log_small, log_large = np.array(-60.0), -np.exp(-60.0)
    first, last = dist.invert_tails(log_small, log_large), dist.invert_tails(log_large, log_small)
    steps = np.arange(np.max(last - first) + 1)
    values = first + steps.reshape((-1,) + (1,) * len(dist.batch_shape))
    probs = np.exp(dist.safe_log_density(values))
    mean = np.sum(probs * values, axis=0)
    return mean, np.sum(probs * (values - mean) ** 2, axis=0)


class _WithBounds(BuiltinDistribution):
    """A univariate distribution with optional bounds, which may be infinite for some rows."""

    dist = nested()
    low = parameter(supports.extended_real, default=None)
    high = parameter(lambda self: UpperBound(self.low, self.dist.support.discrete), default=None)

    def check(self) -> None:
        family = type(self).__name__
        if not isinstance(self.dist, Distribution) or self.dist.event_shape:
            raise ModelError(f"{family} needs one univariate distribution, but got {self.dist!r}.")
        if not self.dist.proper:
            raise ModelError(f"{family} needs a proper distribution. Use jg.Flat(low, high).")
        if ops.traced(self.low, self.high) or not self.dist.support.fixed:
            return
        if isinstance(self.dist.support, supports.Circular):
            for name, bound in ("low", self.low), ("high", self.high):
                if bound is not None and np.any(np.isfinite(bound) & (ops.abs(bound) > np.pi)):
                    raise ModelError(
                        f"{family}: {name} is {show(bound)}, but the angles of {self.dist!r} run "
                        "from -π to π. Rotate the angles, so that both bounds lie in that range."
                    )
        low, high = self.support.limits()
        if np.any(low > high if self.support.discrete or self.has_point_mass else low >= high):
            raise ModelError(
                f"{self!r} leaves no room between its bounds: the values of the distribution must "
                f"be {self.dist.support.description}. Move the bounds so that they overlap that."
            )

    def _bounds(self) -> tuple[Array | None, Array | None]:
        """The bounds, moved inwards to whole numbers for a discrete distribution."""
        if not self.dist.support.discrete:
            return self.low, self.high
        low = None if self.low is None else ops.ceil(self.low)
        return low, None if self.high is None else ops.floor(self.high)

    @property
    def support(self) -> supports.Interval:
        base, (low, high) = self.dist.support, self._bounds()
        return (supports.Integers if base.discrete else supports.Interval)(
            _tighter(ops.maximum, low, base.low),
            _tighter(ops.minimum, high, base.high),
            open_low=base.open_low and (low is None or ops.never(low > base.low)),
        )


class Truncated(_WithBounds):
    """``dist`` given that it lies in [low, high]. A discrete one includes both bounds.

    The normaliser comes from whichever tail is smaller, so a bound may lie far out in either one.
    """

    def check(self) -> None:
        super().check()
        if self.dist.has_point_mass:
            raise ModelError(
                f"Truncated cannot wrap {self.dist!r}, which mixes a density with a point mass. "
                "Truncate the inner distribution instead."
            )

    def _tails_at_bounds(self) -> tuple[Any, Any]:
        """The tails of ``dist`` just below the lower bound and at the upper one, or None."""
        low, high = self._bounds()
        if low is not None and self.dist.support.discrete:
            low = low - 1
        tails = self.dist.safe_log_tails
        return None if low is None else tails(low), None if high is None else tails(high)

    @staticmethod
    def _log_mass(start: Any, end: Any) -> Any:
        if start is None or end is None:
            return start[1] if start is not None else 0.0 if end is None else end[0]
        left = start[0] < end[1]
        return log_difference(ops.where(left, end[0], start[1]), ops.where(left, start[0], end[1]))

    def log_density(self, x: Array) -> Array:
        return self.dist.log_density(x) - self._log_mass(*self._tails_at_bounds())

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        (start, end), here = self._tails_at_bounds(), self.dist.log_tails(x)
        total = self._log_mass(start, end)
        return complete_tails(
            self._log_mass(start, here) - total, self._log_mass(here, end) - total
        )

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        if self.support.discrete:
            return super().invert_tails(log_cdf, log_sf)
        start, end = self._tails_at_bounds()
        total = self._log_mass(start, end)
        log_cdf = log_cdf + total if start is None else ops.logaddexp(start[0], log_cdf + total)
        log_sf = log_sf + total if end is None else ops.logaddexp(end[1], log_sf + total)
        x = self.dist.invert_tails(*complete_tails(log_cdf, log_sf))
        return ops.clip(x, *self.support.limits())

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """A few rounds of rejection, which is cheap, and then inversion for what is left."""
        x = np.array(self.dist.draw(rng, shape))
        pending = np.array(np.broadcast_to(~self.support.contains(x), shape))
        for attempt in range(_REJECTION_ROUNDS + 1):
            if not pending.any():
                break
            rest, size = masked(self, pending), (int(pending.sum()),)
            if attempt == _REJECTION_ROUNDS:
                x = put(x, pending, Distribution.draw(rest, rng, size))
            else:
                x = put(x, pending, proposal := rest.dist.draw(rng, size))
                pending[pending.copy()] = ~rest.support.contains(proposal)
        return x

    def moments(self) -> tuple[Array, Array]:
        if self.support.discrete:
            return _summed_moments(self)
        log_p, log_q, weights = unit_quadrature(len(self.batch_shape))
        x = self.invert_tails(log_p, log_q)
        mean = ops.sum(weights * x, axis=0)
        variance = ops.sum(weights * (x - mean) ** 2, axis=0)
        divergent_mean, wide = _divergent_moments(self, -np.inf, np.inf)
        return ops.where(divergent_mean == 0, mean, divergent_mean), ops.where(
            wide, np.inf, variance
        )


def _divergent_moments(dist: Distribution, low: Any, high: Any) -> tuple[Any, Any]:
    """Within these bounds: the mean, or 0 if it is finite, and whether the variance is infinite."""
    own_low, own_high = dist.support.limits()
    low, high = ops.maximum(low, own_low), ops.minimum(high, own_high)
    if isinstance(dist, Truncated):
        return _divergent_moments(dist.dist, low, high)
    divergent_mean, wide = 0.0, np.False_
    if isinstance(dist, Mixture):
        for k, part in enumerate(dist.members()):
            used = dist.weights[..., k] > 0
            part_mean, part_wide = _divergent_moments(part, low, high)
            divergent_mean = ops.add(divergent_mean, ops.where(used, part_mean, 0.0))
            wide = wide | (used & part_wide)
    elif type(dist).moments is not Distribution.moments:
        low, high = (ops.where(ops.abs(bound) == np.inf, bound, 0.0) for bound in (low, high))
        mean, variance = dist.moments()
        divergent_mean = ops.where(ops.isfinite(mean), 0.0, ops.add(low, high))
        wide = ((low != 0) | (high != 0)) & ~ops.isfinite(variance)
    return divergent_mean, wide


class Censored(_WithBounds):
    """``dist`` clipped to [low, high]: a value at a bound stands for the whole tail from there on.

    For survival times, give each row its own ``high``: its time if censored, and inf otherwise.
    """

    @property
    def has_point_mass(self) -> bool:
        return not self.dist.support.discrete

    def is_point_mass(self, x: Array) -> Array:
        found = self.dist.is_point_mass(x)
        for bound in self.low, self.high:
            found = found if bound is None else found | (x == bound)
        return found & self.support.contains(x)

    def _ends(self, x: Array | float) -> list[tuple[Array, Array, Array]]:
        """For each bound: its value, whether x is at it, and the log probability of its tail."""
        (low, high), ends = self._bounds(), []
        if low is not None:
            ends.append((low, x <= low, self.dist.safe_log_tails(low)[0]))
        if high is not None:
            last = high - 1 if self.dist.support.discrete else high
            log_tail = self.dist.safe_log_tails(last)[1]
            if self.dist.has_point_mass:
                on_bound = log_density_given_mass(self.dist, high, np.True_)
                log_tail = logsumexp(ops.stack(ops.broadcast_arrays(log_tail, on_bound)), 0)
            ends.append((high, x >= high, log_tail))
        return ends

    def log_density(self, x: Array) -> Array:
        ends, inner = self._ends(x), x
        for _, censored, _ in ends:
            inner = ops.where(censored, self.dist.support.interior(), inner)
        result = self.dist.log_density(inner)
        for _, censored, log_tail in ends:
            result = ops.where(censored, log_tail, result)
        if len(ends) == 2 and self.dist.support.discrete:
            result = ops.where(ends[0][1] & ends[1][1], 0.0, result)
        return result

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        low, high = self.support.limits()
        return saturate_tails(x < low, x >= high, *self.dist.safe_log_tails(x))

    safe_log_tails = log_tails

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return ops.clip(self.dist.invert_tails(log_cdf, log_sf), *self.support.limits())

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        x = np.asarray(self.dist.draw(rng, shape))
        return np.clip(x, *self.support.limits()).astype(x.dtype)

    def moments(self) -> tuple[Array, Array]:
        if self.support.discrete:
            return _summed_moments(self)
        if self.dist.has_point_mass:
            raise ModelError(
                f"Censored has no mean or variance around {self.dist!r}, which has a point mass. "
                "Censor the inner distribution instead, or average the draws of sample()."
            )
        middle = Truncated(self.dist, self.low, self.high)
        inner_mean, inner_variance = middle.moments()
        inner = ops.exp(middle._log_mass(*middle._tails_at_bounds()))
        parts = [(inner, inner_mean)] + [
            (ops.exp(log_tail), ops.where(ops.isfinite(bound), bound, 0.0))
            for bound, _, log_tail in self._ends(0.0)
        ]
        mean = ops.add_all(weight * value for weight, value in parts)
        between = sum(weight * (value - mean) ** 2 for weight, value in parts)
        return mean, ops.where(inner_variance == np.inf, np.inf, inner * inner_variance + between)
