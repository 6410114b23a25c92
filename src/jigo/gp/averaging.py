"""Predictions averaged over the posterior of the hyperparameters.

With few rows for each hyperparameter, the maximum of the marginal likelihood fits the noise and
its intervals are too narrow. So the hyperparameters are drawn from their posterior, a fitted mean
is integrated out, and the prediction is the normal with the mean and covariance of the mixture.

With several inputs the likelihood is tempered, to a power that tends to 1 as the rows grow. A
stationary kernel is seldom true of real data, and among many length scales the plain posterior is
too sure of those that suit the sample.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from jigo.data import varies
from jigo.gp import hmc
from jigo.gp.hyperprior import log_hyperprior
from jigo.gp.kernel import Constant, Kernel, Sum
from jigo.gp.lbfgs import curvature, maximise
from jigo.gp.objective import MarginalLikelihood, TrainingData, problem
from jigo.gp.search_space import GPParameters, SearchSpace
from jigo.gp.solvers import Conditioned, Exact, blas_threads, with_jitter

#: With more rows than this for each hyperparameter, or in all, the maximum is used alone.
_ROWS_FOR_EACH, _MOST_ROWS = 40, 1000
_FEWEST_DRAWS, _MOST_DRAWS = 10, 48
#: Above the fewest draws, their Cholesky factors together hold at most this many numbers.
_FACTORS = 2**21
#: The likelihood is tempered no further than this.
_LEAST_POWER = 0.85
#: The prior variance of a fitted mean, in variances of y.
_MEAN_VARIANCE = 10.0


class HyperparameterDraws(NamedTuple):
    """Kernels and noise variances from the posterior, and the normal prior of the mean."""

    kernels: Sequence[Kernel]
    noise_variances: np.ndarray
    mean: float
    mean_variance: float


def draw_count(space: SearchSpace, y: np.ndarray) -> int:
    """How many draws to average over: fewer as the rows grow, and then none."""
    limit = min(_ROWS_FOR_EACH * len(space.bounds), _MOST_ROWS)
    if not space.coordinates or len(y) > limit or not varies(y):
        return 0
    wanted = min(_FEWEST_DRAWS * limit // len(y), _FACTORS // len(y) ** 2, _MOST_DRAWS)
    return max(wanted, _FEWEST_DRAWS)


def draw(
    space: SearchSpace,
    data: TrainingData,
    maximum: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> HyperparameterDraws:
    """Sample the posterior, given the point at which the marginal likelihood is highest."""
    objective, size = MarginalLikelihood(space, data, Exact(), maximum), len(space.neutral)
    mean_variance = _MEAN_VARIANCE * space.y_scale**2 * space.fits_mean
    rows, inputs = len(data.y), max(varies(data.X).sum(), 1)
    power = max(rows / (rows + inputs - 1), _LEAST_POWER)
    low, high = space.bounds[:size].T

    def bounded(x: np.ndarray) -> np.ndarray:
        """A smooth clip. The mean's coordinate stays at zero, the mean of y."""
        point = np.zeros(len(space.bounds))
        point[:size] = low + np.logaddexp(0, x - low) - np.logaddexp(0, x - high)
        return point

    def log_posterior(x: np.ndarray) -> tuple[float, np.ndarray]:
        point = bounded(x)
        process = space.process(point)
        kernel = _with_mean(process.kernel, mean_variance)
        value, gradient = objective.at(point, process._replace(kernel=kernel), power)
        log_prior, by_prior = log_hyperprior(space, point)
        # The clip's slope is expit(x − low) × expit(high − x), times a constant.
        log_slope = -np.logaddexp(0, low - x) - np.logaddexp(0, x - high)
        slope = np.exp(log_slope) * -np.expm1(low - high)
        by_x = (gradient + by_prior)[:size] * slope + expit(low - x) - expit(x - high)
        return value + log_prior + log_slope.sum(), by_x

    free = np.tile([-np.inf, np.inf], (size, 1))
    # The maximum may lie far out on a plateau, or in a mode that the prior makes a minor one.
    starts = maximum[:size], space.with_periods_of(maximum)[:size]
    with objective.threads():
        modes = [maximise(log_posterior, start, free, 1e-3) for start in starts]
        mode = max(modes, key=lambda found: found.value).point
        chain = hmc.sample(log_posterior, mode, curvature(log_posterior, mode, free), count, rng)
    kernels, noise_variances, means = zip(*(space.process(bounded(x)) for x in chain), strict=True)
    return HyperparameterDraws(kernels, np.array(noise_variances), means[0], mean_variance)


def condition(
    draws: HyperparameterDraws, data: TrainingData, mean: float, log_evidence: float
) -> "Averaged":
    """The average over `draws`, as a process about `mean`."""
    members, solver = [], Exact()
    with blas_threads(len(data.y)):
        for kernel, noise_variance in zip(draws.kernels, draws.noise_variances, strict=True):
            process = GPParameters(
                _with_mean(kernel, draws.mean_variance), noise_variance, draws.mean
            )
            plan = solver.plan(kernel, data.X, np.random.default_rng(0))
            members.append(with_jitter(solver.condition, plan, *problem(process, data))[0])
    return Averaged(draws, members, draws.mean - mean, data.y - draws.mean, log_evidence)


@dataclass(frozen=True, eq=False)
class Averaged(Conditioned):
    """The moments of an equal mixture of `members`, whose prior mean is `offset`."""

    draws: HyperparameterDraws
    members: Sequence[Conditioned]
    offset: float
    residual: np.ndarray
    log_evidence: float

    def mean(self, X: np.ndarray) -> np.ndarray:
        total = sum((member.mean(X) for member in self.members), np.zeros(len(X)))
        return self.offset + total / len(self.members)

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._mix((member.moments(X) for member in self.members), np.multiply)

    def covariance(self, X: np.ndarray) -> np.ndarray:
        return self._mix(((m.mean(X), m.covariance(X)) for m in self.members), np.outer)[1]

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Importance weights of 1 / p(row | others, draw) take the row out of the draws too."""
        means, variances = np.swapaxes([member.leave_one_out() for member in self.members], 0, 1)
        weights = softmax(0.5 * ((self.residual - means) ** 2 / variances + np.log(variances)), 0)
        # Truncated importance sampling (Ionides, 2008), so that no one draw decides.
        weights = np.minimum(weights, 1 / math.sqrt(len(weights)))
        mean = np.average(means, 0, weights)
        return self.offset + mean, np.average(variances + (means - mean) ** 2, 0, weights)

    def to_record(self) -> dict[str, Any]:
        vectors = np.array([kernel.flatten()[1] for kernel in self.draws.kernels])
        return {"draws": self.draws._asdict() | {"kernels": vectors}}

    def _mix(self, moments: Iterable[Any], product: Any) -> tuple[np.ndarray, np.ndarray]:
        """The law of total variance by Welford's updates, which hold one member at a time."""
        mean: Any = 0.0
        spread: Any = 0.0
        for count, (member_mean, member_spread) in enumerate(moments, start=1):
            change = member_mean - mean
            mean = mean + change / count
            spread += member_spread
            spread += product(change * (1 - 1 / count), change)
        return self.offset + mean, spread / len(self.members)


def _with_mean(kernel: Kernel, variance: float) -> Kernel:
    return Sum(kernel, Constant(variance)) if variance else kernel
