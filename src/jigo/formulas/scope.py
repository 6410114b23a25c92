"""The data, names, dimensions and priors that all terms of one model share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jigo.distributions import Distribution
from jigo.errors import ModelError
from jigo.formulas.factors import Factors
from jigo.formulas.names import Names
from jigo.formulas.priors import Priors
from jigo.modelling import param
from jigo.wording import listed


@dataclass
class FormulaScope:
    factors: Factors
    names: Names
    priors: Priors
    #: The labels along each dimension that does not depend on the rows.
    axes: dict[str, Sequence[str]] = field(default_factory=dict)
    #: The dimension of each grouping factor.
    groups: dict[frozenset[Any], str] = field(default_factory=dict)

    def axis(self, name: str, labels: Sequence[str] | None) -> tuple[str, ...]:
        """A new dimension, as a tuple that is empty if there are no labels."""
        if labels is None:
            return ()
        name = self.names.claim(name)
        self.axes[name] = labels
        return (name,)

    def prior(self, name: str, dims: tuple[str, ...], whole: bool = False) -> Distribution:
        """The prior of a term whose values lie along `dims`. Each may be a `whole` matrix."""
        prior, wanted = self.priors.chosen[name], tuple(len(self.axes[dim]) for dim in dims)
        shape = prior.batch_shape + (() if whole else prior.event_shape)
        pairs = zip(reversed(shape), reversed(wanted), strict=False)
        if len(shape) > len(wanted) or any(size not in (1, length) for size, length in pairs):
            labels = "; by ".join(f"{len(self.axes[x])}: {listed(self.axes[x])}" for x in dims)
            remedy = "single numbers, or lists of that size" if dims else "single numbers"
            raise ModelError(
                f"The prior of {name!r:.60} is for a list of {' by '.join(map(str, shape))}, but "
                f"the term has {labels or 'one value'}. Give it {remedy}."
            )
        return prior

    def param(self, name: str, dims: tuple[str, ...] = ()) -> Any:
        return param(name, self.prior(name, dims), dims=dims)
