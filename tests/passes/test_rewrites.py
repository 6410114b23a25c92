"""Each rewrite against the model as written, on random data, and near-misses that must stay exact.

A case is a function of a `Table` that returns the distribution of the outcome.
"""

import os
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from jigo.compiler import unpack
from jigo.ir.graph import Evaluator
from jigo.passes import COORDINATE_PRESERVING_PASSES, ELEMENTWISE_PASSES

#: More seeds make a longer search.
SEEDS = range(int(os.environ.get("JIGO_REWRITE_SEEDS", "1")))
REDUCED, POOLED, MERGED = "sufficient statistics", "differ in their predictors", "distinct ones"
BLOCKS, LINK = "blocks of", "without the link"


def real(name, shape=()):
    return jg.param(name, jg.Normal(0, 2), shape)


def positive(name, shape=()):
    return jg.param(name, jg.HalfNormal(2), shape)


class Table:
    """Random predictors: continuous x, z and X, binary d, positive w, and groups g and h."""

    def __init__(self, rng):
        self.n, self.G, self.H = (int(rng.integers(*r)) for r in [(500, 900), (2, 12), (2, 6)])
        self.x, self.z = rng.normal(size=(2, self.n))
        self.X = rng.normal(size=(self.n, rng.choice([1, 3, 9])))
        self.d, self.w = rng.integers(2, size=self.n), rng.uniform(0.5, 2, self.n)
        self.g = rng.choice(self.G, self.n, p=rng.dirichlet(np.ones(self.G)))
        self.h = rng.integers(self.H, size=self.n)

    def by_g(self, name="a", *trailing):
        return real(name, (self.G, *trailing))[self.g]

    def by_h(self, name="c"):
        return real(name, self.H)[self.h]

    def slopes(self, name="beta"):
        return self.X @ real(name, self.X.shape[1])

    def cells(self):
        return self.by_g() + real("b") * self.d


def normal(loc):
    return jg.Normal(loc, positive("sigma"))


def non_centred(t):
    return normal(real("mu") + (positive("tau") * real("a", t.G))[t.g] + positive("s") * t.by_h())


def correlated_slopes(t):
    return normal(jnp.sum(t.by_g("a", 2) * np.c_[np.ones(t.n), t.x], -1))


def long_sum(t):
    b = total = real("b") * t.x
    for _ in range(250):
        total = total + b
    return jg.Normal(total / 250, 1.0)


def square_far_from_zero(t):
    distance = (t.x + 1e7) - (real("m") + 1e7)
    return normal(distance * distance)


class Doubled(jg.Normal):
    def log_density(self, x):
        return 2 * super().log_density(x)


def mixture(t, components):
    return jg.Mixture(jg.param("weights", jg.Dirichlet(np.ones(2))), components)


def markov(t):
    transition = jg.param("transition", jg.Dirichlet(np.ones(2)), (2, 2))
    emission = jg.Bernoulli(logits=real("a", (2, 2))[t.d][:, None] + np.zeros((3, 1)))
    return jg.HiddenMarkov([0.4, 0.6], transition, emission)


def cutpoints():
    return jg.param("cuts", jg.Ordered(jg.Normal(0, 2)), 3)


