"""What the model layer and people who add a family rely on."""

import pickle
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jigo.distributions as jd
from jigo.errors import ModelError
from tests.distributions.helpers import assert_follows, assert_mean, traced

STICKY = [[0.9, 0.1], [0.2, 0.8]]

# Each takes a positive number, as a posterior draw would supply it.
NESTED = {
    "Normal": lambda a: jd.Normal([a, 0, 1], a),
    "Categorical": lambda a: jd.Categorical(logits=[a, 0, 1]),
    "Multinomial": lambda a: jd.Multinomial([3, 9], logits=[a, 0, 1]),
    "OrderedLogistic": lambda a: jd.OrderedLogistic([0, 1, 2], [0, a]),
    "MultivariateNormal": lambda a: jd.MultivariateNormal([[a, 0], [0, a]], a * np.eye(2) + 1),
    "LKJCholesky": lambda a: jd.LKJCholesky(3, a),
    "Wishart": lambda a: jd.Wishart([3, 4], a * np.eye(2)),
    "Truncated": lambda a: jd.Truncated(jd.Normal([0, 1], 1), low=a),
    "Censored": lambda a: jd.Censored(jd.Poisson(a), high=[2, 4]),
    "ZeroInflated": lambda a: jd.ZeroInflated(jd.Poisson([a, 1]), 0.3),
    "Mixture": lambda a: jd.Mixture([0.3, 0.7], jd.Normal([[0, a], [a, 9], [1, 2]], 1)),
    "Mixture of a list": lambda a: jd.Mixture([0.3, 0.7], [jd.Normal([0, a]), jd.Gamma(a)]),
    "Ordered": lambda a: jd.Ordered(jd.Normal(a, 1), size=3),
    "HiddenMarkov": lambda a: jd.HiddenMarkov([0.5, 0.5], STICKY, jd.Poisson([1, a]), length=4),
}


@pytest.mark.parametrize("name", NESTED)
def test_stacked_leaves_make_a_batch(name):
    members = [NESTED[name](a) for a in (0.5, 4.0)]
    batch, event = members[0].batch_shape, members[0].event_shape
    aligned = [dist.aligned(len(batch) + 1) for dist in members]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *aligned)
    assert (stacked.batch_shape, stacked.event_shape) == ((2, 1, *batch), event)

    draws = stacked.draw(np.random.default_rng(0), (2, 2000, *batch))
    assert draws.shape == (2, 2000, *batch, *event)
    log_density = stacked.log_density(draws[:, :3].astype(float))
    for k, dist in enumerate(members):
        assert_mean(draws[k], dist.mean)
        assert_allclose(log_density[k], dist.log_prob(draws[k, :3]))

    # With every leaf and the value traced, as under jax.vmap.
    valid, found = traced(lambda d, x: (d.valid(), d.log_density(x)), stacked, draws[:, :3])
    assert valid
    assert_allclose(found, log_density)
    abstract = stacked.map_batch(lambda leaf, _: jax.ShapeDtypeStruct(leaf.shape, float))
    assert (abstract.batch_shape, abstract.event_shape) == (stacked.batch_shape, event)


def test_valid_checks_only_what_is_traced():
    assert jd.Truncated(jd.Normal(0, 1), 0, 1).valid() is True

    def verdicts(a):
        families = [
            jd.Normal(0, a),
            jd.Poisson(a),
            jd.Categorical([a, 0.5]),
            jd.Truncated(jd.Normal(), a, 0.25),
            jd.Mixture([1], [jd.Bernoulli(a)]),
            jd.OrderedLogistic(0, [0, a]),
        ]
        return jnp.array([dist.valid() for dist in families])

    expected = [[0, 0, 0, 1, 0, 0], [0, 1, 0, 1, 1, 1], [1, 1, 1, 0, 1, 1]]
    assert traced(jax.vmap(verdicts), np.array([-1, 0, 0.5])).tolist() == expected


