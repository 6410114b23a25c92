"""Each approximation where the answer is known in closed form."""

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss

import jigo as jg
from jigo.diagnostics.ess_rhat import mcse
from jigo.nn import calibration, module_param, plot_reliability, reliability, train
from jigo.nn.bnn.laplace import best_precision, linearised
from jigo.nn.bnn.likelihoods import CategoricalLikelihood, GaussianLikelihood, noise_sd
from jigo.nn.bnn.mean_field import MeanField
from jigo.nn.bnn.networks import adapt_module, random_mlp
from jigo.nn.bnn.predictive import calibrate_noise, calibrate_temperature

KEY = jax.random.key(0)


class Bias(eqx.Module):
    bias: jax.Array

    def __call__(self, x):
        return self.bias[0]


def nll(network, y, key, fraction):
    return 0.5 * (y - jax.vmap(network)(y, jax.random.split(key, len(y)))) ** 2


def kl(network, fraction):
    return network.kl()


@pytest.mark.parametrize("batch_size", [50, 1000])
def test_the_kl_term_is_scaled_for_any_batch(batch_size):
    y = np.random.default_rng(0).normal(size=1000)
    network = MeanField(Bias(np.zeros(1, np.float32)))
    settings = {"epochs": 3 * batch_size, "batch_size": batch_size, "learning_rate": 0.01}
    found = train(network, nll, y - y.mean() + 2, penalty=kl, **settings).model
    assert found.mean.bias[0] == pytest.approx(1.998001998, abs=1e-3)
    assert found.sd.bias[0] == pytest.approx(0.03160697706, rel=0.1)


def test_local_reparameterisation_agrees_with_drawing_the_weights():
    rng, count = np.random.default_rng(0), 5000
    network = MeanField(random_mlp([2, 3, 1], rng))
    network = eqx.tree_at(
        lambda n: n.scaled_log_sd, network, jax.tree.map(lambda s: s / 4, network.scaled_log_sd)
    )
    x = np.float32([1, -2])
    local = jax.jit(jax.vmap(lambda key: network(x, key)))(jax.random.split(KEY, count))
    drawn = jax.tree.map(lambda m, s: rng.normal(m, s, (count, *m.shape)), network.mean, network.sd)
    plain = jax.jit(jax.vmap(lambda one: one(x)))(drawn)
    assert stats.ks_2samp(np.ravel(local), np.ravel(plain)).pvalue > 1e-3


def test_laplace_is_exact_for_a_linear_network():
    rng, count = np.random.default_rng(0), 4000
    X, new = np.float32(rng.normal(size=(300, 2))), np.array([[3.0, -1.0]])
    layer = eqx.nn.Linear(2, 1, use_bias=False, key=KEY)
    draws, precision = linearised(
        adapt_module(layer, 2, 2, False), GaussianLikelihood(), X, count, rng
    )
    covariance = np.linalg.inv(X.T @ X / noise_sd(np.zeros(2), np) ** 2 + precision * np.eye(2))
    found = draws(new)[:, 0, 0]
    assert found.mean() == pytest.approx((np.asarray(layer.weight) @ new.T).item(), abs=1e-5)
    error = np.sqrt(2 / (count / 2))
    assert found.var() == pytest.approx((new @ covariance @ new.T).item(), rel=4 * error)


def test_the_prior_precision_is_mackays_fixed_point():
    eigenvalues = np.array([0, 0.5, 20, 3000])
    alpha = best_precision(eigenvalues, 1.7)
    assert alpha == pytest.approx(np.sum(eigenvalues / (eigenvalues + alpha)) / 1.7, rel=1e-4)


def test_the_curvature_of_classes_is_the_hessian():
    logits, likelihood = np.float32([0.3, -1, 2]), CategoricalLikelihood(3)
    root = jax.jit(likelihood.curvature_root)(logits)
    hessian = jax.jit(jax.hessian(likelihood.nll))(logits, 1)
    np.testing.assert_allclose(root.T @ root, hessian, atol=1e-6)


