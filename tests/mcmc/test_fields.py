"""Smooth fields that are written as factors, judged by the exact posterior of a local level."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from jigo.compiler import unpack
from tests.monte_carlo import assert_mean, assert_moments

SIZE = 40
Y = np.sin(np.arange(SIZE) / 8) / 3 + np.random.default_rng(0).normal(size=SIZE)


def walk(x, step):
    return jg.Normal(x[:-1], step).log_prob(x[1:])


@jg.model
def local_level(noise=1.0, penalty=walk, bounds=()):
    level = jg.param("level", jg.Flat(*bounds), shape=SIZE)
    jg.factor("walk", penalty(level, jg.param("step", jg.HalfNormal(1))))
    jg.observe("y", jg.Normal(level, noise), Y)


def exact(noise):
    """The mean and sd of the log step, and the mean level, by quadrature over the step."""
    grid, differences = np.linspace(-11, 2, 300), np.diff(np.eye(SIZE), axis=0)
    weights, levels = [], []
    for step in np.exp(grid):
        covariance = noise**2 * differences @ differences.T + step**2 * np.eye(SIZE - 1)
        weights.append(stats.multivariate_normal(cov=covariance).pdf(np.diff(Y)))
        levels.append(Y - noise**2 * differences.T @ np.linalg.solve(covariance, np.diff(Y)))
    weights *= stats.halfnorm.pdf(np.exp(grid)) * np.exp(grid)
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    return mean, sd, np.average(levels, 0, weights)


@pytest.mark.parametrize(("noise", "bounds"), [(1.0, ()), (0.1, ()), (1.0, (-9, 12))])
def test_weak_and_strong_data_give_the_exact_posterior_efficiently(noise, bounds):
    model = local_level(noise, bounds=bounds)
    post, (mean, sd, level) = jg.sample(model, 3000, seed=0), exact(noise)
    assert ("posterior" in vars(model.density())) == (noise == 1), "only weak data need rotating"
    assert "level: centring" in model.explain()
    assert_moments(np.log(post["step"]), mean, sd)
    assert_mean(post["level"], level)
    # As written, weak data give about 0.0001.
    assert post.diagnostics("step").ess_bulk[0] / post.stats["n_steps"].sum() > 0.01


def test_the_map_onto_two_bounds_stays_inside_and_has_the_right_jacobian():
    model, rng = local_level(bounds=(-1, 2)), np.random.default_rng(0)
    density, position = model.density(), np.r_[rng.normal(size=SIZE) / 6, -1]
    settings = rng.exponential(size=SIZE), rng.normal(size=SIZE) / 6

    def values(at):
        return np.hstack(density.report(*unpack(at, density.shapes), *settings)[1:3])

    assert values(30 * position)[:-1].min() >= -1
    assert values(np.r_[30 * position[:-1], 0])[:-1].max() <= 2
    slopes = [(values(position + h) - values(position - h)) / 2e-6 for h in 1e-6 * np.eye(SIZE + 1)]
    arguments = *unpack(position, density.shapes), *settings
    log_jacobian, level, step = density.report(*arguments)[:3]
    assert log_jacobian == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-4)
    joint = model.log_density({"level": level, "step": step})
    assert density.posterior(*arguments)[0] == pytest.approx(joint + log_jacobian, rel=1e-10)


@pytest.mark.parametrize(
    "penalty",
    [
        lambda x, step: jg.Normal(x[:-1], 0.3).log_prob(x[1:]),
        lambda x, step: jg.Normal(x[:-1], 0.3).log_prob(x[1:]) - step,
        lambda x, step: jg.StudentT(4, x[:-1], step).log_prob(x[1:]),
        lambda x, step: jg.Normal(jnp.tanh(step) * x[:-1], step).log_prob(x[1:]),
        lambda x, step: jg.Normal(x[1:] - x[:-1], step).log_prob(Y[1:]),
        lambda x, step: jg.Normal(0, step).log_prob(x),
        lambda x, step: -walk(x, step),
    ],
    ids=["fixed", "unscaled", "heavy", "autoregressive", "of data", "independent", "convex"],
)
def test_other_factors_are_left_alone(penalty):
    assert "centring" not in local_level(penalty=penalty).explain()


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
@pytest.mark.parametrize("fit", [jg.laplace, jg.variational])
def test_the_approximations_work_in_the_same_coordinates(fit):
    post, (mean, sd, level) = fit(local_level(0.1), seed=0), exact(0.1)
    assert abs(np.log(post["step"]).mean() - mean) < sd / 2
    np.testing.assert_allclose(post["level"].mean((0, 1)), level, atol=0.03)
