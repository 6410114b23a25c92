"""Which continuous elements belong to a single element of a discrete parameter.

In `theta ~ Normal(centre[z], 0.1)` or `X @ (z * b)`, the conditional of one continuous element
changes abruptly with one label. Summing the label out then leaves a mode for each of its values,
and a Gibbs step never changes it, so the two must move together. A continuous element is *local*
to a label element if no other element of that label stands where the two first meet in the graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jigo.compiler import ELEMENTWISE
from jigo.errors import ModelError
from jigo.ir import (
    Dependence,
    Factor,
    Node,
    Parameter,
    Program,
    Sources,
    Step,
    ancestors,
    depends,
    inputs_of,
    nodes_in,
    split_sums,
    terms_with,
    value_range,
)
from jigo.passes import has_finite_support

#: A number with more values than this, such as a change point, is smooth enough to sum out.
FEW_VALUES = 8


class Coupling(NamedTuple):
    """A discrete parameter that must move together with continuous ones."""

    label: Parameter
    #: For each of their unconstrained elements, the label element that it is local to, or -1.
    owners: dict[Parameter, np.ndarray]


def selected_priors(program: Program, label: Parameter) -> list[Parameter]:
    """The continuous parameters whose priors depend on `label`."""
    sites = (site for site in program.parameters if not site.discrete and site.node.size)
    return [site for site in sites if depends(site.distribution) & label.node.depends]


def couplings(program: Program, fixed: Sequence[Parameter] = ()) -> list[Coupling]:
    """The labels that pick a continuous prior, or that have continuous elements of their own."""
    free = [site for site in program.parameters if site.node.size and site not in fixed]
    continuous, found = [site for site in free if not site.discrete], []
    for label in (site for site in free if site.discrete and not site.event_ndim):
        selected = [site for site in selected_priors(program, label) if site in free]
        low, high = value_range(program, label)
        many = (high - low).max() >= FEW_VALUES
        if (
            not selected
            and has_finite_support(program, label)
            and (many or _is_constrained(program, label))
        ):
            continue
        owners = {site: _owners(program, label, site) for site in continuous}
        # A group that happens to have one row does not make its effect that row's own.
        owners = {site: x for site, x in owners.items() if 2 * (x >= 0).sum() >= x.size}
        if selected or owners:
            found.append(Coupling(label, owners))
    return found


def _is_constrained(program: Program, label: Parameter) -> bool:
    """Whether a factor rules out values of continuous parameters by the label.

    The sum over the label has no such wall, and a conditional has.
    """
    continuous = depends([site.node for site in program.parameters if not site.discrete])
    return any(
        np.isneginf(x).any()
        for node in ancestors(nodes_in([site.value for site in program.of(Factor)]))
        if (inputs := node.made_by("select_n"))
        and depends(inputs[0]) & continuous
        and depends(inputs[0]) & label.node.depends
        for x in inputs
        if isinstance(x, np.ndarray)
    )


def require_unimodal_priors(program: Program, method: str) -> None:
    """Refuse a method that would stay with the labels that it starts from."""
    for label in (site for site in program.parameters if site.discrete):
        if selected := selected_priors(program, label):
            raise ModelError(
                f"'{label.name}' picks the prior of '{selected[0].name}', which may then have a "
                f"mode for each value of that {type(label.distribution).__name__}, and {method} "
                "would find only one. Use jg.sample with its default method."
            )


def _owners(program: Program, label: Parameter, site: Parameter) -> np.ndarray:
    size = label.node.size
    least, most = np.full(site.node.size + 1, size), np.full(site.node.size + 1, -1)
    for elements, labels in _meetings(program, label, site):
        low, high = np.array(0), np.array(size - 1)
        if labels is not None:
            low, high = np.where(labels < 0, size, labels).min(-1), labels.max(-1)
        if elements is None:
            elements, low, high = np.arange(site.node.size)[None], np.min(low), np.max(high)
        elements, low, high = np.broadcast_arrays(elements, low[..., None], high[..., None])
        # The padding, -1, lands in the spare last place.
        np.minimum.at(least, elements.ravel(), low.ravel())
        np.maximum.at(most, elements.ravel(), high.ravel())
    least, most = (x[:-1].reshape(*site.batch_shape, -1) for x in (least, most))
    shape = site.free_shape or ()
    owners = np.where(least.min(-1) == most.max(-1), most.max(-1), -1)
    return np.broadcast_to(owners.reshape(owners.shape + (1,) * (len(shape) - owners.ndim)), shape)


def _meetings(
    program: Program, label: Parameter, site: Parameter
) -> Iterator[tuple[Sources, Sources]]:
    """The elements of `site` and of `label` at each place where they first meet, aligned."""
    bit, own = label.node.depends, site.node.depends
    terms = [term for term in terms_with(program, bit) if term is not label]
    terms = split_sums([term for term in terms if depends(inputs_of(term)) & own])
    nodes = ancestors(nodes_in([inputs_of(term) for term in terms]))
    mixed = [node for node in nodes if node.depends & bit]
    labels = Dependence({label.node: np.arange(label.node.size).reshape(label.shape)})
    elements = Dependence({site.node: np.arange(site.node.size).reshape(site.shape)}, stop=mixed)
    for term in terms:
        yield elements.of_term(term), labels.of_term(term)
    for node in mixed:
        for place, operand in enumerate(node.step.inputs if node.step else ()):
            if isinstance(operand, Node) and operand.depends & (bit | own) == own:
                assert node.step
                yield elements.of(operand), _met(node, node.step, place, labels)


def _met(node: Node, step: Step, place: int, labels: Dependence) -> Sources:
    """The label elements that each element of one operand of `step` meets."""
    if step.name in ELEMENTWISE:
        return labels.of(node)
    if step.name == "dot_general":
        summed, batch = step.equation.params["dimension_numbers"]
        other = labels.of(step.inputs[1 - place])
        if other is not None and len(summed[0]) == 1 and not batch[0]:
            along = np.moveaxis(other, summed[1 - place][0], 0)
            along = along.reshape(len(along), -1)
            ends = np.stack([np.where(along < 0, along.max(), along).min(1), along.max(1)], -1)
            others = [k for k in range(step.inputs[place].ndim) if k != summed[place][0]]
            return np.expand_dims(ends, others)
    everywhere = labels.of(node)
    return None if everywhere is None else np.unique(everywhere)
