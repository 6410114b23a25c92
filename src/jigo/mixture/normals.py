"""Normal components, with a full or a diagonal covariance."""

from abc import ABC
from typing import Any

import numpy as np
from scipy import special

from jigo.conjugate import NormalGamma, NormalWishart
from jigo.conjugate.statistics import Moments, Triangle, ratio, upper
from jigo.distributions.special import draw_log_gamma
from jigo.mixture.family import ComponentFamily, RowLikelihood

#: Expanding (x - μ)ᵀΛ(x - μ) into powers of x loses as many digits as |Λ| |μ|² has.
_MOST_CANCELLATION = 1e7


class _Normals(ComponentFamily, ABC):
    """A row's log likelihood is averaged over its rounding, with the variances `rounding`."""

    rounding: np.ndarray

    def _likelihood(
        self, mean: np.ndarray, root: np.ndarray, log_scale: np.ndarray
    ) -> RowLikelihood:
        """log_scale - |root (x - mean)|² / 2 - log(2π) d / 2. A diagonal root is a vector."""
        blur = (root**2 @ self.rounding).reshape(len(mean), -1).sum(axis=1)
        offset = log_scale - (mean.shape[-1] * np.log(2 * np.pi) + blur) / 2

        def direct(x: np.ndarray) -> np.ndarray:
            return offset[:, None] - _distances(mean, root, x) / 2

        if root.ndim == 2:
            linear, quadratic = root**2 * mean, -(root**2) / 2
            cancellation = np.sum(linear * mean, axis=-1)
        else:
            precision, (rows, columns) = root.mT @ root, np.tril_indices(mean.shape[-1])
            linear = (precision @ mean[..., None])[..., 0]
            quadratic = -precision[:, rows, columns] / (1 + (rows == columns))
            cancellation = np.sum((np.abs(root) @ np.abs(mean)[..., None]) ** 2, axis=(1, 2))
        if cancellation.max() > _MOST_CANCELLATION:
            return RowLikelihood(direct, None)
        constant = offset - np.sum(linear * mean, axis=-1) / 2
        return RowLikelihood(direct, np.concatenate([constant[:, None], linear, quadratic], axis=1))


def _distances(mean: np.ndarray, root: np.ndarray, x: np.ndarray) -> np.ndarray:
    """|root (x - mean)|² for each component and row."""
    centred = x - mean[..., None]
    white = root[..., None] * centred if root.ndim == 2 else root @ centred
    return np.einsum("kdn,kdn->kn", white, white)


