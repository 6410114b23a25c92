"""The traits of the built-in families are true, and a user's family can have each of them."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jigo as jg
from jigo.distributions import ConjugatePrior, Distribution, LinkFunction, parameter, supports
from jigo.passes import compile_cache
from tests.monte_carlo import assert_moments

FAMILIES = [
    family
    for family in vars(jg.distributions).values()
    if isinstance(family, type) and issubclass(family, Distribution)
]
UNIVARIATE = [family for family in FAMILIES if family.event_shape is Distribution.event_shape]
RNG = np.random.default_rng(0)
GROUP, WAITS = np.arange(40) % 4, RNG.exponential(2, 40)


class Secant(Distribution):
    loc = parameter(supports.real)
    scale = parameter(supports.positive)
    support = supports.real
    is_location_scale = True

    def log_density(self, x):
        z = (x - self.loc) / self.scale
        return jnp.log(2 / (np.pi * self.scale)) - jnp.logaddexp(z, -z)


class Wait(Distribution):
    rate = parameter(supports.positive, default=None)
    log_rate = parameter(supports.real, default=None)
    one_of = ("rate", "log_rate")
    support = supports.positive
    link = LinkFunction("log", "rate", "log_rate")
    conjugate_priors = {"rate": ConjugatePrior("Gamma")}
    conjugate_family = "Gamma"
    shares_compiled_code = True

    def log_density(self, x):
        return self.group_log_density(1.0, x)

    @staticmethod
    def sufficient_statistics(y, groups):
        return groups.sizes, groups.sum(y)

    def group_log_density(self, size, total):
        if self.rate is None:
            return size * self.log_rate - jnp.exp(self.log_rate) * total
        return size * jnp.log(self.rate) - self.rate * total


def build(family, **arguments):
    return family(4, **arguments) if "df" in family._fields else family(**arguments)


@pytest.mark.parametrize("family", [f for f in UNIVARIATE if {"loc", "scale"} <= {*f._fields}])
def test_a_family_is_location_scale_exactly_if_its_density_is(family):
    x = np.array([0.8, 1.5, 6.0])
    standard = build(family, loc=0, scale=1).log_prob((x - 0.7) / 2.5) - np.log(2.5)
    moved = build(family, loc=0.7, scale=2.5).log_prob(x)
    assert family.is_location_scale == np.allclose(moved, standard, rtol=1e-12)
    third_differences = np.diff(build(family).log_prob(np.arange(-3.0, 4) / 2 + 1.6), 3)
    concave = build(family).log_prob(9.0) < -30
    assert family.is_gaussian == (np.allclose(third_differences, 0) and concave)


@pytest.mark.parametrize("family", [*(f for f in FAMILIES if f.is_location_scale), Secant])
def test_every_location_scale_family_is_centred(family):
    @jg.model
    def effects():
        loc, scale = jg.param("mu", jg.Normal()), jg.param("tau", jg.HalfNormal())
        a = jg.param("a", build(family, loc=loc, scale=scale), 4)
        jg.observe("y", jg.Normal(a[GROUP]), WAITS)

    assert "a: centring fitted" in effects().explain()


def test_centred_gumbel_effects_keep_their_distribution():
    model = jg.model(lambda: jg.param("a", jg.Gumbel(1, jg.param("s", jg.Uniform(1, 2))), 2))()
    post = jg.sample(model, 1000, seed=0)
    noise = (post["a"][..., 0] - 1) / post["s"]
    assert_moments(noise, np.euler_gamma, np.pi / np.sqrt(6))


def regression(family, y=WAITS):
    def function():
        jg.observe("y", family(jnp.exp(jg.param("b", jg.Normal()) * GROUP)), y)

    return jg.model(function)()


def wanted(y, factor=1):
    waits = stats.expon(scale=np.exp(-0.3 * GROUP)).logpdf(y).sum()
    return pytest.approx(factor * waits + stats.norm.logpdf(0.3), rel=1e-12)


def test_a_users_family_loses_its_link_is_aggregated_and_shares_its_code():
    model = regression(Wait)
    assert "without the link" in model.explain() and "40 rows merged into 4" in model.explain()
    assert model.density().posterior(0.3)[0] == wanted(WAITS)
    hits = compile_cache._template.cache_info().hits
    assert regression(Wait, WAITS + 1).density().posterior(0.3)[0] == wanted(WAITS + 1)
    assert compile_cache._template.cache_info().hits == hits + 1


def test_a_family_that_is_defined_again_does_not_get_the_old_code():
    for factor in 1, 2:

        class Scaled(Wait):
            shares_compiled_code = True
            power = factor

            def log_density(self, x):
                return self.power * super().log_density(x)

        assert regression(Scaled).density().posterior(0.3)[0] == wanted(WAITS, factor)


def test_a_users_family_is_conjugate_as_a_prior_and_as_a_likelihood():
    model = jg.model(lambda: jg.observe("y", Wait(jg.param("rate", Wait(3))), WAITS))()
    assert "exact draw from its Gamma conditional" in model.explain(method="gibbs")
    post = jg.sample(model, 1000, chains=2, warmup=10, method="gibbs", seed=0)
    exact = stats.gamma(41, scale=1 / (3 + WAITS.sum()))
    assert_moments(post["rate"], exact.mean(), exact.std())


class Tempered:
    def log_density(self, x):
        return 0.5 * super().log_density(x)


@pytest.mark.parametrize("family", [jg.Normal, jg.Poisson, jg.Binomial, jg.Uniform, Wait])
def test_a_subclass_inherits_no_trait(family):
    for child in type("Mixed", (Tempered, family), {}), type("Plain", (family,), {}):
        for name in jg.distributions.traits.TRAITS:
            assert getattr(child, name) == getattr(Distribution, name), name


def test_a_trait_that_the_declaration_contradicts_is_refused():
    with pytest.raises(TypeError, match="need a parameter 'loc'"):
        type("NoLoc", (jg.HalfNormal,), {"is_location_scale": True})
    with pytest.raises(TypeError, match=r"support = supports\.real"):
        type("Bounded", (jg.LogNormal,), {"is_location_scale": True})
    with pytest.raises(TypeError, match="need a parameter 'log_scale'"):
        type("NoLog", (jg.Normal,), {"link": LinkFunction("log", "scale", "log_scale")})


def test_no_family_of_jigos_loses_its_traits_to_a_base_class():
    assert [f for f in FAMILIES if not (f.is_builtin and f.runs_in_numpy)] == [Distribution]
