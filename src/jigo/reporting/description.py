"""The model and its priors, in the notation of a paper."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from jigo.distributions import Distribution
from jigo.errors import ModelError, name_some
from jigo.ir import Deterministic, Factor, Node, Observation, Parameter, Program, Site, ancestors
from jigo.posterior import Posterior
from jigo.wording import counted

_MOST_LINES = 40


class ModelLine(NamedTuple):
    name: str
    relation: str
    definition: str
    remark: str


class ModelDescription(NamedTuple):
    facts: list[tuple[str, str]]
    statements: list[ModelLine]
    note: str


class _Unquoted(str):
    """Prints without quotes, as an argument in the `repr` of a distribution."""

    __repr__ = str.__str__


def describe(post: Posterior) -> ModelDescription:
    model, program = post.model, post.model.program
    if hasattr(model, "formula"):
        return _from_repr(repr(model).split("\n"), "")
    sites = list(program.sites.values())
    try:
        statements = [_statement(site, program) for site in sites[:_MOST_LINES]]
    except ModelError:
        note = "The fit was loaded without its model, so this is an outline. "
        return _from_repr(repr(model).split("\n")[1:], note)
    return ModelDescription([], statements, _truncation_note(len(sites)))


def _from_repr(lines: list[str], note: str) -> ModelDescription:
    """Parse a model's `repr`, in which the indented lines define variables."""
    split = (line.partition(": ") for line in lines if not line.startswith(" "))
    facts = [(key, value) for key, _, value in split if value]
    statements = []
    for line in (line.strip() for line in lines if line.startswith(" ")):
        name, sign, rest = line.rpartition(" ~ ")
        statements.append(ModelLine(name, "~", rest, "") if sign else ModelLine(rest, "", "", ""))
    return ModelDescription(
        facts, statements[:_MOST_LINES], note + _truncation_note(len(statements))
    )


def _truncation_note(count: int) -> str:
    return f"Only {_MOST_LINES} of {count:,} lines are shown." if count > _MOST_LINES else ""


def _statement(site: Site, program: Program) -> ModelLine:
    sizes = [
        f"{dim}: {n:,}" if dim else f"{n:,}" for n, dim in zip(site.shape, site.dims, strict=True)
    ]
    remark = " × ".join(sizes)
    if sizes and not any(site.dims) and not isinstance(site, Observation):
        remark += " values"
    if isinstance(site, Deterministic):
        return ModelLine(site.name, "=", _argument(site.value, program, site), remark)
    if isinstance(site, Factor):
        definition = _argument(site.value, program)
        return ModelLine(site.name, "=", definition, "added to the log density")
    assert isinstance(site, Parameter | Observation)
    if isinstance(site, Observation):
        missing = np.isnan(site.value).sum() if isinstance(site.value, np.ndarray) else 0
        remark = "not given" if site.value is None else f"{remark} observed".lstrip()
        remark += f", {missing:,} missing" if missing else ""
    return ModelLine(site.name, "~", _distribution(site.distribution, program), remark)


def _distribution(distribution: Distribution, program: Program) -> str:
    return repr(jax.tree.map(lambda leaf: _Unquoted(_argument(leaf, program)), distribution))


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
