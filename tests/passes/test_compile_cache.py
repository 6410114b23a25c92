"""Code shared between data sets, against code compiled for one data set alone."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from jigo.compiler import linker, unpack
from jigo.ir.initial_values import start_region
from jigo.passes import compile_cache


def real(name, shape=()):
    return jg.param(name, jg.Normal(0, 2), shape)


def scale():
    return jg.param("sigma", jg.HalfNormal(2))


@jg.model
def line(X, y):
    jg.observe("y", jg.Normal(real("a") + X @ real("b", X.shape[1]), scale()), y)


@jg.model
def scaled_priors(X, y):
    a = jg.param("a", jg.StudentT(3, np.nanmean(y), 1 + np.nanstd(y)))
    b = jg.param("b", jg.Normal(0, 1 / (1 + X.std(0))))
    jg.observe("y", jg.StudentT(4, a + X @ b, jg.param("s", jg.Uniform(0, 9 + X.var()))), y)


@jg.model
def groups(X, y):
    a = jg.param("a", jg.Normal(real("mu"), jg.param("tau", jg.HalfNormal(1))), 5)
    jg.observe("y", jg.Normal(a[np.arange(len(y)) % 5] + real("b") * X[:, 0], scale()), y)


@jg.model
def counts(X, y):
    rate = (1 + abs(X[:, 1])) * jnp.exp(real("b") * X[:, 0])
    jg.observe("y", jg.Poisson(rate), np.round(abs(y)))


@jg.model
def pooled(X, y):
    jg.observe(
        "y",
        jg.Bernoulli(logits=real("a", 3)[np.arange(len(y)) % 3]),
        np.sign(y) ** 2 * (np.nan_to_num(y) > 0),
    )


@jg.model
def recursive(X, y):
    rate = jg.param("rate", jg.Beta(2, 2))
    level = jax.lax.scan(lambda old, x: (jax.nn.softplus(rate * old + x), old), 0.0, X[:, 0])[1]
    jg.observe("y", jg.Normal(level, 1), y)


def table(seed, rows=30):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 2)), 2 * rng.normal(size=rows)


#: Data of the usual shape, with values that a rewrite or the compiler would treat apart.
NEAR_MISSES = {
    "ones": lambda X, y: (np.ones_like(X), y),
    "a column of zeros": lambda X, y: (X * [0, 1], y),
    "repeated rows": lambda X, y: (np.sign(X), np.sign(y)),
    "a constant outcome": lambda X, y: (X, 0 * y),
    "gaps": lambda X, y: (X, np.where(X[:, 0] > 1, np.nan, y)),
}


def assert_agrees_with_its_own_code(model):
    density, rng = model.density(), np.random.default_rng(0)
    for shared, own in [
        (density.posterior, density.compile(density._log_posterior, gradient=True)),
        (density.report, density.compile(density._reported, gradient=False)),
    ]:
        shapes = shared.input_shapes + shared.setting_shapes
        arguments = unpack(rng.uniform(0.1, 1, sum(shared.sizes[:2])), shapes)
        for found, wanted in zip(shared(*arguments), own(*arguments), strict=True):
            assert np.isfinite(wanted).all()
            np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-12)


@pytest.fixture
def compiled(monkeypatch):
    """The functions that were traced to be shared, from an empty cache."""
    calls, trace = [], compile_cache.trace
    monkeypatch.setattr(compile_cache, "trace", lambda *args: calls.append(args) or trace(*args))
    compile_cache._template.cache_clear()
    return calls


@pytest.mark.parametrize("function", [line, scaled_priors, groups, counts, pooled, recursive])
def test_new_data_get_the_same_code_and_their_own_density(function, compiled):
    models = [function(*table(seed)) for seed in range(3)]
    for model in models:
        assert_agrees_with_its_own_code(model)
    assert len(compiled) == 2
    assert len({model.density().posterior._tape for model in models}) == 1
    for change in NEAR_MISSES.values():
        assert_agrees_with_its_own_code(function(*change(*table(3))))


#: From a positive parameter and positive data, to a family whose arguments are both.
FAMILIES = [
    lambda p, w: jg.Cauchy(w, p),
    lambda p, w: jg.Gumbel(p, w),
    lambda p, w: jg.Logistic(p, w),
    lambda p, w: jg.HalfStudentT(w, p),
    lambda p, w: jg.Gamma(w, p),
    lambda p, w: jg.InverseGamma(p, w),
    lambda p, w: jg.Weibull(p, w),
    lambda p, w: jg.Pareto(w, p),
    lambda p, w: jg.Beta(p, w),
    lambda p, w: jg.Uniform(-w, 9 + p),
    lambda p, w: jg.VonMises(p, w),
    lambda p, w: jg.Binomial(np.floor(3 * w - 1), logits=p),
    lambda p, w: jg.BetaBinomial(p, w, np.floor(3 * w - 1)),
    lambda p, w: jg.NegativeBinomial(p, w),
    lambda p, w: jg.Geometric(logits=p - w),
]


@pytest.mark.parametrize("family", FAMILIES)
def test_families_agree_on_data_that_the_code_was_not_compiled_for(family, compiled):
    @jg.model
    def model(w, y):
        jg.observe("y", family(scale(), w), y)

    for seed in range(2):
        w = np.random.default_rng(seed).uniform(0.4, 3, 11)
        density = model(w, family(1.0, w).sample(seed=seed)).density()
        assert density.posterior._tape._targets
    assert len(compiled) == 1
    own = density.compile(density._log_posterior, gradient=True)
    np.testing.assert_allclose(density.posterior(0.3), own(0.3), rtol=1e-12)


def test_a_reduced_regression_shares_code_across_numbers_of_rows(compiled):
    for rows in (20, 100, 2 * compile_cache.MOST_NUMBERS):
        X, y = table(0, rows)
        value = line(X, y).density().posterior(0.5, [1.0, -1.0], 0.0)[0]
        prior = stats.norm(0, 2).logpdf([0.5, 1, -1, 1]).sum() + np.log(2)
        assert value == pytest.approx(prior + stats.norm(0.5 + X @ [1, -1]).logpdf(y).sum())
    assert len(compiled) == 1


def test_formulas_share_code_though_their_priors_follow_the_data(compiled):
    for seed in range(3):
        X, y = table(seed)
        assert_agrees_with_its_own_code(jg.formula("y ~ x", {"x": X[:, 0], "y": 70 + 9 * y}))
    assert len(compiled) == 2


def test_a_starting_region_is_remembered_only_for_the_same_priors():
    for loc in (0, 10, 100, 10, 55.5, 66.6):
        density = jg.model(lambda loc=loc: jg.param("x", jg.Normal(loc, 1)))().density()
        np.testing.assert_array_equal(density.region, start_region(density.parameters, ()))


def scanned(step):
    return lambda b, x: jax.lax.scan(lambda old, new: (step(old, new), old), b, x)[1]


def test_models_that_differ_in_one_detail_do_not_share_code():
    x, y = table(0, 8)[0].T
    means = [
        lambda b, x: b - x,
        lambda b, x: x - b,
        lambda b, x: (b - x) ** 2,
        lambda b, x: (b - x) ** 3,
        lambda b, x: 2 * (b - x),
        lambda b, x: 3 * (b - x),
        lambda b, x: (b - x)[np.argsort(x)],
        lambda b, x: (b - x)[np.argsort(-x)],
        lambda b, x: jnp.where(x > 0, b, x),
        lambda b, x: jnp.where(x < 0, b, x),
        scanned(lambda old, new: 0.5 * old - new),
        scanned(lambda old, new: 0.6 * old - new),
        scanned(lambda old, new: new - 0.6 * old),
    ]
    for mean in means:
        model = jg.model(lambda mean=mean: jg.observe("y", jg.Normal(mean(real("b"), x), 1), y))()
        with jax.enable_x64(True):
            wanted = stats.norm(mean(0.3, x)).logpdf(y).sum() + stats.norm(0, 2).logpdf(0.3)
        assert model.density().posterior(0.3)[0] == pytest.approx(wanted, rel=1e-12)


SHIFT = [0.0]


class Shifted(jg.Normal):
    def log_density(self, x):
        return super().log_density(x - SHIFT[0])


def test_a_family_that_reads_a_global_is_compiled_each_time():
    for SHIFT[0] in (0.0, 1.0):
        model = jg.model(lambda: jg.param("x", Shifted(0, 1)))()
        assert model.density().posterior(0.0)[0] == pytest.approx(stats.norm.logpdf(SHIFT[0]))


def test_what_has_no_native_form_falls_back_with_its_data():
    for x in table(0, 8)[0].T:
        model = jg.model(lambda x=x: jg.factor("f", jnp.sort(real("b") * x)[-1]))()
        kernel = model.density().posterior
        assert kernel.backend == "xla"
        assert kernel(1.0)[0] == pytest.approx(x.max() + stats.norm(0, 2).logpdf(1))


def draws(function, seed):
    post = jg.sample(function(*table(seed)), seed=seed, cores=1)
    return post.stats["lp"].tobytes()


@pytest.mark.filterwarnings("ignore::jigo.ConvergenceWarning")
def test_draws_depend_neither_on_earlier_fits_nor_on_other_threads(compiled):
    jobs, alone = [(function, seed) for seed in range(2) for function in (line, counts)], []
    for job in jobs:
        compile_cache._template.cache_clear()
        alone.append(draws(*job))
    compile_cache._template.cache_clear()
    compiled.clear()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda job: draws(*job), jobs[::-1] * 3)) == alone[::-1] * 3
    assert len(compiled) == 4


def test_the_cache_holds_no_model_and_no_data_and_lets_its_code_go():
    model = counts(*table(0))
    kernel = model.density().posterior
    gone = [model, model.density(), kernel, kernel.data, model.program.sites["y"].value]
    gone, code = list(map(weakref.ref, gone)), weakref.ref(kernel.code)
    del model, kernel
    gc.collect()
    assert [reference() for reference in gone] == [None] * 5
    for cache in (compile_cache._template, linker._compile):
        assert code() is not None
        assert cache.cache_info().maxsize <= 128
        cache.cache_clear()
    gc.collect()
    assert code() is None
