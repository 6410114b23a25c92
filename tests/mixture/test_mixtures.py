"""How the mixtures behave as estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import jigo as jg
from jigo.mixture import LDA, GaussianMixture, PoissonMixture

rng = np.random.default_rng(0)
LABELS = rng.choice(3, 900, p=[0.5, 0.3, 0.2])
CENTRES, RATES = np.array([[0, 0], [7, 1], [2, 8]]), np.array([[1, 20], [12, 3], [30, 30]])
X, COUNTS = rng.normal(CENTRES[LABELS]), rng.poisson(RATES[LABELS])
QUICK = {"n_draws": 60, "n_warmup": 10, "random_state": 0}
KINDS = {
    "full": (GaussianMixture, {}, X),
    "diag": (GaussianMixture, {"covariance_type": "diag"}, X),
    "poisson": (PoissonMixture, {}, COUNTS),
}
each_method = pytest.mark.parametrize("method", ["variational", "gibbs"])


@each_method
@pytest.mark.parametrize("name", KINDS)
def test_surplus_components_empty_and_the_rest_are_the_clusters(name, method):
    kind, options, data = KINDS[name]
    fit = kind(method=method, **options, **QUICK).fit(data)
    assert fit.n_active_ == 3
    assert adjusted_rand_score(LABELS, fit.predict(data)) > 0.98
    found, truth, variance = (
        (fit.rates_, RATES, RATES) if data is COUNTS else (fit.means_, CENTRES, 1)
    )
    assert np.all(np.abs(found[:3] - truth) < 4 * np.sqrt(variance / fit.counts_[:3, None]))
    assert_allclose(fit.weights_.sum(), 1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", KINDS)
def test_the_elbo_never_falls(name, seed):
    kind, options, _ = KINDS[name]
    random = np.random.default_rng(seed)
    data = random.poisson(random.gamma(2, 3, (150, 1 + seed)))
    path = kind(random_state=seed, weight_concentration_prior=10.0**-seed, **options).fit(data)
    assert np.diff(path.elbo_path_).min() > -1e-9 * abs(path.elbo_)


def test_one_large_cluster_ends_as_one_component():
    fit = GaussianMixture(random_state=0).fit(rng.normal(size=(20_000, 1)))
    assert fit.n_active_ == 1


def test_overlapping_and_small_clusters_survive_the_merges():
    data = np.r_[rng.normal(0, 1, 5000), rng.normal(2.2, 1, 5000), rng.normal(9, 0.5, 30)]
    fit = GaussianMixture(random_state=0).fit(data[:, None])
    assert_allclose(np.sort(fit.means_[: fit.n_active_, 0]), [0, 2.2, 9], atol=0.37)


@pytest.mark.parametrize("seed", range(3))
def test_old_faithful_keeps_two(table, seed):
    fit = GaussianMixture(10, random_state=seed).fit(table("old_faithful.csv"))
    assert fit.n_active_ == 2
    # The maximum likelihood fit of two components, which this prior barely moves.
    assert_allclose(fit.means_[:2], [[4.290, 79.97], [2.036, 54.48]], rtol=0.002)


@each_method
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_change_of_origin_and_units_changes_the_fit_likewise(kind, method):
    scale, shift = np.array([1e-7, 1e3]), np.array([-1e-2, 1e10])
    one, other = (
        GaussianMixture(covariance_type=kind, method=method, **QUICK).fit(data)
        for data in (X, X * scale + shift)
    )
    squares = np.outer(scale, scale) if kind == "full" else scale**2
    assert_allclose(other.weights_, one.weights_, rtol=1e-6)
    assert_allclose((other.means_ - shift) / scale, one.means_, atol=1e-6)
    assert_allclose(other.covariances_ / squares, one.covariances_, atol=1e-6)
    moved = other.score_samples(X * scale + shift) + np.log(scale).sum()
    assert_allclose(moved, one.score_samples(X), atol=1e-6)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("far", [9999, 1e9])
def test_distant_float32_points_keep_their_small_variances(kind, far):
    prior = {"covariance_prior": 0.2, "degrees_of_freedom_prior": 1, "mean_precision_prior": 1e-30}
    fit = GaussianMixture(2, covariance_type=kind, weight_concentration_prior=1, **prior)
    fit.set_params(random_state=0).fit(np.repeat(np.float32([[0], [far]]), 9, axis=0))
    assert_allclose(fit.covariances_.ravel(), 0.2 / (1 + 9), rtol=1e-6)
    assert_allclose(np.sort(fit.means_.ravel()), [0, far], atol=1e-6)


def test_gibbs_draws_keep_their_labels_where_the_chain_swaps_them(monkeypatch):
    def share_in_order():
        options = {"weight_concentration_prior": 1, "n_draws": 1000, "random_state": 0}
        fit = PoissonMixture(2, method="gibbs", **options).fit([[0], [0], [0], [4], [6]])
        return np.mean(np.diff(fit.draws_["rates"], axis=1) > 0)

    assert share_in_order() > 0.85
    monkeypatch.setattr(optimize, "linear_sum_assignment", lambda cost: ([0, 1], np.arange(2)))
    assert 0.3 < share_in_order() < 0.7


@pytest.mark.parametrize("gap", [30, 1e3, 1e8])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_default_prior_does_not_inflate_distant_clusters(kind, gap):
    data = np.random.default_rng(1).normal(gap * CENTRES[LABELS])
    fit = GaussianMixture(covariance_type=kind, random_state=0).fit(data)
    assert fit.n_active_ == 3
    for k, covariance in enumerate(fit.covariances_[:3]):
        variances = covariance if kind == "diag" else np.diagonal(covariance)
        assert_allclose(variances, data[k == LABELS].var(axis=0), rtol=0.06)


@each_method
@pytest.mark.parametrize(
    "data",
    [[[3.0, 1]], np.ones((20, 2)), np.c_[X[:50, 0], 2 * X[:50, 0]], rng.normal(size=(4, 12))],
    ids=["one row", "constant", "collinear", "wide"],
)
def test_degenerate_data_give_finite_answers(data, method):
    fit = GaussianMixture(method=method, **QUICK).fit(data)
    assert np.isfinite(fit.score(data))
    assert np.linalg.eigvalsh(fit.covariances_).min() > 0


def test_zero_and_huge_counts():
    data = np.c_[np.zeros(60), rng.poisson(np.repeat([4e9, 5e9], 30))]
    fit = PoissonMixture(random_state=0, rate_prior=[1, 1e-10]).fit(data)
    assert_allclose(np.sort(fit.rates_[: fit.n_active_, 1]), [4e9, 5e9], rtol=1e-4)


def test_samples_have_the_moments_of_the_data():
    rows, labels = GaussianMixture(random_state=0).fit(X).sample(20_000)
    assert np.all(np.abs(rows.mean(axis=0) - X.mean(axis=0)) < 4 * X.std(axis=0) / np.sqrt(20_000))
    assert_allclose(np.median(rows[labels == 1], axis=0), CENTRES[1], atol=0.25)


def test_history_ends_in_the_fit_and_leaves_the_estimator_alone():
    model = GaussianMixture(random_state=np.random.RandomState(0))
    history = model.history(X)
    assert not hasattr(model, "weights_")
    assert_array_equal([step.elbo_ for step in history], model.fit(X).elbo_path_)
    assert_array_equal(history[-1].means_, model.means_)
    assert history[0].n_active_ == 10


def test_more_starts_never_give_a_lower_elbo():
    one, many = (GaussianMixture(2, n_init=n, random_state=1).fit(X).elbo_ for n in (1, 4))
    assert many >= one


def test_stopping_early_warns():
    with pytest.warns(jg.ConvergenceWarning, match="max_iter=2"):
        assert not GaussianMixture(max_iter=2).fit(X).converged_


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (GaussianMixture(), pd.DataFrame({"a": [1, 2], "b": [3, None]}), "row 1, column 'b'"),
        (GaussianMixture(), np.ma.masked_equal([[1], [2]], 2), "row 1, column 0"),
        (GaussianMixture(), [1.0, 2.0], "Reshape"),
        (GaussianMixture(0), X, "n_components=0"),
        (GaussianMixture(method="em"), X, "method='em'"),
        (GaussianMixture(covariance_type="tied"), X, "covariance_type='tied'"),
        (GaussianMixture(covariance_prior=[[1, 2], [2, 1]]), X, "positive definite"),
        (GaussianMixture(mean_prior=[1, 2, 3]), X, r"mean_prior=\[1, 2, 3\]"),
        (GaussianMixture(degrees_of_freedom_prior=1), X, "above 1"),
        (GaussianMixture(weight_concentration_prior=0), X, "above 0"),
        (PoissonMixture(), [[1], [2.5]], "row 1, column 0 is 2.5"),
        (PoissonMixture(), [[1], [np.nan]], "or drop the row"),
        (GaussianMixture(random_state=-1), X, "random_state=-1"),
        (PoissonMixture(), [[-1]], "is -1"),
        (PoissonMixture(rate_prior=0), COUNTS, "rate_prior=0"),
        (LDA(), sparse.csr_array([[0, 0], [1, 0], [0, -2]]), "row 2, column 1 is -2"),
        (LDA(), np.zeros((2, 2)), "Every count"),
        (LDA(doc_topic_prior=-1), COUNTS, "doc_topic_prior=-1"),
    ],
)
def test_bad_input_is_explained(model, data, message):
    with pytest.raises(jg.ModelError, match=message):
        model.fit(data)


class RoundingPoissonMixture(PoissonMixture):
    """scikit-learn's checks pass fractions, which are not counts."""

    _DOMAIN = PoissonMixture._DOMAIN._replace(whole=False)

    def _standardised(self, X):
        return super()._standardised(np.round(X))


@parametrize_with_checks(
    [
        GaussianMixture(2, tol=1e-2),
        GaussianMixture(2, covariance_type="diag", method="gibbs", tol=1e-2, n_draws=3, n_warmup=0),
        RoundingPoissonMixture(2, tol=1e-2),
        LDA(2, tol=1e-2),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
