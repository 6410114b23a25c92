"""Formula models have the densities of the same models written out, and get every rewrite."""

import tracemalloc

import jax
import numpy as np
import pytest
from scipy import special, stats

import jigo as jg
from jigo.formulas import FAMILIES as KNOWN
from jigo.ir.graph import ancestors
from tests.formulas.tables import simulated

TABLE = simulated()
X, Z, N = (TABLE[name].to_numpy(float) for name in "xzn")
G = np.unique(TABLE["g"], return_inverse=True)[1]
RNG = np.random.default_rng(1)
INVERSES = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": np.reciprocal,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: 1 - np.exp(-np.exp(eta)),
}
#: The outcome, the other parameters, and SciPy's distribution given the inverse link's value.
FAMILIES = {
    "gaussian": ("y", {"sigma": 0.9}, lambda m: stats.norm(m, 0.9)),
    "student_t": ("y", {"sigma": 0.9, "nu": 5}, lambda m: stats.t(5, m, 0.9)),
    "bernoulli": ("binary", {}, stats.bernoulli),
    "binomial": ("count | trials(n)", {}, lambda m: stats.binom(N, m)),
    "poisson": ("count", {}, stats.poisson),
    "negative_binomial": ("count", {"concentration": 3}, lambda m: stats.nbinom(3, 3 / (3 + m))),
    "gamma": ("positive", {"shape": 2}, lambda m: stats.gamma(2, scale=m / 2)),
    "lognormal": ("positive", {"sigma": 0.9}, lambda m: stats.lognorm(0.9, scale=np.exp(m))),
    "beta": ("share", {"precision": 6}, lambda m: stats.beta(6 * m, 6 * (1 - m))),
}


def log_prior(model, values):
    return sum(np.sum(model.priors[name].log_prob(value)) for name, value in values.items())


def derived(model, values, name):
    """A derived value, by way of a posterior with one draw."""
    draws = {key: np.asarray(value, float)[None, None] for key, value in values.items()}
    return jg.Posterior(model, draws, {}, backend="native", method="nuts")[name][0, 0]


@pytest.mark.parametrize(
    ("family", "link"),
    [(name, link) for name in FAMILIES for link in KNOWN[name].links],
)
def test_each_family_and_link_is_the_model_written_out(family, link):
    left, extras, distribution = FAMILIES[family]
    model = jg.formula(f"{left} ~ x + offset(z / 10) + (1 | g)", TABLE, family, link=link)
    u, shared = np.linspace(-0.2, 0.2, 8), {"x": 0.05, "sd(1|g)": 0.5, **extras}
    truth = distribution(INVERSES[link](0.7 + 0.05 * (X - X.mean()) + Z / 10 + u[G]))
    y = TABLE[left.split()[0]]
    expected = (truth.logpmf if hasattr(truth.dist, "pmf") else truth.logpdf)(y).sum()
    expected += stats.norm(0, 0.5).logpdf(u).sum() + log_prior(model, shared | {"Intercept": 0.7})
    values = shared | {"Intercept_centred": 0.7, "1|g": u}
    assert model.outcome == y.name
    assert model.log_density(values) == pytest.approx(expected, rel=1e-10)
    np.testing.assert_allclose(derived(model, values, "mean"), truth.mean(), rtol=1e-10)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordinal_is_the_model_written_out(link):
    model = jg.formula("grade ~ x", TABLE, "ordinal", link=link)
    centred = np.array([-1, 0.2, 0.9])
    cutpoints = centred + 0.3 * X.mean()
    shares = np.diff(INVERSES[link](cutpoints - 0.3 * X[:, None]), prepend=0, append=1)
    expected = np.log(shares[np.arange(len(X)), TABLE["grade"]]).sum()
    expected += log_prior(model, {"x": 0.3, "cutpoints": centred})
    values = {"cutpoints_centred": centred, "x": 0.3}
    assert model.log_density(values) == pytest.approx(expected, rel=1e-10)
    np.testing.assert_allclose(derived(model, values, "cutpoints"), cutpoints)
    np.testing.assert_allclose(derived(model, values, "mean"), shares)


def test_categorical_is_the_model_written_out():
    model = jg.formula("city ~ x + (1 | g)", TABLE, "categorical")
    a, b, sd, u = [0.2, -0.4], [0.1, 0.3], [0.5, 1], RNG.normal(size=(8, 2))
    shares = special.softmax(np.c_[0 * X, a + np.outer(X - X.mean(), b) + u[G]], axis=1)
    assert model.levels == ["Kobe", "Osaka", "Tokyo"]
    expected = np.log(shares[np.arange(len(X)), np.searchsorted(model.levels, TABLE["city"])]).sum()
    expected += stats.norm(0, sd).logpdf(u).sum()
    expected += log_prior(model, {"Intercept": a, "x": b, "sd(1|g)": sd})
    values = {"Intercept_centred": a, "x": b, "sd(1|g)": sd, "1|g": u}
    assert model.log_density(values) == pytest.approx(expected, rel=1e-10)
    np.testing.assert_allclose(derived(model, values, "mean"), shares)
    np.testing.assert_allclose(derived(model, values, "Intercept"), a - X.mean() * np.array(b))


