"""Kernel formulas, inputs that have broken other libraries, and kernels of a user's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jigo.errors import ModelError
from jigo.gp import (
    RBF,
    Bounded,
    Fixed,
    GPRegressor,
    Kernel,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    White,
    hyperparameter,
)
from jigo.gp.covariance import Covariance


def compiled(kernel, X):
    return Covariance(kernel).matrix(X, X)


def square(low, high, side):
    line = np.linspace(low, high, side)
    return np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)


def test_offset_inputs_give_the_same_matrix():
    X = np.linspace(0, 1, 513)[:, None]
    matrix = compiled(RBF(1.0, 1.0), X + 500)
    assert_allclose(matrix, compiled(RBF(1.0, 1.0), X), atol=1e-14)
    assert_allclose(matrix[0, -1], 0.6065306597, atol=1e-10)
    assert np.linalg.eigvalsh(matrix).min() > -1e-10


def test_kernels_are_valid_in_two_dimensions():
    periodic = compiled(Periodic(1.0, 1.0, 1.0), square(0, 1, 4))
    matern = compiled(Matern(1.0, 1.0, nu=1.5), square(-1, 1, 10))
    assert_allclose(np.linalg.eigvalsh(periodic).min(), 0, atol=1e-12)
    assert_allclose(np.linalg.eigvalsh(matern).min(), 0.002692, atol=1e-6)


@pytest.mark.parametrize("solver", ["exact", "state_space"])
def test_value_and_slope_at_zero_distance(solver):
    kernel, X, y = Matern(1.0, 1.0, nu=1.5), np.array([[0.0], [1.0]]), np.array([0.0, 1.0])
    gp = GPRegressor(kernel, noise_variance=0.01, mean=0.0, optimize=False, solver=solver)
    assert_allclose(gp.fit(X, y).predict([[0.0]]), 0.006145950984, atol=1e-12)
    weights = np.linalg.solve(compiled(kernel, X) + 0.01 * np.eye(2), y)
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(lambda x: kernel(x, X)[0] @ weights))(0.0)
    assert_allclose(slope, 0.6816209797, atol=1e-10)


def test_columns_products_and_white_noise_combine():
    X = np.random.default_rng(0).normal(size=(6, 3))
    X[1] = X[0]
    left, right = RBF([1, 2], 3.0, columns=[2, 0]) + White(0.5), Linear(2.0, columns=1)
    squared = ((X[:, None, [2, 0]] - X[:, [2, 0]]) ** 2 / [1, 4]).sum(-1)
    expected = (3 * np.exp(-squared / 2) + 0.5 * np.eye(6)) * 2 * np.outer(X[:, 1], X[:, 1])
    assert_allclose((left * right)(X), expected, atol=1e-13)


@pytest.mark.parametrize("kernel", [RBF(), *(Matern(nu=nu) for nu in (0.5, 1.5, 2.5))], ids=repr)
def test_spectra_are_fourier_transforms(kernel):
    r, frequency = np.linspace(0, 40, 400_001), 1.3
    with jax.enable_x64(True):
        correlation, found = np.asarray(kernel.correlation(r**2)), kernel.log_spectrum(frequency)
    expected = 2 * np.trapezoid(correlation * np.cos(frequency * r), r)
    assert_allclose(np.exp(float(found)), expected, rtol=1e-6)


class Cauchy(Kernel):
    width: float = hyperparameter("length")
    variance: float = hyperparameter("variance")

    def evaluate(self, a, b):
        return self.variance / (1 + jnp.sum(((a - b) / self.width) ** 2))


class Sorting(Cauchy):
    """The same kernel through an operation that runs in XLA."""

    def evaluate(self, a, b):
        low, high = jnp.sort(jnp.stack([a, b]), axis=0)
        return super().evaluate(low, high)


@pytest.mark.parametrize("family", [Cauchy, Sorting])
def test_a_users_kernel_is_fitted_like_its_built_in_twin(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=40)
    own, twin = (GPRegressor(k).fit(X, y) for k in (family(), RationalQuadratic(alpha=Fixed(1))))
    assert_allclose(own.log_marginal_likelihood_, twin.log_marginal_likelihood_, atol=1e-3)
    assert_allclose(own.kernel_.width, 2**0.5 * twin.kernel_.lengthscale, rtol=0.02)


class Root(Cauchy):
    def evaluate(self, a, b):
        return self.variance * jnp.exp(-jnp.sqrt(jnp.sum(((a - b) / self.width) ** 2)))


class Invalid(Cauchy):
    def evaluate(self, a, b):
        return -super().evaluate(a, b)


@pytest.mark.parametrize(
    ("kernel", "message"), [(Root(), "Stationary.distance"), (Invalid(), "not positive definite")]
)
def test_a_faulty_kernel_is_explained(kernel, message):
    with pytest.raises(ModelError, match=message):
        GPRegressor(kernel).fit(np.arange(9.0)[:, None], np.arange(9.0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RBF(lengthscale=[1, -2]), "RBF: lengthscale is -2 at position 1"),
        (lambda: RBF(variance=[1, 2]), "must be one number"),
        (lambda: Matern(nu=2), "0.5, 1.5 or 2.5"),
        (lambda: Bounded(2, 1), "low < high"),
        (lambda: Bounded(1, 2, start=3), "Move the start"),
        (lambda: RBF()([0, 1]), "needs a value"),
        (lambda: hyperparameter("width"), "role is one of"),
    ],
)
def test_bad_hyperparameters_are_explained(make, message):
    with pytest.raises(ModelError, match=message):
        make()


def test_a_kernel_prints_as_it_is_written():
    kernel = sum([RBF([1, 2.5], columns=[0, 1]), White(0.1)]) * Matern(nu=0.5)
    written = "(RBF(lengthscale=[1, 2.5], columns=[0, 1]) + White(variance=0.1)) * Matern(nu=0.5)"
    assert repr(kernel) == written
