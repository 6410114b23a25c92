"""The base class of the mixture estimators."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from jigo.conjugate.statistics import combine
from jigo.data import Domain, atomic
from jigo.errors import ConvergenceWarning
from jigo.mixture.births import birth
from jigo.mixture.columns import ColumnDependence
from jigo.mixture.e_step import blocks
from jigo.mixture.empirical_bayes import CandidatePrior, PriorChoice, choose_prior
from jigo.mixture.family import ComponentFamily, sizes
from jigo.mixture.fitting import GibbsDraw, MixtureProblem, VariationalFit, reordered
from jigo.mixture.inputs import read_table
from jigo.mixture.kmeans_init import MOST_ROWS, partition, subsample
from jigo.runtime import (
    generator,
    require_above,
    require_choice,
    require_count,
    require_memory,
    single_threaded_blas,
)
from jigo.storage import Record, StorableEstimator

#: Predictions after Gibbs sampling average over at most so many evenly spaced draws.
_PREDICTIVE_DRAWS = 200
#: ELBOs within so many nats are those of one optimum.
_TIE = 0.1


@dataclass(eq=False, repr=False)
class MixtureEstimator(DensityMixin, StorableEstimator, ABC):
    """A finite mixture whose surplus components empty out.

    A fit is a few partitions of the rows, each kept as its components' sufficient
    statistics: one soft partition from coordinate ascent, or many hard ones from Gibbs sampling.
    Predictions average the exact posterior predictive of each.
    """

    _DOMAIN: ClassVar[Domain]
    _FITTED: ClassVar[tuple[str, ...]] = (
        *("elbo", "elbo_path", "n_iter", "converged", "weight_concentration_prior"),
        *("weights", "counts", "n_active", "draws"),
    )

    n_components: int = 10
    _: KW_ONLY
    method: str = "variational"
    weight_concentration_prior: float = 0.001
    tol: float = 1e-6
    max_iter: int = 1000
    n_init: int = 1
    n_draws: int = 1000
    n_warmup: int = 200
    random_state: Any = None
    _columns: ColumnDependence = field(init=False)

    @abstractmethod
    def _set_prior(self, X: np.ndarray) -> Any:
        """Check the prior's settings, and fill in `_columns` and those that the data decide.

        Returns the statistics of the partition at which they were chosen, or None.
        """

    @abstractmethod
    def _log_dropped(self, values: np.ndarray, implied: np.ndarray) -> np.ndarray:
        """The log density of each value in the dropped columns, which all components share."""

    @abstractmethod
    def _family(self) -> ComponentFamily:
        """The components, with their prior in standardised units."""

    def _size(self, columns: int) -> int:
        """Roughly how many numbers describe one component."""
        return columns

    def _standardised(self, X: np.ndarray) -> np.ndarray:
        """The kept columns in standardised units, as (columns, rows)."""
        return np.ascontiguousarray(self._columns.select(X).T)

    def _in_data_units(self, name: str, values: np.ndarray) -> np.ndarray:
        """A parameter, or "rows", in the units and columns of the data."""
        return values if name == "weights" else self._columns.expand(values)

    def _log_jacobian(self) -> float:
        """The log Jacobian of the standardisation."""
        return 0.0

    def _kmeans_scale(self, x: np.ndarray) -> np.ndarray:
        """Standardised rows, transformed so that Euclidean distance suits them."""
        return x

    def _log_shared(self, X: np.ndarray) -> np.ndarray:
        """The part of each row's log density that no component affects."""
        columns = self._columns
        if not len(columns.dropped):
            return np.full(len(X), self._log_jacobian())
        each = self._log_dropped(X[:, columns.dropped], columns.implied(columns.select(X)))
        return each.sum(axis=1) + self._log_jacobian()

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from X, of the shape (rows, columns). `y` is ignored."""
        with single_threaded_blas():
            path, draws = self._run(X)
            self._set_fitted(path, draws, _by_size(path[-1]))
        if not self.converged_ and not draws:
            warnings.warn(
                f"{type(self).__name__} was still improving after max_iter={self.max_iter} "
                "iterations, so it may keep components that it does not need. Raise max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def history(self, X: Any) -> list[Self]:
        """Fitted copies after each iteration of coordinate ascent, or for each Gibbs draw.

        A component keeps its number throughout, and the estimator itself does not change.
        """
        template = copy.deepcopy(self)
        with single_threaded_blas():
            path, draws = template._run(X)
            stages = [(path, [draw]) for draw in draws]
            stages = stages or [(path[: k + 1], []) for k in range(len(path))]
            return [copy.copy(template)._set_fitted(*stage, _by_size(path[-1])) for stage in stages]

    def _to_record(self) -> Record:
        record = super()._to_record()
        record["partitions"] = self._partitions._asdict()
        return record | {"columns": self._columns._asdict()}

    def _restore(self, record: Record, model: Any) -> None:
        # Format version 1 has neither the fitted concentration nor dropped columns.
        self.__dict__.setdefault("weight_concentration_prior_", self.weight_concentration_prior)
        stored = record.get("columns")
        self._columns = (
            ColumnDependence(**stored) if stored else ColumnDependence.every(self.n_features_in_)
        )
        self._partitions = type(self._family().prior.statistics)(**record["partitions"])

    def _run(self, X: Any) -> tuple[list[VariationalFit], list[GibbsDraw]]:
        for name in ("n_components", "max_iter", "n_init", "n_draws"):
            require_count(name, getattr(self, name))
        require_count("n_warmup", self.n_warmup, 0)
        require_choice("method", self.method, ["variational", "gibbs"])
        tolerance = require_above("tol", self.tol, or_equal=True)
        alpha = require_above("weight_concentration_prior", self.weight_concentration_prior)
        X = read_table(self, X, self._DOMAIN, reset=True)
        self._require_memory(*X.shape)
        self.weight_concentration_prior_ = alpha
        known = self._set_prior(X)
        problem = MixtureProblem(self._family(), alpha, self._standardised(X))
        rng = generator(self.random_state, "random_state")

        def ascend(state: Any) -> list[VariationalFit]:
            return list(islice(self._ascend(problem, state, tolerance, rng), self.max_iter))

        paths = (ascend(self._start(problem, rng)) for _ in range(self.n_init))
        path = max(paths, key=lambda path: path[-1].elbo)
        if known is not None and (spare := self.n_components - len(sizes(known))) >= 0:
            padded = combine(lambda a: np.concatenate([a, np.zeros((spare, *a.shape[1:]))]), known)
            other = ascend(problem.family.prior.absorb(padded))
            # In a tie, the path from k-means is the one that `history` should show.
            path = other if other[-1].elbo > path[-1].elbo + _TIE else path
        shared = self._log_shared(X).sum()
        path = [fit._replace(elbo=fit.elbo + shared) for fit in path]
        if self.method == "variational":
            return path, []
        chain = problem.gibbs(path[-1].state, rng)
        # The chain's first state is still the mean-field one.
        return path, list(islice(chain, 1 + self.n_warmup, 1 + self.n_warmup + self.n_draws))

    def _require_memory(self, rows: int, columns: int) -> None:
        count, draws = int(self.n_components), int(self.n_draws) * (self.method == "gibbs")
        # The path keeps each iteration's statistics and overlaps, and many components take many.
        kept = min(self.max_iter, 20 + count // 3) * (2 * self._size(columns) + count)
        require_memory(
            count * (kept + 10 * draws * self._size(columns) + 2 * min(rows, MOST_ROWS)),
            f"{count:,} components of {columns:,} columns" + f", in {draws:,} draws," * bool(draws),
            "Lower n_components" + " or n_draws" * bool(draws) + ", or use fewer columns.",
        )

    def _ascend(
        self, problem: MixtureProblem, state: Any, tolerance: float, rng: np.random.Generator
    ) -> Iterator[VariationalFit]:
        """Coordinate ascent, with births if the start saw only some of the rows."""
        while True:
            for fit in problem.ascend(state, tolerance):
                yield fit
            if problem.x.shape[1] <= MOST_ROWS or not (
                born := birth(problem, fit, self._kmeans_scale, rng)
            ):
                return
            state = born.state

    def _choose_prior(
        self, family: ComponentFamily, x: np.ndarray, estimate: Callable[[Any], CandidatePrior]
    ) -> PriorChoice:
        problem = MixtureProblem(family, self.weight_concentration_prior_, x)
        return choose_prior(problem, estimate, self._kmeans_scale, self.n_components)

    def _start(self, problem: MixtureProblem, rng: np.random.Generator) -> Any:
        x = subsample(problem.x, rng)
        members = partition(self._kmeans_scale(x), self.n_components, rng)
        return problem.family.prior.absorb(problem.family.summarise(members, x))

    def _set_fitted(
        self, path: list[VariationalFit], draws: list[GibbsDraw], order: np.ndarray
    ) -> Self:
        self.elbo_path_ = np.array([fit.elbo for fit in path])
        self.elbo_, self.n_iter_, self.converged_ = path[-1].elbo, len(path), path[-1].converged
        partitions = [draw.statistics for draw in draws] or [path[-1].state.statistics]
        statistics = combine(lambda *x: np.stack(x)[:, order], *partitions)
        counts, family = sizes(statistics, 2), self._family()
        self.counts_, self.weights_ = counts.mean(axis=0), self._weights(counts).mean(axis=0)
        self.n_active_ = int(np.bincount((counts > 0.5).sum(axis=1)).argmax())
        # A draw in which a component is empty says nothing about where it is.
        shares = (counts + 1e-100) / (counts + 1e-100).sum(axis=0)
        for name, values in family.estimates(family.prior.absorb(statistics)).items():
            average = np.einsum("sk,sk...->k...", shares, values)
            setattr(self, f"{name}_", self._in_data_units(name, average))
        kept = np.unique(np.arange(_PREDICTIVE_DRAWS) * len(counts) // _PREDICTIVE_DRAWS)
        self._partitions = reordered(statistics, kept)
        self.__dict__.pop("draws_", None)
        if draws:
            self.draws_ = {
                name: self._in_data_units(
                    name, np.stack([d.parameters[name][order] for d in draws])
                )
                for name in draws[0].parameters
            }
        return self

    def _weights(self, counts: np.ndarray) -> np.ndarray:
        alpha = counts + self.weight_concentration_prior_
        return alpha / alpha.sum(axis=-1, keepdims=True)

    def _predictive(self) -> tuple[Any, np.ndarray]:
        """The components of all partitions along one axis, and weights that sum to one."""
        check_is_fitted(self, "weights_")
        weights = self._weights(sizes(self._partitions, 2))
        flat = combine(lambda x: x.reshape(weights.size, *x.shape[2:]), self._partitions)
        return self._family().prior.absorb(flat), weights.ravel() / len(weights)

    def log_joint(self, X: Any) -> np.ndarray:
        """The log predictive density of each row jointly with each label: (rows, components)."""
        X = self._read(X)
        return self._log_kept(X) + self._log_shared(X)[:, None]

    def _read(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "weights_")
        return read_table(self, X, self._DOMAIN, reset=False)

    def _log_kept(self, X: np.ndarray) -> np.ndarray:
        """`log_joint` without the part that components share, which could swamp its digits."""
        (state, weights), family = self._predictive(), self._family()
        x = self._standardised(X)
        what = f"{len(self.weights_):,} components for each of {x.shape[1]:,} rows"
        require_memory(
            4 * len(self.weights_) * x.shape[1], what, "Pass some of the rows at a time."
        )
        result = np.empty((len(self.weights_), x.shape[1]))
        with single_threaded_blas():
            for rows in blocks(x.shape[1], len(weights) * len(x) // 8 + 1):
                joint = family.log_predictive(state, x[:, rows]) + np.log(weights)[:, None]
                joint = joint.reshape(-1, len(result), joint.shape[1])
                result[:, rows] = joint[0] if len(joint) == 1 else special.logsumexp(joint, 0)
        return result.T

    def score_samples(self, X: Any) -> np.ndarray:
        """The log posterior predictive density of each row, which integrates to one."""
        return special.logsumexp(self.log_joint(X), axis=1)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability that each new row comes from each component."""
        return special.softmax(self._log_kept(self._read(X)), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest component of each row, among those that hold data."""
        joint = self._log_kept(self._read(X))
        occupied = self.counts_ >= min(0.5, self.counts_.max())
        return np.where(occupied, joint, -np.inf).argmax(axis=1)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X).predict(X)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """New rows from the posterior predictive, and their components.

        `random_state` defaults to the estimator's.
        """
        require_count("n_samples", n_samples)
        state, weights = self._predictive()
        size = 5 * int(n_samples) * self.n_features_in_
        require_memory(size, f"{n_samples:,} new rows", "Lower n_samples.")
        rng = generator(self.random_state if random_state is None else random_state, "random_state")
        chosen = rng.choice(len(weights), n_samples, p=weights)
        rows = np.empty((n_samples, len(self._columns.kept)))
        for k, count in zip(*np.unique(chosen, return_counts=True), strict=True):
            rows[chosen == k] = state[k].predict().sample(int(count), seed=int(rng.integers(2**31)))
        return self._in_data_units("rows", rows), chosen % len(self.weights_)


def _by_size(fit: VariationalFit) -> np.ndarray:
    return np.argsort(-sizes(fit.state.statistics), kind="stable")
