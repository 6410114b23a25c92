"""Discrete parameters that are summed out, against sums that are done by brute force."""

import functools
import itertools
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jigo as jg
from jigo.ir.dependence import Dependence
from jigo.ir.graph import Evaluator
from jigo.ir.log_prob import total
from jigo.passes import summable
from tests.modelling.helpers import refused
from tests.monte_carlo import assert_mean

DATA = Path(os.environ.get("JIGO_DATA", Path(__file__).parents[3] / "shared" / "data"))
X, Y = np.array([-1.0, 0.5, 2.0, 0.0]), np.array([-1.5, 0.3, 2.2, 1.0])
COUNTS, GROUP = np.array([0, 3, 0, 1]), np.array([1, 0, 1, 1])


@jg.model
def change_point(y):
    k = jg.param("k", jg.DiscreteUniform(0, len(y) - 1))
    rate = jg.param("rate", jg.Gamma(2, 1), 2)
    jg.observe("y", jg.Poisson(jnp.where(np.arange(len(y)) < k, rate[0], rate[1])), y)


def exact_change_point(y):
    """The probability of each k, the mean of each rate, and the log evidence."""
    rows, events = np.arange(len(y)), np.cumsum(y) - y
    a, b = 2 + np.stack([events, y.sum() - events]), 1 + np.stack([rows, len(y) - rows])
    logs = (special.gammaln(a) - a * np.log(b)).sum(0) - special.gammaln(y + 1).sum()
    chances = special.softmax(logs)
    return chances, a / b @ chances, special.logsumexp(logs) - np.log(len(y))


def assert_change_point(post, y):
    chances, rates, _ = exact_change_point(y)
    assert post["k"].shape == (post.chains, post.draws)
    assert post["k"].dtype == np.int64
    assert_mean(post["rate"], rates)
    likely = np.flatnonzero(chances > 0.02)
    assert_mean(post["k"][..., None] == likely, chances[likely])


def simulated(rows):
    return np.random.default_rng(0).poisson(np.where(np.arange(rows) < 0.4 * rows, 3.0, 1.0))


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_the_coal_change_point_matches_exact_enumeration(method):
    if not (path := DATA / "coal_disasters_yearly.csv").exists():
        pytest.skip(f"{path} is missing: set JIGO_DATA")
    y = pd.read_csv(path)["disasters"].to_numpy()
    assert_change_point(jg.sample(change_point(y), seed=0, method=method), y)


@pytest.mark.parametrize("method", ["hmc", "metropolis"])
def test_the_other_samplers_get_the_sum(method):
    y = simulated(60)
    assert_change_point(jg.sample(change_point(y), seed=0, method=method), y)


def test_a_simulated_change_point():
    y = simulated(60)
    model = change_point(y)
    assert "k: summed out over 60 values" in model.explain()
    post = jg.sample(model, seed=0)
    assert (post.backend, post.parameters) == ("native", ["k", "rate"])
    assert_change_point(post, y)
    assert post.predict(seed=0)["y"].shape == (4, 1000, 60)
    np.testing.assert_array_equal(post["k"], jg.sample(model, seed=0, cores=1)["k"])
    assert_change_point(jg.sample(model, seed=0, rewrite=False), y)
    chances, _, log_evidence = exact_change_point(y)
    tempered = jg.smc(model, seed=0)
    assert abs(tempered.log_evidence - log_evidence) < 4 * tempered.log_evidence_error
    assert jg.optimize(model, seed=0)["k"] == chances.argmax()


def test_a_change_point_costs_one_pass_over_the_rows():
    y = simulated(5000)
    model = change_point(y)
    assert max(map(np.prod, model.density().posterior.loops)) <= 2 * len(y)
    assert_change_point(jg.sample(model, 500, seed=0), y)


@jg.model
def mixture(y, labels):
    weights = jg.param("weights", jg.Dirichlet(np.ones(2)))
    mu = jg.param("mu", jg.Ordered(jg.Normal(0, 5)), 2)
    if labels:
        z = jg.param("z", jg.Categorical(weights), len(y))
        jg.observe("y", jg.Normal(mu[z], 1), y)
    else:
        jg.observe("y", jg.Mixture(weights, jg.Normal(mu, 1)), y)


def test_labels_give_the_posterior_of_a_mixture_and_come_back():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(rng.choice([-2, 2], 198)), [0.0, 9.0])
    labelled, summed = mixture(y, True), mixture(y, False)
    arguments = labelled.density().arguments(np.array([0.3, -1.0, 0.7]))
    outputs = (model.density().posterior(*arguments) for model in (labelled, summed))
    for ours, theirs in zip(*outputs, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11)
    assert labelled.density().posterior.loops == [(200,)]

    post = jg.sample(labelled, seed=0)
    odds = post["weights"] * stats.norm.pdf(0.0, post["mu"])
    assert_mean(post["z"][..., -2] - odds[..., 1] / odds.sum(-1), 0.0)
    assert (post["z"][..., -1] == 1).all()
    last = {name: post[name][0, -1] for name in ("weights", "mu")}
    assert post.stats["lp"][0, -1] == pytest.approx(summed.log_density(last))