@pytest.mark.parametrize("bar", ["|", "||"])
def test_varying_slopes_are_the_model_written_out_without_centring(bar):
    model = jg.formula(f"y ~ 1 + (1 + x + city {bar} g)", TABLE)
    design = np.c_[np.ones(len(X)), X, TABLE["city"] == "Osaka", TABLE["city"] == "Tokyo"]
    u, sd = RNG.normal(0, 0.2, (8, 4)), np.array([0.5, 0.2, 0.3, 0.4])
    factor = jg.LKJCholesky(4, 1).sample(seed=0) if bar == "|" else np.eye(4)
    shared = {
        "Intercept": 0.1,
        "sigma": 1,
        "sd(1|g)": sd[0],
        "sd(x|g)": sd[1],
        "sd(city|g)": sd[2:],
    }
    expected = log_prior(model, shared)
    expected += stats.multivariate_normal(cov=factor @ factor.T * np.outer(sd, sd)).logpdf(u).sum()
    expected += stats.norm(0.1 + (design * u[G]).sum(1)).logpdf(TABLE["y"]).sum()
    at_mean, effects = u @ design.mean(0), {"1|g": u[:, 0], "x|g": u[:, 1], "city|g": u[:, 2:]}
    if bar == "|":
        expected += jg.LKJCholesky(4, 2).log_prob(factor)
        values = {"chol(1+x+city|g)": factor, "1+x+city|g_centred": np.c_[at_mean, u[:, 1:]]}
        effects["cor(1+x+city|g)"] = (factor @ factor.T)[np.triu_indices(4, 1)]
    else:
        values = {"1|g_centred": at_mean, "x|g": u[:, 1], "city|g": u[:, 2:]}
    assert model.log_density(shared | values) == pytest.approx(expected, rel=1e-10)
    for name, value in effects.items():
        np.testing.assert_allclose(derived(model, shared | values, name), value)


def test_nested_crossed_and_slope_only_terms_are_the_model_written_out():
    model = jg.formula("y ~ 0 + (1 | g/h) + (0 + x | city)", TABLE)
    cells = TABLE.groupby(["g", "h"]).ngroup().to_numpy()
    city = np.unique(TABLE["city"], return_inverse=True)[1]
    a, b, c = (RNG.normal(0, 0.3, codes.max() + 1) for codes in (G, cells, city))
    shared = {"sd(1|g)": 1, "sd(1|g:h)": 1, "sd(x|city)": 1, "sigma": 1}
    residuals = TABLE["y"] - a[G] - b[cells] - c[city] * X
    expected = log_prior(model, shared) + stats.norm.logpdf(np.r_[a, b, c, residuals]).sum()
    values = shared | {"1|g": a, "1|g:h": b, "x|city": c}
    assert model.log_density(values) == pytest.approx(expected, rel=1e-10)


def test_a_missing_outcome_leaves_the_likelihood_and_the_priors():
    gaps = TABLE.assign(y=TABLE["y"].where(TABLE.index % 7 > 0))
    model, other = jg.formula("y ~ x", gaps), jg.formula("y ~ x", gaps.dropna())
    values = {"Intercept_centred": 0.3, "x": 0.2, "sigma": 1}
    assert model.log_density(values) == pytest.approx(other.log_density(values), rel=1e-12)
    assert "120, 18 with no outcome" in repr(model)


def test_rows_are_merged_and_group_effects_are_centred():
    plan = jg.formula("binary ~ city + (1 | g)", TABLE, "bernoulli").explain()
    assert "Backend: native" in plan
    assert "120 rows merged into 24" in plan
    assert "1|g: centring fitted" in plan


def test_many_groups_are_looked_up_and_reduced_to_sufficient_statistics():
    rng, rows, groups = np.random.default_rng(0), 200_000, 5_000
    table = {"g": np.arange(rows) % groups, "x": rng.normal(size=rows), "y": rng.normal(size=rows)}
    tracemalloc.start()
    model = jg.formula("y ~ x + (1 + x | g)", table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * rows * 8
    plan = model.explain()
    assert "Backend: native" in plan
    assert "200,000 rows reduced to 10,003 by sufficient statistics" in plan
    assert "1+x|g_centred: centring fitted" in plan


def test_fixed_effects_are_one_matrix_product():
    model = jg.formula("binary ~ x * city + poly(z, 3) + n + C(h)", TABLE, "bernoulli")
    logits = jax.tree.leaves(model.program.sites["binary"].distribution)
    by_row = [node.step.name for node in ancestors(logits) if node.shape[:1] == (len(TABLE),)]
    assert sorted(by_row) == ["add", "dot_general"]
