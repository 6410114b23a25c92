"""Default priors yield to clear data, and still regularise sparse and separated data."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import jigo as jg

ROWS = 400


def _ordinal(eta, y, cuts):
    edges = np.r_[-np.inf, cuts, np.inf]
    high, low = edges[y + 1] - eta, edges[y] - eta
    return special.log_expit(high) + special.log_expit(-low) + np.log1p(-np.exp(low - high))


#: How to draw an outcome, its log likelihood, and a large effect. Other parameters are known.
FAMILIES = {
    "bernoulli": (
        lambda rng, eta: rng.binomial(1, special.expit(eta)),
        lambda eta, y: special.log_expit((2 * y - 1) * eta),
        15,
    ),
    "poisson": (lambda rng, eta: rng.poisson(np.exp(eta)), lambda eta, y: y * eta - np.exp(eta), 8),
    "gamma": (
        lambda rng, eta: rng.gamma(4, np.exp(eta) / 4),
        lambda eta, y: -4 * (eta + y * np.exp(-eta)),
        20,
    ),
    "gaussian": (lambda rng, eta: rng.normal(eta), lambda eta, y: -((y - eta) ** 2) / 2, 1e3),
    "ordinal": (
        lambda rng, eta: np.digitize(rng.logistic(eta), [-1, 1]),
        lambda eta, y: _ordinal(eta, y, [-1, 1]),
        15,
    ),
}


def designs(rng, large):
    """Two columns and their true coefficients."""
    x, z = rng.normal(size=(2, ROWS))
    return {
        "skewed": (np.minimum(rng.lognormal(0, 2.5, ROWS), 600), z, [-1, 0.5]),
        "outlier": (np.r_[600, x[1:]], z, [-1, 0.5]),
        "collinear": (z + x / 500, z, [500, -500]),
        "rare": (np.arange(ROWS) < 30, z, [3, 0.5]),
        "large": (rng.uniform(-1, 1, ROWS), z, [large, 0.5]),
    }


def mode(log_density, start):
    """The maximum and its standard errors, by Newton's method with numerical derivatives."""
    point, axes = np.array(start, float), 1e-4 * np.eye(len(start))
    for _ in range(6):
        up, down = (np.array([log_density(point + s * a) for a in axes]) for s in (1, -1))
        signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        curvature = [
            [-sum(s * t * log_density(point + s * a + t * b) for s, t in signs) / 4 for a in axes]
            for b in axes
        ]
        values, vectors = np.linalg.eigh(curvature)
        root = axes.T @ vectors / np.sqrt(np.maximum(values, 1e-9))
        step = axes.T @ vectors @ (vectors.T @ (up - down) / 2 / np.maximum(values, 1e-9))
        point, axes = point + step, 1e-2 * root.T
    return point, np.linalg.norm(root, axis=1)


