"""Rows at which importance sampling fails, against exact leave-one-out, and comparable scores."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from jigo.criticism.calibration import calibrate
from jigo.inference.cross_validation import predict_left_out

G = np.repeat(np.arange(20), [1, 2, 2, 3] * 5)
X = np.random.default_rng(0).normal(size=len(G))
SAME, STEPS = G[:, None] == G, np.arange(1, len(G) + 1)


def fitted(model):
    with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
        return jg.sample(model, seed=0)


def intercepts():
    return jg.param("m", jg.Normal(0, 1)) + jg.param("a", jg.Normal(0, 4), shape=20)[G]


def slopes():
    a, b = (4 * jg.param(name, jg.Normal(0, 1), shape=20) for name in "ab")
    return a[G] + b[G] * X


def correlated():
    u = jg.param("u", jg.MultivariateNormal(np.zeros(2), [[16, 4], [4, 16]]), shape=(20, 2))
    return u[G, 0] + u[G, 1] * X


def walk():
    return jnp.cumsum(jg.param("step", jg.Normal(0, 2), shape=len(G)))


COVARIANCES = {
    intercepts: 1 + 16 * SAME,
    slopes: 16 * SAME * (1 + np.outer(X, X)),
    correlated: SAME * (16 + 16 * np.outer(X, X) + 4 * np.add.outer(X, X)),
    walk: 4 * np.minimum.outer(STEPS, STEPS),
}


@pytest.mark.parametrize("mean", COVARIANCES)
def test_integration_gives_the_exact_scores_and_quantiles_of_a_normal_model(mean):
    covariance = COVARIANCES[mean] + np.eye(len(G))
    y = np.random.default_rng(1).multivariate_normal(0 * X, covariance)
    precision = np.linalg.inv(covariance)
    truth = stats.norm(y - precision @ y / precision.diagonal(), precision.diagonal() ** -0.5)
    post = fitted(jg.Model(lambda: jg.observe("y", jg.Normal(mean(), 1), y)))
    result = jg.loo(post, refit=False)
    assert result.integrated > 10 and (result.refitted, result.bad_k) == (0, 0)
    np.testing.assert_allclose(result.pointwise, truth.logpdf(y), atol=0.15)
    assert result.elpd == pytest.approx(truth.logpdf(y).sum(), abs=0.4)
    if mean is intercepts:
        site, rng = post.model.program.outcomes["y"], np.random.default_rng(0)
        pit = calibrate(post, site, rng, predict_left_out).pit
        np.testing.assert_allclose(pit, truth.cdf(y), atol=0.06)


@pytest.mark.parametrize("noise", [0.1, 0.03])
def test_a_closely_observed_series_gets_its_exact_scores(noise):
    covariance = 99 + np.minimum.outer(STEPS, STEPS) + noise**2 * np.eye(len(G))
    y = np.random.default_rng(2).multivariate_normal(0 * X, covariance)
    precision = np.linalg.inv(covariance)
    truth = stats.norm(0, precision.diagonal() ** -0.5).logpdf(precision @ y / precision.diagonal())

    def model():
        jg.observe("y", jg.Normal(jg.param("level", jg.RandomWalk(1), shape=len(y)), noise), y)

    result = jg.loo(fitted(jg.Model(model)), refit=False)
    assert result.bad_k == 0
    np.testing.assert_allclose(result.pointwise, truth, atol=0.05)


def test_sparse_crossed_effects_do_not_score_too_high():
    rng = np.random.default_rng(3)
    other = rng.integers(12, size=len(G))
    covariance = 4 * SAME + 4 * (other[:, None] == other) + 0.09 * np.eye(len(G))
    y = rng.multivariate_normal(0 * X, covariance)
    precision = np.linalg.inv(covariance)
    truth = stats.norm(0, precision.diagonal() ** -0.5).logpdf(precision @ y / precision.diagonal())

    def model():
        a, b = (jg.param(name, jg.Normal(0, 2), shape=n) for name, n in (("a", 20), ("b", 12)))
        jg.observe("y", jg.Normal(a[G] + b[other], 0.3), y)

    result = jg.loo(fitted(jg.Model(model)), refit=False)
    assert result.integrated <= len(G)
    assert result.elpd == pytest.approx(truth.sum(), abs=0.5)


def test_bounded_effects_are_integrated_with_their_jacobian():
    y = np.array([3, 40, np.nan, 25, 58, 11])
    model = jg.Model(lambda: jg.observe("y", jg.Binomial(60, jg.param("p", jg.Beta(2, 3), 6)), y))
    result = jg.loo(fitted(model))
    assert result.integrated == 5
    np.testing.assert_allclose(result.pointwise, stats.betabinom.logpmf(y, 60, 2, 3), atol=0.01)


def test_a_row_with_leverage_is_refitted():
    x = np.r_[X[:10], 30]
    y = np.random.default_rng(1).normal(x)
    post = fitted(
        jg.Model(lambda: jg.observe("y", jg.Normal(jg.param("b", jg.Normal(0, 1)) * x, 1), y))
    )
    precision = 1 + x[:-1] @ x[:-1]
    truth = stats.norm.logpdf(y[-1], 30 * x[:-1] @ y[:-1] / precision, np.sqrt(1 + 900 / precision))
    result = jg.loo(post)
    assert (result.refitted, result.bad_k) == (1, 0) and "1 refitted" in repr(result)
    assert result.pointwise[-1] == pytest.approx(truth, abs=0.25)
    with pytest.raises(jg.ModelError, match="refit='yes'"):
        jg.loo(post, refit="yes")


def test_the_row_that_holds_up_a_bound_is_refitted():
    y = np.array([0.2, 0.5, 0.9, 0.4, 0.7, 1.5])

    def uniform():
        jg.observe("y", jg.Uniform(0, jg.param("top", jg.LogNormal(0, 1), initial=2)), y)

    grid = np.linspace(0.9, 30, 100_000)
    weights = stats.lognorm.pdf(grid, 1) / grid**5
    truth = np.log(np.average((grid > 1.5) / grid, weights=weights))
    post = fitted(jg.Model(uniform))
    assert jg.loo(post, refit=True).pointwise[-1] == pytest.approx(truth, abs=0.5)
    assert jg.check(post).loc["max", "observed"] == 1.5


def test_a_row_that_rules_out_labels_is_refitted():
    def detected():
        present, awake = (jg.param(name, jg.Bernoulli(0.5), 2) for name in ("present", "awake"))
        jg.observe("y", jg.Bernoulli(present * awake * jg.param("p", jg.Beta(8, 2))), [1, 1])

    # Given its labels, a row would seem to have a probability of about 0.8.
    assert np.exp(jg.loo(fitted(jg.Model(detected))).pointwise) == pytest.approx(9 / 44, abs=0.03)


Y = np.array([0.0, 0, 1, 2, 3, 5, 5])
LAWS = {
    "normal": lambda m: jg.Normal(m, 2),
    "poisson": lambda m: jg.Poisson(m),
    "geometric": lambda m: jg.Geometric(1 / (1 + m)),
    "tobit": lambda m: jg.Censored(jg.Normal(m, 2), low=0),
    "hurdle": lambda m: jg.ZeroInflated(jg.LogNormal(m, 2), 0.3),
    "capped": lambda m: jg.Censored(jg.Normal(m, 2), low=0, high=5),
    "cut short": lambda m: jg.Censored(jg.Poisson(m), high=np.where(Y == 2, Y, np.inf)),
}


def fits(*names):
    def fit(law):
        model = jg.Model(lambda: jg.observe("y", law(jg.param("m", jg.LogNormal(0, 1))), Y))
        draws = {"m": np.random.default_rng(0).normal(2, 0.05, (1, 1000))}
        return jg.Posterior(model, draws, {}, backend="native", method="nuts")

    return {name: fit(LAWS[name]) for name in names}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("normal", "poisson"), "row 0, the first gives a density and the second a probability"),
        (("tobit", "normal"), "row 0, the first gives a probability and the second a density"),
        (("tobit", "capped"), "row 5, the first gives a density"),
        (("poisson", "cut short"), "row 3.*the probability of a censored value"),
    ],
)
def test_scores_on_different_scales_are_not_ranked(names, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.compare(fits(*names))


@pytest.mark.parametrize("names", [("poisson", "geometric"), ("tobit", "hurdle")])
def test_scores_on_one_scale_are_ranked(names):
    assert set(jg.compare(fits(*names)).index) == set(names)


def test_saved_fits_are_held_to_the_same_rule(tmp_path):
    loaded = {}
    for family in "poisson", "gaussian":
        fitted(jg.formula("y ~ 1", {"y": Y}, family)).save(tmp_path / f"{family}.nc")
        loaded[family] = jg.load(tmp_path / f"{family}.nc")
    with pytest.raises(jg.ModelError, match="cannot be ranked"):
        jg.compare(loaded)


def test_ordinal_codes_are_compared_as_the_numbers_that_they_stand_for():
    data, families = {"y": np.repeat([1, 2, 4], 12)}, ("ordinal", "poisson")
    table = jg.compare({x: fitted(jg.formula("y ~ 1", data, x)) for x in families})
    assert table.index[0] == "ordinal"
