"""Rank-normalised split R-hat, effective sample sizes and Monte Carlo standard errors.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-
normalization, folding, and localization: an improved R-hat for assessing convergence of MCMC".

Each function takes draws of shape (chain, draw, quantity) and gives one value for each quantity.
Chains are split in half, so one chain is enough. The value is NaN for a quantity that is constant
or has a non-finite draw, and for chains shorter than `MIN_DRAWS`. `threads` changes no result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jigo.diagnostics.kernels import (
    UNFINISHED,
    diagnose_sorted,
    ess_by_fft,
    ess_of_each,
    split_chains,
)
from jigo.errors import ModelError
from jigo.runtime import parallel_map

# With fewer, Geyer's rule reads no autocorrelation at all from the half chains.
MIN_DRAWS = 10
# Draws handled at a time, so that a block and its working copies stay in cache.
_BLOCK_SIZE = 2**16


class Diagnostics(NamedTuple):
    """The convergence diagnostics of each quantity."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def diagnose(draws: ArrayLike, threads: int = 1) -> Diagnostics:
    """Rank-normalised split R-hat, and the effective sample sizes of the bulk and the tails.

    Draws are replaced by the normal scores of their ranks. R-hat is the larger of its values for
    the draws and for their distances from the median, which reveal chains of unequal spread. The
    tail ESS is the smaller of those for being below the 5% and below the 95% quantile.
    """
    r_hat, ess_bulk, ess_tail = _by_blocks(_diagnose_block, 3, draws, threads)
    return Diagnostics(r_hat, ess_bulk, ess_tail)


def ess_mean(draws: ArrayLike, threads: int = 1) -> np.ndarray:
    """The number of independent draws that would estimate the mean as well as these do."""
    return _by_blocks(_ess_mean_block, 1, draws, threads)[0]


def mcse(draws: ArrayLike, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The Monte Carlo standard errors of the mean and of the standard deviation.

    The second comes from the error of the mean squared deviation by the delta method, so it holds
    for any distribution with a fourth moment.
    """
    of_mean, of_sd = _by_blocks(_mcse_block, 2, draws, threads)
    return of_mean, of_sd


def _by_blocks(
    compute: Callable[[np.ndarray], ArrayLike], outputs: int, draws: ArrayLike, threads: int
) -> np.ndarray:
    """Apply `compute` to a few quantities at a time. The result has shape (outputs, quantity)."""
    array = np.asarray(draws)
    if array.ndim != 3 or array.dtype.kind not in "biuf":
        raise ModelError(
            f"draws has shape {array.shape} and type {array.dtype}, but diagnostics need real "
            "numbers of shape (chain, draw, quantity). For one quantity, pass draws[..., None]."
        )
    chains, length, count = array.shape
    if chains == 0 or length < MIN_DRAWS:
        return np.full((outputs, count), np.nan)
    results = np.empty((outputs, count))
    width = max(_BLOCK_SIZE // (chains * length), 1)

    def fill(start: int) -> None:
        # The copy gives the kernels one type and one layout, whatever the input's.
        block = np.array(array[:, :, start : start + width], dtype=float, order="C")
        results[:, start : start + width] = compute(block)

    list(parallel_map(fill, range(0, count, width), threads))
    return results


def _diagnose_block(block: np.ndarray) -> np.ndarray:
    chains, length, count = block.shape
    values, keys = _split(block)
    keys.sort()
    shape = count, 2 * chains, length // 2
    # The block has been read, so its memory is free to hold the normal scores.
    series = np.ndarray(shape, buffer=block)
    found = np.empty((6, count))
    diagnose_sorted(values, keys, _normal_scores(shape[1] * shape[2]), series, found)
    for row, quantity in zip(*(found[:4] == UNFINISHED).nonzero(), strict=True):
        slow = series[quantity] if row == 1 else series[quantity] <= found[row + 2, quantity]
        found[row, quantity] = ess_by_fft(slow)
    np.minimum(found[2], found[3], out=found[2])
    return found[:3]


def _ess_mean_block(block: np.ndarray) -> np.ndarray:
    return _ess(_deviations(block)[0], block.shape)


def _mcse_block(block: np.ndarray) -> list[np.ndarray]:
    deviations, unit = _deviations(block)
    squares = deviations**2
    size, variance, spread = squares.shape[1], squares.mean(axis=1), squares.var(axis=1)
    of_mean = np.sqrt(variance * size / (size - 1) / _ess(deviations, block.shape))
    of_variance = np.where(spread == 0, 0.0, np.sqrt(spread / _ess(squares, block.shape)))
    return [unit * of_mean, unit * of_variance / (2 * np.sqrt(variance))]


def _split(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chains, length, count = block.shape
    values, keys = np.empty((count, chains * length)), np.empty((count, chains * length), np.int64)
    split_chains(block, values, keys)
    return values, keys


def _deviations(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each quantity less its mean, in a unit that keeps fourth powers in range, and that unit."""
    values, _ = _split(block)
    low, high = values.min(axis=1), values.max(axis=1)
    unit = np.where(low < high, np.maximum(high, -low), np.nan)
    values /= unit[:, None]
    values -= values.mean(axis=1, keepdims=True)
    return values, unit


def _ess(values: np.ndarray, block_shape: tuple[int, ...]) -> np.ndarray:
    """The effective sample size of each row of `values`, laid out as by `split_chains`."""
    chains, length, count = block_shape
    halves = np.ascontiguousarray(values[:, : 2 * chains * (length // 2)])
    series, sizes = halves.reshape(count, 2 * chains, -1), np.empty(count)
    ess_of_each(series, sizes)
    for quantity in np.flatnonzero(sizes == UNFINISHED):
        sizes[quantity] = ess_by_fft(series[quantity])
    return sizes


@functools.lru_cache(maxsize=4)
def _normal_scores(size: int) -> np.ndarray:
    """Blom's normal scores of the ranks 1, 1.5, 2, ..., `size`. Ties make the half ranks."""
    ranks = 1 + np.arange(size - 1) / 2
    lower = np.fromiter(map(NormalDist().inv_cdf, ((ranks - 3 / 8) / (size + 1 / 4)).data), float)
    return np.concatenate([lower, [0.0], -lower[::-1]])
