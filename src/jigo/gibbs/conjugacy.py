"""Finding the parameters whose conditional distribution is in the family of their prior.

The graph proves the form of the conditional, such as `a log x - b x`. The numbers in it are then
read off the gradient of the log density, so no rule has a formula of its own for each likelihood.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jigo import distributions as d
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
_SUMS = {"reduce_sum", "cumsum", "dot_general", "scatter-add"}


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
    if name in ("add", "add_any", "sub", "neg") or name in _SUMS:
        if any(form.power != 1 for form in found) or (name == "dot_general" and not alone):
            return None
        mixed = first.mixed or not alone or name in _SUMS
        return Form(1.0, True, True, mixed, any(form.curved for form in found))
    if not alone or first.shifted:
        return None
    power = _POWERS.get(name, -1.0 if name == "div" else None)
    if name == "integer_pow":
        power = step.equation.params["y"]
    elif name == "pow" and isinstance(inputs[1], np.ndarray) and inputs[1].size == 1:
        power = inputs[1].item()
    return None if power is None else Form(first.power * power, True, curved=True)


#: The arguments through which a term is `a log x - b x`, and the power of x that each must be.
_GAMMA: dict[tuple[Any, str], float] = {
    **{(family, "rate"): 1 for family in (d.Poisson, d.Exponential, d.Gamma, d.InverseGamma)},
    **{(family, "scale"): -0.5 for family in (d.Normal, d.LogNormal, d.HalfNormal)},
    (d.Laplace, "scale"): -1,
}
_BETA = {(family, "probs") for family in (d.Bernoulli, d.Binomial, d.Geometric)}
_DIRICHLET = {(d.Categorical, "probs"), (d.Multinomial, "probs")}
_NORMAL = {(family, "loc") for family in (d.Normal, d.LogNormal, d.MultivariateNormal)}


def _uses(program: Program, sites: Sequence[Parameter]) -> list[tuple[Any, Form]] | None:
    """Each family and argument that `sites` go into, and in what form, if all have one."""
    bits, uses = depends([site.node for site in sites]), []
    for term in terms_with(program, bits):
        distribution, value = inputs_of(term)
        if not isinstance(term, Variable) or (term not in sites and depends(value) & bits):
            return None
        for name, argument in vars(distribution).items():
            if depends(argument) & bits:
                if not isinstance(argument, Node) or (form := form_of(argument, bits)) is None:
                    return None
                uses.append(((type(distribution), name), form))
    return uses


def _all_equal(value: Any, number: float) -> bool:
    return isinstance(value, np.ndarray) and bool((value == number).all())


def family_of(program: Program, site: Parameter) -> str | None:
    """The family of the conditional of `site`, if it is Beta, Dirichlet, Gamma or InverseGamma."""
    prior: Any = site.distribution
    kind, uses = type(prior), _uses(program, [site])
    if uses is None:
        return None
    flat = kind is d.Uniform and _all_equal(prior.low, 0) and _all_equal(prior.high, 1)
    if kind in (d.Beta, d.Dirichlet) or flat:
        name, allowed = ("Dirichlet", _DIRICHLET) if kind is d.Dirichlet else ("Beta", _BETA)
        return name if all(use in allowed and form == Form() for use, form in uses) else None
    if kind in (d.Gamma, d.Exponential, d.InverseGamma):
        name, sign = ("InverseGamma", -1) if kind is d.InverseGamma else ("Gamma", 1)
        if all(_GAMMA.get(use) == sign * form.power and not form.shifted for use, form in uses):
            return name
    return None


def gaussian(program: Program, sites: Sequence[Parameter]) -> str | None:
    """If the joint conditional is normal, whether it is "independent" or "correlated"."""
    priors: list[Any] = [site.distribution for site in sites]
    for prior in priors:
        flat = type(prior) is d.Flat and not depends(prior)
        unbounded = flat and prior.support.low is None and prior.support.high is None
        if type(prior) not in (d.Normal, d.MultivariateNormal) and not unbounded:
            return None
    uses = _uses(program, sites)
    if uses is None or not all(use in _NORMAL and not form.curved for use, form in uses):
        return None
    families = [*map(type, priors), *(family for (family, _), _ in uses)]
    linked = len(sites) > 1 or d.MultivariateNormal in families or any(f.mixed for _, f in uses)
    return "correlated" if linked else "independent"
