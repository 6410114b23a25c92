"""The log density against SciPy, and simulation against closed forms."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from tests.modelling.helpers import assert_mean, line, radon, refused


def assert_fits(post, name, mean, sd):
    row = post.summary().loc[name]
    assert abs(row["mean"] - mean) < 4.5 * row["mcse_mean"]
    assert abs(row["sd"] - sd) < 4.5 * row["mcse_sd"]


def test_the_log_density_has_every_constant():
    model = radon(["b", "a", "b"], [0, 1, 1], [0.2, 1.0, -1.0])
    values = {"mu": 0.4, "tau": 0.7, "a": [1.0, -0.5], "b": 0.1}
    expected = (
        stats.norm.logpdf([0.4, 0.1], 0, 10).sum()
        + stats.halfnorm.logpdf(0.7)
        + stats.norm.logpdf([1.0, -0.5], 0.4, 0.7).sum()
        + stats.norm.logpdf([0.2, 1.0, -1.0], [-0.5, 1.1, -0.4], 0.5).sum()
    )
    assert model.log_density(values) == pytest.approx(expected, rel=1e-13)
    assert model.log_density(values | {"tau": -1}) == -np.inf
    with refused("no value for 'tau'"):
        model.log_density({"mu": 0})
    with refused("'a' has shape (3,)", "(2,)"):
        model.log_density(values | {"a": [1, 2, 3]})


def test_vector_parameters_factors_and_discrete_parameters():
    @jg.model
    def model():
        p = jg.param("p", jg.Dirichlet([1, 2, 3]))
        k = jg.param("k", jg.Categorical(p))
        jg.factor("tilt", jnp.array([p[k], 2.0]))
        jg.observe("y", jg.Multinomial(4, p), [1, 1, 2])

    p = [0.2, 0.3, 0.5]
    expected = stats.dirichlet.logpdf(p, [1, 2, 3]) + stats.multinomial.logpmf([1, 1, 2], 4, p)
    assert model().log_density({"p": p, "k": 1}) == pytest.approx(expected + np.log(0.3) + 2.3)


def test_bounds_that_are_parameters():
    @jg.model
    def nested():
        top = jg.param("top", jg.Uniform(0, 1))
        jg.param("under", jg.Uniform(0, top))

    model = nested()
    assert model.log_density({"top": 0.5, "under": 0.2}) == pytest.approx(np.log(2))
    assert model.log_density({"top": 0.5, "under": 0.6}) == -np.inf
    assert_fits(jg.sample(model, seed=0), "under", 1 / 4, np.sqrt(7) / 12)


def test_starts_are_found_far_from_the_origin():
    @jg.model
    def far():
        jg.param("x", jg.Normal(5000, 2))
        jg.param("z", jg.Flat(), 2, initial=jnp.array([-300.0, 40.0]))

    centre, half_width = far().density().region
    assert abs(centre[0] - 5000) < 2 and 0.5 < half_width[0] < 4
    np.testing.assert_allclose(centre[1:], [-300, 40])


def test_simulation_has_the_moments_of_the_prior_predictive():
    @jg.model
    def counts(exposure):
        rate = jg.param("rate", jg.Gamma(3, 2))
        jg.deterministic("twice", 2 * rate)
        jg.observe("y", jg.Poisson(rate * exposure))

    exposure = np.array([1.0, 4.0])
    draws = counts(exposure).simulate(20_000, seed=0)
    assert draws["y"].dtype == np.int64 and draws["y"].shape == (20_000, 2)
    np.testing.assert_array_equal(draws["twice"], 2 * draws["rate"])
    assert_mean(draws["y"], 1.5 * exposure)
    assert_mean((draws["y"] - 1.5 * exposure) ** 2, 1.5 * exposure + 0.75 * exposure**2)
    assert_mean(np.prod(draws["y"] - 1.5 * exposure, axis=1), 0.75 * 4)
    np.testing.assert_array_equal(counts(exposure).simulate(20_000, seed=0)["y"], draws["y"])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda a: jg.param("b", jg.Flat()), ["'b' cannot be drawn"]),
        (lambda a: jg.factor("tilt", a), ["'a' cannot be drawn", "'tilt'"]),
        (lambda a: jg.observe("pin", jg.Normal(0, 0.1), a), ["'a' cannot be drawn", "'pin'"]),
        (lambda a: jg.observe("y", jg.Normal(0, a)), ["'y' cannot be drawn", "scale is -"]),
        (lambda a: jg.observe("y", jg.Bernoulli(a)), ["'y' cannot be drawn", "probs is"]),
    ],
)
def test_what_cannot_be_simulated(body, words):
    with refused(*words):
        jg.model(lambda: body(jg.param("a", jg.Normal(0, 1))))().simulate(50, seed=0)


def test_dims_name_the_last_axes():
    @jg.model
    def model(site):
        jg.group("site", site)
        jg.param("rows", jg.Normal(np.zeros(2), 1), dims=("site", None))
        jg.param("columns", jg.Normal(0, 1), (4, 3), dims="site")
        jg.param("shares", jg.Dirichlet(np.ones(2)), dims=("site", None))

    shapes = {name: x.shape[1:] for name, x in model([1, 2, 3]).simulate(1).items()}
    assert shapes == {"rows": (3, 2), "columns": (4, 3), "shares": (3, 2)}


def test_a_model_of_one_site():
    post = jg.sample(jg.model(lambda: jg.param("x", jg.Gamma(4, 2)))(), seed=0)
    assert_fits(post, "x", 2, 1)
    assert post.predict() == {}
    with refused("nothing to infer"):
        jg.sample(jg.model(lambda: jg.observe("y", jg.Normal(0, 1), 1.0))())


def test_a_model_inside_a_model():
    @jg.model
    def effect(name):
        return jg.param(name, jg.Normal(0, 1))

    @jg.model
    def both():
        jg.observe("y", jg.Normal(effect("u") + effect("v"), 1), 3.0)

    assert both().log_density({"u": 1, "v": 2}) == pytest.approx(stats.norm.logpdf([1, 2, 0]).sum())


def test_from_log_density():
    model = jg.from_log_density(
        lambda x: -0.5 * jnp.sum(((x - 3) / jnp.array([1, 2])) ** 2), [0, 0]
    )
    assert_fits(jg.sample(model, seed=0), "x[1]", 3, 2)


def test_explain_names_the_variables_the_backend_and_the_rewrites():
    model = radon(np.arange(60) % 3, np.arange(60) % 2, [np.nan, *np.sin(np.arange(59))])
    text = model.explain()
    for words in "a[county: 3] ~ Normal", "1 missing", "Backend: native", "sufficient statistics":
        assert words in text
    foreign = jg.from_log_density(lambda x: -jnp.sum(jnp.abs(jnp.fft.fft(x)) ** 2), [1, 1])
    assert "Backend: xla, because" in foreign.explain()


def test_models_are_built_in_threads_without_touching_jax_settings():
    def density(k):
        return line(np.arange(k) + 1e-9, np.zeros(k)).log_density({"b": 1})

    before = jax.config.jax_enable_x64
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(density, range(1, 7)))
    expected = [stats.norm.logpdf([1, *np.arange(k) + 1e-9]).sum() for k in range(1, 7)]
    np.testing.assert_allclose(found, expected, rtol=1e-13)
    with pytest.raises(jg.ModelError):
        line([1, 2], [1])
    assert jax.config.jax_enable_x64 == before


def test_explain_knows_the_methods():
    model = radon(["a", "b", "c"], [0, 1, 1], [1.0, 2.0, 3.0])
    assert "centring" in model.explain("hmc") and "centring" not in model.explain("metropolis")
    with refused("method='Gibbs'", "'gibbs'"):
        model.explain("Gibbs")
