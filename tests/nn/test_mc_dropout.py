import importlib.util
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jigo.errors import ModelError
from jigo.nn import mc_dropout
from jigo.nn.training.prng import hashed_key

KEY = jax.random.key(0)
ONES = np.ones((3, 4), np.float32)
ROWS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


@pytest.fixture
def torch():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("PyTorch is optional and is not installed")
    return importlib.import_module("torch")


def assert_sum_of_four_dropped_ones(draws):
    """Twice a Binomial(4, 1/2): mean 4, variance 4, and fourth central moment 40."""
    assert abs(draws.mean() - 4) < 4 * np.sqrt(4 / draws.size)
    assert abs(np.mean((draws - 4) ** 2) - 4) < 4 * np.sqrt((40 - 16) / draws.size)
    assert abs(np.corrcoef(draws[:, 0], draws[:, 1])[0, 1]) < 4 / np.sqrt(len(draws))


def summed(*layers):
    return eqx.nn.Sequential([*layers, eqx.nn.Lambda(jnp.sum)])


class CallsDropout(eqx.Module):
    inference: bool = eqx.field(static=True, default=True)

    def __call__(self, x, *, key):
        return eqx.nn.Dropout(0.5)(x, key=key, inference=self.inference)


class Jitter(eqx.Module):
    inference: bool = False

    def __call__(self, x, *, key):
        return x if self.inference else x + jax.random.normal(key, x.shape)


def written_out(x, key):
    return jnp.sum(2 * x * (jax.random.uniform(key, x.shape) < 0.5))


@pytest.mark.parametrize(
    "net",
    [
        summed(eqx.nn.Dropout(0.5, inference=True)),
        summed(CallsDropout()),
        summed(Jitter(), eqx.nn.Dropout(0.5)),
        written_out,
    ],
    ids=["layer", "call", "beside other noise", "written out"],
)
def test_equinox_dropout_and_nothing_else_is_switched_on(net):
    draws = mc_dropout(net, ONES, samples=2001, seed=0)
    assert draws.shape == (2001, 3)
    assert_sum_of_four_dropped_ones(draws)


def test_the_compiled_loop_agrees_with_a_plain_one_on_threefry_keys():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(4, 16)), rng.normal(size=16)
    layers = (lambda x: jnp.tanh(x @ first), lambda x: x @ second)
    net = eqx.nn.Sequential(
        [eqx.nn.Lambda(layers[0]), eqx.nn.Dropout(0.3), eqx.nn.Lambda(layers[1])]
    )
    draws = mc_dropout(net, ROWS, samples=2000, seed=0)
    plain = jax.jit(jax.vmap(lambda row, key: net(row, key=key), (None, 0)))
    for row, found in zip(ROWS, draws.T, strict=True):
        assert stats.ks_2samp(found, plain(row, jax.random.split(KEY, 2000))).pvalue > 1e-3
    np.testing.assert_array_equal(draws, mc_dropout(net, ROWS, samples=2000, seed=0))
    assert not np.array_equal(draws, mc_dropout(net, ROWS, samples=2000, seed=1))


@pytest.mark.parametrize("derive", ["split", "fold_in"])
def test_masks_are_independent_across_units_and_keys(derive):
    @jax.jit
    def masks(words):
        key = hashed_key(words)
        keys = jax.random.split(key, 4096)
        if derive == "fold_in":
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(4096))
        return jax.vmap(lambda key: jax.random.bernoulli(key, 0.5, (64,)))(keys)

    bits = np.asarray(masks(np.uint32([0, 1])))
    for axis in (bits, bits.T):
        patterns = np.bincount(np.packbits(axis.ravel()), minlength=256)
        assert stats.chisquare(patterns).pvalue > 1e-3
    scores = np.corrcoef(bits.T)[np.triu_indices(64, 1)] * np.sqrt(4096)
    assert stats.chi2.sf(np.sum(scores**2), scores.size) > 1e-3


def normalised():
    norm = eqx.nn.BatchNorm(4, "batch", mode="batch")
    return eqx.nn.Sequential([norm, eqx.nn.Dropout(0.5)])


def test_equinox_batch_norm_keeps_to_its_running_statistics():
    net, state = eqx.nn.make_with_state(normalised)()
    step = jax.vmap(lambda row: net(row, state, key=KEY), out_axes=(0, None), axis_name="batch")
    _, state = jax.jit(step)(ROWS)
    expected, _ = eqx.nn.inference_mode(net)(ROWS[0], state)
    for x in (ROWS[:1], np.vstack([ROWS[:1], ROWS + 100])):
        draws = mc_dropout(net, x, samples=50, seed=0, state=state)[:, 0]
        np.testing.assert_allclose(draws, (draws != 0) * 2 * expected, rtol=1e-5)
        assert 0.35 < np.mean(draws != 0) < 0.65
    assert not net[0].inference
    with pytest.raises(ModelError, match="Pass its state="):
        mc_dropout(net, ROWS)


def test_one_flag_for_dropout_and_batch_norm_is_refused():
    class OneSwitch(eqx.Module):
        layers: eqx.nn.Sequential = eqx.field(default_factory=normalised)
        inference: bool = False

        def __call__(self, x, state, *, key):
            x, state = self.layers[0](x, state, inference=self.inference)
            return self.layers[1](x, key=key, inference=self.inference), state

    net, state = eqx.nn.make_with_state(OneSwitch)()
    with pytest.raises(ModelError, match=r"OneSwitch\.inference"):
        mc_dropout(net, ROWS, state=state)


