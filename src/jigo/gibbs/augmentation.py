"""Data augmentation: a `Mixture` prior as a latent label and the component that it picks.

A mixture prior has a mode for each component, as does a prior that a declared label picks, and the
same joint updates cross between them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.distributions import Categorical, Distribution, Mixture
from jigo.ir import Node, Parameter, Program, Site, derive_tree


def has_mixture_prior(site: Site) -> bool:
    continuous = isinstance(site, Parameter) and not site.discrete and site.node.size > 0
    return continuous and type(site.distribution) is Mixture  # type: ignore[attr-defined]


def augmented(program: Program, besides: Container[str]) -> Program:
    """The program with a label before each parameter that has a mixture prior."""
    sites: dict[str, Site] = {}
    for site in program.sites.values():
        if has_mixture_prior(site) and site.name not in besides:
            assert isinstance(site, Parameter)
            name, shape = f"component of {site.name}", site.batch_shape
            while name in sites or name in program.sites:
                name += "'"
            node = Node(shape, np.dtype(int), 1 << (len(program.sites) + len(sites)), name=name)
            prior = derive_tree(lambda mixture: Categorical(mixture.weights), site.distribution)
            sites[name] = Parameter(name, shape, (None,) * len(shape), prior, 0, node, None, None)
            chosen = derive_tree(_chosen, site.distribution, node)
            site = dataclasses.replace(site, distribution=chosen)
        sites[site.name] = site
    return dataclasses.replace(program, sites=sites)


def _chosen(mixture: Mixture, label: Any) -> Distribution:
    members = mixture.members()
    if len({jax.tree.structure(member) for member in members}) > 1:
        return mixture.replace(weights=jax.nn.one_hot(label, len(members), dtype=float))

    def select(trailing: int, *leaves: Any) -> Any:
        known = all(isinstance(leaf, np.ndarray) for leaf in leaves)
        if known and all(np.array_equal(leaf, leaves[0]) for leaf in leaves):
            return leaves[0]
        index, result = label.reshape(label.shape + (1,) * trailing), leaves[0]
        for k, leaf in enumerate(leaves[1:], 1):
            result = jnp.where(index == k, leaf, result)
        return result

    return jax.tree.map(select, members[0].map_batch(lambda _, trailing: trailing), *members)
