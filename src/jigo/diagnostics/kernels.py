"""The compiled loops behind `diagnostics`: ranks from one sort, and autocovariances.

Geyer's rule stops after a handful of lags on chains that mix well, so lags are computed only until
it does. After `DIRECT_LAGS` the answer is `UNFINISHED`, and the caller turns to `ess_by_fft`.

These share one file because Numba's cache notices changes only in the file of the entry point.
"""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np

from jigo.runtime import cached

TAIL_PROBABILITY = 0.05
UNFINISHED = -1.0
# About as many lags as can be summed directly in the time of one FFT.
DIRECT_LAGS = 256

# Without wrappers for calls from Python, a function compiles sooner.
_INTERNAL: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_helper = numba.njit(**_INTERNAL)
# Sums vectorise only if they may be reordered. These flags leave NaN and infinities alone.
_summing = numba.njit(fastmath={"reassoc", "contract"}, **_INTERNAL)
# Numba checks a signed index for wrapping around, which stops a loop from vectorising.
_unsigned: Any = np.uint64


@cached
def split_chains(draws: np.ndarray, values: np.ndarray, keys: np.ndarray) -> None:
    """Copy `draws` of shape (chain, draw, quantity) to one row of `values` for each quantity.

    A row holds the half chains end to end, then any middle draws that belong to neither half.
    A quantity with a non-finite draw becomes all zeros, so it is undefined as a constant is.

    `keys` receives integers that sort as the values do, except that their lowest bits hold the
    position. NumPy sorts those several times faster than it can argsort.
    """
    chains, length, count = draws.shape
    half, mask = length // 2, _position_mask(chains * length)
    for chain in range(chains):
        for quantity in range(count):
            start = 2 * half * chain
            for draw in range(half):
                later = draws[chain, _unsigned(length - half + draw), quantity]
                values[quantity, _unsigned(start + draw)] = draws[chain, draw, quantity]
                values[quantity, _unsigned(start + half + draw)] = later
            if length % 2:
                values[quantity, 2 * half * chains + chain] = draws[chain, half, quantity]
    for quantity in range(count):
        finite = True
        for position in range(chains * length):
            finite &= abs(values[quantity, position]) < math.inf
        for position in range(chains * length):
            value = values[quantity, position] if finite else 0.0
            values[quantity, position] = value
            bits = np.float64(value).view(np.int64)
            keys[quantity, position] = (bits ^ bits >> 63 & (2**63 - 1)) & ~mask | position


@cached
def diagnose_sorted(
    values: np.ndarray, keys: np.ndarray, scores: np.ndarray, series: np.ndarray, found: np.ndarray
) -> None:
    """Diagnose each row of `values`, given its sorted `keys` and the table of normal `scores`.

    `series`, of shape (quantity, half chain, draw), receives the normal scores of the draws. The
    rows of `found` receive R-hat, the ESS of the bulk and of each tail, and for each tail the
    highest score at or below its quantile.
    """
    count, chains, length = series.shape
    total, size = values.shape[1], chains * length
    ordered, order = np.empty(total), np.empty(total, np.uint32)
    distances, folded_order = np.empty(size), np.empty(size, np.uint32)
    centred = np.empty((chains, length + 3))
    for quantity in range(count):
        _read_order(values[quantity], keys[quantity], ordered, order)
        low, high = _quantile(ordered, TAIL_PROBABILITY), _quantile(ordered, 1 - TAIL_PROBABILITY)
        if total > size:
            _drop_middle_draws(ordered, order, size)
        if ordered[0] == ordered[size - 1]:
            for row in range(len(found)):
                found[row, quantity] = math.nan
            continue

        normal = series[quantity]
        _fold(ordered, order, distances, folded_order)
        _assign_scores(distances, folded_order, scores, normal)
        between, within = _centre(normal, centred)
        folded_ratio = between / within
        _assign_scores(ordered, order, scores, normal)
        between, within = _centre(normal, centred)
        # Folding can leave a constant, whose ratio is NaN and loses this comparison.
        ratio = folded_ratio if folded_ratio > between / within else between / within
        found[0, quantity] = math.sqrt(ratio + (length - 1) / length)
        found[1, quantity] = _ess_of_centred(centred, between)

        for tail, quantile in enumerate((low, high)):
            below = _count_up_to(ordered, size, quantile)
            # An indicator and its complement have one ESS, so the rarer serves.
            rarer = order[:below] if 2 * below < size else order[below:size]
            # A quantile on an atom at the edge of the draws is the same in every one of them.
            found[2 + tail, quantity] = (
                _ess_of_indicator(rarer, chains, length) if len(rarer) else size
            )
            found[4 + tail, quantity] = normal.flat[order[max(below - 1, 0)]]


