"""Each solver against scikit-learn, autodiff, or the exact solver where it should agree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from jigo.gp import (
    RBF,
    SGPR,
    Constant,
    GPRegressor,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    Vecchia,
    White,
)
from jigo.gp.covariance import Covariance
from jigo.gp.solvers import Exact, Observations, StateSpace, neighbours

SCALES = np.array([0.7, 1.3, 2.0])
# Inputs, a kernel, and the same kernel in scikit-learn.
PAIRS = {
    "rbf": (3, RBF(SCALES, 1.5), 1.5 * sk.RBF(SCALES)),
    **{
        f"matern{nu}": (3, Matern(SCALES, 2, nu), 2 * sk.Matern(SCALES, nu=nu))
        for nu in (0.5, 1.5, 2.5)
    },
    "rational": (3, RationalQuadratic(0.8, 1, 0.6), sk.RationalQuadratic(0.8, 0.6)),
    "composite": (
        1,
        RBF(2, 1.5) * Periodic(0.9, 1.2, 1) + Linear(0.3, origin=0) + 0.4 + White(0.05),
        1.5 * sk.RBF(2) * sk.ExpSineSquared(1.2, 0.9)
        + 0.3 * sk.DotProduct(0, "fixed")
        + 0.4
        + sk.WhiteKernel(0.05),
    ),
}
MARKOV = {
    "1/2": Matern(0.7, 1.5, 0.5),
    "3/2": Matern(0.7, 1.5, 1.5),
    "5/2": Matern(0.7, 1.5),
    "sum": Matern(3, 2, 1.5) + 0.5 * Matern(0.1, 0.3, 0.5) + Constant(2) + White(0.01),
}


def problem(rows, width, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    X[1] = X[0]
    y = np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=rows)
    return X, y, rng.uniform(0.05, 0.2, rows), np.vstack([rng.normal(0, 2, (20, width)), X[:3]])


def fixed(kernel, noise, solver, X, y):
    gp = GPRegressor(kernel, noise_variance=noise, mean=0.0, optimize=False, solver=solver)
    return gp.fit(X, y)


def evidence(solver, kernel, *data):
    plan = solver.plan(kernel, data[0], np.random.default_rng(0))
    return solver.evidence(plan, Covariance(kernel), Observations(*data))


def assert_same(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def everything(gp, new):
    return (
        gp.log_marginal_likelihood_,
        gp.predict(new),
        *gp.predict(new, return_std=True),
        *gp.predict(new, return_cov=True, noise=False),
        *gp.leave_one_out(),
    )


@pytest.mark.parametrize("name", PAIRS)
def test_exact_agrees_with_scikit_learn(name):
    width, kernel, theirs = PAIRS[name]
    X, y, noise, new = problem(130, width)
    gp = fixed(kernel, noise, "auto", X, y)
    reference = GaussianProcessRegressor(theirs, alpha=noise, optimizer=None).fit(X, y)
    assert (gp.solver_, gp.jitter_) == ("exact", 0)
    assert_same([gp.log_marginal_likelihood_], [reference.log_marginal_likelihood_value_], 1e-10)
    for asked in ("return_std", "return_cov"):
        found = gp.predict(new, noise=0.0, **{asked: True})
        assert_same(found, reference.predict(new, **{asked: True}), 1e-8)


@pytest.mark.parametrize("name", ["matern0.5", "matern2.5", "rational", "composite"])
def test_exact_gradients_agree_with_autodiff(name):
    width, kernel, _ = PAIRS[name]
    X, y, noise, _ = problem(130, width)
    structure, vector = kernel.flatten()

    def log_likelihood(vector, noise, mean):
        K = structure.build(vector)(X, X) + jnp.diag(noise)
        return jax.scipy.stats.multivariate_normal.logpdf(y, jnp.full(len(y), mean), K)

    with jax.enable_x64(True):
        value, gradients = jax.jit(jax.value_and_grad(log_likelihood, range(3)))(vector, noise, 0.0)
    assert_same(evidence(Exact(), kernel, X, y, noise), (value, *gradients), 1e-8)


def test_leave_one_out_agrees_with_refitting():
    X, y, noise, _ = problem(25, 3)
    kernel = PAIRS["rbf"][1]
    found = fixed(kernel, noise, "exact", X, y).leave_one_out()
    for row in (0, 7, 24):
        rest = np.arange(25) != row
        gp = fixed(kernel, noise[rest], "exact", X[rest], y[rest])
        (mean,), (sd,) = gp.predict(X[[row]], return_std=True, noise=noise[row])
        assert_same([part[row] for part in found], [mean, sd, norm.logpdf(y[row], mean, sd)], 1e-10)


@pytest.mark.parametrize("name", MARKOV)
def test_state_space_agrees_with_exact_on_unsorted_and_repeated_inputs(name):
    X, y, noise, new = problem(150, 1)
    X[50:90], kernel = X[50:90].round(1), MARKOV[name]
    gp = fixed(kernel, noise, "auto", X, y)
    assert gp.solver_ == "state_space"
    assert_same(everything(gp, new), everything(fixed(kernel, noise, "exact", X, y), new), 1e-9)
    data = kernel, X, y, noise
    assert_same(evidence(StateSpace(), *data), evidence(Exact(), *data), 1e-8)


def test_state_space_carries_its_state_across_chunks():
    X, y, noise, new = problem(2100, 1)
    data = MARKOV["5/2"], X, y, noise
    assert_same(evidence(StateSpace(), *data), evidence(Exact(), *data), 1e-7)
    found, expected = (fixed(data[0], noise, s, X, y) for s in ("state_space", "exact"))
    assert_same(everything(found, new), everything(expected, new), 1e-8)


def test_state_space_without_noise_agrees_with_exact():
    X, new = np.arange(8.0)[:, None], np.array([[-1], [0], [0.5], [3], [7], [9.0]])
    found, expected = (fixed(MARKOV["5/2"], 0, s, X, np.sin(X[:, 0])) for s in ("auto", "exact"))
    assert found.jitter_ == 0
    assert_same(found.predict(new, return_cov=True), expected.predict(new, return_cov=True), 1e-10)


@pytest.mark.parametrize(("solver", "tolerance"), [(Vecchia(59, 60), 1e-9), (SGPR(60), 1e-6)])
def test_approximations_are_exact_with_every_row(solver, tolerance):
    X, y, noise, new = problem(60, 3)
    kernel = PAIRS["matern1.5"][1]
    found, expected = (fixed(kernel, noise, s, X, y) for s in (solver, "exact"))
    assert found.solver_ == solver.name
    assert_same(everything(found, new), everything(expected, new), tolerance)
    data = kernel, X, y, noise
    assert_same(evidence(solver, *data), evidence(Exact(), *data), tolerance)


@pytest.mark.parametrize("solver", [Vecchia(8), SGPR(15)])
def test_approximate_gradients_agree_with_differences(solver):
    X, y, noise, _ = problem(150, 3)
    kernel = PAIRS["matern1.5"][1]
    structure, vector = kernel.flatten()
    rng = np.random.default_rng(1)
    plan = solver.plan(kernel, X, rng)
    moves = rng.normal(size=len(vector)), rng.normal(size=len(y)), rng.normal()

    def at(step):
        covariance = Covariance(structure.build(vector + step * moves[0]))
        data = Observations(X, y - step * moves[2], noise + step * moves[1])
        return solver.evidence(plan, covariance, data)

    slope = sum(np.dot(gradient, move) for gradient, move in zip(at(0)[1:], moves, strict=True))
    assert_allclose(slope, (at(1e-6).value - at(-1e-6).value) / 2e-6, rtol=1e-6)


def test_approximations_are_close_at_their_defaults():
    X, y, noise, new = problem(800, 3)
    kernel = PAIRS["matern2.5"][1]
    exact, vecchia, sgpr = (fixed(kernel, noise, s, X, y) for s in ("exact", "vecchia", "sgpr"))
    assert 0 < exact.log_marginal_likelihood_ - sgpr.log_marginal_likelihood_ < 0.05 * len(y)
    assert abs(exact.log_marginal_likelihood_ - vecchia.log_marginal_likelihood_) < 0.01 * len(y)
    mean, sd = exact.predict(new, return_std=True, noise=False)
    for gp in (vecchia, sgpr):
        found_mean, found_sd = gp.predict(new, return_std=True, noise=False)
        assert np.abs((found_mean - mean) / sd).max() < 0.25
        assert_allclose(found_sd, sd, rtol=0.1)
        _, matrix = gp.predict(new, return_cov=True, noise=False)
        assert_allclose(matrix.diagonal(), found_sd**2, rtol=1e-8)
        assert np.linalg.eigvalsh(matrix).min() > -1e-10


def test_predecessors_are_the_nearest_earlier_points():
    points = np.random.default_rng(0).normal(size=(300, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    expected = [np.argsort(distances[row, :row])[:7] for row in range(7, 300)]
    assert np.array_equal(neighbours.predecessors(points, 7), expected)
