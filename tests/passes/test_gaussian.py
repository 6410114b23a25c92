"""Jointly normal blocks, against dense algebra, quadrature and simulation-based calibration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jigo as jg
from jigo.compiler import unpack
from jigo.ir import log_prob
from jigo.passes import REPARAMETERISING_PASSES
from tests.monte_carlo import assert_mean, assert_moments

T = 24
RNG = np.random.default_rng(0)
INNER, X = np.arange(T) // 2, RNG.normal(size=(T, 2))
OUTER, CROSSED = INNER // 3, np.arange(T) % 5
Y = np.sin(np.arange(T) / 3) + RNG.normal(0, 0.5, T)
MARKOV = 0.7 ** np.abs(np.arange(T)[:, None] - np.arange(T))
SMOOTH = 1 / (1 + (np.arange(T)[:, None] - np.arange(T)) ** 2 / 4)


def nested(s):
    outer = jg.param("outer", jg.Normal(jg.param("mu", jg.Normal(1, 2)), s[0]), 4)
    inner = jg.param("inner", jg.Normal(outer[OUTER[::2]], s[1]))
    return inner[INNER] + X @ jg.param("b", jg.Normal(0, 3), 2)


def crossed_and_not_centred(s):
    first, second = jg.param("first", jg.Normal(0, 1), 4), jg.param("second", jg.Normal(0, 1), 5)
    return jg.param("a", jg.StudentT(4, 0, 2)) + (s[0] * first)[OUTER] - second[CROSSED] / s[1]


def correlated_slopes(s):
    root = s[:, None] * jg.param("chol", jg.LKJCholesky(2, 2))
    outer = jg.param("outer", jg.MultivariateNormal(np.array([1.0, 0]), root @ root.T), (4, 2))
    inner = jg.param("inner", jg.Normal(0, 1), (12, 2)) @ root.T
    return jnp.sum((outer[OUTER] + inner[INNER]) * X, axis=1)


def scales_for_each_element(s):
    inner = jg.param("inner", jg.Normal(0, s[np.arange(12) % 2] * np.arange(1, 13)))
    return (
        jnp.concatenate([jg.param("outer", jg.Normal(0, s[0]), 3), jnp.zeros(1)])[OUTER]
        + inner[INNER]
    )


def walk(s, **bounds):
    level = jg.param("level", jg.Flat(**bounds), T)
    jg.factor("walk", jg.Normal(0, s[0]).log_prob(jnp.diff(level)))
    return level


def autoregression(s):
    h, phi, mu = jg.param("h", jg.Flat(), T), jnp.tanh(s[1]), jg.param("mu", jg.Normal(0, 1))
    jg.factor("first", jg.Normal(mu, s[0]).log_prob(h[0]))
    jg.factor("rest", jg.Normal(mu + phi * (h[:-1] - mu), s[0]).log_prob(h[1:]).sum())
    return h


def penalty_by_hand(s):
    x = jg.param("x", jg.Normal(0, 5), T)
    bends = jnp.diff(x, 2)
    jg.factor(
        "smooth", -(bends @ bends) / s[0] ** 2 - (T - 2) * jnp.log(s[0]) - jnp.sum(x**2 * s[1])
    )
    return x


def running_sum(s):
    return jnp.cumsum(jg.param("step", jg.Normal(0, s[0]), T) + 0.1 * s[1])


def running_sum_not_centred(s):
    return jg.param("start", jg.Normal(0, 3)) + jnp.cumsum(s[0] * jg.param("z", jg.Normal(0, 1), T))


def fixed_covariance(s, matrix=MARKOV):
    return jg.param("x", jg.MultivariateNormal(s[1], s[0] ** 2 * matrix))


def season(s):
    x = jg.param("season", jg.Flat(), T)
    jg.factor("years", jg.Normal(0, s[1]).log_prob(sum(x[k : T - 11 + k] for k in range(12))))
    return x


MEANS = [nested, crossed_and_not_centred, correlated_slopes, scales_for_each_element, walk]
MEANS += [autoregression, penalty_by_hand, running_sum, running_sum_not_centred, fixed_covariance]


def normal(mean, y=Y):
    s = jg.param("s", jg.HalfNormal(1), 2)
    jg.observe(
        "y", jg.Normal(mean(s), jg.param("sigma", jg.HalfNormal(1)) * np.linspace(1, 2, T)), y
    )


def counts(mean):
    jg.observe(
        "y", jg.Poisson(jnp.exp(mean(jg.param("s", jg.HalfNormal(1), 2)))), np.rint(np.exp(Y + 1))
    )


def notes(model):
    return "; ".join(model.density().plan.notes)


def assert_gradient(density, position, settings=()):
    def at(x):
        return density.posterior(*unpack(x, density.shapes), *settings)

    steps = 1e-6 * np.eye(len(position))
    differences = [(at(position + h)[0] - at(position - h)[0]) / 2e-6 for h in steps]
    slopes = np.concatenate([x.ravel() for x in at(position)[1:]])
    np.testing.assert_allclose(slopes, differences, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("mean", MEANS)
def test_the_marginal_and_the_conditional_agree_with_dense_algebra(mean):
    model = jg.Model(normal, mean, np.where(np.arange(T) == 7, np.nan, Y))
    density = model.density()
    assert "integrated out" in notes(model)
    assert density.posterior.backend == "native"
    position, (marginal,) = np.linspace(-0.6, 0.3, len(density.owners)), density.marginals
    values, block = density.values(position), marginal.parameters

    def joint(x):
        given = zip(block, unpack(x, [site.shape for site in block]), strict=True)
        return log_prob.joint(model.program, values | {site.name: x for site, x in given})

    mode = np.concatenate([values[site.name].ravel() for site in block])
    with jax.enable_x64(True):
        parts = jax.jit(lambda x: (joint(x), jax.grad(joint)(x), jax.hessian(joint)(x)))(mode)
    height, slope, hessian = map(np.asarray, parts)
    np.testing.assert_allclose(slope, 0, atol=1e-8)
    exact = height - 0.5 * np.linalg.slogdet(-hessian / (2 * np.pi))[1]
    arguments = density.arguments(position)
    found = density.posterior(*arguments)[0] - density.report(*arguments)[0]
    assert found == pytest.approx(exact, rel=1e-10)
    assert_gradient(density, position)

    repeated = {
        s.name: np.broadcast_to(values[s.name], (4000, *s.shape)) for s in density.parameters
    }
    draws = density.complete(repeated, np.random.default_rng(0))
    flat = np.hstack([draws[site.name].reshape(4000, -1) for site in block])
    assert_moments(((flat - mode) @ np.linalg.cholesky(-hessian))[None], 0, 1)


@pytest.mark.parametrize(
    ("mean", "note"),
    [
        *((mean, "standardised") for mean in (nested, autoregression, running_sum)),
        (lambda s: walk(s, low=-1, high=3), "standardised"),
        (lambda s: walk(s, low=-1, high=3) + season(s), "eigenvector"),
        (lambda s: fixed_covariance(s, SMOOTH), "eigenvector"),
    ],
)
def test_a_map_has_the_right_jacobian(mean, note):
    model, rng = jg.Model(counts, mean), np.random.default_rng(0)
    density = model.density()
    assert note in notes(model)
    assert density.posterior.backend == "native"
    position = rng.normal(size=len(density.owners)) / 4
    settings = [rng.exponential(size=shape) for shape in density.setting_shapes]

    def report(x):
        return density.report(*unpack(x, density.shapes), *settings)[: 1 + len(density.shapes)]

    steps = 1e-6 * np.eye(len(position))
    slopes = [
        (np.hstack(report(position + h)[1:]) - np.hstack(report(position - h)[1:])) / 2e-6
        for h in steps
    ]
    log_jacobian, *values = report(position)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-4)
    joint = model.log_density(dict(zip((s.name for s in density.parameters), values, strict=True)))
    found = density.posterior(*unpack(position, density.shapes), *settings)[0]
    assert found == pytest.approx(joint + log_jacobian, rel=1e-10)
    assert_gradient(density, position, settings)


@pytest.mark.parametrize(
    "mean",
    [
        lambda s: (
            jg.param("a", jg.Normal(0, s[0]), 12)[INNER] + X @ jg.param("b", jg.Normal(0, 1), 2)
        ),
        lambda s: (
            jg.param("a", jg.Normal(0, s[0]), 12)[INNER]
            * jg.param("b", jg.Normal(0, s[1]), 4)[OUTER]
        ),
        lambda s: (
            jg.param("a", jg.Laplace(0, s[0]), 12)[INNER]
            + jg.param("b", jg.Normal(0, s[1]), 4)[OUTER]
        ),
        lambda s: jnp.tanh(walk(s)),
        lambda s: jnp.maximum(walk(s), 0),
    ],
)
def test_what_is_not_linked_and_normal_is_not_integrated_out(mean):
    assert "integrated out" not in notes(jg.Model(normal, mean))


def local_level(noise, bounds=(), level=0.0):
    def model():
        step, x = jg.param("step", jg.HalfNormal(1)), jg.param("level", jg.Flat(*bounds), T)
        jg.factor("walk", jg.Normal(x[:-1], step).log_prob(x[1:]))
        jg.observe("y", jg.Normal(x, noise), level + Y)

    return jg.Model(model)


def exact_local_level(noise):
    """A grid of log steps with their probabilities, and the mean of the level."""
    logs, differences = np.linspace(-12, 1.5, 1500), np.diff(np.eye(T), axis=0)
    variances = (
        np.exp(2 * logs)[:, None, None] * np.eye(T - 1) + noise**2 * differences @ differences.T
    )
    pulls = np.linalg.solve(variances, np.diff(Y))
    heights = (
        -0.5 * (np.linalg.slogdet(variances)[1] + pulls @ np.diff(Y) + np.exp(2 * logs)) + logs
    )
    chances = special.softmax(heights)
    return logs, chances, Y - noise**2 * chances @ pulls @ differences


@pytest.mark.parametrize(
    ("noise", "bounds", "level"), [(1.0, (), 0), (0.1, (), 0), (1.0, (), 1e8), (1.0, (-9, 12), 0)]
)
def test_the_tails_of_a_scale_agree_with_quadrature(noise, bounds, level):
    post = jg.sample(local_level(noise, bounds, level), 3000, seed=0)
    logs, chances, mean = exact_local_level(noise)
    cuts = np.searchsorted(np.cumsum(chances), [0.02, 0.1, 0.5, 0.9, 0.98])
    below = np.log(post["step"])[..., None] < (logs[cuts] + logs[cuts + 1]) / 2
    assert_mean(below, np.cumsum(chances)[cuts])
    assert_mean(post["level"] - level, mean)


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("fit", [jg.laplace, jg.variational])
def test_the_approximations_work_in_the_mapped_coordinates(fit):
    model, (logs, chances, mean) = local_level(0.1), exact_local_level(0.1)
    post = fit(model, seed=0)
    assert "standardised" in model.density(REPARAMETERISING_PASSES).plan.notes[0]
    assert abs(np.log(post["step"]).mean() - chances @ logs) < 0.07
    np.testing.assert_allclose(post["level"].mean((0, 1)), mean, atol=0.03)


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("family", [lambda x: jg.Normal(x, 0.7), lambda x: jg.Bernoulli(logits=x)])
def test_simulation_based_calibration(family):
    def model(y=None):
        jg.observe("y", family(nested(jg.param("s", jg.HalfNormal(1), 2))), y)

    truth, ranks = jg.Model(model).simulate(40, seed=0), []
    for k, y in enumerate(truth["y"]):
        post = jg.sample(fitted := jg.Model(model, y), 300, chains=1, seed=k)
        ranks.append(np.hstack([(post[n][0] < truth[n][k]).mean(0) for n in ("s", "outer", "mu")]))
    assert "sparse normal block" in notes(fitted)
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 1e-3


def test_a_model_that_needs_xla_or_has_a_kink_gets_no_block():
    def kinked():
        jg.observe("y", jg.Laplace(nested(jg.param("s", jg.HalfNormal(1), 2)), 1), Y)

    for model in jg.Model(normal, lambda s: nested(jnp.sort(s))), jg.Model(kinked):
        assert "sparse normal block" not in notes(model)


def test_a_recursion_over_innovations_is_left_as_it_was_written():
    def mean(s):
        shocks = s[0] * jg.param("z", jg.Normal(0, 1), T)
        return jax.lax.scan(lambda h, e: (0.9 * h + e,) * 2, jnp.zeros(()), shocks)[1]

    assert "z:" not in notes(jg.Model(counts, mean))
