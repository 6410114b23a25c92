"""From draws of the outputs, (draws, rows, outputs), to a calibrated prediction."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from .likelihoods import noise_sd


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
    """

    scale: float = 1.0
    power: float = 1.0
    df: float = 1000.0

    def moments(self, outputs: np.ndarray) -> tuple[np.ndarray, Uncertainty]:
        mean, (epistemic, noise) = _moments(outputs)
        return mean, Uncertainty(epistemic, self.scale * noise**self.power)


def _moments(outputs: np.ndarray) -> tuple[np.ndarray, Uncertainty]:
    means, noise = outputs[..., 0], np.mean(noise_sd(outputs, np) ** 2, axis=0)
    return means.mean(axis=0), Uncertainty(means.var(axis=0, ddof=1), noise)


def log_student(residual: np.ndarray, variance: np.ndarray, df: float) -> np.ndarray:
    """The log density of a Student t with this variance."""
    width = variance * (df - 2)
    constant = special.betaln(df / 2, 0.5) + 0.5 * np.log(width)
    return -0.5 * (df + 1) * np.log1p(residual**2 / width) - constant


def calibrate_noise(outputs: np.ndarray, y: np.ndarray) -> NoiseCalibration:
    """Maximise the held-out likelihood, under priors that matter only with few rows."""
    mean, (epistemic, noise) = _moments(outputs)
    centre = np.log(noise).mean()

    def calibration(point: np.ndarray) -> NoiseCalibration:
        shift, power, tail = map(float, point)
        return NoiseCalibration(float(np.exp(shift + (1 - power) * centre)), power, 1 / tail)

    def cost(point: np.ndarray) -> float:
        scale, power, df = calibration(point)
        fit = log_student(y - mean, epistemic + scale * noise**power, df).sum()
        return (0.5 * np.sum(((point - (0, 1, 0.1)) / (1.5, 0.3, 0.1)) ** 2) - fit) / len(y)

    bounds = (-10, 20), (0, 1.5), (1e-3, 1 / 3)
    return calibration(optimize.minimize(cost, np.array([0, 1, 0.1]), bounds=bounds).x)


def log_probabilities(outputs: np.ndarray, temperature: float) -> np.ndarray:
    """The log of the draws' mean probabilities: (rows, classes)."""
    each = special.log_softmax(outputs / temperature, axis=-1)
    return special.logsumexp(each, axis=0) - np.log(len(outputs))


def entropies(outputs: np.ndarray, temperature: float) -> Uncertainty:
    """The mutual information between class and weights, and the draws' mean entropy."""
    each = special.softmax(outputs / temperature, axis=-1)
    aleatoric = special.entr(each).sum(axis=-1).mean(axis=0)
    total = special.entr(each.mean(axis=0)).sum(axis=-1)
    return Uncertainty(np.maximum(total - aleatoric, 0), aleatoric)


def calibrate_temperature(outputs: np.ndarray, y: np.ndarray) -> float:
    """The divisor of the logits that held-out rows favour, under a prior around 1."""

    def cost(log_temperature: float) -> float:
        fit = log_probabilities(outputs, np.exp(log_temperature))[np.arange(len(y)), y].sum()
        return 0.5 * (log_temperature / 0.3) ** 2 - fit

    return float(np.exp(optimize.minimize_scalar(cost, bounds=(-2, 3), method="bounded").x))
