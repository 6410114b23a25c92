"""Labels that must move together with continuous parameters, against exact enumeration."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jigo as jg
from jigo.gibbs.coupling import couplings
from tests.modelling.helpers import refused
from tests.monte_carlo import assert_mean

CENTRES = np.array([-4.0, 0.0, 5.0])
Y = np.array([-3.5, -2.2, -1.0, 0.4, 2.0, 2.6, 3.1, 4.4])


def assert_labels(post, chances, name="z"):
    """A label that is almost certain has no standard error without a little noise."""
    noise = np.random.default_rng(0).normal(0, 0.05, post[name].shape)
    assert_mean(post[name] + noise, chances)


def class_chances(spread, noise):
    each = stats.norm(CENTRES, np.hypot(spread, noise)).logpdf(Y[:, None])
    return special.softmax(each, axis=1)


def centred(z):
    return jg.param("theta", jg.Normal(jnp.asarray(CENTRES)[z], 0.05))


def shifted(z):
    return jnp.asarray(CENTRES)[z] + jg.param("theta", jg.Normal(0, 0.05), len(Y))


def in_a_factor(z):
    theta = jg.param("theta", jg.Flat(), len(Y))
    jg.factor("prior", jg.Normal(jnp.asarray(CENTRES)[z], 0.05).log_prob(theta))
    return theta


def two_levels_down(z):
    middle = jg.param("middle", jg.Normal(jnp.asarray(CENTRES)[z], 0.03))
    return jg.param("theta", jg.Normal(middle, 0.04))


def classes(latent):
    z = jg.param("z", jg.Categorical(np.ones(3) / 3), len(Y))
    jg.observe("y", jg.Normal(latent(z), 2), Y)


@pytest.mark.parametrize(
    ("latent", "options"),
    [
        (centred, {}),
        (centred, {"method": "hmc"}),
        (centred, {"method": "gibbs"}),
        (centred, {"rewrite": False}),
        (shifted, {}),
        (in_a_factor, {}),
        (two_levels_down, {}),
    ],
)
def test_latent_classes(latent, options):
    post = jg.sample(jg.Model(classes, latent), seed=0, **options)
    assert post.backend == "native"
    assert_labels(post, class_chances(0.05, 2) @ np.arange(3))


def test_a_label_that_shifts_a_latent_value_which_the_data_pin_down():
    def model():
        z = jg.param("z", jg.Categorical(np.ones(3) / 3), len(Y))
        effect = jg.param("effect", jg.Normal(0, 2), len(Y))
        jg.observe("y", jg.Normal(jnp.asarray(CENTRES)[z] + effect, 0.01), Y)

    assert_labels(jg.sample(jg.Model(model), seed=0), class_chances(2, 0.01) @ np.arange(3))


@pytest.mark.parametrize(
    "components",
    [
        jg.Normal(CENTRES, 0.05),
        [jg.Normal(-4, 0.05), jg.Normal(0, 0.05), jg.StudentT(1e6, 5, 0.05)],
    ],
)
def test_a_mixture_prior(components):
    def model():
        theta = jg.param("theta", jg.Mixture(np.ones(3) / 3, components), len(Y))
        jg.observe("y", jg.Normal(theta, 2), Y)

    post = jg.sample(model := jg.Model(model), seed=0)
    assert post.parameters == ["theta"]
    share = 0.05**2 / (0.05**2 + 4)
    assert_mean(post["theta"], (1 - share) * class_chances(0.05, 2) @ CENTRES + share * Y)
    assert post.stats["lp"][0, 0] == pytest.approx(
        model.log_density({"theta": post["theta"][0, 0]})
    )


def test_a_label_that_picks_a_gamma_prior():
    counts, shapes, rates = np.array([0, 1, 2, 3, 5, 8]), np.array([900.0, 1]), np.array([450, 0.2])

    def model():
        z = jg.param("z", jg.Bernoulli(0.5), len(counts))
        rate = jg.param("rate", jg.Gamma(jnp.asarray(shapes)[z], jnp.asarray(rates)[z]))
        jg.observe("y", jg.Poisson(rate), counts)

    each = stats.nbinom(shapes, rates / (1 + rates)).logpmf(counts[:, None])
    assert_labels(jg.sample(jg.Model(model), seed=0), special.softmax(each, axis=1)[:, 1])


def test_a_label_that_picks_between_disjoint_supports():
    def model():
        z = jg.param("z", jg.Bernoulli(0.5))
        jg.observe("y", jg.Normal(jg.param("x", jg.Uniform(3 * z, 3 * z + 1)), 2), 2.5)

    each = np.diff(stats.norm.cdf([[0, 1], [3, 4]], 2.5, 2)).ravel()
    assert_labels(jg.sample(jg.Model(model), seed=0), each[1] / each.sum())


def test_regimes_that_persist():
    y, states = Y[[0, 1, 4, 2, 5, 6, 3, 7]], np.array(list(itertools.product([0, 1], repeat=8)))

    def model():
        z = jg.param("z", jg.Bernoulli(0.5), len(y))
        jg.factor("persistence", jnp.sum(z[1:] == z[:-1]))
        jg.observe("y", jg.Normal(jg.param("x", jg.Normal(4.0 * z - 2, 0.05)), 3), y)

    logs = stats.norm.logpdf(y, 4.0 * states - 2, np.hypot(3, 0.05)).sum(1)
    chances = special.softmax(logs + (states[:, 1:] == states[:, :-1]).sum(1))
    assert_labels(jg.sample(jg.Model(model), seed=0), chances @ states)


def regression():
    """The first two columns are nearly equal, and none is centred."""
    rng = np.random.default_rng(0)
    X = rng.normal(2, 1, size=(80, 8))
    X[:, 1] = X[:, 0] + 0.2 * rng.normal(size=80)
    return X, X @ [0.5, 0, 0.3, 0.25, 0, 0, 0, 1] + rng.normal(size=80)


def log_evidence(X, y, scales):
    return stats.multivariate_normal(cov=np.eye(len(y)) + 100 + (X * scales**2) @ X.T).logpdf(y)


@pytest.mark.parametrize(
    ("mean", "spike"),
    [
        (lambda X, z: X @ jg.param("b", jg.Normal(0, jnp.where(z, 3, 1e-3))), 1e-3),
        (lambda X, z: X @ (z * jg.param("b", jg.Normal(0, 3), 8)), 0),
        (lambda X, z: (X * z) @ jg.param("b", jg.Normal(0, 3), 8), 0),
    ],
)
def test_variable_selection(mean, spike):
    def model(X, y):
        z, a = jg.param("z", jg.Bernoulli(0.5), 8), jg.param("a", jg.Normal(0, 10))
        jg.observe("y", jg.Normal(a + mean(X, z), 1), y)

    (X, y), states = regression(), np.array(list(itertools.product([0, 1], repeat=8)))
    chances = special.softmax([log_evidence(X, y, np.where(z, 3, spike)) for z in states])
    post = jg.sample(jg.Model(model, X, y), seed=0)
    assert_labels(post, chances @ states)


@pytest.mark.parametrize("prior", [0.5, 1e-3])
def test_one_label_for_a_block_of_coefficients(prior):
    X, y = regression()
    y = y - X @ [0.2, 0, 0.15, 0.1, 0, 0, 0, 0.65]

    def model():
        scale = jnp.where(jg.param("z", jg.Bernoulli(prior)), 0.3, 1e-4)
        mean = jg.param("a", jg.Normal(0, 10)) + X @ jg.param("b", jg.Normal(0, scale), 8)
        jg.observe("y", jg.Normal(mean, 1), y)

    odds = log_evidence(X, y, 0.3) - log_evidence(X, y, 1e-4) + special.logit(prior)
    assert_labels(jg.sample(jg.Model(model), seed=0), special.expit(odds))


def test_a_label_that_picks_the_prior_of_a_population_scale():
    def model():
        tau = jg.param("tau", jg.HalfNormal(jnp.where(jg.param("z", jg.Bernoulli(0.5)), 3, 0.01)))
        jg.observe("y", jg.Normal(jg.param("theta", jg.Normal(0, tau), len(Y)), 2), Y)

    taus = stats.halfnorm.ppf((np.arange(2000) + 0.5) / 2000)[:, None, None] * [[0.01], [3]]
    each = stats.norm.pdf(Y, 0, np.hypot(taus, 2)).prod(-1).mean(0)
    assert_labels(jg.sample(jg.Model(model), seed=0), each[1] / each.sum())


def test_one_seed_gives_the_same_draws_when_a_run_is_extended():
    model = jg.Model(classes, centred)
    longer = jg.extend(jg.sample(model, 600, seed=0), 400)
    np.testing.assert_array_equal(longer["theta"], jg.sample(model, seed=0)["theta"])


def test_labels_with_shared_parameters_alone_are_summed_out():
    def mixture():
        z = jg.param("z", jg.Bernoulli(jg.param("p", jg.Beta(1, 1), len(Y))))
        jg.observe("y", jg.Normal(jg.param("mu", jg.Normal(0, 5), 2)[z], 1), Y)

    def wall():
        z, x = jg.param("z", jg.Bernoulli(0.3)), jg.param("x", jg.Normal(0, 1))
        jg.factor("sign", jnp.where((x > 0) == z, 0.0, -np.inf))

    for function in mixture, wall:
        assert not couplings(jg.Model(function).program)


@pytest.mark.parametrize(
    "fit", [jg.laplace, jg.variational, lambda model: jg.sample(model, method="metropolis")]
)
def test_methods_that_find_one_mode_refuse(fit):
    with refused("'z' picks the prior of 'theta'", "jg.sample"):
        fit(jg.Model(classes, centred))


@pytest.mark.parametrize(
    "holds",
    [lambda z: z.sum() == 4, lambda z: z.sum() % 2 == 0, lambda z: z[0] == z[1]],
)
def test_labels_that_cannot_move_are_refused(holds):
    def model():
        z = jg.param("z", jg.Bernoulli(0.5), 24, initial=np.arange(24) < 4)
        jg.factor("rule", jnp.where(holds(z), 0.0, -np.inf))
        jg.observe("y", jg.Normal(jg.param("a", jg.Normal(0, 1)) * z.sum(), 1), 3.0)

    with refused("No element of 'z' can change", "'rule'"):
        jg.sample(jg.Model(model), seed=0)


def test_a_constraint_that_leaves_room_to_move_is_sampled():
    def model():
        z = jg.param("z", jg.Bernoulli(0.5), 24, initial=np.zeros(24))
        jg.factor("rule", jnp.where(z.sum() <= 2, 0.0, -np.inf))

    ways = special.comb(24, np.arange(3))
    assert_mean(jg.sample(jg.Model(model), seed=0)["z"].sum(-1), ways @ np.arange(3) / ways.sum())


def test_a_users_conditional_for_the_weight_of_a_mixture_prior_is_exact():
    """It is a draw given `x` alone, so no hidden label may go on remembering the old weight."""
    parts, grid = np.array([-0.6, 0.6]), np.linspace(0.001, 0.999, 500)

    def model():
        w = jg.param("w", jg.Beta(1, 1))
        # With two components, one jump would be an exact draw of the label.
        jg.param("x", jg.Mixture(jnp.stack([1 - w, w] * 3) / 3, jg.Normal(np.tile(parts, 3), 1)), 8)

    def draw_w(values, rng):
        each = np.exp(-((values["x"] - parts[:, None]) ** 2) / 2)
        chances = (np.c_[1 - grid, grid] @ each).prod(1)
        return rng.choice(grid, p=chances / chances.sum())

    post = jg.sample(jg.Model(model), 1500, method="gibbs", conditionals={"w": draw_w}, seed=0)
    # Var(E[x | w]) + E[Var(x | w)] / 8
    assert_mean(post["x"].mean(-1) ** 2, 0.36 / 3 + (1 + 0.36 * 2 / 3) / 8)
