"""Independence Metropolis-Hastings, for a costly marginal density of a few dimensions.

A draw then takes one to three values of the density, where NUTS takes five to fifteen gradients.
"""

from __future__ import annotations

import math

import numpy as np

from jigo.approximations import BatchEvaluator, FittedProposal, fit_proposal
from jigo.ir import value_range
from jigo.mcmc import NamedArrays, ThreadedGroup
from jigo.methods.base import PythonChain, Sampler, generators
from jigo.passes import Density

STATS = np.dtype([("lp", np.float64), ("acceptance_rate", np.float64), ("n_steps", np.int64)])
#: The most dimensions, and the fewest instructions in a marginal, for which this is tried.
_MOST_DIMENSIONS, _LEAST_COST = 12, 15_000
_WARMUP = 30


def independence_sampler(density: Density) -> Sampler | None:
    """The sampler, if the density suits it and a mixture of Student t fits it well.

    The fit has a fixed seed, so that a run has one proposal wherever it is resumed.
    """
    cost = sum(marginal.cost for marginal in density.marginals)
    if cost < _LEAST_COST or len(density.owners) > _MOST_DIMENSIONS or density.effects:
        return None
    evaluator = BatchEvaluator(density.value)
    with np.errstate(all="ignore"):
        found = fit_proposal(
            lambda x: evaluator.outputs(x)[:, 0],
            density.region,
            _bounds(density),
            np.random.default_rng(0),
        )
    if found is None or density.value.backend != "native":
        return None
    proposal, efficiency = found
    thin = math.ceil(0.8 / efficiency**1.5)
    group = ThreadedGroup.of(IndependenceChain, density, proposal, thin)
    return Sampler(
        density.parameters, STATS, generators, group, _WARMUP, "native", _with_no_divergence
    )


def _bounds(density: Density) -> np.ndarray:
    """Whether each coordinate is that of a number with a lower bound, and with an upper one."""
    found = [
        [
            not site.event_ndim and bool(np.isfinite(x).all())
            for x in value_range(density.program, site)
        ]
        for site in density.parameters
    ]
    return np.array(found)[density.owners].T


def _with_no_divergence(stats: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[str]]:
    return stats | {"diverging": np.zeros(stats["lp"].shape, bool)}, []


class IndependenceChain(PythonChain):
    """One chain, which keeps the last of every `thin` states. Its budget counts draws."""

    def __init__(
        self,
        density: Density,
        proposal: FittedProposal,
        thin: int,
        rng: np.random.Generator,
        values: np.ndarray,
        stats: np.ndarray,
    ) -> None:
        super().__init__(_WARMUP, rng, values, stats)
        self._proposal, self._thin = proposal, thin
        self._density, self._report = BatchEvaluator(density.value), BatchEvaluator(density.report)
        self.budget = 1 + int(2e8 / (thin * density.value.cost))
        #: The position, its log density and its log importance weight.
        self._current = np.r_[proposal.centre, -np.inf, -np.inf]

    def _own_state(self) -> NamedArrays:
        yield "current", self._current

    def run(self, budget: int) -> None:
        kept, thin = self.kept, self._thin
        warming = min(budget, _WARMUP - int(self.state["tuned"]))
        count = min(budget - warming, len(self.values) - kept)
        uniforms = self._rng.random(((warming + count) * thin, len(self._current) + 1))
        with np.errstate(all="ignore"):
            x = self._proposal.from_uniforms(uniforms[:, 1:])
            values = self._density.outputs(x)[:, 0]
            weights = values - self._proposal.log_density(x)
            needed = (weights - np.log(uniforms[:, 0])).tolist()
        states = np.r_[self._current[None], np.c_[x, values, weights]]
        path, log_weights = [0], states[:, -1].tolist()
        for k, level in enumerate(needed, 1):
            path.append(k if log_weights[path[-1]] < level < math.inf else path[-1])
        chosen = states[path[thin::thin][warming:]]
        reported = self._report.outputs(chosen[:, :-2])
        rows, moved = slice(kept, kept + count), np.diff(path).reshape(-1, thin)[warming:] > 0
        self.values[rows], self.stats["lp"][rows] = reported[:, 1:], chosen[:, -2] - reported[:, 0]
        self.stats["acceptance_rate"][rows], self.stats["n_steps"][rows] = moved.mean(1), thin
        self._current[:] = states[path[-1]]
        self.state["tuned"] += warming
        self.state["kept"] += count
