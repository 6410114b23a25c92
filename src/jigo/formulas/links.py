"""Link functions, eta = g(mean)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special

from jigo.distributions.special import normal_tails


class Link(NamedTuple):
    name: str
    forward: Callable[[Any], Any]
    #: From eta to a mean, or to the logit of a probability, which cannot round to 0 or 1.
    inverse: Callable[[Any], Any]
    #: The derivative of the mean with respect to eta, at eta.
    slope: Callable[[Any], Any]
    #: Whether eta has no units, so that 1 is a large change in it.
    unitless: bool = True
    #: Whether eta must be above 0, which random coefficients seldom achieve in every row.
    positive: bool = False


def _probit_logits(eta: Any) -> Any:
    below, above = normal_tails(eta)
    return below - above


def _cloglog_logits(eta: Any) -> Any:
    # Beyond these bounds a probability is exp(eta), or within exp(-1e8) of 1. A straight line there
    # keeps far rows from overflowing.
    inner = jnp.clip(eta, -40, 20)
    return jnp.exp(inner) + jnp.log(-jnp.expm1(-jnp.exp(inner))) + (eta - inner)


IDENTITY = Link("identity", lambda mean: mean, lambda eta: eta, np.ones_like, unitless=False)
LOG = Link("log", np.log, jnp.exp, np.exp)
INVERSE = Link(
    "inverse",
    np.reciprocal,
    jnp.reciprocal,
    lambda eta: -(eta**-2.0),
    unitless=False,
    positive=True,
)
LOGIT = Link("logit", special.logit, lambda eta: eta, lambda eta: 0.25 / np.cosh(eta / 2) ** 2)
PROBIT = Link(
    "probit", special.ndtri, _probit_logits, lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
)
CLOGLOG = Link(
    "cloglog",
    lambda p: np.log(-np.log1p(-p)),
    _cloglog_logits,
    lambda eta: np.exp(eta - np.exp(eta)),
)
