"""The checks of R-hat and effective sample size that follow every run of a sampler."""

from __future__ import annotations

import numpy as np

from jigo.diagnostics import MIN_DRAWS, Diagnostics, diagnose
from jigo.errors import name_some
from jigo.posterior.posterior import Posterior

#: The thresholds of Vehtari et al. (2021).
_LARGEST_R_HAT, _ESS_PER_CHAIN = 1.01, 100
#: Label switching takes some R-hat above the first of these to below the second, once the elements
#: above the third are sorted.
_SWITCHED_R_HAT, _SORTED_R_HAT, _AFFECTED_R_HAT = 1.2, 1.05, 1.03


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


def thresholds(chains: int, draws: int, elements: int) -> tuple[float, int]:
    """The largest R-hat and the smallest effective sample size that pass."""
    # R-hat is noisy: among thousands of well-mixed elements, a few would pass 1.01 by chance.
    r_hat = max(_LARGEST_R_HAT, 1 + 2.5 * np.log(elements) / max(1000, draws))
    return r_hat, _ESS_PER_CHAIN * chains


def limits(posterior: Posterior, elements: int) -> tuple[float, int]:
    return thresholds(posterior.chains, posterior.draws, elements)


def _labels_switch(posterior: Posterior, r_hat: np.ndarray) -> bool:
    """Whether the chains disagree only by a permutation of the elements that they disagree on.

    Relabelling a mixture permutes the elements of each draw, so sorted draws stay the same.
    That holds however the model lays its components out, in vectors, matrices or scalars.
    """
    ends = np.cumsum([posterior.flat(name).shape[2] for name in posterior.parameters])
    parts, complements, worst = [], [], 1.0
    for name, own in zip(posterior.parameters, np.split(r_hat, ends[:-1]), strict=True):
        affected = own > _AFFECTED_R_HAT
        # The labels themselves change their values, and not their places.
        if affected.any() and posterior[name].dtype.kind == "f":
            parts.append(x := posterior.flat(name)[..., affected])
            worst = max(worst, own[affected].max())
            # Two components may have one weight, which becomes its complement.
            if own.size == 1 and x.min() >= 0 and x.max() <= 1:
                complements.append(1 - x)
    if worst < _SWITCHED_R_HAT or sum(x.shape[2] for x in parts) < 2:
        return False
    ordered = np.sort(np.concatenate(parts + complements, axis=2))
    return bool(diagnose(ordered).r_hat.max() < _SORTED_R_HAT)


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
        disagree = (
            f"The {parts} disagree on {worst(split, found.r_hat)} (R-hat up to "
            f"{found.r_hat[split].max():.3f})"
        )
        if _labels_switch(posterior, found.r_hat):
            # The low ESS has the same cause, and more draws would not raise it.
            return [
                *messages,
                f"{disagree}, but only by the labels of a mixture's components (label switching). "
                "Predictions are not affected, but the summary of each component is. Order the "
                "components by one parameter, such as their means, with a jg.Ordered prior.",
            ]
        messages.append(
            f"{disagree}. Take more draws and a longer warmup=. If that does not help, look for "
            "several modes, or for parameters that the data cannot tell apart."
        )
    if (few := ess < enough).any():
        messages.append(
            f"There are few effective draws of {worst(few, -ess)} (down to {ess[few].min():.0f}, "
            f"where {enough} are wanted). Take more draws."
        )
    return messages
