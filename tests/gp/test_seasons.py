"""Finding periods, and forecasting trends and seasons from many rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jigo as jg
from jigo.gp import (
    RBF,
    Bounded,
    Constant,
    GPRegressor,
    Linear,
    Matern,
    Periodic,
    White,
    averaging,
    fitting,
)
from jigo.gp.solvers import BlockKalman, Exact
from jigo.gp.solvers.block_kalman import BlockKalmanConditioned
from tests.gp.test_solvers import assert_same, everything, evidence, fixed, problem

WAVES = {
    "second harmonic": lambda t: 0.4 * np.sin(t) + np.sin(2 * t + 1),
    "third harmonic": lambda t: 0.5 * np.sin(t) + np.cos(3 * t),
    "no fundamental": lambda t: np.sin(2 * t) + np.sin(3 * t + 1),
    "sine": np.sin,
}
FORMS = {
    "sum": Linear(0.3, origin=0.2) + Matern(0.7, 1.5) + Periodic(0.9, 0.3, 1.5) + RBF(0.05, 0.4),
    "quasi-periodic": Matern(2, 1.5, 1.5) * Periodic(0.9, 0.7, 1) + White(0.02) + 0.4,
    "products": (Linear(0.3, origin=0) + Constant(1)) * Matern(1, 1, 0.5) * RBF(3, 2),
}


@pytest.fixture(autouse=True)
def no_averaging(monkeypatch):
    """The period is that of the maximum, which the draws do not change."""
    monkeypatch.setattr(averaging, "draw_count", lambda *_: 0)


def wave(name, rows, period, seed, sd=0.2):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 60, rows)
    return x[:, None], WAVES[name](2 * np.pi * x / period) + sd * rng.normal(size=rows)


@pytest.mark.parametrize("name", WAVES)
def test_the_period_is_neither_a_harmonic_nor_a_multiple(name):
    X, y = wave(name, 90, 6.3, seed=len(name))
    assert_allclose(GPRegressor(Periodic()).fit(X, y).kernel_.period, 6.3, rtol=0.01)


def test_a_drift_does_not_hide_the_period():
    X, y = wave("second harmonic", 130, 4.1, seed=0)
    gp = GPRegressor(Matern() + Periodic()).fit(X, y + 6 * np.sin(X[:, 0] / 5))
    assert_allclose(gp.kernel_.right.period, 4.1, rtol=0.01)


def test_two_terms_find_two_periods():
    X, y = wave("second harmonic", 110, 4.1, seed=1)
    gp = GPRegressor(Periodic() + Periodic()).fit(X, y + np.sin(2 * np.pi * X[:, 0] / 11))
    assert_allclose(sorted(part.period[0] for part in gp.kernel_.parts), [4.1, 11], rtol=0.02)


def test_a_period_keeps_to_its_bounds():
    gp = GPRegressor(Periodic(Bounded(1, 4))).fit(*wave("second harmonic", 60, 6.3, seed=2))
    assert_allclose(gp.kernel_.period, 3.15, rtol=0.01)


def test_a_fundamental_that_only_many_rows_show_is_found(monkeypatch):
    monkeypatch.setattr(fitting, "_RESTART_ROWS", 50)
    X, y = wave("sine", 1200, 2.0, seed=3, sd=0.5)
    gp = GPRegressor(Periodic()).fit(X, y + 0.17 * np.cos(np.pi * X[:, 0] / 2))
    assert_allclose(gp.kernel_.period, 4.0, rtol=0.01)


@pytest.mark.parametrize("name", FORMS)
def test_the_block_filter_agrees_with_exact_on_unsorted_and_repeated_inputs(name):
    X, y, noise, new = problem(330, 1)
    X[50:190], kernel = X[50:190].round(1), FORMS[name]
    gp = fixed(kernel, noise, "state_space", X, y)
    assert isinstance(gp.conditioned_, BlockKalmanConditioned) and len(gp.conditioned_.forward) > 2
    assert_same(everything(gp, new), everything(fixed(kernel, noise, "exact", X, y), new), 1e-9)
    data = kernel, X, y, noise
    assert_same(evidence(BlockKalman(), *data), evidence(Exact(), *data), 1e-8)


@pytest.mark.parametrize(("inputs", "solver"), [(1, "state_space"), (2, "vecchia")])
def test_auto_forecasts_a_trend_and_a_season_as_exact_does(inputs, solver, monkeypatch, tmp_path):
    monkeypatch.setattr(fitting, "MOST_EXACT_ROWS", 500)
    rng, year = np.random.default_rng(0), np.arange(1260) / 140
    X = np.c_[year, rng.normal(size=1260)][:, :inputs]
    trend, season = Linear(1.0, origin=4, columns=0), Periodic(1.0, 0.8, 9.0, columns=0)
    kernel = trend + season + Matern(0.01, 0.2, columns=0)
    y = np.linalg.cholesky(kernel(X) + 0.001 * np.eye(1260)) @ rng.normal(size=1260)
    auto, exact = (fixed(kernel, 0.001, s, X[:1050], y[:1050]) for s in ("auto", "exact"))
    new = X[1050::21]
    (mean, sd), (expected, expected_sd) = auto.predict(new, True), exact.predict(new, True)
    assert auto.solver_ == solver
    # Each bound amounts to 5% more error in the forecast.
    assert np.mean(((mean - expected) / expected_sd) ** 2) < 1.05**2 - 1
    assert_allclose(sd, expected_sd, rtol=0.05)
    assert_allclose(auto.predict(new, return_cov=True)[1].diagonal(), sd**2, rtol=1e-6)
    auto.save(tmp_path / "gp.nc")
    for copy in jg.load(tmp_path / "gp.nc"), pickle.loads(pickle.dumps(auto)):
        assert_allclose(copy.predict(new, True), (mean, sd), rtol=1e-9)
