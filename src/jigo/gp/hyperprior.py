"""The default prior on hyperparameters, under which predictions from few rows are averaged.

It is a density of u = log(value / data-scaled value), so it is the same in any units. Student's t
tails let clear data overrule it. A hyperparameter with a prior of the user's keeps that one.
"""

import numpy as np
from scipy.special import expit

from jigo.gp.search_space import SearchSpace

_DEGREES = 4.0
#: By role, the centre and scale of the mean of u over the inputs.
_COMMON = {"length": (0.5, 1.2), "number": (0.0, 1.2), "variance": (0.0, 1.5), "slope": (-1.0, 1.5)}
#: The scale of each input's u about that mean.
_BETWEEN_INPUTS = 1.0
#: A period's coordinate shifts the phase by about a third of a cycle over the data.
_PERIOD_SCALE = 10.0
#: The noise variance has a density ∝ variance^(power − 1) below its knee, so that little noise
#: needs evidence but no noise is possible, and a tail of the second power above.
_NOISE_POWER, _NOISE_KNEE, _NOISE_TAIL = 0.7, 3.0, 2.0


def log_hyperprior(space: SearchSpace, point: np.ndarray) -> tuple[float, np.ndarray]:
    """The log density, up to a constant, and its gradient, at a point of `space`."""
    total, gradient = 0.0, np.zeros(len(point))
    values, slopes = space.values(point), space.slopes(point)
    for entry, where in space.coordinates:
        if entry.prior is not None:
            # The objective has its density for the value, which the Jacobian makes the point's.
            total += np.log(slopes[where]).sum()
            gradient[where] = slopes[where] / values[where] * (1 + (entry.role == "period"))
            continue
        u = np.log(values[where] / space.neutral[where])
        if entry.role == "period":
            value, gradient[where] = _student(point[where], _PERIOD_SCALE)
        elif entry.role == "noise":
            drop = _NOISE_POWER + _NOISE_TAIL
            value = (_NOISE_POWER * u - drop * np.logaddexp(0, u - _NOISE_KNEE)).sum()
            gradient[where] = _NOISE_POWER - drop * expit(u - _NOISE_KNEE)
        else:
            centre, scale = _COMMON[entry.role]
            common, by_mean = _student(u.mean() - centre, scale)
            value, by_input = _student(u - u.mean(), _BETWEEN_INPUTS)
            value += common
            gradient[where] = by_input + (by_mean - by_input.sum()) / len(u)
        total += value
    return total, gradient


def _student(x: np.ndarray, scale: float) -> tuple[float, np.ndarray]:
    width = _DEGREES * scale**2
    value = -0.5 * (_DEGREES + 1) * np.log1p(x * x / width).sum()
    return value, -(_DEGREES + 1) * x / (width + x * x)
