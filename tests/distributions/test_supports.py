"""Each bijection against its inverse and against the Jacobian that autodiff finds."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import jigo.distributions as jd
from jigo.distributions.supports import Interval, OrderedVectors
from tests.distributions.helpers import traced

supports = jd.supports
INF = np.inf
LOWER, STRICT = np.tril_indices(4), np.tril_indices(4, -1)

# A support, the shape of a value, and the index of the elements that determine the rest.
BIJECTIONS = {
    "real": (supports.real, (3,), ...),
    "lower": (Interval(-2), (3,), ...),
    "upper": (Interval(high=[1, 2, 3]), (3,), ...),
    "interval": (Interval(-1, [1, 2, 3]), (3,), ...),
    "partly infinite": (Interval([0, -INF, 1, -INF], [INF, 2, 3, INF]), (4,), ...),
    "simplex": (supports.simplex, (5,), slice(-1)),
    "ordered": (supports.ordered, (4,), ...),
    "ordered above": (OrderedVectors(Interval(1)), (4,), ...),
    "ordered below": (OrderedVectors(Interval(high=1)), (4,), ...),
    "ordered between": (OrderedVectors(Interval([0, 2, 1], [9, 4, 5])), (3,), ...),
    "Cholesky factor": (supports.cholesky_factor, (4, 4), LOWER),
    "correlation": (supports.correlation_cholesky, (4, 4), STRICT),
    "positive definite": (supports.positive_definite, (4, 4), LOWER),
}


@pytest.mark.parametrize("name", BIJECTIONS)
def test_bijection(name):
    support, shape, free = BIJECTIONS[name]
    u = np.random.default_rng(0).normal(size=support.free_shape((2, *shape)))
    x, log_jacobian = support.constrain(u)
    assert x.shape == (2, *shape)
    assert support.contains(x).all()
    assert support.contains(support.interior(shape)).all()
    assert not support.contains(x * np.nan).any()
    assert_allclose(support.unconstrain(x), u, rtol=1e-9)

    jacobian = jax.vmap(jax.jacfwd(lambda u: support.constrain(u)[0][free]))
    jacobians, both = traced(lambda u: (jacobian(u), support.constrain(u)), u)
    assert_allclose(both[0], x, atol=1e-14)
    assert_allclose([log_jacobian, both[1]], np.linalg.slogdet(jacobians)[1].sum(), atol=1e-10)


def test_logistic_jacobian_does_not_saturate():
    assert_allclose(
        supports.unit_interval.constrain(np.array(20.0))[1], -20.00000000412, rtol=1e-12
    )
    assert supports.unit_interval.constrain(np.array(40.0))[1] == -40


def test_circle_has_no_seam_and_keeps_the_density():
    angles = np.array([-3.14, 0.0, 2.0, 3.14])
    u = supports.circular.unconstrain(angles)
    assert_allclose(supports.circular.constrain(u)[0], angles)
    assert np.linalg.norm(u[0] - u[-1]) < 0.01
    total, _ = integrate.quad(lambda r: r * np.exp(supports.circular.constrain(r * u[2])[1]), 0, 5)
    assert_allclose(total, 1)


OWN_UNCONSTRAINED_FORM = [
    jd.LogNormal(0.5, 2),
    jd.Gamma(0.3, 2),
    jd.InverseGamma(3, 2),
    jd.Beta(0.3, 2),
    jd.Dirichlet([0.3, 1, 4]),
    jd.LKJCholesky(4, 0.7),
    jd.Wishart(4.5, np.eye(3) + 1),
]


@pytest.mark.parametrize("dist", OWN_UNCONSTRAINED_FORM, ids=lambda dist: type(dist).__name__)
def test_direct_unconstrained_density(dist):
    u = np.random.default_rng(0).normal(size=dist.support.free_shape((2, *dist.event_shape)))
    for found, expected in zip(
        dist.unconstrained(u), jd.Distribution.unconstrained(dist, u), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-10)
    remote = traced(jax.value_and_grad(lambda u: dist.unconstrained(u)[1]), 100 * np.sign(u))
    assert all(np.isfinite(part).all() for part in remote)


def test_bounds_may_depend_on_a_parameter():
    def log_density(high, u):
        dist = jd.Uniform(0, high)
        assert not dist.support.fixed
        return (*dist.unconstrained(u), dist.valid(), jd.Uniform(high, 1).valid())

    assert_allclose(traced(log_density, 4, 0), [2, np.log(0.25), True, False])


def test_descriptions():
    assert supports.count.description == "a whole number of at least 0"
    assert supports.positive.description == "a number above 0"
    assert jd.Binomial(5, 0.5).support.description == "a whole number of at least 0 and at most 5"
    assert supports.count.contains(np.array([2, 2.7, -1, INF])).tolist() == [1, 0, 0, 0]