@pytest.mark.parametrize("design", ["skewed", "outlier", "collinear", "rare", "large"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_mode_is_that_of_the_likelihood(family, design):
    draw, log_likelihood, large = FAMILIES[family]
    rng = np.random.default_rng(0)
    x, z, truth = designs(rng, large)[design]
    columns = np.c_[x, z]
    y = draw(rng, columns @ truth - (design == "rare") * 2)
    priors = jg.formula("y ~ x + z", {"x": x, "z": z, "y": y}, family).priors

    def likelihood(b):
        return log_likelihood(b[2] + columns @ b[:2], y).sum()

    def posterior(b):
        centred = b[2] + columns.mean(0) @ b[:2]
        name, value = "Intercept", centred
        if family == "ordinal":
            name, value = "cutpoints", np.array([-1, 1]) - centred
        values = {"x": b[0], "z": b[1], name: value}
        return likelihood(b) + sum(np.sum(priors[k].log_prob(v)) for k, v in values.items())

    best, errors = mode(likelihood, [*truth, -2 * (design == "rare")])
    found, spreads = mode(posterior, best)
    assert (abs(found - best) < 0.25 * errors).all()
    np.testing.assert_allclose(spreads, errors, rtol=0.1)


def test_a_sampled_slope_of_a_skewed_predictor_is_near_maximum_likelihood():
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 3, 800)
    y = rng.binomial(1, -np.expm1(-np.exp(np.minimum(x - 2, 50))))
    post = jg.sample(jg.formula("y ~ x", {"x": x, "y": y}, "bernoulli", link="cloglog"), seed=0)

    def likelihood(b):
        rate = np.exp(np.minimum(b[0] + b[1] * x, 50))
        return np.where(y, np.log(-np.expm1(-rate)), -rate).sum()

    best, errors = mode(likelihood, [-2, 1])
    assert not post.doubts
    assert abs(post["x"].mean() - best[1]) < 0.3 * errors[1]


@pytest.mark.parametrize("family", ["bernoulli", "ordinal", "categorical"])
@pytest.mark.parametrize("rows", [10, 60])
def test_separated_data_keep_the_usual_prior(family, rows):
    x = stats.norm.ppf((np.arange(rows) + 0.5) / rows)
    y = np.digitize(x, [0] if family == "bernoulli" else [-0.5, 0.5])
    prior = jg.formula("y ~ x", {"x": x, "y": y}, family).priors["x"]
    assert prior.scale == pytest.approx(2.5 / x.std(), rel=0.01)


def test_a_level_with_no_events_keeps_the_usual_prior():
    table = {"a": list("pqr") * 10, "y": [0, 4, 5] * 10}
    assert jg.formula("y ~ C(a, ref='q')", table, "poisson").priors["C(a)"].scale == 2.5


def test_a_separated_column_does_not_hold_back_a_clear_slope():
    rng = np.random.default_rng(0)
    x, flag = rng.normal(size=1000), np.arange(1000) < 60
    y = np.where(flag, 0, rng.binomial(1, special.expit(6 * x)))
    priors = jg.formula("y ~ x + flag", {"x": x, "flag": flag, "y": y}, "bernoulli").priors

    def likelihood(b):
        return special.log_expit((2 * y - 1) * (b[0] + b[1] * x + b[2] * flag)).sum()

    def posterior(b):
        values = b[0] + b[1] * x.mean() + b[2] * flag.mean(), b[1], b[2]
        return likelihood(b) + sum(
            p.log_prob(v) for p, v in zip(priors.values(), values, strict=True)
        )

    best, errors = mode(lambda b: likelihood([*b, -1e3]), [0, 6])
    found = optimize.minimize(lambda b: -posterior(b), [*best, -10]).x
    assert abs(found[1] - best[1]) < 0.3 * errors[1]


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_large_group_differences_widen_their_own_priors(family):
    rng = np.random.default_rng(0)
    g, h, x = np.arange(600) % 10, np.arange(600) // 60, rng.normal(size=600)
    u, slopes = rng.normal(0, 5, 10), rng.normal(0, 0.2, 10)
    y = FAMILIES[family][0](rng, 12 + u[g] + slopes[h] * x)
    priors = jg.formula("y ~ x + (1|g) + (x|h)", {"g": g, "h": h, "x": x, "y": y}, family).priors
    assert priors["sd(1|g)"].mean == pytest.approx(u.std(), rel=0.2)
    assert priors["sd(1|h)"].mean == pytest.approx(1, rel=0.1)
    assert priors["sd(x|h)"].mean == pytest.approx(1, rel=0.1)


def test_priors_of_the_noise_reach_what_the_residuals_show():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50)
    mean = special.expit(x)
    for family, name, y in [
        ("gamma", "shape", rng.gamma(1e7, np.exp(x) / 1e7)),
        ("beta", "precision", rng.beta(1e7 * mean, 1e7 * (1 - mean))),
        ("negative_binomial", "concentration", rng.poisson(rng.gamma(1e7, 1e3 * np.exp(x)))),
    ]:
        prior = jg.formula("y ~ x", {"x": x, "y": y}, family).priors[name]
        assert abs(np.log(1e7) - prior.loc) < 1.1 * prior.scale
    assert jg.formula("y ~ 0 + x", {"x": x, "y": 1000 + x}).priors["sigma"].mean > 900


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_inverse_link_finds_a_start_with_many_terms(unit):
    rng = np.random.default_rng(0)
    x, g, h = rng.random(ROWS), *rng.integers(25, size=(2, ROWS))
    y = unit * rng.gamma(20, 1 / 20 / (0.05 + 3 * x))
    model = jg.formula(
        "y ~ x + C(g) + C(h)", {"x": x, "g": g, "h": h, "y": y}, "gamma", link="inverse"
    )
    slope = unit * jg.sample(model, 200, chains=2, seed=0)["x"]
    assert abs(slope.mean() - 3) < 4 * slope.std() < 0.4
