"""What the parts of a linear predictor share: names, priors and dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo.distributions import Distribution
from jigo.errors import ModelError
from jigo.formulas.design import Block, Design
from jigo.formulas.factors import Factors
from jigo.formulas.names import Names, listed
from jigo.formulas.outcome import Outcome
from jigo.formulas.priors import Priors
from jigo.formulas.spreads import Spreads
from jigo.modelling import param


@dataclass
class Setup:
    """What the parts of one model share."""

    factors: Factors
    outcome: Outcome
    names: Names
    priors: Priors
    #: The labels along each dimension that does not depend on the rows.
    axes: dict[str, Sequence[str]] = field(default_factory=dict)
    #: A categorical outcome has a linear predictor for each level but the first, along these.
    outputs: tuple[str, ...] = ()
    #: The dimension of each grouping factor.
    groups: dict[frozenset[Any], str] = field(default_factory=dict)
    #: Each pair of a term and a grouping factor so far.
    varying: set[tuple[frozenset[Any], frozenset[Any]]] = field(default_factory=set)

    def axis(self, name: str, labels: Sequence[str] | None) -> tuple[str, ...]:
        if labels is None:
            return ()
        name = self.names.claim(name)
        self.axes[name] = labels
        return (name,)

    def spreads(self, design: Design, centred: bool) -> Spreads:
        table = self.factors.table
        matrix = design.matrix(table.columns, table.rows)[self.outcome.present]
        return Spreads(design, matrix, centred, self.outcome.link not in ("identity", "inverse"))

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


def along(block: Block, values: np.ndarray) -> Any:
    """A value for each column of a block, as one number if that will do."""
    return values[0] if block.labels is None or (values == values[0]).all() else values


def side_by_side(parts: Sequence[Any], blocks: Sequence[Block]) -> Any:
    pairs = zip(parts, blocks, strict=True)
    return jnp.concatenate([x if block.labels else x[..., None] for x, block in pairs], -1)
