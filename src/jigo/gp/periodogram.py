"""Candidate periods, from the periodogram of the outcomes less trends of several flexibilities."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft

_FEWEST_INPUTS = 8
#: A period must repeat this many times within the data.
FEWEST_CYCLES = 1.5
_MOST_CYCLES, _CYCLES_FOR_EACH_INPUT = 2**17, 20
#: Power is scaled by frequency to this power, so that of equal aliases the longest period leads.
_TILT = -0.05
#: Bins in the shortest cycle, and frequencies within the width of a peak.
_BINS, _OVERSAMPLING = 6, 6
#: Harmonics of each other period that are removed.
_HARMONICS = 8
_MOST_PEAKS = 5
#: The background of a peak is the median power within this many cycles of it.
_BACKGROUND = 15
#: Noise exceeds this multiple of its median power with a probability of 2⁻¹⁴.
_SIGNIFICANT = 14.0


class Periodogram:
    """Schuster's periodogram along one column, by an FFT of the residuals summed in fine bins.

    The residuals are those of a regression on the other columns, on the harmonics of the `others`,
    which are pairs of a column and a period, and on a trend. A slow drift hides a weak cycle from
    a stiff trend, and a flexible one absorbs a long cycle, so several are tried.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray, column: int, others: Sequence[tuple[int, float]]
    ) -> None:
        x = X[:, column] - X[:, column].min()
        distinct, self.span = np.unique(x), float(x.max())
        self._powers: list[np.ndarray] = []
        if len(distinct) < _FEWEST_INPUTS:
            return
        # This is Nyquist's limit on a grid. Uneven inputs also show shorter periods.
        most = self.span / (2 * np.quantile(np.diff(distinct), 0.25))
        most = min(most, _CYCLES_FOR_EACH_INPUT * len(distinct), _MOST_CYCLES)
        bins = math.ceil(_BINS * most)
        length = fft.next_fast_len(_OVERSAMPLING * bins, real=True)
        self._cycles = np.arange(round(most * length / bins) + 2) * (bins / length)
        places = np.rint(x * (bins / self.span)).astype(int)
        for residual in _residuals(x / self.span, y, _regressors(X, column, others)):
            spectrum = fft.rfft(np.bincount(places, residual), length)
            power = np.abs(spectrum[: len(self._cycles)]) ** 2
            self._powers.append(power * (1 + self._cycles) ** _TILT)

    def peaks(self, low: float, high: float) -> list[float]:
        """Periods within limits: the highest peak, then those furthest above their background."""
        found: list[tuple[float, int]] = []
        for power in self._powers:
            cycles = self._cycles
            allowed = (cycles >= max(FEWEST_CYCLES, self.span / high)) & (cycles * low <= self.span)
            padded = np.pad(power * allowed, 1)
            tops = np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:]))
            for top in tops[np.argsort(-power[tops])[:3]]:
                found.append((-self._contrast(power, top) if found else -np.inf, top))
        distinct: list[float] = []
        for _, top in sorted(found):
            if all(abs(self._cycles[top] - other) > 0.5 for other in distinct):
                distinct.append(self._cycles[top])
        return [self.span / cycles for cycles in distinct[:_MOST_PEAKS]]

    def shows(self, period: float) -> bool:
        """Whether the power at that period is more than noise."""
        if not self._powers:
            return False
        at = round(self.span / period / self._cycles[1])
        return at < len(self._cycles) and any(
            self._contrast(power, at) > _SIGNIFICANT for power in self._powers
        )

    def _contrast(self, power: np.ndarray, at: int) -> float:
        reach = _BACKGROUND * _OVERSAMPLING
        return power[at] / (np.median(power[max(at - reach, 0) : at + reach]) + 1e-300)


def _regressors(X: np.ndarray, column: int, others: Sequence[tuple[int, float]]) -> np.ndarray:
    """Unit-scale columns, the most useful first, and no more than a third as many as the rows."""
    spread = X.std(axis=0)
    unit = (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1.0)
    rest = np.delete(unit, column, axis=1).T
    waves = (
        wave((X[:, c] - X[0, c]) * (2 * math.pi * harmonic / period))
        for harmonic in range(1, _HARMONICS + 1)
        for c, period in others
        for wave in (np.cos, np.sin)
    )
    trend = [unit[:, column] ** power for power in range(3)]
    columns = itertools.chain(trend, rest, waves, rest**2)
    return np.column_stack(list(itertools.islice(columns, max(len(X) // 3, len(trend)))))


def _residuals(x: np.ndarray, y: np.ndarray, regressors: np.ndarray) -> Iterator[np.ndarray]:
    """What the regression leaves of y, then that less cubic splines of 4, 16, 64, ... pieces."""
    from scipy.interpolate import make_lsq_spline

    def unexplained(values: np.ndarray) -> np.ndarray:
        return values - regressors @ np.linalg.lstsq(regressors, values, rcond=1e-6)[0]

    yield (residual := unexplained(y - y.mean()))
    distinct, index, counts = np.unique(x, return_inverse=True, return_counts=True)
    pieces = 4
    while pieces <= min(len(distinct) / 6, 4096):
        ends = distinct[np.linspace(0, len(distinct) - 1, pieces + 1).astype(int)]
        means = np.bincount(index, residual) / counts
        trend = make_lsq_spline(distinct, means, np.pad(ends, 3, "edge"), w=np.sqrt(counts))
        # A drift leaks into the regression, so that is repeated without it.
        yield (residual := unexplained(residual - trend(distinct)[index]))
        pieces *= 4