@pytest.mark.parametrize(
    "net",
    [
        summed(),
        summed(eqx.nn.Dropout(0.0)),
        summed(Jitter()),
        lambda x, key: eqx.nn.Dropout(0.5)(x, key=key, inference=True),
        lambda x, key: eqx.nn.Dropout(0.5)(x, key=KEY),
    ],
    ids=["none", "rate 0", "other noise", "held off", "fixed key"],
)
def test_equinox_without_active_dropout_is_an_error(net):
    with pytest.raises(ModelError, match="no active dropout"):
        mc_dropout(net, ONES)


def test_bad_input_is_named():
    net = eqx.nn.Sequential([eqx.nn.Dropout(0.5), eqx.nn.Linear(4, 1, key=KEY)])
    diverged = eqx.tree_at(lambda net: net[1].bias, net, jnp.full(1, jnp.nan))
    for arguments, message in [
        ((net, [[0, 0, 0, 0], [0, np.nan, 0, 0]]), "x is nan at row 1"),
        ((net, ONES[:0]), "at least one row"),
        ((net, ONES[:, :3]), r"shape \(3,\)"),
        ((net, ONES, 0), "samples=0"),
        ((diverged, ONES), "gave NaN"),
        ((lambda x: x, ONES), "needs a key"),
        (("net.pt", ONES), "net is a str"),
    ]:
        with pytest.raises(ModelError, match=message):
            mc_dropout(*arguments)


def test_pytorch_is_not_imported_for_an_equinox_network():
    script = """
import sys, equinox
from jigo.nn import mc_dropout
mc_dropout(equinox.nn.Dropout(0.5), [[1.0]])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def torch_module(torch, forward):
    return type("Net", (torch.nn.Module,), {"forward": forward})()


def test_pytorch_dropout_is_found_as_a_layer_and_as_a_call(torch):
    functional = torch.nn.functional
    for net in (
        torch.nn.Dropout(0.5, inplace=True),
        torch_module(torch, lambda self, x: functional.dropout(x, 0.5, self.training)),
        torch_module(torch, lambda self, x: functional.dropout(x, training=self.training)),
        torch_module(torch, lambda self, x: torch.dropout(x, 0.5, self.training)),
    ):
        x = torch.ones(3, 4)
        assert_sum_of_four_dropped_ones(mc_dropout(net.eval(), x, 2000, seed=0).sum(-1))
        assert (x == 1).all()


def test_pytorch_dropout_is_found_inside_attention_and_recurrent_layers(torch):
    x = ROWS.reshape(2, 3, 4)
    attention = torch.nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
    attention.self_attn.dropout = 0.5
    assert mc_dropout(attention.eval(), x, 20, seed=0).std(0).min() > 1e-4
    recurrent = torch.nn.GRU(4, 4, num_layers=2, dropout=0.5, batch_first=True)
    outputs, last = mc_dropout(recurrent.eval(), x, 20, seed=0)
    assert outputs.std(0).min() > 1e-4
    assert last.shape == (20, 2, 2, 4)


def test_pytorch_batch_norm_modes_and_generator_are_left_as_found(torch):
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.5))
    net(torch.tensor(ROWS))
    expected = net.eval()(torch.tensor(ROWS[:1])).detach().numpy()
    net[0].train()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    wide = torch.nn.Sequential(torch.nn.Linear(4, 4), *net)
    generator = torch.get_rng_state()
    for x in (ROWS[:1].astype(float), np.vstack([ROWS[:1], ROWS + 100])):
        draws = mc_dropout(net, x, samples=50, seed=0)
        np.testing.assert_allclose(draws[:, 0], (draws[:, 0] != 0) * 2 * expected, rtol=1e-5)
        assert 0.35 < np.mean(draws[:, 0] != 0) < 0.65
        np.testing.assert_array_equal(draws, mc_dropout(net, x, samples=50, seed=0))
    with pytest.raises(ModelError, match=r"shape \(6, 3\)"):
        mc_dropout(wide, ROWS[:, :3])
    assert [module.training for module in net.modules()] == [False, True, False]
    assert all(value.equal(before[name]) for name, value in net.state_dict().items())
    assert torch.get_rng_state().equal(generator)


def test_pytorch_without_active_dropout_is_an_error(torch):
    unused = torch_module(torch, lambda self, x: x)
    unused.dropout = torch.nn.Dropout(0.5)
    noisy = torch_module(torch, lambda self, x: x + torch.randn_like(x))
    for net in (torch.nn.Linear(4, 1), torch.nn.Dropout(0.0), unused, noisy):
        with pytest.raises(ModelError, match="no active dropout"):
            mc_dropout(net, ONES)
        assert net.training


def test_pytorch_runs_on_the_chosen_device(torch):
    net = torch.nn.Dropout(0.5)
    on_cpu = mc_dropout(net, ONES, seed=0, device="cpu")
    np.testing.assert_array_equal(on_cpu, mc_dropout(net, ONES, seed=0))
    if torch.cuda.is_available():
        assert_sum_of_four_dropped_ones(mc_dropout(net, ONES, 2001, device="gpu").sum(axis=-1))
    else:
        with pytest.raises(ModelError, match="PyTorch finds no GPU"):
            mc_dropout(net, ONES, device="gpu")


def test_pytorch_calls_from_threads_give_what_they_would_alone(torch):
    pause = torch_module(torch, lambda self, x: time.sleep(0.001) or x)
    net = torch.nn.Sequential(pause, torch.nn.Dropout(0.5)).eval()

    def call(samples):
        return mc_dropout(net, ROWS, samples, seed=samples)

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(call, [20, 40]))
    assert not net[1].training
    assert all(np.array_equal(found, call(len(found))) for found in together)
