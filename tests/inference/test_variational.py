import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jigo as jg
from jigo.approximations.evaluation import BatchEvaluator
from jigo.diagnostics.psis import smooth
from jigo.inference.batch_density import differentiated
from jigo.ir.graph import Evaluator
from jigo.ir.log_prob import pointwise
from jigo.passes.minibatch import Minibatch
from tests.inference.test_laplace import assert_gaussian

SCALES = np.array([1e-3, 1.0, 1e4])
MEAN = np.array([0.05, -3.0, 2e5])
COVARIANCE = np.array([[1, 0.9, 0.6], [0.9, 1, 0.5], [0.6, 0.5, 1]]) * np.outer(SCALES, SCALES)
PRECISION = np.linalg.inv(COVARIANCE)


@pytest.fixture(scope="module")
def correlated():
    return jg.from_log_density(lambda x: -(x - MEAN) @ PRECISION @ (x - MEAN) / 2, np.zeros(3))


@jg.model
def grouped(group, x, y):
    a = jg.param("a", jg.Normal(0, jg.param("tau", jg.HalfNormal(1))), shape=10)
    b = jg.param("b", jg.Normal(0, 1), shape=2)
    jg.observe("y", jg.Bernoulli(jax.nn.sigmoid(a[group] + x @ b)), y)
    jg.observe("short", jg.Normal(b[0], 1), np.array([0.3, 0.1]))
    jg.observe("long", jg.StudentT(5, b[1] * x[:150, 0], 1), x[:150, 1])


def grouped_model(rows):
    rng = np.random.default_rng(0)
    group, x = rng.integers(10, size=rows), rng.normal(size=(rows, 2))
    y = 1.0 * (rng.logistic(size=rows) < rng.normal(size=10)[group] + x @ [1.0, -0.5])
    y[::50] = np.nan
    return grouped(group, x, y)


