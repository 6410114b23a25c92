"""The terms of a model in NumPy, against the same terms under JAX."""

import jax
import numpy as np
import pytest

import jigo as jg
from jigo.ir import log_prob
from jigo.ir.graph import Evaluator


@jg.model
def gappy(rows, vectors, series):
    scale = jg.param("scale", jg.HalfNormal(1))
    loc = jg.param("loc", jg.Uniform(-scale, 5), shape=2)
    count = jg.param("count", jg.Poisson(scale))
    jg.observe("rows", jg.Normal(loc[0] + count, scale), rows)
    jg.observe("vectors", jg.MultivariateNormal(loc, scale * np.array([[2, 1], [1, 2]])), vectors)
    moves = np.array([[0.9, 0.1], [0.2, 0.8]])
    jg.observe("series", jg.HiddenMarkov([0.5, 0.5], moves, jg.Normal(loc, scale)), series)
    jg.factor("penalty", -(loc**2))


POINT = {"scale": np.array(0.7), "loc": np.array([-0.2, 1.5]), "count": np.array(2)}


def data(steps):
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in (9, (4, 2), steps)]
    for array in arrays:
        array.flat[[1, 4, 5]] = np.nan
    return arrays


@pytest.mark.parametrize("steps", [12, 1500])
def test_a_signature_holds_every_term_with_its_gaps(steps):
    program = gappy(*data(steps)).program
    sites = program.parameters + program.likelihood
    with jax.enable_x64(True):
        expected = jax.jit(lambda at: {s.name: log_prob.total(s, Evaluator(at)) for s in sites})(
            POINT
        )
    found = {name: pair[0] for name, pair in log_prob.signature(program, POINT).items()}
    assert found == pytest.approx({name: float(x) for name, x in expected.items()}, rel=1e-12)


def test_a_signature_moves_with_a_bound_that_leaves_the_density_alone():
    def bounded(high):
        model = jg.model(lambda: jg.param("x", jg.Flat(0, high)))()
        return log_prob.signature(model.program, {"x": 0.5})["x"]

    assert bounded(1)[0] == bounded(2)[0] and bounded(1)[1] != bounded(2)[1]
