"""The distribution of an outcome, given its linear predictor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo import distributions as d
from jigo.distributions.special import normal_tails
from jigo.errors import ModelError
from jigo.formulas.names import listed, suggestion


class Link(NamedTuple):
    #: From a mean to the linear predictor.
    forward: Callable[[Any], Any]
    #: From the linear predictor to a mean, or to the logit of a probability, which cannot round.
    back: Callable[[Any], Any]


def _probit_logits(eta: Any) -> Any:
    below, above = normal_tails(eta)
    return below - above


def _cloglog_logits(eta: Any) -> Any:
    return jnp.exp(eta) + jnp.log(-jnp.expm1(-jnp.exp(eta)))


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta),
    "log": Link(np.log, jnp.exp),
    "inverse": Link(np.reciprocal, jnp.reciprocal),
    "logit": Link(lambda p: np.log(p / (1 - p)), lambda eta: eta),
    "probit": Link(NormalDist().inv_cdf, _probit_logits),
    "cloglog": Link(lambda p: np.log(-np.log1p(-p)), _cloglog_logits),
}


@dataclass(frozen=True)
class Family:
    #: The first is the default.
    links: tuple[str, ...]
    #: Takes the predictor, the link's name and the extras. Returns the distribution and its mean.
    likelihood: Callable[..., tuple[d.Distribution, Any]]
    #: Other parameters, each with its default prior as a function of the outcome's spread.
    extras: Mapping[str, Callable[[float], d.Distribution]] = field(default_factory=dict)
    #: The outcomes that it can describe, in words and as a test.
    expected: str = "a number"
    admits: Callable[[np.ndarray], np.ndarray] = np.isfinite


def _gaussian(eta: Any, link: str, sigma: Any) -> Any:
    mean = LINKS[link].back(eta)
    return d.Normal(mean, sigma), mean


def _student_t(eta: Any, link: str, sigma: Any, nu: Any) -> Any:
    centre = LINKS[link].back(eta)
    return d.StudentT(nu, centre, sigma), centre


def _bernoulli(eta: Any, link: str) -> Any:
    logits = LINKS[link].back(eta)
    return d.Bernoulli(logits=logits), jax.nn.sigmoid(logits)


def _binomial(eta: Any, link: str, trials: np.ndarray) -> Any:
    logits = LINKS[link].back(eta)
    return d.Binomial(trials, logits=logits), trials * jax.nn.sigmoid(logits)


def _poisson(eta: Any, link: str) -> Any:
    return d.Poisson(log_rate=eta), jnp.exp(eta)


def _negative_binomial(eta: Any, link: str, concentration: Any) -> Any:
    return d.NegativeBinomial(log_mean=eta, concentration=concentration), jnp.exp(eta)


def _gamma(eta: Any, link: str, shape: Any) -> Any:
    inverse = jnp.exp(-eta) if link == "log" else eta
    return d.Gamma(shape, shape * inverse), 1 / inverse


def _lognormal(eta: Any, link: str, sigma: Any) -> Any:
    return d.LogNormal(eta, sigma), jnp.exp(eta + sigma**2 / 2)


def _beta(eta: Any, link: str, precision: Any) -> Any:
    logits = LINKS[link].back(eta)
    mean = jax.nn.sigmoid(logits)
    return d.Beta(precision * mean, precision * jax.nn.sigmoid(-logits)), mean


def _ordinal(eta: Any, link: str, cutpoints: Any) -> Any:
    below = jax.nn.sigmoid(LINKS[link].back(cutpoints - eta[:, None]))
    family = d.OrderedLogistic if link == "logit" else d.OrderedProbit
    return family(eta, cutpoints), jnp.diff(below, prepend=0.0, append=1.0)


def _categorical(eta: Any, link: str) -> Any:
    logits = jnp.concatenate([np.zeros((len(eta), 1)), eta], axis=1)
    return d.Categorical(logits=logits), jax.nn.softmax(logits)


def rounded(value: Any, beside: Any = None) -> Any:
    """`value` to the third digit of `beside`, so that a prior is just what is printed."""

    def one(x: float, size: float) -> float:
        return round(float(x), 2 - int(np.floor(np.log10(size))))

    return np.vectorize(one)(value, value if beside is None else beside) + 0.0


def scale_prior(spread: Any) -> d.Distribution:
    return d.Exponential(rounded(1 / spread))


def is_count(y: np.ndarray) -> np.ndarray:
    return (y >= 0) & (y % 1 == 0)


_COUNT = "a whole number from 0", is_count
_POSITIVE = "above 0", lambda y: y > 0
_OF_PROBABILITY = "logit", "probit", "cloglog"

FAMILIES: Mapping[str, Family] = {
    "gaussian": Family(("identity", "log"), _gaussian, {"sigma": scale_prior}),
    "student_t": Family(
        ("identity", "log"), _student_t, {"sigma": scale_prior, "nu": lambda _: d.Gamma(2, 0.1)}
    ),
    "bernoulli": Family(
        _OF_PROBABILITY, _bernoulli, {}, "0 or 1, or one of two labels", lambda y: y * y == y
    ),
    "binomial": Family(_OF_PROBABILITY, _binomial, {}, *_COUNT),
    "poisson": Family(("log",), _poisson, {}, *_COUNT),
    "negative_binomial": Family(
        ("log",), _negative_binomial, {"concentration": lambda _: d.LogNormal(1, 2)}, *_COUNT
    ),
    "gamma": Family(
        ("log", "inverse"), _gamma, {"shape": lambda _: d.LogNormal(1, 2.5)}, *_POSITIVE
    ),
    "lognormal": Family(("identity",), _lognormal, {"sigma": scale_prior}, *_POSITIVE),
    "beta": Family(
        _OF_PROBABILITY,
        _beta,
        {"precision": lambda _: d.LogNormal(2, 2.5)},
        "above 0 and below 1",
        lambda y: (y > 0) & (y < 1),
    ),
    "ordinal": Family(("logit", "probit"), _ordinal),
    "categorical": Family(("logit",), _categorical),
}


def choose_link(family: Any, link: Any) -> str:
    if not isinstance(family, str) or family not in FAMILIES:
        raise ModelError(f"There is no family {family!r:.60}. {suggestion(family, FAMILIES)}")
    links = FAMILIES[family].links
    if link is not None and not (isinstance(link, str) and link in links):
        raise ModelError(
            f"The {family} family has no link {link!r:.60}. Choose from {listed(links)}."
        )
    return link or links[0]
