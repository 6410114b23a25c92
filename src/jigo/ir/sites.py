"""What a model function declared. The arrays in these are nodes of its graph, or known data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jigo.distributions import Distribution
from jigo.errors import ModelError
from jigo.ir.graph import Node, Value
from jigo.runtime import require_memory

Shape = tuple[int, ...]
Dims = tuple[str | None, ...]
Levels = Mapping[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Site:
    name: str
    shape: Shape
    #: The group that names each axis, or None.
    dims: Dims


@dataclass(frozen=True, eq=False)
class Variable(Site):
    distribution: Distribution
    #: How many of the last axes make up one draw from the distribution.
    event_ndim: int

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: len(self.shape) - self.event_ndim]


@dataclass(frozen=True, eq=False)
class Parameter(Variable):
    node: Node
    #: The shape of its unconstrained form, or None if it is discrete.
    free_shape: Shape | None
    initial: np.ndarray | None

    @property
    def discrete(self) -> bool:
        return self.free_shape is None


@dataclass(frozen=True, eq=False)
class Observation(Variable):
    #: NaN marks a missing value, and None an outcome that was not given at all.
    value: Value | None
    #: In a prediction, the values on which the gaps among them are conditioned.
    evidence: Value | None = None


@dataclass(frozen=True, eq=False)
class Factor(Site):
    value: Value


@dataclass(frozen=True, eq=False)
class Deterministic(Site):
    value: Value


@dataclass(frozen=True)
class Program:
    """The sites in the order of their declaration, and the levels of each group."""

    sites: Mapping[str, Site]
    levels: Mapping[str, list[Any]]
    #: The dimensions of a latent process, whose new levels are conditioned on the fitted ones.
    conditioned: frozenset[str] = frozenset()
    #: For a group with one row for each level, the labels by row, if the levels' order differs.
    row_labels: Mapping[str, list[Any]] = field(default_factory=dict)

    def of(self, kind: Any) -> list[Any]:
        return [site for site in self.sites.values() if isinstance(site, kind)]

    @property
    def parameters(self) -> list[Parameter]:
        return self.of(Parameter)

    @property
    def size(self) -> int:
        """How many numbers make up one draw of the parameters."""
        return sum(site.node.size for site in self.parameters)

    def require_unknowns(self) -> None:
        if not self.size:
            raise ModelError("The model has nothing to infer. Declare an unknown with jg.param.")

    @property
    def outcomes(self) -> dict[str, Any]:
        """The observed variables whose values are data."""
        return {s.name: s for s in self.of(Observation) if isinstance(s.value, np.ndarray)}

    @property
    def likelihood(self) -> list[Observation | Factor]:
        """The terms of the log density besides the priors."""
        return [site for site in self.of(Observation | Factor) if site.value is not None]


def require_room(sites: Iterable[Site], draws: int, remedy: str) -> None:
    """Refuse to make more draws of these sites than memory holds."""
    sizes = {s.name: math.prod(s.shape) for s in sites if not isinstance(s, Factor)}
    if size := sum(sizes.values()):
        largest = max(sizes, key=sizes.__getitem__)
        what = f"{draws:,} draws of {size:,} numbers, {sizes[largest]:,} of them in '{largest}',"
        require_memory(int(draws) * size, what, remedy)