class FullNormals(_Normals):
    """Λ ~ Wishart(df, scatter⁻¹), and μ is normal about `mean` with the precision kappa · Λ."""

    def __init__(
        self, mean: np.ndarray, kappa: float, df: float, scatter: np.ndarray, rounding: np.ndarray
    ) -> None:
        inverse = np.linalg.inv(np.linalg.cholesky(scatter))
        super().__init__(NormalWishart(mean, kappa, df, inverse.T @ inverse))
        self.dimension, self.rounding = len(mean), rounding

    def features(self, x: np.ndarray) -> np.ndarray:
        d = self.dimension
        features = np.empty(((d + 1) * (d + 2) // 2, x.shape[1]))
        features[0], features[1 : d + 1], products = 1, x, features[d + 1 :]
        for row in range(d):
            np.multiply(x[row], x[: row + 1], out=products[row * (row + 1) // 2 :][: row + 1])
        return features

    def statistics(self, sums: np.ndarray) -> Triangle:
        d, (rows, columns) = self.dimension, np.tril_indices(self.dimension)
        moments = np.zeros((len(sums), d + 1, d + 1))
        moments[:, :, 0], moments[:, rows + 1, columns + 1] = sums[:, : d + 1], sums[:, d + 1 :]
        moments[:, 1:, 1:] += sums[:, :1, None] * np.diag(self.rounding)
        # Cholesky's method would fail on a component with fewer rows than columns.
        values, vectors = np.linalg.eigh(moments, "L")
        return Triangle(sums[:, 0], upper(np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT))

    def summarise(self, weights: np.ndarray, x: np.ndarray) -> Triangle:
        exact = super().summarise(weights, x)
        root = np.sqrt(exact.n[:, None, None] * np.diag(np.r_[0, self.rounding]))
        return exact.merge(Triangle(np.zeros(()), root)) if self.rounding.any() else exact

    def _scatter_tril(self, state: Any) -> np.ndarray:
        df, _, tril = state.student()
        return tril * np.sqrt(state.kappa * df)[..., None, None]

    def _halves(self, state: Any) -> np.ndarray:
        return (state.df[:, None] - np.arange(self.dimension)) / 2

    def expected(self, state: Any) -> RowLikelihood:
        tril = self._scatter_tril(state)
        logs = special.digamma(self._halves(state)) + np.log(2 / np.linalg.diagonal(tril) ** 2)
        root = np.sqrt(state.df)[:, None, None] * np.linalg.inv(tril)
        log_scale = (logs.sum(axis=-1) - self.dimension / state.kappa) / 2
        return self._likelihood(state.mean, root, log_scale)

    def draw(
        self, state: Any, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], RowLikelihood]:
        # Bartlett's decomposition: Λ = L⁻ᵀ AᵀA L⁻¹, where LLᵀ is the scatter.
        tril, diagonal = self._scatter_tril(state), _chi(self._halves(state), rng)
        bartlett = np.triu(rng.standard_normal(tril.shape), 1)
        bartlett += diagonal[..., None] * np.eye(self.dimension)
        spread = tril @ np.linalg.inv(bartlett)
        noise = (spread @ rng.standard_normal((*state.mean.shape, 1)))[..., 0]
        mean = state.mean + noise / np.sqrt(state.kappa)[:, None]
        log_scale = np.log(diagonal / np.linalg.diagonal(tril)).sum(axis=-1)
        likelihood = self._likelihood(mean, bartlett @ np.linalg.inv(tril), log_scale)
        return {"means": mean, "covariances": spread @ spread.mT}, likelihood

    def estimates(self, state: Any) -> dict[str, np.ndarray]:
        tril = self._scatter_tril(state)
        return {"means": state.mean, "covariances": tril @ tril.mT / state.df[..., None, None]}

    def log_predictive(self, state: Any, x: np.ndarray) -> np.ndarray:
        # The multivariate t, with one inverse for all rows in place of a solve for each.
        (df, mean, tril), d = state.student(noise=1), self.dimension
        constant = (
            special.gammaln(d / 2) - special.betaln(df / 2, d / 2) - d / 2 * np.log(np.pi * df)
        )
        constant -= np.log(np.linalg.diagonal(tril)).sum(axis=-1)
        distances = _distances(mean, np.linalg.inv(tril), x) / df[:, None]
        return constant[:, None] - (df[:, None] + d) / 2 * np.log1p(distances)


class DiagonalNormals(_Normals):
    """Each column on its own, with the prior of `FullNormals` in one dimension."""

    def __init__(
        self, mean: np.ndarray, kappa: float, df: float, scatter: np.ndarray, rounding: np.ndarray
    ) -> None:
        super().__init__(NormalGamma(mean, kappa, df / 2, scatter / 2))
        self.rounding = rounding

    def features(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([np.ones((1, x.shape[1])), x, x * x])

    def statistics(self, sums: np.ndarray) -> Moments:
        n, (first, second) = sums[:, :1], np.split(sums[:, 1:], 2, axis=1)
        mean = ratio(first, n)
        scatter = np.maximum(second - first * mean, 0) + n * self.rounding
        return Moments(np.broadcast_to(n, mean.shape), mean, scatter)

    def summarise(self, weights: np.ndarray, x: np.ndarray) -> Moments:
        exact = super().summarise(weights, x)
        return exact._replace(scatter=exact.scatter + exact.n * self.rounding)

    def expected(self, state: Any) -> RowLikelihood:
        logs = special.digamma(state.shape) - np.log(state.rate) - 1 / state.kappa
        return self._likelihood(state.mean, np.sqrt(state.shape / state.rate), logs.sum(-1) / 2)

    def draw(
        self, state: Any, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], RowLikelihood]:
        root = _chi(state.shape, rng) / np.sqrt(2 * state.rate)
        mean = state.mean + rng.standard_normal(root.shape) / (root * np.sqrt(state.kappa))
        likelihood = self._likelihood(mean, root, np.log(root).sum(axis=-1))
        return {"means": mean, "covariances": root**-2}, likelihood

    def estimates(self, state: Any) -> dict[str, np.ndarray]:
        return {"means": state.mean, "covariances": state.rate / state.shape}


def _chi(half_df: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Chi variates. The floor, which only the vaguest priors reach, keeps a variance finite."""
    return np.sqrt(2 * np.exp(np.maximum(draw_log_gamma(rng, half_df), -100)))
