import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import check_estimator

from jigo.errors import ModelError
from jigo.nn import VAE

KEY = jax.random.key(0)
DIGITS = load_digits()
IMAGES = DIGITS.images / 16
PIXELS = IMAGES.reshape(-1, 64)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="module")
def digits():
    return VAE(4, (32,), epochs=20, learning_rate=0.02).fit(IMAGES[:1500])


@pytest.fixture(scope="module")
def factors():
    """Two factors behind five columns in very different units, and a linear VAE of them."""
    rng = np.random.default_rng(0)
    units = np.array([1, 100, 0.01, 5, 1])
    loadings, noise = rng.normal(size=(2, 5)) * units, np.linspace(0.4, 0.8, 5) * units
    X = 1e4 + rng.normal(size=(2000, 2)) @ loadings + noise * rng.normal(size=(2000, 5))
    settings = {"epochs": 150, "learning_rate": 0.02, "validation_fraction": 0}
    vae = VAE(2, (), likelihood="gaussian", noise="per_column", **settings).fit(X)
    truth = stats.multivariate_normal(np.full(5, 1e4), loadings.T @ loadings + np.diag(noise**2))
    return vae, X, truth


def linear_model(vae):
    """The fitted decoder's exact marginal, and its loadings, in the data's units."""
    origin = vae.inverse_transform(np.zeros((1, 2)))[0]
    loadings = vae.inverse_transform(np.eye(2)) - origin
    covariance = loadings.T @ loadings + np.diag(vae.noise_sd_**2)
    return stats.multivariate_normal(origin, covariance), loadings


def standard_error(values):
    return values.std() / np.sqrt(len(values))


def test_a_linear_vae_learns_the_factor_model(factors):
    vae, X, truth = factors
    fitted, _ = linear_model(vae)
    assert fitted.logpdf(X).mean() > truth.logpdf(X).mean() - 0.01
    assert vae.loss_[-1] == pytest.approx(-vae.score(X), abs=0.1)
    draws = vae.sample(4000, noise=True, random_state=0)
    white = np.linalg.solve(np.linalg.cholesky(fitted.cov), (draws - fitted.mean).T)
    assert stats.kstest(np.sum(white**2, axis=0), stats.chi2(5).cdf).pvalue > 1e-3


def test_the_bound_is_below_the_exact_likelihood_and_the_weighted_estimate_is_close(factors):
    vae, X, _ = factors
    # A posterior that is too wide makes a gap that Monte Carlo error cannot hide.
    vae = pickle.loads(pickle.dumps(vae))
    bias = vae.encoder_.layers[0][1] + np.float32([0, 0, 1, 1])
    vae.network_ = eqx.tree_at(lambda net: net.encoder.layers[0][1], vae.network_, bias)
    X = X[:256]
    fitted, loadings = linear_model(vae)
    exact = fitted.logpdf(X)

    precision = np.eye(2) + loadings / vae.noise_sd_**2 @ loadings.T
    centre = np.linalg.solve(precision, loadings / vae.noise_sd_**2 @ (X - fitted.mean).T).T
    mean, sd = vae.transform(X, return_std=True)
    distance = np.einsum("ni,ij,nj->n", mean - centre, precision, mean - centre)
    log_ratio = np.linalg.slogdet(precision)[1] + 2 * np.log(sd).sum(1)
    gap = 0.5 * (sd**2 @ precision.diagonal() + distance - 2 - log_ratio)

    bound = vae.elbo(X, samples=1000).total
    assert np.all(bound < exact)
    assert abs(np.mean(exact - bound - gap)) < 4 * standard_error(exact - bound - gap)
    error = vae.log_likelihood(X, samples=2000) - exact
    assert abs(error.mean()) < 4 * standard_error(error)
    assert np.abs(error).max() < gap.min() / 5


def test_the_bernoulli_likelihood_agrees_with_quadrature():
    rng = np.random.default_rng(0)
    X = rng.random((256, 6)) < special.expit(2 * rng.normal(size=(256, 1)))
    vae = VAE(1, (), epochs=100, learning_rate=0.03, validation_fraction=0).fit(X)
    nodes, weights = special.roots_hermitenorm(60)
    probabilities = vae.inverse_transform(nodes[:, None]).astype(float)
    X = np.unique(X, axis=0)
    given_z = stats.bernoulli.pmf(X[:, None], probabilities).prod(axis=-1)
    error = vae.log_likelihood(X, samples=4000) - np.log(given_z @ weights / weights.sum())
    assert abs(error.mean()) < 4 * standard_error(error) < 0.01


class FixedPosterior(eqx.Module):
    def __call__(self, x):
        return jnp.array([1, -1, 0.5]), 2 * jnp.log(jnp.array([1, 0.5, 2]))


class Certain(eqx.Module):
    def __call__(self, z):
        return jnp.array([200.0, -200.0])


@pytest.mark.parametrize("batch_size", [2, 8])
def test_terms_are_sums_over_dimensions_and_the_kl_weight_warms_up(batch_size):
    X = np.tile([0.0, 0.0], (8, 1))
    settings = {"epochs": 4, "batch_size": batch_size, "validation_fraction": 0}
    modules = {"encoder": FixedPosterior(), "decoder": Certain()}
    vae = VAE(3, kl_weight=4, warmup=0.5, **modules, **settings).fit(X)
    np.testing.assert_allclose(vae.loss_, 200 + 4 * 2.25 * np.array([0.25, 0.75, 1, 1]), rtol=1e-6)
    terms = np.broadcast_to([[-202.25], [-200], [2.25]], (3, 8))
    np.testing.assert_allclose(vae.elbo(X), terms, rtol=1e-6)


