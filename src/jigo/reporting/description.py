"""The model and its priors, in the notation of a paper."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from jigo.distributions import Distribution
from jigo.errors import ModelError
from jigo.modelling.graph import Node, ancestors
from jigo.modelling.sites import Deterministic, Factor, Observation, Parameter, Program, Site
from jigo.posterior import Posterior
from jigo.posterior.convergence import name_some
from jigo.reporting.wording import counted

_MOST_LINES = 40


class Statement(NamedTuple):
    name: str
    relation: str
    definition: str
    remark: str


class Description(NamedTuple):
    formula: str
    family: str
    statements: list[Statement]
    note: str


class _Spelt(str):
    """Prints without quotes, as an argument in the `repr` of a distribution."""

    __repr__ = str.__str__


def describe(post: Posterior) -> Description:
    model, program = post.model, post.model.program
    formula, family = getattr(model, "formula", ""), getattr(model, "family", "")
    sites, note = list(program.sites.values()), ""
    try:
        statements = [_statement(site, program) for site in sites[:_MOST_LINES]]
        count = len(sites)
    except ModelError:
        lines = [line.strip().partition(" ~ ") for line in repr(model).split("\n")[1:]]
        statements = [Statement(name, sign.strip(), rest, "") for name, sign, rest in lines]
        count, note = len(lines), "The fit was loaded without its model, so this is an outline. "
    if formula:
        priors = getattr(model, "priors", {}).items()
        statements = [Statement(str(term), "~", repr(prior), "") for term, prior in priors]
        count = len(statements)
    if count > _MOST_LINES:
        note += f"Only the first {_MOST_LINES} of {count:,} lines are shown."
    return Description(formula, family, statements[:_MOST_LINES], note)


def _statement(site: Site, program: Program) -> Statement:
    sizes = [
        f"{n:,} of {dim}" if dim else f"{n:,}" for n, dim in zip(site.shape, site.dims, strict=True)
    ]
    remark = " × ".join(sizes)
    if isinstance(site, Deterministic):
        return Statement(site.name, "=", _argument(site.value, program, site), remark)
    if isinstance(site, Factor):
        definition = _argument(site.value, program)
        return Statement(site.name, "=", definition, "added to the log density")
    assert isinstance(site, Parameter | Observation)
    if isinstance(site, Observation):
        missing = np.isnan(site.value).sum() if isinstance(site.value, np.ndarray) else 0
        state = "not given" if site.value is None else "observed"
        remark = ", ".join(filter(None, [remark, state, missing and f"{missing:,} missing"]))
    return Statement(site.name, "~", _distribution(site.distribution, program), remark)


def _distribution(distribution: Distribution, program: Program) -> str:
    return repr(jax.tree.map(lambda leaf: _Spelt(_argument(leaf, program)), distribution))


def _argument(value: Any, program: Program, own: Site | None = None) -> str:
    """A number, a variable's name, or the variables that it is a function of."""
    if not isinstance(value, Node):
        flat = np.ravel(value)
        if flat.size and (flat == flat[0]).all():
            return f"{flat[0]:.4g}"
        shown = f"[{', '.join(f'{x:.4g}' for x in flat[:6])}]"
        return shown if flat.size <= 6 else f"⟨{counted(flat.size, 'value')}⟩"
    named = {
        site.value: site.name
        for site in program.of(Deterministic)
        if isinstance(site.value, Node) and site is not own
    }
    if name := value.name or named.get(value):
        return name
    sources = [node.name or named.get(node, "") for node in ancestors([value], named)]
    order = [name for name in program.sites if name in sources]
    return f"f({name_some(order)})"
