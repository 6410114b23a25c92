"""Independence Metropolis-Hastings on a costly marginal, against quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import jigo as jg
from jigo.approximations import fit_proposal
from tests.monte_carlo import assert_mean

OUTER, INNER = 40, 10


def nested(y):
    top, low = (jg.param(name, jg.HalfNormal(1)) for name in ("top", "low"))
    outer = jg.param("outer", jg.Normal(0, top), (OUTER, 1))
    jg.observe("y", jg.Normal(jg.param("inner", jg.Normal(outer, low), y.shape), 1), y)


def simulated(top, low, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.normal(0, top, (OUTER, 1)), np.hypot(low, 1), (OUTER, INNER))


def exact(y):
    """A grid of scales, and the joint probabilities of the two."""
    grid = (np.arange(1500) + 0.5) / 500
    top, within = grid[:, None], 1 + grid**2
    between, means = within + INNER * top**2, y.mean(1, keepdims=True)
    logs = -OUTER * ((INNER - 1) * np.log(within) + np.log(between)) - top**2 - grid**2
    logs -= ((y - means) ** 2).sum() / within + INNER * (means**2).sum() / between
    return grid, special.softmax(logs / 2)


@pytest.mark.parametrize(("top", "low"), [(1, 1), (0.15, 0.3), (0, 0)])
def test_the_tails_of_both_scales(top, low):
    y = simulated(top, low)
    post, (grid, chances) = jg.sample(jg.Model(nested, y), 4000, seed=0), exact(y)
    assert "energy" not in post.stats
    for name, marginal in ("top", chances.sum(1)), ("low", chances.sum(0)):
        cuts = np.searchsorted(np.cumsum(marginal), [0.01, 0.1, 0.5, 0.9, 0.99])
        assert_mean(post[name][..., None] < grid[cuts] + 0.001, np.cumsum(marginal)[cuts])
    shrinkage = 1 / (1 + (1 + grid**2) / (INNER * grid[:, None] ** 2))
    assert_mean(post["outer"][..., 0], np.sum(chances * shrinkage) * y.mean(1))


def test_draws_do_not_depend_on_how_a_run_is_cut_up(tmp_path):
    model = jg.Model(nested, simulated(1, 1))
    whole = jg.sample(model, seed=0, cores=1)
    jg.sample(model, 701, seed=0).save(tmp_path / "fit.nc")
    longer = jg.extend(jg.load(tmp_path / "fit.nc", model), 299)
    for name in whole.parameters:
        np.testing.assert_array_equal(longer[name], whole[name])


def test_an_option_of_nuts_asks_for_nuts():
    assert "energy" in jg.sample(jg.Model(nested, simulated(1, 1)), warmup=400, seed=0).stats


def test_the_proposal_draws_from_its_density():
    rng, bounds = np.random.default_rng(0), np.array([[True, False], [False, False]])

    def density(u):
        return stats.loggamma(2).logpdf(u[:, 0]) + stats.norm(u[:, 0]).logpdf(u[:, 1])

    with np.errstate(all="ignore"):
        proposal, efficiency = fit_proposal(density, np.array([[0.0, 0], [2, 2]]), bounds, rng)
        u = proposal.from_uniforms(rng.random((20_000, 4)))
        weights = np.nan_to_num(np.exp(density(u) - proposal.log_density(u)))
    assert_mean(weights[None], 1)
    assert 1 / np.mean(weights**2) == pytest.approx(efficiency, abs=0.1)


def test_two_modes_are_left_to_nuts():
    def density(u):
        return np.logaddexp(*stats.norm([[-1], [1]], 0.1).logpdf(u[:, 0]))

    region, bounds = np.array([[0.0], [2.0]]), np.zeros((2, 1), bool)
    assert fit_proposal(density, region, bounds, np.random.default_rng(0)) is None
