"""The check that follows every run of a sampler."""

from __future__ import annotations

import numpy as np

from jigo.diagnostics import MIN_DRAWS, Diagnostics
from jigo.errors import name_some
from jigo.posterior.posterior import Posterior

#: The thresholds of Vehtari et al. (2021).
_LARGEST_R_HAT, _ESS_PER_CHAIN = 1.01, 100


def verdict(posterior: Posterior) -> list[str]:
    """What is held against a fit, each with its remedy. The list is empty if nothing is.

    It is what the fit warned of. Chains that bring no such record are checked again.
    """
    if posterior.doubts or not posterior.is_mcmc:
        return list(posterior.doubts)
    messages = []
    if diverged := np.count_nonzero(posterior.stats.get("diverging", 0)):
        messages.append(
            f"{diverged:,} of {posterior.chains * posterior.draws:,} draws diverged, so the "
            "estimates may be biased. Give tighter priors, or raise target_accept."
        )
    # Whole numbers may be certain, or have been drawn exactly after the run.
    parts = [
        np.array(posterior.diagnostics(name))
        if posterior[name].dtype.kind == "f"
        else np.repeat([[1.0], [np.inf], [np.inf]], posterior.flat(name).shape[2], axis=1)
        for name in posterior.parameters
    ]
    return messages + doubts(posterior, Diagnostics(*np.hstack(parts)))


def limits(posterior: Posterior, elements: int) -> tuple[float, int]:
    """The largest R-hat and the smallest effective sample size that pass."""
    # R-hat is noisy: among thousands of well-mixed elements, a few would pass 1.01 by chance.
    r_hat = max(_LARGEST_R_HAT, 1 + 2.5 * np.log(elements) / max(1000, posterior.draws))
    return r_hat, _ESS_PER_CHAIN * posterior.chains


def doubts(posterior: Posterior, found: Diagnostics) -> list[str]:
    """What speaks against the chains, given the diagnostics of all parameters' elements."""
    if posterior.draws < MIN_DRAWS:
        return [f"{posterior.draws} draws in each chain are too few to check. Take more draws."]
    ess = np.minimum(found.ess_bulk, found.ess_tail)
    limit, enough = limits(posterior, len(ess))
    if found.r_hat.max() <= limit and ess.min() >= enough:
        return []

    labels = np.array([x for name in posterior.parameters for x in posterior.labels(name)], object)

    def worst(bad: np.ndarray, badness: np.ndarray) -> str:
        return name_some(list(labels[bad][np.argsort(-badness[bad], kind="stable")]))

    messages = []
    # An element may be fixed by construction, like a zero of a Cholesky factor.
    sites = [posterior.model.program.sites[name] for name in posterior.parameters]
    scalar = np.repeat([s.event_ndim == 0 for s in sites], [s.node.size for s in sites])  # type: ignore[attr-defined]
    undefined = np.isnan(found.r_hat)
    if (stuck := undefined & (scalar | undefined.all())).any():
        messages.append(
            f"The draws of {worst(stuck, np.zeros(len(ess)))} are constant or not finite. Check "
            "that the posterior is proper, and give them priors on the scale of the data."
        )
    if (split := found.r_hat > limit).any():
        parts = "chains" if posterior.chains > 1 else "halves of the chain"
        messages.append(
            f"The {parts} disagree on {worst(split, found.r_hat)} (R-hat up to "
            f"{found.r_hat[split].max():.3f}). Take more draws and a longer warmup=. If that does "
            "not help, look for several modes, or for parameters that the data cannot tell apart."
        )
    if (few := ess < enough).any():
        messages.append(
            f"There are few effective draws of {worst(few, -ess)} (down to {ess[few].min():.0f}, "
            f"where {enough} are wanted). Take more draws."
        )
    return messages
