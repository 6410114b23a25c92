"""Prediction by Gaussian processes and mixtures, beside scikit-learn with the same model."""

from functools import partial

import numpy as np

from .measure import Clock, Feature


def gaussian_process(estimator, rows):
    """The mean and the standard deviation at new rows, given 1,000."""
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(1000, 3)), rng.normal(size=(rows, 3))
    fit = estimator().fit(X, np.sin(X).sum(1) + rng.normal(0, 0.3, 1000))
    return partial(fit.predict, new, return_std=True)


def jigo_process():
    from jigo import gp

    return gp.GPRegressor(gp.RBF(1.0), noise_variance=0.1, optimize=False, solver="exact")


def sklearn_process():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    return GaussianProcessRegressor(kernels.RBF(1.0), alpha=0.1, optimizer=None)


def mixture(estimator, rows):
    """The probabilities of five clusters in five columns."""
    rng = np.random.default_rng(0)
    X = rng.normal(0, 6, (5, 5))[rng.integers(5, size=rows)] + rng.normal(size=(rows, 5))
    return partial(estimator()(n_components=5, random_state=0).fit(X[:2000]).predict_proba, X)


def jigo_mixture():
    from jigo.mixture import GaussianMixture

    return GaussianMixture


def sklearn_mixture():
    from sklearn.mixture import BayesianGaussianMixture

    return BayesianGaussianMixture


def feature(name, sizes, job, ours, theirs):
    sides = {"jigo": partial(job, ours), "scikit-learn": partial(job, theirs)}
    return Feature(name, "rows", sizes, (Clock.FIRST, Clock.AGAIN), sides)


FEATURES = [
    feature("GPRegressor.predict", (1000, 10_000), gaussian_process, jigo_process, sklearn_process),
    feature(
        "GaussianMixture.predict_proba", (10_000, 100_000), mixture, jigo_mixture, sklearn_mixture
    ),
]
