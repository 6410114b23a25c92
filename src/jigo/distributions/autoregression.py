"""The stationary autoregression."""

from typing import Any

import numpy as np

from jigo.data import as_floats
from jigo.distributions import ops, supports
from jigo.distributions.parameters import parameter
from jigo.distributions.recursion import Recursion
from jigo.distributions.special import LOG_SQRT_2PI
from jigo.distributions.time_series import TimeSeries


def _predictors(coefficients: Any) -> list[Any]:
    """The best linear predictors from 1 to p lags: the Durbin-Levinson recursion, backwards.

    The last coefficient of each is the partial autocorrelation at that lag.
    """
    found = [coefficients]
    while (longer := found[0]).shape[-1] > 1:
        partial, rest = longer[..., -1:], longer[..., :-1]
        found.insert(0, (rest + partial * rest[..., ::-1]) / (1 - partial * partial))
    return found


class _Stationary(supports.Support):
    event_ndim = 1
    description = (
        "stationary, which for one coefficient means between -1 and 1 (for a unit root use "
        "RandomWalk, and AR.from_partial makes any order stationary)"
    )

    @np.errstate(all="ignore")
    def contains(self, x: Any) -> Any:
        return ops.all(ops.stack([abs(a[..., -1]) < 1 for a in _predictors(x)]), axis=0)


class AR(TimeSeries):
    """A stationary autoregression: y[t] ~ Normal(Σ coefficients[j] y[t-1-j], scale), y = x - loc.

    The first elements have the stationary distribution, so all have one mean and one variance.
    The last axis of `coefficients` runs over the lags, and a single number is a first order.
    """

    coefficients = parameter(_Stationary())
    scale = parameter(supports.positive)
    loc = parameter(supports.real, default=0.0)
    is_gaussian = True

    def initialise(self, **given: Any) -> None:
        if given.get("coefficients") is not None:
            lags = as_floats(given["coefficients"], "AR: coefficients")
            given["coefficients"] = ops.pad_left(lags, 1)
        super().initialise(**given)

    @classmethod
    def from_partial(cls, partial: Any, scale: Any, loc: Any = 0.0, **options: Any) -> "AR":
        """The process with these partial autocorrelations. Any in (-1, 1) make it stationary."""
        partial = ops.pad_left(as_floats(partial, "AR: partial"), 1)
        coefficients = partial[..., :1]
        for lag in range(1, partial.shape[-1]):
            last = partial[..., lag : lag + 1]
            coefficients = ops.concatenate(
                [coefficients - last * coefficients[..., ::-1], last], -1
            )
        return cls(coefficients, scale, loc, **options)

    @property
    def lags(self) -> int:
        return self.coefficients.shape[-1]

    @property
    def skips_steps(self) -> bool:
        return self.lags == 1

    def _forecasts(self) -> list[tuple[Any, Any]]:
        """The coefficients and the error variance of the best predictors from 0 to p lags."""
        variance, found = ops.square(self.scale), []
        for weights in reversed(_predictors(self.coefficients)):
            found.append((weights, variance))
            variance = variance / (1 - ops.square(weights[..., -1]))
        return [(self.coefficients[..., :0], variance), *reversed(found)]

    def _across(self, gaps: np.ndarray) -> tuple[Any, Any]:
        """A first order's coefficient and error variance over each gap: φᵏ and σ²(1 - φ²ᵏ)."""
        lengths, places = np.unique(gaps, return_inverse=True)
        decay = self.coefficients**lengths
        variance = ops.expand_dims(self._forecasts()[0][1], -1) * (1 - decay * decay)
        return decay[..., places], variance[..., places]

    def log_density(self, x: Any) -> Any:
        y = self.in_time_order(x) - ops.expand_dims(self.loc, -1)
        gaps, total = self.gaps(), -self.length * LOG_SQRT_2PI
        for start, (weights, variance) in enumerate(self._forecasts()[: self.length]):
            # Each of the first p elements has a predictor of its own, and the rest share one.
            stop = self.length if start == self.lags else start + 1
            if start and (gaps != 1).any():
                decay, variance = self._across(gaps)
                terms = ops.square(y[..., 1:] - decay * y[..., :-1]) / variance + ops.log(variance)
                return total - 0.5 * ops.sum(terms, axis=-1)
            residual = y[..., start:stop]
            for lag in range(1, start + 1):
                residual = residual - weights[..., lag - 1 : lag] * y[..., start - lag : stop - lag]
            squares = ops.sum(ops.square(residual), axis=-1)
            total = total - 0.5 * (squares / variance + (stop - start) * ops.log(variance))
        return total

    def recursion(self, indices: np.ndarray, gaps: np.ndarray) -> Recursion:
        forecasts, used = self._forecasts(), np.minimum(indices, self.lags)
        zeros = np.zeros(self.coefficients.shape)
        padded = [ops.concatenate([a, zeros[..., a.shape[-1] :]], axis=-1) for a, _ in forecasts]
        coefficients = ops.stack(padded, axis=-2)[..., used, :]
        variance = ops.stack([v + zeros[..., 0] for _, v in forecasts], axis=-1)[..., used]
        if (gaps != 1).any():
            decay, later = self._across(gaps)
            coefficients = (decay * used)[..., None]
            variance = ops.where(used > 0, later, variance)
        intercept = ops.expand_dims(self.loc, -1) * (1 - ops.sum(coefficients, axis=-1))
        return Recursion(coefficients, intercept, ops.sqrt(variance))

    def moments(self) -> tuple[Any, Any]:
        zeros = np.zeros(self.length)
        mean, variance = (ops.expand_dims(x, -1) for x in (self.loc, self._forecasts()[0][1]))
        return mean + zeros, variance + zeros