def labels(count=4):
    return jg.param("z", jg.Bernoulli(0.3), count)


def missing_outcome(a):
    jg.observe("y", jg.Normal(a[labels()], 1), np.array([1.0, np.nan, 0.0, 2.0]))


def label_for_each_group(a):
    jg.observe("y", jg.Normal(a[labels(2)[GROUP]] * X, 1), Y)


def rows_of_a_table(a):
    table = jnp.outer(a, np.array([1.0, 2.0]))
    jg.observe("y", jg.Normal(table[labels(2)], 1), Y.reshape(2, 2))


def sums_within_rows(a):
    z = labels()
    jg.observe("y", jg.Normal(jax.nn.one_hot(z, 2) @ a, (a[z, None] ** 2 + X**2).sum(1)), Y)


def two_labels_in_a_row(a):
    z, w = labels(2), jg.param("w", jg.Categorical(logits=jnp.append(a, 0)), 2)
    jg.observe("y", jg.Normal(a[z] * w, 1), Y[:2])


def some_rows_unlabelled(a):
    jg.observe("y", jg.Normal(jnp.concatenate([a[labels(2)], a]), 1), Y)


def ranges_that_differ(a):
    jg.observe("y", jg.Normal(a[0] * jg.param("z", jg.Binomial(COUNTS, 0.4)), 1), Y)


def zero_rate(a):
    jg.observe("y", jg.Poisson(labels() * jnp.exp(a[0])), COUNTS)


def rate_invalid_in_one_row(a):
    jg.observe("y", jg.Poisson(a[0] ** 2 + labels() * X), COUNTS)


def scale_invalid_in_one_row(a):
    jg.observe("y", jg.Normal(a[1], a[0] ** 2 + labels() * X), Y)


def unknown_number_of_trials(a):
    trials = jg.param("n", jg.DiscreteUniform(0, 11))
    jg.observe("y", jg.Binomial(trials, logits=a[0]), COUNTS)


def ordered_change_points(a):
    first = jg.param("first", jg.DiscreteUniform(0, 2))
    second, t = jg.param("second", jg.DiscreteUniform(first + 1, 4)), np.arange(4)
    jg.observe("y", jg.Normal(a[0] * (t >= first) + a[1] * (t >= second), 1), Y)


def change_point_in_shuffled_rows(a):
    k = jg.param("k", jg.Binomial(9, logits=a[1]))
    late = np.array([7, 2, 2, 5]) >= k
    jg.observe("y", jg.Normal(a[late.astype(int)], 1), Y)
    jg.observe("counts", jg.Poisson(late * a[0] ** 2), COUNTS)


def every_comparison(a):
    k, t = jg.param("k", jg.DiscreteUniform(-2, 8)), np.array([-2.0, 1.5, 3.0, 8.0])
    for name, mask in enumerate([t < k, t <= k, k < t, k <= t, jax.lax.lt(t, k.astype(float))]):
        jg.observe(f"y{name}", jg.Normal(a[0] * mask, 1 + name), Y)


def change_point_used_twice(a):
    k = jg.param("k", jg.DiscreteUniform(0, 9))
    jg.observe("y", jg.Normal(jnp.where(k < 2 * X, a[0], a[1]), 1 + k), Y)


def change_point_with_neighbours(a):
    late = np.arange(4) > jg.param("k", jg.DiscreteUniform(-5, 5))
    jg.observe("y", jg.Normal(a[0] * late + a[1] * late[::-1], 1), Y)


def spike_and_slab(a):
    b = jg.param("b", jg.Normal(a[0], jnp.where(labels(2), 2.0, 0.1)))
    jg.observe("y", jg.Normal(b[0] + b[1] * X, 1), Y)


def label_scales_an_effect(a):
    noise = jg.param("noise", jg.Normal(0, 1), 4)
    jg.observe("y", jg.Normal(noise * a[jg.param("z", jg.Bernoulli(0.5))], 1), Y)


def label_shifts_a_hierarchy(a):
    effect = a[0] + jnp.exp(a[1]) * jg.param("noise", jg.Normal(0, 1), 4)
    jg.observe("y", jg.Normal(effect + labels(), 1), Y)


def positive_child(a):
    jg.observe("y", jg.Normal(0, jg.param("s", jg.Gamma(2 + labels(), jnp.exp(a[0])))), Y)


def a_few_linked_labels(a):
    z = labels()
    jg.factor("smooth", a[0] * jnp.sum(z[1:] == z[:-1]))
    jg.observe("y", jg.Normal(a[1] * z.sum(), 1), Y)


