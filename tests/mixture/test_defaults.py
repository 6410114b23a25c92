"""The default priors find the clusters that are there, and no others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import jigo as jg
from jigo import conjugate
from jigo.mixture import GaussianMixture, PoissonMixture
from jigo.mixture.columns import ColumnDependence
from jigo.mixture.normal_priors import log_evidence
from jigo.mixture.normals import DiagonalNormals, FullNormals

QUICK = {"n_draws": 40, "n_warmup": 10, "random_state": 0}
each_method = pytest.mark.parametrize("method", ["variational", "gibbs"])
each_kind = pytest.mark.parametrize("kind", ["full", "diag"])


def clusters(sizes, columns, gap=7.0, seed=0):
    """Clusters `gap` sds apart, in correlated columns of unlike units."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    centres = np.linalg.qr(rng.normal(size=(columns, len(sizes))))[0].T * gap / np.sqrt(2)
    mixing = np.eye(columns) + rng.normal(0, 0.4 / np.sqrt(columns), (columns, columns))
    return rng.normal(centres[labels]) @ mixing * 10 ** rng.uniform(-3, 3, columns), labels


@each_method
def test_the_cultivars_of_wine(method):
    X, labels = load_wine(return_X_y=True)
    fit = GaussianMixture(method=method, **QUICK).fit(X)
    assert fit.n_active_ == 3
    assert adjusted_rand_score(labels, fit.predict(X)) > 0.85


@pytest.mark.parametrize(("sizes", "columns"), [([30] * 3, 12), ([150, 80, 10], 8), ([15] * 5, 6)])
def test_clusters_of_few_rows(sizes, columns):
    X, labels = clusters(sizes, columns)
    fit = GaussianMixture(random_state=0).fit(X)
    assert fit.n_active_ == len(sizes)
    assert adjusted_rand_score(labels, fit.predict(X)) > 0.95


@pytest.mark.parametrize(("rows", "columns"), [(12, 3), (25, 20), (40, 13), (150, 6)])
def test_one_normal_is_one_cluster_and_its_rows_count_once(rows, columns):
    fit = GaussianMixture(random_state=0).fit(clusters([rows], columns)[0])
    assert fit.n_active_ == 1
    assert fit.degrees_of_freedom_prior_ == pytest.approx(columns + 2)


def test_the_evidence_on_the_grid_is_the_conjugate_one():
    rows = np.random.default_rng(0).normal(1, 2, (9, 2))
    target, df, multiples = np.array([[1, 0.3], [0.3, 2]]), np.array([4, 9.5]), [[1, 2], [3, 7]]
    moments = np.array([9]), rows.mean(axis=0)[None], 8 * np.cov(rows.T)[None]
    found = log_evidence(*moments, 0.2, df, np.array(multiples), target)
    for i, j in np.ndindex(2, 2):
        prior = conjugate.NormalWishart([0, 0], 0.2, df[i], np.linalg.inv(multiples[i][j] * target))
        assert found[i, j] == pytest.approx(prior.update(rows).log_evidence)


@each_method
@each_kind
def test_redundant_columns_change_nothing(kind, method, tmp_path):
    X, _ = clusters([60, 40], 3)
    slopes = np.array([[0, 1, 0, 0, 0, 2], [0, 0, 1, 1, 0, -3], [0, 0, 0, 0, 1, 0]])
    offset = np.array([7, 0, 0, 0, 0, 1])
    wide = X @ slopes + offset
    plain, fit = (
        GaussianMixture(covariance_type=kind, method=method, **QUICK).fit(t) for t in (X, wide)
    )
    assert_allclose(fit.predict_proba(wide), plain.predict_proba(X), atol=1e-8)
    assert_allclose(fit.means_, plain.means_ @ slopes + offset, rtol=1e-6, atol=1e-8)
    full = kind == "full"
    expected = slopes.T @ plain.covariances_ @ slopes if full else plain.covariances_ @ slopes**2
    assert_allclose(fit.covariances_[:2], expected[:2], rtol=1e-3, atol=2e-6)
    drawn = fit.sample(5)[0]
    assert_allclose(drawn, drawn[:, [1, 2, 4]] @ slopes + offset, rtol=1e-6, atol=1e-8)
    # A row that breaks the pattern is improbable, in the same cluster.
    odd = wide + np.eye(6)[0]
    assert np.all(fit.score_samples(odd) < fit.score_samples(wide) - 20)
    assert_array_equal(fit.predict_proba(odd), fit.predict_proba(wide))
    fit.save(tmp_path / "fit.nc")
    assert_array_equal(jg.load(tmp_path / "fit.nc").score_samples(odd), fit.score_samples(odd))


