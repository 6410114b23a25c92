"""Finding the parameters whose conditional distribution is in the family of their prior.

The graph proves the form of the conditional, such as `a log x - b x`. The numbers in it are then
read off the gradient of the log density, so no rule has a formula of its own for each likelihood.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jigo.compiler import SUMS
from jigo.distributions import ConjugatePrior
from jigo.ir import (
    JOINS,
    VIEWS,
    Node,
    Parameter,
    Program,
    Step,
    Variable,
    ancestors,
    depends,
    inputs_of,
    terms_with,
)


class Form(NamedTuple):
    """How the elements of an array depend on x, where they do at all: as `c * x[j]**power + b`."""

    power: float = 1.0
    #: Whether c may differ from 1, and b from 0.
    scaled: bool = False
    shifted: bool = False
    #: Whether an element may be a sum over several j. The power is then 1.
    mixed: bool = False
    #: Whether it went through a power, so that the form holds only for positive x.
    curved: bool = False


_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0}


def form_of(value: Node, bits: int) -> Form | None:
    """The form of `value` in the parameters with these bits, or None if it has no such form."""
    forms: dict[Node, Form] = {}
    for node in ancestors([value]):
        if node.depends & bits:
            form = Form() if node.step is None else _through(node.step, forms)
            if form is None or node.dtype != float:
                return None
            forms[node] = form
    return forms[value]


def _through(step: Step, forms: dict[Node, Form]) -> Form | None:
    name, inputs = step.name, step.inputs
    places = [k for k, x in enumerate(inputs) if isinstance(x, Node) and x in forms]
    found = [forms[x] for x in inputs if isinstance(x, Node) and x in forms]
    first, alone = found[0], len(found) == 1
    if name in VIEWS or name in JOINS or name == "select_n":
        same = all(form.power == first.power for form in found)
        return Form(first.power, *np.any(found, axis=0)[1:]) if same else None
    if alone and (name == "mul" or (name == "div" and places == [0])):
        return first._replace(scaled=True)
    if name in ("add", "add_any", "sub", "neg") or name in SUMS:
        if any(form.power != 1 for form in found) or (name == "dot_general" and not alone):
            return None
        mixed = first.mixed or not alone or name in SUMS
        return Form(1.0, True, True, mixed, any(form.curved for form in found))
    if not alone or first.shifted:
        return None
    power = _POWERS.get(name, -1.0 if name == "div" else None)
    if name == "integer_pow":
        power = step.equation.params["y"]
    elif name == "pow" and isinstance(inputs[1], np.ndarray) and inputs[1].size == 1:
        power = inputs[1].item()
    return None if power is None else Form(first.power * power, True, curved=True)


class _Use(NamedTuple):
    """An argument of a distribution that depends on the parameters in question."""

    prior: ConjugatePrior
    form: Form
    multivariate: bool


def _uses(program: Program, sites: Sequence[Parameter]) -> list[_Use] | None:
    """The arguments that depend on `sites`, if each has a conjugate prior and a `Form`."""
    bits, uses = depends([site.node for site in sites]), []
    for term in terms_with(program, bits):
        distribution, value = inputs_of(term)
        if not isinstance(term, Variable) or (term not in sites and depends(value) & bits):
            return None
        for name, argument in vars(distribution).items():
            if depends(argument) & bits:
                prior = distribution.conjugate_priors.get(name)
                if prior is None or (form := form_of(argument, bits)) is None:
                    return None
                uses.append(_Use(prior, form, bool(distribution.event_shape)))
    return uses


def family_of(program: Program, site: Parameter) -> str | None:
    """The family of the conditional of `site`, if it is Beta, Dirichlet, Gamma or InverseGamma."""
    family = site.distribution.conjugate_family
    if family in (None, "Normal") or (uses := _uses(program, [site])) is None:
        return None
    if family in ("Beta", "Dirichlet"):
        return family if all(x.prior.family == family and x.form == Form() for x in uses) else None
    sign = {"Gamma": 1, "InverseGamma": -1}[family]
    fits = all(x.prior == ("Gamma", sign * x.form.power) and not x.form.shifted for x in uses)
    return family if fits else None


def gaussian(program: Program, sites: Sequence[Parameter]) -> str | None:
    """If the joint conditional is normal, whether it is "independent" or "correlated"."""
    if any(site.distribution.conjugate_family != "Normal" for site in sites):
        return None
    uses = _uses(program, sites)
    if uses is None or not all(x.prior.family == "Normal" and not x.form.curved for x in uses):
        return None
    linked = any(x.multivariate or x.form.mixed for x in uses)
    return "correlated" if linked or len(sites) > 1 or sites[0].event_ndim else "independent"