def model_of(body):
    return jg.model(lambda: body(jg.param("a", jg.Normal(0, 1), 2)))()


def brute_force(model, values):
    """Every joint state of the discrete parameters, and its log density."""
    sites = [site for site in model.program.parameters if site.discrete]
    widest = range(-5, 12) if sum(site.node.size for site in sites) < 3 else range(4)
    grids = [list(itertools.product(widest, repeat=site.node.size)) for site in sites]
    rows = list(itertools.product(*grids))
    states = {
        site.name: np.reshape([row[k] for row in rows], (-1, *site.shape))
        for k, site in enumerate(sites)
    }

    def joint(state):
        replay, program = Evaluator(values | state), model.program
        return sum(total(site, replay) for site in program.parameters + program.likelihood)

    with jax.enable_x64(True):
        logs = np.asarray(jax.jit(jax.vmap(joint))(states))
    return states, np.where(np.isnan(logs), -np.inf, logs)


@pytest.mark.parametrize(
    "body",
    [
        missing_outcome,
        label_for_each_group,
        rows_of_a_table,
        sums_within_rows,
        two_labels_in_a_row,
        some_rows_unlabelled,
        ranges_that_differ,
        zero_rate,
        rate_invalid_in_one_row,
        scale_invalid_in_one_row,
        unknown_number_of_trials,
        ordered_change_points,
        change_point_in_shuffled_rows,
        every_comparison,
        change_point_used_twice,
        change_point_with_neighbours,
        spike_and_slab,
        label_scales_an_effect,
        label_shifts_a_hierarchy,
        positive_child,
        a_few_linked_labels,
    ],
)
def test_the_sum_its_gradient_and_the_draws_agree_with_brute_force(body):
    model, rng = model_of(body), np.random.default_rng(0)
    density = model.density()
    assert density.posterior.backend == "native"
    position = np.linspace(0.6, -0.4, len(density.owners))
    values = {site.name: density.values(position)[site.name] for site in density.parameters}
    states, logs = brute_force(model, values)

    value, *gradient = density.posterior(*density.arguments(position))
    log_jacobian = density.report(*density.arguments(position))[0]
    assert value - log_jacobian == pytest.approx(special.logsumexp(logs), rel=1e-11)
    ends = [position + sign * 1e-6 * np.eye(len(position)) for sign in (1, -1)]
    high, low = (np.array([density.posterior(*density.arguments(x))[0] for x in xs]) for xs in ends)
    np.testing.assert_allclose(np.hstack(gradient), (high - low) / 2e-6, rtol=1e-5, atol=1e-7)

    repeated = {name: np.broadcast_to(x, (4000, *x.shape)) for name, x in values.items()}
    draws, chances = density.complete(repeated, rng), special.softmax(logs)
    assert list(draws) == [site.name for site in model.program.parameters]
    for name, state in states.items():
        mean = np.tensordot(chances, state, 1)
        error = np.sqrt(np.tensordot(chances, (state - mean) ** 2, 1) / 4000)
        assert (np.abs(draws[name].mean(0) - mean) <= 4 * error + 1e-12).all()
        assert np.array_equal(density.values(position)[name], state[logs.argmax()])


@pytest.mark.parametrize(
    "mean",
    [
        lambda a, z: a[z] + z.sum(),
        lambda a, z: a[z] - a[z].mean(),
        lambda a, z: a[z] + jnp.roll(z, 1),
        lambda a, z: a[z] * jnp.append(z[1:] == z[:-1], 1),
        lambda a, z: jnp.cumsum(a[z]),
        lambda a, z: jnp.sort(a[z]),
        lambda a, z: a[z[z]],
        lambda a, z: np.tri(30) @ a[z],
        lambda a, z: a[z] + z[0],
        lambda a, z: jg.param("b", jg.MultivariateNormal(a[z], np.eye(30) + 1)),
        lambda a, z: jg.param("b", jg.Uniform(0, 1 + z)),
    ],
)
def test_labels_that_reach_other_rows_or_a_bound_are_not_summed(mean):
    model = model_of(lambda a: jg.observe("y", jg.Normal(mean(a, labels(30)), 1), np.zeros(30)))
    assert not summable(model.program)
    with refused("'z'", "Bernoulli", "jg.sample"):
        jg.variational(model)


