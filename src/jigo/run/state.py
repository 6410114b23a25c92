"""A run: the group of chains of one config, and the draws that they have made."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jigo.compiler import unpack
from jigo.mcmc import STATE_VERSION
from jigo.methods import SampleConfig, Sampler, Seed, sampler_for
from jigo.posterior import Posterior

#: Arrays by name, under "draws" and "stats".
Columns = dict[str, dict[str, np.ndarray]]


class DrawBlock(NamedTuple):
    """The draws that chains have in common, each array of shape (chain, draw, ...)."""

    #: Which chains these are. One that is still warming up is left out.
    chains: list[int]
    columns: Columns
    #: The draws' elements end to end.
    packed: np.ndarray


class Run:
    """Chains with room for `draws` each. A chain may have kept more than is wanted of it."""

    def __init__(self, config: SampleConfig, draws: int) -> None:
        self.config, self.sampler, self.draws = config, sampler_for(config), draws
        self.values, self.stats = allocate_draws(self.sampler, config.chains, draws)
        #: Whether the chains have draws, but lost the states that they had then.
        self.restarted = False
        self.start(config.seed)

    def start(self, seed: Seed) -> None:
        """Put new chains in place."""
        streams = self.sampler.streams(seed, self.config.chains)
        self.group = self.sampler.group(streams, self.values, self.stats)

    def set_draws(self, draws: int) -> None:
        """Make room for this many draws of each chain, and stop there."""
        values, stats = self.values, self.stats
        if draws > values.shape[1]:
            values, stats = allocate_draws(self.sampler, len(values), draws)
            for k, kept in enumerate(self.kept):
                values[k, :kept], stats[k, :kept] = self.values[k, :kept], self.stats[k, :kept]
        self.group.write_to(values[:, :draws], stats[:, :draws])
        self.values, self.stats, self.draws = values, stats, draws

    @property
    def kept(self) -> list[int]:
        return self.group.kept

    @property
    def finished(self) -> bool:
        if self.group.failed:
            raise self.sampler.no_start()
        return min(self.kept) >= self.draws

    def advance(self, cores: int, tick: Callable[[], None], seconds: float = math.inf) -> None:
        """Run the chains in this process, for at most about `seconds`."""
        self.group.advance(cores, tick, seconds)

    def columns(self, values: np.ndarray, stats: np.ndarray) -> Columns:
        """Views, by name, of some of the values and their stats."""
        sites = self.sampler.sites
        arrays = unpack(values, [site.shape for site in sites])
        return {
            "draws": {site.name: x for site, x in zip(sites, arrays, strict=True)},
            "stats": {name: stats[name] for name in stats.dtype.names or ()},
        }

    def block(self) -> DrawBlock:
        kept = self.kept
        chains = [k for k, count in enumerate(kept) if count] or list(range(len(kept)))
        count = min(self.draws, *(kept[k] for k in chains))
        index = chains if len(chains) < len(kept) else slice(None), slice(count)
        values = self.values[index]
        columns = self.columns(values, self.stats[index])
        draws = columns["draws"]
        for site in self.sampler.sites:
            draws[site.name] = draws[site.name].astype(site.node.dtype, copy=False)
        return DrawBlock(chains, columns, values)

    def posterior(self, block: DrawBlock) -> Posterior:
        """With the parameters that were sampled, and the doubts of the method itself."""
        stats, messages = self.sampler.check_stats(dict(block.columns["stats"]))
        posterior = self._posterior(block.columns["draws"], stats)
        posterior.doubts = messages
        return posterior

    def completed(self, posterior: Posterior) -> Posterior:
        """With the parameters that were summed out. Their draws are exact, and need no checks."""
        config, shape = self.config, (posterior.chains, posterior.draws)
        if len(posterior.parameters) == len(config.model.program.parameters):
            return posterior
        sampled = {name: posterior[name] for name in posterior.parameters}
        draws = config.density().complete(posterior.pooled(), np.random.default_rng(config.seed))
        draws = {name: x.reshape(*shape, *x.shape[1:]) for name, x in draws.items()}
        whole = self._posterior(draws | sampled, posterior.stats)
        whole.doubts = posterior.doubts
        return whole

    def _posterior(
        self, draws: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray]
    ) -> Posterior:
        model, method = self.config.model, self.config.method
        return Posterior(model, draws, stats, backend=self.sampler.backend, method=method)


def allocate_draws(sampler: Sampler, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """For the values and the stats of draws."""
    size = sum(math.prod(site.shape) for site in sampler.sites)
    return np.empty((*shape, size)), np.empty(shape, sampler.stats)


def layout_tag(sampler: Sampler, seed: int) -> str:
    """A digest of a chain's declared state. Snapshots can be restored where it is the same."""
    group = sampler.group(sampler.streams(seed, 1), *allocate_draws(sampler, 1, 1))
    sites = [(site.name, site.shape) for site in sampler.sites]
    digest = hashlib.sha256(repr([sites, group.state_spec()]).encode()).hexdigest()
    return f"{STATE_VERSION} {digest[:16]}"
