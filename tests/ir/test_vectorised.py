"""NumPy runs a model forwards as XLA does, and the draws do not depend on the cores."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from jigo.ir import ancestral
from jigo.ir.vectorised import in_numpy
from jigo.runtime import parallel

DATA = np.random.default_rng(0).normal(size=(5, 3))
INDEX = np.array([2, 0, 0, 1, 2])

WITH_RULES = {
    "arithmetic": lambda s, v, m, k: (s + v) * m / (1 + s**2) - abs(v) ** 1.5 + v**-2,
    "functions": lambda s, v, m, k: jnp.tanh(v) + jnp.log(m) + jax.nn.sigmoid(400 * s),
    "special": lambda s, v, m, k: jax.scipy.special.gammaln(abs(v)) + jax.scipy.special.erf(s),
    "custom derivative": lambda s, v, m, k: jax.nn.softplus(m) + jax.nn.relu(v),
    "softmax": lambda s, v, m, k: jax.nn.softmax(m * s, axis=0),
    "choice": lambda s, v, m, k: jnp.where((v > 0) & ~(s > 1), jnp.clip(m, -1, s), DATA[:4]),
    "integers": lambda s, v, m, k: 2 * k + (v > 0) - jnp.maximum(k, 1),
    "bits": lambda s, v, m, k: jnp.bitwise_or.reduce(4 * (v > 0) + k) + (m > 0).all(0),
    "tiles": lambda s, v, m, k: jnp.tile(v, (2, 2)),
    "lookup": lambda s, v, m, k: v[INDEX] + m[INDEX, INDEX[::-1]] + m[-1, 1],
    "slices": lambda s, v, m, k: m[::-1, 1:].T.reshape(-1)[::3],
    "joins": lambda s, v, m, k: jnp.stack([jnp.concatenate([v, DATA[0, :1]]), m[:, 0]], 1),
    "sums": lambda s, v, m, k: m.sum(0) + m.max() + jnp.cumsum(m, 1).prod(0) + m.std(),
    "broadcast": lambda s, v, m, k: jnp.broadcast_to(v[:, None], (2, 3, 4)).sum(-1),
    "data on the left": lambda s, v, m, k: DATA @ m.T + (DATA @ v)[:, None],
    "data on the right": lambda s, v, m, k: m @ DATA.T + v @ DATA.T,
    "no data": lambda s, v, m, k: m @ v + jnp.outer(v, v).sum() + v @ v,
    "shared axis": lambda s, v, m, k: jnp.einsum("ij,ijk->ik", m, DATA[:4, :, None] * v),
    "shared with data": lambda s, v, m, k: jnp.einsum("ij,ij->i", m, DATA[:4]),
}
WITHOUT = {
    "lookup by a parameter": lambda s, v, m, k: v[k],
    "sorting": lambda s, v, m, k: jnp.sort(v),
    "division of integers": lambda s, v, m, k: k // 2,
}


def case(function):
    def model():
        shapes = {"s": (), "v": (3,), "m": (4, 3)}
        values = [jg.param(name, jg.Normal(0, 1), shape) for name, shape in shapes.items()]
        jg.deterministic("out", function(*values, jg.param("k", jg.Categorical(np.ones(3) / 3))))

    built = jg.Model(model)
    return built.program.sites["out"].value, built.simulate(7, seed=0)


@pytest.mark.parametrize("name", WITH_RULES)
def test_numpy_agrees_with_xla(name):
    node, draws = case(WITH_RULES[name])
    assert in_numpy([node]) is not None
    (expected,) = ancestral._in_xla([node], 7)({name: draws[name] for name in "svmk"})
    assert draws["out"].dtype == expected.dtype
    np.testing.assert_allclose(draws["out"], expected, rtol=1e-11, atol=1e-14, strict=True)


@pytest.mark.parametrize("name", WITHOUT)
def test_xla_takes_the_rest_in_chunks(name, monkeypatch):
    monkeypatch.setattr(ancestral, "_CHUNK_ELEMENTS", 9)
    node, draws = case(WITHOUT[name])
    assert in_numpy([node]) is None
    expected = [WITHOUT[name](*values) for values in zip(*map(draws.get, "svmk"), strict=True)]
    np.testing.assert_allclose(draws["out"], expected, rtol=1e-6)


def test_chunks_have_streams_of_their_own_on_any_number_of_cores(monkeypatch):
    def model():
        jg.param("x", jg.Normal(jg.param("mu", jg.Normal(0, 1)), 1), 50)

    monkeypatch.setattr(ancestral, "_CHUNK_ELEMENTS", 500)
    found = []
    for cores in 1, 3:
        monkeypatch.setattr(parallel, "available_cores", lambda cores=cores: cores)
        found.append(jg.Model(model).simulate(205, seed=0))
    np.testing.assert_array_equal(found[0]["x"], found[1]["x"])
    noise = (found[0]["x"] - found[0]["mu"][:, None]).ravel()
    assert len(np.unique(noise.round(11))) == noise.size
    assert stats.kstest(noise, "norm").pvalue > 0.001
