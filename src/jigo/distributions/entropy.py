"""Entropy by summation or quadrature, for a univariate family that has no closed form for it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jigo.distributions.special import log_sigmoids
from jigo.errors import ModelError
from jigo.runtime import require_memory

#: The entropy of each family that has a formula. A subclass may have another density.
CLOSED_FORMS: dict[type, Callable[[Any], Any]] = {}
#: The probability in each tail that is left out.
_TAIL = 1e-15


def entropy_of(dist: Any) -> Any:
    if type(dist) in CLOSED_FORMS:
        return CLOSED_FORMS[type(dist)](dist) + np.zeros(dist.batch_shape)
    if dist.event_shape or dist.has_point_mass or dist.is_traced or not dist.proper:
        raise ModelError(
            f"{type(dist).__name__} has no entropy in closed form. It can be computed only for a "
            "proper univariate distribution with known parameters and no point mass. Estimate it "
            "as -dist.log_prob(dist.sample(n)).mean()."
        )
    return _summed(dist) if dist.support.discrete else _integrated(dist)


def _summed(dist: Any) -> np.ndarray:
    low, high = dist.quantile(_TAIL), dist.quantile(1 - _TAIL)
    count, what = np.max(high - low, initial=0) + 1, f"The entropy of this {type(dist).__name__}"
    require_memory(8 * count * np.size(low), what, "Estimate it from draws.")
    log_p = dist.log_prob(np.add.outer(np.arange(count), low))
    return -np.sum(np.exp(log_p) * np.where(log_p > -np.inf, log_p, 0.0), axis=0)


def _integrated(dist: Any) -> np.ndarray:
    """-∫ log p(quantile(u)) du, over the logit of u so that both tails are resolved."""
    from scipy.integrate import quad_vec

    def integrand(logit: float) -> np.ndarray:
        log_cdf, log_sf = log_sigmoids(np.full(dist.batch_shape, logit))
        log_p = dist.log_prob(dist.invert_tails(log_cdf, log_sf))
        # A quantile that has rounded to a bound may have any density, but it has no weight.
        return -np.where(np.isfinite(log_p), log_p, 0.0) * np.exp(log_cdf + log_sf)

    return quad_vec(integrand, np.log(_TAIL), -np.log(_TAIL), 1e-9, 1e-9, limit=200)[0]
