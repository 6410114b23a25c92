"""A fingerprint shows changes that no probe point sees, and ignores rounding and other releases."""

import functools
import types

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jigo as jg
from jigo.modelling.fingerprint import Fingerprint, sketch

TOPS = np.linspace(50, 60, 2000)


def cap(b, top):
    return jnp.where(b < top, 0.0, -np.inf)


def factor(term):
    return jg.Model(lambda: jg.factor("f", term(jg.param("b", jg.Normal(0, 1)))))


def own_family(top):
    class Capped(jg.Normal):
        def log_density(self, x):
            return -(x**2) / 2 + cap(x, top)

    return jg.Model(lambda: jg.param("b", Capped(0, 1)))


def plain(function):
    return jg.from_log_density(function, [0.0])


def plain_cap(x, top):
    return -(float(x[0]) ** 2) if float(x[0]) < top else -np.inf


def plain_with(settings, read):
    return plain(lambda x: plain_cap(x, read(settings)))


def with_callback(top):
    kind = jax.ShapeDtypeStruct((), np.float32)
    return factor(lambda b: jax.pure_callback(lambda x: np.float32(x > top), kind, b))


#: Each makes a model from 0 or 1. The two agree wherever a draw is likely to be.
CHANGES = {
    "closure": lambda k: factor(lambda b: cap(b, 50.0 + k)),
    "large scalar": lambda k: factor(lambda b: cap(b, 1.7e9 + k)),
    "small scalar": lambda k: factor(lambda b: cap(1e-15 * b, 1e-12 * (1 + k))),
    "one element": lambda k: factor(lambda b: cap(b, TOPS + k * 0.01 * (np.arange(2000) == 700))),
    "order": lambda k: factor(lambda b: cap(b * np.linspace(1, 2, 2000), TOPS[:: 1 - 2 * k])),
    "index": lambda k: factor(lambda b: cap((b * TOPS)[np.array([k, 5])], 1e3)),
    "code": lambda k: factor(lambda b: cap([jnp.abs, jnp.square][k](b), 50.0)),
    "power": lambda k: factor(lambda b: cap(b ** (2 + k), 500.0)),
    "wiring": lambda k: factor(lambda b: (x := (2 * b, 3 * b))[0] + x[1] + cap(x[k], 50.0)),
    "loop body": lambda k: factor(
        lambda b: jax.lax.fori_loop(0, 3, lambda _, x: x + cap(b, 50.0 + k), 0.0)
    ),
    "custom derivative": lambda k: factor(lambda b: jax.nn.relu(b - 50 - k)),
    "bound": lambda k: jg.Model(
        lambda: jg.observe(
            "y", jg.Truncated(jg.Normal(jg.param("b", jg.Normal(0, 1)), 1), high=50 + k), 0.0
        )
    ),
    "own family": lambda k: own_family(50.0 + k),
    "callback": lambda k: with_callback(50.0 + k),
    "Python closure": lambda k: plain(lambda x: plain_cap(x, 50 + k)),
    "Python code": lambda k: plain([lambda x: plain_cap(x, 50), lambda x: plain_cap(x, 51)][k]),
    "Python partial": lambda k: plain(functools.partial(plain_cap, top=50 + k)),
    "Python dict": lambda k: plain_with({"top": 50 + k}, lambda s: s["top"]),
    "Python object": lambda k: plain_with(types.SimpleNamespace(top=50 + k), lambda s: s.top),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_in_the_graph_alone(change):
    old, same, new = (CHANGES[change](k) for k in (0, 0, 1))
    known = Fingerprint.of(old)
    assert known.diff(same) is None
    assert known.diff(cloudpickle.loads(cloudpickle.dumps(old))) is None
    assert known.diff(new).density_only
    assert known._replace(releases="others").diff(new) is None


def test_another_release_still_sees_arguments_and_the_density():
    def model(top, scale):
        return jg.Model(
            lambda top: jg.factor("f", cap(jg.param("b", jg.Normal(0, scale)), top)), top
        )

    known = Fingerprint.of(model(50, 1))._replace(releases="others")
    assert known.diff(model(50.0, 1)) is None
    assert known.diff(model(51, 1)).text == "other data in 'top'"
    assert "prior of 'b'" in known.diff(model(50, 2)).text


def test_rounding_in_computed_data_is_no_change():
    def model(error):
        x = np.log(TOPS * (1 + error * np.cos(np.arange(2000))))
        x = (x - x.mean()) / x.std()
        return jg.Model(
            lambda: jg.observe(
                "y", jg.Normal(x * jg.param("b", jg.Normal(x.mean(), x.std())), 1), x
            )
        )

    known = Fingerprint.of(model(0))
    assert known.diff(model(2e-16)) is None
    assert "observed values of 'y'" in known.diff(model(1e-6)).text


def test_a_function_may_count_its_calls():
    calls, count = [], 0

    def counted(x):
        nonlocal count
        count += 1
        calls.append(x)
        return plain_cap(x, 50)

    assert Fingerprint.of(model := plain(counted)).diff(model) is None


def test_a_sketch_moves_with_any_element_of_any_size():
    x = np.array([1e9, 1e-3, 0, np.nan, np.inf])
    for k, value in enumerate([1.001e9, 1.001e-3, 1e-6, 0, -np.inf]):
        assert not np.allclose(sketch(x), sketch(np.where(np.arange(5) == k, value, x)), 0, 1e-8)
