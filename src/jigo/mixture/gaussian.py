"""A mixture of normal distributions."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from jigo.data import REAL, varies
from jigo.errors import ModelError
from jigo.mixture.base import MixtureEstimator
from jigo.mixture.columns import ColumnDependence
from jigo.mixture.empirical_bayes import CandidatePrior
from jigo.mixture.family import ComponentFamily, sizes
from jigo.mixture.inputs import shaped
from jigo.mixture.normal_priors import NormalPrior, fitted, limited, rounding_variances, vague
from jigo.mixture.normals import DiagonalNormals, FullNormals
from jigo.runtime import require_above, require_choice
from jigo.storage import Record

#: With this many rows for each entry of a full covariance, the vague prior is enough.
_ROWS_FOR_VAGUE = 200
#: The sd of a dropped column about its implied value, in its own sds. It keeps the density finite.
_SLACK = 1e-3


@dataclass(eq=False, repr=False)
class GaussianMixture(MixtureEstimator):
    """A Bayesian mixture of normals, in which the components that the data do not need empty out.

    weights ~ Dirichlet(α, ..., α),  Σₖ ~ InverseWishart(ν, Ψ),  μₖ ~ Normal(m, Σₖ / κ).

    The default prior follows each column's mean and variance, so a change of origin or of units
    changes the fit in just the same way. Unless `covariance_prior` is given, constant, duplicated
    and collinear columns have no effect on the clusters.

    Args:
        n_components: The most components.
        covariance_type: "full", or "diag" for columns that are independent within a component.
        method: "variational" for mean-field coordinate ascent, or "gibbs" to sample from there.
        weight_concentration_prior: α. The smaller, the more a component must explain to stay.
        mean_prior: m; by default the mean of the data.
        mean_precision_prior: κ, the number of rows that m is worth; by default at most 0.1.
        degrees_of_freedom_prior: ν. The larger, the more alike the covariances are.
        covariance_prior: Ψ, as a number, a diagonal or a matrix. By default κ, ν and Ψ are chosen
            by their evidence. They are vague if rows are plentiful, ν is given or Σ is diagonal.
        tol: Coordinate ascent stops when the ELBO gains less than this for each row.
        max_iter: The most iterations of coordinate ascent.
        n_init: Starts of coordinate ascent, of which the one with the highest ELBO is kept.
        n_draws: Gibbs draws to keep.
        n_warmup: Gibbs draws to discard first.
        random_state: None, an integer, a `RandomState` or a `Generator`.

    Attributes:
        weights_: (components,), the largest first.
        counts_: The expected number of rows in each component.
        n_active_: The number of components that hold data; under Gibbs, its commonest value.
        means_: (components, columns). An empty component has the prior's values.
        covariances_: The inverse of the expected precision, (components, columns, columns), or
            (components, columns) if diagonal.
        elbo_, elbo_path_, n_iter_, converged_: Of coordinate ascent. The ELBO has every constant.
        draws_: After Gibbs, "weights", "means" and "covariances" with a first axis of draws.
    """

    _DOMAIN = REAL._replace(remedy="Fill it in, or drop the row.")
    _FITTED = (
        *MixtureEstimator._FITTED,
        *("mean_prior", "mean_precision_prior", "degrees_of_freedom_prior", "covariance_prior"),
        *("means", "covariances"),
    )

    _: KW_ONLY
    covariance_type: str = "full"
    mean_prior: Any = None
    mean_precision_prior: float | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: Any = None

    def _to_record(self) -> Record:
        record = super()._to_record()
        record["units"] = {"centre": self._centre, "scale": self._scale}
        return record | {"rounding": self._rounding}

    def _restore(self, record: Record, model: Any) -> None:
        self._centre, self._scale = record["units"]["centre"], record["units"]["scale"]
        self._rounding = record.get("rounding", np.zeros(len(self._scale)))
        super()._restore(record, model)

    def _set_prior(self, X: np.ndarray) -> Any:
        require_choice("covariance_type", self.covariance_type, ["full", "diag"])
        full, d = self.covariance_type == "full", X.shape[1]
        given, df = self.covariance_prior, self.degrees_of_freedom_prior
        self._columns = ColumnDependence.of(X) if given is None else ColumnDependence.every(d)
        # Working from the first row makes the spread of a constant column exactly zero.
        x = np.subtract(X.T, X[0][:, None], order="C")
        self._centre, spread = X[0] + x.mean(axis=1), x.std(axis=1)
        self._scale = np.where(varies(X) & (spread > 0), spread, 1.0)
        x = self._standardised(X)
        self._rounding = rounding_variances(x) if given is None else np.zeros(d)

        default, start = vague(x, full), None
        if full and given is None and df is None and len(X) < _ROWS_FOR_VAGUE * len(x) ** 2:
            default, start = self._learn_prior(x, default)
        mean = self._centre if self.mean_prior is None else self.mean_prior
        self.mean_prior_ = np.full(d, shaped("mean_prior", mean, (), (d,)))
        kappa = default.kappa if self.mean_precision_prior is None else self.mean_precision_prior
        self.mean_precision_prior_ = require_above("mean_precision_prior", kappa)
        df = default.df + (d - len(x)) * full if df is None else df
        self.degrees_of_freedom_prior_ = require_above(
            "degrees_of_freedom_prior", df, d - 1 if full else 0
        )
        self.covariance_prior_ = (
            self._covariances(default.scatter, full) if given is None else self._given_scatter(full)
        )
        return start

    def _learn_prior(self, x: np.ndarray, fallback: NormalPrior) -> tuple[NormalPrior, Any]:
        def estimate(statistics: Any) -> CandidatePrior:
            prior, penalty = fitted(statistics, fallback)
            return CandidatePrior(self._normals(np.zeros(len(x)), prior), prior, penalty)

        choice = self._choose_prior(self._normals(np.zeros(len(x)), fallback), x, estimate)
        prior = limited(choice.prior.settings, sizes(choice.statistics), fallback.df)
        return prior, choice.statistics

    def _given_scatter(self, full: bool) -> np.ndarray:
        given, d = self.covariance_prior, len(self._scale)
        scatter = shaped("covariance_prior", given, (), (d,), *[(d, d)] * full)
        scatter = scatter if scatter.ndim == 2 else np.diag(np.full(d, scatter))
        unit = scatter / np.outer(self._scale, self._scale)
        if not np.allclose(unit, unit.T) or np.linalg.eigvalsh(unit)[0] <= 0:
            raise ModelError(
                f"covariance_prior={given!r} is not valid. Give positive variances, or a "
                "symmetric positive definite matrix."
            )
        return scatter if full else np.diagonal(scatter).copy()

    def _normals(self, mean: np.ndarray, prior: NormalPrior) -> ComponentFamily:
        kind = FullNormals if prior.scatter.ndim == 2 else DiagonalNormals
        return kind(mean, *prior, self._rounding)

    def _family(self) -> ComponentFamily:
        # The marginal of the prior over the kept columns.
        kept, df = self._columns.kept, self.degrees_of_freedom_prior_
        scatter = self.covariance_prior_
        scale = self._scale[kept]
        if scatter.ndim == 2:
            df -= len(self._columns.dropped)
            scatter = scatter[np.ix_(kept, kept)] / np.outer(scale, scale)
        else:
            scatter = scatter[kept] / scale**2
        mean = (self.mean_prior_ - self._centre)[kept] / scale
        return self._normals(mean, NormalPrior(self.mean_precision_prior_, df, scatter))

    def _size(self, columns: int) -> int:
        return columns**2 if self.covariance_type == "full" else 2 * columns

    def _standardised(self, X: np.ndarray) -> np.ndarray:
        X, centre, scale = map(self._columns.select, (X, self._centre, self._scale))
        return np.subtract(X.T, centre[:, None], order="C") / scale[:, None]

    def _in_data_units(self, name: str, values: np.ndarray) -> np.ndarray:
        if name == "weights":
            return values
        if name == "covariances":
            return self._covariances(values, self.covariance_prior_.ndim == 2)
        centre, scale = map(self._columns.select, (self._centre, self._scale))
        return self._columns.expand(centre + scale * values)

    def _covariances(self, values: np.ndarray, full: bool) -> np.ndarray:
        """From the kept columns in standardised units to all columns in those of the data."""
        columns, scale = self._columns, self._columns.select(self._scale)
        slack = (_SLACK * self._scale[columns.dropped]) ** 2
        if not full:
            values = values * scale**2
            return columns.join(values, values @ columns.slopes**2 + slack)
        values = values * np.outer(scale, scale)
        for _ in range(2):
            values = columns.join(values, values @ columns.slopes).mT
        values[..., columns.dropped, columns.dropped] += slack
        return values

    def _log_jacobian(self) -> float:
        return -float(np.log(self._columns.select(self._scale)).sum())

    def _log_dropped(self, values: np.ndarray, implied: np.ndarray) -> np.ndarray:
        sd = _SLACK * self._scale[self._columns.dropped]
        # Student's t with 3 degrees of freedom, so one row off the pattern cannot swamp a score.
        return np.log(2 / (np.pi * sd)) - 2 * np.log1p(((values - implied) / sd) ** 2)