def ess_by_fft(series: np.ndarray) -> float:
    """The effective sample size from all lags at once, in O(n log n) time."""
    chains, length = series.shape
    means = series.mean(axis=1, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(series - means, padded)
    products = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=0))
    return _geyer(products, length, means.var(ddof=1), chains, length)


@cached
def ess_of_each(series: np.ndarray, sizes: np.ndarray) -> None:
    """Fill `sizes` from `series` of shape (quantity, chain, draw)."""
    count, chains, length = series.shape
    centred = np.empty((chains, length + 3))
    for quantity in range(count):
        between, _ = _centre(series[quantity], centred)
        sizes[quantity] = _ess_of_centred(centred, between)


@_helper
def _position_mask(size: int) -> int:
    mask = 1
    while mask < size:
        mask = 2 * mask + 1
    return mask


@_helper
def _read_order(
    values: np.ndarray, keys: np.ndarray, ordered: np.ndarray, order: np.ndarray
) -> None:
    """Fill `ordered` with the sorted values and `order` with their positions."""
    size, mask = len(values), _position_mask(len(values))
    for rank in range(size):
        position = _unsigned(keys[rank] & mask)
        order[rank], ordered[rank] = position, values[position]
    inverted = False
    for rank in range(size - 1):
        inverted |= ordered[rank] > ordered[rank + 1]
    # Values that differ only in the bits given up to the position may still be out of order.
    start = 0
    while inverted and start < size:
        stop = start + 1
        while stop < size and keys[stop] | mask == keys[start] | mask:
            stop += 1
        gap = stop - start
        while gap > 1:  # Shell sort, since one run may hold every draw.
            gap = max(gap * 5 // 11, 1)
            for rank in range(start + gap, stop):
                while rank >= start + gap and ordered[rank - gap] > ordered[rank]:
                    ordered[rank - gap], ordered[rank] = ordered[rank], ordered[rank - gap]
                    order[rank - gap], order[rank] = order[rank], order[rank - gap]
                    rank -= gap
        start = stop


@_helper
def _quantile(ordered: np.ndarray, probability: float) -> float:
    place = (len(ordered) - 1) * probability
    rank = int(place)
    return ordered[rank] + (place - rank) * (ordered[rank + 1] - ordered[rank])


@_helper
def _count_up_to(ordered: np.ndarray, size: int, limit: float) -> int:
    low, high = 0, size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] <= limit else (low, middle)
    return low


@_helper
def _drop_middle_draws(ordered: np.ndarray, order: np.ndarray, size: int) -> None:
    kept = 0
    for rank in range(len(order)):
        if order[rank] < size:
            ordered[kept], order[kept] = ordered[rank], order[rank]
            kept += 1


