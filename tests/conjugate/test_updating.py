"""What all families share: batching, history, arms, missing values and accuracy."""

import dataclasses
import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jigo import ModelError, conjugate
from jigo.conjugate import observations as reading


def regression(rng, shape):
    return rng.normal(size=(*shape, 2)), rng.normal(size=shape)


# A prior, and a maker of the arguments of `update` for the shape (rows, *arms).
FAMILIES = {
    "trials": (conjugate.BetaBernoulli(2, 3), lambda rng, s: (rng.random(s) < 0.3,)),
    "binomial": (
        conjugate.BetaBernoulli(2, 3),
        lambda rng, s: (rng.integers(9, size=s), rng.integers(9, 300, size=s)),
    ),
    "labels": (
        conjugate.DirichletCategorical([1, 2, 3]),
        lambda rng, s: (rng.integers(3, size=s),),
    ),
    "counts": (
        conjugate.DirichletCategorical([1, 2, 3]),
        lambda rng, s: (rng.integers(5, size=(*s, 3)),),
    ),
    "poisson": (conjugate.GammaPoisson(2, 3), lambda rng, s: (rng.poisson(4, s), rng.random(s))),
    "exponential": (conjugate.GammaExponential(2, 3), lambda rng, s: (rng.random(s),)),
    "known": (conjugate.NormalKnownVariance(1, 2, 3), lambda rng, s: (rng.normal(size=s),)),
    "normal": (conjugate.NormalGamma(1, 2, 3, 4), lambda rng, s: (rng.normal(size=s),)),
    "wishart": (
        conjugate.NormalWishart([1, 2], 2, 4, [1, 2]),
        lambda rng, s: (rng.normal(size=(*s, 2)),),
    ),
    "regression": (conjugate.LinearRegression([1, 2, 0], 2, 3, 4, intercept=True), regression),
}
ROWS = 37


@pytest.fixture(params=FAMILIES)
def family(request):
    prior, make = FAMILIES[request.param]
    return prior, lambda *arms: make(np.random.default_rng(0), (ROWS, *arms))


def part(data, index):
    return [column[index] for column in data]


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert found.arms == expected.arms
    assert_array_equal(found.n, expected.n)
    assert_allclose(found.log_evidence, expected.log_evidence, rtol=1e-10, atol=1e-10)
    for name, value in expected.hyperparameters.items():
        assert_allclose(getattr(found, name), value, rtol=1e-10, atol=1e-12)


def test_any_batching_and_order_agree(family, monkeypatch):
    prior, make = family
    data = make()
    whole, state = prior.update(*data), prior
    for rows in np.split(np.random.default_rng(1).permutation(ROWS), [1, 1, 20, 30]):
        state = state.update(*part(data, rows))
    assert_same(state, whole)
    monkeypatch.setattr(reading, "_BLOCK", 1)
    assert_same(prior.update(*data), whole)
    assert_same(prior.history(*data)[-1], whole)


def test_history_is_every_prefix(family):
    prior, make = family
    data = make()
    history = prior.history(*data)
    assert len(history) == ROWS + 1
    for rows, state in enumerate(history):
        assert_same(state, prior.update(*part(data, slice(rows))))
    steps = [0, 0, 3, 20, ROWS]
    assert_same(prior.history(*data, steps=steps), history[steps])
    later = history[10].history(*part(data, slice(10, None)))
    assert_same(later, history[10:])


def test_arms_are_independent(family):
    prior, make = family
    data = make(2, 4)
    priors = conjugate.stack([conjugate.stack([prior] * 2)] * 4)
    together, history = priors.update(*data), priors.history(*data)
    assert history.arms == (ROWS + 1, 2, 4)
    assert_same(history[-1], together)
    alone = prior.update(*part(data, np.s_[:, 1, 2]))
    assert_same(together[1, 2], alone)
    assert_same(history[..., 2][-1, 1], alone)
    assert_same(conjugate.stack([together[:, k] for k in range(4)]), together)
    for quantity in (lambda s: s.mle, lambda s: s.map, lambda s: s.interval()):
        many, one = quantity(together), quantity(alone)
        pairs = (
            zip(many.values(), one.values(), strict=True) if type(one) is dict else [(many, one)]
        )
        for found, expected in pairs:
            found = [end[1, 2] for end in found] if type(found) is tuple else found[1, 2]
            assert_allclose(found, expected)


def test_data_can_bring_the_arms_or_share_them():
    assert_array_equal(conjugate.BetaBernoulli().update([[1, 0], [1, 1]]).a, [3, 2])
    assert_array_equal(conjugate.BetaBernoulli([1, 5], 1).update([[1], [1], [0]]).a, [3, 7])
    X, y = regression(np.random.default_rng(0), (9, 3))
    prior = FAMILIES["regression"][0]
    shared = prior.update(X[:, 0], y)
    assert_same(shared[2], prior.update(X[:, 0], y[:, 2]))
    assert_allclose(shared.predict(X[:5, 0]).mean[:, 2], shared[2].predict(X[:5, 0]).mean)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "counts"])
def test_one_observation_needs_no_row_axis(name):
    prior, make = FAMILIES[name]
    data = make(np.random.default_rng(0), (1,))
    assert_same(prior.update(*part(data, 0)), prior.update(*data))


def test_missing_outcomes_are_skipped(family):
    prior, make = family
    data = [column.astype(float) for column in make()]
    missing = np.arange(ROWS) % 3 == 0
    expected = prior.update(*part(data, ~missing))
    for column in data:
        column[missing] = np.nan
    assert_same(prior.update(*data), expected)
    assert_same(prior.history(*data)[-1], expected)
    assert_same(prior.update(*part(data, missing)), prior)


