"""Numba loops for the sparse LDLᵀ factorisation, its solve, and their reverse-mode derivatives.

A factor is one array: the n pivots, and then the columns of L below its unit diagonal. The pattern
is one int32 array, whose first entries say where its parts start (see `sparse.py`). The adjoint of
the factorisation is that of Smith (1995), "Differentiation of the Cholesky algorithm".
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jigo.runtime import cached, cached_cfunc

#: The pattern, three inputs, working space and the output.
_SIGNATURE = f"void(CPointer(int32){', CPointer(float64)' * 5})"


@cached(name="sparse factorisation")
def fill_in(starts: np.ndarray, rows: np.ndarray, most_work: float) -> tuple[Any, Any, float]:
    """The pattern of L for a strictly lower triangle by columns, and the updates that L takes.

    Each column holds its own rows and those of its children in the elimination tree. The search
    ends once the work passes `most_work`.
    """
    n = len(starts) - 1
    ends, found = np.zeros(n + 1, np.int64), np.empty(2 * len(rows) + n, np.int64)
    seen, child, sibling = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    for j in range(n):
        seen[j] = child[j] = -1
    work, used = 0.0, 0
    for j in range(n):
        if used + n - j > len(found):
            larger = np.empty(2 * len(found) + n, np.int64)
            for p in range(used):
                larger[p] = found[p]
            found = larger
        seen[j], source = j, -1
        while True:
            own = source < 0
            for p in range(
                starts[j] if own else ends[source], starts[j + 1] if own else ends[source + 1]
            ):
                row = rows[p] if own else found[p]
                if seen[row] != j:
                    seen[row], q = j, used
                    while q > ends[j] and found[q - 1] > row:
                        found[q] = found[q - 1]
                        q -= 1
                    found[q] = row
                    used += 1
            source = child[j] if own else sibling[source]
            if source < 0:
                break
        ends[j + 1], count = used, used - ends[j]
        work += count * (count + 1) / 2
        if work > most_work:
            break
        if count:
            parent = found[ends[j]]
            sibling[j], child[parent] = child[parent], j
    return ends, found[:used], work


@cached_cfunc(_SIGNATURE)
def factorise(pattern: Any, weights: Any, coefficients: Any, _: Any, __: Any, factor: Any) -> None:
    n, size, count = pattern[0], pattern[1], pattern[2]
    starts, rows, target, runs, places = pattern[3], pattern[4], pattern[5], pattern[6], pattern[7]
    for p in range(size):
        factor[p] = 0.0
    for m in range(count):
        weight = weights[m]
        for k in range(pattern[runs + m], pattern[runs + m + 1]):
            factor[pattern[places + k]] += weight * coefficients[k]
    for j in range(n - 1):
        inverse, end = 1 / factor[j], pattern[starts + j + 1]
        for p in range(pattern[starts + j], end):
            scaled = factor[p] * inverse
            factor[pattern[rows + p]] -= scaled * factor[p]
            for q in range(p + 1, end):
                factor[pattern[target]] -= scaled * factor[q]
                target += 1
            factor[p] = scaled


@cached_cfunc(_SIGNATURE)
def factorise_adjoint(
    pattern: Any, factor: Any, coefficients: Any, given: Any, slopes: Any, result: Any
) -> None:
    """From the slopes `given` of the factor to those of the weights. `slopes` is working space."""
    n, size, count = pattern[0], pattern[1], pattern[2]
    starts, rows, runs, places = pattern[3], pattern[4], pattern[6], pattern[7]
    target = runs
    for p in range(size):
        slopes[p] = given[p]
    for j in range(n - 2, -1, -1):
        inverse, end, pivot = 1 / factor[j], pattern[starts + j + 1], slopes[j]
        for p in range(end - 1, pattern[starts + j] - 1, -1):
            entry, direct = factor[p], slopes[p] * inverse
            diagonal, below = slopes[pattern[rows + p]] * entry, 0.0
            target -= end - 1 - p
            for q in range(p + 1, end):
                slope = slopes[pattern[target + q - p - 1]]
                below += slope * factor[q]
                slopes[q] -= slope * entry
            pivot += (diagonal + below - direct) * entry
            slopes[p] = direct - 2 * diagonal - below
        slopes[j] = pivot
    for m in range(count):
        total = 0.0
        for k in range(pattern[runs + m], pattern[runs + m + 1]):
            total += slopes[pattern[places + k]] * coefficients[k]
        result[m] = total


@cached_cfunc(_SIGNATURE)
def solve(pattern: Any, factor: Any, right: Any, _: Any, __: Any, x: Any) -> None:
    """Lᵀ x = right."""
    starts, rows = pattern[3], pattern[4]
    for j in range(pattern[0] - 1, -1, -1):
        total = right[j]
        for p in range(pattern[starts + j + 1] - 1, pattern[starts + j] - 1, -1):
            total -= factor[p] * x[pattern[rows + p]]
        x[j] = total


@cached_cfunc(_SIGNATURE)
def solve_adjoint(pattern: Any, factor: Any, x: Any, given: Any, _: Any, result: Any) -> None:
    """The slopes of the right side, in the place of the pivots, and then those of L."""
    n, starts, rows = pattern[0], pattern[3], pattern[4]
    for j in range(n):
        result[j] = given[j]
    for j in range(n):
        slope = result[j]
        for p in range(pattern[starts + j], pattern[starts + j + 1]):
            row = pattern[rows + p]
            result[p] = -slope * x[row]
            result[row] -= slope * factor[p]
