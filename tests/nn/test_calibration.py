"""Stated uncertainty holds on new rows, and grows away from the training data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine, make_classification, make_friedman1

import jigo as jg
from jigo.nn import BayesianClassifier, BayesianRegressor, calibration
from jigo.nn.bnn.domain import TrainingDomain
from jigo.nn.bnn.predictive import calibrate_noise, entropies, log_probabilities


@pytest.mark.parametrize("classes", [2, 5])
def test_the_laplace_classifier_is_as_sure_as_it_is_right(classes):
    options = {"n_informative": 8, "n_clusters_per_class": 1, "class_sep": 2, "flip_y": 0}
    X, y = make_classification(2500, 15, n_classes=classes, random_state=0, **options)
    net = BayesianClassifier("laplace", network=16, epochs=60).fit(X[:500], y[:500])
    scores = calibration(net, X[500:], y[500:])
    assert scores["accuracy"] > 0.9
    assert scores["calibration_error"] < 0.05


@pytest.mark.parametrize("method", ["ensemble", "dropout", "variational", "laplace"])
def test_a_classifier_is_unsure_far_from_its_data(method, tmp_path):
    X, y = load_wine(return_X_y=True)
    net = BayesianClassifier(method, network=16, epochs=80, draws=20).fit(X[::2], y[::2])
    new, directions = X[1::2], np.random.default_rng(0).normal(size=(89, 13))
    wrong_units = [new * unit for unit in 1 + 99 * np.eye(13)]
    far = np.concatenate([*wrong_units, new + 20 * X.std(axis=0) * directions, -new, 1e6 * new])
    assert net.predict_proba(far).max() < 0.4
    assert net.uncertainty(far).epistemic.min() > 0.9 * np.log(3)
    net.save(tmp_path / "net.nc")
    assert_array_equal(jg.load(tmp_path / "net.nc").predict_proba(far), net.predict_proba(far))
    labels, near = net.predict(far), net.log_predictive(new, y[1::2]).mean()
    net.domain_ = None
    alone = net.predict_proba(far)
    assert_allclose(alone[np.arange(len(far)), labels], alone.max(axis=1), atol=1e-6)
    assert near > net.log_predictive(new, y[1::2]).mean() - 0.01


def test_the_domain_excludes_gaps_and_broken_correlations():
    rng = np.random.default_rng(0)
    along = rng.normal(rng.choice([-1, 1], 2000), 0.05)
    X = np.c_[along, along + rng.normal(0, 0.05, 2000), np.zeros(2000)]
    domain = TrainingDomain.of(X[:1000], rng)
    assert np.mean(domain.variance(X[1000:]) > 0) < 0.05
    assert domain.variance(np.array([[0, 0, 0], [1, -1, 0], [1, 1, 3]])).min() > 0.5
    whiten = (np.eye(3) - domain.axes.T * domain.shrinkage @ domain.axes) / domain.scale
    assert_allclose(domain.distance(X), cdist(X @ whiten.T, domain.centres).min(axis=1), atol=1e-6)


def test_outside_the_domain_is_a_mixture_with_the_uniform_distribution():
    logits = np.log([[[0.9, 0.1]], [[0.7, 0.3]]])
    mixed = np.array([0.8, 0.2]) / 4 + 3 / 4 * 0.5
    assert_allclose(np.exp(log_probabilities(logits, 1, np.array([3]))), [mixed])
    parts = entropies(logits, 1, np.array([3]))
    assert_allclose(parts.total, stats.entropy(mixed))
    assert_allclose(parts.aleatoric, stats.entropy(np.exp(logits), axis=-1).mean() / 4)


@pytest.mark.parametrize(("rate", "noise"), [(0.01, 1.0), (0.4, 0.0)])
def test_dropout_at_a_fixed_rate_covers_and_widens_far_away(rate, noise):
    X, y = make_friedman1(3000, noise=noise, random_state=0)
    covered = []
    for seed in range(4):
        net = BayesianRegressor("dropout", dropout_rate=rate, draws=50, random_state=seed)
        net.fit(X[seed:2000:4], y[seed:2000:4])
        covered.append(calibration(net, X[2000:], y[2000:])["coverage"])
    assert 0.92 < np.mean(covered) < 0.98
    far = X[:20] + 10 * np.r_[np.eye(10), -np.eye(10)]
    assert net.predict(far, return_std=True)[1].min() > 3 * y.std()


def test_calibration_recovers_the_spread_of_a_perturbed_network():
    rng, rows = np.random.default_rng(0), 20_000
    sd = np.exp(rng.normal(size=rows))
    outputs = np.stack([np.c_[sign * sd / np.sqrt(2), np.zeros(rows)] for sign in (-1, 1)])
    y = rng.normal(0, np.sqrt(0.1 * sd**2 + 0.05))
    assert calibrate_noise(outputs, y, perturbed=True).spread == pytest.approx(0.1, rel=0.1)
    assert calibrate_noise(outputs, y).spread == 1
