"""The interface of a pass, and the plan of a density that passes transform."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from jigo.ir import Evaluator, Parameter, Program, Site, depends, terms_with, validity

Arrays = Mapping[str, Any]
#: A function of the evaluated graph. A `partial` of its arrays lets the compile cache see them.
LogTerm = Callable[[Evaluator], Any]


class Transformed(NamedTuple):
    """What a `Transform` gives."""

    values: Arrays
    #: The log prior density of the coordinates, and the part of it that is Jacobian.
    log_density: Any
    log_jacobian: Any
    #: What warm-up needs to fit an adaptive transform.
    table: Sequence[Any] = ()


class Transform:
    """A bijection from unconstrained coordinates to a parameter. By default, its support's."""

    site: Parameter
    #: Whether the coordinates are about standard normal, whatever the prior's scale.
    standardised = False
    #: Whether it has settings, a precision and an intercept for each element, that warm-up fits.
    adaptive = False
    #: Whether it gives a block of parameters, and so comes after all the others.
    joint = False

    def __init__(self, site: Parameter) -> None:
        self.site = site

    @property
    def sites(self) -> Sequence[Parameter]:
        return [self.site]

    def __call__(self, free: Arrays, settings: Arrays, evaluator: Evaluator) -> Transformed:
        prior, u = evaluator(self.site.distribution), free[self.site.name]
        value, log_density = prior.unconstrained(u)
        log_jacobian = prior.support.constrain(u)[1]
        # Arguments that are data may be traced here, but they have been checked.
        log_density = log_density + (validity(prior) if depends(self.site.distribution) else 0.0)
        return Transformed({self.site.name: value}, log_density, log_jacobian)


class Marginal(Protocol):
    """Some parameters that are summed or integrated out of the `terms` that depend on them."""

    parameters: Sequence[Parameter]
    terms: Sequence[Site]
    #: Roughly how many instructions a factorisation in it takes, or 0 if it has none.
    cost: int

    def log_density(self, values: Arrays, priors_only: bool = False) -> Any:
        """The log marginal of all the terms, or of the priors among them."""

    def draw(self, draws: Arrays, count: int, rng: np.random.Generator | None) -> Arrays:
        """`count` draws from their conditional given the others' draws, or with no `rng` modes."""


@dataclass(frozen=True)
class Plan:
    """A log density in the making.

    Attributes:
        transforms: give the parameters that have coordinates, in an order that can be computed.
        likelihood: the observations and factors that no pass has taken, by name.
        terms: those that have been rewritten, by name.
        held: parameters whose values are settings of the density, as in a step of Gibbs.
        coupled: those of them that are updated in the density's own coordinates.
        notes: what the passes did, in words.
    """

    program: Program
    transforms: Sequence[Transform]
    likelihood: Mapping[str, Any]
    terms: Mapping[str, LogTerm] = field(default_factory=dict)
    marginals: Sequence[Marginal] = ()
    held: Sequence[Parameter] = ()
    coupled: Sequence[Parameter] = ()
    native: bool = True
    notes: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        program: Program,
        held: Sequence[Parameter] = (),
        coupled: Sequence[Parameter] = (),
        native: bool = True,
    ) -> Plan:
        """The density as it was written, less the terms that depend on held parameters alone."""
        free = [site for site in program.parameters if not site.discrete and site not in held]
        sites: Sequence[Site] = program.likelihood
        if held:
            moving = terms_with(program, depends([site.node for site in (*free, *coupled)]))
            sites = [site for site in moving if site not in free]
        likelihood = {site.name: site for site in sites}
        return cls(program, [*map(Transform, free)], likelihood, {}, (), held, coupled, native)

    @property
    def parameters(self) -> list[Parameter]:
        """Those that have coordinates, in the order of their declaration."""
        free = {site for transform in self.transforms for site in transform.sites}
        return [site for site in self.program.parameters if site in free]

    def without(self, sites: Sequence[Site], **changes: Any) -> Plan:
        """The plan with these sites taken out of `likelihood`, and with other changes."""
        names = {site.name for site in sites}
        likelihood = {name: x for name, x in self.likelihood.items() if name not in names}
        return dataclasses.replace(self, likelihood=likelihood, **changes)


class Pass(abc.ABC):
    """A transformation that keeps the posterior. An instance is one place to apply it."""

    @classmethod
    @abc.abstractmethod
    def match(cls, plan: Plan) -> Iterator[Self]:
        """The places where it applies and is worth its cost. They must not overlap."""

    @abc.abstractmethod
    def apply(self, plan: Plan) -> Plan: ...

    @abc.abstractmethod
    def describe(self) -> list[str]:
        """Lines for `Model.explain`."""
