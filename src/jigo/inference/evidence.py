"""A posterior that comes with the marginal likelihood, where the priors allow one."""

from __future__ import annotations

from collections.abc import Iterable

from jigo.distributions import Ordered
from jigo.errors import ModelError
from jigo.ir import Parameter
from jigo.posterior import Posterior


def normalised(site: Parameter) -> bool:
    """Whether the log density of the prior integrates to 1."""
    prior = site.distribution
    return prior.proper and not (isinstance(prior, Ordered) and not prior.identical)


def refusal(unnormalised: Iterable[Parameter]) -> str:
    """Why these priors rule out the evidence, or nothing if there are none."""
    for site in unnormalised:
        if not site.distribution.proper:
            return (
                f"The evidence is not defined, because '{site.name}' has an improper prior, whose "
                "height is arbitrary. Give it a proper one, such as jg.Normal or jg.Uniform."
            )
        return (
            f"The evidence is not known, because the prior of '{site.name}' is not normalised: it "
            "is Ordered, with elements that differ. Give them all the same distribution."
        )
    return ""


class EvidencePosterior(Posterior):
    """A `Posterior` that also estimates the marginal likelihood."""

    #: The log evidence and its Monte Carlo error, or the reason why there is none.
    _evidence: tuple[float, float] | str

    def _known(self) -> tuple[float, float]:
        if isinstance(self._evidence, str):
            raise ModelError(self._evidence)
        return self._evidence

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood. A `jg.factor` counts as part of the likelihood."""
        return self._known()[0]

    @property
    def log_evidence_error(self) -> float:
        """Its Monte Carlo standard error. That is 0 for Laplace, whose error is not random."""
        return self._known()[1]