MISTAKES = [
    (
        lambda: jd.Normal(0, [1, -2]),
        "Normal: scale is -2 at position 1, but it must be a number above 0",
    ),
    (lambda: jd.Normal(pd.Series([1, None], dtype="Int64")), "missing value in the data"),
    (lambda: jd.Normal(np.ma.array([1, 2], mask=[0, 1])), "loc is nan at position 1"),
    (lambda: jd.Normal(np.zeros(3), np.ones(4)), "loc has (3,), scale has (4,)"),
    (lambda: jd.Normal("1"), "loc is '1', where a number is expected"),
    (lambda: jd.Normal(jd.Normal()), "declare it with jg.param"),
    (lambda: jd.Normal(None), "loc is missing"),
    (lambda: jd.Normal([0, 1]).log_prob([1, 2, 3]), "shape (3,) does not fit"),
    (lambda: jd.Normal().quantile(1.5), "p is 1.5"),
    (lambda: jd.Bernoulli(0.5, logits=0), "either probs or logits"),
    (lambda: jd.Binomial(2.5, 0.5), "total_count is 2.5, but it must be a whole number"),
    (lambda: jd.NegativeBinomial(-1, 2), "NegativeBinomial: mean is -1"),
    (lambda: jd.Uniform(3, 1), "high is 1, but it must be a number above 3"),
    (lambda: jd.Categorical([1, 2]), "Divide it by its sum"),
    (lambda: jd.Dirichlet(1), "must be a vector"),
    (lambda: jd.Dirichlet([1, 1]).log_cdf([0.5, 0.5]), "multivariate"),
    (lambda: jd.OrderedProbit(0, [1, 0]), "an increasing vector"),
    (lambda: jd.MultivariateNormal(0, [[1, 2], [2, 1]]), "positive definite"),
    (lambda: jd.MultivariateNormal(0, scale_tril=[[1, 1], [0, 1]]), "lower triangular"),
    (lambda: jd.MultivariateNormal([0, 0, 0], np.eye(2)), "loc has 3 elements"),
    (lambda: jd.Wishart(1, np.eye(3)), "df is 1, but it must be a number above 2"),
    (lambda: jd.LKJCholesky(2.5, 3), "dimension is 2.5"),
    (lambda: jd.Flat().sample(), "improper"),
    (lambda: jd.Truncated(jd.Gamma(2), high=-1), "no room"),
    (lambda: jd.Truncated(jd.Normal(), 1, 0), "above low"),
    (lambda: jd.Truncated(jd.Normal, 0), "must be a distribution"),
    (lambda: jd.Censored(jd.Normal(), 0).unconstrained(np.zeros(())), "point mass"),
    (lambda: jd.Poisson(1).unconstrained(np.zeros(())), "no unconstrained form"),
    (lambda: jd.Mixture([0.5, 0.5], jd.Normal([0, 1, 2])), "2 weights but 3 components"),
    (lambda: jd.Mixture([0.5, 0.5], [jd.Normal(), jd.Poisson(1)]), "all discrete or all"),
    (lambda: jd.Ordered(jd.Normal()).sample(), "size=K"),
    (lambda: jd.HiddenMarkov([1, 0], [[1, 0], [1, 1]], jd.Normal([0, 1])), "[1, 1] at position 1"),
    (lambda: jd.HiddenMarkov([1, 0], STICKY, jd.Normal([0, 1, 2])), "emission has 3"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[text for _, text in MISTAKES])
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        mistake()


def test_parameters_are_private_float64_copies():
    source = np.array([1.0, 2.0])
    dist = jd.Beta(concentration1=source, concentration0=jnp.array(3))
    source[0] = -1
    assert repr(dist) == "Beta(a=[1, 2], b=3)"
    assert dist.concentration0.dtype == np.float64
    with pytest.raises(AttributeError, match="immutable"):
        dist.a = 2


def test_float64_on_its_own_and_the_callers_precision_under_a_trace():
    assert not jax.config.jax_enable_x64
    assert_allclose(jd.Normal(1e8).log_prob(1e8 + 0.25), stats.norm.logpdf(0.25), rtol=1e-15)
    slope = jax.jit(jax.grad(lambda m: jd.Truncated(jd.Normal(m), low=20).log_prob(21.0)))(0.0)
    assert slope.dtype == np.float32
    assert_allclose(slope, 21 - stats.truncnorm.mean(20, np.inf), rtol=1e-3)


def test_known_values_stage_no_operations():
    def build():
        dists = [make(2.0) for make in NESTED.values()] + [jd.Truncated(jd.StudentT(3), low=0)]
        return [dist.log_density(dist.sample(seed=0).astype(float)) for dist in dists]

    assert not jax.make_jaxpr(build)().eqns


def test_common_use_does_not_import_scipy():
    program = (
        "import sys, jigo.distributions as jd; jd.Gamma(2).log_prob(jd.Gamma(2).sample());"
        "assert not {'scipy.special', 'scipy.stats', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


class Rayleigh(jd.Distribution):
    scale = jd.parameter(jd.supports.positive, default=1.0)
    support = jd.supports.positive

    def log_density(self, x):
        return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    def log_tails(self, x):
        log_sf = -0.5 * (x / self.scale) ** 2
        return jnp.log(-jnp.expm1(log_sf)), log_sf


def test_a_family_of_ones_own():
    twin = stats.rayleigh(0, 2)
    assert_allclose(Rayleigh(2).log_prob([-1, 3]), twin.logpdf([-1, 3]), rtol=1e-14)
    assert_follows(Rayleigh(scale=2).sample(500, seed=0), twin.cdf)
    truncated = jd.Truncated(Rayleigh(2), low=1)
    assert_allclose(truncated.log_prob(3), twin.logpdf(3) - twin.logsf(1), rtol=1e-14)
    with pytest.raises(ModelError, match="Rayleigh: scale is -1"):
        Rayleigh(-1)
    with pytest.raises(ModelError, match="no mean or variance"):
        _ = Rayleigh().mean


@pytest.mark.parametrize("shape", [1e3, -1, (2.0, 3)])
def test_a_shape_is_made_of_counts(shape):
    with pytest.raises(ModelError, match="shape="):
        jd.Normal(0, 1).sample(shape)


def test_what_is_remembered_stays_out_of_copies():
    dist = jd.Poisson(3)
    before = pickle.dumps(dist)
    assert dist.quantile(0.5) == 3
    assert pickle.dumps(dist) == before
    assert pickle.loads(before).quantile(0.5) == 3
    assert list(dist.replace(rate=np.array([1.0, 9.0])).quantile(0.5)) == [1, 9]


def test_blocks_run_without_threads_once_the_interpreter_is_closing(monkeypatch):
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert_allclose(jd.Normal(0, 1).log_prob(np.zeros(70_000)), stats.norm.logpdf(0))
