"""One small run of each kind of chain."""

import functools
import warnings

import numpy as np

import jigo as jg

EFFECTS, ERRORS = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]


@jg.model
def schools(error=ERRORS, effect=EFFECTS, scale=5.0):
    mu = jg.param("mu", jg.Normal(0, scale))
    tau = jg.param("tau", jg.HalfNormal(5))
    theta = jg.param("theta", jg.Normal(mu, tau), shape=len(error))
    jg.observe("effect", jg.Normal(theta, np.asarray(error)), np.asarray(effect))


@jg.model
def catch(seen):
    """`n` takes steps of Metropolis, which are tuned, and `p` takes NUTS or an exact draw."""
    n = jg.param("n", jg.Poisson(40.0))
    jg.observe("seen", jg.Binomial(n, jg.param("p", jg.Beta(2, 2))), seen)


@jg.model
def switch(y):
    """`on` is summed out."""
    on, mu = jg.param("on", jg.Bernoulli(0.5)), jg.param("mu", jg.Normal(0, 1))
    jg.observe("y", jg.Normal(mu + on, 1), y)


def nudge(values, rng):
    return {"mu": values["mu"] + rng.normal(), "on": rng.integers(2, dtype=np.int32)}, 0.0


def draw_p(values, rng):
    return rng.beta(2 + 20, 2 + values["n"] - 20)


@functools.cache
def models():
    return {"schools": schools(), "catch": catch(20), "switch": switch(0.7)}


KINDS = {
    "nuts": ("schools", {}),
    "hmc": ("schools", {"method": "hmc"}),
    "metropolis": ("schools", {"method": "metropolis", "warmup": 200}),
    "summed": ("switch", {}),
    "proposal": ("switch", {"method": "metropolis", "proposal": nudge, "warmup": 50}),
    "gibbs within nuts": ("catch", {"warmup": 60}),
    "conditionals": ("catch", {"method": "gibbs", "conditionals": {"p": draw_p}, "warmup": 60}),
}


def quietly(function, *args, **kwargs):
    """Short runs are doubted, and `assert_same` compares the doubts."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jg.ConvergenceWarning)
        return function(*args, **kwargs)


def sample(kind, draws, **settings):
    name, options = KINDS[kind]
    return quietly(
        jg.sample, models()[name], draws, **{"chains": 3, "seed": 7} | options | settings
    )


def step_until(group, chain, done):
    """Advance one chain by single steps, and the others only as far as a barrier needs them."""
    while not done(chain):
        for other in group.chains if chain.waiting else ():
            while not other.waiting:
                other.run(1)
        group.ready()
        chain.run(1)


def assert_same(found, expected):
    assert (found.parameters, list(found.stats)) == (expected.parameters, list(expected.stats))
    for name in expected.parameters:
        np.testing.assert_array_equal(found[name], expected[name], name, strict=True)
    for name, values in expected.stats.items():
        np.testing.assert_array_equal(found.stats[name], values, name, strict=True)
    assert found.doubts == expected.doubts
