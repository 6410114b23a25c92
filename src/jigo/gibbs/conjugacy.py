"""Finding the parameters whose conditional distribution is in the family of their prior.

The graph proves the form of the conditional, such as `a log x - b x`. The numbers in it are then
read off the gradient of the log density, so no rule has a formula of its own for each likelihood.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jigo.distributions import ConjugatePrior
from jigo.ir import (
    JOINS,
    VIEWS,
    Degrees,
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


class PowerLaw(NamedTuple):
    """Each element of an array that depends on x at all is `c * x[j]**power`."""

    power: float = 1.0
    #: Whether c may differ from 1.
    scaled: bool = False


_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0}


def _power_law(value: Node, bits: int) -> PowerLaw | None:
    """The form of `value` in the parameter with this bit, or None if it is no power law."""
    laws: dict[Node, PowerLaw] = {}
    for node in ancestors([value]):
        if node.depends & bits:
            law = PowerLaw() if node.step is None else _through(node.step, laws)
            if law is None or node.dtype != float:
                return None
            laws[node] = law
    return laws[value]


def _through(step: Step, laws: dict[Node, PowerLaw]) -> PowerLaw | None:
    name, inputs = step.name, step.inputs
    first, *others = found = [laws[x] for x in inputs if isinstance(x, Node) and x in laws]
    if name in VIEWS or name in JOINS or name == "select_n":
        same = all(law.power == first.power for law in others)
        return PowerLaw(first.power, any(law.scaled for law in found)) if same else None
    power = _POWERS.get(name)
    if name in ("mul", "div"):
        power = -1 if name == "div" and isinstance(inputs[1], Node) and inputs[1] in laws else 1
    elif name == "integer_pow":
        power = step.equation.params["y"]
    elif name == "pow" and isinstance(inputs[1], np.ndarray) and inputs[1].size == 1:
        power = inputs[1].item()
    return None if power is None or others else PowerLaw(first.power * power, True)


class _Use(NamedTuple):
    """An argument of a distribution that depends on the parameters in question."""

    prior: ConjugatePrior
    argument: Node
    multivariate: bool


def _uses(program: Program, sites: Sequence[Parameter]) -> list[_Use] | None:
    """The arguments that depend on `sites`, if each has a conjugate prior."""
    bits, uses = depends([site.node for site in sites]), []
    for term in terms_with(program, bits):
        distribution, value = inputs_of(term)
        if not isinstance(term, Variable) or (term not in sites and depends(value) & bits):
            return None
        for name, argument in vars(distribution).items():
            if depends(argument) & bits:
                if (prior := distribution.conjugate_priors.get(name)) is None:
                    return None
                uses.append(_Use(prior, argument, bool(distribution.event_shape)))
    return uses


def family_of(program: Program, site: Parameter) -> str | None:
    """The family of the conditional of `site`, if it is Beta, Dirichlet, Gamma or InverseGamma."""
    family = site.distribution.conjugate_family
    if family in (None, "Normal") or (uses := _uses(program, [site])) is None:
        return None
    laws = [(use.prior, _power_law(use.argument, site.node.depends)) for use in uses]
    if family in ("Beta", "Dirichlet"):
        return family if all(x.family == family and law == PowerLaw() for x, law in laws) else None
    sign = {"Gamma": 1, "InverseGamma": -1}[family]
    return family if all(law and x == ("Gamma", sign * law.power) for x, law in laws) else None


def gaussian(program: Program, sites: Sequence[Parameter]) -> str | None:
    """If the joint conditional is normal, whether it is "independent" or "correlated"."""
    if any(site.distribution.conjugate_family != "Normal" for site in sites):
        return None
    uses, degree = _uses(program, sites), Degrees(depends([site.node for site in sites]))
    if uses is None or not all(
        x.prior.family == "Normal" and degree(x.argument) == 1 for x in uses
    ):
        return None
    linked = any(x.multivariate or degree.mixes(x.argument) for x in uses)
    return "correlated" if linked or len(sites) > 1 or sites[0].event_ndim else "independent"
