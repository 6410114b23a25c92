"""Coordinate ascent and Gibbs sampling for a finite mixture with Dirichlet weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from jigo.conjugate.statistics import combine
from jigo.distributions.special import draw_log_gamma
from jigo.mixture.e_step import blocks, sweep
from jigo.mixture.family import ComponentFamily, sizes

#: Merges are first tried when a sweep gains less than this for each row.
_SLOW = 1e-4
#: A merge is rejected unless it raises the ELBO within this many sweeps.
_PATIENCE = 4
#: It is not tried if it loses this many nats for each row that moves, plus so many rows.
_FAR_BEHIND, _FEW_ROWS = 0.25, 200


class VariationalFit(NamedTuple):
    """A mean-field posterior, of which `state` is the components' part."""

    state: Any
    elbo: float
    overlap: np.ndarray
    converged: bool = False


class GibbsDraw(NamedTuple):
    """One state of the chain: the statistics of the labels, and parameters drawn given them."""

    statistics: Any
    parameters: dict[str, np.ndarray]


@dataclass(frozen=True)
class MixtureProblem:
    """Rows `x` of the shape (columns, rows), and weights ~ Dirichlet(concentration, ...)."""

    family: ComponentFamily
    concentration: float
    x: np.ndarray

    def step(self, state: Any) -> VariationalFit:
        """Update the labels' factor, then those of the weights and components.

        The last two are then exact posteriors for the weighted rows, so the ELBO is the sum of
        their log evidences and the labels' entropy.
        """
        log_weights = special.digamma(self.concentration + sizes(state.statistics))
        found = sweep(self.family, self.x, self.family.expected(state), log_weights)
        state = self.family.prior.absorb(found.statistics)
        return VariationalFit(state, self._log_evidence(state) + found.entropy, found.overlap)

    def _log_evidence(self, state: Any) -> float:
        counts, alpha = sizes(state.statistics), self.concentration
        weights = np.sum(special.gammaln(alpha + counts) - special.gammaln(alpha))
        weights -= special.gammaln(np.sum(alpha + counts)) - special.gammaln(alpha * len(counts))
        return float(state.log_evidence.sum() + weights)

    def ascend(self, state: Any, tolerance: float) -> Iterator[VariationalFit]:
        """Fits whose ELBO never falls, until neither a sweep nor a merge gains `tolerance` a row.

        Sweeps alone take thousands of steps to empty one of two components that share a large
        cluster, and often never do.
        """
        fit, limit = self.step(state), max(_SLOW, tolerance)
        yield fit
        while not fit.converged:
            last, fit = fit, self.step(fit.state)
            gain = (fit.elbo - last.elbo) / self.x.shape[1]
            merges = [] if gain > limit else list(self._merges(fit))
            if gain <= limit and not merges:
                fit, limit = fit._replace(converged=gain <= tolerance), tolerance
            yield from (fit, *merges)
            fit = merges[-1] if merges else fit

    def _merges(self, fit: VariationalFit) -> Iterator[VariationalFit]:
        """Try joining each component to the one it overlaps most, and keep what raises the ELBO."""
        tried: set[tuple[int, int]] = set()
        while pairs := [pair for pair in _neighbours(fit) if pair not in tried]:
            tried.add(pairs[0])
            merged = self.family.prior.absorb(joined(fit.state.statistics, *pairs[0]))
            loss = self._log_evidence(fit.state) - self._log_evidence(merged)
            if loss > _FAR_BEHIND * (sizes(fit.state.statistics)[pairs[0][1]] + _FEW_ROWS):
                continue
            trial = self.step(merged)
            for _ in range(_PATIENCE):
                if trial.elbo > fit.elbo:
                    break
                last, trial = trial, self.step(trial.state)
                if fit.elbo - trial.elbo > _PATIENCE * (trial.elbo - last.elbo):
                    break
            if trial.elbo > fit.elbo:
                yield (fit := trial)

    def gibbs(self, state: Any, rng: np.random.Generator) -> Iterator[GibbsDraw]:
        """An endless chain that starts from the mean-field `state`, and follows its labelling.

        Each draw is renumbered so that its labels agree on as many rows as possible with the
        likeliest ones under `state`: the equivalence classes of Papastamoulis and Iliopoulos.
        The chain itself is never renumbered.
        """
        family, expected = self.family, self.family.expected(state).direct
        log_sizes = special.digamma(self.concentration + sizes(state.statistics))[:, None]
        spans = blocks(self.x.shape[1], len(state) * len(self.x))
        pivot = np.concatenate([(expected(self.x[:, s]) + log_sizes).argmax(0) for s in spans])
        order = np.arange(len(state))
        while True:
            log_weights = draw_log_gamma(rng, self.concentration + sizes(state.statistics))
            parameters, likelihood = family.draw(state, rng)
            parameters["weights"] = special.softmax(log_weights)
            yield GibbsDraw(
                reordered(state.statistics, order), {n: p[order] for n, p in parameters.items()}
            )
            found = sweep(family, self.x, likelihood, log_weights, rng, pivot)
            state = family.prior.absorb(found.statistics)
            # Components that match nothing go in order of size, so the last stay the emptiest.
            counts = sizes(found.statistics)
            ties = np.outer(np.arange(len(state)), counts / (len(state) * counts.sum()))
            order = optimize.linear_sum_assignment(ties - found.overlap.T)[1]


def reordered(statistics: Any, order: np.ndarray | list[int]) -> Any:
    return combine(lambda field: field[order], statistics)


def _neighbours(fit: VariationalFit) -> list[tuple[int, int]]:
    """Each occupied component with its nearest, the larger first, the likeliest merges first."""
    counts = sizes(fit.state.statistics)
    occupied = np.flatnonzero(counts > 0.5)
    occupied = occupied[np.argsort(-counts[occupied], kind="stable")]
    if len(occupied) < 2:
        return []
    overlap = fit.overlap[np.ix_(occupied, occupied)]
    lengths = np.sqrt(np.diagonal(overlap))
    cosines = overlap / np.outer(lengths, lengths) - 2 * np.eye(len(occupied))
    order = np.argsort(-cosines.max(axis=1), kind="stable")
    pairs = occupied[np.sort(np.c_[order, cosines.argmax(axis=1)[order]])]
    return list(dict.fromkeys(map(tuple, pairs.tolist())))


def joined(statistics: Any, kept: int, emptied: int) -> Any:
    both = reordered(statistics, [kept]).merge(reordered(statistics, [emptied]))
    result = combine(np.array, statistics)
    for field, merged in zip(result, both, strict=True):
        field[kept], field[emptied] = merged[0], 0
    return result
