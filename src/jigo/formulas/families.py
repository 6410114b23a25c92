"""Families: a likelihood, its parameters with their links and priors, and a kind of outcome."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jigo import distributions as d
from jigo.errors import ModelError
from jigo.formulas import outcomes, priors
from jigo.formulas.links import CLOGLOG, IDENTITY, INVERSE, LOG, LOGIT, PROBIT, Link
from jigo.wording import listed, suggestion

#: The parameter that the right side of a formula predicts.
LOCATION = "mu"


class FamilyParameter(NamedTuple):
    #: The first is the default.
    links: tuple[Link, ...]
    #: Its prior if it has no linear predictor, from the outcome's sd and the pilot's dispersion.
    prior: Callable[[float, float | None], d.Distribution] | None = None


@dataclass(frozen=True)
class RegressionFamily:
    outcome: type[outcomes.Outcome]
    parameters: Mapping[str, FamilyParameter]
    #: Returns the distribution and its mean. It takes the location's link and then, by name, each
    #: parameter and `Outcome.known`. The location comes as its linear predictor.
    likelihood: Callable[..., tuple[d.Distribution, Any]]
    #: Whether the noise is normal on the link's scale, and so the same as an effect for each row.
    normal_noise: bool = False

    @property
    def links(self) -> dict[str, Link]:
        return {link.name: link for link in self.parameters[LOCATION].links}


def _gaussian(link: Link, mu: Any, sigma: Any) -> Any:
    mean = link.inverse(mu)
    return d.Normal(mean, sigma), mean


def _student_t(link: Link, mu: Any, sigma: Any, nu: Any) -> Any:
    centre = link.inverse(mu)
    return d.StudentT(nu, centre, sigma), centre


def _bernoulli(link: Link, mu: Any) -> Any:
    logits = link.inverse(mu)
    return d.Bernoulli(logits=logits), jax.nn.sigmoid(logits)


def _binomial(link: Link, mu: Any, trials: np.ndarray) -> Any:
    logits = link.inverse(mu)
    return d.Binomial(trials, logits=logits), trials * jax.nn.sigmoid(logits)


def _poisson(link: Link, mu: Any) -> Any:
    return d.Poisson(log_rate=mu), jnp.exp(mu)


def _negative_binomial(link: Link, mu: Any, concentration: Any) -> Any:
    return d.NegativeBinomial(log_mean=mu, concentration=concentration), jnp.exp(mu)


def _gamma(link: Link, mu: Any, shape: Any) -> Any:
    inverse = jnp.exp(-mu) if link is LOG else mu
    return d.Gamma(shape, shape * inverse), 1 / inverse


def _lognormal(link: Link, mu: Any, sigma: Any) -> Any:
    return d.LogNormal(mu, sigma), jnp.exp(mu + sigma**2 / 2)


def _beta(link: Link, mu: Any, precision: Any) -> Any:
    logits = link.inverse(mu)
    mean = jax.nn.sigmoid(logits)
    return d.Beta(precision * mean, precision * jax.nn.sigmoid(-logits)), mean


def _ordinal(link: Link, mu: Any, cutpoints: Any) -> Any:
    below = jax.nn.sigmoid(link.inverse(cutpoints - mu[:, None]))
    family = d.OrderedLogistic if link is LOGIT else d.OrderedProbit
    return family(mu, cutpoints), jnp.diff(below, prepend=0.0, append=1.0)


def _categorical(link: Link, mu: Any) -> Any:
    logits = jnp.concatenate([np.zeros((len(mu), 1)), mu], axis=1)
    return d.Categorical(logits=logits), jax.nn.softmax(logits)


def _location(*links: Link, **others: FamilyParameter) -> dict[str, FamilyParameter]:
    return {LOCATION: FamilyParameter(links), **others}


def _precision(loc: float, scale: float) -> FamilyParameter:
    return FamilyParameter((LOG,), lambda _, dispersion: priors.lognormal(loc, scale, dispersion))


_SIGMA = FamilyParameter(
    (LOG,), lambda sd, variance: priors.exponential(max(sd, (variance or 0) ** 0.5))
)
_NU = FamilyParameter((LOG,), lambda *_: d.Gamma(2, 0.1))
_OF_PROBABILITY = LOGIT, PROBIT, CLOGLOG

FAMILIES: Mapping[str, RegressionFamily] = {
    "gaussian": RegressionFamily(
        outcomes.Real, _location(IDENTITY, LOG, sigma=_SIGMA), _gaussian, True
    ),
    "student_t": RegressionFamily(
        outcomes.Real, _location(IDENTITY, LOG, sigma=_SIGMA, nu=_NU), _student_t
    ),
    "bernoulli": RegressionFamily(outcomes.Binary, _location(*_OF_PROBABILITY), _bernoulli),
    "binomial": RegressionFamily(outcomes.Successes, _location(*_OF_PROBABILITY), _binomial),
    "poisson": RegressionFamily(outcomes.Count, _location(LOG), _poisson),
    "negative_binomial": RegressionFamily(
        outcomes.Count, _location(LOG, concentration=_precision(1, 2)), _negative_binomial
    ),
    "gamma": RegressionFamily(
        outcomes.Positive, _location(LOG, INVERSE, shape=_precision(1, 2.5)), _gamma
    ),
    "lognormal": RegressionFamily(
        outcomes.LogScale, _location(IDENTITY, sigma=_SIGMA), _lognormal, True
    ),
    "beta": RegressionFamily(
        outcomes.Proportion, _location(*_OF_PROBABILITY, precision=_precision(2, 2.5)), _beta
    ),
    "ordinal": RegressionFamily(outcomes.Ordinal, _location(LOGIT, PROBIT), _ordinal),
    "categorical": RegressionFamily(outcomes.Nominal, _location(LOGIT), _categorical),
}


def choose_link(family: Any, link: Any) -> Link:
    if not isinstance(family, str) or family not in FAMILIES:
        raise ModelError(f"There is no family {family!r:.60}. {suggestion(family, FAMILIES)}")
    links = FAMILIES[family].links
    if link is not None and not (isinstance(link, str) and link in links):
        raise ModelError(
            f"The {family} family has no link {link!r:.60}. Choose from {listed(links)}."
        )
    return links[link or next(iter(links))]
