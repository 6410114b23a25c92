"""The predictive distribution from outputs of shape (draws, rows, outputs), and its calibration."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jigo.nn.bnn.likelihoods import noise_sd

#: The level of the intervals that conformal calibration checks.
_LEVEL = 0.95
#: The most that it multiplies a variance by, since with few rows one outlier is the quantile.
_MOST_WIDENING = 4.0
#: Longer odds would round the classes' probabilities to a tie.
_MOST_ODDS = 1e8


class Uncertainty(NamedTuple):
    """For each row: variances for a regression, and entropies in nats for classes."""

    #: From not knowing the function. More data like this row would reduce it.
    epistemic: np.ndarray
    #: From noise in the outcome itself.
    aleatoric: np.ndarray

    @property
    def total(self) -> np.ndarray:
        """The sum of the two parts."""
        return self.epistemic + self.aleatoric


class NoiseCalibration(NamedTuple):
    """The noise variance is scale · v^power, where v is the networks' own, and tails have `df`.

    Networks see smaller errors on their training rows than they will make on new ones, and some
    of the pattern that they find in those errors is chance. `scale` and `power` undo both.
    `spread` multiplies the variance between the draws.
    """

    scale: float = 1.0
    power: float = 1.0
    df: float = 1000.0
    spread: float = 1.0

    def moments(self, outputs: np.ndarray) -> tuple[np.ndarray, Uncertainty]:
        mean, (epistemic, noise) = _moments(outputs)
        return mean, Uncertainty(self.spread * epistemic, self.scale * noise**self.power)

    def half_width(self, prob: float) -> float:
        """Half the width of a central interval, in standard deviations."""
        return np.sqrt(1 - 2 / self.df) * special.stdtrit(self.df, (1 + prob) / 2)


def _moments(outputs: np.ndarray) -> tuple[np.ndarray, Uncertainty]:
    means, noise = outputs[..., 0], np.mean(noise_sd(outputs, np) ** 2, axis=0)
    return means.mean(axis=0), Uncertainty(means.var(axis=0, ddof=1), noise)


def log_student(residual: np.ndarray, variance: np.ndarray, df: float) -> np.ndarray:
    """The log density of a Student t with this variance."""
    width = variance * (df - 2)
    constant = special.betaln(df / 2, 0.5) + 0.5 * np.log(width)
    return -0.5 * (df + 1) * np.log1p(residual**2 / width) - constant


def calibrate_noise(
    outputs: np.ndarray, y: np.ndarray, perturbed: bool = False
) -> NoiseCalibration:
    """Maximise the held-out likelihood, under priors that matter only with few rows.

    The draws of one `perturbed` network have a spread that its dropout rate or prior sets, whatever
    its errors are, so that is calibrated too.
    """
    mean, (epistemic, noise) = _moments(outputs)
    centre, residual = np.log(noise).mean(), y - mean
    prior_mean, prior_sd = (0, 0.6 if perturbed else 1, 0.1, 0), (1.5, 0.3, 0.1, 1)

    def calibration(point: np.ndarray) -> NoiseCalibration:
        shift, power, tail, log_spread = map(float, point)
        scale = math.exp(shift + (1 - power) * centre)
        return NoiseCalibration(scale, power, 1 / tail, math.exp(log_spread * perturbed))

    def variance(found: NoiseCalibration) -> np.ndarray:
        return found.spread * epistemic + found.scale * noise**found.power

    def cost(point: np.ndarray) -> float:
        found = calibration(point)
        fit = log_student(residual, variance(found), found.df).sum()
        return (0.5 * np.sum(((point - prior_mean) / prior_sd) ** 2) - fit) / len(y)

    bounds = (-10, 20), (0, 1.5), (1e-3, 1 / 3), (-9, 9)
    found = calibration(optimize.minimize(cost, np.array(prior_mean), bounds=bounds).x)
    if not perturbed:
        return found
    factor = _widening(residual**2 / (variance(found) * found.half_width(_LEVEL) ** 2))
    return found._replace(scale=factor * found.scale, spread=factor * found.spread)


def _widening(scores: np.ndarray) -> float:
    """A factor for the variance, from squared residuals in units of the interval's half-width.

    The first part is the quantile of split conformal prediction. The rows have also chosen the
    epoch and the calibration, and the second part is Akaike's allowance for that optimism.
    """
    rows = len(scores)
    level = min(_LEVEL * (rows + 1) / rows, 1)
    quantile = np.quantile(scores, level, method="interpolated_inverted_cdf")
    return float(np.clip(quantile, 1, _MOST_WIDENING)) * (1 + 4 / rows)


def log_probabilities(
    outputs: np.ndarray, temperature: float, odds: np.ndarray | float = 0.0
) -> np.ndarray:
    """The log of the draws' mean probabilities: (rows, classes).

    A row has these `odds` of being outside the training domain, where classes are equally likely.
    """
    each = special.log_softmax(outputs / temperature, axis=-1)
    inside = special.logsumexp(each, axis=0) - np.log(len(outputs))
    odds = np.reshape(np.minimum(odds, _MOST_ODDS), (-1, 1))
    with np.errstate(divide="ignore"):
        return np.logaddexp(inside, np.log(odds / outputs.shape[-1])) - np.log1p(odds)


def entropies(
    outputs: np.ndarray, temperature: float, odds: np.ndarray | float = 0.0
) -> Uncertainty:
    """The mutual information between class and function, and the draws' mean entropy.

    Outside the training domain, which has these `odds`, all the entropy is epistemic.
    """
    each = special.softmax(outputs / temperature, axis=-1)
    aleatoric = special.entr(each).sum(axis=-1).mean(axis=0) / (1 + odds)
    total = special.entr(np.exp(log_probabilities(outputs, temperature, odds))).sum(axis=-1)
    return Uncertainty(np.maximum(total - aleatoric, 0), aleatoric)


def calibrate_temperature(outputs: np.ndarray, y: np.ndarray) -> float:
    """Temperature scaling: the MAP divisor of the logits, under a log-normal prior about 1."""

    def cost(log_temperature: float) -> float:
        fit = log_probabilities(outputs, np.exp(log_temperature))[np.arange(len(y)), y].sum()
        return 0.5 * (log_temperature / 0.3) ** 2 - fit

    return float(np.exp(optimize.minimize_scalar(cost, bounds=(-2, 3), method="bounded").x))


def calibrate_spread(outputs: np.ndarray, y: np.ndarray) -> float:
    """The factor for the draws' distances from their mean logits that held-out rows favour.

    This is the posterior mode of its logarithm, under a prior that is uniform from 0 to 1.
    """
    mean = outputs.mean(axis=0)

    def cost(log_factor: float) -> float:
        found = log_probabilities(mean + np.exp(log_factor) * (outputs - mean), 1.0)
        return -log_factor - found[np.arange(len(y)), y].sum()

    search = {"bounds": (-7, 0), "method": "bounded", "options": {"xatol": 0.02}}
    return float(np.exp(optimize.minimize_scalar(cost, **search).x))