#: For each case: the model, and words of the note that it must get, or None for no note.
CASES = {
    "line": (lambda t: normal(real("a") + real("b") * t.x), REDUCED),
    "design": (lambda t: normal(t.slopes() - t.z / 3 + 2), REDUCED),
    "design from the left": (lambda t: normal(-(real("b", t.X.shape[1]) @ t.X.T)), REDUCED),
    "no columns": (lambda t: normal(t.x + (t.X[:, :0] * real("b", 0)).sum(1)), REDUCED),
    "constant mean": (lambda t: normal(real("a") + np.zeros(t.n)), REDUCED),
    "known mean": (lambda t: normal(t.x), REDUCED),
    "known scale": (lambda t: jg.Normal(t.by_g() + t.slopes(), t.w), REDUCED),
    "weights": (lambda t: jg.Normal(t.cells(), positive("sigma") / np.sqrt(t.w)), REDUCED),
    "crossed": (lambda t: normal(t.by_g() - t.by_h() * t.z + t.slopes()), REDUCED),
    "nested": (lambda t: normal(t.by_g() + real("c", t.G)[np.arange(t.G) // 2][t.g]), REDUCED),
    "varying slopes": (lambda t: normal(t.by_g() + t.by_g("b") * t.x), REDUCED),
    "correlated slopes": (correlated_slopes, REDUCED),
    "non-centred": (non_centred, REDUCED),
    "scaled design": (lambda t: normal((t.slopes() + t.by_g()) * t.w / positive("s")), REDUCED),
    "equal columns": (lambda t: normal(np.c_[t.x, t.x, 0 * t.x] @ real("b", 3)), REDUCED),
    "collinear in groups": (lambda t: normal(t.by_g() + t.by_g("b") * (t.g / 7)), REDUCED),
    "curved in a group": (lambda t: normal(jnp.exp(t.by_g()) + real("b") * t.x), REDUCED),
    "matrix outcome": (lambda t: normal(real("a", 3) + t.by_g("b")[:, None]), REDUCED),
    "log-normal": (lambda t: jg.LogNormal(t.by_g() + t.slopes(), positive("s")), REDUCED),
    "curved": (lambda t: normal(jnp.tanh(real("b") * t.x)), None),
    "product of designs": (lambda t: normal(t.slopes() * t.slopes("gamma")), None),
    "square far from zero": (square_far_from_zero, None),
    "running total": (lambda t: normal(jnp.cumsum(real("b") * t.x)), None),
    "long sum": (long_sum, None),
    "scale by row": (lambda t: jg.Normal(t.slopes(), jnp.exp(real("c") * t.x)), None),
    "sum of scales": (lambda t: jg.Normal(t.slopes(), positive("s") + t.w), None),
    "subclass": (lambda t: Doubled(t.slopes(), positive("s")), None),
    "scale by group": (lambda t: jg.Normal(t.cells(), positive("s", t.G)[t.g]), POOLED),
    "log-normal by group": (lambda t: jg.LogNormal(t.cells(), positive("s", t.G)[t.g]), POOLED),
    "gamma": (lambda t: jg.Gamma(1 + positive("k", 2)[t.d], jnp.exp(t.cells())), POOLED),
    "exponential": (lambda t: jg.Exponential(jnp.exp(t.cells())), POOLED),
    "poisson": (lambda t: jg.Poisson(positive("a", t.G)[t.g] * (1 + t.d)), POOLED),
    "poisson, log": (lambda t: jg.Poisson(jnp.exp(t.cells())), POOLED),
    "bernoulli": (lambda t: jg.Bernoulli(jg.param("p", jg.Beta(2, 2), t.G)[t.g]), POOLED),
    "bernoulli, logits": (lambda t: jg.Bernoulli(logits=t.cells()), POOLED),
    "geometric": (lambda t: jg.Geometric(jax.nn.sigmoid(t.cells())), POOLED),
    "binomial": (lambda t: jg.Binomial(3 * t.h, logits=t.cells()), POOLED),
    "binomial, one count": (lambda t: jg.Binomial(7, jax.nn.sigmoid(t.cells())), POOLED),
    "negative binomial": (lambda t: jg.NegativeBinomial(jnp.exp(t.by_h() / 3), 5.0), MERGED),
    "categorical": (lambda t: jg.Categorical(logits=t.by_g("a", 3)), MERGED),
    "multinomial": (lambda t: jg.Multinomial(2, logits=t.by_g("a", 3)), MERGED),
    "ordinal": (lambda t: jg.OrderedLogistic(t.cells(), cutpoints()), MERGED),
    "zero-inflated": (lambda t: jg.ZeroInflated(jg.Poisson(jnp.exp(t.by_h())), 0.3), MERGED),
    "mixture": (lambda t: mixture(t, jg.Binomial(4, logits=t.by_g("a", 2))), MERGED),
    "listed mixture": (
        lambda t: mixture(t, [jg.Binomial(4, logits=t.by_h()), jg.Poisson(positive("r"))]),
        MERGED,
    ),
    "hidden markov": (markov, MERGED),
    "logistic": (lambda t: jg.Bernoulli(logits=t.by_g() + t.slopes()), BLOCKS),
    "two groups": (lambda t: jg.StudentT(4, t.by_g() + t.by_h() * t.x, positive("s")), BLOCKS),
    "vectors": (lambda t: jg.MultivariateNormal(t.by_g("a", 2), np.eye(2) + 0.5), BLOCKS),
    "moving bound": (lambda t: jg.Truncated(normal(t.by_g()), high=20 + positive("u")), BLOCKS),
    "censored": (lambda t: jg.Censored(normal(t.by_g()), low=t.x), BLOCKS),
    "exposure": (lambda t: jg.Poisson(t.w * jnp.exp(real("b") * t.x / 3)), LINK),
    "spelt-out logistic": (lambda t: jg.Bernoulli(1 / (1 + jnp.exp(-real("b") * t.x))), LINK),
    "almost logistic": (lambda t: jg.Bernoulli(1 / (2 + jnp.exp(-real("b") * t.x))), None),
    "exposure of zero": (lambda t: jg.Poisson((t.x > -1) * t.w * jnp.exp(real("b"))), None),
}


def observed(distribution, y):
    return jg.model(lambda: jg.observe("y", distribution(), y))()


def notes(model):
    return "; ".join(model.density(COORDINATE_PRESERVING_PASSES).plan.notes).replace("y: ", "")


def evaluate(model, position, passes):
    density = model.density(passes)
    assert density.posterior.backend == "native", density.posterior.obstacle
    value, *gradient = density.posterior(*density.arguments(position))
    return value, np.concatenate([part.ravel() for part in gradient])


def assert_same_density(model, position, tolerance=1e-10):
    value, gradient = evaluate(model, position, COORDINATE_PRESERVING_PASSES)
    wanted, wanted_gradient = evaluate(model, position, ())
    assert np.isfinite(wanted)
    assert value == pytest.approx(wanted, rel=tolerance)
    np.testing.assert_allclose(gradient, wanted_gradient, 0, tolerance * abs(wanted_gradient).max())
    return value


def simulated(distribution, rng):
    """A model of data drawn from itself, of which some may be missing, and a position nearby."""
    prior = observed(distribution, None)
    density = prior.density(())
    position = rng.normal(size=len(density.owners)) / 2
    with jax.enable_x64(True):
        truth = Evaluator(density.values(position))(prior.program.sites["y"].distribution)
        y = truth.sample(seed=rng).astype(float)
    if rng.random() < 0.5:
        y[rng.random(y.shape[: y.ndim - len(truth.event_shape)]) < 0.1] = np.nan
    return observed(distribution, y), position + rng.normal(size=position.shape) / 4


def assert_exact(model, position, tolerance=1e-10):
    value, density = assert_same_density(model, position, tolerance), model.density(())
    log_jacobian = density.report(*density.arguments(position))[0]
    joint = model.log_density(density.values(position))
    assert value == pytest.approx(joint + log_jacobian, rel=tolerance)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_fires_where_it_should_and_changes_nothing(name, seed):
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    (case, note), table = CASES[name], Table(rng)
    model, position = simulated(lambda: case(table), rng)
    assert note in notes(model) if note else not notes(model)
    assert_exact(model, position, 1e-7 if "far" in name else 1e-10)


def random_predictor(t, rng, depth):
    """A random tree of sums, products and curves over parameters, lookups and columns."""
    name = f"p{rng.integers(2**40)}"
    column = [t.d, t.h / 2, t.h > 0, t.x, t.w][rng.integers(5)]
    leaves = [
        lambda: real(name) * column,
        lambda: t.by_g(name),
        lambda: t.by_h(name)[::-1],
        lambda: t.slopes(name) / 2,
        lambda: real(name, (t.G, t.H))[t.g, t.h],
        lambda: t.by_g(name, 2) @ real(name + "w", 2),
        lambda: (t.X @ real(name, (t.X.shape[1], 2)) * t.by_g(name + "w", 2)).mean(1),
        lambda: (np.eye(t.H)[t.h] @ real(name, (t.H, 3))).T[1],
        lambda: jnp.concatenate([np.zeros(1), real(name, t.H - 1)])[t.h],
        lambda: jnp.take(real(name, 2), t.h, fill_value=0.5),
    ]
    branches = [
        *[lambda x: x + random_predictor(t, rng, depth - 1)] * 3,
        lambda x: random_predictor(t, rng, depth - 1) - x,
        lambda x: x * random_predictor(t, rng, depth - 1),
        lambda x: column - x * column,
        lambda x: real(name) + x / positive(name + "s"),
        lambda x: jnp.where(t.d, x, real(name)),
        lambda x: x - x.mean(),
        jnp.tanh,
    ]
    if not depth or rng.random() < 0.2:
        return leaves[rng.integers(len(leaves))]()
    return branches[rng.integers(len(branches))](random_predictor(t, rng, depth - 1))


FAMILIES = [
    lambda t, x: normal(x),
    lambda t, x: jg.LogNormal(x, t.w * positive("sigma")),
    lambda t, x: jg.Normal(x, positive("sigma", 2)[t.d]),
    lambda t, x: normal(jnp.stack([x, real("shift") - x], 1)),
    lambda t, x: jg.Binomial(1 + t.h, logits=x),
    lambda t, x: jg.NegativeBinomial(jnp.exp(x / 4), positive("k")),
]


@pytest.mark.parametrize("seed", range(2 * len(FAMILIES) * len(SEEDS)))
def test_random_models_keep_their_density(seed):
    rng = np.random.default_rng(seed)
    family, table = FAMILIES[seed % len(FAMILIES)], Table(rng)

    def distribution():
        return family(table, random_predictor(table, np.random.default_rng([seed, 1]), 3))

    assert_exact(*simulated(distribution, rng))


@pytest.mark.parametrize(("offset", "noise"), [(1e9, 1.0), (0.0, 1e-9)], ids=["far", "close"])
@pytest.mark.parametrize("note", [REDUCED, POOLED])
def test_huge_means_and_close_fits_do_not_cancel(note, offset, noise):
    rng = np.random.default_rng(0)
    t = Table(rng)
    x, effects = t.x if note == REDUCED else t.d, offset + rng.normal(size=t.G)
    y = effects[t.g] + 3 * x + noise * rng.normal(size=t.n)

    def distribution():
        a, b = jg.param("a", jg.Flat(), t.G), jg.param("b", jg.Flat())
        scales = jg.param("scales", jg.Flat(), 2)
        return jg.Normal(a[t.g] + b * x, scales[0] if note == REDUCED else scales[t.d])

    model = observed(distribution, y)
    assert note in notes(model)
    value, _ = evaluate(model, np.r_[effects, 3, noise, noise], COORDINATE_PRESERVING_PASSES)
    wanted = stats.norm(effects[t.g] + 3 * x, noise).logpdf(y).sum()
    # The data themselves are rounded to 1e-7 of the noise.
    assert value == pytest.approx(wanted, abs=1e-6 * t.n)


INVALID = {
    "scale": (lambda t, u: jg.Normal(u * t.x, u), REDUCED),
    "pooled scale": (lambda t, u: jg.Normal(0, u + t.d), POOLED),
    "rate": (lambda t, u: jg.Poisson(u + t.d), POOLED),
    "chance": (lambda t, u: jg.Bernoulli(u + t.d / 2), POOLED),
    "bound": (lambda t, u: jg.Uniform(-1, u + t.d), MERGED),
    "rate of a missing row": (lambda t, u: jg.Poisson(u + np.sign(np.arange(t.n))), POOLED),
}


@pytest.mark.parametrize("name", INVALID)
def test_invalid_arguments_have_no_density_in_either_form(name):
    (case, note), table = INVALID[name], Table(np.random.default_rng(0))
    model = observed(lambda: case(table, real("u")), np.r_[np.nan, np.zeros(table.n - 1)])
    assert note in notes(model)
    assert_same_density(model, np.array([0.25]))
    assert model.log_density({"u": -0.25}) == -np.inf
    for passes in (COORDINATE_PRESERVING_PASSES, ()):
        assert not evaluate(model, np.array([-0.25]), passes)[0] > -np.inf


def nested_effects(t):
    region = jg.param("region", jg.Normal(real("mu"), positive("tau")), 2)
    return jg.param("a", jg.Normal(region[np.arange(t.G) % 2], positive("s")), t.G)[t.g]


def crossed_effects(t):
    first = jg.param("a", jg.Normal(0, positive("tau")), t.G)
    return real("mu") + first[t.g] - jg.param("c", jg.Laplace(1, positive("s")), t.H)[t.h]


def late_scale(t):
    raw = real("raw", t.G)
    return (real("mu") - raw / positive("tau"))[t.g]


def correlated_effects(t):
    factor = positive("tau", 3)[:, None] * jg.param("L", jg.LKJCholesky(3, 2.0))
    a = jg.param("a", jg.MultivariateNormal(real("mu", 3), scale_tril=factor), (t.H, 3))
    return a[t.h, 0] + a[t.h, 1] * t.x + a[t.h, 2] * t.z


def covariance_effects(t):
    covariance = positive("tau") * np.eye(2) + positive("shared")
    return jg.param("a", jg.MultivariateNormal(np.zeros(2), covariance), (t.G, 2))[t.g, t.d]


def effects_from(family):
    return lambda t: jg.param("a", family(real("mu"), positive("tau")), t.G)[t.g]


EFFECTS = {
    "nested": nested_effects,
    "crossed": crossed_effects,
    "non-centred": lambda t: (real("mu") + positive("tau") * real("raw", t.G))[t.g],
    "non-centred, declared first": late_scale,
    "log-normal": effects_from(jg.LogNormal),
    "student": effects_from(lambda *arguments: jg.StudentT(2 + positive("df"), *arguments)),
    "correlated": correlated_effects,
    "covariance": covariance_effects,
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", EFFECTS)
def test_any_centring_is_a_change_of_variables(name, seed):
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    table = Table(rng)
    model = observed(lambda: normal(EFFECTS[name](table)), rng.normal(size=table.n))
    density = model.density(ELEMENTWISE_PASSES)
    shapes = [site.shape for site in density.parameters if site.name in density.effects]
    assert shapes
    settings = [rng.exponential(3, shape) * (rng.random(shape) < 0.8) for shape in shapes]
    settings += [rng.normal(0, 3, shape) for shape in shapes]

    def outputs(kernel, position):
        return kernel(*unpack(position, density.shapes), *settings)

    def free_values(position):
        """The values, of which a correlation factor has only those below its diagonal free."""
        pairs = zip(density.parameters, outputs(density.report, position)[1:], strict=False)
        free = [x[np.tril_indices(3, -1)] if site.name == "L" else x.ravel() for site, x in pairs]
        return np.concatenate(free)

    def derivative(function):
        steps = 1e-5 * np.eye(len(position))
        return np.array([function(position + h) - function(position - h) for h in steps]) / 2e-5

    position = rng.normal(size=len(density.owners)) / 2
    log_jacobian, *values = outputs(density.report, position)
    value, *gradient = outputs(density.posterior, position)
    joint = model.log_density(dict(zip((s.name for s in density.parameters), values, strict=False)))
    assert value == pytest.approx(joint + log_jacobian, rel=1e-10)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(derivative(free_values))[1], abs=1e-6)
    wanted = derivative(lambda position: outputs(density.posterior, position)[0])
    gradient = np.concatenate([part.ravel() for part in gradient])
    np.testing.assert_allclose(gradient, wanted, 0, 1e-7 * abs(wanted).max())