def test_the_stopping_score_is_the_crps():
    outputs = np.float32([[0.5, -0.3]])
    cdf = stats.norm(0.5, noise_sd(outputs[0], np)).cdf
    exact = integrate.quad(lambda t: (cdf(t) - (t > 1.2)) ** 2, -9, 9, points=[1.2])[0]
    assert jax.jit(GaussianLikelihood().score)(outputs, 1.2)[0] == pytest.approx(exact, rel=1e-5)


def test_calibration_recovers_a_known_distortion():
    rng, rows = np.random.default_rng(0), 20_000
    outputs = np.tile(np.c_[np.zeros(rows), rng.normal(size=rows)], (2, 1, 1))
    variance = 4 * (noise_sd(outputs[0], np) ** 2) ** 0.5
    y = np.sqrt(variance * 4 / 6) * rng.standard_t(6, rows)
    np.testing.assert_allclose(calibrate_noise(outputs, y), (4, 0.5, 6, 1), rtol=0.15)
    logits = np.c_[np.zeros(rows), 2 * rng.normal(size=rows)]
    y = (rng.logistic(size=rows) < logits[:, 1]).astype(int)
    assert calibrate_temperature(3 * logits[None], y) == pytest.approx(3, rel=0.05)


def test_scores_of_a_classifier_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1))
    y = np.where(rng.logistic(size=4000) < 2 * X[:, 0], "yes", "no")
    fit = LogisticRegression().fit(X, y)
    scores, p = calibration(fit, X, y), fit.predict_proba(X)
    assert scores["accuracy"] == pytest.approx(fit.score(X, y))
    assert scores["log_likelihood"] == pytest.approx(-log_loss(y, p))
    assert scores["brier"] == pytest.approx(2 * brier_score_loss(y == "yes", p[:, 1]))
    stated, observed, rows = reliability(fit, X, y)
    assert np.all(np.abs(observed - stated) < 4 * np.sqrt(stated * (1 - stated) / rows))
    assert calibration(fit, 5 * X, y)["calibration_error"] > 0.1
    np.testing.assert_allclose(plot_reliability(fit, X, y).axes[0].lines[1].get_ydata(), observed)


def test_a_prior_on_a_linear_layer_gives_bayesian_linear_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 2))
    y = X @ [1, -2] + 0.5 + rng.normal(size=20)
    layer = eqx.nn.Linear(2, "scalar", key=KEY)

    @jg.model
    def regression(X, y=None):
        net = module_param("net", layer, jg.Normal(0, 2))
        jg.observe("y", jg.Normal(jax.vmap(net)(X), 1), y)

    post = jg.sample(regression(X, y), seed=0)
    draws = np.concatenate([post["net.weight"][:, :, 0], post["net.bias"]], axis=-1)
    design = np.c_[X, np.ones(20)]
    covariance = np.linalg.inv(design.T @ design + np.eye(3) / 4)
    mean_error, sd_error = mcse(draws)
    assert np.all(abs(draws.mean((0, 1)) - covariance @ design.T @ y) < 4 * mean_error)
    assert np.all(abs(draws.std((0, 1)) - np.sqrt(covariance.diagonal())) < 4 * sd_error)


def test_default_priors_scale_with_width_and_a_function_can_fix_an_array():
    layer = eqx.nn.Linear(8, 1, key=KEY)
    weight = np.full((1, 8), 0.3)
    model = jg.model(lambda: module_param("net", layer))()
    expected = stats.norm(0, 0.5).logpdf(weight).sum() + stats.norm.logpdf(1)
    assert model.log_density({"net.weight": weight, "net.bias": [1.0]}) == pytest.approx(expected)

    def weights_only(name, shape):
        return jg.StudentT(3, 0, 1) if name.endswith("weight") else None

    model = jg.model(lambda: module_param("net", layer, weights_only))()
    assert model.log_density({"net.weight": weight}) == pytest.approx(8 * stats.t(3).logpdf(0.3))
    with pytest.raises(jg.ModelError, match="no floating-point arrays"):
        jg.model(lambda: module_param("net", jax.nn.relu))()
