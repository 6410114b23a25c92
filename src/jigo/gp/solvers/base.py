"""The interface of the solvers, and the jitter and thread limit that they share."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from jigo.errors import ModelError
from jigo.gp.covariance import Covariance
from jigo.gp.kernel import Kernel
from jigo.runtime import single_threaded_blas

#: Fractions of the mean prior variance that are added to the noise, in turn, until one works.
JITTERS = (0.0, 1e-10, 1e-8, 1e-6)
#: A conditional variance below this fraction of the prior variance is mostly rounding error.
SMALLEST_PIVOT = 1e-13
#: Predictions are made for so many rows at a time that a working array has about this many numbers.
BLOCK = 2**21
#: Up to this order, threads gain little, and on a busy machine each call waits for the slowest.
_SMALL_MATRIX = 1000

Result = TypeVar("Result")


class SingularError(ModelError):
    """A covariance matrix could not be factored."""


class Observations(NamedTuple):
    """Inputs (n, d), outcomes less their prior mean (n,), and each row's noise variance (n,)."""

    X: np.ndarray
    residual: np.ndarray
    noise: np.ndarray


class Evidence(NamedTuple):
    """The log marginal likelihood, and its gradients for the kernel, each noise and the mean."""

    value: float
    kernel: np.ndarray
    noise: np.ndarray
    mean: float


class Conditioned(ABC):
    """A zero-mean process given its observations: a frozen dataclass of arrays and a kernel."""

    log_evidence: float

    @abstractmethod
    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The function's mean and variance at each row of X."""

    def mean(self, X: np.ndarray) -> np.ndarray:
        """The mean alone, which some solvers find more quickly."""
        return self.moments(X)[0]

    @abstractmethod
    def covariance(self, X: np.ndarray) -> np.ndarray:
        """The function's covariance among the rows of X."""

    @abstractmethod
    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each observation, given all the others."""

    def to_record(self) -> dict[str, Any]:
        """The solver's choices that `Solver.restore` needs. Factors are computed again."""
        return {}


class Solver(ABC):
    """A way to do the linear algebra. An instance holds settings and never data."""

    name: ClassVar[str]
    #: Whether it approximates, with a plan that is good only near the kernel it was made for.
    approximate: ClassVar[bool] = False

    def memory(self, rows: int) -> int:
        """Roughly how many numbers a fit holds at once, if that can far exceed the data."""
        return 0

    def order(self, rows: int) -> int:
        """The longer side of the largest matrices that it hands to BLAS."""
        return rows

    @abstractmethod
    def plan(self, kernel: Kernel, X: np.ndarray, rng: np.random.Generator) -> Any:
        """What evaluations near `kernel` reuse: a workspace, a sort order or the neighbours."""

    @abstractmethod
    def evidence(self, plan: Any, covariance: Covariance, data: Observations) -> Evidence:
        """The log marginal likelihood. Raises SingularError if it needs jitter."""

    @abstractmethod
    def condition(self, plan: Any, covariance: Covariance, data: Observations) -> Conditioned:
        """The state that predictions need. Raises SingularError if it needs jitter."""

    def restore(
        self, record: dict[str, Any], covariance: Covariance, data: Observations
    ) -> Conditioned:
        """The state of a saved fit, from the record of its `GPRegressor`."""
        plan = self.plan(covariance.kernel, data.X, np.random.default_rng(0))
        return with_jitter(self.condition, plan, covariance, data)[0]


def with_jitter(
    solve: Callable[[Any, Covariance, Observations], Result],
    plan: Any,
    covariance: Covariance,
    data: Observations,
) -> tuple[Result, float]:
    """The result of `solve` with the least of `JITTERS` that works, and that fraction."""
    for jitter in JITTERS:
        noise = data.noise
        if jitter:
            noise = noise + jitter * np.mean(covariance.diagonal(data.X))
        try:
            return solve(plan, covariance, data._replace(noise=noise)), jitter
        except SingularError:
            continue
    raise SingularError(
        f"The covariance matrix of {covariance.kernel} is not positive definite, even with "
        f"{JITTERS[-1]:g} of its variance added to the diagonal. Check that the kernel is a valid "
        "covariance function for this number of inputs, or allow more noise."
    )


def require_pivots(pivots: np.ndarray, variances: Any) -> None:
    """Raise SingularError unless each conditional variance stands clear of rounding error."""
    if not np.all(pivots > SMALLEST_PIVOT * np.abs(variances)):
        raise SingularError


def blas_threads(order: int) -> contextlib.AbstractContextManager[None]:
    """Holds BLAS to one thread, unless the matrices to be factored have a large `order`."""
    return single_threaded_blas() if order <= _SMALL_MATRIX else contextlib.nullcontext()
