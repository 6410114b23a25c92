"""The native compiler and XLA run the same functions, with the same random numbers."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jigo.nn import BayesianRegressor, train
from jigo.nn.bnn import draws
from jigo.nn.training import backends, loop
from jigo.nn.training.native_prng import in_doubles
from jigo.nn.training.prng import seeded_key

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = np.sin(X[:, 0]) + 0.2 * RNG.normal(size=200)


def forbid(*arguments):
    raise AssertionError("XLA was used")


def samples(seed):
    first, second = jax.random.split(seeded_key(seed))
    rows = jax.random.split(first, 40)
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (50,)))(rows)
    return uniform, jax.random.normal(second, (5000,)), jax.random.bernoulli(rows[3], 0.3, (9, 2))


@pytest.mark.parametrize("method", ["dropout", "variational"])
def test_both_engines_give_the_same_fit(method, monkeypatch):
    def fit():
        net = BayesianRegressor(method, network=(12,), epochs=20, draws=20).fit(X, Y)
        return net.details_["loss"], *net.predict(X, return_std=True)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "advance", forbid)
        patch.setattr(draws, "_through_xla", forbid)
        native = fit()
    monkeypatch.setattr(backends, "_MOST_PRODUCTS", 0)
    for ours, theirs in zip(native, fit(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_doubles_give_the_draws_that_integers_do():
    seeds = RNG.integers(2**31, size=3, dtype=np.int32)
    found = backends.run_native(in_doubles(samples), [(np.asarray(seed),) for seed in seeds])
    for seed, native in zip(seeds, found, strict=True):
        for ours, theirs in zip(native, jax.jit(samples)(seed), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


def test_draws_are_well_distributed_and_uncorrelated():
    seeds = np.random.default_rng(1).integers(2**31, size=400, dtype=np.int32)
    uniform, normal, _ = map(np.asarray, jax.jit(jax.vmap(samples))(seeds))
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3
    assert stats.kstest(normal[:20].ravel(), "norm").pvalue > 1e-3
    # Within a key, across the keys of a split, and across seeds.
    for matrix in uniform[:, 0], uniform[:, :, 0], normal[:50, :400].T:
        pairs = np.corrcoef(matrix.T)[np.triu_indices(matrix.shape[1], 1)]
        assert stats.kstest(pairs * np.sqrt(len(matrix)), "norm").pvalue > 1e-3
    # A sum over many draws would show any dependence that pairs hide.
    assert stats.kstest(normal.sum(axis=1) / np.sqrt(5000), "norm").pvalue > 1e-3


def test_integers_from_folded_keys_are_uniform():
    def die(number):
        return jax.random.randint(jax.random.fold_in(seeded_key(5), number), (), 0, 8)

    counts = np.bincount(jax.jit(jax.vmap(die))(np.arange(4000)), minlength=8)
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("use", [lambda x: x, lambda x: (x >> 3 | 1 << 30).view(jnp.float32)])
def test_raw_bits_have_no_native_form(use):
    def draw(seed):
        return use(jax.random.bits(seeded_key(seed), (3,), jnp.uint32))

    assert backends.run_native(in_doubles(draw), [(np.array(1, np.int32),)]) is None


def with_integer_noise(model, y, key, fraction):
    return (y + jax.random.randint(key, y.shape, 0, 3) - model) ** 2


def in_single_precision(model, y, key, fraction):
    return jax.lax.sub(y + 1, model.astype(jnp.float32)) ** 2


@pytest.mark.parametrize("loss", [with_integer_noise, in_single_precision])
def test_what_has_no_native_form_runs_through_xla(loss):
    settings = {"epochs": 200, "learning_rate": 0.1}
    trained = train(np.zeros((), np.float32), loss, np.ones(100), **settings)
    assert trained.model == pytest.approx(2, abs=0.05)


def test_a_users_dropout_is_native(monkeypatch):
    monkeypatch.setattr(loop, "advance", forbid)
    layers = [eqx.nn.Dropout(0.1), eqx.nn.Linear(3, 1, key=jax.random.key(0))]
    net = BayesianRegressor("dropout", network=eqx.nn.Sequential(layers), epochs=100).fit(X, Y)
    assert net.score(X, Y) > 0.6


def test_an_option_that_xla_lacks_is_left_out(monkeypatch):
    monkeypatch.setattr(backends, "_WIDE_VECTORS", {"xla_cpu_no_such_option": 1})
    assert backends.xla_jit(jnp.sum)(np.ones(3)) == 3
