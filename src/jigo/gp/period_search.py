"""The search over periods, in which the marginal likelihood has a narrow peak at each candidate.

The periodogram's highest peak may be a harmonic, an alias or a drift. So several of its peaks, and
then multiples and fractions of the best, are each optimised and compared by their likelihood.
"""

import math
from collections.abc import Iterable

import numpy as np

from jigo.gp.lbfgs import Maximum
from jigo.gp.objective import MarginalLikelihood, TrainingData
from jigo.gp.periodogram import FEWEST_CYCLES, Periodogram
from jigo.gp.search_space import FittedPeriod, SearchSpace

#: Repeated, these lead from any low harmonic or multiple to the period.
_RATIOS = (2, 3, 5, 7, 1 / 2, 1 / 3)
#: The tolerance of each candidate's ascent, and the gain for which it replaces the best so far.
_TOLERANCE, _GAIN = 0.1, 0.3
_MOST_ROUNDS = 4


def try_peaks(objective: MarginalLikelihood, best: Maximum, data: TrainingData) -> Maximum:
    """`best`, or a better fit at another peak of the periodogram of all the `data`."""
    space = objective.space
    for period in space.periods:
        if period.given:
            continue
        peaks = _periodogram(space, period, best.point, data).peaks(*period.limits)
        for value in peaks:
            if abs(period.span / value - period.span / _value(space, period, best)) > 0.5:
                starts = [
                    space.with_period(p, period, value) for p in space.first_starts(best.point)
                ]
                best = _better(objective, period, best, starts)
    return best


def try_multiples(objective: MarginalLikelihood, best: Maximum) -> Maximum:
    """`best`, or a better fit at a multiple or a fraction of one of its periods."""
    space = objective.space
    for period in space.periods:
        for _ in range(_MOST_ROUNDS):
            last = best
            for ratio in _RATIOS:
                # Another term may have absorbed what the period missed, so one start is fresh.
                points = space.off_plateaus(last.point), space.with_periods_of(last.point)
                value = ratio * _value(space, period, last)
                if _allowed(period, value):
                    starts = [space.with_period(point, period, value, ratio) for point in points]
                    best = _better(objective, period, best, starts)
            if best is last:
                break
    return best


def try_subharmonics(objective: MarginalLikelihood, best: Maximum) -> Maximum:
    """A cheaper `try_multiples` for many rows, of only those that the periodogram supports."""
    space = objective.space
    for period in space.periods:
        periodogram = _periodogram(space, period, best.point, objective.data)
        for ratio in (2, 3, 2):
            value = ratio * _value(space, period, best)
            harmonics = (value / k for k in range(1, 2 * ratio) if k != ratio)
            if _allowed(period, value) and any(map(periodogram.shows, harmonics)):
                start = space.with_period(space.off_plateaus(best.point), period, value, ratio)
                best = _better(objective, period, best, [start])
    return best


def _better(
    objective: MarginalLikelihood, period: FittedPeriod, best: Maximum, starts: Iterable[np.ndarray]
) -> Maximum:
    def score(maximum: Maximum) -> float:
        # On a grid, P and P/k may sort the rows into the same phases. The tie goes to P.
        value = _value(objective.space, period, maximum)
        return maximum.value + math.log(min(value, period.span / FEWEST_CYCLES))

    found = max((objective.maximise(start, _TOLERANCE) for start in starts), key=score)
    return found if score(found) > score(best) + _GAIN else best


def _allowed(period: FittedPeriod, value: float) -> bool:
    return period.limits[0] <= value <= min(period.limits[1], period.span / FEWEST_CYCLES)


def _value(space: SearchSpace, period: FittedPeriod, maximum: Maximum) -> float:
    return float(space.values(maximum.point)[period.coordinate])


def _periodogram(
    space: SearchSpace, period: FittedPeriod, point: np.ndarray, data: TrainingData
) -> Periodogram:
    return Periodogram(data.X, data.y, period.column, space.other_periods(point, period))
