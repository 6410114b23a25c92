"""An unbiased estimate of the log likelihood from a minibatch of rows, chosen at run time."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo._typing import Array
from jigo.errors import ModelError
from jigo.ir import Evaluator, Observation, RowExpr, evaluate, log_prob, pick
from jigo.passes.density import Density
from jigo.passes.likelihood.links import unlinked
from jigo.passes.likelihood.rows import by_row


def _at(expr: RowExpr, evaluator: Evaluator, rows: Array) -> Array:
    """`evaluate`, for rows that are traced."""
    if not expr.varies:
        return evaluate(expr, evaluator, np.zeros(1, int))
    if expr.function:
        return expr.function(*(_at(part, evaluator, rows) for part in expr.operands))
    column = pick(expr.column, rows)
    return pick(jnp.ravel(evaluator(expr.source)), column) if expr.source else column


class Minibatch:
    """A density's likelihood on `size` rows at a time. Short outcomes and factors stay whole.

    Attributes:
        rows: the number of rows of the longest outcome, not counting missing ones.
    """

    def __init__(self, density: Density, size: int) -> None:
        self.density, self.size = density, size
        self._present: dict[Observation, np.ndarray] = {}
        for site in density.program.of(Observation):
            if isinstance(site.value, np.ndarray):
                whole, some = log_prob.presence(site)
                if (whole == some).all():
                    self._present[site] = np.flatnonzero(whole)
        if not self._present or len(density.parameters) < len(density.program.parameters):
            raise ModelError(
                f"batch_size={size} needs rows of data given to jg.observe, and parameters that "
                "are all continuous. Leave it out for this model."
            )
        self.rows = max(map(len, self._present.values()))

    def log_likelihood(self, evaluator: Evaluator, batch: Array) -> Any:
        """An estimate whose mean, over batches that share out the rows, is the log likelihood.

        `batch` holds `size` row numbers. Those past the last row are padding.
        """
        batched = [site for site, chosen in self._present.items() if len(chosen) > self.size]
        names = {site.name for site in batched}
        whole = [term for name, term in self.density.terms.items() if name not in names]
        return sum(term(evaluator) for term in whole) + sum(
            self._scaled(site, evaluator, batch) for site in batched
        )

    def _scaled(self, site: Observation, evaluator: Evaluator, batch: Array) -> Any:
        chosen = self._present[site]
        site = dataclasses.replace(
            site, distribution=unlinked(site.distribution) or site.distribution
        )
        y = np.reshape(site.value, (-1, *site.shape[len(site.batch_shape) :]))[chosen]  # type: ignore[arg-type]
        rows = jnp.minimum(batch, len(chosen) - 1).astype(int)
        distribution = jax.tree.map(lambda expr: _at(expr, evaluator, rows), by_row(site, chosen))
        each = jnp.where(batch < len(chosen), log_prob.of_data(distribution, pick(y, rows)), 0.0)
        return -(-self.rows // self.size) * jnp.sum(each) + log_prob.validity(distribution)
