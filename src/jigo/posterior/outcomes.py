"""The observed variables that a check can be about."""

from __future__ import annotations

from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.modelling import Model, terms
from jigo.modelling.sites import Observation
from jigo.posterior.posterior import Posterior


def require_posterior(post: Any, caller: str) -> None:
    if not isinstance(post, Posterior):
        raise ModelError(
            f"{caller} needs a Posterior, but got a {type(post).__name__}. Pass the result of "
            "jg.sample(model)."
        )


def outcomes(model: Model) -> dict[str, Observation]:
    """The observed variables whose values are data."""
    return {s.name: s for s in model.program.of(Observation) if isinstance(s.value, np.ndarray)}


def outcome(model: Model, name: str | None) -> Observation:
    """The observed variable of that name, or the only one."""
    if not (known := outcomes(model)):
        raise ModelError(
            "The model has no observed data to check. State its likelihood with jg.observe, and "
            "give that the values."
        )
    if name is None and len(known) == 1:
        (name,) = known
    if name not in known:
        raise ModelError(f"The outcome is {name!r}; expected one of {list(known)}. Name it.")
    if not terms.presence(known[name])[1].any():
        raise ModelError(f"Every value of '{name}' is missing, so there is nothing to check.")
    return known[name]


def present_rows(site: Observation) -> np.ndarray:
    """The flat positions, in the outcome's batch, of the rows that have data."""
    return np.flatnonzero(terms.presence(site)[1])


def pooled(post: Posterior) -> dict[str, np.ndarray]:
    """Each parameter's draws, with the chains end to end."""
    count = post.chains * post.draws
    return {name: post[name].reshape(count, *post[name].shape[2:]) for name in post.parameters}