def quietly(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
        return jg.variational(*args, **kwargs)


def test_full_rank_recovers_a_badly_scaled_correlated_gaussian(correlated):
    post = jg.variational(correlated, "fullrank", seed=0)
    assert isinstance(post, jg.Posterior)
    assert_gaussian(post["x"], MEAN, COVARIANCE)
    assert post.elbo[-1] == pytest.approx(
        np.linalg.slogdet(2 * np.pi * COVARIANCE)[1] / 2, abs=1e-4
    )
    assert post.elbo[0] < post.elbo[-1]
    assert post.pareto_k < 0.7


def test_mean_field_gives_the_conditional_variances_and_says_that_it_is_poor(correlated):
    with pytest.warns(jg.ConvergenceWarning, match="Pareto k.*fullrank") as caught:
        post = jg.variational(correlated, draws=50_000, seed=0)
    assert len(caught) == 1
    assert post.pareto_k > 0.7
    assert_gaussian(post["x"], MEAN, np.diag(1 / PRECISION.diagonal()))
    best = np.log(2 * np.pi / PRECISION.diagonal()).sum() / 2
    assert abs(post.elbo[-1] - best) < 4 * post.elbo_error


def test_many_independent_normals_give_no_warning():
    scales = np.geomspace(1e-3, 1e3, 500)
    post = jg.variational(jg.Model(lambda: jg.param("x", jg.Normal(5, scales))), draws=50, seed=0)
    assert post.elbo[-1] == pytest.approx(0, abs=1e-3)


def test_a_skewed_target_gets_the_optimum_of_quadrature():
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def loss(p):
        u = p[0] + np.exp(p[1]) * nodes
        return -(weights @ (3 * u - np.exp(u)) / weights.sum() + p[1])

    mean, log_sd = optimize.minimize(loss, [0, 0]).x
    post = quietly(jg.Model(lambda: jg.param("x", jg.Gamma(3, 1))), seed=0)
    assert_gaussian(np.log(post["x"])[..., None], [mean], [[np.exp(2 * log_sd)]])


@pytest.mark.parametrize("noise", [0.01, 10.0])
def test_a_hierarchy_is_fitted_well_with_weak_data_and_with_strong(noise):
    y = np.random.default_rng(0).normal(0, np.hypot(1, noise), 30)

    def model():
        tau = jg.param("tau", jg.LogNormal(0, 0.5))
        jg.observe("y", jg.Normal(jg.param("theta", jg.Normal(0, tau), shape=30), noise), y)

    log_tau = np.linspace(-4, 4, 2000)
    heights = stats.norm(0, np.hypot(np.exp(log_tau), noise)).pdf(y[:, None]).prod(0)
    evidence = np.log(np.trapezoid(heights * stats.norm(0, 0.5).pdf(log_tau), log_tau))
    post = quietly(jg.Model(model), seed=0)
    assert evidence - 0.1 < post.elbo[-1] < evidence + 4 * post.elbo_error


@pytest.mark.parametrize("batch_size", [50, 1000])
@pytest.mark.parametrize("as_rows", [False, True])
def test_the_batch_size_does_not_change_the_posterior(batch_size, as_rows):
    class Unreduced(jg.Normal):
        """No rewrite knows this family, so its rows are not reduced to sufficient statistics."""

    y = np.random.default_rng(0).normal(size=1000)
    y += 2 - y.mean()
    family = Unreduced if as_rows else jg.Normal

    def model():
        jg.observe("y", family(jg.param("bias", jg.Normal(0, 1)), 1), y)

    post = jg.variational(jg.Model(model), batch_size=batch_size, draws=10_000, seed=0)
    assert post.batch_size == (50 if as_rows and batch_size == 50 else None)
    assert_gaussian(post["bias"], [1.998001998], [[0.03160697706**2]])
    rows = pointwise(post.model.program.sites["y"], Evaluator({"bias": y[0]}))
    assert rows[0] == pytest.approx(-0.9189385332)


def batch_kernel(model, size):
    density = model.density()
    minibatch = Minibatch(density, size)

    def estimate(point, _, batch):
        return point.log_prior + minibatch.log_likelihood(point.evaluator, batch)

    return differentiated(density, estimate, [(size,)])


def test_batches_average_to_the_density_at_a_cost_that_ignores_the_rows():
    model, rng = grouped_model(500), np.random.default_rng(1)
    kernel, position = batch_kernel(model, 64), rng.normal(size=(1, 13))
    batches = rng.permutation(np.arange(512.0)).reshape(8, 64)
    parts = BatchEvaluator(kernel).outputs(np.repeat(position, 8, 0), batches)
    whole = model.density().posterior(*model.density().arguments(position[0]))
    np.testing.assert_allclose(parts.mean(0), np.hstack(whole), rtol=1e-10)
    assert kernel.backend == "native"
    assert batch_kernel(grouped_model(5000), 64).cost == kernel.cost


def test_batches_give_the_fit_of_all_rows_on_any_number_of_cores():
    model = grouped_model(3000)
    whole, batched = quietly(model, seed=0, cores=1), quietly(model, batch_size=100, seed=0)
    assert batched.batch_size == 100
    assert abs(whole.elbo[-1] - batched.elbo[-1]) < 0.05 + 4 * whole.elbo_error
    for name in ("a", "b"):
        sd = whole[name].std((0, 1))
        assert (np.abs(batched[name].mean((0, 1)) - whole[name].mean((0, 1))) < 0.15 * sd).all()
        np.testing.assert_allclose(batched[name].std((0, 1)), sd, rtol=0.1)
    np.testing.assert_array_equal(quietly(model, seed=0, cores=3)["a"], whole["a"])


def test_an_undeclared_bound_is_reported_and_respected():
    model = jg.from_log_density(lambda x: jnp.where(x > 0, -((x - 1) ** 2) / 2, -np.inf), [1.0])
    with pytest.warns(jg.ConvergenceWarning, match="Declare the bounds"):
        assert (jg.variational(model, seed=0)["x"] > 0).all()


def test_an_improper_posterior_is_refused():
    with pytest.raises(jg.ModelError, match=r"'x'.*improper"):
        jg.variational(jg.from_log_density(lambda x: -(x[0] ** 2), [0, 0]), seed=0)


@pytest.mark.parametrize(
    "setting",
    [{"family": "full"}, {"batch_size": 0}, {"batch_size": 5}, {"draws": 0}, {"cores": 0}],
)
def test_bad_settings_are_named(correlated, setting):
    with pytest.raises(jg.ModelError, match=f"{next(iter(setting))}="):
        jg.variational(correlated, **setting)


def test_pareto_smoothing_agrees_with_arviz_and_finds_the_tail():
    array_stats = pytest.importorskip("arviz_stats.base").array_stats
    shapes = np.array([0.2, 0.5, 0.9])
    log_ratios = np.log(stats.genpareto(shapes[:, None]).rvs((3, 20_000), random_state=0))
    log_weights, k = smooth(log_ratios)
    expected_weights, expected_k = array_stats.psislw(-log_ratios)
    np.testing.assert_allclose(k, expected_k, atol=1e-8)
    np.testing.assert_allclose(log_weights, expected_weights, atol=1e-8)
    assert (np.abs(k - shapes) < 3 * (1 + shapes) / np.sqrt(424)).all()
    assert smooth(np.zeros(100)).k == 0
    assert smooth(np.arange(10.0)).k == np.inf