def test_the_density_of_a_constant_column_integrates_to_one():
    X = np.random.default_rng(0).normal(size=(30, 1))
    plain, fit = (GaussianMixture(random_state=0).fit(t) for t in (X, np.c_[X, np.zeros(30)]))
    grid = np.linspace(-0.5, 0.5, 20_001)
    density = np.exp(fit.score_samples(np.c_[np.zeros_like(grid), grid]))
    assert np.log(integrate.trapezoid(density, grid)) == pytest.approx(plain.score([[0]]), abs=1e-6)


@pytest.mark.parametrize("rows", [100, 4000])
@pytest.mark.parametrize("extra", ["nearly a copy", "float32 sum", "nearly constant", "coin"])
def test_nearly_redundant_and_coarse_columns_leave_the_clusters(extra, rows):
    rng, labels = np.random.default_rng(1), np.arange(rows) % 2
    X = rng.normal(labels[:, None] * [7, 0])
    columns = {
        "nearly a copy": X + rng.normal(0, 1e-4, X.shape),
        "float32 sum": np.float32(X.sum(axis=1)),
        "nearly constant": np.eye(rows, 3),
        "coin": rng.integers(2, size=rows),
    }
    found = GaussianMixture(random_state=0).fit_predict(np.c_[X, columns[extra]])
    assert adjusted_rand_score(labels, found) > 0.95


def test_repeated_points_are_clusters():
    fit = GaussianMixture(random_state=0).fit(np.repeat([[0, 0], [5, 5]], 30, axis=0))
    assert_allclose(np.sort(fit.means_[: fit.n_active_, 1]), [0, 5], atol=0.01)


def test_chance_and_distant_clusters_are_not_collinearity():
    rng = np.random.default_rng(0)
    assert not ColumnDependence.of(rng.normal(size=(6, 15))).dropped.size
    assert not ColumnDependence.of(
        rng.normal(1e8 * (np.arange(100) % 2), size=(2, 100)).T
    ).dropped.size


@each_kind
def test_rounding_averages_the_likelihood_and_enters_both_sweeps(kind):
    rounding, x = np.array([0.3, 0.0]), np.random.default_rng(0).normal(size=(2, 8))
    make, scatter = (FullNormals, np.eye(2)) if kind == "full" else (DiagonalNormals, np.ones(2))
    family, weights = make(np.zeros(2), 1, 4, scatter, rounding), np.full((1, 8), 0.5)
    direct, summed = family.summarise(weights, x), family.statistics(weights @ family.features(x).T)
    state = family.prior.absorb(direct)
    assert_allclose(state.log_evidence, family.prior.absorb(summed).log_evidence)
    drawn, likelihood = family.draw(state, np.random.default_rng(0))
    normal = stats.multivariate_normal(drawn["means"][0], drawn["covariances"][0])
    # Two points with the right variance give the exact mean of a quadratic.
    ends = [normal.logpdf(x.T + sign * np.sqrt(rounding)) for sign in (-1, 1)]
    assert_allclose(likelihood.direct(x)[0], np.mean(ends, axis=0))


@each_method
def test_totals_copies_and_constants_among_counts_change_nothing(method):
    counts = np.random.default_rng(0).poisson([[4, 20], [15, 6]], (60, 2, 2)).reshape(-1, 2)
    wide = np.c_[counts.sum(axis=1), counts, counts[:, 0], np.full(120, 9), np.zeros(120)]
    plain, fit = (PoissonMixture(method=method, **QUICK).fit(t) for t in (counts, wide))
    assert fit.n_active_ == 2
    assert_allclose(fit.predict_proba(wide), plain.predict_proba(counts))
    assert_allclose(fit.rates_[:, 0], plain.rates_.sum(axis=1))
    assert np.isfinite(fit.score(wide + 1))
    drawn = fit.sample(9)[0]
    assert_array_equal(drawn[:, 0], drawn[:, 1] + drawn[:, 2])


@pytest.mark.parametrize("count", [1, 3])
def test_large_counts_that_differ_a_little(count):
    rng, labels = np.random.default_rng(0), np.arange(45) % count
    X = rng.poisson(200 * np.exp(rng.normal(0, 0.05, (count, 40)))[labels])
    assert adjusted_rand_score(labels, PoissonMixture(random_state=0).fit_predict(X)) > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [GaussianMixture, PoissonMixture])
def test_a_rare_cluster_among_many_rows(kind, seed):
    labels = np.repeat([0, 1, 2], [20_000, 20_000, 10])
    X = np.random.default_rng(seed).poisson(np.array([[90, 90], [250, 90], [90, 220]])[labels])
    fit = kind(random_state=seed).fit(X)
    assert_allclose(fit.counts_[:4], [20_000, 20_000, 10, 0], atol=0.5)
    assert np.diff(fit.elbo_path_).min() > -1e-9 * abs(fit.elbo_)