SQUARE = np.arange(9.0).reshape(3, 3) ** 2
STEPS = [
    jnp.transpose,
    lambda x: x[::-1] + 2 * x,
    lambda x: x[np.array([2, 2, 0])],
    lambda x: x[:, np.array([1, 0, 1])] * SQUARE,
    lambda x: jnp.pad(x[1:], ((1, 0), (0, 0)), constant_values=x[0, 0]),
    lambda x: jnp.stack([x[0], x[:, 1], SQUARE[0]], axis=1),
    lambda x: jnp.concatenate(jnp.split(x, 3, axis=1)[::-1], axis=1),
    lambda x: x.max(0) + SQUARE,
    lambda x: x.sum(1, keepdims=True) * SQUARE,
    lambda x: x @ SQUARE,
    lambda x: SQUARE @ x,
    lambda x: jnp.einsum("bi,bij->bj", SQUARE, x[:, :, None] * np.arange(3)),
    lambda x: jnp.asarray(SQUARE)[x[:, 0].astype(int) % 3],
    lambda x: jnp.asarray(SQUARE)[:, x[0].astype(int) % 3],
    lambda x: jnp.take_along_axis(jnp.asarray(SQUARE), x.astype(int) % 3, axis=0),
    lambda x: jnp.tile(x[:1] > 0.5, (3, 1)).astype(float),
    lambda x: x.at[0].add(x[2]),
    lambda x: jnp.cumsum(x, axis=1),
]


@pytest.mark.parametrize("first", range(len(STEPS)))
def test_the_proof_lists_every_label_that_changes_an_element(first):
    rng = np.random.default_rng(first)
    steps = [STEPS[k] for k in (first, *rng.integers(len(STEPS), size=first % 3))]

    def term(z):
        return functools.reduce(lambda x, step: step(x), steps, z.astype(float))

    program = jg.model(lambda: jg.factor("f", term(labels((3, 3)))))().program
    numbers = {program.sites["z"].node: np.arange(9).reshape(3, 3)}
    sources = Dependence(numbers).of_term(program.sites["f"])
    starts = rng.integers(2, size=(10, 1, 3, 3))
    flips = np.eye(10, 9, dtype=int).reshape(10, 3, 3)
    with jax.enable_x64(True):
        values = np.asarray(jax.jit(jax.vmap(jax.vmap(term)))(starts ^ flips))
    changed = (values[:, :9] != values[:, 9:]).any(0)
    listed = (sources == np.arange(9)[:, None, None, None]).any(-1)
    assert not (changed & ~listed).any()


def test_the_prior_and_the_likelihood_are_those_of_the_continuous_parameters():
    density = model_of(spike_and_slab).density()
    kernel = density.compile(lambda at: [at.log_prior, density.log_likelihood(at)], gradient=False)
    a, b = np.array([0.2, -0.5]), np.array([0.3, 1.0])
    prior = 0.3 * stats.norm.pdf(b, a[0], 2) + 0.7 * stats.norm.pdf(b, a[0], 0.1)
    expected = np.log(prior).sum() + stats.norm.logpdf(a).sum()
    np.testing.assert_allclose(
        kernel(a, b), [expected, stats.norm.logpdf(Y, b[0] + b[1] * X).sum()]
    )


def test_both_backends_give_the_same_sum():
    model, position = model_of(two_labels_in_a_row), np.array([0.3, -0.2])
    native, xla = (model.density(native=native) for native in (True, False))
    for ours, theirs in zip(native.posterior(position), xla.posterior(position), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_model_with_only_discrete_parameters_gets_exact_draws():
    @jg.model
    def diagnosis():
        ill = jg.param("ill", jg.Bernoulli(0.01))
        jg.param("certain", jg.Bernoulli(1.0))
        jg.observe("tests", jg.Bernoulli(jnp.where(ill, 0.9, 0.1)), [1, 1])

    assert_mean(jg.sample(diagnosis(), seed=0)["ill"], 0.0081 / (0.0081 + 0.0099))
    with refused("Every parameter is discrete", "jg.sample"):
        jg.laplace(diagnosis())


@pytest.mark.parametrize(
    ("prior", "shape", "found"),
    [
        (jg.DiscreteUniform(0, 2), (), "can be 2"),
        (jg.Categorical(np.ones(3) / 3), 4, "can be 2"),
        (jg.DiscreteUniform(-3, 1), 4, "can be -3"),
        (jg.Poisson(0.1), 4, "can be any size"),
    ],
)
def test_an_index_that_the_prior_can_put_out_of_range_is_refused(prior, shape, found):
    with refused("'z'", found, "'a'", "from 0 to 1"):
        model_of(lambda a: jg.observe("y", jg.Normal(a[jg.param("z", prior, shape)], 1), Y))
    model_of(lambda a: jg.factor("y", a[jnp.clip(jg.param("z", prior, shape), 0, 1)]))


def test_a_fraction_is_an_impossible_value_of_a_discrete_parameter():
    model = jg.model(lambda: jg.param("k", jg.Poisson(3)))()
    assert model.log_density({"k": 2.7}) == -np.inf
    assert model.log_density({"k": 2.0}) == pytest.approx(np.log(4.5) - 3)
