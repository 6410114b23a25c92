"""Gaussian-process regression as a scikit-learn estimator."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special
from scipy.linalg import lapack
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jigo.data import as_floats, atomic, read_inputs, read_outcomes
from jigo.errors import ModelError
from jigo.gp import averaging
from jigo.gp.averaging import Averaged
from jigo.gp.covariance import Covariance
from jigo.gp.fitting import fit
from jigo.gp.hyperparameters import Fixed, checked
from jigo.gp.inputs import as_variances
from jigo.gp.kernel import Kernel, require_kernel
from jigo.gp.kernels import Matern
from jigo.gp.objective import TrainingData, problem
from jigo.gp.search_space import GPParameters, SearchSpace
from jigo.gp.solvers import (
    SOLVERS,
    Conditioned,
    Solver,
    StateSpace,
    blas_threads,
    state_space_solver,
)
from jigo.gp.stored_kernels import CATALOGUE, own_parts, unpack_kernel
from jigo.runtime import (
    generator,
    require_choice,
    require_count,
    require_memory,
    require_probability,
)
from jigo.storage import Record, StorableEstimator, Tree, choose

#: A kernel of the user's own is recognised by its values among this many training rows.
_PROBE_ROWS = 8


class LeftOutPredictions(NamedTuple):
    """For each training row, the prediction from all the others and its log density there."""

    mean: np.ndarray
    sd: np.ndarray
    log_predictive: np.ndarray


@dataclass(eq=False, repr=False)
class GPRegressor(RegressorMixin, StorableEstimator):
    """y = mean + f(X) + noise, where f is a Gaussian process. Nothing needs scaling first.

    With few rows for each hyperparameter, predictions average over the hyperparameters' posterior.

    Args:
        kernel: the covariance of f. The default is `Matern()`, with a length scale for each input.
        noise_variance: given like a kernel's hyperparameter. Zero, or an array with a variance
            for each row, is known and not fitted.
        mean: a known constant mean. The default fits one.
        optimize: whether to maximise the marginal likelihood. If not, the starts are kept.
        restarts: how many more starts to try after the first.
        solver: "auto", "exact", "state_space", "vecchia", "sgpr", or a solver with settings.
        random_state: for subsets, orderings, hyperparameter draws, and restarts after the third.

    Attributes:
        kernel_, noise_variance_, mean_: the best hyperparameters, in the data's units.
        kernel_draws_, noise_variance_draws_: those that predictions average over. With many rows
            they hold the best alone.
        log_marginal_likelihood_: the log density of y under them, as the solver has it.
        solver_: the name of the solver that was used.
        jitter_: the fraction of the prior variance that had to be added to the noise, mostly 0.
    """

    _FITTED = (
        *("X_train", "y_train", "known_noise"),
        *("noise_variance", "mean", "solver", "jitter", "log_marginal_likelihood"),
    )
    _CATALOGUE = CATALOGUE

    kernel: Kernel | None = None
    _: KW_ONLY
    noise_variance: Any = None
    mean: float | None = None
    optimize: bool = True
    restarts: int = 3
    solver: str | Solver = "auto"
    random_state: Any = 0

    @atomic
    def fit(self, X: Any, y: Any, known_noise: Any = None) -> Self:
        """Fit to the rows of X. `known_noise` is a variance for each, on top of the shared one."""
        X = read_inputs(self, X, reset=True, order="C", copy=True)
        y = read_outcomes(self, y, len(X))
        require_count("restarts", self.restarts, 0)
        known = as_variances(0.0 if known_noise is None else known_noise, len(X), "known_noise")
        noise = self.noise_variance
        stated = noise.value if isinstance(noise, Fixed) else noise
        if np.ndim(stated) or (np.isscalar(stated) and stated == 0):
            known, noise = known + as_variances(stated, len(X), "noise_variance"), Fixed(0.0)
        else:
            noise = checked(noise, "variance", "noise_variance")
        kernel = self._kernel()
        with blas_threads(len(y)):
            space = SearchSpace(kernel, noise, self._mean(), X, y)
        restarts = self.restarts if self.optimize else None
        rng = generator(self.random_state, "random_state")
        result = fit(
            space, TrainingData(X, y, known), self._solver(space.start.kernel, X), restarts, rng
        )

        self.kernel_, self.noise_variance_, self.mean_ = result.process
        self.solver_, self.jitter_ = result.solver.name, result.jitter
        self.conditioned_ = result.conditioned
        self.log_marginal_likelihood_ = result.conditioned.log_evidence
        self.X_train_, self.y_train_, self.known_noise_ = X, y, known
        return self

    @property
    def kernel_draws_(self) -> tuple[Kernel, ...]:
        state = self.conditioned_
        return tuple(state.draws.kernels) if isinstance(state, Averaged) else (self.kernel_,)

    @property
    def noise_variance_draws_(self) -> np.ndarray:
        state = self.conditioned_
        if isinstance(state, Averaged):
            return state.draws.noise_variances
        return np.array([self.noise_variance_])

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, *, noise: Any = True
    ) -> Any:
        """The mean at each row, with the sd or the covariance of new observations if asked.

        With `noise=False` those are the latent function's. `noise` may also be the known variance
        of each new row; True takes the average of the training rows' known variances.
        """
        check_is_fitted(self, "conditioned_")
        X = read_inputs(self, X, reset=False, order="C")
        if return_std and return_cov:
            raise ModelError("Ask for return_std or return_cov, not both.")
        with blas_threads(len(self.y_train_)):
            return self._predict(X, return_std, return_cov, noise)

    def interval(
        self, X: Any, prob: float = 0.95, *, noise: Any = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds a new observation with this probability."""
        require_probability("prob", prob)
        mean, sd = self.predict(X, return_std=True, noise=noise)
        half_width = sd * special.ndtri((1 + prob) / 2)
        return mean - half_width, mean + half_width

    def cdf(self, X: Any, y: Any, *, noise: Any = True) -> np.ndarray:
        """The predicted probability of an outcome below each y. Uniform if well calibrated."""
        mean, sd = self.predict(X, return_std=True, noise=noise)
        return special.ndtr((read_outcomes(self, y, len(mean)) - mean) / _above_rounding(sd, mean))

    def log_predictive(self, X: Any, y: Any, *, noise: Any = True) -> np.ndarray:
        """The log density of each new observation on its own, in the units of y."""
        mean, sd = self.predict(X, return_std=True, noise=noise)
        return _log_normal(read_outcomes(self, y, len(mean)), mean, sd)

    def sample(
        self, X: Any, draws: int = 1, *, noise: Any = False, random_state: Any = None
    ) -> np.ndarray:
        """Joint draws of the function, or with `noise` of new observations: (draws, rows)."""
        require_count("draws", draws)
        mean, matrix = self.predict(X, return_cov=True, noise=noise)
        require_memory(
            2 * int(draws) * len(mean),
            f"{draws:,} draws at {len(mean):,} rows",
            "Take fewer draws.",
        )
        # Pivoting stops at the matrix's rank, so a smooth function needs no jitter.
        with blas_threads(len(mean)):
            factor, order, rank, _ = lapack.dpstrf(matrix.T, lower=True, overwrite_a=True)
        root = np.tril(factor[:, :rank])[np.argsort(order)]
        rng = generator(random_state, "random_state")
        return mean + rng.standard_normal((draws, rank)) @ root.T

    def leave_one_out(self) -> LeftOutPredictions:
        """Predict each training row from the others, in closed form and without refitting."""
        check_is_fitted(self, "conditioned_")
        with blas_threads(len(self.y_train_)):
            mean, variance = self.conditioned_.leave_one_out()
        mean, sd = mean + self.mean_, np.sqrt(variance)
        return LeftOutPredictions(mean, sd, _log_normal(self.y_train_, mean, sd))

    def plot(self, X: Any = None, *, column: Any = 0, draws: int = 3, ax: Any = None) -> Any:
        """Draw the data, the mean, the 95% bands and some functions, and return the figure.

        X holds the values of `column` to draw over. Any other inputs stay at their medians.
        """
        from jigo.gp.plot import plot_fit

        check_is_fitted(self, "conditioned_")
        return plot_fit(self, X, column, draws, ax)

    def _to_record(self) -> Record:
        """Without the factors, so that a file grows with the rows and not with their square."""
        record = super()._to_record() | self.conditioned_.to_record()
        probe = self.kernel_(self.X_train_[:_PROBE_ROWS]) if own_parts(self.kernel_) else None
        return record | {"kernel": CATALOGUE.pack(self.kernel_), "probe": probe}

    @classmethod
    def _unpack(cls, setting: str, tree: Tree, model: Any) -> Any:
        return unpack_kernel(tree, model.kernel if isinstance(model, GPRegressor) else model)

    def _restore(self, record: Record, model: Any) -> None:
        self.kernel_ = self._unpack("kernel", record["kernel"], model)
        if self.X_train_.shape != (len(self.y_train_), self.n_features_in_):
            raise ValueError("the inputs and the outcomes do not match")
        if (probe := record["probe"]) is not None:
            found = self.kernel_(self.X_train_[: len(probe)])
            if not np.allclose(found, probe, rtol=1e-9, atol=1e-12 * np.abs(probe).max()):
                raise ModelError(
                    f"With model= the kernel is {self.kernel_}, but its covariances differ from "
                    "those of the fit. Give the kernel with the formula that it had then."
                )
        with blas_threads(len(self.y_train_)):
            self.conditioned_ = self._recondition(record)

    def _recondition(self, record: Record) -> Conditioned:
        X, remedy = self.X_train_, "Load it on a larger machine."
        what, data = (
            f"The covariance of {len(X):,} rows",
            TrainingData(X, self.y_train_, self.known_noise_),
        )
        if stored := record.get("draws"):
            require_memory(len(stored["kernels"]) * len(X) ** 2, what, remedy)
            kernels = tuple(map(self.kernel_.flatten()[0].build, stored["kernels"]))
            draws = averaging.HyperparameterDraws(**stored | {"kernels": kernels})
            return averaging.condition(draws, data, self.mean_, self.log_marginal_likelihood_)
        covariance, seen = problem(
            GPParameters(self.kernel_, self.noise_variance_, self.mean_), data
        )
        if self.jitter_:
            seen = seen._replace(noise=seen.noise + self.jitter_ * np.mean(covariance.diagonal(X)))
        solver = choose(SOLVERS, self.solver_)()
        if isinstance(solver, StateSpace):
            solver = state_space_solver(self.kernel_, X)
        require_memory(0 if solver.approximate else solver.memory(len(X)), what, remedy)
        return solver.restore(record, covariance, seen)

    def _predict(self, X: np.ndarray, return_std: bool, return_cov: bool, noise: Any) -> Any:
        if return_std:
            mean, variance = self.conditioned_.moments(X)
            return mean + self.mean_, np.sqrt(np.maximum(variance, 0) + self._noise(X, noise))
        if return_cov:
            what = f"The covariance of {len(X):,} rows"
            require_memory(3 * len(X) ** 2, what, "Use fewer rows, or predict with return_std.")
        mean = self.conditioned_.mean(X) + self.mean_
        if not return_cov:
            return mean
        matrix = self.conditioned_.covariance(X)
        matrix = 0.5 * (matrix + matrix.T)
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0) + self._noise(X, noise))
        return mean, matrix

    def _kernel(self) -> Kernel:
        kernel = Matern() if self.kernel is None else require_kernel(self.kernel)
        return kernel.for_columns(self.n_features_in_, getattr(self, "feature_names_in_", None))

    def _mean(self) -> float | None:
        if self.mean is None:
            return None
        mean = as_floats(self.mean.value if isinstance(self.mean, Fixed) else self.mean, "mean")
        if mean.ndim or not np.isfinite(mean):
            raise ModelError(
                f"mean is {self.mean!r:.80}, but it must be one finite number, or None to fit it. "
                "For a trend, add Linear() to the kernel."
            )
        return float(mean)

    def _solver(self, kernel: Kernel, X: np.ndarray) -> Solver | None:
        if isinstance(self.solver, Solver):
            return self.solver
        require_choice("solver", self.solver, ["auto", *SOLVERS])
        if self.solver == StateSpace.name:
            return state_space_solver(kernel, X)
        return None if self.solver == "auto" else SOLVERS[self.solver]()

    def _noise(self, X: np.ndarray, noise: Any) -> Any:
        if isinstance(noise, bool | np.bool_):
            if not noise:
                return 0.0
            noise = self.known_noise_.mean()
        kernels = self.kernel_draws_
        white = sum(Covariance(kernel).white(X) for kernel in kernels if kernel.has_white)
        return (
            self.noise_variance_draws_.mean()
            + white / len(kernels)
            + as_variances(noise, len(X), "noise")
        )


def _above_rounding(sd: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Without noise the sd at a training point is zero, and the mean's rounding stands in."""
    return np.maximum(sd, np.spacing(np.abs(mean)) + 1e-150)


def _log_normal(y: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    sd = _above_rounding(sd, mean)
    with np.errstate(over="ignore"):
        return -0.5 * (((y - mean) / sd) ** 2 + math.log(2 * math.pi)) - np.log(sd)
