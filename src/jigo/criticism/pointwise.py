"""The pointwise log likelihood, in blocks of rows.

A million rows by 4,000 draws take 32 GB, so the matrix is never held whole. The outcome's arguments
become row expressions, compiled to a kernel that takes row numbers and loops over the draws.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo.compiler import Kernel, trace
from jigo.criticism.outcomes import by_row, restricted
from jigo.ir import (
    ComponentTerms,
    Evaluator,
    Node,
    Observation,
    Parameter,
    Program,
    RowExpr,
    Value,
    columns,
    derive,
    in_chunks,
    log_prob,
    of_parameters,
    parts,
    pick,
    split_sums,
    terms_with,
    value_range,
)
from jigo.modelling import Model
from jigo.passes import FEW_STATES, summable
from jigo.posterior import Posterior
from jigo.runtime import parallel_map, single_threaded_blas

#: A block has about this many values, so that it stays in cache while it is used.
_BLOCK = 2**17
#: Blocks that go to a thread together.
_TASK = 4
#: A chunk of rows keeps at most this many values that vary with the draw, and this many rows.
_TABLE, _MOST_CHUNK_ROWS = 2**23, 2**18

Draws = Mapping[str, np.ndarray]
#: Gives a new array of shape (row, draw) for a range of the rows in a chunk.
Reader = Callable[[slice], np.ndarray]


def visit_blocks(
    post: Posterior,
    site: Observation,
    rows: np.ndarray,
    visit: Callable[[np.ndarray, np.ndarray], None],
    threads: int = 1,
) -> None:
    """Call `visit(at, block)` with the log likelihood, of shape (row, draw), of all `rows[at]`.

    `rows` are flat positions in the outcome's batch. The block may be overwritten.
    """
    count = post.chains * post.draws
    height = min(max(_BLOCK // count, 1), len(rows))
    plain = not site.event_ndim and site.shape and marginalised_label(post.model, site) is None
    chunks = _compiled(post, site, rows, height) if plain else _interpreted(post, site, rows)

    def work(at: np.ndarray, read: Reader, first: int) -> None:
        for start in range(first, min(first + _TASK * height, len(at)), height):
            block = slice(start, min(start + height, len(at)))
            visit(at[block], read(block))

    for at, read in chunks:
        firsts = range(0, len(at), _TASK * height)
        # BLAS threads on top of these would oversubscribe the cores.
        with single_threaded_blas():
            list(parallel_map(functools.partial(work, at, read), firsts, threads))
        del read


def _table(node: Node, positions: np.ndarray, draws: Draws) -> np.ndarray:
    """The elements of `node` at flat `positions`, with shape (element, draw)."""
    count = len(next(iter(draws.values())))
    if node.step is None:
        return np.ascontiguousarray(draws[node.name].reshape(count, -1)[:, positions].T)
    table = np.empty((len(positions), count), node.dtype)
    for at, values in in_chunks(derive(lambda x: x.ravel()[positions], node), draws, count, 0):
        table[:, at] = values.T
    return table


def marginalised_label(model: Model, site: Observation) -> Parameter | None:
    """The one discrete parameter behind an outcome, if its elements can be summed separately."""
    sums = [found for found in summable(model.program) if site in found.terms]
    if len(sums) != 1 or len(sums[0].parameters) != 1 or sums[0].states > FEW_STATES:
        return None
    (label,) = sums[0].parameters
    return label if sums[0].count == label.node.size else None


def marginal_log_likelihood(
    program: Program, site: Observation, label: Parameter, values: Mapping[str, Any]
) -> Any:
    """log Σ p(y | z) p(z | the other rows and parameters) for each row y, over its label z.

    Given its own label, a row's importance ratios have a heavy tail, and are wrong where the row
    rules some labels out. The sum has neither fault.
    """
    count, (low, high) = label.node.size, value_range(program, label)
    components = {label.node: np.arange(count).reshape(label.shape)}
    sites = [term for term in terms_with(program, label.node.depends) if term is not site]
    others = ComponentTerms(split_sums(sites), components, count)
    owners = np.broadcast_to(
        ComponentTerms([site], components, count).owners[site], site.batch_shape
    )

    def sum_of_others(each: Any) -> Any:
        return jnp.zeros(count + 1).at[owners].add(each)[owners] - each

    def at(step: Any) -> tuple[Any, Any]:
        state = jnp.broadcast_to(low + step, label.shape).astype(label.node.dtype)
        evaluator = Evaluator({**values, label.name: state})
        each = log_prob.pointwise(site, evaluator)
        possible = each > -np.inf
        rest = others.log_densities(evaluator)[0][owners] + sum_of_others(
            jnp.where(possible, each, 0.0)
        )
        rest = jnp.where(sum_of_others(1.0 - possible) > 0, -np.inf, rest)
        return jnp.where(possible, each, -np.inf), jnp.where(owners < 0, 0.0, rest)

    each, rest = jax.vmap(at)(np.arange(np.max(high - low) + 1))
    return jax.nn.logsumexp(each + rest, 0) - jax.nn.logsumexp(rest, 0)


def log_likelihood_node(program: Program, site: Observation, label: Parameter | None) -> Value:
    """The log likelihood of each row as a part of the graph, with any `label` summed out."""
    if label is None:
        return of_parameters(program, lambda values: log_prob.pointwise(site, Evaluator(values)))
    return of_parameters(program, functools.partial(marginal_log_likelihood, program, site, label))


def _interpreted(post: Posterior, site: Observation, rows: np.ndarray) -> Iterator[Any]:
    """Chunks from the model's graph, for vector outcomes and marginalised labels."""
    draws, count = post.pooled(), post.chains * post.draws
    label = marginalised_label(post.model, site)
    pieces = min(-(-len(rows) * count // (4 * _TABLE)), len(rows))
    for chunk in np.array_split(np.arange(len(rows)), pieces):
        # A label is summed out of the whole outcome, so each chunk then evaluates all of it.
        apart = label is None and pieces > 1
        part = restricted(site, rows[chunk]) if apart else site
        value = log_likelihood_node(post.model.program, part, label)
        positions = np.arange(len(chunk)) if apart else rows[chunk]
        if isinstance(value, Node):
            yield chunk, _table(value, positions, draws).__getitem__
        else:
            yield chunk, value.reshape(-1, 1)[positions].repeat(count, 1).__getitem__


def _compiled(post: Posterior, site: Observation, rows: np.ndarray, height: int) -> Iterator[Any]:
    draws, count = post.pooled(), post.chains * post.draws
    distribution, y = by_row(site, rows), np.ravel(site.value)[rows]  # type: ignore[arg-type]
    varying = columns(jax.tree.leaves(distribution))
    lookups: list[Any] = [part.column for part in varying if part.source]

    def halved(at: np.ndarray) -> Iterator[np.ndarray]:
        needed = (np.count_nonzero(np.bincount(column[at].ravel())) for column in lookups)
        if len(at) == 1 or (len(at) <= _MOST_CHUNK_ROWS and sum(needed) * count <= _TABLE):
            yield at
        else:
            for half in np.array_split(at, 2):
                yield from halved(half)

    # In the order of their groups, many rows share few effects.
    widest = max(lookups, key=np.ptp, default=rows).reshape(len(rows), -1)
    for at in halved(np.argsort(widest[:, 0], kind="stable")):
        yield at, _reader(_RowChunk(distribution, at, draws), y[at], height, count)
        if len(at) < len(rows):
            # A compilation leaves cycles that hold its tables.
            gc.collect()


class _RowChunk:
    """A distribution of row expressions on some rows, and the draws of the values they index.

    Attributes:
        tables: for each lookup, the values that it needs, with shape (element, draw).
    """

    def __init__(self, distribution: Any, rows: np.ndarray, draws: Draws) -> None:
        self._distribution = distribution
        self.tables: list[np.ndarray] = []
        self._leaves: dict[RowExpr, tuple[np.ndarray, int | None]] = {}
        for part in parts(jax.tree.leaves(distribution)):
            if part.column is None:
                continue
            column = part.column[rows] if part.varies else part.column
            if part.source is None:
                self._leaves[part] = column, None
            else:
                positions, places = np.unique(column, return_inverse=True)
                self._leaves[part] = places.reshape(column.shape), len(self.tables)
                self.tables.append(_table(part.source, positions, draws))

    def distribution(self, rows: Any, tables: list[Any]) -> Any:
        """At these rows of the chunk, given one draw of each table."""

        @functools.cache
        def value(formula: RowExpr) -> Any:
            if formula.function:
                return formula.function(*map(value, formula.operands))
            column, table = self._leaves[formula]
            column = pick(column, rows) if len(column) > 1 else column
            return column if table is None else pick(tables[table], column)

        return jax.tree.map(value, self._distribution)


def _reader(chunk: _RowChunk, y: np.ndarray, height: int, count: int) -> Reader:
    def block(numbers: Any) -> Any:
        rows = numbers.astype(int)

        def one(tables: list[Any]) -> Any:
            return log_prob.of_data(chunk.distribution(rows, tables), pick(y, rows))

        return jax.vmap(one, 1, 1, axis_size=count)(chunk.tables)

    kernel = Kernel(trace(block, [(height,)]), 1)

    def read(at: slice) -> np.ndarray:
        numbers = np.minimum(np.arange(at.start, at.start + height), at.stop - 1)
        return kernel(numbers)[0][: at.stop - at.start]

    return read
