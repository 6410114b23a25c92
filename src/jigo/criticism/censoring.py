"""Censoring simulated data as the data were censored.

Survival data give the censoring time of a censored row alone, and the model has no limit for the
others. All that is known of their limits is that they lie beyond the rows' values. So each is drawn
from the Kaplan-Meier estimate of the censoring distribution, given that: the conditional bootstrap.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from jigo.distributions import Censored
from jigo.ir import Observation


@dataclass(frozen=True, eq=False)
class _KaplanMeier:
    """The Kaplan-Meier estimate of the right-censoring distribution of `sign` times the values.

    Attributes:
        times: the distinct censoring times, and then infinity.
        survival: the chance that a limit lies beyond each finite one of them.
        beyond: for each row, the chance that a limit lies beyond its value.
    """

    sign: int
    censored: np.ndarray
    times: np.ndarray
    survival: np.ndarray
    beyond: np.ndarray

    @classmethod
    def of(cls, sign: int, values: np.ndarray, limits: np.ndarray) -> Self | None:
        """None unless the censored rows alone have limits within the range of the data."""
        y, limits = sign * values, sign * limits
        censored = y >= limits
        if censored.all() or not censored.any() or limits[~censored].min() <= y.max():
            return None
        times, counts = np.unique(y[censored], return_counts=True)
        survival = np.cumprod(1 - counts / (len(y) - np.searchsorted(np.sort(y), times)))
        beyond = np.r_[1, survival][np.searchsorted(times, y, "right")]
        return cls(sign, censored, np.r_[times, np.inf], survival, beyond)

    def apply(self, sets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = np.searchsorted(-self.survival, -self.beyond * rng.random(sets.shape), "right")
        limits = np.where(self.censored, np.inf, self.times[drawn])
        return self.sign * np.minimum(self.sign * sets, limits)


@dataclass(frozen=True, eq=False)
class Censoring:
    """The censoring limits that the data leave unknown, for the rows that are not missing."""

    sides: list[_KaplanMeier]

    @classmethod
    def of(cls, site: Observation) -> Self | None:
        """None if the outcome is not censored, or states the limits of every row."""
        distribution, y = site.distribution, np.asarray(site.value)
        sides: list[_KaplanMeier] = []
        present = ~np.isnan(y)
        while isinstance(distribution, Censored):
            for sign, limits in (-1, distribution.low), (1, distribution.high):
                if isinstance(limits, np.ndarray):
                    limits = np.broadcast_to(limits, y.shape)[present]
                    sides += filter(None, [_KaplanMeier.of(sign, y[present], limits)])
            distribution = distribution.dist
        return cls(sides) if sides else None

    @property
    def censored(self) -> np.ndarray:
        return np.logical_or.reduce([side.censored for side in self.sides])

    def apply(self, sets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Data sets of shape (set, row), censored also in the rows that had no limit."""
        for side in self.sides:
            sets = side.apply(sets, rng)
        return sets
