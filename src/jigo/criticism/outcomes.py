"""Observed variables, subsets of their rows, and thinning of draws."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.errors import ModelError
from jigo.ir import (
    Node,
    Observation,
    RowExpr,
    RowExprBuilder,
    Step,
    Value,
    Variable,
    derive,
    evaluate,
    log_prob,
    parts,
)
from jigo.modelling import Model
from jigo.passes import unlinked
from jigo.posterior import Posterior


def outcome(model: Model, name: str | None) -> Observation:
    """The observed variable of that name, or the only one."""
    if not (known := model.program.outcomes):
        raise ModelError(
            "The model has no observed data to check. State its likelihood with jg.observe, and "
            "give that the values."
        )
    if name is None and len(known) == 1:
        (name,) = known
    if name not in known:
        raise ModelError(f"The outcome is {name!r}; expected one of {list(known)}. Name it.")
    if not log_prob.presence(known[name])[1].any():
        raise ModelError(f"Every value of '{name}' is missing, so there is nothing to check.")
    return known[name]


def require_scalar_rows(site: Observation) -> None:
    if site.event_ndim:
        raise ModelError(
            f"A row of '{site.name}' is a vector, which has no quantiles. Use jg.check instead."
        )


def numeric_levels(model: Model) -> np.ndarray | None:
    """The number that each code of a formula's outcome stands for, if its levels are numbers."""
    levels = np.array(getattr(model, "levels", None) or [""])
    return levels.astype(float) if levels.dtype.kind in "biuf" else None


def decode_levels(model: Model, values: Any) -> np.ndarray:
    """Values of an outcome, with any codes replaced by their `numeric_levels`."""
    if (levels := numeric_levels(model)) is None:
        return np.asarray(values)
    return np.interp(values, np.arange(len(levels)), levels)


def support_of(site: Variable) -> Any:
    """The site's support, with NaN for any bound that depends on parameters."""

    def known(leaf: Value) -> np.ndarray:
        return np.broadcast_to(np.nan, leaf.shape) if isinstance(leaf, Node) else leaf

    with np.errstate(all="ignore"):
        return jax.tree.map(known, site.distribution).support


def has_unknown_bound(support: Any) -> bool:
    """Whether a result of `support_of` has a bound that depends on parameters."""
    return any(x is not None and np.isnan(x).any() for x in (support.low, support.high))


def present_rows(site: Observation) -> np.ndarray:
    """The flat positions, in the outcome's batch, of the rows that have data."""
    return np.flatnonzero(log_prob.presence(site)[1])


def thinned(post: Posterior, count: int) -> Posterior:
    """`count` evenly spaced draws as one chain, repeated if there are fewer."""
    at = np.arange(count) * (post.chains * post.draws) // count
    draws = {name: post[name][np.divmod(at, post.draws)][None] for name in post.parameters}
    return type(post)(post.model, draws, {}, backend=post.backend, method=post.method)


class _StackingBuilder(RowExprBuilder):
    """Also follows columns that were stacked, as the logits of categories often are."""

    def _through(self, step: Step, value: Node, index: np.ndarray) -> RowExpr | None:
        if step.name != "concatenate" or index.ndim != 2:
            return super()._through(step, value, index)
        axis, places = step.equation.params["dimension"], np.unravel_index(index, value.shape)
        starts = np.cumsum([0, *(piece.shape[axis] for piece in step.inputs)])
        owners = np.searchsorted(starts, places[axis], "right") - 1
        if (owners != owners[0]).any() or (np.diff(owners[0]) < 0).any():
            return None
        pieces = []
        for k in np.unique(owners[0]):
            at = [x[:, owners[0] == k] - starts[k] * (n == axis) for n, x in enumerate(places)]
            piece = step.inputs[k]
            pieces.append(self._follow(piece, np.ravel_multi_index(at, piece.shape)))
        widths = np.unique(owners[0], return_counts=True)[1].tolist()

        def join(*columns: Any) -> Any:
            rows = np.broadcast_shapes(*(x.shape[:-1] for x in columns))
            whole = (jnp.broadcast_to(x, (*rows, n)) for x, n in zip(columns, widths, strict=True))
            return jnp.concatenate(list(whole), -1)

        shape = max(piece.shape[0] for piece in pieces), index.shape[1]
        return RowExpr(shape, op=step.name, function=join, operands=pieces)


def by_row(site: Observation, rows: np.ndarray) -> Any:
    """The outcome's distribution at these flat positions, with a `RowExpr` for each argument."""
    builder = _StackingBuilder()
    return (unlinked(site.distribution) or site.distribution).map_batch(
        lambda leaf, trailing: builder.rows(leaf, site.batch_shape, trailing, rows)
    )


def some_rows(site: Observation, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows that have data, or a random `count` of them, in order."""
    rows = present_rows(site)
    return rows if len(rows) <= count else np.sort(rng.choice(rows, count, replace=False))


def subsample(site: Observation, count: int, rng: np.random.Generator) -> Observation:
    """The outcome at a random `count` of its rows, or itself if it has no more."""
    rows = some_rows(site, count, rng)
    return site if len(rows) == len(present_rows(site)) else restricted(site, rows)


def restricted(site: Observation, rows: np.ndarray) -> Observation:
    """The outcome at these flat positions alone."""

    def argument(formula: RowExpr) -> Value:
        sources = list(dict.fromkeys(part.source for part in parts([formula]) if part.source))

        def compute(*arrays: Any) -> Any:
            lookup: Any = dict(zip(sources, arrays, strict=True)).get
            return evaluate(formula, lookup, np.arange(len(rows)))

        return derive(compute, *sources)

    value = np.reshape(site.value, (-1, *site.shape[len(site.batch_shape) :]))[rows]  # type: ignore[arg-type]
    distribution = jax.tree.map(argument, by_row(site, rows))
    return dataclasses.replace(
        site, shape=value.shape, dims=(None,) * value.ndim, distribution=distribution, value=value
    )
