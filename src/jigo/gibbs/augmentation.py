"""Data augmentation: a `Mixture` prior as a latent label and the component that it picks.

A mixture prior has a mode for each component, as does a prior that a declared label picks, and the
same joint updates cross between them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container

import jax
import jax.numpy as jnp
import numpy as np

from jigo._typing import Array
from jigo.distributions import Categorical, Distribution, Mixture
from jigo.ir import Node, Parameter, Program, Site, depends, derive_tree


def has_mixture_prior(site: Parameter) -> bool:
    return not site.discrete and site.node.size > 0 and type(site.distribution) is Mixture


def augmented(program: Program, given: Container[str]) -> Program:
    """The program with a label before each parameter that has a mixture prior.

    A user's conditional for a `given` parameter has the labels summed out. Drawing from it would
    leave them inconsistent with the new value, so a mixture that involves one gets no label.
    """
    sites: dict[str, Site] = {}
    users = depends([site.node for site in program.parameters if site.name in given])
    for site in program.sites.values():
        if (
            isinstance(site, Parameter)
            and has_mixture_prior(site)
            and not depends([site.node, site.distribution]) & users
        ):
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


def _chosen(mixture: Mixture, label: jax.Array) -> Distribution:
    """The component that each element of `label` picks."""
    members = mixture.members()
    if len({jax.tree.structure(member) for member in members}) > 1:
        return mixture.replace(weights=jax.nn.one_hot(label, len(members), dtype=float))

    def select(trailing: int, *leaves: Array) -> Array:
        known = all(isinstance(leaf, np.ndarray) for leaf in leaves)
        if known and all(np.array_equal(leaf, leaves[0]) for leaf in leaves):
            return leaves[0]
        index, result = label.reshape(label.shape + (1,) * trailing), leaves[0]
        for k, leaf in enumerate(leaves[1:], 1):
            result = jnp.where(index == k, leaf, result)
        return result

    return jax.tree.map(select, members[0].map_batch(lambda _, trailing: trailing), *members)