def test_empty_data_return_the_prior(family):
    prior, make = family
    empty = [[] for _ in make()]
    assert prior.update(*empty) is prior
    assert prior.log_evidence == 0
    assert_same(prior.history(*empty)[0], prior)


def test_states_are_immutable_and_can_be_pickled(family):
    prior, make = family
    state = prior.update(*make())
    assert state.prior is prior
    assert prior.n == 0
    assert_same(pickle.loads(pickle.dumps(state)), state)
    for name, value in state.hyperparameters.items():
        assert not value.flags.writeable
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(state, name, 1)


def test_a_state_does_not_share_the_callers_array():
    alpha = np.ones(3)
    prior = conjugate.DirichletCategorical(alpha)
    alpha[0] = 9
    assert repr(prior) == "DirichletCategorical(alpha=[1., 1., 1.], categories=(0, 1, 2))"


def test_weights_count_as_repeated_rows(family):
    prior, make = family
    data, repeats = make(), np.arange(ROWS) % 3
    ((columns, _),) = prior.read(*data).blocks(0, ROWS)
    weighted = prior.absorb(prior.summarise(repeats.astype(float), **columns))
    assert_same(weighted, prior.update(*part(data, np.repeat(np.arange(ROWS), repeats))))


@pytest.mark.parametrize("steps", [[], [2, 1], [-1], [4], [0.5]])
def test_bad_steps_are_refused(steps):
    with pytest.raises(ModelError, match="increasing whole numbers from 0 to 3"):
        conjugate.BetaBernoulli().history([1, 0, 1], steps=steps)


def test_stack_refuses_unlike_states():
    with pytest.raises(ModelError, match="same family"):
        conjugate.stack([conjugate.GammaPoisson(1, 1), conjugate.GammaExponential(1, 1)])
    with pytest.raises(ModelError, match="same family"):
        conjugate.stack(conjugate.DirichletCategorical([1, 1], names) for names in ("ab", "ba"))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda m: conjugate.NormalKnownVariance(m, 2, 1), ()),
        (lambda m: conjugate.NormalGamma(m, 2, 3, 4), ()),
        (lambda m: conjugate.NormalWishart([m, m], 2, 3, 1), (2,)),
    ],
)
def test_a_huge_mean_changes_nothing_else(make, shape):
    # Multiples of 2⁻²⁰ are exact after the shift, so any difference is the library's.
    noise = np.round(np.random.default_rng(0).normal(size=(5000, *shape)) * 2**20) / 2**20
    near, prior = make(0).update(noise), make(1e9)
    for far in (prior.update(noise + 1e9), prior.history(noise + 1e9)[-1]):
        assert_allclose(far.mean - 1e9, near.mean, atol=3e-6)
        assert_allclose(far.log_evidence, near.log_evidence, rtol=1e-7)
        for name in set(near.hyperparameters) - {"mean"}:
            assert_allclose(getattr(far, name), getattr(near, name), rtol=1e-6, atol=1e-10)


def test_regression_on_timestamps_matches_exact_arithmetic():
    rng = np.random.default_rng(0)
    x = 1.7e9 + np.arange(200.0)
    y = 3e9 + 0.5 * np.arange(200) + rng.normal(size=200)
    state = conjugate.LinearRegression([0, 0], 1e-20, 2, 1, intercept=True).update(x, y)
    with mpmath.workdps(80):
        X, target = mpmath.matrix([[1, value] for value in x]), mpmath.matrix(y.tolist())
        precision = X.T * X + 1e-20 * mpmath.eye(2)
        mean = precision**-1 * X.T * target
        rate = 1 + ((target.T * target)[0] - (mean.T * precision * mean)[0]) / 2
        row = mpmath.matrix([[1, x[50]]])
        line, spread = (row * mean)[0], mpmath.sqrt((row * precision**-1 * row.T)[0] * rate / 102)
    assert_allclose(state.mean, [float(value) for value in mean], rtol=1e-7)
    assert_allclose(state.rate, float(rate), rtol=1e-6)
    predicted = state.predict([x[50]], noise=False)
    assert_allclose(predicted.loc, float(line), rtol=0, atol=1e-5)
    assert_allclose(predicted.scale, float(spread), rtol=1e-5)
    assert_allclose(state.mle["coefficients"][1], np.polyfit(x - x[0], y - y[0], 1)[0], rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.uint64, np.float32])
def test_narrow_types_do_not_overflow(dtype):
    counts = np.full(1000, 120)
    for update in (
        conjugate.GammaPoisson(1, 1).update,
        lambda x: conjugate.GammaPoisson(1, 1).update(x, exposure=x),
        lambda x: conjugate.BetaBernoulli().update(x - 7, trials=x),
        lambda x: conjugate.DirichletCategorical([1] * 4).update(x.reshape(-1, 4)),
        conjugate.NormalGamma(0, 1, 1, 1).update,
    ):
        assert_same(update(counts.astype(dtype)), update(counts.astype(float)))


def test_huge_counts_do_not_overflow():
    assert conjugate.GammaPoisson(1, 1).update(np.full(8, 2**62)).mle == 2.0**62


@pytest.mark.parametrize("count", [3, 255, 256, 65535, 65536, 10**6])
def test_evidence_inside_and_beyond_the_tables(count):
    state = conjugate.GammaPoisson(2, 1e-5).update([count])
    assert_allclose(state.log_evidence, stats.nbinom.logpmf(count, 2, 1e-5 / (1 + 1e-5)))
    state = conjugate.BetaBernoulli().update(count // 3, trials=count)
    assert_allclose(state.log_evidence, -np.log(count + 1))