@_helper
def _fold(
    ordered: np.ndarray, order: np.ndarray, distances: np.ndarray, folded_order: np.ndarray
) -> None:
    """Sort the distances from the median, by merging the draws below it with those above.

    Each step of a merge waits for the last, so two run at once: from the median outward, and from
    the extremes inward.
    """
    size = len(distances)
    left, right, lowest, highest = size // 2 - 1, size // 2, 0, size - 1
    median = ordered[left] / 2 + ordered[right] / 2
    for near in range(size // 2):
        below, above = median - ordered[_unsigned(left)], ordered[_unsigned(right)] - median
        leftward = below <= above
        distances[near] = min(below, above)
        folded_order[near] = order[_unsigned(right + (left - right) * leftward)]
        left, right = left - leftward, right + 1 - leftward

        far = _unsigned(size - 1 - near)
        below, above = median - ordered[_unsigned(lowest)], ordered[_unsigned(highest)] - median
        upward = below > above
        distances[far] = max(below, above)
        folded_order[far] = order[_unsigned(highest + (lowest - highest) * upward)]
        lowest, highest = lowest + upward, highest - 1 + upward


@_helper
def _assign_scores(
    ordered: np.ndarray, order: np.ndarray, scores: np.ndarray, series: np.ndarray
) -> None:
    """Give each draw the normal score of its rank. Ties share the mean of their ranks."""
    flat, size = series.flat, series.size
    # Rejected proposals leave ties at random, so they are listed without a branch.
    tied, count = np.empty(size, np.uint32), 0
    for rank in range(size - 1):
        flat[order[rank]] = scores[_unsigned(2 * rank)]
        tied[_unsigned(count)] = rank
        count += ordered[rank] == ordered[rank + 1]
    flat[order[size - 1]] = scores[-1]
    start = 0
    for index in range(count):
        if index + 1 == count or tied[index + 1] != tied[index] + 1:
            first, last = tied[start], tied[index] + 1
            for rank in range(first, last + 1):
                flat[order[_unsigned(rank)]] = scores[_unsigned(first + last)]
            start = index + 1


@_summing
def _centre(series: np.ndarray, centred: np.ndarray) -> tuple[float, float]:
    """The variance of the chains' means, and the mean of their variances.

    `centred` receives each chain less its mean, followed by three zeros.
    """
    chains, length = series.shape
    grand_mean = between = within = 0.0
    for chain in range(chains):
        mean = 0.0
        for draw in range(length):
            mean += series[chain, draw]
        mean /= length
        for draw in range(length):
            deviation = series[chain, draw] - mean
            centred[chain, draw] = deviation
            within += deviation * deviation
        for draw in range(3):
            centred[chain, length + draw] = 0.0
        step = mean - grand_mean
        grand_mean += step / (chain + 1)
        between += step * (mean - grand_mean)
    return between / (chains - 1), within / (chains * (length - 1))


@_summing
def _ess_of_centred(centred: np.ndarray, between: float) -> float:
    """The effective sample size from the results of `_centre`, four lags to a pass."""
    chains, length = centred.shape[0], centred.shape[1] - 3
    products = np.empty(DIRECT_LAGS)
    for lag in range(0, DIRECT_LAGS, 4):
        first = second = third = fourth = 0.0
        for chain in range(chains):
            for draw in range(length - lag):
                value = centred[chain, draw]
                first += value * centred[chain, _unsigned(draw + lag)]
                second += value * centred[chain, _unsigned(draw + lag + 1)]
                third += value * centred[chain, _unsigned(draw + lag + 2)]
                fourth += value * centred[chain, _unsigned(draw + lag + 3)]
        products[lag], products[lag + 1] = first, second
        products[lag + 2], products[lag + 3] = third, fourth
        size = _geyer(products, lag + 4, between, chains, length)
        if size != UNFINISHED:
            break
    return size


@_helper
def _ess_of_indicator(positions: np.ndarray, chains: int, length: int) -> float:
    """The effective sample size of a series that is 1 at the flat `positions` and 0 elsewhere.

    The series is packed 64 draws to a word, so that a sum of products is a count of bits.
    """
    words = (length + 63) // 64
    bits = np.zeros((chains, words + DIRECT_LAGS // 64 + 1), np.uint64)
    ones = np.zeros(chains)
    for position in positions:
        chain, draw = (
            _unsigned(position) // _unsigned(length),
            _unsigned(position) % _unsigned(length),
        )
        bits[chain, draw // _unsigned(64)] |= _unsigned(1) << draw % _unsigned(64)
        ones[chain] += 1
    between = squared_means = 0.0
    for chain in range(chains):
        between += ((ones[chain] - len(positions) / chains) / length) ** 2 / (chains - 1)
        squared_means += (ones[chain] / length) ** 2

    # With mean m, sum (x[t] - m)(x[t + lag] - m) is the count of pairs, less (length + lag) m**2,
    # plus m for each 1 among the first `lag` draws and among the last `lag`.
    products = np.empty(DIRECT_LAGS)
    ends = 0.0
    for lag in range(DIRECT_LAGS):
        skip, shift, pairs = lag // 64, _unsigned(lag % 64), 0
        for chain in range(chains):
            for word in range(words):
                later = bits[chain, _unsigned(word + skip)] >> shift
                later |= bits[chain, _unsigned(word + skip + 1)] << _unsigned(1) << (63 - lag % 64)
                pairs += _count_bits(bits[chain, word] & later)
        products[lag] = pairs - (length + lag) * squared_means + ends
        if lag % 2:
            size = _geyer(products, lag + 1, between, chains, length)
            if size != UNFINISHED:
                return size
        for chain in range(chains):
            for draw in (lag, length - 1 - lag):
                bit = bits[chain, draw // 64] >> _unsigned(draw % 64) & _unsigned(1)
                ends += bit * ones[chain] / length
    return UNFINISHED


@_helper
def _count_bits(word: Any) -> int:
    """LLVM recognises this loop and emits a single instruction."""
    count = 0
    while word:
        word &= word - _unsigned(1)
        count += 1
    return count


@cached
def _geyer(products: np.ndarray, known: int, between: float, chains: int, length: int) -> float:
    """Geyer's initial monotone sequence estimator, with the conventions of Stan and ArviZ.

    `products[lag]` is the sum over all chains of centred draws `lag` apart, for `lag < known`.
    Pairs of autocorrelations are summed while they stay positive, each capped by the one before.
    """
    size = chains * length
    scale = 1 / (products[0] + size * between)
    offset = 1 - products[0] * length / (length - 1) * scale
    total, cap = 0.0, math.inf
    for lag in range(0, known - 1, 2):
        even = offset + products[lag] * scale if lag else 1.0
        pair = even + offset + products[lag + 1] * scale
        if math.isnan(pair):
            return math.nan
        if pair <= 0 or lag + 4 >= length:
            time = 2 * total - 1 + (even if even > 0 or pair >= 0 else 0.0)
            return size / max(time, 1 / math.log10(size))
        cap = min(cap, pair)
        total += cap
    return UNFINISHED