def test_a_rows_bound_does_not_depend_on_its_company(digits):
    together = digits.elbo(IMAGES[:300]).total
    np.testing.assert_allclose(digits.elbo(IMAGES[299::-1]).total[::-1], together, rtol=1e-5)
    np.testing.assert_allclose(digits.elbo(IMAGES[280:281]).total, together[280], rtol=1e-5)


def test_digits_are_modelled_better_than_by_independent_pixels(digits):
    new, frequency = PIXELS[1500:], PIXELS[:1500].mean(0).clip(1e-4)
    independent = new @ np.log(frequency) + (1 - new) @ np.log1p(-frequency)
    assert digits.log_likelihood(new, 50).mean() > digits.score(new) > independent.mean() + 1
    assert digits.best_epoch_ == digits.validation_loss_.argmin()
    assert digits.reconstruct(IMAGES[:3]).shape == digits.sample(3).shape == (3, 8, 8)
    assert digits.reconstruct(PIXELS[:3]).shape == (3, 64)
    assert set(digits.sample(3, noise=True).ravel()) == {0, 1}


def test_the_default_is_784_400_20():
    vae = VAE()
    vae.row_shape_ = (784,)
    net = vae._untrained(np.zeros((2, 784)), np.random.default_rng(0))
    shapes = [weight.shape for weight, _ in net.encoder.layers + net.decoder.layers]
    assert shapes == [(784, 400), (400, 2 * 20), (20, 400), (400, 784)]


def test_your_own_modules_are_trained_and_their_dropout_is_off_afterwards():
    nn = eqx.nn
    pooled = nn.Lambda(lambda image: image[0].mean(axis=0))
    encoder = nn.Sequential([pooled, nn.Dropout(0.2), nn.Linear(8, 4, use_bias=False, key=KEY)])
    modules = {"encoder": encoder, "decoder": nn.Linear(2, 64, use_bias=False, key=KEY)}
    X = IMAGES[:256, None]
    vae = VAE(2, likelihood="gaussian", noise=0.25, epochs=20, learning_rate=0.02, **modules).fit(X)
    assert vae.loss_[-1] < vae.loss_[0] - 3
    np.testing.assert_allclose(vae.noise_sd_, 0.25)
    standardised = (X[0] - vae.location_.reshape(8, 8)) / vae.scale_.reshape(8, 8)
    np.testing.assert_allclose(vae.transform(X[:1])[0], vae.encoder_(standardised)[:2], atol=1e-4)
    assert vae.plot_samples(2).axes[0].images[0].get_array().shape == (8, 8)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, DIGITS.data, r"X is 5.0 at row 0, column 2, .* from 0 to 1"),
        ({}, [[0, 1], [0, np.nan]], "X is NaN at row 1, column 1"),
        ({"likelihood": "poisson"}, PIXELS, "likelihood='poisson'"),
        ({"noise": 0.1}, PIXELS, 'noise=0.1 is for likelihood="gaussian"'),
        ({"noise": 0}, PIXELS, "noise=0"),
        ({"hidden": (8, 0)}, PIXELS, "hidden=0"),
        ({"warmup": 10}, PIXELS, "warmup=10"),
        ({"kl_weight": -1}, PIXELS, "kl_weight=-1"),
        ({"encoder": FixedPosterior()}, PIXELS, r"\[\(3,\), \(3,\)\].*latent=20"),
        ({"decoder": Certain()}, PIXELS, "each of the 64 columns"),
        ({"decoder": lambda z: z @ np.eye(3)}, PIXELS, r"decoder failed .* shape \(20,\)"),
    ],
)
def test_bad_data_and_settings_are_named(settings, X, message):
    with pytest.raises(ModelError, match=message):
        VAE(**settings).fit(X)


def test_divergence_and_bad_rows_are_errors_and_never_nan(digits, factors):
    with pytest.raises(ModelError, match="diverged"):
        VAE(4, (32,), epochs=20, learning_rate=1e3).fit(IMAGES[:1500])
    for call, X, message in [
        (digits.transform, PIXELS[:, :60], "60 features"),
        (digits.transform, IMAGES.reshape(-1, 4, 16), r"shape \(4, 16\)"),
        (digits.inverse_transform, np.zeros((1, 3)), "Z has 3 columns"),
        (factors[0].elbo, np.full((256, 5), 1e30), "overflowed at row 0"),
    ]:
        with pytest.raises(ModelError, match=message):
            call(X)


def test_pictures_show_the_rows_and_the_labels_as_written(digits, factors):
    tiles = [image.get_array() for image in digits.plot_reconstructions(PIXELS, 3).axes[0].images]
    np.testing.assert_allclose(tiles, [*IMAGES[:3], *digits.reconstruct(IMAGES[:3])])
    figure = digits.plot_latent(IMAGES[:3], [r"$\bad$", "_b", "_b"], ax=None)
    figure.canvas.draw()
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"$\bad$", "_b"]
    assert [len(line.get_xdata()) for line in axes.lines] == [1, 2]
    with pytest.raises(ModelError, match="Give shape="):
        factors[0].plot_samples()


def test_scikit_learn_estimator_checks():
    vae = VAE(2, (), likelihood="gaussian", epochs=2, validation_fraction=0)
    check_estimator(vae, on_skip=None)
