"""Fitting at the defaults, awkward data, and the estimator's interface."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.stats import norm, t
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.utils.estimator_checks import parametrize_with_checks

import jigo as jg
from jigo.gp import (
    RBF,
    SGPR,
    Bounded,
    Fixed,
    GPRegressor,
    Linear,
    Matern,
    Periodic,
    Vecchia,
    White,
    fitting,
    lbfgs,
)

SOLVERS = ["exact", "state_space", Vecchia(10, 20), SGPR(30)]
GRID = np.linspace(0, 6, 25)[:, None]


def sine(rows, seed=0, width=1, sd=0.2):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 6, (rows, width))
    return X, np.sin(X[:, 0]) + sd * rng.normal(size=rows)


def predictions(X, y, new, **settings):
    return GPRegressor(**settings).fit(X, y).predict(new, return_std=True)


@parametrize_with_checks([GPRegressor(restarts=0)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_fit_reaches_scikit_learns_maximum():
    X, y = sine(80, width=2)
    y += 0.3 * X[:, 1]
    theirs = GaussianProcessRegressor(1.0 * sk.RBF([1, 1]) + sk.WhiteKernel(), alpha=0).fit(X, y)
    gp = GPRegressor(RBF(), mean=0.0).fit(X, y)
    assert_allclose(gp.log_marginal_likelihood_, theirs.log_marginal_likelihood_value_, atol=1e-4)
    found = [gp.kernel_.variance, *gp.kernel_.lengthscale, gp.noise_variance_]
    assert_allclose(found, np.exp(theirs.kernel_.theta), rtol=0.01)
    assert GPRegressor(RBF()).fit(X, y).log_marginal_likelihood_ > gp.log_marginal_likelihood_


def test_default_is_calibrated_and_ignores_an_irrelevant_input():
    (X, y), (new, outcomes) = sine(600, width=2), sine(2000, seed=1, width=2)
    gp = GPRegressor().fit(X, y)
    mean, sd = gp.predict(new, return_std=True)
    # Both the test rows and the fitted noise vary, by about 0.005 and 0.007.
    assert abs(np.mean(np.abs(outcomes - mean) < 1.96 * sd) - 0.95) < 0.03
    assert gp.kernel_.lengthscale[1] > 10 * gp.kernel_.lengthscale[0]
    assert_allclose(gp.log_predictive(new, outcomes), norm.logpdf(outcomes, mean, sd))


@pytest.mark.parametrize(("rows", "cycles", "kernel"), [(700, 60, RBF()), (60_000, 5000, None)])
def test_fit_finds_structure_that_a_thin_sample_would_miss(rows, cycles, kernel):
    X, noise = np.linspace(0, cycles, rows)[:, None], np.random.default_rng(0).normal(size=rows)
    gp = GPRegressor(kernel).fit(X, np.sin(2 * np.pi * X[:, 0]) + 0.1 * noise)
    assert_allclose(gp.noise_variance_, 0.01, rtol=0.3)


def test_pure_noise_is_not_interpolated():
    for seed in range(5):
        X, y = sine(200, seed)[0], np.random.default_rng(seed).normal(size=200)
        assert GPRegressor().fit(X, y).noise_variance_ > 0.5


def test_period_is_found_from_the_data():
    x, noise = sine(150)[0] * 10, np.random.default_rng(1).normal(0, 0.1, 150)
    y = np.exp(np.sin(2 * np.pi * x[:, 0] / 3.7)) + 0.1 * x[:, 0] + noise
    gp = GPRegressor(Periodic() + Linear()).fit(x, y)
    assert_allclose(gp.kernel_.parts[0].period, 3.7, rtol=0.005)


def test_auto_chooses_the_better_approximation_for_many_rows(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_EXACT_ROWS", 500)
    monkeypatch.setattr(fitting, "MOST_FITTED_ROWS", 1000)
    X, y = sine(1500, width=2)
    smooth = GPRegressor(RBF()).fit(X, y)
    rough = GPRegressor(Matern(1.0, 1.0, nu=0.5), noise_variance=0.04, optimize=False).fit(X, y)
    assert (smooth.solver_, rough.solver_) == ("sgpr", "vecchia")
    assert_allclose(smooth.noise_variance_, 0.04, rtol=0.15)
    assert len(smooth.leave_one_out().mean) == 1500


def test_fixed_and_bounded_hyperparameters_hold():
    X, y = sine(40)
    gp = GPRegressor(Matern(Bounded(0.1, 0.5), Fixed(3.0)), noise_variance=Fixed(0.05)).fit(X, y)
    assert_allclose(gp.kernel_.lengthscale, 0.5)
    assert (gp.kernel_.variance, gp.noise_variance_) == (3.0, 0.05)


def test_a_prior_gives_the_posterior_mode():
    (X, y), prior = sine(20), jg.LogNormal(-1, 0.3)
    settings = {"noise_variance": Fixed(0.04), "mean": 0.0}

    def loss(lengthscale):
        gp = GPRegressor(RBF(lengthscale, 1.0), optimize=False, **settings).fit(X, y)
        return -gp.log_marginal_likelihood_ - prior.log_prob(lengthscale)

    found = GPRegressor(RBF(prior, Fixed(1.0)), **settings).fit(X, y).kernel_.lengthscale
    assert_allclose(found, minimize_scalar(loss, bounds=(0.1, 3)).x, rtol=1e-3)


@pytest.mark.parametrize("noise", [Bounded(0.2, 1), jg.Uniform(0.2, 1)], ids=["bounds", "prior"])
def test_noise_keeps_to_its_limits(noise):
    gp = GPRegressor(noise_variance=noise).fit(*sine(40))
    assert_allclose(gp.noise_variance_, 0.2)


def test_known_noise_adds_to_the_fitted_noise():
    rng = np.random.default_rng(0)
    (X, y), known = sine(2000), rng.choice([0.0, 1.0], 2000)
    gp = GPRegressor().fit(X, y + rng.normal(0, known**0.5), known_noise=known)
    assert_allclose(gp.noise_variance_, 0.04, rtol=0.2)
    latent, noisy = (gp.predict(GRID, True, noise=noise)[1] ** 2 for noise in (False, 0.5))
    assert_allclose(noisy - latent, 0.5 + gp.noise_variance_)


def test_a_white_kernel_is_fitted_as_noise():
    X, y = sine(60)
    plain, white = (
        GPRegressor().fit(X, y),
        GPRegressor(Matern() + White(), noise_variance=0).fit(X, y),
    )
    assert_allclose(white.kernel_.parts[1].variance, plain.noise_variance_, rtol=0.01)
    assert_allclose(white.predict(GRID, True), plain.predict(GRID, True), atol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_units_and_offsets_change_nothing(solver):
    X, y = sine(50)
    mean, sd = predictions(X, y, GRID, solver=solver)
    moved = predictions(1e9 + 60 * X, 1e6 * y + 1e9, 1e9 + 60 * GRID, solver=solver)
    assert_allclose([(moved[0] - 1e9) / 1e6, moved[1] / 1e6], [mean, sd], atol=2e-3)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_duplicate_rows_without_noise_take_reported_jitter(solver):
    X = np.repeat(np.arange(7.0), 2)[:, None]
    gp = GPRegressor(Matern(1.0, 1.0), noise_variance=0, optimize=False, solver=solver)
    mean, sd = gp.fit(X, np.sin(X[:, 0])).predict(X, return_std=True)
    assert gp.jitter_ == 1e-10
    assert_allclose(mean, np.sin(X[:, 0]), atol=1e-7)
    assert sd.max() < 1e-4


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_equal_inputs_give_the_sample_mean_and_sd(solver):
    y = sine(20)[1]
    mean, sd = predictions(np.ones((20, 1)), y, [[1.0]], solver=solver)
    # Averaging over the mean and the variance gives Student's t, up to Monte Carlo error.
    student = t(19, scale=y.std(ddof=1) * (1 + 1 / 20) ** 0.5).std()
    assert_allclose(mean[0], y.mean(), atol=0.02)
    if isinstance(solver, str):
        assert_allclose(sd[0], student, rtol=0.08)
    else:
        assert_allclose(sd[0], y.std(), atol=0.02)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
@pytest.mark.parametrize(("rows", "level"), [(15, 0.0), (15, 0.1), (1, -5.0)])
def test_constant_outcomes_and_one_row_predict_that_value(rows, level, solver):
    gp = GPRegressor(solver=solver).fit(sine(rows)[0], np.full(rows, level))
    mean, sd = gp.predict(GRID, return_std=True)
    assert_allclose(mean, level, atol=1e-9)
    assert np.all(sd > 1) if rows == 1 else np.all((sd > 0) & (sd < 1e-3))
    assert np.isfinite([gp.log_marginal_likelihood_, *gp.leave_one_out().log_predictive]).all()


def test_a_constant_column_changes_nothing():
    X, y = sine(40)
    padded = predictions(np.c_[X, np.full(40, 0.1)], y, np.c_[GRID, np.full(25, 0.1)])
    assert_allclose(padded, predictions(X, y, GRID), atol=1e-3)


def test_a_function_without_noise_is_interpolated():
    mean, sd = predictions(*sine(30, sd=0), GRID[1:-1], kernel=RBF())
    assert np.all(np.abs(mean - np.sin(GRID[1:-1, 0])) < np.minimum(4 * sd, 1e-3))


def test_draws_have_the_predicted_moments():
    gp, new, count = GPRegressor(RBF()).fit(*sine(15)), np.repeat(GRID, 2, axis=0), 20_000
    mean, covariance = gp.predict(new, return_cov=True, noise=False)
    draws, sd = gp.sample(new, count, random_state=0), covariance.diagonal() ** 0.5
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / count**0.5
    assert (
        np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 4.5 * (2 / count) ** 0.5
    )
    assert_allclose(draws[:, 0], draws[:, 1], atol=1e-6)


def test_memory_is_one_matrix_and_bounded_blocks():
    (X, y), (new, _) = sine(1000, width=2), sine(12_000, width=2)
    GPRegressor().fit(X[:9], y[:9]).predict(X, return_std=True)
    tracemalloc.start()
    gp = GPRegressor(restarts=0).fit(X, y)
    fitting_peak = tracemalloc.get_traced_memory()[1]
    gp.predict(new, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fitting_peak < 1.5 * 8 * len(X) ** 2
    assert peak < 0.5 * 8 * len(X) * len(new)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_a_fit_survives_pickling(solver):
    gp = GPRegressor(Matern(Bounded(0.1, 9), jg.HalfNormal(2)), solver=solver).fit(*sine(30))
    expected = gp.predict(GRID, return_std=True)
    assert np.array_equal(pickle.loads(pickle.dumps(gp)).predict(GRID, return_std=True), expected)


def test_an_unfinished_search_warns(monkeypatch):
    monkeypatch.setattr(lbfgs, "MOST_STEPS", 1)
    with pytest.warns(jg.ConvergenceWarning, match="still rising"):
        GPRegressor().fit(*sine(30))


def test_missing_values_are_refused_by_row_and_column():
    X, y = sine(10, width=2)
    frame = pd.DataFrame(X, columns=["age", "dose"]).astype("Float64")
    gp = GPRegressor(Matern(columns="dose")).fit(frame, y)
    assert gp.kernel_.columns == (1,)
    frame.loc[3, "dose"] = pd.NA
    with pytest.raises(jg.ModelError, match="X is NaN at row 3, column 'dose'"):
        gp.predict(frame)
    with pytest.raises(jg.ModelError, match="y is NaN at row 4"):
        gp.fit(X, np.where(np.arange(10) == 4, np.nan, y))
    X[7, 1] = np.inf
    with pytest.raises(jg.ModelError, match="X is inf at row 7, column 1"):
        gp.fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": sk.RBF()}, "must be a kernel from jigo.gp"),
        ({"kernel": RBF([1, 2, 3])}, "lengthscale has 3 values, but the kernel sees 2"),
        ({"kernel": RBF(columns=[2])}, "X has the columns 0 to 1"),
        ({"kernel": RBF(jg.Normal(-5, 1))}, "mostly negative"),
        ({"kernel": RBF(variance=jg.Poisson(3))}, "needs one for a real number"),
        ({"noise_variance": -1.0}, "noise_variance is -1"),
        ({"noise_variance": np.ones(3)}, "there are 10 rows"),
        ({"noise_variance": -np.arange(10.0)}, "-9 at row 9"),
        ({"mean": np.nan}, "one finite number"),
        ({"restarts": -1}, "restarts=-1"),
        ({"solver": "fast"}, "Choose from"),
        ({"solver": "state_space"}, "needs one input"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(jg.ModelError, match=message):
        GPRegressor(**settings).fit(*sine(10, width=2))


def test_plot_shows_the_prediction_and_keeps_labels_as_text(tmp_path):
    X, y = sine(30)
    frame = pd.DataFrame({"cost in $ or $": X[:, 0]})
    gp = GPRegressor().fit(frame, y)
    figure = gp.plot(GRID, draws=2)
    figure.savefig(tmp_path / "fit.png")
    (axes,) = figure.axes
    (mean,) = (line for line in axes.lines if line.get_label() == "mean")
    assert_allclose(mean.get_ydata(), gp.predict(pd.DataFrame(GRID, columns=frame.columns)))
    assert axes.get_xlabel() == "cost in $ or $" and not axes.xaxis.label.get_parse_math()
    with pytest.raises(jg.ModelError, match="column is 'age'"):
        gp.plot(column="age")


def test_intervals_and_the_cdf_are_those_of_the_prediction():
    from jigo.nn import calibration

    gp, (new, outcomes) = GPRegressor().fit(*sine(40)), sine(30, seed=1)
    for noise in True, False:
        predicted = norm(*gp.predict(new, return_std=True, noise=noise))
        assert_allclose(gp.interval(new, 0.8, noise=noise), predicted.interval(0.8))
        assert_allclose(gp.cdf(new, outcomes, noise=noise), predicted.cdf(outcomes))
    low, high = gp.interval(new)
    covered = np.mean((low < outcomes) & (outcomes < high))
    assert calibration(gp, new, outcomes)["coverage"] == covered
