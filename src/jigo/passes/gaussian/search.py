"""Choosing the block, by the structure of its precision and the cost of its factor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jigo.compiler import analyse, has_rule, nested
from jigo.distributions import Flat, MultivariateNormal, Normal
from jigo.ir import (
    Dependence,
    Node,
    Parameter,
    Program,
    TooDense,
    ancestors,
    depends,
    inputs_of,
    nodes_in,
    terms_with,
)
from jigo.passes.base import Plan, Transform
from jigo.passes.gaussian.block import Assembly
from jigo.passes.gaussian.precision import Entries, Precision, QuadraticTerms, is_candidate, join

#: A factorisation may take this many multiplications for each variable, or this many in all.
#: Crossed designs fill in past that, and are left to centring.
_WORK_PER_VARIABLE, _SMALL_WORK = 150, 5_000
#: So are effects that are linked only within separate sets of up to this size.
_LARGEST_CLIQUE = 10
#: The most multiplications for the bands of time series, which the pattern holds in memory.
_MOST_BAND_WORK = 20_000_000
#: Up to this size, a precision that depends on no parameter is left to the metric.
_LARGEST_FIXED = 96


class Found(NamedTuple):
    precision: Precision
    entries: Entries
    assembly: Assembly


def find_block(
    plan: Plan, accepts: Callable[[Precision], bool], coefficients: bool
) -> Found | None:
    """Linked effects that are jointly normal and have a cheap factor, if `accepts` agrees.

    With `coefficients`, other normal parameters join them as far as that is affordable.
    """
    program, sites = plan.program, [x.site for x in plan.transforms if type(x) is Transform]
    if plan.held or not plan.native or any(x.joint for x in plan.transforms):
        return None
    summed = {site for marginal in plan.marginals for site in marginal.terms}
    candidates = [
        site
        for site in sorted(sites, key=lambda site: site.node.size)[::-1]
        if site.node.size and site.initial is None and is_candidate(site)
        if not summed or summed.isdisjoint(terms_with(program, site.node.depends))
    ]
    effects = [site for site in candidates if site.node.size > 1 and _is_effect(program, site)]
    if not effects or not _may_be_linked(program, effects) or not _is_native(program):
        return None
    terms, tried = QuadraticTerms(program), []
    scalars = [site for site in candidates if site in effects or site.node.size == 1]
    for chosen in (candidates, scalars, effects) if coefficients else (effects,):
        block = sorted(terms.largest_block(chosen), key=program.parameters.index)
        if block in tried or not any(site in effects for site in block):
            continue
        tried.append(block)
        try:
            precision = Precision(terms, block)
            if not accepts(precision):
                continue
            entries = precision.entries()
            every = _with_pseudo_data(precision, entries)
        except (TooDense, RecursionError):
            continue
        is_effect = np.repeat([site in effects for site in block], np.diff(precision.starts))
        if not np.isfinite(every.coefficients).all() or not _linked(every, is_effect):
            return None
        if not precision.analysis.monomials.atoms and precision.size <= _LARGEST_FIXED:
            return None
        if precision.predictors and _is_basis(entries, every, precision.size):
            return None
        most = max(_SMALL_WORK, _WORK_PER_VARIABLE * precision.size) + _band_work(block)
        if pattern := analyse(every.rows, every.columns, precision.size + 1, most):
            if (assembly := Assembly(precision, pattern, every)).count <= most:
                return Found(precision, entries, assembly)
        elif (~is_effect).sum() < _LARGEST_CLIQUE:
            # So few coefficients are not what made it fill in.
            return None
    return None


def _band_work(block: Sequence[Parameter]) -> int:
    """An allowance for series with many lags, such as long seasons, which centring cannot help."""
    width = sum(getattr(site.distribution, "lags", 0) for site in block)
    return min(2 * width**2 * sum(site.node.size for site in block), _MOST_BAND_WORK)


def _is_effect(program: Program, site: Parameter) -> bool:
    """Whether it has an unknown scale or a structured prior, and so is no mere coefficient."""
    own, prior = site.node.depends, site.distribution
    if type(prior) not in (Flat, Normal) or depends(prior):
        return True
    if depends([term.value for term in program.likelihood]) & own:
        return True
    nodes = ancestors(nodes_in([inputs_of(term) for term in terms_with(program, own)]))
    return any(x.depends & own and (x.made_by("cumsum") or _scales(x, own)) for x in nodes)


def _scales(node: Node, own: int) -> bool:
    bits = [depends(x) for x in node.made_by("mul", "div", "dot_general")]
    return own in bits and any(other and not other & own for other in bits)


def _is_native(program: Program) -> bool:
    """From XLA, each use of the factor would be a slow callback."""
    nodes = ancestors(
        nodes_in([inputs_of(site) for site in program.parameters + program.likelihood])
    )
    return all(map(has_rule, nested(node.step.equation for node in nodes if node.step)))


def _may_be_linked(program: Program, effects: Sequence[Parameter]) -> bool:
    """False if each term sees one level of the effects. That spares most models the analysis."""
    if len({site.node.size for site in effects}) > 1:
        return True
    numbers = {}
    for site in effects:
        vector = type(site.distribution) is MultivariateNormal and len(site.shape) > 1
        if type(site.distribution) is not Normal and not vector:
            return True
        numbers[site.node] = np.indices(site.shape, sparse=True)[0] + np.zeros(site.shape, int)
    reach, terms = Dependence(numbers), terms_with(program, depends(list(numbers)))
    return any((x := reach.of_term(term)) is None or x.shape[-1] > 1 for term in terms)


def _with_pseudo_data(precision: Precision, entries: Entries) -> Entries:
    """With the entries that any pseudo-data can have. Numbers at random do not cancel."""
    rng, nodes = np.random.default_rng(0), precision.predictors
    pulls = ([rng.uniform(1, 2, node.size) for node in nodes] for _ in range(2))
    return join([entries, precision.pseudo_entries(*pulls)])


def _is_basis(entries: Entries, every: Entries, size: int) -> bool:
    """Whether the rows link independent weights nearly all with all, as those of a basis.

    Centring and a dense metric then serve as well as the map, at a fraction of its cost.
    """
    own, found = (
        (x.rows * size + x.columns)[(x.rows < size) & (x.rows != x.columns)]
        for x in (entries, every)
    )
    return not own.size and len(np.unique(found)) > 0.4 * size * (size - 1)


def _linked(entries: Entries, is_effect: np.ndarray) -> bool:
    """Whether the graph of the effects is more than separate small cliques."""
    size, is_effect = len(is_effect), np.append(is_effect, False)
    kept = is_effect[entries.rows] & is_effect[entries.columns] & (entries.rows != entries.columns)
    edges = np.array(np.divmod(np.unique(entries.rows[kept] * size + entries.columns[kept]), size))
    first = np.arange(size)
    np.minimum.at(first, edges[0], edges[1])
    sizes = np.bincount(first)
    cliques = (first[edges[0]] == first[edges[1]]).all()
    complete = edges.shape[1] == sizes @ (sizes - 1) // 2
    return not (cliques and complete and sizes.max() <= _LARGEST_CLIQUE)
