"""The sparse factor of a block's precision, as a function of the other parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jigo.compiler import FactorPattern, SparseLDL, unpack
from jigo.distributions.special import log_sigmoids
from jigo.ir import Evaluator, Node, Parameter, pick
from jigo.passes.gaussian.precision import Entries, Precision, is_bounded

#: The map onto an interval bends within about one part in this many of each end.
_SHARPNESS = 50


def monomials_at(
    evaluator: Evaluator, atoms: Sequence[tuple[Node, int]], factors: np.ndarray
) -> Any:
    """The product of the elements of the pool of `atoms` that each row of `factors` lists."""
    arrays = (jnp.ravel(evaluator(node)).astype(float) ** power for node, power in atoms)
    pool = jnp.concatenate([jnp.ones(1), *arrays])
    return math.prod(pick(pool, column) for column in factors.T)


def onto_support(site: Parameter, x: Any) -> tuple[Any, Any]:
    """The value and the log Jacobian. Between two bounds the map is straight but for its ends.

    A logistic curve would bend every ridge that the vector shares with other parameters.
    """
    if not is_bounded(site):
        return x, 0.0
    low, high = site.distribution.support.limits()
    rate = _SHARPNESS / (high - low)
    above_low, below_low = log_sigmoids(rate * (x - low))
    _, below_high = log_sigmoids(rate * (x - high))
    log_slope = np.log(-np.expm1(-_SHARPNESS)) + above_low + below_high
    return jnp.clip(low + (below_high - below_low) / rate, low, high), jnp.sum(log_slope)


@dataclass(frozen=True, eq=False)
class GaussianBlock:
    """x = Q⁻¹ b + L⁻ᵀ D^-½ u, which is normal with precision Q = L D Lᵀ if u is standard normal."""

    sites: Sequence[Parameter]
    integrated: Sequence[Parameter]
    matrix: SparseLDL
    #: Where each variable stands in the order of elimination.
    ranks: np.ndarray
    #: Each weight of the matrix is a product of elements of `atoms`, which `factors` lists.
    atoms: Sequence[tuple[Node, int]]
    factors: np.ndarray
    coefficients: Any

    def factorise(self, evaluator: Evaluator) -> Any:
        weights = monomials_at(evaluator, self.atoms, self.factors)
        return self.matrix.factorise(weights, jnp.asarray(self.coefficients))

    def log_jacobian(self, factor: Any) -> Any:
        return -0.5 * jnp.sum(jnp.log(factor[: len(self.ranks)]))

    def variables(self, factor: Any, u: Any = None) -> Any:
        """x, or without u the mode."""
        size = len(self.ranks)
        right = np.zeros(size) if u is None else u * factor[:size] ** -0.5
        return pick(self.matrix.solve(factor, jnp.append(right, 1.0)), self.ranks)

    def values(self, x: Any) -> list[Any]:
        """Each parameter's value."""
        arrays = zip(self.sites, unpack(x, [site.shape for site in self.sites]), strict=True)
        return [jnp.diff(x, prepend=0.0) if site in self.integrated else x for site, x in arrays]


class Assembly:
    """Merges entries that have one place in the factor and one monomial."""

    def __init__(self, precision: Precision, pattern: FactorPattern, entries: Entries) -> None:
        self._precision, self._pattern = precision, pattern
        table = precision.analysis.monomials.table
        self._factors = np.unique(table[np.unique(entries.monomials)], axis=0)
        self._size = len(pattern.order) + len(pattern.rows)
        self._slots = np.unique(self._keys(entries))
        self.count = len(self._slots)

    def _keys(self, entries: Entries) -> np.ndarray:
        used, index = np.unique(entries.monomials, return_inverse=True)
        rows = self._precision.analysis.monomials.table[used, : self._factors.shape[1]]
        weights = np.unique(np.r_[self._factors, rows], axis=0, return_inverse=True)[1].ravel()
        places = self._pattern.places(entries.rows, entries.columns)
        return weights[len(self._factors) :][index] * self._size + places

    def coefficients(self, entries: Entries) -> np.ndarray:
        slots = np.searchsorted(self._slots, self._keys(entries))
        return np.bincount(slots, entries.coefficients, self.count)

    def block(self, coefficients: Any) -> GaussianBlock:
        precision, pattern = self._precision, self._pattern
        matrix = SparseLDL.of(pattern, *np.divmod(self._slots, self._size))
        atoms, ranks = list(precision.analysis.monomials.atoms), np.argsort(pattern.order)[:-1]
        return GaussianBlock(
            precision.sites, precision.integrated, matrix, ranks, atoms, self._factors, coefficients
        )
