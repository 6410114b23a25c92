"""Gibbs sampling, alone and within NUTS, against closed forms and enumeration."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jigo as jg
from jigo.gibbs import Sweep
from tests.modelling.helpers import refused
from tests.monte_carlo import assert_mean, assert_moments

RNG = np.random.default_rng(0)
X, GROUP = RNG.uniform(0.5, 2, 30), np.arange(30) % 3
Y, COUNTS = RNG.normal(1 + X), RNG.poisson(2 * X)
COINS, SQUARES = (Y > 2).astype(int), np.sum((Y - 1) ** 2)
BY_GROUP = np.eye(3)[GROUP]


def gibbs(model, **options):
    return jg.sample(model, 600, chains=2, warmup=150, seed=0, **{"method": "gibbs"} | options)


def blocks(model):
    return Sweep(model.program, (), conjugate=True, rewrite=True, native=True).describe()


def single(prior, likelihood, y, shape=None):
    return jg.model(lambda: jg.observe("y", likelihood(jg.param("x", prior, shape)), y))()


# fmt: off
CONJUGATE = {
    "Beta-Bernoulli": (jg.Beta(2, 3), jg.Bernoulli, COINS, (),
                       stats.beta(2 + COINS.sum(), 33 - COINS.sum())),
    "Beta-Binomial by group": (jg.Uniform(0, 1), lambda x: jg.Binomial(12, x[GROUP]), COUNTS, 3,
                               stats.beta(1 + COUNTS @ BY_GROUP, 121 - COUNTS @ BY_GROUP)),
    "Beta-Geometric": (jg.Beta(1, 1), jg.Geometric, COUNTS, (), stats.beta(31, 1 + COUNTS.sum())),
    "Beta with no successes": (jg.Beta(0.5, 0.5), jg.Bernoulli, np.zeros(5), (),
                               stats.beta(0.5, 5.5)),
    "Dirichlet-Categorical": (jg.Dirichlet(np.ones(4)), jg.Categorical, GROUP, 4,
                              stats.beta([11, 11, 11, 1], [23, 23, 23, 33])),
    "Dirichlet-Multinomial": (jg.Dirichlet(np.ones(2)), lambda x: jg.Multinomial(5, x),
                              [[1, 4], [0, 5]], (2, 2),
                              stats.beta([[2, 5], [1, 6]], [[5, 2], [6, 1]])),
    "Gamma-Poisson": (jg.Gamma(2, 3), lambda x: jg.Poisson(X * x[GROUP]), COUNTS, 3,
                      stats.gamma(2 + COUNTS @ BY_GROUP, scale=1 / (3 + X @ BY_GROUP))),
    "Gamma-Exponential, with a gap": (jg.Exponential(2), jg.Exponential, np.append(X, np.nan), (),
                                      stats.gamma(31, scale=1 / (2 + X.sum()))),
    "Gamma precision": (jg.Gamma(2, 1), lambda x: jg.Normal(1, 1 / jnp.sqrt(x)), Y, (),
                        stats.gamma(17, scale=1 / (1 + SQUARES / 2))),
    "Gamma precision, tiny data": (jg.Gamma(2, 1e-30), lambda x: jg.Normal(1e-15, x**-0.5),
                                   1e-15 * Y, (), stats.gamma(17, scale=1e30 / (1 + SQUARES / 2))),
    "InverseGamma variance": (jg.InverseGamma(2, 1), lambda x: jg.Normal(1, jnp.sqrt(x)), Y, (),
                              stats.invgamma(17, scale=1 + SQUARES / 2)),
    "Normal by group": (jg.Normal(1, 0.5), lambda x: jg.Normal(2 - X * x[GROUP], 1), Y, 3,
                        stats.norm((4 + (2 - Y) * X @ BY_GROUP) / (4 + X**2 @ BY_GROUP),
                                   (4 + X**2 @ BY_GROUP) ** -0.5)),
}
# fmt: on


@pytest.mark.parametrize("case", CONJUGATE)
def test_conjugate_draws_match_the_closed_form(case):
    prior, likelihood, y, shape, exact = CONJUGATE[case]
    model, family = single(prior, likelihood, y, shape), case.replace("-", " ").split()[0]
    assert f"x: exact draw from its {family} conditional" in model.explain("gibbs")
    post = gibbs(model)
    assert (post.method, post.backend, list(post.stats)) == ("gibbs", "native", ["lp"])
    assert_moments(post["x"], exact.mean(), exact.std())


def test_coefficients_are_drawn_jointly():
    @jg.model
    def regression():
        a = jg.param("a", jg.Flat())
        b = jg.param("b", jg.MultivariateNormal(1.0, np.array([[2.0, 1.0], [1.0, 2.0]])))
        jg.observe("y", jg.Normal(a + np.stack([X, X**2], 1) @ b, 0.5), Y)

    model, design, prior = regression(), np.vander(X, 3, increasing=True), np.zeros((3, 3))
    prior[1:, 1:] = np.linalg.inv([[2, 1], [1, 2]])
    covariance = np.linalg.inv(prior + 4 * design.T @ design)
    mean = covariance @ (prior.sum(1) + 4 * design.T @ Y)
    assert "a, b: exact draw from their joint Normal conditional" in model.explain("gibbs")
    post = gibbs(model)
    draws = np.concatenate([post["a"][..., None], post["b"]], -1)
    assert_mean(draws, mean)
    assert_mean((draws - mean)[..., None] * (draws - mean)[..., None, :], covariance)
    last = {name: post[name][1, -1] for name in "ab"}
    assert post.stats["lp"][1, -1] == pytest.approx(model.log_density(last))


@pytest.mark.parametrize(
    ("prior", "likelihood", "y"),
    [
        (jg.Beta(1, 1), lambda x: jg.Bernoulli(x / 2), COINS),
        (jg.Beta(1, 1), lambda x: jg.Bernoulli(logits=x), COINS),
        (jg.Uniform(0, 0.5), jg.Bernoulli, COINS),
        (jg.Gamma(2, 1), lambda x: jg.Poisson(x + 1), COUNTS),
        (jg.Gamma(2, 1), lambda x: jg.Poisson(jnp.where(X > 1, x, x**2)), COUNTS),
        (jg.Gamma(2, 1), lambda x: jg.Poisson(jnp.where(x > 1, x, 1)), COUNTS),
        (jg.Gamma(2, 1), lambda x: jg.Normal(0, x), Y),
        (jg.Gamma(2, 1), lambda x: jg.Normal(x, x**-0.5), Y),
        (jg.Gamma(2, 1), lambda x: jg.Gamma(x, 1), X),
        (jg.Gamma(2, 1), lambda x: jg.Truncated(jg.Exponential(x), high=3), X),
        (jg.InverseGamma(2, 1), lambda x: jg.Normal(0, x**-0.5), Y),
        (jg.Normal(0, 1), lambda x: jg.Normal(x * x, 1), Y),
        (jg.Normal(0, 1), lambda x: jg.Normal(1 / x, 1), Y),
        (jg.Normal(0, 1), lambda x: jg.Normal(abs(x), 1), Y),
        (jg.Normal(0, 1), lambda x: jg.Normal(x.astype(int), 1), Y),
        (jg.Normal(0, 1), lambda x: jg.Normal(jnp.sqrt(x**2), 1), Y),
        (jg.Normal(0, 1), lambda x: jg.StudentT(4, x, 1), Y),
        (jg.Flat(low=0), lambda x: jg.Normal(x, 1), Y),
    ],
)
def test_near_misses_are_left_to_nuts(prior, likelihood, y):
    assert blocks(single(prior, likelihood, y)) == ["x: NUTS"]


def test_exact_draws_and_nuts_share_a_hierarchy():
    @jg.model
    def hierarchy():
        mu, tau = jg.param("mu", jg.Normal(0, 2)), jg.param("tau", jg.LogNormal(0, 0.5))
        a = jg.param("a", jg.Normal(mu, tau), 3)
        jg.observe("y", jg.Normal(a[GROUP], 1), Y)

    model, tau, means = hierarchy(), np.linspace(0.01, 10, 2000), Y @ BY_GROUP / 10
    assert blocks(model) == [
        "tau: NUTS",
        "mu, a: exact draw from their joint Normal conditional",
    ]
    fits = [stats.multivariate_normal.logpdf(means, cov=4 + (t**2 + 0.1) * np.eye(3)) for t in tau]
    chances = special.softmax(fits + stats.lognorm.logpdf(tau, 0.5))
    post = gibbs(model)
    assert_mean(post["tau"], chances @ tau)
    assert_mean(post["mu"], chances @ (means.sum() / (3 + (tau**2 + 0.1) / 4)))
    assert not post.stats["diverging"].any()
    np.testing.assert_array_equal(post["a"], gibbs(model, cores=1)["a"])


def test_a_mixture_needs_no_general_step():
    @jg.model
    def mixture(y):
        weights = jg.param("weights", jg.Dirichlet(np.ones(2)))
        mu = jg.param("mu", jg.Normal(np.array([-2, 2]), 1))
        z = jg.param("z", jg.Categorical(weights), len(y))
        jg.observe("y", jg.Normal(mu[z], 1), y)

    y = np.array([-2.5, -1.0, 0.2, 1.5, 2.0, 3.0])
    states = np.array(list(itertools.product([0, 1], repeat=len(y))))
    logs = [
        special.betaln(1 + z.sum(), 7 - z.sum())
        + stats.multivariate_normal.logpdf(y, 4 * z - 2, np.eye(6) + (z[:, None] == z))
        for z in states
    ]
    model, chances = mixture(y), special.softmax(logs)
    assert "NUTS" not in model.explain("gibbs")
    post = gibbs(model)
    assert_mean(post["z"][..., 1:3], chances @ states[:, 1:3])
    assert_mean(post["weights"][..., 1], chances @ (1 + states.sum(1)) / 8)


@pytest.mark.parametrize(
    ("energy", "update"),
    [
        (lambda z: 0.8 * (z[..., 1:] == z[..., :-1]).sum(-1), "in 2 groups"),
        (lambda z: -0.1 * (z.sum(-1) - 4) ** 2, "one element at a time"),
    ],
)
def test_linked_labels_get_gibbs_within_nuts(energy, update):
    y = Y[:17] - 2

    @jg.model
    def linked():
        mu, z = jg.param("mu", jg.Normal(1, 0.5)), jg.param("z", jg.Bernoulli(0.5), len(y))
        jg.factor("link", energy(z))
        jg.observe("y", jg.Normal(mu * z, 1), y)

    states = np.arange(2 ** len(y))[:, None] >> np.arange(len(y)) & 1
    precision, shift = 4 + states.sum(1), 4 + states @ y
    chances = special.softmax(energy(states) + shift**2 / precision / 2 - np.log(precision) / 2)
    model = linked()
    assert all(words in model.explain() for words in ("Gibbs within NUTS", "mu: NUTS", update))
    post = jg.sample(model, seed=0)
    assert_mean(post["z"], chances @ states)
    assert_mean(post["mu"], chances @ (shift / precision))


def test_unbounded_counts_start_from_values_that_the_data_allow():
    seen = np.array([[9, 7], [0, 1], [3, 4], [2, 2]] * 5)

    @jg.model
    def abundance():
        p, n = jg.param("p", jg.Beta(60, 40)), jg.param("n", jg.Poisson(4), len(seen))
        jg.observe("seen", jg.Binomial(n[:, None], p), seen)

    p, n = np.linspace(0.3, 0.95, 200)[:, None, None], np.arange(40)[:, None]
    joint = stats.poisson.pmf(n, 4) * stats.binom.pmf(seen, n[..., None], p[..., None]).prod(-1)
    chances = special.softmax(np.log(joint.sum(1)).sum(1) + stats.beta.logpdf(p.ravel(), 60, 40))
    assert "n: Metropolis\n" in abundance().explain()
    post = jg.sample(abundance(), 2000, seed=0)
    assert_mean(post["p"], chances @ p.ravel())
    assert_mean(post["n"], chances @ ((n * joint).sum(1) / joint.sum(1)))
    with refused("'n'", "finite range", "method='gibbs'"):
        jg.laplace(abundance())


def test_a_bound_that_is_discrete_and_a_label_that_is_summed():
    @jg.model
    def bounded():
        n = jg.param("n", jg.DiscreteUniform(1, 3))
        x, z = jg.param("x", jg.Uniform(0, n)), jg.param("z", jg.DiscreteUniform(0, 9))
        jg.observe("y", jg.Normal(x + z, 1), 2.0)

    n, z = np.arange(1, 4)[:, None], np.arange(10)
    chances = (stats.norm.cdf(n + z - 2) - stats.norm.cdf(z - 2)) / n
    chances /= chances.sum()
    assert "z: summed out" in bounded().explain()
    post = jg.sample(bounded(), 2000, seed=0)
    assert (post["x"] < post["n"]).all()
    assert_mean(post["n"], np.sum(chances * n))
    assert_mean(post["z"], np.sum(chances * z))
    assert_mean(post["x"], np.sum(chances * stats.truncnorm.mean(z - 2, n + z - 2, 2 - z)))


def test_centring_stays_right_beside_a_parameter_that_is_held():
    @jg.model
    def shifted():
        a = jg.param("a", jg.Normal(jg.param("mu", jg.Normal(0, 1)), 0.5), 3)
        jg.observe("y", jg.Normal(a + 0.5 * jg.param("n", jg.Poisson(2)), 1), Y[:3])

    n, model = np.arange(30), shifted()
    rest = Y[:3].mean() - 0.5 * n
    chances = special.softmax(stats.poisson.logpmf(n, 2) - rest**2 / (2 + 2.5 / 3))
    assert "a: centring fitted" in model.explain()
    post = jg.sample(model, 2000, seed=0)
    assert_mean(post["n"], chances @ n)
    assert_mean(post["mu"], chances @ rest / (1 + 1.25 / 3))


def test_counts_with_a_fixed_total():
    probs, y = np.array([0.2, 0.3, 0.5]), np.array([4.0, 1.0, 1.0])
    states = np.array([x for x in itertools.product(range(7), repeat=3) if sum(x) == 6])
    logs = stats.multinomial.logpmf(states, 6, probs) + stats.norm.logpdf(y, states, 2).sum(1)
    post = jg.sample(single(jg.Multinomial(6, probs), lambda x: jg.Normal(x, 2), y), seed=0)
    assert_mean(post["x"], special.softmax(logs) @ states)


@jg.model
def pair():
    x = jg.param("x", jg.Normal(0, 1))
    jg.observe("y", jg.Normal(x, 1), 3.0)
    jg.param("s", jg.LogNormal(x, 1))


def test_a_users_conditional():
    def draw(values, rng):
        return rng.normal((3 + np.log(values["s"])) / 3, 3**-0.5)

    assert "x: draw from the conditional that you gave" in pair().explain(
        "gibbs", conditionals=["x"]
    )
    post = jg.sample(pair(), method="gibbs", conditionals={"x": draw}, seed=0)
    assert_moments(post["x"], 1.5, 0.5**0.5)
    assert_moments(np.log(post["s"]), 1.5, 1.5**0.5)


@pytest.mark.parametrize(
    ("conditionals", "words"),
    [
        ({"t": print}, ["'t'", "['x', 's']"]),
        ({"s": 1.0}, ["(values, rng)"]),
        ({"s": lambda values, rng: None}, ["'s'", "None", "shape ()"]),
        ({"s": lambda values, rng: np.ones(2)}, ["'s'", "(2,)", "shape ()"]),
        ({"s": lambda values, rng: -1.0}, ["'s'", "-1.0", "LogNormal"]),
        ({"s": lambda values, rng: 0.0}, ["['s']", "log density"]),
    ],
)
def test_bad_conditionals_are_refused(conditionals, words):
    with refused(*words):
        gibbs(pair(), conditionals=conditionals)


def test_an_impossible_model_is_refused():
    with refused("No valid starting point", "'y'"):
        gibbs(single(jg.DiscreteUniform(0, 3), lambda x: jg.Binomial(x, 0.5), 7))


def test_ctrl_c_returns_the_draws_so_far():
    calls = itertools.count()

    def draw(values, rng):
        if next(calls) == 250:
            raise KeyboardInterrupt
        return rng.normal()

    model = jg.model(lambda: jg.param("x", jg.Normal(0, 1)))()
    with pytest.warns(jg.ConvergenceWarning, match="interrupted after 100 draws"):
        post = jg.sample(model, chains=1, warmup=150, method="gibbs", conditionals={"x": draw})
    assert post["x"].shape == (1, 100)


def test_the_xla_backend_gives_the_same_draws():
    model = single(jg.Gamma(2, 3), jg.Poisson, COUNTS)
    post = gibbs(model, backend="xla")
    assert post.backend == "xla"
    np.testing.assert_allclose(post["x"], gibbs(model)["x"], rtol=1e-10)
