"""Every estimator reads its data alike, and keeps its fit when a refit fails."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from jigo import ConvergenceWarning, ModelError
from jigo.data.estimators import read_inputs, read_outcomes, varies
from jigo.gp import GPRegressor, regressor
from jigo.mixture import LDA, GaussianMixture, PoissonMixture
from jigo.nn import VAE, BayesianClassifier, BayesianRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.poisson(4, (40, 2)), columns=["a", "b"])
Y = np.arange(40) % 2
DAYS = pd.date_range("2024", periods=40)
NETWORK = {"network": (), "members": 2, "epochs": 2}
#: Each with a setting that is refused only after the data have been read.
LATE_FAULTS = [
    (GPRegressor(restarts=0), {"solver": "fast"}),
    (BayesianRegressor(**NETWORK), {"members": 0}),
    (BayesianClassifier(**NETWORK), {"members": 0}),
    (VAE(1, (), likelihood="gaussian", epochs=1), {"learning_rate": -1}),
    (GaussianMixture(2, random_state=0), {"covariance_prior": -1, "weight_concentration_prior": 9}),
    (PoissonMixture(2, random_state=0), {"rate_prior": -1, "shape_prior": 9}),
    (LDA(2, random_state=0), {"random_state": -1, "doc_topic_prior": 9}),
]
ESTIMATORS = [estimator for estimator, _ in LATE_FAULTS]
NAMES = [type(estimator).__name__ for estimator in ESTIMATORS]


@pytest.mark.parametrize(("estimator", "fault"), LATE_FAULTS, ids=NAMES)
def test_a_failed_refit_leaves_the_earlier_fit(estimator, fault):
    estimator = clone(estimator).fit(X, Y)
    score = estimator.score(X, Y)
    with pytest.raises(ModelError, match=next(iter(fault))):
        estimator.set_params(**fault).fit(10 * X[["b", "a"]], Y)
    assert estimator.score(X, Y) == score


def test_an_interrupted_first_fit_leaves_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(regressor, "fit", interrupt)
    gp = GPRegressor()
    with pytest.raises(KeyboardInterrupt):
        gp.fit(X, Y)
    assert vars(gp) == vars(GPRegressor())


def test_a_warning_points_at_the_call_of_fit():
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as seen:
        GaussianMixture(max_iter=1).fit(X)
        LDA(max_iter=1).fit(X)
    assert [warning.filename for warning in seen] == [__file__] * 2


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=NAMES)
def test_masks_dates_and_vectors_are_refused(estimator):
    masked = np.ma.array(X, mask=np.arange(80) == 7)
    for inputs, message in [
        (masked, "X is masked at row 3, column 1"),
        (pd.DataFrame({"day": DAYS}), "X has dates or durations in column 'day'"),
        (Y, "Reshape"),
    ]:
        with pytest.raises(ModelError, match=message):
            clone(estimator).fit(inputs, Y)


@pytest.mark.parametrize("estimator", ESTIMATORS[:3], ids=NAMES[:3])
def test_a_masked_outcome_is_refused(estimator):
    with pytest.raises(ModelError, match="y is masked at row 1"):
        clone(estimator).fit(X, np.ma.masked_equal(Y, 1))


def test_times_are_refused_in_any_container():
    days = DAYS.to_numpy()
    frames = [pd.DataFrame({"t": t}) for t in (DAYS.tz_localize("UTC"), DAYS - DAYS[0])]
    for inputs in [*frames, days[:, None], [[day, 1.0] for day in days]]:
        with pytest.raises(ModelError, match="X has dates or durations"):
            read_inputs(GPRegressor(), inputs, reset=True)
    with pytest.raises(ModelError, match="y has dates or durations"):
        read_outcomes(GPRegressor(), pd.Series(DAYS - DAYS[0]), 40)
    polars = pytest.importorskip("polars")
    with pytest.raises(ModelError, match="column 't'"):
        read_inputs(GPRegressor(), polars.DataFrame({"x": Y, "t": days}), reset=True)


def test_rounding_does_not_become_the_unit_of_a_column():
    inputs = np.c_[X.a, np.where(Y, 0.3, 0.1 + 0.2)]
    for estimator, method in [
        (GPRegressor(restarts=0), "predict"),
        (BayesianRegressor(**NETWORK), "predict"),
        (VAE(1, (), likelihood="gaussian", noise="per_column", epochs=1), "transform"),
        (GaussianMixture(2, random_state=0), "score_samples"),
    ]:
        at = getattr(estimator.fit(inputs, X.a + Y), method)
        np.testing.assert_allclose(at([[4, 0.3 + 1e-9]]), at([[4, 0.3]]), atol=1e-4)
    # Microseconds since 1970 differ in their last digits only.
    assert varies(1.7e15 + np.arange(40.0))
