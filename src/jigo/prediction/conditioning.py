"""Conditioning the sites of a prediction on the fitted sites of the same names."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jigo.distributions.conditioning import Continuable, Labelled, allows_gaps, map_labelled
from jigo.errors import ModelError
from jigo.ir import Node, Observation, Parameter, Program, Site, Value, derive_tree, graph


def with_sites(program: Program, sites: Iterable[Site]) -> Program:
    return dataclasses.replace(program, sites={**program.sites, **{s.name: s for s in sites}})


def copy_graph(tree: Any, program: Program) -> Any:
    """A copy of nodes of another program, which reads the leading elements of these parameters."""
    nodes = {site.name: site.node for site in program.parameters}
    copies: dict[Node, Value] = {}
    outputs: dict[graph.Step, list[Value]] = {}

    def copy_of(value: Any) -> Any:
        return copies[value] if isinstance(value, Node) else value

    for node in graph.ancestors(graph.nodes_in(tree)):
        if step := node.step:
            if step not in outputs:
                outputs[step] = graph.apply(step.equation, list(map(copy_of, step.inputs)))
            copies[node] = outputs[step][node.output]
        elif (source := nodes.get(node.name, node)).shape == node.shape:
            copies[node] = source
        else:
            leading = tuple(map(slice, node.shape))
            copies[node] = graph.derive(lambda x, leading=leading: x[leading], source)
    return jax.tree.map(copy_of, tree)


def with_fitted_values(program: Program, fitted: Program, names: Iterable[str]) -> Program:
    """`program` with these derived quantities as they are in `fitted`."""
    sites: list[Any] = [fitted.sites[name] for name in names]
    moved = (dataclasses.replace(x, value=copy_graph(x.value, program)) for x in sites)
    return with_sites(program, moved)


def continued(program: Program, fitted: Program) -> Program:
    """`program` with each `Continuable` distribution conditioned on its site's fitted value."""
    sites = []
    for site in program.of(Observation | Parameter):
        old: Any = fitted.sites.get(site.name)
        if type(old) is not type(site):
            continue
        if not isinstance(site.distribution, Continuable):
            map_labelled(functools.partial(_refuse_if_later, site), site.distribution)
            continue
        series = site.distribution
        if isinstance(site, Observation) and isinstance(series, Labelled) and not series.is_later:
            # It starts where the fitted series did, so it is a replicate with its gaps filled.
            continue
        value = old.node if isinstance(old, Parameter) else old.value
        is_kept = isinstance(site, Parameter) and site.shape == old.shape
        if value is None or is_kept or type(old.distribution) is not type(site.distribution):
            continue
        state = copy_graph((old.distribution, value), program)
        try:
            given = derive_tree(type(site.distribution).given, site.distribution, *state)
        except ModelError as error:
            raise ModelError(f"In '{site.name}': {error}") from None
        site = dataclasses.replace(site, distribution=given)
        sites.append(
            dataclasses.replace(site, evidence=None) if isinstance(site, Observation) else site
        )
    return with_sites(program, sites)


def _refuse_if_later(site: Observation | Parameter, series: Labelled) -> Labelled:
    if series.is_later:
        raise ModelError(
            f"'{site.name}' has a time series inside a {type(site.distribution).__name__}, which "
            "cannot be continued on its own. Pass the old rows followed by the new ones, with NaN "
            "for their outcomes."
        )
    return series


def with_evidence(program: Program, fitted: Program | None, supplied: bool) -> Program:
    """`program` with the values on which the gaps of each outcome are conditioned.

    Args:
        fitted: the fit, if its rows are the first of the program's.
        supplied: whether the values that the program was traced with belong to its rows.
    """
    sites = []
    for site in program.of(Observation):
        if not allows_gaps(site.distribution):
            continue
        evidence = site.evidence if supplied and isinstance(site.evidence, np.ndarray) else None
        if evidence is not None and (evidence.shape != site.shape or np.isnan(evidence).all()):
            evidence = None
        if evidence is None and fitted and (old := fitted.outcomes.get(site.name)):
            growth = [n - m for n, m in zip(site.shape, old.shape, strict=False)]
            if len(site.shape) == len(old.shape) and min(growth) >= 0:
                evidence = np.pad(old.value, [(0, n) for n in growth], constant_values=np.nan)
        sites.append(dataclasses.replace(site, evidence=evidence))
    return with_sites(program, sites)
