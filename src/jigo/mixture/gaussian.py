"""A mixture of normal distributions."""

from typing import Any

import numpy as np

from ..conjugate.data import REAL
from ..conjugate.statistics import Array, ratio
from ..errors import ModelError, require_above, require_choice
from ..estimators import varies
from .base import Mixture
from .family import Family
from .inputs import shaped
from .normals import DiagonalNormals, FullNormals
from .seeding import partition, some_rows

#: By default a component is expected to have at most this share of each column's variance.
_VARIANCE_SHARE = 0.1
_CLUSTERS = 10


class GaussianMixture(Mixture):
    """A Bayesian mixture of normals, in which the components that the data do not need empty out.

    weights ~ Dirichlet(α, ..., α),  Σₖ ~ InverseWishart(ν, Ψ),  μₖ ~ Normal(m, Σₖ / κ).

    The default prior follows each column's mean and variance, so a change of origin or of units
    changes the fit in just the same way.

    Args:
        n_components: The most components.
        covariance_type: "full", or "diag" for columns that are independent within a component.
        method: "variational" for mean-field coordinate ascent, or "gibbs" to sample from there.
        weight_concentration_prior: α. The smaller, the more a component must explain to stay.
        mean_prior: m; by default the mean of the data.
        mean_precision_prior: κ, the number of rows that m is worth; by default one that lets the
            means range over three times the spread of the data, which is usually 0.01.
        degrees_of_freedom_prior: ν; by default the least whole number at which E[Σ] = Ψ exists.
        covariance_prior: Ψ, as a number, a diagonal or a matrix; by default a tenth of each
            column's variance, or less if the clusters are far apart for their size.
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

    def __init__(
        self,
        n_components: int = 10,
        *,
        covariance_type: str = "full",
        method: str = "variational",
        weight_concentration_prior: float = 0.001,
        mean_prior: Any = None,
        mean_precision_prior: float | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_init: int = 1,
        n_draws: int = 1000,
        n_warmup: int = 200,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.covariance_type, self.method = n_components, covariance_type, method
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_prior, self.mean_precision_prior = mean_prior, mean_precision_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.n_draws, self.n_warmup, self.random_state = n_draws, n_warmup, random_state

    def _set_prior(self, X: Array) -> None:
        require_choice("covariance_type", self.covariance_type, ["full", "diag"])
        full, d = self.covariance_type == "full", X.shape[1]
        # Working from the first row makes the spread of a constant column exactly zero.
        x = np.subtract(X.T, X[0][:, None], order="C")
        self._centre, spread = X[0] + x.mean(axis=1), x.std(axis=1)
        self._scale = np.where(varies(X) & (spread > 0), spread, 1.0)

        mean = self._centre if self.mean_prior is None else self.mean_prior
        self.mean_prior_ = np.full(d, shaped("mean_prior", mean, (), (d,)))
        shares, kappa = _variance_shares(self._working(X)), self.mean_precision_prior
        self.mean_precision_prior_ = require_above(
            "mean_precision_prior", shares.min() / 10 if kappa is None else kappa
        )
        df, least = self.degrees_of_freedom_prior, d - 1 if full else 0
        self.degrees_of_freedom_prior_ = require_above(
            "degrees_of_freedom_prior", least + 3 if df is None else df, least
        )
        given = self.covariance_prior
        given = shares * self._scale**2 if given is None else given
        scatter = shaped("covariance_prior", given, (), (d,), *[(d, d)] * full)
        scatter = scatter if scatter.ndim == 2 else np.diag(np.full(d, scatter))
        unit = scatter / np.outer(self._scale, self._scale)
        if not np.allclose(unit, unit.T) or np.linalg.eigvalsh(unit)[0] <= 0:
            raise ModelError(
                f"covariance_prior={given!r} is not valid. Give positive variances, or a "
                "symmetric positive definite matrix."
            )
        self.covariance_prior_ = scatter if full else np.diagonal(scatter).copy()

    def _family(self) -> Family:
        kind = FullNormals if self.covariance_prior_.ndim == 2 else DiagonalNormals
        return kind(
            (self.mean_prior_ - self._centre) / self._scale,
            self.mean_precision_prior_,
            self.degrees_of_freedom_prior_,
            self.covariance_prior_ / self._squared_scale(),
        )

    def _squared_scale(self) -> Array:
        full = self.covariance_prior_.ndim == 2
        return np.outer(self._scale, self._scale) if full else self._scale**2

    def _size(self, columns: int) -> int:
        return columns**2 if self.covariance_type == "full" else 2 * columns

    def _working(self, X: Array) -> Array:
        return np.subtract(X.T, self._centre[:, None], order="C") / self._scale[:, None]

    def _original(self, name: str, values: Array) -> Array:
        if name == "covariances":
            return values * self._squared_scale()
        return values if name == "weights" else self._centre + self._scale * values

    def _log_jacobian(self) -> float:
        return -float(np.log(self._scale).sum())


def _variance_shares(x: Array) -> Array:
    """The variance to expect of a component, in each column of the standardised rows `x`.

    A fixed share would inflate clusters that are tiny beside the gaps between them, so it is
    limited to a generous multiple of the variance within k-means clusters. The seed is fixed,
    which keeps the prior the same for every `random_state` and `n_components`.
    """
    rng = np.random.default_rng(0)
    x = some_rows(x, rng)
    members = partition(x, int(np.clip(x.shape[1] // 10, 1, _CLUSTERS)), rng)
    within = np.mean((x - ratio(x @ members.T, members.sum(axis=1)) @ members) ** 2, axis=1)
    # A column that takes one value in each cluster says nothing about their size.
    return np.where(
        within > 1e-24, np.minimum(_CLUSTERS * within, _VARIANCE_SHARE), _VARIANCE_SHARE
    )
