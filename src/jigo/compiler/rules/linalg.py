"""Matrix products and factorisations: small ones in line, large ones through BLAS and LAPACK."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo.compiler.algebra import apply, relaxed_rounding
from jigo.compiler.control_flow import Call
from jigo.compiler.expressions import Buffer, ConstantBuffer, Expr, Index, number
from jigo.compiler.lowering import Context, Unsupported, lower, rule
from jigo.compiler.rules.views import reshaped, transposed
from jigo.compiler.tensors import (
    Coordinates,
    Known,
    Piece,
    Shape,
    Tensor,
    assemble,
    build,
    in_memory,
    loop_axes,
    pieces,
    tiles,
)

#: A product is unrolled over this many columns at most, and then joins the loop over the rows.
_WIDEST_UNROLLED = 32
_MOST_UNROLLED_TERMS = 256
#: From these sizes on, the library's blocking is worth the cost of the call.
_FEWEST_BLAS_PRODUCTS = 8192
_SMALLEST_LAPACK_ORDER = 20


def _positions(shape: Shape) -> Iterator[Coordinates]:
    return itertools.product(*([Index(k) for k in range(extent)] for extent in shape))


# As in BLAS, products and factorisations are free to fuse and to use reciprocals.
@rule("dot_general")
@relaxed_rounding()
def _dot(
    context: Context,
    left: Tensor,
    right: Tensor,
    *,
    dimension_numbers: Any,
    preferred_element_type: Any,
) -> Tensor:
    if context.kind == "b":
        raise Unsupported("a product of truth values has no native form")
    (left_inner, right_inner), (left_batch, right_batch) = dimension_numbers
    left, right = _ordered(left, left_batch, left_inner), _ordered(right, right_batch, right_inner)
    batch, rows = len(left_batch), len(left.shape) - len(left_inner)
    outer, inner = context.shape, left.shape[rows:]
    outputs, terms = math.prod(outer), math.prod(inner)

    def product(at: Coordinates, summed: Coordinates) -> Expr:
        others = (*at[:batch], *at[rows:], *summed)
        return apply("mul", left.at((*at[:rows], *summed)), right.at(others))

    def addends(at: Coordinates) -> list[Piece]:
        return pieces(inner, functools.partial(product, at), lambda _: at)

    if terms and left.known and right.known:
        groups = math.prod(outer[:batch])
        a, b = (x.array(np.float64).reshape(groups, -1, terms) for x in (left, right))
        with np.errstate(all="ignore"):
            return Known((a @ b.mT).reshape(outer))
    copies = terms * len(list(tiles(outer)))
    vectorised = bool(loop_axes(outer)) or not loop_axes(inner)
    if vectorised and terms <= _WIDEST_UNROLLED and copies <= _MOST_UNROLLED_TERMS:
        return build(outer, lambda at: _sum([product(at, k) for k in _positions(inner)]))
    if outputs <= _WIDEST_UNROLLED:
        return assemble(outer, itertools.chain(*map(addends, _positions(outer))), "add")
    if not batch and outputs * terms >= _FEWEST_BLAS_PRODUCTS:
        return reshaped(_blas_product(context, left, right, len(inner)), outer)
    split = len(outer)
    everything = pieces(
        outer + inner, lambda at: product(at[:split], at[split:]), lambda at: at[:split]
    )
    return assemble(outer, everything, "add")


def _ordered(x: Tensor, batch: Sequence[int], inner: Sequence[int]) -> Tensor:
    free = [k for k in range(len(x.shape)) if k not in (*batch, *inner)]
    return transposed(x, [*batch, *free, *inner])


def _sum(terms: list[Expr]) -> Expr:
    """Four chains of additions side by side finish sooner than one long one."""
    add = functools.partial(apply, "add")
    chains = 4 if len(terms) > 8 else 1
    partial = [functools.reduce(add, terms[k::chains], number(0)) for k in range(chains)]
    return functools.reduce(add, partial)


def _matrix(x: Tensor, inner_axes: int) -> tuple[tuple[Buffer, int], bool]:
    """`x` in memory as (outer, inner), or as (inner, outer) if it already lies that way."""
    split = len(x.shape) - inner_axes
    first = x.at(next(tiles(x.shape)))
    strides = [first.index.stride(axis) for axis, _ in _variables(x)]
    flip = first.op == "load" and len(strides) == 2 == len(x.shape) and strides[0] < strides[1]
    return memory_of(
        transposed(x, [*range(split, len(x.shape)), *range(split)]) if flip else x
    ), flip


def _variables(x: Tensor) -> list[Any]:
    return [stride for index in next(tiles(x.shape)) for stride in index.strides]


def memory_of(x: Tensor) -> tuple[Buffer, int]:
    buffer, start = x.memory
    if buffer.size < x.size:
        # A table of equal values keeps only one of them.
        return ConstantBuffer(x.size, values=x.array(np.float64).flatten()), 0
    return buffer, start


def _blas_product(context: Context, left: Tensor, right: Tensor, inner_axes: int) -> Tensor:
    """`left @ right.T`. Fortran sees the transpose of every row-major matrix."""
    m, n = (math.prod(x.shape[: len(x.shape) - inner_axes]) for x in (left, right))
    k = left.size // m
    if m == 1:
        left, right, m, n = right, left, n, m
    (a, a_flipped), (b, b_flipped) = _matrix(left, inner_axes), _matrix(right, inner_axes)
    call = Call("dgemv" if n == 1 else "dgemm")
    call.output = Buffer(m * n, context.scope, call)
    a_leading, out = m if a_flipped else k, (call.output, 0)
    if n == 1:
        form = ("N", m, k) if a_flipped else ("T", k, m)
        call.arguments = [*form, 1.0, a, a_leading, b, 1, 0.0, out, 1]
    else:
        call.arguments = ["N" if b_flipped else "T", "T" if a_flipped else "N", n, m, k, 1.0]
        call.arguments += [b, n if b_flipped else k, a, a_leading, 0.0, out, n]
    return in_memory(call.output, (m * n,))


def _in_place(context: Context, name: str, source: Tensor, *arguments: Any) -> Tensor:
    """What a routine makes of a copy of `source`. Among `arguments`, ... stands for that copy."""
    call = Call(name, source=memory_of(source))
    call.output = Buffer(source.size, context.scope, call)
    call.arguments = [(call.output, 0) if argument is ... else argument for argument in arguments]
    return in_memory(call.output, source.shape)


@relaxed_rounding()
def _each_matrix(context: Context, function: Any, *operands: Tensor) -> list[Tensor]:
    """`function` of single matrices, over the batch axes: together if small, else in turn."""
    batch, small = operands[0].shape[:-2], operands[0].shape[-1] < _SMALLEST_LAPACK_ORDER

    def mapped(*arrays: Any) -> Any:
        if not batch:
            return function(*arrays)
        flat = [array.reshape(-1, *array.shape[-2:]) for array in arrays]
        result = jax.vmap(function)(*flat) if small else lax.map(lambda row: function(*row), flat)
        return result.reshape(context.shape)

    return context.inline(mapped, *operands)


def _all_or_nan(factor: Any) -> Any:
    return jnp.where(jnp.all(jnp.diagonal(factor) > 0), jnp.tril(factor), jnp.nan)


def _small_cholesky(matrix: Any) -> Any:
    """Take off one column of the factor at a time."""
    order = np.arange(len(matrix))

    def step(rest: Any, k: Any) -> tuple[Any, Any]:
        row = lax.dynamic_index_in_dim(rest, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, keepdims=False, allow_negative_indices=False)
        diagonal = jnp.where(order == k, lax.sqrt(pivot), 0.0)
        column = jnp.where(order > k, row * lax.rsqrt(pivot), diagonal)
        return rest - column[:, None] * column, column

    return _all_or_nan(lax.scan(step, matrix.T, order)[1].T)


@rule("cholesky", folds=False)
def _cholesky(context: Context, x: Tensor) -> list[Tensor]:
    n = x.shape[-1]
    if n < _SMALLEST_LAPACK_ORDER:
        return _each_matrix(context, _small_cholesky, x)
    if len(x.shape) > 2:
        return _each_matrix(
            context, functools.partial(lax.linalg.cholesky, symmetrize_input=False), x
        )
    # A failure leaves a pivot that is not positive, so the status goes unread.
    status = (Buffer(1, context.scope), 0)
    factor = _in_place(context, "dpotrf", x, "U", n, ..., n, status)
    return lower(jax.make_jaxpr(_all_or_nan)(*context.avals), [factor], context.scope)


def _small_solve(
    matrix: Any, b: Any, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool
) -> Any:
    """Substitution, one row of the solution at a time."""
    if transpose_a == left_side:
        matrix, lower = matrix.T, not lower
    scales = np.ones(len(matrix)) if unit_diagonal else 1 / jnp.diagonal(matrix)

    def step(rest: Any, inputs: Any) -> tuple[Any, Any]:
        k, column, scale = inputs
        row = (
            lax.dynamic_index_in_dim(rest, k, keepdims=False, allow_negative_indices=False) * scale
        )
        return rest - column[:, None] * row, row

    inputs = (np.arange(len(matrix)), matrix.T, scales)
    _, solution = lax.scan(step, b if left_side else b.T, inputs, reverse=not lower)
    return solution if left_side else solution.T


@rule("triangular_solve", folds=False)
def _triangular_solve(
    context: Context,
    matrix: Tensor,
    b: Tensor,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[Tensor]:
    n = matrix.shape[-1]
    if n < _SMALLEST_LAPACK_ORDER or len(matrix.shape) > 2:
        solve = functools.partial(
            _small_solve if n < _SMALLEST_LAPACK_ORDER else lax.linalg.triangular_solve,
            left_side=left_side,
            lower=lower,
            transpose_a=transpose_a,
            unit_diagonal=unit_diagonal,
        )
        return _each_matrix(context, solve, matrix, b)
    letters = ["LR"[left_side], "LU"[lower], "NT"[transpose_a], "NU"[unit_diagonal]]
    rows, columns = b.shape
    arguments = [*letters, columns, rows, 1.0, memory_of(matrix), n, ..., columns]
    return [_in_place(context, "dtrsm", b, *arguments)]
